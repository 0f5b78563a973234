"""A JSON body as plain objects, except that its arrays of data stay text until a schema asks for them."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from mixserve.core.control import Control
from mixserve.formats.errors import TooLarge, Unreadable
from mixserve.formats.json_arrays import MAX_NESTING, TOO_DEEP, ArrayText
from mixserve.schemas.base import quoted

MAX_STRUCTURE = 8_000_000
"""Bytes outside the arrays of data. These become Python objects, at some thirty times the size."""
MAX_MATRICES = 64_000_000
"""More bytes, for the covariances of a model: eight components in 600 dimensions. The parse then takes a second."""
MAX_CONTAINERS = 500_000
_BYTES_PER_ENTRY = 130
"""The memory for one number of a matrix: as parsed, as validated, and as the core holds it."""

_ARRAY_FIELDS = ("data", "sample_weights", "lower", "upper", "probabilities")
# In valid JSON this can only be the end of a key, since a quote inside a string has a backslash before it.
_ARRAY_START = re.compile(
    rb'"(?:(?:%s)"[ \t\r\n]*+:[ \t\r\n]*+\[|table"\s*+:\s*+(?=\{))' % "|".join(_ARRAY_FIELDS).encode()
)
_MATRIX_START = re.compile(rb'"(?:covariance|scale)"\s*+:\s*+\[')
_NUMBERS = re.compile(rb"[-+.,eE0-9\s\[\]]*+")
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_COLUMN_START = re.compile(rb"\s*+[{,]\s*+%s\s*+:\s*+\[" % _STRING)
_BALANCED = re.compile(rb'(?:[^\[\]"]{1,64}+|%s|\[(?:[^\[\]"]{1,64}+|%s){0,64}+\]){0,4096}+' % (_STRING, _STRING))


class SpoiledItem(NamedTuple):
    """Stands for an item of a batch that repeats a key."""

    id: Any
    error: Unreadable


def read_json(
    body: bytes | bytearray, max_arrays: int = 100, control: Control | None = None, is_batch: bool = False
) -> Any:
    """Raises `Unreadable` or `TooLarge`."""
    structure, arrays = _lift_arrays(body, max_arrays, control or Control())
    if structure.count(b"{") + structure.count(b"[") > MAX_CONTAINERS:
        raise TooLarge(f"The body holds more than {MAX_CONTAINERS:,} objects and lists. Send fewer items at a time.")
    waiting = iter(arrays)
    repeats: dict[int, tuple[dict[str, Any], str]] = {}

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs):
            unseen = dict(fields)
            repeats[id(fields)] = fields, next(name for name, _ in pairs if unseen.pop(name, unseen) is unseen)
        return fields

    def next_array(constant: str) -> ArrayText:
        if constant != "NaN" or (array := next(waiting, None)) is None:
            raise Unreadable("JSON has no NaN or Infinity. Give a finite number, or null for an unbounded end.")
        return array

    try:
        document = json.loads(structure, parse_constant=next_array, object_pairs_hook=as_object)
    except json.JSONDecodeError as error:
        position = error.pos
        for array in arrays:
            position += array.end - array.start - len("NaN") if array.start < position else 0
        mend = "Correct it; or, to send a table, set the Content-Type (such as text/csv) and use curl --data-binary."
        raise Unreadable(f"The body is not valid JSON at byte {position}: {error.msg}. {mend}") from None
    except RecursionError:
        raise TooLarge(TOO_DEEP) from None
    except Unreadable:
        raise
    except ValueError:
        raise Unreadable("The body is not JSON in UTF-8. To send a table, set the Content-Type.") from None
    for _ in _levels(document):  # which checks the depth
        pass
    if repeats:
        items = document.get("items") if is_batch and isinstance(document, dict) else None
        for index, item in enumerate(items) if isinstance(items, list) else ():
            if repeat := _first_repeat(item, repeats):
                document["items"][index] = SpoiledItem(item.get("id") if isinstance(item, dict) else None, repeat)
        if repeat := _first_repeat(document, repeats):
            raise repeat
    return document


def _first_repeat(root: Any, repeats: dict[int, tuple[dict[str, Any], str]]) -> Unreadable | None:
    names = (repeats[id(node)][1] for level in _levels(root) for node in level if id(node) in repeats)
    return next(
        (Unreadable(f"The field {quoted(name)} appears twice in one object. Give it once.") for name in names), None
    )


def _levels(root: Any) -> Iterator[list[Any]]:
    """The objects and lists at each depth."""
    level = [root]
    for _ in range(MAX_NESTING + 1):
        if not (containers := [node for node in level if type(node) in (dict, list)]):
            return
        yield containers
        level = [node for one in containers for node in (one.values() if type(one) is dict else one)]
    raise TooLarge(TOO_DEEP)


def matrix_bytes(structure: bytes, control: Control) -> int:
    """Returns the bytes that a model's matrices take in the text, and reserves the memory to parse them."""
    size = entries = at = 0
    while start := _MATRIX_START.search(structure, at):
        at = _NUMBERS.match(structure, start.end(), start.end() + MAX_MATRICES).end()  # type: ignore[union-attr]
        size, entries = size + at - start.end(), entries + structure.count(b",", start.end(), at)
        control.check()
        if size >= MAX_MATRICES:
            raise TooLarge(f"The model's matrices are past the limit of {MAX_MATRICES:,} bytes. Use the command line.")
    if entries:
        control.reserve_more(entries * _BYTES_PER_ENTRY)
    return size


