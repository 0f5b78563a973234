"""The ranking of families beside fitter, and the test of the count beside mclust's.

Usage: python -m benchmarks.questions [PYTHON_OF_THE_PEERS]
docs/statistics.md sums it up under "Speed". Without that Python, fitter is left out.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.calls import duration, print_header, print_row
from benchmarks.families import timed
from mixserve.core import FitOptions, fit_distribution, fit_mixture, warm_up

VALUES = 100_000
TWINS = {
    "normal": "norm",
    "exponential": "expon",
    "gamma": "gamma",
    "lognormal": "lognorm",
    "weibull": "weibull_min",
    "loglogistic": "fisk",
    "student_t": "t",
    "gumbel": "gumbel_r",
    "generalized_extreme_value": "genextreme",
    "generalized_pareto": "genpareto",
    "skew_normal": "skewnorm",
}
SHIFTED = ("gamma", "lognormal", "weibull")
"""fitter estimates a location for every family, so the second row gives these theirs too."""
FITTER = """
import json, sys, time, numpy
from fitter import Fitter
fitter = Fitter(numpy.fromfile(sys.argv[1]), distributions=sys.argv[2:], timeout=600)
fitter.fit()  # starts its processes
started = time.perf_counter()
fitter.fit()
print(json.dumps([time.perf_counter() - started, fitter.summary(plot=False, method="bic").index[0]]))
"""
MCLUST = """
suppressMessages(library(mclust)); given <- commandArgs(TRUE); set.seed(1)
x <- matrix(readBin(given[1], "double", 1e7), ncol = as.integer(given[2]), byrow = TRUE)
name <- if (ncol(x) == 1) "V" else "VVV"
run <- function() mclustBootstrapLRT(drop(x), name, nboot = as.integer(given[3]), maxG = 1, verbose = FALSE)
seconds <- system.time(test <- run())
cat(sprintf("[%g, %g, %g]", seconds[["elapsed"]], test$obs[1], test$p.value[1]))
"""


def _peer(command: list[str], x: np.ndarray, *arguments) -> list:
    with tempfile.TemporaryDirectory() as folder:
        x.tofile(path := Path(folder, "x.bin"))
        done = subprocess.run([*command, str(path), *map(str, arguments)], capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def ranking(python: str) -> None:
    print_header(f"{len(TWINS)} families on {VALUES:,} values", "mixserve", "best", "fitter", "best", "ratio")
    for name, law in {"gamma": stats.gamma(3), "lognormal": stats.lognorm(0.8)}.items():
        x = law.rvs(VALUES, random_state=1)
        theirs, their_best = _peer([python, "-c", FITTER], x, *TWINS.values())
        shifted = [{"family": own, "shift": "estimate"} if own in SHIFTED else own for own in TWINS]
        for title, families in ((name, list(TWINS)), (f"{name}, with shifts", shifted)):
            ours, result = timed(partial(fit_distribution, x, families))
            best = result["candidates"][0]["family"]
            print_row(title, duration(ours), best, duration(theirs), their_best, f"{theirs / ours:.0f}×")


def counting() -> None:
    """mclust is given as many replicates as mixserve used, which stops sooner where the p-value is plainly large."""
    print_header("2 against 1", "mixserve", "replicates", "statistic", "mclust", "statistic", "ratio")
    for n, d, apart in [(200, 1, 4), (2000, 1, 4), (2000, 1, 0), (500, 4, 4), (2000, 4, 4), (5000, 4, 4)]:
        x = np.random.default_rng(1).normal(size=(n, d))
        x[: n // 3, 0] += apart
        ours, result = timed(partial(fit_mixture, x, 2, FitOptions(include=["count_test"], covariance_type="full")))
        test, title = result["count_test"], f"{n:,} × {d}, {'two groups' if apart else 'one group'}"
        theirs, their_statistic, _ = _peer(["Rscript", "-e", MCLUST], x, d, test["replicates"])
        cells = (
            duration(ours),
            test["replicates"],
            f"{test['statistic']:.1f}",
            duration(theirs),
            f"{their_statistic:.1f}",
        )
        print_row(title, *map(str, cells), f"{theirs / ours:.1f}×")


if __name__ == "__main__":
    warm_up()
    if len(sys.argv) > 1:
        ranking(sys.argv[1])
    if shutil.which("Rscript"):
        counting()
