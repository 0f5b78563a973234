"""What a kind of model on a table must say for itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mixserve.core.arrays import Booleans, Floats
from mixserve.core.data.design import Design
from mixserve.core.data.intake import Intake
from mixserve.core.data.summary import Summary
from mixserve.core.errors import InputError
from mixserve.core.model.entries import DEFAULT_COUNTS
from mixserve.core.model.entry import Entry
from mixserve.core.options import CovarianceType
from mixserve.core.results import Notice, Result
from mixserve.core.search.fit import Fit

Written = Mapping[str, Any]
"""A model, a component or an entry, as in JSON."""
ANY_ENDS = {"minimum": [0.0], "maximum": [1.0]}
"""Stands for the data's range while a complete model is read, which takes nothing from data."""


class Kind(ABC):
    design: Design
    covariance_type: CovarianceType
    """Whether its components need the correlations among the search's points."""

    def __init__(self, design: Design) -> None:
        self.design = design

    @property
    @abstractmethod
    def default_family(self) -> str: ...

    def family_for(self, summary: Summary) -> str:
        """The family to fit when the request names none."""
        return self.default_family

    def background(self, asked: Sequence[Entry], summary: Summary, cells: Floats) -> tuple[list[Entry], Booleans]:
        """What a robust fit adds for gross outliers; and which of the sampled rows are such."""
        return [], np.zeros(cells.shape[1], bool)

    def default_counts(self, summary: Summary) -> range:
        return DEFAULT_COUNTS

    @abstractmethod
    def read(self, components: Sequence[Written], summary: Summary | None, pointer: str) -> list[Entry]:
        """Reads a request's entries, given the data's summary; or, without one, a complete model's components."""

    @abstractmethod
    def check_summary(self, entries: Sequence[Entry], summary: Summary) -> None: ...

    def check_sizes(self, intake: Intake) -> None:  # noqa: B027
        """Refuses an exposure or trials that no model allows. Only regressions have those."""

    @abstractmethod
    def check_rows(self, entries: Sequence[Entry], intake: Intake) -> None: ...

    @abstractmethod
    def points(self, entries: Sequence[Entry], cells: Floats) -> Floats:
        """The search's point for each of these rows. Both are stored by column, and NaN is missing."""

    def spreads(self, spread: Floats) -> Floats:
        """The lengths that count as equal among the points, which have these standard deviations."""
        return spread

    @abstractmethod
    def describe(self, summary: Summary) -> Result:
        """Fields of a fit's result."""

    def model_fields(self) -> Result:
        """Those that a model has beside its components."""
        return Result(columns=self.design.names)

    @abstractmethod
    def cautions(self, task: Any, fit: Fit) -> Iterator[Notice]: ...


def refuse_cells(intake: Intake, faulty: Booleans, cells: Floats, name: str, cause: str) -> None:
    if intake.given.weights is not None:
        faulty = faulty & (intake.given.weights > 0)
    if faulty.any():
        place, pointer = intake.locate(index := int(faulty.argmax()))
        raise InputError(f"{place} has {cells[index]:.15g} in column {name!r}, but {cause}, or correct it.", pointer)
