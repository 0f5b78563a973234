"""The normal distribution."""

import math

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.compile.declare import Real
from mixserve.core.compile.elementary import LOG_2PI, exp, log
from mixserve.core.compile.vector import maximum
from mixserve.core.components.family import Domain, Parameter, Values, scipy_special
from mixserve.core.components.formulas import Formulas
from mixserve.core.components.scalar import ScalarFamily
from mixserve.core.components.special import normal_tails


def constants(mean: Real, log_variance: Real) -> tuple[Real, ...]:
    return mean, exp(-0.5 * log_variance), -0.5 * (LOG_2PI + log_variance)


def density(x: Real, mean: Real, precision: Real, log_height: Real) -> tuple[Real, ...]:
    z = (x - mean) * precision
    half_square = 0.5 * z * z
    return log_height - half_square, z * precision, half_square - 0.5


def tails(x: Real, mean: Real, precision: Real, _: Real) -> tuple[Real, ...]:
    return normal_tails((x - mean) * precision)


def information(_: Real, log_variance: Real) -> tuple[Real, ...]:
    return exp(-log_variance), 0.0, 0.5


def maximize(mean: Real, log_variance: Real, mean_score: Real, variance_score: Real) -> tuple[Real, ...]:
    variance = exp(log_variance)
    shift, moment = mean_score * variance, maximum(1 + 2 * variance_score, 1e-14)
    # After a far jump the difference is rounding noise. The next step, centred better, mends it.
    return mean + shift, log_variance + log(maximum(moment - shift * mean_score, 1e-14 * moment))


def entropy(log_determinant: float, dimensions: int = 1) -> float:
    """It is minus the mean log density at the maximum."""
    return 0.5 * (dimensions * (LOG_2PI + 1) + log_determinant)


def mean_above(p: Values, x: Floats) -> Floats:
    sd = math.sqrt(p["variance"])
    z = (x - p["mean"]) / sd
    return np.asarray(p["mean"] * scipy_special().ndtr(-z) + sd * np.exp(-0.5 * (z * z + LOG_2PI)))


NORMAL = ScalarFamily(
    name="normal",
    description="The bell curve. With rows of several values it means multivariate_normal.",
    support="all numbers",
    discrete=False,
    parameters=(
        Parameter("mean", Domain.REAL, "The centre.", 5.0),
        Parameter("variance", Domain.POSITIVE, "The square of the standard deviation.", 1.0, spreads=True),
    ),
    sample=lambda rng, p, n: rng.normal(p["mean"], math.sqrt(p["variance"]), n),
    mean=lambda p: p["mean"],
    mean_above=mean_above,
    estimate=lambda data: ({"mean": data.mean, "variance": data.variance}, -entropy(math.log(data.variance))),
    covariance="variance",
    formulas=Formulas(
        constants,
        density,
        tails,
        extent=lambda mean, log_variance: (mean, exp(0.5 * log_variance)),
        information=information,
        start=lambda centre, spread, *_: (centre, 2 * log(spread)),
        drift=lambda x, mean, *_: (1.0, 0.5 * (x - mean)),
        maximize=maximize,
        has_cheap_scores=True,
    ),
)
