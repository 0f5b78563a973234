"""What a family of distributions provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats

Values = Mapping[str, Any]
"""Parameter values by name."""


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
    name: str
    domain: Domain
    description: str
    example: Any
    given: bool = False
    """Stated by the caller, and never estimated."""
    default: float | str | None = None
    """For a given parameter: a number; or "minimum" or "maximum" of the data, in a fit; or None if it is required."""


@dataclass(frozen=True)
class Family:
    name: str
    description: str
    support: str
    discrete: bool
    parameters: tuple[Parameter, ...]
    sample: Callable[[np.random.Generator, Values, int], Floats]
