"""Tells a CSV file's column names from the titles above them and the data below."""

import re
from collections import Counter

from mixserve.core.errors import InputError
from mixserve.formats.columns import fold
from mixserve.formats.csv_numbers import is_number, looks_like_number
from mixserve.formats.csv_rows import SHEET_ERROR, Row, holds_numbers, ragged
from mixserve.formats.table import quote

_NEVER_A_NAME = re.compile(f"|NA|{SHEET_ERROR}|(?i:n/a|null|none)|[-?.０-９．－]+")


def with_row_names(rows: list[Row], separator: str, lines: list[bytes]) -> list[Row]:
    """R's write.table leaves out the cell above its row names. This puts it in."""
    at = next((at for at, row in enumerate(rows) if holds_numbers(row)), 0)
    above, first, labels = rows[at - 1], rows[at], [row.cells[0] for row in rows[at:]]
    is_short = at and len(above.cells) + 1 == len(first.cells) and above.last_line + 1 == first.line
    if not is_short or above.is_comment() or not all(row.cells[-1] for row in rows[at:]):
        return rows
    line = lines[first.line - 1]
    is_quoted_alone = re.match(rb'"\d+"', line) and line.count(b'"') < 2 * len(first.cells)
    are_words = len(above.cells) > 1 and not any(map(looks_like_number, labels))
    do_count = len(labels) > 1 and labels == [str(number + 1) for number in range(len(labels))]
    # A cell too many may also come from a decimal comma.
    if len(set(labels)) == len(labels) and (is_quoted_alone or (separator != "," and (are_words or do_count))):
        return [*rows[: at - 1], above._replace(cells=["", *above.cells]), *rows[at:]]
    return rows


def find_header(rows: list[Row], wanted: set[str]) -> tuple[Row | None, Row, int]:
    """The row of names, the first row with numbers, and the number of columns."""
    named = next((at for at, row in enumerate(rows) if wanted and wanted <= set(map(fold, row.cells))), None)
    asked_for = None if named is None else rows[named]
    if named and rows[named - 1].last_line + 1 < rows[named].line and not holds_numbers(rows[named]):
        rows = rows[named:]  # above the empty line are details, even if they are as wide as the table
    if len(rows) > 1 and all(map(_has_marked_label, rows[1:])):  # as colours have; they are no comments
        rows = [row._replace(cells=["label", *row.cells[1:]]) if _has_marked_label(row) else row for row in rows]
    numeric = [row for row in rows if holds_numbers(row)]
    if not numeric:
        first = next((row for row in rows if not row.is_comment()), rows[0])
        return first, first, len(first.cells)
    width = Counter(len(row.cells) for row in numeric).most_common(1)[0][0]
    body = [row for row in numeric if len(row.cells) == width]
    extent = max(row.extent() for row in body)
    first = body[0]
    above = [row for row in rows if row.line < first.line]
    is_named = bool(above) and _names_every_column(above[-1], first)
    if first is asked_for or _names_are_numbers(first, body[1:], wanted, is_named):
        return first, first, width

    while above and all(map(_NEVER_A_NAME.fullmatch, above[-1].cells)):
        first = above.pop()
    # Titles end at an empty line. Within the last block, the names come first, so that a stray word is not skipped.
    block = above[-1:]
    for row in reversed(above[:-1]):
        if row.last_line + 1 < block[0].line:
            break
        block.insert(0, row)
    fitting = [row for row in block if row.extent() <= width and len(row.cells) >= extent and not holds_numbers(row)]
    candidates = [row for row in fitting if not row.is_comment()]
    if not candidates and fitting and fitting[-1] is block[-1] and (width > 1 or len(fitting[-1].cells[0].split()) < 3):
        candidates = fitting[-1:]  # as NumPy writes its header
    if candidates:
        header = max(candidates, key=lambda row: (len(wanted & set(map(fold, row.cells))), sum(map(bool, row.cells))))
        return header, first, width
    if block and not block[-1].is_comment():
        row = block[-1]
        if holds_numbers(row) or (len(row.cells) > 1 and row.last_line + 1 == first.line):
            raise ragged(row, width)
    return None, first, width


def _has_marked_label(row: Row) -> bool:
    return row.cells[0].startswith("#") and any(map(is_number, row.cells[1:]))


def _names_every_column(row: Row, below: Row) -> bool:
    """Whether it stands directly above, with a word for each column but that of row labels."""
    is_whole = row.extent() == below.extent() and all(row.cells[1 : row.extent()])
    return is_whole and row.last_line + 1 == below.line and not row.is_comment() and not holds_numbers(row)


def _names_are_numbers(first: Row, rest: list[Row], wanted: set[str], is_named: bool) -> bool:
    """Whether a first row that holds numbers is a header: years, or the 0, 1, 2 of a data frame."""
    numbers = {index: cell for index, cell in enumerate(first.cells) if looks_like_number(cell)}
    below = [row.cells[index] for row in rest for index in numbers]
    is_year = re.compile(r"(19|20)\d\d").fullmatch
    near_year = re.compile(r"\d{3,4}([.,]\d*)?").fullmatch
    has_no_years = any(not any(near_year(row.cells[index]) for row in rest) for index in numbers)
    if len(first.cells) > 1 and below and all(map(is_year, numbers.values())) and has_no_years:
        return len(numbers) > 1 or not is_named
    if is_named:
        return False
    names, counting = list(numbers.values()), [str(number) for number in range(len(numbers) + 1)]
    if first.cells == ["", *counting[:-1]]:
        return bool(rest) and rest[0].cells[0] == "0"
    if names not in (counting[:-1], counting[1:]) or (len(names) < 2 and first.cells != ["0"]):
        return False
    whole = [cell for cell in below if cell.isascii() and cell.isdigit()]
    are_large = len(below) >= 10 and all(len(cell) > 1 for cell in whole)
    if len(whole) >= (len(below) / 2 if len(names) > 1 else min(len(below) - 1, 1)) and not are_large:
        return False  # it is like the rows below
    if len(names) > 3:  # no observation counts that far by chance
        return True
    if wanted:  # and they are not in this row
        return False
    raise InputError(
        f"Line {first.line}, {quote(','.join(first.cells))}, can be read two ways: as column names, or as data. "
        "If it is data, put a line of names above it; if not, use words as the names.",
        "/data",
    )
