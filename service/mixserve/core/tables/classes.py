"""Latent classes: their components in JSON, their points for the search, and what is wrong with their data."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.components.scalar import ScalarFamily
from mixserve.core.data.design import CATEGORICAL, INDEPENDENT, Classes, Column
from mixserve.core.data.intake import Intake
from mixserve.core.data.summary import Summary
from mixserve.core.errors import InputError
from mixserve.core.families import FAMILIES
from mixserve.core.families.tables.categorical import PROBABILITIES
from mixserve.core.families.tables.independent import IndependentFamily, Part, independent_family
from mixserve.core.model.entries import DEFAULT_COUNTS, read_entries
from mixserve.core.model.entry import Entry
from mixserve.core.results import Notice, Result
from mixserve.core.search.fit import Fit
from mixserve.core.tables.kind import ANY_ENDS, Kind, Written, refuse_cells

_OF_ENTRY = ("count", "min_count", "max_count", "weight")
_SUM_SLACK = 0.01 + 1e-12


def _shares(column: Column, written: Written, pointer: str) -> list[float]:
    """A level that is not named has probability 0."""
    named, levels = written[PROBABILITIES.name], column.levels or ()
    if unknown := [level for level in named if level not in levels]:
        raise InputError(f"Column {column.name!r} has no level {unknown[0]!r}. Leave it out.", pointer)
    shares = [float(named.get(level, 0.0)) for level in levels]
    if not (min(shares) >= 0 and abs((total := math.fsum(shares)) - 1) <= _SUM_SLACK):
        raise InputError(f"The probabilities of column {column.name!r} must be 0 or above, and sum to 1.", pointer)
    return [share / total for share in shares]


def _read_column(column: Column, written: Written, ends: Mapping[str, list[float]], pointer: str) -> tuple[Part, Any]:
    if written.get("family", column.family) != column.family:
        detail = f"Column {column.name!r} is {column.family}, and here it is {written['family']}. Make them agree."
        raise InputError(detail, pointer)
    if "shift" in written or "shift" in dict(column.given):
        raise InputError(f"A column has no shift. Subtract it from {column.name!r}.", pointer)
    if column.levels is not None:
        shares = {PROBABILITIES.name: _shares(column, written, pointer)} if PROBABILITIES.name in written else {}
        return Part(column.name, levels=column.levels), shares
    if not isinstance(FAMILIES.get(column.family), ScalarFamily):
        names = ", ".join([CATEGORICAL, *(name for name, own in FAMILIES.items() if isinstance(own, ScalarFamily))])
        raise InputError(f"The family of column {column.name!r} must be one of {names}.", pointer)
    is_binary = column.family == "binomial" and ends["maximum"][0] <= 1 and ends is not ANY_ENDS
    asked = {"family": column.family, **({"trials": 1} if is_binary else {}), **dict(column.given), **written}
    try:
        (entry,) = read_entries([{name: value for name, value in asked.items() if name != "weight"}], ends)
    except InputError as error:
        raise InputError(f"Column {column.name!r}: {error.detail}", pointer) from None
    return Part(column.name, entry.family, entry.support), entry.values


class LatentClasses(Kind):
    design: Classes
    covariance_type = "diagonal"
    default_family = INDEPENDENT

    @staticmethod
    def design_of(model: Written) -> Classes:
        components = model["components"]
        first, columns = components[0].get("columns") or {}, []
        for k, own in enumerate(components):
            if own.get("family") != INDEPENDENT or not first or (own.get("columns") or {}).keys() != first.keys():
                detail = "Every component of this model must be independent, and have the same columns."
                raise InputError(detail, f"/model/components/{k}")
        for name, written in first.items():
            levels = {level: None for own in components for level in own["columns"][name].get(PROBABILITIES.name, ())}
            family = written.get("family", "")
            if family == CATEGORICAL and not levels:
                raise InputError(f"Column {name!r} needs the probabilities of its levels.", "/model/components/0")
            columns.append(Column(name, tuple(levels) if family == CATEGORICAL else None, family))
        return Classes(tuple(columns))

    def _read_entry(self, entry: Entry, written: Written, summary: Summary | None) -> Entry:
        # A choice such as 1-5 comes as one of normals.
        is_count = written.get("family") == "normal" and written.keys() <= {"family", *_OF_ENTRY}
        if not is_count and (written.get("family") != INDEPENDENT or written.get("shared")):
            detail = "With columns of mixed kinds, components is a number, or has entries of the family independent."
            raise InputError(f"{detail} Give each column's family in column_families.", entry.pointer)
        columns, parts, values = written.get("columns") or {}, [], dict(entry.values)
        if unknown := [name for name in columns if name not in self.design.names]:
            raise InputError(f"No column {unknown[0]!r} is fitted. Name it in column_families.", entry.pointer)
        for j, column in enumerate(self.design.columns):
            ends = {end: own[j : j + 1] for end, own in summary.ends.items()} if summary else ANY_ENDS
            pointer = f"{entry.pointer}/columns" if column.name in columns else "/column_families"
            part, own = _read_column(column, columns.get(column.name, {}), ends, pointer)
            parts.append(part)
            values |= {part.key(name): value for name, value in own.items()}
        return replace(entry, family=independent_family(tuple(parts)), values=values)

    def read(self, components: Sequence[Written], summary: Summary | None, pointer: str) -> list[Entry]:
        if any(set(own.get("fixed") or ()) - {"weight"} for own in components):
            raise InputError("Of a latent class, only the weight can be fixed.", pointer)
        bare = [
            {key: own[key] for key in (*_OF_ENTRY, "fixed") if key in own} | {"family": "normal"} for own in components
        ]
        entries = read_entries(bare, ANY_ENDS, pointer)
        return [self._read_entry(entry, own, summary) for entry, own in zip(entries, components, strict=True)]

    def _patterns(self, entry: Entry) -> float:
        """How many different rows there can be."""
        assert isinstance(entry.family, IndependentFamily)
        return math.prod(
            float(len(part.levels)) if part.levels else part.support.high + 1 if part.support.whole else math.inf
            for part in entry.family.parts
        )

    def default_counts(self, summary: Summary) -> range:
        """The usual counts, up to the first with more parameters than the patterns of rows can identify."""
        (entry,) = self.read([{"family": INDEPENDENT}], summary, "/components")
        each = sum(len(own.example) - 1 if own.rank else 1 for own in entry.family.estimated) + 1
        return DEFAULT_COUNTS[: int(min(self._patterns(entry) / each + 1, len(DEFAULT_COUNTS)))]

    def check_summary(self, entries: Sequence[Entry], summary: Summary) -> None:
        for j, column in enumerate(self.design.columns):
            family, levels = FAMILIES.get(column.family), len(column.levels or ())
            if levels > policy.MOST_LEVELS:
                raise InputError(f"Column {column.name!r} has {levels:,} levels. Group the rare ones.", "/data")
            if family and family.estimated and not family.discrete and summary.minimum[j] == summary.maximum[j]:
                detail = f"Column {column.name!r} is constant, so a {column.family}'s likelihood has no maximum."
                raise InputError(f"{detail} Leave it out, or make it categorical.", "/column_families")

    def check_rows(self, entries: Sequence[Entry], intake: Intake) -> None:
        for j, cells in enumerate(intake.given.columns[: len(self.design.columns)]):
            parts = [entry.family.parts[j] for entry in entries]  # type: ignore[attr-defined]
            if parts[0].family:
                faulty = ~np.isnan(cells) & ~np.any([part.support.holds(cells) for part in parts], axis=0)
                cause = f"a {parts[0].family.name} takes {parts[0].support.describe()}. Choose another family"
                refuse_cells(intake, faulty, cells, parts[0].name, cause)

    def points(self, entries: Sequence[Entry], cells: Floats) -> Floats:
        """A category stands as one column for each level."""
        found = []
        for column, own in zip(self.design.columns, cells, strict=False):
            levels = np.arange(len(column.levels or ()))[:, None]
            found.append(own[None] if column.levels is None else np.where(np.isnan(own), np.nan, own == levels))
        return np.vstack(found)

    def spreads(self, spread: Floats) -> Floats:
        """Two levels lie as far apart as any other two, or rare ones would draw every seed."""
        is_level = [own.levels is not None for own in self.design.columns for _ in own.levels or [None]]
        return np.where(is_level, policy.LEVEL_SPREAD, spread)

    def describe(self, summary: Summary) -> Result:
        missing = summary.n_missing / len(self.design.stored) * len(self.design.names)
        return Result(n_missing=missing, column_families={own.name: own.family for own in self.design.columns})

    def cautions(self, task: Any, fit: Fit) -> Iterator[Notice]:
        parameters, patterns = fit.spec.structure.n_parameters, self._patterns(fit.spec.members[0])
        if parameters > patterns - 1:
            message = (
                f"The model has {parameters} parameters, but the {patterns:.0f} patterns that rows can have identify "
                f"at most {patterns - 1:.0f}. Other parameters fit as well. Use fewer components, or more columns."
            )
            if not task.summary.labels:
                yield Notice(code="not_identified", message=message)
