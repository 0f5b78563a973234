"""Averages of exact values on a line, which are all that some families' likelihoods depend on."""

from functools import partial

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.compile.declare import Doubles, kernel, long_kernel
from mixserve.core.compile.elementary import INF, NAN, log
from mixserve.core.compile.target import BLOCK
from mixserve.core.compile.vector import (
    largest,
    load_block,
    load_first,
    plus_products,
    running_maximum,
    splat,
    splat_block,
    total,
    where,
)
from mixserve.core.control import Workers

_TASK_VALUES = 1 << 18
"""Worth handing to a thread."""
_FAR_CENTRE = 8.0
"""In variances. Squares about a centre that is further from the mean lose a digit."""


@kernel
def _average_about(centre: float, values: Doubles, count: int, out: Doubles) -> bool:
    """Returns whether the centre was near enough to the mean."""
    below, above, sums, squares = splat(-INF), splat(-INF), splat(0.0), splat(0.0)
    for first in range(0, count, BLOCK):
        x = load_block(values, first) if count - first >= BLOCK else load_first(values + first, count - first, centre)
        below, above, offsets = running_maximum(below, -x), running_maximum(above, x), x - centre
        sums, squares = plus_products(sums, offsets, splat_block(1.0)), plus_products(squares, offsets, offsets)
    shift = total(sums) / count
    out[0], out[1] = -largest(below), largest(above)
    out[2], out[3] = centre + shift, total(squares) / count - shift * shift
    return not shift * shift > _FAR_CENTRE * out[3]


@long_kernel
def _average(values: Doubles, count: int, out: Doubles) -> None:
    if not _average_about(values[count >> 1], values, count, out):
        _average_about(out[2], values, count, out)


@long_kernel
def _sum_logs(values: Doubles, count: int, origin: float, scale: float, out: Doubles) -> None:
    sums, squares = splat(0.0), splat(0.0)
    for first in range(0, count, BLOCK):
        x = load_block(values, first) if count - first >= BLOCK else load_first(values + first, count - first, NAN)
        logs = log(where(x == x, (x - origin) * scale, 1.0))
        sums, squares = plus_products(sums, logs, splat_block(1.0)), plus_products(squares, logs, logs)
    out[0], out[1] = total(sums), total(squares)


def _log_sums(origin: float, scale: float, values: Floats) -> Floats:
    _sum_logs(values, len(values), origin, scale, sums := np.empty(2))
    return sums


class Averages:
    """Of contiguous values. If one is not finite, the mean and the variance are not either."""

    __slots__ = ("_values", "_workers", "highest", "lowest", "mean", "variance")

    def __init__(self, values: Floats, workers: Workers) -> None:
        self._values, self._workers = values, workers
        _average(values, len(values), found := np.empty(4))
        figures: list[float] = found.tolist()
        self.lowest, self.highest, self.mean, self.variance = figures

    def of_logs(self, origin: float = 0.0) -> tuple[float, float]:
        """The mean and the mean square of log((x − origin)/(mean − origin))."""
        values, count = self._values, len(self._values)
        pieces = [values[first : first + _TASK_VALUES] for first in range(0, count, _TASK_VALUES)]
        sums = self._workers.map(partial(_log_sums, origin, 1 / (self.mean - origin)), pieces)
        logs, squares = sum(sums[1:], sums[0]).tolist()
        return logs / count, squares / count
