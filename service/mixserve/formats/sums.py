"""Finds values that add up their neighbours more exactly than chance would, whatever their labels say."""

import numpy as np

from mixserve.core.arrays import Floats

EDGE_ROWS = 20
_SECTION_ROWS = 100_000
_MOST_SECTIONS = 6
_SHORTEST_RUN = 3
_LEAP = 1.5
"""How many times the largest of its run a sum is, at least."""
_SURE = 1e6
"""Odds against chance. Heavy-tailed counts match a short run now and then, and must pass."""
_FURTHER_SECTION = 300
"""What a further match's odds are divided by: a tail that leaps once will leap again, and a run may have any length."""
_AT_THE_END = 1000
"""How much likelier the last row is to be a total than any other."""


def _step(run: Floats) -> float:
    """Of which all the values are multiples."""
    for decimals in range(7):
        scaled = run * 10**decimals
        if np.abs(scaled).max() < 1e15 and np.abs(scaled - scaled.round()).max() < 1e-4:
            return float(np.gcd.reduce(scaled.round().astype(np.int64)) / 10**decimals)
    return 0.0


def _odds(total: float, run: Floats) -> float:
    """Against chance: the finer the match and the higher the leap, the longer. 0 if it is no sum of the run."""
    near = np.nan_to_num(run[-1000:])
    leap = abs(total) / np.abs(near).max(initial=1e-300)
    if np.count_nonzero(near) < _SHORTEST_RUN or not leap > _LEAP:
        return 0.0
    if not abs(np.sum(run, where=~np.isnan(run)) - total) <= 1e-9 * abs(total):
        return 0.0
    return float(min(leap, 5) ** 3 * abs(total) / max(_step(near), 1e-9 * abs(total)))


def _section_ends(numbers: Floats) -> list[int]:
    """Rows that each hold the sum of those since the one before."""
    rows, first, odds = list[int](), 0, 1.0
    while odds < _SURE and len(rows) < _MOST_SECTIONS:
        rest = numbers[first:_SECTION_ROWS]
        sizes = np.abs(rest)
        leaps = np.flatnonzero(sizes[1:] > _LEAP * np.fmax.accumulate(sizes)[:-1])[:50] + 1
        matches = (
            (row, own) for row in leaps[leaps >= _SHORTEST_RUN].tolist() if (own := _odds(rest[row], rest[:row]))
        )
        if (match := next(matches, None)) is None:
            break
        rows.append(first + match[0])
        first, odds = rows[-1] + 1, odds * match[1] / (_FURTHER_SECTION if len(rows) > 1 else 1)
    return rows if odds >= _SURE else []


def _grand_total(numbers: Floats) -> list[int]:
    last = np.fmax(np.abs(numbers[-EDGE_ROWS:]), 0)
    row = len(numbers) - len(last) + int(last.argmax())
    is_last = np.isnan(numbers[row + 1 :]).all()
    return [row] if _odds(numbers[row], numbers[:row]) * (_AT_THE_END if is_last else 1) >= _SURE else []


def _closing_mean(numbers: Floats) -> list[int]:
    """A last row that holds the mean to more digits than chance would, as pandas' margins do."""
    near, mean = numbers[-1000:-1], numbers[-1]
    if len(near := near[~np.isnan(near)]) < _SHORTEST_RUN or not near.min() < mean < near.max():
        return []
    error = 1e-9 * abs(mean)
    if not near.std() > _SURE * max(_step(numbers[-1:]), error) > 0:
        return []
    return [len(numbers) - 1] if abs(np.mean(numbers[:-1], where=~np.isnan(numbers[:-1])) - mean) <= error else []


@np.errstate(all="ignore")
def rows_of_sums(numbers: Floats) -> list[int]:
    """Totals and subtotals, below their rows or above them; and a mean below them all."""
    upwards = numbers[::-1]
    above = [len(numbers) - 1 - row for row in _section_ends(upwards) + _grand_total(upwards)]
    return _section_ends(numbers) + _grand_total(numbers) + _closing_mean(numbers) + above
