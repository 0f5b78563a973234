"""The seam between a family and everything else. EM, the search and inference see only a `Component`.

A model's parameters are one flat vector, *theta*: the log of each weight, then each component's coordinates. A pass
sums one flat vector of *statistics*: the log-likelihood, each component's mass, minus its mass in the truncation
windows, and then each component's own. Statistics of shards merge by addition.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self, cast

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.compile.declare import Doubles, Items, Longs, Struct, kernel, struct, virtual
from mixserve.core.compile.elementary import INF
from mixserve.core.compile.linear import Triangle, copy
from mixserve.core.compile.target import LANES
from mixserve.core.compile.vector import absolute, add_up, load_block, maximum, sqrt, store
from mixserve.core.compile.workspace import array, initially, outside, part
from mixserve.core.components.family import Family, Parameter
from mixserve.core.data.block import Block
from mixserve.core.data.support import Support
from mixserve.core.lazy import lazy

NO_MASS = 1e-100
"""A component with less has no say in its parameters."""


@kernel
def least_spread(centre: float, data_variance: float) -> float:
    """A few float64 steps at that place, or next to nothing beside the data's own spread."""
    spread: float = maximum(1e-15 * absolute(centre), 1e-40 * sqrt(data_variance))
    return spread


class Slot(NamedTuple):
    """A run of a component's coordinates that belong to one parameter."""

    parameter: Parameter
    size: int
    is_shared: bool
    freedom: int
    """How many of them are independent."""
    directions: Callable[[Floats], Floats] | None = None
    """If not all: from the coordinates, a row for each way in which they can move."""


@dataclass(frozen=True, eq=False)
class Role:
    """A component's place in a model: all that its sizes and its kernels depend on."""

    family: Family
    support: Support
    dimensions: int
    held: frozenset[str]
    shared: frozenset[str]
    """The parameters that it has in common with the rest of its *group*."""
    covariance_code: str
    """mclust's letters for volume, shape and orientation: Equal in its group, Variable, or the Identity."""

    @lazy
    def is_dense(self) -> bool:
        return self.covariance_code[2] != "I"

    @lazy
    def slots(self) -> list[Slot]:
        return [slot for own in self.family.parameters for slot in self.family.component.slots_of(own, self)]

    @lazy
    def size(self) -> int:
        return sum(slot.size for slot in self.slots)

    @lazy
    def free_slots(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.freedom and slot.parameter.name not in self.held]

    @lazy
    def statistics_size(self) -> int:
        return int(self.family.component.count_statistics(self))

    @lazy
    def cost(self) -> tuple[float, float]:
        return self.family.component.cost(self)  # type: ignore[no-any-return]


role_of = lru_cache(1024)(Role)
"""Equal roles are then one object, so that what follows from a role is worked out once."""


@struct
class Prior(Struct):
    """Pseudo-observations that draw the shape of a component with few rows towards a target."""

    rows: float
    """For an empty component. They fade to none as its mass grows to..."""
    enough: float
    """...this."""
    cost: float
    """What an empty component must gain, beyond its parameters. It fades in the same way."""
    target: Doubles
    """A covariance, stored as the components' are."""
    log_determinant: float


@struct
class DataFacts(Struct):
    """What components know of the data."""

    n: float
    resolution: float
    lowest: float
    highest: float
    """Of the first column."""
    covariance: Doubles
    """Its dense triangle."""
    variances: Doubles
    means: Doubles
    column_units: Doubles
    """The lengths that count as equal where a covariance is constrained."""
    is_blurred: bool
    blur: Doubles
    """For each column, the variance that a recorded value is taken to have."""
    prior: Prior
    cancellation: Longs
    alarm: Longs

    @kernel
    def is_halted(self) -> bool:
        """Another thread may set either word, to end a long pass early."""
        return bool(self.cancellation[0] + self.alarm[0] > 0)


@struct
class Constraints(Struct):
    """Each array has an entry for each coordinate of theta."""

    is_estimated: Doubles
    is_shared: Longs
    given: Doubles
    """The fixed coordinates and the caller's start; NaN elsewhere."""
    floor: Doubles
    """Finite for a logarithm."""
    ceiling: Doubles
    free_weight: float
    """What the fixed weights leave."""


@struct
class Position(Struct):
    """Parameters, and what a pass showed there."""

    theta: Doubles = array(lambda sizes: sizes.size)
    statistics: Doubles = array(lambda sizes: sizes.statistics_size)
    gradient: Doubles = array(lambda sizes: sizes.size)
    free: Doubles = array(lambda sizes: sizes.size)
    """1 for a coordinate that may move; 0 if it is fixed, presses on a bound, or its component has collapsed."""
    units: Doubles = array(lambda sizes: sizes.size)
    """For each coordinate, a change that visibly alters its component."""
    expected: Doubles = array(lambda sizes: sizes.count)
    """For each component, the mass that its weight predicts."""


