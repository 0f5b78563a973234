"""Where the likeliest component changes, within the range of the data."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mixserve.core.arrays import Floats, Integers
from mixserve.core.data.block import POINTS
from mixserve.core.data.shards import Shard
from mixserve.core.inference.distribution import Distribution
from mixserve.core.inference.profile import crossing

_LEVELS = 1 / (1 + np.exp(-np.linspace(-12, 12, 97)))
"""Each component's quantiles there are looked at, so that none is too narrow to be seen."""
_EVEN_POINTS = 2000
_LEAST_POSTERIOR = 1e-300


@dataclass(frozen=True, slots=True)
class Threshold:
    value: float
    between: tuple[int, int]
    """The likeliest component just below it, and from it on."""
    model: Distribution
    recorded: Callable[[Floats], Floats]

    def log_odds(self, theta: Floats, x: Floats) -> Floats:
        posteriors = self.model.at(theta).classify(Shard(POINTS, self.recorded(x)[None]), 0.0, True)[2]
        below, above = np.log(np.fmax(posteriors[:, self.between], _LEAST_POSTERIOR)).T
        return np.asarray(below - above)


def _changes(model: Distribution, grid: Floats, recorded: Callable[[Floats], Floats]) -> Iterator[Threshold]:
    def labels(x: Floats) -> Integers:
        return model.classify(Shard(POINTS, recorded(x)[None]), 0.0, False)[1]

    def end_of(label: int, low: float, high: float) -> float:
        return crossing(lambda x: labels(x) == label, low, high)[1]

    found = labels(grid)
    grid, found = grid[found >= 0], found[found >= 0]
    for at in np.flatnonzero(np.diff(found)):
        place, label = float(grid[at]), int(found[at])
        while label != found[at + 1]:  # a third component may lie between the two
            place = end_of(label, place, grid[at + 1])
            following = int(labels(np.array([place]))[0])
            if following < 0:  # a stretch that no component reaches
                place, following = (place + end_of(-1, place, grid[at + 1])) / 2, int(found[at + 1])
            yield Threshold(place, (label, following), model, recorded)
            label = following


def thresholds(model: Distribution, lowest: float, highest: float) -> list[Threshold]:
    """Counts are compared on whole numbers, so theirs lie halfway between two; densities, off every atom."""
    entries = model.entries()
    marks = [np.linspace(lowest, highest, _EVEN_POINTS), *(own.quantiles(_LEVELS) for own in model.parts())]
    grid = np.unique(np.concatenate(marks).clip(lowest, highest))
    found: list[Threshold] = []
    if sum(not entry.family.discrete for entry in entries) > 1:
        found += _changes(model, grid, lambda x: np.where(model.on_atom(x), np.nextafter(x, math.inf), x))
    if any(entry.support.whole and not entry.support.is_infinity for entry in entries):
        counts = np.unique(np.floor(grid + 0.5))
        found += _changes(model, counts[model.on_atom(counts)], lambda x: np.floor(x) + (x - np.floor(x) >= 0.5))
    return sorted(found, key=lambda own: own.value)
