"""Whatever a fit's status, its model is one that can be evaluated and drawn from."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from mixserve import core
from mixserve.core.data import Data
from mixserve.core.errors import InputError
from mixserve.core.options import FitOptions
from mixserve.core.search.covariances import CODES


def numbers_in(value):
    if isinstance(value, dict | list):
        return [x for own in (value.values() if isinstance(value, dict) else value) for x in numbers_in(own)]
    return [] if isinstance(value, str) else [value]


def check_usable(data, result):
    model = result["model"]
    assert all(map(math.isfinite, [*numbers_in(model), result["log_likelihood"], result["bic"]]))
    assert sum(own["weight"] for own in model["components"]) == pytest.approx(1, abs=1e-9)
    assert np.isfinite(core.simulate(model, 5, seed=0)["data"]).all()
    evaluated = core.evaluate(model, data, resolution=result["resolution"])
    assert evaluated["log_likelihood"] == pytest.approx(result["log_likelihood"], rel=1e-5, abs=1e-4)


LINE_ENTRIES = [
    *({"family": name} for name in ("normal", "student_t", "gamma", "lognormal", "weibull", "poisson", "uniform")),
    {"family": "point_mass", "value": 3},
    {"family": "negative_binomial"},
    {"family": "binomial", "trials": 12},
]
ROW_ENTRIES = [{"family": name} for name in ("normal", "student_t", "uniform")]
COUNTS = [{}, {"count": 2}, {"min_count": 0, "max_count": 2}, {"weight": 0.3, "fixed": ["weight"]}]
options = st.builds(
    FitOptions,
    covariance_type=st.sampled_from([None, None, "auto", "full", *CODES]),
    search=st.sampled_from(["global", "local"]),
    criterion=st.sampled_from(["bic", "aic", "icl"]),
    max_iterations=st.sampled_from([1, 4, 200]),
    accelerate=st.booleans(),
    robust=st.booleans(),
    standardize=st.sampled_from([None, False, True]),
    time_limit=st.sampled_from([1e-4, 0.2]),
    resolution=st.sampled_from([None, None, 0, 0.5]),
    include=st.sampled_from([[], ["standard_errors"], ["posteriors", "trace"]]),
)


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    n, d = draw(st.sampled_from([4, 12, 70])), draw(st.sampled_from([1, 1, 2, 5, 12]))
    x = rng.gamma(4, 1.5, (n, d))
    match draw(st.sampled_from(["plain", "whole", "some whole", "repeated", "constant", "copied", "scaled", "gaps"])):
        case "whole":
            x = x.round()
        case "some whole":
            x[::3] = x[::3].round()
        case "repeated":
            x[: n // 2] = x[0]
        case "constant":
            x[:, -1] = 3
        case "copied":
            x[:, -1] = 2 * x[:, 0]
        case "scaled":
            x *= 10.0 ** rng.integers(-60, 60, d)
        case "gaps":
            x[rng.random((n, d)) < 0.2] = np.nan
    weights = rng.integers(1, 50, n).astype(float) if draw(st.booleans()) else None
    entries = st.builds(dict.__or__, st.sampled_from(ROW_ENTRIES if d > 1 else LINE_ENTRIES), st.sampled_from(COUNTS))
    components = draw(st.none() | st.integers(1, 4) | st.lists(entries, min_size=1, max_size=3))
    return Data(x if d > 1 else x.ravel(), sample_weights=weights), components


@settings(max_examples=300, derandomize=True, deadline=None)
@given(problems(), options)
def test_a_model_is_usable_or_refused(problem, options):
    try:
        result = core.fit_mixture(*problem, options)
    except InputError:
        return
    check_usable(problem[0], result)


def recorded(rng, n, form):
    x = rng.gamma(4, 1.5, n).round(rng.choice([0, 1, 9]))
    return {
        "plain": Data(x),
        "censored": Data(lower=np.minimum(x, 8), upper=np.where(x > 8, np.inf, x)),
        "binned": Data(lower=np.floor(x), upper=np.floor(x) + 1),
        "truncated": Data(x, truncation_lower=x / 2 - 0.1),
        "labelled": Data(x, known_labels=np.r_[0, np.full(n - 1, np.nan)]),
    }[form]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.integers(0, 999),
    st.sampled_from([4, 12, 70]),
    st.sampled_from(["plain", "censored", "binned", "truncated", "labelled"]),
    st.none()
    | st.lists(st.builds(dict.__or__, st.sampled_from(LINE_ENTRIES), st.sampled_from(COUNTS)), min_size=1, max_size=2),
    options,
)
def test_so_is_a_model_of_incomplete_data_and_each_of_a_ranking(seed, n, form, components, options):
    data = recorded(np.random.default_rng(seed), n, form)
    try:
        result = (
            core.fit_mixture(data, components, options) if components else core.fit_distribution(data, None, options)
        )
    except InputError:
        return
    check_usable(data, result)
    for candidate in () if components else result["candidates"]:
        check_usable(data, {**candidate, "resolution": result["resolution"]})


def test_a_collapsed_covariance_is_usable():
    x = np.random.default_rng(3).normal(size=(40, 20))
    result = core.fit_mixture(x, 3, FitOptions(covariance_type="full"))
    assert result["status"] == "degenerate"
    check_usable(x, result)


def test_a_fixed_weight_leaves_its_rest_to_an_optional_entry():
    x = np.random.default_rng(0).normal(size=50)
    entries = [{"family": "normal", "weight": 0.7, "fixed": ["weight"]}, {"family": "normal", "min_count": 0}]
    result = core.fit_mixture(x, entries)
    assert all(own["counts"][1] for own in result["candidates"])
    check_usable(x, result)


def test_atoms_of_an_entry_that_was_not_chosen_do_not_count():
    x = np.r_[np.random.default_rng(0).normal(30, 2, 80), 31]
    never = {"family": "poisson", "rate": 1e-9, "fixed": ["rate"], "min_count": 0, "max_count": 1}
    result = core.fit_mixture(x, [{"family": "normal"}, never], FitOptions(resolution=0))
    assert result["log_likelihood"] == pytest.approx(stats.norm(x.mean(), x.std()).logpdf(x).sum())


@pytest.mark.parametrize("trials", [10**10, 10**14, 2**53])
def test_the_middle_of_a_huge_binomial(trials):
    steps = np.arange(-3, 4)
    model = {"components": [{"family": "binomial", "trials": trials, "probability": 0.5}]}
    cdf = core.evaluate(model, trials / 2 + steps)["cdf"]
    assert (np.diff(cdf) > 0).all()
    assert cdf == pytest.approx(stats.norm.cdf((steps + 0.5) / math.sqrt(trials / 4)), abs=1e-8)
