"""The component of a family whose likelihood is far from a parabola, as it is where the support moves.

Such a family's Fisher information may be infinite or singular, so steps are guided by the data's own: the mean of the
products of the scores. And its likelihood may have no bound, as an end of the support closes on an observation. A run
that goes that way counts as a collapse, so the search prefers any regular maximum.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from mixserve.core.arrays import Floats
from mixserve.core.compile.declare import Doubles, Real, kernel, struct
from mixserve.core.compile.elementary import INF
from mixserve.core.compile.linear import copy, triangle_size
from mixserve.core.compile.target import BLOCK, LANES
from mixserve.core.compile.vector import absolute, add_up, clip, load, maximum, minimum, splat, sqrt, store, where
from mixserve.core.compile.workspace import array
from mixserve.core.components.component import Role
from mixserve.core.components.formulas import Formulas
from mixserve.core.components.scalar import Scalar, ScalarFamily
from mixserve.core.data.block import INTERVALS, Block

_LARGEST_SCORE = 1e120
"""Products of two, and their sums, stay finite."""
_ROUGH_SHARE = 1e-9
"""Of the family's rough information, added so that the data's own can be inverted. More would slow it on a ridge."""
_CLOSING = 1e-7
"""In spreads. An end this near an observation, at a shape whose density does not vanish there, never draws back."""
_TOUCHING = 1e-14
"""Relative. At any shape, an end this near an observation has run out of digits."""
_RUNAWAY_PULL = 1e4
"""A mean score of so many units comes only from an observation that an end is closing on."""
_SWAMPING_PULL = 1e8
"""One of so many comes from an observation far out in a steep tail. Its square would shrink the steps to nothing."""
_BROAD, _NEAR_END, _OWN_REACH = 0.25, 5.0, 3.0
"""A start with this share of the data's variance, or this many spreads from their end, must hold that end. Any other is
one cluster's, and holds so many spreads on each side."""


