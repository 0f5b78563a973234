"""Large fits of many clusters end at least as high as a run from the truth."""

import numpy as np
import pytest
from pytest import approx

from benchmarks.first_guess import clusters
from mixserve.core import FitOptions, fit_mixture
from mixserve.core.search.clusters import Clusters


def gain_over_truth(x, truth, kind="full"):
    found = fit_mixture(x, len(truth), FitOptions(covariance_type=kind, time_limit=300))
    known = fit_mixture(x, truth, FitOptions(covariance_type=kind, search="local"))
    assert found["converged"]
    return found["log_likelihood"] - known["log_likelihood"], found["search"]["starts"]


@pytest.mark.parametrize("shape", [(8000, 3, 20, "full"), (12_000, 10, 8, "full"), (15_000, 30, 25, "diagonal")])
@pytest.mark.parametrize("seed", range(2))
def test_clusters_that_lie_apart_need_few_trials(shape, seed):
    gain, trials = gain_over_truth(*clusters(*shape, seed), shape[3])
    assert gain > -0.01 and trials < 20


@pytest.mark.parametrize("seed", [0, 1, 6, 17])
def test_a_lattice_is_not_woven_into_a_plaid(seed):
    centres = 3.7 * np.mgrid[:8, :7].reshape(2, -1).T
    x = centres.repeat(700, axis=0) + np.random.default_rng(seed).normal(size=(700 * len(centres), 2))
    unit = {"family": "multivariate_normal", "weight": 1 / len(centres), "covariance": np.eye(2).tolist()}
    assert gain_over_truth(x, [{**unit, "mean": centre.tolist()} for centre in centres])[0] > -0.5


def test_a_merger_has_the_moments_of_both():
    random = np.random.default_rng(0)
    parts = [random.normal(size=(size, 3)) @ random.normal(size=(3, 3)) + size for size in (7, 20)]
    spreads = np.array([np.cov(own.T, bias=True) for own in parts])
    both = Clusters(np.array([0.7, 2.0]), np.array([own.mean(axis=0) for own in parts]), spreads)
    merged = both.merged(np.array([[0, 1]]))
    assert merged.means[0] == approx(np.concatenate(parts).mean(axis=0))
    assert merged.spreads[0] == approx(np.cov(np.concatenate(parts).T, bias=True))


def test_a_samples_noise_in_many_columns_leaves_overlapping_clusters_in_no_doubt():
    random = np.random.default_rng(0)
    centres = random.uniform(0, 2.6, (5, 24))
    x = random.normal(size=(40_000, 24)) + centres[np.arange(40_000) % 5]
    unit = {"family": "multivariate_normal", "weight": 0.2, "covariance": np.eye(24).tolist()}
    assert gain_over_truth(x, [{**unit, "mean": centre.tolist()} for centre in centres])[0] > -0.01
