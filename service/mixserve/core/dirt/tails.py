"""Outliers: values that lie further out than the tail before them can explain, however heavy that tail is."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Booleans, Floats
from mixserve.core.dirt import Body, Island
from mixserve.core.dirt.sentinels import ends_within_sentinels

_HEAVINESS = np.r_[1e-6, np.geomspace(0.03, 300, 17)]
"""A generalised Pareto's shape over its scale, in mean excesses: from an exponential tail to beyond Cauchy's."""
_LOG_PRIOR = np.log(np.r_[10, np.ones(17)])
"""The exponential stands for all shorter tails too, such as a normal's."""


def most_outliers(n: float) -> int:
    return int(max(policy.OUTLIER_SHARE * n, min(policy.FEW_OUTLIERS, n // policy.ROWS_PER_OUTLIER)))


def may_stick_out(top: Any, inner: Any, deeper: Any, most: int) -> Any:
    """A quick look at the highest values, those that `most` exceed, and those that four times as many do."""
    return top - inner > (inner - deeper) * ((math.log(most) + policy.TAIL_GATE) / math.log(4))


def _distances(excesses: Floats, beyond: Floats, censored: float) -> tuple[Floats, Floats]:
    """For each heaviness: its posterior, and how far past the excesses each value lies, as a share of their sum.

    `censored` values are known only to lie past the excesses. Without them every tail would seem to end there.
    """
    heaviness = _HEAVINESS[:, None] / excesses.mean()
    logs = np.log1p(heaviness * excesses)
    seen = logs.sum(axis=1, keepdims=True)
    sums = seen + censored * logs[:, :1]  # each log is exponential, with a mean that is integrated out
    fits = (len(excesses) * np.log(heaviness / sums) - seen).ravel() + _LOG_PRIOR
    distances = np.log1p(heaviness * beyond) - logs[:, :1]
    return np.exp(fits - np.logaddexp.reduce(fits)), distances / sums


def _end_of_few(values: Floats, most: int) -> float:
    """Few values leave any tail plausible. But a compact body has none that reaches many times its own width."""
    for k in range(min(most, len(values) - policy.FEWEST_LEVELS), 0, -1):
        quarter = (len(values) - k) // 4
        gap, reach = values[k - 1] - values[k], values[k] - values[-1 - quarter]
        is_compact = reach <= policy.COMPACT * (values[k + quarter] - values[-1 - quarter])
        if gap > reach * policy.CLEAR_GAP ** (1 if is_compact else 2) > 0:
            return float(values[k])
    return math.inf


def tail_end(values: Floats, weights: Floats | None, chance: float, length: int = policy.TAIL_LENGTH) -> float:
    """The highest value that belongs to the rest; infinite if all do. `values` are in falling order."""
    ranks = np.arange(1.0, len(values) + 1)
    if weights is not None:  # the outermost rows show what one observation weighs
        outermost = np.sort(weights[: policy.OUTERMOST])
        ranks = np.maximum(weights / outermost[(len(outermost) - 1) // 2], 1).cumsum()

    def at(rank: Floats | list[float]) -> Floats:
        return values[np.minimum(ranks.searchsorted(rank), len(values) - 1)]

    n, end = float(ranks[-1]), math.inf
    if not (most := most_outliers(n)) or not may_stick_out(*at([1, most + 1, min(4 * most + 4, n)]), most):  # type: ignore[call-arg]
        return end
    if n <= length / policy.TAIL_SHARE:
        end = _end_of_few(values, int(ranks.searchsorted(most, "right")))
    gaps = -np.diff(values)
    step = float(gaps[gaps > 0].min())
    within = max(int(ranks.searchsorted(most, "right")), 1)
    at_widest_gap = int(ranks[(gaps[:within] * ranks[:within]).argmax()]) if ranks[0] <= most else 1
    for k in {*np.geomspace(1, most, 2 + int(3 * math.log(most))).round().astype(int).tolist(), at_widest_gap}:
        depth = min(max(length, policy.TAIL_PER_OUTLIER * k), (n - k) * policy.TAIL_SHARE)
        tail = at(k + np.linspace(1, depth, min(int(depth), 2 * length) + 1))
        beyond, origin, size = values[: ranks.searchsorted(k) + 1], tail[-1] - step / 2, len(tail) - 1
        posterior, distances = _distances(tail[:-1] - origin, beyond - origin, k * size / depth)
        surprises, half = size * np.log1p(distances), (k + 1) // 2
        middle = surprises[:, ranks.searchsorted(half)]
        # Either half of the k lie so far out, picked in any way; or all of them lie as far out as the nearest.
        ways = math.lgamma(k + 1) - math.lgamma(half + 1) - math.lgamma(k - half + 1)
        p_values = np.exp([np.minimum(ways - half * middle, 0), -size * np.log1p(k * distances[:, -1])]) @ posterior
        if p_values.min() < chance / k**2 and posterior @ middle > policy.GROSS:
            end = min(end, float(values[np.count_nonzero(posterior @ surprises > policy.STRAY)]))
    return end


def in_long_tails(places: Floats, weights: Floats) -> Booleans:
    """The rows at the far end of a column whose tail is long. No few normals explain those, and they are no dirt."""
    found = np.zeros(len(weights), bool)
    for values in (*places, *-places):
        order = np.argsort(values)[: np.count_nonzero(values == values)]
        if len(order):
            ranks = weights[order].cumsum()
            far, outer, inner = values[order[ranks.searchsorted(ranks[-1] * np.array([0.01, 0.1, 0.3]))]]
            found |= (values <= far) & (outer - far > policy.STRETCHED * (inner - outer))
    return found


def _islands(far: Floats, weights: Floats, centre: Floats, scale: Floats) -> list[Island]:
    """Groups that are tight for their distance from the centre, and have next to nothing around them.

    Only the columns in which a row stands out count, since the others' noise would drown them.
    """
    places = (np.where(np.isnan(far), centre[:, None], far) - centre[:, None]) / scale[:, None]
    found, is_left = [], np.ones(len(weights), bool)
    for at in range(0, len(weights), len(weights) // policy.ISLAND_PROBES + 1):
        is_telling = (offsets := np.abs(places[:, at])) >= min(policy.STANDING_OUT, offsets.max())
        reach = float(np.linalg.norm(offsets[is_telling]))
        distances = np.linalg.norm(places[is_telling] - places[is_telling, at, None], axis=0) / reach
        inside = distances < policy.ISLAND_RADIUS
        size, around = weights[inside].sum(), weights[distances < policy.ISLAND_MOAT].sum()
        fewest = max(min(len(far) + 2, policy.ISLAND_ROWS), policy.ISLAND_AMONG_STRAYS * (size < weights.sum()))
        if is_left[at] and size >= fewest and size >= policy.ISLAND_PURITY * around:
            is_left &= ~inside
            radii = np.where(is_telling, policy.ISLAND_MOAT * reach * scale, np.inf)
            found.append(Island(centre + scale * places[:, at], radii, float(around)))
    return found


def _suspect_tails(weights: Floats | None, ordered: Floats) -> Iterator[tuple[int, int]]:
    """A side (0 is the top) and a column, for each tail that a quick look does not clear."""
    size, goes_by_row = ordered.shape[1], weights is None or weights.max() < policy.OUTERMOST
    deep = min(4 * (most := most_outliers(size)) + 3, size - 1)
    for j, own in enumerate(ordered.take([-1, -1 - most, -1 - deep, 0, most, deep], axis=1).tolist()):
        if not goes_by_row or math.isnan(own[0]) or may_stick_out(own[0], own[1], own[2], most):
            yield 0, j
        if not goes_by_row or may_stick_out(-own[3], -own[4], -own[5], most):
            yield 1, j


def _tail_ends(places: Floats, weights: Floats | None, ordered: Floats) -> Floats | None:
    """Each column's lowest and highest value that is no outlier, infinite at an end without any. None if all are."""
    d, ends = len(places), None
    for side, j in _suspect_tails(weights, ordered):
        values = places[j] * (1, -1)[side]
        order = np.argsort(-values, kind="stable")[: np.count_nonzero(values == values)]
        own = None if weights is None else weights[order]
        if len(order) and (end := tail_end(values[order], own, policy.FALSE_ALARM / d)) < math.inf:
            ends = np.full((2, d), math.inf) * [[-1], [1]] if ends is None else ends
            ends[1 - side, j] = end * (1, -1)[side]
    return ends


def find_body(places: Floats, weights: Floats | None, ordered: Floats) -> Body | None:
    """None if no column has outliers. `ordered` has each column of the places sorted, with NaN last."""
    d, size = places.shape
    if not most_outliers(size):
        return None
    coded, is_code = ends_within_sentinels(places, ordered) if d > 1 else None, None
    if coded is None:
        ends = _tail_ends(places, weights, ordered)
    else:
        is_code = (places < coded[0, :, None]) | (places > coded[1, :, None])
        measured = np.where(is_code, np.nan, places)
        own = _tail_ends(measured, weights, np.sort(measured, axis=1))
        ends = coded if own is None else np.array([np.maximum(own[0], coded[0]), np.minimum(own[1], coded[1])])
    if ends is None:
        return None
    has_code = np.zeros(size, bool) if is_code is None else np.asarray(is_code.any(axis=0))
    is_beyond = Body(ends[0], ends[1]).is_beyond(places)
    if not np.isfinite(inner := places[:, ~is_beyond]).any(axis=1).all():
        return None
    centre, scale, far = np.nanmedian(inner, axis=1), np.nanstd(inner, axis=1), is_beyond & ~has_code
    scale, weights = np.where(scale > 0, scale, 1.0), np.ones(size) if weights is None else weights
    body = Body(ends[0], ends[1], _islands(places[:, far], weights[far], centre, scale))
    strays = places[:, body.is_stray(places)]
    if has_code.any() or not body.islands or (np.abs(strays.T - centre) > policy.STANDING_OUT * scale).any():
        return replace(body, background_share=policy.BACKGROUND_SHARE + float(weights @ has_code / weights.sum()))
    # Small clusters that the count leaves no room for may go to it, but must not draw larger ones along.
    return replace(body, has_strays=False, background_share=policy.ISLAND_DRAG * float(weights @ far / weights.sum()))
