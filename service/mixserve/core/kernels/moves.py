"""Starts from a known optimum: take a component from where it does least, and try it elsewhere.

A *profile* is that optimum's theta; then each component's loss if deleted, and its misfit; then each site's log
density.
"""

from mixserve.core.jit.declare import Doubles, kernel
from mixserve.core.jit.elementary import INF, exp, log
from mixserve.core.jit.vector import absolute, maximum, minimum, sqrt, to_int
from mixserve.core.kernels.extents import (
    Draft,
    draw_site,
    extent_of_members,
    extent_size,
    gather_neighbours,
    log_uniform,
    mark_eligible,
    read_extent,
    uniform,
    write_extent,
)
from mixserve.core.kernels.linear import cholesky, copy, dot, fill, solve_lower, symmetric_times
from mixserve.core.kernels.steps import measure
from mixserve.core.kernels.structs import DESCRIPTION_SIZE


@kernel
def _weight(draft: Draft, k: int) -> float:
    weight: float = exp(draft.theta[k * draft.layout.stride])
    return weight


@kernel
def _tournament(draft: Draft, scores: Doubles, sign: float, barred: int) -> int:
    """The movable component of highest signed score among a few drawn at random: sometimes one, sometimes most."""
    layout, best = draft.layout, -1
    rounds = to_int(log_uniform(draft, 1.0, 2.0 * layout.count))
    for _ in range(50 * layout.count):
        k = to_int(uniform(draft) * layout.count)
        if k != barred and layout.members[k].movable:
            best = k if best < 0 or sign * scores[k] > sign * scores[best] else best
            rounds -= 1
        if rounds == 0:
            break
    return best


