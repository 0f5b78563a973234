"""What a family of distributions provides."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from mixserve.core.arrays import Booleans, Floats
from mixserve.core.jit.declare import Real
from mixserve.core.lazy import lazy

Values = Mapping[str, Any]
"""Parameter values by name."""
Formula = Callable[..., tuple[Real, ...]]

MOST_PARAMETERS = 3
"""Of a family in one dimension."""


class Domain(Enum):
    """The values that a parameter may take. Each is worded to follow "must be"."""

    REAL = "a number"
    POSITIVE = "above 0"
    NON_NEGATIVE = "0 or above"
    PROBABILITY = "from 0 to 1"
    COUNT = "a whole number, 1 or above"
    VECTOR = "a list of d numbers"
    MATRIX = "a symmetric, positive definite d×d matrix"


@dataclass(frozen=True)
class Parameter:
    """Formulas see its *coordinate*: the log of a positive parameter, the logit of a probability, else the value."""

    name: str
    domain: Domain
    description: str
    example: Any
    given: bool = False
    """Stated by the caller, and never estimated."""
    default: float | str | None = None
    """For a given parameter: a number; or "minimum" or "maximum" of the data, in a fit; or None if it is required."""
    ceiling: Callable[[float], float] | None = None
    """The largest estimate, from the largest value in the data."""
    limit: str | None = None
    """The family that this one becomes as the parameter grows without bound."""
    spreads: bool = False
    """Whether estimating it lets a component shrink onto a point."""

    @lazy
    def is_logarithmic(self) -> bool:
        return self.domain in (Domain.POSITIVE, Domain.NON_NEGATIVE, Domain.PROBABILITY)

    def coordinate(self, value: float) -> float:
        if not self.is_logarithmic:
            return float(value)
        if self.domain is Domain.PROBABILITY and value > 0:
            return math.inf if value == 1 else math.log(value) - math.log1p(-value)
        return math.log(value) if value > 0 else -math.inf

    def value(self, coordinate: float) -> float:
        if not self.is_logarithmic:
            return coordinate
        odds = math.exp(min(coordinate, 700))
        return odds / (1 + odds) if self.domain is Domain.PROBABILITY else odds


class Support(NamedTuple):
    low: float
    high: float
    closed: bool = True
    """Whether the ends themselves can occur."""
    whole: bool = False
    """Whether only whole numbers can."""

    def describe(self) -> str:
        if self.low == self.high:
            return f"{self.low:g}"
        start, stop = ("from", "to") if self.closed else ("above", "and below")
        end = f" {stop} {self.high:g}" if self.high < math.inf else " up" * self.closed
        return f"{'whole numbers' if self.whole else 'values'} {start} {self.low:g}{end}"

    def holds(self, x: Floats) -> Booleans:
        inside = (x >= self.low) & (x <= self.high) if self.closed else (x > self.low) & (x < self.high)
        return inside & (x == np.floor(x)) if self.whole else inside

    def meets(self, lower: Floats, upper: Floats) -> Booleans:
        """Whether each `(lower, upper]` has some probability."""
        if self.whole:
            return np.asarray(np.maximum(np.floor(lower) + 1, self.low) <= np.minimum(upper, self.high))
        return (lower < self.high) & (upper >= self.low if self.low == self.high else upper > self.low)


REAL_LINE = Support(-math.inf, math.inf)
POSITIVE_LINE = Support(0.0, math.inf, closed=False)
COUNTS = Support(0.0, math.inf, whole=True)


@dataclass(frozen=True)
class Formulas:
    """A family in one dimension. Each formula takes the parameters' coordinates, in order, unless it says otherwise."""

    constants: Formula
    """Whatever `density` and `tails` would otherwise work out for every value."""
    density: Formula
    """(x, *constants) → the log density, then its derivative by each estimated coordinate. x is in the support."""
    tails: Formula
    """(x, *constants) → log P(X ≤ x), log P(X > x). x is in the support, below its upper end."""
    extent: Formula
    """A typical value, and a typical distance from it."""
    information: Formula
    """The Fisher information's lower triangle, by rows. It only guides steps, so it may be rough."""
    start: Formula
    """(centre, spread, *coordinates) → a component of about that extent. The coordinates to choose come as NaN."""
    drift: Callable[..., tuple[Real | None, ...]] | None = None
    """(x, *constants) → for each estimated coordinate, the fall of the cdf per unit of it, over the density.

    For a location or a scale that is how fast x itself moves. Where it is None, intervals take differences.
    """
    maximize: Formula | None = None
    """(*coordinates, *mean scores) → the M-step, where it has a closed form. A fixed coordinate's score is 0."""


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    description: str
    support: str
    discrete: bool
    parameters: tuple[Parameter, ...]
    """The estimated ones first."""
    sample: Callable[[np.random.Generator, Values, int], Floats]
    mean: Callable[[Values], float]
    """What components are sorted by."""
    mean_above: Callable[[Values, Floats], Floats] | None
    """E[X; X > x], for x in the closed support. None only for the multivariate normal."""
    bounds: Callable[[Values], Support] = lambda _: REAL_LINE
    """The support, from the given parameters."""
    formulas: Formulas | None = None
    """None for the multivariate normal, whose kernels loop over dimensions."""

    @lazy
    def estimated(self) -> tuple[Parameter, ...]:
        return tuple(parameter for parameter in self.parameters if not parameter.given)

    def __reduce__(self) -> tuple[Any, ...]:
        return _registered, (self.name,)


def _registered(name: str) -> Family:
    from mixserve.core.families import FAMILIES

    return FAMILIES[name]


def scipy_special() -> Any:
    """Imported late: only tail means and tests of fit need it, and it is slow to load."""
    import scipy.special

    return scipy.special
