"""One model for one set of data: its components, and the way from their values to theta and back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mixserve.core.arrays import Floats, Integers
from mixserve.core.components.component import Component, Constraints, DataFacts, Prior
from mixserve.core.components.elliptical import stored_entries
from mixserve.core.components.family import WEIGHT, Values
from mixserve.core.data.block import GAPS, INTERVALS, WINDOWS
from mixserve.core.data.shards import Shard
from mixserve.core.errors import InputError
from mixserve.core.lazy import lazy
from mixserve.core.model.entry import Entry
from mixserve.core.model.mixture import Mixture
from mixserve.core.model.structure import structure_of
from mixserve.core.options import CovarianceType, code_of

_NO_PRIOR = Prior()
NEVER: Integers = np.zeros(1, np.int64)
_SLOWER_KINDS = {INTERVALS: 20, WINDOWS: 50, GAPS: 20}
"""How many times a plain row's work they take."""


_filled = lru_cache(64)(np.full)


class Shrinkage(NamedTuple):
    """As a `Prior`, but with a square target."""

    rows: float
    enough: float
    cost: float
    target: Floats
    is_dense: bool

    def as_prior(self) -> Prior:
        target = self.target if self.is_dense else np.diag(self.target.diagonal())
        stored = target[stored_entries(len(target), self.is_dense)]
        return Prior(
            rows=self.rows,
            enough=self.enough,
            cost=self.cost,
            target=stored,
            log_determinant=np.linalg.slogdet(target)[1],
        )


@dataclass(eq=False)
class Facts:
    """What a model knows of the data."""

    covariance: Floats
    n: float = 1.0
    resolution: float = 0.0
    largest: float = 1.0
    standardize: bool = False
    blur: Floats | None = None
    """For each column, the variance that a recorded value is taken to have."""
    shrinkage: Shrinkage | None = None
    smallest: float = 0.0
    means: Floats | None = None
    halts: tuple[Integers, Integers] = NEVER, NEVER
    """The control's cancellation, and the clock's alarm."""

    @lazy
    def struct(self) -> DataFacts:
        variances, d = self.covariance.diagonal().copy(), len(self.covariance)
        return DataFacts(
            n=self.n,
            resolution=self.resolution,
            lowest=self.smallest,
            highest=self.largest,
            covariance=variances if d == 1 else self.covariance[stored_entries(d, True)],
            variances=variances,
            prior=self.shrinkage.as_prior() if self.shrinkage else _NO_PRIOR,
            is_blurred=self.blur is not None,
            blur=0 if self.blur is None else self.blur,
            means=_filled(d, 0.0) if self.means is None else self.means,
            column_units=np.sqrt(variances) if self.standardize else _filled(d, 1.0),
            cancellation=self.halts[0],
            alarm=self.halts[1],
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "struct"}


