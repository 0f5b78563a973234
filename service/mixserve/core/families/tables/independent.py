"""A latent class: within it, the columns of a table are independent, and each has a family of its own."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.compile.declare import Declared, Doubles, Items, kernel, struct
from mixserve.core.compile.linear import fill
from mixserve.core.compile.target import BLOCK
from mixserve.core.compile.workspace import Layout, initially
from mixserve.core.components.component import Component, Position, Role, Slot
from mixserve.core.components.family import Domain, Parameter, Values
from mixserve.core.data.block import Block
from mixserve.core.data.design import CATEGORICAL, INDEPENDENT
from mixserve.core.data.support import EVERYWHERE, Support
from mixserve.core.families.tables.base import TableFamily, scalar_role
from mixserve.core.families.tables.categorical import PROBABILITIES, LevelColumn, level_directions
from mixserve.core.families.tables.column import ClassColumn, ScalarColumn


class Part(NamedTuple):
    """A column's distribution: of a family in one dimension, or else of its levels."""

    name: str
    family: Any = None
    support: Support = EVERYWHERE
    levels: tuple[str, ...] = ()

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.family.parameters if self.family else (PROBABILITIES,)

    @property
    def size(self) -> int:
        return len(self.family.estimated) if self.family else len(self.levels)

    def key(self, name: str) -> str:
        """What the class calls one of this column's parameters."""
        return f"{name} of column {self.name!r}"

    def pick(self, values: Values) -> dict[str, Any]:
        return {own.name: values[key] for own in self.parameters if (key := self.key(own.name)) in values}

    def mean(self, values: Values) -> float:
        """Of a category, that of its levels' indices."""
        own = self.pick(values)
        return float(self.family.mean(own) if self.family else np.arange(self.size) @ own[PROBABILITIES.name])

    def sample(self, rng: np.random.Generator, values: Values, n: int) -> Floats:
        own = self.pick(values)
        if self.family:
            return np.asarray(self.family.sample(rng, own, n))
        borders = np.cumsum(own[PROBABILITIES.name])
        return np.asarray(borders[:-1].searchsorted(rng.random(n) * borders[-1], "right"), float)

    @np.errstate(all="ignore")
    def distance(self, one: Values, other: Values) -> float:
        pair = self.pick(one), self.pick(other)
        if min(map(len, pair)) < len(self.parameters):
            return 0.0
        if not self.family:
            return float(np.sum(np.subtract(*(own[PROBABILITIES.name] for own in pair)) ** 2))
        coordinates = [np.array([p.coordinate(own[p.name]) for p in self.parameters], float) for own in pair]
        centres, spreads = np.transpose([self.family.formulas.extent(*own) for own in coordinates])
        return float(np.nan_to_num(np.subtract(*centres) / np.hypot(*spreads)).clip(-1e6, 1e6) ** 2)


def _lay_out(layout: Layout, word: int, role: Any) -> None:
    places, at, statistics_at, point = [], 0, 0, 0
    given_at = sum(part.size for part in role.family.parts)
    for part in role.family.parts:
        fields = {"at": at, "size": part.size, "statistics_at": statistics_at, "point": point}
        if part.family:
            places.append(layout.add(ScalarColumn, scalar_role(part.family, part.support), given_at=given_at, **fields))
            given_at += len(part.parameters) - part.size
        else:
            places.append(layout.add(LevelColumn, part.size, **fields))
        at, statistics_at = at + part.size, statistics_at + part.size + bool(part.family)
        point += len(part.levels) or 1
    layout.enlist(word, places)


