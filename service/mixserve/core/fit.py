"""The fits: a mixture, the normal, and many at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from mixserve.core import policy
from mixserve.core.control import Control, Workers
from mixserve.core.data import Data
from mixserve.core.data.intake import as_data
from mixserve.core.data.partitions import Partition, Partitions, is_partitioned
from mixserve.core.data.source import Source
from mixserve.core.data.summary import check_spread
from mixserve.core.dirt import Dirt
from mixserve.core.em import run as machine
from mixserve.core.em.clock import Clock
from mixserve.core.errors import InputError
from mixserve.core.inference.cautions import about_choice, about_data, about_weights, rounded_to_the_edge, unbounded
from mixserve.core.inference.closed_form import add_extras_to, from_averages, normal_of
from mixserve.core.inference.extras import add_extras, check_extras
from mixserve.core.inference.report import fit_result, put_in_place, search_report
from mixserve.core.inference.snags import past_snags
from mixserve.core.inference.usable import as_returned
from mixserve.core.model.entries import Components, is_single
from mixserve.core.options import DEFAULTS, FitOptions, code_of
from mixserve.core.results import Result
from mixserve.core.search.finishing import finish, run_local
from mixserve.core.search.fit import Fit
from mixserve.core.search.lone import fit_lone
from mixserve.core.search.regrouping import search_in_full
from mixserve.core.search.regularization import settle
from mixserve.core.search.salvage import salvage
from mixserve.core.search.screening import (
    has_component_on,
    has_component_to_spare,
    has_scattered_component,
    leaves_outliers,
    needs_background,
)
from mixserve.core.search.search import Search
from mixserve.core.search.selection import Selection
from mixserve.core.search.standings import Standings
from mixserve.core.search.task import FitTask
from mixserve.core.tables.task import TableTask

_FEW = 2 * policy.OUTLIER_SHARE
"""The most that a background may take, where only a fit showed the outliers."""


def source_of(data: Data | Partitions | ArrayLike, control: Control, for_search: bool = False) -> Source:
    parts: Any = data if is_partitioned(data) else Partition(as_data(data), for_search=for_search)  # type: ignore[arg-type]
    return Source(parts, control)


def refuse_roles(source: Source) -> None:
    if source.summary.design or source.summary.labels:
        raise InputError("Column families, covariates and known labels are for /fit/mixture. Send them there.", "/data")


def _task(source: Source, components: Components, options: FitOptions, clock: Clock) -> FitTask:
    check_extras(source, options)
    return (TableTask if source.summary.design else FitTask)(source, components, options, clock)


def pose(
    data: Data | Partitions | ArrayLike, components: Components, options: FitOptions, control: Control | None
) -> FitTask:
    clock = Clock(control or Control(), options.time_limit)
    return _task(source_of(data, clock.control, not is_single(components)), components, options, clock)


def present(task: FitTask, fit: Fit, search: Result) -> Result:
    values, log_likelihood = as_returned(task, fit, put_in_place(fit))
    for optimum in search["optima"] if log_likelihood != fit.log_likelihood else ():
        optimum["log_likelihood"] = log_likelihood + (optimum["log_likelihood"] - fit.log_likelihood)
    result = fit_result(fit, values, log_likelihood, task.summary, task.source.scoring.resolution, search)
    result["warnings"] += [
        *about_data(task, fit, values),
        *about_weights(task.source),
        *unbounded(task, fit),
        *rounded_to_the_edge(task.source),
    ]
    task.amend(result, fit)
    if task.options.has_extras:
        add_extras(result, task, fit, values)
    return result


def _possible(fit: Fit | None) -> Fit:
    if fit is None or fit.ending == machine.IMPOSSIBLE:
        detail = "These parameters give some of the data probability 0. Free them, or give a start nearer the data."
        raise InputError(detail, "/components")
    return fit


class _Found(NamedTuple):
    fit: Fit
    search: Search
    tried: Standings | None = None
    """If there was a choice."""


def _find(task: FitTask, may_salvage: bool = False) -> _Found:
    search, tried = None, None
    try:
        if task.covariance_type == "auto" or any(entry.is_choice for entry in task.asked):
            tried = (selection := Selection(task)).tried
            best = selection.choose()
            fit, search = best.fit, best.search
        else:
            search = task.search([entry.counts[0] for entry in task.asked], task.covariance_type)
            if task.options.search == "local":
                fit = run_local(task, search)
            else:
                work = policy.SCANT_WORK if task.scant_islands else policy.MOST_WORK
                search_in_full(search, search.given_plans(), work=work)
                fit = finish(task, search)
        task.clock.check()
    except Exception as error:
        leader = tried.winner if tried else None
        if not (may_salvage and task.clock.was_late(error) and (search := leader.search if leader else search)):
            raise
        fit = salvage(task, search, leader.fit if leader else None)
    return _Found(_possible(fit), search, tried)


def _find_robustly(task: FitTask, may_salvage: bool) -> _Found:
    """A background stays only if it earns its place, and is tried if the fit leaves outliers that the data hid."""
    found, dirt, kind = _find(task, may_salvage), task.dirt, task.covariance_type
    try:
        if not task.may_add_background or found.fit.is_salvaged or task.clock.cuts_search():
            return found
        return _with_small_clusters(task, _reconsidered(task, found), dirt)
    except Exception as error:
        if not task.clock.was_late(error):
            raise
        task.clock.search_was_cut = True
        task.allow_for(dirt, kind)
        return found


def _reconsidered(task: FitTask, found: _Found) -> _Found:
    if (dirt := task.dirt).has_outliers:
        is_needed = needs_background(found.fit, found.search, dirt.body.background_share if dirt.body else _FEW)
        has_room = dirt.body and not dirt.body.has_strays and len(task.scant_islands) < len(dirt.body.islands)
        if is_needed and not has_room:
            return found
        task.allow_for(replace(dirt, has_outliers=False, body=None))
        plain = _find(task)
        if not is_needed or has_component_to_spare(found.fit, plain.fit, dirt, task.search_data.sample):
            return plain
        task.allow_for(dirt)
        return found
    fits = [found.fit, *(found.tried.smaller_fits() if found.tried else ())]
    is_scattered = any(has_scattered_component(fit, task.summary) for fit in fits)
    if is_scattered or any(leaves_outliers(fit, task.search_data.sample) for fit in fits):
        task.allow_for(replace(dirt, has_outliers=True))
        other, criterion = _find(task), task.options.criterion
        # A wide normal that describes those rows better than the background is a skewed cluster's tail.
        is_tail = is_scattered and other.fit.criteria[criterion] > found.fit.criteria[criterion] - policy.CONTENDING
        if not is_tail and needs_background(other.fit, other.search, policy.BACKGROUND_SHARE if is_scattered else _FEW):
            return other
        task.allow_for(dirt)
    return found


def _with_small_clusters(task: FitTask, found: _Found, dirt: Dirt) -> _Found:
    """Where a far group has too few rows for the default's full covariance, a simpler one may give it a component."""
    if not (islands := task.scant_islands):
        return found
    settled = task.dirt
    task.allow_for(dirt, "auto")
    other, sample = _reconsidered(task, _find(task)), task.search_data.sample
    if has_component_on(other.fit, islands) and has_component_to_spare(found.fit, other.fit, dirt, sample):
        return other
    task.allow_for(settled, "full")
    return found


