"""Results as JSON, written straight from their arrays, a piece at a time."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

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
            piece = part[start : start + step]
            yield opening + memoryview(_dumps(piece) if isinstance(piece, list) else _array_text(piece))[1:-1]
            opening = b","
    yield b"]" if opening == b"," else b"[]"


def _dumps(value: Any) -> bytes:
    return orjson.dumps(value, default=_from_numpy)


def _from_numpy(value: Any) -> Any:
    return orjson.Fragment(_array_text(value)) if isinstance(value, np.ndarray) else value.item()


def _array_text(array: NDArray[Any]) -> bytes:
    text = orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)
    if array.dtype.kind == "i":
        return text.replace(b"-1", b"null")
    if array.ndim == 2 and b"n" in text:
        return text.replace(b"[" + b",".join([b"null"] * array.shape[1]) + b"]", b"null")
    return text
