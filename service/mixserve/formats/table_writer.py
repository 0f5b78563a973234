"""Batches of columns to the bytes of a file, a piece at a time."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

Batches = Iterable[Mapping[str, Any]]

_ROWS_PER_PIECE = 1 << 18


def write_csv(batches: Batches) -> Iterator[bytes]:
    for number, batch in enumerate(_record_batches(batches)):
        if number == 0:
            header = io.StringIO()
            csv.writer(header).writerow(_inert(pa.array(batch.schema.names, pa.string())).to_pylist())
            yield header.getvalue().removesuffix("\r\n").encode() + b"\n"
        columns = [_inert(column) if pa.types.is_string(column.type) else column for column in batch.columns]
        sink = io.BytesIO()
        options = pyarrow.csv.WriteOptions(include_header=False, batch_size=1 << 14)
        pyarrow.csv.write_csv(pa.record_batch(columns, batch.schema.names), sink, options)
        yield sink.getvalue()


def write_parquet(batches: Batches) -> Iterator[bytes]:
    def writer(sink: io.BytesIO, schema: pa.Schema) -> pq.ParquetWriter:
        # Floats seldom repeat, and trying a dictionary on them costs more than writing them.
        repeating = [column.name for column in schema if not pa.types.is_floating(column.type)]
        return pq.ParquetWriter(sink, schema, use_dictionary=repeating)

    return _stream(batches, writer)


def write_arrow(batches: Batches) -> Iterator[bytes]:
    return _stream(batches, pa.ipc.new_stream)


def _stream(batches: Batches, open_writer: Callable[[io.BytesIO, pa.Schema], Any]) -> Iterator[bytes]:
    pieces = _record_batches(batches)
    first = next(pieces, pa.record_batch({}))
    schema = pa.schema(
        column.with_type(pa.float64()) if pa.types.is_null(column.type) else column for column in first.schema
    )
    sink = io.BytesIO()
    with open_writer(sink, schema) as writer:
        for batch in chain([first], pieces):
            writer.write_batch(batch.cast(schema))
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()


def _record_batches(batches: Batches) -> Iterator[pa.RecordBatch]:
    for columns in batches:
        batch = pa.record_batch({name: pa.array(cells, from_pandas=True) for name, cells in columns.items()})
        for start in range(0, max(batch.num_rows, 1), _ROWS_PER_PIECE):
            yield batch.slice(start, _ROWS_PER_PIECE)


def _inert(texts: pa.Array) -> pa.Array:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    is_number = pc.match_substring_regex(texts, r"^-\d+(\.\d+)?$")
    return pc.if_else(is_number, texts, pc.replace_substring_regex(texts, r"^(\s*[=+\-@]|[\t\r])", r"'\1"))
