"""A table's data and options, made ready for the one search that serves every model."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Booleans, Floats
from mixserve.core.compile.library import warm_up
from mixserve.core.data.block import UNKNOWN
from mixserve.core.data.partitions import Partition
from mixserve.core.data.shards import Shard, Shards, join
from mixserve.core.data.source import Source
from mixserve.core.data.summary import summary_of
from mixserve.core.data.support import EVERYWHERE
from mixserve.core.data.thinning import Sample
from mixserve.core.dirt import CLEAN
from mixserve.core.em.clock import Clock
from mixserve.core.errors import InputError
from mixserve.core.model.entries import DEFAULT_COUNTS, Components
from mixserve.core.model.entry import Entry
from mixserve.core.model.labels import with_room_for
from mixserve.core.model.spec import Facts, ModelSpec
from mixserve.core.options import FitOptions
from mixserve.core.results import Result, whole_if_so
from mixserve.core.search.data import Check, SearchData
from mixserve.core.search.fit import Fit
from mixserve.core.search.points import STRAY
from mixserve.core.search.task import FitTask
from mixserve.core.tables.kind import Kind
from mixserve.core.tables.models import TableModel, kind_of

_EXTRAS = ("standard_errors", "trace", "posteriors", "labels")
_WHAT = "columns of mixed kinds, covariates, exposure or trials"


def _check_rows(kind: Kind, entries: Sequence[Entry], part: Partition) -> None:
    kind.check_rows(entries, part.intake)


def _check_options(options: FitOptions, kind: Kind) -> None:
    if unsuited := [name for name in options.include if name not in _EXTRAS]:
        raise InputError(f"{unsuited[0]} is not for a model with {_WHAT}. Leave it out.", "/include")
    if options.resolution:
        raise InputError(f"A resolution is not for a model with {_WHAT}. Leave it out.", "/resolution")
    if options.covariance_type not in (None, "auto", kind.covariance_type):
        detail = f"covariance_type is not for a model with {_WHAT}. Leave it out."
        raise InputError(
            f'{detail} For lines of one variance, give their entry "shared": ["variance"].', "/covariance_type"
        )


class _Embedded(SearchData):
    """A sample of a table, whose points are not its cells."""

    def __init__(
        self, sample: Sample, kind: Kind, entries: Sequence[Entry], n: float, strays: Booleans, check: Check
    ) -> None:
        places = Shards([shard.like(kind.points(entries, shard.columns), shard.weights) for shard in sample.shards])
        whole = join(places)
        self.summary = seen = summary_of(whole.take(~strays))
        self.sample, self.size = sample, len(whole)
        self.evidence_n = sum(map(Shard.total_weight, sample.evidence)) if sample.noise else n
        self.lay_out(places, seen, kind.spreads(seen.spread), False, check)
        self.points.view("sides")[: self.size][strays] = STRAY


class TableTask(FitTask):
    def __init__(self, source: Source, components: Components, options: FitOptions, clock: Clock) -> None:
        self.source, self.clock, self.summary = source, clock, source.summary
        assert source.summary.design
        self.kind = kind = kind_of(source.summary.design)
        _check_options(options, kind)
        self.options, self.covariance_type = options, kind.covariance_type
        self.is_robust, self._screening, self.dirt, self.body = False, None, CLEAN, self.summary
        self.entries = self.asked = with_room_for(self.summary.labels, self.read(components))
        self._most = sum(entry.counts[-1] for entry in self.entries)
        source.map_parts(partial(_check_rows, kind, self.entries))
        kind.check_summary(self.entries, self.summary)
        with clock.stopped():  # a server that has just started may still be compiling
            warm_up()
        source.score_by([], [EVERYWHERE], 0.0, self._most == 1)
        self.search_data = embedded = self._embed()
        self.rival_work = policy.NOISY_RIVAL_WORK if embedded.sample.noise else policy.MOST_WORK
        points, largest = embedded.summary, max(self.summary.maximum)
        self.facts = Facts(points.scale, self.summary.n, 0.0, largest, means=points.mean, halts=clock.halts)
        self.shrink_towards(points.scale)

    def read(self, components: Components, pointer: str = "/components") -> list[Entry]:
        family = self.kind.family_for(self.summary)
        if components is None:
            counts = self.kind.default_counts(self.summary)
            most = max(counts[-1], min(max(self.summary.labels, default=0) + 1, DEFAULT_COUNTS[-1]))
            components = [{"family": family, "min_count": counts[0], "max_count": most}]
        elif not isinstance(components, Sequence):
            components = [{"family": family, "count": components}]
        return self.kind.read(components, self.summary, pointer)

    def _embed(self) -> _Embedded:
        """Samples the rows for the search. A robust fit gains its component for outliers here."""
        numbers = self._most * (self.kind.design.dimensions + 4)
        rows = min(max(policy.LEAST_SAMPLE, policy.TABLE_SAMPLE_PER_NUMBER * numbers), policy.MOST_TABLE_SAMPLE)
        sample, labels, strays = self.source.sample(rows, self._most == 1), self.summary.labels, None
        if self.options.robust and self.options.search == "global" and self._most > 1 and labels <= {UNKNOWN}:
            added, strays = self.kind.background(self.asked, self.summary, join(sample.shards).columns)
            self.entries = self.asked + added
        return self._laid_out(sample, strays)

    def _laid_out(self, sample: Sample, strays: Booleans | None = None) -> _Embedded:
        strays = np.zeros(sum(map(len, sample.shards)), bool) if strays is None else strays
        check = self._check_time(self.kind.design.dimensions)
        return _Embedded(sample, self.kind, self.entries, self.summary.n, strays, check)

    def read_back(self, model: Result) -> tuple[ModelSpec, Floats]:
        return TableModel.read(model | self.kind.model_fields(), self.kind.design).spec(
            self.source.control.cancellation
        )

    def amend(self, result: Result, fit: Fit) -> None:
        result |= self.kind.describe(self.summary) | {"dimensions": len(self.kind.design.names)}
        result["n_missing"] = whole_if_so(result["n_missing"])
        result["model"] |= self.kind.model_fields()
        result["warnings"] = [own for own in result["warnings"] if own["code"] != "components_added"]  # it shows cells
        result["warnings"] += self.kind.cautions(self, fit)
