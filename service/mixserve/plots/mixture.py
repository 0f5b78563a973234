"""A model as a plot asks about it. Every number comes from the core."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixserve.core import Control, Data, InputError, evaluate
from mixserve.core.arrays import Booleans, Floats
from mixserve.core.data.intake import LARGEST_VALUE
from mixserve.core.families import FAMILIES
from mixserve.core.inference.distribution import Distribution
from mixserve.core.inference.truncated import Truncated
from mixserve.core.model.entries import read_model
from mixserve.core.model.entry import Entry
from mixserve.core.model.matching import nearest
from mixserve.core.model.spec import spec_of_model
from mixserve.core.results import Result

FARTHEST = LARGEST_VALUE / 10
"""The end of any axis."""


@dataclass(frozen=True, slots=True)
class DrawnModel:
    entries: list[Entry]
    control: Control

    @classmethod
    def read(cls, model: Mapping[str, Any], pointer: str, control: Control) -> "DrawnModel":
        entries = read_model(model, pointer)
        if all(entry.support.is_infinity for entry in entries):
            raise InputError("A model that never has the event has nothing to draw. Add a component.", pointer)
        return cls(entries, control)

    @property
    def dimensions(self) -> int:
        return self.entries[0].dimensions

    @property
    def added(self) -> list[int]:
        return [k for k, entry in enumerate(self.entries) if entry.is_added]

    def of_kind(self, discrete: bool) -> list[int]:
        return [
            k
            for k, entry in enumerate(self.entries)
            if entry.family.discrete == discrete and not entry.support.is_infinity
        ]

    def weight(self, k: int) -> float:
        return float(self.entries[k].values["weight"])

    def on_atom(self, x: Floats) -> Booleans:
        found = np.zeros(len(x), bool)
        for support in {self.entries[k].support for k in self.of_kind(discrete=True)}:
            found |= support.holds(x)
        return found

    def marginal(self, dimension: int) -> "DrawnModel":
        return DrawnModel([entry.marginal(dimension) for entry in self.entries], self.control)

    def evaluate(self, data: Data | Floats, resolution: float = 0.0) -> Result:
        model = {"components": [{"family": entry.family.name, **entry.values} for entry in self.entries]}
        return evaluate(model, data, resolution=resolution, control=self.control)

    def distribution(self, window: Floats | None = None) -> Distribution:
        whole = Distribution(*spec_of_model(self.entries), self.control)
        return whole if window is None else Truncated.checked(whole, window)

    def cdf(self, x: Floats) -> Floats:
        return np.asarray(self.evaluate(x)["cdf"])

    def log_probabilities(self, lower: Floats, upper: Floats) -> Floats:
        rows = 4_000_000 // len(self.entries)  # each row comes with its posteriors
        parts = [Data(lower=lower[at : at + rows], upper=upper[at : at + rows]) for at in range(0, len(lower), rows)]
        return np.concatenate([np.empty(0), *(self.evaluate(part)["log_density"] for part in parts)])

    def log_shares(self, components: Sequence[int], data: Data | Floats) -> Floats:
        """A row per component: the log of its weight times its density at values, or its probability of intervals."""
        rows = [evaluate(self._alone(k), data, control=self.control)["log_density"] for k in components]
        size = np.size(data.lower if isinstance(data, Data) else data)  # type: ignore[arg-type]
        with np.errstate(divide="ignore"):
            return np.reshape(rows, (len(rows), size)) + np.log([self.weight(k) for k in components])[:, None]

    def quantiles(self, k: int, probabilities: Sequence[float] | Floats) -> Floats:
        # Not by `evaluate`, whose tail means would load SciPy.
        alone = Distribution(*spec_of_model(read_model(self._alone(k))), self.control)
        found = alone.quantiles(np.asarray(probabilities, float))
        if not np.abs(np.median(found)) < FARTHEST:
            detail = f"This component lies beyond ±{FARTHEST:g}, too far out to draw. Rescale the model."
            raise InputError(detail, self.entries[k].pointer)
        return found.clip(-FARTHEST, FARTHEST)

    def _alone(self, k: int) -> dict[str, Any]:
        return {"components": [{"family": self.entries[k].family.name, **self.entries[k].values, "weight": 1.0}]}


def paired(model: DrawnModel, reference: DrawnModel | None) -> list[tuple[int | None, int | None]]:
    """Each component with the nearest of its family in the reference; then those of the reference that are left."""
    partners: dict[int, int] = {}
    others = reference.entries if reference else []

    def sort(entry: Entry) -> tuple[str, object]:
        return entry.family.name, entry.likeness.held if entry.family.discrete and not entry.family.estimated else None

    for shared in {sort(entry) for entry in model.entries} & {sort(entry) for entry in others}:
        sides = [
            {k: entry.values for k, entry in enumerate(entries) if sort(entry) == shared}
            for entries in (model.entries, others)
        ]
        few, many = sorted(sides, key=len)
        means = np.array([FAMILIES[shared[0]].mean(values) for side in sides for values in side.values()])
        extent = np.ptp(means.clip(-FARTHEST, FARTHEST), axis=0) + 1e-300
        found = nearest(FAMILIES[shared[0]], [*few.values()], [*many.values()], extent)
        pairs = [(k, list(many)[place]) for k, place in zip(few, found, strict=True)]
        partners |= dict(pairs if few is sides[0] else [(own, other) for other, own in pairs])
    unpaired = [(None, k) for k in range(len(others)) if k not in partners.values()]
    return [*((k, partners.get(k)) for k in range(len(model.entries))), *unpaired]
