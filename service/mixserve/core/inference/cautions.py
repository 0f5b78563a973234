"""Warnings about a fit that is sound as it stands, but that a caller would misread."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.components.family import Values
from mixserve.core.data.block import WINDOWS
from mixserve.core.data.source import Source
from mixserve.core.data.support import describe_row
from mixserve.core.dirt.columns import lacking_share
from mixserve.core.em.passes import classified, log_densities, sweep_all
from mixserve.core.inference.distribution import Distribution
from mixserve.core.inference.snags import cusps_of
from mixserve.core.results import Notice
from mixserve.core.search.contender import Shape
from mixserve.core.search.fit import Fit
from mixserve.core.search.soundness import SOUND
from mixserve.core.search.task import FitTask

_MOST_NAMED = 5
_FEW_SEEN, _LEAST_SEEN_SHARE = 5, 0.01
"""A component with fewer observations within the data's range, and less of its mass, shows them only its far tail."""
_LACKING = 0.5
"""Of the cells that a column needs. Its floor is then a quarter of its variance."""
_UNSEEN = math.log(1e-4)


def _beyond_the_data(task: FitTask, fit: Fit) -> Iterator[Notice]:
    """A component that only censored values hold is better the further out it goes."""
    summary = task.summary
    if not summary.has_intervals:
        return
    ends = np.array([np.nextafter(summary.minimum[0], -math.inf), summary.maximum[0]])
    for k, part in enumerate(Distribution(fit.spec, fit.theta, task.source.control).parts()):
        below, above, _ = part.tails(ends)
        family, mass = fit.spec.members[k].family, summary.n * math.exp(fit.theta[k])
        seen = mass * min(below[1], above[0])
        if fit.spec.component(k).is_movable and seen < _FEW_SEEN and seen < _LEAST_SEEN_SHARE * mass:
            mend = " Use never for a share that never has the event." * bool(below[1] < above[0])
            message = (
                f"Component {k} ({family.name}) lies beyond all the data, where only censored values are. The maximum "
                f"may be at infinity, so its parameters say little.{mend}"
            )
            yield Notice(code="parameter_at_limit", message=message)


def _on_cusps(task: FitTask, fit: Fit) -> Iterator[Notice]:
    for k, side, edge in cusps_of(task, fit):
        message = (
            f"Component {k} ({fit.spec.members[k].family.name}): the maximum is on the boundary. Its values "
            f"{'end' if side else 'begin'} at {edge:.10g}, the edge of a recorded interval. Try another family."
        )
        yield Notice(code="parameter_at_limit", message=message)


def _is_at_peak(task: FitTask, fit: Fit) -> bool:
    """Of a lone parameter, such as an exponential's rate, which even a far tail shows."""
    if fit.spec.structure.n_parameters > 1 or len(fit.spec.members) > 1:
        return False
    step = fit.spec.structure.limits["is_estimated"] * (np.arange(len(fit.theta)) > 0)
    beside = sweep_all(task.source, fit.spec, fit.theta + np.array([step, -step]), policy.EXACT_CUTOFF)[:, 0]
    return bool(beside.max() < fit.log_likelihood - policy.REAL_GAIN)


def unbounded(task: FitTask, fit: Fit) -> Iterator[Notice]:
    """Incomplete data may leave the likelihood rising for ever, so that a run ends wherever its gains fade."""
    windows = [shard for shard in task.sample.shards if shard.kind == WINDOWS] if task.summary.is_truncated else []
    if windows and max(np.max(log_densities(fit.spec, fit.theta, shard)) for shard in windows) < _UNSEEN:
        if _is_at_peak(task, fit):
            return
        cause = "The model puts nearly all its probability outside the truncation windows"
    elif task.summary.has_intervals and abs(fit.log_likelihood) < 1e-5 and fit.spec.structure.n_parameters:
        cause = "The intervals all overlap, and the model puts all its probability there"
    else:
        yield from _beyond_the_data(task, fit)
        yield from _on_cusps(task, fit)
        return
    message = f"{cause}. The maximum may lie at infinity, so the parameters say little. Try another family."
    yield Notice(code="parameter_at_limit", message=message)


def about_choice(task: FitTask, shape: Shape) -> Iterator[Notice]:
    for entry, count in zip(task.asked, shape.counts, strict=True):
        if len(entry.counts) > 2 and count == entry.counts[-1]:
            message = f"{count} {entry.family.name} components, the most allowed, fit best. Try a higher max_count."
            yield Notice(code="count_at_limit", message=message)


def _commonest_code(task: FitTask, places: Floats) -> str | None:
    """A value beyond its column's ends that many of these rows share."""
    if not (body := task.dirt.body):
        return None
    found = []
    for j, column in enumerate(places):
        values, counts = np.unique(column[(column < body.low[j]) | (column > body.high[j])], return_counts=True)
        found += [(count, j, value) for count, value in zip(counts.tolist(), values.tolist(), strict=True)]
    count, j, value = max(found, default=(0, 0, 0.0))
    return f"{task.body.name_columns([j])} is {value:.10g}" if count >= policy.HEAP_RATIO else None


