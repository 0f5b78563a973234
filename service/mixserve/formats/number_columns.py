"""A table of plain numbers: which columns hold the values, and how they become the core's `Data`."""

import re
from dataclasses import replace
from typing import Any

from mixserve.core.control import Control
from mixserve.core.data import Data
from mixserve.core.errors import InputError
from mixserve.formats import censoring
from mixserve.formats.columns import (
    NAMES_THE_ROWS,
    Names,
    check_roles,
    check_types,
    free_columns,
    groups_of,
    role_columns,
    settle_infinities,
    stand_in_advice,
    wrong_type,
)
from mixserve.formats.histograms import from_upper_ends
from mixserve.formats.likely_roles import event_in_words, has_bins_as_text, review, unclear_flag
from mixserve.formats.table import (
    Groups,
    Roles,
    Table,
    as_query,
    fold,
    left_out_notice,
    listing,
    quote,
    quote_all,
    same_names,
)
from mixserve.formats.typed_table import NumberColumn, Source, TypedTable
from mixserve.schemas.data import Place

_MADE_UP = re.compile(r"column\d+")


def assemble_numbers(source: Source, roles: Roles, control: Control | None = None) -> Table:
    check_roles(roles)
    names = Names(source.names)
    single, labelled = role_columns(names, roles)
    named = _named_values(source, names, roles)
    taken = {*single.values(), *(index for index, _, _ in labelled)}
    wanted, left_out = (named, {}) if named else free_columns(source, taken, has_values=roles.upper is None)
    check_types(source, [*wanted, *single.values()])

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
        left_out |= {column.index: NAMES_THE_ROWS for column in identifiers}
        values = [column for column in values if column.index not in left_out]
        if not suggestion and roles.event is None and roles.identifiers is None:
            suggestion = _review_flags(source, values, typed.numbers, taken, roles)
        if bins := has_bins_as_text(values, typed.numbers):
            raise InputError(
                f"Column {quote(bins.name)} holds bins as text. Put their ends in two columns, for `lower` and "
                f"`upper`; or to fit the counts themselves, send {as_query({'columns': values[0].name})}.",
                "/data",
            )
    reasons = names.with_reasons(left_out)
    if not values and roles.upper is None:
        classes = " For latent classes of categories, send `column_families=auto`." * (len(left_out) > 1)
        raise InputError(
            f"The table has no column of numbers to fit{f': found {listing(reasons)}' if reasons else ''}. "
            f"Send plain numbers; in CSV, say what parts the columns with `separator`.{classes}",
            "/data",
        )
    warnings = [*source.warnings, *left_out_notice(reasons)]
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
        known = quote_all(column.name for column in values)
        raise InputError(f"`event` goes with one column of values. Name one of {known} with `columns`.", "/columns")
    if event or values[0].signs is not None:
        lower, upper = censoring.intervals(values[0], event, place)
        return replace(data, lower=lower, upper=upper)
    return replace(data, values=typed.matrix(values))


def _named_values(source: Source, names: Names, roles: Roles) -> list[int]:
    """The columns of values that the request names, or else its model."""
    given, known = roles.of("columns"), roles.of("model_columns")
    if roles.upper is not None:
        return []
    if not known or (given and not same_names(given, known)):
        return names.each(given, "columns")
    if set(map(fold, known)) - set(map(fold, names.all)) and (
        not source.has_names or all(map(_MADE_UP.fullmatch, known))
    ):
        return []  # one side has no names, so the order is all that there is
    return names.each(known, "columns", stand_in_advice(known))


def _two_ways(suggestion: dict[str, Any], columns: list[str]) -> str:
    kind = "a histogram" if "sample_weights" in suggestion else "censored or binned"
    return (
        f"The table can be read two ways. If it is {kind}, send {as_query(suggestion)}. If its columns are all "
        f"measurements, send {as_query({'columns': columns})}."
    )
