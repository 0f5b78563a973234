"""Where a model's parameters lie in theta, and which are free. No data enter, so fits of one shape share a frame."""

import math
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from mixserve.core.families.base import Family, Support
from mixserve.core.jit.declare import struct_array
from mixserve.core.kernels.run import run_size
from mixserve.core.kernels.soundness import tally_width
from mixserve.core.kernels.structs import FIXED, UNIVARIATE_STRIDE, Layout, Member
from mixserve.core.kernels.univariate import FAMILY_KERNELS
from mixserve.core.lazy import lazy
from mixserve.core.options import CovarianceType

_HIGHEST = 560.0
_MOST_SHARED = 4096
"""Components × dimensions². A larger frame is not kept, as it takes memory and no time to speak of."""


class Role(NamedTuple):
    """All that a frame knows of a component."""

    family: Family
    support: Support
    held: frozenset[str]
    kind: int
    """The first component that it may trade places with."""
    is_tied: bool


@cache
def triangle(d: int, diagonal: bool) -> tuple[Any, Any]:
    """The rows and columns of a covariance's stored entries."""
    return (np.arange(d), np.arange(d)) if diagonal else np.tril_indices(d)


def _member(role: Role) -> Member:
    family, kernels = role.family, FAMILY_KERNELS.get(role.family)
    addresses = {name: kernel.address for name, kernel in kernels._asdict().items() if kernel} if kernels else {}
    free = [parameter for parameter in family.estimated if parameter.name not in role.held]
    return Member(
        **addresses,
        estimated=len(family.estimated) if kernels else 0,
        logarithmic=sum(parameter.is_logarithmic << j for j, parameter in enumerate(family.estimated)),
        spreading=sum(parameter.spreads << j for j, parameter in enumerate(family.estimated)),
        low=role.support.low,
        high=role.support.high,
        whole=role.support.whole,
        discrete=family.discrete,
        movable=bool(free),
        shrinks=not role.is_tied and any(parameter.spreads for parameter in free),
        kind=role.kind,
    )


class Frame:
    def __init__(self, roles: tuple[Role, ...], covariance_type: CovarianceType, d: int) -> None:
        self.roles, self.dimensions = roles, d
        self.is_diagonal = d > 1 and covariance_type in ("diagonal", "spherical")
        self._is_spherical = d > 1 and covariance_type == "spherical"
        self.stride = UNIVARIATE_STRIDE if d == 1 else 1 + d + (d if self.is_diagonal else d * (d + 1) // 2)
        self.size = -(-len(roles) * self.stride // 8) * 8
        self.statistics_size = 1 + len(roles) * (self.stride + 1)
        self.has_closed_form = all(role.family.formulas is None or role.family.formulas.maximize for role in roles)
        self.unset, self.ceilings = np.zeros(self.size), np.full(self.size, _HIGHEST)
        for k, role in enumerate(roles):
            self.unset[k * self.stride :][: self.stride if d > 1 else 1 + len(role.family.parameters)] = math.nan
        self.bounded = [
            (at, parameter.ceiling)
            for k, role in enumerate(roles)
            for at, parameter in enumerate(role.family.estimated, k * self.stride + 1)
            if parameter.ceiling
        ]
        """The coordinates whose largest value depends on the data."""

    def slots(self, k: int) -> dict[str, range]:
        """Where each of component k's parameters lies in theta."""
        at, d = k * self.stride, self.dimensions
        if d > 1:
            return {
                "weight": range(at, at + 1),
                "mean": range(at + 1, at + 1 + d),
                "covariance": range(at + 1 + d, at + self.stride),
            }
        names = ["weight", *(parameter.name for parameter in self.roles[k].family.parameters)]
        return {name: range(at + j, at + j + 1) for j, name in enumerate(names)}

    def is_logarithm(self, at: int) -> bool:
        """Whether a free coordinate is the log or logit of one number."""
        k, j = divmod(at, self.stride)
        return j == 0 or (self.dimensions == 1 and self.roles[k].family.parameters[j - 1].is_logarithmic)

    @lazy
    def leaders(self) -> Any:
        """As `Layout.leader`."""
        leaders, spread_name = np.full(self.size, FIXED), "variance" if self.dimensions == 1 else "covariance"
        first_tied = next((k for k, role in enumerate(self.roles) if role.is_tied), 0)
        for k, role in enumerate(self.roles):
            for name, slot in self.slots(k).items():
                own = self.slots(first_tied)[name] if name == spread_name and role.is_tied else slot
                if name not in role.held:
                    is_one_number = name == "covariance" and self._is_spherical
                    leaders[slot.start : slot.stop] = own.start if is_one_number else np.arange(own.start, own.stop)
        return leaders

    @lazy
    def n_parameters(self) -> int:
        has_free_weight = any("weight" not in role.held for role in self.roles)
        return int((self.leaders == np.arange(self.size)).sum()) - has_free_weight

    @lazy
    def layout(self) -> Layout:
        """With no value given, and without the fields that come from the data."""
        return Layout(
            members=struct_array([_member(role) for role in self.roles]),
            count=len(self.roles),
            dimensions=self.dimensions,
            stride=self.stride,
            size=self.size,
            diagonal=self.is_diagonal,
            spherical=self._is_spherical,
            tied=any(role.is_tied for role in self.roles),
            leader=self.leaders,
            given=self.unset,
            ceiling=self.ceilings,
            free_weight=1.0,
        )

    @lazy
    def run_size(self) -> int:
        return run_size(self.layout)

    @lazy
    def tally_width(self) -> int:
        return tally_width(self.layout)


_shared_frame = lru_cache(128)(Frame)


def frame_of(roles: tuple[Role, ...], covariance_type: CovarianceType, d: int) -> Frame:
    return (_shared_frame if len(roles) * d * d <= _MOST_SHARED else Frame)(roles, covariance_type, d)
