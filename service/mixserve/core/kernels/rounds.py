"""A search goes in rounds of trials, whose results steer the next round. docs/search.md explains the effort."""

from mixserve.core.jit.declare import Longs, kernel, long_kernel
from mixserve.core.jit.elementary import INF
from mixserve.core.jit.vector import absolute, address_in, allocate, clip, maximum, minimum, release, to_int
from mixserve.core.kernels.fresh import STYLES
from mixserve.core.kernels.linear import copy, fill
from mixserve.core.kernels.optima import (
    CHILDREN,
    FIGURES,
    IS_SOUND,
    ITERATIONS,
    LOG_LIKELIHOOD,
    NUMBER,
    RECENT_TRIALS,
    TIMES_MET,
    admit,
    best_sound,
    record_at,
)
from mixserve.core.kernels.trials import (
    DONOR,
    FRESH,
    MOVED,
    ORIGIN,
    PARENT,
    PLAN_SIZE,
    SERIAL,
    VACANCY,
    Arena,
    Round,
    make_profile,
    open_share,
    profile_size,
    run_trials,
    share_size,
)

ATTEMPT, SINGLE, OPENING, FOLLOWING = range(4)
"""A round's purpose. An ATTEMPT's outcomes are its caller's alone. Only the last two lead to further rounds."""
LARGEST_ROUND = 32
ELITE = 3
"""How many of the best optima moves are made from."""
_DONORS = 16
_TYPICAL_PASSES = 20
_TASK_COST = 4e5
"""Nanoseconds of work worth handing to another thread."""
_CHEAP_WORK = 5e7
"""Nanoseconds that a small problem with many optima may spend in any case."""
_SAMPLE_WORK = 2e9
"""Nanoseconds that a search of a random sample may go on without a gain."""
_MOST_WORK = 1.5e10
"""Nanoseconds after which any search ends."""
_STEPPING_STONE = 15.0
"""An optimum this far below the best may still lead beyond it, so its trial runs to the end."""
_NEAR = 60.0
"""A trial that ends within this of the best, but not at it, is a near miss."""


@kernel
def open_round(arena: Arena, round: Round) -> None:
    """Its plans are written. Number them, and set what they are up against."""
    findings = arena.findings
    for index in range(round.count):
        plan = round.plans + index * PLAN_SIZE
        # Fresh starts are numbered apart, so that they go through their styles in turn.
        plan[SERIAL] = findings.fresh_starts if plan[ORIGIN] == FRESH else (1 << 30) + findings.starts + index
        findings.fresh_starts += plan[ORIGIN] == FRESH
    round.known, round.target = best_sound(findings), -INF
    round.home = findings.records + (FIGURES + arena.layout.size)
    if round.known > -INF:
        within_reach = round.known - minimum(_STEPPING_STONE, arena.layout.count)
        round.target = maximum(within_reach, round.worthwhile) - findings.slack
    round.per_thread = to_int(_TASK_COST / (_TYPICAL_PASSES * arena.pass_cost))


@kernel
def _least_patience(arena: Arena) -> int:
    is_mixed = False
    for k in range(arena.layout.count):
        is_mixed = is_mixed or arena.layout.members[k].kind > 0
    return (6 + 4 * arena.layout.count) * (2 if is_mixed else 1)


@kernel
def _patience(arena: Arena, worthwhile: float) -> float:
    """How many trials in a row may fail to improve on the best. Many near misses show a rugged likelihood."""
    findings, least, best = arena.findings, _least_patience(arena), best_sound(arena.findings)
    if best == -INF:
        return 8 * least
    if best < worthwhile and not findings.noise:
        return least
    scale, recent = maximum(findings.noise, 1.0), to_int(minimum(findings.reached, RECENT_TRIALS))
    returned = near = 0
    for at in range(recent):
        gap = (best - findings.heights[at]) / scale
        returned, near = returned + (absolute(gap) < 0.1), near + (0.1 < gap < _NEAR)
    doubt = minimum(near / recent / 0.05, 1.0) * clip((0.6 - returned / recent) / 0.4, 0.0, 1.0)
    rugged = 26 * minimum(arena.layout.count, 16) * (1 + minimum(arena.layout.dimensions, 12) / 2)
    trial_cost, rivals = _TYPICAL_PASSES * arena.pass_cost, 0
    for place in range(1, findings.kept):
        rival = record_at(findings, place)
        rivals += rival[IS_SOUND] > 0 and rival[LOG_LIKELIHOOD] > best - 5 * scale
    if findings.noise:  # the finer structure of a random sample is its own, not the data's
        more: float = minimum(2 * least + doubt * rugged / 2, _SAMPLE_WORK / trial_cost)
    else:
        cheap = minimum(_CHEAP_WORK / trial_cost, 50 * rivals)
        more = doubt * maximum(maximum(rugged, cheap), 2 * findings.improved_at)
    return least + more


