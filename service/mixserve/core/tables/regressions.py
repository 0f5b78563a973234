"""Mixtures of regressions: their components in JSON, their points for the search, and what is wrong with their data."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Booleans, Floats
from mixserve.core.data.design import ENDS, INTERCEPT, LOWER, SIZE, TERMS, Column, Regression
from mixserve.core.data.fences import fences
from mixserve.core.data.intake import Intake
from mixserve.core.data.summary import Summary
from mixserve.core.em.passes import sweep_all
from mixserve.core.errors import InputError
from mixserve.core.families.tables.links import LINKS, TRIALS
from mixserve.core.families.tables.regression import COEFFICIENTS, RegressionFamily, regression_family
from mixserve.core.model.entries import read_entries
from mixserve.core.model.entry import Entry
from mixserve.core.results import Notice, Result
from mixserve.core.search.fit import Fit
from mixserve.core.search.soundness import SOUND
from mixserve.core.tables.kind import ANY_ENDS, Kind, Written, refuse_cells

_LEVEL_TERM = re.compile(r"(.+?)\[(.+)\]", re.DOTALL)
_MOST_TRIALS = 2**53
_NAME = COEFFICIENTS.name


def families_of(entries: Sequence[Entry]) -> list[RegressionFamily]:
    return [entry.family for entry in entries if isinstance(entry.family, RegressionFamily)]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:12]) + ", …" * (len(names) > 12)


class Regressions(Kind):
    design: Regression
    covariance_type = "full"

    @property
    def default_family(self) -> str:
        return "binomial" if self.design.trials else "poisson" if self.design.exposure else "normal"

    def family_for(self, summary: Summary) -> str:
        """A binomial if the outcome is all 0 and 1, which is when its variance is mean × (1 − mean)."""
        mean, variance = summary.mean[LOWER], summary.covariance[LOWER, LOWER]
        ends = summary.minimum[LOWER], summary.maximum[LOWER]
        is_binary = ends == (0, 1) and variance > mean * (1 - mean) * (1 - 1e-9)
        return "binomial" if is_binary and not self.design.exposure else self.default_family

    def background(self, asked: Sequence[Entry], summary: Summary, cells: Floats) -> tuple[list[Entry], Booleans]:
        """Adds a uniform to normal lines if the outcome has gross values, and no covariate has any to explain them."""
        outcomes, terms = np.fmin(*cells[ENDS]), self.design.terms
        low, high = fences(outcomes)
        numbers = [terms.index(own.name) for own in self.design.columns if not own.levels]

        def is_gross(j: int, low: float, high: float) -> bool:
            return summary.minimum[j] < low or summary.maximum[j] > high

        is_open = all(own.family.name == "normal" and "weight" not in own.fixed for own in asked)
        if not (is_open and is_gross(LOWER, low, high)) or any(is_gross(j, *fences(cells[j])) for j in numbers):
            return super().background(asked, summary, cells)
        (uniform,) = self._read([{"family": "uniform"}], summary, "/components")
        return [replace(uniform, is_added=True)], (outcomes < low) | (outcomes > high)

    @staticmethod
    def design_of(model: Written) -> Regression:
        """Without `levels`, they are read from the terms' names, and each baseline is left unnamed."""
        terms: list[str] = next((list(own[_NAME]) for own in model["components"] if own.get(_NAME)), [])
        levels = model.get("levels")
        if levels is None:
            levels = {}
            for match in filter(None, map(_LEVEL_TERM.fullmatch, terms)):
                levels.setdefault(match[1], [""]).append(match[2])
        coded = [Column(name, tuple(own)) for name, own in levels.items()]
        owners = {term: column for column in coded for term in column.terms}
        columns = dict.fromkeys(owners.get(term) or Column(term) for term in terms if term != INTERCEPT)
        outcome = (model.get("columns") or [""])[0]
        return Regression(outcome, tuple(columns), model.get("exposure"), model.get("trials"))

    def _bare(self, written: Written, ends: Any, pointer: str) -> dict[str, Any]:
        """The entry as its family of one dimension would have it."""
        design, name = self.design, written.get("family", "")
        if (link := LINKS.get(name)) is None:
            raise InputError(f"With covariates, exposure or trials, family must be one of {', '.join(LINKS)}.", pointer)
        if "shift" in written:
            raise InputError("A regression has no shift. Leave it out.", pointer)
        if link.location and design.exposure and not link.takes_exposure:
            raise InputError(f"exposure is for a poisson or a negative_binomial, not a {name}.", "/exposure")
        if link.location and design.trials and link.scale != "logit":
            raise InputError(f"trials is for a binomial, not a {name}.", "/trials")
        if written.get(_NAME) and not (design.terms and link.location):
            raise InputError("These coefficients have no covariates. Name them, or leave coefficients out.", pointer)
        if design.terms and link.location in [*written, *(written.get("shared") or ())]:
            raise InputError(f"With covariates a {name} has coefficients in place of its {link.location}.", pointer)
        if _NAME in (written.get("shared") or ()):
            raise InputError("Coefficients cannot be shared, since they are what tells the components apart.", pointer)
        bare = {key: value for key, value in written.items() if key not in (_NAME, "added")}
        if design.trials and link.location:
            bare[TRIALS] = _MOST_TRIALS
        elif link.scale == "logit" and ends is not ANY_ENDS and ends["maximum"][0] <= 1:
            bare.setdefault(TRIALS, 1)
        return bare | {"fixed": [own for own in written.get("fixed") or () if own != _NAME]}

    def _with_coefficients(self, entry: Entry, written: Written) -> Entry:
        family = regression_family(entry.family, entry.support, self.design)
        values = {name: value for name, value in entry.values.items() if name != TRIALS or family.has_own_trials}
        if named := written.get(_NAME):
            if named.keys() != {*family.names} or not all(abs(value) <= 1e250 for value in named.values()):
                detail = f"coefficients must have a number for each of {_listed(family.names)}, and no others."
                raise InputError(detail, f"{entry.pointer}/{_NAME}")
            values[_NAME] = [float(named[name]) for name in family.names]
        fixed = frozenset(written.get("fixed") or ())
        if fixed - values.keys():
            raise InputError(f"{min(fixed - values.keys())!r} is fixed but has no value.", f"{entry.pointer}/fixed")
        return replace(entry, family=family, values=values, fixed=fixed)

    def _read(self, components: Sequence[Written], summary: Summary | None, pointer: str) -> list[Entry]:
        ends = ANY_ENDS
        if summary:
            ends = {"minimum": [min(summary.minimum[ENDS])], "maximum": [max(summary.maximum[ENDS])]}
        bare = [self._bare(own, ends, f"{pointer}/{index}") for index, own in enumerate(components)]
        if summary:  # an added component is no start, and `read_entries` shares out its weight
            bare = [own | {"added": given.get("added")} for own, given in zip(bare, components, strict=True)]
            components = [own for own in components if not own.get("added")]
        entries = read_entries(bare, ends, pointer)
        return [self._with_coefficients(entry, own) for entry, own in zip(entries, components, strict=True)]

    def read(self, components: Sequence[Written], summary: Summary | None, pointer: str) -> list[Entry]:
        families = families_of(entries := self._read(components, summary, pointer))
        if len({own.is_bounded for own in families}) > 1 or len({own.link.scale for own in families} - {None}) != 1:
            detail = "The components of a regression must have one link, and be all discrete or all continuous."
            raise InputError(f"{detail} A point_mass may join counts, and a uniform may join the others.", pointer)
        return entries

    def check_summary(self, entries: Sequence[Entry], summary: Summary) -> None:
        terms, p = self.design.terms, len(self.design.terms)
        if len({INTERCEPT, *terms}) <= p:
            raise InputError("Two coefficients would have one name. Rename a covariate.", "/covariates")
        constant = [term for j, term in enumerate(terms) if summary.minimum[j] == summary.maximum[j]]
        if constant := constant + [own.name for own in self.design.columns if not own.terms]:
            detail = f"The covariate {_listed(constant)} is constant in the rows fitted, like the intercept."
            raise InputError(f"{detail} Leave it out.", "/covariates")
        if p and summary.n <= p + 1:
            detail = f"{p + 1} coefficients need more rows than {summary.n:g}. Give more, or fewer covariates."
            raise InputError(detail, "/covariates")
        spread = summary.spread[:p]
        variances, axes = np.linalg.eigh(summary.covariance[:p, :p] / np.outer(spread, spread))
        if (flat := variances < policy.COLLINEAR).any():
            involved = [term for term, own in zip(terms, axes[:, flat], strict=True) if np.abs(own).max() > 1e-4]
            detail = f"The covariates {_listed(involved)} are collinear, so their coefficients cannot be told apart."
            raise InputError(f"{detail} Leave one of them out.", "/covariates")

    def check_sizes(self, intake: Intake) -> None:
        design, (lower, _, sizes) = self.design, intake.given.columns[LOWER:]
        if design.exposure:
            refuse_cells(intake, sizes <= 0, sizes, design.exposure, "an exposure must be above 0. Leave the row out")
        if design.trials:
            faulty = (sizes < 1) | (sizes > np.floor(sizes)) | (sizes > _MOST_TRIALS)
            refuse_cells(intake, faulty, sizes, design.trials, "trials are whole numbers from 1. Leave the row out")
            cause = f"that is more successes than its trials in {design.trials!r}. Leave the row out"
            refuse_cells(intake, lower > sizes, lower, design.outcome, cause)

    def check_rows(self, entries: Sequence[Entry], intake: Intake) -> None:
        self.check_sizes(intake)
        lower, upper = intake.given.columns[ENDS]
        supports = [own.outcomes for own in families_of(entries)]
        ends = np.fmax(lower, -np.inf), np.fmin(upper, np.inf)
        possible = np.any([np.where(lower == upper, own.holds(lower), own.meets(*ends)) for own in supports], axis=0)
        taken = "whole numbers from 0" if self.design.trials else "; ".join(own.describe() for own in supports[:6])
        cause = f"the components take {taken}. Choose another family"
        refuse_cells(intake, intake.informative() & ~possible, np.fmin(lower, upper), self.design.outcome, cause)

    @np.errstate(all="ignore")
    def points(self, entries: Sequence[Entry], cells: Floats) -> Floats:
        """The terms, and the outcome on the link's scale. Half a count keeps 0 finite."""
        entry = next(own for own in entries if families_of([own])[0].terms)
        (family,), (lower, upper, sizes) = families_of([entry]), cells[LOWER:]
        outcome = 0.5 * (np.fmin(lower, upper) + np.fmax(lower, upper))
        if family.link.scale == "logit":
            outcome = np.log((outcome + 0.5) / (entry.values.get(TRIALS, sizes) - outcome + 0.5))
        elif family.link.scale == "log":
            outcome = np.log((outcome + 0.5 * family.is_bounded) / sizes)
        return np.vstack([cells[TERMS], np.where(np.isfinite(outcome), outcome, np.nan)])

    def _left_out(self, summary: Summary) -> float:
        """The weight of the rows that lack a covariate, the outcome or the size."""
        left_out = (summary.n_missing + sum(summary.observed)) / summary.dimensions - summary.n
        return round(left_out, 6) if left_out > 1e-9 * summary.n else 0.0

    def describe(self, summary: Summary) -> Result:
        return Result(n_missing=self._left_out(summary))

    def model_fields(self) -> Result:
        design = self.design
        found = super().model_fields() | {"exposure": design.exposure, "trials": design.trials}
        if design.terms:
            found["levels"] = {own.name: list(own.levels) for own in design.columns if own.levels}
        return {name: value for name, value in found.items() if value is not None}

    def _runaways(self, task: Any, fit: Fit) -> Iterator[str]:
        """The coefficients of counts whose information has faded, as when a level has no event."""
        statistics = sweep_all(task.source, fit.spec, fit.theta[None], policy.FAST_CUTOFF)[0]
        reach = np.r_[1.0, np.sqrt(task.facts.covariance.diagonal()[:-1])]
        for k, family in enumerate(families_of(fit.spec.members)):
            if family.terms > 1 and fit.flaws[k] == SOUND and _NAME not in fit.spec.members[k].fixed:
                own, lower = fit.spec.component(k), np.zeros((family.terms, family.terms))
                end, below = own.statistics_at + own.statistics_size, np.tril_indices(family.terms)
                lower[below] = statistics[end - len(below[0]) : end]
                information, axes = np.linalg.eigh(lower / np.outer(reach, reach))
                errors = np.sqrt(axes**2 @ (1 / np.maximum(information, 1e-300)))
                if names := [*compress(family.names[1:], errors[1:] > policy.RUNAWAY)]:
                    yield f"{_listed(names)} in component {k}"

    def cautions(self, task: Any, fit: Fit) -> Iterator[Notice]:
        if left_out := self._left_out(task.summary):
            message = (
                f"Rows without the outcome, a covariate, the exposure or the trials were left out: {left_out:,.10g}."
            )
            yield Notice(code="rows_left_out", message=message)
        if fit.spec.members[-1].is_added:
            message = (
                f"Component {len(fit.masses) - 1} takes {fit.masses[-1]:,.0f} of the rows, far from every line: "
                f"{self.design.outcome!r} runs from {task.summary.minimum[LOWER]:.10g} to "
                f"{task.summary.maximum[LOWER]:.10g}. Check that these are not errors."
            )
            yield Notice(code="components_added", message=message)
        families = families_of(fit.spec.members)
        can_run_away = self.design.terms and families[0].is_bounded and fit.status != "time_limit"  # it takes a pass
        if can_run_away and (runaways := "; ".join(self._runaways(task, fit))):
            message = (
                f"The data set no finite value on the coefficient of {runaways}: the rows that would are all zeros, "
                "all successes, or in other components. Merge levels, or use fewer components."
            )
            yield Notice(code="parameter_at_limit", message=message)
        if (cells := self._free_cells(task, fit)) < fit.spec.structure.n_parameters and not task.summary.labels:
            message = (
                f"The model has {fit.spec.structure.n_parameters} parameters, but the patterns of trials and "
                f"covariates identify at most {cells:.0f}. Other parameters fit as well. Use fewer components."
            )
            yield Notice(code="not_identified", message=message)

    def _free_cells(self, task: Any, fit: Fit) -> float:
        """A binomial's outcomes at one value of the covariates have as many free probabilities as it has trials."""
        sample = task.search_data.sample
        if not sample.is_whole or all(own.family.name != "binomial" for own in fit.spec.members):
            return math.inf
        cells = np.hstack([shard.columns for shard in sample.shards])
        trials = max(cells[SIZE].max(), *(own.values.get(TRIALS, 1) for own in fit.spec.members))
        return float(trials * (np.unique(cells[TERMS], axis=1).shape[1] if self.design.terms else 1))
