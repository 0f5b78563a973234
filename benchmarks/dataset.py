"""One fit to many rows of Parquet: embedded, and on two worker processes.

python -m benchmarks.dataset [--rows 100000000]
"""

import argparse
import multiprocessing
import pickle
import re
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.clusters import running_cluster
from mixserve import core
from mixserve.backends.datasets import open_dataset
from mixserve.schemas.data import Dataset
from mixserve.settings import Settings

WORKERS = 2
FILES = 20
WEIGHTS, MEANS, DEVIATIONS = [0.15, 0.35, 0.2, 0.3], [0, 3, 7, 12], [1, 1.2, 0.8, 2]


class Metered:
    """Times the maps of a data set, and weighs what they send and get back."""

    def __init__(self, dataset):
        self.dataset = dataset
        self.maps = defaultdict(list)

    def map(self, task):
        started = time.perf_counter()
        results = self.dataset.map(task)
        seconds = time.perf_counter() - started
        function = getattr(task, "func", task)
        size = WORKERS * len(pickle.dumps(task)) + len(pickle.dumps(results))
        self.maps[getattr(function, "__name__", type(function).__name__)].append((seconds, size))
        return results


def write_files(folder, rows):
    random = np.random.default_rng(0)
    for number in range(FILES):
        labels = random.choice(len(WEIGHTS), (rows + number) // FILES, p=WEIGHTS)
        values = random.normal(np.take(MEANS, labels), np.take(DEVIATIONS, labels))
        pq.write_table(pa.table({"x": values}), f"{folder}/{number:02}.parquet")


def peak_megabytes(pid="self"):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def fit(pattern, settings):
    control = core.Control(core.Workers(WORKERS))
    started = time.perf_counter()
    with open_dataset(Dataset(dataset=pattern), None, Settings(**settings), control) as dataset:
        metered = Metered(dataset)
        result = core.fit_mixture(metered, len(WEIGHTS), core.FitOptions(time_limit=600), control)
        seconds = time.perf_counter() - started
        idle = Metered(dataset)
        for _ in range(20 if settings.get("dask_scheduler") else 0):
            idle.map(attrgetter("index"))
    return result, seconds, metered.maps, [seconds for seconds, _ in idle.maps["attrgetter"]]


def measure(settings):
    """Runs in a process of its own, so that the peak memory is this fit's."""
    fit("00.parquet", settings)  # loads the kernels, on the workers too
    return *fit("*.parquet", settings), peak_megabytes()


def report(name, settings, workers=()):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        result, seconds, maps, idle, peak = process.submit(measure, settings).result()
    times, sizes = zip(*max(maps.values(), key=len), strict=True)
    memory = " + ".join(f"{size:,.0f}" for size in [peak, *(peak_megabytes(worker.pid) for worker in workers)])
    cells = [
        name,
        f"{seconds:.1f}",
        sum(map(len, maps.values())),
        f"{1000 * statistics.median(times):,.0f}",
        f"{statistics.median(sizes) / 1000:,.1f}" if workers else "0",
        memory,
        result["status"],
        f"{result['log_likelihood']:,.3f}",
    ]
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    return idle


def seconds_per_task(cluster, tasks=200):
    """From rounds of tasks that do nothing, each tied to data on a worker as those of a pass are."""
    times = []
    with cluster.client() as client:
        held = client.map(abs, range(tasks))
        for _ in range(11):
            started = time.perf_counter()
            client.gather(client.map(abs, held, pure=False))
            times.append(time.perf_counter() - started)
    return statistics.median(times) / tasks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        write_files(folder, rows)
        print(f"{rows:,} rows in {FILES} files, {len(WEIGHTS)} normals, {WORKERS} cores.\n")
        print("| back end | fit, s | passes | EM pass, ms | moved per pass, kB | peak MB | status | log-likelihood |")
        print("|---|--:|--:|--:|--:|--:|---|--:|")
        root = {"data_root": folder}
        report("embedded, default memory", root)
        report("embedded, all in memory", root | {"dataset_memory": 32 * rows, "memory": 128 * rows})
        with running_cluster(WORKERS) as cluster:
            idle = report(f"{WORKERS} Dask workers", root | {"dask_scheduler": cluster.address}, cluster.workers)
            per_task = seconds_per_task(cluster)
    print(f"\nDask's own cost: {1000 * statistics.median(idle):.1f} ms a pass, and {1000 * per_task:.2f} ms a task.")


if __name__ == "__main__":
    main()
