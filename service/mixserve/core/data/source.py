"""All the data of one fit, in memory or in partitions: their summary, their scoring rule, passes, and a sample."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mixserve.core.control import Control
from mixserve.core.data.block import INTERVALS, WINDOWS
from mixserve.core.data.partitions import Partition, Partitions, Result
from mixserve.core.data.resolution import detect_step
from mixserve.core.data.scoring import Scoring, sticks_out
from mixserve.core.data.shards import Shard, Shards, collapse, join
from mixserve.core.data.summary import Summary, check_observed, merge
from mixserve.core.data.support import Support
from mixserve.core.data.thinning import MOST_IN_LINE, Sample, draw_rows, merge_alike, thin_line
from mixserve.core.errors import InputError

_MOST_SHARDS = 64
_SHARD_NUMBERS = 1 << 17
"""Numbers in a shard: enough to hide the cost of its sums, few enough to share out evenly."""
_TASK_NUMBERS = 1 << 21
"""Numbers that a thread reads between looks at the cancellation."""


def _off_atoms(scoring: Scoring, in_order: bool, most: int, part: Partition) -> tuple[Shard, float]:
    """A fair sample of the values whose step is sought, and the weight left out for having no density."""
    rest = points = part.tidy(scoring, in_order)[0][0]
    if not scoring.discrete:
        rest = points.take(scoring.has_density(points.columns[0]))
    without_density = 0.0 if rest is points else points.total_weight() - rest.total_weight()
    if len(rest) > most:
        each = rest.total_weight() / most
        drawn = draw_rows(rest, each, np.random.default_rng(0))
        rest = replace(drawn, weights=drawn.all_weights() * each)
    return rest, without_density


def _rescaled(factor: float, task: Callable[[Partition], Result], part: Partition) -> Result:
    return task(part.rescaled(factor))


def _sticks_out(resolution: float, closed: bool, part: Partition) -> bool:
    return sticks_out(part.intake, resolution, closed)


def _on_shards(
    task: Callable[[Shards], Sequence[Result]], scoring: Scoring, in_order: bool, part: Partition
) -> Sequence[Result]:
    shards = part.shards(scoring, in_order)
    return task(shards) if shards else []


def _thin(scoring: Scoring, part: Partition) -> tuple[list[Shard], bool]:
    shards = part.shards(scoring, True)
    is_whole = all(shard.size <= MOST_IN_LINE for shard in shards)
    thinned = shards if is_whole else [thin_line(shard) for shard in shards]
    if part.name is not None:  # later passes over a data set do without the sorted copy
        part.forget()
    return thinned, is_whole


def _draw(
    scoring: Scoring, in_order: bool, each: float, most: float, part: Partition
) -> tuple[list[tuple[Shard, float]], bool]:
    """Each shard's sample, with what one unit of its weight stands for; and whether all are whole."""
    shards, drawn = part.shards(scoring, in_order), []
    if all(len(shard) <= most for shard in shards):
        return [(shard, 1.0) for shard in shards], True
    rng = np.random.default_rng(part.index)
    for shard in shards:
        sample = shard if len(shard) <= most else draw_rows(shard, each, rng, with_ends=shard.is_line)
        drawn.append((sample, shard.total_weight() / sample.total_weight()))
    return drawn, False


