"""Where a model's parameters lie in theta, and which are fixed or shared. Fits of one shape share it."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.compile.linear import padded
from mixserve.core.compile.workspace import Layout, word_of
from mixserve.core.components.component import Constraints, Role, Slot, role_of
from mixserve.core.components.family import HIGHEST, WEIGHT, Parameter
from mixserve.core.errors import InputError
from mixserve.core.lazy import lazy
from mixserve.core.model.entry import Likeness
from mixserve.core.model.mixture import Mixture, Sizes

_MOST_KEPT = 16_384
"""Components × dimensions². A larger structure is not kept, as it takes memory, and little time beside its fit."""
_WEIGHT_SLOT = Slot(WEIGHT, 1, False, 1)
_UNUSED = np.array([[0], [0], [math.nan], [-math.inf], [math.inf]])
"""The limits of a coordinate that is not estimated, in the order of `Constraints`."""


def _groups(members: Sequence[Likeness], code: str) -> list[list[int]]:
    """For each component, those that it shares parameters with: its entry's, or else its family's."""
    found: dict[object, list[int]] = {}
    groups = []
    for k, member in enumerate(members):
        is_tied = "E" in code and member.family.covariance and member.family.covariance not in dict(member.held)
        groups.append(found.setdefault(member.sharing_entry or (member.family if is_tied else k), []))
        groups[-1].append(k)
    for family in {member.family for member in members if member.held and member.family.covariance and "E" in code}:
        if len({dict(member.held).get(family.covariance or "") for member in members if member.family is family}) > 1:
            detail = "Tied components share one variance or covariance. Fix it alike for all of them, or for none."
            raise InputError(detail, "/covariance_type")
    return groups


def _role(member: Likeness, code: str, d: int, is_alone: bool) -> Role:
    shared, covariance = frozenset() if is_alone else member.shared, member.family.covariance
    if is_alone or covariance in dict(member.held):
        code = code.replace("E", "V")
    elif covariance in shared:
        code = code.replace("V", "E")
    elif covariance and code[0] == "E":
        shared |= {covariance}
    return role_of(member.family, member.support, d, frozenset(dict(member.held)), shared, code)


def _limits_of(role: Role) -> Floats:
    """A column like `_UNUSED` for its weight, and for each of its coordinates."""
    slots, rows = [_WEIGHT_SLOT, *role.slots], []
    for slot in slots:
        own, row = slot.parameter, _UNUSED.ravel().tolist()
        if slot.freedom and own.name not in role.held:
            row[:2] = 1, slot.is_shared
            if own.is_logarithmic:
                row[3:] = own.lowest, HIGHEST
            if own.floor is not None:
                row[3] = own.coordinate(own.floor)
        rows.append(row)
    return np.array(rows).T.repeat([slot.size for slot in slots], axis=1)


class Structure:
    def __init__(self, members: tuple[Likeness, ...], code: str, d: int) -> None:
        self._members, self.groups, count = members, _groups(members, code), len(members)
        self.kinds = [members.index(member) for member in members]
        roles = {kind: _role(members[kind], code, d, len(self.groups[kind]) == 1) for kind in set(self.kinds)}
        self.roles = [roles[kind] for kind in self.kinds]
        self.offsets = [*itertools.accumulate((role.size for role in self.roles), initial=count)]
        own_statistics = [role.statistics_size for role in self.roles]
        *self._statistics_at, statistics_size = itertools.accumulate(own_statistics, initial=1 + 2 * count)
        span = max(role.family.component.span_of(role) for role in self.roles)
        self.sizes = Sizes(count, d, code[2] != "I", padded(self.offsets[-1]), statistics_size, span)
        self.row_cost, self.pass_cost = map(sum, zip(*[role.cost for role in self.roles], strict=True))
        self._kept: tuple[list[float], Constraints | None] = [], None

    def slots(self, k: int) -> Iterator[tuple[Slot, slice]]:
        """With their places in theta. The weight's comes first."""
        yield _WEIGHT_SLOT, slice(k, k + 1)
        at = self.offsets[k]
        for slot in self.roles[k].slots:
            yield slot, slice(at, at := at + slot.size)

    @lazy
    def places(self) -> list[dict[Parameter, slice]]:
        """For each component, the coordinates of each parameter."""
        found: list[dict[Parameter, slice]] = [{} for _ in self.roles]
        for k, own in enumerate(found):
            for slot, place in self.slots(k):
                own[slot.parameter] = slice(own.get(slot.parameter, place).start, place.stop)
        return found

    def free_slots(self) -> Iterator[tuple[int, Slot, slice]]:
        """With their components."""
        for k, role in enumerate(self.roles):
            for slot, place in self.slots(k):
                if slot.freedom and slot.parameter.name not in role.held:
                    yield k, slot, place

    @lazy
    def n_parameters(self) -> int:
        freedom = sum([slot.freedom for role in self.roles for slot in role.free_slots if not slot.is_shared])
        firsts = [role for k, role in enumerate(self.roles) if self.groups[k][0] == k]
        freedom += sum([slot.freedom for role in firsts for slot in role.free_slots if slot.is_shared])
        weights = sum(["weight" not in role.held for role in self.roles])
        return freedom + max(weights - 1, 0)

    @lazy
    def limits(self) -> dict[str, np.ndarray]:
        """The arrays of `Constraints`, before any value is given or any data are seen."""
        padding = _UNUSED.repeat(self.sizes.size - self.offsets[-1], axis=1)
        padding[2] = 0.0
        by_role = {role: _limits_of(role) for role in set(self.roles)}
        own = [by_role[role] for role in self.roles]
        parts = [*[each[:, :1] for each in own], *[each[:, 1:] for each in own], padding]
        columns = np.ascontiguousarray(np.concatenate(parts, axis=1))
        found = dict(zip(("is_estimated", "is_shared", "given", "floor", "ceiling"), columns, strict=True))
        return found | {"is_shared": found["is_shared"].astype(np.int64)}

    @lazy
    def _ceilings(self) -> list[tuple[slice, Parameter, Callable[[float], float]]]:
        has_any = any(own.ceiling for role in set(self.roles) for own in role.family.parameters)
        slots = self.free_slots() if has_any else ()
        return [(place, own, own.ceiling) for _, slot, place in slots if (own := slot.parameter).ceiling]

    def limits_for(self, largest: float) -> dict[str, np.ndarray]:
        """For data with that largest value."""
        ceilings = self.limits["ceiling"].copy()
        for place, parameter, ceiling in self._ceilings:
            ceilings[place] = parameter.coordinate(ceiling(largest))
        return self.limits | {"ceiling": ceilings}

    def plain_constraints(self, largest: float) -> Constraints:
        """Where no value is given. The last are kept, since the ceilings seldom change."""
        key, (kept_key, kept) = [ceiling(largest) for _, _, ceiling in self._ceilings], self._kept
        if kept is None or key != kept_key:
            self._kept = key, (kept := Constraints(**self.limits_for(largest), free_weight=1.0))
        return kept

    @lazy
    def layout(self) -> Layout:
        layout, forms = Layout(Mixture, self.sizes), [(role.family, role.covariance_code) for role in self.roles]
        places = [
            layout.add(
                role.family.component,
                role,
                index=k,
                at=self.offsets[k],
                statistics_at=self._statistics_at[k],
                kind=self.kinds[k],
                is_added=self._members[k].is_added,
                form=forms.index(forms[k]),
                members=len(self.groups[k]) * (self.groups[k][0] == k),
            )
            for k, role in enumerate(self.roles)
        ]
        layout.enlist(word_of(Mixture, "components"), places)
        for k, group in enumerate(self.groups):
            if group[0] == k:
                component = self.roles[k].family.component
                layout.enlist(places[k] + word_of(component, "group"), [places[own] for own in group])
                for name in component.member_arrays:
                    layout.reserve(places[k] + word_of(component, name), len(group))
        return layout


_kept_structure = lru_cache(1024)(Structure)


def structure_of(members: tuple[Likeness, ...], code: str, d: int) -> Structure:
    return (_kept_structure if len(members) * d * d <= _MOST_KEPT else Structure)(members, code, d)
