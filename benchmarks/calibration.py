"""How often 95% intervals hold the truth, and how often tests reject a true model at the 5% level. No timings.

Samples and true values come from SciPy.
"""

import argparse
import multiprocessing
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from benchmarks.calls import print_header, print_row
from mixserve.core import Control, Data, FitOptions, Workers, evaluate, fit_mixture, warm_up

N = 200
LEVELS = (0.1, 0.5, 0.99)
SURVIVAL = 0.05


class Blend:
    """A mixture of two of SciPy's distributions."""

    def __init__(self, weight, first, second):
        self.weight, self.first, self.second = weight, first, second

    def rvs(self, n, random_state):
        draws = (own.rvs(n, random_state=random_state) for own in (self.first, self.second))
        return np.where(random_state.random(n) < self.weight, *draws)

    def cdf(self, x):
        return self.weight * self.first.cdf(x) + (1 - self.weight) * self.second.cdf(x)

    def ppf(self, p):
        return optimize.brentq(lambda x: self.cdf(x) - p, self.first.ppf(p) - 1e-9, self.second.ppf(p) + 1e-9)

    def threshold(self):
        def lead(x):
            return self.weight * self.first.pdf(x) - (1 - self.weight) * self.second.pdf(x)

        return optimize.brentq(lead, self.first.median(), self.second.median())


def exact(x, _):
    return Data(np.asarray(x, float))


def censored(x, rng):
    """Each unit is watched for a time of its own."""
    stop = rng.uniform(0, 20, len(x))
    return Data(lower=np.minimum(x, stop), upper=np.where(x < stop, x, np.nan))


def below_limits(x, rng):
    """Three instruments, each with its limit of detection."""
    limit = rng.choice([2.0, 4.0, 6.0], len(x))
    return Data(lower=np.where(x > limit, x, np.nan), upper=np.maximum(x, limit))


def inspected(x, rng):
    """Each unit has six visits at times of its own."""
    visits = np.c_[np.full(len(x), -np.inf), rng.uniform(1, 5, (len(x), 6)).cumsum(axis=1), np.full(len(x), np.inf)]
    rows, after = np.arange(len(x)), (visits < x[:, None]).sum(axis=1)
    return Data(lower=visits[rows, after - 1], upper=visits[rows, after])


def seen_once(x, rng):
    visit = rng.uniform(0, 20, len(x))
    return Data(lower=np.where(x > visit, visit, np.nan), upper=np.where(x > visit, np.nan, visit))


def rounded(x, _):
    return Data(np.rint(2 * x) / 2)


class Case(NamedTuple):
    law: object
    asked: list
    parameters: dict | None = None
    """The first component's."""
    record: Callable = exact


def one(family, law, record=exact, given=None, **parameters):
    return Case(law, [{"family": family, **(given or {})}], parameters, record)


def two(family):
    return [{"family": family, "count": 2}]


LIFE, BELL, SHIFT = stats.weibull_min(2, 0, 10), stats.norm(), {"shift": "estimate"}
GROUPS = Blend(0.7, BELL, stats.norm(4))
PLANE = stats.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]])
INTERVALS = {
    "normal": one("normal", BELL, mean=0, variance=1),
    "gamma": one("gamma", stats.gamma(2), shape=2, rate=1),
    "lognormal": one("lognormal", stats.lognorm(1), log_mean=0, log_variance=1),
    "weibull, 44% censored": one("weibull", LIFE, censored, shape=2, scale=10),
    "student_t": one("student_t", stats.t(4), location=0, scale=1, df=4),
    "gumbel": one("gumbel", stats.gumbel_r(), location=0, scale=1),
    "loglogistic": one("loglogistic", stats.fisk(3), shape=3, scale=1),
    "generalized_extreme_value": one(
        "generalized_extreme_value", stats.genextreme(-0.2), location=0, scale=1, shape=0.2
    ),
    "generalized_pareto": one("generalized_pareto", stats.genpareto(0.3), scale=1, shape=0.3),
    "skew_normal": one("skew_normal", stats.skewnorm(4), location=0, scale=1, shape=4),
    "weibull, shift estimated": one("weibull", stats.weibull_min(2.5, 5), given=SHIFT, shape=2.5, scale=1, shift=5),
    "gamma, shift estimated": one("gamma", stats.gamma(4, 5), given=SHIFT, shape=4, rate=1, shift=5),
    "lognormal, shift estimated": one("lognormal", stats.lognorm(0.5, 5), given=SHIFT, log_mean=0, shift=5),
    "negative_binomial": one("negative_binomial", stats.nbinom(3, 0.03), mean=97, size=3),
    "beta_binomial": one("beta_binomial", stats.betabinom(400, 2, 5), given={"trials": 400}, alpha=2, beta=5),
    "two normals, 4 sd apart": Case(GROUPS, two("normal"), {"weight": 0.7, "mean": 0, "variance": 1}),
    "two normals, even, 8 sd apart": Case(Blend(0.5, BELL, stats.norm(8)), two("normal"), {"weight": 0.5, "mean": 0}),
    "two lognormals": Case(
        Blend(0.6, stats.lognorm(0.4), stats.lognorm(0.5, 0, 8)), two("lognormal"), {"weight": 0.6, "log_mean": 0}
    ),
}
STORED = {
    "components": [
        {"family": "normal", "weight": 0.7, "mean": 0, "variance": 1},
        {"family": "normal", "weight": 0.3, "mean": 4, "variance": 1},
    ]
}
TESTS = {
    ("goodness_of_fit", "two normals"): Case(GROUPS, two("normal")),
    ("goodness_of_fit", "generalized_pareto"): INTERVALS["generalized_pareto"],
    ("goodness_of_fit", "weibull, censored at random"): one("weibull", LIFE, censored),
    ("goodness_of_fit", "weibull, three detection limits"): one("weibull", LIFE, below_limits),
    ("goodness_of_fit", "weibull, between visits"): one("weibull", LIFE, inspected),
    ("goodness_of_fit", "weibull, one visit each"): one("weibull", LIFE, seen_once),
    ("goodness_of_fit", "rows of 2, rounded to 0.5"): one("normal", PLANE, rounded),
    ("count_test", "2 normals against 1"): Case(BELL, two("normal")),
    ("count_test", "2 normals against 1, rows of 4"): Case(stats.multivariate_normal(np.zeros(4)), two("normal")),
    ("count_test", "2 normals against 1, rows of 2 rounded to 0.5"): Case(PLANE, two("normal"), record=rounded),
    ("count_test", "2 Poissons against 1"): Case(stats.poisson(5), two("poisson")),
    ("drift", "two normals"): Case(GROUPS, []),
    ("drift", "two normals, rounded to 0.5"): Case(GROUPS, [], record=rounded),
}


