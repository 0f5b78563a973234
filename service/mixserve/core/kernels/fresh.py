"""Starts from nothing: k-means++ seeds, in several styles, since no one style suits all data."""

from mixserve.core.jit.declare import BLOCK, LANES, kernel
from mixserve.core.jit.elementary import INF, log
from mixserve.core.jit.vector import (
    allocate,
    load,
    load_block,
    maximum,
    minimum,
    release,
    splat,
    store,
    to_int,
    total,
    where,
)
from mixserve.core.kernels.extents import (
    Draft,
    draw_site,
    extent_around,
    extent_of_members,
    gather_neighbours,
    log_uniform,
    mark_eligible,
    measure_from,
    measure_from_point,
    uniform,
    write_extent,
)
from mixserve.core.kernels.linear import dot, fill

_UNCLAIMED = 1e9
STYLES = 8
"""That the search takes in turn."""
PLAIN_STYLE = 8
"""A textbook's random start: random observations as centres, each with the data's own spread."""
# By style, a bit each. The first style is greedy k-means++ on standardised data.
_SECOND_VIEW = 0b001100110
_GREEDY = 0b000010011
_SCATTERED = 0b110100000
"""Seeds ignore one another, so that components may overlap."""
_BROAD = 0b100001100
"""Every component starts with the data's own shape, and EM parts them slowly."""


_MOST_LLOYD_STEPS = 30


@kernel
def _claim(draft: Draft, k: int) -> None:
    """Component k takes the sites whose `distances` are their nearest yet."""
    for i in range(0, draft.sites.padded, LANES):
        store(draft.owners, i, where(load(draft.distances, i) < load(draft.nearest, i), k, load(draft.owners, i)))
        store(draft.nearest, i, minimum(load(draft.distances, i), load(draft.nearest, i)))


@kernel
def _place_seed(draft: Draft, k: int, candidates: int, scattered: int) -> int:
    """Choose component k's seed, and let it claim the sites that are nearest to it."""
    padded, best, best_gain = draft.sites.padded, 0, -1.0
    mark_eligible(draft, draft.layout.members[k], draft.sites.weights)
    for i in range(0, padded, LANES):
        store(draft.members, i, load(draft.chances, i) * (splat(1.0) if scattered else load(draft.nearest, i)))
    for _ in range(candidates):
        site, gains = draw_site(draft, draft.members), splat(0.0)
        if candidates > 1:
            measure_from(draft, site)
            for i in range(0, padded, LANES):
                gains += load(draft.chances, i) * maximum(load(draft.nearest, i) - load(draft.distances, i), 0.0)
        if total(gains) > best_gain:
            best, best_gain = site, total(gains)
    measure_from(draft, best)
    _claim(draft, k)
    return best


@kernel
def _gather_owned(draft: Draft, k: int) -> None:
    for i in range(0, draft.sites.padded, LANES):
        store(draft.members, i, where(load(draft.owners, i) == k, load(draft.sites.weights, i), 0.0))


@kernel
def _settle(draft: Draft) -> None:
    """Lloyd's k-means. In many dimensions a seed's own noise hides its cluster, and full covariances cannot recover."""
    count, d, padded, before = draft.layout.count, draft.layout.dimensions, draft.sites.padded, INF
    centres = allocate(count * d)
    for _ in range(_MOST_LLOYD_STEPS):
        for k in range(count):
            _gather_owned(draft, k)
            mass = 0.0
            for i in range(0, padded, BLOCK):
                mass += total(load_block(draft.members, i))
            for j in range(d):
                centres[k * d + j] = dot(draft.members, draft.coordinates + j * padded, padded) / maximum(mass, 1e-300)
        fill(draft.nearest, padded, _UNCLAIMED)
        for k in range(count):
            measure_from_point(draft, centres + k * d, 1)
            _claim(draft, k)
        scatter = dot(draft.nearest, draft.sites.weights, padded)
        if scatter > before * (1 - 1e-3 / d):
            break
        before = scatter
    release(centres)


@kernel
def draft_fresh(draft: Draft, style: int) -> None:
    layout, sites, count, bit = draft.layout, draft.sites, draft.layout.count, 1 << style
    draft.coordinates = sites.views + (layout.dimensions * sites.padded if bit & _SECOND_VIEW else 0)
    fill(draft.nearest, sites.padded, _UNCLAIMED)
    fill(draft.owners, sites.padded, -1.0)
    seeds, order = draft.other, draft.other + count
    for k in range(count):  # a random order gives each family its turn at each cluster
        swap = to_int(uniform(draft) * (k + 1))
        order[k] = order[swap]
        order[swap] = k
    for turn in range(count):
        k = to_int(order[turn])
        if layout.members[k].movable or layout.members[k].discrete:
            seeds[k] = _place_seed(
                draft, k, to_int(3 + 1.5 * log(count)) if bit & _GREEDY and turn else 1, bit & _SCATTERED
            )
        else:
            seeds[k] = 0
    if bit & _GREEDY and layout.dimensions > 2:
        _settle(draft)
    breadth = 1.0 if style == PLAIN_STYLE else log_uniform(draft, 0.5 / count, 1.0)
    for k in range(count):
        if bit & _SCATTERED:
            mark_eligible(draft, layout.members[k], sites.weights)
            gather_neighbours(draft, to_int(seeds[k]), log_uniform(draft, 0.3 * sites.size / count, 0.8 * sites.size))
        else:
            _gather_owned(draft, k)
        weight = extent_of_members(draft, draft.extent) / layout.n
        if bit & _BROAD or weight < 1e-200:
            extent_around(draft, to_int(seeds[k]), breadth, draft.extent)
            weight = 1 / count
        write_extent(draft, draft.extent, k, weight)
