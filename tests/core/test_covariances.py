"""The fourteen covariance models, shared parameters, and the default's choice among them."""

import numpy as np
import pytest
from pytest import approx
from scipy import linalg, optimize, special, stats
from sklearn.datasets import load_wine
from sklearn.decomposition import FactorAnalysis
from sklearn.metrics import adjusted_rand_score as agreement

from mixserve.core import FitOptions, InputError, evaluate, fit_mixture
from mixserve.core.data import Data
from mixserve.core.data.intake import as_data
from mixserve.core.data.partitions import Partition
from mixserve.core.search.factors import factors_of
from tests.core.reference import codes, counts, of

_random = np.random.default_rng(14)
ROWS = np.concatenate(
    [
        _random.normal(size=(n, 3)) @ (np.eye(3) + 0.5 * _random.normal(size=(3, 3))) + at
        for n, at in ((120, 0), (80, 4), (60, [-4, 4, 0]))
    ]
)
MCLUST = {  # version 6.0.0 on these rows, with three components: the log-likelihood and the parameters
    "EII": (-1555.813, 12), "VII": (-1538.276, 14), "EEI": (-1555.813, 14), "VEI": (-1529.548, 16),
    "EVI": (-1518.336, 18), "VVI": (-1473.398, 20), "EEE": (-1521.807, 17), "VEE": (-1494.081, 19),
    "EVE": (-1344.048, 21), "VVE": (-1333.868, 23), "EEV": (-1249.917, 23), "VEV": (-1212.196, 25),
    "EVV": (-1227.205, 27), "VVV": (-1189.144, 29),
}  # fmt: skip
every_model = pytest.mark.parametrize("code", MCLUST)


def fit(x, components=3, **options):
    return fit_mixture(x, components, FitOptions(**options))


def assert_obeys(code, matrices):
    matrices = np.array(matrices)
    lengths = matrices.diagonal(axis1=1, axis2=2) if code[2] == "I" else np.linalg.eigvalsh(matrices)
    volumes = np.log(lengths).mean(axis=1, keepdims=True)
    shapes = np.log(lengths) - volumes
    departures = {
        "E..": np.ptp(volumes),
        ".E.": np.ptp(shapes, axis=0).max(),
        ".I.": np.abs(shapes).max(),
        "..E": np.abs(matrices @ matrices[0] - matrices[0] @ matrices).max(),
        "..I": np.abs(np.triu(matrices, 1)).max(),
    }
    for pattern, departure in departures.items():
        if all(wanted in (".", letter) for wanted, letter in zip(pattern, code, strict=True)):
            assert departure < 1e-6, pattern


@every_model
def test_no_model_falls_short_of_mclust(code):
    result = fit(ROWS, covariance_type=code)
    assert_obeys(code, of(result, "covariance"))
    assert result["converged"] and result["n_parameters"] == MCLUST[code][1]
    assert result["log_likelihood"] > MCLUST[code][0] - 1e-3
    parts = zip(of(result, "weight"), of(result, "mean"), of(result, "covariance"), strict=True)
    terms = [np.log(weight) + stats.multivariate_normal(mean, matrix).logpdf(ROWS) for weight, mean, matrix in parts]
    assert special.logsumexp(terms, axis=0).sum() == approx(result["log_likelihood"])


@every_model
def test_weights_parts_and_plain_em_reach_the_same_optimum(code):
    class Parts:
        def map(self, task):
            return [task(Partition(as_data(np.repeat(ROWS, repeats, axis=0)[at::2]), index=at)) for at in (0, 1)]

    repeats = 1 + np.arange(len(ROWS)) % 3
    weighted = fit(Data(ROWS, sample_weights=repeats.astype(float)), covariance_type=code)
    start = weighted["model"]["components"]
    plain = fit(Parts(), start, covariance_type=code, search="local", accelerate=False)
    assert plain["converged"] and plain["log_likelihood"] == approx(weighted["log_likelihood"], abs=1e-4)


