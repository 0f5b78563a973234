"""The one typed table that every format is read into: columns of numbers, and columns of labels."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mixserve.core.arrays import Floats, Integers
from mixserve.core.control import Control
from mixserve.core.errors import InputError
from mixserve.formats.csv_numbers import Numbers, cast_plain, is_number
from mixserve.formats.errors import TooLarge
from mixserve.formats.table import MAX_GROUPS, quote
from mixserve.schemas.arrays import LABEL_ADVICE
from mixserve.schemas.data import Place

_COLUMN_BYTES = 13_000
"""What PyArrow holds for each column of a file, used or not."""
_NUMBER_BYTES, _LABEL_BYTES = 16, 40
"""A cell and its copy; a label's code, and what sorting it into groups or levels takes."""


class Source(ABC):
    """The cells of one format, a run of rows at a time."""

    names: list[str]
    max_rows: int
    warnings: list[dict[str, str]]
    place: Place
    """It outlives the source, so it must hold none of the file."""
    has_names = True
    has_nulls = False
    """Whether the format marks a missing cell, so that text such as NA is a label."""
    index_names: Collection[str] = ()
    """The columns that the file declares to be a data frame's index."""

    def other_type(self, column: int) -> str | None:
        """The declared type of a column that is not one of numbers."""
        return None

    @abstractmethod
    def batches(self, columns: list[int]) -> Iterator[Sequence[pa.Array]]:
        """A table that is too large is refused by this call, before the first run."""

    @abstractmethod
    def numbers(self, cells: pa.Array) -> Numbers: ...

    @abstractmethod
    def refusal(self, name: str, row: int, cell: str) -> InputError:
        """For a cell that is no number."""


@dataclass(slots=True, eq=False)
class NumberColumn:
    index: int
    name: str
    is_required: bool
    """If not, a column of words is no fault."""
    role: str
    values: Floats
    """NaN where a cell is missing."""
    signs: NDArray[np.int8] | None = None
    """If any cell is censored, the code of each cell's sign in `csv_numbers.SIGNS`, and else 0."""
    numeric: int = 0
    words: int = 0
    first_word: tuple[int, str] | None = None
    may_be_infinite: bool = False

    def add(self, source: Source, cells: pa.Array, start: int) -> None:
        run = source.numbers(cells)
        self.numeric += run.numeric
        self.words += run.words
        self.may_be_infinite |= run.may_be_infinite
        if self.first_word is None and run.fault is not None:
            self.first_word = start + run.fault, str(cells[run.fault].as_buffer(), "utf-8", "replace")
        if self.first_word is None:
            self.values[start : start + len(cells)] = run.values
            if run.signs is not None:
                self.signs = np.zeros(len(self.values), np.int8) if self.signs is None else self.signs
                self.signs[start : start + len(cells)] = run.signs
        elif self.role == "known_labels" and not is_number(self.first_word[1]):
            row, cell = self.first_word
            found = f"{source.place(row).capitalize()} has {quote(cell)} in column {quote(self.name)}."
            raise InputError(f"{found} {LABEL_ADVICE}, or list its mark in `missing`.", "/known_labels")
        elif self.is_required or self.numeric >= self.words:
            raise source.refusal(self.name, *self.first_word)


@dataclass(slots=True, eq=False)
class LabelColumn:
    """Text, booleans, dates or numbers, as text. A missing cell has the empty label."""

    index: int
    name: str
    role: str
    levels: dict[str, int]
    """Each label's code, in order of first appearance."""
    codes: Integers

    def add(self, cells: pa.Array, start: int, missing: Collection[str]) -> None:
        try:
            labels, codes_of_rows = _labels(cells)
        except (pa.ArrowException, UnicodeDecodeError):
            mend = "Save the file as UTF-8" if pa.types.is_string(cells.type) else "Store it as text"
            detail = f"The `{self.role}` column must hold numbers, dates or UTF-8 text. {mend}."
            raise InputError(detail, f"/{self.role}") from None
        texts = ("" if label is None or label in missing else unicodedata.normalize("NFC", label) for label in labels)
        codes = [self.levels.setdefault(text, len(self.levels)) for text in texts]
        if len(self.levels) > MAX_GROUPS:
            raise TooLarge(f"The `{self.role}` column has over {MAX_GROUPS:,} different values. Send fewer.")
        self.codes[start : start + len(cells)] = np.array(codes, np.int64)[codes_of_rows]


