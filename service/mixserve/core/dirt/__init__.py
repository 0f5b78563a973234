"""What is irregular in the data, found before any model is fitted. docs/dirty-data.md explains the rules."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mixserve.core.arrays import Booleans, Floats


class Island(NamedTuple):
    """A tight group beyond the ends of the rest. It may be a small cluster."""

    centre: Floats
    radii: Floats
    """Infinite in the columns that do not set it apart."""
    size: float

    def holds(self, places: Floats) -> Booleans:
        return np.asarray(np.nansum(((places - self.centre[:, None]) / self.radii[:, None]) ** 2, axis=0) <= 1)


@dataclass(frozen=True)
class Body:
    """Where the data lie, apart from their far outliers."""

    low: Floats
    high: Floats
    islands: list[Island] = field(default_factory=list)
    has_strays: bool = True
    """Whether any row beyond the ends is on no island. Beside islands, a mild one does not count."""
    background_share: float = 0.0
    """The most that a background may take of the rows, if it is to model dirt."""

    def is_beyond(self, places: Floats) -> Booleans:
        return np.asarray(((places < self.low[:, None]) | (places > self.high[:, None])).any(axis=0))

    def is_on_island(self, places: Floats) -> Booleans:
        return np.asarray(np.any([np.zeros(places.shape[1], bool), *(own.holds(places) for own in self.islands)], 0))

    def is_stray(self, places: Floats) -> Booleans:
        return self.is_beyond(places) & ~self.is_on_island(places)


@dataclass(frozen=True)
class Dirt:
    heaps: tuple[tuple[float, ...], ...] = ()
    """The values or rows that get a point mass."""
    has_outliers: bool = False
    body: Body | None = None
    """If the outliers lie beyond the ends of the rest."""


CLEAN = Dirt()
