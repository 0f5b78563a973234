"""The component of a mixture of regressions. Its coordinates are its coefficients, then its family's other ones.

The intercept is held at the covariates' means, so that a covariate far from 0, such as a year, costs no digits. The
search's points are the covariates and then the outcome on the link's scale, whose joint moments give a line.
"""

from typing import Any

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.compile.declare import Doubles, kernel, struct
from mixserve.core.compile.elementary import NAN, exp, log
from mixserve.core.compile.linear import copy, fill, inner, triangle_size
from mixserve.core.compile.target import BLOCK, LANES
from mixserve.core.compile.vector import (
    absolute,
    add_products,
    add_up,
    any_of,
    clip,
    load,
    load_block,
    maximum,
    splat_block,
    sqrt,
    store,
    total,
    where,
)
from mixserve.core.compile.workspace import array, initially, part, scratch
from mixserve.core.components.component import Component, Position, Slot, least_spread
from mixserve.core.components.family import Parameter
from mixserve.core.components.law import Law
from mixserve.core.data.block import Block
from mixserve.core.families.tables.base import Equations, Square, scalar_role
from mixserve.core.families.tables.censored import CensoredRows
from mixserve.core.families.tables.links import LINKED_LAWS, LinkedLaw

_WIDEST_PREDICTOR = 300.0
"""On the scale of a log or a logit, so that its exponential can be squared."""


def _base(role: Any) -> Any:
    return scalar_role(role.family.base, role.family.outcomes)


