"""The gamma distribution."""

import math

import numpy as np

from mixserve.core.compile.declare import Real, kernel
from mixserve.core.compile.elementary import exp, log
from mixserve.core.compile.vector import maximum, where
from mixserve.core.components.family import Domain, Estimate, Parameter, scipy_special
from mixserve.core.components.formulas import Formulas
from mixserve.core.components.scalar import ScalarFamily
from mixserve.core.components.shifted import add_shift
from mixserve.core.components.special import digamma_gap, gamma_tails, log_peak, trigamma_gap
from mixserve.core.data.averages import Averages
from mixserve.core.data.support import POSITIVE_LINE

LEAST_SHAPE = 1e-6
"""Above a truncation the best shape can be 0. At this one the likelihood is as good, and tails keep their digits."""
_NEWTON_STEPS = 6
"""Enough for every digit, from a start that is never off by more than a factor of 2."""


def constants(log_shape: Real, log_rate: Real) -> tuple[Real, ...]:
    shape = exp(log_shape)
    return shape, exp(log_rate - log_shape), log_peak(shape) + log_rate, digamma_gap(shape)


def density(x: Real, shape: Real, inverse_mean: Real, log_height: Real, gap: Real) -> tuple[Real, ...]:
    ratio = maximum(x * inverse_mean, 5e-324)
    log_ratio = log(ratio)
    return log_height + shape * (log_ratio - (ratio - 1)) - log_ratio, shape * (log_ratio + gap), shape * (1 - ratio)


def information(log_shape: Real, _: Real) -> tuple[Real, ...]:
    shape = exp(log_shape)
    return shape + shape * shape * trigamma_gap(shape), -shape, shape


def start(centre: Real, spread: Real, log_shape: Real, log_rate: Real) -> tuple[Real, ...]:
    log_mean = log(where(centre > 0, centre, spread))
    free_shape = where(log_rate == log_rate, log_rate + log_mean, maximum(2 * (log_mean - log(spread)), -1.0))
    log_shape = where(log_shape == log_shape, log_shape, free_shape)
    return log_shape, log_shape - log_mean


@kernel
def _best_shape(log_gap: float) -> float:
    """At which digamma_gap is that. Its reciprocal is nearly linear in the shape, so Newton's steps are on that."""
    shape = 0.5 / log_gap
    for _ in range(_NEWTON_STEPS):
        gap = digamma_gap(shape)
        shape += gap * (gap / log_gap - 1) / trigamma_gap(shape)
    return shape


@kernel
def _mean_log_density(shape: float, log_gap: float) -> float:
    """Of values with a mean of 1."""
    found: float = log_peak(shape) + log(shape) - (shape - 1) * log_gap
    return found


def estimate(data: Averages) -> Estimate:
    shape = _best_shape(log_gap := -data.of_logs()[0])
    return {"shape": shape, "rate": shape / data.mean}, _mean_log_density(shape, log_gap) - math.log(data.mean)


GAMMA = ScalarFamily(
    name="gamma",
    description="Positive, skewed amounts. The mean is shape/rate.",
    support="above 0",
    discrete=False,
    parameters=(
        Parameter(
            "shape",
            Domain.POSITIVE,
            "1 is an exponential; larger is more symmetric.",
            2.0,
            ceiling=lambda _: 1e13,
            spreads=True,
            floor=LEAST_SHAPE,
        ),
        Parameter("rate", Domain.POSITIVE, "The inverse of the scale.", 0.5),
    ),
    sample=lambda rng, p, n: np.maximum(rng.gamma(p["shape"], 1 / p["rate"], n), 5e-324),
    mean=lambda p: p["shape"] / p["rate"],
    estimate=estimate,
    bounds=lambda _: POSITIVE_LINE,
    mean_above=lambda p, x: p["shape"] / p["rate"] * scipy_special().gammaincc(p["shape"] + 1, p["rate"] * x),
    formulas=Formulas(
        constants,
        density,
        tails=lambda x, shape, inverse_mean, *_: gamma_tails(shape, x * inverse_mean * shape),
        extent=lambda log_shape, log_rate: (exp(log_shape - log_rate), exp(0.5 * log_shape - log_rate)),
        information=information,
        start=start,
        drift=lambda x, *_: (None, -x),
    ),
)

_NEARLY_NORMAL = 2500.0
"""A shape with a skewness of 0.04, so that a lower shift changes next to nothing."""
add_shift(
    GAMMA,
    slope=lambda x, shape, inverse_mean, *_: (shape - 1) / x - shape * inverse_mean,
    is_regular=lambda shape, *_: shape > 1,
    shape={"example": 9.0, "ceiling": lambda _: _NEARLY_NORMAL, "stops_at_ceiling": True, "spreads": False},
    rate={"spreads": True},
)
