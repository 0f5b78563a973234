"""Each kind of task through HTTP, the client, the estimator and the command line, at a usual size and at tenfold."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import pandas as pd

from benchmarks.calls import duration, print_header, print_row
from benchmarks.servers import running_server
from mixserve.client import Client
from mixserve.sklearn import MixtureModel


class Task(NamedTuple):
    table: pd.DataFrame
    options: dict
    route: str = "/fit/mixture"
    suits_estimator: bool = False


def tasks(n: int, seed: int) -> dict[str, Task]:
    random = np.random.default_rng([n, seed])
    group, noise = random.choice(3, n, p=[0.5, 0.3, 0.2]), random.normal(size=(n, 6))
    rows = pd.DataFrame(noise @ random.normal(size=(6, 6)) + 3 * random.normal(size=(3, 6))[group], columns=[*"abcdef"])
    dirty = rows.round(1).assign(f=random.integers(2, size=n))
    dirty.loc[random.random(n) < 0.05, "a"] = -999
    latency = np.where(random.random(n) < 0.03, 3000, np.exp(3 + group + 0.3 * noise[:, 0]).round(2))
    life, limit = 100 * random.weibull(1.7, n), random.uniform(0, 250, n)
    answers = {f"q{j}": np.where(random.random(n) < random.random(3)[group], "yes", "no") for j in range(8)}
    lines = pd.DataFrame({"x": noise[:, 0], "y": group * (2 * noise[:, 0] + 1) + 0.5 * noise[:, 1]})
    marker = pd.DataFrame({"x": noise[:, 0] + 3 * (group > 0)})
    lives = pd.DataFrame({"hours": np.minimum(life, limit), "failed": life < limit})
    errors = {"components": 2, "include": ["thresholds", "standard_errors"]}
    wide = random.normal(size=(n, 50)) + noise[:, :4] @ random.normal(size=(4, 50)) + random.normal(size=(3, 50))[group]
    return {
        "cluster six columns": Task(rows, {}, suits_estimator=True),
        "the same, with codes and a yes/no column": Task(dirty, {}, suits_estimator=True),
        "the same, with a tenth of the cells missing": Task(
            rows.mask(random.random((n, 6)) < 0.1), {}, "/fit/mixture", True
        ),
        "cluster fifty correlated columns": Task(pd.DataFrame(wide).add_prefix("x"), {}, suits_estimator=True),
        "latencies with timeouts": Task(
            pd.DataFrame({"ms": latency}), {"components": [{"family": "lognormal", "max_count": 5}]}
        ),
        "latent classes of eight answers": Task(pd.DataFrame(answers), {"column_families": "auto"}),
        "regression lines": Task(lines, {"columns": ["y"], "covariates": ["x"]}),
        "the best single family": Task(pd.DataFrame({"x": life}), {}, "/fit/distribution"),
        "B10 of censored lives, with its interval": Task(
            lives,
            {
                "components": [{"family": "weibull"}],
                "event": "failed",
                "probabilities": [0.1],
                "include": ["standard_errors"],
            },
        ),
        "a cut-off, with its interval": Task(marker, errors),
        "a test of the count": Task(marker, {"components": 2, "include": ["count_test"]}),
        "a test of fit": Task(marker, {"components": 2, "include": ["goodness_of_fit"]}),
    }


def flags(task: Task) -> list[str]:
    words = ["--families", "all"] * (task.route == "/fit/distribution")
    for name, value in task.options.items():
        is_plain_list = isinstance(value, list) and name != "components"
        text = ",".join(map(str, value)) if is_plain_list else value if isinstance(value, str) else json.dumps(value)
        words += ["--column" if name == "columns" else f"--{name.replace('_', '-')}", text]
    return words


def timed(call: Callable[[], object]) -> str:
    """The faster of two runs, unless the first is long."""
    times = []
    while len(times) < 2 and sum(times) < 2:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return duration(min(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 20_000])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with running_server() as server, Client(server.url) as client, tempfile.TemporaryDirectory() as folder:
        file, http = Path(folder, "data.csv"), httpx.Client(base_url=server.url, timeout=300)

        def upload(task: Task) -> None:
            parts = {"files": {"data": file.read_bytes()}, "data": {"options": json.dumps(task.options)}}
            answer = http.post(task.route, **parts).raise_for_status().json()
            assert answer["converged"] and answer["search"]["complete"], answer["warnings"]

        for n in arguments.rows:
            print_header(f"{n:,} rows", "HTTP, a CSV", "client, a frame", "estimator", "command line")
            for name, task in tasks(n, arguments.seed).items():
                task.table.to_csv(file, index=False)
                command = [sys.executable, "-m", "mixserve", "fit", file, *flags(task)]
                print_row(
                    name,
                    timed(partial(upload, task)),
                    timed(partial(client.post, task.route, task.table, **task.options)),
                    timed(partial(MixtureModel().fit, task.table)) if task.suits_estimator else "",
                    timed(partial(subprocess.run, command, capture_output=True, check=True)),
                )


if __name__ == "__main__":
    main()
