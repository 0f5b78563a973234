"""A model, given that the value lies in a window: its answers, and its draws."""

import math
from collections.abc import Sequence

import numpy as np

from mixserve.core.arrays import Floats, Integers
from mixserve.core.data.block import INTERVALS, POINTS
from mixserve.core.data.shards import Shard
from mixserve.core.errors import InputError
from mixserve.core.inference.distribution import Distribution
from mixserve.core.model.entry import Entry
from mixserve.core.simulation import draw

_LEAST_ACCEPTED = 0.005
"""Inverting the cdf costs about as much as 200 draws."""
_LEAST_DRAWN = 1000
"""At once. With fewer, the last few misses would look like a window that is seldom hit."""
_LEAST_SUBTRACTED = 1e-9
"""In a window with less probability, the difference of two partial means has too few digits."""
_TAIL_LOGITS = np.linspace(-30, 30, 241)
"""Where the quantile function is then integrated."""


class Truncated(Distribution):
    """`window` has the lower and the upper end: once, or for each value that is asked about."""

    def __init__(self, whole: Distribution, window: Floats) -> None:
        vars(self).update(vars(whole))
        self.whole, self.window = whole, window
        self.log_window = whole.log_probabilities(window[0], window[1])

    @classmethod
    def checked(cls, whole: Distribution, window: Floats) -> "Truncated":
        truncated = cls(whole, window)
        if (empty := truncated.log_window == -math.inf).any():
            low, high = window[:, empty.argmax()]
            detail = f"The model gives the truncation window ({low:g}, {high:g}] probability 0. Widen the window."
            raise InputError(detail, "/truncation")
        return truncated

    def at(self, theta: Floats) -> "Truncated":
        return Truncated(self.whole.at(theta), self.window)

    def tails(self, x: Floats) -> Floats:
        low, high = np.broadcast_to(self.window, (2, len(x)))
        inner = x.clip(low, high)
        sides = self.whole.log_probabilities(np.concatenate([low, inner]), np.concatenate([inner, high]))
        with np.errstate(invalid="ignore"):
            below, above = sides.reshape(2, -1) - np.logaddexp(*sides.reshape(2, -1)) + np.where(x == x, 0, np.nan)
        return np.stack([np.exp(below), np.exp(above), above])

    def tail_means(self, probabilities: Floats, quantiles: Floats) -> Floats:
        top = self.window[1]
        with np.errstate(all="ignore"):
            partial = self.whole.partial_means(quantiles) - (self.whole.partial_means(top) if top < math.inf else 0)
            excess = np.maximum(partial / np.exp(self.log_window) - quantiles * self.tails(quantiles)[1], 0)
            means: Floats = np.where(np.isinf(quantiles), quantiles, quantiles + excess / (1 - probabilities))
        is_unbounded = (top == math.inf) & np.isinf(partial)
        for i in np.flatnonzero((np.isnan(means) | (self.log_window < math.log(_LEAST_SUBTRACTED))) & ~is_unbounded):
            rest = 1 / (1 + np.exp(_TAIL_LOGITS))
            levels = np.minimum(1 - (1 - probabilities[i]) * rest, 1 - 2**-53)
            means[i] = np.average(self.quantiles(levels), weights=rest * (1 - rest))
        return means


def draw_within(
    whole: Distribution, window: Floats, entries: Sequence[Entry], n: int, rng: np.random.Generator
) -> tuple[Floats, Integers]:
    """Values and their labels. Draws that miss are drawn again while that pays, and then by inverting the cdf."""
    window, x, labels, left = np.broadcast_to(window, (2, n)), np.empty(n), np.empty(n, np.int64), np.arange(n)
    while len(left):
        whole.control.check()
        rows = left.repeat(max(_LEAST_DRAWN // len(left), 1))
        drawn, own = draw(entries, len(rows), rng)
        inside = (drawn > window[0, rows]) & (drawn <= window[1, rows])
        x[rows[inside]], labels[rows[inside]] = drawn[inside], own[inside]
        left = left[~inside.reshape(len(left), -1).any(axis=1)]
        if inside.mean() < _LEAST_ACCEPTED:
            break
    if len(left):
        x[left] = found = Truncated(whole, window[:, left]).quantiles(rng.random(len(left)).clip(2**-53))
        never = Shard(INTERVALS, np.stack([np.nextafter(found, 0), found]))
        given = Shard(POINTS, found[None]) if np.isfinite(found).all() else never
        posteriors = np.nan_to_num(whole.classify(given, 0.0, True)[2], nan=1.0).cumsum(axis=1)
        labels[left] = (posteriors < rng.random((len(left), 1)) * posteriors[:, -1:]).sum(axis=1)
    return x, labels
