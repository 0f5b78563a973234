"""Special functions as formulas, arranged so that large parameters and far tails do not cancel.

A *tails* function returns the logs of the probabilities below and above a point.
"""

import math
from collections.abc import Callable
from functools import cache, reduce

from mixserve.core.compile.declare import Real, formula
from mixserve.core.compile.elementary import INF, LOG_2PI, NAN, log, log1p, log_complement, polynomial
from mixserve.core.compile.vector import absolute, iterate, maximum, minimum, seldom, sqrt, where

_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6]  # B2, B4, ...
_SHIFT = 10  # the asymptotic series below are exact to a double from here on
_MOST_TERMS = 2_000_000  # the middle of a binomial of 2⁵³ trials needs about half as many
_SETTLED = 1e-15
_TINY_SHAPE = 2e-3  # below it an upper tail, taken from 1, has too few digits for differences by the shape
_LOG_FACTORIAL = [
    -0.5772156649015329,
    math.pi**2 / 12,
    -1.2020569031595942 / 3,
    math.pi**4 / 360,
    -1.03692775514337 / 5,
]
"""The series of log Γ(1 + x)/x."""
_NEARLY_NORMAL = 1e6
_NEARLY_NORMAL_BETA = 1e8  # from here the fraction needs too many terms, and a corrected normal is good to 1e-8


@formula
def log_peak(x: Real) -> Real:
    """x·log x − x − log Γ(x + 1): the log of a Poisson's mass at its own rate."""
    small = x < _SHIFT
    y = where(small, x + _SHIFT, x)
    log_y = log(y)
    stirling = polynomial(1 / (y * y), [b / ((2 * i + 1) * (2 * i + 2)) for i, b in enumerate(_BERNOULLI)]) / y
    rising = math.prod(x + i for i in range(1, _SHIFT + 1))
    shifted_back = log(rising) + where(x > 0, x * log(x), 0.0) - y * log_y + _SHIFT
    return where(x == 0, 0.0, where(small, shifted_back, 0.0) - 0.5 * (LOG_2PI + log_y) - stirling)


@formula
def digamma_gap(x: Real) -> Real:
    """log x − ψ(x)."""
    small = x < _SHIFT
    y = where(small, x + _SHIFT, x)
    series = (0.5 + polynomial(1 / (y * y), [b / (2 * i + 2) for i, b in enumerate(_BERNOULLI)]) / y) / y
    return series + where(small, log(x / y) + sum(1 / (x + i) for i in range(_SHIFT)), 0.0)


@formula
def trigamma_gap(x: Real) -> Real:
    """ψ'(x) − 1/x."""
    small = x < _SHIFT
    y = where(small, x + _SHIFT, x)
    series = (0.5 + polynomial(1 / (y * y), _BERNOULLI) / y) / (y * y)
    return series + where(small, 1 / y - 1 / x + sum(1 / ((x + i) * (x + i)) for i in range(_SHIFT)), 0.0)


def deviance(count: Real, rate: Real) -> Real:
    """count·log(count / rate) − count + rate: how far a Poisson's log mass is below its peak."""
    ratio = rate / count
    return where(count > 0, count * (ratio - 1 - log(ratio)), rate)


def log_binomial(hits: Real, misses: Real, chance: Real, complement: Real) -> Real:
    """The log of the binomial mass, for counts that need not be whole."""
    trials = hits + misses
    peak = log_peak(hits) + log_peak(misses) - log_peak(trials)
    return peak - deviance(hits, trials * chance) - deviance(misses, trials * complement)


def both_tails(log_tail: Real, is_lower: Real) -> tuple[Real, Real]:
    other = log_complement(log_tail)
    return where(is_lower, log_tail, other), where(is_lower, other, log_tail)


@cache
def _mills_coefficients() -> list[float]:
    """Of (z + 4)·exp(z²/2)·P(Z > z), which is smooth in (z − 4)/(z + 4) over the whole half line."""
    import numpy as np

    def mills_ratio(z: float) -> float:
        if z < 2:
            return math.sqrt(math.pi / 2) * math.exp(z * z / 2) * math.erfc(z / math.sqrt(2))
        return 1 / reduce(lambda rest, n: z + n / rest, range(400, 0, -1), z)  # Laplace's continued fraction

    def scaled_tail(t: Real) -> Real:
        z = 4 * (1 + t) / (1 - t)
        return (z + 4) * np.vectorize(mills_ratio)(z) / math.sqrt(2 * math.pi)

    chebyshev = np.polynomial.chebyshev
    return [float(term) for term in chebyshev.cheb2poly(chebyshev.chebinterpolate(scaled_tail, 22))]


def normal_tails(z: Real) -> tuple[Real, Real]:
    inverse = 1 / (absolute(z) + 4)
    return both_tails(log(polynomial(1 - 8 * inverse, _mills_coefficients()) * inverse) - 0.5 * z * z, z < 0)


def _continued_fraction(first: Real, following: Callable[[Real], tuple[Real, Real]]) -> Real:
    """1/(first + a₁/(b₁ + a₂/(b₂ + …))) by Lentz's method; `following(n)` gives aₙ and bₙ."""

    def step(n: Real, value: Real, upper: Real, lower: Real) -> tuple[Real, ...]:
        a, b = following(n)
        lower, upper = 1 / (b + a * lower), b + a / upper
        return (absolute(lower * upper - 1) > _SETTLED) & (n < _MOST_TERMS), n + 1, value * lower * upper, upper, lower

    return iterate(step, [1.0, 1 / first, INF, 1 / first])[1]


