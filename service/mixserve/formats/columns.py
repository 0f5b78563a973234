"""How roles pick a table's columns, and how plain numbers become the core's `Data`."""

import json
import re
from dataclasses import replace
from typing import Any

import numpy as np

from mixserve.core.control import Control
from mixserve.core.data import Data
from mixserve.core.errors import InputError
from mixserve.formats import censoring
from mixserve.formats.errors import TooLarge
from mixserve.formats.histograms import from_upper_ends
from mixserve.formats.likely_roles import event_in_words, has_bins_as_text, review, unclear_flag
from mixserve.formats.table import (
    LABEL_ROLES,
    MAX_GROUPS,
    NUMBER_ROLES,
    Groups,
    Roles,
    Table,
    as_query,
    fold,
    listing,
    quote,
)
from mixserve.formats.typed_table import LabelColumn, NumberColumn, Source, TypedTable
from mixserve.schemas.data import Place

_ROW_LABELS = re.compile(r"|Unnamed: \d+|__index_level_\d+__|__null_dask_index__")
_MADE_UP = re.compile(r"column\d+")
TEXT_TYPES = ("string", "large_string", "string_view")
_OPEN_END = {"lower": -np.inf, "upper": np.inf, "truncation_lower": -np.inf, "truncation_upper": np.inf}


def assemble_numbers(source: Source, roles: Roles, control: Control | None = None) -> Table:
    check_roles(roles)
    names = Names([name or f"column{number}" for number, name in enumerate(source.names, 1)])
    single, labelled = role_columns(names, roles)
    named = _named_values(source, names, roles)
    taken = {*single.values(), *(index for index, _, _ in labelled)}
    wanted, left_out = (named, {}) if named else free_columns(source, taken, has_values=roles.upper is None)
    for index in [*wanted, *single.values()]:
        if source.other_type(index) not in (None, *TEXT_TYPES):
            raise wrong_type(source, index)

    asked = [(index, names.all[index], bool(named), "columns") for index in wanted]
    asked += [(index, names.all[index], True, role) for role, index in single.items()]
    typed = TypedTable(source, asked, labelled, roles.missing or (), control or Control())
    values, others = typed.numbers[: len(wanted)], dict(zip(single, typed.numbers[len(wanted) :], strict=True))
    for column in typed.numbers:
        if source.other_type(column.index) and column.signs is None:  # only censored numbers need to be stored as text
            raise wrong_type(source, column.index)

    identifiers, suggestion = list[NumberColumn](), None
    if not named and roles.upper is None:
        for column in values:
            if column.first_word or (not column.numeric and source.names[column.index]):
                left_out[column.index] = f"text such as {quote(column.first_word[1])}" if column.first_word else "empty"
        values = [column for column in values if column.numeric and not column.first_word]
        identifiers, suggestion = review(values, roles)
        left_out |= {column.index: "it numbers, names or dates the rows" for column in identifiers}
        values = [column for column in values if column.index not in left_out]
        if not suggestion and roles.event is None and roles.identifiers is None:
            suggestion = _review_flags(source, values, typed.numbers, taken, roles)
        if bins := has_bins_as_text(values, typed.numbers):
            raise InputError(
                f"Column {quote(bins.name)} holds bins as text. Put their ends in two columns, for `lower` and "
                f"`upper`; or to fit the counts themselves, send {as_query({'columns': values[0].name})}.",
                "/data",
            )
    reasons = listing([f"{quote(names.all[index])} ({reason})" for index, reason in sorted(left_out.items())])
    if not values and roles.upper is None:
        classes = " For latent classes of categories, send `column_families=auto`." * (len(left_out) > 1)
        raise InputError(
            f"The table has no column of numbers to fit{f': found {reasons}' if reasons else ''}. "
            f"Send plain numbers; in CSV, say what parts the columns with `separator`.{classes}",
            "/data",
        )
    warnings = list(source.warnings)
    if left_out:
        message = f"Left out: {reasons}. Name the columns to fit with `columns`."
        warnings.append({"code": "columns_left_out", "message": message})
    columns = [column.name for column in values or [others[end] for end in ("lower", "upper") if end in others]]
    found = Table(Data(), columns, warnings, source.place, [column.name for column in identifiers], suggestion)
    if suggestion:
        message = _two_ways(suggestion, columns)
        if not roles.only_describes:
            raise InputError(message, "/columns")
        warnings.append({"code": "roles_suggested", "message": message})
        return replace(found, data=Data(typed.matrix(values)))
    groups = groups_of([column for column in typed.labels if column.role == "group_by"])
    return replace(found, data=_data(typed, values, others, groups, roles, source.place), grouping=groups)


