"""A family in one dimension, and the component that serves all of them from their formulas."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.compile import declare
from mixserve.core.compile.declare import Doubles, Longs, kernel, struct
from mixserve.core.compile.elementary import INF, exp, log
from mixserve.core.compile.linear import SMALLEST_PIVOT, accumulate, triangle_size
from mixserve.core.compile.target import BLOCK, LANES
from mixserve.core.compile.vector import (
    absolute,
    add_up,
    any_of,
    load,
    load_block,
    maximum,
    minimum,
    plus_products,
    splat,
    sqrt,
    where,
)
from mixserve.core.compile.workspace import array, initially, part, scratch
from mixserve.core.components.component import Component, Position, Role, least_spread
from mixserve.core.components.family import Family, Values
from mixserve.core.components.formulas import Formulas, check_formulas, count_constants
from mixserve.core.components.intervals import Intervals
from mixserve.core.components.law import Law, law_of
from mixserve.core.data.block import INTERVALS, WITHOUT_SCORES, Block

_DIFFERENCE, _LONGEST_DIFFERENCE = 1e-5, 0.01
"""The step of a central difference, in standard errors of one observation; and at most, in a logarithm."""
_AT_STOP = 1e-3
"""In a coordinate. A run that nears a stop by ever shorter steps is taken to have reached it."""


def _estimated(role: Role) -> int:
    return len(role.family.estimated)


def _has_closed_form(role: Any) -> bool:
    """Estimates of a spread pool as their mean. Those of another shared parameter do not."""
    return bool(role.family.formulas.maximize) and all(slot.parameter.spreads for slot in role.slots if slot.is_shared)


@struct
class Scalar(Component):
    counts_repeats = initially(True)
    law: Law = part(lambda role: role.family.law)
    intervals: Intervals = part(Intervals)
    estimated: int = initially(_estimated)
    spreading: int = initially(lambda role: sum(own.spreads << j for j, own in enumerate(role.family.estimated)))
    """A bit for each coordinate that lets it shrink."""
    has_closed_form: bool = initially(_has_closed_form)
    has_cheap_scores: bool = initially(lambda role: role.family.formulas.has_cheap_scores)
    log_weight: float
    constants: Doubles = array(lambda role: role.family.constant_count)
    scores: Doubles = array(lambda role: _estimated(role) * BLOCK)
    extent: Doubles = array(2)
    """At the position: its centre and its spread."""
    coupling: Doubles = array(lambda role: triangle_size(_estimated(role), True))
    """At the position: the information, as a dense triangle."""
    other_extent: Doubles = scratch(2)
    other_coupling: Doubles = scratch(lambda role: triangle_size(_estimated(role), True))
    system: Doubles = array(lambda role: _estimated(role) * (_estimated(role) + 1))
    """The rows of the information, each followed by its entry of a vector."""
    unused_logs: Doubles = scratch(BLOCK)
    estimates: Doubles = scratch(_estimated)

    @classmethod
    def cost(cls, role: Role) -> tuple[float, float]:
        return 0.5 if _has_closed_form(role) or not role.free_slots else 2.0, 400.0

    @kernel
    def prepare(self, theta: Doubles, log_weight: float, kinds: int) -> None:
        self.prepare_law(theta, log_weight, kinds)

    @kernel
    def prepare_law(self, theta: Doubles, log_weight: float, kinds: int) -> None:
        self.log_weight = log_weight
        self.law.constants(theta, self.constants)
        if kinds & INTERVALS:
            self.intervals.law, self.intervals.constants = self.law, self.constants
            self.intervals.skips_scores = kinds & WITHOUT_SCORES != 0
            self.law.describe(theta, self.other_extent, self.other_coupling)
            for j in range(self.estimated):
                step = _DIFFERENCE / sqrt(self.other_coupling[self.triangle.diagonal(j)])
                if self.constraints.floor[self.at + j] > -INF:
                    step = minimum(step, _LONGEST_DIFFERENCE)
                self.intervals.prepare_differences(theta, self.size, j, maximum(step, 1e-15 * absolute(theta[j])))

    @kernel
    def log_prob(self, block: Block, logs: Doubles) -> None:
        if block.kind & INTERVALS:
            self.intervals.score(block, self.log_weight, logs, self.scores)
        elif self.has_cheap_scores:
            self.law.log_density(block.values, block.count, self.constants, self.log_weight, logs)
        else:
            self.law.density(block.values, block.count, self.constants, self.log_weight, logs, self.scores)

    @kernel
    def add_block(self, block: Block, ratios: Doubles, scale: Doubles, mass: Doubles) -> None:
        if self.has_cheap_scores and not block.kind & INTERVALS:
            if self.law.add_scores(block.values, self.constants, ratios, scale, self.sums, mass):
                return
            self.law.density(block.values, BLOCK, self.constants, 0.0, self.unused_logs, self.scores)
        share, scores, sums = load_block(ratios, 0) * load_block(scale, 0), self.scores, self.sums
        add_up(mass, 0, share)
        for j in range(self.estimated):
            found = plus_products(splat(0.0), share, load_block(scores, j * BLOCK))
            if any_of(found != found):  # where it has no share, its score may be infinite or NaN
                found = splat(0.0)
                for i in range(0, BLOCK, LANES):
                    own = load(ratios, i) * load(scale, i)
                    found += where(own != 0, own * load(scores, j * BLOCK + i), 0.0)
            add_up(sums, j * LANES, found)

    @kernel
    def log_tails(self, x: Doubles, count: int, below: Doubles, above: Doubles) -> None:
        self.law.tails(x, count, self.constants, below, above)

    @kernel
    def inform(self, theta: Doubles) -> None:
        self.law.describe(theta, self.extent, self.coupling)
        if self.stops and self.is_discrete and self.data.lowest > 0 and self.extent[0] < 1:
            # Its zeros were truncated away, so each count that was seen stands for many.
            for at in range(self.estimated * (self.estimated + 1) // 2):
                self.coupling[at] /= self.extent[0]
        for j in range(self.estimated):
            self.information[j] = self.coupling[self.triangle.diagonal(j)]

    @kernel
    def measure(self, theta: Doubles, units: Doubles) -> bool:
        return self.measure_spread(theta, units)

    @kernel
    def measure_spread(self, theta: Doubles, units: Doubles) -> bool:
        self.measure_from(theta, units, 0)
        is_spread = self.extent[1] > least_spread(self.extent[0], self.data.variances[0])
        return self.is_movable and not self.is_discrete and not is_spread

    @kernel
    def _pose(self, position: Position, vector: Doubles) -> None:
        free, width = position.free + self.at, self.estimated + 1
        for i in range(self.estimated):
            for j in range(i + 1):
                entry = self.coupling[self.triangle.row(i) + j] if free[i] and free[j] else 1.0 * (i == j)
                self.system[i * width + j] = self.system[j * width + i] = entry
            self.system[i * width + i] += 0.0 if self.has_closed_form else self.damping(position, i)
            self.system[i * width + self.estimated] = vector[self.at + i] / self.mass

    @kernel
    def _eliminate(self, is_shared: Longs, wanted: int) -> None:
        """Gauss-Jordan, on the coordinates that are shared or on those that are not."""
        width = self.estimated + 1
        for i in range(self.estimated):
            if is_shared[i] == wanted:
                row = self.system + i * width
                pivot = maximum(row[i], SMALLEST_PIVOT * self.information[i] + 1e-300)
                for j in range(width):
                    row[j] /= pivot
                for other in range(self.estimated):
                    if other != i:
                        accumulate(self.system + other * width, -self.system[other * width + i], row, width)

    @kernel
    def precondition(self, position: Position, vector: Doubles) -> None:
        """What is left of the members' equations without their own coordinates adds up to the shared ones'."""
        is_shared, width, mass = self.constraints.is_shared + self.at, self.estimated + 1, 0.0
        for k in range(self.members):
            member = self.group[k]
            member._pose(position, vector)
            member._eliminate(is_shared, 0)
            mass += member.mass
            for at in range(self.estimated * width if k else 0):
                if is_shared[at // width]:
                    self.system[at] += member.mass / mass * (member.system[at] - self.system[at])
        self._eliminate(is_shared, 1)
        for k in range(self.members):
            member = self.group[k]
            for i in range(self.estimated):
                row = (self if is_shared[i] else member).system + i * width
                vector[member.at + i] = row[self.estimated]
                for j in range(self.estimated if k and not is_shared[i] else 0):
                    vector[member.at + i] -= row[j] * self.system[j * width + self.estimated] if is_shared[j] else 0.0

    @kernel
    def _room(self, theta: Doubles, j: int, step: float) -> float:
        """The share of that step that coordinate j can take before it meets its stop."""
        limits, at = self.constraints, self.at + j
        if not self.stops >> j & 1 or limits.is_shared[at] or not step:
            return INF
        room: float = ((limits.ceiling[at] if step > 0 else limits.floor[at]) - theta[at]) / step
        return room

    @kernel
    def hold_at_stops(self, position: Position) -> None:
        """On a ridge the slope can point inward while the step, with the other coordinates, points out."""
        for j in range(self.estimated):
            nearest = minimum(self._room(position.theta, j, 1.0), self._room(position.theta, j, -1.0))
            if position.free[self.at + j] and nearest < _AT_STOP:
                self._pose(position, position.gradient)
                self._eliminate(self.constraints.is_shared + self.at, 0)
                step = self.system[j * (self.estimated + 1) + self.estimated]
                if self._room(position.theta, j, step) * absolute(step) < _AT_STOP:
                    position.free[self.at + j] = position.gradient[self.at + j] = 0.0

    @kernel
    def maximize(self, position: Position, step: Doubles) -> None:
        if not self.has_closed_form:
            self.precondition(position, step)
            share = 1.0  # cut short in one coordinate alone, a step along a ridge would leave it
            for j in range(self.estimated if self.stops and self.members == 1 else 0):
                share = minimum(self._room(position.theta, j, step[self.at + j] * position.free[self.at + j]), share)
            for j in range(self.estimated if share < 1 else 0):
                step[self.at + j] *= share
            return
        for k in range(self.members):
            member = self.group[k]
            theta, own = position.theta + member.at, step + member.at
            for j in range(self.estimated):
                own[j] /= member.mass
            self.law.maximize(theta, own, self.estimates)
            for j in range(self.estimated):
                own[j] = self.estimates[j] - theta[j]
        for j in range(self.estimated):
            if self.constraints.is_shared[self.at + j]:
                mass = pooled = 0.0
                for k in range(self.members):
                    mass, pooled = (
                        mass + self.group[k].mass,
                        pooled + self.group[k].mass * exp(step[self.group[k].at + j]),
                    )
                for k in range(self.members):
                    step[self.group[k].at + j] = log(pooled / mass)

    @kernel
    def start(self, moments: Doubles, theta: Doubles) -> None:
        self.law.start(moments[0], sqrt(moments[1]), theta)

    @kernel
    def moments(self, theta: Doubles, out: Doubles) -> None:
        self.law.describe(theta, out, self.other_coupling)
        out[1] = maximum(out[1] * out[1], 1e-300)

    @kernel
    def sharpen_units(self, units: Doubles) -> None:
        for j in range(self.estimated):  # a large Poisson is far narrower than its rate
            units[j] = 1 / sqrt(self.information[j])

    @kernel
    def sits_on_one_value(self, theta: Doubles, mass: float, heaviest: float) -> bool:
        return self.is_heaped(theta, mass, heaviest)

    @kernel
    def is_heaped(self, theta: Doubles, mass: float, heaviest: float) -> bool:
        limits = self.constraints
        for j in range(self.estimated):
            if (
                self.spreading >> j & 1
                and limits.is_estimated[self.at + j] > 0
                and theta[j] >= limits.ceiling[self.at + j]
            ):
                return True
        is_heaped = self.estimated > 1 and mass - heaviest < minimum(
            policy.HALF_OBSERVATION, policy.OFF_ONE_VALUE * mass
        )
        is_within_step = self.extent[1] < policy.FINEST_SPREAD * self.data.resolution
        return mass > policy.HALF_OBSERVATION and (is_heaped or is_within_step)

    @kernel
    def narrowness(self, theta: Doubles, mass: float, n: float) -> float:
        self.moments(theta, self.other_extent)
        centre, variance = self.other_extent[0], self.other_extent[1]
        is_wide = sqrt(n * variance) > policy.WIDE_FOR_ITS_PLACE * absolute(centre)
        return 0.0 if self.low == 0 and mass > policy.WELL_FILLED and is_wide else self.data.variances[0] / variance


@dataclass(frozen=True, eq=False, kw_only=True)
class ScalarFamily(Family):
    formulas: Formulas
    mean_above: Callable[[Values, Floats], Floats]
    """E[X; X > x], for x in the closed support."""
    component: Any = Scalar

    def __post_init__(self) -> None:
        count = count_constants(self, self.formulas)
        super().__post_init__()
        vars(self).update(constant_count=count, law=law_of(self, self.formulas, count))
        declare.CHECKS.append(self.check)

    @np.errstate(all="ignore")
    def survival(self, values: Values, x: Floats) -> Floats:
        """By the formulas in NumPy, for a few values in the support."""
        coordinates = np.array([own.coordinate(values[own.name]) for own in self.parameters], float)
        return np.asarray(np.exp(self.formulas.tails(x, *self.formulas.constants(*coordinates))[1]))

    def check(self) -> None:
        check_formulas(self, self.formulas)
