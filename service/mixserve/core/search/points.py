"""*Points* are where observations lie, one for each row of the searched shards. Starts are made from them."""

from typing import NamedTuple

from mixserve.core import policy
from mixserve.core.compile.declare import Doubles, Items, Longs, kernel, long_kernel, struct
from mixserve.core.compile.elementary import INF, log
from mixserve.core.compile.linear import copy, fill
from mixserve.core.compile.target import BLOCK, LANES
from mixserve.core.compile.vector import (
    clip,
    load,
    load_block,
    maximum,
    minimum,
    splat_block,
    sqrt,
    store,
    total,
    where,
)
from mixserve.core.compile.workspace import Workspace, array, initially
from mixserve.core.data.block import ATOMS, INTERVALS, UNKNOWN, ShardView
from mixserve.core.data.survey import locate_intervals

TILED_FROM = 8 * BLOCK
"""From this many rows on, a sample is ordered so that each block is compact."""
OFF_ATOMS, EITHER, ON_ATOM, STRAY = range(4)
"""Whether continuous components, both kinds, discrete ones, or none may be started on a point."""
_NEIGHBOURS_ON_LINE = 4
_RANK_SCALE = 3.5
"""It gives shares from 0 to 1 about unit variance."""


class PointSizes(NamedTuple):
    padded: int
    dimensions: int
    shards: int


@kernel
def radius_holding(distances: Doubles, padded: int, count: float) -> float:
    """By bisection, to within 2%."""
    low, high = 1e-12, 1e6
    for _ in range(10):
        radius, inside = sqrt(low * high), splat_block(0.0)
        for i in range(0, padded, BLOCK):
            inside += where(load_block(distances, i) <= radius, 1.0, 0.0)
        low, high = (radius, high) if total(inside) < count else (low, radius)
    return high


@struct
class Points(Workspace):
    """Each column is padded to whole blocks, with weight 0."""

    size: int
    padded: int = initially(lambda sizes: sizes.padded)
    dimensions: int = initially(lambda sizes: sizes.dimensions)
    is_sorted: bool
    has_labels: bool
    labels: Doubles = array(lambda sizes: sizes.padded)
    sides: Doubles = array(lambda sizes: sizes.padded)
    weights: Doubles = array(lambda sizes: sizes.padded)
    cumulative: Doubles = array(lambda sizes: sizes.padded)
    """The sum of the weights up to and with each point."""
    evidence: Doubles = array(lambda sizes: sizes.padded)
    """Weights that favour the rare: a row of a sample counts once, however many it stands for."""
    log_widths: Doubles = array(lambda sizes: sizes.padded)
    crowding: Doubles = array(lambda sizes: sizes.padded)
    """The log of a nearest-neighbour density estimate, up to a constant. On rows, 0 until it is asked for."""
    values: Doubles = array(lambda sizes: sizes.dimensions * sizes.padded)
    standardized: Doubles = array(lambda sizes: sizes.dimensions * sizes.padded)
    evened: Doubles = array(lambda sizes: sizes.dimensions * sizes.padded)
    """A second view to measure distance in: ranked if the points are sorted, and otherwise whitened."""
    ends: Doubles = array(2)
    taken: Longs = array(lambda sizes: sizes.shards)

    @kernel
    def _crowd_line(self) -> None:
        for point in range(self.size):
            first, last = maximum(point - _NEIGHBOURS_ON_LINE, 0), minimum(point + _NEIGHBOURS_ON_LINE, self.size - 1)
            self.crowding[point] = (self.cumulative[last] - self.cumulative[first]) / (
                self.values[last] - self.values[first]
            )
        for i in range(0, self.padded, LANES):
            store(self.crowding, i, log(load(self.crowding, i)))

    @kernel
    def crowding_at(self, point: int, distances: Doubles) -> float:
        """From its neighbours in its own block and the next ones, which lie near it in a tiled sample.

        Few points are ever asked about. Threads that race to work one out write the same number.
        """
        if self.is_sorted or self.crowding[point]:
            return self.crowding[point]  # type: ignore[no-any-return]
        padded, view = self.padded, self.standardized
        reach = padded if padded <= TILED_FROM else 3 * BLOCK
        first = clip(point - point % BLOCK - BLOCK, 0, padded - reach)
        for i in range(0, reach, BLOCK):
            squares = where(load_block(self.weights, first + i) > 0, 0.0, INF)
            for j in range(self.dimensions):
                offset = load_block(view, j * padded + first + i) - view[j * padded + point]
                squares += offset * offset
            store(distances, i, squares)
        radius = radius_holding(distances, reach, policy.CROWDING_NEIGHBOURS)
        found: float = log(self.weights[point]) - 0.5 * self.dimensions * log(radius)
        self.crowding[point] = found
        return found

    @kernel
    def _rank(self, shards: Items[ShardView], count: int) -> None:
        """By the share of the weight below each point. Each shard is in order."""
        taken, below, unit = self.taken, 0.0, _RANK_SCALE / self.cumulative[self.size - 1]
        for _ in range(self.size):
            lowest, owner, first = -1, 0, 0
            for s in range(count):
                if taken[s] < shards[s].size and (lowest < 0 or self.values[first + taken[s]] < self.values[lowest]):
                    lowest, owner = first + taken[s], s
                first += shards[s].size
            taken[owner] += 1
            below += self.weights[lowest]
            self.evened[lowest] = (below - self.weights[lowest] / 2) * unit

    @kernel
    def _add(self, shard: ShardView, evidence: ShardView, is_drawn: bool, spread: float) -> None:
        first = self.size
        if shard.kind == INTERVALS:
            locate_intervals(shard, self.values + first, self.ends)
        for j in range(0 if shard.kind == INTERVALS else self.dimensions):
            copy(shard.values + j * shard.column_step, self.values + (j * self.padded + first), shard.size)
        fill(self.sides + first, shard.size, ON_ATOM if shard.kind & ATOMS else OFF_ATOMS)
        fill(self.labels + first, shard.size, shard.label)
        self.has_labels = self.has_labels or shard.label != UNKNOWN
        for i in range(shard.size):
            point = first + i
            self.weights[point] = shard.weights[i] if shard.weighted else 1.0
            self.cumulative[point] = self.weights[point] + (self.cumulative[point - 1] if point else 0.0)
            self.evidence[point] = evidence.weights[i] if is_drawn and evidence.weighted else 1.0
            if shard.kind == INTERVALS:
                self.log_widths[point] = log(minimum(shard.values[2 * shard.column_step + i], spread))
        self.size += shard.size

    @long_kernel
    def lay_out(
        self,
        shards: Items[ShardView],
        evidence: Items[ShardView],
        count: int,
        is_drawn: bool,
        mean: Doubles,
        spread: Doubles,
    ) -> None:
        """All but the sides that are EITHER, and the whitened view. A missing cell counts as the mean."""
        for s in range(count):
            self._add(shards[s], evidence[s], is_drawn, spread[0])
        for j in range(self.dimensions):
            column, standard = self.values + j * self.padded, self.standardized + j * self.padded
            for i in range(self.size):
                column[i] = column[i] if column[i] == column[i] else mean[j]
                standard[i] = (column[i] - mean[j]) / spread[j]
        if self.is_sorted:
            self._rank(shards, count)
            self._crowd_line()
