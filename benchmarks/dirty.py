"""The figures of docs/dirty-data.md: generated models, clean and dirtied, beside scikit-learn and mclust."""

import argparse
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from benchmarks.calls import duration, print_header, print_row
from mixserve.core import Control, FitOptions, Workers, fit_mixture, warm_up

PEERS_MOST = 7
"""Components: the most true ones, and three for the dirt."""
Random = np.random.Generator


@dataclass(frozen=True)
class Peaks:
    weights: np.ndarray
    means: np.ndarray
    spreads: np.ndarray
    """Like the means, a row for each component."""


@dataclass(frozen=True)
class Case:
    x: np.ndarray
    truth: Peaks

    def joined(self, rows: np.ndarray) -> "Case":
        return replace(self, x=np.vstack([self.x, rows]))


def mixture(random: Random, n: int = 0, d: int = 0, noise: Callable | None = None, count: int = 0) -> Case:
    """Two to four clusters, each at least five standard deviations from the others, in arbitrary units."""
    n, d = n or round(300 * 10 ** random.random()), d or random.choice([1, 1, 1, 2, 3, 5])
    count = count or random.integers(2, 5)
    sizes, means = random.uniform(0.5, 1.5, count), np.zeros((count, d))
    for k in range(1, count):
        way = np.abs(random.normal(size=d))
        means[k] = means[k - 1] + way / np.linalg.norm(way) * random.uniform(5, 10) * sizes[k - 1 : k + 1].max()
    labels = random.choice(count, n, p=(shares := random.uniform(1, 3, count)) / shares.sum())
    x = (noise or random.standard_normal)((n, d))
    for k in range(count):
        axes = np.linalg.qr(random.normal(size=(d, d)))[0] * random.uniform(0.5, 1, d) ** (d > 1)
        x[labels == k] = means[k] + sizes[k] * x[labels == k] @ axes.T
    x = (x + random.uniform(5, 30, d)) * 10 ** random.uniform(-2, 3, d)
    groups = [x[labels == k] for k in range(count)]
    figures = ([measure(own, axis=0) for own in groups] for measure in (np.mean, np.std))
    return Case(x, Peaks(np.bincount(labels) / n, *map(np.array, figures)))


def rounded(random: Random, case: Case) -> Case:
    steps = case.truth.spreads.min(axis=0) * random.uniform(0.05, 1)
    return replace(case, x=np.rint(case.x / steps) * steps)


def skewed(random: Random) -> Case:
    sigma = random.uniform(0.3, 1)
    draws = [lambda shape: random.lognormal(0, sigma, shape), lambda shape: random.gamma(1 / sigma, sigma, shape)]
    return mixture(random, noise=draws[random.integers(2)])


def with_small_cluster(random: Random) -> Case:
    """Of 15 to 40 rows, one to five ranges away."""
    case = mixture(random)
    centre, spread = case.x.max(axis=0) + np.ptp(case.x, axis=0) * random.uniform(1, 5), case.truth.spreads[0]
    rows = random.normal(centre, spread, (random.integers(15, 41), len(centre)))
    weights, means, spreads = case.truth.weights, case.truth.means, case.truth.spreads
    weights = np.r_[weights * len(case.x), len(rows)] / (len(case.x) + len(rows))
    truth = Peaks(weights, np.vstack([means, rows.mean(axis=0)]), np.vstack([spreads, rows.std(axis=0)]))
    return replace(case.joined(rows), truth=truth)


def with_outliers(random: Random, case: Case) -> Case:
    """From one to 2% of the rows. In some of their cells they lie 1 to 1,000 ranges beyond the data."""
    (n, d), low, high = case.x.shape, case.truth.means.min(axis=0), case.truth.means.max(axis=0)
    low, high = low - 3 * case.truth.spreads.max(axis=0), high + 3 * case.truth.spreads.max(axis=0)
    rows = case.x[random.choice(n, round((0.02 * n) ** random.random()))]
    distances = (high - low) * 10 ** random.uniform(0, random.uniform(0.5, 3), rows.shape)
    far = np.where(random.random(rows.shape) < random.choice([0.5, 1]), high + distances, low - distances)
    is_far = (random.random(rows.shape) < 0.3) | (np.arange(d) == random.integers(d, size=(len(rows), 1)))
    return case.joined(np.where(is_far, far, rows))


