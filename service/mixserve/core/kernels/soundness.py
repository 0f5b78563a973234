"""The one rule that tells a sound optimum from a spurious one. docs/search.md explains it.

A *tally* is the log-likelihood of the labels given the data, then for each component its mass, the mass on its
heaviest value, the sum of its responsibilities for the distinct rows and that of their squares, what the observations
would lose without it, and the largest few of those losses.
"""

from mixserve.core.jit.declare import BLOCK, LANES, Doubles, kernel, long_kernel
from mixserve.core.jit.elementary import INF, exp, log, log1p, log_in_range
from mixserve.core.jit.vector import (
    allocate,
    any_of,
    largest,
    load,
    load_block,
    maximum,
    minimum,
    release,
    splat,
    sqrt,
    store,
    total,
    where,
)
from mixserve.core.kernels.blocks import FAST_CUTOFF, expect, open_workspace, prepare, workspace_size
from mixserve.core.kernels.linear import fill, inner, symmetric_times
from mixserve.core.kernels.rows import read_factor
from mixserve.core.kernels.steps import has_twin, measure
from mixserve.core.kernels.structs import (
    CENTRE,
    DESCRIPTION_SIZE,
    FIXED,
    INFORMATION,
    SPREAD,
    WINDOWS,
    Layout,
    Shard,
    Workspace,
)

SOUND, COLLAPSED, TOO_FEW, CHANCE_CLUMP, REDUNDANT = range(5)
TALLY_MASS, HEAVIEST, HELD, HELD_SQUARES, LOSS, LARGEST_LOSSES = range(6)
_MOST_LOSS = 1e9


@kernel
def tally_width(layout: Layout) -> int:
    """Any d + 1 points fit a full covariance perfectly, and any two a diagonal one: so many losses prove nothing."""
    return LARGEST_LOSSES + (2 if layout.diagonal else layout.dimensions + 1)


