"""Finds, from the first lines of a CSV file, its separator, its column names and where its data start."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

from mixserve.core.errors import InputError
from mixserve.formats.columns import NoRows, fold
from mixserve.formats.csv_header import find_header, with_row_names
from mixserve.formats.csv_numbers import is_number, looks_like_number
from mixserve.formats.csv_rows import LONE, Row, holds_numbers, sample_rows
from mixserve.formats.errors import TooLarge, Unreadable
from mixserve.formats.table import quote

HEAD_BYTES = 1 << 21
LINE_TOO_LONG = "The file has a line of over 1 MB. Send one observation a line, with curl --data-binary."
_SPACED_THOUSANDS = re.compile(r"[-+−]?\d{1,3}( \d{3})+([.,]\d+)?")
_NOT_CSV = {
    b"PAR1\x15": "a Parquet file. Send it as application/vnd.apache.parquet",
    b"\xff\xff\xff\xff": "an Arrow stream. Send it as application/vnd.apache.arrow.stream",
    b"PK\x03\x04": "a workbook or a zip archive. Save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook. Save the sheet as CSV",
    b"\x93NUMPY": "a NumPy array. Save it with numpy.savetxt, or send the array through the client",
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


def find_layout(head: bytes, wanted: Sequence[str]) -> Layout:
    """`head` is the file's first `HEAD_BYTES`, and `wanted` the column names that the request uses."""
    for signature, what in _NOT_CSV.items():
        if head.startswith(signature):
            raise Unreadable(f"The file is not CSV: it is {what}.")
    lines = head.splitlines(keepends=True) if len(head) < 1 << 14 else _first_lines(head)
    text = b"".join(lines).decode("utf-8-sig", "replace")
    hint = re.match(r'"?sep=([,;\t|:])"?[,;\t]*(?=[\r\n])', text)
    text = text[hint.end() :] if hint else text
    separator, rows = (hint[1], sample_rows(text, hint[1])) if hint else _find_separator(text)
    if not rows:
        raise NoRows("The file has no rows. Send a table of numbers.", "/data")
    asked = {fold(name) for name in wanted}
    header, first, width = find_header(with_row_names(rows, separator, lines), asked)
    if width == 1:
        separator = LONE
    elif separator == "," and _is_one_column(text, header, first, asked):
        separator, rows = LONE, sample_rows(text, LONE)
        header, first, width = find_header(rows, asked)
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


def _split_by_spaces(text: str) -> list[Row] | None:
    """As NumPy and R write by default. Spaces may also lie before a unit, as in 12 kg, or within 1 234."""
    try:
        rows = sample_rows(text, " ")
    except (InputError, TooLarge):
        return None
    # The mark before NumPy's column names is no cell.
    rows = [r._replace(cells=[" ".join(r.cells[:2]), *r.cells[2:]]) if r.cells[0] == "#" else r for r in rows]
    numeric = [row.cells[: row.extent()] for row in rows if holds_numbers(row)]
    names = [row for row in takewhile(lambda row: not holds_numbers(row), rows) if not row.is_comment()][-1:]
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
            samples[separator] = sample_rows(text, separator)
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


def _is_one_column(text: str, header: Row | None, first: Row, wanted: set[str]) -> bool:
    """Whether the commas of a file like 3,6 / 1,8 are inside its numbers."""
    if header and (len(header.cells) > 2 or (len(header.cells) == 2 and wanted & set(map(fold, header.cells)))):
        return False
    rows = sample_rows(text, LONE)
    with_commas = [row for row in rows if row.line >= first.line and "," in row.cells[0] and not row.is_comment()]
    if not all(is_number(row.cells[0]) for row in with_commas):
        return False
    if header and len(header.cells) == 2:
        # As in "Mass, kg": a space after the comma, which no row below has.
        name = next((row.cells[0] for row in rows if row.line == header.line), "")
        if '"' in name:
            return False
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
