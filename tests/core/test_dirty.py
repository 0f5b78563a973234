"""Outliers, heaps and coarse columns. The reference is the clean part of the data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from mixserve.core import Data, FitOptions, evaluate, fit_many, fit_mixture, simulate, study_sensitivity
from mixserve.core.data.partitions import Partition
from tests.core.reference import codes

PLAIN = FitOptions(robust=False)
seeded = settings(max_examples=25, deadline=None, derandomize=True)


def peaks(n=600, seed=0):
    random = np.random.default_rng(seed)
    return np.r_[random.normal(40, 3, n // 2), random.normal(70, 4, n // 2)]


def clouds(n=400, seed=0):
    centres = np.repeat([[30, 8, 500], [50, 14, 420]], n // 2, axis=0)
    return centres + np.random.default_rng(seed).normal(size=(n, 3)) * [3, 1, 20]


def two(family):
    return [{"family": family, "count": 2}]


def asked(result, name="mean"):
    return np.array([own[name] for own in result["model"]["components"] if not own.get("added")])


def added(result):
    return [own for own in result["model"]["components"] if own.get("added")]


def atoms(result):
    return {own["value"]: round(own["weight"] * result["n"]) for own in added(result) if "value" in own}


def assert_halves(result, clean):
    """The two components are the halves of the clean data."""
    assert result["converged"]
    for mean, half in zip(asked(result), np.split(clean, 2), strict=True):
        assert (np.abs(mean - np.nanmean(half, axis=0)) < 0.1 * np.nanstd(half, axis=0)).all()


class InParts:
    def __init__(self, values, count):
        self.parts = [Partition(Data(values[index::count]), index, f"part {index}") for index in range(count)]

    def map(self, task):
        return [task(part) for part in self.parts]


@seeded
@given(
    seed=st.integers(0, 999),
    powers=st.lists(st.floats(2.7, 9), min_size=1, max_size=6),
    heap=st.sampled_from([0, 6, 250]),
    unit=st.sampled_from([1e-12, 1, -60, 1e15]),
    count=st.sampled_from([None, 2]),
)
def test_dirt_moves_no_peak_in_any_units(seed, powers, heap, unit, count):
    clean = peaks(seed=seed)[:: int(np.sign(unit))] * unit
    outliers = [(-1) ** index * 10**power * (1 + index / 7) * unit for index, power in enumerate(powers)]
    result = fit_mixture(x := np.r_[clean, outliers, np.zeros(heap)], count)
    assert_halves(result, clean)
    assert atoms(result) == ({0: heap} if heap else {})
    assert codes(result) == ["components_added"]
    assert evaluate(result["model"], x)["log_likelihood"] == approx(result["log_likelihood"])


@seeded
@given(seed=st.integers(0, 999), step=st.sampled_from([1e-9, 0.01, 0.5, 2]), n=st.sampled_from([60, 600, 6000]))
def test_clean_data_get_the_plain_fit(seed, step, n):
    x = np.rint(peaks(n, seed) / step) * step
    assert fit_mixture(x, 2) == fit_mixture(x, 2, PLAIN)


@pytest.mark.parametrize(
    "shape", [stats.lognorm(1), stats.t(4), stats.cauchy(), stats.lomax(2)], ids=lambda own: own.dist.name
)
def test_a_long_tail_is_seldom_taken_for_outliers(shape):
    assert sum(bool(added(fit_mixture(shape.rvs(1500, random_state=seed), 2))) for seed in range(50)) <= 1


@pytest.mark.parametrize("place", [170, 900])
@pytest.mark.parametrize("size", [7, 12, 30])
def test_a_small_far_cluster_is_a_component(size, place):
    result = fit_mixture(np.r_[peaks(1000), small := np.random.default_rng(1).normal(place, 4, size)])
    assert not result["warnings"]
    assert asked(result)[2:] == approx([small.mean()])


def test_preferred_digits_are_no_heaps():
    random = np.random.default_rng(0)
    x = random.gamma(5, 15, 400)
    assert not added(fit_mixture(np.where(random.random(400) < 0.8, x.round(-1).clip(10), x.round()), two("gamma")))


@pytest.mark.parametrize("dirt", [[5e4], [-999] * 8, [0], [0] * 90 + [7e6]], ids=str)
@pytest.mark.parametrize(("family", "name"), [("gamma", "shape"), ("lognormal", "log_mean"), ("weibull", "scale")])
def test_positive_families(family, name, dirt):
    expected = asked(fit_mixture(peaks(), two(family), PLAIN), name)
    assert asked(fit_mixture(np.r_[peaks(), dirt], two(family)), name) == approx(expected, rel=0.01)


def test_an_outlier_among_twenty_values():
    assert_halves(fit_mixture(np.r_[peaks(20), 4000], 2), peaks(20))


@pytest.mark.parametrize("n", [200, 2000])
def test_outliers_that_hide_each_other(n):
    assert_halves(fit_mixture(np.r_[peaks(n), np.linspace(115, 160, n // 50)], 2), peaks(n))


def test_an_outlier_among_a_million_values():
    result = fit_mixture(np.r_[peaks(10**6), 777], 2)
    assert asked(result, "variance") == approx([9, 16], rel=0.01)
    assert "1 outlier: 777" in result["warnings"][0]["message"]


def test_zeros_near_whole_numbers():
    result = fit_mixture(np.r_[clean := (peaks() / 4).round(), np.zeros(25)], 2)
    assert atoms(result) == {0: 25}
    assert_halves(result, clean)


def test_zeros_beside_a_large_offset():
    result = fit_mixture(np.r_[clean := peaks() + 2e9, np.zeros(25)])
    assert result["resolution"] == 0
    assert_halves(result, clean)


def test_a_heap_spread_thinly_over_the_parts_of_a_data_set():
    x = np.r_[peaks(60_000), np.full(24, 41.5), np.zeros(12), 9e5]
    assert atoms(fit_mixture(InParts(x, 12), 2)) == atoms(fit_mixture(x, 2)) == {0: 12, 41.5: 24}


@pytest.mark.parametrize("timeouts", [1, 60])
def test_far_timeouts_given_as_censored(timeouts):
    data = Data(lower=np.r_[peaks(), [6e4] * timeouts], upper=np.r_[peaks(), [np.nan] * timeouts])
    assert_halves(fit_mixture(data, 2), peaks())


def test_weights_and_truncation():
    x = np.r_[peaks()[peaks() > 38], 2500]
    weights = np.random.default_rng(0).uniform(0.8, 1.6, len(x))
    clean = fit_mixture(Data(x[:-1], sample_weights=weights[:-1], truncation_lower=38.0), 2, PLAIN)
    dirty = fit_mixture(Data(x, sample_weights=weights, truncation_lower=38.0), 2)
    assert asked(dirty) == approx(asked(clean), abs=0.05)


def test_batches_and_studies():
    x = np.r_[peaks(), 2500]
    assert_halves(fit_many([(Data(x), 2, FitOptions())])[0], peaks())
    assert_halves(study_sensitivity(x, 2, random_starts=3)["best"], peaks())


@pytest.mark.parametrize("count", [None, 2])
@pytest.mark.parametrize("every", [40, 4])
def test_a_code_in_one_column(every, count):
    x, has_code = clouds(), np.arange(400) % every == 0
    x[has_code, 1] = -999
    result = fit_mixture(x, count, FitOptions(include=["labels"]))
    assert_halves(result, x[~has_code])
    assert (result["labels"][has_code] == 2).all()


def test_a_cluster_that_is_constant_in_one_column_holds_no_code():
    x = clouds(600)[:400]
    x[300:, 1] = 0
    result = fit_mixture(x, 2, FitOptions(include=["labels"]))
    assert result["regularized"] and not added(result)
    assert result["labels"].tolist() == [0] * 300 + [1] * 100


def test_a_row_that_is_odd_only_as_a_whole():
    result = fit_mixture(np.r_[clouds(), [[12, 21, 340]]], 2)
    assert [own["family"] for own in added(result)] == ["multivariate_uniform"]


def test_dirty_rows_with_missing_cells():
    x = np.r_[clouds(), np.zeros((30, 3)), [[30, 8, 1e6]]]
    x[:400][np.random.default_rng(1).random((400, 3)) < 0.08] = np.nan
    result = fit_mixture(x, 2)
    assert_halves(result, x[:400])
    assert np.isnan(evaluate(result["model"], [[np.nan] * 3])["log_density"][0])


def test_components_do_not_follow_a_categorys_dummies():
    result = fit_mixture(x := np.c_[clouds(), np.eye(3)[np.random.default_rng(1).integers(3, size=400)]])
    assert codes(result) == ["dependent_columns"]
    assert_halves(result, x)


@pytest.mark.parametrize("column", [np.full(400, 3.0), clouds() @ [1, 2, 0]], ids=["constant", "dependent"])
def test_a_column_that_adds_nothing_fails_no_test_of_fit(column):
    result = fit_mixture(np.c_[clouds(), column], 2, FitOptions(include=["goodness_of_fit"]))
    assert result["goodness_of_fit"]["p_value"] > 0.05


def test_what_follows_a_fit_works_with_added_components():
    x, options = np.r_[peaks(), np.full(100, 900), -5000], FitOptions(include=["standard_errors", "goodness_of_fit"])
    result = fit_mixture(x, 2, options)
    assert result["standard_errors"][0]["mean"] == approx(stats.sem(peaks()[:300]), rel=0.01)
    assert result["standard_errors"][2]["weight"] == approx(stats.sem(x == 900), rel=0.01)
    assert result["goodness_of_fit"]["p_value"] > 0.05
    levels = [0.2, 0.7, 0.95]
    assert evaluate(result["model"], probabilities=levels)["quantiles"] == approx(np.quantile(x, levels), rel=0.01)
    assert np.mean(simulate(result["model"], 20_000, seed=0)["data"] == 900) == approx(100 / 701, abs=0.01)
    assert asked(again := fit_mixture(peaks(), result["model"]["components"])) == approx(asked(result), abs=0.01)
    assert not added(again)


def test_a_small_heap_beside_many_rounded_rows():
    clean = (clouds(5000)[:, :2] / [2, 0.8]).round()
    result = fit_mixture(np.r_[clean, np.full((5, 2), -999)])
    assert [own["value"] for own in added(result)] == [[-999, -999]]
    assert_halves(result, clean)


@pytest.mark.parametrize("count", [None, 3])
@pytest.mark.parametrize(("n", "d", "share"), [(3000, 1, 0.15), (12_000, 2, 0.05), (3000, 4, 0.15)])
def test_plentiful_scattered_noise_goes_to_the_background(n, d, share, count):
    random = np.random.default_rng(d)
    clean = 8 * (np.arange(n) % 3)[:, None] / d**0.5 + random.normal(size=(n, d))
    components = fit_mixture(np.r_[clean, random.uniform(-60, 60, (int(share * n), d))], count)["model"]["components"]
    assert [own["weight"] * (1 + share) for own in components] == approx([1 / 3] * 3 + [share], abs=0.01)
    assert components[-1]["added"]


@pytest.mark.parametrize(
    "recorded",
    [
        lambda z: np.round(z / 1.6),
        lambda z: np.round(np.round(67 + 3 * z) * 2.54),
        lambda z: np.round(np.round(15 + 3 * z) / 0.3),
    ],
    ids=["coarsely", "inches as centimetres", "percent of 30"],
)
def test_components_do_not_follow_the_levels_of_one_column(recorded):
    z = np.random.default_rng(0).normal(size=5000)
    assert asked(fit_mixture(recorded(z))) == approx([recorded(z).mean()])
    assert len(asked(fit_mixture(recorded(z + 7 * (np.arange(5000) % 2))))) == 2


@pytest.mark.parametrize("count", [None, 2])
@pytest.mark.parametrize(("rows", "d", "telling"), [(10, 5, 2), (15, 20, 20), (25, 20, 2), (40, 30, 5)])
def test_a_small_far_cluster_of_rows_is_a_component(rows, d, telling, count):
    x = np.random.default_rng(4).normal(size=(2000 + rows, d))
    x[:rows, :telling] += 10
    result = fit_mixture(x, count)
    assert sorted(own["weight"] * len(x) for own in result["model"]["components"]) == approx([rows, 2000], abs=0.1)


def test_a_far_group_takes_no_component_that_the_rest_need():
    clean = clouds()
    result = fit_mixture(np.r_[clean, np.add(clean[:6], [0, 1000, 0])], 2)
    assert_halves(result, clean)
    assert added(result)[0]["weight"] * result["n"] == approx(6, abs=0.1)


@pytest.mark.parametrize("count", [None, 2])
@pytest.mark.parametrize("cells", [3, 6, 12])
def test_a_nearly_empty_column_spoils_nothing(cells, count):
    clean = clouds()
    extra = np.full(len(clean), np.nan)
    extra[:: len(clean) // cells] = np.random.default_rng(0).normal(size=len(extra[:: len(clean) // cells]))
    result = fit_mixture(np.c_[clean, extra], count)
    assert codes(result) == ["nearly_empty_columns"]
    assert result["converged"] and asked(result)[:, :3] == approx(clean.reshape(2, -1, 3).mean(axis=1), rel=1e-3)


@pytest.mark.parametrize("family", ["multivariate_normal", "multivariate_t"])
def test_a_floor_counts_only_for_the_cells_that_are_there(family):
    random, clean = np.random.default_rng(0), clouds(2000)
    answers = np.where(random.random(2000) < 0.8, np.nan, random.integers(0, 2, 2000))
    spread = "covariance" if family == "multivariate_normal" else "scale"
    variances = asked(fit_mixture(np.c_[clean, answers], two(family)), spread)[:, 3, 3]
    assert variances == approx([0.25 + 0.1] * 2, rel=0.06)
    answers[1000:] = np.nan  # a question that one group skips
    assert asked(fit_mixture(np.c_[clean, answers], two(family)), spread)[:, 3, 3].max() < 1


@pytest.mark.parametrize(
    "prices", [[9.99, 19.99, 24.99, 99], [1, 2, 5, 50], [0, 250, 500, 1000, 2500, 5000], [5, 10, 15, 20, 50, 100]]
)
def test_the_top_one_of_a_few_prices_is_no_code_and_no_cluster(prices):
    clean = clouds()
    x = np.c_[clean, np.random.default_rng(0).choice(prices, len(clean))]
    assert_halves(result := fit_mixture(x, 2), x)
    assert not result["warnings"]


@pytest.mark.parametrize("code", [-999, 999])
def test_a_code_beside_uneven_doses(code):
    x = np.c_[clouds(), np.resize([10, 20, 50, 100], 400)]
    x[::9, 3] = code
    assert added(fit_mixture(x, 2))[0]["weight"] * 400 == approx(45, abs=4)


def test_the_warning_names_a_code_and_its_column():
    x = clouds()
    x[::10, 1] = -999
    assert "Column 1 (counting from 0) is -999 in many" in fit_mixture(x, 2)["warnings"][0]["message"]
