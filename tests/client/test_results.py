import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.mixture import GaussianMixture

from mixserve import core, summaries
from mixserve.client import Client, InvalidRequest, Model
from mixserve.core.families import FAMILIES
from mixserve.results import Evaluation

VALUES = [1, 2, 3, 11, 12, 13]
ROWS = np.random.default_rng(2).normal([0, 5], [1, 2], (200, 2)) + np.repeat([[0], [9]], 100, axis=0)
FRAME = pd.DataFrame(ROWS, columns=["<b>mass", "length"])
CONTINUOUS = ["normal", "exponential", "gamma", "lognormal", "weibull", "student_t", "beta", "uniform"]
CONTINUOUS += ["gumbel", "generalized_extreme_value", "generalized_pareto", "loglogistic", "skew_normal"]


@pytest.fixture
def mixserve(server):
    with Client(server.url) as client:
        yield client


def example_of(family, **more):
    return {"family": family, **{one.name: one.example for one in FAMILIES[family].parameters}, **more}


def test_a_fit_prints_shows_and_makes_a_frame(mixserve):
    fit = mixserve.fit_mixture(FRAME, 2, include=["standard_errors", "labels"])
    assert repr(fit).startswith("2 multivariate normals of <b>mass, length: converged") and str(fit) == repr(fit)
    assert "<table>" in fit._repr_html_() and "<b>" not in fit._repr_html_() + fit.model._repr_html_()
    assert fit.to_frame()["mean[1]"].tolist() == pytest.approx([ROWS[:100, 1].mean(), ROWS[100:, 1].mean()])
    assert fit.to_frame()["weight_se"].tolist() == pytest.approx([(0.25 / 200) ** 0.5] * 2, rel=1e-3)
    assert pickle.loads(pickle.dumps(fit)) == fit


def test_the_other_results(mixserve):
    fit = mixserve.fit_mixture(VALUES, 2)
    batch = mixserve.fit_batch([{"data": VALUES, "components": fit}, {"data": [1, 1]}])
    study = mixserve.study_sensitivity(VALUES, 2, starts=[fit], include="labels")
    draws = mixserve.simulate(fit, 1000, seed=1, labels=True)
    scores = mixserve.evaluate(fit, draws.data)
    rows = [(batch, 3), (study, 4), (mixserve.study_recovery(fit, 50, 3), 6), (draws, 1000), (scores, 1000)]
    rows += [(fit.model, 2), (mixserve.fit_normal(VALUES), 1), (mixserve.evaluate(fit, probabilities=[0.5]), 1)]
    for result, count in rows:
        assert len(result.to_frame()) == count and len(repr(result)) < 1500
    assert scores.to_frame()["label"].tolist() == draws.to_frame()["label"].tolist()


def test_an_added_component_is_marked():
    lines = summaries.of_model({"components": [{"family": "point_mass", "value": 0, "added": True}]}).lines()
    assert lines[0] == "1 added point mass" and lines[-1].split() == ["0:", "point_mass", "(added)", "value", "0"]


def test_a_fit_or_a_model_is_a_start_in_its_own_columns(mixserve):
    fit = mixserve.fit_mixture(FRAME, 2)
    for start in (fit, fit.model, fit.model_dump(), fit.model.model_dump()):
        again = mixserve.fit_mixture(FRAME.iloc[:, ::-1], start, search="local")
        assert again.columns == fit.columns and again.bic == pytest.approx(fit.bic)


def test_the_client_pickles_without_the_environments_key(server, monkeypatch):
    monkeypatch.setenv("MIXSERVE_API_KEY", "open-sesame")
    with Client(server.url, timeout=20) as client:
        assert b"open-sesame" not in pickle.dumps(client)
        assert pickle.loads(pickle.dumps(client)).fit_normal(VALUES).mean == 7
        assert pickle.loads(pickle.dumps(client.fit_normal))(VALUES).mean == 7


def test_any_route(mixserve):
    assert mixserve.describe(FRAME).rows == 200
    fit = mixserve.post("fit/mixture", FRAME, components="normal:2")
    assert len(mixserve.post("/simulate", model=fit, n=3)["data"]) == 3
    with pytest.raises(InvalidRequest, match="path"):
        mixserve.post(str(mixserve._http.base_url))


@pytest.mark.parametrize("family", [*CONTINUOUS, "poisson", "binomial", "negative_binomial", "point_mass"])
def test_each_family_to_scipy_and_back(family):
    plain = {"components": [example_of(family, weight=1.0)]}
    model, draws = Model.model_validate(plain), core.simulate(plain, 20, 1)["data"]
    for twin in (model.to_scipy(), model.scipy_components()[0][1]):
        assert twin.cdf(draws) == pytest.approx(core.evaluate(plain, draws)["cdf"])
        assert Model.from_scipy(twin).components[0].model_dump() == pytest.approx(model.components[0].model_dump())


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(CONTINUOUS), st.integers(1, 9)), min_size=2, max_size=4))
def test_scipys_mixture_has_the_models_density(parts):
    total = sum(share for _, share in parts)
    plain = {"components": [example_of(family, weight=share / total) for family, share in parts]}
    draws = core.simulate(plain, 20, 1)["data"]
    assert Model.model_validate(plain).to_scipy().logpdf(draws) == pytest.approx(
        core.evaluate(plain, draws)["log_density"]
    )


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_to_and_from_gaussian_mixture(mixserve, kind):
    theirs = GaussianMixture(2, covariance_type=kind, random_state=0).fit(FRAME)
    model = Model.from_sklearn(theirs)
    assert mixserve.evaluate(model, FRAME).log_density == pytest.approx(theirs.score_samples(FRAME))
    assert model.to_sklearn().score_samples(FRAME) == pytest.approx(theirs.score_samples(FRAME))
    weights, parts = zip(*model.scipy_components(), strict=True)
    assert Model.from_scipy(parts, weights).to_sklearn().score(ROWS) == pytest.approx(theirs.score(FRAME))
    fit = mixserve.fit_mixture(FRAME, 2, covariance_type=kind.replace("diag", "diagonal"))
    assert fit.to_sklearn().bic(FRAME) == pytest.approx(fit.bic)


def test_a_type_that_does_not_hold_in_the_datas_units_becomes_full(mixserve):
    fit = mixserve.fit_mixture(FRAME, 2, covariance_type="diagonal").model_copy(update={"covariance_type": "spherical"})
    assert fit.to_sklearn().score(FRAME) == pytest.approx(fit.log_likelihood / 200)


def test_what_has_no_counterpart_is_refused():
    mixed = Model.from_scipy([stats.norm(0, 2), stats.poisson(3)], [0.4, 0.6])
    for convert in (mixed.to_scipy, mixed.to_sklearn, lambda: Model.from_scipy(stats.expon(loc=1))):
        with pytest.raises(ValueError, match=r"only|moved"):
            convert()


def test_an_evaluation_of_some_fields_is_a_frame_of_those():
    frame = Evaluation(log_density=[-1.5, None], log_likelihood=None).to_frame()
    assert list(frame) == ["log_density"]
    assert np.array_equal(frame["log_density"], [-1.5, np.nan], equal_nan=True)
    assert Evaluation(labels=[1, 0]).to_frame().to_dict("list") == {"label": [1, 0]}
