"""A family of one dimension whose location, exposure or trials differ from row to row."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.components.family import Domain, Parameter, Values
from mixserve.core.data.design import INTERCEPT, SIZE, Regression
from mixserve.core.data.support import Support
from mixserve.core.families.tables.base import TableFamily
from mixserve.core.families.tables.linear_model import LinearModel
from mixserve.core.families.tables.links import LINKS, TRIALS, Link

COEFFICIENTS = Parameter(
    "coefficients",
    Domain.VECTOR,
    "With covariates, in place of the location: the linear predictor's, by term.",
    {INTERCEPT: 1.0, "dose": 0.5},
)


@dataclass(frozen=True, eq=False, kw_only=True)
class RegressionFamily(TableFamily):
    """Without covariates it keeps its location parameter, whose coordinate is the intercept."""

    base: Any
    link: Link
    outcomes: Support
    names: tuple[str, ...]
    """Of the coefficients."""
    has_exposure: bool
    has_own_trials: bool
    """Whether it has one number of trials for all rows."""

    @property
    def terms(self) -> int:
        return len(self.names)

    @property
    def location(self) -> int:
        return next((j for j, own in enumerate(self.base.parameters) if own.name == self.link.location), 0)

    def nest(self, values: Values) -> dict[str, Any]:
        if COEFFICIENTS.name not in values:
            return dict(values)
        figures = values[COEFFICIENTS.name] or [None] * self.terms
        return {**values, COEFFICIENTS.name: dict(zip(self.names, figures, strict=True))}

    def predictors(self, values: Values, cells: Floats) -> Floats:
        """For the rows of a design, stored by column."""
        found = np.log(cells[SIZE]) if self.has_exposure else 0.0 * cells[SIZE]
        if self.terms:
            first = self.parameters[0]
            intercept, *slopes = np.ravel(first.coordinate(values[first.name]))
            found = found + intercept + np.dot(slopes, cells[: len(slopes)])
        return np.asarray(found)

    @np.errstate(over="ignore")
    def by_row(self, values: Values, cells: Floats) -> dict[str, Any]:
        """The base family's parameters, with an array for those that differ from row to row."""
        if not self.link.location:
            return dict(values)
        own = {**values, TRIALS: values.get(TRIALS, cells[SIZE])}
        location = self.link.sign * self.predictors(values, cells)
        domain = self.base.parameters[self.location].domain
        if domain is not Domain.REAL:
            location = 1 / (1 + np.exp(-location)) if domain is Domain.PROBABILITY else np.exp(location)
        return own | {self.link.location: location * own[self.link.beside] if self.link.beside else location}

    @np.errstate(all="ignore")
    def means(self, values: Values, cells: Floats) -> Floats:
        """The outcome's mean for each row. Under a log link, it is the mean at 0 times exp(predictor)."""
        if self.link.scale != "log":
            return np.asarray(self.base.mean(self.by_row(values, cells)) + 0.0 * cells[SIZE])
        unit = values[self.link.beside] if self.link.beside else self.base.parameters[self.location].value(0.0)
        return np.asarray(
            self.base.mean({**values, str(self.link.location): unit}) * np.exp(self.predictors(values, cells))
        )

    def draw(self, rng: np.random.Generator, values: Values, cells: Floats) -> Floats:
        own = self.by_row(values, cells)
        trials = {TRIALS: np.asarray(own[TRIALS]).astype(np.int64)} if self.link.scale == "logit" else {}
        return np.asarray(self.base.sample(rng, own | trials, cells.shape[1]))


@lru_cache(256)
def regression_family(base: Any, outcomes: Support, design: Regression) -> RegressionFamily:
    link = LINKS[base.name]
    others = [own for own in link.others(base) if not (own.name == TRIALS and design.trials)]
    located = [COEFFICIENTS if design.terms else own for own in base.parameters if own.name == link.location]

    def place(values: Values) -> Any:
        return values[located[0].name] if located else base.mean(values)

    def distance(one: Values, other: Values) -> float:
        is_placed = located and located[0].name in one
        return float(np.sum(np.subtract(place(one), place(other)).clip(-1e100, 1e100) ** 2)) if is_placed else 0.0

    return RegressionFamily(
        name=base.name,
        parameters=(*located, *others),
        component=LinearModel,
        mean=place,
        distance=distance,
        has_local_optima=base.has_local_optima,
        is_bounded=base.discrete,
        recipe=(regression_family, (base, outcomes, design)),
        base=base,
        link=link,
        outcomes=outcomes,
        names=(INTERCEPT, *design.terms) if located else (),
        has_exposure=bool(design.exposure and link.takes_exposure),
        has_own_trials=any(own.name == TRIALS for own in others),
    )
