"""A search goes in rounds of trials, whose results steer the next round. docs/search.md explains the effort."""

from mixserve.core import policy
from mixserve.core.compile.declare import kernel, long_kernel
from mixserve.core.compile.elementary import INF
from mixserve.core.compile.linear import copy
from mixserve.core.compile.vector import absolute, clip, maximum, minimum, to_int
from mixserve.core.model.mixture import Mixture
from mixserve.core.search.fresh import STYLES
from mixserve.core.search.optima import FRESH, MOVED, Optima
from mixserve.core.search.trials import Round, TrialRunner

ATTEMPT, SINGLE, OPENING, FOLLOWING = range(4)
"""A round's purpose. An ATTEMPT's outcomes are its caller's alone. Only the last two lead to further rounds."""


@kernel
def open_round(runner: TrialRunner) -> None:
    """Its trials are planned. Number them, and set what they are up against."""
    round, optima = runner.round, runner.round.optima
    for index in range(round.count):
        trial = optima.trials[index]
        # Fresh starts are numbered apart, so that they go through their styles in turn.
        trial.serial = optima.fresh_starts if trial.origin == FRESH else (1 << 30) + optima.starts + index
        trial.times_met, optima.fresh_starts = 0, optima.fresh_starts + (trial.origin == FRESH)
    within_reach = optima.best_sound() - minimum(policy.STEPPING_STONE, runner.run.mixture.count)
    round.target = maximum(within_reach, round.worthwhile) - optima.slack
    round.per_thread = to_int(policy.THREAD_WORK / (policy.TYPICAL_PASSES * round.pass_cost))


@kernel
def _least_patience(round: Round, mixture: Mixture) -> int:
    is_mixed = False
    for k in range(mixture.count):
        is_mixed = is_mixed or (mixture.components[k].kind > 0 and not mixture.components[k].is_added)
    return (policy.PATIENCE + policy.PATIENCE_PER_COMPONENT * round.doubtful) * (2 if is_mixed else 1)


@kernel
def _ruggedness(optima: Optima) -> float:
    """From 0 to 1: many recent trials ended just below the best, and few at it."""
    recent, returns, misses = minimum(optima.reached, policy.RECENT_TRIALS), 0, 0
    for at in range(recent):
        gap = (optima.best_sound() - optima.heights[at]) / maximum(optima.noise, 1.0)
        returns, misses = (
            returns + (absolute(gap) < policy.REAL_GAIN),
            misses + (policy.REAL_GAIN < gap < policy.NEAR_MISS),
        )
    rarity = (policy.MANY_RETURNS - returns / recent) / (policy.MANY_RETURNS - policy.FEW_RETURNS)
    ruggedness: float = minimum(misses / recent / policy.NEAR_MISS_SHARE, 1.0) * clip(rarity, 0.0, 1.0)
    return ruggedness


@kernel
def _close_rivals(optima: Optima) -> int:
    rivals, lowest = 0, optima.best_sound() - policy.CLOSE_RIVAL
    for place in range(1, optima.kept):
        rivals += optima.ranked[place].is_sound and optima.ranked[place].log_likelihood > lowest
    return rivals


@kernel
def _patience(round: Round, mixture: Mixture) -> float:
    """How many trials in a row may fail to improve on the best."""
    optima, least, trial_cost = round.optima, _least_patience(round, mixture), policy.TYPICAL_PASSES * round.pass_cost
    if optima.best_sound() < round.worthwhile and not optima.noise:
        return least
    if optima.best_sound() == -INF:
        return policy.UNSOUND_PATIENCE * least
    breadth = 1 + minimum(round.points.dimensions, policy.RUGGED_DIMENSIONS) / 2
    rugged = policy.RUGGED_TRIALS * minimum(round.doubtful, policy.RUGGED_COMPONENTS) * breadth
    if optima.noise:  # the finer structure of a random sample is its own, not the data's
        more: float = minimum(2 * least + _ruggedness(optima) * rugged / 2, policy.SAMPLE_WORK / trial_cost)
    else:
        cheap = minimum(policy.CHEAP_WORK / trial_cost, policy.TRIALS_PER_RIVAL * _close_rivals(optima))
        more = _ruggedness(optima) * maximum(maximum(rugged, cheap), 2 * optima.improved_at)
    return least + more


