import numpy as np
import pytest
from pytest import approx

from mixserve.core import FitOptions, InputError, evaluate, fit_mixture, study_recovery, study_sensitivity
from tests.core.reference import bell, part, sample

THREE = sample([bell(0.45, 0, 1), bell(0.45, 20, 1), bell(0.1, 26, 1)], 600)


def test_sensitivity_shows_a_start_that_is_trapped():
    good, trapped = ([bell(1 / 3, mean, 1) for mean in means] for means in ([0, 20, 26], [-1, 1, 22]))
    study = study_sensitivity(THREE, 3, starts=[good, trapped])
    assert study["best"] == fit_mixture(THREE, 3)
    assert (
        study["runs"][0]["gap"] == approx(0, abs=1e-5) and study["runs"][1]["gap"] > 50 and study["reached_best"] == 0.5
    )
    assert study["runs"][1]["model"] == fit_mixture(THREE, trapped, FitOptions(search="local"))["model"]


def test_random_starts_differ_and_can_be_replayed():
    runs = study_sensitivity(THREE, 3, random_starts=12)["runs"]
    assert len({str(run["start"]) for run in runs}) == 12
    replayed = fit_mixture(THREE, runs[0]["start"]["components"], FitOptions(search="local"))
    assert replayed["log_likelihood"] == approx(runs[0]["log_likelihood"])


def test_a_start_of_another_model_is_refused():
    with pytest.raises(InputError, match="normal, normal, normal") as caught:
        study_sensitivity(THREE, 3, starts=[[bell(1, 0, 1)]])
    assert caught.value.pointer == "/starts/0"


def test_recovery_of_a_normal_matches_theory():
    mean, variance = study_recovery({"components": [bell(1, 3, 2)]}, 20, 1500, seed=1)["parameters"][-2:]
    assert mean["rmse"] == approx(2 / 20**0.5, rel=0.06) and variance["bias"] == approx(-4 / 20, abs=0.1)


@pytest.mark.parametrize(
    "truth",
    [
        [bell(0.3, 5, 1), bell(0.3, 0, 1), part("poisson", 0.4)],
        [part("point_mass", 0.6, value=0), part("gamma", 0.4)],
        [part("multivariate_normal", 0.5, mean=[0, y], covariance=[[1, 0.3], [0.3, 1]]) for y in (5, 0)],
    ],
)
def test_components_are_matched_and_intervals_cover(truth):
    study = study_recovery({"components": truth}, 800, 250, seed=2)
    assert study["converged"] == 250 and all(abs(p["bias"]) < 0.4 * p["rmse"] for p in study["parameters"])
    assert np.mean([p["coverage"] for p in study["parameters"]]) == approx(0.95, abs=0.02)


def test_a_study_of_few_rows_gives_the_fit_itself_and_plain_likelihoods():
    x = np.random.default_rng(0).normal(size=(40, 3)) + 6 * (np.arange(40) % 2)[:, None]
    study = study_sensitivity(x, random_starts=4)
    assert study["best"]["model"] == fit_mixture(x)["model"]
    for result in (study["best"], *study["runs"]):
        assert result["regularized"]
        assert result["log_likelihood"] == approx(evaluate(result["model"], x)["log_likelihood"])
