"""Repair of a fit of rows by local moves, which are all judged at once, each on the rows that it touches.

One run splits every component, and another merges pairs of neighbours. Where a split gains more than a merger loses,
both are made. Where every merger loses far more than any split gains, no move can help, and the search may stop.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats, Integers
from mixserve.core.data.block import UNKNOWN
from mixserve.core.em.passes import classified
from mixserve.core.em.runner import rules_for
from mixserve.core.model.spec import ModelSpec
from mixserve.core.options import DEFAULTS, code_of
from mixserve.core.search.clusters import Clusters, squared_distances
from mixserve.core.search.fit import Fit
from mixserve.core.search.optima import READY
from mixserve.core.search.search import FRESH, Plan, Search


def can_regroup(search: Search) -> bool:
    """A move is local only if components share nothing. Small problems can afford to try every move in full."""
    spec = search.spec
    if spec.dimensions == 1 or len(asked := spec.members[: spec.asked_count]) < 3 or not asked[0].family.covariance:
        return False
    is_free = all(own.family is asked[0].family and not own.values and not own.shared for own in asked)
    is_free = is_free and all(own.label == UNKNOWN for own in asked)  # a move changes the components' order
    is_costly = spec.pass_cost(search.data.sample.shards) > policy.REGROUPED_PASS
    return is_free and is_costly and "E" not in code_of(spec.covariance_type)


def _halves(clusters: Clusters) -> Clusters:
    """Each is parted along the axis in which it is widest, compared with the others. All first halves come first."""
    weights, means, spreads = clusters
    pooled = np.average(spreads, axis=0, weights=weights)
    if clusters.is_dense:
        factor = np.linalg.cholesky(pooled)
        inverse = np.linalg.inv(factor)
        variances, axes = np.linalg.eigh(inverse @ spreads @ inverse.T)
        shifts = policy.SPLIT_DISTANCE * np.sqrt(variances[:, -1:]) * axes[:, :, -1] @ factor.T
    else:
        is_widest = (spreads / pooled).argmax(axis=1)[:, None] == np.arange(len(pooled))
        shifts = policy.SPLIT_DISTANCE * np.sqrt(spreads) * is_widest
    within = spreads - clusters.squares(shifts)
    return Clusters(np.r_[weights, weights] / 2, np.r_[means - shifts, means + shifts], np.r_[within, within])


def _neighbours(clusters: Clusters) -> Integers:
    """Pairs, none with a component in common, in the order of what a merger would lose if no row changed sides."""
    count, scaled = len(clusters.weights), clusters.means / np.sqrt(clusters.variances.mean(axis=0))
    distances = squared_distances(scaled.T) + np.diag(np.full(count, np.inf))
    nearest = distances.argsort(axis=1, kind="stable")[:, : min(policy.NEIGHBOURS, count - 1)]
    pairs = np.unique(np.sort(np.c_[np.arange(count).repeat(nearest.shape[1]), nearest.ravel()]), axis=0)
    losses = clusters.merged(pairs).entropies - clusters.entropies[pairs].sum(axis=1)
    chosen, taken = [], set[int]()
    for pair in pairs[losses.argsort(kind="stable")].tolist():
        if taken.isdisjoint(pair):
            chosen.append(pair)
            taken.update(pair)
    return np.array(chosen)


def _tangled(clusters: Clusters) -> Integers:
    """The components that have another across their centre, and those others."""
    terms = clusters.log_terms()
    crosses = (terms > terms.diagonal() - policy.TANGLED) & ~np.eye(len(terms), dtype=bool)
    return np.flatnonzero(crosses.any(axis=0) | crosses.any(axis=1))


class _OutOfTime(Exception):
    """A survey is left unfinished."""


def _run(search: Search, plan: Plan, iterations: int) -> Fit:
    rules = rules_for(DEFAULTS, policy.FAST_CUTOFF, search.tolerance, iterations)
    if not (found := search.attempt([plan], rules)):
        raise _OutOfTime
    return found[0]


class Move(NamedTuple):
    pair: int
    """To merge."""
    split: int


class _Survey:
    """What each split of a fit would gain, and what each merger would lose."""

    def __init__(self, search: Search, fit: Fit) -> None:
        self._search, self._fit, self._noise = search, fit, max(search.record.noise, 1)
        self._count = count = fit.spec.asked_count
        self._parameters_each = fit.spec.structure.n_parameters / count
        self._weights = np.concatenate([shard.all_weights() for shard in search.data.sample.shards])
        self._log_density, self._labels = self._classified(fit)
        self._clusters = clusters = Clusters.of(fit, count)
        self.pairs = pairs = _neighbours(clusters)
        self._merged = merged = clusters.merged(pairs)
        half = merged._replace(weights=merged.weights / 2)  # twins stand for a merger, so the model keeps its size
        coarser = _run(search, half.joined(half).joined(clusters.without(pairs)).as_plan(fit, count), 0)
        self.losses = self._leads(self._log_density - self._classified(coarser)[0])[pairs].sum(axis=1)
        doubled = ModelSpec([*fit.spec.members[:count], *fit.spec.members], fit.spec.covariance_type, fit.spec.facts)
        finer = _run(search.of_another(doubled), _halves(clusters).as_plan(fit, count), policy.SPLIT_ITERATIONS)
        self._split = Clusters.of(finer, 2 * count)
        self.gains = self._leads(self._classified(finer)[0] - self._log_density)
        self._tangle = _tangled(clusters)
        self._crowded: list[int] = self.gains.argsort(kind="stable")[::-1].tolist()
        """The components, by what splitting them would gain."""

    def _classified(self, fit: Fit) -> tuple[Floats, Integers]:
        found = [classified(fit.spec, fit.theta, shard) for shard in self._search.data.sample.shards]
        return np.concatenate([own for own, _ in found]), np.concatenate([own for _, own in found]).clip(0)

    def _leads(self, log_ratios: Floats) -> Floats:
        """Of the better of two models, on the rows of each component.

        Density that one component's move lends another's rows cancels in all, but not for each. So each row counts for
        its log ratio less the first-order term, which has mean 0.
        """
        ratios = np.nan_to_num(log_ratios).clip(-policy.LARGEST_SETBACK, policy.SPIKE)
        leads = np.bincount(self._labels, self._weights * (ratios + np.expm1(-ratios)), len(self._fit.spec.members))
        return leads[: self._count].astype(float)

    @property
    def doubtful(self) -> int:
        """How many components might be better used elsewhere. A sample's noise adds alike to gains and losses."""
        numbers, noise = self._parameters_each, self._search.record.noise
        chance = max(min(self.gains.min(), noise * numbers) - policy.SETTLED_RATIO * noise * math.sqrt(numbers), 0.0)
        return 2 * int((self.losses - chance < policy.SETTLED_RATIO * (self.gains.max() - chance)).sum())

    @property
    def is_tangled(self) -> bool:
        """Whether some components cross one another, but not all."""
        return policy.LEAST_TANGLE <= len(self._tangle) < self._count

    @property
    def is_settled(self) -> bool:
        return not (self.doubtful or self.is_tangled)

    @property
    def is_explained(self) -> bool:
        """Whether no split gains more than chance would give."""
        by_chance = self._parameters_each + 2 * math.log(self._count)
        return bool(self.gains.max() < policy.CHANCE_MARGIN * self._noise * by_chance)

    def _paying_moves(self) -> list[Move]:
        """None shares a component with another."""
        moves, taken = [], set[int]()
        least = policy.REGROUPING_GAIN * self._noise
        for pair in self.losses.argsort(kind="stable").tolist():
            ours = set(self.pairs[pair].tolist())
            k = next((k for k in self._crowded if k not in taken | ours), None)
            if k is not None and taken.isdisjoint(ours) and self.gains[k] > self.losses[pair] + least:
                moves.append(Move(pair, k))
                taken |= {k, *ours}
        return moves

    def _plan(self, moves: list[Move]) -> Plan:
        pairs, split = np.array(moves).T
        kept = self._clusters.without(np.r_[self.pairs[pairs].ravel(), split])
        halves = self._split.take(np.r_[split, split + self._count])
        return kept.joined(self._merged.take(pairs)).joined(halves).as_plan(self._fit, self._count)

    def _untangled(self) -> list[Plan]:
        """The tangled components start afresh, on their own rows alone."""
        tangle, fit = self._tangle, self._fit
        is_theirs = np.isin(self._labels, tangle)
        if not self.is_tangled or is_theirs.sum() <= len(tangle):
            return []
        facts = replace(fit.spec.facts, n=float(self._weights[is_theirs].sum()))
        spec = ModelSpec(fit.spec.members[: len(tangle)], fit.spec.covariance_type, facts)
        local = self._search.of_another(spec, policy.BRIEF_ITERATIONS, self._search.data.part(is_theirs))
        local.play([FRESH] * policy.TANGLE_STARTS)
        _improve(local)
        if not local.best:
            return []
        found = Clusters.of(local.best, len(tangle))
        found = found._replace(weights=found.weights * self._clusters.weights[tangle].sum())
        return [self._clusters.without(tangle).joined(found).as_plan(fit, self._count)]

    def rounds(self, untangles: bool) -> Iterator[list[Plan]]:
        """All the moves that pay, at once. Then the cheapest merger with each of the best few splits."""
        if moves := self._paying_moves():
            yield [self._plan(moves)]
            pair, crowded = moves[0].pair, self._crowded[: policy.SINGLE_MOVES]
            singles = [
                Move(pair, k) for k in crowded if self.gains[k] > self.losses[pair] and k not in self.pairs[pair]
            ]
            yield [self._plan([move]) for move in singles if [move] != moves]
        if untangles:
            yield self._untangled()


