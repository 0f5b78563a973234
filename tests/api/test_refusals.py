"""Bad requests, limits, keys and origins."""

import gzip
import io
import json
import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from starlette.testclient import TestClient

from mixserve import core
from mixserve.api.app import create_app
from mixserve.api.logs import JsonFormatter
from mixserve.formats.tables import CSV, PARQUET
from mixserve.schemas.problems import Problem
from mixserve.settings import Settings

MODEL = {"components": [{"family": "normal", "mean": 0, "variance": 1}]}
DATA = [1, 2, 4]
GZIP = {"content-encoding": "gzip"}


def refusal(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert Problem.model_validate_json(response.content, extra="forbid").status == status
    return response.json()


@pytest.mark.parametrize(
    "body, headers, status, words",
    [
        (b"", {}, 400, "not valid JSON"),
        (b"a,b\n1,2\n", {}, 400, "text/csv"),
        (b'{"data": [1, 2,, 3]}', {}, 400, "not valid JSON"),
        (b'{"data": [1, 2], "tolerance": Infinity}', {}, 400, "no NaN or Infinity"),
        (b'{"data": [1], "\xff": 1}', {}, 400, "UTF-8"),
        (b"[1, 2, 4]", {}, 422, '{"data"'),
        (b'{"data": [1], "\\ud800": 1}', {}, 422, "not a field"),
        (b'{"data": [1, 2, NaN]}', {}, 422, "/data/2"),
        (b"<data/>", {"content-type": "application/xml"}, 415, "text/csv"),
        (b"{}", {"content-encoding": "br"}, 415, "gzip"),
        (b"{}", GZIP, 400, "gzip"),
        (gzip.compress(b'{"data": [1, 2, 4]}')[:-8] + b"\xff" * 4, GZIP, 400, "gzip"),
        (b"x", {"content-type": "multipart/form-data"}, 400, "multipart"),
        (b"--b\r\n\r\n1,2", {"content-type": "multipart/form-data; boundary=b"}, 400, "cut short"),
        (b"--b\r\n\r\n1\r\n--b--\r\n", {"content-type": "multipart/form-data; boundary=b"}, 422, "named data"),
        (b'{"data": [1, 2, 4]}', {"accept": "text/html"}, 406, "application/json"),
    ],
)
def test_bad_bodies(client, body, headers, status, words):
    assert words in refusal(client.post("/fit/normal", content=body, headers=headers), status)["detail"]


def test_an_error_of_the_core_keeps_its_pointer(client):
    response = client.post("/fit/normal", json={"data": DATA, "sample_weights": [1, -1, 1]})
    assert refusal(response, 422)["errors"][0]["pointer"] == "/sample_weights/1"


def test_unknown_routes_methods_and_options(client):
    refusal(client.get("/fit"), 404)
    refusal(response := client.get("/fit/normal"), 405)
    assert response.headers["allow"] == "POST"
    assert "'seed'" in refusal(client.post("/fit/normal?sead=1", json={"data": DATA}), 422)["detail"]
    assert "/model" in refusal(client.post("/simulate", content="x\n1", headers={"content-type": CSV}), 422)["detail"]


@pytest.mark.parametrize(
    "setting, path, body",
    [
        ("max_dimensions", "/fit/normal", {"data": [[1, 2, 3]]}),
        ("max_components", "/fit/mixture", {"data": DATA, "components": 3}),
        ("max_components", "/fit/mixture", {"data": DATA, "components": [{"family": "normal", "max_count": 3}]}),
        ("max_components", "/simulate", {"model": {"components": MODEL["components"] * 3}, "n": 1}),
        ("max_draws", "/simulate", {"model": MODEL, "n": 3}),
        ("max_draws", "/study/recovery", {"model": MODEL, "n": 2, "replicates": 2}),
        ("max_replicates", "/study/recovery", {"model": MODEL, "n": 9, "replicates": 3}),
        ("max_replicates", "/study/sensitivity", {"data": DATA, "components": 1, "random_starts": 3}),
        ("max_batch_items", "/fit/batch", {"items": [{"data": DATA}] * 3}),
        ("max_response_values", "/fit/normal", {"data": DATA, "include": ["labels"]}),
        ("max_response_values", "/evaluate", {"model": MODEL, "data": DATA}),
        ("max_time_limit", "/fit/normal", {"data": DATA, "time_limit": 3}),
    ],
)
def test_a_limit_names_its_setting(make_client, setting, path, body):
    assert setting.upper() in refusal(make_client(**{setting: 2}).post(path, json=body), 422)["detail"]


def test_groups_are_limited(make_client):
    upload = {"content": "g,x\na,1\nb,2\nc,3\n", "headers": {"content-type": CSV}}
    assert "3 groups" in refusal(make_client(max_batch_items=2).post("/fit/batch?group_by=g", **upload), 422)["detail"]


def test_the_default_time_limit_follows_a_lower_maximum(make_client):
    assert make_client(max_time_limit=2).post("/fit/normal", json={"data": DATA}).status_code == 200


def test_the_body_limit_holds_however_the_body_comes(make_client):
    client, body = make_client(max_body_size=20_000), json.dumps({"data": DATA * 10_000}).encode()
    parquet = io.BytesIO()
    pq.write_table(pa.table({"x": np.zeros(10**6)}), parquet)
    assert parquet.tell() < 20_000
    for arguments in (
        {"content": body},
        {"content": iter([body])},
        {"content": gzip.compress(body), "headers": GZIP},
        {"content": gzip.compress(body) + gzip.compress(b" "), "headers": GZIP},
        {"files": {"data": ("x.csv.gz", gzip.compress(b"1\n" * 20_000))}},
        {"content": parquet.getvalue(), "headers": {"content-type": PARQUET}},
    ):
        refusal(client.post("/fit/normal", **arguments), 413)
    assert client.app.state.service.admission.memory.reserved == 0


def test_memory_that_is_in_use_gives_503_and_memory_that_is_not_there_413(make_client):
    client = make_client(memory=10**8)
    wide = {"data": np.eye(200).tolist(), "components": 50}
    assert "MIXSERVE_MEMORY" in refusal(client.post("/fit/mixture", json=wide), 413)["detail"]
    client.app.state.service.admission.new_job().hold(9 * 10**7)
    refusal(response := client.post("/fit/normal", json={"data": DATA * 200_000}), 503)
    assert int(response.headers["retry-after"]) > 0
    assert client.post("/fit/normal", json={"data": DATA}).status_code == 200


def test_a_small_file_that_unpacks_large_needs_the_memory(make_client):
    client, parquet = make_client(memory=10**9), io.BytesIO()
    pq.write_table(pa.table({"x": np.arange(3_000_000) % 2}), parquet)
    upload = {"content": parquet.getvalue(), "headers": {"content-type": PARQUET}}
    assert client.post("/fit/normal", **upload).json()["mean"] == 0.5
    client.app.state.service.admission.new_job().hold(89 * 10**7)
    refusal(client.post("/describe", **upload), 503)  # which reserves nothing once the table is read


@pytest.mark.parametrize("limit", [{"queue_timeout": 0.05}, {"max_quick_queue": 0}])
def test_the_wait_for_the_compiler_is_bounded_as_a_queue_is(limit):
    client = TestClient(create_app(Settings(**limit)))  # never started, so never warm
    refusal(client.get("/health/ready"), 503)
    assert "compiling" in refusal(client.post("/fit/normal", json={"data": DATA}), 503)["detail"]
    assert client.get("/health/live").status_code == 200


def test_a_fault_is_logged_without_the_data(client, monkeypatch, caplog):
    monkeypatch.setattr(core, "fit_normal", lambda data, *rest: int(str(data.values)))
    with caplog.at_level(logging.INFO, "mixserve"):
        response = client.post("/fit/normal?seed=424242", json={"data": [424242]}, headers={"x-request-id": "mine"})
    assert "mine" in refusal(response, 500)["detail"]
    fault, request = (json.loads(JsonFormatter().format(record)) for record in caplog.records[-2:])
    assert (fault["error"], fault["request_id"]) == ("ValueError", "mine")
    assert (request["route"], request["status"], request["request_id"]) == ("/fit/normal", 500, "mine")
    assert "424242" not in f"{fault}{request}{response.text}"


def test_keys(make_client):
    client = make_client(api_keys=["first", "second"])
    for path in ("/health/live", "/health/ready", "/openapi.json"):
        assert client.get(path).status_code == 200
    for path in ("/families", "/metrics", "/unknown"):
        refusal(client.get(path), 401)
    for wrong in ("", "Bearer", "Bearer firs", "Bearer first,second", "Basic first", "first"):
        refusal(response := client.post("/fit/normal", json={"data": DATA}, headers={"authorization": wrong}), 401)
        assert response.headers["www-authenticate"] == "Bearer"
    for right in ("Bearer first", "bearer second"):
        assert client.post("/fit/normal", json={"data": DATA}, headers={"authorization": right}).status_code == 200


def test_only_configured_origins_get_access(client, make_client):
    allowed, origin = "access-control-allow-origin", {"origin": "https://lab.example"}
    preflight = {**origin, "access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    assert allowed not in client.get("/families", headers=origin).headers
    assert allowed not in client.options("/fit/normal", headers=preflight).headers
    opened = make_client(cors_origins=["https://lab.example"], api_keys=["key"])
    assert opened.options("/fit/normal", headers=preflight).headers[allowed] == "https://lab.example"
    assert opened.get("/families", headers=origin).headers[allowed] == "https://lab.example"
    assert allowed not in opened.get("/families", headers={"origin": "https://other.example"}).headers


@pytest.mark.parametrize(
    "model, words",
    [
        ({"components": [{"family": "gamma", "shape": 2, "scale": 3}]}, "rate = 1/scale"),
        ({"components": [{"family": "exponential", "scale": 3}]}, "rate = 1/scale"),
        ({"components": [{"family": "lognormal", "mean": 3}]}, "ln(mean)"),
        ({"components": [{"family": "lognormal", "sigma": 3}]}, "sd of the logarithm"),
        ({"components": [{"family": "normal", "mean": 0, "sd": 3}]}, "variance = sd²"),
        ({"components": ["gamma"]}, '{"family": "gamma"}'),
    ],
)
def test_a_model_in_other_terms_is_told_what_to_send(client, model, words):
    assert words in refusal(client.post("/simulate", json={"model": model, "n": 1}), 422)["detail"]


@pytest.mark.parametrize(
    "path, words",
    [
        ("/fit/mixture?column=x", "Did you mean 'columns'"),
        ("/fit/batch?colums=x", "Did you mean 'columns'"),
        ("/fit/normal?zzz=x", "lower, upper"),
        ("/fit/mixture?group_by=g", "/fit/batch"),
        ("/fit/batch", "column of group labels"),
        ('/fit/mixture?components=["normal","gamma"]', '{"family": "normal"}'),
    ],
)
def test_the_options_of_a_table_are_explained(client, path, words):
    response = client.post(path, content="g,x\na,1\na,2\n", headers={"content-type": CSV})
    assert words in refusal(response, 422)["detail"]


def test_a_flattened_table_with_no_type_is_told_of_data_binary(client):
    assert "--data-binary" in refusal(client.post("/fit/normal", content="g,xa,1a,2"), 400)["detail"]


@pytest.mark.parametrize("most", [1, 3])
def test_data_alone_are_a_whole_request_under_a_low_limit_on_components(make_client, most):
    result = make_client(max_components=most).post("/fit/mixture", json={"data": [1, 2, 3, 11, 12, 13]}).json()
    assert max(sum(candidate["counts"]) for candidate in result["candidates"]) == most
    assert len(result["model"]["components"]) == min(most, 2)


def test_a_small_memory_budget_is_named_exactly(make_client):
    detail = refusal(make_client(memory=1_400_000).post("/fit/mixture", json={"data": DATA * 50_000}), 413)["detail"]
    assert "may use 1.3 MB" in detail  # a large request gets nine tenths


def test_a_field_of_a_form_without_matrices_has_8_mb(client):
    response = client.post("/fit/normal", files={"data": b"1\n2\n"}, data={"seed": "1" * 8_000_001})
    assert response.status_code == 413
    assert "8,000,000 bytes" in response.json()["detail"]
