"""From a search's optima, or from one start, to a fit of all the data at the caller's tolerance."""

import math

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.data.block import ATOMS, POINTS, WINDOWS
from mixserve.core.data.shards import Shards
from mixserve.core.data.source import Source
from mixserve.core.em.passes import sweep_all
from mixserve.core.em.run import IMPOSSIBLE
from mixserve.core.em.runner import Runner, rules_for
from mixserve.core.model.spec import ModelSpec
from mixserve.core.search.fit import Fit, judged
from mixserve.core.search.optima import MOVED
from mixserve.core.search.rare import start_with_cluster
from mixserve.core.search.regrouping import reconsidered
from mixserve.core.search.search import FRESH, Plan, Search
from mixserve.core.search.soundness import SOUND
from mixserve.core.search.task import FitTask


def _judged(task: FitTask, runner: Runner, data: Source | Shards) -> Fit:
    fit = judged(runner, data, task.summary.n)
    task.clock.check()
    return fit


def run(
    task: FitTask,
    spec: ModelSpec,
    start: Floats,
    cutoff: float = policy.FAST_CUTOFF,
    target: float | None = None,
    rehearse: bool = False,
) -> Fit:
    """One run, to the caller's tolerance on all the data. With a target it is rough, and may give up."""
    options, sample, is_rough = task.options, task.sample, target is not None
    trace_length = options.max_iterations if "trace" in options.include else 0
    runner = Runner(spec, start, task.clock, trace_length, -math.inf if target is None else target)
    rules = rules_for(
        options,
        cutoff,
        policy.TRIAL_TOLERANCE * is_rough,
        is_racing=is_rough,
        polishes=sample.is_whole and not is_rough,
    )
    if sample.is_whole:
        runner.run_on(sample.shards, rules)
        return _judged(task, runner, sample.shards)
    if rehearse and not any(member.family.has_moving_ends for member in spec.members):  # ends would close on the sample
        tolerance = policy.REHEARSAL_TOLERANCE * max(sample.noise, 1)
        runner.run_on(sample.shards, rules_for(options, cutoff, tolerance, policy.REHEARSAL_ITERATIONS))
    is_lone = len(spec.members) == 1
    if is_lone and all(shard.kind in (POINTS, ATOMS) for shard in sample.shards):
        runner.run.remembered = 0  # with nothing hidden, EM's own step is exact or Newton's
    runner.run_on_all(task.source, rules)
    is_plain = is_lone and sum([len(own) for own in sample.shards if own.kind != WINDOWS]) > policy.PLAINLY_SPREAD
    return _judged(task, runner, sample.shards if is_plain else task.source)


def run_local(task: FitTask, search: Search, plans: list[Plan] | None = None) -> Fit:
    """One run. What the caller left open is the best of a few guesses, after two steps each."""
    plans = plans or search.given_plans() or [FRESH] * (policy.COMPLETIONS if len(search.spec.members) > 1 else 1)
    rules = rules_for(task.options, policy.EXACT_CUTOFF, iterations=2 if len(plans) > 1 else 0)
    guess = max(search.attempt(plans, rules), key=lambda guess: guess.rank)
    fit = run(task, search.spec, guess.start, policy.EXACT_CUTOFF)
    fit.start, fit.from_start, search.record.starts, search.record.iterations = (
        guess.start,
        guess.from_start,
        1,
        fit.iterations,
    )
    return fit


def _finalists(task: FitTask, search: Search) -> list[Fit]:
    """The best sound optima, in their order on all the data if the sample leaves doubt; then the best unsound."""
    optima = search.optima
    if len(optima) < 2:
        return optima
    lowest = optima[0].log_likelihood - search.record.slack
    close = [own for own in optima[: policy.FINALISTS] if own.is_sound and own.log_likelihood > lowest]
    if len(close) > 1 and not task.clock.is_out():
        scores = sweep_all(task.source, search.spec, np.array([own.theta for own in close]), policy.FAST_CUTOFF)[:, 0]
        close = [close[index] for index in np.argsort(-scores, kind="stable")]
    sound = close + [own for own in optima[len(close) :] if own.is_sound]
    return sound[: policy.FINISHED] + [own for own in optima if not own.is_sound][:1]


