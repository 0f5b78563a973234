"""Reads and checks components as JSON gives them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from mixserve.core.components.family import WEIGHT, Domain, Family, Parameter, RowFamily
from mixserve.core.data.design import CATEGORICAL, INDEPENDENT
from mixserve.core.errors import InputError
from mixserve.core.families import FAMILIES, ON_ROWS
from mixserve.core.families.multivariate_normal import MULTIVARIATE_NORMAL
from mixserve.core.families.normal import NORMAL
from mixserve.core.model.entry import Entry

Components = int | Sequence[Mapping[str, Any]] | None
"""As a request gives them."""

DEFAULT_COUNTS = range(1, 10)
ESTIMATE = "estimate"
_WEIGHT_SLACK = 0.01 + 1e-12
_LEAST_WIDTH = 4e-3
"""Of a background in a constant column, as a share of its value: about what the other components have there."""
_LARGEST = 1e250
_COUNT_KEYS = ("count", "min_count", "max_count")
_IN_RANGE: dict[Domain, Callable[[float], bool]] = {
    Domain.REAL: lambda x: True,
    Domain.POSITIVE: lambda x: x > 0,
    Domain.NON_NEGATIVE: lambda x: x >= 0,
    Domain.PROBABILITY: lambda x: 0 <= x <= 1,
    Domain.COUNT: lambda x: 1 <= x <= 2**53 and x == int(x),
}


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, np.integer, np.floating)) and not isinstance(value, bool)


def _array(parameter: Parameter, value: Any, pointer: str) -> list[Any]:
    refusal = InputError(f"{parameter.name} must be {parameter.domain.value}.", pointer)
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise refusal from None
    if (
        array.ndim != parameter.rank
        or not array.size
        or not np.abs(array).max() <= _LARGEST
        or (parameter.is_logarithmic and not array.min() > 0)
    ):
        raise refusal
    if parameter.domain is Domain.MATRIX:
        if array.shape != array.T.shape or not array.diagonal().min() > 0:
            raise refusal
        spread = np.sqrt(array.diagonal())
        if (np.abs(array - array.T) > 1e-8 * np.outer(spread, spread)).any():
            raise InputError(f"{parameter.name} is not symmetric. Make each entry equal its mirror image.", pointer)
        array = (array + array.T) / 2
        try:
            np.linalg.cholesky(array)
        except np.linalg.LinAlgError:
            raise InputError(f"{parameter.name} is not positive definite. Weaken its correlations.", pointer) from None
    return list(array.tolist())


def _value(parameter: Parameter, value: Any, pointer: str) -> Any:
    if parameter.rank:
        return _array(parameter, value, pointer)
    if not _is_number(value) or not abs(value) <= _LARGEST:
        raise InputError(f"{parameter.name} must be a number, within ±{_LARGEST:g}.", pointer)
    if not _IN_RANGE[parameter.domain](value):
        raise InputError(f"{parameter.name} is {value:g}, but must be {parameter.domain.value}.", pointer)
    if parameter.given and parameter.ceiling and value > (most := parameter.ceiling(value)):
        raise InputError(f"{parameter.name} is {value:g}, but this family takes at most {most:,g}.", pointer)
    return int(value) if parameter.domain is Domain.COUNT else float(value)


def _family(component: Mapping[str, Any], pointer: str, d: int) -> Family:
    family = FAMILIES.get(name := component.get("family", ""))
    if name in (INDEPENDENT, CATEGORICAL):
        detail = f"{name} is for columns of mixed kinds. Send a table, and give its columns in column_families."
        raise InputError(detail, f"{pointer}/family")
    if family is None:
        raise InputError(f"family must be one of {', '.join(FAMILIES)}.", f"{pointer}/family")
    if d == 1 and isinstance(family, RowFamily) and family is not MULTIVARIATE_NORMAL:
        mend = f"Use {family.stands_for}." if family.stands_for else "Give more columns."
        raise InputError(f"A {name} is for rows of several values, and here there is one. {mend}", f"{pointer}/family")
    if d == 1 or isinstance(family, RowFamily):
        return family
    if name not in ON_ROWS:
        detail = f"A {name} is for one dimension, not {d}. Use {', '.join(ON_ROWS)}, or a single column."
        raise InputError(detail, f"{pointer}/family")
    numbers = {"weight"} | {parameter.name for parameter in ON_ROWS[name].parameters if not parameter.rank}
    if any(
        _is_number(component.get(parameter.name)) for parameter in family.parameters if parameter.name not in numbers
    ):
        wanted = " and ".join(parameter.name for parameter in ON_ROWS[name].parameters if parameter.rank)
        raise InputError(f"In {d} dimensions, give {wanted} as lists, to a {ON_ROWS[name].name}.", pointer)
    return ON_ROWS[name]


def _read(component: Mapping[str, Any], pointer: str, other_keys: Sequence[str], d: int) -> Entry:
    family = _family(component, pointer, d)
    for name, (given, estimated) in family.optional.items():
        if component.get(name) == ESTIMATE and "fixed" in other_keys:  # in the entry of a fit
            family, component = estimated, {**component, name: None}
        elif component.get(name) is not None:
            family = given
    parameters = {parameter.name: parameter for parameter in (WEIGHT, *family.parameters)}
    values = {p.name: [p.default] * d if p.rank else p.default for p in family.parameters if type(p.default) is float}
    for name, value in component.items():
        if name in parameters and value is not None:
            values[name] = _value(parameters[name], value, f"{pointer}/{name}")
            if parameters[name].rank and len(value) != d:
                detail = f"{name} has {len(value)} dimensions where {d} are needed. Make them agree."
                raise InputError(detail, f"{pointer}/{name}")
        elif value is not None and name == "coefficients":
            raise InputError("These coefficients have no covariates. Name them, or leave coefficients out.", pointer)
        elif value is not None and name not in ("family", *other_keys):
            raise InputError(f"A {family.name} has no {name!r}. It takes {', '.join(parameters)}.", f"{pointer}/{name}")
    return Entry(family, values, pointer=pointer)


def _require(entry: Entry, parameters: Sequence[Parameter]) -> None:
    for parameter in parameters:
        if parameter.name not in entry.values:
            meaning = parameter.description[0].lower() + parameter.description[1:]
            detail = f"A {entry.family.name} needs {parameter.name}: {meaning}"
            raise InputError(detail, f"{entry.pointer}/{parameter.name}")
    for low, high in () if entry.family.discrete else entry.support.box or [entry.support[:2]]:
        if not high - low > 1e-300:
            detail = f"A {entry.family.name} needs low below high, not {low:g} and {high:g}."
            raise InputError(detail, f"{entry.pointer}/high")


def _on_line(entry: Entry, d: int) -> Entry:
    if d > 1 or entry.family is not MULTIVARIATE_NORMAL:
        return entry
    rename = {"covariance": "variance"}
    values = {rename.get(name, name): np.ravel(value)[0].item() for name, value in entry.values.items()}
    fixed, shared = (frozenset(rename.get(name, name) for name in names) for names in (entry.fixed, entry.shared))
    return replace(entry, family=NORMAL, values=values, fixed=fixed, shared=shared, as_vector=True)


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
    lists = (
        value
        for component in components
        for value in component.values()
        if isinstance(value, list | tuple | np.ndarray)
    )
    d, entries = max(len(next(lists, ())), 1), []
    for index, component in enumerate(components):
        entry = _read(
            {"weight": 1.0, **component} if len(components) == 1 else component, f"{pointer}/{index}", ["added"], d
        )
        _require(entry, parameters := (WEIGHT, *entry.family.parameters))
        entries.append(
            _on_line(
                replace(
                    entry,
                    values={own.name: entry.values[own.name] for own in parameters},
                    is_added=bool(component.get("added")),
                ),
                d,
            )
        )
    return _normalize_weights(entries, pointer)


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


def _shared(asked: Sequence[str], entry: Entry, fixed: frozenset[str]) -> frozenset[str]:
    shared, names = frozenset(asked), [parameter.name for parameter in entry.family.estimated]
    if shared - {*names} or shared | fixed >= {*names}:
        detail = f"shared may name some of {', '.join(names) or 'no parameter'}, and must leave one free to differ."
        raise InputError(detail, f"{entry.pointer}/shared")
    return shared - fixed


def _read_entry(component: Mapping[str, Any], pointer: str, ends: Mapping[str, list[float]], d: int) -> Entry:
    entry = _read(component, pointer, (*_COUNT_KEYS, "fixed", "shared", "added"), d)
    left_out = [p for p in entry.family.parameters if p.name not in entry.values]
    from_data = tuple((p.name, p.default) for p in left_out if isinstance(p.default, str))
    values, fixed = {**ends_taken(from_data, ends), **entry.values}, frozenset(component.get("fixed") or ())
    if unset := sorted(fixed - values.keys()):
        names = ", ".join(parameter.name for parameter in (WEIGHT, *entry.family.parameters))
        raise InputError(
            f"{unset[0]!r} is fixed but has no value. Fix any of {names}, and give it.", f"{pointer}/fixed"
        )
    shared = _shared(component["shared"], entry, fixed) if component.get("shared") else frozenset()
    entry = _on_line(
        Entry(entry.family, values, fixed, *_counts(component, pointer), False, pointer, from_data, shared), d
    )
    _require(entry, [parameter for parameter in entry.family.parameters if parameter.given])
    return entry


def ends_taken(from_data: Sequence[tuple[str, str]], ends: Mapping[str, list[float]]) -> dict[str, Any]:
    return {name: ends[end] if len(ends[end]) > 1 else ends[end][0] for name, end in from_data}


@lru_cache(64)
def normals(d: int, counts: range) -> Entry:
    return Entry(NORMAL if d == 1 else MULTIVARIATE_NORMAL, counts=counts, is_choice=len(counts) > 1)


def read_entries(components: Components, ends: Mapping[str, list[float]], pointer: str = "/components") -> list[Entry]:
    """A request's `components`, for data whose columns have that `minimum` and `maximum`."""
    d = len(ends["minimum"])
    if components is None:
        return [normals(d, DEFAULT_COUNTS)]
    if isinstance(components, (int, np.integer)):
        if components < 1:
            raise InputError("components must be 1 or more.", pointer)
        return [normals(d, range(components, components + 1))]
    if not components:
        raise InputError("components is empty. List at least one family, or leave it out.", pointer)
    if isinstance(components[0], Entry):  # read already
        return list(components)
    asked = [(index, component) for index, component in enumerate(components) if not component.get("added")]
    if not asked:
        raise InputError("Added components are found anew, so they are no start. List another too.", pointer)
    entries = [_read_entry(component, f"{pointer}/{index}", ends, d) for index, component in asked]
    sharers = [own for own in entries if own.shared]
    for own in sharers:
        if own.counts[-1] == 1 and sum(other.family is own.family for other in sharers) > 1:
            detail = "shared holds among the components of one entry. Give these as one entry with a count."
            raise InputError(detail, f"{own.pointer}/shared")
    if 0 < (rest := 1 - sum(own.get("weight") or 0 for own in components if own.get("added"))) < 1:
        entries = [
            replace(own, values={**own.values, "weight": own.values["weight"] / rest})
            if "weight" in own.started
            else own
            for own in entries
        ]
    return _normalize_weights(entries, pointer)


