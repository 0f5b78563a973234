"""Worker processes for small requests, in a real server."""

import gzip
import os
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest

from benchmarks.calls import FORMATS, TWO_NORMALS, Request, json_request, requests_per_second, two_normals, upload
from benchmarks.servers import running_server
from mixserve.api.pool import WORKER_BYTES
from mixserve.core import warm_up
from mixserve.core.compile.library import UNITS, cache_file

DATA = two_normals(500)
ROWS = np.column_stack([DATA, two_normals(500, 1)])
SMALL = json_request("/fit/mixture", data=DATA, components=2)
ENDLESS = {"components": 8, "search": "local", "accelerate": False, "tolerance": 0, "max_iterations": 10**8}
ENDLESS_FIT = {"data": np.random.default_rng(0).normal(size=5000), **ENDLESS}
STEERED = "pool._GAP = pool.IDLE_SECONDS = 10**9; pool._SPARED = 0"
"""Once there are workers, they stay and get lone requests too, so that a test knows where its request is."""
PATIENT = f"{STEERED}; pool.QUICK_SECONDS = 60"


class Watched:
    def __init__(self, server):
        self.server, self.client, self.process = server, server.client(), psutil.Process(server.process.pid)
        self.address = "127.0.0.1", urlsplit(server.url).port

    def metric(self, name):
        lines = self.client.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"mixserve_{name}"))

    @property
    def answered(self):
        return self.metric("worker_answers_total")

    def children(self, module="mixserve.api.worker"):
        found = []
        for child in self.process.children():
            with suppress(psutil.Error):
                found += [child] * (module in child.cmdline())
        return found

    def crowd(self, seconds=0.3):
        requests_per_second(self.server.url, [SMALL], 8, seconds)

    def crowd_until_workers(self, count=2):
        """Until each has started, and sleeps for want of work."""

        def are_ready():
            before = self.answered
            self.crowd()
            workers = self.children()
            return self.answered > before and len(workers) == count and all(map(is_waiting, workers))

        until(are_ready, 60)
        return self.children()

    def post(self, request):
        response = self.client.post(request.path, content=request.body, headers=request.headers)
        headers = [pair for pair in response.headers.multi_items() if pair[0] not in ("date", "x-request-id")]
        return response.status_code, headers, response.content

    def begin(self, request):
        caller = socket.create_connection(self.address)
        caller.sendall(request.wire())
        return caller

    def busy_worker(self):
        used = {worker: worker.cpu_times().user for worker in self.children()}
        return until(lambda: [worker for worker in used if worker.cpu_times().user > used[worker] + 0.05])[0]


def until(holds, seconds=15):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def is_waiting(worker):
    return worker.num_threads() > 1 and worker.status() == psutil.STATUS_SLEEPING


def has_ended(worker):
    try:
        return worker.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def start():
    """`start(STEERED, MEMORY="1GB")` runs those statements, and then a server of two threads with those settings."""
    warm_up()
    with ExitStack() as stack:

        def start(statements="", **settings):
            program = (
                f"import os, sys; from mixserve.api import pool, server\n{statements}\n"
                "server.serve(port=int(sys.argv[2]))"
            )
            settings = {"THREADS": "2", "MEMORY": "2GB", **settings}
            environment = {f"MIXSERVE_{name}": value for name, value in settings.items()}
            return Watched(stack.enter_context(running_server(environment, [sys.executable, "-c", program])))

        yield start


