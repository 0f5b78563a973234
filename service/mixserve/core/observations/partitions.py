"""Data in parts, and what is asked of each part. A back end only holds the parts and maps over them."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np

from mixserve.core.data import Data
from mixserve.core.kernels.structs import ROWS
from mixserve.core.observations.intake import Intake, take_in
from mixserve.core.observations.pieces import Piece, collapse, has_ties
from mixserve.core.observations.scoring import Scoring, to_pieces
from mixserve.core.observations.summary import Summary, summarize

Result = TypeVar("Result")
_ALWAYS_COLLAPSED = 20_000


class Partition:
    """One part of the data. It keeps what it has prepared, but a task's result never depends on what was kept."""

    def __init__(self, data: Data, index: int = 0, name: str | None = None, first_row: int = 0) -> None:
        self.data, self.index, self.name, self.first_row = data, index, name, first_row
        self._tidied: dict[bool, tuple[Piece, bool]] = {}
        self._pieces: dict[tuple[Scoring, bool], list[Piece]] = {}

    def _locate(self, index: int) -> tuple[str, str]:
        return f"Row {self.first_row + index + 1} of {self.name}", "/data/dataset"

    @cached_property
    def intake(self) -> Intake:
        return take_in(self.data, None if self.name is None else self._locate)

    @cached_property
    def _surveyed(self) -> tuple[Summary, Piece]:
        return summarize(self.intake, self.data.columns)

    def summary(self) -> Summary:
        return self._surveyed[0]

    def tidy(self, in_order: bool) -> tuple[Piece, bool]:
        """The informative observations, and whether they are collapsed. Sorting many rows without ties gains nothing."""
        kept = self._surveyed[1]
        if in_order not in self._tidied:
            collapsing = (
                len(kept) <= (_ALWAYS_COLLAPSED if kept.kind == ROWS else 4000)
                or (in_order and kept.kind != ROWS)
                or has_ties(kept)
            )
            self._tidied[in_order] = collapse(kept) if collapsing else kept, collapsing
        return self._tidied[in_order]

    def pieces(self, scoring: Scoring, in_order: bool) -> list[Piece]:
        if (scoring, in_order) not in self._pieces:
            kept, collapsed = self.tidy(in_order)
            self._pieces[scoring, in_order] = to_pieces(self.intake, kept, scoring, self.summary().has_gaps, collapsed)
        return self._pieces[scoring, in_order]

    def forget(self) -> None:
        """Free what was prepared."""
        self._tidied.clear()
        self._pieces.clear()

    @property
    def nbytes(self) -> int:
        pieces = [piece for piece, _ in self._tidied.values()] + [
            piece for group in self._pieces.values() for piece in group
        ]
        pieces += [self.intake.given, self._surveyed[1]]
        data = self.data
        arrays = [
            data.values,
            data.lower,
            data.upper,
            data.sample_weights,
            data.truncation_lower,
            data.truncation_upper,
        ]
        arrays += [array for piece in pieces for array in (piece.columns, piece.weights)]
        return sum({array.ctypes.data: array.nbytes for array in arrays if isinstance(array, np.ndarray)}.values())


@runtime_checkable
class Partitions(Protocol):
    def map(self, task: Callable[[Partition], Result]) -> list[Result]:
        """The results in the order of the parts. Tasks and results are small, and can be pickled."""
