"""Finds, from the first lines of a CSV file, its separator, its column names and where its data start."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

from mixserve.core.errors import InputError
from mixserve.formats.columns import NoRows, fold
from mixserve.formats.csv_numbers import is_number, looks_like_number
from mixserve.formats.errors import TooLarge, Unreadable
from mixserve.formats.table import MAX_COLUMNS, quote

HEAD_BYTES = 1 << 21
LONE = "\x1f"
"""The separator of a file with one column, whose commas belong to its numbers."""
PADDING = ' \t"\u00a0\ufeff\u200b\x1a'
LINE_TOO_LONG = "The file has a line of over 1 MB. Send one observation a line, with curl --data-binary."

_SHEET_ERROR = r"#N/[A-Z]|#NV\b|#[¡¿]?[A-ZÀ-ÝА-Я/0]+[!?]"
_SHEET_CELL = re.compile(r"#[^\sa-z0-9]+")
"""Below the column names, a cell like ###### or #NAMN is a spreadsheet's, and no comment."""
_COMMENT = re.compile(f"(?!{_SHEET_ERROR})#(?![0-9])")
_NEVER_A_NAME = re.compile(f"|NA|{_SHEET_ERROR}|(?i:n/a|null|none)|[-?.０-９．－]+")
_SPACED_THOUSANDS = re.compile(r"[-+−]?\d{1,3}( \d{3})+([.,]\d+)?")
_SAMPLE_ROWS = 60
_SAMPLE_CELLS = 2000
_NOT_CSV = {
    b"PAR1\x15": "a Parquet file. Send it as application/vnd.apache.parquet",
    b"\xff\xff\xff\xff": "an Arrow stream. Send it as application/vnd.apache.arrow.stream",
    b"PK\x03\x04": "a workbook or a zip archive. Save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook. Save the sheet as CSV",
    b"\x1f\x8b": "packed with gzip. Unpack it, or send it with Content-Encoding: gzip",
    b"\xff\xfe": "UTF-16 text. Save it as UTF-8",
    b"\xfe\xff": "UTF-16 text. Save it as UTF-8",
}


@dataclass(frozen=True, slots=True)
class Layout:
    separator: str
    names: tuple[str, ...]
    has_header: bool
    start: int
    """The byte at which the data start."""
    first_line: int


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


def find_layout(head: bytes, wanted: Sequence[str]) -> Layout:
    """`head` is the file's first `HEAD_BYTES`, and `wanted` the column names that the request uses."""
    for signature, what in _NOT_CSV.items():
        if head.startswith(signature):
            raise Unreadable(f"The file is not CSV: it is {what}.")
    lines = head.splitlines(keepends=True) if len(head) < 1 << 14 else _first_lines(head)
    text = b"".join(lines).decode("utf-8-sig", "replace")
    hint = re.match(r'"?sep=([,;\t|:])"?[,;\t]*(?=[\r\n])', text)
    text = text[hint.end() :] if hint else text
    separator, rows = (hint[1], _sample(text, hint[1])) if hint else _find_separator(text)
    if not rows:
        raise NoRows("The file has no rows. Send a table of numbers.", "/data")
    asked = {fold(name) for name in wanted}
    header, first, width = _find_header(_with_row_names(rows, separator, lines), asked)
    if width == 1:
        separator = LONE
    elif separator == "," and _is_one_column(text, header, first, asked):
        separator, rows = LONE, _sample(text, LONE)
        header, first, width = _find_header(rows, asked)
    if header:
        names = [re.sub(r"^# +", "", header.cells[0]), *header.cells[1:], *[""] * width][:width]
    else:
        names = [f"column{number + 1}" for number in range(width)]
    skipped = header.last_line if header else first.line - 1
    start = sum(map(len, lines[:skipped]))
    return Layout(separator, tuple(names), header is not None, start, skipped + 1)


def _first_lines(head: bytes) -> list[bytes]:
    lines = [match[0] for match in islice(re.finditer(rb"[^\r\n]*(?:\r\n?|\n|\Z)", head), 500)]
    if sum(map(len, lines)) == HEAD_BYTES:  # the last of them is cut short
        lines = [line for line in lines if line][:-1]
        if len(lines) < 2:
            raise TooLarge(LINE_TOO_LONG)
    return lines


def _sample(text: str, separator: str) -> list[Row]:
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
        if _holds_numbers(row):
            with_numbers += 1
            cells += len(row.cells)
        if with_numbers >= _SAMPLE_ROWS or (cells > _SAMPLE_CELLS and with_numbers >= 4):
            break
    return rows


def _holds_numbers(row: Row) -> bool:
    return not row.is_comment() and any(map(looks_like_number, row.cells))


def _split_by_spaces(text: str) -> list[Row] | None:
    """As NumPy and R write by default. Spaces may also lie before a unit, as in 12 kg, or within 1 234."""
    try:
        rows = _sample(text, " ")
    except (InputError, TooLarge):
        return None
    numeric = [row.cells[: row.extent()] for row in rows if _holds_numbers(row)]
    names = [row for row in takewhile(lambda row: not _holds_numbers(row), rows) if not row.is_comment()][-1:]
    if any("," in cell for row in names for cell in row.cells):
        return None
    words_are_quoted = text.count('"') >= 2 * len(rows) and "," not in text
    split = [
        cells
        for cells in numeric
        if len(cells) > 1 and (words_are_quoted or all(cell == "NA" or is_number(cell) for cell in cells))
    ]
    is_plain = 2 * len(split) > len(numeric) and not all(_SPACED_THOUSANDS.fullmatch(" ".join(c)) for c in split)
    return rows if is_plain else None


