"""Data in parts, and what is asked of each part. A back end only holds the parts and maps over them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from mixserve.core.data import Data
from mixserve.core.data.block import INTERVALS, WINDOWS
from mixserve.core.data.intake import Intake, take_in
from mixserve.core.data.scoring import Scoring, split_kinds, to_shards
from mixserve.core.data.shards import Shard, Shards, collapse, has_ties
from mixserve.core.data.summary import Summary, summarize
from mixserve.core.data.support import Support
from mixserve.core.data.thinning import MOST_IN_LINE
from mixserve.core.lazy import lazy

Result = TypeVar("Result")
_FEW_ROWS = 20_000


def _in_file(name: str, first_row: int, index: int) -> tuple[str, str]:
    return f"Row {first_row + index + 1} of {name}", "/data/dataset"


class Partition:
    """One part of the data. It keeps what it has prepared, but a task's result never depends on what was kept."""

    def __init__(
        self, data: Data, index: int = 0, name: str | None = None, first_row: int = 0, *, for_search: bool = False
    ) -> None:
        self.data, self.index, self.name, self.first_row = data, index, name, first_row
        self._for_search = for_search
        self._tidied: dict[tuple[tuple[Support, ...], bool], tuple[list[Shard], bool]] = {}
        self._rescaled: dict[float, Partition] = {}
        self._prepared: dict[tuple[Scoring, bool], Shards] = {}

    @lazy
    def intake(self) -> Intake:
        return take_in(self.data, None if self.name is None else partial(_in_file, self.name, self.first_row))

    @lazy
    def _surveyed(self) -> tuple[Summary, Shard, bool]:
        # The last bits of the mean steer a search. Summed in the merged order, they ignore how the data came.
        merging = self._for_search and self.intake.given.kind != INTERVALS and self.intake.given.size <= _FEW_ROWS
        return *summarize(self.intake, self.data.columns, merging), merging

    def rescaled(self, factor: float) -> "Partition":
        """With its sample weights times that."""
        if factor not in self._rescaled:
            data = replace(self.data, sample_weights=self.intake.given.all_weights() * factor)
            self._rescaled = {
                factor: Partition(data, self.index, self.name, self.first_row, for_search=self._for_search)
            }
        return self._rescaled[factor]

    def summary(self) -> Summary:
        return self._surveyed[0]

    def tidy(self, scoring: Scoring, in_order: bool) -> tuple[list[Shard], bool]:
        """The informative observations, by kind; and whether their ties are merged."""
        (_, kept, is_merged), key = self._surveyed, (scoring.discrete, in_order)
        if is_merged and key not in self._tidied:
            self._tidied[key] = list(split_kinds(kept, scoring)), True
        elif key not in self._tidied:
            is_small = len(kept) <= (MOST_IN_LINE if kept.is_line else _FEW_ROWS)
            if not is_small:  # a copy under another rule, from before a heap was found, would double the memory
                self.forget()
            # Sorting many rows without ties gains nothing, unless the search is to thin them.
            merging = is_small or (in_order and kept.is_line) or has_ties(kept)
            merging = merging or bool(self.data.design and self.data.design.is_discrete)
            self._tidied[key] = [collapse(part) if merging else part for part in split_kinds(kept, scoring)], merging
        return self._tidied[key]

    def shards(self, scoring: Scoring, in_order: bool) -> Shards:
        if (shards := self._prepared.get(key := (scoring, in_order))) is None:
            if self.summary().labels:
                shards = self._prepared[key] = self._by_label(scoring, in_order)
            else:
                parts, merged = self.tidy(scoring, in_order)
                shards = self._prepared[key] = to_shards(self.intake, parts, scoring, self.summary(), merged)
        return shards

    def _by_label(self, scoring: Scoring, in_order: bool) -> Shards:
        """The others get weight 0, so that a message names the right row. A window concerns every component."""
        shards, given = list[Shard](), self.intake.given
        unlabelled = replace(self.data, known_labels=None, values=None if given.kind == INTERVALS else given.columns.T)
        for label in sorted(self.summary().labels):
            data = replace(unlabelled, sample_weights=given.all_weights() * (self.intake.labels == label))
            own = Partition(data, self.index, self.name, self.first_row).shards(scoring, in_order)
            shards += [shard if shard.kind == WINDOWS else replace(shard, label=label) for shard in own]
        return Shards(sorted(shards, key=lambda shard: shard.kind == WINDOWS))

    def forget(self, prepared_only: bool = False) -> None:
        """Free what was prepared."""
        if not prepared_only:
            self._tidied.clear()
        self._prepared.clear()

    @property
    def nbytes(self) -> int:
        groups = [*(parts for parts, _ in self._tidied.values()), *self._prepared.values()]
        shards = [self.intake.given, self._surveyed[1], *(shard for group in groups for shard in group)]
        data = self.data
        arrays = [
            data.values,
            data.lower,
            data.upper,
            data.sample_weights,
            data.known_labels,
            self.intake.labels,
            data.truncation_lower,
            data.truncation_upper,
        ]
        arrays += [array for shard in shards for array in (shard.columns, shard.weights)]
        return sum({array.ctypes.data: array.nbytes for array in arrays if isinstance(array, np.ndarray)}.values())


class Partitions(Protocol):
    def map(self, task: Callable[[Partition], Result]) -> list[Result]:
        """The results in the order of the parts. Tasks and results are small, and can be pickled."""


def is_partitioned(data: object) -> bool:
    return hasattr(data, "map") and not hasattr(data, "__array__")  # a pandas series has a `map` too
