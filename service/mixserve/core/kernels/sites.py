"""*Sites* are the places where observations lie, one for each row of the searched shards. Starts are made from them."""

from mixserve.core.jit.declare import BLOCK, LANES, Doubles, Struct, kernel, long_kernel, placing, struct
from mixserve.core.jit.elementary import INF, log
from mixserve.core.jit.vector import (
    allocate,
    clip,
    load,
    load_block,
    longs_in,
    minimum,
    release,
    splat_block,
    sqrt,
    store,
    to_int,
    total,
    where,
)
from mixserve.core.kernels.linear import copy, fill
from mixserve.core.kernels.moments import locate_cells
from mixserve.core.kernels.structs import ATOMS, CELLS, Shard

TILED_FROM = 8 * BLOCK
"""From this many rows on, a sample is ordered so that each block is compact."""
OFF_ATOMS, SHARED, ON_ATOM = range(3)
"""Whether continuous components, both kinds, or discrete ones can explain a site."""
SIDES_ROW, VALUES_ROW = 1, 7
"""Of the table that holds the sites. Its first row holds the struct, and after d rows of values come the views."""


@struct
class Sites(Struct):
    size: int
    padded: int
    """The length of each array, in whole blocks. The padding has weight 0."""
    sides: Doubles
    weights: Doubles
    cumulative: Doubles
    """The sum of the weights up to and with each site."""
    evidence: Doubles
    """Weights that favour the rare: a row of a sample counts once, however many it stands for."""
    log_widths: Doubles
    crowding: Doubles
    """The log of a nearest-neighbour density estimate, up to a constant."""
    values: Doubles
    views: Doubles
    """Two sets of d columns to measure distance in: standardised; and whitened or, in one dimension, ranked."""


_as_sites = placing(Sites)


@kernel
def radius_holding(distances: Doubles, padded: int, count: float) -> float:
    low, high = 1e-12, 1e6
    for _ in range(10):
        radius, inside = sqrt(low * high), splat_block(0.0)
        for i in range(0, padded, BLOCK):
            inside += where(load_block(distances, i) <= radius, 1.0, 0.0)
        low, high = (radius, high) if total(inside) < count else (low, radius)
    return high


@kernel
def _measure_line(sites: Sites) -> None:
    for site in range(sites.size):
        first, last = site - 4 if site > 4 else 0, site + 4 if site + 4 < sites.size else sites.size - 1
        sites.crowding[site] = (sites.cumulative[last] - sites.cumulative[first]) / (
            sites.values[last] - sites.values[first]
        )
    for i in range(0, sites.padded, LANES):
        store(sites.crowding, i, log(load(sites.crowding, i)))


@kernel
def _measure_space(sites: Sites, d: int) -> None:
    """From each site's tenth neighbour in its own block and the next ones, which lie near it in a tiled sample."""
    reach = sites.padded if sites.padded <= TILED_FROM else 3 * BLOCK
    distances = allocate(reach)
    for site in range(sites.size):
        first = to_int(clip(site - site % BLOCK - BLOCK, 0.0, sites.padded - reach))
        for i in range(0, reach, BLOCK):
            squares = where(load_block(sites.weights, first + i) > 0, 0.0, INF)
            for j in range(d):
                offset = load_block(sites.views, j * sites.padded + first + i) - sites.views[j * sites.padded + site]
                squares += offset * offset
            store(distances, i, squares)
        sites.crowding[site] = log(sites.weights[site]) - 0.5 * d * log(radius_holding(distances, reach, 10.0))
    release(distances)


@kernel
def _rank_line(sites: Sites, shards: Shard, count: int) -> None:
    """The second view: the share of the weight below each site, with about unit variance. Each shard is in order."""
    memory = allocate(count)
    taken, below, unit = longs_in(memory), 0.0, 3.5 / sites.cumulative[sites.size - 1]
    for _ in range(sites.size):
        lowest, owner, first = -1, 0, 0
        for s in range(count):
            if taken[s] < shards[s].size and (lowest < 0 or sites.values[first + taken[s]] < sites.values[lowest]):
                lowest, owner = first + taken[s], s
            first += shards[s].size
        taken[owner] += 1
        below += sites.weights[lowest]
        sites.views[sites.padded + lowest] = (below - sites.weights[lowest] / 2) * unit
    release(memory)


@kernel
def _add_shard(sites: Sites, shard: Shard, evidence: Shard, is_drawn: int, d: int, spread: float) -> None:
    first = sites.size
    if shard.kind == CELLS:
        locate_cells(shard, sites.values + first, sites.crowding)
    for j in range(0 if shard.kind == CELLS else d):
        copy(shard.values + j * shard.column_step, sites.values + (j * sites.padded + first), shard.size)
    fill(sites.sides + first, shard.size, ON_ATOM if shard.kind == ATOMS else OFF_ATOMS)
    for i in range(shard.size):
        site = first + i
        sites.weights[site] = shard.weights[i] if shard.weighted else 1.0
        sites.cumulative[site] = sites.weights[site] + (sites.cumulative[site - 1] if site else 0.0)
        sites.evidence[site] = evidence.weights[i] if is_drawn and evidence.weighted else 1.0
        if shard.kind == CELLS:
            sites.log_widths[site] = log(minimum(shard.values[2 * shard.column_step + i], spread))
    sites.size += shard.size


@long_kernel
def lay_out_sites(
    table: Doubles,
    padded: int,
    shards: Shard,
    evidence: Shard,
    count: int,
    is_drawn: int,
    d: int,
    mean: Doubles,
    covariance: Doubles,
) -> Sites:
    """In a zeroed table, all but the SHARED sides and the whitened view. A missing cell counts as the mean."""
    sites = _as_sites(table)
    sites.padded, sites.sides, sites.values = padded, table + SIDES_ROW * padded, table + VALUES_ROW * padded
    sites.weights = sites.sides + padded
    sites.cumulative = sites.weights + padded
    sites.evidence = sites.cumulative + padded
    sites.log_widths = sites.evidence + padded
    sites.crowding = sites.log_widths + padded
    sites.views = sites.values + d * padded
    for s in range(count):
        _add_shard(sites, shards[s], evidence[s], is_drawn, d, sqrt(covariance[0]))
    for j in range(d):
        column, standard, spread = sites.values + j * padded, sites.views + j * padded, sqrt(covariance[j * (d + 1)])
        for i in range(sites.size):
            column[i] = column[i] if column[i] == column[i] else mean[j]
            standard[i] = (column[i] - mean[j]) / spread
    if d == 1:
        _rank_line(sites, shards, count)
        _measure_line(sites)
    else:
        _measure_space(sites, d)
    return sites