def _review_flags(
    source: Source, values: list[NumberColumn], read: list[NumberColumn], taken: set[int], roles: Roles
) -> dict[str, Any] | None:
    """Censored values must not pass for exact ones because their flag is a word, or has other codes."""
    flags = [column.name for column in read if column.first_word and column.first_word[1].lower() in censoring.FLAGS]
    flags += [
        name for index, name in enumerate(source.names) if index not in taken and source.other_type(index) == "bool"
    ]
    if not roles.only_describes and (flag := unclear_flag(values, flags)):
        raise InputError(
            f"Column {quote(flag)} seems to mark censored values. Write them like <0.5 or >100, or name as `event` a "
            "column that is 1 where the value was seen and 0 where it is a lower bound. To fit the numbers as they "
            f"are, send {as_query({'columns': [column.name for column in values]})}.",
            "/columns",
        )
    return event_in_words(values, flags)


def _data(
    typed: TypedTable,
    values: list[NumberColumn],
    others: dict[str, NumberColumn],
    groups: Groups | None,
    roles: Roles,
    place: Place,
) -> Data:
    for role, column in [*(("columns", column) for column in values), *others.items()]:
        if column.may_be_infinite:
            settle_infinities(column, role, place)
        if column.signs is not None and (role != "columns" or len(values) > 1):
            raise InputError(
                f"{place(int(column.signs.nonzero()[0][0])).capitalize()} has a censored value in column "
                f"{quote(column.name)}. Only a lone column of values can have those: fit it with "
                f"{as_query({'columns': column.name})}.",
                "/columns",
            )
    arrays: dict[str, Any] = {role: column.values for role, column in others.items()}
    data = Data(columns=tuple(column.name for column in values) or None, **arrays)
    if not values:
        of_row = groups.of_row if groups else None
        return data if roles.lower is not None else from_upper_ends(data, roles.cumulative, place, of_row)
    event = next((column for column in typed.labels if column.role == "event"), None)
    if event and len(values) > 1:
        known = listing([quote(column.name) for column in values])
        raise InputError(f"`event` goes with one column of values. Name one of {known} with `columns`.", "/columns")
    if event or values[0].signs is not None:
        lower, upper = censoring.intervals(values[0], event, place)
        return replace(data, lower=lower, upper=upper)
    return replace(data, values=typed.matrix(values))


def check_roles(roles: Roles) -> None:
    if roles.lower is not None and roles.upper is None:
        raise InputError("`lower` needs `upper`. Name both columns; an empty cell is an unbounded end.", "/upper")
    for role in ("columns", "event"):
        if roles.upper is not None and getattr(roles, role) is not None:
            raise InputError(f"Give either `{role}`, or the ends `lower` and `upper`, not both.", f"/{role}")
    if roles.columns is not None and not roles.columns:
        raise InputError("`columns` is empty. Name a column, or leave it out to use all numeric ones.", "/columns")
    if roles.cumulative and (roles.upper is None or roles.lower is not None or roles.sample_weights is None):
        raise InputError("`cumulative` is for a histogram with `sample_weights` and `upper` alone.", "/cumulative")


class Names:
    def __init__(self, names: list[str]) -> None:
        self.all = names
        self._by_fold: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._by_fold.setdefault(fold(name), []).append(index)

    def find(self, name: str, role: str, mend: str = "") -> int:
        found = self._by_fold.get(fold(name), [])
        found = [index for index in found if self.all[index] == name] or found
        if len(found) > 1:
            raise InputError(f"The table has {len(found)} columns named {quote(name)}. Rename all but one.", f"/{role}")
        if not found:
            mend += f" To name several, repeat `{role}`." * (
                role in ("columns", "covariates", "group_by") and "," in name
            )
            mend += " Save the file as UTF-8." * any("\ufffd" in other for other in self.all)
            known = listing([quote(other) for other in self.all])
            raise InputError(f"The table has no column {quote(name)}. Its columns are {known}.{mend}", f"/{role}")
        return found[0]

    def each(self, names: list[str], role: str, mend: str = "") -> list[int]:
        found: dict[int, None] = {}
        for name in names:
            if (index := self.find(name, role, mend)) in found:
                raise InputError(f"`{role}` names {quote(name)} twice. Name it once.", f"/{role}")
            found[index] = None
        return list(found)