def _is_bettered(search: Search, fit: Fit) -> bool:
    best = search.best or fit
    return best.is_sound > fit.is_sound or best.merit > fit.merit + policy.REGROUPING_GAIN


def _improve(search: Search, untangles: bool = False) -> _Survey | None:
    """Improve on the search's best while local moves do. Returns the survey of where that ends."""
    with suppress(_OutOfTime):
        while fit := search.best:
            search.keep_for_salvage(fit)
            survey = _Survey(search, fit)
            for plans in filter(None, survey.rounds(untangles)):
                search.play(plans)
                if _is_bettered(search, fit):
                    break
            else:
                return survey
    return None


def regroup(search: Search, seeds: Sequence[Plan]) -> _Survey | None:
    """From a fresh start too, which is repaired between brief runs.

    In a long run, misplaced components stretch over several clusters, and weave a pattern that no one move undoes.
    """
    brief = search.of_another(search.spec, policy.BRIEF_ITERATIONS)
    brief.play([FRESH])
    survey = _improve(brief)
    search.record.starts += brief.record.starts
    search.record.iterations += brief.record.iterations
    search.play([*seeds, Plan(READY, brief.best.theta) if brief.best else FRESH])
    is_settled = survey and survey.is_settled and search.best and search.best.is_sound
    return survey if is_settled else _improve(search, untangles=True)


