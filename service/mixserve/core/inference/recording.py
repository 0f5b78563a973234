"""Draws replicates of the data from a model: truncated, rounded, binned and censored as the data were."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mixserve.core.arrays import Floats, Integers
from mixserve.core.data import Data
from mixserve.core.data.block import INTERVALS, POINTS
from mixserve.core.data.intake import Intake
from mixserve.core.data.resolution import detect_step
from mixserve.core.data.scoring import Scoring, windows_of
from mixserve.core.data.shards import Shard, collapse
from mixserve.core.data.summary import Summary
from mixserve.core.inference.censoring import Censoring
from mixserve.core.inference.distribution import Distribution
from mixserve.core.inference.truncated import draw_within
from mixserve.core.model.entry import Entry
from mixserve.core.simulation import draw

_EXACT = np.zeros(1)
_MOST_STUDIED = 1 << 16
"""Rows that show how all were recorded."""
_LEAST_REPLICATE, _MOST_REPLICATE, _PER_PARAMETER = 2000, 20_000, 20
"""A statistic's null distribution hardly changes with size, once the smallest component is well seen."""


def replicate_size(n: float, entries: Sequence[Entry]) -> int:
    numbers = max(sum(np.size(value) for value in entry.values.values()) for entry in entries)
    enough = _PER_PARAMETER * numbers / max(min(entry.values["weight"] for entry in entries), 1e-9)
    return round(min(n, max(_LEAST_REPLICATE, enough), _MOST_REPLICATE))


def _pick(intake: Intake, rows: Integers) -> Intake:
    window = intake.truncation
    if window is not None and window.shape[1] > 1:
        window = window[:, rows]
    return Intake(intake.given.take(rows), window, intake.locate)


def in_chunks(intake: Intake, size: int) -> Iterator[Intake]:
    """The observations that say anything."""
    for first in range(0, len(intake.given), size):
        rows = np.flatnonzero(replace(intake, given=intake.given.part(first, first + size)).informative())
        if len(rows):
            yield _pick(intake, first + rows)


def _bins(given: Shard) -> Floats | None:
    """Disjoint intervals, such that a value in one was recorded as it. None if the data's intervals overlap."""
    intervals = collapse(given).columns
    bins = intervals[:, intervals[0] < intervals[1]]
    bins, exact = bins[:, bins[0].argsort()], intervals[0, intervals[0] == intervals[1]]
    after = bins[1].searchsorted(exact)
    slack = 1e-9 * np.minimum(np.diff(bins[:, 1:], axis=0), np.diff(bins[:, :-1], axis=0)).clip(max=1e100)
    is_inside = (np.append(bins[0], np.inf)[after] < exact)[exact != np.append(bins[1], 0)[after]]
    if (bins[0, 1:] < bins[1, :-1] - slack).any() or is_inside.any():
        return None
    if len(exact):
        return bins
    edges = np.unique(np.concatenate([bins.ravel(), [-np.inf, np.inf]]))
    return np.stack([edges[:-1], edges[1:]])


def _step_of_ties(like: Intake) -> float:
    """Continuous components alone are fitted to values as if exact. But ties would then fail a test by themselves."""
    given = like.given
    exact = collapse(Shard(POINTS, given.columns[:1], given.weights).take(given.columns[0] == given.columns[-1]))
    if exact.weights is None or len(exact) < 3 or exact.weights.max() <= 1:
        return 0.0
    return detect_step(exact.columns[0], exact.weights, float(np.ptp(exact.columns)), False)


def _draw_rows(entries: Sequence[Entry], body: Summary | None, n: int, rng: np.random.Generator) -> Floats:
    """Constant and dependent columns stay so, although the model must give them some spread."""
    rows, labels = draw(entries, n, rng)
    if body and (body.constant_columns or body.dependent_columns):
        is_regular = ~np.array([entry.is_added for entry in entries])[labels]
        flat = np.hstack([body.flat_axes, np.eye(body.dimensions)[:, body.constant_columns]])
        rows[is_regular] -= ((rows[is_regular] - body.mean) / body.spread) @ flat @ flat.T * body.spread
    return rows


class Recorder:
    def __init__(
        self, intake: Intake, scoring: Scoring, finds_step: bool, body: Summary | None = None, steps: Floats = _EXACT
    ) -> None:
        """`body` is that of a robust fit, which may have constant or dependent columns. Rows are rounded to `steps`."""
        self._body, self._steps = body, steps
        rows = np.flatnonzero(intake.informative())
        if len(rows) > _MOST_STUDIED:
            rows = rows[
                np.sort(np.random.default_rng(0).choice(len(rows), _MOST_STUDIED, replace=False, shuffle=False))
            ]
        like = _pick(intake, rows)
        given, self.is_line = like.given, like.given.is_line
        is_plain = self.is_line and not scoring.resolution and all(own.is_infinity for own in scoring.discrete)
        if finds_step and is_plain and (step := _step_of_ties(like)):
            scoring = scoring.rounded_to(step, [like])
        self._typical_row = np.quantile(given.columns, 0.5, axis=1, method="lower") if steps.any() else steps
        self.scoring = scoring
        """The fit's, with the step that the values were rounded to."""
        weights, (lower, upper) = given.all_weights(), given.columns[[0, -1]]
        self._shares = weights.cumsum() / weights.sum()
        self._windows = None if like.truncation is None else np.broadcast_to(windows_of(like, scoring), (2, len(given)))
        self._origin = float(np.append(lower[lower == upper], 0.0)[0])
        self._bins = _bins(given) if given.kind == INTERVALS else np.empty((2, 0))
        self._censoring = Censoring(lower, upper, weights) if self._bins is None else None
        self._last = float(np.max(given.columns, where=np.isfinite(given.columns), initial=-np.inf))

    def replicate(self, truth: Distribution, entries: Sequence[Entry], n: int, rng: np.random.Generator) -> Data:
        """`entries` are the truth's."""
        if not self.is_line:
            drawn = _draw_rows(entries, self._body, n, rng)
            for j in np.flatnonzero(self._steps).tolist():
                origin, step = self._typical_row[j], self._steps[j]
                drawn[:, j] = origin + step * np.rint((drawn[:, j] - origin) / step)
            return Data(drawn)
        rows, windows = np.empty(0, np.int64), None
        if self._windows is not None or self._censoring:  # evenly, so that each observation has its turn
            rows = self._shares.searchsorted((np.arange(n) + rng.random()) / n).clip(max=len(self._shares) - 1)
        if self._windows is not None:
            windows = self._windows[:, rows]
        x = (draw(entries, n, rng) if windows is None else draw_within(truth, windows, entries, n, rng))[0]
        lower = upper = x
        with np.errstate(invalid="ignore"):
            if self._censoring:
                lower, upper = self._censoring.record(x, rows, rng)
            elif self._bins is not None and self._bins.size:
                holder = self._bins[:, self._bins[1].searchsorted(x).clip(max=self._bins.shape[1] - 1)]
                lower, upper = np.where((x > holder[0]) & (x <= holder[1]), holder, x)
            if (never := ~(lower < np.inf)).any():  # watched until the end
                lower, upper = np.where(never, self._last, lower), np.where(never, np.inf, upper)
            if step := self.scoring.resolution:
                rounded = self._origin + step * np.rint((lower - self._origin) / step)
                lower, upper = np.where(lower == upper, rounded, [lower, upper])
        low, high = (None, None) if windows is None else windows
        if (lower == upper).all():
            return Data(lower, truncation_lower=low, truncation_upper=high)
        return Data(None, lower, upper, None, low, high)
