"""A rival to the fourteen models: clusters that differ only along a few common factors (Montanari and Viroli, 2010).

With many correlated columns a covariance costs so many parameters that a criterion prefers to imitate it by a string of
round clusters, or to hide true clusters in one normal. Given the factors, the likelihood is that of the rows' scores,
times a constant. So the clusters are chosen on those few columns, as on any table.
"""

from dataclasses import replace

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats, Integers
from mixserve.core.data import Data
from mixserve.core.data.thinning import Sample
from mixserve.core.em.passes import classified
from mixserve.core.model.entries import normals
from mixserve.core.model.spec import ModelSpec
from mixserve.core.results import criteria
from mixserve.core.search.clusters import Clusters
from mixserve.core.search.contender import Contender, Shape
from mixserve.core.search.covariances import contains, shrinkage_for
from mixserve.core.search.factors import Factors, factors_of
from mixserve.core.search.finishing import run
from mixserve.core.search.fit import Fit
from mixserve.core.search.inner import InnerTask
from mixserve.core.search.regularization import is_shrunk
from mixserve.core.search.task import FitTask


def _labels(task: FitTask, fit: Fit) -> Integers:
    labels = [classified(fit.spec, fit.theta, shard)[1] for shard in task.search_data.sample.shards]
    task.clock.check()
    return np.concatenate(labels)


def _weights(sample: Sample) -> Floats:
    return np.concatenate([shard.all_weights() for shard in sample.shards])


class _ScoresTask(InnerTask):
    allowed_codes = ("EEE", "VEE", "EEV", "VEV", "EVV", "VVV")
    """The others would gain from axes that they do not pay for: the factors' own, or any common ones, since scores are
    uncorrelated along all."""


class Reduction:
    def __init__(self, task: FitTask, leader: Fit, factors: Factors, scores: Floats, weights: Floats) -> None:
        self._outer, self._leader, self._factors = task, leader, factors
        options = replace(task.options, covariance_type="auto", standardize=True)
        entry = normals(scores.shape[1], task.asked[0].counts)
        self.task = _ScoresTask(task, Data(scores, sample_weights=weights), [entry], options)
        """Whoever chooses its clusters passes them to `lift`."""
        self.rival: Contender | None = None

    def lift(self, winner: Contender) -> None:
        """To a model of the rows. Only its weights are fitted again, with those of any added components."""
        if not ((chosen := winner.fit) and winner.is_sound):
            return
        task, count = self._outer, chosen.spec.asked_count
        shape = Shape((count,), "tied" if count > 1 and contains("tied", chosen.spec.covariance_type) else "full")
        rival, clusters = Contender(shape, task.search(*shape)), self._factors.lifted(Clusters.of(chosen, count))
        task.keep(rival.search)
        spec, added = rival.search.spec, self._leader.spec.decode(self._leader.theta)[self._leader.spec.asked_count :]
        held = [{"mean": m.tolist(), "covariance": c.tolist()} for _, m, c in zip(*clusters, strict=True)]
        members = [replace(spec.members[0], values=own, fixed=frozenset(own)) for own in held]
        # Few rows cost what they do in a model without correlations.
        shrinkage = shrinkage_for(task.facts, task.facts.covariance, False)._replace(rows=0.0, is_dense=True)
        fixed = ModelSpec([*members, *spec.members[count:]], "full", replace(task.facts, shrinkage=shrinkage))
        weights = clusters.weights * (1 - sum(own["weight"] for own in added))
        start = [{"weight": weight, **own} for weight, own in zip(weights, held, strict=True)]
        fit = run(task, fixed, fixed.encode(start + added))
        used = self._factors.n_parameters + chosen.n_parameters + len(added)
        rival.hold(replace(fit, spec=spec, spared=spec.structure.n_parameters - used), task.options.criterion)
        self.rival = rival

    def overruling(self, winner: Contender) -> Contender | None:
        """The lifted model, if it is clearly better, and has other clusters or a higher likelihood too.

        Where rows are few, a likelihood promises nothing for new rows, so AIC stands in for it.
        """
        rival, sample = self.rival, self._outer.search_data.sample
        if not (rival and rival.fit and winner.fit and rival.score < (False, winner.score[1] - policy.CONTENDING)):
            return None
        if rival.shape.counts != winner.shape.counts or rival.fit.log_likelihood > winner.fit.log_likelihood:
            return rival
        if is_shrunk(winner.fit) and rival.fit.criteria["aic"] < winner.fit.criteria["aic"]:
            return rival
        count = len(rival.fit.spec.members)
        pairs = _labels(self._outer, rival.fit).clip(0) * count + _labels(self._outer, winner.fit).clip(0)
        table = np.bincount(pairs, _weights(sample), count * count).reshape(count, count)
        return rival if table.max(axis=0).sum() < policy.SAME_CLUSTERS * table.sum() else None


def _gain_of_labels(scores: Floats, weights: Floats, labels: Integers) -> float:
    """Over one normal, for each row: that of clusters with one covariance, if every row kept to its own."""
    shares = (labels == np.unique(labels)[:, None]) * (weights / weights.sum())
    masses, total = shares.sum(axis=1), scores.T * shares.sum(axis=0) @ scores
    between = (sums := shares @ scores).T / masses @ sums
    return float((np.linalg.slogdet(total)[1] - np.linalg.slogdet(total - between)[1]) / 2 + masses @ np.log(masses))


def _may_reduce(task: FitTask) -> bool:
    entry, *others = task.asked
    is_plain = not (others or entry.values or entry.shared or task.summary.labels)
    is_normal = entry.family is normals(task.summary.dimensions, entry.counts).family
    return (
        task.is_outermost
        and task.shrinks
        and is_plain
        and is_normal
        and task.summary.dimensions <= policy.MOST_FACTORED
    )


def reduction_of(task: FitTask, leader: Contender) -> Reduction | None:
    """If the rows have common factors, and on those the leader's own clusters, or one normal, would overtake it."""
    if not (_may_reduce(task) and (fit := leader.fit) and leader.is_sound):
        return None
    if fit.spec.sizes.is_dense and task.summary.dimensions < policy.MANY_COLUMNS:
        return None
    sample = task.search_data.sample
    labels = _labels(task, fit)
    is_kept = (labels >= 0) & (labels < fit.spec.asked_count)
    rows = np.hstack([shard.places() for shard in sample.shards]).T[is_kept]
    weights = _weights(sample)[is_kept]
    seen, n = weights / max(sample.noise, 1), float(weights.sum())
    if not (factors := factors_of(rows, seen, task.facts.blur, task.clock.check)):
        return None
    scores = factors.scores(rows)
    gain = max(n * _gain_of_labels(scores, weights, labels[is_kept]) - fit.label_fit, 0.0)
    rank = len(factors.variances)
    hope = criteria(factors.n_parameters + rank * (rank + 3) // 2, n, n * factors.mean_log_density + gain)
    is_exact = is_kept.all() and not task.summary.has_gaps
    if is_exact and hope[task.options.criterion] > leader.score[1] - policy.CONTENDING:
        return None
    return Reduction(task, fit, factors, scores, seen)
