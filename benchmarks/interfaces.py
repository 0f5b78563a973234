"""Times the Python client and the command line, as a user meets them. `python -m benchmarks.interfaces`"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.calls import TWO_NORMALS, two_normals
from benchmarks.servers import running_server
from mixserve.client import Client
from mixserve.formats.tables import CSV, write_table

COMMANDS = {
    "fit": "fit data.csv -k 2",
    "simulate": "simulate model.json -n {n} --seed 1 --csv",
    "evaluate": "evaluate model.json data.csv --csv",
    "plot": "plot model.json data.csv",
}


def median_ms(work: Callable[[], object], repeats: int) -> str:
    """The first run is not timed."""
    seconds = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return f"{1000 * statistics.median(seconds[1:]):,.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    timed = partial(median_ms, repeats=options.repeats)
    with running_server() as server, Client(server.url) as client, tempfile.TemporaryDirectory() as folder:
        # As in an installed package, Python's bytecode is kept, whatever this shell says.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}

        def command(line: str) -> Callable[[], object]:
            words = [sys.executable, "-m", "mixserve", *line.split()]
            return partial(subprocess.run, words, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)

        Path(folder, "model.json").write_text(json.dumps(TWO_NORMALS))
        print("| task | values | client, ms | command line, ms | command line with `--url`, ms |")
        print("|---|--:|--:|--:|--:|")
        print(f"| `--help` | | | {timed(command('--help'))} | |")
        for n in options.sizes:
            x = two_normals(n)
            Path(folder, "data.csv").write_bytes(b"".join(write_table([{"x": x}], CSV)))
            calls = {
                "fit": partial(client.fit_mixture, x, 2),
                "simulate": partial(client.simulate, TWO_NORMALS, n, 1),
                "evaluate": partial(client.evaluate, TWO_NORMALS, x),
                "plot": partial(client.plot, TWO_NORMALS, x),
            }
            for task, call in calls.items():
                line = COMMANDS[task].format(n=n)
                times = map(timed, (call, command(line), command(f"{line} --url {server.url}")))
                print(f"| {task} | {n:,} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
