"""From the columns of any kind of table to the core's `Data`: which are used, and for what."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol
from uuid import UUID

import numpy as np
import pyarrow as pa

from mixserve.core.arrays import Floats, Integers
from mixserve.core.control import Control
from mixserve.core.data import Data
from mixserve.core.errors import InputError
from mixserve.formats.errors import TooLarge
from mixserve.formats.table import MAX_GROUPS, Roles, Table, listing, quote

_ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__index_level_\d+__|__null_dask_index__")
_OPEN_END = {"lower": -np.inf, "upper": np.inf, "truncation_lower": -np.inf, "truncation_upper": np.inf}


@dataclass(frozen=True, slots=True)
class Numbers:
    """A run of cells, read as numbers."""

    values: Floats
    """NaN where a cell is missing or faulty."""
    numeric: int
    """How many cells look like numbers, be they readable or not."""
    words: int = 0
    fault: int | None = None
    """The first cell that is neither missing nor a finite number."""


class Source(Protocol):
    names: list[str]
    max_rows: int
    warnings: list[dict[str, str]]

    def other_type(self, column: int) -> str | None:
        """The declared type of a column that cannot hold numbers."""

    def batches(self, columns: list[int]) -> Iterator[Sequence[pa.Array]]:
        """Runs of rows. A table that is too large is refused by this call, before the first run."""

    def numbers(self, cells: pa.Array, open_end: float | None) -> Numbers:
        """`open_end` is the infinity, if any, that stands for a missing cell."""

    def refusal(self, name: str, row: int, cell: object) -> InputError: ...


def fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def assemble(source: Source, roles: Roles, control: Control | None = None) -> Table:
    names = [name or f"column{number}" for number, name in enumerate(source.names, 1)]
    _check(roles)
    single = {role: _find(names, name, role) for role, name in roles.single().items()}
    wanted, left_out = _value_columns(source, names, roles, set(single.values()))
    group_column = single.pop("group_by", None)
    chosen = roles.columns is not None
    for index in [*wanted, *single.values()]:
        if declared := source.other_type(index):
            raise InputError(
                f"Column {quote(names[index])} has the type {declared}. Store it as numbers, or choose another.",
                "/columns",
            )

    used = sorted({*wanted, *single.values()} | ({group_column} if group_column is not None else set()))
    batches = source.batches(used)
    block = np.empty((len(wanted), source.max_rows))
    values = [_Column(index, names[index], row, chosen) for index, row in zip(wanted, block, strict=True)]
    others = {
        role: _Column(index, names[index], np.empty(source.max_rows), True, _OPEN_END.get(role))
        for role, index in single.items()
    }
    groups = _Groups(0 if group_column is None else source.max_rows)
    rows = 0
    for batch in batches:
        if control:
            control.check()
        cells = dict(zip(used, batch, strict=True))
        for column in [*values, *others.values()]:
            column.add(source, cells[column.index], rows)
        if group_column is not None:
            groups.add(cells[group_column], rows)
        rows += len(batch[0]) if batch else 0

    if used and not rows:
        raise NoRows("The table has no rows of data. Send at least one below the column names.", "/data")
    for column in values:
        if not column.is_usable() and (column.first_fault or source.names[column.index]):
            left_out[column.index] = f"text such as {column.example()}" if column.first_fault else "empty"
    kept = [column for column in values if column.is_usable()]
    reasons = listing([f"{quote(names[index])} ({reason})" for index, reason in sorted(left_out.items())])
    if not kept and roles.lower is None:
        raise InputError(
            f"The table has no column of numbers to fit{f': found {reasons}' if reasons else ''}. "
            "Send plain numbers; in CSV, put commas, semicolons or tabs between the columns.",
            "/data",
        )
    warnings = [*source.warnings, *groups.warnings()]
    if left_out:
        message = f"Left out: {reasons}. Name the columns to fit with `columns`."
        warnings.append({"code": "columns_left_out", "message": message})
    arrays = {role: column.store[:rows] for role, column in others.items()}
    columns = [column.name for column in kept or (others["lower"], others["upper"])]
    data = Data(_pack(block, kept, rows) if kept else None, columns=tuple(columns) if kept else None, **arrays)
    return Table(data, columns, warnings, list(groups.codes), None if group_column is None else groups.of_row[:rows])


class NoRows(InputError):
    """A table with column names alone."""


def _check(roles: Roles) -> None:
    if (roles.lower is None) != (roles.upper is None):
        raise InputError(
            "Intervals need both `lower` and `upper`. Name both columns; an empty cell is an unbounded end.",
            "/lower" if roles.lower is None else "/upper",
        )
    if roles.lower is not None and roles.columns is not None:
        raise InputError("Give either `columns`, or `lower` and `upper`, not both.", "/columns")
    if roles.columns is not None and not roles.columns:
        raise InputError("`columns` is empty. Name a column, or leave it out to use all numeric ones.", "/columns")


def _find(names: list[str], name: str, role: str) -> int:
    found = [index for index, other in enumerate(names) if other == name]
    found = found or [index for index, other in enumerate(names) if fold(other) == fold(name)]
    if len(found) > 1:
        raise InputError(f"The table has {len(found)} columns named {quote(name)}. Rename all but one.", f"/{role}")
    if not found:
        mend = " To name several, repeat `columns`." if role == "columns" and "," in name else ""
        mend += " Save the file as UTF-8." * any("\ufffd" in other for other in names)
        known = listing([quote(other) for other in names])
        raise InputError(f"The table has no column {quote(name)}. Its columns are {known}.{mend}", f"/{role}")
    return found[0]


def _value_columns(source: Source, names: list[str], roles: Roles, taken: set[int]) -> tuple[list[int], dict[int, str]]:
    """The columns that may hold the values, and why others were passed over."""
    if roles.lower is not None:
        spare = [index for index, name in enumerate(source.names) if name and index not in taken]
        return [], dict.fromkeys(spare, "no role")
    if roles.columns is not None:
        wanted: list[int] = []
        for name in roles.columns:
            if (index := _find(names, name, "columns")) in wanted:
                raise InputError(f"`columns` names {quote(name)} twice. Name it once.", "/columns")
            wanted.append(index)
        return wanted, {}
    free = [index for index in range(len(names)) if index not in taken]
    left_out = {index: declared for index in free if (declared := source.other_type(index))}
    first_named = next((index for index, name in enumerate(source.names) if name), 1)
    for index in free if len(free) > 1 else ():
        if _ROW_NUMBERS.fullmatch(source.names[index]) and (index < first_named or source.names[index]):
            left_out[index] = "unnamed, so taken for row labels"
    return [index for index in free if index not in left_out], left_out


@dataclass(slots=True)
class _Column:
    index: int
    name: str
    store: Floats
    required: bool
    open_end: float | None = None
    numeric: int = 0
    words: int = 0
    first_fault: tuple[int, object] | None = None

    def add(self, source: Source, cells: pa.Array, start: int) -> None:
        run = source.numbers(cells, self.open_end)
        self.numeric += run.numeric
        self.words += run.words
        if self.first_fault is None and run.fault is not None:
            cell = cells[run.fault]
            is_text = pa.types.is_string(cell.type)
            self.first_fault = start + run.fault, str(cell.as_buffer(), "utf-8", "replace") if is_text else cell.as_py()
        if self.first_fault is None:
            self.store[start : start + len(cells)] = run.values
        elif self.required or self.numeric >= self.words:
            raise source.refusal(self.name, *self.first_fault)

    def is_usable(self) -> bool:
        return self.required or (self.numeric > 0 and self.first_fault is None)

    def example(self) -> str:
        return quote(str(self.first_fault[1])) if self.first_fault else ""


def _pack(block: Floats, kept: list[_Column], rows: int) -> Floats:
    """Closes the gaps between the columns in place, so that the values are never held twice."""
    flat = block.reshape(-1)
    for position, column in enumerate(kept):
        flat[position * rows : (position + 1) * rows] = column.store[:rows]
    return flat[:rows] if len(kept) == 1 else flat[: len(kept) * rows].reshape(len(kept), rows).T


def _labels(cells: pa.Array) -> tuple[list[str | None], Integers]:
    """Those in use, in order of first appearance; and each cell's place among them."""
    is_uuid = cells.type == pa.uuid()
    cells = cells.storage if is_uuid else cells.cast(pa.string()) if pa.types.is_decimal(cells.type) else cells
    encoded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    seen = encoded.indices.dictionary_encode(null_encoding="encode")
    labels = encoded.dictionary.cast(pa.large_binary() if is_uuid else pa.large_string()).take(seen.dictionary)
    texts = [label and str(UUID(bytes=label)) for label in labels.to_pylist()] if is_uuid else labels.to_pylist()
    return texts, seen.indices.to_numpy()


class _Groups:
    def __init__(self, max_rows: int) -> None:
        self.codes: dict[str, int] = {}
        self.of_row = np.empty(max_rows, np.int64)

    def add(self, cells: pa.Array, start: int) -> None:
        try:
            labels, codes_of_rows = _labels(cells)
        except (pa.ArrowException, UnicodeDecodeError):
            mend = "Save the file as UTF-8" if pa.types.is_string(cells.type) else "Store it as text"
            raise InputError(
                f"The `group_by` column must hold numbers, dates or UTF-8 text. {mend}.", "/group_by"
            ) from None
        codes = [self.codes.setdefault(unicodedata.normalize("NFC", label or ""), len(self.codes)) for label in labels]
        if len(self.codes) > MAX_GROUPS:
            raise TooLarge(f"The `group_by` column has over {MAX_GROUPS:,} different values. Send fewer groups.")
        self.of_row[start : start + len(cells)] = np.array(codes, np.int64)[codes_of_rows]

    def warnings(self) -> list[dict[str, str]]:
        message = "Some rows have no value in the `group_by` column. They form the group with the empty id."
        return [{"code": "empty_group", "message": message}] if "" in self.codes else []
