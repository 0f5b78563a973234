"""Opens a data set for one fit, on threads or on a cluster."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from glob import has_magic
from importlib.util import find_spec
from typing import Any, Protocol, TypeVar

import numpy as np

from mixserve.backends.embedded import Embedded
from mixserve.backends.files import PARQUET_SUFFIXES, File, find_files
from mixserve.backends.hive import partition_values
from mixserve.backends.pieces import VALUES_PER_PIECE, Piece, split
from mixserve.backends.shelf import LateIntervals, Recipe, Warnings, read_alone
from mixserve.backends.storage import POINTER
from mixserve.core.control import Control
from mixserve.core.data.design import Design
from mixserve.core.data.levels import joined
from mixserve.core.errors import InputError
from mixserve.core.partitions import Partition
from mixserve.formats.table import Roles, fold, left_out_notice, listing, quote
from mixserve.problems import Unavailable
from mixserve.schemas.data import Dataset, Truncation
from mixserve.settings import Settings

Result = TypeVar("Result")

_NAMES_A_LINE = re.compile(r"\bLine \d")


class Backend(Protocol):
    def run(self, job: Callable[..., Result], items: Sequence[Any]) -> list[Result]:
        """`job(item, check=...)` for each item, in order. `check()` raises once the fit is cancelled."""

    def hold(self, pieces: list[Piece], recipe: Recipe) -> Recipe:
        """In place of any that it held. Returns the recipe with what the first piece shows."""

    def map(self, task: Callable[[Partition], Result]) -> list[tuple[Result, Warnings]]: ...

    def close(self) -> None: ...


@dataclass(slots=True)
class OpenDataset:
    """The core's `Partitions`."""

    _backend: Backend
    _pieces: list[Piece]
    _recipe: Recipe
    columns: list[str]
    working_shape: tuple[int, int]
    """At most how many rows this process works on at once, and their dimensions."""
    nbytes: int
    """Roughly what this process keeps between passes."""
    _notes: Warnings
    """About the files as a whole."""
    _warnings: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def warnings(self) -> Warnings:
        """The first of each kind from the pieces read so far."""
        return [*self._notes, *self._warnings.values()]

    @property
    def design(self) -> Design | None:
        return self._recipe.design

    def agree_on_design(self) -> None:
        """Each piece finds its own families and levels. If they differ, all are read again with those that suit all."""
        while self.design and len(set(designs := self.map(_design_of))) > 1:
            design, roles = joined(designs), self._recipe.roles
            if roles.design:
                raise InputError("The files disagree on the kinds of their columns. Store them alike.", POINTER)
            families = [{column.name: column.family for column in own.columns} for own in (design, *designs)]
            if all(own == families[0] for own in families):
                roles = replace(roles, design=design)
            else:  # a piece that took a category for numbers has yet to show its levels
                named = roles.column_families if isinstance(roles.column_families, dict) else {}
                asked = {fold(name): own for name, own in named.items() if own != "auto"}
                chosen = {name: asked.get(fold(name), own) for name, own in families[0].items()}
                roles = replace(roles, column_families=chosen)
            self._recipe = self._backend.hold(self._pieces, replace(self._recipe, roles=roles))

    def map(self, task: Callable[[Partition], Result]) -> list[Result]:
        try:
            outcomes = self._backend.map(task)
        except LateIntervals:  # only the first pass can meet them
            self._recipe = self._backend.hold(self._pieces, replace(self._recipe, has_intervals=True))
            outcomes = self._backend.map(task)
        for piece, (_, warnings) in zip(self._pieces, outcomes, strict=True):
            warnings = [warning for warning in warnings if warning["code"] not in self._warnings]
            if piece.first_row is None and any(_NAMES_A_LINE.search(warning["message"]) for warning in warnings):
                (warnings,) = self._backend.run(partial(_warnings_of, recipe=self._recipe), [piece])
            for warning in warnings:
                message = f"In {piece.file.name!r}: {warning['message']}"
                self._warnings.setdefault(warning["code"], {**warning, "message": message})
        return [result for result, _ in outcomes]