@struct
class Irregular(Scalar):
    """Its statistics are the scores, and then the triangle of their products."""

    ends: Doubles = array(3)
    """As `Formulas.ends` gives them."""
    hints: Doubles = array(5)
    other_constants: Doubles = array(lambda role: role.family.constant_count)

    @classmethod
    def count_statistics(cls, role: Role) -> int:
        return (estimated := len(role.family.estimated)) + triangle_size(estimated, True)

    @kernel
    def prepare(self, theta: Doubles, log_weight: float, kinds: int) -> None:
        self.prepare_law(theta, log_weight, kinds)
        if kinds & INTERVALS:
            self._find_ends(theta)
            self.law.cliff(self.constants, self.intervals.cliff)
            self.intervals.low = maximum(self.ends[0], self.low)
            self.intervals.high = minimum(self.ends[1], self.high)

    @kernel
    def add_block(self, block: Block, ratios: Doubles, scale: Doubles, mass: Doubles) -> None:
        for i in range(0, BLOCK, LANES):
            share, at = load(ratios, i) * load(scale, i), self.estimated
            add_up(mass, 0, share)
            for j in range(self.estimated):
                score = where(share != 0, load(self.scores, j * BLOCK + i), splat(0.0))
                store(self.scores, j * BLOCK + i, clip(score, -_LARGEST_SCORE, _LARGEST_SCORE))
                add_up(self.sums, j * LANES, share * load(self.scores, j * BLOCK + i))
                weighted = maximum(share, 0.0) * load(self.scores, j * BLOCK + i)  # a truncation window's is negative
                for other in range(j + 1):
                    add_up(self.sums, at * LANES, weighted * load(self.scores, other * BLOCK + i))
                    at += 1

    @kernel
    def _find_ends(self, theta: Doubles) -> None:
        self.ends[0], self.ends[1], self.ends[2] = -INF, INF, 1.0
        self.law.constants(theta, self.other_constants)
        self.law.ends(self.other_constants, self.ends)

    @kernel
    def measure(self, theta: Doubles, units: Doubles) -> bool:
        has_shrunk = self.measure_spread(theta, units)
        self._find_ends(theta)
        is_closed = False
        for side in range(2):
            extreme = self.data.highest if side else self.data.lowest
            gap = (self.ends[side] - extreme) * (2 * side - 1)
            least = _TOUCHING * absolute(extreme) + (0.0 if self.ends[2] else _CLOSING * self.extent[1])
            is_closed = is_closed or 0 <= gap <= least
        return bool(has_shrunk or (is_closed and self.is_movable and not self.data.resolution))

    @kernel
    def gradient(self, theta: Doubles, statistics: Doubles, out: Doubles) -> None:
        copy(statistics, out, self.estimated)
        pull = 0.0
        for j in range(self.estimated):
            pull = maximum(absolute(statistics[j]) / (self.mass * sqrt(self.information[j])), pull)
        if pull > _RUNAWAY_PULL and not (self.ends[2] or self.data.resolution):
            self.has_collapsed = True
        for at in range(self.statistics_size - self.estimated):
            own = statistics[self.estimated + at] / self.mass + _ROUGH_SHARE * self.coupling[at]
            self.coupling[at] = pull * self.coupling[at] if pull > _SWAMPING_PULL else own

    @kernel
    def start(self, moments: Doubles, theta: Doubles) -> None:
        centre, spread, hints = moments[0], sqrt(moments[1]), self.hints
        is_alone = self.at == 1  # one weight comes before it
        reach = INF if is_alone or moments[1] > _BROAD * self.data.variances[0] else _NEAR_END * spread
        hints[0] = self.data.lowest if centre - self.data.lowest < reach else centre - _OWN_REACH * spread
        hints[1] = self.data.highest if self.data.highest - centre < reach else centre + _OWN_REACH * spread
        hints[2], hints[3], hints[4] = 1 - 2 * (self.turn & 1), centre, spread
        self.law.adapt(hints, theta)
        self.law.start(centre, spread, theta)

    @kernel
    def sits_on_one_value(self, theta: Doubles, mass: float, heaviest: float) -> bool:
        """Rounded values have probabilities, and so a bounded likelihood at any shape."""
        return bool(not (self.ends[2] or self.data.resolution) or self.is_heaped(theta, mass, heaviest))


def within_ends(formulas: Formulas) -> Formulas:
    """The density and the tails of a family with moving ends, extended to the values beyond them."""
    if (ends := formulas.ends) is None:
        return formulas

    def density(x: Real, *constants: Real) -> tuple[Real, ...]:
        (low, high, _), (log_density, *scores) = ends(*constants), formulas.density(x, *constants)
        return where((x > low) & (x < high), log_density, -INF), *scores

    def tails(x: Real, *constants: Real) -> tuple[Real, ...]:
        low, high, _ = ends(*constants)
        below, above = formulas.tails(where((x > low) & (x < high), x, INF - INF), *constants)
        return where(x <= low, -INF, where(x >= high, 0.0, below)), where(x <= low, 0.0, where(x >= high, -INF, above))

    return replace(formulas, density=density, tails=tails)


@dataclass(frozen=True, eq=False, kw_only=True)
class IrregularFamily(ScalarFamily):
    component: Any = Irregular
    has_local_optima: bool = True
    needs_profile: bool = True
    plateau: tuple[str, float] | None = None
    """A parameter, and the size beyond which it hardly matters, so that runs may not find the way to its stop."""
    beside_inflection: Callable[..., tuple[float, ...]] | None = None
    """If its likelihood levels off where it has no maximum: (side, *coordinates) → a start on that side of the
    place, 1 or -1; or the coordinates themselves, if they are not near it."""
    bend: Callable[[Floats, Floats, Floats, Floats], Floats] | None = None
    """If its likelihood has a thin, bent ridge: (coordinates, their floors, their ceilings, a straight step) → the step
    along the ridge that sets out in the same way."""

    def __post_init__(self) -> None:
        vars(self).update(formulas=within_ends(self.formulas), has_moving_ends=self.formulas.ends is not None)
        super().__post_init__()
