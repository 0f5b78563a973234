"""A mixed load on loopback at four times capacity, with hang-ups, bad bodies and slow uploads.

It fails if a promise is broken.
Capacity is what the cores get through, from the CPU time that each request takes on an idle server.
Requests then arrive at random at four times that rate, whether or not the earlier ones have been answered.
Health is probed from a process of its own, on a new connection each time, as an orchestrator does.
"""

import argparse
import asyncio
import gzip
import http.client
import random
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import httptools
import numpy as np
import psutil
import uvloop

from benchmarks.calls import (
    FORMATS,
    TWO_NORMALS,
    Request,
    duration,
    json_request,
    print_header,
    print_row,
    two_normals,
    upload,
)
from benchmarks.servers import Server, running_server
from mixserve.settings import Settings, available_cores

OVERLOAD = 4
MARGIN = 1.05
"""Arrivals are random, so they aim a little higher."""
HANG_UP_SHARE = 0.05
ONE_OFF_SHARE = 0.25
"""Of the callers, those that do not keep their connection."""
MOST_CONNECTIONS = 900
HEALTH_SECONDS = 0.1
SMALL_FIT_SECONDS = 1
TRICKLES = 63
"""Callers at a byte a second, at all times. Two in three announce a body, and the others never end their headers."""
TRICKLE_SECONDS = Settings().client_timeout + 5
"""By then the server must have ended each."""
STEADY_UPLOADS = 4
STEADY_BYTES = 5 * Settings().min_client_rate
"""A second. These are slow too, but must be served."""


@dataclass
class Kind:
    name: str
    share: float
    wire: bytes
    idle_answer: tuple[int, bytes] = (0, b"")


def kinds() -> list[Kind]:
    small, large = two_normals(1000), two_normals(100_000)
    rows = np.random.default_rng(0).normal(size=(20_000, 4))
    long = {"components": 8, "search": "local", "accelerate": False, "tolerance": 0, "max_iterations": 3000}
    items = [{"data": two_normals(200, seed)} for seed in range(100)]
    mix = {
        "small fit": (50, json_request("/fit/mixture", data=small, components=2)),
        "choice of count": (4, json_request("/fit/mixture", data=small[:300])),
        "large fit": (3, json_request("/fit/mixture", data=large, components=2)),
        "long fit": (1, json_request("/fit/mixture", data=rows, **long)),
        "batch": (2, json_request("/fit/batch", defaults={"components": 2}, items=items)),
        "CSV": (5, upload("/fit/mixture?components=2", FORMATS["CSV"], x=large[:5000])),
        "Parquet": (5, upload("/fit/normal", FORMATS["Parquet"], x=large)),
        "simulate": (5, json_request("/simulate", model=TWO_NORMALS, n=100_000, seed=1)),
        "evaluate": (10, json_request("/evaluate", model=TWO_NORMALS, data=small)),
        "broken JSON": (5, Request("/fit/normal", b'{"data": [1, 2,')),
        "string in the data": (5, Request("/fit/normal", b'{"data": [' + b"1.5," * 20_000 + b'"x"]}')),
        "cut gzip": (3, Request("/fit/normal", gzip.compress(bytes(10**6))[:500], {"content-encoding": "gzip"})),
        "past a limit": (2, json_request("/simulate", model=TWO_NORMALS, n=10**12)),
    }
    return [Kind(name, share, request.wire()) for name, (share, request) in mix.items()]


