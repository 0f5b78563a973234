"""The service beside a plain FastAPI one, and then every route, family, kind of observation and format."""

import argparse
import gzip
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from urllib.parse import urlencode

import numpy as np
import orjson
from scipy.stats import ks_2samp
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from benchmarks.calls import (
    FORMATS,
    TWO_NORMALS,
    Request,
    duration,
    json_request,
    median_time,
    print_header,
    print_row,
    requests_per_second,
    send,
    two_normals,
    upload,
)
from benchmarks.servers import running_server
from mixserve import core
from mixserve.core.families import FAMILIES
from mixserve.settings import available_cores

BASELINE = (sys.executable, "-m", "benchmarks.http_baseline")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
"""The baseline's fastest setting for small fits."""
PARTS = "compare, start or sweep; or small-fits, the first rows of compare"
PEER_LOOPS = {
    "its defaults": {},
    'its fastest setting that agrees, `tol=1e-5` and `"diag"`': {"tol": 1e-5, "covariance_type": "diag"},
}


def agree(holds: bool, what: str) -> None:
    if not holds:
        sys.exit(f"The answers differ: {what}.")


def agree_on_fit(ours: dict, peer_log_likelihood: float) -> None:
    """The peer stops early, so it may be a little lower."""
    agree(ours["converged"] and -1e-3 < ours["log_likelihood"] - peer_log_likelihood < 10, "a mixture's likelihood")


def best_rate(url: str, requests: list[Request], seconds: float) -> float:
    """Of a light load and a heavy one, since the baseline's threads get in each other's way.

    A first run, which does not count, lets every process start and warm up.
    """
    heavy = max(16, 4 * available_cores())
    return max([requests_per_second(url, requests, connections, seconds) for connections in (heavy, heavy, 2)][1:])


def compare_small_fits(url: str, seconds: float) -> None:
    requests = [json_request("/fit/mixture", data=two_normals(1000, seed), components=2) for seed in range(50)]
    send(url, json_request("/fit/distribution", data=two_normals(50)))  # it waits until nothing is left to compile
    for workers in sorted({1, available_cores()}):
        with running_server(ONE_THREAD, (*BASELINE, "--workers", str(workers))) as peer:
            for request in requests:
                theirs = orjson.loads(send(peer.url, request)[1])
                agree_on_fit(orjson.loads(send(url, request)[1]), theirs["log_likelihood"])
            ours, theirs = (best_rate(address, requests, seconds) for address in (url, peer.url))
        work = f"default fits of 1,000 values, K = 2 (baseline with {workers} process{'es' * (workers > 1)})"
        print_row(work, f"{ours:,.0f}/s", f"{theirs:,.0f}/s", f"{ours / theirs:.1f}×")


def compare_large_bodies(url: str, n: int, seconds: float) -> None:
    checks = {
        f"`/fit/normal` of {n:,} JSON numbers": (
            json_request("/fit/normal", data=two_normals(n)),
            lambda a, b: np.allclose([a["mean"], a["variance"]], [b["mean"], b["variance"]], rtol=1e-10),
        ),
        f"`/simulate` of {n:,} values as JSON": (
            json_request("/simulate", model=TWO_NORMALS, n=n, seed=1),
            lambda a, b: len(a["data"]) == n and ks_2samp(a["data"], b["data"]).pvalue > 1e-4,
        ),
    }
    with running_server(ONE_THREAD, BASELINE) as peer:
        for work, (request, same) in checks.items():
            (ours, our_body), (theirs, their_body) = (median_time(at, request, seconds) for at in (url, peer.url))
            agree(same(orjson.loads(our_body), orjson.loads(their_body)), work)
            print_row(work, duration(ours), duration(theirs), f"{theirs / ours:.1f}×")


def compare_batch(url: str, count: int) -> None:
    samples = [two_normals(200, seed) for seed in range(count)]
    items = [{"id": index, "data": sample} for index, sample in enumerate(samples)]
    ours, body = median_time(url, json_request("/fit/batch", defaults={"components": 2}, items=items), 8)
    for name, settings in PEER_LOOPS.items():
        with threadpool_limits(1):
            started = time.perf_counter()
            fits = [GaussianMixture(2, random_state=0, **settings).fit(sample[:, None]) for sample in samples]
            theirs = time.perf_counter() - started
        short = 0
        for outcome, fit, sample in zip(orjson.loads(body)["results"], fits, samples, strict=True):
            agree_on_fit(outcome["result"], reached := fit.score(sample[:, None]) * len(sample))
            short += outcome["result"]["log_likelihood"] - reached > 0.01
        peer = f"a scikit-learn loop with {name}, over 0.01 short in {short / count:.0%}"
        work = f"a batch of {count:,} fits of 200 values, K = 2 ({peer})"
        print_row(work, duration(ours), duration(theirs), f"{theirs / ours:.1f}×")


def time_starts() -> None:
    with tempfile.TemporaryDirectory() as cache:
        times = []
        for _ in range(4):
            with running_server({"MIXSERVE_CACHE_DIR": cache}) as server:
                times.append(server.seconds_to_ready)
    print_row("ready after start, the first time", duration(times[0]), "", "")
    print_row("ready after start, compiled before", duration(float(np.median(times[1:]))), "", "")


