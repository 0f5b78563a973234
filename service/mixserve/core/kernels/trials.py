"""A batch of trials in compiled code. Each is a start, a run of EM, and a verdict on where it ended."""

from mixserve.core.jit.declare import Doubles, Longs, Struct, kernel, long_kernel, struct
from mixserve.core.jit.elementary import INF
from mixserve.core.jit.vector import aligned, allocate, clip, maximum, pointer_at, release
from mixserve.core.kernels.blocks import open_workspace, workspace_size
from mixserve.core.kernels.extents import Draft, Sites, extent_around, hold_given, uniform, write_extent
from mixserve.core.kernels.fresh import PLAIN_STYLE, STYLES, draft_fresh
from mixserve.core.kernels.moves import draft_move
from mixserve.core.kernels.run import (
    CONVERGED,
    OUT_OF_ITERATIONS,
    RETURNED,
    RUNNING,
    Rules,
    Run,
    begin_run,
    drive,
    open_run,
    read_theta,
    run_size,
)
from mixserve.core.kernels.soundness import audit, deletion_loss, flawed_worth, judge, tally_width
from mixserve.core.kernels.steps import LOWEST, normalize, pool
from mixserve.core.kernels.structs import WINDOWS, Layout, Shard
from mixserve.core.kernels.sweep import classify

READY, GIVEN, COMPLETED, FRESH, RANDOM, MOVED = range(6)
"""A trial's origin. READY and GIVEN (by the caller) lie in `starts`; COMPLETED fills the gaps in the caller's."""
PLAN_SIZE = 5
"""Its origin, its serial number, the address of its parent's profile, the parent's vacancy, and a donor's address."""
LOG_LIKELIHOOD, STATUS, ITERATIONS, IS_SOUND, LABEL_FIT, REMAINDER, OUTCOME_SIZE = range(7)
_DRAFT_HEADER = 16


@struct
class Arena(Struct):
    """The data that are searched, and the model that is sought."""

    layout: Layout
    shards: Shard
    evidence: Shard
    """The same shards, weighted as observations really seen. Soundness is judged on these."""
    count: int
    evidence_n: float
    sites: Sites
    seed: int


@struct
class Batch(Struct):
    """One thread's share of the trials. It can be left between passes, and taken up again."""

    rules: Rules
    plans: Longs
    starts: Doubles
    ends: Doubles
    outcomes: Doubles
    next: int
    last: int
    begun: int
    known: float
    """The log-likelihood of the best sound optimum so far."""
    memory: Doubles


@kernel
def _as_draft(memory: Doubles) -> Draft:
    draft: Draft = memory
    return draft


@kernel
def _allocate_draft(arena: Arena) -> Doubles:
    layout = arena.layout
    return allocate(_DRAFT_HEADER + 5 * arena.sites.padded + 8 * (layout.stride + layout.count + layout.dimensions + 8))


@kernel
def _open_draft(arena: Arena, memory: Doubles, theta: Doubles, state: Longs) -> Draft:
    layout, padded, draft = arena.layout, arena.sites.padded, _as_draft(memory)
    draft.layout, draft.sites, draft.theta, draft.state = layout, arena.sites, theta, state
    draft.chances = memory + _DRAFT_HEADER
    draft.members = draft.chances + padded
    draft.distances = draft.members + padded
    draft.nearest = draft.distances + padded
    draft.owners = draft.nearest + padded
    draft.extent = draft.owners + (padded + layout.count)
    draft.other = draft.extent + layout.stride
    draft.spare = draft.other + 2 * (layout.stride + layout.count + layout.dimensions)
    return draft


@kernel
def _draft_start(arena: Arena, plan: Longs, theta: Doubles) -> None:
    layout, origin, serial, memory = arena.layout, plan[0], plan[1], _allocate_draft(arena)
    plan[1] = arena.seed ^ (serial << 53) ^ (serial << 20)  # the plan's own cell holds the random state
    draft = _open_draft(arena, memory, theta, plan + 1)
    uniform(draft)
    draft.keeps_start = origin == COMPLETED
    if origin == MOVED:
        draft_move(draft, pointer_at(plan[2]), plan[3], pointer_at(plan[4]))
    elif origin >= COMPLETED:
        draft_fresh(draft, PLAIN_STYLE if origin == RANDOM else serial % STYLES)
    hold_given(draft, 0, layout.count * layout.stride)
    masses, spare = allocate(layout.count), allocate(2 * layout.size)
    pool(layout, theta, masses, 1, spare)
    normalize(layout, theta)
    release(masses)
    release(spare)
    release(memory)


