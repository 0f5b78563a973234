"""Starts from a known optimum: take a component from where it does least, and try it elsewhere."""

from mixserve.core import policy
from mixserve.core.compile.declare import Doubles, kernel
from mixserve.core.compile.elementary import INF
from mixserve.core.compile.linear import accumulate, copy, inner
from mixserve.core.compile.vector import maximum, minimum, sqrt, to_int
from mixserve.core.search.diagnosis import Diagnosis
from mixserve.core.search.excess import choose_excess, measure_bulge
from mixserve.core.search.slabs import move_to_slab
from mixserve.core.search.start import Start


@kernel
def _tournament(start: Start, scores: Doubles, sign: float, barred: int) -> int:
    """The movable component of highest signed score among a few drawn at random: sometimes one, sometimes most."""
    mixture, best = start.mixture, -1
    rounds = to_int(start.log_uniform(1.0, 2.0 * mixture.count))
    for _ in range(50 * mixture.count):
        k = start.draw_below(mixture.count)
        if k != barred and mixture.components[k].is_movable:
            best, rounds = k if best < 0 or sign * scores[k] > sign * scores[best] else best, rounds - 1
        if rounds == 0:
            break
    return best


@kernel
def _squared_length(start: Start, vector: Doubles) -> float:
    """In the metric of `moments`. It spoils the vector."""
    start.whiten(start.moments, vector)
    return inner(vector, vector, start.points.dimensions)


@kernel
def _neighbour(start: Start, k: int) -> int:
    """A movable component that is likely to lie near k, or -1."""
    d, nearest, least = start.points.dimensions, -1, INF
    start.read_moments(k, start.moments)
    for other in range(start.mixture.count):
        if other != k and start.mixture.components[other].is_movable:
            start.read_moments(other, start.other_moments)
            accumulate(start.other_moments, -1.0, start.moments, d)
            distance = _squared_length(start, start.other_moments) * start.log_uniform(1.0, policy.NEIGHBOUR_NOISE)
            if nearest < 0 or distance < least:
                nearest, least = other, distance
    return nearest


@kernel
def _unlike(start: Start, theta: Doubles, rival: Doubles, kind: int) -> int:
    """A random component of theta, of that kind, that has no like in the rival; or -1."""
    mixture, chosen, seen = start.mixture, -1, 0
    for k in range(mixture.count):
        own, nearest = mixture.components[k], INF
        if own.is_movable and own.kind == kind:
            own.measure(theta + own.at, start.units + own.at)
            for other in range(mixture.count):
                if mixture.components[other].kind == kind:
                    nearest = minimum(nearest, mixture.distance(k, theta, other, rival, start.units))
            seen += nearest > policy.UNLIKE
            chosen = k if nearest > policy.UNLIKE and start.uniform() * seen < 1 else chosen
    return chosen


@kernel
def _merge(start: Start, first: int, second: int) -> float:
    """`moments` become those of the pair. Returns their weight."""
    d, moments, other, triangle = start.points.dimensions, start.moments, start.other_moments, start.triangle
    start.read_moments(first, moments)
    start.read_moments(second, other)
    weight = start.weight(first) + start.weight(second)
    share = start.weight(second) / weight
    accumulate(other, -1.0, moments, start.moments_size)
    accumulate(moments, share, other, start.moments_size)
    for i in range(d):
        for j in range(triangle.first(i), i + 1):
            moments[d + triangle.row(i) + j] += share * (1 - share) * other[i] * other[j]
    return weight


@kernel
def _find_long_axis(start: Start) -> None:
    """By a few power iterations on standardised columns, from a random direction."""
    d, axis, vector, variances = start.points.dimensions, start.axis, start.vector, start.mixture.data.variances
    for i in range(d):
        axis[i] = sqrt(variances[i]) * (start.uniform() + start.uniform() - 1)
    for _ in range(1 + start.draw_below(policy.POWER_STEPS)):
        for i in range(d):
            vector[i] = axis[i] / variances[i]
        start.triangle.times(start.moments + d, vector, axis, d)
        copy(axis, vector, d)
        length = sqrt(_squared_length(start, vector)) / policy.SPLIT_DISTANCE
        for i in range(d):
            axis[i] /= length


