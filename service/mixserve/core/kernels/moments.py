"""What is worked out from the data alone: their ties, and their range, mean and covariance."""

from mixserve.core.jit.declare import BLOCK, LANES, Doubles, kernel, long_kernel
from mixserve.core.jit.elementary import INF
from mixserve.core.jit.vector import (
    add_products,
    add_up,
    allocate,
    largest,
    load,
    load_block,
    maximum,
    minimum,
    release,
    splat_block,
    store,
    total,
    where,
)
from mixserve.core.kernels.blocks import stage, stage_weights
from mixserve.core.kernels.structs import Shard

LOWEST_VALUE, HIGHEST_VALUE, OBSERVED_WEIGHT, MEAN, COLUMN_FIGURES = range(5)


@kernel
def survey_column(shard: Shard, j: int, out: Doubles, step: int) -> None:
    """A first mean, too."""
    spare = allocate(2 * BLOCK + 2 * LANES)
    values, weights, sums = spare, spare + BLOCK, spare + 2 * BLOCK
    below, above = splat_block(-INF), splat_block(-INF)
    for first in range(0, shard.size, BLOCK):
        count = stage_weights(shard, first, weights)
        stage(shard.values + (j * shard.column_step + first), count, INF - INF, values)
        x = load_block(values, 0)
        below, above = maximum(-x, below), maximum(x, above)
        weight = where(x == x, load_block(weights, 0), 0.0)
        add_up(sums, 0, weight)
        add_products(sums, LANES, weight, where(x == x, x, 0.0))
    out[LOWEST_VALUE * step], out[HIGHEST_VALUE * step] = -largest(below), largest(above)
    out[OBSERVED_WEIGHT * step] = total(load(sums, 0))
    out[MEAN * step] = total(load(sums, LANES)) / maximum(total(load(sums, 0)), 1e-300)
    release(spare)


@long_kernel
def summarize(shard: Shard, d: int, out: Doubles) -> None:
    """Writes `COLUMN_FIGURES` rows of d, then the d×d scatter about the mean. A missing cell counts as the mean.

    It takes two passes, so that an offset costs no digits.
    """
    for j in range(d):
        survey_column(shard, j, out + j, d)
    observed, mean, scatter = out + OBSERVED_WEIGHT * d, out + MEAN * d, out + COLUMN_FIGURES * d
    weights = allocate((d + 1) * BLOCK + (d + 1) * d * LANES)
    centred, sums = weights + BLOCK, weights + (d + 1) * BLOCK
    for first in range(0, shard.size, BLOCK):
        count = stage_weights(shard, first, weights)
        for i in range(d):
            stage(shard.values + (i * shard.column_step + first), count, INF - INF, centred + i * BLOCK)
            x = load_block(centred, i * BLOCK)
            column = where(x == x, x - mean[i], 0.0)
            store(centred, i * BLOCK, column)
            column *= load_block(weights, 0)
            add_up(sums, (d * d + i) * LANES, column)
            for j in range(i + 1):
                add_products(sums, (i * d + j) * LANES, column, load_block(centred, j * BLOCK))
    for i in range(d):
        centred[i] = total(load(sums, (d * d + i) * LANES)) / maximum(observed[i], 1e-300)
        mean[i] += centred[i]
        for j in range(i + 1):
            product = total(load(sums, (i * d + j) * LANES)) - observed[i] * centred[i] * centred[j]
            scatter[i * d + j] = scatter[j * d + i] = product
    release(weights)


@long_kernel
def merge_ties(shard: Shard, columns: int, counts: Doubles) -> int:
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
def locate_cells(cells: Shard, places: Doubles, ends: Doubles) -> None:
    """Each interval's middle, or its only end; and the lowest and highest of all finite ends."""
    lowest, highest = INF, -INF
    for i in range(cells.size):
        lower, upper = cells.values[i], cells.values[cells.column_step + i]
        lower, upper = where(lower > -INF, lower, upper), where(upper < INF, upper, lower)
        places[i], lowest, highest = 0.5 * (lower + upper), minimum(lower, lowest), maximum(upper, highest)
    ends[0], ends[1] = lowest, highest
