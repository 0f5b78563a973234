"""Tables in and out: CSV, Parquet, Arrow and JSON. PyArrow is imported on first use."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from numpy.typing import NDArray

from mixserve.core.control import Control
from mixserve.core.tables.models import design_of
from mixserve.formats.errors import TooLarge, Unreadable
from mixserve.formats.table import Roles, Table
from mixserve.schemas.base import Schema
from mixserve.schemas.data import ColumnRoles
from mixserve.schemas.requests import CovariateRows, DescribeRequest, MixtureRequest

CSV = "text/csv"
PARQUET = "application/vnd.apache.parquet"
ARROW = "application/vnd.apache.arrow.stream"

Batch = Mapping[str, NDArray[Any] | list[Any]]

_SIGNATURES = {b"PAR1\x15": PARQUET, b"ARROW1\0\0": ARROW, b"\xff\xff\xff\xff": ARROW}
_SUFFIXES = {".parquet": PARQUET, ".pq": PARQUET, ".arrow": ARROW, ".arrows": ARROW, ".feather": ARROW}


def media_type_of(filename: str | None, head: bytes) -> str:
    """The format of a file, by its first bytes or else by its name. Anything unknown is taken for CSV."""
    for signature, media_type in _SIGNATURES.items():
        if head.startswith(signature):
            return media_type
    return _SUFFIXES.get(PurePath(filename or "").suffix.lower(), CSV)


def roles_for(given: ColumnRoles, request: Schema) -> Roles:
    """The options of a table, with what the rest of the request says about reading it."""
    options = {name: getattr(given, name) for name in ColumnRoles.model_fields}
    model = getattr(request, "model", None)
    return Roles(
        **options,
        model_columns=model and model.columns,
        design=model and design_of(model.model_dump(exclude_none=True)),
        takes_text=isinstance(request, MixtureRequest | DescribeRequest),
        only_covariates=isinstance(request, CovariateRows),
        only_describes=isinstance(request, DescribeRequest),
    )


def read_json_table(columns: Mapping[str, Any], roles: Roles, control: Control | None = None) -> Table:
    from mixserve.formats.assembly import assemble
    from mixserve.formats.json_table import JsonSource

    return assemble(JsonSource(columns, roles), roles, control)


def read_table(
    body: bytes | bytearray | memoryview, media_type: str, roles: Roles, max_bytes: int, control: Control | None = None
) -> Table:
    """Raises `Unreadable`, `InputError`, or `TooLarge` if the table would unpack to more than `max_bytes`."""
    from mixserve.formats import csv_reader, typed_reader

    view, control = memoryview(body), control or Control()
    if len(view) > max_bytes:
        raise TooLarge(f"The table has {len(view):,} bytes, and the limit is {max_bytes:,}. Send fewer rows.")
    if not view:
        raise Unreadable("The file is empty. Send the table as the body, with curl --data-binary @file.")
    if media_type == CSV:
        return csv_reader.read_csv(view, roles, control)
    read = {PARQUET: typed_reader.read_parquet, ARROW: typed_reader.read_arrow}[media_type]
    return read(view, roles, max_bytes, control)


def write_table(batches: Iterable[Batch], media_type: str) -> Iterator[bytes]:
    """The pieces of one file. The first batch sets the columns' types, and NaN is written as missing."""
    from mixserve.formats import table_writer

    write = {CSV: table_writer.write_csv, PARQUET: table_writer.write_parquet, ARROW: table_writer.write_arrow}
    return write[media_type](batches)