def test_workers_answer_as_the_server_does_and_are_counted_alike(start, tmp_path):
    (tmp_path / "set.csv").write_text("x\n1\n2\n4\n")
    form = b'--b\r\ncontent-disposition: form-data; name="data"; filename="x.csv"\r\n\r\nx\n1\n2\n4\r\n--b--\r\n'
    taken = [
        SMALL,
        json_request("/fit/mixture", data=ROWS, include=["labels"]),
        json_request("/fit/mixture", FORMATS["Parquet"], data=DATA, components=2),
        json_request("/fit/distribution", data=np.exp(DATA / 5)),
        json_request("/fit/batch", defaults={"components": 2}, items=[{"data": DATA}, {"data": [1, "x"]}]),
        json_request("/evaluate", model=TWO_NORMALS, data=DATA),
        upload("/fit/mixture?components=2&columns=%C3%A9", FORMATS["CSV"], é=DATA),
        Request("/fit/normal", form, {"content-type": "multipart/form-data; boundary=b"}),
        Request("/fit/mixture", gzip.compress(SMALL.body), {"content-encoding": "gzip"}),
        Request("/fit/normal", b'{"data": [1, 2,'),
        json_request("/fit/mixture", data=DATA, components=0),
        json_request("/fit/mixture", data=DATA, components=200),
    ]
    left = [
        json_request("/fit/normal", data={"dataset": "set.csv"}),
        json_request("/evaluate", model=TWO_NORMALS, data=two_normals(20_000)),  # an answer of several pieces
        json_request("/fit/mixture", data=ROWS, components=2, include=["goodness_of_fit"]),  # much memory
        json_request("/simulate", model=TWO_NORMALS, n=5, seed=1),
    ]
    watched = start(PATIENT, DATA_ROOT=str(tmp_path), MAX_COMPONENTS="100")

    def outcome(request):
        names = ("worker_answers_total", "fits_total", "fit_iterations_sum", 'requests_total{route="/fit')
        before = np.array([*map(watched.metric, names)])
        answer = watched.post(request)
        on_worker, *counts = [*map(watched.metric, names)] - before
        return on_worker, answer, counts

    expected = [outcome(request) for request in (*taken, *left)]
    assert [answer[0] for _, answer, _ in expected] == [200] * 9 + [400, 422, 422] + [200] * 4
    assert not any(on_worker for on_worker, *_ in expected)
    watched.crowd_until_workers()
    for request, (_, *alone) in zip((*taken, *left), expected, strict=True):
        assert outcome(request) == (request in taken, *alone), request.path
    assert watched.metric("worker_cpu_seconds_total") > 0
    assert watched.metric("memory_reserved_bytes") == 0


def test_only_a_crowd_starts_workers_and_they_end_when_it_has_gone(start):
    watched = start("pool.IDLE_SECONDS = 3", THREADS="3")
    requests_per_second(watched.server.url, [SMALL], 1, 1)
    assert watched.process.children() == []
    watched.crowd_until_workers(3)  # and no more, though eight are asking
    assert (watched.metric("workers"), watched.metric("memory_workers_bytes")) == (3, 3 * WORKER_BYTES)
    assert all(worker.nice() == min(watched.process.nice() + 5, 19) for worker in watched.children())
    for _ in range(5):
        watched.post(SMALL)
    answered = watched.answered
    requests_per_second(watched.server.url, [SMALL], 1, 0.3)
    assert watched.answered == answered  # a lone request makes no hop
    until(lambda: not watched.process.children())
    assert "warning" not in watched.server.log.read_text()


@pytest.mark.parametrize("settings", [{"THREADS": "1"}, {"MEMORY": "200MB"}])
def test_no_worker_starts_without_the_cores_or_the_memory(start, settings):
    watched = start(**settings)
    watched.crowd(1.2)
    assert (watched.process.children(), watched.answered) == ([], 0)


def test_no_worker_starts_that_would_have_to_compile(start, tmp_path):
    shutil.copy(cache_file(), tmp_path)
    only_the_first = "from mixserve.api import service as s; f = s.load_kernels; s.load_kernels = lambda **_: f(False)"
    watched = start(only_the_first, CACHE_DIR=str(tmp_path))
    watched.crowd(1.2)
    assert watched.process.children() == []


def test_workers_need_no_fork_and_write_nothing_to_the_cache(start, tmp_path):
    copies = [shutil.copy(cache_file(unit), tmp_path) for unit in UNITS]
    tmp_path.chmod(0o555)
    written = [os.stat(path).st_mtime_ns for path in (tmp_path, *copies)]  # root could write all the same
    start("del os.fork", CACHE_DIR=str(tmp_path)).crowd_until_workers()
    assert [os.stat(path).st_mtime_ns for path in (tmp_path, *copies)] == written


def test_a_server_whose_workers_cannot_start_goes_on_and_seldom_tries(start):
    watched = start("sys.executable = '/nowhere/python'")
    watched.crowd(1.5)
    assert watched.server.log.read_text().count("did not start") == 1


