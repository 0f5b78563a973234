"""From a pass's statistics to the gradient, the EM step, and the metric that EM moves in."""

from mixserve.core.jit.declare import Doubles, Struct, call, kernel, struct
from mixserve.core.jit.elementary import exp, log
from mixserve.core.jit.vector import absolute, clip, maximum, sqrt
from mixserve.core.kernels.covariance import (
    add_scatter,
    normal_gradient,
    normal_precondition,
    normal_units,
    write_covariance,
)
from mixserve.core.kernels.linear import cholesky, copy, fill, solve_lower, solve_upper
from mixserve.core.kernels.structs import (
    CENTRE,
    CENTRED,
    DESCRIPTION_SIZE,
    FIXED,
    INFORMATION,
    MASS,
    SPREAD,
    WINDOW_MASS,
    Layout,
)

LOWEST = -500.0
"""Of a coordinate that is a logarithm. It stands for 0."""
_NO_MASS = 1e-100
_LONGEST_SCORING_STEP = 2.0


@struct
class Position(Struct):
    """Parameters, and what a pass showed there."""

    theta: Doubles
    statistics: Doubles
    gradient: Doubles
    free: Doubles
    """1 for a coordinate that may move; 0 if it is fixed, presses on a bound, or its component has collapsed."""
    units: Doubles
    """For each coordinate, a change that visibly alters its component."""
    descriptions: Doubles
    expected: Doubles
    """For each component, the share of the observations that its weight predicts."""
    spare: Doubles


@kernel
def normalize(layout: Layout, theta: Doubles) -> None:
    """Bring the coordinates within their bounds, and make the weights sum to 1."""
    free_total = 0.0
    for k in range(layout.count):
        at, member = k * layout.stride, layout.members[k]
        for j in range(member.estimated):
            if layout.leader[at + 1 + j] != FIXED and member.logarithmic >> j & 1:
                theta[at + 1 + j] = clip(theta[at + 1 + j], LOWEST, layout.ceiling[at + 1 + j])
        if layout.leader[at] != FIXED:
            theta[at] = maximum(theta[at], LOWEST)
            free_total += exp(theta[at])
    shift = log(layout.free_weight / free_total)
    for k in range(layout.count):
        at = k * layout.stride
        if layout.leader[at] != FIXED:
            theta[at] = maximum(theta[at] + shift, LOWEST)


