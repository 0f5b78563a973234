import numpy as np
import pytest
from pytest import approx

from mixserve.core import Data, FitOptions, fit_mixture, fit_normal
from tests.core.reference import (
    bell,
    clusters,
    codes,
    counts,
    free_names,
    interval_logs,
    of,
    part,
    point_logs,
    sample,
    unknown,
)

ERRORS = FitOptions(include=["standard_errors"])


def numerical_errors(components, score):
    """From the Hessian in the reported parameters. The last weight is what the others leave."""
    names = [
        (k, name)
        for k, c in enumerate(components)
        for name in free_names(c)
        if (k, name) != (len(components) - 1, "weight")
    ]
    steps = np.diag([3e-4 * max(abs(components[k][name]), 0.1) for k, name in names])

    def at(offsets):
        moved = [dict(c) for c in components]
        for (k, name), offset in zip(names, offsets, strict=True):
            moved[k][name] += offset
        moved[-1]["weight"] = 1 - sum(c["weight"] for c in moved[:-1])
        return score(moved)

    hessian = [
        [(at(a + b) - at(a - b) - at(b - a) + at(-a - b)) / (4 * a.sum() * b.sum()) for a in steps] for b in steps
    ]
    return dict(zip(names, np.sqrt(np.linalg.inv(-np.array(hessian)).diagonal()), strict=True))


@pytest.mark.parametrize(
    "truth",
    [
        [bell(0.3, 0, 1), bell(0.3, 3, 1), part("poisson", 0.4)],
        [part("gamma", 0.5), part("weibull", 0.5, shape=6, scale=14)],
        [part("student_t", 0.7), part("uniform", 0.3, low=-30, high=30)],
        [part("negative_binomial", 0.5, mean=30, size=9), part("binomial", 0.5)],
    ],
)
@pytest.mark.parametrize("step", [0, 0.5])
def test_errors_are_those_of_the_observed_information(truth, step):
    x = sample(truth, 1200)
    x = np.rint(x / step) * step if step else x
    result = fit_mixture(x, [unknown(c) for c in truth], FitOptions(include=["standard_errors"], resolution=step))
    score = (
        (lambda c: interval_logs(c, x - step / 2, x + step / 2).sum()) if step else (lambda c: point_logs(c, x).sum())
    )
    for (k, name), expected in numerical_errors(result["model"]["components"], score).items():
        assert result["standard_errors"][k][name] == approx(expected, rel=2e-3)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1, 1e9)])
def test_the_normal_has_its_textbook_errors_in_any_units(scale, offset):
    result = fit_normal(sample([bell(1, 0, 2)], 500) * scale + offset, ERRORS)
    expected = {"mean": result["std"] / 500**0.5, "variance": result["variance"] * (2 / 500) ** 0.5}
    assert result["standard_errors"][0].pop("weight") is None
    assert result["standard_errors"] == [approx(expected, rel=1e-4, abs=0)] and not result["warnings"]


def test_covariances_have_wisharts_errors():
    result = fit_normal(clusters([[0, 0, 0]], [400]) @ np.array([[1, 0.5, 0], [0, 20, 1], [0, 0, 0.1]]), ERRORS)
    covariance, (errors,) = np.array(result["covariance"]), result["standard_errors"]
    assert errors["mean"] == approx(np.sqrt(covariance.diagonal() / 400), rel=1e-5)
    assert np.array(errors["covariance"]) == approx(
        np.sqrt((covariance**2 + np.outer(*[covariance.diagonal()] * 2)) / 400), rel=1e-5
    )


def test_a_tied_variance_rests_on_all_the_data():
    result = fit_mixture(
        sample([bell(0.3, 0, 1), bell(0.7, 30, 1)], 800),
        2,
        FitOptions(include=["standard_errors"], covariance_type="tied"),
    )
    assert [errors["variance"] for errors in result["standard_errors"]] == approx(
        [of(result, "variance")[0] * (2 / 800) ** 0.5] * 2
    )


def test_intervals_stay_inside_the_range():
    result = fit_mixture(
        [0] * 40 + [9, 30], counts(point_mass=1, exponential=1), FitOptions(include=["standard_errors"], resolution=0)
    )
    zeros, claims = result["confidence_intervals"]
    assert 0 < claims["weight"][0] < 2 / 42 < claims["weight"][1] and zeros["weight"][1] < 1 and zeros["value"] is None


@pytest.mark.parametrize(
    ("data", "asked", "k", "name", "code"),
    [
        ([1, 2, 4], [{"family": "normal", "mean": 0, "fixed": ["mean"]}], 0, "mean", "parameter_fixed"),
        ([0] * 9 + [7, 8, 9, 12], counts(poisson=2), 0, "rate", "parameter_on_boundary"),
        ([2, 3, 3, 4], counts(negative_binomial=1), 0, "size", "parameter_on_boundary"),
        ([1, 2, 3, 2, 0, 2] * 9, counts(point_mass=1, poisson=1), 0, "weight", "parameter_on_boundary"),
        ([2, 3, 3, 4] * 9, counts(poisson=2), 0, "weight", None),
        ([0, 1] * 20, [{"family": "binomial", "trials": 1, "count": 2}], 0, "probability", None),
        (
            Data(lower=np.array([np.nan, 0]), upper=np.array([0, np.nan]), sample_weights=np.array([30.0, 70])),
            1,
            0,
            "variance",
            None,
        ),
    ],
)
def test_a_parameter_without_an_error_says_why(data, asked, k, name, code):
    result = fit_mixture(data, asked, ERRORS)
    assert result["standard_errors"][k][name] is None and result["confidence_intervals"][k][name] is None
    assert set(codes(result)) & ({code} if code else {"parameter_on_boundary", "parameter_not_identified"})


def test_columns_never_seen_together_have_no_covariance():
    x = clusters([[0, 0]], [40])
    x[:20, 0] = x[20:, 1] = np.nan
    result = fit_normal(x, ERRORS)
    assert result["standard_errors"][0]["covariance"] is None and codes(result) == ["parameter_not_identified"]


@pytest.mark.parametrize(("n", "noise"), [(16, 0.02), (300, 1e-4)])
def test_means_of_strongly_correlated_columns_have_errors(n, noise):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 1)) + 40 * (np.arange(n)[:, None] < n / 4) + noise * rng.normal(size=(n, 5))
    result = fit_mixture(x, 2, FitOptions(include=["standard_errors"]))
    for own, errors in zip(result["model"]["components"], result["standard_errors"], strict=True):
        assert errors["mean"] == approx(np.sqrt(np.diag(own["covariance"]) / (n * own["weight"])), rel=0.01)
