"""One pass over shards: the log-likelihood and the statistics, or what the model says of each observation."""

from mixserve.core import policy
from mixserve.core.compile.declare import Doubles, Items, Longs, Real, formula, kernel, long_kernel
from mixserve.core.compile.elementary import INF, NAN, exp, log, log1p, log_in_range
from mixserve.core.compile.linear import copy, fill
from mixserve.core.compile.target import BLOCK, LANES
from mixserve.core.compile.vector import (
    Value,
    add_up,
    any_of,
    fold,
    load,
    load_block,
    load_first,
    maximum,
    minimum,
    splat,
    splat_block,
    store,
    to_int,
    total,
    where,
)
from mixserve.core.data.block import POINTS, WINDOWS, WITHOUT_SCORES, ShardView, kinds_of, stage
from mixserve.core.model.mixture import Mixture


@formula
def _product(block: Real) -> Real:
    return fold(block, Value.__mul__, LANES)


@kernel
def _settle_product(mixture: Mixture) -> None:
    store(mixture.sums, 0, load(mixture.sums, 0) + log_in_range(load(mixture.product, 0)))
    store(mixture.product, 0, splat(1.0))


@kernel
def _add_log_likelihood(mixture: Mixture, shard: ShardView) -> None:
    top, odds, count = mixture.top, mixture.odds, mixture.block.count
    if shard.weighted or shard.kind == WINDOWS:
        weight, log_density = (
            load_block(mixture.block.weights, 0),
            load_block(top, 0) + log_in_range(load_block(odds, 0)),
        )
        add_up(mixture.sums, 0, where(weight > 0, (-1.0 if shard.kind == WINDOWS else 1.0) * weight * log_density, 0.0))
        return
    if count < BLOCK:
        store(top, 0, load_first(top, count, 0.0))
        store(odds, 0, load_first(odds, count, 1.0))
    add_up(mixture.sums, 0, load_block(top, 0))
    product = load(mixture.product, 0) * _product(load_block(odds, 0))  # a single logarithm serves many blocks
    store(mixture.product, 0, product)
    if any_of(product > 1e200):
        _settle_product(mixture)


@kernel
def _add_statistics(mixture: Mixture) -> None:
    """A truncation window counts against the statistics, so its masses are negative."""
    is_window, scale = mixture.block.kind == WINDOWS, mixture.scale
    masses = mixture.sums + (1 + is_window * mixture.count) * LANES
    if is_window:
        store(scale, 0, -load_block(scale, 0))
    for k in range(mixture.count):
        if mixture.is_active[k]:
            mixture.components[k].add_block(mixture.block, mixture.ratios + k * BLOCK, scale, masses + k * LANES)


@kernel
def _collect(sums: Doubles, count: int, out: Doubles) -> None:
    for i in range(count):
        out[i] = total(load(sums, i * LANES))
        store(sums, i * LANES, splat(0.0))


@long_kernel
def sweep(mixture: Mixture, shards: Items[ShardView], count: int, theta: Doubles, cutoff: float, out: Doubles) -> None:
    mixture.prepare(theta, kinds_of(shards, count))
    store(mixture.product, 0, splat(1.0))
    for s in range(count):
        shard = shards[s]
        for first in range(0, shard.size, BLOCK):
            mixture.expect(shard, first, cutoff)
            _add_log_likelihood(mixture, shard)
            _add_statistics(mixture)
    _settle_product(mixture)
    _collect(mixture.sums, 1 + 2 * mixture.count, out)
    for k in range(mixture.count):
        component = mixture.components[k]
        _collect(component.sums, component.statistics_size, out + component.statistics_at)
    if not out[0] < INF:
        out[0] = -INF


@long_kernel
def sweep_each(
    mixture: Mixture, shards: Items[ShardView], count: int, thetas: Doubles, models: int, cutoff: float, out: Doubles
) -> None:
    """The statistics of each shard, for each of a batch of models."""
    for s in range(count):
        for model in range(models):
            own = out + (s * models + model) * mixture.statistics_size
            sweep(mixture, shards + s, 1, thetas + model * mixture.size, cutoff, own)


