"""Columns of mixed kinds: which to fit, and under "auto" the family of each."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.data.design import CATEGORICAL, Classes, Column
from mixserve.core.data.fences import fences
from mixserve.core.errors import InputError
from mixserve.formats.columns import NAMES_THE_ROWS, free_columns, stand_in_advice
from mixserve.formats.likely_roles import identifiers_among
from mixserve.formats.mixed_table import MixedTable
from mixserve.formats.table import Table, quote, same_names

_POINTER = "/column_families"


def _skewness(x: Floats) -> float:
    centred = x - x.mean()
    centred /= np.abs(centred).max()
    return float(np.mean(centred * centred * centred) / np.mean(centred * centred) ** 1.5)


@np.errstate(all="ignore")
def likely_family(cells: Floats) -> str:
    """docs/columns.md has these rules in words."""
    x = cells[~np.isnan(cells)]
    different = len(np.unique(x, return_counts=True)[0])
    if different <= 2:
        return CATEGORICAL
    is_whole, lowest = bool((x == np.floor(x)).all()), x.min()
    most_codes = policy.MOST_CODES if is_whole and lowest != 0 else policy.MOST_CODES_FROM_0
    if different <= min(most_codes, len(x) / 2):
        return CATEGORICAL
    if is_whole and 0 <= lowest <= policy.LOWEST_COUNT:
        return "negative_binomial" if x.var() > policy.OVERDISPERSED * x.mean() else "poisson"
    is_skewed = lowest > 0 and _skewness(x) > max(policy.SKEWED, 2 * abs(_skewness(np.log(x))))
    low, high = fences(x)
    return "lognormal" if is_skewed else "normal" if low <= lowest and x.max() <= high else "student_t"


def _asked(name: str, family: str | Mapping[str, Any]) -> Column:
    if isinstance(family, str):
        return Column(name, family="" if family == "auto" else family)
    given = tuple((key, value) for key, value in family.items() if key != "family")
    if not isinstance(family.get("family"), str) or any(type(value) not in (int, float) for _, value in given):
        detail = f'Column {quote(name)} needs a family and numbers, such as {{"family": "binomial", "trials": 5}}.'
        raise InputError(detail, _POINTER)
    return Column(name, family=family["family"], given=given)


def _named(table: MixedTable) -> dict[int, Column] | None:
    """By their places in the table; without a family where it is to be chosen. None if no column is named."""
    roles, names, picked = table.roles, table.names, table.roles.of("columns")
    if isinstance(known := roles.design, Classes):
        stand_in = len(picked) == len(known.names) and not same_names(picked, known.names)
        places = names.each(picked if stand_in else known.names, "columns", stand_in_advice(known.names))
        return dict(zip(places, known.columns, strict=True))
    families = roles.column_families if isinstance(roles.column_families, Mapping) else {}
    asked = dict(zip(names.each(list(families), "column_families"), families.values(), strict=True))
    asked = dict.fromkeys(names.each(picked, "columns"), "auto") | asked
    return {index: _asked(names.all[index], family) for index, family in asked.items()} or None


def _free(table: MixedTable) -> tuple[dict[int, Column], dict[int, str]]:
    free, left_out = free_columns(table.source, table.taken, has_values=True)
    texts = [index for index, reason in left_out.items() if reason == table.source.other_type(index)]
    free = sorted(free + list(filter(table.is_readable, texts)))
    left_out = {index: reason for index, reason in left_out.items() if index not in free}
    return {index: Column(table.names.all[index]) for index in free}, left_out


def assemble_classes(table: MixedTable) -> Table:
    for role in ("upper", "event", "truncation_lower", "truncation_upper"):
        if getattr(table.roles, role) is not None:
            raise InputError(f"`{role}` is for one column of values, not for columns of mixed kinds.", f"/{role}")
    named = _named(table)
    asked, left_out = (named, {}) if named else _free(table)
    if not asked:
        raise InputError("The table has no column of numbers, text or booleans to fit.", "/data")
    texts = {index for index in table.text_among(list(asked)) if not asked[index].family}
    texts |= {index for index, column in asked.items() if column.family == CATEGORICAL}
    table.read([index for index in asked if index not in texts], sorted(texts), "column_families")
    identifiers = [] if named else identifiers_among(list(table.numbers.values()), table.roles, len(asked) > 1)
    left_out |= {column.index: NAMES_THE_ROWS for column in identifiers}
    columns, cells = list[Column](), np.empty((max(len(asked), 2), table.typed.rows))
    is_first_part = not named and table.roles.identifiers is None
    for index, column in ((index, column) for index, column in asked.items() if index not in left_out):
        family = column.family or (CATEGORICAL if index in texts else likely_family(table.exact(table.numbers[index])))
        if family != CATEGORICAL:
            cells[len(columns)] = table.exact(table.numbers[index])
            columns.append(replace(column, family=family))
            continue
        category = table.category(index, column.levels)
        if is_first_part and (category.names_the_rows or not category.levels):
            left_out[index] = NAMES_THE_ROWS if category.levels else "empty"
            continue
        if column.levels is None:
            table.check_levels(index, category, "column_families")
        cells[len(columns)] = category.codes
        columns.append(Column(column.name, category.levels, family))
    if not columns:
        raise InputError("Every column of the table is empty, or only names the rows. Send others.", "/data")
    table.leave_out(left_out)
    design = Classes(tuple(columns))
    cells[len(columns) : len(design.stored)] = cells[0]
    return table.finish(design, cells[: len(design.stored)], [column.name for column in identifiers])
