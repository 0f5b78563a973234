"""One request's data and options, made ready for any of its candidate models."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.data.block import UNKNOWN
from mixserve.core.data.source import Source
from mixserve.core.data.summary import check_spread
from mixserve.core.data.support import EVERYWHERE
from mixserve.core.data.thinning import Sample
from mixserve.core.dirt import CLEAN, Dirt, Island
from mixserve.core.em.clock import Clock
from mixserve.core.errors import InputError
from mixserve.core.lazy import lazy
from mixserve.core.model.entries import Components, added_entries, expand, is_closed, normals, read_entries, read_model
from mixserve.core.model.entry import Entry
from mixserve.core.model.labels import tied_to, with_room_for
from mixserve.core.model.spec import Facts, ModelSpec, spec_of_model
from mixserve.core.options import CovarianceType, FitOptions, code_of
from mixserve.core.results import Result
from mixserve.core.search.covariances import CODES, UNCORRELATED, covariance_type_for, is_open, shrinkage_for
from mixserve.core.search.data import Check, SearchData
from mixserve.core.search.fit import Fit
from mixserve.core.search.rare import with_rare_rows
from mixserve.core.search.screening import Screening
from mixserve.core.search.search import FRESH, Search


class FitTask:
    rival_work = policy.MOST_WORK
    """What the full search of a candidate may spend while another leads."""
    is_outermost = True

    def __init__(self, source: Source, components: Components, options: FitOptions, clock: Clock) -> None:
        self.source, self.options, self.clock = source, options, clock
        self.summary = summary = source.summary
        self.asked = asked = with_room_for(summary.labels, self.read(components))
        self._most, d = sum([entry.counts[-1] for entry in asked]), summary.dimensions
        self.covariance_type = kind = covariance_type_for(asked, options, summary)
        numbers = 4 + (d if kind == "auto" or code_of(kind)[2] != "I" else min(d, policy.UNCORRELATED_DIMENSIONS))
        wanted = policy.SAMPLE_PER_NUMBER * self._most * numbers
        self._sample_rows = min(max(policy.LEAST_SAMPLE, wanted), policy.MOST_SAMPLE)
        self._screening, self._closed = None, is_closed(asked, options.closed) if summary.is_truncated else None
        self.is_robust = (
            options.robust
            and options.search == "global"
            and sum([own.counts[-1] for own in asked if own.may_be_robust]) > 1
        )
        if self.is_robust:
            source.score_by(
                [entry.support for entry in asked if entry.family.discrete], [EVERYWHERE], 0.0, False, self._closed
            )
            self._check_time(d)
            self._screening = Screening(source, self._sample_rows)
        self.allow_for(self._screening.dirt if self._screening else CLEAN)

    @property
    def standardize(self) -> bool:
        return self.covariance_type == "auto" if self.options.standardize is None else self.options.standardize

    @property
    def scant_islands(self) -> list[Island]:
        """The far groups that have too few rows for a full covariance, if that is only the default."""
        dirt = self._screening.dirt if self._screening else CLEAN
        if not (dirt.body and self.covariance_type == "full" and is_open(self.asked, self.options, self.summary)):
            return []
        d = self.summary.dimensions
        fewest = max(policy.SCANT_ROWS * d - policy.SCANT_ALLOWANCE, d + 1 + policy.SPAN_MARGIN)
        return [island for island in dirt.body.islands if island.size < fewest]

    def _check_time(self, dimensions: int) -> Check:
        """Between the steps that make wide data ready, each of which takes as long as a pass. Returns the check."""
        if dimensions <= policy.WIDE:
            return None
        (check := self.clock.check_grace if self.source.inline else self.clock.control.check)()
        return check

    @property
    def may_add_background(self) -> bool:
        """Not if the caller's own components, or fixed weights, leave it nothing to take."""
        has_own = any(entry.from_data and entry.counts[0] for entry in self.asked)
        return self._may_add and not has_own

    @property
    def allowed_codes(self) -> Sequence[CovarianceType]:
        """Correlations need a covariance that has a maximum, if need be by a blur, and says something of new rows."""
        body = self.body
        has_rows = body.n > max(policy.ROWS_PER_COLUMN * body.dimensions * self.shrinks, body.dimensions + 1)
        return CODES if has_rows and (self.is_robust or not body.dependent_columns) else UNCORRELATED

    @property
    def _may_add(self) -> bool:
        has_unlabelled = not self.summary.labels or UNKNOWN in self.summary.labels
        return bool(self._screening) and has_unlabelled and not all("weight" in entry.fixed for entry in self.asked)

    def allow_for(self, dirt: Dirt, covariance_type: CovarianceType | Literal["auto"] | None = None) -> None:
        """Add the components that it calls for, and settle the likelihood's rule."""
        summary, source, self.covariance_type = self.summary, self.source, covariance_type or self.covariance_type
        dirt = replace(dirt, heaps=()) if summary.labels - {UNKNOWN} else dirt  # a labelled row cannot join a heap
        self.body, blur = self._screening.rest(dirt, self.shrinks) if self._screening else (summary, None)
        """The summary of the data without their dirt."""
        self.dirt, self.entries = dirt, self.asked
        if self._screening and self._may_add and (dirt.heaps or dirt.has_outliers):
            has_background = dirt.has_outliers and self.may_add_background
            self.entries = self.asked + added_entries(dirt.heaps, has_background, self._screening.background_ends())
        if (
            not self._screening
            and summary.dimensions > 1
            and any(own.family.covariance not in {None, *own.fixed} for own in self.asked)
        ):
            check_spread(summary, self.covariance_type != "auto" and code_of(self.covariance_type)[2] != "I")
        discrete = [entry.support for entry in self.entries if entry.family.discrete]
        continuous = [entry.support for entry in self.entries if not entry.family.discrete]
        source.score_by(discrete, continuous, self.options.resolution, self._most == 1, self._closed, self.body)
        if edges := self._edges_without_density():
            self.allow_for(replace(dirt, heaps=tuple(sorted({*dirt.heaps, *edges}))))
            return
        self.facts = Facts(
            self.body.scale,
            summary.n,
            source.scoring.resolution,
            summary.maximum[0],
            self.standardize,
            blur,
            smallest=summary.minimum[0],
            halts=self.clock.halts,
        )
        self.shrink_towards(self.facts.covariance)
        vars(self).pop("search_data", None)

    def _edges_without_density(self) -> list[tuple[float]]:
        """Such as an exact 0 under gammas, which only a point mass can produce."""
        scoring = self.source.scoring
        if not (self._screening and self._may_add) or scoring.resolution or EVERYWHERE in scoring.continuous:
            return []
        edges = np.intersect1d(self._screening.exact_ends, [support[:2] for support in scoring.continuous])
        return [(edge,) for edge in edges[~scoring.has_density(edges) & ~scoring.on_atom(edges)].tolist()]

    def read(self, components: Components, pointer: str = "/components") -> list[Entry]:
        return read_entries(components, self.summary.ends, pointer)

    def read_back(self, model: Result) -> tuple[ModelSpec, Floats]:
        """A fitted model, as /evaluate takes it."""
        return spec_of_model(read_model(model), self.source.control.cancellation)

    def amend(self, result: Result, fit: Fit) -> None:
        """Add to a result what only this kind of task knows."""

    @property
    def shrinks(self) -> bool:
        is_chosen = self.covariance_type == "auto" and self.summary.dimensions > 1
        return is_chosen and self.options.robust and self.options.search == "global"

    def shrink_towards(self, covariance: Floats) -> None:
        """For the models that are made from now on."""
        self._facts_by_form = [facts := self.facts] * 2
        for is_dense in (False, True) if self.shrinks else ():
            self._facts_by_form[is_dense] = replace(facts, shrinkage=shrinkage_for(facts, covariance, is_dense))

    def spec(self, members: Sequence[Entry], covariance_type: CovarianceType) -> ModelSpec:
        members = tied_to(self.summary.labels, members)
        return ModelSpec(members, covariance_type, self._facts_by_form[code_of(covariance_type)[2] != "I"])

    def _laid_out(self, sample: Sample) -> SearchData:
        check = self._check_time(self.summary.dimensions)
        body = self.dirt.body if len(self.entries) > len(self.asked) else None
        return SearchData(sample, self.body, self.source.scoring, self.summary.n, body, check)

    def _plain_sample(self) -> Sample:
        is_lone = self._most == 1
        is_short = is_lone and self.summary.dimensions == 1
        return self.source.sample(policy.LONE_SAMPLE if is_short else self._sample_rows, is_lone)

    @property
    def sample(self) -> Sample:
        """The search's, which for a single component need not be laid out."""
        return self.search_data.sample if self._most > 1 or "search_data" in vars(self) else self._plain_sample()

    @lazy
    def search_data(self) -> SearchData:
        d, is_lone, sample = self.summary.dimensions, self._most == 1, self._plain_sample()
        data = self._laid_out(sample)
        if is_lone or not sample.noise or self.summary.labels:
            return data
        members = [normals(d, range(1, 2))] * min(self._most, policy.ROUGH_COMPONENTS) + self.entries[len(self.asked) :]
        rough = self.spec(members, "diagonal" if d > policy.ROUGH_FULL_UP_TO else "full")
        search = Search(
            data, rough, replace(self.options, accelerate=True, max_iterations=policy.ROUGH_ITERATIONS), self.clock
        )
        if self.source.inline and policy.START_PASSES * rough.pass_cost(sample.shards) > policy.LONG_PASS:
            self.clock.use_grace()
        search.play([FRESH] * 2)
        if search.best:
            sample = with_rare_rows(self.source, sample, rough, search.best.theta)
        if body := self.dirt.body:
            sample = replace(
                sample, rare_clusters=[own for own in sample.rare_clusters if not body.is_stray(own.columns).any()]
            )
        return self._laid_out(sample)

    def _expect(self, spec: ModelSpec, sample: Sample) -> None:
        """Tell the clock of a model that is about to be run."""
        if shards := self.source.inline_shards:
            cost = spec.pass_cost(shards)
            self.clock.expect(cost, policy.START_PASSES * (cost if sample.is_whole else spec.pass_cost(sample.shards)))
        else:  # a pass over a data set takes a time that nobody knows
            self.clock.expect(0.0, policy.ALARMED_PASS)

    @lazy
    def _kept(self) -> dict[Search, int]:
        return {}

    def keep(self, search: Search) -> None:
        """Nobody knows beforehand how many candidates a choice will try, so each reserves its memory as it grows."""
        self._kept[search] = search.kept_bytes
        self.clock.control.reserve_more(sum(self._kept.values()))

    def larger_search(self, spec: ModelSpec) -> Search:
        return self.search_on(policy.LARGER_SAMPLE * self._sample_rows, spec)

    def search_on(self, rows: int, spec: ModelSpec) -> Search:
        return Search(self._laid_out(self.source.sample(rows, False)), spec, self.options, self.clock)

    @property
    def most_components(self) -> float:
        return self.search_data.size if self.search_data.sample.is_whole else math.inf

    def search(self, counts: Sequence[int], covariance_type: CovarianceType) -> Search:
        """`counts` are those of the entries that were asked for."""
        if max(sum(counts), 1) > self.most_components:
            detail = (
                f"{sum(counts)} components need as many distinct values, but the data hold {self.search_data.size}."
            )
            raise InputError(f"{detail} Ask for fewer components.", "/components")
        spec = self.spec(expand(self.asked, counts) + self.entries[len(self.asked) :], covariance_type)
        self._expect(spec, self.search_data.sample)
        return Search(self.search_data, spec, self.options, self.clock)