@long_kernel
def score_each(mixture: Mixture, shards: Items[ShardView], count: int, theta: Doubles, out: Doubles) -> None:
    """For each shard: the log-likelihood, that of the likeliest labels, and the masses. No other statistics."""
    size, sums = 2 + mixture.count, mixture.sums
    mixture.prepare(theta, kinds_of(shards, count) | WITHOUT_SCORES)
    store(mixture.product, 0, splat(1.0))
    for s in range(count):
        shard = shards[s]
        for first in range(0, shard.size, BLOCK):
            mixture.expect(shard, first, policy.EXACT_CUTOFF)
            if shard.kind != WINDOWS:
                add_up(sums, LANES, -load_block(mixture.block.weights, 0) * log_in_range(load_block(mixture.odds, 0)))
                for k in range(mixture.count):
                    if mixture.is_active[k]:
                        add_up(
                            sums, (2 + k) * LANES, load_block(mixture.ratios, k * BLOCK) * load_block(mixture.scale, 0)
                        )
            _add_log_likelihood(mixture, shard)
        _settle_product(mixture)
        _collect(sums, size, out + s * size)
        if not out[s * size] < INF:
            out[s * size] = -INF


@long_kernel
def classify(
    mixture: Mixture,
    shards: Items[ShardView],
    theta: Doubles,
    log_density: Doubles,
    labels: Longs,
    posteriors: Doubles,
    with_posteriors: bool,
) -> None:
    """For each observation of the first shard. An impossible one gets the label -1 and NaN posteriors."""
    count, block = mixture.count, mixture.block
    mixture.prepare(theta, shards[0].kind | WITHOUT_SCORES)
    for first in range(0, shards[0].size, BLOCK):
        mixture.expect(shards[0], first, policy.EXACT_CUTOFF)
        top, odds, label = load_block(mixture.top, 0), load_block(mixture.odds, 0), splat_block(-1.0)
        for k in range(count - 1, -1, -1):
            label = where((load_block(mixture.logs, k * BLOCK) == top) & (top > -INF), k, label)
        store(block.weights, 0, label)
        store(mixture.scale, 0, where(top > -INF, 1 / odds, NAN))
        store(mixture.odds, 0, top + log_in_range(odds))
        copy(mixture.odds, log_density + first, block.count)
        found, targets = block.weights, labels + first
        for i in range(block.count):
            targets[i] = to_int(found[i])
        for k in range(count * with_posteriors):
            shares, column = mixture.ratios + k * BLOCK, posteriors + (first * count + k)
            ratios = load_block(shares, 0) if mixture.is_active[k] else splat_block(0.0)
            store(shares, 0, ratios * load_block(mixture.scale, 0))
            for i in range(block.count):
                column[i * count] = shares[i]


@long_kernel
def mixture_tails(mixture: Mixture, theta: Doubles, x: Doubles, count: int, out: Doubles, step: int) -> None:
    """Writes three rows, `step` apart: P(X ≤ x), P(X > x), and the log of the latter."""
    points, below, lowers, uppers, tops = mixture.block.values, mixture.ratios, mixture.odds, mixture.scale, mixture.top
    mixture.prepare(theta, POINTS)
    for first in range(0, count, BLOCK):
        size = minimum(count - first, BLOCK)
        stage(x + first, size, x[first], points)
        fill(lowers, BLOCK, 0.0)
        fill(tops, BLOCK, -INF)
        for k in range(mixture.count):
            above = mixture.logs + k * BLOCK
            mixture.components[k].log_tails(points, size, below, above)
            for i in range(0, size, LANES):
                store(lowers, i, load(lowers, i) + exp(load(below, i) + theta[k]))
                store(above, i, load(above, i) + theta[k])
                store(tops, i, maximum(load(above, i), load(tops, i)))
        for i in range(0, size, LANES):
            top, odds, lower = load(tops, i), splat(0.0), minimum(load(lowers, i), 1.0)
            for k in range(mixture.count):
                odds += exp(load(mixture.logs, k * BLOCK + i) - maximum(top, -1e308))
            log_upper = where(lower < 0.5, log1p(-lower), top + log(odds))
            nothing = where(load(points, i) == load(points, i), 0.0, NAN)
            store(lowers, i, where(lower < 0.5, lower, 1 - exp(log_upper)) + nothing)
            store(uppers, i, exp(log_upper) + nothing)
            store(tops, i, log_upper + nothing)
        copy(lowers, out + first, size)
        copy(uppers, out + (step + first), size)
        copy(tops, out + (2 * step + first), size)
