"""The best fit so far, once the alarm has halted the work. Only one pass is left, to score it."""

import math

from mixserve.core import policy
from mixserve.core.em.clock import Reached
from mixserve.core.em.passes import score_all
from mixserve.core.em.run import IMPOSSIBLE, RUNNING
from mixserve.core.em.runner import rules_for
from mixserve.core.search.fit import Fit
from mixserve.core.search.optima import GIVEN
from mixserve.core.search.regularization import plain_spec
from mixserve.core.search.search import FRESH, Search
from mixserve.core.search.soundness import SOUND
from mixserve.core.search.task import FitTask


def _hasty_start(task: FitTask, search: Search) -> Reached:
    """The caller's start, or else one from so few rows that it takes no time."""
    spec, plan = search.spec, next(iter(search.given_plans()), FRESH)
    if plan.origin == GIVEN and plan.start is not None:
        return Reached(spec, plan.start, -math.inf, 0, [])
    if (dense_work := spec.structure.pass_cost) > policy.LONG_PASS:  # which fewer rows do not shorten
        task.clock.check_grace(dense_work * 0.5e-9)
    small = task.search_on(max(policy.HASTY_ROWS, policy.HASTY_ROWS_EACH * len(spec.members)), spec)
    (guess,) = small.attempt([plan], rules_for(task.options, policy.FAST_CUTOFF, iterations=0))
    return Reached(spec, guess.start, -math.inf, 0, [])


def _furthest(task: FitTask, search: Search, held: Fit | None) -> Reached | None:
    found = [own for own in (task.clock.reached,) if own and own.spec is search.spec]
    for fit in (held, search.best):
        if fit and fit.ending != IMPOSSIBLE and math.isfinite(fit.log_likelihood):
            height = math.inf if fit is held and search.data.sample.noise else fit.log_likelihood
            found.append(Reached(search.spec, fit.theta, height, 0, []))
    return max(found, key=lambda own: own.height, default=None)


def salvage(task: FitTask, search: Search, held: Fit | None = None) -> Fit:
    """`held` is what a choice has made of the search's best. Raises `Overdue` if the grace is too short as well."""
    clock = task.clock
    clock.begin_last_pass()
    spec, theta, _, iterations, trace = _furthest(task, search, held) or _hasty_start(task, search)
    log_likelihood, label_fit, masses = score_all(task.source, plain_spec(spec), theta)
    clock.check()
    if not math.isfinite(log_likelihood):
        raise clock.overdue()
    flaws = [SOUND] * len(masses)  # none is known, and its status promises nothing
    return Fit(
        spec,
        theta,
        RUNNING,
        iterations,
        log_likelihood,
        label_fit,
        True,
        log_likelihood,
        flaws=flaws,
        masses=masses.tolist(),
        trace=trace,
        is_salvaged=True,
    )
