"""Observations as kernels see them: a shard, and one block of it at a time."""

from mixserve.core.compile.declare import Doubles, Items, Longs, Struct, kernel, struct
from mixserve.core.compile.target import BLOCK
from mixserve.core.compile.vector import (
    absolute,
    among_first,
    load_block,
    load_first,
    minimum,
    splat_block,
    store,
    where,
)
from mixserve.core.compile.workspace import array, initially

POINTS, ATOMS, INTERVALS, WINDOWS, GAPS = 0, 1, 2, 2 | 4, 8
"""A shard's kind says what its columns are. Test it with `&`.

POINTS: d exact values, off every atom. ATOMS: d exact values, then the log of the width that a density gets there.
INTERVALS: lower end, upper end, width. WINDOWS: intervals that are truncation windows.
GAPS joins POINTS or ATOMS where cells may be missing, as NaN.
"""
WITHOUT_SCORES = 1 << 8
"""Joins the kinds of a pass that gathers no statistics."""
UNKNOWN = -1
"""The label of observations that any component may have produced."""


@struct
class ShardView(Struct):
    kind: int
    label: int
    size: int
    columns: int
    values: Doubles
    column_step: int
    weighted: bool
    weights: Doubles

    @kernel
    def stage_column(self, j: int, first: int, padding: float, target: Doubles) -> None:
        stage(self.values + (j * self.column_step + first), minimum(self.size - first, BLOCK), padding, target)

    @kernel
    def stage_weights(self, first: int, target: Doubles) -> int:
        """Returns how many observations the block holds."""
        count: int = minimum(self.size - first, BLOCK)
        if self.weighted:
            stage(self.weights + first, count, 0.0, target)
        else:
            store(target, 0, splat_block(1.0) if count == BLOCK else where(among_first(count), 1.0, 0.0))
        return count


@kernel
def kinds_of(shards: Items[ShardView], count: int) -> int:
    kinds = 0
    for s in range(count):
        kinds |= shards[s].kind
    return kinds


@kernel
def stage(source: Doubles, count: int, padding: float, target: Doubles) -> None:
    store(target, 0, load_block(source, 0) if count == BLOCK else load_first(source, count, padding))


@struct
class Block(Struct):
    dimensions: int = initially(lambda sizes: sizes.dimensions)
    kind: int
    label: int
    count: int
    """Of observations. The rest of the block repeats the last one, with weight 0."""
    values: Doubles = array(lambda sizes: (sizes.dimensions + 2) * BLOCK)
    """Column j begins at j·BLOCK."""
    weights: Doubles = array(BLOCK)
    gap_counts: Doubles = array(BLOCK)
    """With GAPS: how many cells each row misses."""
    gaps: Longs = array(lambda sizes: sizes.dimensions * BLOCK)
    """Which they are, for the first of each run of rows with the same. Row p's begin at p·d."""
    run_ends: Longs = array(BLOCK)
    """For those rows: where the next run begins."""
    changes: Doubles = array(BLOCK)

    @kernel
    def load(self, shard: ShardView, first: int) -> None:
        self.kind, self.label, self.count = shard.kind, shard.label, shard.stage_weights(first, self.weights)
        for j in range(shard.columns):
            last = shard.values[j * shard.column_step + first + self.count - 1]
            shard.stage_column(j, first, last, self.values + j * BLOCK)
        if shard.kind & GAPS:
            self._find_gaps()

    @kernel
    def _find_gaps(self) -> None:
        d, counts, changes = self.dimensions, splat_block(0.0), splat_block(0.0)
        for j in range(d):
            column, following = load_block(self.values, j * BLOCK), load_block(self.values, j * BLOCK + 1)
            is_gap = where(column != column, 1.0, 0.0)
            counts, changes = counts + is_gap, changes + absolute(is_gap - where(following != following, 1.0, 0.0))
        store(self.gap_counts, 0, counts)
        store(self.changes, 0, changes)
        first = 0
        for p in range(BLOCK):
            if self.changes[p] > 0 or p == BLOCK - 1:
                count = 0
                for j in range(d):
                    if self.values[j * BLOCK + p] != self.values[j * BLOCK + p]:
                        self.gaps[first * d + count], count = j, count + 1
                self.run_ends[first], first = p + 1, p + 1