@kernel
def _is_narrow(layout: Layout, theta: Doubles, k: int, n: float, spare: Doubles) -> int:
    """Whether trace(S·Σ⁻¹) > 2n, for the data's covariance S."""
    d, trace = layout.dimensions, 0.0
    if not layout.members[k].shrinks:
        return 0
    if d == 1:
        measure(layout, theta, k, spare + DESCRIPTION_SIZE, spare, spare + 2 * DESCRIPTION_SIZE)
        variance, centre = spare[SPREAD] * spare[SPREAD], spare[CENTRE]
        # Positive data may span decades, beside which a well-filled component near 0 only seems narrow.
        only_seems = (
            layout.members[k].low == 0 and n * exp(theta[k * layout.stride]) > 10 and 4 * centre * centre < n * variance
        )
        return bool(layout.covariance[0] > 2 * n * variance and not only_seems)
    row = spare + d
    read_factor(layout, theta + (k * layout.stride + 1 + d), row)
    for i in range(d):
        if layout.diagonal:
            trace += row[i] * row[i] * layout.covariance[i * (i + 3) // 2]
            continue
        symmetric_times(layout.covariance, row, spare, i + 1)
        trace += inner(row, spare, i + 1)
        row = row + (i + 1)
    return trace > 2 * n


@kernel
def _keep_largest(losses: Doubles, weights: Doubles, by_row: int, kept: Doubles, count: int) -> None:
    """`kept` stays in falling order. Unless the losses are whole rows', each counts once for each observation."""
    for i in range(BLOCK):
        copies = 1.0 if by_row else weights[i]
        while copies > 0 and losses[i] > kept[count - 1]:
            at = count - 1
            while at > 0 and kept[at - 1] < losses[i]:
                kept[at] = kept[at - 1]
                at -= 1
            kept[at] = losses[i]
            copies -= 1


@kernel
def _tally_block(layout: Layout, work: Workspace, narrow: Doubles, tally: Doubles) -> None:
    width, losses, lead = tally_width(layout), work.spare, work.spare + BLOCK
    by_row = layout.dimensions > 1  # a repeated row spans no further dimension
    for i in range(0, BLOCK, LANES):
        first, second = splat(-INF), splat(-INF)
        for k in range(layout.count):
            value = load(work.logs, k * BLOCK + i)
            first, second = maximum(value, first), maximum(minimum(value, first), second)
        store(lead, i, minimum(first - second, _MOST_LOSS))
        tally[0] -= total(load(work.weights, i) * log_in_range(load(work.odds, i)))
    for k in range(layout.count):
        if not work.active[k]:
            continue
        own, shares, lost = tally + (1 + k * width), work.ratios + k * BLOCK, splat(0.0)
        held, squares = splat(0.0), splat(0.0)
        store(shares, 0, load_block(shares, 0) * load_block(work.scale, 0))
        for i in range(0, BLOCK, LANES):
            weight = load(work.weights, i)
            responsibility = load(shares, i) / maximum(weight, 1e-300)
            held, squares, rest = held + responsibility, squares + responsibility * responsibility, 1 - responsibility
            loss = where(rest > 1e-10, -log_in_range(rest), load(lead, i))  # 1 − r has no digits left there
            store(losses, i, weight * loss if by_row else loss)
            lost += weight * loss
        own[TALLY_MASS] += total(load_block(shares, 0))
        own[HEAVIEST] = maximum(own[HEAVIEST], largest(load_block(shares, 0)))
        own[LOSS] += total(lost)
        own[HELD] += total(held)
        own[HELD_SQUARES] += total(squares)
        if narrow[k] and any_of(load_block(losses, 0) > own[width - 1]):
            _keep_largest(losses, work.weights, by_row, own + LARGEST_LOSSES, width - LARGEST_LOSSES)


@long_kernel
def audit(layout: Layout, shards: Shard, count: int, theta: Doubles, n: float, tally: Doubles) -> None:
    """One pass, over shards that hold part or all of n observations."""
    size = workspace_size(layout)
    memory = allocate(size + layout.count)
    work, narrow = open_workspace(layout, memory), memory + size
    for k in range(layout.count):
        narrow[k] = _is_narrow(layout, theta, k, n, work.spare)
    fill(tally, 1 + layout.count * tally_width(layout), 0.0)
    prepare(layout, work, shards, count, theta)
    for s in range(count):
        for first in range(0, 0 if shards[s].kind == WINDOWS else shards[s].size, BLOCK):
            expect(layout, work, shards[s], first, theta, FAST_CUTOFF)
            _tally_block(layout, work, narrow, tally)
    release(memory)


@kernel
def deletion_loss(own: Doubles, n: float) -> float:
    """What the log-likelihood would lose if the others shared the component's weight."""
    share = own[TALLY_MASS] / n
    loss: float = own[LOSS] + n * log1p(-share) if share < 1 - 1e-9 else INF
    return loss


@kernel
def _flaw(layout: Layout, theta: Doubles, k: int, n: float, own: Doubles, spare: Doubles) -> int:
    member, width, mass = layout.members[k], tally_width(layout), own[TALLY_MASS]
    description, units = spare, spare + DESCRIPTION_SIZE
    fill(units, layout.stride, 0.0)
    if measure(layout, theta, k, units, description, units + layout.stride):
        return COLLAPSED
    for j in range(member.estimated * member.shrinks):
        at = k * layout.stride + 1 + j
        if member.spreading >> j & 1 and layout.leader[at] != FIXED and theta[at] >= layout.ceiling[at]:
            return COLLAPSED
    if member.shrinks and layout.dimensions == 1 and mass > 0.5:
        on_one_value = member.estimated > 1 and mass - own[HEAVIEST] < minimum(0.5, 0.01 * mass)
        if on_one_value or description[SPREAD] < layout.resolution / 20:
            return COLLAPSED
    if layout.count == 1:
        return SOUND
    for j in range(member.estimated):  # a large Poisson is far narrower than its rate
        units[1 + j] = 1 / sqrt(description[INFORMATION + j * (j + 3) // 2])
    d, loss = layout.dimensions, deletion_loss(own, n)
    # Without ties, this effective number of distinct rows is never below the mass.
    rows = mass if d == 1 else minimum(own[HELD] * own[HELD] / own[HELD_SQUARES], mass)
    if member.shrinks and mass > 0.5 and rows <= width - LARGEST_LOSSES + 0.5:
        return TOO_FEW
    if (member.movable or layout.leader[k * layout.stride] != FIXED) and (
        mass <= 0.5 or loss <= 0.1 or has_twin(layout, theta, k, units, 0.01)
    ):
        return REDUNDANT
    # In many dimensions, any few more than d rows are nearly flat. They must gain more than AICc expects by chance.
    is_scant = member.shrinks and not layout.diagonal and rows < 3 * d - 10
    if is_scant and loss < (layout.stride - 1) * mass / maximum(rows - d - 2, 1.0):
        return CHANCE_CLUMP
    for at in range(LARGEST_LOSSES, width):
        loss -= own[at]
    return CHANCE_CLUMP if _is_narrow(layout, theta, k, n, spare) and loss <= 3 * log(n) else SOUND


@kernel
def judge(layout: Layout, theta: Doubles, n: float, tally: Doubles, flaws: Doubles) -> int:
    """Write each component's flaw, and return whether the optimum is sound. Only continuous components can spoil it."""
    spare, sound = allocate(6 * layout.stride + 4 * layout.dimensions + 4 * DESCRIPTION_SIZE), True
    for k in range(layout.count):
        flaws[k] = _flaw(layout, theta, k, n, tally + (1 + k * tally_width(layout)), spare)
        sound = sound and (flaws[k] == SOUND or layout.members[k].discrete != 0)
    release(spare)
    return sound


@kernel
def flawed_worth(layout: Layout, n: float, tally: Doubles, flaws: Doubles) -> float:
    """What the log-likelihood owes to a flawed component: without that, it is a smaller and sound model's.

    Infinite where that cannot be told, because there are several or because a weight is fixed.
    """
    worth, flawed = 0.0, 0
    for k in range(layout.count):
        if flaws[k] != SOUND and flaws[k] != REDUNDANT:
            worth, flawed = deletion_loss(tally + (1 + k * tally_width(layout)), n), flawed + 1
    return worth if flawed < 2 and layout.free_weight == 1 else INF