class Source:
    def __init__(self, data: Partition | Partitions, control: Control) -> None:
        self.control = control
        self._parts = data
        self.inline = data if isinstance(data, Partition) else None
        """The data, if they came with the request."""
        self.weight_factor = 1.0
        """By which sample weights that are proportions were scaled up."""
        summaries = self.map_parts(Partition.summary)
        self._part_count = len(summaries)
        self.summary = merge(summaries)
        check_observed(self.summary)
        if (squares := self.summary.squared_weights) and squares < self.summary.n * (1 - 1e-9):
            self.weight_factor = self.summary.n / squares
            self.summary = merge(self.map_parts(Partition.summary))
            self.inline = self.inline and self.inline.rescaled(self.weight_factor)
        self._samples: dict[tuple[Scoring, int, bool], Sample] = {}
        self.scoring = Scoring((), ())
        self.weight_without_density = 0.0
        self._in_order = False
        self._shards: list[Shards] = []

    def map_parts(self, task: Callable[[Partition], Result]) -> list[Result]:
        self.control.check()
        task = task if self.weight_factor == 1 else partial(_rescaled, self.weight_factor, task)
        return [task(self._parts)] if isinstance(self._parts, Partition) else self._parts.map(task)

    def score_by(
        self,
        discrete: Sequence[Support],
        continuous: Sequence[Support],
        resolution: float | None,
        lone: bool,
        closed: bool | None = None,
        body: Summary | None = None,
    ) -> None:
        """Settle the likelihood's rule. A lone component needs no search, and so no sorted data.

        `body` is the summary of the data without their outliers, beside whose range any step would seem too fine.
        """
        summary, self._in_order = self.summary, not lone and self.inline is not None
        self._shards, self.weight_without_density = [], 0.0
        self.scoring = Scoring(tuple(dict.fromkeys(discrete)), tuple(dict.fromkeys(continuous)), closed=closed)
        if resolution and summary.dimensions > 1:
            raise InputError("A resolution is for one dimension. Leave it out, or fit one column.", "/resolution")
        if resolution is not None and not 0 <= resolution <= 1e100:
            raise InputError("The resolution must be from 0 to 1e100.", "/resolution")
        step = self._detect(body or summary) if resolution is None else float(resolution)
        if step:
            cut_first = summary.is_truncated and any(self.map_parts(partial(_sticks_out, step, bool(closed))))
            self.scoring = self.scoring._replace(resolution=step, cut_before_rounding=cut_first)

    def unscored(self) -> "Source":
        """The same data, for a fit that will settle a rule of its own."""
        other = copy.copy(self)
        other.scoring, other._shards, other._samples = Scoring((), ()), [], {}
        return other

    def with_atoms(self, discrete: tuple[Support, ...]) -> "Source":
        """The same data, as a model with only those discrete components scores them."""
        if discrete == self.scoring.discrete:
            return self
        other = copy.copy(self)
        other.scoring, other._shards = self.scoring._replace(discrete=discrete), []
        return other

    def _detect(self, body: Summary) -> float:
        summary, scoring = self.summary, self.scoring
        if summary.dimensions > 1 or (summary.has_intervals and scoring.discrete) or not scoring.continuous:
            return 0.0
        lowest, highest = summary.minimum[0], summary.maximum[0]
        if not scoring.discrete and scoring.covers(lowest, highest):
            return 0.0
        most = max(20_000 // self._part_count, 200)
        samples, left_out = zip(*self.map_parts(partial(_off_atoms, scoring, self._in_order, most)), strict=True)
        rest = collapse(join(samples)) if len(samples) > 1 else samples[0]
        self.weight_without_density = sum(left_out)
        if not scoring.discrete and not (any(left_out) and len(rest)):
            return 0.0
        if not len(rest):
            return 1.0
        beside_counts = any(support.whole for support in scoring.discrete)
        return detect_step(rest.columns[0], rest.all_weights(), body.maximum[0] - body.minimum[0], beside_counts)

    def _cut_shards(self, part: Partition) -> list[Shards]:
        """The borders of shards depend on the data alone. Each thread is dealt several, to make few calls."""
        cut, numbers = [], 0.0
        for shard in part.shards(self.scoring, self._in_order):
            own = len(shard) * (16 if shard.kind in (INTERVALS, WINDOWS) else len(shard.columns))
            count = min(-(-own // _SHARD_NUMBERS), _MOST_SHARDS)
            rows, numbers = -(-len(shard) // (64 * (count + count % 2 * (count > 1)))) * 64, numbers + own
            cut += [shard.part(first, first + rows) for first in range(0, len(shard), rows)]
        threads = self.control.workers.threads
        tasks = min(len(cut), threads * -int(-numbers // (threads * _TASK_NUMBERS)))
        return [Shards(cut[first::tasks]) for first in range(tasks)]

    @property
    def inline_shards(self) -> Shards:
        """None of a data set's."""
        return self.inline.shards(self.scoring, self._in_order) if self.inline else Shards()

    def map(self, task: Callable[[Shards], Sequence[Result]]) -> list[Result]:
        """The task gives a result for each shard that it gets. They come back in the order of the shards."""
        if self.inline is None:
            results = self.map_parts(partial(_on_shards, task, self.scoring, self._in_order))
            return [result for found in results for result in found]
        self._shards = self._shards or self._cut_shards(self.inline)

        def guarded(shards: Shards) -> Sequence[Result]:
            self.control.check()
            return task(shards)

        dealt = self.control.workers.map(guarded, self._shards)
        return [found[turn] for turn in range(len(dealt[0])) for found in dealt if turn < len(found)]

    def sample(self, rows: int, lone: bool) -> Sample:
        """All the data if they are few. Else a thinned line, or about `rows` random rows."""
        key = self.scoring, rows, lone
        return self._samples.get(key) or self._samples.setdefault(key, self._take_sample(rows, lone))

    def _take_sample(self, rows: int, lone: bool) -> Sample:
        if self.summary.dimensions == 1 and not lone:
            thinned, whole = zip(*self.map_parts(partial(_thin, self.scoring)), strict=True)
            shards = thinned[0]
            if len(thinned) > 1:
                merged = merge_alike([shard for group in thinned for shard in group])
                shards = [thin_line(shard) for shard in merged]
                whole = (*whole, all(len(shard) <= MOST_IN_LINE for shard in merged))
            return Sample.seen(shards, all(whole))
        draw = partial(_draw, self.scoring, self._in_order, self.summary.n / rows, 2 * rows / self._part_count)
        by_part, whole = zip(*self.map_parts(draw), strict=True)
        drawn = [item for found in by_part for item in found]
        if not all(whole):
            return weighted_sample(drawn)
        shards = [shard for shard, _ in drawn]
        return Sample.seen(shards if self._part_count == 1 else merge_alike(shards), True)


def weighted_sample(drawn: Sequence[tuple[Shard, float]]) -> Sample:
    """From shards of evidence, each with what one unit of its weight stands for."""
    scaled = [replace(shard, weights=shard.all_weights() * each) for shard, each in drawn]
    noise = max(each for _, each in drawn)
    return Sample(Shards(merge_alike(scaled)), False, Shards(merge_alike([shard for shard, _ in drawn])), noise)
