"""From Python's kinds of data to the body of a request."""

import math
import os
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import orjson
from pydantic import BaseModel

from mixserve.client.errors import InvalidRequest
from mixserve.core.arrays import Floats
from mixserve.core.data.design import Regression
from mixserve.core.tables.models import design_of
from mixserve.formats.json_writer import JSON
from mixserve.formats.table import DESIGN_ROLES, LABEL_ROLES, NUMBER_ROLES, PLAIN_ARRAYS, fold, quote, quote_all
from mixserve.option_kinds import options_of
from mixserve.schemas.data import GroupRoles
from mixserve.schemas.requests import MixtureRequest

ARROW_FROM = 20_000
"""Values. Fewer go as JSON, which spares loading PyArrow."""
_LISTS = [name for name, option in options_of(MixtureRequest).items() if option.is_list]
"""One word may stand for such a list."""
_OPEN_ENDS = {"lower": -math.inf, "upper": math.inf}

_PER_ROW = ("sample_weights", "known_labels")


class Upload(NamedTuple):
    """A table's file."""

    name: str
    content: bytes


class Body(NamedTuple):
    arguments: dict[str, Any]
    """For httpx."""
    holds_plain_arrays: bool = False


def body_of(fields: Mapping[str, Any]) -> Body:
    fields = _tidy(fields)
    fields |= {name: [fields[name]] for name in _LISTS if isinstance(fields.get(name), str)}
    data = fields.get("data")
    if isinstance(data, str | os.PathLike):
        data = Upload(Path(data).name, Path(data).read_bytes())
    elif hasattr(data, "columns"):
        data = _frame_upload(data, fields)
    elif _size(data) >= ARROW_FROM and (upload := _array_upload(fields)):
        return _form(upload, fields)._replace(holds_plain_arrays=True)
    if isinstance(data, Upload):
        return _form(data, fields)
    return Body({"content": _json(fields), "headers": {"content-type": JSON}})


def _form(upload: Upload, fields: Mapping[str, Any]) -> Body:
    options = _json({name: value for name, value in fields.items() if name != "data"})
    return Body({"files": {"data": tuple(upload), "options": (None, options)}})


