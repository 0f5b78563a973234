"""A single component, which is fitted without a search, and often from a few averages."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from mixserve.core import Data, FitOptions, InputError, evaluate, fit_mixture, fit_normal

TWINS = {
    "normal": (stats.norm, {}),
    "exponential": (stats.expon, {"floc": 0}),
    "gamma": (stats.gamma, {"floc": 0}),
    "lognormal": (stats.lognorm, {"floc": 0}),
    "beta": (stats.beta, {"floc": 0, "fscale": 1}),
}


@pytest.mark.parametrize("name", TWINS)
@pytest.mark.parametrize("n", [2, 65, 600_001])
def test_it_reaches_scipys_maximum(name, n):
    x, (law, held) = np.random.default_rng(n).beta(2, 5, n), TWINS[name]
    result = fit_mixture(x, [{"family": name}])
    assert result["converged"] and not result["warnings"]
    assert result["log_likelihood"] == approx(law.logpdf(x, *law.fit(x, **held)).sum(), abs=1e-5)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from(list(TWINS)), st.floats(-2.5, 9), st.floats(-1, 9), st.integers(0, 99))
def test_its_likelihood_is_that_of_the_data_however_narrow_or_wide(name, log_alpha, log_beta, seed):
    x = np.random.default_rng(seed).beta(10**log_alpha, 10**log_beta, 200).clip(1e-300, 1 - 1e-16)
    weighted = fit_mixture(Data(x, sample_weights=np.ones(200)), [{"family": name}])
    for values in (x, np.r_[x, np.nan]):  # from averages, and by EM
        result = fit_mixture(values, [{"family": name}])
        assert result["log_likelihood"] == approx(evaluate(result["model"], x)["log_likelihood"], abs=1e-5)
        assert result["log_likelihood"] == approx(weighted["log_likelihood"], abs=1e-4)


def test_a_fixed_parameter_holds_and_errors_come_from_the_data():
    x = np.random.default_rng(0).gamma(3, 2, 500)
    held = [{"family": "gamma", "shape": 2, "fixed": ["shape"]}]
    result = fit_mixture(x, held, FitOptions(include=["standard_errors"]))
    rate = result["model"]["components"][0]["rate"]
    assert rate == approx(2 / x.mean()) and result["standard_errors"][0]["rate"] == approx(rate / 1000**0.5, rel=1e-3)


@pytest.mark.parametrize("arrange", [np.sort, lambda x: np.r_[x[:1500] - 1e7, x[1500:]], lambda x: x])
def test_moments_keep_their_digits_whatever_the_first_rows_are(arrange):
    x = arrange(1e9 + np.random.default_rng(0).normal(size=50_000))
    exact, result = x.astype(np.longdouble), fit_normal(x)
    assert result["mean"] == approx(float(exact.mean()), rel=1e-15)
    assert result["variance"] == approx(float(exact.var()), rel=1e-11)


@pytest.mark.parametrize("name", TWINS)
def test_every_form_of_the_data_and_every_extra_gives_one_model(name):
    x, asked = np.random.default_rng(3).beta(0.4, 3, 301).astype(np.float32), [{"family": name}]
    plain = fit_mixture(x.astype(float), asked)
    for form in (x, x.tolist(), x[:, None], Data(np.c_[x, x][:, 0].astype(float), columns=("x",))):
        assert fit_mixture(form, asked) == plain
    with_extras = fit_mixture(x, asked, FitOptions(include=["standard_errors"], probabilities=[0.9]))
    (law, held), by_em = TWINS[name], fit_mixture(np.r_[x, np.nan], asked)
    assert with_extras["model"] == plain["model"] and by_em.keys() == plain.keys() and by_em["n_missing"] == 1
    assert with_extras["quantiles"] == approx([law.ppf(0.9, *law.fit(x.astype(float), **held))], rel=1e-6)
    assert [by_em[score] for score in ("aic", "bic")] == approx([plain["aic"], plain["bic"]], abs=1e-5)


@pytest.mark.parametrize("name", TWINS)
@pytest.mark.parametrize("odd", [np.inf, 1e200])
def test_a_value_too_large_is_refused(name, odd):
    with pytest.raises(InputError, match="index 2"):
        fit_mixture(np.array([0.2, 0.5, odd, 0.7]), [{"family": name}])


def test_a_far_value_in_the_middle_costs_the_moments_no_digits():
    x = np.random.default_rng(0).normal(size=100_001)
    x[50_000] = 300
    assert fit_normal(x)["variance"] == approx(float(x.astype(np.longdouble).var()), rel=1e-13)


@pytest.mark.parametrize("wrap", [lambda x: x, Data])
def test_a_masked_value_is_missing(wrap):
    result = fit_normal(wrap(np.ma.masked_equal([1, 2, -999, 7], -999)))
    assert (result["mean"], result["n"], result["n_missing"]) == (approx(10 / 3), 3, 1)


def test_durations_are_refused_for_want_of_a_unit():
    with pytest.raises(InputError, match="such as to seconds"):
        fit_normal(np.array([1, 2, "NaT"], "timedelta64[s]"))


def test_a_normal_of_few_rows_is_the_likeliest_whichever_type_is_chosen():
    x = np.random.default_rng(0).normal(size=(20, 3)) @ np.triu(np.full((3, 3), 5.0))
    result = fit_normal(x, FitOptions(covariance_type="auto"))
    assert not result["regularized"] and result["covariance"] == approx(np.cov(x.T, bias=True), rel=1e-4)
