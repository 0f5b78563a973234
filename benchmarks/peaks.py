"""Compares each request's peak memory with what it reserved. Linux only.

    python -m benchmarks.peaks [--seed 0] [--draws 40] [name ...]

Requests go to an app in this process, and responses are dropped as they come. It fails on a peak above the reservation.
"""

import argparse
import asyncio
import ctypes
import gc
import io
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from mixserve import core
from mixserve.api.app import create_app
from mixserve.settings import Settings

SLACK = 16_000_000
"""Bytes that the allocators and the threads' stacks may take beside any request."""
JSON, CSV, PARQUET, PNG = "application/json", "text/csv", "application/vnd.apache.parquet", "image/png"
Random = np.random.Generator


class Request(NamedTuple):
    path: str
    body: dict[str, Any]
    accept: str = JSON
    upload: str = JSON
    """The format that the table of a body is sent in. Its other fields then go into the query."""

    def encoded(self) -> tuple[bytes, bytes]:
        """The body and the query."""
        if self.upload == JSON:
            return orjson.dumps(self.body, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY), b""
        options, file = dict(self.body), io.BytesIO()
        write = pyarrow.csv.write_csv if self.upload == CSV else pyarrow.parquet.write_table
        write(pa.table(options.pop("data")["table"]), file)
        texts = {name: _as_text(name, value) for name, value in options.items() if value is not None}
        return file.getvalue(), urlencode(texts, doseq=True).encode()


def _as_text(name: str, value: Any) -> Any:
    is_plain = isinstance(value, str) or (isinstance(value, list) and name != "components")
    return value if is_plain else orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def rows(rng: Random, n: int, d: int, missing: float = 0.0) -> Any:
    x = (rng.normal(size=(n, d)) + 4 * rng.normal(size=(4, d))[rng.integers(4, size=n)]).round(6)
    x[rng.random((n, d)) < missing] = np.nan
    return x if d > 1 else x.ravel()


def model(rng: Random, count: int, d: int) -> dict[str, Any]:
    spread = {"covariance": (np.eye(d) + 1) / 2} if d > 1 else {"variance": 1}
    means = rng.normal(size=(count, d)) if d > 1 else rng.normal(size=count)
    return {"components": [{"family": "normal", "weight": 1 / count, "mean": mean, **spread} for mean in means]}


def incomplete(rng: Random, n: int, kind: str) -> dict[str, Any]:
    x = rows(rng, n, 1)
    return {
        "plain": {"data": x},
        "intervals": {"data": {"lower": x, "upper": (x + rng.random(n)).round(6)}},
        "truncated": {"data": x, "truncation": {"lower": (x - 1 - rng.random(n)).round(6)}},
        "weighted": {"data": x, "sample_weights": rng.integers(1, 9, n)},
        "rounded": {"data": x, "resolution": 1e-6},
    }[kind]


def table(x: Any, **more: Any) -> dict[str, Any]:
    return {"table": {f"x{j}": own for j, own in enumerate(np.ascontiguousarray(x.reshape(len(x), -1).T))} | more}


def classes(rng: Random, n: int, d: int, levels: int) -> dict[str, Any]:
    """Without levels the columns are numbers."""
    data = table(rng.integers(levels, size=(n, d)) if levels else rows(rng, n, d))
    return {"data": data, "column_families": dict.fromkeys(data["table"], "categorical" if levels else "normal")}


def regression(rng: Random, n: int, d: int, levels: int = 0) -> dict[str, Any]:
    text = {"kind": np.char.add("k", rng.integers(levels, size=n).astype(str))} if levels else {}
    data = table(rows(rng, n, d), **text, y=rows(rng, n, 1))
    return {"data": data, "columns": ["y"], "covariates": [*data["table"]][:-1]}


def lines(count: int, names: list[str]) -> dict[str, Any]:
    line = {"family": "normal", "weight": 1 / count, "variance": 1}
    components = [line | {"coefficients": dict.fromkeys(["(intercept)", *names], k)} for k in range(count)]
    return {"components": components, "columns": ["y"]}


def fit(path: str = "/fit/mixture", accept: str = JSON, upload: str = JSON, **body: Any) -> Request:
    return Request(path, {"time_limit": 2, **body}, accept, upload)


def scored(rng: Random, n: int, d: int, count: int, include: str) -> Request:
    return fit("/evaluate", model=model(rng, count, d), data=rows(rng, n, d), include=[include], fields=["labels"])