def sweep_cases(n: int) -> Iterator[tuple[str, Request]]:
    x, random = two_normals(n), np.random.default_rng(1)
    rows = np.column_stack([x, x + random.normal(size=n)])[: n // 2]
    groups = x.reshape(-1, 200)
    yield "`/fit/normal`", json_request("/fit/normal", data=x)
    yield "`/fit/mixture`, K = 2", json_request("/fit/mixture", data=x, components=2)
    yield "`/fit/mixture`, choice of 1 to 9", json_request("/fit/mixture", data=x)
    for extra in ("standard_errors", "goodness_of_fit", "posteriors"):
        yield f"K = 2 with `{extra}`", json_request("/fit/mixture", data=x, components=2, include=[extra])
    items = [{"data": group} for group in groups]
    yield "`/fit/batch`, 200 values each", json_request("/fit/batch", defaults={"components": 2}, items=items)
    path = "/fit/batch?components=2&group_by=group"
    yield "`/fit/batch` of Arrow by `group_by`", upload(path, FORMATS["Arrow"], x=x, group=np.arange(n) // 200)
    yield "`/study/sensitivity`, 5 starts", json_request("/study/sensitivity", data=x, components=2, random_starts=5)
    recovery = {"model": TWO_NORMALS, "n": n // 10, "replicates": 10, "seed": 1}
    yield "`/study/recovery`, 10 replicates in all", json_request("/study/recovery", **recovery)
    yield "`/plot`", json_request("/plot", "image/svg+xml", model=TWO_NORMALS, data=x)

    for name, family in FAMILIES.items():
        model = {"components": [{"family": name, **{p.name: p.example for p in family.parameters}}]}
        draws = n // np.size(model["components"][0].get("mean", 0))
        entry = {"family": name, **{p.name: p.example for p in family.parameters if p.given}}
        data = core.simulate(model, draws, seed=2)["data"]
        yield f"`{name}`: simulate", json_request("/simulate", model=model, n=draws, seed=2)
        yield f"`{name}`: fit", json_request("/fit/mixture", data=data, components=[entry])
        yield f"`{name}`: evaluate", json_request("/evaluate", model=model, data=data)

    observations = {
        "weighted": {"data": x, "sample_weights": random.integers(1, 5, n)},
        "rounded": {"data": x.round(1), "resolution": 0.1},
        "binned": {"data": {"lower": np.floor(x), "upper": np.floor(x) + 1}},
        "censored": {"data": {"lower": np.minimum(x, 6.5), "upper": np.where(x > 6.5, np.nan, x)}},
        "intervals, all different": {"data": {"lower": x - random.random(n) / 2, "upper": x + random.random(n) / 2}},
        "truncated": {"data": x[x > -1], "truncation": {"lower": -1}},
        "truncated per value": {"data": x, "truncation": {"lower": x - random.exponential(9, n)}},
        "rows of 2": {"data": rows},
        "rows of 2, a tenth missing": {"data": np.where(random.random(rows.shape) < 0.1, np.nan, rows)},
    }
    for kind, fields in observations.items():
        yield f"K = 2, {kind}", json_request("/fit/mixture", components=2, **fields)
    counts = np.where(random.random(n) < 0.3, random.poisson(4, n), x)
    mixed = [{"family": "normal", "count": 2}, {"family": "poisson"}]
    yield "2 normals and a Poisson", json_request("/fit/mixture", data=counts, components=mixed)

    packed = gzip.compress(json_request("", data=x).body, 1)
    yield "`/fit/normal` of gzipped JSON", Request("/fit/normal", packed, {"content-encoding": "gzip"})
    for name, media_type in FORMATS.items():
        if name != "JSON":
            yield f"`/fit/normal` of {name}", upload("/fit/normal", media_type, x=x)
        yield f"`/simulate` as {name}", json_request("/simulate", media_type, model=TWO_NORMALS, n=n, seed=1)
        path = "/evaluate?" + urlencode({"model": json.dumps(TWO_NORMALS)})
        request = upload(path, FORMATS["Arrow"], x=x)
        yield f"`/evaluate` of Arrow, as {name}", Request(path, request.body, {**request.headers, "accept": media_type})


def sweep(url: str, sizes: list[int], only: str) -> None:
    print_header("through HTTP", *(f"{n:,} values" for n in sizes))
    for cases in zip(*map(sweep_cases, sizes), strict=True):
        if only in cases[0][0]:
            print_row(cases[0][0], *(duration(median_time(url, request, 0.4)[0]) for _, request in cases))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["compare", "start", "sweep"], help=PARTS)
    parser.add_argument("--small", action="store_true", help="only check that it runs")
    parser.add_argument("--only", default="", help="sweep only the rows that hold this text")
    options = parser.parse_args()
    n, batch, seconds = (20_000, 200, 0.5) if options.small else (1_000_000, 10_000, 4)
    if {"compare", "small-fits", "start"} & set(options.parts):
        print_header("work", "mixserve", "baseline", "ratio")
    if {"compare", "small-fits"} & set(options.parts):
        with running_server() as server:
            compare_small_fits(server.url, seconds)
    if "compare" in options.parts:
        with running_server() as server:
            compare_large_bodies(server.url, n, seconds)
            compare_batch(server.url, batch)
    if "start" in options.parts:
        time_starts()
    if "sweep" in options.parts:
        with running_server() as server:
            sweep(server.url, [1000, n], options.only)


if __name__ == "__main__":
    main()
