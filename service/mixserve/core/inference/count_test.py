"""Are there this many components, or would one fewer do? A likelihood-ratio test, by a parametric bootstrap.

The ratio has no χ² distribution, since the smaller model lies on the boundary of the larger. Each replicate is drawn
from the smaller model, and both are fitted to it by the search that the data had.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixserve.core.control import Control
from mixserve.core.data.partitions import Partition
from mixserve.core.data.source import Source
from mixserve.core.em.clock import Clock
from mixserve.core.errors import InputError
from mixserve.core.inference.bootstrap import Deadline, bootstrap
from mixserve.core.inference.distribution import Distribution
from mixserve.core.inference.recording import Recorder, replicate_size
from mixserve.core.inference.unrounding import column_steps
from mixserve.core.model.entries import ends_taken
from mixserve.core.model.entry import Entry
from mixserve.core.options import CovarianceType
from mixserve.core.results import Result
from mixserve.core.search.finishing import finish, run_local
from mixserve.core.search.fit import Fit
from mixserve.core.search.regularization import is_shrunk
from mixserve.core.search.search import Search
from mixserve.core.search.task import FitTask

_NAME = "likelihood_ratio_bootstrap"
_ENOUGH_BEYOND = 20
"""Replicates that reach the statistic. The p-value is then above 0.1, and known to about a fifth of itself."""
_OUT_OF_REACH, _REACH_PER_PARAMETER = 10.0, 2.0
"""In log-likelihood. A replicate's trial gives up if it will end this far below the data's gain, and more for each
parameter of the extra component. Chance seldom gains as much, so a search that could matter is not cut short."""
_TOLERANCE = 1e-3
"""Of a replicate's fits. Its ratio is only compared with the data's."""


def _check(task: FitTask) -> None:
    entries = task.asked
    if any("weight" in entry.fixed for entry in entries):
        raise InputError("count_test takes a component away, which fixed weights forbid. Free them.", "/include")
    if sum(entry.counts[-1] for entry in entries) < 2:
        raise InputError("count_test compares with one component fewer. Ask for at least two.", "/include")


def _unstarted(entry: Entry) -> Entry:
    return replace(entry, values=entry.held, counts=range(1, 2), is_choice=False)


def _ends_from(source: Source, entry: Entry) -> Entry:
    taken = ends_taken(entry.from_data, source.summary.ends)
    return replace(entry, values={**entry.values, **taken}) if taken else entry


def _smaller(members: Sequence[Entry]) -> list[list[Entry]]:
    """Each different model of one component fewer."""
    firsts = {member.likeness: k for k, member in enumerate(members) if not member.is_added}
    return [[*members[:k], *members[k + 1 :]] for k in firsts.values()]


def _best(
    task: FitTask,
    models: Sequence[Sequence[Entry]],
    kind: CovarianceType,
    worthwhile: float = -math.inf,
    enough: float = math.inf,
) -> Fit | None:
    """The best sound fit of any of the models. Below `worthwhile`, and from `enough` up, it is left rough."""
    fits: list[Fit | None] = []
    for members in models:
        search = Search(task.search_data, task.spec(members, kind), task.options, task.clock)
        if task.options.search == "local":
            fits.append(run_local(task, search))
            continue
        is_whole = search.data.sample.is_whole  # otherwise its heights are not those of all the data
        search.explore(worthwhile=worthwhile, enough=enough if is_whole else math.inf)
        is_told = len(members) == 1 or not worthwhile <= search.record.best_sound() < enough
        fits.append(search.best if is_told and is_whole else finish(task, search))
    return max((fit for fit in fits if fit and fit.is_sound), key=lambda fit: fit.log_likelihood, default=None)


def _ratio(larger: Fit | None, smaller: Fit) -> float:
    """A component that has no sound optimum gains nothing."""
    return max(2 * (larger.log_likelihood - smaller.log_likelihood), 0.0) if larger and larger.is_sound else 0.0


def count_test(task: FitTask, fit: Fit, seconds: float) -> Result:
    """Where a choice of count ended at one component, the test is of two against it."""
    _check(task)
    part = task.source.inline
    assert part is not None
    control, kind = Deadline(task.source.control, seconds), fit.spec.covariance_type
    members = [_unstarted(member) for member in fit.spec.members]
    asked = [member for member in members if not member.is_added]
    if is_grown := len(asked) == 1:
        members.insert(0, next((_unstarted(own) for own in task.asked if own.counts[-1] > 1), None) or asked[0])
    steps = column_steps(part.intake, task.body)
    recorder = Recorder(part.intake, task.source.scoring, task.options.resolution is None, steps=steps)
    is_penalized = task.facts.blur is not None or task.shrinks
    options = replace(
        task.options,
        include=(),
        covariance_type="auto" if task.shrinks else kind,
        standardize=task.standardize,
        robust=is_penalized or len(asked) < len(fit.spec.members),  # otherwise draws have nothing to screen for
        tolerance=max(task.options.tolerance, _TOLERANCE),
        resolution=task.source.scoring.resolution,
    )
    has_background = any(member.is_added and not member.family.discrete for member in members)
    own_numbers = max(role.size for role in task.spec(members, kind).structure.roles)
    reach = _OUT_OF_REACH + _REACH_PER_PARAMETER * (1 + own_numbers)
    observed: list[float] = []
    null: list[tuple[Distribution, list[Entry], int]] = []

    def observe() -> float:
        own = copy.copy(task)
        own.clock = Clock(control, math.inf)
        own.shrink_towards(task.facts.covariance)  # as a replicate's will, and not towards what a choice found
        smaller = _best(own, _smaller(members), kind)
        if smaller is None:
            detail = "count_test needs a sound fit with one component fewer, and these data have none. Leave it out."
            raise InputError(detail, "/include")
        truth = Distribution(smaller.spec, smaller.theta, control)
        null.append((truth, entries := truth.entries(), replicate_size(task.summary.n, entries)))
        # Replicates are judged by the objective that was climbed, which a penalty makes other than the likelihood.
        is_alike = not is_grown and task.facts.blur is None and not (fit.spared or is_shrunk(fit))
        observed.append(_ratio(fit if is_alike else _best(own, [members], kind), smaller))
        return observed[0]

    def replicate(rng: np.random.Generator, serial: Control) -> float:
        source = Source(Partition(recorder.replicate(*null[0], rng), for_search=True), serial)
        asked = [_ends_from(source, member) for member in members if not member.is_added]
        own = FitTask(source, asked, options, Clock(serial, math.inf))  # type: ignore[arg-type]
        if has_background and own.may_add_background and not own.dirt.has_outliers:
            own.allow_for(replace(own.dirt, has_outliers=True))
        larger = own.entries
        smaller = _best(own, _smaller(larger), kind)
        if smaller is None:
            return math.nan
        enough = smaller.log_likelihood + observed[0] / 2
        worthwhile = enough - reach if observed[0] / 2 > reach else -math.inf
        return _ratio(_best(own, [larger], kind, worthwhile, enough), smaller)

    test = bootstrap(observe, replicate, control, options.seed, enough_beyond=_ENOUGH_BEYOND)
    return Result(test=_NAME, components=len(asked) + is_grown, **test)
