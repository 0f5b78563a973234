"""The sample that a search runs on, laid out for the kernels."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mixserve.core.arrays import Booleans, Floats
from mixserve.core.compile.target import BLOCK
from mixserve.core.data.block import INTERVALS, POINTS, WINDOWS
from mixserve.core.data.scoring import Scoring
from mixserve.core.data.shards import Shard, Shards
from mixserve.core.data.summary import Summary
from mixserve.core.data.thinning import Sample
from mixserve.core.dirt import Body
from mixserve.core.search.points import EITHER, STRAY, TILED_FROM, Points, PointSizes

Check = Callable[[], None] | None
"""For wide data, which take seconds to lay out. It may end the work by raising."""
_ROWS_BETWEEN_CHECKS = 2048


def _principal_axes(summary: Summary) -> tuple[Floats, Floats]:
    """The variances and axes of the standardised data, largest first."""
    variances, axes = summary.correlation_axes
    return np.maximum(variances[::-1], 1e-12), axes[:, ::-1]


def _in_tiles(sample: Sample, summary: Summary) -> Sample:
    """Rows ordered so that each block is compact. A pass then skips the components that are far from a block."""
    rows = sample.shards[0]
    if rows.kind != POINTS or rows.is_line or len(rows) < TILED_FROM:
        return sample
    axes = _principal_axes(summary)[1][:, :2] / summary.spread[:, None]
    across, along = np.einsum("ij,in->jn", axes, rows.columns)
    strip = np.empty(len(rows), np.int64)
    strip[across.argsort(kind="stable")] = np.arange(len(rows)) // (BLOCK * round((len(rows) / BLOCK) ** 0.5))
    order = np.lexsort((along, strip))
    shards = Shards([rows.take(order), *sample.shards[1:]])
    evidence = (
        shards if sample.evidence is sample.shards else Shards([sample.evidence[0].take(order), *sample.evidence[1:]])
    )
    return replace(sample, shards=shards, evidence=evidence)


class SearchData:
    def __init__(
        self, sample: Sample, summary: Summary, scoring: Scoring, n: float, body: Body | None, check: Check = None
    ) -> None:
        """`summary` is that of the data's body, and n the weight of them all."""
        self._summary, self._scoring = summary, scoring
        self.sample = sample = _in_tiles(sample, summary)
        seen, d = [shard for shard in sample.shards if shard.kind != WINDOWS], summary.dimensions  # windows come last
        self.evidence_n = sum(map(Shard.total_weight, sample.evidence[: len(seen)])) if sample.noise else n
        self.size = sum([shard.size for shard in seen])
        self.lay_out(sample.shards, summary, summary.spread, summary.dimensions == 1, check)
        first = 0
        for shard in seen if scoring.discrete else ():
            sides = self.points.view("sides")[first : (first := first + shard.size)]
            if shard.kind == INTERVALS:
                sides[scoring._replace(continuous=()).meets(*shard.columns[:2])] = EITHER
        if body:
            self.points.view("sides")[body.is_stray(self.points.view("values").reshape(d, -1))] = STRAY

    def lay_out(self, places: Shards, summary: Summary, spread: Floats, is_sorted: bool, check: Check) -> None:
        """`places` are parallel to the sample's shards, and the summary is theirs."""
        sample, d, count = self.sample, summary.dimensions, sum([shard.kind != WINDOWS for shard in places])
        self.points = points = Points.allocate(PointSizes(-(-self.size // BLOCK) * BLOCK, d, count))
        points.is_sorted = is_sorted
        points.lay_out(places.views, sample.evidence.views, count, sample.noise > 0, summary.mean, spread)
        if not is_sorted:
            (variances, axes), standardized = _principal_axes(summary), points.view("standardized").reshape(d, -1)
            axes = axes * (spread / summary.spread)[:, None]
            turn, evened = (axes / np.sqrt(variances)).T, points.view("evened").reshape(d, -1)
            for first in range(0, evened.shape[1], _ROWS_BETWEEN_CHECKS):
                if check:
                    check()
                rows = slice(first, first + _ROWS_BETWEEN_CHECKS)
                np.matmul(turn, standardized[:, rows], out=evened[:, rows])

    def part(self, is_kept: Booleans) -> "SearchData":
        """Of rows in several dimensions."""
        whole = self.sample
        masks = np.split(is_kept, np.cumsum([len(shard) for shard in whole.shards])[:-1])
        shards, evidence = (
            Shards([shard.take(mask) for shard, mask in zip(own, masks, strict=True) if mask.any()])
            for own in (whole.shards, whole.evidence)
        )
        sample = Sample(shards, whole.is_whole, evidence, whole.noise)
        return SearchData(sample, self._summary, self._scoring, sum(map(Shard.total_weight, shards)), None)
