"""The beta distribution."""

import math

import numpy as np

from mixserve.core import policy
from mixserve.core.compile.declare import Real
from mixserve.core.compile.elementary import exp, log, log1p
from mixserve.core.compile.vector import clip, maximum, minimum, sqrt, where
from mixserve.core.components.family import Domain, Parameter, Values, scipy_special
from mixserve.core.components.formulas import Formulas
from mixserve.core.components.scalar import ScalarFamily
from mixserve.core.components.special import digamma_gap, log_peak, trigamma_gap, wide_beta_tails
from mixserve.core.data.averages import WIDEST_LOG, Averages
from mixserve.core.data.support import Support


def constants(log_alpha: Real, log_beta: Real) -> tuple[Real, ...]:
    alpha, beta = exp(log_alpha), exp(log_beta)
    both = alpha + beta
    log_height = log_peak(alpha) + log_peak(beta) - log_peak(both) + log(both)
    gap = digamma_gap(both)
    return alpha, beta, both / alpha, both / beta, log_height, digamma_gap(alpha) - gap, digamma_gap(beta) - gap


def density(
    x: Real, alpha: Real, beta: Real, per_mean: Real, per_rest: Real, log_height: Real, alpha_gap: Real, beta_gap: Real
) -> tuple[Real, ...]:
    left, right = x * per_mean, (1 - x) * per_rest
    log_left, log_right = log(left), log(right)
    log_density = log_height + alpha * (log_left - (left - 1)) + beta * (log_right - (right - 1)) - log_left - log_right
    return log_density, alpha * (log_left + alpha_gap), beta * (log_right + beta_gap)


def extent(log_alpha: Real, log_beta: Real) -> tuple[Real, ...]:
    alpha, beta = exp(log_alpha), exp(log_beta)
    return alpha / (alpha + beta), sqrt(alpha * beta / (alpha + beta + 1)) / (alpha + beta)


def information(log_alpha: Real, log_beta: Real) -> tuple[Real, ...]:
    alpha, beta = exp(log_alpha), exp(log_beta)
    shared, gap = alpha * beta / (alpha + beta), trigamma_gap(alpha + beta)
    return (
        shared + alpha * alpha * (trigamma_gap(alpha) - gap),
        -shared - alpha * beta * gap,
        shared + beta * beta * (trigamma_gap(beta) - gap),
    )


def start(centre: Real, spread: Real, log_alpha: Real, log_beta: Real) -> tuple[Real, ...]:
    margin = minimum(0.1 * spread, 0.1)
    mean = clip(centre, margin, 1 - margin)
    log_mean, log_rest = log(mean), log1p(-mean)
    log_both = log(maximum(mean * (1 - mean) / (spread * spread) - 1, 0.5 / minimum(mean, 1 - mean)))
    log_both = where(
        log_alpha == log_alpha, log_alpha - log_mean, where(log_beta == log_beta, log_beta - log_rest, log_both)
    )
    return log_both + log_mean, log_both + log_rest


def mean(p: Values) -> float:
    return float(p["alpha"] / (p["alpha"] + p["beta"]))


def stand_ins(data: Averages) -> tuple[float, float] | None:
    """With the data's geometric means of x and of 1 − x."""
    product = data.mean**2 * math.exp(2 * (log_left := data.of_logs()[0]))
    rest = (1 - data.mean) ** 2 * math.exp(2 * data.of_logs(1.0)[0])
    middle = (1 + product - rest) / 2
    larger = middle + math.sqrt(max(middle * middle - product, 0.0))
    has_digits = min(middle, larger - middle, 1 - larger) > policy.LEAST_VARIATION and log_left > -WIDEST_LOG
    return (product / larger, larger) if has_digits else None


BETA = ScalarFamily(
    name="beta",
    description="Proportions. The mean is alpha/(alpha + beta).",
    support="between 0 and 1",
    discrete=False,
    parameters=(
        Parameter("alpha", Domain.POSITIVE, "Pulls the mass towards 1.", 2.0, ceiling=lambda _: 1e13, spreads=True),
        Parameter("beta", Domain.POSITIVE, "Pulls the mass towards 0.", 5.0, ceiling=lambda _: 1e13, spreads=True),
    ),
    sample=lambda rng, p, n: np.clip(rng.beta(p["alpha"], p["beta"], n), 5e-324, 1 - 2**-53),
    mean=mean,
    stand_ins=stand_ins,
    bounds=lambda _: Support(0.0, 1.0, closed=False),
    mean_above=lambda p, x: mean(p) * scipy_special().betaincc(p["alpha"] + 1, p["beta"], x),
    formulas=Formulas(
        constants,
        density,
        lambda x, alpha, beta, *_: wide_beta_tails(alpha, beta, x, 1 - x),
        extent,
        information,
        start,
    ),
)
