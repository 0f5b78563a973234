"""The choice among counts and covariance types.

A few types are walked through the counts. The leading candidates then start their neighbours, which are left as soon as
they cannot lead. Those that might win get a full search, and whatever that finds goes round again.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from mixserve.core import policy
from mixserve.core.em.passes import sweep_all
from mixserve.core.em.run import CONVERGED, IMPOSSIBLE, OUT_OF_ITERATIONS
from mixserve.core.model.spec import ModelSpec
from mixserve.core.options import CovarianceType
from mixserve.core.results import Result, criteria
from mixserve.core.search.contender import Contender, Shape
from mixserve.core.search.covariances import choices, contains, has_rows_for_full
from mixserve.core.search.finishing import finish, rough_fit, run_local
from mixserve.core.search.fit import Fit
from mixserve.core.search.regrouping import search_in_full
from mixserve.core.search.search import FRESH
from mixserve.core.search.task import FitTask

Counts = tuple[int, ...]
_SCORE = attrgetter("score")
_LARGE_MODEL = 500
"""Coordinates. The memory of smaller candidates is too little to count."""


def _around(counts: Counts, ranges: list[range], reach: int, first: int = 0) -> Iterator[Counts]:
    """Those within reach that differ in no entry before `first`."""
    yield counts
    for at in range(first, len(counts) if reach else 0):
        for count in range(max(counts[at] - reach, ranges[at].start), min(counts[at] + reach + 1, ranges[at].stop)):
            if steps := abs(count - counts[at]):
                yield from _around((*counts[:at], count, *counts[at + 1 :]), ranges, reach - steps, at + 1)


class Selection:
    def __init__(self, task: FitTask) -> None:
        self._task, self._options, self._sample = task, task.options, task.search_data.sample
        self._ranges = [entry.counts for entry in task.asked]
        self._smallest = tuple(counts[0] for counts in self._ranges)
        self._free_entries = [at for at, entry in enumerate(task.asked) if "weight" not in entry.fixed]
        self._is_weight_left = 0 < len(self._free_entries) < len(task.asked)
        fewest = sum(self._smallest) + (not self._can_sum_to_one(self._smallest))
        self._most = max(task.most_components, fewest)  # if even the smallest is too many, it says so
        self._is_broad = task.covariance_type == "auto" and task.summary.dimensions > 1
        self._largest = sum(counts[-1] for counts in self._ranges)
        self._has_many_rows = has_rows_for_full(task.asked, task.summary)
        self._types: dict[Counts, list[CovarianceType]] = {}
        self._near: dict[tuple[Counts, int], list[Counts]] = {}
        self._deep_gain = 0.0
        """The most that a full search has improved a criterion. A brief one may be off by as much."""
        self.tried: dict[Shape, Contender] = {}

    def _types_at(self, counts: Counts) -> list[CovarianceType]:
        if (task := self._task).covariance_type != "auto":
            return [task.covariance_type]
        if counts not in self._types:
            self._types[counts] = choices(task.asked, counts, task.body, task.can_correlate)
        return self._types[counts]

    def _leaders(self, count: int = 1) -> list[Contender]:
        return sorted(self.tried.values(), key=_SCORE)[:count]

    @property
    def winner(self) -> Contender:
        return min(self.tried.values(), key=_SCORE)

    @property
    def _has_fit(self) -> bool:
        return any(own.fit for own in self.tried.values())

    def _is_cut(self) -> bool:
        if self._has_fit:
            return self._task.clock.cuts_search()
        if self.tried:
            self._task.clock.check_grace()
        return False

    def _counts_near(self, counts: Counts, reach: int) -> list[Counts]:
        if (key := (counts, reach)) not in self._near:
            near = sorted((sum(own), own) for own in _around(counts, self._ranges, reach))
            self._near[key] = [own for total, own in near if 0 < total <= self._most and self._can_sum_to_one(own)]
        return self._near[key]

    def _can_sum_to_one(self, counts: Counts) -> bool:
        """Beside a choice, fixed weights leave a rest, which some component must take."""
        return not self._is_weight_left or any(counts[at] for at in self._free_entries)

    def _next_counts(self, shape: Shape) -> list[Shape]:
        near = [Shape(counts, shape.covariance_type) for counts in self._counts_near(shape.counts, 1)]
        return [own for own in near if own != shape]

    def _lenders(self, shape: Shape) -> list[Contender]:
        """The same type at the counts next to it; and the best of another type at its own."""
        lenders = [self.tried[own] for own in self._next_counts(shape) if own in self.tried]
        alike = [
            self.tried[own] for kind in self._types_at(shape.counts) if (own := Shape(shape.counts, kind)) in self.tried
        ]
        return lenders + sorted((own for own in alike if own.shape != shape), key=_SCORE)[: self._is_broad]

    def _needed(self, spec: ModelSpec, rival: Contender) -> float:
        """The log-likelihood at which it would contend with the rival."""
        penalty = criteria(spec.structure.n_parameters, self._task.summary.n, 0.0)[self._options.criterion]
        return (penalty - rival.score[1] - policy.CONTENDING) / 2 if rival.is_sound else -math.inf

    def _needed_on_sample(self, contender: Contender, rival: Contender) -> float:
        """A random sample lifts or lowers all likelihoods alike, and further lifts those of the larger models."""
        needed, seen = self._needed(contender.search.spec, rival), rival.search.best
        if not (self._sample.noise and rival.fit and seen):
            return needed
        fewer = max(seen.spec.structure.n_parameters - contender.search.spec.structure.n_parameters, 0)
        return needed + seen.log_likelihood - rival.fit.log_likelihood - self._sample.noise * fewer

    def _on_all_data(self, fit: Fit) -> Fit:
        statistics = sweep_all(self._task.source, fit.spec, fit.theta[None], policy.FAST_CUTOFF)
        self._task.clock.check()
        return replace(fit, log_likelihood=float(statistics[0, 0]))

    def _assess(self, contender: Contender) -> None:
        """From the search's own figures, unless they are a random sample's."""
        search, fit, winner = contender.search, contender.search.best, self.winner
        if search.spec.sizes.size > _LARGE_MODEL:
            self._task.keep(search)
        if fit and contender.fit and fit.number == contender.fit.number and fit.is_sound >= contender.fit.is_sound:
            return
        if fit and self._sample.noise:
            if fit.log_likelihood < self._needed_on_sample(contender, winner) - search.record.slack:
                fit = replace(self._on_all_data(fit), ending=max(fit.ending, OUT_OF_ITERATIONS))
            elif rough := rough_fit(self._task, search, self._needed(search.spec, winner)):
                fit = replace(rough, number=fit.number)
        self._task.clock.check()
        contender.hold(fit, self._options.criterion)

    def _contender(self, shape: Shape) -> Contender:
        if shape not in self.tried:
            self.tried[shape] = Contender(shape, self._task.search(*shape))
        return self.tried[shape]

    def _try(self, shape: Shape) -> None:
        """Briefly."""
        contender = self._contender(shape)
        search = contender.search
        if self._options.search == "local":
            fit, contender.is_thorough = run_local(self._task, search), True
            contender.hold(None if fit.ending == IMPOSSIBLE else fit, self._options.criterion)
            return
        if sum(shape.counts) > 1:
            lent = [plan for own in self._lenders(shape) for plan in own.starts_for(contender, policy.BRIEF_MOVES)]
            search.play([*search.given_plans(), *lent, FRESH])
        else:
            search.explore(search.given_plans())
            contender.is_thorough = True
        self._assess(contender)

    def _is_spare(self, contender: Contender) -> bool:
        """Whether it adds components to the winner, and gains no more by them than chance gives."""
        best, fit = self.winner, contender.fit
        has_more = contender.shape.counts != best.shape.counts and contender.shape.contains(best.shape)
        return bool(has_more and fit and best.fit and best.is_sound and fit.criteria["aic"] > best.fit.criteria["aic"])

    def _is_needless(self, shape: Shape) -> bool:
        """Whether some smaller counts have shown, in its type or the winner's, that no more components are needed."""
        best, count = self.winner.shape, sum(shape.counts)
        if count <= sum(best.counts) + policy.MOST_SPARE:
            return False
        types = shape.covariance_type, best.covariance_type
        smaller = [own for at, own in self.tried.items() if at.covariance_type in types and sum(at.counts) < count]
        return len({own.shape.counts for own in smaller if self._is_spare(own)}) >= policy.MOST_SPARE

    def _is_past_its_best(self, shape: Shape) -> bool:
        """Of its type: whether that has long stopped gaining, or gains too slowly ever to catch up with the winner."""
        walked = [own for at, own in self.tried.items() if at.covariance_type == shape.covariance_type]
        if not (best := min(walked, key=_SCORE, default=None)):
            return False
        if (count := sum(shape.counts)) > sum(best.shape.counts) + policy.WALK_BEYOND_BEST or self._is_needless(shape):
            return True
        scores = [own.score[1] for own in walked[-3:] if own.is_sound and sum(own.shape.counts) < count]
        if len(scores) < 3 or count <= sum((winner := self.winner).shape.counts) + 1:
            return False
        pace, steps_left = max(scores[0] - scores[1], scores[1] - scores[2], 0), self._largest - count + 1
        return best.score[1] - pace * steps_left > winner.score[1] + policy.OUT_OF_REACH

    def _walked_at(self, counts: Counts, types: Sequence[str]) -> list[CovarianceType]:
        """Of many types, only a few are walked, and each only until it has long stopped gaining."""
        untried = [kind for kind in self._types_at(counts) if (counts, kind) not in self.tried]
        if not self._is_broad or self._options.search == "local":
            return untried
        if "VEV" in types and (self._has_many_rows or "VEV" not in self._types_at(counts)):
            types = [kind.replace("VEV", "full") for kind in types]
        return [kind for kind in untried if kind in types and not self._is_past_its_best(Shape(counts, kind))]

    def _walk(self, types: Sequence[str] = policy.WALKED_TYPES) -> bool:
        """Returns whether there was anything to try."""
        reach = policy.REACH[min(sum(len(counts) > 1 for counts in self._ranges), len(policy.REACH) - 1)]
        before = len(self.tried)
        for counts in self._counts_near(self.winner.shape.counts if self.tried else self._smallest, reach):
            for kind in self._walked_at(counts, types):
                if self._is_cut():
                    return len(self.tried) > before
                if Shape(counts, kind) not in self.tried:
                    self._try(Shape(counts, kind))
                if len(self.tried) == policy.IMPOSSIBLE_CANDIDATES and not self._has_fit:
                    self._try_fullest()
        return len(self.tried) > before

    def _try_fullest(self) -> None:
        """If any candidate can produce the data, the one with a component of every entry can."""
        counts = tuple(max(own[0], min(own[-1], 1)) for own in self._ranges)
        if sum(counts) <= self._most and (shape := Shape(counts, self._types_at(counts)[0])) not in self.tried:
            self._try(shape)

    def _find_common_shape(self) -> None:
        """Components with few rows are drawn towards the covariance that the best tied model gives them all."""
        task = self._task
        if task.shrinks and self._walk(["tied" if task.can_correlate else "EEI"]) and (fit := self.winner.fit):
            k = next(k for k, member in enumerate(fit.spec.members) if member.family.covariance)
            if fit.is_sound:
                task.shrink_towards(
                    np.array(fit.spec.decode_one(k, fit.theta)[fit.spec.members[k].family.covariance or ""])
                )

    def _lend(self, lender: Contender, shape: Shape, rival: Contender | None) -> None:
        """The trials give up if they cannot contend with the rival."""
        contender = self._contender(shape)
        plans = lender.starts_for(contender, policy.BRIEF_MOVES) or [FRESH]
        contender.search.play(plans, self._needed_on_sample(contender, rival) if rival else -math.inf)
        self._assess(contender)

    def _is_hopeless(self, shape: Shape, leader: Contender) -> bool:
        """Whether that type, or one that contains it, has already fallen far short of what it would need."""
        spec, n = self._task.spec(leader.search.spec.members, shape.covariance_type), self._task.summary.n
        needed = self._needed(spec, leader)
        for kind in self._types_at(shape.counts):
            own = self.tried.get(Shape(shape.counts, kind))
            if own and own.fit and contains(kind, shape.covariance_type):
                is_exact = own.is_sound and own.fit.ending == CONVERGED and not self._sample.noise
                is_settled = is_exact and own.shape in leader.served
                if own.fit.log_likelihood + (0 if is_settled else policy.FAR_SHORT * n) < needed:
                    return True
        return False

    def _spread(self) -> bool:
        """Let the first leader that has not yet done so start its neighbours. Returns whether there was one."""
        best_at = {own.shape.counts: own for own in reversed(self._leaders(len(self.tried)))}
        leaders = sorted(best_at.values(), key=_SCORE)
        leaders = leaders[: policy.LEADERS * self._is_broad * (self._options.search == "global")]
        for leader in leaders:
            if self._is_spare(leader) or self._is_needless(leader.shape):
                continue
            counts, fit = leader.shape.counts, leader.fit
            near = [Shape(counts, kind) for kind in self._types_at(counts)] + self._next_counts(leader.shape)
            near = [own for own in near if own.covariance_type in self._types_at(own.counts)]
            if leader.is_sound and (
                waiting := [own for own in near if own != leader.shape and own not in leader.served]
            ):
                for shape in reversed(waiting):  # a type comes before those that it contains
                    if shape.counts == counts and self._is_hopeless(shape, leader):
                        leader.served.add(shape)
                    elif leader.fit is fit and not self._is_cut():
                        self._lend(leader, shape, leader if shape.counts == counts else leaders[-1])
                return True
        return False

    def _is_close(self, own: Contender, best: Contender, place: int) -> bool:
        """Whether a full search might make it the winner."""
        gap = own.score[1] - best.score[1] if own.is_sound else math.inf
        if not self._is_broad or place >= policy.DEEPENED:
            return gap < policy.CONTENDING and not self._is_broad
        return gap < policy.CONTENDING + policy.DEEP_GAIN_SHARE * self._deep_gain * (not self._is_spare(own))

    def _next_contender(self) -> Contender | None:
        best = self.winner
        for place, own in enumerate(self._leaders(len(self.tried))):
            is_other_type = own.shape.covariance_type != best.shape.covariance_type
            is_next = own.shape.steps_from(best.shape) + is_other_type * (1 + self._is_broad) <= 1
            if not own.is_thorough and (is_next or self._is_close(own, best, place)):
                return own
        return None

    def _deepen(self, contender: Contender) -> None:
        before = contender.score
        lent = [plan for own in self._lenders(contender.shape) for plan in own.starts_for(contender, policy.FULL_MOVES)]
        work = policy.MOST_WORK if contender is self.winner else self._task.rival_work
        if self._is_broad:
            passes = policy.DEEP_PASSES_PER_ROW * max(self._task.summary.n, policy.FEW_OBSERVATIONS)
            most = passes * contender.search.spec.pass_cost(self._sample.shards)
            work = min(policy.DEEP_WORK if contender is self.winner else policy.RIVAL_WORK, most)
        search_in_full(contender.search, lent, self._needed_on_sample(contender, self.winner), work)
        contender.is_thorough = True
        self._assess(contender)
        if contender.is_sound and not before[0]:
            self._deep_gain = max(self._deep_gain, before[1] - contender.score[1])
        if contender is self.winner and contender.score < (before[0], before[1] - policy.CONTENDING):
            for shape in self._next_counts(contender.shape):  # what it has found may serve a neighbour better still
                if shape in self.tried:
                    self.tried[shape].is_thorough = sum(shape.counts) == 1

    def _contest(self) -> None:
        while not self._is_cut():
            if self._walk() or self._spread():
                continue
            if not (contender := self._next_contender()):
                return
            self._deepen(contender)

    def _finish(self) -> None:
        """Take the best to the caller's tolerance on all the data, and any that may yet overtake it."""
        criterion, unfinished = self._options.criterion, list(self.tried.values())
        for own in unfinished if not self._sample.is_whole and not self._sample.noise else ():
            own.hold(own.fit and self._on_all_data(own.fit), criterion)  # so far it has only seen a thinned line
        while unfinished:
            own, best = min(unfinished, key=_SCORE), self.winner
            may_overtake = (
                own.is_sound and not self._sample.is_whole and own.score[1] <= best.score[1] + policy.OVERTAKING
            )
            if best not in unfinished and not may_overtake:
                return
            own.hold(finish(self._task, own.search), criterion)
            unfinished.remove(own)

    def _hold_to_smaller(self) -> None:
        """A candidate below one that it contains is not at its best. It starts from there, or counts as left early."""
        settled: list[Contender] = []
        for own in sorted(self.tried.values(), key=lambda own: own.search.spec.structure.n_parameters):
            if not (own.fit and own.is_sound and own.fit.ending == CONVERGED):
                continue
            floor = own.fit.log_likelihood + policy.REAL_GAIN
            better = [
                other
                for other in settled
                if other.fit and other.fit.log_likelihood > floor and own.shape.contains(other.shape)
            ]
            for other in better:
                is_next = other.shape in self._next_counts(own.shape) or other.shape.counts == own.shape.counts
                if is_next and own.shape not in other.served and not self._is_cut():
                    self._lend(other, own.shape, None)
            if any(
                other.fit and other.fit.log_likelihood > own.fit.log_likelihood + policy.REAL_GAIN for other in better
            ):
                own.fit = replace(own.fit, ending=OUT_OF_ITERATIONS)
            settled.append(own)

    def choose(self) -> Contender:
        self._find_common_shape()
        self._contest()
        if self._options.search == "global":
            self._hold_to_smaller()
            self._finish()
        return self.winner

    def smaller_fits(self) -> list[Fit]:
        """The sound ones of the winner's type that have fewer components."""
        best = self.winner.shape
        alike = [
            own for own in self.tried.values() if own.shape.covariance_type == best.covariance_type and own.is_sound
        ]
        return [own.fit for own in alike if own.fit and 1 < sum(own.shape.counts) < sum(best.counts)]

    def candidates(self, final: Fit | None) -> list[Result]:
        """`final` stands for the winner, if it is on the same footing as the others."""
        found, winner = [], self.winner
        for shape, own in sorted(self.tried.items()):
            if fit := final if final and own is winner else own.fit:
                named = {"counts": list(shape.counts), "covariance_type": shape.covariance_type, "status": fit.status}
                found.append({**named, "log_likelihood": fit.log_likelihood, **fit.criteria})
        return found
