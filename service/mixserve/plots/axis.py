"""The stretch of the line that a plot shows, and where to cut it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mixserve.core import InputError
from mixserve.core.arrays import Floats
from mixserve.plots.mixture import FARTHEST, DrawnModel
from mixserve.plots.sample import Weighted
from mixserve.schemas.plots import Scale

Member = tuple[DrawnModel, int]

_LEVELS = [0.001, 0.25, 0.5, 0.75, 0.99, 0.999]
_FENCE = 6
"""In interquartile ranges. What lies further from the data's middle, and from every component's, is left off."""
_OUT_OF_REACH = 1e-7
"""The tail of a component, beyond which the data are taken for those of an added one."""
_LONG_TAIL = 12
"""The 99th percentile over the median, from which a log scale is chosen. An exponential has 6.6."""
_MOST_LEVELS, _FEWEST_LEVELS, _ALL_LEVELS = 61, 11, 2000
"""The quantiles that trace one component, and all. Every curve has a height at each, so many components get fewer."""
_CURVE_POINTS = 700
_MOST_BARS = 120


@dataclass(frozen=True, slots=True)
class Axis:
    low: float
    high: float
    is_log: bool = False

    def place(self, x: Floats) -> Floats:
        """Where values lie, in the axis's own measure."""
        return np.log10(np.maximum(x, 1e-300)) if self.is_log else x

    def spaced(self, count: int) -> Floats:
        return (np.geomspace if self.is_log else np.linspace)(self.low, self.high, count)

    def grid(self, members: Sequence[Member], jumps: Sequence[float] | Floats = ()) -> Floats:
        """Points that trace even the narrowest component, and both sides of each jump."""
        ends = np.array([*jumps, *(end for mixture, k in members for end in mixture.entries[k].support[:2])])
        parts = [self.spaced(_CURVE_POINTS), ends, np.nextafter(ends, -np.inf), np.nextafter(ends, np.inf)]
        count = min(max(_ALL_LEVELS // max(len(members), 1), _FEWEST_LEVELS), _MOST_LEVELS) | 1  # odd, for the median
        levels = 1 / (1 + np.exp(-np.linspace(-9, 9, count)))
        x = np.unique(np.concatenate(parts + [mixture.quantiles(k, levels) for mixture, k in members]))
        return np.extract((x >= self.low) & (x <= self.high) & ((x == 0) | (np.abs(x) > 1e-300)), x)

    def bins(self, count: float, step: float, finest: float, origin: float | None) -> Floats:
        """Edges for `count` values. Each bin holds a whole number of steps, so that rounding leaves no comb.

        `finest` is the width, in the axis's measure, that the narrowest feature needs. One edge is at `origin`.
        """
        span = float(np.ptp(self.place(np.array([self.low, self.high]))))
        usual = 2.8 * count ** (1 / 3)
        bars = min(max(usual, min(span / max(finest, 1e-300), 3 * usual, count / 4), 5), _MOST_BARS)
        if self.is_log:
            start = origin if origin and self.low < origin < math.sqrt(self.low * self.high) else self.low
            edges = np.unique(np.append(self.low, np.geomspace(start, self.high, round(bars) + 1)))
            return np.unique(np.maximum((np.floor(edges / step) + 0.5) * step, self.low)) if step else edges
        width = span / bars
        if step > width / 1000:
            width, origin = step * max(round(width / step), 1), (math.floor((origin or 0) / step + 1e-6) + 0.5) * step
        origin = origin or 0.0
        first, last = math.floor((self.low - origin) / width), math.ceil((self.high - origin) / width)
        return np.unique(origin + width * (float(first) + np.arange(max(last - first, 1) + 1)))


def _without_dirt(members: Sequence[Member], data: Weighted | None) -> tuple[Sequence[Member], Weighted | None]:
    """Added components, and the data that only they reach, would squeeze the rest into a sliver."""
    asked = [(mixture, k) for mixture, k in members if not mixture.entries[k].is_added]
    if not 0 < len(asked) < len(members):
        return members, data
    if not data:
        return asked, data
    ends = np.array([mixture.quantiles(k, [_OUT_OF_REACH, 1 - _OUT_OF_REACH]) for mixture, k in asked])
    is_reached = (data.values >= ends.min()) & (data.values <= ends.max())
    return asked, Weighted(data.values[is_reached], data.weights[is_reached])


def choose_axis(members: Sequence[Member], data: Weighted | None, scale: Scale, is_truncated: bool) -> Axis:
    members, data = _without_dirt(members, data)
    members = [(mixture, k) for mixture, k in members if mixture.weight(k)] or members
    marks = np.array([mixture.quantiles(k, _LEVELS) for mixture, k in members])
    weights = np.array([mixture.weight(k) for mixture, k in members])
    entries = [mixture.entries[k] for mixture, k in members]
    has_counts = any(entry.support.whole for entry in entries)
    if scale == "log" and (has_counts or not marks[:, 2].max() > 0):
        raise InputError("A log scale is for continuous components above 0. Leave scale out.", "/scale")
    is_log = scale == "log"
    if scale == "auto" and not has_counts and min(entry.support.low for entry in entries) >= 0:
        if data:
            start, middle, far = data.quantiles([0, 0.5, 0.99])
            is_log = start >= 0 and middle > 1e-200 and far > _LONG_TAIL * middle and marks[:, 2].max() > 0
        elif (medians := marks[marks[:, 2] > 0, 2]).size:
            is_log = bool(medians.max() > 100 * medians.min() or (marks[:, 4] > _LONG_TAIL * marks[:, 2]).any())
    if is_log:
        marks, weights = marks[marks[:, 2] > 0], weights[marks[:, 2] > 0]
        marks = np.maximum(marks, marks[:, 2:3] * 1e-6)
        data = data and Weighted(data.values[data.values > 0], data.weights[data.values > 0])
    place = Axis(0, 0, is_log).place
    low, high = _ends(place(marks), weights, data, place, has_counts, is_truncated)
    if high - low <= 1e-12 * max(abs(low), abs(high), is_log) + 1e-200:
        room = 1e-12 * max(abs(low), is_log) + (1 if all(entry.family.discrete for entry in entries) else 1e-200)
        low, high = low - room, high + room
    margin = max((high - low) / 60, 0.6 * has_counts)
    low, high = low - margin, high + margin
    if is_log:
        return Axis(10 ** max(low, -300), min(10**high, 5 * FARTHEST), True)
    return Axis(max(low, -5 * FARTHEST), min(high, 5 * FARTHEST))


def _ends(
    marks: Floats,
    weights: Floats,
    data: Weighted | None,
    place: Callable[[Floats], Floats],
    has_counts: bool,
    is_truncated: bool,
) -> tuple[float, float]:
    reach = _FENCE * (marks[:, 3] - marks[:, 1]) + 10 * has_counts
    fences = [float((marks[:, 1] - reach).min()), float((marks[:, 3] + reach).max())]
    tails = np.clip([marks[:, 0].min(), marks[:, -1].max()], fences[0], fences[1])
    if not data:
        return float(tails[0]), float(tails[1])
    bottom, first, third, top = place(data.quantiles([0.02, 0.25, 0.75, 0.98]))
    fences = [
        min(fences[0], bottom, first - _FENCE * (third - first)),
        max(fences[1], top, third + _FENCE * (third - first)),
    ]
    placed = place(data.values)
    low, high = placed[placed.searchsorted(fences[0])], placed[placed.searchsorted(fences[1], "right") - 1]
    room = (high - low) * (0.04 if is_truncated else 0.15) or np.inf
    seen = [low, high, *tails.clip(low - room, high + room)]
    if not is_truncated:
        seen += [*marks[weights >= 0.01, 1], *marks[weights >= 0.01, 3]]
    return float(min(seen)), float(max(seen))