NAMED: dict[str, Callable[[Random], Request]] = {
    "shared-start": lambda rng: Request(
        "/fit/batch", {"defaults": model(rng, 4, 100), "items": [{"data": [1, 2, 3]}] * 5000}
    ),
    "wide-table": lambda rng: fit(data=rows(rng, 5, 150), components=1, covariance_type="diagonal", accept=PARQUET),
    "wide-fit-table": lambda rng: fit(data=rows(rng, 1333, 150), components=5, covariance_type="full", accept=CSV),
    "wide-draws": lambda rng: Request("/simulate", {"model": model(rng, 1, 1000), "n": 20_000}, PARQUET),
    "truncated": lambda rng: fit(**incomplete(rng, 1_000_000, "truncated"), components=2),
    "intervals": lambda rng: fit(**incomplete(rng, 1_000_000, "intervals"), components=2),
    "line": lambda rng: fit(data=rows(rng, 2_000_000, 1), components=3),
    "crowded-plot": lambda rng: Request("/plot", {"model": model(rng, 256, 8), "dimensions": [0, 1, 2, 3]}, PNG),
    "posteriors": lambda rng: fit(data=rows(rng, 200_000, 2), components=40, include=["posteriors"]),
    "errors": lambda rng: fit(data=rows(rng, 3000, 26), components=4, include=["standard_errors"]),
    "wide-choice": lambda rng: fit(data=rows(rng, 2000, 100), time_limit=4),
    "many-trials": lambda rng: fit(data=rows(rng, 133, 150), components=2, covariance_type="VVE"),
    "wide-rows": lambda rng: fit(data=rows(rng, 10_000, 200, 0.01), components=2, covariance_type="diagonal"),
    "wide-model": lambda rng: Request("/evaluate", {"model": model(rng, 8, 400), "data": rows(rng, 100, 400)}),
    "quantiles": lambda rng: Request("/evaluate", {"model": model(rng, 1, 1), "probabilities": rng.random(300_000)}),
    "recovery": lambda rng: fit("/study/recovery", model=model(rng, 2, 2), n=1_000_000, replicates=2),
    "starts": lambda rng: fit("/study/sensitivity", data=rows(rng, 500, 30), components=3, random_starts=100),
    "csv": lambda rng: fit(data=table(rows(rng, 1_000_000, 4)), components=2, upload=CSV),
    "csv-of-digits": lambda rng: fit(
        "/describe", data=table(rng.integers(9, size=(500_000, 20))), upload=CSV, time_limit=None
    ),
    "wide-csv": lambda rng: fit(data=table(rng.integers(9, size=(50, 20_000))), upload=CSV),
    "wide-csv-picked": lambda rng: fit(data=table(rows(rng, 50, 20_000)), columns=["x7"], upload=CSV),
    "small-groups": lambda rng: fit(
        "/fit/batch",
        data=table(rng.integers(9, size=2_000_000), g=rng.integers(9, size=2_000_000)),
        group_by="g",
        components=1,
        upload=CSV,
    ),
    "wide-parquet": lambda rng: fit(data=table(rows(rng, 5, 20_000)), upload=PARQUET),
    "parquet": lambda rng: fit(data=table(rng.integers(99, size=(1_000_000, 8))), components=2, upload=PARQUET),
    "json-table": lambda rng: fit(data=table(rng.integers(99, size=(500_000, 8))), components=2),
    "groups": lambda rng: fit(
        "/fit/batch",
        data=table(rows(rng, 1_000_000, 1), g=rng.integers(500, size=1_000_000)),
        group_by="g",
        components=1,
        upload=CSV,
    ),
    "ranking": lambda rng: fit("/fit/distribution", data=rng.gamma(3, 2, 1_000_000).round(6), time_limit=8),
    "ranking-intervals": lambda rng: fit("/fit/distribution", **incomplete(rng, 300_000, "truncated"), resolution=1e-3),
    "classes": lambda rng: fit(**classes(rng, 300_000, 20, 5), components=4, include=["posteriors"], upload=PARQUET),
    "many-levels": lambda rng: fit(**classes(rng, 30_000, 10, 90), components=3, time_limit=5, upload=CSV),
    "many-classes": lambda rng: fit(**classes(rng, 20_000, 200, 0), components=40, time_limit=4, upload=PARQUET),
    "class-errors": lambda rng: fit(**classes(rng, 3000, 30, 8), components=4, include=["standard_errors"]),
    "regression": lambda rng: fit(**regression(rng, 500_000, 5), components=3, include=["labels"], upload=CSV),
    "coded-regression": lambda rng: fit(**regression(rng, 100_000, 1, 300), components=2, time_limit=5, upload=CSV),
    "coded-description": lambda rng: fit("/describe", **regression(rng, 100_000, 1, 300), upload=CSV, time_limit=None),
    "wide-regression": lambda rng: fit(**regression(rng, 3000, 400), components=8, time_limit=5, upload=PARQUET),
    "predictions": lambda rng: Request(
        "/evaluate", {"model": lines(60, ["x0"]), "data": regression(rng, 300_000, 1)["data"], "fields": ["labels"]}
    ),
    "test": lambda rng: fit(data=rows(rng, 1_000_000, 2), components=200, include=["goodness_of_fit"], time_limit=5),
    "line-test": lambda rng: fit(data=rows(rng, 2_000_000, 1), components=3, include=["goodness_of_fit"]),
    "censored-test": lambda rng: fit(
        **incomplete(rng, 300_000, "intervals"), components=2, include=["goodness_of_fit"]
    ),
    "count-test": lambda rng: fit(data=rows(rng, 100_000, 20), components=4, include=["count_test"], time_limit=4),
    "profiles": lambda rng: fit(
        data=rows(rng, 500_000, 1),
        components=4,
        include=["standard_errors", "thresholds"],
        probabilities=rng.random(2000),
    ),
    "p-values": lambda rng: scored(rng, 500_000, 1, 50, "p_values"),
    "row-p-values": lambda rng: scored(rng, 5000, 100, 20, "p_values"),
    "drift": lambda rng: scored(rng, 1_000_000, 2, 200, "goodness_of_fit"),
}
REFUSED = ("wide-csv", "wide-parquet")
LARGE: dict[str, Callable[[Random], Request]] = {
    "large-shared-start": lambda rng: Request(
        "/fit/batch", {"defaults": model(rng, 4, 100), "items": [{"data": [1, 2, 3]}] * 20_000}
    ),
    "large-test": lambda rng: fit(
        data=rows(rng, 20_000_000, 1), components=3, include=["goodness_of_fit"], time_limit=10
    ),
    "large-table": lambda rng: fit(data=rows(rng, 5, 700), components=1, covariance_type="diagonal", accept=PARQUET),
    "large-truncated": lambda rng: fit(**incomplete(rng, 5_000_000, "truncated"), components=2, time_limit=10),
}
"""They take gigabytes, and run only when named."""


