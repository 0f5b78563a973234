"""What must hold for any data."""

import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from mixserve.core import Data, FitOptions, InputError, evaluate, fit_mixture
from mixserve.core.families import FAMILIES
from tests.core.reference import bell, clusters, of, sample

QUICK = settings(max_examples=40, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 10**6)


def two_groups(seed, d):
    return (
        sample([bell(0.4, 0, 1), bell(0.6, 5, 1.3)], 120, seed)
        if d == 1
        else clusters([np.zeros(d), np.full(d, 4.0)], [50, 70], seed)
    )


@QUICK
@given(seeds, st.integers(1, 3), st.integers(-60, 60), st.floats(-1e6, 1e6))
def test_units_and_offset_change_nothing(seed, d, exponent, offset):
    x, scale = two_groups(seed, d), 10.0 ** (exponent * np.linspace(1, -0.5, d))
    plain, moved = fit_mixture(x, 2), fit_mixture((x + offset) * scale, 2)
    assert moved["status"] == plain["status"] and of(moved, "weight") == approx(of(plain, "weight"), abs=1e-4)
    assert moved["log_likelihood"] + len(x) * np.log(scale).sum() == approx(plain["log_likelihood"], abs=1e-5)


@QUICK
@given(seeds, st.integers(1, 3), st.sampled_from([2, 3, None]))
def test_weights_equal_repeats_in_any_order(seed, d, asked):
    rng, x = np.random.default_rng(seed), two_groups(seed, d)
    repeats = rng.integers(0, 4, len(x))
    weighted = fit_mixture(Data(x, sample_weights=repeats.astype(float)), asked)
    repeated = fit_mixture(rng.permutation(np.repeat(x, repeats, axis=0)), asked)
    assert weighted["n"] == repeated["n"] and weighted["log_likelihood"] == approx(repeated["log_likelihood"], abs=1e-5)
    assert of(weighted, "weight") == approx(of(repeated, "weight"), abs=1e-4)


awkward = st.one_of(
    st.integers(0, 6), st.floats(0, 1), st.floats(-1e3, 1e3), st.sampled_from([1e-99, 1e15, 1e99, np.nan])
)
families = st.sampled_from([name for name in FAMILIES if name != "multivariate_normal"])


@settings(QUICK, max_examples=400)
@given(
    st.lists(awkward, min_size=1, max_size=25),
    st.lists(families, min_size=1, max_size=3),
    st.sampled_from(["local", "global"]),
)
def test_any_data_give_a_finite_honest_result_or_a_refusal(values, names, search):
    asked = [{"family": name} | ({"trials": 6} if name == "binomial" else {}) for name in names]
    try:
        result = fit_mixture(
            values, asked, FitOptions(search=search, max_iterations=300, include=["standard_errors", "trace"])
        )
    except InputError as error:
        assert error.pointer.startswith("/")
        return
    json.dumps(result, allow_nan=False)
    assert sum(of(result, "weight")) == approx(1) and (np.diff(result["trace"]) >= 0).all()
    again = evaluate(result["model"], values, resolution=result["resolution"])["log_likelihood"]
    assert not result["converged"] or again == approx(result["log_likelihood"], rel=1e-6, abs=1e-6)
