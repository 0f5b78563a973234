"""Known labels, with every kind of component and of observation."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from benchmarks import generated_tables

RANDOM = np.random.default_rng(5)
GROUP = RANDOM.integers(3, size=600)
X = RANDOM.normal(np.array([8, 0, 4])[GROUP], 1)
KNOWN = np.where(np.arange(600) % 20 == 0, GROUP, np.nan)


def test_all_labelled_is_discriminant_analysis(fit, post):
    rows = np.c_[X, RANDOM.normal(size=600) + X / 2]
    result = fit(data=rows, known_labels=GROUP, covariance_type="tied")
    pooled = sum(np.cov(rows[k == GROUP].T, bias=True) * np.mean(k == GROUP) for k in range(3))
    for k, own in enumerate(result["model"]["components"]):
        assert own["weight"] == approx(np.mean(k == GROUP)) and own["mean"] == approx(rows[k == GROUP].mean(axis=0))
        assert np.array(own["covariance"]) == approx(pooled)
    assert np.mean(post("/evaluate", data=rows, model=result)["labels"] == GROUP) > 0.95
    scored = post("/evaluate", data=rows, model=result, known_labels=GROUP)
    assert scored["log_likelihood"] == approx(result["log_likelihood"])


@pytest.mark.parametrize("recording", ["exact", "rounded", "censored", "truncated"])
def test_the_likelihood_on_a_line(fit, recording):
    x, known = (X[X > -1], KNOWN[X > -1]) if recording == "truncated" else (X, KNOWN)
    lower, upper = (
        (x.round() - 0.5, x.round() + 0.5) if recording == "rounded" else (np.minimum(x, 9), np.where(x > 9, np.inf, x))
    )
    options = {
        "exact": {"data": x},
        "rounded": {"data": x.round(), "resolution": 1},
        "censored": {"data": {"lower": lower, "upper": upper}},
        "truncated": {"data": x, "truncation": {"lower": -1}},
    }[recording]
    result = fit(components=3, known_labels=known, include=["labels"], **options)
    weight, mean, variance = (
        np.array([[own[key]] for own in result["model"]["components"]]) for key in ("weight", "mean", "variance")
    )
    law, is_exact = stats.norm(mean, variance**0.5), (lower == upper) | (recording in ("exact", "truncated"))
    each = weight * np.where(is_exact, law.pdf(x), law.cdf(upper) - law.cdf(lower))
    expected = np.log((each * (np.isnan(known) | (known == np.arange(3)[:, None]))).sum(axis=0)).sum()
    expected -= len(x) * special.logsumexp(law.logsf(-1), b=weight) if recording == "truncated" else 0
    assert result["log_likelihood"] == approx(expected) and mean.ravel() == approx([8, 0, 4], abs=1)
    assert (np.array(result["labels"]) == known)[known == known].all()


def test_labels_place_classes_lines_and_counts(fit):
    z = RANDOM.normal(size=600)
    table = {
        "x": X,
        "z": z,
        "y": X / 4 + z * (GROUP - 1) * 3,
        "n": RANDOM.poisson(np.array([60, 3, 20])[GROUP]),
        "k": KNOWN,
    }
    for options in [
        {"column_families": {"x": "normal", "n": "poisson"}},
        {"columns": ["y"], "covariates": ["z"]},
        {"columns": ["n"], "components": [{"family": "poisson", "max_count": 5}]},
    ]:
        result = fit(table, known_labels="k", include=["labels", "standard_errors"], **options)
        assert len(result["model"]["components"]) == 3 and np.mean(result["labels"] == GROUP) > 0.85


def test_a_cluster_without_labels_is_still_found(fit):
    result = fit(data=X, known_labels=np.where(KNOWN == 2, np.nan, KNOWN))
    assert [own["mean"] for own in result["model"]["components"]] == approx([8, 0, 4], abs=0.3)


@pytest.mark.parametrize("columns", [1, 2])
def test_few_labels_among_many_rows(fit, columns):
    rng = np.random.default_rng(0)
    group = rng.integers(4, size=60_000)
    rows = rng.normal(np.array([15, 0, 10, 5])[group, None], 1, (60_000, columns))
    result = fit(data=rows, components=4, known_labels=np.where(np.arange(60_000) < 20, group, np.nan))
    assert [np.mean(own["mean"]) for own in result["model"]["components"]] == approx([15, 0, 10, 5], abs=0.1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"components": 2, "known_labels": KNOWN}, "label 2 is beyond the count"),
        ({"known_labels": GROUP + 1}, "none is 0"),
        ({"known_labels": KNOWN - 0.5}, "A label is a component's index"),
        ({"known_labels": [0, 1]}, "2 entries for 600"),
        ({"known_labels": KNOWN, "include": ["goodness_of_fit"]}, "labelled"),
    ],
)
def test_bad_labels_are_named(refusal, options, cause):
    assert cause in refusal(data=X, **options)


@pytest.mark.parametrize("seed", range(6))
def test_the_default_scores_above_the_truth(fit, seed):
    case = generated_tables.labelled(seed)
    assert fit(case.table, **case.options)["log_likelihood"] > case.truth


@pytest.mark.parametrize("form", ["list", "table", "classes", "csv"])
def test_names_as_labels_get_advice_that_helps(client, send, form):
    table = {"x": [1.5, 2.5, 3.5], "kind": [None, "ill", "well"]}
    if form == "csv":
        text = "x,kind\n1.5,\n2.5,ill\n3.5,well\n"
        response = client.post("/fit/mixture?known_labels=kind", content=text, headers={"content-type": "text/csv"})
    elif form == "list":
        response = send("/fit/mixture", data=table["x"], known_labels=table["kind"])
    else:
        response = send(
            "/fit/mixture", table, known_labels="kind", column_families="auto" if form == "classes" else None
        )
    (error,) = response.json()["errors"]
    assert error["pointer"].startswith("/known_labels")
    assert "Number the classes 0, 1, 2" in error["detail"]
