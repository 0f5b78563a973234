"""Takes Schemathesis past the first check, which random bytes, or a query that repeats the body, would never pass."""

import schemathesis

from mixserve.formats.json_writer import JSON
from mixserve.formats.tables import ARROW, CSV, PARQUET, write_table

COLUMNS = {"x": [1.0, 2, 3, 11, 12, 14]}
TABLES = {media_type: b"".join(write_table([COLUMNS], media_type)) for media_type in (CSV, PARQUET, ARROW)}


@schemathesis.hook
def before_call(context, case, kwargs):
    if case.media_type == JSON:
        case.query = {}
    elif case.media_type in TABLES and case.query:
        case.body = TABLES[case.media_type]


@schemathesis.serializer(*TABLES)
def as_bytes(context, value):
    return value if isinstance(value, bytes) else str(getattr(value, "data", value)).encode(errors="replace")
