"""What is known of the data before any model: their count, range, mean and covariance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.data import survey
from mixserve.core.data.block import INTERVALS, POINTS
from mixserve.core.data.design import Design
from mixserve.core.data.intake import LARGEST_VALUE, Intake, check_size
from mixserve.core.data.shards import Shard, collapse, distinct
from mixserve.core.errors import InputError
from mixserve.core.lazy import lazy

SMALLEST_RANGE = 1e-100
_STAND_IN = 1e-3
"""The spread that a constant column is given, as a share of its value."""
_INDEPENDENT = 1e-12
"""The least share of a column's variance that the others must leave unexplained."""
_MOST_BLUR = 1e-4
"""Of that variance: the most that is put down to the rounding of stored values."""


@dataclass
class Summary:
    n: float
    """The weight of the observations that say anything."""
    n_missing: float
    figures: Floats
    """As `survey.summarize` writes them. An interval counts as its middle, but with both its ends in the range."""
    has_intervals: bool = False
    is_truncated: bool = False
    columns: tuple[str, ...] | None = None
    squared_weights: float | None = None
    """The sum of the squares of the sample weights, if there are any."""
    design: Design | None = None
    labels: frozenset[int] = frozenset()
    """If labels were given: those that occur, with UNKNOWN if some observation has none."""

    def __post_init__(self) -> None:
        rows: list[list[float]] = self.figures[: survey.MEAN].tolist()
        self.minimum, self.maximum, self.observed = rows
        self.mean: Floats = self.figures[survey.MEAN]
        self.dimensions = len(self.observed)

    @property
    def ends(self) -> dict[str, list[float]]:
        return {"minimum": self.minimum, "maximum": self.maximum}

    @property
    def is_weighted(self) -> bool:
        return self.squared_weights is not None

    @lazy
    def constant_columns(self) -> list[int]:
        return [j for j, high in enumerate(self.maximum) if not high > self.minimum[j]]

    @lazy
    def flat_axes(self) -> Floats:
        """The directions, in standardised columns, along which dependent columns leave no spread."""
        variances, axes = self.correlation_axes
        # Values with a large offset were rounded when stored, which blurs an exact dependence.
        blur = ((np.spacing(np.abs(self.mean)) / self.spread) ** 2) @ axes**2
        return axes[:, variances < _INDEPENDENT + np.minimum(blur, _MOST_BLUR)]

    @lazy
    def dependent_columns(self) -> list[int]:
        """Those that are a linear function of others."""
        if self.correlation_axes[0][0] >= _INDEPENDENT + _MOST_BLUR:
            return []
        return list(np.flatnonzero(np.abs(self.flat_axes).max(axis=1, initial=0) > 1e-4).tolist())

    @property
    def has_gaps(self) -> bool:
        """The components of a design see to missing cells by themselves."""
        return self.dimensions > 1 and not self.design and min(self.observed) < self.n * (1 - 1e-12)

    @lazy
    def covariance(self) -> Floats:
        return self.figures[survey.COLUMN_FIGURES :] / self.n

    @lazy
    def scale(self) -> Floats:
        """The covariance, with a stand-in where the data are constant."""
        flat = self.constant_columns or [
            j for j, variance in enumerate(self.covariance.diagonal().tolist()) if not variance > 0
        ]
        if not flat:
            return self.covariance
        scale = self.covariance.copy()
        scale[flat] = scale[:, flat] = 0.0
        scale[flat, flat] = [
            max((_STAND_IN * mean) ** 2, 1e-200) if mean else _STAND_IN**2 for mean in self.mean[flat].tolist()
        ]
        return scale

    @lazy
    def spread(self) -> Floats:
        return np.sqrt(self.scale.diagonal())

    @lazy
    def correlation_axes(self) -> tuple[Floats, Floats]:
        """The variances and axes of the standardised data, smallest first."""
        return np.linalg.eigh(self.scale / np.outer(self.spread, self.spread))

    def name_columns(self, indices: Sequence[int]) -> str:
        names = [repr(self.columns[i][:60]) if self.columns else str(i) for i in indices[:12]]
        plural = "s" * (len(indices) > 1)
        listed = ", ".join(names) + ", …" * (len(indices) > 12)
        return f"Column{plural} {listed}{'' if self.columns else ' (counting from 0)'}"


def _figures(shard: Shard) -> Floats:
    if shard.kind == INTERVALS:
        places, ends = shard.locate()
        figures = _figures(Shard(POINTS, places, shard.weights))
        figures[: survey.OBSERVED_WEIGHT, 0] = ends
        return figures
    d = len(shard.columns)
    figures = np.empty((survey.COLUMN_FIGURES + d, d))
    survey.Surveyor.allocate(d).summarize(shard.view, d, figures)
    return figures


