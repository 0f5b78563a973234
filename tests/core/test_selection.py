"""The choice of count and of covariance type."""

import numpy as np
import pytest
from pytest import approx
from scipy import special

from mixserve.core import FitOptions, fit_mixture
from mixserve.core.options import code_of
from tests.core.reference import bell, clusters, codes, log_terms, of, part, sample


@pytest.mark.parametrize("k", [1, 2, 4, 7])
@pytest.mark.parametrize("n", [700, 30_000])
def test_the_default_finds_the_count(k, n):
    result = fit_mixture(sample([bell(1 / k, 6 * i, 1) for i in range(k)], n, k))
    assert len(of(result, "mean")) == k and result["converged"]
    assert [candidate["counts"] for candidate in result["candidates"]] == [[count] for count in range(1, 10)]


@pytest.mark.parametrize("criterion", ["aic", "bic", "icl"])
def test_the_winner_has_the_lowest_criterion(criterion):
    x = sample([bell(0.5, 0, 1), bell(0.5, 2.6, 1)], 1500)
    result = fit_mixture(x, [{"family": "normal", "max_count": 3}], FitOptions(criterion=criterion))
    best = min((c for c in result["candidates"] if c["status"] == "converged"), key=lambda c: c[criterion])
    assert best["counts"] == [len(of(result, "mean"))] and best["bic"] == result["bic"]
    labels = special.log_softmax(log_terms(result["model"]["components"], x), axis=0).max(axis=0).sum()
    assert best["icl"] == approx(result["bic"] - 2 * labels)
    assert criterion == "aic" or best["counts"] == [1 if criterion == "icl" else 2]


def test_a_family_may_be_left_out():
    asked = [
        {"family": "point_mass", "min_count": 0, "max_count": 1},
        {"family": "poisson", "min_count": 0, "max_count": 2},
    ]
    plain, inflated = [part("poisson", rate=3)], [part("point_mass", 0.3, value=0), part("poisson", 0.7, rate=3)]
    for truth in (plain, inflated):
        assert of(fit_mixture(sample(truth, 1000), asked), "family") == [component["family"] for component in truth]


def test_a_wide_range_is_walked():
    x = clusters([[8.0 * i, 8.0 * j] for i in range(4) for j in range(4)], [60] * 16)
    assert len(of(fit_mixture(x, [{"family": "normal", "max_count": 40}]), "mean")) == 16
    assert codes(fit_mixture(x)) == ["count_at_limit"]


@pytest.mark.parametrize("kind", ["full", "tied", "diagonal", "spherical"])
def test_auto_finds_the_covariance_type(kind):
    tilt = np.array([[1, 0.9], [0, 0.5]])
    shapes = {
        "full": (tilt, tilt[::-1, ::-1] * [1, -2]),
        "tied": (tilt, tilt),
        "diagonal": (np.diag([1, 3]), np.diag([2, 0.5])),
        "spherical": (np.eye(2), 2 * np.eye(2)),
    }
    x = np.concatenate([clusters([[0, 0]], [400], k) @ shape + 12 * k for k, shape in enumerate(shapes[kind])])
    result = fit_mixture(x, [{"family": "normal", "max_count": 3}], FitOptions(covariance_type="auto"))
    assert (result["covariance_type"], len(of(result, "mean"))) == (kind, 2)


@pytest.mark.parametrize("n", [300, 5000, 200_000])
@pytest.mark.parametrize("sd", [0.8, 1.5, 6])
def test_rounding_invents_no_components(n, sd):
    assert len(of(fit_mixture(sample([bell(1, 10.3, sd)], n).round()), "mean")) == 1


def test_counts_beyond_the_distinct_values_are_skipped():
    assert max(candidate["counts"] for candidate in fit_mixture([1, 2, 4])["candidates"]) <= [3]
    assert fit_mixture([4, 4, 4])["status"] == "degenerate"


@pytest.mark.parametrize("seed", range(3))
def test_a_small_cluster_that_is_constant_in_two_columns_does_not_collapse(seed):
    x = np.random.default_rng(seed).normal(30, 10, (500, 8)).round()
    x[:20, :2] = 0
    result = fit_mixture(x)
    variances = [np.diag(own["covariance"]) for own in result["model"]["components"] if "covariance" in own]
    assert result["converged"] and np.min(variances) > 0.05


def test_clusters_do_not_follow_the_whole_numbers_of_a_column_that_has_some_tenths():
    random = np.random.default_rng(0)
    years = random.normal(12, 3, 4000)
    x = np.c_[np.where(random.random(4000) < 0.8, years.round(), years.round(1)), random.normal(size=4000)]
    assert len(fit_mixture(x)["model"]["components"]) == 1


def test_correlations_need_two_rows_for_each_column():
    x = np.random.default_rng(0).normal(size=(40, 30))
    assert all(code_of(own["covariance_type"])[2] == "I" for own in fit_mixture(x)["candidates"])
