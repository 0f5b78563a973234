"""Reads CSV a block at a time: PyArrow splits the cells, and Python's reader takes the blocks that it refuses."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mixserve.core.arrays import Integers
from mixserve.core.control import Control
from mixserve.core.errors import InputError
from mixserve.formats import csv_numbers, csv_summaries
from mixserve.formats.assembly import assemble
from mixserve.formats.csv_layout import HEAD_BYTES, LINE_TOO_LONG, Layout, find_layout
from mixserve.formats.csv_rows import LONE, PADDING, Row, split_rows
from mixserve.formats.errors import TooLarge
from mixserve.formats.table import Roles, Table, as_query, fold, quote
from mixserve.formats.typed_table import Source

Lines = range | Integers
"""The line of each row of a block."""

_BLOCK_BYTES = 1 << 20
_ASCII_PADDING = "".join(filter(str.isascii, PADDING))
_SHEET_CELL = re.compile(r"#[^\sa-z0-9]+")  # such as ###### or #NAMN, which are no comments
_BEYOND_A_LIMIT = re.compile(r"(?i)[<>≤≥].*|n\.?d\.?|bdl|bql|blq|l?lo[dq]|\d+\+")  # as missing, these bias a fit
_EITHER_MARK = "Say which mark is the decimal one, with `decimal=.` or `decimal=,`"


def read_csv(body: memoryview, roles: Roles, control: Control) -> Table:
    if len(body) < HEAD_BYTES and re.fullmatch(rb"[^\x00-\x08\r\n]+", body):
        mend = "Send one observation a line, and with curl use --data-binary, since -d drops the line ends."
        raise InputError(f"The file has no line end. {mend}", "/data")
    layout = find_layout(bytes(body[:HEAD_BYTES]), roles)
    return read_rows(body[layout.start :], layout, roles, layout.first_line, control=control)


def read_rows(
    body: memoryview, layout: Layout, roles: Roles, line: int, ends_file: bool = True, control: Control | None = None
) -> Table:
    """Reads whole lines from below the header, of which the first is `line`."""
    source = _CsvSource(body, layout, roles, line, control or Control())
    try:
        table = assemble(source, roles, control)
    except _OtherNotation:
        if roles.decimal or not source.adopt_notation():
            raise
        table = assemble(source, roles, control)
    source.refuse_thousands_points()
    if source.labels and roles.skip_rows != []:
        source.check_summaries(table, ends_file)
    return table


def whole_rows(block: bytes) -> int:
    """The length of the rows that end within a block."""
    # A carriage return at the very end may be half of a line end.
    if not (end := max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1):
        raise TooLarge(LINE_TOO_LONG)
    if b'"' not in block or block.count(b'"', 0, end) % 2 == 0:
        return end
    # Step back out of a quoted cell. Quotes that are mere text, as in 5" pipe, have no line to step back to.
    opening = block.rfind(b'"', 0, end)
    while opening > 0 and block[opening - 1 : opening] == b'"':
        opening = block.rfind(b'"', 0, opening - 1)
    if opening <= 0 or block[opening - 1] not in b",;\t|\r\n ":
        return end
    return max(block.rfind(b"\n", 0, opening), block.rfind(b"\r", 0, opening)) + 1 or end


def count_lines(block: bytes) -> int:
    feeds = (codes := np.frombuffer(block, np.uint8)) == ord("\n")
    lone_returns = np.count_nonzero((codes == ord("\r")) & ~np.r_[feeds[1:], False]) if b"\r" in block else 0
    return int(np.count_nonzero(feeds) + lone_returns)


def _line_of(first_rows: list[int], lines: list[Lines], row: int) -> str:
    block = bisect_right(first_rows, row) - 1
    return f"line {lines[block][row - first_rows[block]]:,}"


class _OtherNotation(InputError):
    """A number that the notation tried so far does not allow."""


class _CsvSource(Source):
    def __init__(self, body: memoryview, layout: Layout, roles: Roles, first_line: int, control: Control) -> None:
        self.names, self.has_names, self.warnings = list(layout.names), layout.has_header, []
        if not layout.has_header and roles.header is None:
            message = f"The file has no column names, so line {layout.first_line} was read as data."
            self.warnings.append({"code": "no_header", "message": message})
        self._control, self._separator, self._skipped = control, layout.separator, roles.of("skip_rows")
        self._notation = csv_numbers.BY_DECIMAL.get(roles.decimal or "", csv_numbers.PLAIN)
        self._missing = pa.array([*csv_numbers.MISSING, *roles.of("missing")])
        self._groups = set(map(fold, roles.of("group_by")))
        self._blocks: list[tuple[memoryview, range]] = []
        size = _BLOCK_BYTES * min(1 + len(self.names) // 64, 8)  # each column of a block costs a few calls
        line, rest = first_line, body
        while rest:
            control.check()
            block = bytes(rest[:size])
            block = block[: whole_rows(block)] if len(rest) > size else block
            lines = range(line, line + count_lines(block) + (block[-1] not in b"\r\n"))
            self._blocks.append((rest[: len(block)], lines))
            line, rest = lines.stop, rest[len(block) :]
        self.max_rows = min(line - first_line, len(body) // len(self.names) + 1)

    def batches(self, columns: list[int]) -> Iterator[Sequence[pa.Array]]:
        first_rows, lines = [0], list[Lines]()
        self.place, self.labels = partial(_line_of, first_rows, lines), dict[int, str]()
        self._first_cells: list[pa.Array] = []
        ungrouped = [index for index, name in enumerate(self.names) if fold(name) not in self._groups]
        for number, (block, span) in enumerate(self._blocks, 1):
            self._control.check()
            cells, own_lines = self._cells(text := bytes(block), span)
            if len(own_lines):
                found = csv_summaries.find_labels(
                    text, [cells[at] for at in ungrouped], number >= len(self._blocks) - 1
                )
                self.labels |= {first_rows[-1] + row: label for row, label in found.items()}
                lines.append(own_lines)
                first_rows.append(first_rows[-1] + len(own_lines))
                self._first_cells = self._first_cells or [cells[column] for column in columns]
                yield [cells[column] for column in columns]

    def numbers(self, cells: pa.Array) -> csv_numbers.Numbers:
        return csv_numbers.to_numbers(cells, self._notation, self._missing)

    def refusal(self, name: str, row: int, cell: str) -> InputError:
        found = f"{self.place(row).capitalize()} has {quote(cell)} in column {quote(name)}"
        if csv_numbers.is_number(cell) and self._notation is csv_numbers.PLAIN:
            return _OtherNotation(f"{found}, which can be read two ways. {_EITHER_MARK}.", "/data")
        missing, skip = (as_query({option: cell[:100]}) for option in ("missing", "skip_rows"))
        mend = (
            f"which is not a number. Correct it; or send {missing} for a missing value, {skip} for a row that is no "
            "data, or `columns` to name the columns to fit"
        )
        if csv_numbers.is_number(cell):
            mend = "which reads two ways in this file. Use one decimal mark throughout, and name it with `decimal`"
        elif csv_numbers.looks_like_number(cell):
            mend = "which is not a plain number. Write it like -1234.5, with no unit, brackets or other signs"
        elif _BEYOND_A_LIMIT.fullmatch(cell):
            mend = f"which seems to lie beyond a limit. Write that like <0.5 or >=3, or if it is unknown send {missing}"
        elif self.labels.get(row) == cell:
            mend = f"so it looks like a row of totals or statistics. To leave it out, send {skip}"
        return InputError(f"{found}, {mend}.", "/data")

    def adopt_notation(self) -> bool:
        """Looks for a number that shows what the file's commas mean."""
        for batch in self.batches(list(range(len(self.names)))):
            if notation := next(filter(None, (csv_numbers.notation_shown(c, self._missing) for c in batch)), None):
                self._notation = notation
                if self._separator == LONE:
                    kind = "decimal marks" if notation.decimal == "," else "thousands separators"
                    message = f"The file was read as one column, and its commas as {kind}."
                    self.warnings.append({"code": "commas_in_numbers", "message": message})
                return True
        return False

    def refuse_thousands_points(self) -> None:
        # Semicolons come from the places that write 1.204 for 1204.
        is_open = self._separator != "," and self._notation is csv_numbers.PLAIN
        if is_open and (found := csv_numbers.doubtful_point(self._first_cells, self._separator == ";")):
            cause = "which can be read two ways: every point in the file could separate thousands"
            line = self.place(found[0]).capitalize()
            raise InputError(f"{line} has {quote(found[1])}, {cause}. {_EITHER_MARK}.", "/data")

    def check_summaries(self, table: Table, ends_file: bool) -> None:
        data = table.data
        arrays = [array for array in (data.values, data.lower, data.upper, data.sample_weights) if array is not None]
        sure, doubtful = csv_summaries.judge(self.labels, [c for a in arrays for c in np.atleast_2d(a.T)], ends_file)
        if rows := sure or doubtful:
            skip = as_query({"skip_rows": list(dict.fromkeys(self.labels[row][:60] for row in rows))[:12]})
            found = f"{self.place(rows[0]).capitalize()}, labelled {quote(self.labels[rows[0]])},"
            if sure:
                mend = f"To leave such rows out send {skip}; to fit them, `skip_rows=`."
                raise InputError(f"{found} looks like a row of totals or statistics. {mend}", "/data")
            message = f"{found} was read as an observation. If it sums up others, send {skip}."
            table.warnings.append({"code": "summary_label", "message": message})

    def _cells(self, text: bytes, span: range) -> tuple[list[pa.Array], Lines]:
        """The trimmed cells of each column, and their lines, without the rows that are empty or to be skipped."""
        cells, lines = self._split(text, span)
        if not text.isascii() and any(mark.encode() in text for mark in PADDING if not mark.isascii()):
            cells = [pc.replace_substring_regex(column, f"^[{PADDING}]+|[{PADDING}]+$", "") for column in cells]
        elif any(ord(mark) in text for mark in _ASCII_PADDING):
            cells = [pc.ascii_trim(column, _ASCII_PADDING) for column in cells]
        shown = [pc.ascii_trim(cells[0], _ASCII_PADDING + ",;")] if self._separator == LONE else cells
        if not (kept := pc.binary_length(shown[0]).to_numpy() > 0).all():
            kept = reduce(np.logical_or, (pc.binary_length(column).to_numpy() > 0 for column in shown))
        for column in cells if self._skipped else ():
            kept &= ~np.asarray(pc.is_in(column, pa.array(self._skipped)))
        return (cells, lines) if kept.all() else ([column.filter(kept) for column in cells], np.asarray(lines)[kept])

    def _split(self, text: bytes, span: range) -> tuple[list[pa.Array], Lines]:
        keys = [str(column) for column in range(len(self.names))]
        marked = b"#" in text and len(re.findall(rb"(?:^|[\r\n])#(?!N/A)", text))
        has_comments = bool(marked) and marked < 0.9 * sum(map(bool, text.splitlines()))  # or else they are labels
        is_unclosed = b'"' in text and text.count(b'"') % 2 == 1  # PyArrow would take all the rest for one cell
        # PyArrow takes each space for a separator, even at the start of a line or after another.
        is_aligned = self._separator == " " and (
            text[:1] == b" " or any(gap in text for gap in (b"  ", b"\n ", b"\r "))
        )
        with suppress(pa.ArrowInvalid, UnicodeDecodeError):
            if not (has_comments or is_unclosed or is_aligned):
                table = pyarrow.csv.read_csv(
                    pa.py_buffer(text),
                    pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(text) + 1),
                    pyarrow.csv.ParseOptions(
                        delimiter=self._separator, newlines_in_values=True, ignore_empty_lines=False
                    ),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
                )
                cells = [column.combine_chunks() for column in table.columns]
                if len(table) == len(span):
                    return cells, span
                heights = 1 + sum(pc.count_substring_regex(column, "\r\n?|\n").to_numpy() for column in cells)
                return cells, span.start + np.cumsum(heights) - heights
        flat, lines, width = list[str](), [], len(keys)
        for found in split_rows(str(text, "utf-8", "surrogateescape"), self._separator, span.start, is_unclosed):
            line, _, row = found
            if (len(row) == width and not (has_comments and "#" in row[0])) or self._is_data(
                Row.trimmed(*found), has_comments
            ):
                flat += row if len(row) == width else (row + [""] * width)[:width]
                lines.append(line)
        every = pa.array([cell.encode(errors="surrogateescape") for cell in flat], pa.binary()).view(pa.string())
        return [every.take(np.arange(column, len(flat), width)) for column in range(width)], np.array(lines, np.int64)

    def _is_data(self, row: Row, has_comments: bool) -> bool:
        """For a row that has a # or another length. It may differ only by cells that hold nothing."""
        cells, width = row.cells, len(self.names)
        if not any(cells) or any(word in cells for word in self._skipped):
            return False
        if any(cells[width:]) or any(self.names[len(cells) :]):
            if row.is_comment():
                return False
            raise row.ragged(width)
        is_marked = has_comments and cells[0][:1] == "#" and not _SHEET_CELL.fullmatch(cells[0])
        is_remark = is_marked and (row.is_comment() or bool(csv_numbers.is_number(cells[0][1:])))
        if is_remark and any(map(csv_numbers.is_number, cells[1:])):
            mend = f"If it is a comment, send {as_query({'skip_rows': cells[0][:100]})}; if it is data, remove its #."
            raise InputError(
                f"Line {row.line:,} starts with {quote(cells[0])}, and can be read two ways. {mend}", "/data"
            )
        return not is_remark
