"""Requests with as little work on the caller's side as can be, and tables of results."""

import asyncio
import http.client
import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import orjson

from mixserve.formats.json_writer import JSON
from mixserve.formats.tables import ARROW, CSV, PARQUET, write_table

FORMATS = {"JSON": JSON, "CSV": CSV, "Parquet": PARQUET, "Arrow": ARROW}
TWO_NORMALS = {
    "components": [
        {"family": "normal", "weight": 0.4, "mean": 0.0, "variance": 1.0},
        {"family": "normal", "weight": 0.6, "mean": 5.0, "variance": 2.25},
    ]
}


def two_normals(n: int, seed: int = 0) -> np.ndarray:
    random = np.random.default_rng(seed)
    return np.where(random.random(n) < 0.4, random.normal(0, 1, n), random.normal(5, 1.5, n))


@dataclass(frozen=True)
class Request:
    path: str
    body: bytes
    headers: Mapping[str, str] = field(default_factory=lambda: {"content-type": JSON})

    def wire(self) -> bytes:
        headers = {"host": "localhost", "content-length": len(self.body), **self.headers}
        lines = [f"POST {self.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        return "\r\n".join(lines).encode() + self.body


def json_request(path: str, accept: str = JSON, **fields: Any) -> Request:
    body = orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)
    return Request(path, body, {"content-type": JSON, "accept": accept})


def upload(path: str, media_type: str, **columns: np.ndarray) -> Request:
    return Request(path, b"".join(write_table([columns], media_type)), {"content-type": media_type})


def send(url: str, request: Request) -> tuple[float, bytes]:
    """The seconds to the last byte of a 200, and its body."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=900)
    started = time.perf_counter()
    connection.request("POST", request.path, request.body, dict(request.headers))
    response = connection.getresponse()
    pieces = list(iter(lambda: response.read1(1 << 22), b""))
    seconds = time.perf_counter() - started
    connection.close()
    if response.status != 200:
        raise RuntimeError(f"{request.path} gave {response.status}: {b''.join(pieces)[:500]!r}")
    return seconds, b"".join(pieces)


def median_time(url: str, request: Request, seconds: float = 2) -> tuple[float, bytes]:
    """Over as many runs as fit in `seconds`. The first warms up, and counts only if it takes over five seconds."""
    first, body = send(url, request)
    times = [first] if first > 5 else []
    while sum(times) < seconds and len(times) < 200:
        times.append(send(url, request)[0])
    return float(np.median(times)), body


def requests_per_second(url: str, requests: Sequence[Request], connections: int, seconds: float) -> float:
    address, wires = urlsplit(url), itertools.cycle([request.wire() for request in requests])

    async def keep_asking(until: float) -> int:
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        answered = 0
        while time.perf_counter() < until:
            writer.write(next(wires))
            head = await reader.readuntil(b"\r\n\r\n")
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(head.decode())
            await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            answered += 1
        writer.close()
        return answered

    async def measure() -> float:
        started = time.perf_counter()
        counts = await asyncio.gather(*(keep_asking(started + seconds) for _ in range(connections)))
        return sum(counts) / (time.perf_counter() - started)

    return asyncio.run(measure())


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
