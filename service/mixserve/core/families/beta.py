"""The beta distribution."""

import math

import numpy as np

from mixserve.core import policy
from mixserve.core.compile.declare import Doubles, Real, formula, kernel
from mixserve.core.compile.elementary import NAN, exp, log, log1p
from mixserve.core.compile.vector import absolute, clip, maximum, minimum, sqrt, where
from mixserve.core.components.family import Domain, Estimate, Parameter, Values, scipy_special
from mixserve.core.components.formulas import Formulas
from mixserve.core.components.scalar import ScalarFamily
from mixserve.core.components.special import digamma_gap, log_peak, trigamma_gap, wide_beta_tails
from mixserve.core.data.averages import Averages
from mixserve.core.data.support import Support

_NEWTON_STEPS, _SETTLED = 50, 1e-8
"""At most; and a step after which the next would change no digit."""


@formula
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


@formula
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


@kernel
def _climb(centre: float, log_left: float, log_right: float, theta: Doubles) -> float:
    """By Newton's steps, given the mean logs of x/centre and (1 − x)/(1 − centre). Returns the mean log density."""
    for _ in range(_NEWTON_STEPS):
        alpha, beta, per_mean, per_rest, log_height, alpha_gap, beta_gap = constants(theta[0], theta[1])
        left, right = log_left + log(centre * per_mean), log_right + log((1 - centre) * per_rest)
        by_alpha, by_beta = alpha * (left + alpha_gap), beta * (right + beta_gap)
        first, both, second = information(theta[0], theta[1])
        scale = 1 / (first * second - both * both)
        step, other_step = (second * by_alpha - both * by_beta) * scale, (first * by_beta - both * by_alpha) * scale
        length = maximum(absolute(step), absolute(other_step))
        theta[0], theta[1] = theta[0] + step / maximum(length, 1.0), theta[1] + other_step / maximum(length, 1.0)
        if length < _SETTLED:
            height: float = log_height + (alpha - 1) * left + (beta - 1) * right
            return height
    return NAN


def estimate(data: Averages) -> Estimate | None:
    if not policy.LEAST_VARIATION < data.mean < 1 - policy.LEAST_VARIATION:
        return None
    both = max(data.mean * (1 - data.mean) / data.variance - 1, policy.LEAST_VARIATION)
    theta = np.log([both * data.mean, both * (1 - data.mean)])
    height = _climb(data.mean, data.of_logs()[0], data.of_logs(1.0)[0], theta)
    return {"alpha": math.exp(theta[0]), "beta": math.exp(theta[1])}, height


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
    estimate=estimate,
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
