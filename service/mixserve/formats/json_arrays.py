"""Large JSON arrays of numbers, read a piece at a time.

Pieces keep the parser's memory small and in cache, and let other threads take the GIL between them.
"""

import re
import struct
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import orjson
from pydantic_core import from_json

from mixserve.core.arrays import Floats
from mixserve.core.control import Control
from mixserve.formats.errors import TooLarge, Unreadable
from mixserve.schemas.arrays import from_list

HAS_SIMDJSON = sys.version_info < (3, 14)  # it has no wheels for later versions
if HAS_SIMDJSON:
    import simdjson

PIECE = 1 << 17
MAX_NESTING = 32
TOO_DEEP = f"The body is nested more than {MAX_NESTING} deep. Data are a list of numbers, or a list of rows."
_SPACE = re.compile(rb"[ \t\r\n]*")
_NUMBERS_AND_SPACE = b"0123456789.+-eE \t\r\n"
_NULL = b" -7.0707e307 "
"""Stands in for null, which a buffer of numbers cannot hold."""
_local = threading.local()


@dataclass(slots=True)
class ArrayText:
    """The text of an array, from its `[` up to and with its `]`. NumPy reads it when the schema asks for an array."""

    text: bytes | bytearray
    start: int
    end: int
    control: Control

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        at, last = self._skip_space(self.start + 1), self.end - 1
        width = self._first_row_width(at) if self.text[at] == ord("[") else None
        if at == last or width == 0:
            return np.empty(0)
        if last - at < PIECE and (whole := _read_plain(self.text[self.start : self.end], width)) is not None:
            return whole if width is None else whole.reshape(-1, width)
        # Room for the most numbers that the text can hold. Pages that are never written cost nothing.
        values, filled = np.empty((last - at) // 2 + 1), 0
        while at <= last:
            self.control.check()
            cut = self._cut(at, last, rows=width is not None)
            piece = b"".join((b"[", memoryview(self.text)[at:cut], b"]"))
            part = _read_plain(piece, width)
            if part is None:
                part = _read_odd(piece, width, filled // (width or 1))
            if not part.size or (cut < last and self.text[cut] != ord(",")):
                raise Unreadable(f"The body is not valid JSON: check the commas near byte {cut}.")
            values[filled : filled + part.size] = part.ravel()
            at, filled = cut + 1, filled + part.size
        values.resize(filled, refcheck=False)
        return values if width is None else values.reshape(-1, width)

    def _skip_space(self, at: int) -> int:
        space = _SPACE.match(self.text, at)
        return space.end() if space else at

    def _first_row_width(self, at: int) -> int:
        close = self.text.find(b"]", at, at + PIECE)
        if close < 0:
            raise TooLarge("The first row is far too long. A row is one observation: transpose the data.")
        return 0 if self._skip_space(at + 1) == close else self.text.count(b",", at, close) + 1

    def _cut(self, at: int, last: int, rows: bool) -> int:
        """Where a piece ends: at the comma after a value or a row, if the text is sound."""
        limit = min(at + 3 * PIECE, last)
        found = self.text.find(b"]" if rows else b",", at + PIECE, limit)
        return limit if found < 0 else self._skip_space(found + 1) if rows else found


def _flat_by_simdjson(piece: bytes | bytearray, width: int | None) -> bytes:
    if not hasattr(_local, "parser"):
        _local.parser = simdjson.Parser()
    return _local.parser.parse(piece).as_buffer(of_type="d")  # type: ignore[no-any-return]


def _flat_by_orjson(piece: bytes | bytearray, width: int | None) -> bytes:
    if b"t" in piece or b"f" in piece:  # true and false would pass for 1 and 0
        raise TypeError
    if width is None:
        cells = orjson.loads(piece)
    else:  # rows are joined first, since a list for each costs more than its numbers
        rows = orjson.loads(piece.replace(b"], [" if b"], [" in piece[:4096] else b"],[", b","))
        cells = rows[0] if len(rows) == 1 else list(chain.from_iterable(rows))
    return struct.pack(f"{len(cells)}d", *cells)


def _read_plain(piece: bytes | bytearray, width: int | None) -> Floats | None:
    """The numbers, if the piece holds only numbers and nulls in the right shape."""
    nulls = piece.count(b"null") if b"n" in piece else 0
    if nulls:
        piece = piece.replace(b"null", _NULL)
    try:
        values = np.frombuffer((_flat_by_simdjson if HAS_SIMDJSON else _flat_by_orjson)(piece, width))
    except (ValueError, TypeError, RuntimeError, struct.error):
        return None
    # The buffer is flat whatever the nesting, so the brackets and commas must show the shape.
    if width is None:
        regular = piece.find(b"[", 1) < 0
    else:
        rows = (b",[" + b"," * (width - 1) + b"]") * (values.size // width)
        regular = piece.translate(None, _NUMBERS_AND_SPACE)[1:-1] == rows[1:]
    if regular and nulls:
        missing = values == float(_NULL)
        return np.where(missing, np.nan, values) if missing.sum() == nulls else None
    return values if regular else None


def _read_odd(piece: bytes, width: int | None, first: int) -> Floats:
    """The slow way, which reads integers of any size and names what is wrong."""
    try:
        items = from_json(piece)
    except ValueError as error:
        cause = str(error).partition(" at line")[0]
    else:
        return from_list(items, width, first)
    if "recursion" in cause:
        raise TooLarge(TOO_DEEP)
    # A piece may have been cut inside a string or an object, which is then the fault to name.
    items = []
    with suppress(ValueError):
        items = from_json(piece[:-1], allow_partial="trailing-strings")
    from_list(items, width, first)
    raise Unreadable(f"The list is not valid JSON at or after item {first + len(items)}: {cause}. Correct it.")
