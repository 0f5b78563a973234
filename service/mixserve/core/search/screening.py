"""Looks for heaps and outliers, in the data and then in what a fit leaves unexplained."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Booleans, Floats
from mixserve.core.data.block import ATOMS, INTERVALS, POINTS, UNKNOWN, WINDOWS
from mixserve.core.data.partitions import Partition
from mixserve.core.data.scoring import Scoring
from mixserve.core.data.shards import Shard, collapse, join
from mixserve.core.data.source import Source
from mixserve.core.data.summary import Summary, summary_of
from mixserve.core.data.thinning import Sample
from mixserve.core.dirt import Dirt, Island
from mixserve.core.dirt.columns import blur_of, steps_of
from mixserve.core.dirt.heaps import Heap, heaps_of_rows, heaps_on_line, likely_heaps, surroundings
from mixserve.core.dirt.tails import find_body, in_long_tails, may_stick_out, most_outliers, tail_end
from mixserve.core.em.passes import log_densities
from mixserve.core.lazy import lazy
from mixserve.core.model.entries import normals
from mixserve.core.model.spec import Facts, ModelSpec
from mixserve.core.search.clusters import Clusters
from mixserve.core.search.contender import chance_gain
from mixserve.core.search.fit import Fit
from mixserve.core.search.rare import with_rare_rows
from mixserve.core.search.search import Search


def _as_points(shard: Shard) -> Shard:
    """All that were censored at one limit count as one: they say only that there is something beyond it."""
    if shard.kind == POINTS:
        return shard
    return Shard(POINTS, shard.places(), np.minimum(shard.all_weights(), 1) if shard.is_unbounded else shard.weights)


@dataclass
class Places:
    """Where a sample's observations lie, as one shard of points."""

    rows: Shard

    @classmethod
    def of(cls, shards: Sequence[Shard]) -> "Places":
        return cls(join([_as_points(shard) for shard in shards if shard.kind != WINDOWS]))

    @lazy
    def ordered(self) -> Floats:
        return np.sort(self.rows.columns, axis=1)

    def quantiles(self, *shares: float) -> Floats:
        """A row for each share, with the nearest value of each column."""
        last = np.count_nonzero(self.ordered == self.ordered, axis=1) - 1
        return np.take_along_axis(self.ordered.T, np.rint(np.outer(shares, last)).astype(np.int64), axis=0)

    def without(self, unwanted: Booleans) -> "Places":
        return Places(self.rows.take(~unwanted)) if unwanted.any() and not unwanted.all() else self

    def off_heaps(self, heaps: Sequence[Heap]) -> "Places":
        on_heaps = [(self.rows.columns == np.array(heap)[:, None]).all(axis=0) for heap in heaps]
        return self.without(np.logical_or.reduce(on_heaps)) if heaps else self


def _likely_heaps(scoring: Scoring, part: Partition) -> Shard:
    return likely_heaps(part.tidy(scoring, True)[0][0])


def _surroundings(scoring: Scoring, values: Floats, part: Partition) -> Shard:
    return surroundings(part.tidy(scoring, True)[0][0], values)


def _heaps_on_line(source: Source) -> list[Heap]:
    """A heap may be spread thinly over many parts, so they name their suspects, and all are asked about each."""
    is_weighted = source.summary.is_weighted
    if source.inline:
        return heaps_on_line(source.inline.tidy(source.scoring, True)[0][0], is_weighted)
    named = collapse(join(source.map_parts(partial(_likely_heaps, source.scoring))))
    counts = named.all_weights()
    heaviest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts > 1), policy.MOST_HEAPS**2)]
    if not len(suspects := named.columns[0, heaviest]):
        return []
    points = collapse(join(source.map_parts(partial(_surroundings, source.scoring, suspects))))
    return [heap for heap in heaps_on_line(points, is_weighted) if heap[0] in suspects]


def _with_far_rows(source: Source, sample: Sample) -> Sample:
    """A random sample misses a lone outlier, so look among all the rows if the data's ends suggest one."""
    share, summary = policy.OUTLIER_SHARE, source.summary
    low, lower, centre, upper, high = Places.of(sample.shards).quantiles(
        share, 4 * share, 0.5, 1 - 4 * share, 1 - share
    )
    tops, inner, deeper = np.r_[summary.maximum, np.negative(summary.minimum)], np.r_[high, -low], np.r_[upper, -lower]
    if not may_stick_out(tops, inner, deeper, most_outliers(summary.n)).any():
        return sample
    rough = ModelSpec([normals(len(centre), range(1, 2))], "diagonal", Facts(summary.scale))
    variances = np.where(high > low, (high - low) ** 2, summary.scale.diagonal())
    theta = rough.encode([{"weight": 1.0, "mean": np.nan_to_num(centre), "covariance": np.diag(variances)}])
    return with_rare_rows(source, sample, rough, theta)