class Connection(asyncio.Protocol):
    """One request at a time. The `on_` methods are the HTTP parser's callbacks."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.parser = transport, httptools.HttpResponseParser(self)
        self.answer = asyncio.Future()

    def ask(self, wire: bytes) -> asyncio.Future[tuple[int, bytes]]:
        """The status and the body. Status 0 is a connection that broke."""
        self.pieces, self.answer = [], asyncio.Future()
        self.transport.write(wire)
        return self.answer

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_body(self, piece: bytes) -> None:
        self.pieces.append(piece)

    def on_message_complete(self) -> None:
        self.answer.set_result((self.parser.get_status_code(), b"".join(self.pieces)))

    def connection_lost(self, error: Exception | None) -> None:
        if not self.answer.done():
            self.answer.set_result((0, b""))


def probe_health(port: int, seconds: float) -> list[tuple[int, float]]:
    """The status and the wait of each probe."""
    probes, until = [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < until:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", "/health/ready")
        probes.append((connection.getresponse().status, time.perf_counter() - started))
        connection.close()
        time.sleep(0.05)
    return probes


class Run:
    def __init__(self, server: Server) -> None:
        self.server, self.port, self.client = server, urlsplit(server.url).port, server.client()
        self.kinds = kinds()
        self.random = random.Random(0)
        self.idle: list[Connection] = []
        self.outcomes: dict[str, Counter] = defaultdict(Counter)
        self.waits: dict[str, list[float]] = defaultdict(list)
        self.trickles: dict[str, Counter] = defaultdict(Counter)
        self.memory: list[int] = []

    def metric(self, name: str) -> float:
        lines = self.client.get("/metrics").text.splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(name))

    def resident(self) -> int:
        """The server's memory, and what its workers do not share with it."""
        size = self.server.memory()
        for worker in psutil.Process(self.server.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                own = worker.memory_info()
                size += own.rss - own.shared
        return size

    async def connect(self) -> Connection:
        return (await asyncio.get_running_loop().create_connection(Connection, "127.0.0.1", self.port))[1]

    async def exchange(self, wire: bytes, keep: bool = True) -> tuple[int, bytes]:
        connection = self.idle.pop() if self.idle else None
        if not connection or connection.transport.is_closing():
            connection = await self.connect()
        answer = await connection.ask(wire)
        if keep and not connection.transport.get_write_buffer_size():  # as curl does, stop sending what is refused
            self.idle.append(connection)
        else:
            connection.transport.abort()
        return answer

    async def capacity(self) -> float:
        """Requests a second. It also notes each idle answer."""
        cost = 0.0
        for kind in self.kinds:
            kind.idle_answer = await self.exchange(kind.wire)
            used, runs, started = self.metric("process_cpu_seconds_total"), 0, time.perf_counter()
            while time.perf_counter() < started + 0.5:
                await self.exchange(kind.wire)
                runs += 1
            cost += kind.share * (self.metric("process_cpu_seconds_total") - used) / runs
        return available_cores() * sum(kind.share for kind in self.kinds) / cost

    async def hang_up(self, kind: Kind) -> None:
        connection = await self.connect()
        answer = connection.ask(kind.wire[: self.random.choice([len(kind.wire) // 2, None])])
        await asyncio.wait([answer], timeout=self.random.uniform(0, 0.3))
        connection.transport.abort()
        self.outcomes[kind.name]["hung up"] += 1

    async def trickle(self, name: str, start: bytes, until: float) -> None:
        while (started := time.perf_counter()) < until:
            connection = await self.connect()
            answer = connection.ask(start)
            while not (await asyncio.wait([answer], timeout=1))[0] and time.perf_counter() < started + TRICKLE_SECONDS:
                connection.transport.write(b"1")
            # A byte that crosses the server's close draws a reset, which may overtake the answer.
            status = answer.result()[0] if answer.done() else None
            self.trickles[name][{0: "reset", 408: "408", 503: "503"}.get(status, "wrong")] += 1
            connection.transport.abort()
            await asyncio.sleep(max(started + 1 - time.perf_counter(), 0))

    async def upload_steadily(self, kind: Kind, until: float) -> None:
        step = STEADY_BYTES // 10
        while (started := time.perf_counter()) < until:
            connection = await self.connect()
            answer = connection.ask(b"")
            for first in range(0, len(kind.wire), step):
                connection.transport.write(kind.wire[first : first + step])
                if (await asyncio.wait([answer], timeout=0.1))[0]:
                    break
            self.note("steady upload", await answer == kind.idle_answer, answer.result(), time.perf_counter() - started)
            connection.transport.abort()
            await asyncio.sleep(0.1)

    async def slow_callers(self, budget: float, seconds: float) -> None:
        """Were the announced bodies reserved, they would take the whole budget."""
        until, size = time.perf_counter() + seconds, min(int(budget / 2 / TRICKLES), Settings().max_body_size)
        head = b"POST /fit/normal HTTP/1.1\r\nhost: localhost\r\n"
        starts = [("body", head + b"content-length: %d\r\n\r\n" % size)] * 2 + [("headers", head + b"x-filler: ")]
        steady = next(kind for kind in self.kinds if kind.name == "CSV")
        await asyncio.gather(
            *(self.trickle(*starts[number % 3], until) for number in range(TRICKLES)),
            *(self.upload_steadily(steady, until) for _ in range(STEADY_UPLOADS)),
        )

    async def ask(self, kind: Kind) -> None:
        started = time.perf_counter()
        answer = await self.exchange(kind.wire, keep=self.random.random() > ONE_OFF_SHARE)
        self.note(kind.name, answer == kind.idle_answer, answer, time.perf_counter() - started)

    def note(self, name: str, is_right: bool, answer: tuple[int, bytes], seconds: float) -> None:
        outcome = "as when idle" if is_right else "503" if answer[0] == 503 else "wrong"
        self.outcomes[name][outcome] += 1
        if is_right:
            self.waits[name].append(seconds)
        elif outcome == "wrong":
            print(name, answer[0], answer[1][:300], file=sys.stderr)

    async def overload(self, rate: float, seconds: float) -> float:
        """Returns the rate that was sent."""
        started = due = time.perf_counter()
        shares, tasks, sent = [kind.share for kind in self.kinds], set(), 0
        while (now := time.perf_counter()) < started + seconds:
            while due <= now:
                due += self.random.expovariate(rate)
                if len(tasks) < MOST_CONNECTIONS:
                    caller = self.hang_up if self.random.random() < HANG_UP_SHARE else self.ask
                    tasks.add(task := asyncio.create_task(caller(self.random.choices(self.kinds, shares)[0])))
                    task.add_done_callback(lambda done: done.exception() or tasks.discard(done))
                    sent += 1
            if now > started + 0.2 * len(self.memory):
                self.memory.append(self.resident())
            await asyncio.sleep(0.002)
        await asyncio.wait_for(asyncio.gather(*tasks), 180)
        return sent / seconds


async def measure(server: Server, seconds: float, prober: ProcessPoolExecutor) -> list[str]:
    """Prints the report, and returns the broken promises."""
    run = Run(server)
    capacity = await run.capacity()
    probes = prober.submit(probe_health, run.port, seconds)
    slow = asyncio.create_task(run.slow_callers(run.metric("mixserve_memory_budget_bytes"), seconds))
    rate = await run.overload(MARGIN * OVERLOAD * capacity, seconds)
    await slow
    for status, wait in probes.result():
        run.note("health", status == 200, (status, b""), wait)
    await asyncio.sleep(1)  # the time that the last hang-ups have to free what they hold

    print(f"Capacity {capacity:,.0f} requests/s. Sent {rate:,.0f}/s ({rate / capacity:.1f}×) for {seconds:g} s.")
    columns = ("as when idle", "503", "hung up", "wrong")
    print_header("request", "idle status", *columns, "median wait", "99th percentile")
    for name, status in [
        *((kind.name, kind.idle_answer[0]) for kind in run.kinds),
        ("steady upload", 200),
        ("health", 200),
    ]:
        waits = map(duration, np.quantile(run.waits[name], [0.5, 0.99])) if run.waits[name] else ("", "")
        print_row(name, status, *(f"{run.outcomes[name][column]:,}" for column in columns), *waits)
    ends = ("408", "503", "reset", "wrong")
    print_header("a byte a second, in the", *ends)
    for name, counts in run.trickles.items():
        print_row(name, *(f"{counts[end]:,}" for end in ends))
    fifths = [float(np.median(part)) for part in np.array_split(run.memory, 5)]
    print_header("fifth of the run", *map(str, range(1, 6)), "peak")
    peak = max(*run.memory, server.memory("VmHWM"))
    print_row("resident memory, median", *(f"{size / 1e6:,.0f} MB" for size in [*fifths, peak]))
    print(f"\nWorker processes gave {run.metric('mixserve_worker_answers_total'):,.0f} of the answers.")
    promises = {
        f"the load was under {OVERLOAD} times capacity": rate >= OVERLOAD * capacity,
        "a probe failed": set(run.outcomes["health"]) == {"as when idle"},
        "health was slow": np.quantile(run.waits["health"], 0.99) <= HEALTH_SECONDS,
        "small fits were slow": np.median(run.waits["small fit"]) <= SMALL_FIT_SECONDS,
        "an idle answer was a server error": all(200 <= kind.idle_answer[0] < 500 for kind in run.kinds),
        "an answer differed from the idle one": not any(counts["wrong"] for counts in run.outcomes.values()),
        "a trickle was not ended": not any(counts["wrong"] for counts in run.trickles.values()),
        "no steady upload was served": bool(run.waits["steady upload"]),
        "memory grew by a tenth after the second fifth": fifths[-1] < 1.1 * fifths[1],
        "memory stayed reserved": run.metric("mixserve_memory_reserved_bytes") == 0,
        "a worker was lost": "a worker process" not in server.log.read_text(),
        "the server logged a fault": '"message": "fault"' not in server.log.read_text(),
    }
    return [broken for broken, holds in promises.items() if not holds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    duration_of_load = parser.parse_args().seconds
    with ProcessPoolExecutor(1) as prober, running_server() as server:
        prober.submit(int).result()  # it starts now, so that it inherits none of the load's connections
        sys.exit("; ".join(uvloop.run(measure(server, duration_of_load, prober))) or None)
