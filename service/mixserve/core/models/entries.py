"""Reads and checks components as JSON gives them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from mixserve.core.errors import InputError
from mixserve.core.families import FAMILIES
from mixserve.core.families.base import Domain, Family, Parameter, Support
from mixserve.core.families.multivariate_normal import MULTIVARIATE_NORMAL
from mixserve.core.families.normal import NORMAL
from mixserve.core.lazy import lazy

DEFAULT_COUNTS = range(1, 10)
_WEIGHT_SLACK = 0.01 + 1e-12
_LARGEST = 1e250
_COUNT_KEYS = ("count", "min_count", "max_count")
_IN_RANGE: dict[Domain, Callable[[float], bool]] = {
    Domain.REAL: lambda x: True,
    Domain.POSITIVE: lambda x: x > 0,
    Domain.NON_NEGATIVE: lambda x: x >= 0,
    Domain.PROBABILITY: lambda x: 0 <= x <= 1,
    Domain.COUNT: lambda x: 1 <= x <= 2**53 and x == int(x),
}


@dataclass(frozen=True)
class Entry:
    """One entry of a request's `components`, or one component of a model."""

    family: Family
    values: Mapping[str, Any] = field(default_factory=dict)
    """Those that the caller gave, `weight` among them."""
    fixed: frozenset[str] = frozenset()
    counts: range = range(1, 2)
    is_choice: bool = False
    as_vector: bool = False
    """A multivariate normal of one dimension is computed as a normal, and reported as it was asked for."""
    pointer: str = "/components"
    from_data: tuple[tuple[str, str], ...] = ()
    """Given parameters that were left out, each with the end of the data that it took."""

    @lazy
    def support(self) -> Support:
        return self.family.bounds(self.values)

    @property
    def dimensions(self) -> int:
        return len(self.values["mean"]) if self.family is MULTIVARIATE_NORMAL else 1

    @property
    def is_normal(self) -> bool:
        return self.family in (NORMAL, MULTIVARIATE_NORMAL)

    @lazy
    def likeness(self) -> tuple[Family, bool, dict[str, Any]]:
        """Components that are alike in this may trade places without changing the model."""
        return self.family, self.as_vector, self.held

    @lazy
    def started(self) -> set[str]:
        """The parameters whose values are only a start."""
        return self.values.keys() - self.held.keys()

    @lazy
    def held(self) -> dict[str, Any]:
        """The values that a fit does not change."""
        given = {parameter.name for parameter in self.family.parameters if parameter.given}
        return {name: value for name, value in self.values.items() if name in self.fixed or name in given}


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, np.integer, np.floating)) and not isinstance(value, bool)


def _array(parameter: Parameter, value: Any, pointer: str) -> list[Any]:
    refusal = InputError(f"{parameter.name} must be {parameter.domain.value}.", pointer)
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise refusal from None
    if (
        array.ndim != (1 if parameter.domain is Domain.VECTOR else 2)
        or not array.size
        or not np.abs(array).max() <= _LARGEST
    ):
        raise refusal
    if parameter.domain is Domain.MATRIX:
        if array.shape != array.T.shape or not array.diagonal().min() > 0:
            raise refusal
        spread = np.sqrt(array.diagonal())
        if (np.abs(array - array.T) > 1e-8 * np.outer(spread, spread)).any():
            raise InputError("covariance is not symmetric. Make each entry equal its mirror image.", pointer)
        array = (array + array.T) / 2
        try:
            np.linalg.cholesky(array)
        except np.linalg.LinAlgError:
            raise InputError("covariance is not positive definite. Weaken its correlations.", pointer) from None
    return list(array.tolist())


def _value(parameter: Parameter, value: Any, pointer: str) -> Any:
    if parameter.domain in (Domain.VECTOR, Domain.MATRIX):
        return _array(parameter, value, pointer)
    if not _is_number(value) or not abs(value) <= _LARGEST:
        raise InputError(f"{parameter.name} must be a number, within ±{_LARGEST:g}.", pointer)
    if not _IN_RANGE[parameter.domain](value):
        raise InputError(f"{parameter.name} is {value:g}, but must be {parameter.domain.value}.", pointer)
    return int(value) if parameter.domain is Domain.COUNT else float(value)