@every_model
def test_a_t_with_missing_cells_obeys_each_model(code):
    x = np.where(np.random.default_rng(0).random(ROWS.shape) < [0, 0.1, 0.1], np.nan, ROWS)
    result = fit(x, counts(student_t=3), covariance_type=code, robust=False)
    assert_obeys(code, of(result, "scale"))
    assert result["converged"] and result["n_parameters"] == MCLUST[code][1] + 3
    assert evaluate(result["model"], x)["log_density"].sum() == approx(result["log_likelihood"])
    assert result["log_likelihood"] > fit(x, covariance_type=code, robust=False)["log_likelihood"] - 1


def test_errors_under_one_shape_and_free_axes():
    """The reference is the curvature of the likelihood in angles and log lengths, carried to the matrices."""
    random = np.random.default_rng(2)
    x = np.r_[random.normal(size=(150, 2)) * [2, 0.7], random.normal(size=(100, 2)) @ [[1.4, 1.4], [-0.5, 0.5]] + 5]
    result = fit(x, 2, covariance_type="EEV", include=["standard_errors"])

    def matrices(p):
        turns = [linalg.expm(angle * np.array([[0, -1], [1, 0]])) for angle in p[7:]]
        return np.array([turn @ np.diag(np.exp(p[5:7])) @ turn.T for turn in turns])

    def cost(p):
        parts = zip((p[0], 1 - p[0]), (p[1:3], p[3:5]), matrices(p), strict=True)
        return -np.log(sum(w * stats.multivariate_normal(mean, own).pdf(x) for w, mean, own in parts)).sum()

    truth = [0.6, 0, 0, 5, 5, 1.4, -0.7, 0, 0.8]
    best = optimize.minimize(cost, truth, method="SLSQP", bounds=[(own - 0.35, own + 0.35) for own in truth], tol=1e-12)
    assert result["log_likelihood"] == approx(-best.fun, abs=1e-4)
    p, steps = best.x, 1e-3 * np.eye(9)
    curvature = [[cost(p + a + b) - cost(p + a - b) - cost(p - a + b) + cost(p - a - b) for a in steps] for b in steps]
    slopes = np.array([(matrices(p + a) - matrices(p - a)).ravel() / 2e-3 for a in steps])
    expected = np.sqrt((slopes.T @ np.linalg.inv(np.array(curvature) / 4e-6) @ slopes).diagonal())
    assert np.ravel([own["covariance"] for own in result["standard_errors"]]) == approx(expected, rel=1e-2)


def test_standardize_moves_the_constraint_to_scaled_columns():
    units = np.array([1e3, 1, 1e-2])
    result = fit(ROWS * units, covariance_type="VII", standardize=True)
    spread = (ROWS * units).std(axis=0)
    assert_obeys("VII", np.array(of(result, "covariance")) / np.outer(spread, spread))
    assert result["standardize"] and not fit(ROWS, covariance_type="VII")["standardize"]


def test_a_shared_shape_is_the_likeliest_one():
    random = np.random.default_rng(3)
    x = np.r_[random.gamma(9, 1, 300), random.gamma(9, 4, 200)]
    result = fit(x, [{"family": "gamma", "count": 2, "shared": ["shape"]}])

    def cost(p):
        return -np.log(
            p[0] * stats.gamma(p[1], scale=p[2]).pdf(x) + (1 - p[0]) * stats.gamma(p[1], scale=p[3]).pdf(x)
        ).sum()

    best = optimize.minimize(cost, [0.6, 9, 1, 4], method="Nelder-Mead", tol=1e-8)
    assert of(result, "shape") == approx([best.x[1]] * 2, rel=1e-3) and result["n_parameters"] == 4


