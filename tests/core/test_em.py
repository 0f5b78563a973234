"""One run of EM: its steps, its stopping rule, and what it reports."""

import time
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy import special

from mixserve.core import Cancelled, Control, FitOptions, InputError, fit_mixture
from tests.core.reference import (
    STUDY,
    bell,
    clusters,
    codes,
    log_terms,
    of,
    part,
    quantile_sample,
    sample,
    shortfall,
    total,
)

TEXTBOOK = FitOptions(search="local", accelerate=False)
OVERLAPPING = np.concatenate([quantile_sample(700, 0, 1), quantile_sample(300, 1.6, 1)])


def textbook_step(components, x, kind="full"):
    shares, stepped = special.softmax(log_terms(components, x), axis=0), []
    for component, share in zip(components, shares, strict=True):
        mean = np.average(x, axis=0, weights=share)
        spread = np.cov(x.T, aweights=share, bias=True)
        values = {
            "normal": {"mean": mean, "variance": spread},
            "multivariate_normal": {"mean": mean, "covariance": spread},
            "poisson": {"rate": mean},
            "exponential": {"rate": 1 / mean},
        }
        stepped.append(component | values[component["family"]] | {"weight": share.mean()})
    key = "variance" if x.ndim == 1 else "covariance"
    pooled = sum(c["weight"] * c[key] for c in stepped) if kind == "tied" else None
    for component in stepped if kind != "full" else ():
        own = component[key]
        component[key] = (
            pooled
            if kind == "tied"
            else np.diag(own.diagonal())
            if kind == "diagonal"
            else np.eye(len(own)) * own.trace() / len(own)
        )
    return stepped


def assert_steps_match(start, x, kind):
    expected = start
    for _ in range(4):
        expected = textbook_step(expected, x, kind)
    result = fit_mixture(x, start, replace(TEXTBOOK, max_iterations=4, covariance_type=kind))
    assert (result["status"], result["iterations"], codes(result)) == ("max_iterations", 4, ["not_converged"])
    assert result["log_likelihood"] == approx(total(expected, x), rel=1e-12)
    for found, wanted in zip(result["model"]["components"], expected, strict=True):
        for key in found.keys() - {"family"}:
            assert np.array(found[key]) == approx(wanted[key], rel=1e-9, abs=1e-12)


@pytest.mark.parametrize(
    ("start", "kind"),
    [
        (STUDY, "full"),
        ([bell(0.5, 4, 2), bell(0.5, 9, 2)], "tied"),
        ([bell(0.5, 4, 2), part("exponential", 0.5)], "full"),
    ],
)
def test_unaccelerated_steps_are_the_textbooks(start, kind):
    assert_steps_match(start, sample(STUDY, 333), kind)


@pytest.mark.parametrize("kind", ["full", "tied", "diagonal", "spherical"])
@pytest.mark.parametrize("d", [2, 7, 12, 13])
def test_steps_on_rows_are_the_textbooks(kind, d):
    x = clusters([np.zeros(d), np.ones(d), -np.ones(d)], [150, 90, 61]) * np.arange(1, d + 1)
    start = [
        part("multivariate_normal", 1 / 3, mean=x[i].tolist(), covariance=(20 * np.eye(d)).tolist())
        for i in (0, 160, 290)
    ]
    assert_steps_match(start, x, kind)


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("tolerance", [1e-2, 1e-6])
def test_converged_means_that_little_is_left_to_gain(accelerate, tolerance):
    start = [bell(0.5, -0.5, 1), bell(0.5, 2, 1)]
    options = FitOptions(
        search="local", accelerate=accelerate, tolerance=tolerance, max_iterations=100_000, include=["trace"]
    )
    result = fit_mixture(OVERLAPPING, start, options)
    limit = fit_mixture(OVERLAPPING, start, FitOptions(search="local", tolerance=0, max_iterations=400))
    assert (limit["status"], limit["iterations"]) == ("max_iterations", 400)
    assert shortfall(limit["model"]["components"], lambda c: total(c, OVERLAPPING)) < 1e-8
    assert result["converged"] and limit["log_likelihood"] - result["log_likelihood"] < tolerance
    assert len(result["trace"]) == result["iterations"] and (np.diff(result["trace"]) >= 0).all()
    assert result["trace"][-1] == approx(result["log_likelihood"], abs=1e-9)
    assert not accelerate or result["iterations"] < 80


