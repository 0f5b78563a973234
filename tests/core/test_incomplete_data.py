"""Bins, censoring, truncation and missing cells, by the exact likelihood."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

from mixserve.core import Data, FitOptions, InputError, fit_mixture, fit_normal
from tests.core.reference import (
    EXAMPLES,
    bell,
    clusters,
    codes,
    counts,
    interval_logs,
    law,
    of,
    part,
    point_logs,
    sample,
    shortfall,
    unknown,
)

ESTIMATED = [name for name in EXAMPLES if name not in ("uniform", "point_mass")]
TWO = [bell(0.4, 0, 1), bell(0.6, 5, 1.5)]


def assert_maximum(result, score):
    found = result["model"]["components"]
    assert result["converged"] and result["log_likelihood"] == approx(score(found), abs=1e-6)
    assert shortfall(found, score) < 1e-5


@pytest.mark.parametrize("name", ESTIMATED)
def test_censoring_of_every_kind(name):
    x, (low, first, second, high) = sample([part(name)], 400), law(part(name)).ppf([0.15, 0.4, 0.6, 0.85])
    cases = [x <= low, (x > first) & (x <= second), x > high]
    lower, upper = np.select(cases, [-np.inf, first, high], x), np.select(cases, [low, second, np.inf], x)
    exact = lower == upper
    result = fit_mixture(Data(lower=lower, upper=upper), [unknown(part(name))])
    assert_maximum(
        result, lambda c: point_logs(c, x[exact]).sum() + interval_logs(c, lower[~exact], upper[~exact]).sum()
    )


@pytest.mark.parametrize("name", ESTIMATED)
def test_truncation_on_both_sides(name):
    low, high = law(part(name)).ppf([0.1, 0.98])
    x = sample([part(name)], 1500)
    x = x[(x > low) & (x <= high)]
    result = fit_mixture(Data(x, truncation_lower=low, truncation_upper=high), [unknown(part(name))])
    assert_maximum(result, lambda c: point_logs(c, x).sum() - len(x) * interval_logs(c, low, high))


def test_a_histogram_of_a_mixture():
    edges = np.concatenate([[-np.inf], np.arange(-2.0, 9), [np.inf]])
    heights = np.histogram(sample(TWO, 5000), edges)[0].astype(float)
    result = fit_mixture(Data(lower=edges[:-1], upper=edges[1:], sample_weights=heights), 2)
    assert_maximum(result, lambda c: heights @ interval_logs(c, edges[:-1], edges[1:]))


def test_delayed_entry_with_censoring_and_weights():
    truth = [part("weibull", 0.5, shape=3, scale=2), part("weibull", 0.5, shape=5, scale=8)]
    rng, x = np.random.default_rng(4), sample(truth, 900)
    entry, end, weights = rng.uniform(0, 2, 900), rng.uniform(4, 14, 900), rng.integers(1, 4, 900).astype(float)
    x, entry, end, weights = (column[x > entry] for column in (x, entry, end, weights))
    seen = x <= end
    data = Data(
        lower=np.minimum(x, end), upper=np.where(seen, x, np.nan), sample_weights=weights, truncation_lower=entry
    )

    def score(c):
        return weights @ (
            np.where(seen, point_logs(c, x), interval_logs(c, end, np.inf)) - interval_logs(c, entry, np.inf)
        )

    assert_maximum(fit_mixture(data, counts(weibull=2)), score)


@pytest.mark.parametrize("rounded_first", [False, True])
def test_truncation_of_rounded_values(rounded_first):
    x = sample([bell(1, 1, 2)], 200_000)
    x = x.round()[x.round() > 0] if rounded_first else x[x > 0].round()
    result = fit_normal(Data(x, truncation_lower=0.0), FitOptions(resolution=1))
    assert (result["mean"], result["std"]) == approx((1, 2), abs=0.05)


def test_many_censored_values_are_searched_on_a_thinned_sample():
    x, end = sample(TWO, 60_000), np.random.default_rng(1).uniform(2, 12, 60_000)
    result = fit_mixture(Data(lower=np.minimum(x, end), upper=np.where(x <= end, x, np.nan)), 2)
    assert result["converged"] and of(result, "mean") == approx([0, 5], abs=0.05)


def observed_likelihood(components, x):
    densities, missing = np.zeros(len(x)), np.isnan(x)
    for pattern in np.unique(missing, axis=0):
        rows, seen = (missing == pattern).all(axis=1), np.flatnonzero(~pattern)
        for c in components if len(seen) else [None]:
            margin = c and stats.multivariate_normal(
                np.array(c["mean"])[seen], np.array(c["covariance"])[np.ix_(seen, seen)]
            )
            densities[rows] += c["weight"] * margin.pdf(x[rows][:, seen]) if c else 1
    return np.log(densities).sum()


@pytest.mark.parametrize("kind", ["full", "tied", "diagonal", "spherical"])
def test_missing_cells_in_a_mixture(kind):
    x = clusters([[0, 0, 0], [4, 3, -3]], [200, 130]) @ np.array([[1, 0.6, 0], [0, 1, 0.4], [0, 0, 1]])
    x[np.random.default_rng(5).random(x.shape) < 0.25] = np.nan
    result = fit_mixture(x, 2, FitOptions(covariance_type=kind))
    found = result["model"]["components"]
    assert result["converged"] and result["n_missing"] == np.isnan(x).sum()
    assert result["log_likelihood"] == approx(observed_likelihood(found, x))

    def cost(offsets):
        stretch = np.exp(offsets[6] if kind == "spherical" else offsets[6:9]) * np.eye(3)
        stretch[np.tril_indices(3, -1)] = offsets[9:] if kind in ("full", "tied") else 0
        moved = [
            c | {"mean": c["mean"] + offsets[3 * k : 3 * k + 3], "covariance": stretch @ c["covariance"] @ stretch.T}
            for k, c in enumerate(found)
        ]
        return -observed_likelihood(moved, x)

    assert -optimize.minimize(cost, np.zeros(12), options={"maxiter": 4}).fun < result["log_likelihood"] + 1e-5


def test_a_monotone_gap_has_the_regression_estimate():
    x = clusters([[0, 0]], [300]) @ np.array([[1, 0.8], [0, 0.6]])
    x[x[:, 0] > 0.3, 1] = np.nan
    line = np.polyfit(*x[x[:, 0] <= 0.3].T, 1)
    assert fit_normal(x)["mean"] == approx([x[:, 0].mean(), np.polyval(line, x[:, 0].mean())], abs=1e-4)


def test_a_censored_cauchy_reaches_its_maximum():
    x = np.random.default_rng(0).standard_t(1, 200)
    result = fit_mixture(Data(lower=np.minimum(x, 2), upper=np.where(x > 2, np.nan, x)), counts(student_t=1))
    assert_maximum(result, lambda c: point_logs(c, x[x <= 2]).sum() + (x > 2).sum() * interval_logs(c, 2, np.inf))


@pytest.mark.parametrize(
    ("data", "family"),
    [
        (Data(lower=np.arange(4.0)), "normal"),
        (Data(np.ones(20), truncation_lower=0.0), "poisson"),
        (Data(1 + np.random.default_rng(1).pareto(1.5, 1000), truncation_lower=1.0), "gamma"),
    ],
)
def test_a_maximum_at_infinity_is_named(data, family):
    assert "parameter_at_limit" in codes(fit_mixture(data, counts(**{family: 1})))


def test_dependent_columns_with_a_gap_have_no_normal():
    a, b = np.random.default_rng(0).normal(size=(2, 50))
    with pytest.raises(InputError, match="linearly dependent"):
        fit_normal(np.vstack([np.column_stack([a, b, a + b]), [1, np.nan, 2]]))