def _outliers(task: FitTask, fit: Fit) -> str:
    """The most remote of those that the background takes, as far as the sample has them."""
    last, taken = len(fit.spec.members) - 1, []
    for shard in task.sample.shards:
        if shard.kind != WINDOWS:
            taken.append(shard.places()[:, classified(fit.spec, fit.theta, shard)[1] == last])
    places = np.hstack(taken)
    remoteness = np.nansum(np.abs(places - task.body.mean[:, None]) / task.body.spread[:, None], axis=0)
    named = [_name(row) for row in places[:, np.argsort(-remoteness)[:_MOST_NAMED]].T.tolist()]
    count = round(fit.masses[last])
    listed = f"{count:,} outlier{'s' * (count != 1)}{', such as' if count > len(named) else ':'} {', '.join(named)}"
    code = _commonest_code(task, places) if len(places) > 1 else None
    return f"{listed}. {code} in many of them; if that is a code, mark it as missing" if code else listed


def _heap(fit: Fit, k: int) -> str:
    return f"the {fit.masses[k]:,.0f} observations at {_name(np.ravel(fit.spec.members[k].values['value']).tolist())}"


def _name(row: Sequence[float]) -> str:
    return describe_row(row) if len(row) > 1 else f"{row[0]:.10g}"


def _lone_observations(fit: Fit, values: Sequence[Values]) -> Iterator[Notice]:
    """A component that shares its spread cannot collapse, so it may be sound on one outlier."""
    for k, member in enumerate(fit.spec.members):
        is_lone = fit.flaws[k] == SOUND and fit.masses[k] < 1 + policy.HALF_OBSERVATION < fit.spec.facts.n
        if is_lone and member.family.covariance and not member.held:
            place = _name(np.ravel(member.family.mean(values[k])).tolist())
            message = f"Component {k} holds only the observation at {place}. That is an outlier, and no cluster."
            yield Notice(code="small_component", message=message)


def _heaps_in_columns(task: FitTask, fit: Fit, values: Sequence[Values]) -> Iterator[Notice]:
    """Components that lie on one value of a finely recorded column."""
    if (blur := fit.spec.facts.blur) is None:
        return
    is_fine, shards = blur < policy.STEP_VARIANCE * (policy.FINE_STEP * task.body.spread) ** 2, task.sample.shards
    on_value: dict[tuple[int, float], list[int]] = {}
    for k, member in enumerate(fit.spec.members):
        if not (name := member.family.covariance) or member.is_added or fit.masses[k] < policy.HEAP_RATIO:
            continue
        for j in np.flatnonzero(is_fine & (np.diag(values[k][name]) < policy.ON_ONE_VALUE * blur)).tolist():
            column = np.concatenate([shard.columns[j] for shard in shards])
            weights = np.concatenate([shard.all_weights() for shard in shards])
            value = float(column[np.nanargmin(np.abs(column - member.family.mean(values[k])[j]))])
            if weights[column == value].sum() > fit.masses[k] / 2:
                on_value.setdefault((j, value), []).append(k)
    heaviest = sorted(on_value.items(), key=lambda item: -sum(fit.masses[k] for k in item[1]))
    named = []
    for (j, value), own in heaviest[:_MOST_NAMED]:
        which = f"component{'s' * (len(own) > 1)} {', '.join(map(str, own))}"
        named.append(f"{task.body.name_columns([j])} is {value:.10g} throughout {which}.")
    if named:
        mend = "If such a value is a code, mark those cells as missing. If it is real, also try without the column."
        yield Notice(code="heap_in_data", message=" ".join([*named, mend]))


def about_data(task: FitTask, fit: Fit, values: Sequence[Values]) -> Iterator[Notice]:
    if added := [(k, member) for k, member in enumerate(fit.spec.members) if member.is_added]:
        parts = [
            f"Component {k} takes {_heap(fit, k)}."
            if member.family.discrete
            else f"Component {k} takes {_outliers(task, fit)}."
            for k, member in added
        ]
        message = f"{' '.join(parts)} The other components describe the rest. Check that these are not errors."
        yield Notice(code="components_added", message=message)
    if task.is_robust:
        yield from _lone_observations(fit, values)
    if task.is_robust and (body := task.body).dimensions > 1:
        yield from _heaps_in_columns(task, fit, values)
        if constant := body.constant_columns:
            but = " but for outliers" * (constant != task.summary.constant_columns)
            message = f"{body.name_columns(constant)}: constant{but}, so no help in telling components apart."
            yield Notice(code="constant_columns", message=message)
        if sparse := np.flatnonzero(lacking_share(body) > _LACKING).tolist():
            message = f"{body.name_columns(sparse)}: nearly empty, so the model's figures there say little."
            yield Notice(code="nearly_empty_columns", message=message)
        if body.n > body.dimensions and (dependent := body.dependent_columns):
            message = (
                f"{body.name_columns(dependent)} are linearly dependent, so one of them adds nothing to the others."
            )
            yield Notice(code="dependent_columns", message=message)


def about_weights(source: Source) -> Iterator[Notice]:
    if source.weight_factor != 1:
        message = (
            f"The sample weights look like proportions, so they were scaled to their effective number, "
            f"{source.summary.n:.4g}. If you know the true counts, send those."
        )
        yield Notice(code="weights_rescaled", message=message)


def rounded_to_the_edge(source: Source) -> Iterator[Notice]:
    if (share := source.weight_without_density / source.summary.n) > 0.25:
        message = (
            f"{share:.0%} of the values have no density, as 0 has none under a gamma, and were taken as rounded to "
            f"{source.scoring.resolution:g}. If they are exact, add a point_mass."
        )
        yield Notice(code="taken_as_rounded", message=message)
