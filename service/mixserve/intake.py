"""From a JSON body, or a table and its options, to a validated request."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from mixserve.core.control import Control
from mixserve.core.data import Data
from mixserve.core.errors import InputError
from mixserve.formats.json_reader import read_json
from mixserve.formats.table import Roles, Table
from mixserve.formats.tables import read_json_table, read_table, roles_for
from mixserve.limits import check_limit
from mixserve.schemas.base import Schema, not_a_field, pointer_to, quoted
from mixserve.schemas.data import ColumnRoles, GroupRoles, JsonTable, Loaded
from mixserve.schemas.requests import Batch, BatchDefaults
from mixserve.settings import Settings
from mixserve.shorthand import json_or_text, parse_components

Request = TypeVar("Request", bound=Schema)

_ARRAYS_PER_ITEM = 5
_LIST_OPTIONS = ("include", "fields", "probabilities", "at", "families", "dimensions")
_REPEATED_OPTIONS = ("columns", "covariates", "group_by", "missing", "axis_labels")
_FLAGS = ("header", "cumulative")


def from_json(
    schema: type[Request],
    body: bytes | bytearray,
    options: Mapping[str, Any],
    settings: Settings,
    control: Control | None = None,
) -> Request:
    """`options` are further fields, such as those of a query string."""
    fields = read_json(body, _ARRAYS_PER_ITEM * (settings.max_batch_items + 1), control, issubclass(schema, Batch))
    if not isinstance(fields, dict):
        raise InputError('The body must be a JSON object, such as {"data": [1, 2, 4]}.')
    return from_fields(schema, merged(fields, options), settings, control)


def from_fields(
    schema: type[Request], fields: dict[str, Any], settings: Settings, control: Control | None = None
) -> Request:
    if not (issubclass(schema, Batch) and isinstance(data := fields.get("data"), dict) and "table" in data):
        return schema.model_validate(fields)
    options = merged(_without(fields, "data"), _without(data, "table"))
    table = JsonTable.model_validate({"table": data["table"]}).table
    return _with_table(schema, partial(read_json_table, table, control=control), options, settings)


def from_table(
    schema: type[Request],
    body: bytes | bytearray,
    media_type: str,
    options: Mapping[str, Any],
    settings: Settings,
    control: Control | None = None,
) -> Request:
    """`options` hold the roles of the columns and the other fields of the request."""
    read = partial(read_table, body, media_type, max_bytes=settings.max_body_size, control=control)
    return _with_table(schema, read, options, settings)


def _with_table(
    schema: type[Request], read: Callable[[Roles], Table], options: Mapping[str, Any], settings: Settings
) -> Request:
    """A batch has an item per group."""
    fields, is_batch = dict(options), issubclass(schema, Batch)
    roles_schema = GroupRoles if is_batch else ColumnRoles
    known = roles_schema.model_fields | (BatchDefaults if is_batch else schema).model_fields
    for name in fields:
        if name not in known and name not in schema.model_fields:
            raise InputError(not_a_field(name, known), pointer_to(name))
    if is_batch and "group_by" not in fields:
        raise InputError(
            "A batch fits each group of a table's rows. Name the column of group labels with `group_by`, or send the "
            "table to /fit/mixture for a single fit.",
            "/group_by",
        )
    roles = roles_schema.model_validate(_take(fields, roles_schema.model_fields))
    if not is_batch:
        # The rest comes first: it is quick to refuse, and its model may name the columns.
        request = schema.model_validate(merged(fields, {"data": Loaded(Data())}))
        return request.model_copy(update={"data": read(roles_for(roles, request))})
    table = read(Roles(**dict(roles), takes_text=True))
    check_limit(len(table.grouping.names if table.grouping else ()), settings, "max_batch_items", "groups", "/group_by")
    items = [{"id": name, "data": loaded} for name, loaded in table.groups()]
    return schema.model_validate(merged(fields if "defaults" in fields else {"defaults": fields}, {"items": items}))


def options_from_text(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Options as a query string or a form gives them. A value is JSON where it reads as JSON, and otherwise text."""
    options: dict[str, Any] = {}
    for name, text in pairs:
        if name in _REPEATED_OPTIONS:
            options.setdefault(name, []).append(text)
        elif name == "skip_rows":
            options.setdefault(name, []).extend([text] if text else [])
        elif name == "families" and (text == "all" or text.startswith("[")):
            options[name] = json_or_text(text)
        elif name in _LIST_OPTIONS:
            options.setdefault(name, []).extend(json_or_text(word) for word in text.split(",") if word)
        elif name in options:
            raise InputError(f"The option {quoted(name)} is given twice. Give it once.", pointer_to(name))
        elif name == "title" or (name in GroupRoles.model_fields and name not in _FLAGS):
            options[name] = text
        else:
            options[name] = parse_components(text) if name == "components" else json_or_text(text)
    return options


def merged(fields: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    for name in more:
        if name in fields:
            raise InputError(f"{quoted(name)} is given in two places. Give it once.", pointer_to(name))
    return {**fields, **more}


def _without(fields: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {other: value for other, value in fields.items() if other != name}


def _take(fields: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: fields.pop(name) for name in names if name in fields}