@kernel
def _divide(start: Start, first: int, second: int, weight: float, has_axis: bool) -> None:
    """Share `moments` between two components: as a core and a halo, or side by side with the same moments."""
    d, moments, other, axis, triangle = (
        start.points.dimensions,
        start.moments,
        start.other_moments,
        start.axis,
        start.triangle,
    )
    is_even = has_axis or start.uniform() < policy.EVEN_SPLIT_SHARE
    share = 0.5 if is_even else policy.LEAST_SPLIT + (1 - 2 * policy.LEAST_SPLIT) * start.uniform()
    if start.uniform() < 0.5:
        first, second = second, first
    copy(moments, other, start.moments_size)
    if not has_axis and start.uniform() < policy.HALO_SHARE:
        core = start.log_uniform(policy.CORE_LEAST, policy.CORE_MOST)
        for at in range(d, start.moments_size):
            moments[at], other[at] = core * moments[at], policy.HALO * other[at]
    else:
        if not has_axis:
            _find_long_axis(start)
        accumulate(moments, sqrt((1 - share) / share), axis, d)
        accumulate(other, -sqrt(share / (1 - share)), axis, d)
        for i in range(d):
            for j in range(triangle.first(i), i + 1):
                at = d + triangle.row(i) + j
                moments[at] = other[at] = moments[at] - axis[i] * axis[j]
    start.put(first, moments, share * weight)
    start.put(second, other, (1 - share) * weight)


@kernel
def _widen(start: Start, k: int) -> None:
    d, moments, triangle = start.points.dimensions, start.moments, start.triangle
    widening = start.log_uniform(policy.SHAKE_LEAST, policy.SHAKE_MOST)
    start.read_moments(k, moments)
    for i in range(d):
        row = moments + (d + triangle.row(i))
        for j in range(triangle.first(i), i + 1):
            row[j] *= widening * (1.0 if i == j else policy.SHAKE_CORRELATIONS)
        moments[i] += policy.SHAKE_NUDGE * sqrt(row[i] / d) * (2 * start.uniform() - 1)
    start.put(k, moments, start.weight(k))


@kernel
def _hand_over(start: Start, leaving: int, neighbour: int) -> None:
    components = start.mixture.components
    is_alike = neighbour >= 0 and components[neighbour].is_discrete == components[leaving].is_discrete
    if is_alike and start.uniform() < policy.HAND_OVER_SHARE:
        start.put(neighbour, start.moments, _merge(start, leaving, neighbour))


@kernel
def borrow(start: Start, parent: Diagnosis, k: int, donor: Doubles) -> bool:
    """Replace a component by one that only the donor has, if there is such."""
    components = start.mixture.components
    gift = _unlike(start, donor, parent.theta, components[k].kind)
    if gift < 0:
        return False
    surplus = _unlike(start, parent.theta, donor, components[k].kind) if start.uniform() < 0.5 else -1
    k = surplus if surplus >= 0 else k
    _hand_over(start, k, _neighbour(start, k))
    start.theta[k] = donor[gift]
    copy(donor + components[gift].at, start.theta + components[k].at, components[k].size)
    return True


@kernel
def exchange(start: Start, parent: Diagnosis, k: int) -> bool:
    """Let two families trade clusters, if a random other component is of another kind."""
    other = _tournament(start, parent.misfits, 0.0, k)
    if other < 0 or start.mixture.components[other].kind == start.mixture.components[k].kind:
        return False
    weight, other_weight = start.weight(k), start.weight(other)
    start.read_moments(k, start.moments)
    start.read_moments(other, start.other_moments)
    start.put(other, start.moments, weight)
    start.put(k, start.other_moments, other_weight)
    return True