def solve(task: FitTask, may_salvage: bool = True) -> tuple[Result, Fit]:
    """A caller that already has an answer has no use for a salvaged fit, and gets `Overdue`."""
    with task.clock.running():
        return _solve(task, may_salvage)


def _solve(task: FitTask, may_salvage: bool) -> tuple[Result, Fit]:
    if lone := fit_lone(task):
        fit = _possible(lone)
        return present(task, fit, search_report(fit, None, (), True) | {"starts": 1, "iterations": fit.iterations}), fit
    fit, search, tried = _find_robustly(task, may_salvage)
    task.clock.silence()
    fit = past_snags(task, search, fit)
    searches = [contender.search for contender in tried.values()] if tried else [search]
    objective, (fit, is_regularized) = fit.log_likelihood, settle(task, search, fit)
    result = present(task, fit, search_report(fit, search, searches, not task.clock.search_was_cut, objective))
    result["regularized"] = is_regularized
    if tried:
        result["candidates"] = tried.candidates(None if is_regularized else fit)
        result["warnings"] += about_choice(task, tried.winner.shape)
    return result, fit


def fit_mixture(
    data: Data | Partitions | ArrayLike,
    components: Components = None,
    options: FitOptions = DEFAULTS,
    control: Control | None = None,
) -> Result:
    """The best sound mixture of those components: by default, of 1 to 9 normals."""
    if not (result := from_averages(data, components, options, control)):
        return solve(pose(data, components, options, control))[0]
    result["search"]["starts"] = 1
    if options.has_extras:
        add_extras_to(result, pose(data, components, options, control))
    return result


def _any_normal(data: Data | Partitions | ArrayLike, options: FitOptions, control: Control | None) -> Result:
    clock = Clock(control or Control(), options.time_limit)
    refuse_roles(source := source_of(data, clock.control))
    check_spread(summary := source.summary, False)
    is_incomplete = summary.has_gaps or summary.has_intervals or summary.is_truncated or options.resolution
    if is_incomplete or options.covariance_type == "auto":
        result = solve(_task(source, 1, _for_normal(options), clock))[0]
        if result["status"] == "degenerate":
            cause = "The columns are linearly dependent" if summary.dimensions > 1 else "The variance shrinks to 0"
            mend = "Leave a column out, or give more data."
            raise InputError(f"{cause}, so the likelihood has no maximum. {mend}", "/data")
        return result
    check_spread(summary, code_of(options.covariance_type or "full")[2] != "I")
    result = normal_of(source, options)
    if options.has_extras:
        add_extras_to(result, _task(source, 1, _for_normal(options), clock))
    return result


def _for_normal(options: FitOptions) -> FitOptions:
    return replace(options, covariance_type=options.covariance_type or "full", robust=False)


def fit_normal(
    data: Data | Partitions | ArrayLike, options: FitOptions = DEFAULTS, control: Control | None = None
) -> Result:
    """The maximum-likelihood normal: in closed form for complete data, and otherwise by EM."""
    if not (result := from_averages(data, 1, options, control)):
        result = _any_normal(data, options, control)
    elif options.has_extras:
        add_extras_to(result, pose(data, 1, options, control))
    component = result["model"]["components"][0]
    result["mean"] = component["mean"]
    if result["dimensions"] > 1:
        result["covariance"] = component["covariance"]
    else:
        result["variance"], result["std"] = component["variance"], math.sqrt(component["variance"])
    return result


def fit_many(
    jobs: Sequence[tuple[Data, Components, FitOptions]],
    control: Control | None = None,
    fit: Callable[..., Result] = fit_mixture,
) -> list[Result | InputError]:
    """Independent mixture fits, on all cores. One bad job spoils no other."""
    control = control or Control()
    each = control.on(Workers(1)) if len(jobs) > 4 * control.workers.threads else control

    def attempt(job: tuple[Data, Components, FitOptions]) -> Result | InputError:
        try:
            return fit(*job, each)
        except InputError as error:
            return error.with_traceback(None)

    return control.workers.map(attempt, jobs)