@struct
class Component(Struct):
    """One thread's copy of a component. Its sizes are a `Role`.

    A method's `theta` begins at the component's own coordinates, unless the method is for the whole group. The defaults
    serve a family whose statistics are its scores: the derivatives of the log density by each coordinate.
    """

    index: int
    """Its place in the model, and that of its log weight in theta."""
    at: int
    """Where its coordinates begin in theta."""
    statistics_at: int
    kind: int
    """Components of one kind may trade places without changing the model."""
    is_added: bool
    """Whether the fit added it. Then it is judged apart, and is no flaw of an optimum."""
    form: int
    """Components of one form have coordinates that mean the same."""
    group: Items[Self]
    members: int
    """How many the group has, if this is its first; else 0."""
    size: int = initially(lambda role: role.size)
    statistics_size: int = initially(lambda role: role.statistics_size)
    dimensions: int = initially(lambda role: role.dimensions)
    low: float = initially(lambda role: role.support.low)
    high: float = initially(lambda role: role.support.high)
    is_discrete: bool = initially(lambda role: role.family.discrete)
    is_bounded: bool = initially(False)
    """Whether its likelihood is, though it has no atoms. Then one to spare spoils nothing."""
    can_separate: bool = initially(False)
    is_flat: bool = initially(False)
    """Whether its points lie about a plane, and not about a place."""
    is_movable: bool = initially(lambda role: bool(role.free_slots))
    can_shrink: bool = initially(lambda role: any(s.parameter.spreads and not s.is_shared for s in role.free_slots))
    """Onto a point or a plane, by itself."""
    stops: int = initially(lambda role: sum(own.has_stop << j for j, own in enumerate(role.family.estimated)))
    """A bit for each parameter whose maximum may well lie on its floor or its ceiling."""
    span: int = initially(lambda role: role.family.component.span_of(role))
    counts_repeats: bool = initially(False)
    """Whether a repeated observation adds to the evidence for its spread. A repeated row spans nothing new."""
    data: DataFacts = outside("data")
    constraints: Constraints = outside("constraints")
    triangle: Triangle = part(Triangle)
    """How moments hold a covariance."""
    sums: Doubles = array(lambda role: role.statistics_size * LANES)
    """Its statistics during a pass: statistic i is the register of partial sums at i·LANES."""
    mass: float
    """The sum of its responsibilities at the position, and at least NO_MASS."""
    has_collapsed: bool
    is_growing: bool
    """Whether a parameter is on its way back from a boundary, where its gradient is tiny."""
    turn: int
    """Set before `start`. Its low bit differs from one trial to another, for a family with two kinds of start."""
    information: Doubles = array(lambda role: role.size)
    """What `inform` found."""
    member_arrays = cast(tuple[str, ...], ())
    """Those of its arrays that in the first of a group have an entry for each member."""

    @classmethod
    def slots_of(cls, parameter: Parameter, role: Role) -> list[Slot]:
        size = role.dimensions**parameter.rank
        return [Slot(parameter, size, parameter.name in role.shared, size)]

    @classmethod
    def count_statistics(cls, role: Role) -> int:
        return sum(slot.size for slot in role.slots if not slot.parameter.given)

    @classmethod
    def span_of(cls, role: Role) -> int:
        """How many observations it can fit perfectly, so that they prove nothing."""
        return 2

    @classmethod
    def cost(cls, role: Role) -> tuple[float, float]:
        """Rough nanoseconds for each observation, and for each pass."""
        return 0.5 + 0.1 * role.size, 400.0

    def encode(self, parameter: Parameter, value: Any, coordinates: Floats) -> None:
        coordinates[:] = parameter.coordinate(value)

    def decode(self, parameter: Parameter, coordinates: Floats) -> Any:
        numbers = [parameter.value(coordinate) for coordinate in coordinates.tolist()]
        return numbers if parameter.rank else numbers[0]

    def describe_collapse(self) -> str:
        return "the value"

    @virtual
    def is_shrunk_at(self, mass: float) -> bool:
        return False

    @virtual
    def prepare(self, theta: Doubles, log_weight: float, kinds: int) -> None:
        """Work out, once for a pass, what `log_prob` needs. `kinds` joins those of the pass's shards."""

    @virtual
    def log_prob(self, block: Block, logs: Doubles) -> None:
        """Write the log of the weight times the probability of each observation. A missing cell is left out."""

    @virtual
    def accumulate(self, block: Block, shares: Doubles) -> None:
        """Add the block's statistics to `sums`. A share is an observation's weight times its responsibility."""

    @virtual
    def add_block(self, block: Block, ratios: Doubles, scale: Doubles, mass: Doubles) -> None:
        """`accumulate`, and add up the shares. Only a cheap family gains by replacing it, to keep them in registers."""
        store(ratios, 0, load_block(ratios, 0) * load_block(scale, 0))
        add_up(mass, 0, load_block(ratios, 0))
        self.accumulate(block, ratios)

    @virtual
    def log_tails(self, x: Doubles, count: int, below: Doubles, above: Doubles) -> None:
        """In one dimension, after `prepare`: write log P(X ≤ x) and log P(X > x)."""

    @virtual
    def penalize(self, theta: Doubles, statistics: Doubles, weight_pull: Doubles) -> None:
        """Once the shards have merged: add a penalty to the model's statistics, as pseudo-observations.

        Its slope in the log weight goes to `weight_pull[0]`. `theta` and `statistics` are the whole model's.
        """

    @virtual
    def allow_for_few_rows(self, theta: Doubles) -> None:
        """For the group, after a shrunk fit: widen the members, since new rows lie further out than their own."""

    @virtual
    def inform(self, theta: Doubles) -> None:
        """Write one observation's Fisher information for each estimated coordinate. It may be rough."""

    @virtual
    def measure(self, theta: Doubles, units: Doubles) -> bool:
        """Write each estimated coordinate's unit, and return whether the component has shrunk to nothing."""
        self.measure_from(theta, units, 0)
        return False

    @virtual
    def gradient(self, theta: Doubles, statistics: Doubles, out: Doubles) -> None:
        """Right after `measure`."""
        copy(statistics, out, self.statistics_size)

    @virtual
    def hold_at_stops(self, position: Position) -> None:
        """Once `position.free` is known: take from it a coordinate that is at its stop, and would step beyond."""

    @virtual
    def precondition(self, position: Position, vector: Doubles) -> None:
        """For the group: multiply, in place, by the inverse of the complete data's information."""
        self.divide_by_information(position, vector, 0, self.size)

    @virtual
    def maximize(self, position: Position, step: Doubles) -> None:
        """For the group: turn a copy of the gradient into the M-step's change. The default is Fisher scoring."""
        self.precondition(position, step)

    @virtual
    def normalize(self, theta: Doubles) -> None:
        """Bring coordinates that are not independent back into their relation."""

    @virtual
    def start(self, moments: Doubles, theta: Doubles) -> None:
        """Choose coordinates for about these *moments*: d means, then a covariance. The free ones come as NaN."""

    @virtual
    def share(self, theta: Doubles) -> None:
        """For the group: give members that were started apart the parameters that they have in common."""
        self.average_shared(theta, 0, self.size)

    @virtual
    def moments(self, theta: Doubles, out: Doubles) -> None:
        """The reverse of `start`, roughly."""

    @virtual
    def sharpen_units(self, units: Doubles) -> None:
        """After `measure`: where a unit is far more than one observation's standard error, write that instead."""

    @virtual
    def sits_on_one_value(self, theta: Doubles, mass: float, heaviest: float) -> bool:
        """After `measure`: whether a collapse is plain, though it has not run its course."""
        return False

    @virtual
    def narrowness(self, theta: Doubles, mass: float, n: float) -> float:
        """trace(S·Σ⁻¹), for the data's covariance S and its own Σ."""
        return 0.0

    @virtual
    def blur_share(self, theta: Doubles) -> float:
        """The most that any column's blur is of its variance there, given the other columns."""
        return 0.0

    @virtual
    def chance_gain(self, mass: float, rows: float) -> float:
        """What overfitting so few distinct rows would gain by itself, where that is much."""
        return -INF

    @virtual
    def add_forecasts(self, shares: Doubles, sums: Doubles) -> None:
        """After `log_prob`, if it can separate: add the successes and failures that it expects, and their variance."""

    @kernel
    def measure_from(self, theta: Doubles, units: Doubles, first: int) -> None:
        self.inform(theta)
        for j in range(first, self.size):
            if self.constraints.floor[self.at + j] > -INF:
                units[j] = 1.0
            elif self.information[j] > 0:
                units[j] = 1 / sqrt(self.information[j])

    @kernel
    def damping(self, position: Position, j: int) -> float:
        """Added to a logarithm's information, it keeps the step short where that fades."""
        slope: float = absolute(position.gradient[self.at + j]) / self.mass
        return slope / policy.LONGEST_SCORING_STEP if self.constraints.floor[self.at + j] > -INF else 0.0

    @kernel
    def divide_by_information(self, position: Position, vector: Doubles, first: int, last: int) -> None:
        """For the group, in coordinates that the information does not couple."""
        for j in range(first, last):
            pulled, information = 0.0, 1e-300
            for k in range(self.members):
                member = self.group[k]
                own = member.mass * (member.information[j] + member.damping(position, j))
                pulled, information = pulled + vector[member.at + j], information + own
                vector[member.at + j] /= own + 1e-300
            for k in range(self.members if self.constraints.is_shared[self.at + j] else 0):
                vector[self.group[k].at + j] = pulled / information

    @kernel
    def average_shared(self, theta: Doubles, first: int, last: int) -> None:
        for j in range(first, last):
            if self.constraints.is_shared[self.at + j]:
                own, offsets = theta[self.at + j], 0.0
                for k in range(self.members):
                    offsets += theta[self.group[k].at + j] - own
                for k in range(self.members):
                    theta[self.group[k].at + j] = own + offsets / self.members
