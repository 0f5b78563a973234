"""Callers that are slow, that never finish, or that keep their connection; and the headers and paths that they send."""

import asyncio
import http.client
import json
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import numpy as np
import pytest
from starlette.testclient import TestClient

from benchmarks.calls import TWO_NORMALS, json_request
from benchmarks.servers import running_server
from mixserve import core
from mixserve.api.app import create_app
from mixserve.api.server import copies_of
from mixserve.core.compile.library import cache_file
from mixserve.settings import Settings

DATA = {"data": [1, 3]}
SMALL = json_request("/fit/normal", **DATA).wire()


def connect(server, sent=b""):
    connection = socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=20)
    connection.sendall(sent)
    return connection


def announce(size, path="/fit/normal"):
    return f"POST {path} HTTP/1.1\r\nhost: x\r\ncontent-length: {size}\r\n\r\n".encode()


def answer(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.getheader("connection"), json.loads(response.read())


def reserved(server):
    lines = server.client().get("/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("mixserve_memory_reserved_bytes"))


def drip_until_closed(connection, drop, most=6):
    """What the server sent before it closed the connection."""
    connection.settimeout(0.05)
    received, until = b"", time.monotonic() + most
    with suppress(ConnectionError):
        while True:
            assert time.monotonic() < until, "the connection stayed open"
            with suppress(TimeoutError):
                if not (more := connection.recv(1 << 16)):
                    break
                received += more
                continue
            connection.sendall(drop)
    return received


@pytest.fixture(scope="module")
def impatient():
    with running_server({"MIXSERVE_CLIENT_TIMEOUT": "0.7"}) as server:
        yield server


def test_trickles_neither_hold_the_budget_nor_delay_a_stop(make_server):
    server = make_server(MIXSERVE_MEMORY="1GB")
    with ExitStack() as stack:
        callers = [stack.enter_context(connect(server, announce(3_999_000) + b" ")) for _ in range(63)]
        time.sleep(0.3)
        assert reserved(server) < 1000
        assert server.client().post("/fit/normal", json={"data": [1, 3] * 500_000}).json()["mean"] == 2
        server.process.send_signal(signal.SIGTERM)
        assert drip_until_closed(callers[0], b" ").startswith(b"HTTP/1.1 503")
        assert server.process.wait(5) == 0


@pytest.mark.parametrize("start", [0, 2_000_000], ids=["from the start", "after a quick start"])
def test_an_upload_below_the_minimum_rate_gets_408(impatient, start):
    with connect(impatient, announce(3_000_000) + b" " * start) as caller:
        received = drip_until_closed(caller, b" ")
    assert received.startswith(b"HTTP/1.1 408") and b"10,000 bytes a second" in received
    assert reserved(impatient) == 0


def send_steadily(caller, seconds):
    """40 kB a second."""
    caller.sendall(announce(40_000 * seconds + 16))
    for _ in range(20 * seconds):
        caller.sendall(b" " * 2000)
        time.sleep(0.05)
    caller.sendall(b'{"data": [1, 3]}')
    return answer(caller)


def test_an_upload_above_the_rate_may_outlast_the_timeout(impatient):
    with connect(impatient) as caller:
        assert send_steadily(caller, 2)[2]["mean"] == 2


def test_a_steady_upload_is_finished_during_a_stop(make_server):
    server = make_server()
    with connect(server) as caller:
        threading.Timer(0.3, server.process.send_signal, [signal.SIGTERM]).start()
        status, connection, result = send_steadily(caller, 3)
    assert (status, connection, result["mean"], server.process.wait(5)) == (200, "close", 2, 0)


@pytest.mark.parametrize(
    ("sent", "drop", "last"),
    [
        (b"", b"", b""),
        (b"", b"\r\n", b""),
        (b"POST /fit/normal HTTP/1.1\r\n", b"a: b\r\n", b"408"),
        (SMALL + b"POST /fit/", b"a", b"408"),
        (announce(10**6, "/nowhere"), b" ", b"404"),
    ],
    ids=["silence", "blank lines", "headers", "the next request's line", "the body of a refused request"],
)
def test_a_connection_that_never_finishes_is_closed(impatient, sent, drop, last):
    with connect(impatient, sent) as caller:
        assert drip_until_closed(caller, drop).rpartition(b"HTTP/1.1 ")[2][:3] == last


def test_headers_have_a_limit(server):
    with connect(server, b"GET / HTTP/1.1\r\na: " + b"b" * 2**20) as caller:
        assert answer(caller)[0] == 431


def test_neither_long_work_nor_a_pause_between_requests_is_cut(impatient):
    data = np.random.default_rng(0).normal(size=5000)
    long = {"components": 8, "search": "local", "accelerate": False, "tolerance": 0, "max_iterations": 10**8}
    with connect(impatient, json_request("/fit/mixture", data=data, time_limit=1.5, **long).wire()) as caller:
        assert answer(caller)[2]["status"] == "time_limit"
        time.sleep(1.2)
        caller.sendall(SMALL)
        assert answer(caller)[0] == 200


def test_a_caller_that_never_reads_is_dropped(make_server):
    server = make_server(MIXSERVE_CLIENT_TIMEOUT="0.3", MIXSERVE_MIN_CLIENT_RATE="10MB")
    with connect(server, json_request("/simulate", model=TWO_NORMALS, n=10**7).wire()) as caller:
        until = time.monotonic() + 10
        with pytest.raises(ConnectionError):  # bytes sent to a closed socket are answered by a reset
            while time.monotonic() < until:
                caller.sendall(b"\r\n")
                time.sleep(0.05)


def test_a_draining_server_closes_each_connection_after_its_next_answer(make_server):
    server = make_server(MIXSERVE_DRAIN_TIME="3")
    with connect(server, SMALL) as kept:
        assert answer(kept)[:2] == (200, None)
        server.process.send_signal(signal.SIGTERM)
        time.sleep(0.5)
        kept.sendall(SMALL)
        with connect(server, SMALL) as new:
            for caller in (kept, new):
                assert answer(caller)[:2] == (200, "close")
                assert caller.recv(1) == b""


def test_pythons_own_loops_get_one_listener():
    async def count():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return len(copies_of(listener, asyncio.get_running_loop()))

    assert asyncio.run(count()) == 1


def test_a_request_on_a_cold_start_waits_for_the_kernels(monkeypatch):
    compiled = threading.Event()
    monkeypatch.setattr("mixserve.api.service.load_kernels", lambda **_: compiled.wait(30))
    with TestClient(create_app(Settings())) as client, ThreadPoolExecutor() as pool:
        fit = pool.submit(client.post, "/fit/normal", json=DATA)
        time.sleep(3.5)
        assert client.get("/health/ready").status_code == 503 and not fit.done()
        compiled.set()
        assert fit.result().json()["mean"] == 2


def test_a_trailing_slash_never_leads_to_another_address(make_client):
    client = make_client(api_keys=["key"])
    options = {"follow_redirects": False, "headers": {"authorization": "Bearer key"}}
    assert client.post("/fit/normal/", json=DATA, **options).json()["mean"] == 2
    assert client.post("/fit/normal/", json=DATA).status_code == 401
    assert client.get("/health/ready/", follow_redirects=False).status_code == 200
    assert client.get("/docs/", follow_redirects=False).headers["location"] == "../docs"


def test_every_line_of_a_list_header_is_read(client):
    accepted = [("accept", "application/xml"), ("accept", "application/json;q=0.5"), ("accept", "text/csv")]
    assert client.post("/fit/normal", json=DATA, headers=accepted).headers["content-type"].startswith("text/csv")
    encodings = [("content-encoding", "gzip"), ("content-encoding", "br")]
    assert client.post("/fit/normal", json=DATA, headers=encodings).status_code == 415


def test_running_out_of_memory_gives_a_problem_document(client, monkeypatch, caplog):
    monkeypatch.setattr(core, "fit_normal", lambda *arguments: np.empty(2**60, np.uint8))
    response = client.post("/fit/normal", json=DATA)
    assert (response.status_code, response.headers["content-type"]) == (413, "application/problem+json")
    assert "not enough memory" in response.json()["detail"]
    assert "out of memory" in caplog.messages and "fault" not in caplog.messages
    assert client.app.state.service.admission.memory.reserved == 0


def test_a_stop_does_not_wait_for_the_other_families_to_compile(make_server, tmp_path):
    core.warm_up()
    shutil.copy(cache_file(), tmp_path)
    server = make_server(MIXSERVE_CACHE_DIR=str(tmp_path))
    time.sleep(0.5)
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(4) == 0
