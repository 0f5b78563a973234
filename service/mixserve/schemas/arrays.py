"""Fields of many numbers. They are checked as a whole and held as NumPy arrays, in which NaN stands for null."""

import math
import sys
from itertools import chain
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from mixserve.core.arrays import Floats
from mixserve.schemas.base import Fault

_NUMBER_TYPES = {int, float, type(None)}
_KINDS = {bool: "true or false", str: "a string", list: "a list", dict: "an object"}
_LARGEST = sys.float_info.max
_NOT_FINITE = "Numbers must be finite. Write null for a missing value or an unbounded end."
LABEL_ADVICE = (
    "A known label is a component's index, not a name. Number the classes 0, 1, 2 and so on. Leave an unknown one empty"
)


def _check_cell(cell: Any, *path: int) -> None:
    if type(cell) in _KINDS or not (cell is None or isinstance(cell, int | float | np.number)):
        raise Fault(f"Expected a number or null, but this is {_KINDS.get(type(cell), 'neither')}.", *path)
    if cell is not None and not -_LARGEST <= cell <= _LARGEST:
        raise Fault(_NOT_FINITE, *path)


def _name_the_fault(items: list[Any], width: int | None, first: int) -> None:
    for index, item in enumerate(items, first):
        if width is None:
            _check_cell(item, index)
        elif not isinstance(item, list) or len(item) != width:
            mend = "Give every row the same length, with null for a missing value."
            raise Fault(f"Expected a row of {width} values, like the first. {mend}", index)
        else:
            for column, cell in enumerate(item):
                _check_cell(cell, index, column)


def from_list(items: list[Any], width: int | None, first: int = 0) -> Floats:
    """Values, or rows of `width` values. `first` is the index of the first item, for messages."""
    if width is None or all(isinstance(row, list) and len(row) == width for row in items):
        cells = items if width is None else list(chain.from_iterable(items))
        if set(map(type, cells)) <= _NUMBER_TYPES:
            try:
                array = np.array(items, dtype=float)
            except OverflowError:
                pass
            else:
                if np.isfinite(array).sum() + cells.count(None) == len(cells):
                    return array
    _name_the_fault(items, width, first)
    return np.array(items, dtype=float)


def _array(value: Any) -> Floats:
    if isinstance(value, list):
        array = from_list(value, len(value[0]) if value and isinstance(value[0], list) else None)
    elif hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "fiu" and array.ndim in (1, 2):
        array = array.astype(float, copy=False)
    else:
        raise Fault("Expected a list of numbers.")
    if not array.size:
        raise Fault("The list holds no numbers. Give at least one.")
    return array


def _column(value: Any) -> Floats:
    array = _array(value)
    if array.ndim > 1:
        raise Fault("Expected a number, but this is a list. Give one flat list.", 0)
    return array


def _labels(value: Any) -> Floats:
    if isinstance(value, list) and str in map(type, value):
        raise Fault(f"{LABEL_ADVICE}, as null.", [*map(type, value)].index(str))
    return _column(value)


def _full_column(value: Any) -> Floats:
    array = _column(value)
    if math.isnan(array.min()):
        raise Fault("Expected a number, but this is null.", int(np.isnan(array).argmax()))
    return array


def _number_or_column(value: Any) -> float | Floats:
    if isinstance(value, list) or (hasattr(value, "__array__") and not np.isscalar(value)):
        return _column(value)
    _check_cell(value)
    return float(value)


def _as_json(value: Any) -> Any:
    return np.where(np.isnan(value), np.array(None), value).tolist()


def _list_of(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items, "minItems": 1}


def _table(value: Any) -> dict[str, Any]:
    """Only the shape. The cells are typed when the table is read."""
    if not isinstance(value, dict) or not value:
        raise Fault('Expected an object with a list for each column, such as {"age": [31, 45]}.')
    for name, cells in value.items():
        if not isinstance(name, str) or name.encode(errors="replace").decode() != name:
            raise Fault("The name of a column must be valid text.")
        if not (isinstance(cells, list) or hasattr(cells, "__array__")):
            raise Fault("Expected a list, with a cell for each row.", name)
    return {name: cells.tolist() if hasattr(cells, "tolist") else cells for name, cells in value.items()}


_NUMBER = {"type": "number"}
_GAPPED = _list_of({"anyOf": [_NUMBER, {"type": "null"}]})
_TO_JSON = PlainSerializer(_as_json, when_used="json")

Values = Annotated[Floats, PlainValidator(_array), _TO_JSON, WithJsonSchema({"anyOf": [_GAPPED, _list_of(_GAPPED)]})]
Column = Annotated[Floats, PlainValidator(_column), _TO_JSON, WithJsonSchema(_GAPPED)]
Labels = Annotated[Floats, PlainValidator(_labels), _TO_JSON, WithJsonSchema(_GAPPED)]
FullColumn = Annotated[Floats, PlainValidator(_full_column), _TO_JSON, WithJsonSchema(_list_of(_NUMBER))]
_CELLS = _list_of({"anyOf": [{"type": kind} for kind in ("number", "string", "boolean", "null")]})
TableColumns = Annotated[
    dict[str, Any],
    PlainValidator(_table),
    WithJsonSchema({"type": "object", "additionalProperties": _CELLS, "minProperties": 1}),
]
NumberOrColumn = Annotated[
    float | Floats, PlainValidator(_number_or_column), _TO_JSON, WithJsonSchema({"anyOf": [_NUMBER, _GAPPED]})
]
