"""The rows of a CSV text, as cells: which are empty, which are comments, and which hold numbers."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from mixserve.core.errors import InputError
from mixserve.formats.csv_numbers import is_number, looks_like_number
from mixserve.formats.errors import TooLarge
from mixserve.formats.table import MAX_COLUMNS, quote

LONE = "\x1f"
"""The separator of a file with one column, whose commas belong to its numbers."""
PADDING = ' \t"\u00a0\ufeff\u200b\x1a'
SHEET_ERROR = r"#N/[A-Z]|#NV\b|#[¡¿]?[A-ZÀ-ÝА-Я/0]+[!?]"
_SHEET_CELL = re.compile(r"#[^\sa-z0-9]+")
"""Below the column names, a cell like ###### or #NAMN is a spreadsheet's, and no comment."""
_COMMENT = re.compile(f"(?!{SHEET_ERROR})#(?![0-9])")
_SAMPLE_ROWS = 60
_SAMPLE_CELLS = 2000


class Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]

    def is_comment(self) -> bool:
        return _COMMENT.match(self.cells[0]) is not None

    def extent(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return next((len(self.cells) - gap for gap, cell in enumerate(reversed(self.cells)) if cell), 0)


def split_lines(
    text: str, separator: str, first_line: int = 1, strict: bool = False
) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's first line, last line and cells."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for cells in reader:
            yield line, first_line + reader.line_num - 1, cells
            line = first_line + reader.line_num
    except csv.Error:
        raise InputError(
            f"Line {line:,} has a quote that is not closed at the end of its cell, or a cell of over "
            f"{csv.field_size_limit():,} characters. Close the quote or shorten the cell.",
            "/data",
        ) from None


def is_empty(cells: list[str], separator: str) -> bool:
    return not "".join(cells).strip(PADDING + ",;" * (separator == LONE))


def ragged(row: Row, width: int) -> InputError:
    return InputError(
        f"Line {row.line:,} has {len(row.cells):,} cell{'s' * (len(row.cells) > 1)} where the table has {width:,}: "
        f"it starts with {quote(row.cells[0])}. Remove it if it is a note. Else give every row the same number "
        "of cells, and put quotes round a cell that holds the separator.",
        "/data",
    )


def is_remark(row: Row) -> bool:
    """Whether a row as wide as the table is a comment. One that may as well be data is refused."""
    first, *rest = (cell.strip(PADDING) for cell in row.cells)
    if _SHEET_CELL.fullmatch(first) or not (row.is_comment() or (first.startswith("#") and is_number(first[1:]))):
        return False
    if any(map(is_number, rest)):
        raise InputError(
            f"Line {row.line:,} starts with {quote(first)}, and can be read two ways: as a comment, or as a row of "
            "data. Remove the line, or its #.",
            "/data",
        )
    return True


def holds_numbers(row: Row) -> bool:
    return not row.is_comment() and any(map(looks_like_number, row.cells))


def sample_rows(text: str, separator: str) -> list[Row]:
    """Enough rows to get past any titles and well into the numbers."""
    rows: list[Row] = []
    with_numbers = cells = 0
    for line, last_line, raw in split_lines(text, separator):
        if is_empty(raw, separator):
            continue
        row = Row(line, last_line, [cell.strip(PADDING) for cell in raw])
        if len(row.cells) > MAX_COLUMNS:
            raise TooLarge(f"Line {row.line} has {len(row.cells):,} columns, and the limit is {MAX_COLUMNS:,}.")
        rows.append(row)
        if holds_numbers(row):
            with_numbers += 1
            cells += len(row.cells)
        if with_numbers >= _SAMPLE_ROWS or (cells > _SAMPLE_CELLS and with_numbers >= 4):
            break
    return rows
