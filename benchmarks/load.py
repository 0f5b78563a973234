"""A mixed load on loopback at four times capacity, with hang-ups and bad bodies. It fails if a promise is broken.

Capacity is what the cores get through, from the CPU time that each request takes on an idle server.
Requests then arrive at random at four times that rate, whether or not the earlier ones have been answered.
"""

import argparse
import asyncio
import gzip
import random
import sys
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from urllib.parse import urlsplit

import httptools
import numpy as np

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
from mixserve.settings import available_cores

OVERLOAD = 4
HANG_UP_SHARE = 0.05
MOST_CONNECTIONS = 900
HEALTH = b"GET /health/live HTTP/1.1\r\nhost: localhost\r\n\r\n"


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


class Reply:
    """Callbacks of the HTTP parser."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.is_complete = False

    def on_message_complete(self) -> None:
        self.is_complete = True


async def exchange(port: int, wire: bytes) -> tuple[int, bytes]:
    """The status and the body. Status 0 is a connection that broke."""
    reply = Reply()
    parser = httptools.HttpResponseParser(reply)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(wire)
        while not reply.is_complete and (received := await reader.read(1 << 20)):
            parser.feed_data(received)
    except ConnectionError:
        pass
    finally:
        writer.transport.abort()
    return parser.get_status_code() if reply.is_complete else 0, b"".join(reply.pieces)


class Run:
    def __init__(self, server: Server) -> None:
        self.server, self.port = server, urlsplit(server.url).port
        self.kinds = kinds()
        self.random = random.Random(0)
        self.outcomes: dict[str, Counter] = defaultdict(Counter)
        self.waits: dict[str, list[float]] = defaultdict(list)
        self.memory: list[int] = []

    def cpu_seconds(self) -> float:
        lines = self.server.client().get("/metrics").text.splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith("process_cpu_seconds_total"))

    async def capacity(self) -> float:
        """Requests a second. It also notes each idle answer."""
        cost = 0.0
        for kind in self.kinds:
            kind.idle_answer = await exchange(self.port, kind.wire)
            started, used, runs = time.perf_counter(), self.cpu_seconds(), 0
            while time.perf_counter() < started + 0.5:
                await exchange(self.port, kind.wire)
                runs += 1
            cost += kind.share * (self.cpu_seconds() - used) / runs
        return available_cores() * sum(kind.share for kind in self.kinds) / cost

    async def ask(self, kind: Kind) -> None:
        started = time.perf_counter()
        if self.random.random() < HANG_UP_SHARE:
            wire = kind.wire[: self.random.choice([len(kind.wire) // 2, None])]
            _, unanswered = await asyncio.wait(
                [asyncio.create_task(exchange(self.port, wire))], timeout=self.random.uniform(0, 0.3)
            )
            for task in unanswered:
                task.cancel()
            self.outcomes[kind.name]["hung up"] += 1
            return
        answer = await exchange(self.port, kind.wire)
        outcome = "as when idle" if answer == kind.idle_answer else "503" if answer[0] == 503 else "wrong"
        self.outcomes[kind.name][outcome] += 1
        if outcome == "as when idle":
            self.waits[kind.name].append(time.perf_counter() - started)
        elif outcome == "wrong":
            print(kind.name, answer[0], answer[1][:300], file=sys.stderr)

    async def watch(self, until: float) -> None:
        while (started := time.perf_counter()) < until:
            status, _ = await exchange(self.port, HEALTH)
            self.waits["health"].append(time.perf_counter() - started)
            self.outcomes["health"]["as when idle" if status == 200 else "wrong"] += 1
            self.memory.append(self.server.memory())
            await asyncio.sleep(0.2)

    async def overload(self, rate: float, seconds: float) -> float:
        """Returns the rate that was sent."""
        due, sent = time.perf_counter(), 0
        until, shares = due + seconds, [kind.share for kind in self.kinds]
        tasks = {asyncio.create_task(self.watch(until))}
        while max(due, time.perf_counter()) < until:
            await asyncio.sleep(max(due - time.perf_counter(), 0))
            while due <= time.perf_counter():
                due += self.random.expovariate(rate)
                if len(tasks) < MOST_CONNECTIONS:
                    tasks.add(task := asyncio.create_task(self.ask(self.random.choices(self.kinds, shares)[0])))
                    task.add_done_callback(lambda done: done.exception() or tasks.discard(done))
                    sent += 1
        await asyncio.wait_for(asyncio.gather(*tasks), 180)
        return sent / seconds


async def measure(server: Server, seconds: float) -> list[str]:
    """Prints the report, and returns the broken promises."""
    run = Run(server)
    capacity = await run.capacity()
    rate = await run.overload(OVERLOAD * capacity, seconds)
    print(f"Capacity {capacity:,.0f} requests/s. Sent {rate:,.0f}/s ({rate / capacity:.1f}×) for {seconds:g} s.")
    columns = ("as when idle", "503", "hung up", "wrong")
    print_header("request", "idle status", *columns, "median wait", "99th percentile")
    for name, status in [*((kind.name, kind.idle_answer[0]) for kind in run.kinds), ("health", 200)]:
        waits = map(duration, np.quantile(run.waits[name], [0.5, 0.99])) if run.waits[name] else ("", "")
        print_row(name, status, *(f"{run.outcomes[name][column]:,}" for column in columns), *waits)
    fifths = [float(np.median(part)) for part in np.array_split(run.memory, 5)]
    print_header("fifth of the run", *map(str, range(1, 6)), "peak")
    print_row("resident memory, median", *(f"{size / 1e6:,.0f} MB" for size in [*fifths, server.memory("VmHWM")]))
    promises = {
        "an idle answer was a server error": all(200 <= kind.idle_answer[0] < 500 for kind in run.kinds),
        "an answer differed from the idle one": not any(counts["wrong"] for counts in run.outcomes.values()),
        "memory grew by a tenth after the second fifth": fifths[-1] < 1.1 * fifths[1],
        "memory stayed reserved": "mixserve_memory_reserved_bytes 0.0" in server.client().get("/metrics").text,
        "the server logged a fault": '"message": "fault"' not in server.log.read_text(),
    }
    return [broken for broken, holds in promises.items() if not holds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    duration_of_load = parser.parse_args().seconds
    with running_server() as server:
        sys.exit("; ".join(asyncio.run(measure(server, duration_of_load))) or None)