_WEIGHT = Parameter(
    "weight", Domain.NON_NEGATIVE, "Among several components, each has its share, and they sum to 1.", 1.0
)


def _read(component: Mapping[str, Any], pointer: str, other_keys: Sequence[str]) -> Entry:
    family = FAMILIES.get(component.get("family", ""))
    if family is None:
        raise InputError(f"family must be one of {', '.join(FAMILIES)}.", f"{pointer}/family")
    parameters = {parameter.name: parameter for parameter in (_WEIGHT, *family.parameters)}
    values = {p.name: p.default for p in family.parameters if isinstance(p.default, float)}
    for name, value in component.items():
        if name in parameters and value is not None:
            values[name] = _value(parameters[name], value, f"{pointer}/{name}")
        elif name not in (*parameters, "family", *other_keys):
            raise InputError(f"A {family.name} has no {name!r}. It takes {', '.join(parameters)}.", f"{pointer}/{name}")
    return Entry(family, values, pointer=pointer)


def _require(entry: Entry, parameters: Sequence[Parameter]) -> None:
    for parameter in parameters:
        if parameter.name not in entry.values:
            detail = f"A {entry.family.name} needs {parameter.name}. {parameter.description}"
            raise InputError(detail, f"{entry.pointer}/{parameter.name}")
    low, high, *_ = entry.support
    if not entry.family.discrete and not high - low > 1e-300:
        raise InputError(
            f"A {entry.family.name} needs low below high, not {low:g} and {high:g}.", f"{entry.pointer}/high"
        )


def _in_dimensions(entry: Entry, d: int) -> Entry:
    if entry.family is MULTIVARIATE_NORMAL:
        for name in ("mean", "covariance"):
            if name in entry.values and len(entry.values[name]) != d:
                detail = f"{name} has {len(entry.values[name])} dimensions where {d} are needed. Make them agree."
                raise InputError(detail, f"{entry.pointer}/{name}")
        if d > 1:
            return entry
        rename = {"covariance": "variance"}
        values = {rename.get(name, name): np.ravel(value)[0].item() for name, value in entry.values.items()}
        fixed = frozenset(rename.get(name, name) for name in entry.fixed)
        return replace(entry, family=NORMAL, values=values, fixed=fixed, as_vector=True)
    if d == 1:
        return entry
    if entry.family is not NORMAL:
        detail = f"A {entry.family.name} is for one dimension, not {d}. Use multivariate_normal, or a single column."
        raise InputError(detail, f"{entry.pointer}/family")
    if entry.values.keys() - {"weight"}:
        raise InputError(f"In {d} dimensions, give a mean and a covariance to a multivariate_normal.", entry.pointer)
    return replace(entry, family=MULTIVARIATE_NORMAL)


def _normalize_weights(entries: list[Entry], pointer: str) -> list[Entry]:
    for entry in entries:
        if "weight" in entry.values and len(entry.counts) > 1:
            raise InputError("A weight cannot go with a choice of count. Leave one out.", f"{entry.pointer}/weight")
    total = math.fsum(entry.values.get("weight", 0) * entry.counts[0] for entry in entries)
    if not all("weight" in entry.values for entry in entries):
        if total >= 1:
            raise InputError(
                f"The weights given sum to {total:g}, which leaves none for the others. Lower them.", pointer
            )
        return entries
    if abs(total - 1) > _WEIGHT_SLACK:
        raise InputError(f"The weights sum to {total:g}. They must sum to 1, within 0.01.", pointer)
    held = math.fsum(entry.values["weight"] * entry.counts[0] for entry in entries if "weight" in entry.fixed)
    all_held = all("weight" in entry.fixed for entry in entries)
    if held >= 1 and not all_held:
        raise InputError("The fixed weights leave none for the other components. Lower them.", pointer)
    if abs(total - 1) < 1e-15 or (held and not all_held):  # the kernels give the free weights what is left
        return entries
    return [replace(entry, values={**entry.values, "weight": entry.values["weight"] / total}) for entry in entries]