@kernel
def _record(arena: Arena, run: Run, theta: Doubles, outcome: Doubles) -> None:
    layout = arena.layout
    read_theta(layout, run, theta)
    outcome[LOG_LIKELIHOOD], outcome[STATUS], outcome[ITERATIONS] = run.log_likelihood, run.status, run.iterations
    outcome[REMAINDER] = -INF
    if run.status == RETURNED:
        outcome[LOG_LIKELIHOOD], outcome[IS_SOUND] = run.known, True
    elif run.status <= OUT_OF_ITERATIONS:
        flaws = allocate(1 + layout.count * (tally_width(layout) + 1))
        tally = flaws + layout.count
        audit(layout, arena.evidence, arena.count, theta, arena.evidence_n, tally)
        outcome[IS_SOUND], outcome[LABEL_FIT] = judge(layout, theta, arena.evidence_n, tally, flaws), tally[0]
        outcome[REMAINDER] = run.log_likelihood - layout.n / arena.evidence_n * flawed_worth(
            layout, arena.evidence_n, tally, flaws
        )
        release(flaws)


@kernel
def batch_size(layout: Layout) -> int:
    return 8 + run_size(layout) + workspace_size(layout)


@long_kernel
def run_trials(arena: Arena, batch: Batch, passes: int) -> None:
    """Work for about that many passes. With none, end the present trial where it stands."""
    layout, memory, stopping = arena.layout, aligned(batch.memory), passes == 0
    run, work = open_run(layout, memory), open_workspace(layout, memory + run_size(layout))
    while batch.next < batch.last:
        at = batch.next * layout.size
        if not batch.begun:
            _draft_start(arena, batch.plans + batch.next * PLAN_SIZE, batch.starts + at)
            begin_run(layout, run, batch.starts + at)
            batch.begun, run.known = 1, batch.known
        passes = drive(layout, run, batch.rules, work, arena.shards, arena.count, passes + run.fresh)
        if run.status == RUNNING and not stopping:
            return
        outcome = batch.outcomes + batch.next * OUTCOME_SIZE
        _record(arena, run, batch.ends + at, outcome)
        if outcome[IS_SOUND] and run.status == CONVERGED:
            batch.known = maximum(batch.known, run.log_likelihood)
        batch.next, batch.begun = batch.next + 1, 0
        if passes <= 0:
            return


@long_kernel
def make_profile(arena: Arena, profile: Doubles, vacancy: int, labels: Longs) -> None:
    """Complete a profile that holds its theta. The vacant component, if any, gets parameters but no weight."""
    layout, sites, count, width = arena.layout, arena.sites, arena.layout.count, tally_width(arena.layout)
    losses, misfits, log_density = (
        profile + layout.size,
        profile + (layout.size + count),
        profile + (layout.size + 2 * count),
    )
    if vacancy >= 0:
        memory = _allocate_draft(arena)
        draft = _open_draft(arena, memory, profile, labels)
        extent_around(draft, 0, 1.0, draft.extent)
        write_extent(draft, draft.extent, vacancy, 0.0)
        profile[vacancy * layout.stride] = LOWEST
        release(memory)
    sums = allocate(3 * count + 1 + count * width)
    tally, first = sums + 3 * count, 0
    audit(layout, arena.shards, arena.count, profile, layout.n, tally)
    for s in range(arena.count):
        if arena.shards[s].kind != WINDOWS:
            classify(layout, arena.shards[s], profile, log_density + first, labels + first, sums, 0)
            first += arena.shards[s].size
    for i in range(sites.size):
        log_density[i] = clip(log_density[i] - sites.log_widths[i], -1e100, 1e100)
        if labels[i] >= 0:
            own, weight = sums + 3 * labels[i], sites.weights[i]
            own[0] += weight
            offset = log_density[i] - own[1]
            own[1] += offset * weight / own[0]
            own[2] += weight * offset * (log_density[i] - own[1])
    for k in range(count):
        # In a normal cluster the log density has variance d/2. Two clusters under one component give less.
        losses[k], mass = deletion_loss(tally + (1 + k * width), layout.n), sums[3 * k]
        departure = sums[3 * k + 2] / maximum(0.5 * layout.dimensions * mass, 1e-300) - 1
        misfits[k] = mass * departure * departure
    release(sums)
