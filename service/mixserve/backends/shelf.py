"""Keeps loaded pieces between passes while memory allows, and reads the others again."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from mixserve.backends.pieces import Piece, Reader
from mixserve.core.partitions import Partition
from mixserve.formats.table import Roles

Result = TypeVar("Result")
Warnings = list[dict[str, str]]

# One budget serves all the fits in a process. A shelf that is dropped gives its share back.
_shelves: "weakref.WeakSet[Shelf]" = weakref.WeakSet()
_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Recipe:
    """How a piece becomes `Data`."""

    roles: Roles
    columns: list[str]
    truncation: dict[str, float]
    """Ends that hold for every row, by their names in `Data`."""


class Shelf:
    """Some of the pieces of a data set, by index."""

    def __init__(self, pieces: dict[int, Piece], recipe: Recipe, budget: int) -> None:
        self.pieces = pieces
        self.held = 0
        self._recipe = recipe
        self._budget = budget
        self._kept: dict[int, tuple[Partition, int]] = {}
        with _lock:
            _shelves.add(self)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy starts empty: reading a piece again is no dearer than sending it."""
        return Shelf, (self.pieces, self._recipe, self._budget)

    def __sizeof__(self) -> int:
        """Tells Dask what moving the shelf to another worker would waste."""
        return min(sum(piece.nbytes for piece in self.pieces.values()), self._budget // 16)

    @contextmanager
    def runner(self, task: Callable[[Partition], Result]) -> Iterator[Callable[[int], tuple[Result, Warnings]]]:
        """A function that any thread may call to run the task on one piece. Warnings come from reading it."""
        readers: dict[int, Reader] = {}

        def run(index: int) -> tuple[Result, Warnings]:
            warnings: Warnings = []
            if kept := self._kept.get(index):
                partition = kept[0]
            else:
                piece = self.pieces[index]
                reader = readers.setdefault(threading.get_ident(), Reader(self._recipe.roles, self._recipe.columns))
                table = reader.read(piece)
                data = replace(table.data, **self._recipe.truncation)  # type: ignore[arg-type]
                partition, warnings = Partition(data, index, piece.file.name, piece.first_row), table.warnings
            result = task(partition)
            self._keep(index, partition)
            return result, warnings

        try:
            yield run
        finally:
            for reader in readers.values():
                reader.close()

    def clear(self) -> None:
        with _lock:
            self._kept.clear()
            self.held = 0

    def _keep(self, index: int, partition: Partition) -> None:
        # Every pass visits every piece, so a full shelf gains nothing by swapping one for another.
        size = partition.nbytes
        with _lock:
            self.held -= self._kept.pop(index, (partition, 0))[1]
            if sum(shelf.held for shelf in _shelves) + size <= self._budget:
                self._kept[index] = partition, size
                self.held += size