@struct
class Independent(Component):
    is_bounded = initially(lambda role: role.family.is_bounded)
    stops = initially(0)  # its columns keep their own, and may be more than a word has bits
    columns: Items[ClassColumn] = Declared(_lay_out)  # type: ignore[assignment]
    width: int = initially(lambda role: len(role.family.parts))
    log_weight: float

    @classmethod
    def slots_of(cls, parameter: Parameter, role: Any) -> list[Slot]:
        if parameter.domain is not Domain.SHARES:
            return [Slot(parameter, 1, False, 1)]
        return [Slot(parameter, len(parameter.example), False, len(parameter.example) - 1, level_directions)]

    @classmethod
    def count_statistics(cls, role: Any) -> int:
        return sum(part.size + bool(part.family) for part in role.family.parts)

    @classmethod
    def cost(cls, role: Role) -> tuple[float, float]:
        parts = role.family.parts  # type: ignore[attr-defined]
        each = [min(0.2 * p.size, 2.0) if not p.family else 1.0 if p.support == EVERYWHERE else 2.5 for p in parts]
        return 0.5 + sum(each), 400.0 + 40 * role.size

    def encode(self, parameter: Parameter, value: Any, coordinates: Floats) -> None:
        with np.errstate(divide="ignore"):  # a level may have probability 0
            coordinates[:] = parameter.coordinate(value)

    def describe_collapse(self) -> str:
        return "one value of a numeric column, in the class at"

    @kernel
    def prepare(self, theta: Doubles, log_weight: float, kinds: int) -> None:
        self.log_weight = log_weight
        for j in range(self.width):
            self.columns[j].prepare(theta)

    @kernel
    def log_prob(self, block: Block, logs: Doubles) -> None:
        fill(logs, BLOCK, self.log_weight)
        for j in range(self.width):
            self.columns[j].add_log_prob(block.values + j * BLOCK, logs)

    @kernel
    def accumulate(self, block: Block, shares: Doubles) -> None:
        for j in range(self.width):
            self.columns[j].accumulate(block.values + j * BLOCK, shares, self.sums)

    @kernel
    def measure(self, theta: Doubles, units: Doubles) -> bool:
        collapses = 0
        fill(units, self.size, 1.0)
        for j in range(self.width):
            collapses += self.columns[j].measure(theta, self.at, units)
        return collapses > 0

    @kernel
    def gradient(self, theta: Doubles, statistics: Doubles, out: Doubles) -> None:
        growing = 0
        for j in range(self.width):
            growing += self.columns[j].gradient(theta, statistics, out)
        self.is_growing = growing > 0

    @kernel
    def precondition(self, position: Position, vector: Doubles) -> None:
        for j in range(self.width):
            self.columns[j].precondition(position, self.at, position.statistics + self.statistics_at, vector + self.at)

    @kernel
    def maximize(self, position: Position, step: Doubles) -> None:
        for j in range(self.width):
            self.columns[j].maximize(position, self.at, position.statistics + self.statistics_at, step + self.at)

    @kernel
    def normalize(self, theta: Doubles) -> None:
        for j in range(self.width):
            self.columns[j].normalize(theta)

    @kernel
    def start(self, moments: Doubles, theta: Doubles) -> None:
        for j in range(self.width):
            self.columns[j].start(moments, moments + self.dimensions, theta)

    @kernel
    def moments(self, theta: Doubles, out: Doubles) -> None:
        for j in range(self.width):
            self.columns[j].moments(theta, out, out + self.dimensions)

    @kernel
    def narrowness(self, theta: Doubles, mass: float, n: float) -> float:
        trace = 0.0
        for j in range(self.width):
            trace += self.columns[j].narrowness(theta, mass, n)
        return trace


@dataclass(frozen=True, eq=False, kw_only=True)
class IndependentFamily(TableFamily):
    parts: tuple[Part, ...]

    def nest(self, values: Values) -> dict[str, Any]:
        columns = {}
        for part in self.parts:
            own = part.pick(values)
            if not part.family:
                shares = own[PROBABILITIES.name] or [None] * part.size
                own = {PROBABILITIES.name: dict(zip(part.levels, shares, strict=True))}
            columns[part.name] = own
        return {"weight": values["weight"], "columns": columns}

    def write(self, values: Values) -> dict[str, Any]:
        nested = self.nest(values)
        for part in self.parts:
            family = part.family.name if part.family else CATEGORICAL
            nested["columns"][part.name] = {"family": family, **nested["columns"][part.name]}
        return nested


@lru_cache(64)
def independent_family(parts: tuple[Part, ...]) -> IndependentFamily:
    parameters = [
        replace(own, name=part.key(own.name), example=own.example if part.family else part.levels)
        for part in parts
        for own in part.parameters
    ]
    return IndependentFamily(
        name=INDEPENDENT,
        parameters=tuple(sorted(parameters, key=lambda own: own.given)),
        component=Independent,
        sample=lambda rng, values, n: np.array([part.sample(rng, values, n) for part in parts]).T,
        mean=lambda values: [part.mean(values) for part in parts],
        distance=lambda one, other: sum(part.distance(one, other) for part in parts),
        has_local_optima=any(part.family and part.family.has_local_optima for part in parts),
        is_bounded=all(not part.family or part.family.discrete for part in parts),
        recipe=(independent_family, (parts,)),
        parts=parts,
    )