def reconsidered(search: Search, fit: Fit) -> Fit | None:
    """From a fit of fewer rows. Mostly it was right, and only their noise left it in doubt."""
    with suppress(_OutOfTime):
        fit = _run(search, Plan(READY, fit.theta), policy.BRIEF_ITERATIONS)
        if fit.is_sound and _Survey(search, fit).is_settled:
            return fit
    regroup(search, [Plan(READY, fit.theta)])
    return search.best


def search_in_full(
    search: Search, seeds: Sequence[Plan], worthwhile: float = -math.inf, work: float = policy.MOST_WORK
) -> None:
    """Local moves first. Whole trials follow for what they leave in doubt."""
    if can_regroup(search):
        seeds, survey = (), regroup(search, seeds)
        is_sound = bool(search.best and search.best.is_sound)
        search.doubtful = survey.doubtful if survey and is_sound else search.spec.asked_count
        if survey and survey.is_tangled and search.record.noise:  # more rows may show what a sample's noise hides
            search.doubtful = max(search.doubtful, policy.LEAST_TANGLE)
        is_rest_noise = survey and survey.is_explained and search.record.noise
        if is_sound and (is_rest_noise or not search.doubtful):
            return
        if is_rest_noise:
            work = min(work, policy.PASSES_FOR_SOUNDNESS * search.spec.pass_cost(search.data.sample.shards))
    search.explore(seeds, worthwhile, work)
