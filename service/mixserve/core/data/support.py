"""The values that a component can produce."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixserve.core.arrays import Booleans, Floats


def describe_row(row: Sequence[float]) -> str:
    return f"({', '.join(f'{x:.6g}' for x in row[:6])}{', …' * (len(row) > 6)})"


class Support(NamedTuple):
    low: float
    high: float
    closed: bool = True
    """Whether the ends themselves can occur."""
    whole: bool = False
    """Whether only whole numbers can."""
    box: tuple[tuple[float, float], ...] = ()
    """For rows: each column's ends, if it has any."""

    @classmethod
    def of_rows(cls, low: list[float], high: list[float]) -> "Support":
        return cls(-math.inf, math.inf, box=tuple(zip(low, high, strict=True)))

    @property
    def is_infinity(self) -> bool:
        """Whether it lies beyond every value, as the time of an event that never comes does."""
        return self.low == math.inf

    def describe(self) -> str:
        if self.box:
            low, high = map(describe_row, zip(*self.box, strict=True))
            return low if low == high else f"rows from {low} to {high}"
        if self.is_infinity:
            return "values that are censored from above"
        if self.low == self.high:
            return f"{self.low:g}"
        start, stop = ("from", "to") if self.closed else ("above", "and below")
        end = f" {stop} {self.high:g}" if self.high < math.inf else " up" * self.closed
        return f"{'whole numbers' if self.whole else 'values'} {start} {self.low:g}{end}"

    def holds_value(self, x: Any) -> Any:
        """Whether it lies between the ends."""
        return (x >= self.low) & (x <= self.high) if self.closed else (x > self.low) & (x < self.high)

    def holds(self, x: Floats) -> Booleans:
        """For values; or for rows, given as columns, by the cells that they have."""
        if x.ndim > 1:
            inside = np.ones(x.shape[1], bool)
            for column, (low, high) in zip(x, self.box, strict=False):
                inside &= ~((column < low) | (column > high))
            return inside
        return np.asarray(self.holds_value(x) & (x == np.floor(x)) if self.whole else self.holds_value(x))

    def meets(self, lower: Floats, upper: Floats) -> Booleans:
        """Whether each `(lower, upper]` has some probability."""
        if self.whole:
            return np.asarray(np.maximum(np.floor(lower) + 1, self.low) <= np.minimum(upper, self.high))
        return (lower < self.high) & (upper >= self.low if self.low == self.high else upper > self.low)


EVERYWHERE = Support(-math.inf, math.inf)
POSITIVE_LINE = Support(0.0, math.inf, closed=False)
COUNTS = Support(0.0, math.inf, whole=True)
