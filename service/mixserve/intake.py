"""From a JSON body, or a table and its options, to a validated request."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from mixserve.core.control import Control
from mixserve.core.errors import InputError
from mixserve.formats.json_reader import read_json
from mixserve.formats.tables import Roles, read_table
from mixserve.limits import check_limit
from mixserve.schemas.base import Schema, not_a_field, pointer_to, quoted
from mixserve.schemas.data import ColumnRoles, GroupRoles, Loaded
from mixserve.schemas.requests import Batch, BatchDefaults
from mixserve.settings import Settings
from mixserve.shorthand import json_or_text, parse_components

Request = TypeVar("Request", bound=Schema)

_ARRAYS_PER_ITEM = 5
_LIST_OPTIONS = ("include", "probabilities", "dimensions")


def from_json(
    schema: type[Request],
    body: bytes | bytearray,
    options: Mapping[str, Any],
    settings: Settings,
    control: Control | None = None,
) -> Request:
    """`options` are further fields, such as those of a query string."""
    fields = read_json(body, _ARRAYS_PER_ITEM * (settings.max_batch_items + 1), control)
    if not isinstance(fields, dict):
        raise InputError('The body must be a JSON object, such as {"data": [1, 2, 4]}.')
    fields = merged(fields, options)
    if isinstance(data := fields.get("data"), dict) and "dataset" in data:
        # As for an upload, the names of columns may stand beside the data.
        fields["data"] = merged(data, _take(fields, ColumnRoles.model_fields))
    return schema.model_validate(fields)


def from_table(
    schema: type[Request],
    body: bytes | bytearray,
    media_type: str,
    options: Mapping[str, Any],
    settings: Settings,
    control: Control | None = None,
) -> Request:
    """`options` hold the roles of the columns and the other fields of the request. A batch has an item per group."""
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
    table = read_table(body, media_type, Roles(**dict(roles)), settings.max_body_size, control)
    if not is_batch:
        return schema.model_validate(merged(fields, {"data": Loaded(table.data, table.columns, table.warnings)}))
    check_limit(len(table.group_names), settings, "max_batch_items", "groups", "/group_by")
    shared = [warning for warning in table.warnings if warning["code"] != "empty_group"]
    items = [
        {"id": name, "data": Loaded(data, table.columns, shared if name else table.warnings)}
        for name, data in table.groups()
    ]
    return schema.model_validate(merged(fields if "defaults" in fields else {"defaults": fields}, {"items": items}))


def options_from_text(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Options as a query string or a form gives them. A value is JSON where it reads as JSON, and otherwise text."""
    options: dict[str, Any] = {}
    for name, text in pairs:
        if name in ("columns", "axis_labels"):
            options.setdefault(name, []).append(text)
        elif name in _LIST_OPTIONS:
            options.setdefault(name, []).extend(json_or_text(word) for word in text.split(",") if word)
        elif name in options:
            raise InputError(f"The option {quoted(name)} is given twice. Give it once.", pointer_to(name))
        elif name == "title" or name in GroupRoles.model_fields:
            options[name] = text
        else:
            options[name] = parse_components(text) if name == "components" else json_or_text(text)
    return options


def merged(fields: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    for name in more:
        if name in fields:
            raise InputError(f"{quoted(name)} is given in two places. Give it once.", pointer_to(name))
    return {**fields, **more}


def _take(fields: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: fields.pop(name) for name in names if name in fields}