@kernel
def remix(start: Start, k: int, neighbour: int) -> None:
    """Merge two neighbours, and part them anew."""
    _divide(start, k, neighbour, _merge(start, k, neighbour), False)


@kernel
def shake(start: Start, k: int, neighbour: int) -> None:
    """Widen and nudge a few components, so that points which they had captured for good can leave."""
    for other in range(start.mixture.count):
        is_drawn = (other == k) | (other == neighbour) or start.uniform() * start.mixture.count < policy.SHAKEN_OTHERS
        if is_drawn and start.mixture.components[other].is_movable:
            _widen(start, other)


@kernel
def split(start: Start, parent: Diagnosis, k: int) -> bool:
    """Use component k to divide one that fits badly, if there is another."""
    crowded = _tournament(start, parent.misfits, 1.0, k)
    if crowded >= 0:
        start.read_moments(crowded, start.moments)
        _divide(start, k, crowded, start.weight(crowded), False)
    return crowded >= 0


@kernel
def split_bulge(start: Start, parent: Diagnosis, k: int) -> bool:
    """Use component k to divide the one whose rows most exceed a shared covariance, along that axis."""
    mixture, points, crowded, most = start.mixture, start.points, -1, -INF
    own = mixture.components[k]
    if own.can_shrink or own.is_flat or not start.triangle.is_dense or points.dimensions < policy.BULGE_FROM:
        return False
    for other in range(mixture.count):
        if other != k and mixture.components[other].is_movable and parent.masses[other] > policy.ISLAND_ROWS:
            excess = measure_bulge(start, parent, other)
            crowded, most = other if excess > most else crowded, maximum(excess, most)
    if crowded >= 0:
        measure_bulge(start, parent, crowded)
        copy(start.axis, start.vector, points.dimensions)
        length = sqrt(_squared_length(start, start.vector)) / policy.SPLIT_DISTANCE
        for i in range(points.dimensions):
            start.axis[i] /= length
        _divide(start, k, crowded, start.weight(crowded), True)
    return crowded >= 0


@kernel
def relocate(start: Start, parent: Diagnosis, k: int) -> None:
    """Put component k where the data most exceed the model."""
    choose_excess(start, k, parent.log_density)
    mass = start.take_moments()
    start.put(k, start.moments, policy.RELOCATED_WEIGHT * mass / start.mixture.data.n)


@kernel
def move(start: Start, parent: Diagnosis, vacancy: int, donor: Doubles, has_donor: bool) -> None:
    """`vacancy` is an empty component that must be placed, or -1."""
    copy(parent.theta, start.theta, start.mixture.size)
    start.view_in_use = start.points.evened if start.uniform() < 0.5 else start.points.standardized
    k = vacancy if vacancy >= 0 else _tournament(start, parent.losses, -1.0, -1)
    if k < 0 or (has_donor and borrow(start, parent, k, donor)):
        return
    if vacancy < 0 and start.uniform() < policy.EXCHANGE_SHARE and exchange(start, parent, k):
        return
    neighbour = _neighbour(start, k) if vacancy < 0 else -1
    if start.mixture.components[k].is_flat and start.uniform() < policy.SLAB_SHARE:
        _hand_over(start, k, neighbour)
        move_to_slab(start, parent, k)
    elif neighbour >= 0 and start.uniform() < policy.REMIX_SHARE:
        remix(start, k, neighbour)
    elif neighbour >= 0 and start.uniform() < policy.SHAKE_SHARE:
        shake(start, k, neighbour)
    else:
        _hand_over(start, k, neighbour)
        if start.turn % policy.BULGE_EVERY == 0 and split_bulge(start, parent, k):
            return
        if not (start.uniform() < policy.SPLIT_SHARE and split(start, parent, k)):
            relocate(start, parent, k)
