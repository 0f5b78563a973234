"""Hive's partition columns, which are kept in the names of folders, as in year=2024/part-0.parquet."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import numpy as np

from mixserve.core.errors import InputError
from mixserve.formats.table import DESIGN_ROLES, LABEL_ROLES, NUMBER_ROLES, Roles, Table, fold, quote
from mixserve.limits import shape_of

_MISSING = "__HIVE_DEFAULT_PARTITION__"
_ROLES = ("sample_weights", "truncation_lower", "truncation_upper", "known_labels")
"""Those that a partition column can take, beside being one of `columns`."""


def partition_values(path: str, stored: Collection[str] = ()) -> dict[str, str]:
    """By column. Some writers also store the column in the file, and then that one holds."""
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    values = {unquote(key): unquote(value) for key, sign, value in folders if key and sign}
    known = set(map(fold, stored)) if values else set()
    return {key: value for key, value in values.items() if fold(key) not in known}


def read_with(values: Mapping[str, str], roles: Roles, read: Callable[[Roles], Table]) -> Table:
    """The table that `read` gives, with the partition columns that the roles name."""
    keys = {fold(key): key for key in values}
    named = {name: keys[fold(name)] for name in roles.names() if fold(name) in keys}
    if not named:
        return read(roles)
    taken = {role: named[name] for role in (*NUMBER_ROLES, *LABEL_ROLES) for name in roles.of(role) if name in named}
    stored = roles.columns and [name for name in roles.columns if name not in named]
    is_designed = roles.column_families or any(map(roles.of, DESIGN_ROLES))
    if stored == [] or taken.keys() - _ROLES or (is_designed and len(taken) < len(named)):
        raise InputError(
            f"The partition column {quote(next(iter(named.values())))} has one value for the whole file. It can be "
            "one of several `columns`, the weights or an end of the truncation. For more, store it in the files."
        )
    unnamed: dict[str, Any] = dict.fromkeys(taken)
    table = read(replace(roles, columns=stored, **unnamed))
    data, columns = table.data, list(table.columns)
    rows = shape_of(data)[0]
    parts: dict[str, Any] = {role: np.full(rows, _number(key, values[key])) for role, key in taken.items()}
    if roles.columns and stored != list(roles.columns):
        if data.design:
            raise InputError("A partition column cannot be one of mixed kinds. Store it in the files.", "/columns")
        if data.values is None:
            raise InputError("Only a lone column of values can be censored. Name one in `columns`.", "/columns")
        arrays = list(data.values.reshape(rows, -1).T)
        for position, name in enumerate(roles.columns):
            if key := named.get(name):
                arrays.insert(position, np.full(rows, _number(key, values[key])))
                columns.insert(position, key)
        parts |= {"values": np.array(arrays).T, "columns": tuple(columns)}
    return replace(table, data=replace(data, **parts), columns=columns)


def _number(key: str, text: str) -> float:
    if text in (_MISSING, ""):
        return math.nan
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or "_" in text:  # Python would read 2024_01 as 202401
        raise InputError(f"The partition column {quote(key)} has {quote(text)}, which is not a number. Leave it out.")
    return number