@kernel
def _factorize(draft: Draft, extent: Doubles, vector: Doubles) -> float:
    """Whiten the vector by the extent's covariance, and return the log of that covariance's volume."""
    layout, d, log_volume = draft.layout, draft.layout.dimensions, 0.0
    copy(extent + d, draft.spare, extent_size(layout) - d)
    if not layout.diagonal:
        cholesky(draft.spare, d)
        solve_lower(draft.spare, vector, d)
    for i in range(d):
        spread = sqrt(draft.spare[i]) if layout.diagonal else draft.spare[i * (i + 3) // 2]
        vector[i] /= spread if layout.diagonal else 1.0
        log_volume += log(spread)
    return log_volume


@kernel
def _length(draft: Draft, extent: Doubles, vector: Doubles) -> float:
    """Squared, in the extent's metric. It spoils the vector."""
    _factorize(draft, extent, vector)
    squares = 0.0
    for i in range(draft.layout.dimensions):
        squares += vector[i] * vector[i]
    return squares


@kernel
def _split(draft: Draft, first: int, second: int, weight: float) -> None:
    """Share `draft.extent` between two components: side by side, or as a core and a halo."""
    layout, d, extent, other = draft.layout, draft.layout.dimensions, draft.extent, draft.other
    size, share = extent_size(layout), 0.5 if uniform(draft) < 0.6 else 0.1 + 0.8 * uniform(draft)
    axis, scratch = other + size, other + (size + d)
    if uniform(draft) < 0.5:
        first, second = second, first
    copy(extent, other, size)
    if uniform(draft) < 0.15:
        narrowing = log_uniform(draft, 0.02, 0.5)
        for at in range(d, size):
            extent[at], other[at] = narrowing * extent[at], 1.5 * other[at]
    else:
        for i in range(d):
            axis[i] = sqrt(layout.covariance[i * (i + 3) // 2]) * (uniform(draft) + uniform(draft) - 1)
        for _ in range(1 + to_int(uniform(draft) * 4)):  # power iterations, towards the longest axis
            for i in range(d):
                scratch[i] = axis[i] / layout.covariance[i * (i + 3) // 2]
                axis[i] = extent[d + i] * scratch[i]
            if not layout.diagonal:
                symmetric_times(extent + d, scratch, axis, d)
            copy(axis, scratch, d)
            length = sqrt(_length(draft, extent, scratch)) / 0.8
            for i in range(d):
                axis[i] /= length
        at = d
        for i in range(d):  # the pair keeps the extent's mean and covariance
            extent[i] += axis[i] * sqrt((1 - share) / share)
            other[i] -= axis[i] * sqrt(share / (1 - share))
            for j in range(i if layout.diagonal else 0, i + 1):
                extent[at] = other[at] = extent[at] - axis[i] * axis[j]
                at += 1
    write_extent(draft, extent, first, share * weight)
    write_extent(draft, other, second, (1 - share) * weight)


@kernel
def _neighbour(draft: Draft, k: int, distances: Doubles) -> int:
    """A component that is likely to lie near k, or -1."""
    d, offset = draft.layout.dimensions, draft.other
    read_extent(draft, k, draft.extent)
    for other in range(draft.layout.count):
        if d == 1:
            read_extent(draft, other, offset)
        for i in range(d):
            offset[i] = (offset[i] if d == 1 else draft.theta[other * draft.layout.stride + 1 + i]) - draft.extent[i]
        distances[other] = _length(draft, draft.extent, offset) * log_uniform(draft, 1.0, 8.0)
    nearest = -1
    for other in range(draft.layout.count):
        if (
            other != k
            and draft.layout.members[other].movable
            and (nearest < 0 or distances[other] < distances[nearest])
        ):
            nearest = other
    return nearest


@kernel
def _merge(draft: Draft, first: int, second: int) -> float:
    """`draft.extent` becomes that of the pair. Returns their weight."""
    d, extent, other = draft.layout.dimensions, draft.extent, draft.other
    read_extent(draft, first, extent)
    read_extent(draft, second, other)
    weight, at = _weight(draft, first) + _weight(draft, second), d
    share = _weight(draft, second) / weight
    for i in range(d):
        for j in range(i if draft.layout.diagonal else 0, i + 1):
            extent[at] += share * (
                other[at] - extent[at] + (1 - share) * (other[i] - extent[i]) * (other[j] - extent[j])
            )
            at += 1
    for i in range(d):
        extent[i] += share * (other[i] - extent[i])
    return weight


@kernel
def _excess(observed: float, log_expected: float) -> float:
    """The log-likelihood ratio of a Poisson count that exceeds its expectation."""
    log_ratio = maximum(log(observed) - log_expected, 0.0)
    excess: float = observed * (log_ratio - 1 + exp(-log_ratio))
    return excess


@kernel
def _unexplained_site(draft: Draft, log_density: Doubles, by_crowding: int) -> int:
    """Of a few sites or of many, the one where the model's density is lowest, or falls shortest of the data's."""
    sites, site = draft.sites, draw_site(draft, draft.chances)
    step = to_int(log_uniform(draft, 2.0 if by_crowding else 5.0, 4.0 * sites.size))
    rival = to_int(uniform(draft) * step)
    while rival < sites.size:
        lead = (
            log_density[site]
            - log_density[rival]
            + (sites.crowding[rival] - sites.crowding[site] if by_crowding else 0.0)
        )
        site = rival if lead > 0 and draft.chances[rival] > 0 else site
        rival += step
    return site


@kernel
def _scan_line(draft: Draft, log_density: Doubles) -> None:
    """`members` become a run of sorted sites that holds more than the model expects."""
    sites, x, best, best_first, best_last = draft.sites, draft.sites.values, -1.0, 0, draft.sites.size - 1
    centre = 0
    for attempt in range(to_int(log_uniform(draft, 2.0, 60.0))):
        if attempt % 4 == 0:
            centre = _unexplained_site(draft, log_density, True)
        length = to_int(minimum(log_uniform(draft, 2.0, 0.5 * sites.size), sites.size - 1))
        first = to_int(minimum(maximum(centre - 0.5 * length, 0.0), sites.size - 1 - length))
        middle, last = first + length // 2, first + length
        if draft.chances[first] > 0 and draft.chances[last] > 0 and x[last] > x[first]:
            height = maximum(log_density[middle], minimum(log_density[first], log_density[last]))
            log_expected = height + log(draft.layout.n * (x[last] - x[first]) * (length + 2) / length)
            excess = _excess(sites.cumulative[last] - sites.cumulative[first] + sites.weights[first], log_expected)
            if excess > best:
                best, best_first, best_last = excess, first, last
    for i in range(sites.padded):
        draft.members[i] = sites.weights[i] if best_first <= i <= best_last and draft.chances[i] > 0 else 0.0


@kernel
def _scan_space(draft: Draft, log_density: Doubles) -> None:
    """`members` become a neighbourhood that the model explains poorly."""
    sites, layout, d = draft.sites, draft.layout, draft.layout.dimensions
    best, best_site, best_count = -1.0, 0, 0.0
    crowds = uniform(draft) * d < 1.3 and d > 1  # in many dimensions the estimate is all noise
    for _ in range(to_int(log_uniform(draft, 1.0, 8.0))):
        site = _unexplained_site(draft, log_density, crowds)
        count = log_uniform(draft, (1.0 if d == 1 else 2.0 * d + 4), 1.5 * sites.size / layout.count)
        gather_neighbours(draft, site, count)
        mass = extent_of_members(draft, draft.extent)
        log_volume = _factorize(draft, draft.extent, draft.other) + 1.2 * d
        excess = _excess(mass, dot(draft.members, log_density, sites.padded) / mass + log_volume + log(layout.n))
        if excess > best:
            best, best_site, best_count = excess, site, count
    gather_neighbours(draft, best_site, best_count)


@kernel
def _insert(draft: Draft, k: int, log_density: Doubles) -> None:
    mark_eligible(draft, draft.layout.members[k], draft.sites.evidence)
    if draft.layout.dimensions == 1 and uniform(draft) < 0.7:
        _scan_line(draft, log_density)
    else:
        _scan_space(draft, log_density)
    mass = extent_of_members(draft, draft.extent)
    write_extent(draft, draft.extent, k, 0.7 * mass / draft.layout.n)


@kernel
def _exchange(draft: Draft, first: int, second: int) -> None:
    first_weight, second_weight = _weight(draft, first), _weight(draft, second)
    read_extent(draft, first, draft.extent)
    read_extent(draft, second, draft.other)
    write_extent(draft, draft.extent, second, first_weight)
    write_extent(draft, draft.other, first, second_weight)


@kernel
def _shake(draft: Draft, k: int) -> None:
    """Widen a component and nudge it, so that points which it had captured for good can leave."""
    layout, d, widening = draft.layout, draft.layout.dimensions, log_uniform(draft, 1.2, 4.0)
    read_extent(draft, k, draft.extent)
    at = d
    for i in range(d):
        for j in range(i if layout.diagonal else 0, i + 1):
            draft.extent[at] *= widening * (1.0 if i == j else 0.9)
            at += 1
        draft.extent[i] += 0.5 * sqrt(draft.extent[at - 1] / d) * (2 * uniform(draft) - 1)
    write_extent(draft, draft.extent, k, _weight(draft, k))


@kernel
def _unmatched(draft: Draft, theta: Doubles, rival: Doubles, kind: int) -> int:
    """A random component of theta, of that kind if it is not -1, that has no like in the rival; or -1."""
    layout, stride, units, chosen, seen = draft.layout, draft.layout.stride, draft.other, -1, 0
    for k in range(layout.count):
        if not layout.members[k].movable or (kind >= 0 and layout.members[k].kind != kind):
            continue
        fill(units, stride, 1.0)
        measure(layout, theta, k, units, draft.spare, draft.spare + DESCRIPTION_SIZE)
        nearest = INF
        for other in range(layout.count):
            distance = 0.0 if layout.members[other].kind == layout.members[k].kind else INF
            for j in range(1, stride):
                distance = maximum(distance, absolute(theta[k * stride + j] - rival[other * stride + j]) / units[j])
            nearest = minimum(nearest, distance)
        seen += nearest > 0.5
        chosen = k if nearest > 0.5 and uniform(draft) * seen < 1 else chosen
    return chosen


@kernel
def draft_move(draft: Draft, profile: Doubles, vacancy: int, donor: Doubles) -> None:
    """`vacancy` is an empty component that must be placed, or -1. `donor` is another optimum, or the parent."""
    layout, sites, count = draft.layout, draft.sites, draft.layout.count
    losses, misfits, log_density = (
        profile + layout.size,
        profile + (layout.size + count),
        profile + (layout.size + 2 * count),
    )
    copy(profile, draft.theta, layout.size)
    draft.coordinates = sites.views + (layout.dimensions * sites.padded if uniform(draft) < 0.5 else 0)
    moved, roll = vacancy if vacancy >= 0 else _tournament(draft, losses, -1.0, -1), uniform(draft)
    if moved < 0:
        return
    gift = _unmatched(draft, donor, profile, layout.members[moved].kind) if donor[0] != profile[0] else -1
    if gift >= 0 and uniform(draft) < 0.5:
        spare = _unmatched(draft, profile, donor, layout.members[moved].kind)
        moved = spare if spare >= 0 else moved
    roll = 1.0 if gift >= 0 else roll
    neighbour = _neighbour(draft, moved, draft.owners) if vacancy < 0 else -1
    if neighbour >= 0:
        stranger = _tournament(draft, misfits, 0.0, moved)
        if layout.members[stranger].kind != layout.members[moved].kind and uniform(draft) < 0.4 and gift < 0:
            _exchange(draft, moved, stranger)
            return
        if roll < 0.15:
            _split(draft, moved, neighbour, _merge(draft, moved, neighbour))
            return
        if roll < 0.25:
            for k in range(count):
                if k != neighbour and (k == moved or uniform(draft) * count < 2):
                    _shake(draft, k)
            _shake(draft, neighbour)
            return
        if layout.members[neighbour].discrete == layout.members[moved].discrete and uniform(draft) < 0.7:
            write_extent(draft, draft.extent, neighbour, _merge(draft, moved, neighbour))
    crowded = _tournament(draft, misfits, 1.0, moved)
    if gift >= 0:
        copy(donor + gift * layout.stride, draft.theta + moved * layout.stride, layout.stride)
    elif crowded >= 0 and uniform(draft) < 0.5:
        read_extent(draft, crowded, draft.extent)
        _split(draft, moved, crowded, _weight(draft, crowded))
    else:
        _insert(draft, moved, log_density)
