"""Cuts files into pieces that depend on nothing but the files, and loads them."""

import sys
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from mixserve.backends.csv_borders import lines_in, read_head, read_span, spans_of_rows
from mixserve.backends.files import PARQUET_SUFFIXES, File
from mixserve.backends.hive import partition_values, read_with
from mixserve.backends.storage import POINTER, StoredFile
from mixserve.core.errors import InputError
from mixserve.formats.assembly import assemble
from mixserve.formats.csv_layout import Layout, find_layout
from mixserve.formats.csv_reader import read_rows
from mixserve.formats.errors import NoRows, TooLarge, Unreadable
from mixserve.formats.table import Roles, Table, quote_all, same_names
from mixserve.formats.typed_reader import ParquetSource, reading

VALUES_PER_PIECE = 1 << 20
CSV_BYTES_PER_PIECE = 1 << 23


@dataclass(frozen=True, slots=True)
class Piece:
    file: File
    span: range
    """Rows of a Parquet file, or bytes of a CSV file."""
    read_from: int
    """The start of the span, or of the row group that it starts in, which can only be decoded from there."""
    first_row: int | None
    """Only messages need it, so within a CSV file it is unknown until `numbered` counts the lines."""
    nbytes: int
    """Roughly, once loaded."""
    partition_values: Mapping[str, str]
    layout: Layout | None = None
    ends_file: bool = False


def split(file: File, roles: Roles, check: Callable[[], None]) -> list[Piece]:
    """`check` raises if the work is no longer wanted. A file without rows has no pieces."""
    if not file.size:
        return []
    with _naming(file), file.open() as opened:
        if file.name.lower().endswith(PARQUET_SUFFIXES):
            with reading("Parquet"):
                return _split_parquet(file, ParquetSource(opened, sys.maxsize, roles), roles)
        return _split_csv(file, opened, roles, check)


def numbered(piece: Piece, check: Callable[[], None]) -> Piece:
    assert piece.layout
    with _naming(piece.file), piece.file.open() as opened:
        return replace(piece, first_row=lines_in(opened, range(piece.layout.start, piece.span.start), check))


def _split_parquet(file: File, source: ParquetSource, roles: Roles) -> list[Piece]:
    numeric = sum(source.other_type(column) is None for column in range(len(source.names)))
    width = max(len(roles.names()) if roles.columns or roles.upper else numeric, 1)
    target = max(VALUES_PER_PIECE // width, 1)
    borders = [0]
    for start, stop in pairwise(source.group_borders):
        if stop - borders[-1] > target and start > borders[-1]:
            borders.append(start)
        if (parts := round((stop - start) / target)) > 1:
            borders += [start + (stop - start) * part // parts for part in range(1, parts + 1)]
    borders.append(source.max_rows)
    spans = [range(start, stop) for start, stop in pairwise(borders) if stop > start]
    values, groups = partition_values(file.name, source.names), source.group_borders
    return [
        Piece(file, span, groups[bisect_right(groups, span.start) - 1], span.start, 8 * width * len(span), values)
        for span in spans
    ]


def _split_csv(file: File, opened: StoredFile, roles: Roles, check: Callable[[], None]) -> list[Piece]:
    try:
        layout = find_layout(head := read_head(opened), roles)
    except NoRows:
        if len(head) < file.size:
            raise
        return []
    values = partition_values(file.name, layout.names)
    pieces = [
        Piece(file, span, span.start, 0 if span.start == layout.start else None, len(span), values, layout)
        for span in spans_of_rows(opened, file.size, layout, CSV_BYTES_PER_PIECE, check)
    ]
    return [*pieces[:-1], *(replace(piece, ends_file=True) for piece in pieces[-1:])]


class Reader:
    """Loads pieces, one at a time. It keeps the last file open, as the next piece is likely to be in it."""

    def __init__(self) -> None:
        self._open = ExitStack()
        self._file: File | None = None
        self._parquet: ParquetSource | None = None

    def read(self, piece: Piece, roles: Roles, columns: list[str] | None) -> Table:
        """`columns` are those that the data set begins with."""
        with _naming(piece.file):
            if piece.first_row != 0 and roles.upper and not roles.lower:
                raise InputError("It is too long for a histogram with upper ends alone. Name `lower` too.", "/lower")
            table = read_with(piece.partition_values, roles, partial(self._read, piece))
            if columns is None or roles.columns or roles.upper or table.columns == columns:
                return table
            if not same_names(table.columns, columns):
                raise InputError(
                    f"Its numeric columns here are {quote_all(table.columns)}, but the data "
                    f"set begins with {quote_all(columns)}. Name the `columns` to fit.",
                    "/columns",
                )
            in_order = replace(roles, columns=columns)
            return read_with(piece.partition_values, in_order, partial(self._read, piece))

    def close(self) -> None:
        self._file = self._parquet = None
        self._open.close()

    def _read(self, piece: Piece, roles: Roles) -> Table:
        if piece.layout:
            with piece.file.open() as opened:
                block = memoryview(read_span(opened, piece.span))
            first_line = piece.layout.first_line + (piece.first_row or 0)
            return read_rows(block, piece.layout, roles, first_line, piece.ends_file)
        if self._parquet is None or self._file != piece.file:
            self.close()
            opened = self._open.enter_context(piece.file.open())
            with reading("Parquet"):
                self._file, self._parquet = piece.file, ParquetSource(opened, sys.maxsize, roles)
        self._parquet.select(piece.span)
        with reading("Parquet"):
            return assemble(self._parquet, roles)


@contextmanager
def _naming(file: File) -> Iterator[None]:
    try:
        yield
    except (InputError, Unreadable, TooLarge) as error:
        role = getattr(error, "pointer", "")
        pointer = POINTER if role in ("", "/data", POINTER) else "/data" + role
        raise InputError(f"In {file.name!r}: {error}", pointer) from None
