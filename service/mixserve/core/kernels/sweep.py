"""One pass over shards: the log-likelihood and the statistics, or what the model says of each observation."""

from mixserve.core.families.base import MOST_PARAMETERS
from mixserve.core.jit.declare import BLOCK, LANES, Doubles, Longs, Real, call, formula, kernel, long_kernel
from mixserve.core.jit.elementary import INF, exp, log, log1p, log_in_range
from mixserve.core.jit.vector import (
    Value,
    add_up,
    allocate,
    any_of,
    fold,
    load,
    load_block,
    load_first,
    maximum,
    minimum,
    plus_products,
    release,
    splat,
    splat_block,
    store,
    to_int,
    total,
    where,
)
from mixserve.core.kernels.blocks import (
    EXACT_CUTOFF,
    complete_rows,
    expect,
    open_workspace,
    prepare,
    stage,
    workspace_size,
)
from mixserve.core.kernels.cells import prepare_points
from mixserve.core.kernels.linear import copy, fill
from mixserve.core.kernels.rows import add_rows
from mixserve.core.kernels.structs import (
    CENTRED,
    CONSTANTS_SIZE,
    GAPPY_ROWS,
    MASS,
    ROWS,
    UNIVARIATE_STRIDE,
    WINDOW_MASS,
    WINDOWS,
    Layout,
    Shard,
    Workspace,
)


@formula
def _product(block: Real) -> Real:
    return fold(block, Value.__mul__, LANES)


@kernel
def _settle_product(work: Workspace) -> None:
    store(work.sums, 0, load(work.sums, 0) + log_in_range(load(work.product, 0)))
    store(work.product, 0, splat(1.0))


@kernel
def _add_log_likelihood(work: Workspace, count: int, plain: int, sign: float) -> None:
    sums = work.sums
    if plain:  # with weights of 1, a single logarithm serves many blocks
        if count < BLOCK:
            store(work.top, 0, load_first(work.top, count, 0.0))
            store(work.odds, 0, load_first(work.odds, count, 1.0))
        add_up(sums, 0, load_block(work.top, 0))
        product = load(work.product, 0) * _product(load_block(work.odds, 0))
        store(work.product, 0, product)
        if any_of(product > 1e200):
            _settle_product(work)
        return
    weight, log_density = load_block(work.weights, 0), load_block(work.top, 0) + log_in_range(load_block(work.odds, 0))
    add_up(sums, 0, where(weight > 0, sign * weight * log_density, 0.0))


@kernel
def _drop_unshared(ratios: Doubles, scale: Doubles, scores: Doubles) -> None:
    """Where a component has no share, its score may be infinite or NaN."""
    for i in range(0, BLOCK, LANES):
        store(scores, i, where(load(ratios, i) * load(scale, i) > 0, load(scores, i), 0.0))


@kernel
def _add_scores(layout: Layout, work: Workspace, is_window: int) -> None:
    sums, scores, ratios, scale = work.sums + LANES, work.scores, work.ratios, work.scale
    sign = -1.0 if is_window else 1.0
    for k in range(layout.count):
        if work.active[k]:
            share = load_block(ratios, k * BLOCK) * load_block(scale, 0)
            add_up(sums, (WINDOW_MASS if is_window else MASS) * LANES, share)
            for j in range(layout.members[k].estimated):
                found = plus_products(splat(0.0), share, load_block(scores, j * BLOCK))
                if any_of(found != found):
                    _drop_unshared(ratios + k * BLOCK, scale, scores + j * BLOCK)
                    found = plus_products(splat(0.0), share, load_block(scores, j * BLOCK))
                add_up(sums, (CENTRED + j) * LANES, sign * found)
        sums, scores = sums + (UNIVARIATE_STRIDE + 1) * LANES, scores + MOST_PARAMETERS * BLOCK


@kernel
def _add_moments(layout: Layout, work: Workspace, has_gaps: int) -> None:
    d = layout.dimensions
    for k in range(layout.count):
        if work.active[k]:
            sums, shares = work.sums + (1 + k * (layout.stride + 1)) * LANES, work.ratios + k * BLOCK
            rows, spare = work.staged, work.spare
            store(shares, 0, load_block(shares, 0) * load_block(work.scale, 0))
            if has_gaps:
                rows = complete_rows(layout, work, k, shares, sums + (CENTRED + d) * LANES)
                spare = rows + (d + 1) * BLOCK
            add_rows(layout, rows, work.prepared + k * work.prepared_stride, shares, sums, spare)


