"""What a model of a table says of new rows, and draws from it."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats, Integers
from mixserve.core.control import Control
from mixserve.core.data import Data
from mixserve.core.data.design import ENDS, SIZE, UPPER, Classes, Column, Design, Regression
from mixserve.core.data.intake import Intake, take_in
from mixserve.core.errors import InputError
from mixserve.core.inference.classification import classify_known
from mixserve.core.inference.distribution import Distribution
from mixserve.core.results import Result
from mixserve.core.simulation import checked_draws, draw_labels, generator
from mixserve.core.tables.kind import Written, refuse_cells
from mixserve.core.tables.models import TableModel
from mixserve.core.tables.regressions import families_of

_CHUNK_ROWS = 1 << 13
_NEEDS_A_TABLE = 'This model takes its columns by name. Send a table, as a file or as "data": {"table": ...}.'
_NEEDS_ROWS = "A regression draws an outcome for each row of covariates, exposure or trials. Send them as a table."
_TAKES_NO_DATA = "Only a regression draws from data. Leave them out."


def rows_for(model: Written, data: Data | None) -> tuple[TableModel, Intake]:
    if data is None or data.design is None:
        raise InputError(_NEEDS_A_TABLE, "/data")
    read, intake = TableModel.read(model, data.design), take_in(data)
    read.kind.check_sizes(intake)
    return read, intake


def component_means(model: TableModel, cells: Floats) -> Floats:
    """Of a regression: a row for each component."""
    pairs = zip(families_of(model.entries), model.entries, strict=True)
    return np.array([family.means(entry.values, cells) for family, entry in pairs])


def classify_rows(
    model: TableModel, intake: Intake, control: Control, with_posteriors: bool = True
) -> tuple[Floats, Integers, Floats]:
    return classify_known(Distribution(*model.spec(control.cancellation), control), intake, 0.0, with_posteriors)


def evaluate_table(
    model: Written, data: Data | None, control: Control, with_posteriors: bool
) -> tuple[Intake, Any, Result]:
    """The rows, what `classify_rows` says of them, and a regression's predictions."""
    read, intake = rows_for(model, data)
    more = Result()
    if isinstance(design := read.kind.design, Regression):
        weights = read.weights * [not own.get("added") for own in model["components"]]  # errors are no forecast
        means = np.empty(len(intake.given))
        for rows in (slice(first, first + _CHUNK_ROWS) for first in range(0, len(means), _CHUNK_ROWS)):
            control.check()
            means[rows] = weights @ component_means(read, intake.given.columns[:, rows]) / weights.sum()
        more["means"] = np.where(design.is_predictable(intake.given.columns), means, np.nan)
    return intake, classify_rows(read, intake, control, with_posteriors), more


class Sampler:
    """A regression's rows take their covariates from the given ones in turn."""

    def __init__(self, model: Written, data: Data | None) -> None:
        self._given: Floats | None = None
        if data is None:
            self.model = TableModel.read(model)
        else:
            self.model, intake = rows_for(model, data)
            self._given = intake.given.columns
        self.design: Design = self.model.kind.design
        if isinstance(self.design, Classes) != (data is None):
            raise InputError(_NEEDS_ROWS if data is None else _TAKES_NO_DATA, "/data")
        if data is not None:
            for name, cells in zip(self.design.stored, intake.given.columns, strict=True):
                if name not in self.design.names:
                    cause = "a draw needs every covariate. Leave the row out"
                    refuse_cells(intake, np.isnan(cells), cells, name, cause)

    def draw(self, first: int, n: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
        """The cells of n rows, stored by column; and their labels."""
        labels, entries = draw_labels(self.model.entries, n, rng)[0], self.model.entries
        if self._given is None:
            cells = np.empty((len(self.design.stored), n))
        else:
            cells = self._given.take(np.arange(first, first + n), axis=1, mode="wrap")
        for k, entry in enumerate(entries):
            rows, family = np.flatnonzero(labels == k), entry.family
            if self._given is None:
                cells[:, rows] = checked_draws(entry, partial(family.sample, rng, entry.values, len(rows))).T
            else:
                draw = families_of([entry])[0].draw
                cells[ENDS, rows] = checked_draws(entry, partial(draw, rng, entry.values, cells[:, rows]))
        return cells, labels

    def table(self, cells: Floats) -> dict[str, Any]:
        """By name, with each category as text."""
        design = self.design
        found = {own.name: _shown(own, codes) for own, codes in zip(design.columns, design.codes(cells), strict=True)}
        if isinstance(design, Classes):
            return found
        sizes = {name: cells[SIZE] for name in (design.exposure, design.trials) if name}
        return found | sizes | {design.outcome: cells[UPPER]}


def _shown(column: Column, cells: Floats) -> Any:
    return cells if column.levels is None else np.array(column.levels, object)[cells.astype(np.int64)]


def simulate_table(model: Written, n: int, seed: int, data: Data | None = None) -> Iterator[Result]:
    """As `simulate_chunks`, with a dict of columns for `data`."""
    sampler = Sampler(model, data)

    def chunk(first: int) -> Result:
        cells, labels = sampler.draw(first, min(_CHUNK_ROWS, n - first), generator(seed, first))
        return Result(data=sampler.table(cells), labels=labels, seed=seed)

    return chain([chunk(0)], map(chunk, range(_CHUNK_ROWS, n, _CHUNK_ROWS)))
