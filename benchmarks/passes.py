"""One float64 EM pass with full covariances, beside the peers, from one start on the same data and cores."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.calls import duration, print_header, print_row
from benchmarks.peer_passes import CHECKED_STEPS, seconds_a_pass
from mixserve.core import FitOptions, evaluate, fit_mixture

SHAPES = [(1_000_000, 1, 4), (200_000, 2, 5), (100_000, 8, 8), (30_011, 30, 6), (20_011, 64, 4)]
PEERS = ("scikit-learn", "gmmx", "pomegranate", "mclust")


def overlapping_clusters(n: int, d: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their centres. Every component matters to every row, so a pass can skip nothing."""
    random = np.random.default_rng([n, d, k])
    centres = random.normal(size=(k, d)) * 2 / d**0.5
    return centres[random.integers(k, size=n)] + random.normal(size=(n, d)), centres


def time_peer(python: str, peer: str, folder: str) -> tuple[float, float]:
    """At its best setting: its BLAS on one thread or on all, with the kernels that it would choose for this CPU."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS")}
    command, found = [python, str(Path(__file__).with_name("peer_passes.py")), peer, folder], []
    for threads in [{}, {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}][: 1 + (peer == "scikit-learn")]:
        output = subprocess.run(command, env=environment | threads, stdout=subprocess.PIPE, check=True).stdout
        seconds, log_likelihood = map(float, output.split())
        found.append((seconds, log_likelihood))
    return min(found)


def start_at(centres: np.ndarray) -> list[dict]:
    k, d = centres.shape
    return [
        {"family": "multivariate_normal", "weight": 1 / k, "mean": c, "covariance": 1.5 * np.eye(d)} for c in centres
    ]


def textbook_run(x: np.ndarray, centres: np.ndarray) -> Callable[[int], float]:
    def run(steps: int) -> float:
        options = FitOptions(search="local", accelerate=False, tolerance=0, max_iterations=steps, time_limit=600)
        return fit_mixture(x, start_at(centres), options)["log_likelihood"]

    return run


def draw_chart(ratios: dict[str, list[float]], peers: list[str]) -> None:
    figure = Figure(figsize=(7.5, 2.8), layout="constrained")
    axes = figure.subplots()
    for peer, column, marker, colour in zip(
        peers, zip(*ratios.values(), strict=True), "os^D", ["#0072B2", "#D55E00", "#009E73", "#CC79A7"], strict=False
    ):
        axes.plot(column, list(ratios), marker, color=colour, label=peer)
    axes.set(xscale="log", xlim=(1, 400), xlabel="the peer's time for one EM pass, over mixserve's", ylabel="n × d, K")
    axes.set_xticks(ticks := [1, 3, 10, 30, 100, 300], [f"{tick}×" for tick in ticks])
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(peers), frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "passes.png", dpi=110)


def compare(python: str, peers: list[str], n: int, d: int, k: int) -> list[float]:
    x, centres = overlapping_clusters(n, d, k)
    start, run = start_at(centres), textbook_run(x, centres)
    covariance = start[0]["covariance"]
    expected = run(CHECKED_STEPS)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "start.npz"), x=x, weights=np.full(k, 1 / k), means=centres, covariances=[covariance] * k)
        x.T.tofile(Path(folder, "x.bin"))
        evaluate({"components": start}, x)["posteriors"].T.tofile(Path(folder, "z.bin"))
        Path(folder, "shape.txt").write_text(f"{n} {d} {k}\n")
        ours, theirs = seconds_a_pass(run), []
        for peer in peers:
            seconds, log_likelihood = time_peer(python, peer, folder)
            if abs(log_likelihood / expected - 1) > (1e-4 if peer == "gmmx" else 1e-7):
                sys.exit(f"{peer} reached {log_likelihood}, and mixserve {expected}.")
            theirs.append(seconds)
    in_float64 = min(seconds for peer, seconds in zip(peers, theirs, strict=True) if peer != "gmmx")
    # Multiply-adds of the distances and the moments alone, two operations each.
    rate = n * k * 2 * (d * d + 3 * d) / ours / 1e9
    ratios = [f"{min(theirs) / ours:.1f}×", f"{in_float64 / ours:.1f}×"]
    print_row(f"{n:,} × {d}, {k}", *map(duration, [ours, *theirs]), *ratios, f"{rate:.0f}")
    return [seconds / ours for seconds in theirs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the interpreter of the peers' environment")
    parser.add_argument("shapes", nargs="*", help="n,d,K")
    arguments = parser.parse_args()
    has_mclust = not subprocess.run("Rscript -e 'library(mclust)'", shell=True, capture_output=True).returncode
    peers = [peer for peer in PEERS if peer != "mclust" or has_mclust]
    print_header("n × d, K", "mixserve", *peers, "against the fastest", "against the fastest in float64", "GFLOP/s")
    shapes = [tuple(map(int, shape.split(","))) for shape in arguments.shapes] or SHAPES
    ratios = {f"{n:,} × {d}, {k}": compare(arguments.python, peers, n, d, k) for n, d, k in shapes}
    if not arguments.shapes:
        draw_chart(ratios, peers)


if __name__ == "__main__":
    main()