def read_model(model: Mapping[str, Any], pointer: str = "/model") -> list[Entry]:
    """A complete model, as a fit returns it."""
    components, pointer = model.get("components"), f"{pointer}/components"
    if not components:
        raise InputError("A model needs a list of at least one component.", pointer)
    entries = [_read(component, f"{pointer}/{index}", ()) for index, component in enumerate(components)]
    if len(entries) == 1:
        entries = [replace(entries[0], values={"weight": 1.0, **entries[0].values})]
    for entry in entries:
        _require(entry, (_WEIGHT, *entry.family.parameters))
    d = max(entry.dimensions for entry in entries)
    entries = [
        replace(
            entry, values={name: entry.values[name] for name in ("weight", *(p.name for p in entry.family.parameters))}
        )
        for entry in entries
    ]
    return _normalize_weights([_in_dimensions(entry, d) for entry in entries], pointer)


def _counts(component: Mapping[str, Any], pointer: str) -> tuple[range, bool]:
    count, least, most = (component.get(key) for key in _COUNT_KEYS)
    for key, value in zip(_COUNT_KEYS, (count, least, most), strict=True):
        if value is not None and not (isinstance(value, (int, np.integer)) and value >= (key != "min_count")):
            raise InputError(f"{key} must be a whole number, {int(key != 'min_count')} or above.", f"{pointer}/{key}")
    if least is None and most is None:
        return range(count or 1, (count or 1) + 1), False
    if count is not None:
        raise InputError("Give count, or min_count and max_count, but not both.", f"{pointer}/count")
    least = 1 if least is None else least
    most = max(least, DEFAULT_COUNTS[-1]) if most is None else most
    if least > most:
        raise InputError(f"min_count, {least}, is above max_count, {most}. Swap them.", f"{pointer}/min_count")
    return range(least, most + 1), True


def _read_entry(component: Mapping[str, Any], pointer: str, ends: Mapping[str, float], d: int) -> Entry:
    entry = _read(component, pointer, (*_COUNT_KEYS, "fixed"))
    left_out = [p for p in entry.family.parameters if p.name not in entry.values]
    from_data = tuple((p.name, p.default) for p in left_out if isinstance(p.default, str))
    defaults = {name: ends[end] for name, end in from_data}
    values, fixed = {**defaults, **entry.values}, frozenset(component.get("fixed") or ())
    if unset := sorted(fixed - values.keys()):
        names = ", ".join(parameter.name for parameter in (_WEIGHT, *entry.family.parameters))
        raise InputError(
            f"{unset[0]!r} is fixed but has no value. Fix any of {names}, and give it.", f"{pointer}/fixed"
        )
    counts, is_choice = _counts(component, pointer)
    entry = _in_dimensions(Entry(entry.family, values, fixed, counts, is_choice, False, pointer, from_data), d)
    _require(entry, [parameter for parameter in entry.family.parameters if parameter.given])
    return entry


@lru_cache(64)
def _normals(family: Family, count: int) -> Entry:
    return Entry(family, counts=range(count, count + 1))


def read_entries(
    components: int | Sequence[Mapping[str, Any]] | None,
    d: int,
    lowest: float,
    highest: float,
    pointer: str = "/components",
) -> list[Entry]:
    """A request's `components`, for data of d dimensions and that range."""
    normal = NORMAL if d == 1 else MULTIVARIATE_NORMAL
    if components is None:
        return [Entry(normal, counts=DEFAULT_COUNTS, is_choice=True)]
    if isinstance(components, (int, np.integer)):
        if components < 1:
            raise InputError("components must be 1 or more.", pointer)
        return [_normals(normal, int(components))]
    if not components:
        raise InputError("components is empty. List at least one family, or leave it out.", pointer)
    ends = {"minimum": lowest, "maximum": highest}
    entries = [_read_entry(component, f"{pointer}/{index}", ends, d) for index, component in enumerate(components)]
    return _normalize_weights(entries, pointer)


def expand(entries: Sequence[Entry], counts: Sequence[int]) -> list[Entry]:
    """One entry for each component. Only an entry's first component takes its start: copies would never part."""
    members = []
    for entry, count in zip(entries, counts, strict=True):
        copy = entry
        if count > 1 and entry.values:
            kept = {"weight": entry.values["weight"]} if "weight" in entry.values else {}
            copy = replace(entry, values=kept | entry.held)
        members += [entry] * (count > 0) + [copy] * (count - 1)
    return members
