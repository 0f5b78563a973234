"""How roles pick a table's columns, whatever model is fitted to them."""

import json
import re

import numpy as np

from mixserve.core.errors import InputError
from mixserve.formats.errors import TooLarge
from mixserve.formats.table import LABEL_ROLES, MAX_GROUPS, NUMBER_ROLES, Groups, Roles, fold, quote, quote_all
from mixserve.formats.typed_table import LabelColumn, NumberColumn, Source
from mixserve.schemas.data import Place

_ROW_LABELS = re.compile(r"|Unnamed: \d+|__index_level_\d+__|__null_dask_index__")
TEXT_TYPES = ("string", "large_string", "string_view")
NAMES_THE_ROWS = "it numbers, names or dates the rows"
_OPEN_END = {"lower": -np.inf, "upper": np.inf, "truncation_lower": -np.inf, "truncation_upper": np.inf}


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
    """Finds a table's columns by name. A column that has none is called column1, column2 and so on."""

    def __init__(self, names: list[str]) -> None:
        self.all = [name or f"column{number}" for number, name in enumerate(names, 1)]
        self._by_fold: dict[str, list[int]] = {}
        for index, name in enumerate(self.all):
            self._by_fold.setdefault(fold(name), []).append(index)

    def find(self, name: str, role: str, mend: str = "") -> int:
        found = self._by_fold.get(fold(name), [])
        found = [index for index in found if self.all[index] == name] or found
        if len(found) > 1:
            raise InputError(f"The table has {len(found)} columns named {quote(name)}. Rename all but one.", f"/{role}")
        if not found:
            if role in ("columns", "covariates", "group_by") and "," in name:
                mend += f" To name several, repeat `{role}`."
            mend += " Save the file as UTF-8." * any("\ufffd" in other for other in self.all)
            known = quote_all(self.all)
            raise InputError(f"The table has no column {quote(name)}. Its columns are {known}.{mend}", f"/{role}")
        return found[0]

    def each(self, names: list[str], role: str, mend: str = "") -> list[int]:
        found: dict[int, None] = {}
        for name in names:
            if (index := self.find(name, role, mend)) in found:
                raise InputError(f"`{role}` names {quote(name)} twice. Name it once.", f"/{role}")
            found[index] = None
        return list(found)

    def with_reasons(self, reasons: dict[int, str]) -> list[str]:
        return [f"{quote(self.all[index])} ({reason})" for index, reason in sorted(reasons.items())]


def stand_in_advice(known: list[str]) -> str:
    return f" The model was fitted to {quote_all(known)}: name their stand-ins with `columns`."


def role_columns(names: Names, roles: Roles) -> tuple[dict[str, int], list[tuple[int, str, str]]]:
    """Where each role of numbers is; and the place, name and role of each column of labels."""
    single = {role: names.find(name, role) for role in NUMBER_ROLES for name in roles.of(role)}
    labelled = [(index, names.all[index], role) for role in LABEL_ROLES for index in names.each(roles.of(role), role)]
    return single, labelled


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


def check_types(source: Source, columns: list[int]) -> None:
    """Refuses a column that can hold no numbers. Text can, such as <0.5."""
    for index in columns:
        if source.other_type(index) not in (None, *TEXT_TYPES):
            raise wrong_type(source, index)


def wrong_type(source: Source, index: int) -> InputError:
    name, declared = quote(source.names[index]), source.other_type(index)
    return InputError(f"Column {name} has the type {declared}. Store it as numbers, or choose another.", "/columns")


def settle_infinities(column: NumberColumn, role: str, place: Place) -> None:
    """An infinite end of an interval becomes NaN, which is unbounded. Any other infinity is refused."""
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
