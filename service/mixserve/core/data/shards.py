"""Weighted observations of one kind, stored by column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixserve.core.arrays import Booleans, Floats, Integers
from mixserve.core.compile.declare import addresses_of
from mixserve.core.data.block import ATOMS, INTERVALS, POINTS, UNKNOWN, WINDOWS, ShardView
from mixserve.core.data.survey import locate_intervals, merge_ties
from mixserve.core.lazy import lazy

_MOST_INDEXED = 1_500_000


@dataclass
class Shard:
    kind: int
    columns: Floats
    """Shape (columns, size); each column is contiguous."""
    weights: Floats | None = None
    """None if all are 1."""
    label: int = UNKNOWN
    """The component that its observations are known to come from."""

    def __post_init__(self) -> None:
        self.size: int = self.columns.shape[1]
        self.dimensions = 1 if self.kind & INTERVALS else len(self.columns) - (self.kind & ATOMS)
        self.is_line = self.dimensions == 1

    def __len__(self) -> int:
        return self.size

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.kind, self.columns, self.weights, self.label)

    def like(self, columns: Floats, weights: Floats | None = None) -> "Shard":
        """Other observations of its kind and label."""
        return Shard(self.kind, columns, weights, self.label)

    @property
    def nbytes(self) -> int:
        return self.columns.nbytes + (0 if self.weights is None else self.weights.nbytes)

    @property
    def values(self) -> Floats:
        """Of exact observations: flat on a line, and otherwise by column."""
        return self.columns[0] if self.is_line else self.columns[: self.dimensions]

    @property
    def is_unbounded(self) -> bool:
        """Whether it holds intervals that lack an end. The first speaks for all."""
        return self.kind == INTERVALS and bool(np.isinf(self.columns[2, 0]))

    def all_weights(self) -> Floats:
        return np.ones(self.size) if self.weights is None else self.weights

    def total_weight(self) -> float:
        return float(self.size if self.weights is None else self.weights.sum())

    def part(self, first: int, last: int) -> "Shard":
        """A view, not a copy."""
        return self.like(self.columns[:, first:last], None if self.weights is None else self.weights[first:last])

    def take(self, rows: Integers | Booleans) -> "Shard":
        if rows.dtype == bool:
            if rows.all():
                return self
            # Indices are several times faster than a ragged mask, but as large as a column.
            if self.size > _MOST_INDEXED and len(self.columns) == 1:
                return self.like(self.columns[0][rows][None], None if self.weights is None else self.weights[rows])
            rows = np.flatnonzero(rows)
        return self.like(self.columns.take(rows, axis=1), None if self.weights is None else self.weights[rows])

    def locate(self) -> tuple[Floats, Floats]:
        """Of intervals: their places, and the range of their finite ends."""
        places, ends = np.empty((1, self.size)), np.empty(2)
        locate_intervals(self.view, places, ends)
        return places, ends

    def places(self) -> Floats:
        """Where each observation lies. An interval lies at its middle, or at its only end."""
        if self.kind in (INTERVALS, WINDOWS):
            return self.locate()[0]
        return self.columns[: self.dimensions]

    @lazy
    def gap_cubes(self) -> float:
        """The work of completing its rows: the cube of the number of gaps, for each run of rows with the same."""
        missing = np.isnan(self.columns)
        is_new = np.r_[True, (missing[:, 1:] != missing[:, :-1]).any(axis=0)]
        return float((missing.sum(axis=0, dtype=float)[is_new] ** 3).sum())

    @lazy
    def view(self) -> ShardView:
        return ShardView(
            kind=self.kind,
            label=self.label,
            size=self.size,
            columns=len(self.columns),
            values=self.columns,
            column_step=self.columns.strides[0] // 8,
            weighted=self.weights is not None,
            weights=0 if self.weights is None else self.weights,
        )


class Shards(list[Shard]):
    """Shards that are read together. Do not change the list once a kernel has seen it."""

    @lazy
    def views(self) -> Any:
        return addresses_of([shard.view for shard in self])

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (list(self),)


def join(shards: Sequence[Shard]) -> Shard:
    if len(shards) == 1:
        return shards[0]
    columns = np.concatenate([shard.columns for shard in shards], axis=1)
    return shards[0].like(columns, np.concatenate([shard.all_weights() for shard in shards]))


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


def _open_end(intervals: Shard) -> int | None:
    """The end that all the intervals lack, if any. They then sort as plain values do, which is far faster."""
    return next(
        (end for end in (0, 1) if np.isinf(intervals.columns[end, 0]) and np.isinf(intervals.columns[end]).all()), None
    )


def collapse(shard: Shard) -> Shard:
    """Merge equal rows, in an order that does not depend on the given one: rising, in one dimension."""
    if shard.size < 2:
        return shard
    if shard.kind in (INTERVALS, WINDOWS) and len(shard.columns) == 2 and (open_end := _open_end(shard)) is not None:
        line = collapse(Shard(POINTS, shard.columns[1 - open_end][None], shard.weights))
        columns = np.full((2, len(line)), shard.columns[open_end, 0])
        columns[1 - open_end] = line.columns[0]
        return shard.like(columns, line.weights)
    if len(shard.columns) > 1:
        shard = shard.take(_fingerprints(shard.columns).argsort())
    elif shard.weights is None:
        shard = shard.like(shard.columns.copy())
        shard.columns.sort()
    else:
        shard = shard.take(shard.columns[0].argsort())
    counts = np.empty(shard.size)
    size = merge_ties(shard.view, len(shard.columns), counts)
    if size < shard.size / 2:  # let the large arrays go
        shard = shard.like(shard.columns[:, :size].copy(), counts[:size].copy())
    elif size < shard.size:
        shard = shard.like(shard.columns[:, :size], counts[:size])
    if shard.is_line and len(shard.columns) > 1:
        return shard.take(shard.places()[0].argsort(kind="stable"))
    return shard


def has_ties(shard: Shard) -> bool:
    """Whether collapsing would pay, by a sample of the rows."""
    probe = np.ascontiguousarray(shard.columns[:, :: shard.size // 2048 + 1])
    return len(distinct(_fingerprints(probe))) < 0.95 * len(probe.T)
