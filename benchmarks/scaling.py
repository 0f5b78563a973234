"""This machine's limits, and how a pass and a default fit grow with n, d and K."""

import time
import tracemalloc

import numpy as np

from benchmarks.calls import duration, print_header, print_row
from benchmarks.families import timed
from benchmarks.passes import overlapping_clusters, textbook_run
from benchmarks.peer_passes import seconds_a_pass
from mixserve.core import fit_mixture

SHAPES = [(n, 1, 4) for n in (10**3, 10**5, 10**6, 10**7)]
SHAPES += [(10**5, d, 4) for d in (2, 4, 16, 64)] + [(10**5, 2, k) for k in (2, 16, 50)]


def print_limits() -> None:
    matrix, long = np.ones((2000, 2000)), np.ones(10**8)
    print_header("this machine", "rate")
    print_row("BLAS matrix product, all cores", f"{2 * 2000**3 / timed(lambda: matrix @ matrix)[0] / 1e9:.0f} GFLOP/s")
    print_row(
        "BLAS dot product from memory, all cores", f"{long.nbytes / timed(lambda: long @ long)[0] / 1e9:.0f} GB/s"
    )


def main() -> None:
    print_header("n × d, K", "a pass", "ns per row and component", "a default fit", "memory added, in arrays")
    for n, d, k in SHAPES:
        x, centres = overlapping_clusters(n, d, k)
        a_pass = seconds_a_pass(textbook_run(x, centres))
        random = np.random.default_rng(0)
        x = random.normal(size=(n, d)) + (random.uniform(size=(k, d)) * 12 * k ** (1 / d) / d**0.5)[np.arange(n) % k]
        started = time.perf_counter()
        status = fit_mixture(x, k)["status"]
        seconds = duration(time.perf_counter() - started) + ("" if status == "converged" else f" ({status})")
        tracemalloc.start()
        fit_mixture(x, k)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print_row(
            f"{n:,} × {d}, {k}", duration(a_pass), f"{a_pass / n / k * 1e9:.2f}", seconds, f"{peak / x.nbytes:.1f}"
        )
    print_limits()


if __name__ == "__main__":
    main()
