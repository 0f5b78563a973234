"""The E-step on one block of observations, of any kind. Fitting, judging and evaluating all go through it."""

from mixserve.core.families.base import MOST_PARAMETERS
from mixserve.core.jit.declare import BLOCK, LANES, STRIP, Doubles, Real, call, formula, kernel, placing
from mixserve.core.jit.elementary import INF, exp_below_one
from mixserve.core.jit.vector import (
    absolute,
    among_first,
    any_above,
    any_of,
    load,
    load_block,
    load_first,
    load_strip,
    maximum,
    splat_block,
    store,
    where,
)
from mixserve.core.kernels.cells import PREPARED_SIZE, SPARE_SIZE, prepare_cells, prepare_points, score_cells
from mixserve.core.kernels.linear import fill
from mixserve.core.kernels.rows import fill_gaps, find_gaps, prepare_gaps, prepare_rows, score_rows
from mixserve.core.kernels.structs import ATOMS, CELLS, GAPPY_ROWS, POINTS, ROWS, WINDOWS, Layout, Shard, Workspace

EXACT_CUTOFF = -600.0
"""The log of the smallest responsibility that counts, where a component far from all data must feel its pull."""
FAST_CUTOFF = -37.0
"""Below float64's precision, so the likelihood is as exact; but a block skips the components that are far from it."""
_HEADER = 16
_as_workspace = placing(Workspace)


@kernel
def _prepared_stride(layout: Layout) -> int:
    d = layout.dimensions
    return PREPARED_SIZE if d == 1 else layout.stride + (0 if layout.diagonal else d * d)


@kernel
def workspace_size(layout: Layout) -> int:
    k, d = layout.count, layout.dimensions
    blocks = (2 + MOST_PARAMETERS) * k + 5 + (d + 2) + (4 * d + 4)
    sums = (1 + k * (layout.stride + 1)) * LANES
    size = _HEADER + blocks * BLOCK + sums + SPARE_SIZE + 3 * d * d + k * (_prepared_stride(layout) + 1)
    return size + -size % LANES


@kernel
def open_workspace(layout: Layout, memory: Doubles) -> Workspace:
    """`memory` is zeroed, and holds `workspace_size` doubles."""
    k, d, work = layout.count, layout.dimensions, _as_workspace(memory)
    work.weights = memory + _HEADER
    work.top = work.weights + BLOCK
    work.odds = work.top + BLOCK
    work.scale = work.odds + BLOCK
    work.product = work.scale + BLOCK
    work.staged = work.product + BLOCK
    work.logs = work.staged + (d + 2) * BLOCK
    work.ratios = work.logs + k * BLOCK
    work.scores = work.ratios + k * BLOCK
    work.sums = work.scores + k * MOST_PARAMETERS * BLOCK
    work.spare = work.sums + (1 + k * (layout.stride + 1)) * LANES
    work.active = work.spare + ((4 * d + 4) * BLOCK + SPARE_SIZE + 3 * d * d)
    work.prepared = work.active + k
    work.prepared_stride = _prepared_stride(layout)
    return work


@kernel
def prepare(layout: Layout, work: Workspace, shards: Shard, count: int, theta: Doubles) -> None:
    cells = gaps = False
    for s in range(count):
        cells = cells or CELLS <= shards[s].kind <= WINDOWS
        gaps = gaps or shards[s].kind == GAPPY_ROWS
    for k in range(layout.count):
        own, prepared = theta + k * layout.stride, work.prepared + k * work.prepared_stride
        if layout.dimensions > 1:
            prepare_rows(layout, own, prepared)
            if gaps and not layout.diagonal:
                prepare_gaps(layout, prepared)
        else:
            prepare_points(layout.members[k], own + 1, prepared)
            if cells:
                prepare_cells(layout.members[k], own + 1, prepared, work.spare)


@kernel
def stage(source: Doubles, count: int, padding: float, target: Doubles) -> None:
    if count == BLOCK:
        store(target, 0, load_block(source, 0))
    else:
        store(target, 0, load_first(source, count, padding))


@kernel
def stage_weights(shard: Shard, first: int, weights: Doubles) -> int:
    """Returns how many observations the block holds."""
    count = shard.size - first if shard.size - first < BLOCK else BLOCK
    if shard.weighted:
        stage(shard.weights + first, count, 0.0, weights)
    elif count == BLOCK:
        store(weights, 0, splat_block(1.0))
    else:
        store(weights, 0, where(among_first(count), 1.0, 0.0))
    return count


@kernel
def complete_rows(layout: Layout, work: Workspace, k: int, shares: Doubles, second: Doubles) -> Doubles:
    """The staged rows as component k would complete them."""
    d = layout.dimensions
    gaps, filled, spare = work.spare, work.spare + (d + 2) * BLOCK, work.spare + (2 * d + 3) * BLOCK
    fill_gaps(layout, work.staged, gaps, work.prepared + k * work.prepared_stride, filled, shares, second, spare)
    return filled