@kernel
def _goes_on(round: Round, mixture: Mixture) -> bool:
    optima = round.optima
    if round.purpose < OPENING or not optima.kept or optima.iterations * round.pass_cost > round.most_work:
        return False
    return optima.best_sound() < round.enough and optima.starts - optima.improved_at < _patience(round, mixture)


@kernel
def _next_parent(optima: Optima) -> int:
    chosen, fewest = 0, INF
    for place in range(minimum(optima.kept, policy.ELITE)):
        moves = (optima.ranked[place].children + policy.ELITE_HEAD_START) * (1 << place)
        if optima.ranked[place].is_sound == optima.ranked[0].is_sound and moves < fewest:
            chosen, fewest = place, moves
    return chosen


@kernel
def _plan_moves(runner: TrialRunner, first: int) -> None:
    """From one of the best optima. The last moves may borrow from another."""
    round, optima = runner.round, runner.round.optima
    place = _next_parent(optima)
    parent, diagnosis = optima.ranked[place], round.elite[place]
    donor = (optima.starts + first) // policy.MOVES_PER_PARENT % minimum(optima.kept, policy.DONORS)
    parent.children += policy.MOVES_PER_PARENT
    if diagnosis.number != parent.number:
        diagnosis.number = parent.number
        copy(parent.theta, diagnosis.theta, runner.run.mixture.size)
        diagnosis.examine(runner.tally, round.points, round.shards, round.shard_count)
    for turn in range(policy.MOVES_PER_PARENT):
        trial = optima.trials[first + turn]
        trial.origin, trial.parent, trial.vacancy, trial.donor = MOVED, diagnosis, -1, optima.ranked[donor].theta
        trial.has_donor = donor != place and turn >= (1 - policy.BORROW_SHARE) * policy.MOVES_PER_PARENT


@kernel
def _plan_round(runner: TrialRunner) -> None:
    round, optima = runner.round, runner.round.optima
    is_first = optima.starts < 2 * policy.FIRST_ROUND
    is_small = round.pass_cost > policy.CHEAP_PASS or optima.starts < 2 * policy.LARGEST_ROUND
    round.count = policy.FIRST_ROUND if is_first else policy.SMALL_ROUND if is_small else policy.LARGEST_ROUND
    round.purpose, fresh = FOLLOWING, 0 if is_first else policy.MOVES_PER_PARENT
    for index in range(fresh):
        optima.trials[index].origin = FRESH
    for first in range(fresh, round.count, policy.MOVES_PER_PARENT):
        _plan_moves(runner, first)
    open_round(runner)


@long_kernel
def close_round(runner: TrialRunner) -> None:
    """Take in the outcomes. The round becomes the next one, or empty once the best has stood for long enough."""
    round, optima = runner.round, runner.round.optima
    for index in range(round.count):
        trial = optima.trials[index]
        if trial.times_met:
            optima.starts, optima.iterations = optima.starts + 1, optima.iterations + trial.iterations
            trial.number = optima.starts
    for index in range(0 if round.purpose == ATTEMPT else round.count):
        if optima.trials[index].times_met:
            optima.admit(index)
    if round.purpose == OPENING:
        optima.improved_at = maximum(optima.starts - len(STYLES), 0)
    round.count = 0
    if _goes_on(round, runner.run.mixture):
        _plan_round(runner)


@long_kernel
def play_alone(runner: TrialRunner, passes: int) -> None:
    """Play rounds here while they are too small to share among threads, for about that many passes."""
    round, last = runner.round, runner.round.optima.iterations + passes
    while 0 < round.count <= round.per_thread and round.optima.iterations < last:
        runner.take(0)
        runner.work(1 << 60)
        close_round(runner)
