"""One model for one set of data: its components, and the way from their values to theta and back."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.errors import InputError
from mixserve.core.families.base import Domain, Values
from mixserve.core.families.multivariate_normal import MULTIVARIATE_NORMAL
from mixserve.core.kernels.covariance import read_covariance, write_covariance
from mixserve.core.kernels.steps import LOWEST
from mixserve.core.kernels.structs import Layout
from mixserve.core.lazy import lazy
from mixserve.core.models.entries import Entry
from mixserve.core.models.frame import Role, frame_of, triangle
from mixserve.core.options import CovarianceType
from mixserve.core.results import Component

_BEYOND_EXP = 720.0
"""A finite coordinate that stands for a probability or a rate of exactly 0."""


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
        self.members, self.covariance_type, self.scale = members, covariance_type, scale
        self._data = (n, resolution, largest)
        tied, alike = self._find_tied() if covariance_type == "tied" else [], [member.likeness for member in members]
        self.kinds = [alike.index(own) for own in alike]
        roles = [
            Role(member.family, member.support, frozenset(member.held), self.kinds[k], k in tied)
            for k, member in enumerate(members)
        ]
        self.frame = frame = frame_of(tuple(roles), covariance_type, len(scale))
        self.dimensions, self.stride, self.size = frame.dimensions, frame.stride, frame.size

    def __reduce__(self) -> tuple[Any, ...]:
        return Blueprint, (self.members, self.covariance_type, self.scale, *self._data)

    def _find_tied(self) -> list[int]:
        normals = [k for k, member in enumerate(self.members) if member.is_normal]
        spreads = [self.members[k].held.get("variance") or self.members[k].held.get("covariance") for k in normals]
        if any(spread != spreads[0] for spread in spreads):
            detail = "Tied components share one variance or covariance. Fix it alike for all of them, or for none."
            raise InputError(detail, "/covariance_type")
        return normals if len(normals) > 1 and spreads[0] is None else []

    @lazy
    def given(self) -> Floats:
        """The fixed coordinates and the caller's start; NaN elsewhere."""
        values = [member.values for member in self.members]
        return self.encode(values) if any(values) else self.frame.unset

    @lazy
    def layout(self) -> Layout:
        d, layout = self.dimensions, Layout.from_buffer_copy(self.frame.layout)
        layout.n, layout.resolution, largest = self._data
        layout.point("covariance", self.scale if d == 1 else self.scale[triangle(d, False)])
        if any(member.values for member in self.members):
            layout.free_weight = max(1 - sum(member.held.get("weight", 0) for member in self.members), 1e-300)
            layout.point("given", self.given)
        if self.frame.bounded:
            ceilings = self.frame.ceilings.copy()
            for at, ceiling in self.frame.bounded:
                ceilings[at] = math.log(ceiling(largest))
            layout.point("ceiling", ceilings)
        return layout

    def _encode(self, k: int, values: Values, out: Floats) -> None:
        member, d = self.members[k], self.dimensions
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
            if self.frame.is_diagonal and "covariance" in member.fixed:
                variances = (
                    covariance.diagonal() if self.covariance_type == "diagonal" else np.full(d, covariance[0, 0])
                )
                if (covariance != np.diag(variances)).any():
                    detail = f"This fixed covariance is not {self.covariance_type}. Change it, or covariance_type."
                    raise InputError(detail, f"{member.pointer}/covariance")
            write_covariance(self.frame.layout, covariance[triangle(d, self.frame.is_diagonal)], out[1:])

    def encode(self, components: Sequence[Values]) -> Floats:
        """NaN where there is no value."""
        theta = self.frame.unset.copy()
        for k, values in enumerate(components):
            self._encode(k, values, theta[k * self.stride : (k + 1) * self.stride])
        return theta

    def decode_one(self, k: int, own: Floats) -> dict[str, Any]:
        """Component k's values, from its part of theta. Held values come back exactly as they were given."""
        d, coordinates = self.dimensions, own.tolist()
        values: dict[str, Any] = {"weight": math.exp(coordinates[0]) if coordinates[0] > LOWEST else 0.0}
        if d > 1:
            packed, covariance = np.empty(2 * self.stride), np.zeros((d, d))
            read_covariance(self.frame.layout, own[1:], packed, packed[self.stride :])
            rows, columns = triangle(d, self.frame.is_diagonal)
            covariance[rows, columns] = covariance[columns, rows] = packed[: len(rows)]
            values |= {"mean": coordinates[1 : 1 + d], "covariance": covariance.tolist()}
        else:
            for parameter, coordinate in zip(self.members[k].family.parameters, coordinates[1:], strict=False):
                is_zero = coordinate <= LOWEST and parameter.domain in (Domain.NON_NEGATIVE, Domain.PROBABILITY)
                values[parameter.name] = 0.0 if is_zero else parameter.value(coordinate)
        return values | self.members[k].held

    def rows(self, theta: Floats) -> Floats:
        """A view of theta with a row for each component."""
        return theta[: len(self.members) * self.stride].reshape(-1, self.stride)

    def decode(self, theta: Floats) -> list[dict[str, Any]]:
        return [self.decode_one(k, theta[k * self.stride : (k + 1) * self.stride]) for k in range(len(self.members))]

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