@contextmanager
def open_dataset(
    given: Dataset, ends: Truncation | None, settings: Settings, control: Control
) -> Iterator[OpenDataset]:
    """On leaving, all memory is freed, the workers' too."""
    if not settings.data_root:
        raise InputError(
            "Data sets are off on this server. Send the data itself, or have the operator set MIXSERVE_DATA_ROOT.",
            POINTER,
        )
    roles = Roles(**given.model_dump(exclude={"dataset"}), takes_text=True)
    truncation = _truncation(ends, roles)
    files = find_files(settings.data_root, given.dataset, control)
    memory = min(settings.dataset_memory, settings.memory // 4)
    with closing(_backend(settings.dask_scheduler, memory, control)) as backend:
        pieces = [piece for pieces in backend.run(partial(split, roles=roles), files) for piece in pieces]
        if not pieces:
            raise InputError(f"The files that match {quote(given.dataset)} have no rows. Check the path.", POINTER)
        recipe = backend.hold(pieces, Recipe(roles, None, truncation))
        columns = recipe.columns or []
        dimensions = len(recipe.design.stored) if recipe.design else 1 if roles.lower else len(columns)
        size = sum(piece.nbytes for piece in pieces)
        rows = min(size // 2, control.workers.threads * VALUES_PER_PIECE) // dimensions
        kept = 0 if settings.dask_scheduler else min(2 * size, memory)
        notes = [*_empty_files(files), *_unused_partitions(pieces, roles, given.dataset)]
        dataset = OpenDataset(backend, pieces, recipe, columns, (rows, dimensions), kept, notes)
        dataset.agree_on_design()
        yield dataset


def warm_cluster(settings: Settings) -> None:
    """Connecting has the workers load the kernels. If it fails now, the first fit does it."""
    with suppress(Unavailable):
        _backend(settings.dask_scheduler, 0, Control()).close()


def _empty_files(files: list[File]) -> Warnings:
    """Spark writes an empty part as a CSV file of no bytes. A Parquet file of none may be a write that failed."""
    empty = [repr(file.name) for file in files if not file.size and file.name.lower().endswith(PARQUET_SUFFIXES)]
    message = f"Passed over, as they have no bytes: {listing(empty)}. If they should have rows, write them again."
    return [{"code": "empty_files", "message": message}] if empty else []


def _unused_partitions(pieces: list[Piece], roles: Roles, pattern: str) -> Warnings:
    """Warns of partition columns that are not fitted, unless the pattern picks one value of them."""
    if roles.columns or roles.upper or roles.covariates or isinstance(roles.column_families, dict):
        return []
    spelt = [key for key, value in partition_values(f"{pattern}/").items() if not has_magic(value)]
    known = set(map(fold, [*roles.names(), *spelt]))
    keys = dict.fromkeys(key for piece in pieces for key in piece.partition_values)
    return left_out_notice([f"{quote(key)} (a partition column)" for key in keys if fold(key) not in known])


def _truncation(given: Truncation | None, roles: Roles) -> dict[str, float]:
    ends = {f"truncation_{side}": end for side, end in given or () if end is not None}
    for role, end in ends.items():
        if np.ndim(end) or getattr(roles, role):
            raise InputError(
                f"For a data set, give an end of the truncation once: as one number, or as the column `{role}`.",
                "/truncation",
            )
    return ends


def _backend(scheduler: str | None, memory: int, control: Control) -> Backend:
    if not scheduler:
        return Embedded(control, memory)
    if not find_spec("distributed"):
        raise Unavailable("MIXSERVE_DASK_SCHEDULER is set, but Dask is missing. Install mixserve[dask].")
    from mixserve.backends.cluster import Cluster

    return Cluster(control, scheduler)


def _design_of(part: Partition) -> Design:
    if part.data.design is None:
        raise InputError(f"{part.name!r} has numbers where others have text. Give column_families.", POINTER)
    return part.data.design


def _warnings_of(piece: Piece, recipe: Recipe, check: Callable[[], None]) -> Warnings:
    return read_alone(piece, recipe, check).warnings
