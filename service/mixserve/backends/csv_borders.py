"""Finds where a CSV file can be cut between rows, while reading little of it: it may lie across a network."""

import re
from collections.abc import Callable, Iterator

from mixserve.backends.storage import StoredFile
from mixserve.formats.csv_layout import HEAD_BYTES, HEAD_LINES, Layout
from mixserve.formats.csv_reader import count_lines, whole_rows

WINDOW_BYTES = 1 << 18
"""Looked at before each border. It is twice the longest cell that Python's reader takes, so none can span it."""
_GLANCE_BYTES = 1 << 14
_BLOCK_BYTES = 1 << 23
_BLANK = b' \t\r\n",;|'


def read_span(file: StoredFile, span: range) -> bytes:
    file.seek(span.start)
    return file.read(len(span))


def read_head(file: StoredFile) -> bytes:
    """Enough to find the layout."""
    head = file.read(_GLANCE_BYTES)
    while count_lines(head) <= HEAD_LINES and (more := file.read(min(len(head), HEAD_BYTES - len(head)))):
        head += more
    return head


def spans_of_rows(file: StoredFile, size: int, layout: Layout, most: int, check: Callable[[], None]) -> Iterator[range]:
    """Runs of whole rows, of at most `most` bytes, without those that are blank."""
    start = layout.start
    while start < size:
        check()
        block = range(start, min(start + most, size))
        stop = size if block.stop == size else _border(file, block, layout.separator)
        if not _is_blank(file, range(start, stop)):
            yield range(start, stop)
        start = stop


def lines_in(file: StoredFile, span: range, check: Callable[[], None]) -> int:
    lines, last = 0, b""
    for start in span[::_BLOCK_BYTES]:
        check()
        block = read_span(file, range(start, min(start + _BLOCK_BYTES, span.stop)))
        lines += count_lines(block) - (last + block[:1] == b"\r\n")
        last = block[-1:]
    return lines


def _border(file: StoredFile, block: range, separator: str) -> int:
    """The end of the block's last whole row. Only if its last bytes do not show that is all of it read."""
    window = block[-WINDOW_BYTES:]
    end = _last_row_end(read_span(file, window), separator.encode())
    return window.start + end if end else block.start + whole_rows(read_span(file, block))


def _last_row_end(window: bytes, separator: bytes) -> int | None:
    """The window starts anywhere, perhaps inside a quoted cell."""
    ends = b"\n" if b"\n" in window else b"\r"
    first, end = window.find(ends), window.rfind(ends, 0, -1) + 1
    if not 0 <= first < end - 1:
        return None
    if b'"' not in window[first:].replace(b'""', b""):
        return end
    # A quote that starts a cell and is followed by text opens one. From there on, quotes come in pairs.
    marks = re.escape(separator) + rb"\r\n"
    if not (opening := re.search(rb'(?<=[%s])"[^%s"\s]' % (marks, marks), window)):
        return None
    while end > opening.start() and window.count(b'"', opening.start(), end) % 2:
        end = window.rfind(ends, 0, window.rfind(b'"', 0, end)) + 1
    return end if end > opening.start() else None


def _is_blank(file: StoredFile, span: range) -> bool:
    step = 256
    while span:
        if read_span(file, span[:step]).strip(_BLANK):
            return False
        span, step = span[step:], 16 * step
    return True