def role_columns(names: Names, roles: Roles) -> tuple[dict[str, int], list[tuple[int, str, str]]]:
    """Where each role of numbers is; and the place, name and role of each column of labels."""
    single = {role: names.find(name, role) for role in NUMBER_ROLES for name in roles.of(role)}
    labelled = [(index, names.all[index], role) for role in LABEL_ROLES for index in names.each(roles.of(role), role)]
    return single, labelled


def _named_values(source: Source, names: Names, roles: Roles) -> list[int]:
    """The columns of values that the request names, or else its model."""
    given, known = roles.of("columns"), roles.of("model_columns")
    if roles.upper is not None:
        return []
    if not known or (given and sorted(map(fold, given)) != sorted(map(fold, known))):
        return names.each(given, "columns")
    if set(map(fold, known)) - set(map(fold, names.all)) and (
        not source.has_names or all(map(_MADE_UP.fullmatch, known))
    ):
        return []  # one side has no names, so the order is all that there is
    mend = f" The model was fitted to {listing([quote(name) for name in known])}: name their stand-ins with `columns`."
    return names.each(known, "columns", mend)


def free_columns(source: Source, taken: set[int], has_values: bool) -> tuple[list[int], dict[int, str]]:
    """The columns that may hold the values, and why others were passed over."""
    free = [index for index in range(len(source.names)) if index not in taken]
    if not has_values:
        return [], {index: "no role" for index in free if source.names[index]}
    left_out = {index: declared for index in free if (declared := source.other_type(index))}
    first_named = next((index for index, name in enumerate(source.names) if name), 1)
    for index in free:
        name = source.names[index]
        if name in source.index_names:
            left_out[index] = "the data frame's index"
        elif len(free) > 1 and _ROW_LABELS.fullmatch(name) and (index < first_named or name):
            left_out[index] = "unnamed, so taken for row labels"
    return [index for index in free if index not in left_out], left_out


def wrong_type(source: Source, index: int) -> InputError:
    name, declared = quote(source.names[index]), source.other_type(index)
    return InputError(f"Column {name} has the type {declared}. Store it as numbers, or choose another.", "/columns")


def _two_ways(suggestion: dict[str, Any], columns: list[str]) -> str:
    kind = "a histogram" if "sample_weights" in suggestion else "censored or binned"
    return (
        f"The table can be read two ways. If it is {kind}, send {as_query(suggestion)}. If its columns are all "
        f"measurements, send {as_query({'columns': columns})}."
    )


def settle_infinities(column: NumberColumn, role: str, place: Place) -> None:
    infinite = np.flatnonzero(np.isinf(column.values))
    for row in infinite[column.values[infinite] != _OPEN_END.get(role)][:1]:
        raise InputError(
            f"{place(int(row)).capitalize()} has {column.values[row]} in column {quote(column.name)}. Values must be "
            "finite. Correct it, or list it in `missing`.",
            "/data",
        )
    column.values[infinite] = np.nan


def groups_of(columns: list[LabelColumn]) -> Groups | None:
    """A group for each combination of labels that occurs."""
    if not columns:
        return None
    of_row, labels = columns[0].codes, [[level] for level in columns[0].levels]
    for column in columns[1:]:
        levels = list(column.levels)
        pairs, first_rows, of_row = np.unique(of_row * len(levels) + column.codes, True, True)
        if len(pairs) > MAX_GROUPS:
            raise TooLarge(f"The `group_by` columns make over {MAX_GROUPS:,} groups. Send fewer.")
        order = np.argsort(first_rows)
        of_row = np.argsort(order)[of_row]
        labels = [[*labels[pair // len(levels)], levels[pair % len(levels)]] for pair in pairs[order].tolist()]
    names = [own[0] if len(own) == 1 else ", ".join(map(_set_apart, own)) for own in labels]
    return Groups(names, of_row, frozenset(code for code, own in enumerate(labels) if "" in own))


def _set_apart(label: str) -> str:
    """So that no two combinations have one id."""
    return json.dumps(label, ensure_ascii=False) if "," in label or '"' in label else label
