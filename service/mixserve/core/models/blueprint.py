"""One model's shape: its components, and which of their parameters are fixed or tied."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.errors import InputError
from mixserve.core.families.base import Domain, Family, Support, Values
from mixserve.core.families.multivariate_normal import MULTIVARIATE_NORMAL
from mixserve.core.families.normal import NORMAL
from mixserve.core.jit.declare import struct_array
from mixserve.core.kernels.covariance import read_covariance, write_covariance
from mixserve.core.kernels.steps import LOWEST
from mixserve.core.kernels.structs import FIXED, UNIVARIATE_STRIDE, Layout, Member
from mixserve.core.kernels.univariate import FAMILY_KERNELS
from mixserve.core.models.entries import Entry
from mixserve.core.options import CovarianceType
from mixserve.core.results import Component

_HIGHEST = 560.0
_BEYOND_EXP = 720.0
"""A finite coordinate that stands for a probability or a rate of exactly 0."""


@cache
def _triangle(d: int, diagonal: bool) -> tuple[Any, Any]:
    return (np.arange(d), np.arange(d)) if diagonal else np.tril_indices(d)


@cache
def _member(family: Family, support: Support, free: frozenset[str], kind: int, tied: bool) -> Member:
    kernels = FAMILY_KERNELS.get(family)
    addresses = {name: kernel.address for name, kernel in kernels._asdict().items() if kernel} if kernels else {}
    return Member(
        **addresses,
        estimated=len(family.estimated) if kernels else 0,
        logarithmic=sum(parameter.is_logarithmic << j for j, parameter in enumerate(family.estimated)),
        spreading=sum(parameter.spreads << j for j, parameter in enumerate(family.estimated)),
        low=support.low,
        high=support.high,
        whole=support.whole,
        discrete=family.discrete,
        movable=bool(free),
        shrinks=not tied and any(parameter.spreads and parameter.name in free for parameter in family.estimated),
        kind=kind,
    )


class Blueprint:
    def __init__(
        self,
        members: Sequence[Entry],
        covariance_type: CovarianceType,
        scale: Floats,
        n: float = 1.0,
        resolution: float = 0.0,
        largest: float = 1.0,
    ) -> None:
        """`scale` is the data's covariance, `n` their weight and `largest` their largest value."""
        self.members, self.covariance_type = members, covariance_type
        self._data = (scale, n, resolution, largest)
        self.dimensions = d = len(scale)
        self.is_diagonal = d > 1 and covariance_type in ("diagonal", "spherical")
        self.stride = UNIVARIATE_STRIDE if d == 1 else 1 + d + (d if self.is_diagonal else d * (d + 1) // 2)
        self.size = -(-len(members) * self.stride // 8) * 8
        self.statistics_size = 1 + len(members) * (self.stride + 1)
        held = [(member.family, member.as_vector, member.held if member.values else {}) for member in members]
        self.kinds = [held.index(own) for own in held]
        self._held = [own for *_, own in held]
        self._tied = self._find_tied() if covariance_type == "tied" else []

    def __reduce__(self) -> tuple[Any, ...]:
        return Blueprint, (self.members, self.covariance_type, *self._data)

    def _find_tied(self) -> list[int]:
        normals = [k for k, member in enumerate(self.members) if member.family in (NORMAL, MULTIVARIATE_NORMAL)]
        spreads = [self._held[k].get("variance") or self._held[k].get("covariance") for k in normals]
        if any(spread != spreads[0] for spread in spreads):
            detail = "Tied components share one variance or covariance. Fix it alike for all of them, or for none."
            raise InputError(detail, "/covariance_type")
        return normals if len(normals) > 1 and spreads[0] is None else []

    def slots(self, k: int) -> dict[str, range]:
        """Where each of component k's parameters lies in theta."""
        at, d = k * self.stride, self.dimensions
        if d > 1:
            return {
                "weight": range(at, at + 1),
                "mean": range(at + 1, at + 1 + d),
                "covariance": range(at + 1 + d, at + self.stride),
            }
        names = ["weight", *(parameter.name for parameter in self.members[k].family.parameters)]
        return {name: range(at + j, at + j + 1) for j, name in enumerate(names)}

    def is_logarithm(self, at: int) -> bool:
        """Whether a free coordinate is the log or logit of one number."""
        k, j = divmod(at, self.stride)
        return j == 0 or (self.dimensions == 1 and self.members[k].family.parameters[j - 1].is_logarithmic)

    @cached_property
    def leaders(self) -> list[int]:
        leaders, spread_name = [FIXED] * self.size, "variance" if self.dimensions == 1 else "covariance"
        for k, held in enumerate(self._held):
            for name, slot in self.slots(k).items():
                own: Sequence[int] = slot
                if name == spread_name and k in self._tied:
                    own = self.slots(self._tied[0])[name]
                elif name == "covariance" and self.covariance_type == "spherical":
                    own = [slot.start] * len(slot)
                if name not in held:
                    leaders[slot.start : slot.stop] = own
        return leaders

    @cached_property
    def n_parameters(self) -> int:
        has_free_weight = any("weight" not in held for held in self._held)
        return len(set(self.leaders) - {FIXED}) - has_free_weight

    @cached_property
    def layout(self) -> Layout:
        scale, n, resolution, largest = self._data
        members, ceilings = [], [_HIGHEST] * self.size
        for k, (member, held) in enumerate(zip(self.members, self._held, strict=True)):
            free = frozenset(parameter.name for parameter in member.family.estimated if parameter.name not in held)
            make = _member.__wrapped__ if len(member.family.estimated) < len(member.family.parameters) else _member
            members.append(make(member.family, member.support, free, self.kinds[k], k in self._tied))
            for j, parameter in enumerate(member.family.estimated, k * self.stride + 1):
                if parameter.ceiling:
                    ceilings[j] = math.log(parameter.ceiling(largest))
        self.given, self.ceilings = np.zeros(self.size), np.array(ceilings)
        layout = Layout(
            members=struct_array(members),
            count=len(members),
            dimensions=self.dimensions,
            stride=self.stride,
            size=self.size,
            diagonal=self.is_diagonal,
            spherical=self.is_diagonal and self.covariance_type == "spherical",
            tied=bool(self._tied),
            leader=np.array(self.leaders),
            given=self.given,
            ceiling=self.ceilings,
            free_weight=max(1 - sum(held.get("weight", 0) for held in self._held), 1e-300),
            n=n,
            resolution=resolution,
            covariance=scale[_triangle(self.dimensions, False)],
        )
        for k, member in enumerate(self.members):
            self._encode(layout, k, member.values, self.given[k * self.stride : (k + 1) * self.stride])
        return layout

    def _encode(self, layout: Layout, k: int, values: Values, out: Floats) -> None:
        """NaN where there is no value."""
        member, d = self.members[k], self.dimensions
        out[: self.stride if d > 1 else 1 + len(member.family.parameters)] = math.nan
        if "weight" in values:
            out[0] = math.log(values["weight"]) if values["weight"] else -_BEYOND_EXP
        for j, parameter in enumerate(member.family.parameters if d == 1 else (), 1):
            if parameter.name in values:
                coordinate = parameter.coordinate(values[parameter.name])
                out[j] = coordinate if math.isfinite(coordinate) else math.copysign(_BEYOND_EXP, coordinate)
        if d > 1 and "mean" in values:
            out[1 : 1 + d] = values["mean"]
        if d > 1 and "covariance" in values:
            covariance = np.array(values["covariance"])
            if self.is_diagonal and "covariance" in member.fixed:
                variances = (
                    covariance.diagonal() if self.covariance_type == "diagonal" else np.full(d, covariance[0, 0])
                )
                if (covariance != np.diag(variances)).any():
                    detail = f"This fixed covariance is not {self.covariance_type}. Change it, or covariance_type."
                    raise InputError(detail, f"{member.pointer}/covariance")
            write_covariance(layout, covariance[_triangle(d, self.is_diagonal)], out[1:])

    def encode(self, components: Sequence[Values]) -> Floats:
        theta = np.zeros(self.size)
        for k, values in enumerate(components):
            self._encode(self.layout, k, values, theta[k * self.stride : (k + 1) * self.stride])
        return theta

    def decode_one(self, k: int, own: Floats) -> dict[str, Any]:
        """Component k's values, from its part of theta. Held values come back exactly as they were given."""
        d, coordinates = self.dimensions, own.tolist()
        values: dict[str, Any] = {"weight": math.exp(coordinates[0]) if coordinates[0] > LOWEST else 0.0}
        if d > 1:
            packed, covariance = np.empty(2 * self.stride), np.zeros((d, d))
            read_covariance(self.layout, own[1:], packed, packed[self.stride :])
            rows, columns = _triangle(d, self.is_diagonal)
            covariance[rows, columns] = covariance[columns, rows] = packed[: len(rows)]
            values |= {"mean": coordinates[1 : 1 + d], "covariance": covariance.tolist()}
        else:
            for parameter, coordinate in zip(self.members[k].family.parameters, coordinates[1:], strict=False):
                is_zero = coordinate <= LOWEST and parameter.domain in (Domain.NON_NEGATIVE, Domain.PROBABILITY)
                values[parameter.name] = 0.0 if is_zero else parameter.value(coordinate)
        return values | self._held[k]

    def rows(self, theta: Floats) -> Floats:
        """A view of theta with a row for each component."""
        return theta[: len(self.members) * self.stride].reshape(-1, self.stride)

    def decode(self, theta: Floats) -> list[dict[str, Any]]:
        return [self.decode_one(k, own) for k, own in enumerate(self.rows(theta))]

    def report(self, k: int, values: Values) -> Component:
        """Component k's values, or figures about them, under the names that the caller used."""
        member = self.members[k]
        if not member.as_vector:
            return dict(values)
        mean, variance = values["mean"], values["variance"]
        return {
            "weight": values["weight"],
            "mean": None if mean is None else [mean],
            "covariance": None if variance is None else [[variance]],
        }

    def components(self, values: Sequence[Values]) -> list[Component]:
        names = [MULTIVARIATE_NORMAL.name if member.as_vector else member.family.name for member in self.members]
        return [
            {"family": name, **self.report(k, own)} for k, (name, own) in enumerate(zip(names, values, strict=True))
        ]


def model_blueprint(entries: Sequence[Entry]) -> tuple[Blueprint, Floats]:
    """For a complete model, with its theta."""
    d = entries[0].dimensions
    independent = d > 1 and all(np.count_nonzero(entry.values["covariance"]) == d for entry in entries)
    blueprint = Blueprint(entries, "diagonal" if independent else "full", np.eye(d))
    theta = blueprint.encode([entry.values for entry in entries])
    blueprint.rows(theta)[[not entry.values["weight"] for entry in entries], 0] = -math.inf
    return blueprint, theta
