"""The candidates that a request allows: counts of its entries, and covariance types."""

from collections.abc import Iterator
from functools import lru_cache

from mixserve.core import policy
from mixserve.core.options import CovarianceType
from mixserve.core.search.contender import Counts, Shape
from mixserve.core.search.covariances import choices, contains
from mixserve.core.search.task import FitTask

Types = tuple[CovarianceType, ...]


def _around(counts: Counts, ranges: list[range], reach: int, first: int = 0) -> Iterator[Counts]:
    """Those within reach that differ in no entry before `first`."""
    yield counts
    for at in range(first, len(counts) if reach else 0):
        for count in range(max(counts[at] - reach, ranges[at].start), min(counts[at] + reach + 1, ranges[at].stop)):
            if steps := abs(count - counts[at]):
                yield from _around((*counts[:at], count, *counts[at + 1 :]), ranges, reach - steps, at + 1)


@lru_cache(4096)
def _shapes_of(counts: Counts, types: Types, least: CovarianceType | None = None) -> tuple[Shape, ...]:
    return tuple(Shape(counts, kind) for kind in types if not least or contains(kind, least))


class Shapes:
    def __init__(self, task: FitTask) -> None:
        self._task, self._ranges = task, [entry.counts for entry in task.asked]
        self.smallest = tuple(counts[0] for counts in self._ranges)
        self.largest_count = sum(counts[-1] for counts in self._ranges)
        self.reach = policy.REACH[min(sum(len(counts) > 1 for counts in self._ranges), len(policy.REACH) - 1)]
        """How many components from the best every count is tried."""
        self._free_entries = [at for at, entry in enumerate(task.asked) if "weight" not in entry.fixed]
        fewest = sum(self.smallest) + (not self._can_sum_to_one(self.smallest))
        self._most = max(task.most_components, fewest)  # if even the smallest is too many, it says so
        self._types: dict[Counts, Types] = {}
        self._near: dict[tuple[Counts, int], list[Counts]] = {}

    def limit(self, most: int) -> None:
        self._most, self._near = most, {}

    def _can_sum_to_one(self, counts: Counts) -> bool:
        """Beside a choice, fixed weights leave a rest, which some component must take."""
        return len(self._free_entries) in (0, len(counts)) or any(counts[at] for at in self._free_entries)

    def types_at(self, counts: Counts) -> Types:
        if (task := self._task).covariance_type != "auto":
            return (task.covariance_type,)
        if counts not in self._types:
            self._types[counts] = tuple(choices(task.asked, counts, task.body, task.allowed_codes))
        return self._types[counts]

    def counts_near(self, counts: Counts, reach: int) -> list[Counts]:
        """Fewest first."""
        if (key := (counts, reach)) not in self._near:
            near = sorted((sum(own), own) for own in _around(counts, self._ranges, reach))
            self._near[key] = [own for total, own in near if 0 < total <= self._most and self._can_sum_to_one(own)]
        return self._near[key]

    def next_counts(self, shape: Shape) -> list[Shape]:
        """Its type, with a component more or fewer."""
        return [Shape(own, shape.covariance_type) for own in self.counts_near(shape.counts, 1) if own != shape.counts]

    def other_types(self, shape: Shape) -> list[Shape]:
        return [own for own in _shapes_of(shape.counts, self.types_at(shape.counts)) if own != shape]

    def containing(self, shape: Shape) -> tuple[Shape, ...]:
        """The types at its counts that contain its own, which is one of them."""
        return _shapes_of(shape.counts, self.types_at(shape.counts), shape.covariance_type)

    def fullest(self) -> Shape | None:
        """With a component of every entry. If any candidate can produce the data, this one can."""
        counts = tuple(max(own[0], min(own[-1], 1)) for own in self._ranges)
        return Shape(counts, self.types_at(counts)[0]) if sum(counts) <= self._most else None
