"""The default request on public tables with known classes, beside mclust's default and scikit-learn's best BIC.

Each CSV in the folder has a header, and the class as its last column.
"""

import argparse
import itertools
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from benchmarks.calls import duration, print_header, print_row
from mixserve.core import FitOptions, fit_mixture, warm_up

FOLDS = 5
FLOOR = 1e-3
"""The weight of a uniform beside each model, so that no one held-out row decides."""


@dataclass
class Outcome:
    components: list[dict]
    labels: np.ndarray
    seconds: float


def ours(x: np.ndarray, **options) -> Outcome:
    started = time.perf_counter()
    result = fit_mixture(x, None, FitOptions(include=["labels"], **options))
    return Outcome(result["model"]["components"], result["labels"], time.perf_counter() - started)


def _normals(weights, means, covariances) -> list[dict]:
    return [{"weight": w, "mean": m, "covariance": c} for w, m, c in zip(weights, means, covariances, strict=True)]


def scikit_learn(x: np.ndarray) -> Outcome:
    started, kinds, d = time.perf_counter(), ("full", "tied", "diag", "spherical"), x.shape[1]
    with threadpool_limits(1):  # its faster setting on data of this size
        fits = []
        for count, kind in itertools.product(range(1, 10), kinds):
            with suppress(ValueError):  # a component collapsed
                fits.append(GaussianMixture(count, covariance_type=kind, random_state=0).fit(x))
        best = min(fits, key=lambda fit: fit.bic(x))
    seconds, own = time.perf_counter() - started, best.covariances_
    matrices = {"full": own, "tied": [own] * best.n_components}.get(best.covariance_type)
    matrices = [np.eye(d) * variances for variances in own] if matrices is None else matrices
    return Outcome(_normals(best.weights_, best.means_, matrices), best.predict(x), seconds)


def mclust(x: np.ndarray) -> Outcome:
    with tempfile.NamedTemporaryFile(suffix=".txt") as file:
        np.savetxt(file.name, x)
        script = Path(__file__).with_name("mclust_default.R")
        lines = subprocess.run(["Rscript", script, file.name], capture_output=True, text=True, check=True).stdout
    seconds, weights, means, covariances, labels = (np.array(line.split(), float) for line in lines.splitlines())
    d = x.shape[1]
    return Outcome(_normals(weights, means.reshape(-1, d), covariances.reshape(-1, d, d)), labels, seconds[0])


def _log_terms(component: dict, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """An atom or a box is widened by the steps, as the rows are."""
    if "mean" not in component:
        low, high = (np.array(component.get(end, component.get("value"))) for end in ("low", "high"))
        inside = (np.abs(rows - (low + high) / 2) <= (high - low + steps) / 2).all(axis=1)
        return np.where(inside, np.log(component["weight"]) - np.log(high - low + steps).sum(), -np.inf)
    factor = np.linalg.cholesky(component["covariance"])
    squares = (np.linalg.solve(factor, (rows - component["mean"]).T) ** 2).sum(axis=0)
    return np.log(component["weight"]) - np.log(factor.diagonal() * np.sqrt(2 * np.pi)).sum() - squares / 2


def held_out(fit: Callable[[np.ndarray], Outcome], x: np.ndarray) -> float:
    """The mean log density of unseen rows, each spread over its recorded step so that a collapse gains nothing."""
    random, scores, gaps = np.random.default_rng(0), [], np.diff(np.sort(x, axis=0), axis=0)
    steps = np.min(gaps, axis=0, where=gaps > 1e-9 * np.ptp(x, axis=0), initial=np.inf)
    folds, spread = random.permutation(len(x)) % FOLDS, x + steps * random.uniform(-0.5, 0.5, x.shape)
    for fold in range(FOLDS):
        terms = [_log_terms(own, spread[folds == fold], steps) for own in fit(x[folds != fold]).components]
        background = np.log(FLOOR) - np.log(np.ptp(x, axis=0) + steps).sum()
        scores += np.logaddexp(np.log1p(-FLOOR) + logsumexp(terms, axis=0), background).tolist()
    return float(np.mean(scores))


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    return table[:, :-1][:, np.ptp(table[:, :-1], axis=0) > 0], table[:, -1]


def measure(fit: Callable[[np.ndarray], Outcome], x: np.ndarray, classes: np.ndarray) -> tuple[float, float, float]:
    """Agreement with the classes, the held-out score, and seconds."""
    outcome = fit(x)
    return adjusted_rand_score(classes, outcome.labels), held_out(fit, x), outcome.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    if not (paths := sorted(parser.parse_args().folder.glob("*.csv"))):
        print("That folder holds no tables.")
        return
    warnings.simplefilter("ignore")
    warm_up()
    figures = []
    print_header(
        "data", "n × d", "agreement", "mclust's", "scikit-learn's", "held-out lead", "time", "mclust", "scikit-learn"
    )
    for path in paths:
        x, classes = read(path)
        agreements, scores, seconds = np.transpose([measure(fit, x, classes) for fit in (ours, mclust, scikit_learn)])
        figures.append([*agreements, scores[0] - scores[1:].max(), *(seconds[1:] / seconds[0])])
        cells = [f"{own:.2f}" for own in figures[-1][:4]]
        print_row(
            path.stem,
            f"{len(x):,} × {x.shape[1]}",
            *cells,
            duration(seconds[0]),
            *(f"{own:.1f}×" for own in figures[-1][4:]),
        )
    means, ratios = np.mean(figures, axis=0)[:4], np.exp(np.mean(np.log(np.array(figures)[:, 4:]), axis=0))
    print_row("mean; geometric for times", "", *(f"{own:.2f}" for own in means), "", *(f"{own:.1f}×" for own in ratios))


if __name__ == "__main__":
    main()