def with_heap(random: Random, is_rounded: bool = False) -> Case:
    """Of at least five: at zero, far away, or (unless the data are rounded) on one of the observations."""
    share = random.choice([1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3], p=[0.04, 0.12, 0.21, 0.21, 0.21, 0.21])
    case = mixture(random, round(5 / share) * (share < 0.01), int(share < 1e-3))
    case = rounded(random, case) if is_rounded else case
    places = [0 * case.x[0], case.x.max(axis=0) * random.choice([-10, 3, 100]), case.x[0]]
    count = max(round(share / (1 - share) * len(case.x)), 5)
    return case.joined(np.tile(places[random.integers(3 - is_rounded)], (count, 1)))


def with_codes(random: Random) -> Case:
    """In one column of 1% to 30% of the rows."""
    case = mixture(random, d=random.choice([2, 3, 5]))
    j, rows = random.integers(case.x.shape[1]), random.random(len(case.x)) < 0.01 * 30 ** random.random()
    case.x[rows, j] = case.x[:, j].max() * random.choice([-10, 3, 100])
    return case


CLEAN: dict[str, Callable[[Random], Case]] = {
    "normal": mixture,
    "rounded": lambda random: rounded(random, mixture(random)),
    "skewed": skewed,
    "heavy-tailed": lambda random: mixture(random, noise=lambda shape: random.standard_t(random.integers(3, 8), shape)),
    "with a small far cluster": with_small_cluster,
}
DIRTY: dict[str, Callable[[Random], Case]] = {
    "outliers": lambda random: with_outliers(random, mixture(random)),
    "a heap": with_heap,
    "a heap and outliers": lambda random: with_outliers(random, with_heap(random)),
    "rounded, with a heap": lambda random: with_heap(random, True),
    "a code in one column": with_codes,
}


def recovers(found: Peaks | None, truth: Peaks) -> bool:
    """Each true cluster has a component within half its standard deviation, of its width and about its weight."""
    if found is None:
        return False
    is_near = (np.abs(found.means - truth.means[:, None]) < truth.spreads[:, None] / 2).all(axis=2)
    is_as_wide = (np.abs(np.log(found.spreads / truth.spreads[:, None])) < np.log(1.5)).all(axis=2)
    return bool((is_near & is_as_wide & (found.weights > 0.4 * truth.weights[:, None])).any(axis=1).all())


def ours(case: Case, is_given: bool) -> tuple[Peaks, bool]:
    """Also whether anything was added."""
    components = fit_mixture(case.x, len(case.truth.weights) if is_given else None)["model"]["components"]
    asked = [own for own in components if not own.get("added")]
    variances = [np.diag(own["covariance"]) if "covariance" in own else [own["variance"]] for own in asked]
    means = np.reshape([own["mean"] for own in asked], (len(asked), -1))
    return Peaks(np.array([own["weight"] for own in asked]), means, np.sqrt(variances)), len(asked) < len(components)


def scikit_learn(case: Case) -> list[Peaks | None]:
    """With the true count, and with BIC's."""
    fits = {}
    for count in range(1, PEERS_MOST + 1):
        try:
            fits[count] = GaussianMixture(count, random_state=0).fit(case.x)
        except ValueError:  # a covariance collapsed
            continue
    both = fits.get(len(case.truth.weights)), min(fits.values(), key=lambda fit: fit.bic(case.x), default=None)
    return [fit and Peaks(fit.weights_, fit.means_, np.sqrt(fit.covariances_.diagonal(0, 1, 2))) for fit in both]