@kernel
def _score(layout: Layout, work: Workspace, kind: int, count: int, theta: Doubles) -> None:
    d, staged = layout.dimensions, work.staged
    if kind == GAPPY_ROWS:
        find_gaps(d, staged, work.spare)
        store(work.odds, 0, splat_block(0.0))  # no shares yet
    for k in range(layout.count):
        member, log_weight = layout.members[k], theta[k * layout.stride]
        prepared, logs = work.prepared + k * work.prepared_stride, work.logs + k * BLOCK
        scores = work.scores + k * MOST_PARAMETERS * BLOCK
        if kind == ROWS:
            score_rows(layout, staged, prepared, logs, work.spare)
        elif kind == GAPPY_ROWS:
            filled = complete_rows(layout, work, k, work.odds, work.sums)
            score_rows(layout, filled, prepared, logs, filled + (d + 1) * BLOCK)
            store(logs, 0, load_block(logs, 0) + load_block(filled, d * BLOCK))
        elif kind >= CELLS:
            score_cells(member, staged, count, prepared, log_weight, logs, scores, work.spare)
        elif kind == POINTS and member.discrete:
            fill(logs, BLOCK, -INF)
        else:
            call(member.density, staged, count, prepared, log_weight, logs, scores)
            if kind == ATOMS and not member.discrete:
                for i in range(0, count, LANES):
                    store(logs, i, load(logs, i) + load(staged, BLOCK + i))


@kernel
def _counts(logs: Doubles, tops: Doubles, cutoff: float) -> int:
    """Whether a component matters to the block. Where it does, the first register mostly shows it."""
    if any_of(load(logs, 0) - load(tops, 0) > cutoff):
        return 1
    return 1 if any_above(load_block(logs, 0) - load_block(tops, 0), cutoff) else 0


@formula
def _compare_two(logs: Doubles, ratios: Doubles, odds: Doubles, cutoff: Real) -> None:
    """The larger of two ratios is 1, so one exponential serves both."""
    for i in range(0, BLOCK, STRIP):
        store(ratios, i, load_strip(logs, i) - maximum(load_strip(logs, BLOCK + i), -INF))
    for i in range(0, BLOCK, STRIP):
        lesser = exp_below_one(-absolute(load_strip(ratios, i)), cutoff)
        store(odds, i, 1 + lesser)
        lead = load_strip(ratios, i)
        store(ratios, BLOCK + i, where(lead <= 0, 1.0, lesser))
        store(ratios, i, where(lead > 0, 1.0, lesser))


@kernel
def _compare_many(work: Workspace, components: int, cutoff: float) -> None:
    logs, ratios, active, tops = work.logs, work.ratios, work.active, work.top
    for k in range(components):
        if active[k]:
            for i in range(0, BLOCK, STRIP):
                gap = load_strip(logs, k * BLOCK + i) - load_strip(tops, i)
                store(ratios, k * BLOCK + i, exp_below_one(gap, cutoff))
    summed = splat_block(0.0)
    for k in range(components):  # apart, since the exponential needs all the registers
        if active[k]:
            summed += load_block(ratios, k * BLOCK)
    store(work.odds, 0, maximum(summed, 1.0))  # it is 0 where no component can produce the value


@kernel
def _compare(work: Workspace, components: int, cutoff: float) -> None:
    logs, tops = work.logs, work.top
    top = load_block(logs, 0)
    for k in range(1, components):
        top = maximum(load_block(logs, k * BLOCK), top)
    store(tops, 0, top)
    for k in range(components):
        work.active[k] = _counts(logs + k * BLOCK, tops, cutoff)
    if components == 1:
        store(work.ratios, 0, where(absolute(load_block(tops, 0)) < INF, 1.0, 0.0))
        store(work.odds, 0, splat_block(1.0))
    elif components == 2:
        _compare_two(logs, work.ratios, work.odds, cutoff)
    else:
        _compare_many(work, components, cutoff)


@kernel
def expect(layout: Layout, work: Workspace, shard: Shard, first: int, theta: Doubles, cutoff: float) -> int:
    """Fill the workspace for the block that begins at observation `first`, and return how many it holds."""
    count, kind = stage_weights(shard, first, work.weights), shard.kind
    for j in range(layout.dimensions if kind >= ROWS else 3 if kind >= CELLS else 1 + kind):
        column = shard.values + (j * shard.column_step + first)
        stage(column, count, column[count - 1], work.staged + j * BLOCK)
    _score(layout, work, kind, count, theta)
    _compare(work, layout.count, cutoff)
    store(work.scale, 0, load_block(work.weights, 0) / load_block(work.odds, 0))
    return count