def _sample(case: Case, seed: int) -> Data:
    rng = np.random.default_rng(seed)
    return case.record(case.law.rvs(N, random_state=rng), rng)


def _holds(interval, truth) -> float:
    """A missing interval is not counted. A missing end is no bound."""
    if interval is None:
        return np.nan
    return float((interval[0] is None or interval[0] <= truth) and (interval[1] is None or truth <= interval[1]))


def _covers(name: str, seed: int) -> list[float]:
    """For each quantile, the survival, the threshold, and then each parameter."""
    case = INTERVALS[name]
    law, far = case.law, float(case.law.ppf(1 - SURVIVAL))
    options = FitOptions(probabilities=LEVELS, at=[far], include=["standard_errors", "thresholds"])
    result = fit_mixture(_sample(case, seed), case.asked, options, Control(Workers(1)))
    hits = [_holds(own, law.ppf(level)) for own, level in zip(result["quantile_intervals"], LEVELS, strict=True)]
    hits += [_holds(result["survival_intervals"][0], 1 - law.cdf(far)), np.nan]
    if isinstance(law, Blend):
        rising = [own["interval"] for own in result["thresholds"] if own["between"] == [0, 1]]
        hits[-1] = _holds(rising[0], law.threshold()) if rising else 0.0
    return hits + [_holds(result["confidence_intervals"][0][key], value) for key, value in case.parameters.items()]


def _rejects(key: tuple[str, str], seed: int) -> bool:
    test, case, serial = key[0], TESTS[key], Control(Workers(1))
    if test == "drift":
        found = evaluate(STORED, _sample(case, seed), control=serial, include=["goodness_of_fit"], seed=seed)
        return found["goodness_of_fit"]["p_value"] <= 0.05
    return (
        fit_mixture(_sample(case, seed), case.asked, FitOptions(include=[test], seed=seed), serial)[test]["p_value"]
        <= 0.05
    )


def _percent(hits: np.ndarray) -> str:
    return "" if np.isnan(hits).all() else f"{100 * np.nanmean(hits):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--intervals", type=int, default=500, help="samples for each row of coverage")
    parser.add_argument("--tests", type=int, default=1000, help="samples for each row of false alarms")
    parser.add_argument("--only", default="", help="the rows whose name holds this text")
    arguments = parser.parse_args()
    warm_up()
    with multiprocessing.get_context("spawn").Pool() as pool:
        headings = [f"quantile {level}" for level in LEVELS]
        print_header("model", *headings, f"survival {SURVIVAL}", "threshold", "parameters")
        for name in (name for name in INTERVALS if arguments.only in name and arguments.intervals):
            hits = np.array(pool.starmap(_covers, [(name, seed) for seed in range(arguments.intervals)])).T
            first = len(LEVELS) + 2
            print_row(name, *map(_percent, hits[:first]), ", ".join(map(_percent, hits[first:])))
        print_header("test", "true model", "rejected, %")
        for key in (key for key in TESTS if arguments.only in " ".join(key) and arguments.tests):
            print_row(
                *key, _percent(np.array(pool.starmap(_rejects, [(key, seed) for seed in range(arguments.tests)])))
            )


if __name__ == "__main__":
    main()
