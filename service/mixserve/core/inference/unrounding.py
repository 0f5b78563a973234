"""Gives rows that were rounded the digits that they lost, by drawing each within its cell from the model.

If the model is right, the rows are then a sample of it, and a test needs no allowance for their ties.
"""

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.data import Data
from mixserve.core.data.block import POINTS
from mixserve.core.data.intake import Intake
from mixserve.core.data.resolution import detect_step
from mixserve.core.data.shards import Shard, collapse
from mixserve.core.data.summary import Summary
from mixserve.core.inference.distribution import Distribution

_MOST_STUDIED = 1 << 16
_MOST_NUMBERS = 1 << 21
"""A table of counts is spread over no more numbers. A larger one is tested as if it had so few."""
_METROPOLIS_STEPS = 8
_NEARLY_FLAT = 0.97
"""If this share of the proposals is taken, the density hardly changes within a cell."""


def column_steps(intake: Intake, body: Summary | None) -> Floats:
    """0 on a line, for a column without ties, and for a constant or dependent one, which must stay so."""
    if intake.given.is_line:
        return np.zeros(1)
    rows = intake.given.take(intake.informative())
    steps, stride = np.zeros(rows.dimensions), len(rows) // _MOST_STUDIED + 1
    weights = None if rows.weights is None else rows.weights[::stride]
    for j in {*range(rows.dimensions)} - ({*body.constant_columns, *body.dependent_columns} if body else set()):
        levels = collapse(Shard(POINTS, rows.columns[j : j + 1, ::stride].copy(), weights))
        values, counts = levels.columns[0], levels.all_weights()
        if len(levels) > 1 and counts.max() > 1:
            # Standardised values lie on a grid too, but not on one through 0.
            offsets = values - values[counts.argmax()]
            steps[j] = detect_step(offsets[offsets != 0], counts[offsets != 0], float(np.ptp(values)), False)
    return steps


class Unrounded:
    def __init__(self, rows: Shard, steps: Floats, model: Distribution, rng: np.random.Generator) -> None:
        self.steps, self._rng, self._centres, self._weights = steps, rng, rows.columns, None
        if rows.weights is not None:
            most = max(_MOST_NUMBERS / rows.dimensions, len(rows))
            weights = rows.weights * min(most / rows.total_weight(), 1)
            copies = np.ceil(weights).astype(int)
            self._centres, self._weights = rows.columns.repeat(copies, axis=1), (weights / copies).repeat(copies)
        self._is_exact = model.on_atom(self._centres) if model.has_atoms else False
        self._columns = self._proposal()
        # A box that ends at the data's own range has no room beyond it.
        self._columns = np.where(self._logs(model, self._columns) > -np.inf, self._columns, self._centres)

    def _proposal(self) -> Floats:
        drawn = self._centres + self.steps[:, None] * self._rng.uniform(-0.5, 0.5, self._centres.shape)
        return np.ascontiguousarray(np.where(self._is_exact, self._centres, drawn))

    @staticmethod
    def _logs(model: Distribution, columns: Floats) -> Floats:
        return model.classify(Shard(POINTS, np.ascontiguousarray(columns)), 0.0, False)[0]

    def redraw(self, model: Distribution) -> float:
        """By Metropolis steps. Returns the share that the last refused, which grows with the size of the cells."""
        logs = self._logs(model, self._columns)
        for _ in range(_METROPOLIS_STEPS):
            its_logs = self._logs(model, proposal := self._proposal())
            is_taken = its_logs + self._rng.exponential(size=len(logs)) > logs
            self._columns, logs = np.where(is_taken, proposal, self._columns), np.where(is_taken, its_logs, logs)
            if is_taken.mean() > _NEARLY_FLAT:
                break
        return 1 - float(is_taken.mean())

    def data(self) -> Data:
        return Data(self._columns.T, sample_weights=self._weights)
