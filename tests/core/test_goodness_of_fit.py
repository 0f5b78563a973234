import threading
import time
import tracemalloc

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from benchmarks.calibration import below_limits, censored, inspected, seen_once
from mixserve.core import Cancelled, Control, Data, FitOptions, Workers, evaluate, fit_mixture
from mixserve.core.data.intake import take_in
from mixserve.core.data.scoring import Scoring
from mixserve.core.inference.anderson_darling import anderson_darling
from mixserve.core.inference.distribution import Distribution
from mixserve.core.inference.goodness import drift
from mixserve.core.model.entries import read_model
from mixserve.core.model.spec import spec_of_model
from tests.core.reference import bell, clusters, codes, counts, law, part, sample

TESTED = FitOptions(include=["goodness_of_fit"])
MIXED = [bell(0.5, 9, 1.5), part("poisson", 0.5, rate=4)]


def histogram(x):
    edges = np.array([-np.inf, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, np.inf])
    return Data(lower=edges[:-1], upper=edges[1:], sample_weights=np.histogram(x, edges)[0].astype(float))


def p_values(make, asked, repeats):
    return np.array(
        [
            fit_mixture(make(seed), asked, FitOptions(include=["goodness_of_fit"], seed=seed))["goodness_of_fit"][
                "p_value"
            ]
            for seed in range(repeats)
        ]
    )


def test_the_statistic_is_anderson_and_darlings():
    x = sample([part("exponential")], 300)
    found = fit_mixture(x, counts(exponential=1), TESTED)["goodness_of_fit"]["statistic"]
    assert found == approx(stats.anderson(x, "expon", method="interpolate").statistic)


def test_true_models_are_rejected_one_time_in_twenty():
    """With estimation ignored, hardly any would be; with atoms ignored, nearly all."""
    cases = [
        (lambda seed: sample([bell(1, 0, 1)], 100, seed), 1),
        (lambda seed: sample([part("poisson", rate=1.5)], 100, seed), counts(poisson=1)),
        (lambda seed: sample(MIXED, 150, seed), counts(normal=1, poisson=1)),
        (lambda seed: sample(MIXED, 150, seed).round(1), counts(normal=1, poisson=1)),
        (lambda seed: histogram(sample([bell(1, 0, 1)], 300, seed)), 1),
        (lambda seed: clusters([[0, 0]], [80], seed), 1),
    ]
    found = np.array([p_values(*case, 30) for case in cases])
    assert 0.02 < (found <= 0.05).mean() < 0.09
    assert found.mean(axis=1) == approx(0.5, abs=0.16)


@pytest.mark.parametrize(
    ("make", "asked"),
    [
        (lambda seed: sample([part("student_t")], 600, seed), 1),
        (lambda seed: sample([part("negative_binomial")], 200, seed), counts(poisson=1)),
        (lambda seed: histogram(sample([bell(0.5, -1, 0.6), bell(0.5, 1, 0.6)], 400, seed)), 1),
        (lambda seed: clusters([[0, 0], [4, 0]], [100, 100], seed), 1),
        (lambda seed: sample([part("lognormal")], 50_000, seed), counts(gamma=1)),
    ],
)
def test_wrong_models_are_rejected(make, asked):
    assert (p_values(make, asked, 5) <= 0.05).sum() >= 4


def test_truncated_and_censored_data_are_simulated_as_recorded():
    x = sample([part("exponential")], 500)
    x = x[x > 1]
    data = Data(lower=np.minimum(x, 6), upper=np.where(x > 6, np.nan, x), truncation_lower=1.0)
    assert fit_mixture(data, counts(exponential=1), TESTED)["goodness_of_fit"]["p_value"] > 0.05


@pytest.mark.parametrize("record", [censored, below_limits, inspected, seen_once])
def test_censoring_at_times_of_their_own_is_simulated(record):
    def make(components):
        return lambda seed: record(sample(components, 300, seed), np.random.default_rng([seed, 1]))

    assert p_values(make([part("weibull")]), counts(weibull=1), 8).mean() == approx(0.5, abs=0.3)
    apart = [part("gamma", 0.5, shape=30, rate=10), part("gamma", 0.5, shape=200, rate=13)]
    assert p_values(make(apart), counts(weibull=1), 2).max() < 0.05


