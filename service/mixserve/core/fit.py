"""The fits: a mixture, the normal, and many at once."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mixserve.core.control import Control, Workers
from mixserve.core.data import Data
from mixserve.core.errors import InputError
from mixserve.core.families.base import Values
from mixserve.core.families.special import LOG_2PI
from mixserve.core.fitting.clock import Clock
from mixserve.core.fitting.em import Fit
from mixserve.core.fitting.finishing import finish, run_local
from mixserve.core.fitting.problem import Components, Problem
from mixserve.core.fitting.report import fit_result, put_in_place, search_report
from mixserve.core.fitting.selection import Selection
from mixserve.core.inference.cautions import about_choice, rounded_to_the_edge, unbounded
from mixserve.core.inference.extras import add_extras, check_extras
from mixserve.core.kernels import run as machine
from mixserve.core.kernels.soundness import SOUND
from mixserve.core.observations.intake import as_data
from mixserve.core.observations.partitions import Partition, Partitions
from mixserve.core.observations.source import Source
from mixserve.core.observations.summary import check_spread
from mixserve.core.options import DEFAULTS, FitOptions
from mixserve.core.results import FitResult, SearchReport


def pose(
    data: Data | Partitions | ArrayLike, components: Components, options: FitOptions, control: Control | None
) -> Problem:
    control = control or Control()
    clock = Clock(control, options.time_limit)
    if hasattr(data, "map") and not hasattr(data, "__array__"):  # a pandas series has a `map` too
        source = Source(data, control)  # type: ignore[arg-type]
    else:
        source = Source(Partition(as_data(data), for_search=components != 1), control)  # type: ignore[arg-type]
    check_extras(source, options)
    return Problem(source, components, options, clock)


def present(problem: Problem, fit: Fit, search: SearchReport, values: Sequence[Values] | None = None) -> FitResult:
    values = values or put_in_place(fit)
    result = fit_result(fit, values, problem.summary, problem.source.scoring.resolution, search)
    result["warnings"] += [*unbounded(problem, fit), *rounded_to_the_edge(problem.source)]
    if problem.options.include:
        add_extras(result, problem, fit, values)
    return result


def _possible(fit: Fit | None) -> Fit:
    if fit is None or fit.ending == machine.IMPOSSIBLE:
        detail = "These parameters give some of the data probability 0. Free them, or give a start nearer the data."
        raise InputError(detail, "/components")
    return fit


def _choose(problem: Problem) -> tuple[FitResult, Fit]:
    selection = Selection(problem)
    shape, chosen = selection.choose()
    fit, searches = _possible(chosen), [contender.search for contender in selection.tried.values()]
    result = present(
        problem, fit, search_report(fit, selection.tried[shape].search, searches, not problem.clock.search_was_cut)
    )
    result["candidates"] = selection.candidates()
    result["warnings"] += about_choice(problem, selection, shape, fit)
    return result, fit


def solve(problem: Problem) -> tuple[FitResult, Fit]:
    options = problem.options
    if options.covariance_type == "auto" or any(entry.is_choice for entry in problem.entries):
        return _choose(problem)
    search = problem.search([entry.counts[0] for entry in problem.entries], options.covariance_type)
    if options.search == "local":
        fit = _possible(run_local(problem, search)[0])
    else:
        search.explore(search.given_trials())
        fit = _possible(finish(problem, search))
    return present(problem, fit, search_report(fit, search, [search], not problem.clock.search_was_cut)), fit


def fit_mixture(
    data: Data | Partitions | ArrayLike,
    components: Components = None,
    options: FitOptions = DEFAULTS,
    control: Control | None = None,
) -> FitResult:
    """The best sound mixture of those components: by default, of 1 to 9 normals."""
    return solve(pose(data, components, options, control))[0]


def _closed_form(problem: Problem) -> FitResult:
    summary, asked = problem.summary, problem.options.covariance_type
    assert asked != "auto"
    d, covariance = summary.dimensions, summary.covariance
    if d == 1:
        values = {"weight": 1.0, "mean": float(summary.mean[0]), "variance": float(covariance[0, 0])}
        log_determinant = math.log(covariance[0, 0])
    else:
        if asked in ("diagonal", "spherical"):
            covariance = np.diag(covariance.diagonal() if asked == "diagonal" else np.full(d, covariance.trace() / d))
        values = {"weight": 1.0, "mean": summary.mean.tolist(), "covariance": covariance.tolist()}
        log_determinant = 2 * float(np.log(np.linalg.cholesky(covariance).diagonal()).sum())
    blueprint = problem.blueprint(problem.entries, asked)
    theta = blueprint.encode([values]) if problem.options.include else np.empty(0)
    log_likelihood = -0.5 * summary.n * (d * (LOG_2PI + 1) + log_determinant)
    fit = Fit(blueprint, theta, log_likelihood, 0.0, 0, machine.CONVERGED, True, [SOUND], [summary.n], [])
    return present(problem, fit, search_report(fit, None, (), True), [values])


def fit_normal(
    data: Data | Partitions | ArrayLike, options: FitOptions = DEFAULTS, control: Control | None = None
) -> FitResult:
    """The maximum-likelihood normal: in closed form for complete data, and otherwise by EM."""
    problem = pose(data, 1, options, control)
    summary = problem.summary
    check_spread(summary, False)
    incomplete = summary.has_gaps or summary.has_intervals or summary.is_truncated or options.resolution
    result = solve(problem)[0] if incomplete or options.covariance_type == "auto" else _closed_form(problem)
    if result["status"] == "degenerate":
        cause = "The columns are linearly dependent" if summary.dimensions > 1 else "The variance shrinks to 0"
        raise InputError(f"{cause}, so the likelihood has no maximum. Leave a column out, or give more data.", "/data")
    component = result["model"]["components"][0]
    result["mean"] = component["mean"]
    if summary.dimensions > 1:
        result["covariance"] = component["covariance"]
    else:
        result["variance"], result["std"] = component["variance"], math.sqrt(component["variance"])
    return result


def fit_many(
    jobs: Sequence[tuple[Data, Components, FitOptions]], control: Control | None = None
) -> list[FitResult | InputError]:
    """Independent mixture fits, on all cores. One bad job spoils no other."""
    control = control or Control()
    each = control.on(Workers(1)) if len(jobs) > 4 * control.workers.threads else control

    def attempt(job: tuple[Data, Components, FitOptions]) -> FitResult | InputError:
        try:
            return fit_mixture(*job, each)
        except InputError as error:
            return error.with_traceback(None)

    return control.workers.map(attempt, jobs)
