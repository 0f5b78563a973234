"""Generated cases for `benchmarks.ablation`: hard searches, and small samples that invite a spurious optimum."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

HELD_OUT, MOST_SPARE = 500, 3


class Search(NamedTuple):
    x: np.ndarray
    components: Any


class Sample(NamedTuple):
    """Its first `n` rows are fitted, and the rest are held out."""

    x: np.ndarray
    n: int
    clusters: int
    entry: dict[str, Any] | None = None
    covariance_type: Any = "full"
    spare: int = MOST_SPARE
    """The most components too many that are asked for."""
    others: tuple[dict[str, Any], ...] = ()
    """Components of other families, whose count is known."""


def _normals(random: Generator, n: int, centres: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    k, d = centres.shape
    shapes = (np.eye(d) + random.normal(size=(k, d, d)) * 0.3 / d**0.5) * spreads[:, None, None]
    labels = random.choice(k, n, p=random.dirichlet(np.full(k, 4.0)))
    return centres[labels] + np.einsum("ni,nij->nj", random.normal(size=(n, d)), shapes[labels])


def _scattered(random: Generator, room: float) -> Search:
    d, k = random.integers(1, 6), int(random.integers(6, 16))
    centres = random.uniform(0, room * k ** (1 / d), (k, d))
    return Search(_normals(random, 40 * k, centres, random.uniform(0.5, 1.3, k)), k)


def overlapping(random: Generator) -> Search:
    return _scattered(random, 4.0)


def apart(random: Generator) -> Search:
    return _scattered(random, 9.0)


def cores_in_halos(random: Generator) -> Search:
    d, pairs = random.integers(1, 6), int(random.integers(3, 7))
    centres = random.uniform(0, 7 * pairs ** (1 / d), (pairs, d)).repeat(2, axis=0)
    spreads = np.column_stack([random.uniform(0.2, 0.6, pairs), random.uniform(1, 2, pairs)]).ravel()
    return Search(_normals(random, 80 * pairs, centres, spreads), 2 * pairs)


def four_families(random: Generator) -> Search:
    draws = [random.normal(9, 1, 150), random.gamma(6, 1, 150), random.lognormal(0, 1, 150), random.weibull(5, 150) * 4]
    x = np.concatenate([np.abs(own) * random.uniform(0.5, 4) for own in draws])
    return Search(x, [{"family": family} for family in ("normal", "gamma", "lognormal", "weibull")])


def _clusters(random: Generator, d: int, each: int, most: int = 3, noise: Callable[..., Any] | None = None) -> Sample:
    """They lie far enough apart that their count is plain."""
    k = int(random.integers(1, most + 1))
    shape = (k * each + HELD_OUT, d)
    x = (noise or random.normal)(size=shape) + 9.0 * (np.arange(shape[0]) % k)[:, None]
    return Sample(x, k * each, k)


def few_rows(random: Generator) -> Sample:
    d = random.choice([1, 1, 2, 4, 8])
    return _clusters(random, d, random.integers(6, 20) + 3 * d)


def long_tails(random: Generator) -> Sample:
    d = random.choice([1, 1, 2, 3])
    return _clusters(random, d, random.integers(15, 60), noise=lambda size: random.standard_t(6, size))


def many_columns(random: Generator) -> Sample:
    d = random.integers(10, 21)
    return _clusters(random, d, int(d * random.uniform(3, 6)), most=2)._replace(spare=1)


def tied(random: Generator) -> Sample:
    return _clusters(random, random.choice([1, 1, 2]), random.integers(15, 100))._replace(covariance_type="tied")


def fixed_variances(random: Generator) -> Sample:
    entry = {"family": "normal", "variance": 1.0, "fixed": ["variance"]}
    return _clusters(random, 1, random.integers(15, 100))._replace(entry=entry)


def poissons(random: Generator) -> Sample:
    k, each = int(random.integers(1, 4)), random.integers(15, 100)
    rates = (random.uniform(1, 3) + 3 * np.arange(k)) ** 2
    x = random.poisson(rates[np.arange(k * each + HELD_OUT) % k]).astype(float)
    return Sample(x[:, None], k * each, k, {"family": "poisson"})


def repeated_rows(random: Generator) -> Sample:
    case = _clusters(random, random.integers(5, 11), random.integers(60, 120), most=2)
    fitted = case.x[: case.n].repeat(random.integers(1, 5, case.n), axis=0)
    return case._replace(x=np.vstack([fitted, case.x[case.n :]]), n=len(fitted), spare=1)


def normal_beside_counts(random: Generator) -> Sample:
    n = random.integers(100, 300)
    measured = random.normal(random.uniform(15, 30), random.uniform(0.8, 2), n + HELD_OUT).round(1)
    x = np.where(random.random(n + HELD_OUT) < 0.25, random.poisson(random.uniform(1, 4), n + HELD_OUT), measured)
    return Sample(x[:, None], n, 1, spare=2, others=({"family": "poisson"},))


def exponential_beside_gamma(random: Generator) -> Sample:
    n = random.integers(200, 600)
    short, long = random.exponential(random.uniform(0.4, 1), n + HELD_OUT), random.gamma(5, 0.8, n + HELD_OUT)
    x = np.where(random.random(n + HELD_OUT) < 0.5, short, long)
    return Sample(x[:, None], n, 1, {"family": "exponential"}, spare=1, others=({"family": "gamma"},))


SEARCHES = {overlapping: 12, apart: 20, cores_in_halos: 14, four_families: 16}
SAMPLES = {
    few_rows: 30,
    long_tails: 30,
    many_columns: 10,
    tied: 30,
    fixed_variances: 40,
    poissons: 40,
    repeated_rows: 10,
    normal_beside_counts: 20,
    exponential_beside_gamma: 20,
}
"""How many cases of each kind."""
