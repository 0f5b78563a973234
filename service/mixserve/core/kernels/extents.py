"""What starts are made of. An *extent* is a centre and a covariance: all that the search knows of any family."""

import numpy as np

from mixserve.core.jit.declare import BLOCK, LANES, Doubles, Longs, Struct, call, kernel, struct
from mixserve.core.jit.elementary import INF, exp, log
from mixserve.core.jit.vector import load, load_block, maximum, splat, splat_block, sqrt, store, to_int, total, where
from mixserve.core.kernels.covariance import read_covariance, write_covariance
from mixserve.core.kernels.linear import copy, dot
from mixserve.core.kernels.sites import OFF_ATOMS, ON_ATOM, Sites, radius_holding
from mixserve.core.kernels.structs import CENTRE, FIXED, SPREAD, Layout, Member


@struct
class Draft(Struct):
    """A start in the making."""

    layout: Layout
    sites: Sites
    state: Longs
    """Of the random numbers."""
    theta: Doubles
    keeps_start: int
    """Whether the caller's start is held, as fixed coordinates always are."""
    coordinates: Doubles
    """One of the views."""
    chances: Doubles
    members: Doubles
    distances: Doubles
    nearest: Doubles
    owners: Doubles
    extent: Doubles
    other: Doubles
    spare: Doubles


@kernel
def uniform(draft: Draft) -> float:
    """SplitMix64."""
    bits = np.uint64(draft.state[0]) + np.uint64(0x9E3779B97F4A7C15)
    draft.state[0] = bits
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@kernel
def log_uniform(draft: Draft, low: float, high: float) -> float:
    result: float = low * exp(uniform(draft) * log(maximum(high / low, 1.0)))
    return result


@kernel
def draw_site(draft: Draft, chances: Doubles) -> int:
    """In proportion to `chances`; evenly if they are all 0."""
    sums = splat_block(0.0)
    for i in range(0, draft.sites.padded, BLOCK):
        sums += load_block(chances, i)
    left, at = uniform(draft) * total(sums), 0
    if not left > 0:
        anywhere: int = to_int(uniform(draft) * draft.sites.size)
        return anywhere
    while at + BLOCK < draft.sites.size and total(load_block(chances, at)) < left:
        left -= total(load_block(chances, at))
        at += BLOCK
    while at + 1 < draft.sites.size and chances[at] < left:
        left -= chances[at]
        at += 1
    return at


@kernel
def mark_eligible(draft: Draft, member: Member, weights: Doubles) -> None:
    """`chances` become the weights of the sites that the member can explain."""
    sites, barred = draft.sites, OFF_ATOMS if member.discrete else ON_ATOM
    for i in range(0, sites.padded, LANES):
        x = load(sites.values, i)
        eligible = (load(sites.sides, i) != barred) & (x >= member.low) & (x <= member.high)
        store(draft.chances, i, where(eligible, load(weights, i), 0.0))


@kernel
def measure_from_point(draft: Draft, point: Doubles, step: int) -> None:
    """`distances` become the squared distances from it, in the draft's view; infinite where `chances` are 0."""
    padded = draft.sites.padded
    for i in range(0, padded, BLOCK):
        squares = splat_block(0.0)
        for j in range(draft.layout.dimensions):
            offset = load_block(draft.coordinates, j * padded + i) - point[j * step]
            squares += offset * offset
        store(draft.distances, i, where(load_block(draft.chances, i) > 0, squares, INF))


@kernel
def measure_from(draft: Draft, site: int) -> None:
    measure_from_point(draft, draft.coordinates + site, draft.sites.padded)


@kernel
def gather_neighbours(draft: Draft, site: int, count: float) -> None:
    """`members` become the weights of about that many eligible sites, the nearest to this one."""
    measure_from(draft, site)
    radius = radius_holding(draft.distances, draft.sites.padded, count)
    for i in range(0, draft.sites.padded, LANES):
        store(draft.members, i, where(load(draft.distances, i) <= radius, load(draft.sites.weights, i), 0.0))


@kernel
def extent_size(layout: Layout) -> int:
    return layout.stride - 1 if layout.dimensions > 1 else 2


@kernel
def extent_of_members(draft: Draft, extent: Doubles) -> float:
    """Returns their total weight. Few members say little of correlations, so these are then damped."""
    layout, padded, members, d = draft.layout, draft.sites.padded, draft.members, draft.layout.dimensions
    masses, rows = splat(0.0), splat(0.0)
    for p in range(0, padded, LANES):
        masses += load(members, p)
        rows += where(load(members, p) > 0, 1.0, 0.0)
    mass, at = maximum(total(masses), 1e-300), d
    damping = 1.0 if total(rows) > 3 * d + 2 else total(rows) / (total(rows) + d)
    for i in range(d):
        column = draft.sites.values + i * padded
        extent[i] = dot(members, column, padded) / mass
        for j in range(i if layout.diagonal else 0, i + 1):
            other, products = draft.sites.values + j * padded, splat_block(0.0)
            for p in range(0, padded, BLOCK):
                products += (
                    load_block(members, p) * (load_block(column, p) - extent[i]) * (load_block(other, p) - extent[j])
                )
            extent[at] = total(products) / mass * (damping if j < i else 1.0)
            at += 1
        if not extent[at - 1] > 1e-28 * extent[i] * extent[i]:
            extent[at - 1] = 0.01 * layout.covariance[i * (i + 3) // 2]
    result: float = mass
    return result


@kernel
def extent_around(draft: Draft, site: int, scale: float, extent: Doubles) -> None:
    """The data's own covariance, scaled, about a site."""
    layout, d = draft.layout, draft.layout.dimensions
    for i in range(d):
        extent[i] = draft.sites.values[i * draft.sites.padded + site]
    for at in range(extent_size(layout) - d):
        extent[d + at] = scale * layout.covariance[at * (at + 3) // 2 if layout.diagonal else at]


@kernel
def read_extent(draft: Draft, k: int, extent: Doubles) -> None:
    layout, own = draft.layout, draft.theta + (k * draft.layout.stride + 1)
    if layout.dimensions > 1:
        copy(own, extent, layout.dimensions)
        read_covariance(layout, own, extent + layout.dimensions, draft.spare)
    else:
        call(layout.members[k].describe, own, draft.spare)
        extent[0], extent[1] = draft.spare[CENTRE], maximum(draft.spare[SPREAD] * draft.spare[SPREAD], 1e-300)


@kernel
def hold_given(draft: Draft, first: int, count: int) -> None:
    layout = draft.layout
    for at in range(first, first + count):
        if layout.leader[at] == FIXED or (draft.keeps_start and layout.given[at] == layout.given[at]):
            draft.theta[at] = layout.given[at]


@kernel
def write_extent(draft: Draft, extent: Doubles, k: int, weight: float) -> None:
    layout, at, d = draft.layout, k * draft.layout.stride, draft.layout.dimensions
    own = draft.theta + (at + 1)
    draft.theta[at] = log(weight)
    if d > 1:
        copy(extent, own, d)
        copy(extent + d, draft.spare, layout.stride - 1 - d)
        write_covariance(layout, draft.spare, own)
    else:
        for j in range(layout.stride - 1):
            own[j] = INF - INF
        hold_given(draft, at, layout.stride)
        call(layout.members[k].start, extent[0], sqrt(extent[1]), own)
    hold_given(draft, at, layout.stride)