def test_a_start_far_from_the_data_still_feels_their_pull():
    x = sample([bell(0.5, 0, 1), bell(0.5, 6, 1)], 400)
    result = fit_mixture(x, [bell(0.5, 3, 3), bell(0.5, 25, 1)], FitOptions(search="local"))
    assert min(of(result, "weight")) > 1e-3


def test_a_start_that_cannot_produce_the_data_is_refused():
    with pytest.raises(InputError, match="probability 0"):
        fit_mixture([0, 1, 2], [{"family": "poisson", "rate": 0, "fixed": ["rate"]}])


@pytest.mark.parametrize("name", ["mean", "variance", "weight"])
def test_fixed_parameters_are_held_and_the_rest_maximised(name):
    start = [{**bell(0.35, -1, 0.7), "fixed": [name]}, {**bell(0.65, 3, 1.1), "fixed": [name]}]
    x = sample([bell(0.5, 0, 1), bell(0.5, 4, 1)], 300)
    result = fit_mixture(x, start)
    assert of(result, name) == [component[name] for component in start]
    assert result["n_parameters"] == (4 if name == "weight" else 3)
    assert shortfall(result["model"]["components"], lambda c: total(c, x), [name]) < 1e-5


def test_a_fixed_shape_applies_to_every_copy():
    truth = [part("gamma", 0.5, shape=40, rate=10), part("gamma", 0.5, shape=40, rate=1)]
    result = fit_mixture(sample(truth, 500), [{"family": "gamma", "count": 2, "shape": 40, "fixed": ["shape"]}])
    assert of(result, "shape") == [40, 40] and of(result, "rate") == approx([10, 1], rel=0.05)


def test_a_fixed_mean_or_covariance_on_rows():
    x = clusters([[1, 2]], [200])
    held_mean = fit_mixture(x, [{"family": "multivariate_normal", "mean": [0, 0], "fixed": ["mean"]}])
    assert np.array(of(held_mean, "covariance")[0]) == approx(x.T @ x / 200) and held_mean["n_parameters"] == 3
    held = fit_mixture(x, [{"family": "multivariate_normal", "covariance": [[2, 1], [1, 2]], "fixed": ["covariance"]}])
    assert of(held, "mean")[0] == approx(x.mean(axis=0)) and of(held, "covariance") == [[[2, 1], [1, 2]]]


def test_time_limit_returns_the_best_so_far():
    x = np.random.default_rng(0).normal(size=(9000, 8))
    result = fit_mixture(x, 25, FitOptions(time_limit=0.02))
    assert (result["status"], result["search"]["complete"]) == ("time_limit", False)
    assert result["log_likelihood"] == approx(total(result["model"]["components"], x))


def test_a_cancelled_fit_stops():
    class CancelledLater(Control):
        def check(self):
            if time.monotonic() > deadline:
                self.cancel()
            super().check()

    deadline = time.monotonic() + 0.05
    with pytest.raises(Cancelled):
        fit_mixture(OVERLAPPING, 6, FitOptions(tolerance=0, max_iterations=10**9), CancelledLater())


@pytest.mark.parametrize("accelerate", [False, True])
def test_a_saddle_is_not_taken_for_the_maximum(accelerate):
    x = np.concatenate([quantile_sample(300, -1.3, 1), quantile_sample(300, 1.3, 1)])
    start = [bell(0.5, -0.05, 1.2), bell(0.5, 0.05, 1.2)]
    result = fit_mixture(x, start, FitOptions(search="local", accelerate=accelerate, tolerance=1e-2))
    assert result["converged"] and of(result, "mean") == approx([-1.3, 1.3], abs=0.05)
