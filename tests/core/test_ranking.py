"""The best single family."""

import numpy as np
import pytest
from pytest import approx

from benchmarks.calibration import censored
from mixserve.core import Data, FitOptions, InputError, evaluate, fit_distribution
from tests.core.reference import EXAMPLES, part, sample, total

MEDIAN = FitOptions(probabilities=[0.5])


def ranked(result):
    return [own["family"] for own in result["candidates"]]


def reasons(result):
    return {own["family"]: own["reason"] for own in result["skipped"]}


@pytest.mark.parametrize("name", sorted(set(EXAMPLES) - {"binomial", "beta_binomial", "point_mass"}))
def test_each_family_wins_on_its_own_draws(name):
    x = sample([part(name)], 4000)
    result = fit_distribution(x)
    assert ranked(result)[0] == name and result["model"] == result["candidates"][0]["model"]
    assert sorted(ranked(result) + list(reasons(result))) == sorted(set(EXAMPLES) - {"point_mass"})
    for own in result["candidates"]:
        assert own["log_likelihood"] == approx(total(own["model"]["components"], x, result["resolution"]))
        assert own["bic"] == approx(own["n_parameters"] * np.log(4000) - 2 * own["log_likelihood"])


def test_a_density_cannot_win_on_whole_numbers_by_being_narrow():
    x = sample([part("poisson", rate=0.3)], 2000)
    result = fit_distribution(x)
    entropy = -sum(count * np.log(count / 2000) for count in np.unique(x, return_counts=True)[1])
    assert result["resolution"] == 1 and max(own["log_likelihood"] for own in result["candidates"]) <= -entropy
    assert ranked(fit_distribution(sample([part("normal", mean=200, variance=9)], 20_000).round()))[0] == "normal"


def test_censoring_truncation_and_weights():
    x = sample([part("weibull", shape=2.5, scale=10)], 3000)
    assert ranked(fit_distribution(censored(x, np.random.default_rng(1))))[0] == "weibull"
    values, weights = np.unique((drawn := sample([part("poisson", rate=2)], 3000))[drawn > 0], return_counts=True)
    data = Data(values, sample_weights=weights * 1.0, truncation_lower=0.0)
    result = fit_distribution(data)
    assert ranked(result)[0] == "poisson" and result["n"] == weights.sum()
    for own in result["candidates"]:
        assert own["log_likelihood"] == approx(evaluate(own["model"], data, resolution=1)["log_likelihood"])


def test_skipped_families_say_why():
    said = reasons(fit_distribution(sample([part("normal")], 200)))
    assert "above 0" in said["gamma"] and "whole" in said["poisson"] and "trials" in said["binomial"]
    with pytest.raises(InputError, match=r"No family suits.*gamma"):
        fit_distribution([-1.0, 2, 3], ["gamma"])


def test_entries_give_what_a_family_needs_and_the_best_is_asked_the_questions():
    x = sample([part("beta_binomial")], 1000)
    families = ["poisson", *({"family": name, "trials": 25} for name in ("binomial", "beta_binomial"))]
    result = fit_distribution(x, families, FitOptions(probabilities=[0.5], include=["standard_errors"]))
    assert ranked(result)[0] == "beta_binomial" and result["quantiles"] == approx([np.median(x)], abs=1)
    assert result["standard_errors"][0]["alpha"] > 0 and sum(own["share"] for own in result["candidates"]) == approx(1)


def test_a_uniform_has_unbiased_ends():
    (own,) = fit_distribution([1.5, 2.25, 4.0, 7.5], ["uniform"])["model"]["components"]
    assert (own["low"], own["high"]) == approx((-0.5, 9.5))


@pytest.mark.parametrize("seed", range(4))
def test_a_spike_on_close_values_does_not_win(seed):
    life = np.random.default_rng(seed).lognormal(8, 1.2, 16).round() + 400
    hours = np.r_[[400] * 4, life, [8000] * 20]
    result = fit_distribution(Data(lower=hours, upper=np.where(hours < 8000, hours, np.nan)), None, MEDIAN)
    assert result["converged"] and result["quantiles"][0] < 15_000


def test_five_values_do_not_get_three_parameters():
    result = fit_distribution([680, 444, 3710, 445, 330], None, FitOptions(probabilities=[0.01, 0.99]))
    assert 0 < result["quantiles"][0] < 330 and result["quantiles"][1] < 1e5
    assert "too few values" in reasons(result)["student_t"]


def test_an_exponential_far_out_in_its_tail_gets_no_warning():
    x = 4.5 + np.random.default_rng(0).exponential(0.4, 500)
    result = fit_distribution(Data(x, truncation_lower=4.5), ["exponential"])
    assert result["model"]["components"][0]["rate"] == approx(1 / (x.mean() - 4.5), rel=1e-4) and not result["warnings"]