def test_time_limits_hold_and_long_work_returns_to_the_server(start):
    watched = start(STEERED)
    workers = watched.crowd_until_workers()
    for time_limit, on_worker in (0.1, 1), (1, 0):
        answered, began = watched.answered, time.monotonic()
        assert (
            b'"status":"time_limit"'
            in watched.post(json_request("/fit/mixture", **ENDLESS_FIT, time_limit=time_limit))[2]
        )
        assert time.monotonic() - began < time_limit + 1.5
        assert watched.answered - answered == on_worker
    assert watched.children() == workers and all(map(is_waiting, workers))


def test_a_hang_up_stops_the_work_but_not_the_worker(start):
    watched = start(PATIENT)
    workers = watched.crowd_until_workers()
    with watched.begin(json_request("/fit/mixture", **ENDLESS_FIT)):
        watched.busy_worker()
    for _ in range(5):  # these are gone before a worker has read them
        watched.begin(json_request("/fit/mixture", **ENDLESS_FIT)).close()
    until(lambda: watched.metric('requests_total{route="/fit/mixture",status="499"}') == 6, 3)
    until(lambda: all(map(is_waiting, workers)), 3)
    assert (watched.children(), watched.metric("memory_reserved_bytes")) == (workers, 0)


def test_a_worker_that_dies_loses_no_request_and_is_replaced(start):
    watched = start(PATIENT)
    request = json_request("/fit/mixture", **ENDLESS_FIT | {"max_iterations": 10_000})
    expected = watched.post(request)
    watched.crowd_until_workers()
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(watched.post, request)
        (victim := watched.busy_worker()).kill()
        assert answer.result() == expected
    assert victim not in watched.crowd_until_workers()
    assert "a worker process was lost" in watched.server.log.read_text()


def test_a_worker_that_hangs_loses_no_request_and_is_ended(start):
    watched = start(f"{STEERED}; pool._STOP_SECONDS = 1")
    expected, workers = watched.post(SMALL), watched.crowd_until_workers()
    for worker in workers:
        worker.suspend()
    try:
        assert [watched.post(SMALL) for _ in range(3)] == [expected] * 3
        until(lambda: all(map(has_ended, workers)))
    finally:
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()


def test_workers_end_with_a_server_that_is_killed(start):
    watched = start(PATIENT)
    workers = watched.crowd_until_workers()
    with watched.begin(json_request("/fit/mixture", **ENDLESS_FIT, time_limit=20)):
        watched.busy_worker()
        watched.process.kill()
        until(lambda: all(map(has_ended, workers)), 3)


def test_a_stop_finishes_what_workers_have_in_hand(start):
    watched = start(PATIENT)
    workers = watched.crowd_until_workers()
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(watched.post, json_request("/fit/mixture", **ENDLESS_FIT, time_limit=1.5))
        watched.busy_worker()
        watched.process.send_signal(signal.SIGTERM)
        assert answer.result()[0] == 200
    assert watched.server.process.wait(10) == 0
    assert not any(worker.is_running() for worker in workers)
    assert '"level": "info"' in (log := watched.server.log.read_text()) and "warning" not in log and "error" not in log


def test_workers_give_their_memory_to_a_large_request(start):
    watched = start(STEERED, MEMORY="500MB")
    watched.crowd_until_workers()
    with socket.create_connection(watched.address) as caller:
        caller.sendall(Request("/fit/normal", bytes(100_000_000)).wire()[:-1])
        until(lambda: watched.metric("memory_reserved_bytes") > 500e6 - WORKER_BYTES)
        until(lambda: not watched.children(), 3)
        assert watched.post(SMALL)[0] == 200


def test_workers_give_their_cores_to_a_large_batch(start):
    watched = start(STEERED)
    watched.crowd_until_workers()
    with watched.begin(json_request("/fit/batch", defaults=ENDLESS, items=[{"data": DATA[:60]}] * 1500)):
        until(lambda: watched.children("mixserve.backends.batches"))
        watched.crowd(1.2)
        assert (len(watched.children()), len(watched.process.children())) == (1, 2)
    watched.crowd_until_workers()
