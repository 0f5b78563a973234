"""Censors new values as the data were censored, where the data's intervals overlap and so are no table of bins.

Each new value takes the place of one observation. If that was censored, its limit is known. If not, its limit lay
beyond it, and is drawn from the Kaplan–Meier estimate of the limits. Censoring is taken to be independent of the value.
"""

import math

import numpy as np

from mixserve.core.arrays import Floats, Integers
from mixserve.core.inference.nonparametric import kaplan_meier

_MOST_VISITS = 10
"""So many gaps from a row's own visits, those no longer tell where the others fall."""


class _Limits:
    """Above which values are not seen."""

    def __init__(self, lower: Floats, upper: Floats, weights: Floats) -> None:
        self._is_known = upper == np.inf
        self._least = np.where(self._is_known, lower, upper)
        self._steps, survival = kaplan_meier(self._least, self._is_known, weights)
        self._survival = np.append(1.0, survival)

    def draw(self, rows: Integers, rng: np.random.Generator) -> Floats:
        least = self._least[rows]
        levels = self._survival[self._steps.searchsorted(least)] * rng.random(len(rows))
        drawn = np.append(self._steps, np.inf)[(-self._survival[1:]).searchsorted(-levels)]
        return np.where(self._is_known[rows], least, drawn)


class Censoring:
    def __init__(self, lower: Floats, upper: Floats, weights: Floats) -> None:
        self._above, self._below = _Limits(lower, upper, weights), _Limits(-upper, -lower, weights)
        closed = np.isfinite(upper - lower)
        middles = (lower[closed] + upper[closed]) / 2
        self._middles, self._widths = np.sort(middles), (upper - lower)[closed][middles.argsort()]
        self._visits, self._lower, self._upper = np.where(upper == np.inf, lower, upper), lower, upper
        # A long gap between visits catches more values, so it is rarer among the gaps than among the observations.
        chances = weights[closed][middles.argsort()] / self._widths if self._widths.all() else np.empty(0)
        self._chances = np.append(0, chances.cumsum())

    def _gaps(self, places: Floats, rng: np.random.Generator) -> Floats:
        """Between two visits, as they were near those places."""
        count, near = len(self._widths), self._middles.searchsorted(places)
        reach = math.ceil(2 * count**0.5)
        first, last = self._chances[np.maximum(near - reach, 0)], self._chances[np.minimum(near + reach, count)]
        drawn = self._chances.searchsorted(first + (last - first) * rng.random(len(places)), "right") - 1
        return np.asarray(self._widths[drawn.clip(max=count - 1)])

    def _between_visits(self, x: Floats, rows: Integers, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Each row's own visits, continued towards its new value. They may stop short of it."""
        lower, upper = self._lower[rows], self._upper[rows]
        for _ in range(_MOST_VISITS):
            if not len(left := np.flatnonzero((x > upper) | (x <= lower))):
                break
            is_later = x[left] > upper[left]
            visit = np.where(is_later, upper[left], lower[left])
            other = visit + np.where(is_later, 1, -1) * self._gaps(visit, rng)
            lower[left], upper[left] = np.minimum(visit, other), np.maximum(visit, other)
        return lower, upper

    def record(self, x: Floats, rows: Integers, rng: np.random.Generator) -> tuple[Floats, Floats]:
        if not len(self._widths):  # each unit was looked at once
            visits = self._visits[rows]
            return np.where(x > visits, visits, -np.inf), np.where(x > visits, np.inf, visits)
        # A value that is seen gets the width of an observation near it, which is 0 for an exact one.
        near = self._middles.searchsorted(x) + np.rint(rng.normal(-0.5, len(self._widths) ** 0.5, len(x))).astype(int)
        widths, share = self._widths[near.clip(0, len(self._widths) - 1)], rng.random(len(x))
        lower, upper = x - share * widths, x + (1 - share) * widths
        if len(self._chances) > 1:
            before, after = self._between_visits(x, rows, rng)
            lower, upper = np.where((before < x) & (x <= after), [before, after], [lower, upper])
        top = self._above.draw(rows, rng)
        bottom = np.minimum(-self._below.draw(rows, rng), top)
        lower, upper = np.maximum(lower, bottom), np.minimum(upper, top)
        return (
            np.select([x > top, x <= bottom], [top, -np.inf], lower),
            np.select([x > top, x <= bottom], [np.inf, bottom], upper),
        )