def is_single(components: Components) -> bool:
    """Whether they plainly name one component, before they are read."""
    if isinstance(components, list) and len(components) == 1 and isinstance(components[0], dict):
        return components[0].keys().isdisjoint(_COUNT_KEYS)
    return isinstance(components, int) and components == 1


def is_closed(entries: Sequence[Entry], asked: bool | None) -> bool | None:
    """Whether a truncation window holds its lower end: by default not beside atoms, for which that matters."""
    has_atoms = any(own.family.discrete and not (own.is_added or own.support.is_infinity) for own in entries)
    return False if asked is None and has_atoms else asked


def added_entries(heaps: Sequence[Sequence[float]], has_outliers: bool, ends: Mapping[str, list[float]]) -> list[Entry]:
    d = len(ends["minimum"])
    asked: list[dict[str, Any]] = [
        {"family": "multivariate_" * (d > 1) + "point_mass", "value": list(heap) if d > 1 else heap[0]}
        for heap in heaps
    ]
    asked += [{"family": "uniform"}] * has_outliers
    highs = [
        max(high, low + max(abs(low), 1.0) * _LEAST_WIDTH) if high == low else high
        for low, high in zip(ends["minimum"], ends["maximum"], strict=True)
    ]
    entries = [_read_entry(own, "/robust", {**ends, "maximum": highs}, d) for own in asked]
    return [replace(entry, is_added=True, from_data=()) for entry in entries]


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
