"""Azzalini's skew normal distribution."""

import math
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.compile.declare import Real
from mixserve.core.compile.elementary import LOG_2PI, NAN, exp, log, log1p
from mixserve.core.compile.vector import absolute, clip, iterate, sqrt, where
from mixserve.core.components.family import Domain, Parameter, Values, scipy_special
from mixserve.core.components.formulas import Formulas
from mixserve.core.components.irregular import IrregularFamily
from mixserve.core.components.special import both_tails, normal_tails

_HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)
_LARGEST_SHAPE = 1e4
"""There it is a half normal, to within 0.01% of its probability."""
_NEARLY_HALF = 50.0
_FIRST_SHAPE = math.asinh(2)
"""A shape of 0 is always a stationary point, which no run crosses. So starts take turns on its two sides."""
_LEVEL_WITHIN, _BESIDE = 0.25, 0.7
"""In the shape's coordinate. A run that ends this near 0 may only have slowed down, and is repeated from both sides."""
_UNBENT, _FARTHEST_LEAN = 5.0, 12.0
"""In that coordinate: from where the mean and spread no longer move with it; and short of where tanh rounds to 1."""
_STEP, _FIRST_NODE = 0.2, -3.4
"""Of the trapezoid rule in `_log_light_tail`, which is then good to ten digits."""


class _Shape(Parameter):
    """Its coordinate is its asinh, since only its order of magnitude matters once it is large."""

    def coordinate(self, value: Any) -> Any:
        return math.asinh(value)

    def value(self, coordinate: float) -> float:
        return math.sinh(coordinate)


def _sinh_and_cosh(coordinate: Real) -> tuple[Real, Real]:
    rising, falling = exp(coordinate), exp(-coordinate)
    return 0.5 * (rising - falling), 0.5 * (rising + falling)


def constants(location: Real, log_scale: Real, coordinate: Real) -> tuple[Real, ...]:
    return location, exp(-log_scale), *_sinh_and_cosh(coordinate), math.log(2) - 0.5 * LOG_2PI - log_scale


def density(x: Real, location: Real, precision: Real, shape: Real, cosh: Real, log_height: Real) -> tuple[Real, ...]:
    z = (x - location) * precision
    slant = clip(shape * z, -1e140, 1e140)
    log_share = normal_tails(slant)[0]
    mills = where(slant < -1e4, -slant, exp(-0.5 * (slant * slant + LOG_2PI) - log_share))  # the logs cancel there
    pull = z - shape * mills
    return log_height - 0.5 * z * z + log_share, pull * precision, pull * z - 1, z * mills * cosh


def _log_light_tail(depth: Real, shape: Real) -> Real:
    """log P(Z < −depth) for a shape from 0 up: Owen's integral from the shape to infinity, in which nothing cancels."""
    half_square = 0.5 * depth * depth
    reach = 1 / (2 * half_square * shape + depth + 1 / (1 + shape))

    def add_node(rising: Real, area: Real) -> tuple[Real, ...]:
        falling = 1 / rising
        u = reach * rising * exp(-falling)
        term = u * (1 + falling) * exp(-half_square * u * (2 * shape + u)) / (1 + (shape + u) * (shape + u))
        return term > 1e-14 * area, rising * math.exp(_STEP), area + term

    area = iterate(add_node, [math.exp(_FIRST_NODE) + 0 * depth, 0.0])[1]
    return log(area * (_STEP / math.pi)) - half_square * (1 + shape * shape)


def tails(x: Real, location: Real, precision: Real, shape: Real, *_: Real) -> tuple[Real, ...]:
    z = clip((x - location) * precision, -1e50, 1e50)
    light = _log_light_tail(absolute(z), clip(absolute(shape), 0.0, 1e50))
    both = normal_tails(-absolute(z))[0] + math.log(2)  # the two tails at one depth add up to a normal's
    heavy = both + log1p(-clip(exp(light - both), 0.0, 0.5))
    return both_tails(where(where(z < 0, shape, -shape) > 0, light, heavy), z < 0)


def _standard_extent(coordinate: Real) -> tuple[Real, Real]:
    sinh, cosh = _sinh_and_cosh(coordinate)
    mean = _HALF_NORMAL_MEAN * sinh / cosh
    return mean, sqrt(1 - mean * mean)


def extent(location: Real, log_scale: Real, coordinate: Real) -> tuple[Real, ...]:
    mean, spread = _standard_extent(coordinate)
    return location + mean * exp(log_scale), spread * exp(log_scale)


