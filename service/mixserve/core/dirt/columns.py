"""Columns in which a component could shrink to nothing: coarse, nearly empty, constant and linearly dependent ones."""

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.data.summary import Summary


def steps_of(ordered: Floats) -> Floats:
    """Each sorted column's smallest gap that is more than rounding error; infinite if it has none."""
    gaps = np.diff(ordered, axis=1)
    quartiles = np.take_along_axis(ordered, np.count_nonzero(ordered == ordered, axis=1, keepdims=True) // 4, axis=1)
    noise = 1e-7 * np.abs(ordered[:, 1:] - quartiles) + 1e-13 * np.abs(ordered[:, 1:])
    return np.asarray(np.min(gaps, axis=1, where=gaps > noise, initial=np.inf))


def _usual_step(column: Floats, step: float) -> float:
    """Most values may lie on a coarser grid than a few do, as years of schooling are mostly whole."""
    values, counts = np.unique(column[column == column], return_counts=True)
    if 1 < len(values) <= policy.MOST_TIERS and counts.min() >= policy.HEAP_RATIO:  # as with a yes/no column,
        return float(np.diff(values).max())  # no gap between prices or doses may part clusters by itself
    counts[counts.argmax()] = 0  # a heap of zeros is on every grid
    places = values / (policy.COARSER_GRID * step)
    is_on = np.abs(places - np.rint(places)) < 1e-6
    is_usual = np.count_nonzero(is_on) > policy.FEWEST_LEVELS and 2 * counts[is_on].sum() > counts.sum()
    return policy.COARSER_GRID * step if is_usual else step


def _is_heaped(column: Floats, ordered: Floats, weights: Floats | None) -> bool:
    """Whether one level holds a large share, or far more than the levels after the next few; or all hold many."""
    seen = column == column
    levels = ordered.searchsorted(column[seen])
    rows, counts = np.bincount(levels), np.bincount(levels, None if weights is None else weights[seen])
    top, others = counts.argmax(), np.sort(counts)[: -policy.OTHER_HEAPS]
    is_high = counts[top] >= min(policy.LEVEL_SHARE * counts.sum(), policy.HEAP_RATIO * others.max(initial=0))
    are_crowded = rows.sum() >= policy.ROWS_PER_LEVEL * np.count_nonzero(rows)
    return bool(rows[top] >= policy.HEAP_RATIO and (is_high or are_crowded))


def lacking_share(body: Summary) -> Floats:
    """Of the cells that each column needs; 0 unless it is nearly empty."""
    cells, needed = np.array(body.observed), policy.CELLS_PER_COLUMN * (body.dimensions + 1)
    return np.asarray(np.maximum(1 - cells / needed, 0) * (cells < policy.NEARLY_EMPTY * body.n))


def blur_of(places: Floats, weights: Floats | None, ordered: Floats, body: Summary, shrinks: bool) -> Floats | None:
    """For each column, the variance that a recorded value is taken to have. None if no column needs one.

    Shrinkage slows a collapse onto tied values too much for it to be seen. So with it, any ties call for a blur.
    """
    blur, run = np.zeros(body.dimensions), int(policy.HEAP_RATIO) - 1
    has_run = (ordered[:, run:] == ordered[:, :-run]).any(axis=1)
    if (has_ties := has_run | (ordered.shape[1] < body.n / 2)).any():
        steps, coarse = steps_of(ordered), policy.COARSE_STEP * body.spread
        for j in np.flatnonzero(has_ties & (steps < np.inf)).tolist():
            is_heaped = has_run[j] and _is_heaped(places[j], ordered[j], weights)
            step = _usual_step(ordered[j], steps[j]) if is_heaped or policy.COARSER_GRID * steps[j] > coarse[j] else 0.0
            if is_heaped or step > coarse[j]:
                is_dummy = j in body.dependent_columns and body.maximum[j] - body.minimum[j] < 1.5 * steps[j]
                blur[j] = (policy.DUMMY_VARIANCE if is_dummy else policy.STEP_VARIANCE) * step**2
            elif shrinks:  # no component can follow the usual grid, whose blur would hide how closely columns agree
                blur[j] = policy.STEP_VARIANCE * steps[j] ** 2
    if body.has_gaps:
        blur = np.maximum(blur, (lacking_share(body) * body.spread) ** 2 * body.n / np.maximum(body.observed, 1))
    if constant := body.constant_columns:
        blur[constant] = body.scale.diagonal()[constant]
    if dependent := body.dependent_columns:
        blur[dependent] = np.maximum(blur, (policy.DEPENDENT_SPREAD * body.spread) ** 2)[dependent]
    return np.maximum(blur, (blur > 0) * (policy.DEPENDENT_SPREAD * body.spread) ** 2) if blur.any() else None
