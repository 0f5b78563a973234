"""The trials of a search. Each is a start, a run of EM, and a verdict on where it ended."""

from mixserve.core.jit.declare import Doubles, Longs, Struct, kernel, long_kernel, placing, struct
from mixserve.core.jit.elementary import INF
from mixserve.core.jit.vector import allocate, clip, longs_in, maximum, pointer_at, release, to_int
from mixserve.core.kernels.extents import Draft, extent_around, hold_given, uniform, write_extent
from mixserve.core.kernels.fresh import PLAIN_STYLE, STYLES, draft_fresh
from mixserve.core.kernels.moves import draft_move
from mixserve.core.kernels.optima import (
    ENDING,
    FIGURES,
    FROM_START,
    IS_SOUND,
    ITERATIONS,
    LABEL_FIT,
    LOG_LIKELIHOOD,
    MERIT,
    REMAINDER,
    TIMES_MET,
    Findings,
    merit,
)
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
from mixserve.core.kernels.sites import Sites
from mixserve.core.kernels.soundness import audit, deletion_loss, flawed_worth, judge, tally_width
from mixserve.core.kernels.steps import LOWEST, normalize, pool
from mixserve.core.kernels.structs import WINDOWS, Layout, Shard
from mixserve.core.kernels.sweep import classify

FRESH, RANDOM, MOVED, COMPLETED, READY, GIVEN = range(6)
"""A trial's origin. COMPLETED fills the gaps in the caller's start. The last two lie in the record."""
ORIGIN, SERIAL, PARENT, VACANCY, DONOR, PLAN_SIZE = range(6)
"""A trial's plan. PARENT is the address of a profile, and DONOR that of a theta."""
_DRAFT_HEADER = 16
_SHARE_HEADER = 8


@struct
class Arena(Struct):
    """The data that are searched, the model that is sought, and what has been found."""

    layout: Layout
    shards: Shard
    evidence: Shard
    """The same shards, weighted as observations really seen. Soundness is judged on these."""
    count: int
    evidence_n: float
    sites: Sites
    seed: int
    pass_cost: float
    findings: Findings


@struct
class Round(Struct):
    """Trials that do not depend on one another."""

    purpose: int
    rules: Rules
    count: int
    plans: Longs
    records: Doubles
    profiles: Doubles
    """For each of the elite: the number of its trial, and its profile."""
    worthwhile: float
    """Optima below this log-likelihood are of no interest."""
    target: float
    known: float
    home: Doubles
    per_thread: int
    """How many trials are worth handing to a thread; 0 if less than one is."""


@struct
class Share(Struct):
    """One thread's part of a round. It can be left between passes, and taken up again."""

    round: Round
    run: Run
    next: int
    last: int
    begun: int
    known: float
    """The log-likelihood of the best sound optimum so far."""
    home: Doubles
    """Its theta."""


_as_draft, _as_share = placing(Draft), placing(Share)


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
    layout, origin, serial, memory = arena.layout, plan[ORIGIN], plan[SERIAL], _allocate_draft(arena)
    plan[SERIAL] = arena.seed ^ (serial << 53) ^ (serial << 20)  # the plan's own cell holds the random state
    draft = _open_draft(arena, memory, theta, plan + SERIAL)
    uniform(draft)
    draft.keeps_start = origin == COMPLETED
    if origin == MOVED:
        draft_move(draft, pointer_at(plan[PARENT]), plan[VACANCY], pointer_at(plan[DONOR]))
    elif origin < READY:
        draft_fresh(draft, PLAIN_STYLE if origin == RANDOM else serial % STYLES)
    hold_given(draft, 0, layout.count * layout.stride)
    masses, spare = allocate(layout.count), allocate(2 * layout.size)
    pool(layout, theta, masses, 1, spare)
    normalize(layout, theta)
    release(masses)
    release(spare)
    release(memory)


@kernel
def _record(arena: Arena, run: Run, record: Doubles) -> None:
    layout, n, theta = arena.layout, arena.evidence_n, record + (FIGURES + arena.layout.size)
    read_theta(layout, run, theta)
    height, is_sound, remainder = run.log_likelihood, 0, -INF
    if run.status == RETURNED:
        height, is_sound = run.known, 1
    elif run.status <= OUT_OF_ITERATIONS:
        flaws = allocate(1 + layout.count * (tally_width(layout) + 1))
        tally = flaws + layout.count
        audit(layout, arena.evidence, arena.count, theta, n, tally)
        is_sound, record[LABEL_FIT] = judge(layout, theta, n, tally, flaws), tally[0]
        remainder = height - layout.n / n * flawed_worth(layout, n, tally, flaws)
        release(flaws)
    record[LOG_LIKELIHOOD], record[IS_SOUND], record[REMAINDER] = height, is_sound, remainder
    record[MERIT] = merit(height, is_sound, remainder == height)
    record[ENDING], record[ITERATIONS], record[TIMES_MET] = run.status, run.iterations, 1


@kernel
def share_size(layout: Layout) -> int:
    return _SHARE_HEADER + run_size(layout)


@kernel
def open_share(layout: Layout, round: Round, memory: Doubles, first: int) -> Share:
    """`memory` holds `share_size` doubles, and was zeroed before its first use."""
    share = _as_share(memory)
    share.round, share.run, share.known = round, open_run(layout, memory + _SHARE_HEADER), round.known
    share.home = round.home
    share.next, share.last = first, to_int(clip(first + round.per_thread, first + 1, round.count))
    return share


@long_kernel
def run_trials(arena: Arena, share: Share, passes: int) -> int:
    """Work for about that many passes; with none, end the present trial where it stands. Returns the trials left."""
    layout, round, run, stopping = arena.layout, share.round, share.run, passes == 0
    while share.next < share.last and (passes > 0 or share.begun):
        record, plan = round.records + share.next * arena.findings.width, round.plans + share.next * PLAN_SIZE
        if not share.begun:
            _draft_start(arena, plan, record + FIGURES)
            begin_run(layout, run, record + FIGURES, round.target, share.known)
            run.home = share.home
            share.begun, record[FROM_START] = 1, plan[ORIGIN] == GIVEN
        passes = drive(layout, run, round.rules, arena.shards, arena.count, passes + run.fresh)
        if run.status == RUNNING and not stopping:
            break
        _record(arena, run, record)
        if record[IS_SOUND] and run.status == CONVERGED and run.log_likelihood > share.known:
            share.known, share.home = run.log_likelihood, record + (FIGURES + layout.size)
        share.next, share.begun = share.next + 1, 0
    return share.last - share.next


@kernel
def profile_size(arena: Arena) -> int:
    return arena.layout.size + 2 * arena.layout.count + arena.sites.padded


@long_kernel
def make_profile(arena: Arena, profile: Doubles, vacancy: int) -> None:
    """Complete a profile that holds its theta. The vacant component, if any, gets parameters but no weight."""
    layout, sites, count, width = arena.layout, arena.sites, arena.layout.count, tally_width(arena.layout)
    losses, misfits, log_density = (
        profile + layout.size,
        profile + (layout.size + count),
        profile + (layout.size + 2 * count),
    )
    sums = allocate(3 * count + 1 + count * width + sites.padded)
    tally, labels, first = sums + 3 * count, longs_in(sums + (3 * count + 1 + count * width)), 0
    if vacancy >= 0:
        memory = _allocate_draft(arena)
        draft = _open_draft(arena, memory, profile, labels)
        extent_around(draft, 0, 1.0, draft.extent)
        write_extent(draft, draft.extent, vacancy, 0.0)
        profile[vacancy * layout.stride] = LOWEST
        release(memory)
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
