"""Reads CSV a block at a time: PyArrow splits the cells, and Python's reader takes the blocks that it refuses."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mixserve.core.control import Control
from mixserve.core.errors import InputError
from mixserve.formats import csv_numbers
from mixserve.formats.columns import Numbers, assemble, fold
from mixserve.formats.csv_layout import HEAD_BYTES, LINE_TOO_LONG, Layout, find_layout
from mixserve.formats.csv_rows import LONE, PADDING, Row, is_empty, is_remark, ragged, split_lines
from mixserve.formats.csv_summaries import Summaries
from mixserve.formats.errors import TooLarge
from mixserve.formats.table import Roles, Table, quote

_BLOCK_BYTES = 1 << 20
_ONE_LINE = re.compile(rb"[^\x00-\x08\r\n]+")
_ASCII_PADDING = "".join(filter(str.isascii, PADDING))


def read_csv(body: memoryview, roles: Roles, control: Control) -> Table:
    if len(body) < HEAD_BYTES and _ONE_LINE.fullmatch(body):
        raise InputError(
            "The file has no line end. Send one observation a line, and with curl use --data-binary, since -d drops "
            "the line ends.",
            "/data",
        )
    layout = find_layout(bytes(body[:HEAD_BYTES]), roles.names())
    return read_rows(body[layout.start :], layout, roles, layout.first_line, control=control)


def read_rows(
    body: memoryview,
    layout: Layout,
    roles: Roles,
    first_line: int,
    ends_file: bool = True,
    control: Control | None = None,
) -> Table:
    """Reads whole lines from below the header."""
    source = _CsvSource(body, layout, first_line, control or Control())
    try:
        table = assemble(source, roles)
    except _NotANumber as first:
        if not csv_numbers.is_number(first.cell) or not source.adopt_notation():
            raise
        try:
            table = assemble(source, roles)
        except _NotANumber as second:
            raise (first if csv_numbers.PLAIN.reads(second.cell) else second) from None
    source.refuse_thousands_points()
    source.check_summaries(table, roles.group_by, ends_file)
    return table


def whole_rows(block: bytes) -> int:
    """The length of the rows that end within a block."""
    # A carriage return at the very end may be half of a line end.
    last = end = max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
    if not last:
        raise TooLarge(LINE_TOO_LONG)
    if b'"' not in block or block.count(b'"', 0, end) % 2 == 0:
        return end
    # Step back out of a quoted cell. Quotes that are mere text, as in 5" pipe, have no line to step back to.
    opening = block.rfind(b'"', 0, end)
    while opening > 0 and block[opening - 1 : opening] == b'"':
        opening = block.rfind(b'"', 0, opening - 1)
    if opening <= 0 or block[opening - 1] not in b",;\t|\r\n ":
        return last
    return max(block.rfind(b"\n", 0, opening), block.rfind(b"\r", 0, opening)) + 1 or last


def count_lines(block: bytes) -> int:
    codes = np.frombuffer(block, np.uint8)
    feeds = codes == ord("\n")
    lines = np.count_nonzero(feeds)
    if b"\r" in block:
        returns = codes == ord("\r")
        lines += np.count_nonzero(returns) - np.count_nonzero(returns[:-1] & feeds[1:])
    return int(lines)


def _has_comments(block: bytes) -> bool:
    """Whether some lines start with #. If nearly all do, it belongs to their labels."""
    marked = b"#" in block and block.startswith(b"#") + block.count(b"\n#") + block.count(b"\r#")
    return bool(marked) and marked < 0.9 * sum(map(bool, block.splitlines()))


class _NotANumber(InputError):
    cell = ""


