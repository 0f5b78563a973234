"""A table whose columns may be numbers or categories. Their first cells tell which, and they are read once."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.control import Control
from mixserve.core.data import Data
from mixserve.core.data.design import Design
from mixserve.core.errors import InputError
from mixserve.formats.columns import TEXT_TYPES, Names, check_types, groups_of, role_columns, settle_infinities
from mixserve.formats.csv_numbers import MISSING, SIGNS
from mixserve.formats.table import Roles, Table, left_out_notice, listing, quote, quote_all
from mixserve.formats.typed_table import LabelColumn, NumberColumn, Source, TypedTable

_FIRST_CELLS = 1024
_NO_LEVEL = frozenset(MISSING) - {"None"} | {"NaN"}
"""In a file without nulls. Beside Mild and Severe, None is an answer."""
_NO_TYPED_LEVEL = frozenset(("", "nan"))
_WHOLE = re.compile(r"(-?\d+)[.,]0+")
_BAND = re.compile(r"\d[\d.,]* ?(?:\+|(?:-|–|to) ?\d[\d.,]*)\D*")
_MOST_BANDS = 25
"""Ages in steps of five years have about 20."""


class _Peeked:
    """A source whose first run has been looked at. It gives the same columns again."""

    def __init__(self, source: Source, columns: list[int]) -> None:
        self._source, self._rest = source, source.batches(columns)
        self._first = next(self._rest, None)
        self.cells = dict(zip(columns, self._first or (), strict=False))

    def batches(self, columns: list[int]) -> Iterator[Sequence[pa.Array]]:
        used, first, self._first, self.cells = list(self.cells), self._first, None, {}
        return ([run[used.index(index)] for index in columns] for run in chain([first] if first else [], self._rest))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)


def level_of(text: str) -> str:
    """As a level, 1.0 is 1 and TRUE is true, whichever program wrote them."""
    if text.lower() in ("true", "false"):
        return text.lower()
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def level_of_number(number: float) -> str:
    return str(int(number)) if number.is_integer() and abs(number) < 2**53 else repr(number)


def _as_number(text: str) -> str:
    try:
        return level_of_number(float(text.replace(",", ".")))
    except ValueError:
        return text


def _are_bands(cells: Sequence[str]) -> bool:
    """Whether they are classes such as <25, 25-29 and 3+. One such cell may be a slip, and <0.5 beside 0.7 a limit."""
    counts = Counter(cell for cell in map(str.strip, cells) if cell not in _NO_LEVEL)
    are_bounds = all(cell.startswith(tuple(SIGNS)) for cell in counts)
    return 0 < len(counts) <= _MOST_BANDS and (
        are_bounds or sum(counts[own] for own in counts if _BAND.fullmatch(own)) > 1
    )


class Category(NamedTuple):
    levels: tuple[str, ...]
    codes: Floats
    """NaN where a cell is missing."""

    @property
    def names_the_rows(self) -> bool:
        cells = np.count_nonzero(self.codes == self.codes)
        return bool(len(self.levels) > max(policy.FEW_LEVELS, policy.NEARLY_ALL_DIFFERENT * cells))


class MixedTable:
    def __init__(self, source: Source, roles: Roles, control: Control) -> None:
        self.source, self.roles, self._control = source, roles, control
        self.names = Names(source.names)
        self._single, self._labelled = role_columns(self.names, roles)
        self.taken = {*self._single.values(), *(index for index, _, _ in self._labelled)}
        self._notes: list[dict[str, str]] = []
        self._unseen: list[str] = []

    def is_readable(self, index: int) -> bool:
        return self.source.other_type(index) in (None, "bool", *TEXT_TYPES)

    def words_among(self, columns: Sequence[int], or_bands: bool = False) -> set[int]:
        """The columns whose first cells are mostly not numbers. After this, only `columns` and roles can be read."""
        if not isinstance(self.source, _Peeked):
            self.source = cast(Source, _Peeked(self.source, sorted({*columns, *self.taken})))
        found, peeked = {index for index in columns if self.source.other_type(index) == "bool"}, cast(Any, self.source)
        for index in set(columns) - found if peeked.cells else ():
            cells = peeked.cells[index]
            if self.is_readable(index) and "string" in str(cells.type):
                cells = cells.drop_null() if self.source.has_nulls else cells.filter(pc.not_equal(cells, ""))
                run = self.source.numbers(cells[:_FIRST_CELLS])
                may_be_bands = or_bands and (run.fault is not None or run.signs is not None)
                if run.words > run.numeric or (may_be_bands and _are_bands(cells[:_FIRST_CELLS].to_pylist())):
                    found.add(index)
        return found

    def has_words(self, columns: Sequence[int]) -> bool:
        return all(map(self.is_readable, columns)) and bool(self.words_among(columns, or_bands=True))

    def text_among(self, columns: Sequence[int]) -> set[int]:
        """Those of words or bands, and those that the file declares to be no numbers."""
        return self.words_among(columns, or_bands=True) | {index for index in columns if self.source.other_type(index)}

    def read(self, numbers: Sequence[int], texts: Sequence[int], role: str) -> None:
        """Reads these columns as numbers and as text, with the columns of every other role."""
        check_types(self.source, [*numbers, *self._single.values()])
        roles = [*((role, index) for index in numbers), *self._single.items()]
        asked = [(index, self.names.all[index], True, own) for own, index in roles]
        labelled = [(index, self.names.all[index], role) for index in texts] + self._labelled
        self.typed = typed = TypedTable(self.source, asked, labelled, self.roles.missing or (), self._control)
        self.numbers = dict(zip(numbers, typed.numbers, strict=False))
        self.others = dict(zip(self._single, typed.numbers[len(numbers) :], strict=True))
        self.texts = dict(zip(texts, typed.labels, strict=False))
        for own_role, column in [*(("columns", own) for own in self.numbers.values()), *self.others.items()]:
            if column.may_be_infinite:
                settle_infinities(column, own_role, self.source.place)

    def new_cells(self, columns: int) -> Floats:
        """Ones, stored by column. Coding a category takes a little more than that again for a moment."""
        self._control.reserve_more(self.typed.nbytes + (8 + 10) * columns * self.typed.rows)
        return np.ones((columns, self.typed.rows))

    def labels_in(self, role: str) -> list[LabelColumn]:
        return [column for column in self.typed.labels if column.role == role]

    def exact(self, column: NumberColumn) -> Floats:
        if column.signs is not None:
            place = self.source.place(int(column.signs.nonzero()[0][0])).capitalize()
            detail = f"{place} has a censored value in column {quote(column.name)}."
            raise InputError(f"{detail} Only a lone column, or a regression's outcome, can have those.", "/data")
        return column.values

    def category(self, index: int, known: tuple[str, ...] | None = None) -> Category:
        """With its own levels in sorted order; or with known ones, beside which any other counts as missing."""
        if index in self.numbers:
            numbers, codes = np.unique(self.exact(self.numbers[index]), return_inverse=True)
            texts = [level_of_number(number) if number == number else "" for number in numbers.tolist()]
        else:
            codes, blank = self.texts[index].codes, _NO_TYPED_LEVEL if self.source.has_nulls else _NO_LEVEL
            blank = blank - {*(known or ())} | {""}
            texts = [
                "" if own in blank else own if own in (known or ()) else level_of(own)
                for own in self.texts[index].levels
            ]
        levels = tuple(sorted({*texts} - {""})) if known is None else known
        if known is not None:
            texts = [own if own in known or _as_number(own) not in known else _as_number(own) for own in texts]
            unseen = sorted({*texts} - {*known, ""})
            if known[:1] == ("",) and len(unseen) == 1:  # it must be the baseline, which the model does not name
                levels = (unseen.pop(), *known[1:])
            self._unseen += [f"{quote_all(unseen)} in {quote(self.names.all[index])}"] * bool(unseen)
        code_of = {level: code for code, level in enumerate(levels) if level}
        return Category(levels, np.array([code_of.get(text, np.nan) for text in texts], float)[codes])

    def check_levels(self, index: int, category: Category, role: str) -> None:
        count, name = len(category.levels), quote(self.names.all[index])
        if category.names_the_rows and self.roles.identifiers is None:
            detail = f"Column {name} has {count:,} levels in {len(category.codes):,} rows, so it only names them."
            raise InputError(f"{detail} Leave it out.", f"/{role}")
        if count > policy.MOST_LEVELS:
            detail = f"Column {name} has {count:,} levels, and the limit is {policy.MOST_LEVELS:,}."
            raise InputError(f"{detail} Group the rare ones, or leave it out.", f"/{role}")

    def leave_out(self, reasons: dict[int, str]) -> None:
        self._notes += left_out_notice(self.names.with_reasons(reasons))

    def finish(self, design: Design, cells: Floats, identifiers: Sequence[str] = ()) -> Table:
        """`cells` are stored by column."""
        data = Data(cells.T, columns=tuple(design.stored), design=design)
        arrays: dict[str, Any] = {role: self.exact(own).copy() for role, own in self.others.items()}
        data = replace(data, **{role: array for role, array in arrays.items() if role not in ("lower", "upper")})
        if self._unseen:
            message = f"The model has not seen the level {listing(self._unseen)}. Such cells count as missing."
            self._notes.append({"code": "unseen_levels", "message": message})
        warnings, groups = [*self.source.warnings, *self._notes], groups_of(self.labels_in("group_by"))
        return Table(data, design.names, warnings, self.source.place, list(identifiers), None, groups)