def mclust(cases: Sequence[Case]) -> list[list[Peaks | None]]:
    with tempfile.TemporaryDirectory() as folder:
        for index, case in enumerate(cases):
            np.savetxt(f"{folder}/{index}", case.x)
        jobs = Path(folder, "jobs")
        jobs.write_text("".join(f'"{folder}/{i}" {len(case.truth.weights)}\n' for i, case in enumerate(cases)))
        command = ["Rscript", Path(__file__).with_name("mclust_many.R"), jobs, str(PEERS_MOST)]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()

    def read(line: str, d: int) -> Peaks | None:
        numbers = np.array(line.replace("NA", "nan").split(), float)
        count = len(numbers) // (1 + 2 * d)
        return Peaks(numbers[:count], *numbers[count:].reshape(2, count, d)) if count else None

    return [[read(line, case.x.shape[1]) for line in lines[2 * i : 2 * i + 2]] for i, case in enumerate(cases)]


def generate(kinds: dict[str, Callable[[Random], Case]], each: int, seed: int) -> dict[str, list[Case]]:
    return {
        name: [make(np.random.default_rng([seed, index, *name.encode()])) for index in range(each)]
        for name, make in kinds.items()
    }


def print_shares(names: Sequence[str], outcomes: np.ndarray) -> None:
    """`outcomes` has a row for each case, kind after kind, and pairs of columns: the count given, and chosen."""
    for name, own in [*zip(names, np.split(outcomes, len(names)), strict=True), ("all", outcomes)]:
        print_row(name, len(own), *(f"{given:.1%}; {chosen:.1%}" for given, chosen in own.mean(axis=0).reshape(-1, 2)))


def accuracy(each: int, seed: int, with_peers: bool) -> None:
    cases = [case for own in generate(DIRTY, each, seed).values() for case in own]
    found = [[[ours(case, is_given)[0] for is_given in (True, False)] for case in cases]]
    if with_peers:
        with threadpool_limits(1):
            found += [[scikit_learn(case) for case in cases], mclust(cases)]
    print_header("peaks recovered", "models", *["mixserve", "scikit-learn", "mclust"][: len(found)])
    recovered = [[recovers(own, case.truth) for tool in found for own in tool[i]] for i, case in enumerate(cases)]
    print_shares(list(DIRTY), np.array(recovered))
    clean = generate(CLEAN, each, seed)
    print_header("peaks recovered without dirt", "models", "mixserve")
    recovered = [
        [recovers(ours(case, is_given)[0], case.truth) for is_given in (True, False)] for case in clean["normal"]
    ]
    print_row("normal", each, "{:.1%}; {:.1%}".format(*np.mean(recovered, axis=0)))
    print_header("something added", "models", "mixserve")
    cases = [case for own in clean.values() for case in own]
    print_shares(list(CLEAN), np.array([[ours(case, is_given)[1] for is_given in (True, False)] for case in cases]))


def cost(seconds: float) -> None:
    """CPU time on one thread. The two settings take turns, over five samples of each size."""
    control = Control().on(Workers(1))
    print_header("clean data", "count", "robust: false", "default", "more")
    for n, d, is_rounded in (
        (300, 1, 0),
        (3000, 1, 0),
        (3000, 1, 1),
        (10**6, 1, 0),
        (500, 3, 0),
        (500, 3, 1),
        (10**5, 3, 0),
    ):
        randoms = [np.random.default_rng(seed) for seed in range(5)]
        cases = [mixture(random, n, d, count=3) for random in randoms]
        cases = list(map(rounded, randoms, cases)) if is_rounded else cases
        for count in (None, 3):
            rounds, until = [], time.perf_counter() + seconds
            while len(rounds) < 3 or time.perf_counter() < until:
                rounds.append(spent := [0.0, 0.0])
                for case in cases:
                    for robust in (False, True) if len(rounds) % 2 else (True, False):
                        started = time.process_time()
                        fit_mixture(case.x, count, FitOptions(robust=robust), control)
                        spent[robust] += (time.process_time() - started) / len(cases)
            plain, default = np.median(rounds, axis=0)
            name = f"{n:,} × {d}{', rounded' * is_rounded}"
            print_row(name, count or "chosen", duration(plain), duration(default), f"{default / plain - 1:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["accuracy", "cost"])
    parser.add_argument("--each", type=int, default=60, help="models of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    warm_up()
    if options.only != "cost":
        accuracy(options.each, options.seed, not options.no_peers)
    if options.only != "accuracy":
        cost(1.0)


if __name__ == "__main__":
    main()