def information(_: Real, log_scale: Real, coordinate: Real) -> tuple[Real, ...]:
    cosh = _sinh_and_cosh(coordinate)[1]
    return cosh * exp(-2 * log_scale), 0.0, 2.0, 0.0, 0.0, 0.6 / cosh


def start(centre: Real, spread: Real, _: Real, log_scale: Real, coordinate: Real) -> tuple[Real, ...]:
    mean, own_spread = _standard_extent(coordinate)
    log_scale = where(log_scale == log_scale, log_scale, log(spread / own_spread))
    return centre - mean * exp(log_scale), log_scale, coordinate


def beside_inflection(side: int, location: float, log_scale: float, coordinate: float) -> tuple[float, ...]:
    if abs(coordinate) > _LEVEL_WITHIN:
        return location, log_scale, coordinate
    other = side * _BESIDE
    by_mean = math.exp(log_scale) * _HALF_NORMAL_MEAN * (math.tanh(other) - math.tanh(coordinate))
    return location - by_mean, log_scale, other


def bend(start: Floats, _floor: Floats, _ceiling: Floats, step: Floats) -> Floats:
    """The ridge is nearly straight in the mean, the log spread and the skewness, which near 0 is the shape cubed."""
    if abs(start[2]) >= _UNBENT:
        return step
    scale, delta, unit = math.exp(start[1]), math.tanh(start[2]), _HALF_NORMAL_MEAN
    centre, by_delta = unit * delta, (1 - delta * delta) * step[2]
    lean = math.atanh(delta**3) + 3 * delta * delta * by_delta / (1 - delta**6)
    its_delta = float(np.cbrt(math.tanh(min(max(lean, -_FARTHEST_LEAN), _FARTHEST_LEAN))))
    by_spread = step[1] - centre * unit * by_delta / (1 - centre * centre)
    by_scale = by_spread + (math.log1p(-centre * centre) - math.log1p(-((unit * its_delta) ** 2))) / 2
    by_mean = step[0] + scale * (centre * step[1] + unit * by_delta)
    by_location = by_mean - scale * (np.exp(by_scale) * unit * its_delta - centre)
    return np.array([by_location, by_scale, math.atanh(its_delta) - start[2]])


def mean(p: Values) -> float:
    return float(p["location"] + p["scale"] * _HALF_NORMAL_MEAN * p["shape"] / math.hypot(1, p["shape"]))


def mean_above(p: Values, x: Floats) -> Floats:
    z, cdf, cosh = (x - p["location"]) / p["scale"], scipy_special().ndtr, math.hypot(1, p["shape"])
    standard = _HALF_NORMAL_MEAN * (np.exp(-0.5 * z * z) * cdf(p["shape"] * z) + p["shape"] / cosh * cdf(-cosh * z))
    return np.asarray(p["location"] * SKEW_NORMAL.survival(p, x) + p["scale"] * standard)


def sample(rng: np.random.Generator, p: Values, n: int) -> Floats:
    folded, plain = np.abs(rng.normal(size=n)), rng.normal(size=n)
    return np.asarray(p["location"] + p["scale"] * ((p["shape"] * folded + plain) / math.hypot(1, p["shape"])))


SKEW_NORMAL: IrregularFamily = IrregularFamily(
    name="skew_normal",
    description="A bell that leans to one side. A shape of 0 is a normal.",
    support="all numbers",
    discrete=False,
    parameters=(
        Parameter("location", Domain.REAL, "Where the steep side is.", 1.0),
        Parameter("scale", Domain.POSITIVE, "The width.", 2.0, spreads=True),
        _Shape(
            "shape",
            Domain.REAL,
            "Above 0 the long tail is on the right.",
            2.0,
            ceiling=lambda _: _LARGEST_SHAPE,
            floor=-_LARGEST_SHAPE,
            stops_at_ceiling=True,
        ),
    ),
    sample=sample,
    mean=mean,
    mean_above=mean_above,
    plateau=("shape", _NEARLY_HALF),
    beside_inflection=beside_inflection,
    bend=bend,
    formulas=Formulas(
        constants,
        density,
        tails,
        extent,
        information,
        start,
        drift=lambda x, location, *_: (1.0, x - location, None),
        cliff=lambda location, precision, _, cosh, __: (location, 1 / (precision * cosh)),
        adapt=lambda _lowest, _highest, side, *_: (NAN, NAN, side * _FIRST_SHAPE),
    ),
)