def _log_nearly_all(shape: Real, x: Real, factor: Callable[[Real], Real]) -> Real:
    """log(x^shape / Γ(1 + shape) · (1 + shape·Σ cₙxⁿ/(shape + n))), where cₙ = cₙ₋₁·factor(n)/n.

    That is a lower tail at a tiny shape. Each part is as small as the shape, so the upper tail keeps its digits.
    """

    def add_term(n: Real, term: Real, series: Real) -> tuple[Real, ...]:
        term = term * x * factor(n) / n
        return absolute(term) > 0.01 * _SETTLED, n + 1, term, series + term / (shape + n)

    series = iterate(add_term, [1.0, 1 + 0 * x, 0.0])[2]
    return shape * (log(x) - polynomial(shape, _LOG_FACTORIAL)) + log1p(shape * series)


def gamma_tails(shape: Real, x: Real) -> tuple[Real, Real]:
    """Of a gamma with rate 1."""
    huge, is_lower = shape > _NEARLY_NORMAL, x < shape + 1
    near, far = where(is_lower & ~huge, x, 0.0), where(is_lower | huge, 1e100, minimum(x, 1e100))

    def add_term(n: Real, term: Real, series: Real) -> tuple[Real, ...]:
        term = term * near / (shape + n)
        return term > 0.1 * _SETTLED * series, n + 1, term, series + term

    series = iterate(add_term, [1.0, 1 + 0 * near, 1.0])[2]
    fraction = _continued_fraction(far + 1 - shape, lambda n: (n * (shape - n), far + 1 - shape + 2 * n))
    distance = deviance(shape, x)
    log_tail = log_peak(shape) - distance + log(where(is_lower, series, shape * fraction))
    is_tiny = is_lower & (shape < _TINY_SHAPE)
    log_tail = seldom(is_tiny, lambda: _log_nearly_all(shape, where(is_tiny, x, 0.0), lambda _: -1.0), log_tail)
    below, above = both_tails(log_tail, is_lower)

    # Both expansions need about √shape terms. Barndorff-Nielsen's r* is off by only shape^-1.5.
    root = where(x < shape, -1.0, 1.0) * sqrt(2 * maximum(distance, 0.0))
    # Near the centre the ratio is rounding noise, and its limit serves.
    is_central = absolute(root) < minimum(1e-8 * shape, 1e-3 * sqrt(shape))
    skew = where(is_central, 1 / (3 * sqrt(shape)), log((x - shape) / (sqrt(shape) * root)) / root)
    normal_below, normal_above = normal_tails(root + where(distance < INF, skew, 0.0))
    return where(huge, normal_below, below), where(huge, normal_above, above)


def beta_tails(alpha: Real, beta: Real, x: Real, complement: Real) -> tuple[Real, Real]:
    """By DiDonato and Morris's form of the continued fraction, which does not cancel when one parameter is huge."""
    is_lower = x * (beta + 1) < complement * (alpha + 1)
    a, b = where(is_lower, alpha, beta), where(is_lower, beta, alpha)
    near, far = where(is_lower, x, complement), where(is_lower, complement, x)
    distance = a * far - b * near + 1

    def following(n: Real) -> tuple[Real, Real]:
        inverse = 1 / (a + 2 * n - 1)
        shared = n * ((b - n) * near * inverse)
        numerator = (a + n - 1) * inverse * ((a + b + n - 1) * near) * shared
        return numerator, n + shared + (a + n) / (a + 2 * n + 1) * (distance + n * (1 + far))

    fraction = _continued_fraction(a / (a + 1) * distance, following)
    return both_tails(log_binomial(alpha, beta, x, complement) + log(fraction * (a / (a + b) * b)), is_lower)


def wide_beta_tails(alpha: Real, beta: Real, x: Real, complement: Real) -> tuple[Real, Real]:
    """`beta_tails`, also for a tiny alpha, and for huge parameters, where the deviance's signed root is normal."""
    huge, both = minimum(alpha, beta) + 0 * x > _NEARLY_NORMAL_BETA, alpha + beta
    below, above = beta_tails(alpha, beta, where(huge, NAN, x), complement)  # NaN ends the fraction at once

    def root() -> Real:
        distance = maximum(deviance(alpha, both * x) + deviance(beta, both * complement), 0.0)
        skew = (beta - alpha) / both / (3 * sqrt(alpha / both * beta))
        return where(x * beta < complement * alpha, -1.0, 1.0) * sqrt(2 * distance) + skew

    def nearly_all() -> Real:
        log_ratio = (
            log(beta) - digamma_gap(beta) + 0.5 * alpha * (trigamma_gap(beta + alpha / 3) + 1 / (beta + alpha / 3))
        )
        return _log_nearly_all(alpha, where(is_tiny, x, 0.0), lambda n: n - beta) + alpha * log_ratio

    is_tiny = (alpha < _TINY_SHAPE) & (x * (beta + 1) < complement) & (beta >= 1)
    below = seldom(is_tiny, nearly_all, seldom(huge, lambda: normal_tails(root())[0], below))
    return below, seldom(is_tiny, lambda: log_complement(below), seldom(huge, lambda: normal_tails(root())[1], above))
