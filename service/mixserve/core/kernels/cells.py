"""A component's probability of intervals, and its scores there: rounded, binned, censored and truncated data.

Tails cancel in a narrow cell, so there the density is integrated instead. Wide cells take the difference of two tails.
Their scores come from the family's drift, and by central differences for a shape, which has none.
"""

import math

from mixserve.core.jit.declare import BLOCK, LANES, Doubles, Real, call, formula, kernel
from mixserve.core.jit.elementary import INF, exp, log, log_complement
from mixserve.core.jit.vector import absolute, any_of, floor, load, maximum, minimum, splat, sqrt, store, where
from mixserve.core.kernels.structs import CONSTANTS_SIZE, INFORMATION, UNIVARIATE_STRIDE, Member
from mixserve.core.kernels.univariate import HIGH, LOW

_STEPS = (2 * UNIVARIATE_STRIDE - 1) * CONSTANTS_SIZE
PREPARED_SIZE = _STEPS + UNIVARIATE_STRIDE
"""The constants at theta, those at a step up and down in each coordinate, and the steps' lengths."""
SPARE_SIZE = 8 * BLOCK
_NODE = math.sqrt(0.15)  # three-point Gauss-Legendre, in widths from the middle


@kernel
def prepare_points(member: Member, theta: Doubles, constants: Doubles) -> None:
    call(member.constants, theta, constants)
    constants[LOW], constants[HIGH] = member.low, member.high


