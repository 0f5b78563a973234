"""Weighted observations of one kind, stored by column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixserve.core.arrays import Booleans, Floats, Integers
from mixserve.core.jit.declare import struct_array
from mixserve.core.kernels.moments import merge_ties
from mixserve.core.kernels.structs import CELLS, ROWS, WINDOWS, Shard


@dataclass(frozen=True, slots=True)
class Piece:
    kind: int
    columns: Floats
    """Shape (columns, size); each column is contiguous."""
    weights: Floats | None = None
    """None if all are 1."""

    def __len__(self) -> int:
        return int(self.columns.shape[1])

    @property
    def nbytes(self) -> int:
        return self.columns.nbytes + (0 if self.weights is None else self.weights.nbytes)

    def all_weights(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    def part(self, first: int, last: int) -> "Piece":
        """A view, not a copy."""
        return Piece(self.kind, self.columns[:, first:last], None if self.weights is None else self.weights[first:last])

    def take(self, rows: Integers | Booleans) -> "Piece":
        if rows.dtype != bool:
            columns = self.columns.take(rows, axis=1)
        elif rows.all():
            return self
        else:
            columns = self.columns[0][rows][None] if len(self.columns) == 1 else self.columns.compress(rows, axis=1)
        return Piece(self.kind, columns, None if self.weights is None else self.weights[rows])

    def places(self) -> Floats:
        """Where each observation lies. An interval lies at its middle, or at its only end."""
        if self.kind not in (CELLS, WINDOWS):
            return self.columns if self.kind >= ROWS else self.columns[:1]
        lower, upper = self.columns[:2]
        middle = (np.maximum(lower, -1e300) + upper) / 2
        return np.asarray(np.where(lower == -np.inf, upper, np.where(upper == np.inf, lower, middle))[None])

    def shard(self) -> Shard:
        step, weighted = self.columns.strides[0] // 8, self.weights is not None
        return Shard(
            kind=self.kind,
            size=len(self),
            values=self.columns,
            column_step=step,
            weighted=weighted,
            weights=self.weights,
        )


def shards_of(pieces: Sequence[Piece]) -> Any:
    return struct_array([piece.shard() for piece in pieces])


def join(pieces: Sequence[Piece]) -> Piece:
    if len(pieces) == 1:
        return pieces[0]
    columns = np.concatenate([piece.columns for piece in pieces], axis=1)
    return Piece(pieces[0].kind, columns, np.concatenate([piece.all_weights() for piece in pieces]))


def _fingerprints(columns: Floats) -> Any:
    mixed = np.zeros(columns.shape[1], np.uint64)
    for column in columns:
        mixed ^= column.view(np.uint64)
        mixed ^= mixed >> np.uint64(29)
        mixed *= np.uint64(0x9E3779B97F4A7C15)
    return mixed


def collapse(piece: Piece) -> Piece:
    """Merge equal rows, in an order that does not depend on the given one: rising, in one dimension."""
    if len(piece) < 2:
        return piece
    if len(piece.columns) > 1:
        piece = piece.take(_fingerprints(piece.columns).argsort())
    else:
        piece = (
            Piece(piece.kind, np.sort(piece.columns))
            if piece.weights is None
            else piece.take(piece.columns[0].argsort())
        )
    counts = np.empty(len(piece))
    size = merge_ties(piece.shard(), len(piece.columns), counts)
    if size < len(piece) / 2:  # let the large arrays go
        piece = Piece(piece.kind, piece.columns[:, :size].copy(), counts[:size].copy())
    elif size < len(piece):
        piece = Piece(piece.kind, piece.columns[:, :size], counts[:size])
    if piece.kind < ROWS and len(piece.columns) > 1:
        return piece.take(piece.places()[0].argsort(kind="stable"))
    return piece


def has_ties(piece: Piece) -> bool:
    """Whether collapsing would pay, by a sample of the rows."""
    probe = np.ascontiguousarray(piece.columns[:, :: len(piece) // 2048 + 1])
    return len(np.unique(_fingerprints(probe))) < 0.95 * len(probe.T)