class ModelSpec:
    def __init__(self, members: Sequence[Entry], covariance_type: CovarianceType, facts: Facts) -> None:
        self.members, self.covariance_type, self.facts = members, covariance_type, facts
        code, self.dimensions = code_of(covariance_type), len(facts.covariance)
        code = code if self.dimensions > 1 else "EEE" if code[0] == "E" else "VVV"
        self.structure = structure_of(tuple([member.likeness for member in members]), code, self.dimensions)
        self.sizes = self.structure.sizes

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelSpec, (self.members, self.covariance_type, self.facts)

    @property
    def asked_count(self) -> int:
        """Of the components that were not added. They come first."""
        return sum([not member.is_added for member in self.members])

    def pass_cost(self, shards: Sequence[Shard]) -> float:
        """Roughly, in nanoseconds. It sizes budgets and batches, which must not depend on a real clock."""
        rows = sum([(shard.size + 32) * _SLOWER_KINDS.get(shard.kind, 1) for shard in shards])
        gaps = sum([own.gap_cubes for own in shards if own.kind & GAPS]) * self.sizes.count * self.sizes.is_dense
        return float(max(rows * self.structure.row_cost, gaps) + self.structure.pass_cost)

    @lazy
    def constraints(self) -> Constraints:
        """Its `given` is blank until that of the spec is asked for, which a search does first."""
        if not any(member.values for member in self.members):
            return self.structure.plain_constraints(self.facts.largest)
        limits, held = (
            self.structure.limits_for(self.facts.largest),
            sum(own.held.get("weight", 0) for own in self.members),
        )
        return Constraints(**limits | {"given": limits["given"].copy()}, free_weight=max(1 - held, 1e-300))

    def new_mixture(self) -> Mixture:
        """A copy in memory, for a thread that helps with a pass."""
        return self.structure.layout.allocate({"data": self.facts.struct, "constraints": self.constraints})  # type: ignore[no-any-return]

    @lazy
    def mixture(self) -> Mixture:
        """For the thread that fits this model. Others may only decode with it, since short kernels keep the GIL."""
        return self.new_mixture()

    @lazy
    def given(self) -> Floats:
        """The fixed coordinates and the caller's start; NaN elsewhere."""
        given: Floats = vars(self.constraints)["given"]
        if any(member.values for member in self.members):
            given[:] = self.encode([member.values for member in self.members])
        return given

    def component(self, k: int) -> Component:
        return self.mixture.item("components", k, self.members[k].family.component)  # type: ignore[no-any-return]

    def encode(self, components: Sequence[Values]) -> Floats:
        """NaN where there is no value."""
        theta: Floats = self.structure.limits["given"].copy()
        for k, (member, values) in enumerate(zip(self.members, components, strict=False)):
            component = self.component(k)
            for parameter, place in self.structure.places[k].items():
                if parameter.name in values:
                    component.encode(parameter, value := values[parameter.name], theta[place])
                    is_fixed_matrix = parameter.rank == 2 and parameter.name in member.fixed
                    if is_fixed_matrix and not _is_alike(component.decode(parameter, theta[place]), np.array(value)):
                        detail = (
                            f"This fixed {parameter.name} is not {self.covariance_type}. Change it, or covariance_type."
                        )
                        raise InputError(detail, f"{member.pointer}/{parameter.name}")
        return theta

    def decode_one(self, k: int, theta: Floats) -> dict[str, Any]:
        """Held values come back exactly as they were given."""
        component, held = self.component(k), self.members[k].held
        return {
            parameter.name: held[parameter.name]
            if parameter.name in held
            else component.decode(parameter, theta[place])
            for parameter, place in self.structure.places[k].items()
        }

    def decode(self, theta: Floats) -> list[dict[str, Any]]:
        return [self.decode_one(k, theta) for k in range(len(self.members))]

    def split(self, theta: Floats) -> list[tuple[float, Floats]]:
        """Each component's log weight and coordinates."""
        offsets = self.structure.offsets
        return [(theta[k], theta[offsets[k] : offsets[k + 1]]) for k in range(len(self.members))]

    def fits(self, parts: Sequence[tuple[float, Floats]]) -> bool:
        return [len(coordinates) for _, coordinates in parts] == [role.size for role in self.structure.roles]

    def join(self, parts: Sequence[tuple[float, Floats]]) -> Floats:
        """The reverse of `split`."""
        weights, coordinates = zip(*parts, strict=True)
        return np.concatenate([weights, *coordinates, np.zeros(self.sizes.size - self.structure.offsets[-1])])

    def components(self, values: Sequence[Values]) -> list[dict[str, Any]]:
        """As in JSON."""
        return [
            {
                "family": member.asked_family,
                **(member.as_asked if member.as_vector else member.family.write)(own),
                **({"added": True} if member.is_added else {}),
            }
            for member, own in zip(self.members, values, strict=True)
        ]


def _is_alike(found: Any, matrix: Floats) -> bool:
    spread = np.sqrt(matrix.diagonal())
    return bool((np.abs(found - matrix) <= 1e-9 * np.outer(spread, spread)).all())


def spec_of_model(entries: Sequence[Entry], cancellation: Integers = NEVER) -> tuple[ModelSpec, Floats]:
    """For a complete model, with its theta."""
    d = entries[0].dimensions
    matrices = [entry.values[p.name] for entry in entries for p in entry.family.parameters if p.rank == 2]
    is_diagonal = all(np.count_nonzero(matrix) == d for matrix in matrices)
    spec = ModelSpec(entries, "diagonal" if is_diagonal else "full", Facts(np.eye(d), halts=(cancellation, NEVER)))
    theta = spec.encode([entry.values for entry in entries])
    theta[: len(entries)][[not entry.values[WEIGHT.name] for entry in entries]] = -math.inf
    return spec, theta