class _CsvSource:
    def __init__(self, body: memoryview, layout: Layout, first_line: int, control: Control) -> None:
        self.names = list(layout.names)
        self.warnings: list[dict[str, str]] = []
        if not layout.has_header:
            message = f"The file has no column names, so line {layout.first_line} was read as data."
            self.warnings.append({"code": "no_header", "message": message})
        self._control = control
        self._separator = layout.separator
        self._notation = csv_numbers.PLAIN
        self._blocks: list[tuple[memoryview, int]] = []
        size = _BLOCK_BYTES * min(1 + len(self.names) // 64, 8)  # each column of a block costs a few calls
        line, rest = first_line, body
        while rest:
            control.check()
            block = bytes(rest[:size])
            end = whole_rows(block) if len(rest) > size else len(block)
            self._blocks.append((rest[:end], line))
            line, rest = line + count_lines(block[:end]), rest[end:]
        self.max_rows = min(line - first_line, len(body) // len(self.names)) + 1
        self._first_rows = [0]
        self._first_cells: list[pa.Array] = []
        self._summaries = Summaries()

    def other_type(self, column: int) -> None:
        return None

    def batches(self, columns: list[int]) -> Iterator[Sequence[pa.Array]]:
        self._first_rows, self._first_cells, self._summaries = [0], [], Summaries()
        for block, line in self._blocks:
            self._control.check()
            cells = self._split(block, line)
            self._first_rows.append(self._first_rows[-1] + len(cells[0]))
            if len(cells[0]):
                used = [cells[column] for column in columns]
                self._first_cells = self._first_cells or used
                self._summaries.note(block, cells)
                yield used

    def numbers(self, cells: pa.Array, open_end: float | None) -> Numbers:
        return csv_numbers.to_numbers(cells, self._notation, open_end)

    def refusal(self, name: str, row: int, cell: object) -> InputError:
        text, (line, cells) = str(cell), self._find_row(row)
        if len(cells) > 1 and all(cells) and not any(csv_numbers.looks_like_number(c.strip(PADDING)) for c in cells):
            cause = "and no number. If it holds the column names, remove the lines above it; if not, remove it"
        elif csv_numbers.reads_either_way(text):
            cause = "which can be read two ways. Write numbers with a decimal point and no thousands separator"
        elif csv_numbers.is_number(text) and "," in text:
            cause = "but the file also has numbers with a decimal point. Use one decimal mark throughout"
        elif csv_numbers.is_number(text):
            cause = "which is not a finite number in the file's notation. Correct it, or write NA if it is missing"
        elif csv_numbers.looks_like_number(text):
            cause = "which is not a plain number. Write it like -1234.5, with no unit, brackets or other signs"
        else:
            cause = "which is not a number. Correct it, write NA if it is missing, or remove the line if it is no data"
        error = _NotANumber(f"Line {line:,} has {quote(text)} in column {quote(name)}, {cause}.", "/data")
        error.cell = text
        return error

    def adopt_notation(self) -> bool:
        """Looks for a number that shows what the file's commas mean."""
        for batch in self.batches(list(range(len(self.names)))):
            if notation := next(filter(None, map(csv_numbers.notation_shown, batch)), None):
                self._notation = notation
                if self._separator == LONE:
                    kind = "decimal marks" if notation.decimal == "," else "thousands separators"
                    message = f"The file was read as one column, and its commas as {kind}."
                    self.warnings.append({"code": "commas_in_numbers", "message": message})
                return True
        return False

    def refuse_thousands_points(self) -> None:
        if self._separator == "," or self._notation is not csv_numbers.PLAIN:
            return
        # Semicolons come from the places that write 1.204 for 1204.
        if found := csv_numbers.doubtful_point(self._first_cells, is_suspect=self._separator == ";"):
            column, row = found
            raise InputError(
                f"Line {self._line(row):,} has {quote(self._first_cells[column][row].as_py())}, which can be read two "
                "ways: every point in the file could separate thousands. If so, save it without them; "
                "if they are decimal points, write one such number with a fourth decimal.",
                "/data",
            )

    def check_summaries(self, table: Table, group_by: str | None, ends_file: bool) -> None:
        group = next((at for at, name in enumerate(self.names) if group_by and fold(name) == fold(group_by)), None)
        sure, doubtful = self._summaries.rows(table, group, ends_file)
        if not sure and not doubtful:
            return
        line, cells = self._find_row(min(sure or doubtful))
        text = quote(self._separator.join(cells))
        if sure:
            raise InputError(
                f"Line {line:,} looks like a row of totals or statistics, not an observation: {text}. Remove all such "
                "rows. If it is an observation, change its label or its place.",
                "/data",
            )
        message = f"Line {line:,}, {text}, was read as an observation. Remove it if it sums up others."
        table.warnings.append({"code": "summary_label", "message": message})

    def _split(self, block: memoryview, line: int) -> list[pa.Array]:
        """The trimmed cells of each column, without the empty rows."""
        keys = [str(column) for column in range(len(self.names))]
        text = bytes(block)
        try:
            if b'"' in text and text.count(b'"') % 2:  # PyArrow would take the rest of the block for one cell
                raise pa.ArrowInvalid
            if _has_comments(text):
                raise pa.ArrowInvalid
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text),
                pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(text) + 1),
                pyarrow.csv.ParseOptions(delimiter=self._separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
            )
        except (pa.ArrowInvalid, UnicodeDecodeError):
            flat = [cell for _, cells in self._rows(block, line) for cell in cells]
            every = pa.array([cell.encode(errors="surrogateescape") for cell in flat], pa.binary()).view(pa.string())
            columns = [every.take(np.arange(column, len(flat), len(keys))) for column in range(len(keys))]
        else:
            columns = [column.combine_chunks() for column in table.columns]
        if any(mark.encode() in text for mark in PADDING if not mark.isascii() and not text.isascii()):
            cells = [pc.replace_substring_regex(column, f"^[{PADDING}]+|[{PADDING}]+$", "") for column in columns]
        elif any(ord(mark) in text for mark in _ASCII_PADDING):
            cells = [pc.ascii_trim(column, _ASCII_PADDING) for column in columns]
        else:
            cells = columns
        if self._separator == LONE:
            filled = pc.binary_length(pc.ascii_trim(cells[0], _ASCII_PADDING + ",;")).to_numpy() > 0
        elif pc.binary_length(cells[0]).to_numpy().all():
            return cells
        else:
            filled = reduce(np.logical_or, (pc.binary_length(column).to_numpy() > 0 for column in cells))
        return cells if filled.all() else [column.filter(filled) for column in cells]

    def _rows(self, block: memoryview, first_line: int) -> Iterator[tuple[int, list[str]]]:
        """Each row's line and cells. A row of another length must differ only by cells that hold nothing."""
        width = len(self.names)
        text, has_comments = str(block, "utf-8", "surrogateescape"), _has_comments(bytes(block))
        for line, last_line, cells in split_lines(text, self._separator, first_line, strict=text.count('"') % 2 == 1):
            if len(cells) == width:
                if not (has_comments and is_remark(Row(line, last_line, cells))):
                    yield line, cells
            elif not "".join(cells).strip(PADDING):
                continue
            elif not "".join(cells[width:]).strip(PADDING) and not any(self.names[len(cells) :]):
                yield line, (cells + [""] * (width - len(cells)))[:width]
            elif not (row := Row(line, last_line, cells)).is_comment():
                raise ragged(row, width)

    def _find_row(self, row: int) -> tuple[int, list[str]]:
        """Its line and its cells."""
        number = bisect_right(self._first_rows, row) - 1
        block, first_line = self._blocks[number]
        rows = (found for found in self._rows(block, first_line) if not is_empty(found[1], self._separator))
        return next(islice(rows, row - self._first_rows[number], None), (first_line, []))

    def _line(self, row: int) -> int:
        return self._find_row(row)[0]