def _find_separator(text: str) -> tuple[str, list[Row]]:
    """The separator that sets the most digits free. On a tie the comma loses, as it has other uses."""
    samples, failures = {}, []
    for separator in [mark for mark in "\t;|," if mark in text] or [","]:
        try:
            samples[separator] = _sample(text, separator)
        except InputError as failure:
            failures.append(failure)
    if " " in text and samples.keys() <= {","} and (spaced := _split_by_spaces(text)):
        samples[" "] = spaced
    if not samples:
        raise failures[0]
    last_line = min((rows[-1].line for rows in samples.values() if rows), default=0)

    def score(separator: str) -> tuple[int, int]:
        split = [row.cells for row in samples[separator] if len(row.cells) > 1 and row.line <= last_line]
        return sum(len(cell) for cells in split for cell in cells if looks_like_number(cell)), len(split)

    if len(samples) == 1:
        return samples.popitem()
    best = max(samples, key=score)
    return best, samples[best]


def _with_row_names(rows: list[Row], separator: str, lines: list[bytes]) -> list[Row]:
    """R's write.table leaves out the cell above its row names. This puts it in."""
    at = next((at for at, row in enumerate(rows) if _holds_numbers(row)), 0)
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


def _find_header(rows: list[Row], wanted: set[str]) -> tuple[Row | None, Row, int]:
    """The row of names, the first row with numbers, and the number of columns."""
    named = next((at for at, row in enumerate(rows) if wanted and wanted <= set(map(fold, row.cells))), 0)
    if named and rows[named - 1].last_line + 1 < rows[named].line and not _holds_numbers(rows[named]):
        rows = rows[named:]  # above the empty line are details, even if they are as wide as the table
    numeric = [row for row in rows if _holds_numbers(row)]
    if not numeric:
        first = next((row for row in rows if not row.is_comment()), rows[0])
        return first, first, len(first.cells)
    width = Counter(len(row.cells) for row in numeric).most_common(1)[0][0]
    body = [row for row in numeric if len(row.cells) == width]
    extent = max(row.extent() for row in body)
    first = body[0]
    above = [row for row in rows if row.line < first.line]
    is_named = bool(above) and _names_every_column(above[-1], first)
    if (wanted and wanted <= set(map(fold, first.cells))) or _names_are_numbers(first, body[1:], wanted, is_named):
        return first, first, width

    while above and all(map(_NEVER_A_NAME.fullmatch, above[-1].cells)):
        first = above.pop()
    # Titles end at an empty line. Within the last block, the names come first, so that a stray word is not skipped.
    block = above[-1:]
    for row in reversed(above[:-1]):
        if row.last_line + 1 < block[0].line:
            break
        block.insert(0, row)
    fitting = [row for row in block if row.extent() <= width and len(row.cells) >= extent and not _holds_numbers(row)]
    candidates = [row for row in fitting if not row.is_comment()]
    if not candidates and fitting and fitting[-1] is block[-1] and (width > 1 or len(fitting[-1].cells[0].split()) < 3):
        candidates = fitting[-1:]  # as NumPy writes its header
    if candidates:
        header = max(candidates, key=lambda row: (len(wanted & set(map(fold, row.cells))), sum(map(bool, row.cells))))
        return header, first, width
    if block and not block[-1].is_comment():
        row = block[-1]
        if _holds_numbers(row) or (len(row.cells) > 1 and row.last_line + 1 == first.line):
            raise ragged(row, width)
    return None, first, width


def _names_every_column(row: Row, below: Row) -> bool:
    """Whether it stands directly above, with a word for each column but that of row labels."""
    is_whole = row.extent() == below.extent() and all(row.cells[1 : row.extent()])
    return is_whole and row.last_line + 1 == below.line and not row.is_comment() and not _holds_numbers(row)


def _names_are_numbers(first: Row, rest: list[Row], wanted: set[str], is_named: bool) -> bool:
    """Whether a first row that holds numbers is a header: years, or the 0, 1, 2 of a data frame."""
    numbers = {index: cell for index, cell in enumerate(first.cells) if looks_like_number(cell)}
    below = [row.cells[index] for row in rest for index in numbers]
    is_year = re.compile(r"(19|20)\d\d").fullmatch
    near_year = re.compile(r"\d{3,4}([.,]\d*)?").fullmatch
    if len(first.cells) > 1 and below and all(map(is_year, numbers.values())) and not any(map(near_year, below)):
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


def _is_one_column(text: str, header: Row | None, first: Row, wanted: set[str]) -> bool:
    """Whether the commas of a file like 3,6 / 1,8 are inside its numbers."""
    if header and (len(header.cells) > 2 or (len(header.cells) == 2 and wanted & set(map(fold, header.cells)))):
        return False
    rows = _sample(text, LONE)
    with_commas = [row for row in rows if row.line >= first.line and "," in row.cells[0] and not row.is_comment()]
    if not all(is_number(row.cells[0]) for row in with_commas):
        return False
    if header and len(header.cells) == 2:
        # As in "Mass, kg": a space after the comma, which no row below has.
        name = next((row.cells[0] for row in rows if row.line == header.line), "")
        if ", " not in name or fold(name) in wanted:
            return ", " in name
        raise InputError(
            f"Line {header.line}, {quote(name)}, can be read two ways: as two columns, or as one with decimal commas. "
            "For two, remove the space after its comma; for one, remove the comma.",
            "/data",
        )
    above = [row for row in rows if row.line < first.line]
    widths = {row.cells[0].count(",") for row in rows if is_number(row.cells[0])}
    if len(widths) > 1 or (above and above[-1].last_line + 1 == first.line):
        return True
    raise InputError(
        f"Line {first.line}, {quote(','.join(first.cells))}, can be read two ways: as {len(first.cells)} columns, or "
        "as one number with a comma in it. Put a line of words, as column names, directly above the data.",
        "/data",
    )