class TypedTable:
    """The columns that were asked for. A column of a source may be asked for more than once, and in either form."""

    def __init__(
        self,
        source: Source,
        numbers: Sequence[tuple[int, str, bool, str]],
        labels: Sequence[tuple[int, str, str]],
        missing: Collection[str],
        control: Control,
    ) -> None:
        """`numbers` and `labels` hold the first fields of each column, up to its role."""
        used = sorted({own[0] for own in numbers} | {own[0] for own in labels})
        batches = source.batches(used)
        self.nbytes = _COLUMN_BYTES * len(source.names) + source.max_rows * (
            _NUMBER_BYTES * len(numbers) + _LABEL_BYTES * len(labels)
        )
        """What reading takes beyond the file, of which a file's size says little."""
        control.reserve_more(self.nbytes)
        self._block = np.empty((len(numbers), source.max_rows))
        self.numbers = [NumberColumn(*asked, store) for asked, store in zip(numbers, self._block, strict=True)]
        self.labels = [LabelColumn(*asked, {}, np.empty(source.max_rows, np.int64)) for asked in labels]
        self.rows = 0
        for batch in batches if used else ():
            control.check()
            cells = dict(zip(used, batch, strict=True))
            for column in self.numbers:
                column.add(source, cells[column.index], self.rows)
            for label in self.labels:
                label.add(cells[label.index], self.rows, missing)
            self.rows += len(batch[0])
        if used and not self.rows:
            raise InputError("The table has no rows of data. Send at least one below the column names.", "/data")
        # So that -999 stands for -999.0 too.
        codes = [code.values[0] for word in missing if (code := cast_plain(pa.array([word])))]
        for column in self.numbers:
            column.values = column.values[: self.rows]
            column.signs = None if column.signs is None else column.signs[: self.rows]
            if codes:
                is_exact = True if column.signs is None else column.signs == 0
                column.values[np.isin(column.values, codes) & is_exact] = np.nan
                column.numeric = int(np.count_nonzero(~np.isnan(column.values)))
        for label in self.labels:
            label.codes = label.codes[: self.rows]

    def matrix(self, columns: Sequence[NumberColumn]) -> Floats:
        """Packs these columns in place, so that no value is held twice. Those before the last of them are spent."""
        flat, rows = self._block.reshape(-1), self.rows
        for position, column in enumerate(columns):
            flat[position * rows : (position + 1) * rows] = column.values
        return flat[:rows] if len(columns) == 1 else flat[: len(columns) * rows].reshape(len(columns), rows).T


def _labels(cells: pa.Array) -> tuple[list[str | None], Integers]:
    """Those in use, in order of first appearance; and each cell's place among them."""
    is_uuid = cells.type == pa.uuid()
    cells = cells.storage if is_uuid else cells.cast(pa.string()) if pa.types.is_decimal(cells.type) else cells
    encoded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    seen = encoded.indices.dictionary_encode(null_encoding="encode")
    levels = encoded.dictionary
    if pa.types.is_float64(levels.type) and pc.all(pc.less(pc.abs(levels), 2.0**53)).as_py():
        is_whole = pc.all(pc.equal(pc.floor(levels), levels)).as_py()
        levels = levels.cast(pa.int64()) if is_whole else levels  # or a long number would get an exponent
    labels = levels.cast(pa.large_binary() if is_uuid else pa.large_string()).take(seen.dictionary)
    texts = [label and str(UUID(bytes=label)) for label in labels.to_pylist()] if is_uuid else labels.to_pylist()
    return texts, seen.indices.to_numpy()