def _lift_arrays(body: bytes | bytearray, max_arrays: int, control: Control) -> tuple[bytes, list[ArrayText]]:
    """The body with NaN in place of each array of data and each column of a table, and those arrays."""
    kept: list[bytes | bytearray] = []
    arrays: list[ArrayText] = []
    at, room, in_table = 0, MAX_STRUCTURE + MAX_MATRICES, False
    while found := (in_table and _COLUMN_START.match(body, at, at + room)) or _ARRAY_START.search(body, at, at + room):
        opens_list = found[0].endswith(b"[")
        in_table = found.re is _COLUMN_START or not opens_list
        start = found.end() - opens_list
        kept.append(body[at:start])
        room, at = room - (start - at), start
        if opens_list:
            max_arrays -= not in_table
            if max_arrays < 0 or len(arrays) == MAX_CONTAINERS:
                raise TooLarge(f"The body holds more than {len(arrays):,} lists of data. Send fewer items at a time.")
            at = _array_end(body, start, control)
            arrays.append(ArrayText(body, start, at, control))
            kept.append(b"NaN")
    structure = b"".join([*kept, body[at : at + room]])
    outside = len(body) - sum(array.end - array.start for array in arrays)
    if len(body) > MAX_STRUCTURE and outside > MAX_STRUCTURE + matrix_bytes(structure, control):
        raise TooLarge(
            f"The body holds more than {MAX_STRUCTURE:,} bytes outside the fields {', '.join(_ARRAY_FIELDS)}. "
            'Put the numbers in one of those, as in {"data": [...]}; to send a table, set the Content-Type.'
        )
    return structure, arrays


def _array_end(body: bytes | bytearray, start: int, control: Control) -> int:
    # A list of numbers holds no quote or brace, so it ends at the last bracket before the next one.
    quote = body.find(b'"', start)
    stop = len(body) if quote < 0 else quote
    brace = body.find(b"}", start, stop)
    close = body.rfind(b"]", start, stop if brace < 0 else brace)
    if close < 0 or body.find(b"{", start, close) >= 0:
        return _odd_array_end(body, start, control)
    # If a row is still open at that bracket, the bracket is the row's, and the list goes on.
    inner = body.find(b"[", start + 1, close)
    is_row_open = inner >= 0 and body.rfind(b"[", inner, close) > body.rfind(b"]", inner, close)
    return _odd_array_end(body, start, control) if is_row_open else close + 1


def _odd_array_end(body: bytes | bytearray, start: int, control: Control) -> int:
    """The end of a list that holds other things than numbers, so that the rest of a batch can still be read."""
    at, depth = start + 1, 1
    while 0 < depth <= MAX_NESTING:
        control.check()
        balanced = _BALANCED.match(body, at)
        if balanced and balanced.end() > at:
            at = balanced.end()
        elif body[at : at + 1] in (b"[", b"]"):
            depth += 1 if body[at] == ord("[") else -1
            at += 1
        else:
            raise Unreadable(f"The body is not valid JSON: the list at byte {start} is never closed.")
    if depth:
        raise TooLarge(TOO_DEEP)
    return at
