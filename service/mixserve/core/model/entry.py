"""One component as it was asked for: its family, and what is given, fixed or shared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mixserve.core.components.family import Family, RowFamily
from mixserve.core.data.block import UNKNOWN
from mixserve.core.data.support import Support
from mixserve.core.errors import InputError
from mixserve.core.families import FAMILIES
from mixserve.core.families.multivariate_normal import MULTIVARIATE_NORMAL
from mixserve.core.lazy import lazy


class Likeness(NamedTuple):
    """Components that are alike in this may trade places without changing the model."""

    family: Family
    support: Support
    held: tuple[tuple[str, bytes], ...]
    shared: frozenset[str]
    sharing_entry: str
    as_vector: bool
    is_added: bool
    label: int


@dataclass(frozen=True)
class Entry:
    """One entry of a request's `components`, or one component of a model."""

    family: Family
    values: Mapping[str, Any] = field(default_factory=dict)
    """Those that the caller gave, `weight` among them."""
    fixed: frozenset[str] = frozenset()
    counts: range = range(1, 2)
    is_choice: bool = False
    as_vector: bool = False
    """A multivariate normal of one dimension is computed as a normal, and reported as it was asked for."""
    pointer: str = "/components"
    from_data: tuple[tuple[str, str], ...] = ()
    """Given parameters that were left out, each with the end of the data that it took."""
    shared: frozenset[str] = frozenset()
    is_added: bool = False
    """Whether a fit added it, to take outliers or a heap."""
    label: int = UNKNOWN
    """Its index, if some rows are known to be its own. It then cannot trade places."""

    @lazy
    def support(self) -> Support:
        return self.family.bounds(self.values)

    @property
    def dimensions(self) -> int:
        return next((len(value) for value in self.values.values() if type(value) is list), 1)

    @lazy
    def likeness(self) -> Likeness:
        held = tuple([(name, np.array(value, float).tobytes()) for name, value in sorted(self.held.items())])
        return Likeness(
            self.family,
            self.support,
            held,
            self.shared,
            self.pointer * bool(self.shared),
            self.as_vector,
            self.is_added,
            self.label,
        )

    @property
    def may_be_robust(self) -> bool:
        """Whether it counts among the continuous components that dirt could draw away."""
        return not self.family.discrete

    @property
    def asked_family(self) -> str:
        return MULTIVARIATE_NORMAL.name if self.as_vector else self.family.name

    def marginal(self, j: int) -> "Entry":
        """Of a model's component on rows: its distribution in one column."""
        assert isinstance(self.family, RowFamily)
        values = self.family.marginal(self.values, j)
        if (name := values.pop("family")) not in FAMILIES:
            detail = f"A column of a {self.family.name} is a {name}, which is not among the families."
            raise InputError(f"{detail} So it cannot be drawn, or tested.", self.pointer)
        return replace(self, family=FAMILIES[name], values={"weight": self.values["weight"], **values})

    def ellipsoid(self) -> tuple[Any, Any, Callable[[int, Any], Any]] | None:
        """If its contours are such: its centre, its matrix, and the cdf of a squared distance in so many dimensions."""
        if not (isinstance(self.family, RowFamily) and self.family.distance_cdf):
            return None
        centre, matrix = (np.array(self.values[parameter.name]) for parameter in self.family.parameters[:2])
        return centre, matrix, partial(self.family.distance_cdf, self.values)

    def as_asked(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Its values, or figures about them, under the names that the caller used."""
        if not self.as_vector:
            return self.family.nest(values)
        mean, variance = values["mean"], values["variance"]
        covariance = None if variance is None else [[variance]]
        return {"weight": values["weight"], "mean": None if mean is None else [mean], "covariance": covariance}

    @lazy
    def started(self) -> set[str]:
        """The parameters whose values are only a start."""
        return self.values.keys() - self.held.keys()

    @lazy
    def held(self) -> dict[str, Any]:
        """The values that a fit does not change."""
        given = {parameter.name for parameter in self.family.parameters if parameter.given}
        return {name: value for name, value in self.values.items() if name in self.fixed or name in given}
