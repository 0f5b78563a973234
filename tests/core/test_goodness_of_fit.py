import numpy as np
import pytest
from pytest import approx
from scipy import stats

from mixserve.core import Data, FitOptions, InputError, fit_mixture
from tests.core.reference import bell, clusters, counts, part, sample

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


def test_an_unknown_censoring_scheme_is_refused():
    with pytest.raises(InputError, match="overlapping intervals"):
        fit_mixture(Data(lower=np.array([1.0, 2, 3, 4]), upper=np.array([3.0, 5, np.nan, 4])), 1, TESTED)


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
