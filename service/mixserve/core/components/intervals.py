"""A component's probability of intervals, and its scores there: rounded, binned, censored and truncated data.

Tails cancel in a narrow interval, so there the density is integrated instead. A wide one takes the difference of two
tails. Its scores come from the family's drift, and by central differences for a shape, which has none.
"""

import math

from mixserve.core.compile.declare import Doubles, Real, Struct, formula, kernel, struct
from mixserve.core.compile.elementary import INF, NAN, exp, log, log_complement
from mixserve.core.compile.linear import copy
from mixserve.core.compile.target import BLOCK, LANES
from mixserve.core.compile.vector import absolute, any_of, floor, load, maximum, minimum, splat, store, where
from mixserve.core.compile.workspace import array, initially, scratch
from mixserve.core.components.law import Law
from mixserve.core.data.block import Block

_NODE, _OUTER, _INNER = math.sqrt(0.15), 5 / 18, 8 / 18
"""Three-point Gauss-Legendre: the outer nodes, in widths from the middle, and the weights."""
_CLEARANCE, _MOST_TILT, _MOST_BEND = 5, 0.15, 0.002
"""It is exact to a double this many widths from the support's ends, where the log density tilts and bends so little."""


@formula
def between(below: Doubles, above: Doubles) -> Real:
    """The log probability of an interval, from whichever side keeps its digits."""
    from_below = load(below, LANES) < load(above, 0)
    outer = where(from_below, load(below, LANES), load(above, 0))
    inner = where(from_below, load(below, 0), load(above, LANES))
    return where(outer > -INF, outer + log_complement(inner - outer), -INF)