def drawn(rng: Random) -> Request:
    """Any route, with a shape and options that take a second or two."""

    def pick(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    d, count = pick(1, 1, 2, 8, 40, 150), pick(1, 2, 5, 20)
    n, accept = pick(20_000, 200_000, 1_000_000) // d, pick(JSON, JSON, CSV, PARQUET)
    kind = pick("plain", "intervals", "truncated", "weighted", "rounded")
    data = incomplete(rng, n, kind) if d == 1 else {"data": rows(rng, n, d, pick(0, 0, 0.05))}
    extras = pick([], ["standard_errors"], *[["posteriors"], ["labels", "trace"]] * (accept == JSON))
    options = {"components": pick(count, None), "covariance_type": pick(None, "full", "diagonal", "VVE")}
    upload, asked = pick(JSON, CSV, PARQUET), pick("goodness_of_fit", "count_test", "parameter_covariance")
    match pick(
        "upload",
        "classes",
        "regression",
        "ranking",
        "tested",
        "scored",
        "mixture",
        "mixture",
        "normal",
        "batch",
        "sensitivity",
        "recovery",
        "simulate",
        "evaluate",
        "plot",
    ):
        case "upload":
            return fit(data=table(rows(rng, n, d)), **options, accept=accept, upload=upload)
        case "classes" | "regression" as route:
            made = (classes if route == "classes" else regression)(rng, n, d, pick(0, 2, 6))
            return fit(**made, components=options["components"], include=extras, accept=accept, upload=upload)
        case "ranking":
            return fit("/fit/distribution", **incomplete(rng, n, kind), probabilities=[0.01, 0.5], accept=accept)
        case "tested":
            return fit(**data, **options, include=[asked, "standard_errors"], probabilities=[0.9] if d == 1 else None)
        case "scored":
            return scored(rng, n, d, count, pick("p_values", "goodness_of_fit"))
        case "mixture":
            return fit(**data, **options, include=extras, accept=accept)
        case "normal":
            return fit("/fit/normal", **data, include=extras, accept=accept)
        case "batch":
            items = [{"data": rows(rng, 60, min(d, 8))} for _ in range(300)]
            return Request("/fit/batch", {"items": items, "defaults": {"components": 1, "include": extras}}, accept)
        case "sensitivity":
            return fit("/study/sensitivity", **data, **options, random_starts=8, accept=accept)
        case "recovery":
            return fit("/study/recovery", model=model(rng, count, d), n=n, replicates=4, accept=accept)
        case "simulate":
            return Request("/simulate", {"model": model(rng, count, d), "n": 5 * n, "include": ["labels"]}, accept)
        case "evaluate":
            return Request("/evaluate", {"model": model(rng, count, d), "data": data["data"]}, accept)
    return Request("/plot", {"model": model(rng, count, d), **data}, pick(PNG, "image/svg+xml"))


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


async def measure(app: Any, request: Request) -> tuple[int, int, int]:
    """The status, the growth of the process at its peak, and the most that was reserved."""
    (body, query), memory = request.encoded(), app.state.service.admission.memory
    headers = {"content-type": request.upload, "accept": request.accept, "content-length": str(len(body))}
    scope = {"type": "http", "method": "POST", "path": request.path, "query_string": query, "root_path": ""}
    scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]  # type: ignore[assignment]
    firsts, status, memory.most_reserved = iter(range(0, len(body), 1 << 16)), [], 0

    async def receive() -> dict[str, Any]:
        if (first := next(firsts, None)) is None:
            await asyncio.Event().wait()
        assert first is not None
        last = first + (1 << 16)
        return {"type": "http.request", "body": body[first:last], "more_body": last < len(body)}

    async def send(message: dict[str, Any]) -> None:
        status.append(message.get("status", 0))

    gc.collect()
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS")
    await app(scope, receive, send)
    return status[0], _resident("VmHWM") - before, memory.most_reserved


