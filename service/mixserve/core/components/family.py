"""What a family of distributions declares."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.data.averages import Averages
from mixserve.core.data.support import EVERYWHERE, Support
from mixserve.core.lazy import lazy

Values = Mapping[str, Any]
"""Parameter values by name."""
Estimate = tuple[Values, float]
"""With the mean log density there."""

LOWEST, HIGHEST = -500.0, 560.0
"""The range of a coordinate that is a logarithm. The lowest stands for 0."""
BEYOND_EXP = 720.0
"""A finite coordinate that stands for a given probability or rate of exactly 0."""
REGISTERED: dict[str, "Family"] = {}


class Domain(Enum):
    """The values that a parameter may take. Each is worded to follow "must be"."""

    REAL = "a number"
    POSITIVE = "above 0"
    NON_NEGATIVE = "0 or above"
    PROBABILITY = "from 0 to 1"
    COUNT = "a whole number, 1 or above"
    VECTOR = "a list of d numbers"
    POSITIVE_VECTOR = "a list of d numbers above 0"
    SHARES = "a probability for each level, which sum to 1"
    MATRIX = "a symmetric, positive definite d×d matrix"


@dataclass(frozen=True, eq=False)
class Parameter:
    """Kernels see its *coordinate*: the log of a positive parameter, the logit of a probability, else the value."""

    name: str
    domain: Domain
    description: str
    example: Any
    given: bool = False
    """Stated by the caller, and never estimated."""
    default: float | str | None = None
    """For a given parameter: a number; or "minimum" or "maximum" of the data, in a fit; or None if it is required."""
    ceiling: Callable[[float], float] | None = None
    """The largest estimate, from the largest value in the data. For a given parameter, the largest that is taken."""
    limit: str | None = None
    """The family that this one becomes as the parameter grows without bound."""
    spreads: bool = False
    """Whether estimating it lets a component shrink onto a point."""
    lowest: float = LOWEST
    """The lowest coordinate of an estimate that is a logarithm."""
    floor: float | None = None
    """The least estimate. One that reaches it is reported as a maximum on the boundary."""
    stops_at_ceiling: bool = False
    """Whether that goes for the ceiling too."""

    @lazy
    def has_stop(self) -> bool:
        return self.floor is not None or self.stops_at_ceiling

    @lazy
    def rank(self) -> int:
        """0 for a number, 1 for a list and 2 for a matrix."""
        return {Domain.VECTOR: 1, Domain.POSITIVE_VECTOR: 1, Domain.SHARES: 1, Domain.MATRIX: 2}.get(self.domain, 0)

    @lazy
    def is_logarithmic(self) -> bool:
        return self.domain not in (Domain.REAL, Domain.COUNT, Domain.VECTOR, Domain.MATRIX)

    def coordinate(self, value: Any) -> Any:
        if not self.is_logarithmic:
            return value
        if self.rank:
            return np.log(value)
        if self.domain is Domain.PROBABILITY and value > 0:
            return BEYOND_EXP if value == 1 else math.log(value) - math.log1p(-value)
        return math.log(value) if value > 0 else -BEYOND_EXP

    def value(self, coordinate: float) -> float:
        if not self.is_logarithmic:
            return coordinate
        if coordinate <= LOWEST and self.domain in (Domain.NON_NEGATIVE, Domain.PROBABILITY):
            return 0.0
        odds = math.exp(min(coordinate, 700))
        return odds / (1 + odds) if self.domain is Domain.PROBABILITY else odds


WEIGHT = Parameter(
    "weight", Domain.NON_NEGATIVE, "Among several components, each has its share, and they sum to 1.", 1.0
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Family:
    """Making one registers it."""

    name: str
    description: str
    support: str
    discrete: bool
    parameters: tuple[Parameter, ...]
    """The estimated ones first."""
    component: Any
    """Its subclass of `Component`."""
    sample: Callable[[np.random.Generator, Values, int], Floats]
    mean: Callable[[Values], Any]
    """What components are sorted by, and what a message calls their place."""
    bounds: Callable[[Values], Support] = lambda _: EVERYWHERE
    """The support, from the given parameters."""
    covariance: str | None = None
    """The parameter that `covariance_type` constrains."""
    estimate: Callable[[Averages], Estimate | None] | None = None
    """If a lone component's likelihood depends only on these: its maximum, where their digits allow."""
    has_local_optima: bool = False
    """Whether a single component's likelihood can have several."""
    distance: Callable[[Values, Values], float] | None = None
    """Between two components, where their parameters are not on the scale of the data."""
    has_moving_ends: bool = False
    """Whether estimated parameters narrow the support within `bounds`."""
    no_maximum: str = ""
    """If its likelihood can rise without bound other than by shrinking: the cause and the mend."""
    needs_profile: bool = False
    """Whether its parameters' intervals come from the profile likelihood, since symmetric ones would not cover."""
    optional: dict[str, tuple["Family", "Family"]] = field(default_factory=dict)
    """For a parameter that a model need not have: the variants of this family that are given it, and estimate it."""
    variant: str = ""
    """What tells such a variant from the family whose name it has."""

    def __post_init__(self) -> None:
        if self.parameters[: len(self.estimated)] != self.estimated:
            raise TypeError(f"The family {self.name} must list its estimated parameters first.")
        REGISTERED[self.key] = self

    @property
    def key(self) -> str:
        return f"{self.name}.{self.variant}" if self.variant else self.name

    @lazy
    def estimated(self) -> tuple[Parameter, ...]:
        return tuple(parameter for parameter in self.parameters if not parameter.given)

    def nest(self, values: Values) -> dict[str, Any]:
        """Figures about its parameters, in the shape that these have in JSON."""
        return dict(values)

    def write(self, values: Values) -> dict[str, Any]:
        """A component's own values, as in JSON."""
        return self.nest(values)

    def __reduce__(self) -> tuple[Any, ...]:
        return _registered, (self.key,)


@dataclass(frozen=True, eq=False, kw_only=True)
class RowFamily(Family):
    """A family of rows of d values."""

    marginal: Callable[[Values, int], dict[str, Any]]
    """The distribution of one column: a `family` of one dimension, and its parameters."""
    stands_for: str | None = None
    """The family of one dimension whose name means this one on rows."""
    distance_cdf: Callable[[Values, int, Floats], Floats] | None = None
    """If its contours are ellipsoids: the cdf of the squared Mahalanobis distance, in that many dimensions."""


def _registered(name: str) -> Family:
    return REGISTERED[name]


def scipy_special() -> Any:
    """Imported late: only tail means, tests of fit and some plots need it, and it is slow to load."""
    import scipy.special

    return scipy.special
