"""Quantiles, survival and thresholds with their intervals; truncated answers; anomaly scores; the test of the count."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

from benchmarks.calibration import censored, inspected
from mixserve.core import Control, Data, FitOptions, InputError, evaluate, fit_mixture, fit_normal, simulate_within
from mixserve.core.inference.nonparametric import kaplan_meier, turnbull
from tests.core.reference import bell, clusters, counts, law, of, part, point_logs, sample

PAIR = [bell(0.6, 0, 1), bell(0.4, 5, 1.5)]
DROP = stats.chi2.ppf(0.95, 1) / 2
needs_r = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")


def in_r(package, code, **vectors):
    lines = [f"if (!suppressMessages(require({package}))) quit(status = 9)"]
    lines += [
        f"{name} <- c({','.join(map(repr, x.tolist()))})".replace("nan", "NA").replace(",", ",\n")
        for name, x in vectors.items()
    ]
    program = "\n".join([*lines, f'cat("[", paste(format({code}, digits = 12), collapse = ","), "]")'])
    done = subprocess.run(["Rscript", "-"], input=program, capture_output=True, text=True)
    if done.returncode == 9:
        pytest.skip(f"R lacks {package}")
    return np.array(json.loads(done.stdout))


def lifetimes(n=80):
    return censored(sample([part("weibull", shape=1.5, scale=15)], n), np.random.default_rng(1))


def test_intervals_end_where_the_profile_likelihood_has_fallen():
    data = lifetimes()
    result = fit_mixture(data, counts(weibull=1), FitOptions(probabilities=[0.1], at=[30], include=["standard_errors"]))

    def profile(time, survival):
        def cost(shape):
            own = stats.weibull_min(shape, 0, time / (-np.log(survival)) ** (1 / shape))
            return -np.where(np.isnan(data.upper), own.logsf(data.lower), own.logpdf(data.lower)).sum()

        return -optimize.minimize_scalar(cost, bounds=(0.3, 6)).fun

    heights = [profile(end, 0.9) for end in result["quantile_intervals"][0]]
    heights += [profile(30, end) for end in result["survival_intervals"][0]]
    assert heights == approx([result["log_likelihood"] - DROP] * 4, abs=0.005)


def test_a_tail_shape_has_its_profile_interval():
    x = sample([part("generalized_pareto")], 60)
    result = fit_mixture(x, counts(generalized_pareto=1), FitOptions(include=["standard_errors"]))
    for shape in result["confidence_intervals"][0]["shape"]:
        held = stats.genpareto.fit(x, f0=shape, floc=0, scale=x.max())
        assert stats.genpareto.logpdf(x, *held).sum() == approx(result["log_likelihood"] - DROP, abs=0.005)


def test_a_count_quantile_has_whole_ends():
    x = sample([part("poisson", rate=30)], 12)
    result = fit_mixture(x, counts(poisson=1), FitOptions(probabilities=[0.9], include=["standard_errors"]))

    def fall(rate):
        return stats.poisson.logpmf(x, rate).sum() - result["log_likelihood"] + DROP

    rates = [optimize.brentq(fall, x.mean(), end) for end in (1, 99)]
    assert result["quantile_intervals"] == [stats.poisson.ppf(0.9, rates).tolist()]


@needs_r
def test_the_covariance_is_survregs():
    data = lifetimes()
    result = fit_mixture(data, counts(weibull=1), FitOptions(include=["parameter_covariance"]))
    expected = in_r("survival", "vcov(survreg(Surv(t, e) ~ 1))", t=data.lower, e=1 - np.isnan(data.upper)).reshape(2, 2)
    slopes = np.array([[0, -of(result, "shape")[0]], [of(result, "scale")[0], 0]])
    assert result["parameter_covariance"]["names"] == ["0.shape", "0.scale"] and "standard_errors" not in result
    assert np.array(result["parameter_covariance"]["matrix"]) == approx(slopes @ expected @ slopes.T, rel=1e-3)


def test_the_covariance_of_rows_names_the_lower_triangle():
    x = clusters([[0, 0]], [400])
    found = fit_normal(x, FitOptions(include=["parameter_covariance"]))["parameter_covariance"]
    assert found["names"] == [
        "0.mean[0]",
        "0.mean[1]",
        "0.covariance[0][0]",
        "0.covariance[1][0]",
        "0.covariance[1][1]",
    ]
    assert np.array(found["matrix"])[:2, :2] == approx(np.cov(x.T, bias=True) / 400, rel=1e-4)


@needs_r
def test_kaplan_meier_and_turnbull_are_survivals():
    data, weights = lifetimes(), np.ones(80)
    seen, entry = ~np.isnan(data.upper), data.lower * np.random.default_rng(2).uniform(0, 0.5, 80)
    expected = in_r("survival", "summary(survfit(Surv(s, t, e) ~ 1))$surv", s=entry, t=data.lower, e=1 * seen)
    assert kaplan_meier(data.lower, seen, weights, entry)[1] == approx(expected)
    visits = inspected(sample([part("weibull")], 80), np.random.default_rng(3))
    _, right, survival = turnbull(visits.lower, visits.upper, weights, None, lambda: None)
    lower, upper = (np.where(np.isinf(end), np.nan, end) for end in (visits.lower, visits.upper))
    code = 'summary(survfit(Surv(l, u, type = "interval2") ~ 1), times = x, extend = TRUE)$surv'
    assert survival[:-1] == approx(in_r("survival", code, l=lower, u=upper, x=right[:-1]), abs=0.01)


def test_a_threshold_is_where_the_weighted_densities_cross():
    result = fit_mixture(sample(PAIR, 400), 2, FitOptions(include=["thresholds", "standard_errors"]))
    first, second = result["model"]["components"]
    expected = optimize.brentq(lambda x: np.subtract(*(point_logs([own], [x])[0] for own in (first, second))), 0, 5)
    (found,) = result["thresholds"]
    assert found["value"] == approx(expected) and found["between"] == [0, 1]
    assert expected - 0.6 < found["interval"][0] < expected < found["interval"][1] < expected + 0.6


def test_thresholds_of_counts_lie_between_two_counts():
    x = sample([part("poisson", 0.5, rate=2), part("poisson", 0.5, rate=12)], 300)
    result = fit_mixture(x, counts(poisson=2), FitOptions(include=["thresholds", "standard_errors", "labels"]))
    (found,) = result["thresholds"]
    assert (
        found["value"] == x[result["labels"] == 0].max() + 0.5 and [end % 1 for end in found["interval"]] == [0.5] * 2
    )


def test_every_answer_works_beside_added_components():
    x = np.r_[sample(PAIR, 400), [-999.0] * 40, 4e4, -7e3]
    include = ["thresholds", "standard_errors", "parameter_covariance", "count_test", "goodness_of_fit"]
    result = fit_mixture(x, 2, FitOptions(include=include, probabilities=[0.05, 0.5]))
    assert len(of(result, "added")) == 2 and result["quantiles"][0] == -999
    assert result["quantile_intervals"][1][0] < np.median(x) < result["quantile_intervals"][1][1]
    assert [0, 1] in [own["between"] for own in result["thresholds"]]
    assert result["count_test"]["components"] == 2 and result["count_test"]["p_value"] < 0.02


@pytest.mark.parametrize(("low", "high"), [(1.0, np.inf), (-1.0, 0.5), (12.0, np.inf), (-np.inf, -9.0)])
def test_answers_within_a_window_are_the_truncated_normals(low, high):
    model, own = {"components": [bell(1, 0, 1)]}, stats.truncnorm(low, high)
    x = np.append(own.ppf([0.2, 0.7]), low - 1 if low > -np.inf else high + 1)
    found = evaluate(model, x, [0.3, 0.99], window=(low, high))
    assert found["log_density"] == approx(own.logpdf(x)) and found["cdf"] == approx(own.cdf(x))
    assert found["quantiles"] == approx(own.ppf([0.3, 0.99]))
    assert found["tail_means"] == approx([stats.truncnorm(q, high).mean() for q in found["quantiles"]], rel=1e-6)
    (drawn,) = simulate_within(model, 3000, 1, (low, high), None, Control())
    assert stats.kstest(drawn["data"], own.cdf).pvalue > 0.01 and not drawn["labels"].any()


def test_a_fit_answers_within_its_window_unless_told_not_to():
    x = np.append((drawn := sample([part("lognormal")], 800))[drawn > 3], 3.0)
    data, asked = Data(x, truncation_lower=3.0), counts(lognormal=1)
    result = fit_mixture(data, asked, FitOptions(probabilities=[0.5]))
    own = law(result["model"]["components"][0])
    assert result["conditional"] and result["quantiles"] == approx([own.isf(own.sf(3) / 2)])
    assert evaluate(result["model"], data)["log_likelihood"] == approx(result["log_likelihood"])
    assert fit_mixture(data, asked, FitOptions(probabilities=[0.5], conditional=False))["quantiles"] == approx(
        [own.median()]
    )
    with pytest.raises(InputError, match="closed"):
        fit_mixture(data, asked, FitOptions(closed=False))


def test_a_closed_window_holds_its_lowest_count():
    x = (drawn := sample([part("poisson", rate=3)], 500))[drawn >= 2]
    closed = fit_mixture(Data(x, truncation_lower=2.0), counts(poisson=1), FitOptions(closed=True))
    assert of(closed, "rate") == approx(of(fit_mixture(Data(x, truncation_lower=1.0), counts(poisson=1)), "rate"))


def scores(components, data, **options):
    return evaluate({"components": components}, data, include=["p_values"], **options)["p_values"]


def test_anomaly_scores_in_closed_form():
    z = np.array([0.1, -1, 3, -6.5])
    assert scores([bell(1, 0, 1)], z) == approx(2 * stats.norm.sf(abs(z)), rel=2e-3)
    assert scores([part("exponential", rate=1)], [3.0, 1.0], window=(2.0, None)) == approx([np.exp(-1), 0], rel=2e-3)
    masses = stats.poisson.pmf(np.arange(80), 6.5)
    assert scores([part("poisson")], [0, 6, 20]) == approx([masses[masses <= masses[k]].sum() for k in (0, 6, 20)])
    ball = [{"family": "multivariate_normal", "mean": [0] * 9, "covariance": np.eye(9).tolist()}]
    rows = np.outer([0.5, 1.5, 2.5], np.ones(9))
    assert scores(ball, rows) == approx(stats.chi2.sf((rows**2).sum(axis=1), 9), rel=0.01)
    rows[:, 1:] = np.nan
    assert scores(ball, rows) == approx(2 * stats.norm.sf(rows[:, 0]), rel=0.1)


@pytest.mark.parametrize("d", [1, 3])
def test_anomaly_scores_of_a_mixtures_own_draws_are_uniform(d):
    shapes = [(0.7, 0, 1), (0.3, 3, 0.2)]
    rows = [part("multivariate_normal", w, mean=[m] * d, covariance=(v * np.eye(d)).tolist()) for w, m, v in shapes]
    assert stats.kstest(scores(rows, sample(rows, 200_000)), "uniform").statistic < 0.005


@needs_r
def test_the_ratio_is_mclusts():
    x = sample(PAIR, 150)
    found = fit_mixture(x, 2, FitOptions(include=["count_test"]))["count_test"]
    code = 'mclustBootstrapLRT(x, "V", nboot = 1, maxG = 1, verbose = FALSE, control = emControl(tol = 1e-10))$obs'
    assert found["statistic"] == approx(in_r("mclust", code, x=x)[0], abs=0.1) and found["p_value"] == 0.005


def test_one_group_is_not_taken_for_two():
    found = [
        fit_mixture(sample([bell(1, 0, 1)], 60, seed), None, FitOptions(include=["count_test"])) for seed in range(12)
    ]
    assert {own["count_test"]["components"] for own in found} == {2}
    assert np.mean([own["count_test"]["p_value"] for own in found]) == approx(0.5, abs=0.25)


@pytest.mark.parametrize(
    ("data", "components", "options", "message"),
    [
        ([1, 2, 4, 8], 1, FitOptions(include=["count_test"]), "at least two"),
        ([1, 2, 4, 8], 1, FitOptions(probabilities=[1.0]), "below 1"),
        ([[1, 2], [3, 1], [4, 9]], 1, FitOptions(at=[1.0]), "one dimension"),
        ([[1, 2], [3, 1], [4, 9]], 1, FitOptions(include=["thresholds"]), "one dimension"),
    ],
)
def test_what_cannot_be_answered_is_refused(data, components, options, message):
    with pytest.raises(InputError, match=message):
        fit_mixture(data, components, options)


@pytest.mark.parametrize(
    ("family", "scipys", "shapes", "source"),
    [
        ("gamma", stats.gamma, (1, 2500), stats.weibull_min(2.5, 100, 20)),
        ("lognormal", stats.lognorm, (2e-4**0.5, 3), stats.weibull_min(2.5, 100, 20)),
        ("lognormal", stats.lognorm, (2e-4**0.5, 3), stats.lognorm(1, 5)),
        ("weibull", stats.weibull_min, (1, 200), stats.weibull_min(8, 100, 20)),
    ],
)
@np.errstate(over="ignore")
def test_intervals_follow_the_ridge_of_an_estimated_shift(family, scipys, shapes, source):
    x, levels = source.rvs(120, random_state=np.random.default_rng(0)), [0.01, 0.99]
    options = FitOptions(probabilities=levels, include=["standard_errors"])
    result = fit_mixture(x, [{"family": family, "shift": "estimate"}], options)

    def profile(level, quantile):
        def cost(log_shape, log_margin):
            shape, shift = np.exp(log_shape), min(x.min(), quantile) - np.exp(log_margin)
            scale = (quantile - shift) / scipys.ppf(level, shape)
            return np.minimum(-scipys.logpdf(x, shape, shift, scale).sum(axis=-1), 1e9)

        def least(cost, grid):
            at = int(np.argmin([cost(own) for own in grid]))
            ends = grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)]
            return optimize.minimize_scalar(cost, bounds=ends, options={"xatol": 1e-4}).fun

        margins = np.linspace(-7, 7, 8)
        return -least(lambda own: least(lambda margin: cost(own, margin), margins), np.linspace(*np.log(shapes), 6))

    for level, interval in zip(levels, result["quantile_intervals"], strict=True):
        assert [result["log_likelihood"] - profile(level, end) for end in interval] == approx([DROP] * 2, abs=0.05)


@pytest.mark.parametrize(("components", "seed"), [(2, 15), (2, 20), (counts(student_t=1), 29)])
def test_no_interval_ends_at_its_estimate(components, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=80)
    x = np.r_[rng.normal(0, 1, 70), rng.normal(2.5, 1, 50)] if components == 2 else x
    result = fit_mixture(x, components, FitOptions(probabilities=[0.01, 0.5, 0.99], include=["standard_errors"]))
    reaches = (np.array(result["quantile_intervals"]) - np.array(result["quantiles"])[:, None]) * [-1, 1]
    assert reaches.min() > 1.96 / np.sqrt(len(x)) / 2  # half of what a known spread of 1 would give the mean


@pytest.mark.parametrize("seed", [0, 14, 26])
def test_intervals_of_a_skew_normal_reach_both_sides_of_no_skew(seed):
    x = np.random.default_rng(seed).normal(size=80)
    result = fit_mixture(x, counts(skew_normal=1), FitOptions(probabilities=[0.01, 0.99], include=["standard_errors"]))

    def profile(level, quantile):
        def at_shape(shape):
            z = stats.skewnorm.ppf(level, shape)
            scales = np.linspace(0.6, 2.2, 800)[:, None]
            return stats.skewnorm.logpdf(x, shape, quantile - scales * z, scales).sum(axis=1).max()

        return max(map(at_shape, np.linspace(-5, 5, 51)))

    for level, interval in zip([0.01, 0.99], result["quantile_intervals"], strict=True):
        assert [result["log_likelihood"] - profile(level, end) for end in interval] == approx([DROP] * 2, abs=0.06)


@pytest.mark.parametrize("seed", [0, 1, 2, 7])
def test_intervals_of_a_t_reach_from_heavy_tails_to_the_normal(seed):
    x = np.random.default_rng(seed).normal(size=80)
    result = fit_mixture(x, counts(student_t=1), FitOptions(probabilities=[0.01], include=["standard_errors"]))

    def profile(quantile):
        def at(df):
            scales = np.linspace(0.4, 1.5, 600)[:, None]
            return stats.t.logpdf(x, df, quantile - scales * stats.t.ppf(0.01, df), scales).sum(axis=1).max()

        return max(map(at, 1 / np.linspace(1e-7, 0.5, 51)))

    falls = [result["log_likelihood"] - profile(end) for end in result["quantile_intervals"][0]]
    assert falls == approx([DROP] * 2, abs=0.03)


@pytest.mark.parametrize(
    ("make", "components"),
    [
        (lambda rng: np.rint(2 * rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 100)), 2),
        (lambda rng: rng.normal(size=(30, 4)) @ np.triu(np.ones((4, 4))), 2),
    ],
    ids=["rounded", "few and so shrunk"],
)
def test_replicates_of_rows_are_fitted_as_the_data_were(make, components):
    options = FitOptions(include=["count_test"])
    found = [fit_mixture(make(np.random.default_rng(seed)), components, options)["count_test"] for seed in range(10)]
    assert np.mean([own["p_value"] for own in found]) == approx(0.5, abs=0.22)


def test_a_cured_share_has_no_threshold():
    data = lifetimes(200)
    assert fit_mixture(data, counts(weibull=1, never=1), FitOptions(include=["thresholds"]))["thresholds"] == []
