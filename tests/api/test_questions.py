"""Rankings, answers and their plots, through the routes."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from mixserve.client import Client
from mixserve.formats.tables import CSV
from mixserve.schemas import responses
from tests.api.test_routes import COUNTS, ok, table

LIVES = stats.weibull_min(2, 0, 10).rvs(300, random_state=1).round(3)
STOPS = np.random.default_rng(1).uniform(1, 25, 300).round(3)
CENSORED = {"lower": np.minimum(LIVES, STOPS).tolist(), "upper": np.where(LIVES < STOPS, LIVES, None).tolist()}
VISITED = {"lower": (LIVES - STOPS / 9).tolist(), "upper": (LIVES + STOPS[::-1] / 9).tolist()}


def test_a_ranking_in_json_as_a_table_and_in_a_batch(client):
    options = {"families": ["normal", "weibull", "beta"], "probabilities": [0.1], "include": ["standard_errors"]}
    result = ok(client.post("/fit/distribution", json={"data": LIVES.tolist(), **options}))
    assert responses.DistributionResult.model_validate(result).model_dump(exclude_unset=True) == result
    rows = table(client, "/fit/distribution", CSV, data=LIVES.tolist(), **options)
    assert rows["family"] == ["weibull", "normal", "beta"] and rows["status"][2] == "skipped"
    assert rows["quantile[0.1]_low"][0] == approx(result["quantile_intervals"][0][0])
    items = [{"data": LIVES.tolist()}, {"data": [1, 2, 4], "components": 1}]
    items.append({**items[1], "families": "all"})
    first, second, third = ok(client.post("/fit/batch", json={"defaults": options, "items": items}))["results"]
    assert first["result"] == result and "not both" in third["problem"]["detail"]
    assert second["result"]["model"]["components"][0]["mean"] == approx(7 / 3)
    text = "hours\n" + "\n".join(map(str, LIVES))
    query = "/fit/distribution?families=normal,weibull,beta&probabilities=0.1&at=5,9"
    uploaded = ok(client.post(query, content=text, headers={"content-type": CSV}))
    assert uploaded["quantiles"] == result["quantiles"] and uploaded["at"] == [5, 9]


def test_a_ranking_of_a_data_set(make_client, tmp_path):
    for index, piece in enumerate(np.split(LIVES, 3)):
        (tmp_path / f"{index}.csv").write_text("hours\n" + "\n".join(map(str, piece)))
    served, options = make_client(data_root=str(tmp_path)), {"probabilities": [0.9], "include": ["standard_errors"]}
    found, expected = (
        ok(served.post("/fit/distribution", json={"data": data, **options}))
        for data in ({"dataset": "*.csv"}, LIVES.tolist())
    )
    assert [own["bic"] for own in found["candidates"]] == approx([own["bic"] for own in expected["candidates"]])
    assert found["quantile_intervals"][0] == approx(expected["quantile_intervals"][0], rel=1e-3)


def test_never_is_null_and_a_shift_is_kept(client):
    entries = [{"family": "weibull", "shift": "estimate"}, {"family": "never"}]
    data = {"lower": [*(LIVES + 50), *[200] * 300], "upper": [*(LIVES + 50), *[None] * 300]}
    result = ok(client.post("/fit/mixture", json={"data": data, "components": entries}))
    assert result["model"]["components"][0]["shift"] == approx(50, abs=1)
    answers = ok(client.post("/evaluate", json={"model": result, "probabilities": [0.25, 0.6]}))
    assert answers["quantiles"] == [approx(50 + np.median(LIVES), abs=0.5), None]
    assert None in ok(client.post("/simulate", json={"model": result, "n": 50, "seed": 1}))["data"]
    for kind in ("mixture", "components", "survival", "qq"):
        assert client.post("/plot", json={"model": result, "data": data, "kind": kind}).status_code == 200


@pytest.mark.parametrize(
    ("data", "kind", "words"),
    [
        (LIVES.tolist(), None, ["1: Weibull", "4: ", "The model's quantile", "Density"]),
        (LIVES.round().tolist(), None, ["4: ", "The model's quantile"]),
        (stats.poisson(3).rvs(300, random_state=1).tolist(), None, ["1: Poisson", "Probability"]),
        (CENSORED, None, ["1: Weibull"]),
        (LIVES.tolist(), "cdf", ["95% band"]),
        (CENSORED, "survival", ["95% band", "Kaplan–Meier", "Survival"]),
        (VISITED, "cdf", ["95% band", "Turnbull"]),
    ],
)
def test_plots_of_a_ranking(client, data, kind, words):
    body = {"model": ok(client.post("/fit/distribution", json={"data": data})), "data": data}
    picture = client.post("/plot", json=body | ({"kind": kind} if kind else {})).text
    assert [word for word in words if word not in picture] == []


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/fit/distribution", {"data": [[1, 2], [3, 5], [4, 4]]}, "one column"),
        ("/fit/distribution", {"data": [1, 2, 4], "families": ["gama"]}, "gamma"),
        ("/fit/distribution", {"data": [1, 2, 4], "families": [{"family": "gamma", "count": 2}]}, "alone"),
        ("/simulate", {"model": COUNTS, "n": 2, "truncation": {"upper": -1}}, "probability 0"),
    ],
)
def test_refusals(client, path, body, words):
    reply = client.post(path, json=body)
    assert reply.status_code == 422 and words in reply.text


def test_a_ranking_from_the_client(server):
    with Client(server.url) as remote:
        best = remote.fit_distribution(LIVES, ["normal", "weibull"], probabilities=[0.1], include=["standard_errors"])
        assert [own.family for own in best.candidates] == ["weibull", "normal"]
        assert "Quantile 0.1" in str(best) and list(best.to_frame()["family"]) == ["weibull", "normal"]
        assert b"2: normal" in remote.plot(best, LIVES)
