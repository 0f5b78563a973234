"""What is worked out from the data alone: their ties, and their range, mean and covariance."""

from mixserve.core.compile.declare import Doubles, kernel, long_kernel, struct
from mixserve.core.compile.elementary import INF, NAN
from mixserve.core.compile.linear import fill
from mixserve.core.compile.target import BLOCK, LANES
from mixserve.core.compile.vector import (
    add_products,
    add_up,
    largest,
    load,
    load_block,
    load_first,
    maximum,
    minimum,
    running_maximum,
    store,
    total,
    where,
)
from mixserve.core.compile.workspace import Workspace, array
from mixserve.core.data.block import ShardView

LOWEST_VALUE, HIGHEST_VALUE, OBSERVED_WEIGHT, MEAN, COLUMN_FIGURES = range(5)
_PILOT_ROWS = 1024


@struct
class Surveyor(Workspace):
    """Its sizes are the number of columns."""

    weights: Doubles = array(BLOCK)
    centred: Doubles = array(lambda d: d * BLOCK)
    extremes: Doubles = array(lambda d: 2 * d * LANES)
    first_sums: Doubles = array(lambda d: 2 * d * LANES)
    """For each column: the offsets, and the weight of its cells."""
    second_sums: Doubles = array(lambda d: d * d * LANES)

    @kernel
    def _add_block(self, shard: ShardView, first: int, d: int, centre: Doubles) -> None:
        centred, extremes = self.centred, self.extremes
        shard.stage_weights(first, self.weights)
        for i in range(d):
            column, at = shard.values + (i * shard.column_step + first), 2 * i * LANES
            left = shard.size - first
            x = load_block(column, 0) if left >= BLOCK else load_first(column, left, NAN)
            store(extremes, at, running_maximum(load(extremes, at), -x))
            store(extremes, at + LANES, running_maximum(load(extremes, at + LANES), x))
            weight, offset = where(x == x, load_block(self.weights, 0), 0.0), where(x == x, x - centre[i], 0.0)
            store(centred, i * BLOCK, offset)
            add_up(self.first_sums, at + LANES, weight)
            offset *= weight
            add_up(self.first_sums, at, offset)
            for j in range(i + 1):
                add_products(self.second_sums, (i * d + j) * LANES, offset, load_block(centred, j * BLOCK))

    @kernel
    def _survey_about_mean(self, shard: ShardView, rows: int, d: int, out: Doubles) -> bool:
        """Of the first rows, about the mean so far. Returns whether that was near enough to cost no digits."""
        observed, mean, scatter = out + OBSERVED_WEIGHT * d, out + MEAN * d, out + COLUMN_FIGURES * d
        fill(self.extremes, 2 * d * LANES, -INF)
        fill(self.first_sums, 2 * d * LANES, 0.0)
        fill(self.second_sums, d * d * LANES, 0.0)
        for first in range(0, rows, BLOCK):
            self._add_block(shard, first, d, mean)
        shifts, is_near = self.centred, True
        for i in range(d):
            out[LOWEST_VALUE * d + i] = -largest(load(self.extremes, 2 * i * LANES))
            out[HIGHEST_VALUE * d + i] = largest(load(self.extremes, (2 * i + 1) * LANES))
            observed[i] = total(load(self.first_sums, (2 * i + 1) * LANES))
            shifts[i] = total(load(self.first_sums, 2 * i * LANES)) / maximum(observed[i], 1e-300)
            mean[i] += shifts[i]
            for j in range(i + 1):
                product = total(load(self.second_sums, (i * d + j) * LANES)) - observed[i] * shifts[i] * shifts[j]
                scatter[i * d + j] = scatter[j * d + i] = product
            is_near = is_near and observed[i] * shifts[i] * shifts[i] <= scatter[i * d + i]
        return is_near

    @long_kernel
    def summarize(self, shard: ShardView, d: int, out: Doubles) -> None:
        """Writes `COLUMN_FIGURES` rows of d, then the d×d scatter about the mean. A missing cell counts as the mean.

        The first rows give a centre, so that an offset costs no digits. It mostly spares a second pass.
        """
        fill(out + MEAN * d, d, 0.0)
        self._survey_about_mean(shard, minimum(shard.size, _PILOT_ROWS), d, out)
        is_done = self._survey_about_mean(shard, shard.size, d, out)
        for i in range(1, d):
            is_done = is_done and out[OBSERVED_WEIGHT * d + i] == out[OBSERVED_WEIGHT * d]
        if not is_done and shard.size > _PILOT_ROWS:
            self._survey_about_mean(shard, shard.size, d, out)


@long_kernel
def merge_ties(shard: ShardView, columns: int, counts: Doubles) -> int:
    """Merge equal neighbours in place. Returns how many rows are left; `counts` gets their weights."""
    last = -1
    for row in range(shard.size):
        same = last >= 0
        for j in range(columns):
            column = shard.values + j * shard.column_step
            same = same and (
                column[row] == column[last] or (column[row] != column[row] and column[last] != column[last])
            )
        if not same:
            last += 1
            counts[last] = 0.0
            for j in range(columns):
                shard.values[j * shard.column_step + last] = shard.values[j * shard.column_step + row]
        counts[last] += shard.weights[row] if shard.weighted else 1.0
    return last + 1


@long_kernel
def locate_intervals(intervals: ShardView, places: Doubles, ends: Doubles) -> None:
    """Each interval's middle, or its only end; and the lowest and highest of all finite ends."""
    lowest, highest = INF, -INF
    for i in range(intervals.size):
        lower, upper = intervals.values[i], intervals.values[intervals.column_step + i]
        lower, upper = where(lower > -INF, lower, upper), where(upper < INF, upper, lower)
        places[i], lowest, highest = 0.5 * (lower + upper), minimum(lower, lowest), maximum(upper, highest)
    ends[0], ends[1] = lowest, highest
