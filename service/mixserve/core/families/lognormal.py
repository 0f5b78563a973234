"""The lognormal distribution: a normal on the log scale."""

import math

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.compile.declare import Real
from mixserve.core.compile.elementary import exp, log
from mixserve.core.compile.vector import minimum, where
from mixserve.core.components.family import Domain, Estimate, Parameter, Values, scipy_special
from mixserve.core.components.formulas import Formulas
from mixserve.core.components.scalar import ScalarFamily
from mixserve.core.components.shifted import add_shift
from mixserve.core.data.averages import Averages
from mixserve.core.data.support import POSITIVE_LINE
from mixserve.core.families import normal


def density(x: Real, *constants: Real) -> tuple[Real, ...]:
    log_x = log(x)
    log_density, *scores = normal.density(log_x, *constants)
    return log_density - log_x, *scores


@np.errstate(over="ignore")
def mean(p: Values) -> float:
    return float(np.exp(p["log_mean"] + p["log_variance"] / 2))


def mean_above(p: Values, x: Floats) -> Floats:
    z = (np.log(x) - p["log_mean"] - p["log_variance"]) / math.sqrt(p["log_variance"])
    return np.asarray(mean(p) * scipy_special().ndtr(-z))


def start(centre: Real, spread: Real, *_: Real) -> tuple[Real, ...]:
    median = where(centre > 0, centre, spread)
    return log(median), 2 * log(minimum(spread / median, 1.5))


def estimate(data: Averages) -> Estimate:
    centre, square = data.of_logs()
    log_mean, log_variance = centre + math.log(data.mean), square - centre * centre
    return {"log_mean": log_mean, "log_variance": log_variance}, -log_mean - normal.entropy(math.log(log_variance))


LOGNORMAL = ScalarFamily(
    name="lognormal",
    description="Positive amounts whose logarithm is normal, such as latencies and claims.",
    support="above 0",
    discrete=False,
    parameters=(
        Parameter("log_mean", Domain.REAL, "The mean of the natural logarithm.", 1.0),
        Parameter("log_variance", Domain.POSITIVE, "The variance of the natural logarithm.", 0.25, spreads=True),
    ),
    sample=lambda rng, p, n: rng.lognormal(p["log_mean"], math.sqrt(p["log_variance"]), n),
    mean=mean,
    estimate=estimate,
    bounds=lambda _: POSITIVE_LINE,
    mean_above=mean_above,
    formulas=Formulas(
        normal.constants,
        density,
        tails=lambda x, *constants: normal.tails(log(x), *constants),
        extent=lambda log_mean, log_variance: (exp(log_mean), exp(log_mean + 0.5 * log_variance)),
        information=normal.information,
        start=start,
        drift=lambda x, log_mean, *_: (x, 0.5 * x * (log(x) - log_mean)),
        maximize=normal.maximize,
    ),
)

_NEARLY_NORMAL = 2e-4
"""A log variance with a skewness of 0.04, so that a lower shift changes next to nothing."""
_LEAST_PRECISION = 0.15
"""Of the logarithm. With less, the density is a spike at the shift, which sits on the lowest value."""
add_shift(
    LOGNORMAL,
    slope=lambda x, log_mean, precision, _: -(1 + (log(x) - log_mean) * precision * precision) / x,
    is_regular=lambda _, precision, __: precision > _LEAST_PRECISION,
    log_mean={"spreads": True},
    log_variance={"example": 0.1, "floor": _NEARLY_NORMAL, "spreads": False},
)
