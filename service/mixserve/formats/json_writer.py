"""Results as JSON, written straight from their arrays, a piece at a time."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import orjson

JSON = "application/json"
PIECE_VALUES = 1 << 15
PIECE_ITEMS = 256


def write_json(document: Mapping[str, Any]) -> Iterator[bytes]:
    """A field may also be an iterator of arrays, which become one list.

    What has no value is null: a number that is not finite, a row of NaN, and a label of -1.
    """
    if not any(map(_is_long, document.values())):
        yield _dumps(document)
        return
    for index, (name, value) in enumerate(document.items()):
        yield (b"," if index else b"{") + _dumps(name) + b":"
        if _is_long(value):
            yield from _list(value if isinstance(value, Iterator) else [value])
        else:
            yield _dumps(value)
    yield b"}"


def _is_long(value: Any) -> bool:
    if isinstance(value, dict | str | int | float):
        return False
    return len(value) > PIECE_ITEMS if isinstance(value, list) else isinstance(value, np.ndarray | Iterator)


def _list(parts: Iterable[Any]) -> Iterator[bytes]:
    opening = b"["
    for part in parts:
        step = PIECE_ITEMS if isinstance(part, list) else max(PIECE_VALUES // max(part[:1].size, 1), 1)
        for start in range(0, len(part), step):
            yield opening + memoryview(_dumps(part[start : start + step]))[1:-1]
            opening = b","
    yield b"]" if opening == b"," else b"[]"


def _dumps(value: Any) -> bytes:
    return orjson.dumps(value, default=_from_numpy)


def _from_numpy(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value.item()
    text = orjson.dumps(np.ascontiguousarray(value), option=orjson.OPT_SERIALIZE_NUMPY)
    if value.dtype.kind == "i":
        text = text.replace(b"-1", b"null")
    elif value.ndim == 2 and b"n" in text:
        text = text.replace(b"[" + b",".join([b"null"] * value.shape[1]) + b"]", b"null")
    return orjson.Fragment(text)
