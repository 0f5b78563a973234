"""Shifts, supports that move, shares that never fail, and maxima on a boundary."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, optimize, stats

from mixserve.core import Data, FitOptions, InputError, evaluate, fit_distribution, fit_mixture, simulate
from mixserve.core.components.formulas import check_formulas
from mixserve.core.families import FAMILIES
from tests.core.reference import codes, counts, interval_logs, law, of, part, sample, shortfall, total

SHIFTED = pytest.mark.parametrize("name", ["weibull", "gamma", "lognormal"])


def estimating(name):
    return [{"family": name, "shift": "estimate"}]


@SHIFTED
def test_a_given_shift_moves_everything(name):
    moved, x = part(name) | {"shift": -40.0}, sample([part(name)], 500)
    plain, found = fit_mixture(x, counts(**{name: 1})), fit_mixture(x - 40, [{"family": name, "shift": -40}])
    assert "shift" not in plain["model"]["components"][0] and found["n_parameters"] == 2
    assert of(found, "shift") == [-40] and found["log_likelihood"] == approx(plain["log_likelihood"])
    answers, own = evaluate({"components": [moved]}, [-41, -37], [0.8]), law(moved)
    assert answers["cdf"] == approx(own.cdf([-41, -37])) and answers["possible"].tolist() == [False, True]
    assert answers["tail_means"] == approx([integrate.quad(own.isf, 0, 0.2)[0] / 0.2])
    assert stats.kstest(simulate({"components": [moved]}, 2000, 1)["data"], own.cdf).pvalue > 0.01


@SHIFTED
@pytest.mark.parametrize(("n", "step"), [(400, 0), (400, 0.5), (20_000, 0)])
def test_an_estimated_shift_is_the_regular_maximum(name, n, step):
    x = sample([part(name) | {"shift": 100.0}], n)
    x = np.rint(x / step) * step if step else x
    result = fit_mixture(x, estimating(name), FitOptions(resolution=step))
    found = result["model"]["components"]
    assert result["converged"] and result["n_parameters"] == 3 and not codes(result)
    assert result["log_likelihood"] == approx(total(found, x, step))
    assert n > 400 or shortfall(found, lambda own: total(own, x, step)) < 1e-4


@pytest.mark.parametrize("name", ["generalized_extreme_value", "generalized_pareto", "skew_normal", "gumbel"])
def test_censored_fits_reach_the_optimum(name):
    x = sample([part(name)], 300)
    lower, upper = np.floor(x.clip(max=5)), np.where(x > 5, np.inf, np.floor(x) + 1)
    result = fit_mixture(Data(lower=lower, upper=upper), [{"family": name}])
    found = result["model"]["components"]
    assert result["log_likelihood"] == approx(interval_logs(found, lower, upper).sum())
    assert shortfall(found, lambda own: interval_logs(own, lower, upper).sum()) < 1e-4


@pytest.mark.parametrize(
    ("truth", "asked"),
    [
        (stats.weibull_min(0.6, 5), estimating("weibull")),
        (stats.gamma(0.6, 5), estimating("gamma")),
        (stats.genextreme(1.4), counts(generalized_extreme_value=1)),
        (stats.genpareto(-1.4), counts(generalized_pareto=1)),
    ],
)
def test_without_a_regular_maximum_it_says_so(truth, asked):
    x = truth.rvs(300, random_state=1)
    result = fit_mixture(x, asked)
    assert result["status"] == "degenerate" and codes(result) == ["no_regular_maximum"]
    assert evaluate(result["model"], x)["log_likelihood"] == approx(result["log_likelihood"], abs=1e-3)


@SHIFTED
def test_a_shift_that_runs_away_stops_at_a_boundary(name):
    result = fit_mixture(-stats.expon.rvs(size=300, random_state=1), estimating(name))
    assert result["converged"] and codes(result) == ["parameter_at_limit"]


@pytest.mark.parametrize("seed", range(4))
def test_a_truncated_maximum_at_shape_zero(seed):
    x = np.random.default_rng(seed).pareto(1.5, 1500) + 1
    amounts = fit_mixture(Data(x, truncation_lower=1.0), counts(gamma=1))
    whole = fit_mixture(Data(np.floor(x), truncation_lower=0.0), counts(negative_binomial=1))
    for result in (amounts, whole):
        assert result["converged"] and "on the boundary" in result["warnings"][0]["message"]
    best = optimize.minimize_scalar(lambda p: -stats.logser.logpmf(np.floor(x), p).sum(), bounds=(0.01, 0.9999))
    assert whole["log_likelihood"] == approx(-best.fun, abs=0.02)


def test_tails_keep_their_digits_at_tiny_shapes_and_huge_counts():
    x = np.array([0.001, 0.5, 1, 7, 40])
    for tiny in (part("gamma", shape=1e-6, rate=1), part("negative_binomial", mean=1e-4, size=1e-6)):
        assert evaluate({"components": [tiny]}, x)["survival"] == approx(law(tiny).sf(x), rel=1e-11, abs=0)
    huge, x = part("binomial", trials=10**13, probability=0.3), 3e12 + np.arange(-3, 4)
    cdf = evaluate({"components": [huge]}, x)["cdf"]
    assert cdf == approx(0.5, abs=1e-5) and np.diff(cdf) == approx(law(huge).pmf(x[1:]), rel=0.01)


def test_a_share_that_never_fails():
    life = np.where(np.arange(3000) % 4, np.inf, sample([part("weibull")], 3000))
    data = Data(lower=life.clip(max=25), upper=np.where(life < 25, life, np.nan))
    asked = FitOptions(probabilities=[0.1, 0.5], at=[1e6], include=["standard_errors", "goodness_of_fit"])
    result = fit_mixture(data, counts(weibull=1, never=1), asked)
    assert of(result, "weight") == approx([0.25, 0.75], abs=1e-3) and result["survival"] == approx([0.75], abs=1e-3)
    assert result["survival_intervals"][0] == approx(stats.binomtest(2250, 3000).proportion_ci(), abs=1e-3)
    assert result["quantiles"] == [approx(law(part("weibull")).ppf(0.4), rel=0.1), None]
    assert result["goodness_of_fit"]["p_value"] > 0.05
    assert np.isinf(simulate(result["model"], 4000, 1)["data"]).mean() == approx(0.75, abs=0.03)
    second = fit_mixture(data, counts(weibull=2), FitOptions(search="local"))
    assert of(second, "scale")[1] < 25 or "Use never" in second["warnings"][-1]["message"]


def test_moving_ends_must_be_declared_truly():
    family = FAMILIES["generalized_extreme_value"]
    with pytest.raises(TypeError, match="within its ends"):
        check_formulas(family, replace(family.formulas, ends=lambda *_: (3.0, np.inf, 1.0)))


def test_variants_cross_processes_and_stay_out_of_stored_models():
    for variant in FAMILIES["weibull"].optional["shift"]:
        assert pickle.loads(pickle.dumps(variant)) is variant
    with pytest.raises(InputError, match="shift must be a number"):
        evaluate({"components": [part("weibull") | {"shift": "estimate"}]}, [1.0])


@pytest.mark.parametrize("seed", [8, 22, 31, 40])
def test_a_skew_normal_does_not_stop_where_it_has_no_skew(seed):
    x = np.random.default_rng(seed).normal(size=80)
    result = fit_mixture(x, counts(skew_normal=1), FitOptions(include=["standard_errors"]))
    fits = [stats.skewnorm.fit(x, shape, loc=-0.5 * shape, scale=1.2) for shape in (-2, -0.5, 0.5, 2)]
    assert result["log_likelihood"] > max(stats.skewnorm.logpdf(x, *own).sum() for own in fits) - 1e-6
    assert np.sign(of(result, "shape")[0]) == np.sign(stats.skew(x))
    low, high = result["confidence_intervals"][0]["shape"]
    assert low < -1 and high > 1


@pytest.mark.parametrize("seed", range(4))
def test_a_half_normal_of_whole_numbers_has_its_true_likelihood(seed):
    x = np.rint(stats.expon(0, 15).rvs(150, random_state=seed))
    result = fit_mixture(x, counts(skew_normal=1), FitOptions(resolution=1))
    own = law(result["model"]["components"][0])
    assert result["converged"] and codes(result) == ["parameter_at_limit"]
    assert result["log_likelihood"] == approx(np.log(own.sf(x - 0.5) - own.sf(x + 0.5)).sum(), abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_an_end_on_the_edge_of_a_cell_is_a_maximum_on_the_boundary(seed):
    x = np.rint(stats.beta(3, 1.5, 0, 1000).rvs(100, random_state=seed))
    result = fit_mixture(x, counts(generalized_pareto=1), FitOptions(resolution=1, include=["standard_errors"]))

    def cost(shape):
        own = stats.genpareto(shape, 0, -shape * (x.max() + 0.5))
        return -np.log(own.cdf(x + 0.5) - own.cdf(x - 0.5)).sum()

    best = optimize.minimize_scalar(cost, bounds=(-3, -1))
    assert result["converged"] and codes(result) == ["parameter_at_limit", "parameter_on_boundary"]
    assert result["log_likelihood"] == approx(-best.fun, abs=1e-6) and of(result, "shape") == approx([best.x], abs=1e-3)


def test_a_jammed_run_towards_a_spike_is_no_maximum():
    x = np.append(np.zeros(900), stats.lognorm(1.2, 0, 900).rvs(100, random_state=0))
    result = fit_mixture(x, counts(generalized_extreme_value=1))
    assert result["status"] == "degenerate" and "no_regular_maximum" in codes(result)
    ranked = fit_distribution(x)
    assert "generalized_extreme_value" in [own["family"] for own in ranked["skipped"]]
    assert "heap_in_data" in codes(ranked) and not codes(fit_distribution(x[900:]))