@kernel
def prepare_cells(member: Member, theta: Doubles, prepared: Doubles, spare: Doubles) -> None:
    moved, description = spare, spare + UNIVARIATE_STRIDE
    call(member.describe, theta, description)
    for j in range(UNIVARIATE_STRIDE - 1):
        moved[j] = theta[j]
    for j in range(member.estimated):
        step = 1e-5 / sqrt(description[INFORMATION + j * (j + 3) // 2])
        if member.logarithmic >> j & 1:
            step = minimum(step, 0.01)
        step = maximum(step, 1e-15 * absolute(theta[j]))
        up, down = theta[j] + step, theta[j] - step
        moved[j] = up
        prepare_points(member, moved, prepared + (2 * j + 1) * CONSTANTS_SIZE)
        moved[j] = down
        prepare_points(member, moved, prepared + (2 * j + 2) * CONSTANTS_SIZE)
        moved[j] = theta[j]
        prepared[_STEPS + j] = up - down


@formula
def _between(tails: Doubles) -> Real:
    """The log probability of a cell, from whichever side keeps its digits."""
    lower_below, upper_below, lower_above, upper_above = (load(tails, i * LANES) for i in range(4))
    from_below = upper_below < lower_above
    outer, inner = where(from_below, upper_below, lower_above), where(from_below, lower_below, upper_above)
    return where(outer > -INF, outer + log_complement(inner - outer), -INF)


@kernel
def _from_tails(member: Member, ends: Doubles, constants: Doubles, out: Doubles) -> None:
    """One register of cells."""
    call(member.tails, ends, 2 * LANES, constants, out, out + 2 * LANES)
    store(out, 0, _between(out))


@kernel
def _integrate(
    member: Member, cells: Doubles, prepared: Doubles, logs: Doubles, scores: Doubles, spare: Doubles
) -> None:
    """One register of cells of a continuous component. Where quadrature cannot be trusted, the log is NaN."""
    lower, upper, width = load(cells, 0), load(cells, BLOCK), load(cells, 2 * BLOCK)
    clear = (lower - 5 * width > member.low) & (upper + 5 * width < member.high)
    store(logs, 0, splat(INF - INF))
    if not any_of(clear):
        return
    nodes, heights, slopes = spare, spare + BLOCK, spare + 2 * BLOCK
    middle = 0.5 * (lower + upper)
    store(nodes, 0, middle - _NODE * width)
    store(nodes, LANES, middle)
    store(nodes, 2 * LANES, middle + _NODE * width)
    call(member.density, nodes, 3 * LANES, prepared, 0.0, heights, slopes)
    centre = load(heights, LANES)
    left, right = load(heights, 0) - centre, load(heights, 2 * LANES) - centre
    smooth = clear & (absolute(right - left) < 0.15) & (absolute(right + left) < 0.002)
    left, right = exp(left) * (5 / 18), exp(right) * (5 / 18)
    area = left + 8 / 18 + right
    store(logs, 0, where(smooth, centre + log(area * width), INF - INF))
    for j in range(member.estimated):
        slope = slopes + j * BLOCK
        store(
            scores,
            j * BLOCK,
            (left * load(slope, 0) + 8 / 18 * load(slope, LANES) + right * load(slope, 2 * LANES)) / area,
        )


@kernel
def _count(member: Member, cells: Doubles, prepared: Doubles, logs: Doubles, scores: Doubles, spare: Doubles) -> None:
    """One register of cells of a discrete component. Where a cell holds several atoms, the log is NaN."""
    lower, upper = load(cells, 0), load(cells, BLOCK)
    last = minimum(floor(upper), member.high) if member.whole else splat(member.high)
    holds = (last > lower) & (last <= upper) & (last >= member.low)
    store(logs, 0, splat(-INF))
    if any_of(holds):
        store(spare, 0, last)
        call(member.density, spare, LANES, prepared, 0.0, logs, scores)
        several = last > maximum(floor(lower) + 1, member.low)
        store(logs, 0, where(holds, where(several, INF - INF, load(logs, 0)), -INF))


@kernel
def _score_wide(
    member: Member, ends: Doubles, prepared: Doubles, wanted: Doubles, scores: Doubles, spare: Doubles
) -> None:
    """One register of cells, from their ends. It fills the lanes where `wanted` holds NaN, there and in the scores."""
    heights, drifts, out = spare, spare + BLOCK, spare + 4 * BLOCK
    wide = load(wanted, 0) != load(wanted, 0)
    _from_tails(member, ends, prepared, out)
    log_mass = load(out, 0)
    store(wanted, 0, where(wide, log_mass, load(wanted, 0)))
    lower, upper = splat(0.0), splat(0.0)
    if member.drift:
        call(member.density, ends, 2 * LANES, prepared, 0.0, heights, drifts)
        call(member.drift, ends, 2 * LANES, prepared, drifts)
        lower = where(load(ends, 0) > -INF, exp(load(heights, 0) - log_mass), 0.0)
        upper = where(load(ends, LANES) < INF, exp(load(heights, LANES) - log_mass), 0.0)
    for j in range(member.estimated * member.movable):
        at_lower, at_upper = load(drifts, j * BLOCK), load(drifts, j * BLOCK + LANES)
        if member.drift and any_of((at_lower == at_lower) | (at_upper == at_upper)):
            slope = where(lower > 0, lower * at_lower, 0.0) - where(upper > 0, upper * at_upper, 0.0)
        else:
            _from_tails(member, ends, prepared + (2 * j + 1) * CONSTANTS_SIZE, out)
            up = load(out, 0)
            _from_tails(member, ends, prepared + (2 * j + 2) * CONSTANTS_SIZE, out)
            slope = (up - load(out, 0)) / prepared[_STEPS + j]
        store(scores, j * BLOCK, where(wide, where(absolute(slope) < INF, slope, 0.0), load(scores, j * BLOCK)))


@kernel
def score_cells(
    member: Member,
    cells: Doubles,
    count: int,
    prepared: Doubles,
    log_weight: float,
    logs: Doubles,
    scores: Doubles,
    spare: Doubles,
) -> None:
    for i in range(0, count, LANES):
        if member.discrete:
            _count(member, cells + i, prepared, logs + i, scores + i, spare)
        else:
            _integrate(member, cells + i, prepared, logs + i, scores + i, spare)
        if any_of(load(logs, i) != load(logs, i)):
            lower, upper = load(cells, i), load(cells, BLOCK + i)
            store(spare, 0, floor(lower) if member.whole else lower)
            store(spare, LANES, floor(upper) if member.whole else upper)
            _score_wide(member, spare, prepared, logs + i, scores + i, spare + BLOCK)
        store(logs, i, load(logs, i) + log_weight)