def _json(document: Any) -> bytes:
    try:
        return orjson.dumps(document, _contiguous, orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError as error:
        raise InvalidRequest(f"The request cannot be written as JSON. {error}.") from None


def _contiguous(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        raise TypeError
    return np.ascontiguousarray(value)


def _tidy(value: Any, name: str = "") -> Any:
    """Plain objects, with the fields of numbers as arrays. JSON would turn what is not finite into null: missing."""
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, Mapping) and name == "table":
        return {str(key): _cells(part, str(key)) for key, part in value.items()}
    if isinstance(value, Mapping):
        return {key: _tidy(part, key) for key, part in value.items() if part is not None}
    if isinstance(value, str | os.PathLike | Upload) or (name == "data" and hasattr(value, "columns")):
        return value
    if name in ("data", *_PER_ROW, "probabilities", *_OPEN_ENDS):
        array = _numbers(value, name)
        return array if array.ndim else array.item()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | set | range):
        return [_tidy(part) for part in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidRequest(f"{name or 'A number'} is {value}, but must be finite.")
    return value


def _cells(column: Any, name: str) -> Any:
    """A column of a table in JSON, which may hold text and booleans too."""
    if getattr(getattr(column, "dtype", None), "kind", "") == "f":
        return _numbers(column, name)
    cells = column.tolist() if hasattr(column, "tolist") else column
    if not isinstance(cells, list | tuple | range):
        return cells  # the server says what is wrong
    if any(isinstance(cell, float) and math.isinf(cell) for cell in cells):
        return _numbers(cells, name)
    return [None if type(cell).__name__ in ("NAType", "NaTType") else cell for cell in cells]


def _from_objects(value: Any, name: str) -> Floats:
    """NumPy would turn True into 1, and drop the masks of rows."""
    items = list(value)
    if items and np.ndim(items[0]):
        items = [row.tolist() if hasattr(row, "tolist") else row for row in items]
    cells = np.array(items, object)
    kinds = set(map(type, cells.flat))
    if any(issubclass(kind, list | tuple | np.ndarray) and kind is not type(np.ma.masked) for kind in kinds):
        raise InvalidRequest(f"The rows of {name} differ in length. Write None for a missing value.")
    others = {kind for kind in kinds - {NoneType} if kind is bool or not issubclass(kind, Real | Decimal)}
    for place, cell in np.ndenumerate(cells) if others else ():
        if type(cell).__name__ in ("NAType", "MaskedConstant"):
            cells[place] = None
        elif type(cell) in others:
            pointer = "/".join(map(str, [name, *place]))
            raise InvalidRequest(f"/{pointer}: Expected a number or None, but this is a {type(cell).__name__}.")
    return cells.astype(float)


def _array(value: Any, name: str) -> Floats:
    if isinstance(value, list | tuple):
        return _from_objects(value, name)
    array = np.asarray(np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else value)
    if array.dtype.kind in "fiu":
        return array.astype(float, copy=False)
    if array.ndim not in (1, 2) or array.dtype.kind in "mM":
        raise InvalidRequest(f"{name} must be numbers: a list, an array or a data frame.")
    return _from_objects(array.tolist(), name)


def _numbers(value: Any, name: str) -> Floats:
    try:
        array = _array(value, name)
    except InvalidRequest:
        raise
    except Exception as error:  # each library of arrays has errors of its own
        raise InvalidRequest(f"{name} cannot be read as numbers: {error}") from error
    if np.isinf(array).any():
        array = np.where(array == _OPEN_ENDS.get(name, np.nan), np.nan, array)
        if len(places := np.argwhere(np.isinf(array))):
            pointer = "/".join(map(str, [name, *places[0]]))
            raise InvalidRequest(f"/{pointer}: Numbers must be finite. Write NaN or None for a missing value.")
    return array


def _size(data: Any) -> int:
    array = data.get("lower") if isinstance(data, dict) else data
    return array.size if isinstance(array, np.ndarray) else 0


def _array_upload(fields: dict[str, Any]) -> Upload | None:
    """Moves the arrays out of the fields, into a table. None if they make no table: the server then says why."""
    data = fields["data"]
    if any(isinstance(fields.get(role), str | list) for role in GroupRoles.model_fields):
        return None
    if isinstance(data, dict):
        columns, roles = dict(data), {end: end for end in _OPEN_ENDS}
        if columns.keys() != roles.keys():
            return None
    else:
        is_single = data.shape[1:] in ((), (1,))
        columns = {"x": data.ravel()} if is_single else {f"x{j}": column for j, column in enumerate(data.T, 1)}
        roles = {"columns": list(columns)}  # type: ignore[dict-item]
    truncation = dict(fields.get("truncation", {}))
    moved = {f"truncation_{end}": truncation.pop(end) for end in _OPEN_ENDS if np.ndim(truncation.get(end, 0))}
    moved |= {role: fields[role] for role in _PER_ROW if role in fields}
    shapes = {np.shape(column) for column in (columns | moved).values()}
    if len(shapes) > 1 or len(shapes.pop()) != 1:
        return None
    fields.pop("truncation", None)
    fields |= roles | {role: role for role in moved} | ({"truncation": truncation} if truncation else {})
    import pyarrow as pa

    arrays = {name: pa.array(cells, from_pandas=True) for name, cells in (columns | moved).items()}
    return _arrow_upload(pa.table(arrays, metadata={PLAIN_ARRAYS: b""}))


def _read_by_regression(fields: dict[str, Any]) -> set[str]:
    """The columns that the request's model reads, if it is a regression."""
    model = fields.get("model")
    design = design_of(model) if isinstance(model, dict) else None
    if not isinstance(design, Regression):
        return set()
    names = [*fields.get("columns", ()), design.outcome, design.exposure, design.trials]
    return {fold(name) for name in [*names, *(column.name for column in design.columns)] if name}


def _frame_upload(frame: Any, fields: dict[str, Any]) -> Upload:
    """If `columns` or the ends are named, no other column leaves this machine."""
    import pyarrow as pa

    names = [str(name) for name in getattr(frame, "column_names", frame.columns)]
    given = [fields.get(role) for role in ("columns", *NUMBER_ROLES, *LABEL_ROLES, *DESIGN_ROLES)]
    given.append(list(families) if isinstance(families := fields.get("column_families"), dict) else None)
    optional = _read_by_regression(fields)
    given = given[1:] if optional else given
    lists = [[one] if isinstance(one, str) else one for one in given if isinstance(one, str | list)]
    named = {fold(str(name)): str(name) for one in lists for name in one}
    if absent := sorted(named.keys() - set(map(fold, names))):
        known = quote_all(names)
        raise InvalidRequest(f"The frame has no column {quote(named[absent[0]])}. Its columns are {known}.")
    is_chosen = "columns" in fields or "upper" in fields or isinstance(families, dict)
    kept = [index for index, name in enumerate(names) if fold(name) in named.keys() | optional or not is_chosen]
    if optional and fields.get("columns") == fields["model"].get("columns"):  # a prediction needs no outcome
        fields.pop("columns", None)
    try:
        if hasattr(frame, "iloc"):  # pandas: its index is no column of data
            table = pa.Table.from_pandas(frame.iloc[:, kept], preserve_index=False)
        else:
            table = pa.table(frame).select(kept)
        for role in _PER_ROW:
            if isinstance(cells := fields.get(role), np.ndarray):
                fields[role] = f"({role.replace('_', ' ')})"
                table = table.append_column(fields[role], pa.array(cells, from_pandas=role == "known_labels"))
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InvalidRequest(
            f"The frame cannot be sent: {error.args}. Correct it, or name the columns to use."
        ) from None
    return _arrow_upload(table)


def _arrow_upload(table: Any) -> Upload:
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return Upload("data.arrow", sink.getvalue().to_pybytes())