@kernel
def sweep(
    layout: Layout, work: Workspace, shards: Shard, count: int, theta: Doubles, cutoff: float, out: Doubles
) -> None:
    size = 1 + layout.count * (layout.stride + 1)
    prepare(layout, work, shards, count, theta)
    fill(work.sums, size * LANES, 0.0)
    store(work.product, 0, splat(1.0))
    for s in range(count):
        shard = shards[s]
        for first in range(0, shard.size, BLOCK):
            rows, truncation = expect(layout, work, shard, first, theta, cutoff), shard.kind == WINDOWS
            _add_log_likelihood(work, rows, not shard.weighted and not truncation, -1.0 if truncation else 1.0)
            if shard.kind >= ROWS:
                _add_moments(layout, work, shard.kind == GAPPY_ROWS)
            else:
                _add_scores(layout, work, truncation)
    _settle_product(work)
    for i in range(size):
        out[i] = total(load(work.sums, i * LANES))
    if not out[0] < INF:
        out[0] = -INF


@long_kernel
def sweep_each(
    layout: Layout, shards: Shard, count: int, thetas: Doubles, models: int, cutoff: float, out: Doubles
) -> None:
    """The statistics of each shard, for each of a batch of models."""
    memory = allocate(workspace_size(layout))
    work, size = open_workspace(layout, memory), 1 + layout.count * (layout.stride + 1)
    for s in range(count):
        for model in range(models):
            sweep(layout, work, shards[s], 1, thetas + model * layout.size, cutoff, out + (s * models + model) * size)
    release(memory)


@long_kernel
def classify(
    layout: Layout,
    shard: Shard,
    theta: Doubles,
    log_density: Doubles,
    labels: Longs,
    posteriors: Doubles,
    with_posteriors: int,
) -> None:
    """Per observation. An impossible one gets the label -1 and NaN posteriors."""
    memory = allocate(workspace_size(layout))
    work, components = open_workspace(layout, memory), layout.count
    prepare(layout, work, shard, 1, theta)
    for first in range(0, shard.size, BLOCK):
        count = expect(layout, work, shard, first, theta, EXACT_CUTOFF)
        top, label = load_block(work.top, 0), splat_block(-1.0)
        for k in range(components - 1, -1, -1):
            label = where((load_block(work.logs, k * BLOCK) == top) & (top > -INF), k, label)
        store(work.weights, 0, label)
        store(work.odds, 0, top + log_in_range(load_block(work.odds, 0)))
        for i in range(count):
            log_density[first + i], labels[first + i] = work.odds[i], to_int(work.weights[i])
        for k in range(components * with_posteriors):
            shares, column = work.ratios + k * BLOCK, posteriors + (first * components + k)
            store(
                shares,
                0,
                where(
                    top > -INF,
                    load_block(shares, 0) * load_block(work.scale, 0) if work.active[k] else splat_block(0.0),
                    INF - INF,
                ),
            )
            for i in range(count):
                column[i * components] = shares[i]
    release(memory)


@long_kernel
def mixture_tails(layout: Layout, theta: Doubles, x: Doubles, count: int, out: Doubles, step: int) -> None:
    """Writes three rows, `step` apart: P(X ≤ x), P(X > x), and the log of the latter."""
    components = layout.count
    points = allocate((5 + components) * BLOCK + components * CONSTANTS_SIZE)
    found, below, aboves = points + BLOCK, points + 4 * BLOCK, points + 5 * BLOCK
    constants = aboves + components * BLOCK
    for k in range(components):
        prepare_points(layout.members[k], theta + (k * layout.stride + 1), constants + k * CONSTANTS_SIZE)
    for first in range(0, count, BLOCK):
        size = count - first if count - first < BLOCK else BLOCK
        stage(x + first, size, x[first], points)
        fill(found, 2 * BLOCK, 0.0)
        fill(found + 2 * BLOCK, BLOCK, -INF)
        for k in range(components):
            above, log_weight = aboves + k * BLOCK, theta[k * layout.stride]
            call(layout.members[k].tails, points, size, constants + k * CONSTANTS_SIZE, below, above)
            for i in range(0, size, LANES):
                store(found, i, load(found, i) + exp(load(below, i) + log_weight))
                store(above, i, load(above, i) + log_weight)
                store(found, 2 * BLOCK + i, maximum(load(above, i), load(found, 2 * BLOCK + i)))
        for i in range(0, size, LANES):
            top, odds, lower = load(found, 2 * BLOCK + i), splat(0.0), minimum(load(found, i), 1.0)
            for k in range(components):
                odds += exp(load(aboves, k * BLOCK + i) - maximum(top, -1e308))
            log_upper = where(lower < 0.5, log1p(-lower), top + log(odds))
            nothing = where(load(points, i) == load(points, i), 0.0, INF - INF)
            store(found, i, where(lower < 0.5, lower, 1 - exp(log_upper)) + nothing)
            store(found, BLOCK + i, exp(log_upper) + nothing)
            store(found, 2 * BLOCK + i, log_upper + nothing)
        for row in range(3):
            copy(found + row * BLOCK, out + (row * step + first), size)
    release(points)
