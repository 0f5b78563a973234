"""A known model of a table, as a study of recovery needs it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mixserve.core.control import Control, Workers
from mixserve.core.data import Data
from mixserve.core.data.design import Classes
from mixserve.core.data.intake import take_in
from mixserve.core.results import Result
from mixserve.core.simulation import generator
from mixserve.core.tables.kind import Written
from mixserve.core.tables.models import TableModel
from mixserve.core.tables.use import Sampler, classify_rows

_PROBE_ROWS = 1000


def _leaves(nested: Written, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each figure, under a name such as columns[age][mean]."""
    for key, value in nested.items():
        name = f"{path}[{key}]" if path else key
        if isinstance(value, dict):
            yield from _leaves(value, name)
        elif key != "family":
            yield name, value


class TableTruth:
    def __init__(self, model: Written, data: Data | None) -> None:
        self._sampler = Sampler(model, data)
        self._design, entries = self._sampler.design, self._sampler.model.entries
        self.asked, self.estimated = list[Result](), list[Result]()
        for entry in entries:
            written = entry.family.write(entry.values)
            # `nest` spreads an empty list into a None for each level or coefficient, and those are never held.
            flags: Result = {
                name: [] if type(own) is list else name in entry.held for name, own in entry.values.items()
            }
            is_held = dict(_leaves(entry.family.nest(flags)))
            self.estimated.append({name: value for name, value in _leaves(written) if not is_held[name]})
            self.asked.append({"family": entry.family.name, **self._held(entry)})
        self._probe = self.draw(_PROBE_ROWS, generator(0))
        self._posteriors = self._classify(self._sampler.model)

    def _held(self, entry: Any) -> Result:
        if isinstance(self._design, Classes):
            return {"columns": {part.name: part.pick(entry.held) for part in entry.family.parts}}
        return dict(entry.held)

    def draw(self, n: int, rng: np.random.Generator) -> Data:
        return Data(self._sampler.draw(0, n, rng)[0].T, columns=tuple(self._design.stored), design=self._design)

    def _classify(self, model: TableModel) -> Any:
        return np.nan_to_num(classify_rows(model, take_in(self._probe), Control(Workers(1)))[2])

    def matched(self, result: Result) -> Sequence[tuple[Result, Result]]:
        """For each true component, the values and intervals of the fitted one that claims the same rows."""
        from scipy.optimize import linear_sum_assignment

        fitted, truth = TableModel.read(result["model"], self._design), self._sampler.model.entries
        differ = np.array([[one.family is not other.family for other in fitted.entries] for one in truth])
        order = linear_sum_assignment(_PROBE_ROWS * differ - self._posteriors.T @ self._classify(fitted))[1]
        pairs = zip(result["model"]["components"], result["confidence_intervals"], strict=True)
        flat = [(dict(_leaves(values)), dict(_leaves(intervals))) for values, intervals in pairs]
        return [flat[j] for j in order]
