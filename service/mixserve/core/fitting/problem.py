"""One request's data and options, made ready for any of its candidate models."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mixserve.core.errors import InputError
from mixserve.core.fitting.clock import Clock
from mixserve.core.fitting.ground import Ground
from mixserve.core.fitting.rare import with_rare_rows
from mixserve.core.fitting.search import FRESH, Search
from mixserve.core.lazy import lazy
from mixserve.core.models.blueprint import Blueprint
from mixserve.core.models.entries import Entry, expand, read_entries
from mixserve.core.observations.source import Source
from mixserve.core.observations.summary import check_spread
from mixserve.core.options import CovarianceType, FitOptions

Components = int | Sequence[Mapping[str, Any]] | None


class Problem:
    def __init__(self, source: Source, components: Components, options: FitOptions, clock: Clock) -> None:
        self.source, self.options, self.clock = source, options, clock
        self.summary = summary = source.summary
        self.entries = self.read(components)
        self._most = sum(entry.counts[-1] for entry in self.entries)
        if summary.dimensions > 1 and not all("covariance" in entry.fixed for entry in self.entries):
            check_spread(summary, options.covariance_type in ("full", "tied"))
        if options.covariance_type == "tied" and not any(entry.is_normal for entry in self.entries):
            raise InputError(
                '"tied" gives normal components one variance, and there are none. Leave it out.', "/covariance_type"
            )
        discrete = [entry.support for entry in self.entries if entry.family.discrete]
        continuous = [entry.support for entry in self.entries if not entry.family.discrete]
        source.score_by(discrete, continuous, options.resolution, self._most == 1)

    def read(self, components: Components, pointer: str = "/components") -> list[Entry]:
        summary = self.summary
        return read_entries(components, summary.dimensions, summary.minimum[0], summary.maximum[0], pointer)

    def blueprint(self, members: Sequence[Entry], covariance_type: CovarianceType) -> Blueprint:
        summary, resolution = self.summary, self.source.scoring.resolution
        return Blueprint(members, covariance_type, summary.scale, summary.n, resolution, summary.maximum[0])

    @lazy
    def ground(self) -> Ground:
        d, lone = self.summary.dimensions, self._most == 1
        rows = 2000 if lone and d == 1 else min(max(5000, 25 * self._most * (d + 4)), 50_000)
        sample = self.source.sample(rows, lone)
        ground = Ground(sample, self.summary, self.source.scoring)
        if lone or not sample.noise:
            return ground
        rough = self.blueprint([Entry(self.entries[0].family)] * min(self._most, 10), "diagonal" if d > 12 else "full")
        search = Search(ground, rough, replace(self.options, accelerate=True, max_iterations=15), self.clock)
        search.play([FRESH] * 2)
        if search.optima:
            sample = with_rare_rows(self.source, sample, rough, search.optima[0].theta)
        return Ground(sample, self.summary, self.source.scoring)

    @property
    def most_components(self) -> float:
        return self.ground.size if self.ground.sample.is_whole else math.inf

    def search(self, counts: Sequence[int], covariance_type: CovarianceType) -> Search:
        if max(sum(counts), 1) > self.most_components:
            detail = f"{sum(counts)} components need as many distinct values, but the data hold {self.ground.size}."
            raise InputError(f"{detail} Ask for fewer components.", "/components")
        return Search(
            self.ground, self.blueprint(expand(self.entries, counts), covariance_type), self.options, self.clock
        )
