"""The default request through HTTP, beside scikit-learn in-process: the optimum that each reaches, and its time."""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import orjson
from sklearn import datasets
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from benchmarks.calls import duration, json_request, median_time, print_header, print_row
from benchmarks.servers import running_server

Case = tuple[str, np.ndarray, int]
PUBLIC_SETS = {
    "faithful": (None, 3),
    "enzyme": (None, 3),
    "hidalgo_stamps": (["thickness"], 3),
    "iris": (["Sepal.Length", "Sepal.Width", "Petal.Length", "Petal.Width"], 3),
    "crabs": (["FL", "RW", "CL", "CW", "BD"], 4),
    **{f"sipu_{name}": (["x", "y"], k) for name, k in {"s1": 15, "s2": 15, "s3": 15, "s4": 15}.items()},
    **{f"sipu_{name}": (["x", "y"], k) for name, k in {"a1": 20, "d31": 31, "r15": 15, "unbalance": 8}.items()},
}


def real_cases(folder: Path) -> Iterator[Case]:
    for name, (columns, k) in PUBLIC_SETS.items():
        if (path := folder / f"{name}.csv").exists():
            header = path.read_text().partition("\n")[0].split(",")
            used = [header.index(column) for column in columns or header]
            yield name, np.loadtxt(path, delimiter=",", skiprows=1, usecols=used, ndmin=2), k
    yield "wine", datasets.load_wine().data, 3
    yield "breast_cancer, 5 columns", datasets.load_breast_cancer().data[:, :5], 3


def generated_cases() -> Iterator[Case]:
    for n, d, k in [(400, 1, 3), (3001, 1, 6), (1500, 2, 7), (2500, 3, 12), (4000, 6, 5), (50_000, 4, 6)]:
        random = np.random.default_rng([n, d, k])
        sizes, reach = random.multinomial(n, random.dirichlet(np.full(k, 4.0))), 2.5 * k ** (1 / d)
        shapes = np.eye(d) * random.uniform(0.4, 1.2, (k, 1, 1)) + random.normal(size=(k, d, d)) * 0.4 / d**0.5
        parts = [random.normal(size=(size, d)) @ shape for size, shape in zip(sizes, shapes, strict=True)]
        yield "generated", np.concatenate([part + random.uniform(-reach, reach, d) for part in parts]), k


def peer(x: np.ndarray, k: int, **settings) -> tuple[float, float]:
    """The faster of one thread and all."""
    found = []
    for threads in (1, None):
        with threadpool_limits(threads):
            started = time.perf_counter()
            model = GaussianMixture(k, random_state=0, **settings).fit(x)
            found.append((time.perf_counter() - started, model.score(x) * len(x)))
    return min(found)


def ours(url: str, x: np.ndarray, k: int) -> tuple[float, float]:
    """With full covariances, as the peer has. On few rows the default would choose simpler ones."""
    request = json_request("/fit/mixture", data=np.ascontiguousarray(x), components=k, covariance_type="full")
    seconds, body = median_time(url, request, 1)
    result = orjson.loads(body)
    assert result["converged"], result["warnings"]
    return seconds, result["log_likelihood"]


def compare(url: str, cases: Iterator[Case]) -> None:
    print_header(
        "data", "n × d, K", "log-likelihood", "time", "default's gap", "ten starts' gap", "their time", "ratio"
    )
    ratios = []
    for name, x, k in cases:
        (seconds, best), (_, loose) = ours(url, x, k), peer(x, k)
        their_seconds, tight = peer(x, k, n_init=10, tol=1e-6, max_iter=10_000)
        ratios.append(their_seconds / seconds)
        gaps = [f"{round(best - reached, 1) + 0.0:.1f}" for reached in (loose, tight)]
        shape = f"{len(x):,} × {x.shape[1]}, {k}"
        print_row(name, shape, f"{best:,.2f}", duration(seconds), *gaps, duration(their_seconds), f"{ratios[-1]:.1f}×")
    print_row("geometric mean", *[""] * 6, f"**{np.exp(np.mean(np.log(ratios))):.1f}×**")


def compare_overlap(url: str) -> None:
    """scikit-learn goes on from its default start until it is within 0.01 of the optimum."""
    print_header("100,000 values from", "mixserve", "scikit-learn", "its iterations", "ratio")
    for seed, (weight, mean, sd) in enumerate([(0.5, 1.5, 1.0), (0.3, 1.0, 1.3), (0.2, 2.0, 1.0)]):
        random = np.random.default_rng(seed)
        x = np.where(random.random(100_000) < weight, random.normal(mean, sd, 100_000), random.normal(size=100_000))
        seconds, best = ours(url, x, 2)
        model, steps = GaussianMixture(2, tol=0, max_iter=50, warm_start=True, random_state=0), 0
        with threadpool_limits(1):
            started = time.perf_counter()
            while steps < 50_000 and (not steps or model.lower_bound_ * len(x) < best - 0.01):
                steps += model.fit(x[:, None]).n_iter_
            theirs = time.perf_counter() - started
        name = f"{1 - weight:g} N(0, 1) + {weight:g} N({mean:g}, {sd:g}²)"
        print_row(name, duration(seconds), duration(theirs), f"{steps:,}", f"{theirs / seconds:.0f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="a folder with any of the public sets, as CSV")
    folder = parser.parse_args().data
    warnings.simplefilter("ignore")
    with running_server() as server:
        compare(server.url, real_cases(folder))
        compare(server.url, generated_cases())
        compare_overlap(server.url)


if __name__ == "__main__":
    main()