@kernel
def pool(layout: Layout, vector: Doubles, masses: Doubles, mass_step: int, spare: Doubles) -> None:
    """Give coordinates that are held equal their mean, weighted by their components' masses."""
    if not (layout.tied or layout.spherical):
        return
    size = layout.count * layout.stride
    fill(spare, 2 * size, 0.0)
    for at in range(size):
        if layout.leader[at] != FIXED:
            mass = maximum(masses[at // layout.stride * mass_step], _NO_MASS)
            spare[layout.leader[at]] += mass * (vector[at] - vector[layout.leader[at]])
            spare[size + layout.leader[at]] += mass
    for at in range(size):
        leader = layout.leader[at]
        if leader != FIXED:
            vector[at] = vector[leader] + (spare[at] / spare[size + at] if leader == at else 0.0)


@kernel
def measure(layout: Layout, theta: Doubles, k: int, units: Doubles, description: Doubles, spare: Doubles) -> int:
    """Fill component k's units and description, and return whether it has shrunk to nothing."""
    member, d, own = layout.members[k], layout.dimensions, theta + (k * layout.stride + 1)
    units[0] = 1.0
    if d == 1:
        call(member.describe, own, description)
        for j in range(member.estimated):
            units[1 + j] = 1.0 if member.logarithmic >> j & 1 else 1 / sqrt(description[INFORMATION + j * (j + 3) // 2])
    for i in range(d):
        centre = description[CENTRE] if d == 1 else own[i]
        spare[i] = maximum(1e-15 * absolute(centre), 1e-40 * sqrt(layout.covariance[i * (i + 3) // 2]))
    if d > 1:
        return normal_units(layout, own, spare, units + 1, spare + d) and member.movable
    return member.movable and not member.discrete and not description[SPREAD] > spare[0]


@kernel
def has_twin(layout: Layout, theta: Doubles, k: int, units: Doubles, within: float) -> int:
    """Whether an earlier component of its family lies within that many of component k's units."""
    for other in range(k):
        same = layout.members[other].density == layout.members[k].density
        for j in range(1, layout.stride):
            same = (
                same and absolute(theta[k * layout.stride + j] - theta[other * layout.stride + j]) <= within * units[j]
            )
        if same:
            return 1
    return 0


@kernel
def _weight_gradient(layout: Layout, position: Position) -> None:
    sums, width = position.statistics + 1, layout.stride + 1
    surplus = 0.0
    for k in range(layout.count):
        if layout.leader[k * layout.stride] != FIXED:
            surplus += sums[k * width + MASS] - sums[k * width + WINDOW_MASS]
    for k in range(layout.count):
        at = k * layout.stride
        expected = sums[k * width + WINDOW_MASS] + exp(position.theta[at]) * surplus / layout.free_weight
        position.expected[k] = maximum(expected, 1e-6 * sums[k * width + MASS] + 1e-300)
        position.gradient[at] = sums[k * width + MASS] - expected if layout.leader[at] != FIXED else 0.0
        position.free[at] = layout.leader[at] != FIXED


@kernel
def survey(layout: Layout, position: Position) -> int:
    """Fill in all that follows from theta and the statistics. Returns how many components have collapsed."""
    theta, gradient, collapses = position.theta, position.gradient, 0
    _weight_gradient(layout, position)
    for k in range(layout.count):
        at, member, sums = k * layout.stride + 1, layout.members[k], position.statistics + (1 + k * (layout.stride + 1))
        description = position.descriptions + k * DESCRIPTION_SIZE
        collapsed = measure(layout, theta, k, position.units + (at - 1), description, position.spare)
        collapses += collapsed
        if layout.dimensions > 1:
            normal_gradient(layout, theta + at, sums[MASS], sums + CENTRED, gradient + at, position.spare)
        else:
            copy(sums + CENTRED, gradient + at, layout.stride - 1)
        idle = collapsed or (sums[MASS] < _NO_MASS and not layout.tied)
        for j in range(at, at + layout.stride - 1):
            free = layout.leader[j] != FIXED and not idle
            if layout.dimensions == 1 and member.logarithmic >> (j - at) & 1:
                free = free and (theta[j] < layout.ceiling[j] if gradient[j] > 0 else theta[j] > LOWEST)
            position.free[j] = free
            gradient[j] = gradient[j] if free else 0.0
    return collapses


@kernel
def _score_step(layout: Layout, position: Position, k: int, mass: float, vector: Doubles) -> None:
    """Solve with a family's information, in place. Damping keeps the step short where that information fades."""
    member, at, matrix = layout.members[k], k * layout.stride + 1, position.spare
    information, free = position.descriptions + (k * DESCRIPTION_SIZE + INFORMATION), position.free + at
    for i in range(member.estimated):
        row = i * (i + 1) // 2
        for j in range(i + 1):
            matrix[row + j] = information[row + j] if free[i] and free[j] else 1.0 * (i == j)
        if member.logarithmic >> i & 1 and not member.maximize:
            matrix[row + i] += absolute(position.gradient[at + i]) / (mass * _LONGEST_SCORING_STEP)
    cholesky(matrix, member.estimated)
    solve_lower(matrix, vector, member.estimated)
    solve_upper(matrix, vector, member.estimated)


@kernel
def precondition(layout: Layout, position: Position, vector: Doubles) -> None:
    """Multiply, in place, by the inverse of the complete data's information. A gradient becomes about EM's step."""
    masses = position.statistics + (1 + MASS)
    for k in range(layout.count):
        at, mass = k * layout.stride, maximum(masses[k * (layout.stride + 1)], _NO_MASS)
        vector[at] = vector[at] * position.free[at] / maximum(mass, position.expected[k])
        for j in range(at + 1, at + layout.stride):
            vector[j] = vector[j] / mass if position.free[j] else 0.0
        if layout.dimensions > 1:
            normal_precondition(layout, position.theta + (at + 1), vector + (at + 1), position.spare)
        else:
            _score_step(layout, position, k, mass, vector + (at + 1))
    pool(layout, vector, masses, layout.stride + 1, position.spare)


@kernel
def _maximize_normals(layout: Layout, position: Position, out: Doubles) -> None:
    d, size, scatter = layout.dimensions, layout.stride - 1 - layout.dimensions, position.spare
    group = layout.count if layout.tied else 1
    for first in range(1 if layout.tied else layout.count):
        fill(scatter, size, 0.0)
        pooled_mass = 0.0
        for k in range(first, first + group):
            at, sums = k * layout.stride + 1, position.statistics + (1 + k * (layout.stride + 1))
            mass = maximum(sums[MASS], _NO_MASS)
            add_scatter(layout, mass, sums + CENTRED, position.free[at], scatter)
            pooled_mass += mass
            for i in range(d):
                out[at + i] += sums[CENTRED + i] / mass
        trace = 0.0
        for i in range(size):
            scatter[i] /= pooled_mass
            trace += scatter[i]
        if layout.spherical:
            fill(scatter, size, trace / d)
        for i in range(d):  # identical rows leave no variance at all
            scatter[i if layout.diagonal else i * (i + 3) // 2] += 1e-90 * layout.covariance[i * (i + 3) // 2]
        at = first * layout.stride + 1
        write_covariance(layout, scatter, out + at)
        for k in range(1, group):
            copy(out + (at + d), out + (at + k * layout.stride + d), size)


@kernel
def _maximize_families(layout: Layout, position: Position, out: Doubles) -> None:
    masses, mean_scores = position.statistics + (1 + MASS), position.spare + DESCRIPTION_SIZE
    for k in range(layout.count):
        at, member, mass = k * layout.stride + 1, layout.members[k], maximum(masses[k * (layout.stride + 1)], _NO_MASS)
        for j in range(member.estimated):
            mean_scores[j] = position.gradient[at + j] / mass
        if member.maximize:
            call(member.maximize, position.theta + at, mean_scores, out + at)
        else:
            _score_step(layout, position, k, mass, mean_scores)
            for j in range(member.estimated):
                out[at + j] += mean_scores[j]
    if layout.tied:  # variances pool as they are, not as their logs
        variances = position.spare + 2 * layout.size
        for at in range(layout.size):
            variances[at] = exp(out[at] - position.theta[at])
        pool(layout, variances, masses, layout.stride + 1, position.spare)
        for at in range(layout.count * layout.stride):
            if layout.leader[at] != FIXED and layout.leader[at] != at:
                leader = layout.leader[at]
                out[at] = out[leader] = position.theta[leader] + log(variances[leader])


@kernel
def maximize(layout: Layout, position: Position, out: Doubles) -> None:
    """The M-step. A family without a closed form takes one step of Fisher scoring."""
    copy(position.theta, out, layout.size)
    if layout.dimensions > 1:
        _maximize_normals(layout, position, out)
    else:
        _maximize_families(layout, position, out)
    for k in range(layout.count):
        out[k * layout.stride] += log(position.statistics[1 + k * (layout.stride + 1) + MASS] / position.expected[k])
    for at in range(layout.size):
        out[at] = out[at] if position.free[at] and out[at] == out[at] else position.theta[at]
    normalize(layout, out)