def test_the_default_finds_the_cultivars_of_wine():
    x, cultivars = load_wine(return_X_y=True)
    for result in (fit(x, None, include=["labels"]), fit(x, 3, include=["labels"], seed=1)):
        assert agreement(cultivars, result["labels"]) > 0.85 and result["regularized"] and not codes(result)
        assert evaluate(result["model"], x)["log_density"].sum() == approx(result["log_likelihood"])
        assert of(result, "weight") == approx(np.bincount(result["labels"]) / len(x), abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_the_default_is_free_of_units_and_plain_on_enough_rows(seed):
    units = 10.0 ** np.random.default_rng(seed).uniform(-4, 4, 3)
    chosen = fit(ROWS * units, None, seed=seed)
    assert chosen["covariance_type"] == "full" and not chosen["regularized"]
    assert chosen["log_likelihood"] + len(ROWS) * np.log(units).sum() == approx(MCLUST["VVV"][0], abs=0.01)


def test_more_columns_than_rows():
    group = np.arange(30) % 2
    result = fit(np.random.default_rng(4).normal(size=(30, 80)) + 1.6 * group[:, None], None, include=["labels"])
    assert result["converged"] and agreement(group, result["labels"]) == 1


def test_sharing_is_refused_across_entries_where_it_would_do_nothing():
    with pytest.raises(InputError, match="one entry with a count"):
        fit_mixture(np.arange(30.0), [{"family": "normal", "shared": ["variance"]}] * 2)


def test_a_spare_component_that_crawls_onto_one_row_is_dropped():
    random = np.random.default_rng([20_000, 0])
    group, noise = random.choice(3, 20_000, p=[0.5, 0.3, 0.2]), random.normal(size=(20_000, 6))
    x = noise @ random.normal(size=(6, 6)) + 3 * random.normal(size=(3, 6))[group]
    result = fit_mixture(np.where(random.random(x.shape) < 0.1, np.nan, x), None, FitOptions(time_limit=300))
    assert len(result["model"]["components"]) == 3 and result["search"]["iterations"] < 9000


def test_lengths_that_are_mostly_whole_keep_how_closely_they_agree():
    random = np.random.default_rng(0)
    length = random.normal(100, 25, 400).round() + (random.random(400) < 0.3) * random.integers(10, size=400) / 10
    x = np.c_[length, length + random.normal(0, 0.2, 400)].round(1)
    chosen, difference = fit_mixture(x)["model"]["components"], np.array([1, -1])
    spread = sum(own["weight"] * difference @ np.array(own["covariance"]) @ difference for own in chosen)
    assert spread == approx((x @ difference).var(), abs=0.005)


def test_a_component_with_few_rows_is_as_wide_as_new_rows_lie():
    """The likeliest covariances would put them over a quarter further out, in squares."""
    distances = []
    for seed in range(20):
        x = np.random.default_rng(seed).normal(size=(24, 3)) + 30 * (np.arange(24) % 3)[:, None]
        for own in fit(x)["model"]["components"]:
            offset, precision = (
                own["mean"] - 30 * np.round(np.array(own["mean"]) / 30),
                np.linalg.inv(own["covariance"]),
            )
            distances.append(precision.trace() + offset @ precision @ offset)
    assert np.mean(distances) == approx(3, rel=0.15)


def test_plain_clusters_in_many_rows_end_the_choice_soon_after_their_count():
    random = np.random.default_rng(2)
    x = np.concatenate([random.normal(size=(2000, 4)) @ random.normal(size=(4, 4)) + 12 * k for k in range(3)])
    result = fit_mixture(x)
    assert len(of(result, "mean")) == 3 and result["bic"] == approx(fit(x)["bic"])
    assert max(own["counts"][0] for own in result["candidates"] if own["covariance_type"] == "full") == 5


def test_an_outlier_that_has_a_tied_component_to_itself_is_named():
    x = np.r_[np.random.default_rng(0).normal(size=(40, 2)), [[6.5, -6.0]]]
    result = fit(x, 2, covariance_type="tied")
    assert codes(result) == ["small_component"] and "(6.5, -6)" in result["warnings"][0]["message"]


def test_a_component_on_a_code_inside_a_column_is_named():
    x = np.random.default_rng(0).normal([70, 3.5], [10, 1], (300, 2)).round(2)
    assert not codes(fit_mixture(x))
    x[:60, 1] = 4
    result = fit_mixture(x)
    assert codes(result) == ["heap_in_data"] and "is 4 throughout" in result["warnings"][0]["message"]


def with_a_common_factor(n, d, seed):
    random = np.random.default_rng(seed)
    return random.normal(size=(n, d)) + 1.2 * random.normal(size=(n, 1))


@pytest.mark.parametrize("seed", range(3))
def test_one_factor_is_not_taken_for_a_string_of_clusters(seed):
    x = with_a_common_factor(100, 20, seed)
    result = fit_mixture(x)
    ((mean,), (covariance,)), truth = (of(result, name) for name in ("mean", "covariance")), np.eye(20) + 1.44
    assert result["converged"] and result["regularized"] and not result["warnings"]
    assert result["log_likelihood"] == approx(stats.multivariate_normal(mean, covariance).logpdf(x).sum())
    assert min(result["candidates"], key=lambda own: own["bic"])["counts"] == [1]
    errors = [np.abs(np.log(linalg.eigvalsh(own, truth))).max() for own in (covariance, np.cov(x.T))]
    assert errors[0] < errors[1]


def test_clusters_stay_beside_a_factor_and_in_a_true_string():
    group = np.arange(300) % 5
    string = np.random.default_rng(0).normal(size=(300, 20)) + 1.2 * group[:, None]
    assert agreement(group, fit(string, None, include=["labels"])["labels"]) > 0.9
    halves = np.arange(100) % 2
    x = with_a_common_factor(100, 20, 0) + 2 * np.outer(halves, np.arange(20) % 2 * 2 - 1)
    assert agreement(halves, fit(x, None, include=["labels"])["labels"]) == 1


def with_factors(n, d, rank, seed):
    random = np.random.default_rng(seed)
    return random.normal(size=(n, rank)) @ random.normal(size=(rank, d)) + random.normal(size=(n, d)) * random.uniform(
        0.3, 1.5, d
    )


@pytest.mark.parametrize(("n", "d", "rank"), [(400, 10, 1), (2000, 50, 3), (60, 40, 2), (300, 100, 3), (200, 260, 3)])
def test_one_normal_with_factors_and_unequal_noise_is_one_component(n, d, rank):
    result = fit_mixture(with_factors(n, d, rank, 0))
    assert result["converged"] and len(of(result, "mean")) == 1


def test_factors_agree_with_scikit_learns():
    x = with_factors(500, 20, 3, 1)
    factors, theirs = factors_of(x, np.ones(500), None), FactorAnalysis(3, tol=1e-8, svd_method="lapack").fit(x)
    assert len(factors.variances) == 3 and factors.mean_log_density == approx(theirs.score(x), abs=2e-3)
    assert factors.units**2 == approx(theirs.noise_variance_, abs=0.05)


@pytest.mark.parametrize("gaps", [0, 0.05])
def test_many_correlated_columns_hide_no_clusters(gaps):
    random, group = np.random.default_rng(2), np.arange(150) % 3
    x = with_factors(150, 50, 3, 2) + 0.8 * random.normal(size=(3, 50))[group]
    x[random.random(x.shape) < gaps] = np.nan
    assert agreement(group, fit(x, None, include=["labels"])["labels"]) > 0.95


@pytest.mark.parametrize(("n", "d"), [(400, 10), (100, 4)])
def test_a_column_of_totals_splits_no_normal(n, d):
    x = np.random.default_rng(d).normal(size=(n, d))
    result = fit_mixture(np.c_[x, x.sum(axis=1)])
    assert result["converged"] and len(of(result, "mean")) == 1 and codes(result) == ["dependent_columns"]


def test_a_wide_table_of_round_clusters_spends_little_on_correlations():
    random, group = np.random.default_rng(0), np.arange(2000) % 3
    result = fit(random.normal(size=(3, 60))[group] + random.normal(size=(2000, 60)), None, include=["labels"])
    assert result["converged"] and agreement(group, result["labels"]) == 1 and result["covariance_type"][2] == "I"
    assert [own["counts"] for own in result["candidates"] if own["covariance_type"] == "tied"] == [[3]]


def test_gaps_show_no_false_factors():
    x = with_factors(300, 60, 4, 0)
    x[np.random.default_rng(0).random(x.shape) < 0.3] = np.nan
    assert len(factors_of(x, np.ones(300), None).variances) == 4


def test_one_chosen_component_is_the_one_that_is_asked_for():
    x = np.random.default_rng(1).normal(size=(30, 4)) @ np.random.default_rng(2).normal(size=(4, 4))
    assert fit_mixture(x)["log_likelihood"] == approx(fit(x, 1, covariance_type="auto")["log_likelihood"], abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_given_count_finds_what_the_choice_does(seed):
    x = load_wine().data[:, :6]
    chosen = fit_mixture(x)
    assert fit(x, len(of(chosen, "mean")), covariance_type="auto", seed=seed)["bic"] < chosen["bic"] + 5
