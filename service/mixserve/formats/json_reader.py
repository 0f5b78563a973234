"""A JSON body as plain objects, except that its arrays of data stay text until a schema asks for them."""

import json
import re
from typing import Any

from mixserve.core.control import Control
from mixserve.formats.errors import TooLarge, Unreadable
from mixserve.formats.json_arrays import MAX_NESTING, TOO_DEEP, ArrayText
from mixserve.schemas.base import quoted

MAX_STRUCTURE = 8_000_000
"""Bytes outside the arrays of data. These become Python objects, at some thirty times the size."""
MAX_CONTAINERS = 500_000

_ARRAY_FIELDS = ("data", "sample_weights", "lower", "upper", "probabilities")
# In valid JSON this can only be the end of a key, since a quote inside a string has a backslash before it.
_ARRAY_START = re.compile(rb'"(?:%s)"[ \t\r\n]*+:[ \t\r\n]*+\[' % "|".join(_ARRAY_FIELDS).encode())
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_BALANCED = re.compile(rb'(?:[^\[\]"]{1,64}+|%s|\[(?:[^\[\]"]{1,64}+|%s){0,64}+\]){0,4096}+' % (_STRING, _STRING))


def read_json(body: bytes | bytearray, max_arrays: int = 100, control: Control | None = None) -> Any:
    """Raises `Unreadable` or `TooLarge`."""
    structure, arrays = _lift_arrays(body, max_arrays, control or Control())
    if structure.count(b"{") + structure.count(b"[") > MAX_CONTAINERS:
        raise TooLarge(f"The body holds more than {MAX_CONTAINERS:,} objects and lists. Send fewer items at a time.")
    waiting = iter(arrays)

    def next_array(constant: str) -> ArrayText:
        if constant != "NaN" or (array := next(waiting, None)) is None:
            raise Unreadable("JSON has no NaN or Infinity. Give a finite number, or null for an unbounded end.")
        return array

    try:
        document = json.loads(structure, parse_constant=next_array, object_pairs_hook=_object)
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
    _check_nesting(document)
    return document


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        twice = next(name for name, _ in pairs if fields.pop(name, fields) is fields)
        raise Unreadable(f"The field {quoted(twice)} appears twice in one object. Give it once.")
    return fields


def _check_nesting(document: Any) -> None:
    level = [document]
    for _ in range(MAX_NESTING + 1):
        containers = [node.values() if type(node) is dict else node for node in level if type(node) in (dict, list)]
        if not containers:
            return
        level = [node for container in containers for node in container]
    raise TooLarge(TOO_DEEP)


def _lift_arrays(body: bytes | bytearray, max_arrays: int, control: Control) -> tuple[bytes, list[ArrayText]]:
    """The body with NaN in place of each array of data, and those arrays."""
    kept: list[bytes | bytearray] = []
    arrays: list[ArrayText] = []
    at, room = 0, MAX_STRUCTURE
    while found := _ARRAY_START.search(body, at, at + room):
        if len(arrays) == max_arrays:
            raise TooLarge(f"The body holds more than {max_arrays:,} lists of data. Send fewer items at a time.")
        start = found.end() - 1
        kept.append(body[at:start])
        room -= start - at
        at = _array_end(body, start, control)
        arrays.append(ArrayText(body, start, at, control))
    if len(body) - at > room:
        raise TooLarge(
            f"The body holds more than {MAX_STRUCTURE:,} bytes outside the fields {', '.join(_ARRAY_FIELDS)}. "
            'Put the numbers in one of those, as in {"data": [...]}; to send a table, set the Content-Type.'
        )
    return b"NaN".join([*kept, body[at:]]), arrays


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
