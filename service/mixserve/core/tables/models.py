"""A complete model of a table, as a fit returns it."""

from dataclasses import dataclass, replace

import numpy as np

from mixserve.core.arrays import Floats, Integers
from mixserve.core.components.family import WEIGHT
from mixserve.core.data.design import INDEPENDENT, Classes, Design
from mixserve.core.errors import InputError
from mixserve.core.families.tables.regression import COEFFICIENTS
from mixserve.core.model.entry import Entry
from mixserve.core.model.spec import NEVER, Facts, ModelSpec
from mixserve.core.tables.classes import LatentClasses
from mixserve.core.tables.kind import Kind, Written
from mixserve.core.tables.regressions import Regressions


def kind_of(design: Design) -> Kind:
    return LatentClasses(design) if isinstance(design, Classes) else Regressions(design)


def design_of(model: Written) -> Design | None:
    """None for a model of plain values or rows."""
    components = model.get("components") or ()
    if any(own.get("family") == INDEPENDENT for own in components):
        return LatentClasses.design_of(model)
    if any(own.get(COEFFICIENTS.name) for own in components) or model.get("exposure") or model.get("trials"):
        return Regressions.design_of(model)
    return None


@dataclass(frozen=True, slots=True)
class TableModel:
    kind: Kind
    entries: list[Entry]

    @classmethod
    def read(cls, model: Written, design: Design | None = None, pointer: str = "/model") -> "TableModel":
        """`design` is that of a table that was read for this model. It may bring a plain count its exposure."""
        own = design_of(model)
        design = own if isinstance(own, Classes) else design or own
        if design is None or (isinstance(design, Classes) and not own):
            raise InputError("This model has no independent components. Leave column_families out.", pointer)
        kind, components = kind_of(design), model["components"]
        written = [{WEIGHT.name: 1.0, **components[0]}] if len(components) == 1 else components
        entries = kind.read(written, None, f"{pointer}/components")
        for k, entry in enumerate(entries):
            names = [parameter.name for parameter in (WEIGHT, *entry.family.parameters)]
            if lacking := [name for name in names if name not in entry.values]:
                raise InputError(f"This {entry.family.name} needs its {lacking[0]}.", entry.pointer)
            entries[k] = replace(entry, values={name: entry.values[name] for name in names})
        return cls(kind, entries)

    @property
    def weights(self) -> Floats:
        return np.array([entry.values[WEIGHT.name] for entry in self.entries])

    def spec(self, cancellation: Integers = NEVER) -> tuple[ModelSpec, Floats]:
        """The model as the kernels take it, and its theta."""
        spec = ModelSpec(
            self.entries,
            self.kind.covariance_type,
            Facts(np.eye(self.kind.design.dimensions), halts=(cancellation, NEVER)),
        )
        theta = spec.encode([entry.values for entry in self.entries])
        theta[: len(self.entries)][self.weights == 0] = -np.inf
        return spec, theta
