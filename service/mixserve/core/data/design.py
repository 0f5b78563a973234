"""A *design* says what the columns of rows mean, where they are more than plain measurements."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mixserve.core.arrays import Booleans, Floats

CATEGORICAL, INDEPENDENT, INTERCEPT = "categorical", "independent", "(intercept)"
TERMS, ENDS, LOWER, UPPER, SIZE = slice(-3), slice(-3, -1), -3, -2, -1
"""The places in a regression's stored row: its terms, its outcome's ends, and its exposure or trials."""


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    levels: tuple[str, ...] | None = None
    """Of a category. A covariate's first level is its baseline, which is empty if a model does not name it."""
    family: str = ""
    given: tuple[tuple[str, float], ...] = ()
    """The family's given parameters."""

    @property
    def terms(self) -> list[str]:
        """As a covariate: the names of its coefficients."""
        return [self.name] if self.levels is None else [f"{self.name}[{level}]" for level in self.levels[1:]]

    def code(self, cells: Floats) -> Floats:
        """As a covariate: its terms, from its numbers or from the indices of its levels."""
        if self.levels is None:
            return cells[None]
        return np.where(np.isnan(cells), np.nan, cells == np.arange(1, len(self.levels))[:, None])


@dataclass(frozen=True, slots=True)
class Classes:
    """Columns of mixed kinds. A category's cell is the index of its level."""

    columns: tuple[Column, ...]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def stored(self) -> list[str]:
        """A lone column is stored twice, since only rows have a design."""
        return self.names * (2 if len(self.columns) == 1 else 1)

    @property
    def dimensions(self) -> int:
        """Of the search's points, which have one for each level."""
        return sum(1 if column.levels is None else len(column.levels) for column in self.columns)

    @property
    def is_discrete(self) -> bool:
        return all(column.levels is not None for column in self.columns)

    def informative(self, cells: Floats) -> Booleans:
        return np.asarray(~np.isnan(cells).all(axis=0))

    def scorable(self, cells: Floats) -> Floats:
        return cells

    def codes(self, cells: Floats) -> Iterator[Floats]:
        """Each column's numbers, or the indices of its levels."""
        yield from cells[: len(self.columns)]


@dataclass(frozen=True, slots=True)
class Regression:
    """A row holds its terms; the ends of its outcome, equal unless it is censored; and its exposure or trials, or 1."""

    outcome: str
    columns: tuple[Column, ...] = ()
    """The covariates."""
    exposure: str | None = None
    trials: str | None = None

    is_discrete = False

    @property
    def names(self) -> list[str]:
        return [self.outcome]

    @property
    def terms(self) -> list[str]:
        return [term for column in self.columns for term in column.terms]

    @property
    def stored(self) -> list[str]:
        return [*self.terms, self.outcome, self.outcome, self.exposure or self.trials or ""]

    @property
    def dimensions(self) -> int:
        return len(self.terms) + 1

    def codes(self, cells: Floats) -> Iterator[Floats]:
        at = 0
        for column in self.columns:
            terms = cells[at : (at := at + len(column.terms))]
            yield np.arange(1, len(terms) + 1) @ terms

    def is_predictable(self, cells: Floats) -> Booleans:
        return np.asarray(~(np.isnan(cells[TERMS]).any(axis=0) | np.isnan(cells[SIZE])))

    def informative(self, cells: Floats) -> Booleans:
        return np.asarray(self.is_predictable(cells) & ~np.isnan(cells[ENDS]).all(axis=0))

    def scorable(self, cells: Floats) -> Floats:
        """A row that lacks a covariate becomes one that lacks only its outcome, and so says nothing."""
        blank = np.r_[np.zeros(len(self.terms)), np.nan, np.nan, 1.0][:, None]
        return cells if (usable := self.is_predictable(cells)).all() else np.where(usable, cells, blank)


Design = Classes | Regression