@pytest.mark.parametrize(("name", "copies"), [("normal", 1), ("poisson", 1), ("normal", 20)])
def test_a_tally_of_many_rows_gives_the_statistic_of_the_rows(name, copies):
    x = sample([part(name)], 150_000)
    own = law(part(name))
    found = evaluate({"components": [part(name, 1 / copies)] * copies}, x, include=["goodness_of_fit"])[
        "goodness_of_fit"
    ]["statistic"]
    assert found == approx(anderson_darling(own.cdf(x - 1e-12), own.cdf(x), np.ones(len(x))), abs=2e-3)


def test_memory_does_not_grow_with_rows_times_components():
    model = [
        {"family": "multivariate_normal", "weight": 0.01, "mean": [k, 0], "covariance": [[1, 0], [0, 1]]}
        for k in range(100)
    ]
    intake = take_in(Data(clusters([[k, 0] for k in range(100)], [1000] * 100)))
    distribution = Distribution(*spec_of_model(read_model({"components": model})), Control(Workers(1)))
    tracemalloc.start()
    found = drift(distribution, intake, Scoring((), ()), 0, 3.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found["statistic"] and peak < 8 * 100_000 * 100 / 2


@pytest.mark.parametrize("test", ["goodness_of_fit", "count_test"])
def test_a_bootstrap_heeds_the_time_limit_and_a_cancellation(test):
    x, control = clusters(np.eye(12) * 6, [400] * 12), Control()
    started = time.monotonic()
    found = fit_mixture(x, 12, FitOptions(include=[test], time_limit=1, covariance_type="full"))
    assert time.monotonic() - started < 2.5 and found[test]["replicates"] < 199
    assert (found[test]["p_value"] is None) == ("too_few_replicates" in codes(found))
    threading.Timer(0.5, control.cancel).start()
    started = time.monotonic()
    with pytest.raises(Cancelled):
        fit_mixture(x[:1200], 3, FitOptions(include=[test], covariance_type="full"), control)
    assert time.monotonic() - started < 1.5


@pytest.mark.parametrize(
    ("make", "asked"),
    [
        (lambda seed: sample([part("uniform")], 20, seed), counts(uniform=1)),
        (lambda seed: sample([bell(1, 0, 3)], 300, seed).round(), 1),
    ],
    ids=["a range taken from the data", "rounded values"],
)
def test_how_the_data_were_used_does_not_fail_a_true_model(make, asked):
    assert p_values(make, asked, 12).mean() == approx(0.5, abs=0.25)


@pytest.mark.parametrize(("step", "n", "repeats"), [(0.5, 300, 10), (2, 300, 10), (1, 20_000, 5)])
def test_rounded_rows_do_not_fail_a_true_model(step, n, repeats):
    def make(source):
        return lambda seed: 0.3 + step * np.rint(source.rvs(n, random_state=seed) / step)

    shape = [[1, 0.7], [0.7, 1]]
    assert p_values(make(stats.multivariate_normal([0, 0.3], shape)), 1, repeats).mean() == approx(0.5, abs=0.3)
    assert p_values(make(stats.multivariate_t([0, 0.3], shape, df=2.5)), 1, 2).max() < 0.05


def test_a_table_of_counts_of_rounded_rows_is_tested_as_its_rows():
    model = {"components": [{"family": "multivariate_normal", "mean": [0, 0], "covariance": [[1, 0], [0, 1]]}]}

    def drift_of(seed, offset):
        rows, weights = np.unique(
            np.rint(np.random.default_rng(seed).normal(offset, 1, (900, 2))), False, False, True, 0
        )
        found = evaluate(model, Data(rows, sample_weights=weights * 1.0), include=["goodness_of_fit"])
        return found["goodness_of_fit"]["p_value"]

    assert np.mean([drift_of(seed, 0) for seed in range(8)]) == approx(0.5, abs=0.3) and drift_of(0, 0.2) < 0.01
