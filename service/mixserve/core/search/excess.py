"""Finds points that lie thicker than a model expects."""

from mixserve.core import policy
from mixserve.core.compile.declare import Doubles, Real, formula, kernel
from mixserve.core.compile.elementary import exp, log
from mixserve.core.compile.linear import copy, dot, fill, inner
from mixserve.core.compile.vector import clip, maximum, minimum, sqrt, to_int
from mixserve.core.search.diagnosis import Diagnosis
from mixserve.core.search.start import Start


@formula
def poisson_excess(observed: Real, log_expected: Real) -> Real:
    """The log-likelihood ratio of a Poisson count that exceeds its expectation."""
    log_ratio = maximum(log(observed) - log_expected, 0.0)
    return observed * (log_ratio - 1 + exp(-log_ratio))


@kernel
def _unexplained_point(start: Start, log_density: Doubles, by_crowding: bool) -> int:
    """Of a few points or of many, the one where the model's density is lowest, or falls shortest of the data's."""
    points, point = start.points, start.draw_point(start.chances)
    step = to_int(start.log_uniform(2.0 if by_crowding else 5.0, 4.0 * points.size))
    rival = start.draw_below(step)
    while rival < points.size:
        lead = log_density[point] - log_density[rival]
        if by_crowding:
            lead += points.crowding_at(rival, start.distances) - points.crowding_at(point, start.distances)
        point = rival if lead > 0 and start.chances[rival] > 0 else point
        rival += step
    return point


@kernel
def _choose_run(start: Start, log_density: Doubles) -> None:
    points, x, centre = start.points, start.points.values, 0
    best, best_first, best_last = -1.0, 0, points.size - 1
    for attempt in range(to_int(start.log_uniform(2.0, policy.RUN_SCANS))):
        if attempt % policy.RUNS_PER_PLACE == 0:
            centre = _unexplained_point(start, log_density, True)
        length = to_int(minimum(start.log_uniform(2.0, 0.5 * points.size), points.size - 1))
        first = to_int(clip(centre - 0.5 * length, 0.0, points.size - 1 - length))
        middle, last = first + length // 2, first + length
        if start.chances[first] > 0 and start.chances[last] > 0 and x[last] > x[first]:
            height = maximum(log_density[middle], minimum(log_density[first], log_density[last]))
            log_expected = height + log(start.mixture.data.n * (x[last] - x[first]) * (length + 2) / length)
            excess = poisson_excess(
                points.cumulative[last] - points.cumulative[first] + points.weights[first], log_expected
            )
            if excess > best:
                best, best_first, best_last = excess, first, last
    for i in range(points.padded):
        start.chosen[i] = points.weights[i] if best_first <= i <= best_last and start.chances[i] > 0 else 0.0


@kernel
def _choose_ball(start: Start, log_density: Doubles) -> None:
    points, d, best, best_point, best_count = start.points, start.points.dimensions, -1.0, 0, 0.0
    # Among sorted points, runs already follow the crowding, and a ball may take a lone stray.
    by_crowding = start.uniform() * d < policy.CROWDING_DIMENSIONS and not points.is_sorted
    fewest, most = 1.0 if points.is_sorted else 2.0 * (d + 2), policy.LARGEST_BALL * points.size / start.mixture.count
    for _ in range(to_int(start.log_uniform(1.0, policy.BALL_SCANS))):
        point, count = _unexplained_point(start, log_density, by_crowding), start.log_uniform(fewest, most)
        start.choose_neighbours(point, count)
        mass = start.take_moments()
        log_volume = start.whiten(start.moments, start.vector) + policy.BALL_VOLUME * d
        log_expected = dot(start.chosen, log_density, points.padded) / mass + log_volume + log(start.mixture.data.n)
        excess = poisson_excess(mass, log_expected)
        if excess > best:
            best, best_point, best_count = excess, point, count
    start.choose_neighbours(best_point, best_count)


@kernel
def choose_excess(start: Start, k: int, log_density: Doubles) -> None:
    """Among the points that component k can explain."""
    start.mark_eligible(k, start.points.evidence)
    if start.points.is_sorted and start.uniform() < policy.RUN_SCAN_SHARE:
        _choose_run(start, log_density)
    else:
        _choose_ball(start, log_density)


@kernel
def measure_bulge(start: Start, parent: Diagnosis, k: int) -> float:
    """By how many standard errors component k's points spread further than it does, along the axis where most so.

    `moments` become those of the points, and `axis` that axis.
    """
    points, triangle, axis, vector, factor = start.points, start.triangle, start.axis, start.vector, start.factor
    d, ratio = points.dimensions, 1.0
    for i in range(points.size):
        start.chosen[i] = points.weights[i] if parent.labels[i] == k else 0.0
    fill(start.chosen + points.size, points.padded - points.size, 0.0)
    start.take_moments_damped(False)
    start.read_moments(k, start.other_moments)
    copy(start.other_moments + d, factor, triangle.size())
    triangle.cholesky(factor)
    for i in range(d):
        axis[i] = start.uniform() - 0.5
    for step in range(policy.BULGE_STEPS):
        copy(axis, vector, d)
        if step:
            triangle.solve_lower(factor, vector)
        ratio = sqrt(inner(vector, vector, d)) + 1e-300
        for i in range(d):
            vector[i] /= ratio
        triangle.solve_upper(factor, vector)
        triangle.times(start.moments + d, vector, axis, d)
    # The root of that ratio is 1 + √(d/m) by chance for m rows, within about 1/√m.
    excess: float = (sqrt(ratio) - 1) * sqrt(parent.masses[k])
    return excess