@struct
class LinearModel(Component):
    """Its statistics are its scores, the other coordinates' information, and the triangle of its coefficients'."""

    is_bounded = initially(lambda role: role.family.is_bounded)
    is_flat = initially(lambda role: role.dimensions > 1)
    can_separate = initially(lambda role: role.family.link.scale == "logit" and role.family.terms > 1)
    law: Law = part(lambda role: role.family.base.law, _base)
    linked: LinkedLaw = part(lambda role: LINKED_LAWS[role.family.base.name], _base)
    censored: CensoredRows = part(CensoredRows, lambda role: role.size - role.family.terms)
    equations: Equations = part(Equations, lambda role: Square(role.family.terms))
    terms: int = initially(lambda role: role.family.terms)
    """How many coefficients it has, with the intercept."""
    estimated: int = initially(lambda role: len(role.family.base.estimated))
    """Its family's estimated coordinates: the predictor, and the others."""
    location: int = initially(lambda role: role.family.location)
    spreading: int = initially(lambda role: sum(own.spreads << j for j, own in enumerate(role.family.estimated)))
    is_identity: bool = initially(lambda role: role.family.link.scale == "identity")
    is_least_squares: bool = initially(lambda role: role.family.link.is_least_squares)
    has_exposure: bool = initially(lambda role: role.family.has_exposure)
    has_own_trials: bool = initially(lambda role: role.family.has_own_trials)
    theta: Doubles
    log_weight: float
    predictors: Doubles = array(BLOCK)
    trials: Doubles = array(BLOCK)
    scores: Doubles = array(lambda role: 2 * len(role.family.base.estimated) * BLOCK)
    centred: Doubles = scratch(lambda role: role.family.terms * BLOCK)
    own_coordinates: Doubles = scratch(lambda role: len(role.family.base.parameters) + 1)
    ones: Doubles = scratch(lambda role: role.family.terms)

    @classmethod
    def slots_of(cls, parameter: Parameter, role: Any) -> list[Slot]:
        size = role.family.terms if parameter.rank else 1
        return [Slot(parameter, size, parameter.name in role.shared, size)]

    @classmethod
    def count_statistics(cls, role: Any) -> int:
        others = max(len(role.family.base.estimated) - 1, 0)
        return int(role.family.terms) + 2 * others + triangle_size(role.family.terms, True)

    @classmethod
    def span_of(cls, role: Any) -> int:
        return int(role.family.terms) + 1

    @classmethod
    def cost(cls, role: Any) -> tuple[float, float]:
        each = 1.0 if role.family.link.is_least_squares else 5.0
        return each + 0.05 * cls.count_statistics(role), 600.0 + role.family.terms**3

    def encode(self, parameter: Parameter, value: Any, coordinates: Floats) -> None:
        coordinates[:] = parameter.coordinate(value)
        if parameter.rank:
            coordinates[0] += self.at_means(coordinates)

    def decode(self, parameter: Parameter, coordinates: Floats) -> Any:
        value = super().decode(parameter, coordinates)
        return [value[0] - self.at_means(coordinates), *value[1:]] if parameter.rank else value

    def describe_collapse(self) -> str:
        return "rows that it fits exactly, with the coefficients"

    @kernel
    def at_means(self, coefficients: Doubles) -> float:
        return inner(coefficients + 1, self.data.means, self.terms - 1)

    @kernel
    def _spread(self, theta: Doubles) -> float:
        """Of a continuous outcome about the line, on the link's scale. 1 for counts."""
        spread: float = 1 / sqrt(self.linked.inform(theta + self.terms))
        return spread

    @kernel
    def prepare(self, theta: Doubles, log_weight: float, kinds: int) -> None:
        self.theta, self.log_weight, self.censored.law = theta, log_weight, self.linked
        fill(self.trials, BLOCK, theta[self.size - 1] if self.has_own_trials else 1.0)

    @kernel
    def log_prob(self, block: Block, logs: Doubles) -> None:
        theta, outcomes = self.theta, block.values + (self.dimensions - 1) * BLOCK
        sizes = load_block(outcomes, 2 * BLOCK)
        predictor = log(sizes) if self.has_exposure else 0.0 * sizes
        for j in range(self.terms - 1):
            predictor += theta[j + 1] * (load_block(block.values, j * BLOCK) - self.data.means[j])
        predictor += theta[0] if self.terms else 0.0
        store(
            self.predictors,
            0,
            predictor if self.is_identity else clip(predictor, -_WIDEST_PREDICTOR, _WIDEST_PREDICTOR),
        )
        if not self.has_own_trials:
            store(self.trials, 0, sizes)
        self.linked.density(outcomes, self.predictors, self.trials, theta + self.terms, logs, self.scores)
        for i in range(0, BLOCK if any_of(load_block(outcomes, 0) != load_block(outcomes, BLOCK)) else 0, LANES):
            lower, upper = load(outcomes, i), load(outcomes, BLOCK + i)
            if any_of(lower != upper):
                self.censored.take(outcomes + i, theta + self.terms, self.size - self.terms)
                unit = self._spread(theta)
                self.censored.score(
                    self.predictors + i, self.trials + i, unit, self.estimated, logs + i, self.scores + i
                )
                store(logs, i, where((lower == lower) | (upper == upper), load(logs, i), 0.0))
        store(logs, 0, load_block(logs, 0) + self.log_weight)

    @kernel
    def accumulate(self, block: Block, shares: Doubles) -> None:
        if not self.terms:
            return
        share, sums, centred = load_block(shares, 0), self.sums, self.centred
        for j in range(1, self.estimated):  # where it has no share, a score may be infinite or NaN
            add_up(
                sums, (self.terms + j - 1) * LANES, where(share > 0, share * load_block(self.scores, j * BLOCK), 0.0)
            )
            information = where(share > 0, share * load_block(self.scores, (self.estimated + j) * BLOCK), 0.0)
            add_up(sums, (self.terms + self.estimated + j - 2) * LANES, information)
        pull = where(share > 0, share * load_block(self.scores, 0), 0.0)
        weight = where(share > 0, share * load_block(self.scores, self.estimated * BLOCK), 0.0)
        second = sums + (self.statistics_size - self.equations.triangle.size()) * LANES
        for i in range(self.terms):
            column = load_block(block.values, (i - 1) * BLOCK) - self.data.means[i - 1] if i else splat_block(1.0)
            store(centred, i * BLOCK, column)
            add_products(sums, i * LANES, pull, column)
            column *= weight
            for j in range(i + 1):
                add_products(second, j * LANES, column, load_block(centred, j * BLOCK))
            second = second + (i + 1) * LANES

    @kernel
    def _reach(self, j: int) -> float:
        """How far a unit of coefficient j moves the predictor of a typical row."""
        reach: float = sqrt(self.data.variances[j - 1]) if j else 1.0
        return reach

    @kernel
    def measure(self, theta: Doubles, units: Doubles) -> bool:
        spread, variance = self._spread(theta), self.data.variances[self.dimensions - 1]
        has_collapsed = not spread > maximum(policy.EXACT_FIT * sqrt(variance), least_spread(theta[0], variance))
        fill(units, self.size, 1.0)
        for j in range(self.terms):
            units[j] = spread / self._reach(j)
        for j in range(1, self.estimated):
            at = self.terms + j - 1
            is_spreading = self.spreading >> j & 1 != 0
            has_collapsed = has_collapsed or (is_spreading and theta[at] >= self.constraints.ceiling[self.at + at])
        return bool(has_collapsed and not self.is_bounded and self.terms > 0)

    @kernel
    def gradient(self, theta: Doubles, statistics: Doubles, out: Doubles) -> None:
        copy(statistics, out, self.terms + self.estimated - 1 if self.terms else 0)
        for at in range(self.terms, self.terms + self.estimated - 1):
            self.information[at] = statistics[at + self.estimated - 1] / self.mass

    @kernel
    def _solve(self, position: Position, vector: Doubles) -> None:
        """For its own coefficients. Where the information can fade, damping keeps the step short."""
        equations, first = self.equations, self.statistics_at + self.statistics_size - self.equations.triangle.size()
        copy(position.statistics + first, equations.matrix, equations.triangle.size())
        for j in range(self.terms):
            slope = 0.0 if self.is_least_squares or self.is_identity else absolute(position.gradient[self.at + j])
            at = equations.triangle.diagonal(j)
            equations.matrix[at] += (
                policy.RIDGE * equations.matrix[at] + slope * self._reach(j) / policy.LONGEST_SCORING_STEP
            )
        equations.solve(position.free + self.at, vector + self.at)

    @kernel
    def precondition(self, position: Position, vector: Doubles) -> None:
        if self.terms and not self.data.is_halted():
            for k in range(self.members):
                self.group[k]._solve(position, vector)
            self.divide_by_information(position, vector, self.terms, self.terms + self.estimated - 1)

    @kernel
    def maximize(self, position: Position, step: Doubles) -> None:
        """Fisher scoring; but after least squares, the variance has its closed form."""
        self.precondition(position, step)
        squares = mass = 0.0
        for k in range(self.members if self.is_least_squares else 0):
            member = self.group[k]
            slopes = position.gradient + member.at
            before = member.mass + 2 * slopes[self.terms]
            left = maximum(before - inner(slopes, step + member.at, self.terms), 1e-14 * maximum(before, member.mass))
            step[member.at + self.terms], squares, mass = log(left / member.mass), squares + left, mass + member.mass
        for k in range(self.members if mass and self.constraints.is_shared[self.at + self.terms] else 0):
            step[self.group[k].at + self.terms] = log(squares / mass)

    @kernel
    def start(self, moments: Doubles, theta: Doubles) -> None:
        if not self.terms or self.data.is_halted():
            return
        equations, p, covariance = self.equations, self.terms - 1, moments + self.dimensions
        crossed = covariance + self.triangle.row(p)
        copy(covariance, equations.matrix, equations.triangle.size())
        copy(crossed, self.centred, p)
        for j in range(self.terms):
            self.ones[j] = 1.0 * (j < p)
            equations.matrix[self.triangle.diagonal(j)] += policy.START_RIDGE * self.data.variances[j]
        equations.solve(self.ones, self.centred)
        copy(self.centred, theta + 1, p)
        theta[0] = moments[p] + self.at_means(theta) - inner(theta + 1, moments, p)
        spread = sqrt(maximum(crossed[p] - inner(theta + 1, crossed, p), policy.START_RIDGE * crossed[p]))
        typical = 1.0 if not self.is_bounded else exp(clip(moments[p], 0.0, 30.0))
        own, others = self.own_coordinates, theta + self.terms
        for j in range(self.size - self.terms):
            own[j + (j >= self.location)] = others[j]
        own[self.location] = NAN
        self.law.start(typical, typical * spread, own)
        for j in range(self.estimated - 1):
            others[j] = own[j + (j >= self.location)]

    @kernel
    def moments(self, theta: Doubles, out: Doubles) -> None:
        """Over the covariates of all the rows."""
        p, covariance = self.dimensions - 1, out + self.dimensions
        crossed = covariance + self.triangle.row(p)
        copy(self.data.means, out, p + 1)
        copy(self.data.covariance, covariance, self.triangle.size())
        if self.terms:
            spread = self._spread(theta)
            variance = policy.COUNT_NOISE * self.data.variances[p] if self.is_bounded else spread * spread
            self.triangle.times(covariance, theta + 1, crossed, p)
            out[p], crossed[p] = theta[0], variance + inner(theta + 1, crossed, p)

    @kernel
    def sharpen_units(self, units: Doubles) -> None:
        for j in range(self.terms if self.is_bounded else 0):  # large counts tell close lines apart
            units[j] *= policy.TWINS

    @kernel
    def narrowness(self, theta: Doubles, mass: float, n: float) -> float:
        spread = self._spread(theta)
        ratio: float = self.data.variances[self.dimensions - 1] / (spread * spread)
        return ratio

    @kernel
    def add_forecasts(self, shares: Doubles, sums: Doubles) -> None:
        chance, trials = (
            1 / (1 + exp(-load_block(self.predictors, 0))),
            load_block(shares, 0) * load_block(self.trials, 0),
        )
        sums[0] += total(trials * chance)
        sums[1] += total(trials * (1 - chance))
        sums[2] += total(trials * chance * (1 - chance))
