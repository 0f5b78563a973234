"""Starts from nothing: k-means++ seeds, in several styles, since no one style suits all data."""

from mixserve.core import policy
from mixserve.core.compile.declare import kernel
from mixserve.core.compile.elementary import INF, log
from mixserve.core.compile.linear import dot, fill
from mixserve.core.compile.target import BLOCK, LANES
from mixserve.core.compile.vector import load, load_block, maximum, minimum, splat, store, to_int, total, where
from mixserve.core.search.slabs import start_on_slabs
from mixserve.core.search.start import Start

_EVENED, _GREEDY, _SCATTERED, _BROAD, _FULL_BREADTH = 1, 2, 4, 8, 16
"""A style's traits. Distances are in the evened view. Each seed is the best of several. Seeds ignore one another, so
that components may overlap. Every component has the data's own shape, so EM parts them slowly; and their size."""
STYLES = (_GREEDY, _GREEDY | _EVENED, _BROAD | _EVENED, _BROAD, _GREEDY, _SCATTERED | _EVENED, _EVENED, _SCATTERED)
"""The search takes them in turn."""
TEXTBOOK_STYLE = _SCATTERED | _BROAD | _FULL_BREADTH
_UNCLAIMED = 1e9


@kernel
def _claim(start: Start, k: int) -> None:
    """Component k takes the points whose `distances` are their nearest yet."""
    for i in range(0, start.points.padded, LANES):
        store(start.owners, i, where(load(start.distances, i) < load(start.nearest, i), k, load(start.owners, i)))
        store(start.nearest, i, minimum(load(start.distances, i), load(start.nearest, i)))


@kernel
def _place_seed(start: Start, k: int, candidates: int, is_scattered: bool) -> int:
    """Choose component k's seed, and let it claim the points that are nearest to it."""
    padded, best, best_gain = start.points.padded, 0, -1.0
    start.mark_eligible(k, start.points.weights)
    for i in range(0, padded, LANES):
        store(start.chosen, i, load(start.chances, i) * (splat(1.0) if is_scattered else load(start.nearest, i)))
    start.prefer_labelled(k)
    for _ in range(candidates):
        point, gains = start.draw_point(start.chosen), splat(0.0)
        if candidates > 1:
            start.measure_from_point(point)
            for i in range(0, padded, LANES):
                gains += load(start.chances, i) * maximum(load(start.nearest, i) - load(start.distances, i), 0.0)
        if total(gains) > best_gain:
            best, best_gain = point, total(gains)
    start.measure_from_point(best)
    _claim(start, k)
    return best


@kernel
def _place_seeds(start: Start, style: int) -> None:
    """In a random order, which gives each family its turn at each cluster."""
    count, order = start.mixture.count, start.order
    fill(start.nearest, start.points.padded, _UNCLAIMED)
    fill(start.owners, start.points.padded, -1.0)
    start.shuffle()
    several = to_int(policy.GREEDY_SEEDS + policy.GREEDY_SEEDS_PER_LOG * log(count))
    for turn in range(count):
        k, candidates = order[turn], several if style & _GREEDY and turn else 1
        is_placed = start.mixture.components[k].is_movable or start.mixture.components[k].is_discrete
        start.seeds[k] = _place_seed(start, k, candidates, style & _SCATTERED != 0) if is_placed else -1


@kernel
def _choose_owned(start: Start, k: int) -> None:
    for i in range(0, start.points.padded, LANES):
        store(start.chosen, i, where(load(start.owners, i) == k, load(start.points.weights, i), 0.0))


@kernel
def _settle(start: Start) -> None:
    """Lloyd's k-means, since full covariances cannot recover from seeds that hide their clusters."""
    count, d, padded, before = start.mixture.count, start.points.dimensions, start.points.padded, INF
    for _ in range(policy.LLOYD_STEPS):
        for k in range(count):
            if start.mixture.data.is_halted():
                return
            _choose_owned(start, k)
            mass = 1e-300
            for i in range(0, padded, BLOCK):
                mass += total(load_block(start.chosen, i))
            for j in range(d):
                start.centres[k * d + j] = dot(start.chosen, start.view_in_use + j * padded, padded) / mass
        fill(start.nearest, padded, _UNCLAIMED)
        for k in range(count):
            if start.mixture.components[k].is_movable:
                start.mark_eligible(k, start.points.weights)
                start.measure_from(start.centres + k * d, 1)
                _claim(start, k)
        scatter = dot(start.nearest, start.chances, padded)
        if scatter > before * (1 - policy.LLOYD_GAIN / d):
            break
        before = scatter


@kernel
def start_afresh(start: Start, style: int) -> None:
    points, count = start.points, start.mixture.count
    is_flat = count > 1 and start.mixture.components[0].is_flat and style != TEXTBOOK_STYLE
    if is_flat and start.uniform() < policy.SLAB_SHARE:
        start_on_slabs(start)
        return
    start.view_in_use = points.evened if style & _EVENED else points.standardized
    _place_seeds(start, style)
    if style & _GREEDY and points.dimensions + (count >= policy.LLOYD_IN_PLANE_FROM) >= policy.LLOYD_FROM:
        _settle(start)
    breadth = 1.0 if style & _FULL_BREADTH else start.log_uniform(policy.NARROWEST_BROAD / count, 1.0)
    for k in range(count):
        seed = maximum(start.seeds[k], 0)
        if style & _SCATTERED:
            start.mark_eligible(k, points.weights)
            fewest, most = policy.SCATTERED_LEAST * points.size / count, policy.SCATTERED_MOST * points.size
            start.choose_neighbours(seed, start.log_uniform(fewest, most))
        else:
            _choose_owned(start, k)
        weight = start.take_moments() / start.mixture.data.n
        if style & _BROAD or weight < 1e-200:
            start.spread_around(seed, breadth)
            weight = 1 / count
        start.put(k, start.moments, weight)
