"""Values, or whole rows, that repeat far more often than their neighbours."""

import math
from statistics import median

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Booleans, Floats, Integers
from mixserve.core.data.shards import Shard

Heap = tuple[float, ...]


def _has_evidence(count: float, expected: float, size: int) -> bool:
    """Whether a Poisson count is further from its expectation than chance brings any of so many."""
    return bool(count * math.log(count / expected) - count + expected > math.log(size) + policy.HEAP_EVIDENCE)


def _is_overwhelming(count: float, expected: float, neighbours: Floats, size: int, usual_ties: float = 0.0) -> bool:
    """Far above what is expected there, and with more ties than chance gives any of so many values."""
    ties, seen = count - 1, sum([min(max(own - 1, 0), expected) for own in neighbours.tolist()])
    rate = max((seen + 0.01) / max(len(neighbours), 1), expected - 1, usual_ties * (len(neighbours) > 0))
    is_high = count >= policy.HEAP_RATIO * max(expected, 1)
    return bool(is_high and _has_evidence(ties, rate, size))


def _typical_peak(counts: Floats) -> float:
    """Of neighbours, a few of which may be heaps themselves."""
    return float(sorted(counts.tolist())[-min(policy.OTHER_HEAPS + 1, len(counts) // 2 + 1)]) if len(counts) else 0.0


def _on_grid(x: Floats, counts: Floats, at: int) -> float:
    """The count that a smooth histogram would have there, or 0 if the values around it are not a histogram's."""
    gaps = np.diff(x[max(at - policy.HEAP_NEIGHBOURS, 0) : at + policy.HEAP_NEIGHBOURS + 1])
    widening = np.abs(np.diff(np.log(gaps))) < math.log(policy.GRID_WIDENING)
    if np.mean(gaps < 1.01 * gaps.min()) < 0.5 and np.mean(widening) < policy.GRID_SHARE:
        return 0.0
    expected = [0.0]
    for side in (-1, 1):
        if 0 <= (first := at + side) < len(x):
            gap, second = abs(x[first] - x[at]), first + side
            next_gap = abs(x[second] - x[first]) if 0 <= second < len(x) else math.inf
            if (
                gap <= policy.GRID_WIDENING * min(next_gap, median(gaps.tolist()))
                or policy.GRID_WIDENING * next_gap >= gap
            ):
                beyond = counts[second] if next_gap <= policy.GRID_WIDENING * gap else 0.0
                is_beside = next_gap < math.inf or gap <= policy.GRID_WIDENING * median(gaps.tolist())
                expected.append(is_beside * counts[first] * max(counts[first] / (beyond + math.sqrt(counts[first])), 1))
    return max(expected)


def _among_round_values(value: float, preferred: Floats, counts: Floats) -> float:
    """Where people round to tens or fives, the count of the round values nearby; else 0."""
    nearest = np.argsort(np.abs(preferred - value))[: policy.HEAP_NEIGHBOURS + 1]
    nearest = nearest[preferred[nearest] != value]
    offsets = np.abs(preferred[nearest] - value)
    multiples = offsets / np.r_[offsets, np.diff(np.sort(preferred[nearest]))][:, None]
    is_round = (np.abs(multiples - np.rint(multiples)) < 1e-6) & (multiples <= policy.ROUND_REACH) & (multiples > 0.5)
    peers = is_round[is_round.sum(axis=1) >= policy.ROUND_PEERS].any(axis=0)
    return float(counts[nearest][peers].max(initial=0))


def _is_far_above(count: float, expected: float, size: int) -> bool:
    return bool(count >= policy.HEAP_RATIO * expected and _has_evidence(count, expected, size))


def _stands_alone(x: Floats, counts: Floats, at: int, step: float, least: float) -> bool:
    """On a grid, the values that were not met are neighbours too."""
    beside = slice(max(at - policy.EMPTY_STEPS, 0), at + policy.EMPTY_STEPS + 1)
    steps = np.abs(x[beside] - x[at]) / step
    near = counts[beside][(steps > 0) & (steps < policy.EMPTY_STEPS + 0.5)]
    expected = max((near.sum() + 0.5) / (2 * policy.EMPTY_STEPS), near.max(initial=0), least)
    if _is_far_above(counts[at], expected, len(x)) and ((steps > 0) & (steps < 1.5)).any():
        expected = max(expected, _on_grid(x, counts, at))
    return _is_far_above(counts[at], expected, len(x))


def _weight_of_one(counts: Floats, is_weighted: bool) -> float:
    """Survey weights vary by themselves, and a heavy row is no heap. They show in that few values occur just once."""
    return float(np.quantile(counts, policy.HEAVY_ROW)) if is_weighted and np.mean(counts == 1) < 0.5 else 1.0


def _above_next_steps(is_step: Booleans, counts: Floats, places: Integers) -> Integers:
    """A quick look, which on a grid clears all those places whose count is like that one step away."""
    if 2 * np.count_nonzero(is_step) < len(is_step):
        return places
    beside = np.zeros(len(counts))
    beside[1:] = counts[:-1] * is_step
    beside[:-1] = np.maximum(beside[:-1], counts[1:] * is_step)
    return places[counts[places] >= policy.HEAP_RATIO * beside[places]]


def heaps_on_line(points: Shard, is_weighted: bool) -> list[Heap]:
    """`points` are distinct and in order."""
    counts, x = points.weights, points.columns[0]
    if counts is None or len(x) <= policy.FEWEST_LEVELS or counts.max() < policy.HEAP_RATIO:
        return []
    heavy = np.flatnonzero(counts >= policy.HEAP_RATIO)
    lesser = np.minimum(counts[heavy - 1], counts[(heavy + 1) % len(x)]) * ((heavy > 0) & (heavy < len(x) - 1))
    peaks = heavy[counts[heavy] >= policy.PREFERRED_RATIO * lesser]
    step = float((gap_sizes := x[1:] - x[:-1]).min())
    if not len(suspects := _above_next_steps(gap_sizes < 1.01 * step, counts, peaks)):
        return []
    found: list[Heap] = []
    one = _weight_of_one(counts, is_weighted)
    # A few neighbours may have no ties by chance.
    usual_ties = (np.count_nonzero(counts >= 2) + np.count_nonzero(counts >= 3)) / len(x)
    for at in suspects[np.argsort(-counts[suspects], kind="stable")[: 4 * policy.MOST_HEAPS]].tolist():
        is_accompanied = min(gap_sizes[max(at - 1, 0) : at + 1].tolist()) <= policy.EMPTY_STEPS * step
        if is_accompanied and not _has_evidence(counts[at], min(usual_ties, 1.0), len(x)):
            continue  # the least that either test below would expect there
        window = slice(max(at - policy.HEAP_NEIGHBOURS, 0), at + policy.HEAP_NEIGHBOURS + 1)
        offsets, gaps = np.abs(x[window] - x[at]), np.diff(x[window])
        near = counts[window][(offsets > 0) & (offsets <= 2 * policy.HEAP_NEIGHBOURS * median(gaps.tolist()))]
        is_lattice = 2 * np.count_nonzero(gaps < 1.01 * gaps.min()) >= len(gaps)
        is_high = _is_overwhelming(counts[at], _typical_peak(near), near, len(x), usual_ties)
        if not is_high and not (is_lattice and _stands_alone(x, counts, at, gaps.min(), 0.0)):
            continue
        rounded = _among_round_values(x[at], x[peaks], counts[peaks])
        expected = max(_typical_peak(near), _on_grid(x, counts, at), 1.0 if is_lattice else one, rounded)
        if _is_overwhelming(counts[at], expected, near, len(x), usual_ties) or (
            is_lattice and _stands_alone(x, counts, at, gaps.min(), rounded)
        ):
            found.append((float(x[at]),))
    return found[: policy.MOST_HEAPS]


def likely_heaps(points: Shard) -> Shard:
    """Of one part of the data: its most repeated values, and its ends, which may repeat only across parts."""
    counts = points.all_weights()
    repeated = np.flatnonzero(counts > 1)
    repeated = repeated[np.argsort(-counts[repeated], kind="stable")[: 4 * policy.MOST_HEAPS]]
    return points.take(np.union1d(repeated, [0, len(points) - 1])) if len(points) else points


def surroundings(points: Shard, values: Floats) -> Shard:
    """Enough of the points to judge those values by, even when joined with those of other parts."""
    reach = 4 * policy.HEAP_NEIGHBOURS
    rows = np.unique(points.columns[0].searchsorted(values)[:, None] + np.arange(-reach, reach + 1))
    return points.take(rows[(rows >= 0) & (rows < len(points))])


def heaps_of_rows(rows: Shard, steps: Floats, scale: Floats, is_weighted: bool) -> list[Heap]:
    """`rows` are distinct and complete."""
    counts = rows.weights
    if counts is None or len(rows) <= policy.HEAP_NEIGHBOURS or counts.max() < policy.HEAP_RATIO:
        return []
    found, one = [], _weight_of_one(counts, is_weighted)
    heavy = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= policy.HEAP_RATIO * one)]
    # In rounded data many common rows outnumber a small heap, but they do not lie far out.
    centre = rows.columns @ counts / counts.sum()
    is_remote = (np.abs(rows.columns[:, heavy] - centre[:, None]) > scale[:, None]).any(axis=0)
    for at in np.union1d(heavy[: policy.MOST_HEAPS], heavy[is_remote][: policy.MOST_HEAPS]).tolist():
        offsets = np.abs(rows.columns - rows.columns[:, at, None])
        near = counts[np.argsort(((offsets / scale[:, None]) ** 2).sum(axis=0))[1 : 2 * policy.HEAP_NEIGHBOURS + 1]]
        # In coarse columns a cluster's likeliest row is a heap only beside all the rows that are one step from it.
        adjacent = counts[((offsets > 0).sum(axis=0) == 1) & (offsets <= 1.5 * steps[:, None]).all(axis=0)].sum()
        is_apart = not adjacent and (offsets > 2 * scale[:, None]).any(axis=0).sum() == len(rows) - 1
        expected = one if is_apart else max(_typical_peak(near), adjacent, one)
        if _is_overwhelming(counts[at], expected, near[:0] if is_apart else near, len(rows)):
            found.append(tuple(rows.columns[:, at].tolist()))
    return found[: policy.MOST_HEAPS]
