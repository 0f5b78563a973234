"""Codes such as -999 that stand in one cell of a row, in place of a measurement."""

from collections.abc import Iterator

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Booleans, Floats


def _stands_apart(gap: float, rest: Floats, span: float) -> bool:
    """Not as the next of some levels does, such as 1, 10 and 100.

    `rest` is in order, from the gap on. `span` is that of the values beyond the gap.
    """
    inner = np.abs(np.diff(rest))
    inner = inner[inner > 0]
    if rest[0] != rest[int(policy.HEAP_RATIO) - 1]:
        return bool(gap > policy.EMPTY_STEPS * np.median(inner[: policy.OUTERMOST]))
    are_tiers = len(inner) < policy.MOST_TIERS and np.unique(rest, return_counts=True)[1].min() >= policy.HEAP_RATIO
    if are_tiers and gap < span < policy.CLEAR_GAP * inner.sum():  # the levels only widen
        return False
    if len(inner) and gap > policy.CLEAR_GAP * inner.sum():
        return True
    if len(inner) < 2 or (are_tiers and gap < policy.NEXT_TIER * inner.sum() and not np.allclose(inner, inner[0])):
        return False
    return bool(gap > policy.EMPTY_STEPS * inner[:2].max() and inner[0] <= policy.GRID_WIDENING * inner[1])


def _gaps_behind_ties(ordered: Floats) -> Iterator[tuple[int, int, float]]:
    """A column, its side (1 is the top), and the last value before a wide gap that has many equal ones beyond it."""
    run = int(policy.HEAP_RATIO) - 1
    is_run = ordered[:, run:] == ordered[:, :-run]
    for j in np.flatnonzero(is_run.any(axis=1)).tolist():
        size = int(ordered[j].searchsorted(np.nan))
        column, most = ordered[j, :size], policy.SENTINEL_SHARE * size
        gaps = column[1:] - column[:-1]
        wide = np.flatnonzero(gaps > policy.SENTINEL_GAP * (column[size - 1 - size // 10] - column[size // 10]))
        for at in wide[(wide >= run) & (wide < size - run - 1)].tolist():
            below, above = column[at] - column[0], column[-1] - column[at + 1]
            if at + 1 <= most and is_run[j, at - run] and _stands_apart(gaps[at], column[at + 1 :], below):
                yield j, 0, column[at + 1]
            elif size - at - 1 <= most and is_run[j, at + 1] and _stands_apart(gaps[at], column[at::-1], above):
                yield j, 1, column[at]


def _mingle(others: Floats, group: Booleans) -> bool:
    """Whether the group's rows lie among the rest. A cluster that is constant in one column keeps to itself."""
    members = np.flatnonzero(group)
    probes, alike = members[:: len(members) // policy.SENTINEL_PROBES + 1], 0
    for at in probes.tolist():
        distances = ((others - others[:, at, None]) ** 2).sum(axis=0)
        distances[at] = np.inf
        alike += distances[group].min() < distances[~group].min()
    return alike < policy.OWN_NEIGHBOURS * len(probes)


def ends_within_sentinels(places: Floats, ordered: Floats) -> Floats | None:
    """Each column's lowest and highest true value, infinite at an end without a code. None if no column has one."""
    if not (found := list(_gaps_behind_ties(ordered))):
        return None
    groups = [places[j] > end if side else places[j] < end for j, side, end in found]
    cells = places.copy()
    for (j, _, _), group in zip(found, groups, strict=True):
        cells[j, group] = np.nan
    cells = np.ma.masked_invalid(cells)
    standard = ((cells - cells.mean(axis=1)[:, None]) / cells.std(axis=1)[:, None]).filled(0.0)
    ends = np.full((2, len(places)), np.inf) * [[-1], [1]]
    for (j, side, end), group in zip(found, groups, strict=True):
        if _mingle(np.delete(standard, j, axis=0), group):
            ends[side, j] = (max, min)[side](ends[side, j], end)
    return ends if np.isfinite(ends).any() else None