@kernel
def _next_parent(arena: Arena) -> int:
    """Each of the elite gets half as many moves as the one above it, and a newcomer first catches up."""
    findings, chosen, fewest = arena.findings, 0, INF
    for place in range(findings.kept if findings.kept < ELITE else ELITE):
        record = record_at(findings, place)
        moves = (record[CHILDREN] + 8) * (1 << place)
        if record[IS_SOUND] == findings.records[IS_SOUND] and moves < fewest:
            chosen, fewest = place, moves
    return chosen


@kernel
def _plan_moves(arena: Arena, round: Round, plans: Longs, donor: int) -> None:
    """Four moves from one of the best optima. The last may take a component from the optimum at place `donor`."""
    place, size = _next_parent(arena), arena.layout.size
    parent, owner = record_at(arena.findings, place), round.profiles + place * (1 + profile_size(arena))
    parent[CHILDREN] += 4
    if owner[0] != parent[NUMBER]:
        owner[0] = parent[NUMBER]
        copy(parent + (FIGURES + size), owner + 1, size)
        make_profile(arena, owner + 1, -1)
    for turn in range(4):
        plan = plans + turn * PLAN_SIZE
        plan[ORIGIN], plan[PARENT], plan[VACANCY] = MOVED, address_in(owner + 1), -1
        plan[DONOR] = plan[PARENT] if turn < 3 else address_in(record_at(arena.findings, donor) + (FIGURES + size))


@kernel
def _plan_round(arena: Arena, round: Round) -> None:
    findings = arena.findings
    is_small = arena.pass_cost > 2e4 or findings.starts < 64
    round.purpose, round.count = FOLLOWING, 8 if findings.starts < 16 else 16 if is_small else LARGEST_ROUND
    fresh = 0 if round.count == 8 else 4
    fill(round.records, round.count * findings.width, 0.0)
    for index in range(fresh):
        round.plans[index * PLAN_SIZE + ORIGIN] = FRESH
    for index in range(fresh, round.count, 4):
        donor = (findings.starts + index) // 4 % (findings.kept if findings.kept < _DONORS else _DONORS)
        _plan_moves(arena, round, round.plans + index * PLAN_SIZE, donor)
    open_round(arena, round)


@long_kernel
def close_round(arena: Arena, round: Round) -> None:
    """Take in the outcomes. The round becomes the next one, or empty once the best has stood for long enough."""
    findings, count = arena.findings, round.count
    for index in range(count):
        record = round.records + index * findings.width
        if record[TIMES_MET]:
            findings.starts += 1
            findings.iterations += to_int(record[ITERATIONS])
            record[NUMBER] = findings.starts
    for index in range(0 if round.purpose == ATTEMPT else count):
        if round.records[index * findings.width + TIMES_MET]:
            admit(findings, round.records + index * findings.width)
    if round.purpose == OPENING:
        findings.improved_at = findings.starts - STYLES if findings.starts > STYLES else 0
    round.count = 0
    may_go_on = round.purpose >= OPENING and findings.kept > 0 and findings.iterations * arena.pass_cost <= _MOST_WORK
    if may_go_on and findings.starts - findings.improved_at < _patience(arena, round.worthwhile):
        _plan_round(arena, round)


@long_kernel
def play_alone(arena: Arena, round: Round, passes: int) -> None:
    """Play rounds here while they are too small to share among threads, for about that many passes."""
    memory, last = allocate(share_size(arena.layout)), arena.findings.iterations + passes
    while 0 < round.count <= round.per_thread and arena.findings.iterations < last:
        run_trials(arena, open_share(arena.layout, round, memory, 0), 1 << 60)
        close_round(arena, round)
    release(memory)
