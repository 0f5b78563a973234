"""From a search's optima, or from one start, to a fit of all the data at the caller's tolerance."""

import math

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.fitting.em import Fit, Runner, rules_for
from mixserve.core.fitting.passes import sweep_all
from mixserve.core.fitting.problem import Problem
from mixserve.core.fitting.rare import start_with_cluster
from mixserve.core.fitting.search import FRESH, TRIAL_TOLERANCE, Optimum, Search, Trial
from mixserve.core.kernels import run as machine
from mixserve.core.kernels.blocks import EXACT_CUTOFF, FAST_CUTOFF
from mixserve.core.kernels.optima import OUTDONE
from mixserve.core.kernels.soundness import SOUND
from mixserve.core.kernels.structs import ATOMS, POINTS, ROWS
from mixserve.core.kernels.trials import MOVED
from mixserve.core.models.blueprint import Blueprint

_MOST_FINALISTS = 8
_MOST_FINISHED = 4
_PLAINLY_SPREAD = 100
"""A lone component on so many distinct values has not collapsed, and no further pass need show it."""


def run(
    problem: Problem,
    blueprint: Blueprint,
    start: Floats,
    cutoff: float,
    target: float | None = None,
    rehearse: bool = False,
) -> Fit:
    """One run, to the caller's tolerance on all the data. With a target it is rough, and may give up."""
    options, sample = problem.options, problem.ground.sample
    trace_length = options.max_iterations if "trace" in options.include else 0
    runner = Runner(blueprint, start, problem.clock, trace_length, -math.inf if target is None else target)
    rules = rules_for(options, cutoff) if target is None else rules_for(options, cutoff, TRIAL_TOLERANCE, racing=True)
    if sample.is_whole:
        runner.run_on(sample.pieces, rules)
        return runner.result(sample.pieces, problem.summary.n)
    if rehearse:
        runner.run_on(sample.pieces, rules_for(options, cutoff, 1e-3 * max(sample.noise, 1), 1000))
    lone = len(blueprint.members) == 1
    if lone and all(piece.kind in (POINTS, ATOMS, ROWS) for piece in sample.pieces):
        runner.forget()  # with nothing hidden, EM's own step is exact or Newton's
    runner.run_on_all(problem.source, rules)
    judged_on_sample = lone and problem.ground.size > _PLAINLY_SPREAD
    return runner.result(sample.pieces if judged_on_sample else problem.source, problem.summary.n)


def run_local(problem: Problem, search: Search, trials: list[Trial] | None = None) -> tuple[Fit, Floats]:
    """One run, and its start. What the caller left open is the best of a few guesses, after two steps each."""
    trials = trials or search.given_trials() or [FRESH] * (8 if len(search.blueprint.members) > 1 else 1)
    guesses = search.attempt(trials, rules_for(problem.options, EXACT_CUTOFF, iterations=2 if len(trials) > 1 else 0))
    guess = max(guesses, key=lambda guess: guess.rank)
    fit = run(problem, search.blueprint, guess.start, EXACT_CUTOFF)
    fit.from_start, search.findings.starts, search.findings.iterations = guess.from_start, 1, fit.iterations
    return fit, guess.start


def _finalists(problem: Problem, search: Search) -> list[Optimum]:
    """The best sound optima, in their order on all the data if the sample leaves doubt; then the best unsound."""
    optima = search.optima
    if len(optima) < 2:
        return optima
    lowest = optima[0].log_likelihood - search.findings.slack
    close = [o for o in optima[:_MOST_FINALISTS] if o.is_sound and o.log_likelihood > lowest]
    if len(close) > 1 and not problem.clock.is_out():
        scores = sweep_all(problem.source, search.blueprint, np.array([o.theta for o in close]), FAST_CUTOFF)[:, 0]
        close = [close[index] for index in np.argsort(-scores, kind="stable")]
    sound = close + [o for o in optima[len(close) :] if o.is_sound]
    return sound[:_MOST_FINISHED] + [o for o in optima if not o.is_sound][:1]


def _best_finalist(problem: Problem, search: Search, target: float | None) -> Fit | None:
    fits: list[Fit] = []
    for optimum in _finalists(problem, search):
        if fits and (fits[-1].is_sound or problem.clock.is_out()):
            break
        # Replaying the trial costs little, and makes `iterations` and `trace` those of one whole run.
        start = optimum.theta if problem.clock.search_was_cut else optimum.start
        fits.append(run(problem, search.blueprint, start, FAST_CUTOFF, target, rehearse=True))
        fits[-1].from_start, fits[-1].trial_number = optimum.from_start, optimum.number
        search.findings.iterations += fits[-1].iterations
        if target is None and optimum.is_sound and len(fits) == 1 and problem.ground.sample.noise:
            fits[0] = _repaired(problem, search, fits[0])
    # A spare component may show only at the end. As in the search, what that smaller model beats is a trap of EM.
    smaller = [fit.log_likelihood for fit in fits if fit.has_only_spares and search.blueprint.layout.free_weight == 1]
    floor = max(smaller, default=-math.inf) - OUTDONE
    possible = [
        fit for fit in fits if fit.ending != machine.IMPOSSIBLE and not (fit.is_sound and fit.log_likelihood < floor)
    ]
    return possible[0] if len(possible) == 1 else max(possible, key=lambda fit: fit.rank, default=None)


def _repaired(problem: Problem, search: Search, fit: Fit) -> Fit:
    """A spare component can be sound on a sample, and fail on all the data. Let it share a large cluster instead."""
    blueprint, tried = search.blueprint, [fit]
    while not tried[-1].is_sound and len(tried) <= _MOST_FINISHED and not problem.clock.is_out():
        theta = tried[-1].theta
        for k in (k for k, flaw in enumerate(tried[-1].flaws) if flaw != SOUND):
            moves = [Trial(MOVED, search.profile(theta, k), k)] * 16
            drafts = search.attempt(moves, rules_for(problem.options, FAST_CUTOFF, iterations=0))
            theta = max((draft.start for draft in drafts), key=lambda start: blueprint.rows(start)[k, 0], default=theta)
        tried.append(run(problem, blueprint, theta, FAST_CUTOFF))
    return tried[-1] if tried[-1].is_sound else fit


def rough_fit(problem: Problem, search: Search, target: float) -> Fit | None:
    """On all the data, but loosely, and given up when the target is out of reach. None if the data are impossible."""
    if (fit := _best_finalist(problem, search, target)) is None:
        return None
    # A random sample's noise is worth more than a few dozen rows, so these are judged here.
    for cluster in problem.ground.sample.rare_clusters:
        if problem.clock.is_out() or (start := start_with_cluster(problem.source, search, fit, cluster)) is None:
            continue
        rival = run(problem, search.blueprint, start, FAST_CUTOFF, target)
        fit = max(fit, rival, key=lambda found: found.rank)
    return fit


def finish(problem: Problem, search: Search) -> Fit | None:
    """The best optimum that is still sound when it is taken to the end. None if the data are impossible."""
    if not problem.ground.sample.rare_clusters:
        return _best_finalist(problem, search, None)
    # A component that fits only noise converges slowly, so the rare clusters get their turn after a few steps.
    rough = rough_fit(problem, search, math.inf)
    return rough and _repaired(problem, search, run(problem, search.blueprint, rough.theta, FAST_CUTOFF))