def summary_of(shard: Shard, *more: Any) -> Summary:
    return Summary(shard.total_weight(), 0.0, _figures(shard), *more)


def summarize(intake: Intake, columns: tuple[str, ...] | None, merging: bool) -> tuple[Summary, Shard]:
    """Also the observations that say anything, with their ties merged if so asked."""
    given, total = intake.given, intake.given.total_weight()
    squares = None if given.weights is None else float(np.square(given.weights[intake.informative()]).sum())

    def describe(kept: Shard) -> tuple[Summary, Shard]:
        kept = collapse(kept) if merging else kept
        is_truncated = intake.truncation is not None
        return summary_of(kept, given.kind == INTERVALS, is_truncated, columns, squares), kept

    # In plain data it pays to hope that nothing is missing.
    is_plain = given.kind != INTERVALS and given.weights is None and not intake.design
    summary, kept = describe(given if is_plain else given.take(intake.informative()))
    if max(-min(summary.minimum), max(summary.maximum)) > LARGEST_VALUE:
        check_size(
            intake, np.where(np.isinf(given.columns), 0, given.columns) if given.kind == INTERVALS else given.columns
        )
    if (missing := total * summary.dimensions - sum(summary.observed)) > 1e-12 * total:
        if is_plain and not (informative := intake.informative()).all():
            summary, kept = describe(given.take(informative))
        summary.n_missing = missing
    summary.design = intake.design
    if intake.labels is not None:
        summary.labels = frozenset(distinct(intake.labels[intake.informative()]).tolist())
    return summary, kept


def merge(parts: Sequence[Summary]) -> Summary:
    if len(parts) == 1:
        return parts[0]
    figures = parts[0].figures.copy()
    observed = np.array([part.observed for part in parts])
    means, origin = np.array([part.mean for part in parts]), max(parts, key=lambda part: part.n).mean
    mean = origin + (observed * (means - origin)).sum(axis=0) / np.maximum(observed.sum(axis=0), 1e-300)
    offsets = np.sqrt(observed) * (means - mean)
    figures[survey.LOWEST_VALUE] = np.min([part.minimum for part in parts], axis=0)
    figures[survey.HIGHEST_VALUE] = np.max([part.maximum for part in parts], axis=0)
    figures[survey.OBSERVED_WEIGHT], figures[survey.MEAN] = observed.sum(axis=0), mean
    within = np.sum([part.figures[survey.COLUMN_FIGURES :] for part in parts], axis=0)
    figures[survey.COLUMN_FIGURES :] = within + np.einsum("pi,pj->ij", offsets, offsets)
    n, missing = sum(part.n for part in parts), sum(part.n_missing for part in parts)
    squares = [part.squared_weights for part in parts if part.squared_weights is not None]
    truncated, has_intervals = any(part.is_truncated for part in parts), any(part.has_intervals for part in parts)
    whole = Summary(n, missing, figures, has_intervals, truncated, parts[0].columns, sum(squares) if squares else None)
    whole.design, whole.labels = parts[0].design, frozenset[int]().union(*(part.labels for part in parts))
    return whole


def check_observed(summary: Summary) -> None:
    if not summary.n > 1e-100:
        raise InputError("There are no observations. Give at least one value, with a weight above 0.", "/data")
    if not all(summary.observed):
        empty = [j for j, weight in enumerate(summary.observed) if weight == 0]
        raise InputError(f"{summary.name_columns(empty)}: every value is missing. Leave it out.", "/data")
    if tiny := [j for j, high in enumerate(summary.maximum) if 0 < high - summary.minimum[j] < SMALLEST_RANGE]:
        detail = f"{summary.name_columns(tiny)}: the range is below {SMALLEST_RANGE:g}. Rescale the data."
        raise InputError(detail, "/data")


def check_spread(summary: Summary, correlated: bool) -> None:
    """Refuse data on which a normal's likelihood has no maximum."""
    if constant := summary.constant_columns:
        what = (
            f"{summary.name_columns(constant)}: constant"
            if summary.dimensions > 1 or summary.columns
            else "The data are constant"
        )
        mend = "Leave such columns out." if summary.dimensions > 1 else "Give at least two different values."
        if summary.n == 1 and summary.dimensions > 1:
            mend = "There is only one row: give each observation a row, or send a flat list of values."
        raise InputError(f"{what}, so the variance is 0 and the likelihood has no maximum. {mend}", "/data")
    if correlated and summary.dimensions > 1 and (involved := summary.dependent_columns):
        few = summary.n <= summary.dimensions
        mend = f"Give more than {summary.dimensions} rows" if few else "Leave one of them out"
        detail = f"{summary.name_columns(involved)} are linearly dependent, so the likelihood has no maximum."
        raise InputError(f'{detail} {mend}, or use covariance_type "diagonal".', "/data")