def _best_finalist(task: FitTask, search: Search, target: float | None) -> Fit | None:
    fits: list[Fit] = []
    for optimum in _finalists(task, search):
        if fits and (fits[-1].is_sound or task.clock.is_out()):
            break
        # Replaying the trial costs little, and makes `iterations` and `trace` those of one whole run.
        is_apart = bool(search.record.noise) and -optimum.label_fit < policy.APART * search.data.evidence_n
        start = optimum.theta if task.clock.search_was_cut or is_apart else optimum.start
        fits.append(run(task, search.spec, start, target=target, rehearse=not is_apart))
        fits[-1].from_start, fits[-1].number = optimum.from_start, optimum.number
        search.record.iterations += fits[-1].iterations
        if target is None and optimum.is_sound and len(fits) == 1 and task.search_data.sample.noise:
            fits[0] = _repaired(task, search, fits[0])
    floor = max([fit.floor for fit in fits], default=0.0) - policy.OUTDONE  # a flaw may show only at the end
    possible = [fit for fit in fits if fit.ending != IMPOSSIBLE and not (fit.is_sound and fit.log_likelihood < floor)]
    return max(possible, key=lambda fit: fit.rank, default=None)


def _repaired(task: FitTask, search: Search, fit: Fit) -> Fit:
    """A component to spare can be sound on a sample, and fail on all the data. Let it share a large cluster instead."""
    tried, rules = [fit], rules_for(task.options, policy.FAST_CUTOFF, iterations=0)
    while not tried[-1].is_sound and len(tried) <= policy.FINISHED and not task.clock.is_out():
        theta = tried[-1].theta
        for k in (k for k, flaw in enumerate(tried[-1].flaws) if flaw != SOUND):
            moves = [Plan(MOVED, parent=search.diagnose(theta, k), vacancy=k)] * policy.REPAIR_STARTS
            theta = max(
                (found.start for found in search.attempt(moves, rules)), key=lambda start: start[k], default=theta
            )
        tried.append(run(task, search.spec, theta))
    return tried[-1] if tried[-1].is_sound else fit


def _with_rare_clusters(task: FitTask, search: Search, fit: Fit, target: float) -> Fit:
    """A random sample's noise is worth more than a few dozen rows, so these are judged on all the data."""
    for cluster in task.search_data.sample.rare_clusters:
        if not task.clock.is_out() and (start := start_with_cluster(task.source, search, fit, cluster)) is not None:
            fit = max(fit, run(task, search.spec, start, target=target), key=lambda found: found.rank)
    return fit


def rough_fit(task: FitTask, search: Search, target: float) -> Fit | None:
    """On all the data, but loosely, and given up when the target is out of reach. None if the data are impossible."""
    fit = _best_finalist(task, search, target)
    return fit and _with_rare_clusters(task, search, fit, target)


def _regrouped(task: FitTask, search: Search, target: float | None) -> Fit | None:
    """On a sample, a spare component that fits its noise can outweigh two clusters that share one. So look at more."""
    if not (search.doubtful and search.record.noise and search.best) or task.clock.cuts_search():
        return None
    found = reconsidered(task.larger_search(search.spec), search.best)
    fit = found and run(task, search.spec, found.theta, target=target)
    return fit if fit and fit.is_sound else None


def finish(task: FitTask, search: Search) -> Fit | None:
    """The best optimum that is still sound when it is taken to the end. None if the data are impossible."""
    # A component that fits only noise converges slowly, so the rare clusters get their turn after a few steps.
    target = math.inf if task.search_data.sample.rare_clusters else None
    fit = _regrouped(task, search, target) or _best_finalist(task, search, target)
    if fit is None or target is None:
        return fit
    return _repaired(task, search, run(task, search.spec, _with_rare_clusters(task, search, fit, target).theta))
