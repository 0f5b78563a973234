"""Weighted observations of one kind, stored by column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixserve.core.arrays import Booleans, Floats, Integers
from mixserve.core.jit.declare import struct_array
from mixserve.core.kernels.moments import locate_cells, merge_ties
from mixserve.core.kernels.structs import CELLS, POINTS, ROWS, WINDOWS, Shard
from mixserve.core.lazy import lazy

_MOST_INDEXED = 1_500_000


@dataclass
class Piece:
    kind: int
    columns: Floats
    """Shape (columns, size); each column is contiguous."""
    weights: Floats | None = None
    """None if all are 1."""

    def __post_init__(self) -> None:
        self.size: int = self.columns.shape[1]

    def __len__(self) -> int:
        return self.size

    def __reduce__(self) -> tuple[Any, ...]:
        return Piece, (self.kind, self.columns, self.weights)

    @property
    def nbytes(self) -> int:
        return self.columns.nbytes + (0 if self.weights is None else self.weights.nbytes)

    def all_weights(self) -> Floats:
        return np.ones(self.size) if self.weights is None else self.weights

    def total_weight(self) -> float:
        return float(self.size if self.weights is None else self.weights.sum())

    def part(self, first: int, last: int) -> "Piece":
        """A view, not a copy."""
        return Piece(self.kind, self.columns[:, first:last], None if self.weights is None else self.weights[first:last])

    def take(self, rows: Integers | Booleans) -> "Piece":
        if rows.dtype == bool:
            if rows.all():
                return self
            # Indices are several times faster than a ragged mask, but as large as a column.
            if self.size > _MOST_INDEXED and len(self.columns) == 1:
                return Piece(
                    self.kind, self.columns[0][rows][None], None if self.weights is None else self.weights[rows]
                )
            rows = np.flatnonzero(rows)
        return Piece(self.kind, self.columns.take(rows, axis=1), None if self.weights is None else self.weights[rows])

    def locate(self) -> tuple[Floats, Floats]:
        """Of intervals: their places, and the range of their finite ends."""
        places, ends = np.empty((1, self.size)), np.empty(2)
        locate_cells(self.shard, places, ends)
        return places, ends

    def places(self) -> Floats:
        """Where each observation lies. An interval lies at its middle, or at its only end."""
        if self.kind in (CELLS, WINDOWS):
            return self.locate()[0]
        return self.columns if self.kind >= ROWS else self.columns[:1]

    @lazy
    def shard(self) -> Shard:
        step, weighted = self.columns.strides[0] // 8, self.weights is not None
        return Shard(
            kind=self.kind,
            size=self.size,
            values=self.columns,
            column_step=step,
            weighted=weighted,
            weights=self.weights,
        )


class Shards(list[Piece]):
    """Pieces that are read together. Do not change the list once a kernel has seen it."""

    @lazy
    def structs(self) -> Any:
        return struct_array([piece.shard for piece in self])

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (list(self),)


def join(pieces: Sequence[Piece]) -> Piece:
    if len(pieces) == 1:
        return pieces[0]
    columns = np.concatenate([piece.columns for piece in pieces], axis=1)
    return Piece(pieces[0].kind, columns, np.concatenate([piece.all_weights() for piece in pieces]))


def distinct(values: Integers) -> Integers:
    """In order. Asked for counts too, NumPy sorts; otherwise it hashes, which takes over ten times as long."""
    return np.unique(values, return_counts=True)[0]


def _fingerprints(columns: Floats) -> Any:
    mixed = np.zeros(columns.shape[1], np.uint64)
    for column in columns:
        mixed ^= column.view(np.uint64)
        mixed ^= mixed >> np.uint64(29)
        mixed *= np.uint64(0x9E3779B97F4A7C15)
    return mixed


def _open_end(cells: Piece) -> int | None:
    """The end that all the intervals lack, if any. They then sort as plain values do, which is far faster."""
    return next((end for end in (0, 1) if np.isinf(cells.columns[end, 0]) and np.isinf(cells.columns[end]).all()), None)


def collapse(piece: Piece) -> Piece:
    """Merge equal rows, in an order that does not depend on the given one: rising, in one dimension."""
    if piece.size < 2:
        return piece
    if piece.kind in (CELLS, WINDOWS) and len(piece.columns) == 2 and (open_end := _open_end(piece)) is not None:
        line = collapse(Piece(POINTS, piece.columns[1 - open_end][None], piece.weights))
        columns = np.full((2, len(line)), piece.columns[open_end, 0])
        columns[1 - open_end] = line.columns[0]
        return Piece(piece.kind, columns, line.weights)
    if len(piece.columns) > 1:
        piece = piece.take(_fingerprints(piece.columns).argsort())
    elif piece.weights is None:
        piece = Piece(piece.kind, piece.columns.copy())
        piece.columns.sort()
    else:
        piece = piece.take(piece.columns[0].argsort())
    counts = np.empty(piece.size)
    size = merge_ties(piece.shard, len(piece.columns), counts)
    if size < piece.size / 2:  # let the large arrays go
        piece = Piece(piece.kind, piece.columns[:, :size].copy(), counts[:size].copy())
    elif size < piece.size:
        piece = Piece(piece.kind, piece.columns[:, :size], counts[:size])
    if piece.kind < ROWS and len(piece.columns) > 1:
        return piece.take(piece.places()[0].argsort(kind="stable"))
    return piece


def has_ties(piece: Piece) -> bool:
    """Whether collapsing would pay, by a sample of the rows."""
    probe = np.ascontiguousarray(piece.columns[:, :: piece.size // 2048 + 1])
    return len(distinct(_fingerprints(probe))) < 0.95 * len(probe.T)
