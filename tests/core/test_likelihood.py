"""Discrete and continuous components in one column: exact data, rounded data, and the detection of the step."""

import numpy as np
import pytest
from pytest import approx

from mixserve.core import FitOptions, InputError, fit_mixture
from tests.core.reference import STUDY, bell, counts, of, part, sample, shortfall, total

LOCAL = FitOptions(search="local", max_iterations=2)


@pytest.mark.parametrize("step", [0, 0.001, 0.1, 0.25, 1])
def test_the_fit_is_the_maximum_of_the_documented_likelihood(step):
    truth = [bell(0.5, 14, 1.5), part("poisson", 0.5, rate=6)]
    x = sample(truth, 800)
    x = np.rint(x / step) * step if step else x
    result = fit_mixture(x, counts(normal=1, poisson=1))
    found = result["model"]["components"]
    assert result["resolution"] == approx(step) and result["converged"]
    assert result["log_likelihood"] == approx(total(found, x, step), abs=1e-6)
    assert shortfall(found, lambda c: total(c, x, step)) < 1e-5


@pytest.mark.parametrize("decimals", [15, 1])
def test_weights_are_recovered_where_the_kinds_overlap(decimals):
    result = fit_mixture(sample(STUDY, 150_000).round(decimals), counts(normal=2, poisson=2))
    assert of(result, "weight") == approx([0.15, 0.35, 0.15, 0.35], abs=0.02)


def test_a_stray_round_number_does_not_wreck_the_fit():
    x = np.append(sample([bell(0.5, 500, 3), part("poisson", 0.5, rate=2)], 400), 500.0)
    assert of(fit_mixture(x, counts(normal=1, poisson=1)), "rate") == approx([2], abs=0.3)


@pytest.mark.parametrize(
    ("discrete", "step", "strays", "expected"),
    [
        ("poisson", 0.05, 0, 0.05),
        ("poisson", 1 / 3, 0, 1 / 3),
        ("poisson", 0.3, 0, 0.1),
        ("poisson", 0.1, 4, 0.1),
        ("poisson", 0.1, 40, 0),
        ("poisson", 1e-4, 0, 1e-4),
        ("poisson", 1e-7, 0, 0),
        ("point_mass", 0.3, 0, 0.3),
        ("point_mass", 2.54, 3, 2.54),
        ("point_mass", 5, 0, 5),
        ("point_mass", 0.01, 0, 0.01),
    ],
)
def test_the_step_is_detected(discrete, step, strays, expected):
    rng = np.random.default_rng(3)
    x = np.concatenate([np.rint(rng.normal(40, 8, 1000) / step) * step, rng.normal(40, 8, strays), np.zeros(200)])
    assert fit_mixture(x, counts(normal=1, **{discrete: 1}), LOCAL)["resolution"] == approx(expected, rel=1e-12)


def test_a_few_finer_values_do_not_refine_the_step():
    x = np.concatenate([np.arange(1, 1000) / 10, [0.123, 7.456], np.zeros(9)])
    assert fit_mixture(x, counts(normal=1, poisson=1), LOCAL)["resolution"] == 0.1


def test_one_kind_alone_uses_the_textbook_likelihood():
    x = sample([bell(1, 50, 5)], 200).round()
    assert fit_mixture(x, 1)["resolution"] == fit_mixture(x, counts(poisson=1))["resolution"] == 0


@pytest.mark.parametrize("family", ["lognormal", "gamma", "weibull"])
def test_a_zero_without_density_is_a_rounded_value(family):
    x = (sample([part(family)], 3000) / 4).round() * 4
    result = fit_mixture(x, counts(**{family: 1}))
    assert x.min() == 0 and result["resolution"] == 4
    assert result["log_likelihood"] == approx(total(result["model"]["components"], x, 4))


@pytest.mark.parametrize(
    ("family", "x"),
    [("poisson", [1, 2, 2.5]), ("poisson", [1, 2, -1]), ("gamma", [1.5, 2, -3]), ("beta", [0.2, 0.31, 7])],
)
def test_an_impossible_value_is_named(family, x):
    with pytest.raises(InputError, match=f"{x[2]}, is one that no component can produce") as caught:
        fit_mixture(x, counts(**{family: 1}))
    assert caught.value.pointer == "/data/2"


@pytest.mark.parametrize("discrete", ["poisson", "point_mass"])
def test_the_step_survives_float32(discrete):
    x = sample(STUDY, 2000).round(1).astype(np.float32).astype(float)
    assert fit_mixture(x, counts(normal=1, **{discrete: 1}), LOCAL)["resolution"] == 0.1


def test_a_heap_of_zeros_taken_as_rounded_is_pointed_out():
    result = fit_mixture(np.append(np.zeros(90), sample([part("gamma")], 60).round(2)), counts(gamma=1))
    assert [warning["code"] for warning in result["warnings"]] == ["taken_as_rounded"]


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("n", [5, 31, 32, 33, 63, 64, 65, 129])
def test_a_last_short_block_counts_each_value_once(n, count):
    x = np.random.default_rng(n).normal(size=n) + 40 * (np.arange(n) % count)
    result = fit_mixture(x, count, LOCAL)
    assert result["log_likelihood"] == approx(total(result["model"]["components"], x), rel=1e-12)


def test_fits_of_one_shape_keep_their_own_fixed_values():
    x = np.random.default_rng(0).normal(size=50)
    for mean in (-1.0, 2.0, -1.0):
        result = fit_mixture(x, [{"family": "normal", "mean": mean, "fixed": ["mean"]}])
        assert (of(result, "mean"), of(result, "variance")) == ([mean], approx([((x - mean) ** 2).mean()]))