@struct
class Intervals(Struct):
    """Each private method takes one register of intervals, and the outputs from there on."""

    law: Law
    constants: Doubles
    low: float = initially(lambda role: role.support.low)
    high: float = initially(lambda role: role.support.high)
    """The ends of the support, at the present parameters."""
    cliff: Doubles = array(2)
    """As `Formulas.cliff` gives it; or zeros. It could hide between an interval's end and the nearest node."""
    constant_count: int = initially(lambda role: role.family.constant_count)
    has_scores: bool = initially(lambda role: bool(role.free_slots))
    skips_scores: bool
    """For this pass. Differences are most of its work."""
    shifted: Doubles = array(lambda role: 2 * len(role.family.estimated) * role.family.constant_count)
    """The constants a step up, and a step down, in each coordinate."""
    spans: Doubles = array(lambda role: len(role.family.estimated))
    moved: Doubles = scratch(lambda role: role.size)
    points: Doubles = scratch(3 * LANES)
    heights: Doubles = scratch(3 * LANES)
    slopes: Doubles = scratch(lambda role: len(role.family.estimated) * BLOCK)
    below: Doubles = scratch(2 * LANES)
    above: Doubles = scratch(2 * LANES)

    @kernel
    def prepare_differences(self, theta: Doubles, size: int, j: int, step: float) -> None:
        copy(theta, self.moved, size)
        for side in range(2):
            self.moved[j] = theta[j] + (1 - 2 * side) * step
            self.law.constants(self.moved, self.shifted + (2 * j + side) * self.constant_count)
        self.spans[j] = (theta[j] + step) - (theta[j] - step)

    @kernel
    def score(self, block: Block, log_weight: float, logs: Doubles, scores: Doubles) -> None:
        for i in range(0, block.count, LANES):
            if self.law.is_discrete:
                self._count(block.values + i, logs + i, scores + i)
            else:
                self._integrate(block.values + i, logs + i, scores + i)
            if any_of(load(logs, i) != load(logs, i)):
                self._subtract_tails(block.values + i, logs + i, scores + i)
            store(logs, i, load(logs, i) + log_weight)

    @kernel
    def _integrate(self, ends: Doubles, logs: Doubles, scores: Doubles) -> None:
        """Where quadrature cannot be trusted, the log is NaN."""
        law, lower, upper, width = self.law, load(ends, 0), load(ends, BLOCK), load(ends, 2 * BLOCK)
        clear = (lower - _CLEARANCE * width > self.low) & (upper + _CLEARANCE * width < self.high)
        if self.cliff[1] > 0:
            is_beside = maximum(lower - self.cliff[0], self.cliff[0] - upper) > _CLEARANCE * width
            clear = clear & (is_beside | (width < self.cliff[1]))
        store(logs, 0, splat(NAN))
        if not any_of(clear):
            return
        middle = 0.5 * (lower + upper)
        store(self.points, 0, middle - _NODE * width)
        store(self.points, LANES, middle)
        store(self.points, 2 * LANES, middle + _NODE * width)
        law.density(self.points, 3 * LANES, self.constants, 0.0, self.heights, self.slopes)
        centre = load(self.heights, LANES)
        left, right = load(self.heights, 0) - centre, load(self.heights, 2 * LANES) - centre
        smooth = clear & (absolute(right - left) < _MOST_TILT) & (absolute(right + left) < _MOST_BEND)
        left, right = exp(left) * _OUTER, exp(right) * _OUTER
        area = left + _INNER + right
        store(logs, 0, where(smooth, centre + log(area * width), NAN))
        for j in range(law.estimated):
            slopes = self.slopes + j * BLOCK
            slope = left * load(slopes, 0) + _INNER * load(slopes, LANES) + right * load(slopes, 2 * LANES)
            store(scores, j * BLOCK, slope / area)

    @kernel
    def _count(self, ends: Doubles, logs: Doubles, scores: Doubles) -> None:
        """Where an interval holds several atoms, the log is NaN."""
        law, lower, upper = self.law, load(ends, 0), load(ends, BLOCK)
        last = minimum(floor(upper), law.high) if law.is_whole else splat(law.high)
        holds = (last > lower) & (last <= upper) & (last >= law.low)
        store(logs, 0, splat(-INF))
        if any_of(holds):
            store(self.points, 0, last)
            law.density(self.points, LANES, self.constants, 0.0, logs, scores)
            several = last > maximum(floor(lower) + 1, law.low)
            store(logs, 0, where(holds, where(several, NAN, load(logs, 0)), -INF))

    @kernel
    def _log_mass(self, constants: Doubles) -> None:
        """Between the two registers of `points`. It goes to `below`."""
        self.law.tails(self.points, 2 * LANES, constants, self.below, self.above)
        store(self.below, 0, between(self.below, self.above))

    @kernel
    def _subtract_tails(self, ends: Doubles, logs: Doubles, scores: Doubles) -> None:
        """It fills the lanes where the log is NaN."""
        law, points, wide = self.law, self.points, load(logs, 0) != load(logs, 0)
        for side in range(2):
            store(points, side * LANES, floor(load(ends, side * BLOCK)) if law.is_whole else load(ends, side * BLOCK))
        self._log_mass(self.constants)
        log_mass, lower, upper = load(self.below, 0), splat(0.0), splat(0.0)
        store(logs, 0, where(wide, log_mass, load(logs, 0)))
        if self.skips_scores:
            return
        if law.has_drift:
            law.density(points, 2 * LANES, self.constants, 0.0, self.heights, self.slopes)
            law.drift(points, 2 * LANES, self.constants, self.slopes)
            lower = where(load(points, 0) > -INF, exp(load(self.heights, 0) - log_mass), 0.0)
            upper = where(load(points, LANES) < INF, exp(load(self.heights, LANES) - log_mass), 0.0)
        for j in range(law.estimated * self.has_scores):
            at_lower, at_upper = load(self.slopes, j * BLOCK), load(self.slopes, j * BLOCK + LANES)
            if law.has_drift and any_of((at_lower == at_lower) | (at_upper == at_upper)):
                slope = where(lower > 0, lower * at_lower, 0.0) - where(upper > 0, upper * at_upper, 0.0)
            else:
                self._log_mass(self.shifted + 2 * j * self.constant_count)
                up = load(self.below, 0)
                self._log_mass(self.shifted + (2 * j + 1) * self.constant_count)
                slope = (up - load(self.below, 0)) / self.spans[j]
            store(scores, j * BLOCK, where(wide, where(absolute(slope) < INF, slope, 0.0), load(scores, j * BLOCK)))