def _first_uses(rng: Random) -> Iterator[Request]:
    """They load libraries, which stay for all later requests."""
    for accept in (CSV, PARQUET):
        yield fit(data=rows(rng, 200, 2), components=2, include=["standard_errors"], accept=accept)
    yield Request("/evaluate", {"model": model(rng, 2, 1), "probabilities": [0.5]})
    yield Request("/plot", {"model": model(rng, 2, 2)}, PNG)
    for upload in (CSV, PARQUET):
        yield fit(**regression(rng, 200, 1, 2), components=2, upload=upload)
    yield fit(data=rows(rng, 50, 1), components=1, include=["goodness_of_fit", "standard_errors"], probabilities=[0.5])
    yield fit("/study/recovery", model=model(rng, 2, 1), n=50, replicates=2)


async def check(names: list[str], seed: int, draws: int) -> bool:
    core.warm_up()
    app, holds = create_app(Settings(threads=2)), True
    app.state.service.is_warm = True
    for request in _first_uses(np.random.default_rng(seed)):
        await measure(app, request)
    makers = {name: (NAMED | LARGE)[name] for name in names} | {f"draw {index}": drawn for index in range(draws)}
    for index, (name, make) in enumerate(makers.items()):
        request, began = make(np.random.default_rng([seed, index])), time.process_time()
        status, peak, reserved = await measure(app, request)
        # A refusal measures little, so a named request must be served unless it is meant to be refused.
        is_fine = status < (400 if name in NAMED and name not in REFUSED else 500) and peak <= reserved + SLACK
        holds &= is_fine
        figures = f"{status}, took {peak / 1e6:.0f} MB of {reserved / 1e6:.0f}, {time.process_time() - began:.1f} s"
        print(f"{'ok  ' if is_fine else 'OVER'} {name} {request.path} as {request.accept}: {figures}", flush=True)
    return holds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help=f"of {', '.join(NAMED | LARGE)}; all but the large ones unless any is named, or --draws is given",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int)
    asked = parser.parse_args()
    is_whole = not asked.names and asked.draws is None
    names, draws = (list(NAMED), 40) if is_whole else (asked.names, asked.draws or 0)
    sys.exit(not asyncio.run(check(names, asked.seed, draws)))