class Screening:
    def __init__(self, source: Source, sample_rows: int) -> None:
        """The source is scored as if every value had a density."""
        self._summary, is_line = source.summary, source.summary.dimensions == 1
        heaps = _heaps_on_line(source) if is_line else []
        sample = source.sample(sample_rows, False)
        sample = _with_far_rows(source, sample) if sample.noise else sample
        places, first, is_weighted = Places.of(sample.shards), sample.evidence[0], self._summary.is_weighted
        if is_line and not source.inline and sample.is_whole and first.kind == POINTS:
            heaps = heaps_on_line(first, is_weighted)
        elif not is_line and first.kind == POINTS and first.weights is not None:
            low, high = places.quantiles(0.1, 0.9)
            scale = np.where(high > low, high - low, self._summary.spread)
            heaps = heaps_of_rows(first, steps_of(places.ordered), scale, is_weighted)
        found = tuple(sorted(heaps))
        self._places = places = places.off_heaps(found)
        body = find_body(places.rows.columns, places.rows.weights, places.ordered)
        self.dirt = Dirt(found, body is not None, body)
        self._shards = sample.shards

    @property
    def exact_ends(self) -> list[float]:
        """On a line: the least and the greatest of the exact values."""
        first = self._shards[0]
        return first.columns[0, [0, -1]].tolist() if first.kind == POINTS and first.is_line else []

    def background_ends(self) -> dict[str, list[float]]:
        """The data's range; and as much again where censoring says that some lie beyond it."""
        if not self._summary.has_intervals:
            return self._summary.ends
        (low,), (high,) = self._summary.minimum, self._summary.maximum
        intervals = [own.columns for own in self._shards if own.kind == INTERVALS]
        below, above = any((own[1] <= low).any() for own in intervals), any((own[0] >= high).any() for own in intervals)
        return {"minimum": [low - below * (high - low)], "maximum": [high + above * (high - low)]}

    def rest(self, dirt: Dirt, shrinks: bool) -> tuple[Summary, Floats | None]:
        """The summary of what is neither heap nor outlier, and the blur that its columns need."""
        places = self._places.without(dirt.body.is_beyond(self._places.rows.columns)) if dirt.body else self._places
        summary = (
            replace(summary_of(places.rows), columns=self._summary.columns)
            if dirt.heaps or dirt.body
            else self._summary
        )
        if summary.dimensions == 1:
            return summary, None
        return summary, blur_of(places.rows.columns, places.rows.weights, places.ordered, summary, shrinks)


def needs_background(fit: Fit, search: Search, most: float) -> bool:
    """Whether the fit's last component takes some of the observations, at most that share, and gains enough on each."""
    mass, n = fit.spec.facts.n * math.exp(fit.theta[last := len(fit.spec.members) - 1]), fit.spec.facts.n
    is_minor = policy.HALF_OBSERVATION < mass < max(most * n, 2 * policy.FEW_OUTLIERS)
    return is_minor and search.diagnose(fit.theta).view("losses")[last] > policy.OUTLIER_GAIN * mass


def has_component_on(fit: Fit, islands: Sequence[Island]) -> bool:
    means = Clusters.of(fit, fit.spec.asked_count).means.T
    return fit.is_sound and any(island.holds(means).any() for island in islands)


def has_component_to_spare(fit: Fit, plain: Fit, dirt: Dirt, sample: Sample) -> bool:
    """Whether the plain fit, without a background, gives the islands one that the other rows hardly miss.

    A criterion would leave a small cluster to the background, just to save its parameters.
    """
    if not (dirt.body and has_component_on(plain, dirt.body.islands)):
        return plain.rank > (True, fit.log_likelihood)
    loss = 0.0
    for shard in [shard for shard in sample.shards if shard.kind != WINDOWS]:
        weights = shard.all_weights() * ~dirt.body.is_on_island(shard.places())
        own, other = (log_densities(each.spec, each.theta, shard) for each in (fit, plain))
        loss += float(weights @ (own - other))
    freed = max(fit.n_parameters - plain.n_parameters, 0) + plain.n_parameters / plain.spec.asked_count
    return loss < chance_gain(freed, fit.spec.facts.n) * max(sample.noise, 1)


def has_scattered_component(fit: Fit, summary: Summary) -> bool:
    """Whether a minor one fills the data's range in every column, and dwarfs the usual one.

    Outliers that are too many to stand out from one another get such a component.
    """
    count = fit.spec.asked_count
    has_minor = min(fit.theta[:count].tolist()) < math.log(policy.BACKGROUND_SHARE)
    if not (has_minor and all(own.family.covariance for own in fit.spec.members[:count])):
        return False
    clusters, ranges = Clusters.of(fit, count), np.subtract(summary.maximum, summary.minimum)
    widest = int((sizes := np.log(clusters.variances + 1e-300).mean(axis=1)).argmax())
    is_dwarfing = np.average(sizes, weights=clusters.weights) < sizes[widest] - 2 * math.log(policy.DWARFING)
    is_filling = (clusters.variances[widest] > ranges**2 / policy.FILLING).all()
    return bool(is_dwarfing and is_filling and clusters.weights[widest] < policy.BACKGROUND_SHARE)


def leaves_outliers(fit: Fit, sample: Sample) -> bool:
    """Whether some observations are far less likely than the rest, as one between two clusters is."""
    are_densities = not any(own.kind & INTERVALS or own.label != UNKNOWN for own in sample.shards)
    if are_densities and fit.density_range < policy.OUTLIER_GAIN:
        return False
    shards = [own for own in sample.shards if own.kind != WINDOWS and not own.kind & ATOMS]
    shards = [own for own in shards if own.kind != INTERVALS or np.isfinite(own.columns[2]).all()]
    if not shards:
        return False
    logs = np.concatenate(
        [
            log_densities(fit.spec, fit.theta, own) - (np.log(own.columns[2]) if own.kind == INTERVALS else 0)
            for own in shards
        ]
    )
    if not float(logs.max()) - float(logs.min()) >= policy.OUTLIER_GAIN:  # all are -inf once the alarm has rung
        return False
    order, weights = logs.argsort(kind="stable"), np.concatenate([own.all_weights() for own in shards])
    surprises = logs.max() - logs[order].clip(-1e100)  # their tail is exponential, if the model is right
    if (end := tail_end(surprises, weights[order], policy.RESIDUAL_ALARM, policy.RESIDUAL_TAIL)) == np.inf:
        return False
    is_excused = in_long_tails(np.hstack([own.places() for own in shards]), weights)[order[surprises > end]]
    return bool(is_excused.mean() < 0.5)
