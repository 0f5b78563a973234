"""What a fit is asked beside its parameters: quantiles, survival and thresholds, and how sure each is."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from mixserve.core.arrays import Floats
from mixserve.core.components.family import Values
from mixserve.core.data.block import WINDOWS
from mixserve.core.em.clock import Clock
from mixserve.core.errors import InputError
from mixserve.core.inference.distribution import Distribution
from mixserve.core.inference.profile import Region, coordinate
from mixserve.core.inference.standard_errors import Curvature
from mixserve.core.inference.thresholds import thresholds
from mixserve.core.inference.truncated import Truncated
from mixserve.core.results import Notice, Result
from mixserve.core.search.fit import Fit
from mixserve.core.search.task import FitTask

_LARGEST_LOGIT = 700.0
Interval = list[float | None]
_Pending = Iterator[tuple[Result | list[Interval | None], str | int, Callable[[Region], Sequence[float]]]]
"""Where each interval goes, and how to find it."""


def checked_levels(probabilities: ArrayLike, dimensions: int) -> Floats:
    levels = np.array(probabilities, dtype=float).ravel()
    if dimensions > 1:
        raise InputError("Quantiles are for one dimension. Leave probabilities out.", "/probabilities")
    if (outside := ~((levels > 0) & (levels < 1))).any():
        raise InputError("A probability must be above 0 and below 1.", f"/probabilities/{outside.argmax()}")
    return levels


def survival_logits(model: Distribution, theta: Floats, x: Floats) -> Floats:
    below, _, log_above = model.at(theta).tails(x)
    with np.errstate(divide="ignore"):
        return np.asarray((log_above - np.log(below)).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT))


def _finite(numbers: ArrayLike) -> Interval:
    return [number + 0.0 if math.isfinite(number) else None for number in np.asarray(numbers, float).tolist()]


def common_window(task: FitTask) -> Floats | None:
    """The truncation window, if all the observations have the same."""
    windows = [shard for shard in task.sample.shards if shard.kind == WINDOWS]
    if len(windows) != 1 or windows[0].total_weight() < task.summary.n * (1 - 1e-9):
        return None
    ends = windows[0].columns[:2]
    return ends[:, :1] if (ends == ends[:, :1]).all() else None


def _quantile_interval(model: Distribution, level: float, quantile: float, region: Region) -> Sequence[float]:
    logit = math.log1p(-level) - math.log(level)
    return region.interval(lambda theta, x: survival_logits(model, theta, x) - logit, quantile)


def _survival_interval(model: Distribution, x: float, region: Region) -> Sequence[float]:
    return [model.at(theta).tails(np.array([x]))[1, 0] for theta in region.extremes(partial(survival_logits, model), x)]


def _along_the_line(result: Result, task: FitTask, fit: Fit) -> _Pending:
    """Adds the answers, with null for each interval."""
    options, model = task.options, Distribution(fit.spec, fit.theta, task.source.control)
    with_intervals = "standard_errors" in options.include
    if "thresholds" in options.include:
        found = thresholds(model, task.summary.minimum[0], task.summary.maximum[0])
        result["thresholds"] = [Result(value=own.value, between=list(own.between)) for own in found]
        for own, shown in zip(found, result["thresholds"], strict=True) if with_intervals else ():
            yield shown, "interval", partial(Region.interval, rise=own.log_odds, x=own.value)
    is_conditional = task.summary.is_truncated and options.conditional and (options.probabilities or options.at)
    if is_conditional and (window := common_window(task)) is not None:
        model, result["conditional"] = Truncated(model, window), True
    if options.probabilities:
        quantiles = model.quantiles(levels := np.array(options.probabilities, float))
        result["probabilities"], result["quantiles"] = levels.tolist(), _finite(quantiles)
        result["tail_means"] = _finite(model.tail_means(levels, quantiles))
        if with_intervals:
            result["quantile_intervals"] = intervals = [None] * len(levels)
            for i in np.flatnonzero(np.isfinite(quantiles)).tolist():
                yield intervals, i, partial(_quantile_interval, model, levels[i], float(quantiles[i]))  # type: ignore[misc]
    if options.at:
        below, above, _ = model.tails(x := np.array(options.at, float))
        result["at"], result["survival"] = x.tolist(), above.tolist()
        if with_intervals:
            result["survival_intervals"] = intervals = [None] * len(x)
            # Beyond an estimated end the survival does not move with the parameters, and yet is not certain.
            is_sure = not any(member.family.has_moving_ends for member in fit.spec.members)
            for i in np.flatnonzero(is_sure | (below * above > 0)).tolist():
                yield intervals, i, partial(_survival_interval, model, x[i])  # type: ignore[misc]


def _parameter_interval(fit: Fit, k: int, name: str, at: int, region: Region) -> Sequence[float]:
    return [fit.spec.decode_one(k, theta)[name] for theta in region.extremes(partial(coordinate, at))]


def _skewed_parameters(result: Result, fit: Fit) -> _Pending:
    for k, member in enumerate(fit.spec.members):
        for parameter in member.family.estimated if member.family.needs_profile else ():
            if (intervals := result["confidence_intervals"][k])[parameter.name]:
                at = fit.spec.structure.places[k][parameter].start
                yield intervals, parameter.name, partial(_parameter_interval, fit, k, parameter.name, at)


def add_answers(result: Result, task: FitTask, fit: Fit, curvature: Curvature | None) -> None:
    """`curvature` is None where there are no standard errors, and so no intervals."""
    options = task.options
    is_asked = options.probabilities or options.at or "thresholds" in options.include
    pending = [*_along_the_line(result, task, fit)] if is_asked else []
    pending += _skewed_parameters(result, fit) if "standard_errors" in options.include and fit.is_sound else ()
    for holder, key, _ in pending:
        holder[key] = None  # type: ignore[index]
    if not (pending and curvature and fit.status == "converged" and len(curvature.axes)):
        return
    try:
        region = Region(task, fit, curvature.axes, Clock(task.source.control, task.clock.left_for_extras()))
        for holder, key, find in pending:
            holder[key] = _finite(find(region))  # type: ignore[index]
    except TimeoutError:
        result["warnings"].append(Notice(code="time_limit", message="Some intervals need more time_limit. Raise it."))


def parameter_covariance(
    fit: Fit, values: Sequence[Values], curvature: Curvature | None, errors: Sequence[Result]
) -> Result:
    """Of the parameters that have a standard error. Of a matrix, the lower triangle."""
    names, columns = [], []
    for k, own in enumerate(values if curvature else ()):
        assert curvature
        loadings, first = curvature.loadings(k), 0
        asked = fit.spec.members[k].as_asked(own)
        for name, value in asked.items():
            for offset, index in enumerate(np.ndindex(np.shape(value)) if errors[k][name] is not None else ()):
                if len(index) < 2 or index[1] <= index[0]:
                    names.append(f"{k}.{name}" + "".join(f"[{i}]" for i in index))
                    columns.append(loadings[:, first + offset])
            first += int(np.size(value))
    return Result(names=names, matrix=np.inner(columns, columns).tolist() if names else [])
