"""The choice among counts and covariance types.

A few types are walked through the counts. The leading candidates then start their neighbours, which are left as soon as
they cannot lead. Those that might win get a full search, and whatever that finds goes round again.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixserve.core import policy
from mixserve.core.em.passes import sweep_all
from mixserve.core.em.run import CONVERGED, IMPOSSIBLE, OUT_OF_ITERATIONS
from mixserve.core.model.spec import ModelSpec
from mixserve.core.options import CovarianceType
from mixserve.core.results import criteria
from mixserve.core.search.cells import on_cells
from mixserve.core.search.contender import Contender, Counts, Shape
from mixserve.core.search.covariances import has_rows_for_full
from mixserve.core.search.finishing import finish, rough_fit, run_local
from mixserve.core.search.fit import Fit
from mixserve.core.search.reduction import Reduction, reduction_of
from mixserve.core.search.regrouping import can_regroup, search_in_full
from mixserve.core.search.regularization import is_shrunk
from mixserve.core.search.search import FRESH, Plan
from mixserve.core.search.shapes import Shapes
from mixserve.core.search.standings import SCORE, Standings
from mixserve.core.search.task import FitTask

_LARGE_MODEL = 500
"""Coordinates. The memory of smaller candidates is too little to count."""


class Selection:
    def __init__(self, task: FitTask) -> None:
        self._task, self._options, self._sample = task, task.options, task.search_data.sample
        self._shapes, self.tried = Shapes(task), Standings()
        self._is_broad = task.covariance_type == "auto" and task.summary.dimensions > 1
        """Whether it is among all fourteen types, too many to try them all."""
        self._walks_full = has_rows_for_full(task.asked, task.summary) or task.summary.dimensions > policy.VEV_UP_TO
        self._reduction: Reduction | None = None
        self._abandoned: set[CovarianceType] = set()

    @property
    def _rivals(self) -> list[Contender]:
        """The model of common factors, if it has been fitted. It is no candidate unless it overrules the winner."""
        return [self._reduction.rival] if self._reduction and self._reduction.rival else []

    @property
    def _leader(self) -> Contender:
        return min([self.tried.winner, *self._rivals], key=SCORE)

    @property
    def _bar(self) -> float:
        """A criterion so far behind the leader's that whatever stays above it leads nowhere."""
        leader = self._leader
        return (
            leader.score[1] + 2 * policy.OUT_OF_REACH + policy.FAR_SHORT * self._task.summary.n
            if leader.is_sound
            else math.inf
        )

    def _is_cut(self) -> bool:
        if self.tried.has_fit:
            return self._task.clock.cuts_search()
        if self.tried:
            self._task.clock.check_grace()
        return False

    def _lenders(self, shape: Shape) -> list[Contender]:
        """The same type at the counts next to it; and the best of another type at its own."""
        lenders = [self.tried[own] for own in self._shapes.next_counts(shape) if own in self.tried]
        alike = [self.tried[own] for own in self._shapes.other_types(shape) if own in self.tried]
        alike += [own for own in self._rivals if own.shape.counts == shape.counts]
        return lenders + sorted(alike, key=SCORE)[: self._is_broad]

    def _needed(self, spec: ModelSpec, criterion: float) -> float:
        """The log-likelihood at which it would contend with that."""
        penalty = criteria(spec.structure.n_parameters, self._task.summary.n, 0.0)[self._options.criterion]
        return (penalty - criterion - policy.CONTENDING) / 2

    def _needed_on_sample(self, contender: Contender, rival: Contender) -> float:
        """A random sample lifts or lowers all likelihoods alike, and further lifts those of the larger models."""
        needed, seen = self._needed(contender.search.spec, rival.criterion), rival.search.best
        if not (self._sample.noise and rival.fit and seen):
            return needed
        fewer = max(seen.spec.structure.n_parameters - contender.search.spec.structure.n_parameters, 0)
        return needed + seen.log_likelihood - rival.fit.log_likelihood - self._sample.noise * fewer

    def _wanted(self, contender: Contender) -> float:
        """What it must reach to contend. Below that, it only lends starts."""
        return self._needed_on_sample(contender, self._leader) if self._is_broad else -math.inf

    def _on_all_data(self, fit: Fit) -> Fit:
        statistics = sweep_all(self._task.source, fit.spec, fit.theta[None], policy.FAST_CUTOFF)
        self._task.clock.check()
        return replace(fit, log_likelihood=float(statistics[0, 0]))

    def _assess(self, contender: Contender) -> None:
        """From the search's own figures, unless they are a random sample's."""
        search, fit, winner = contender.search, contender.search.best, self.tried.winner
        if search.spec.sizes.size > _LARGE_MODEL:
            self._task.keep(search)
        if fit and contender.fit and fit.number == contender.fit.number and fit.is_sound >= contender.fit.is_sound:
            return
        if fit and self._sample.noise:
            if fit.log_likelihood < self._needed_on_sample(contender, winner) - search.record.slack:
                fit = replace(self._on_all_data(fit), ending=max(fit.ending, OUT_OF_ITERATIONS))
            elif rough := rough_fit(self._task, search, self._needed(search.spec, winner.criterion)):
                fit = replace(rough, number=fit.number)
        self._task.clock.check()
        contender.hold(fit, self._options.criterion)

    def _contender(self, shape: Shape) -> Contender:
        if shape not in self.tried:
            self.tried[shape] = Contender(shape, self._task.search(*shape))
        return self.tried[shape]

    def _own_starts(self, contender: Contender) -> list[Plan]:
        """Where only the type is chosen, no other count lends it a start, so it begins with fresh ones."""
        is_alone = self._is_broad and contender.shape.total > 1 and not self._shapes.next_counts(contender.shape)
        if not is_alone or contender.search.record.starts:
            return []
        return [FRESH] * (1 if self._is_dear(contender) else policy.STARTS_AT_GIVEN_COUNT)

    def _is_dear(self, contender: Contender) -> bool:
        """Whether one trial takes all the work of a full search among many types."""
        cost = contender.search.spec.pass_cost(self._sample.shards)
        return self._is_broad and len(self.tried) > 1 and policy.TYPICAL_PASSES * cost > policy.DEEP_WORK

    def _try(self, shape: Shape) -> None:
        """Briefly."""
        contender = self._contender(shape)
        search = contender.search
        if self._options.search == "local":
            fit, contender.is_thorough = run_local(self._task, search), True
            contender.hold(None if fit.ending == IMPOSSIBLE else fit, self._options.criterion)
            return
        if shape.total > 1:
            lent = [plan for own in self._lenders(shape) for plan in own.starts_for(contender, policy.BRIEF_MOVES)]
            plans = [*search.given_plans(), *lent, *(self._own_starts(contender) or [FRESH])]
            search.play_briefly(plans, self._wanted(contender))
        else:
            search.explore(search.given_plans())
            contender.is_thorough = True
        self._assess(contender)

    def _walked_at(self, counts: Counts, types: Sequence[str]) -> list[CovarianceType]:
        """Of many types, only a few are walked, and each only until it has long stopped gaining."""
        untried = [kind for kind in self._shapes.types_at(counts) if (counts, kind) not in self.tried]
        if not self._is_broad or self._options.search == "local":
            return untried
        if "VEV" in types and (self._walks_full or "VEV" not in self._shapes.types_at(counts)):
            types = [kind.replace("VEV", "full") for kind in types]
        walked, largest = (
            [kind for kind in untried if kind in types and kind not in self._abandoned],
            self._shapes.largest_count,
        )
        return [kind for kind in walked if not self.tried.is_past_its_best(Shape(counts, kind), largest)]

    def _walk(self, types: Sequence[str] = policy.WALKED_TYPES, most: float = math.inf) -> bool:
        """Returns whether there was anything to try."""
        before = len(self.tried)
        centre = self.tried.winner.shape.counts if self.tried else self._shapes.smallest
        for counts in self._shapes.counts_near(centre, self._shapes.reach):
            for kind in self._walked_at(counts, types) if sum(counts) <= most else ():
                if self._is_cut():
                    return len(self.tried) > before
                if Shape(counts, kind) not in self.tried:
                    self._try(Shape(counts, kind))
                is_stuck = len(self.tried) == policy.IMPOSSIBLE_CANDIDATES and not self.tried.has_fit
                if is_stuck and (fullest := self._shapes.fullest()) and fullest not in self.tried:
                    self._try(fullest)
        return len(self.tried) > before

    def _scout(self, kind: CovarianceType) -> float:
        """Where correlations are dear, cheap models go first, to give the others a start and something to beat.

        Returns the most components with which that type is worth walking.
        """
        task = self._task
        is_dear = task.spec(task.entries, "full").pass_cost(self._sample.shards) > policy.DEAR_CORRELATIONS
        if not (is_dear and task.summary.dimensions >= policy.MANY_COLUMNS and self._walk(["EEI"])):
            return math.inf
        self._try_factors()
        shape = (leader := self._leader).shape._replace(covariance_type=kind)
        if shape.total > 1 and shape not in self.tried and leader.is_sound and not self._is_cut():
            self._lend(leader, shape, None)
            if (fit := self.tried[shape].fit) and fit.is_sound and self._is_beyond_saving(fit):
                self._abandoned.add(kind)
        return shape.total + 1

    def _is_beyond_saving(self, fit: Fit) -> bool:
        """Whether it would be far behind even at the price of one component."""
        lone = self._task.spec(self._task.entries, fit.spec.covariance_type)
        return fit.log_likelihood < self._needed(lone, self._bar)

    def _find_common_shape(self) -> None:
        """Components with few rows are drawn towards the covariance that the best tied model gives them all."""
        task, kind = self._task, "tied" if "EEE" in self._task.allowed_codes else "EEI"
        self._walk([kind], self._scout(kind))
        best = min([own for at, own in self.tried.items() if at.covariance_type == kind], key=SCORE, default=None)
        if best and (fit := best.fit) and fit.is_sound:
            k, name = next((k, name) for k, own in enumerate(fit.spec.members) if (name := own.family.covariance))
            task.shrink_towards(np.array(fit.spec.decode_one(k, fit.theta)[name]))

    def _lend(self, lender: Contender, shape: Shape, rival: Contender | None) -> None:
        """The trials give up if they cannot contend with the rival."""
        contender = self._contender(shape)
        plans = lender.starts_for(contender, policy.BRIEF_MOVES) + self._own_starts(contender) or [FRESH]
        worthwhile = self._needed_on_sample(contender, rival) if rival else -math.inf
        contender.search.play_briefly(plans, self._wanted(contender), worthwhile)
        self._assess(contender)

    def _is_hopeless(self, shape: Shape, leader: Contender) -> bool:
        """Whether that type, or one that contains it, has already fallen far short of what it would need."""
        hope, margin = math.inf, policy.FAR_SHORT * self._task.summary.n
        for larger in self._shapes.containing(shape):
            if (own := self.tried.get(larger)) and own.fit:
                is_exact = own.is_sound and own.fit.ending == CONVERGED and not self._sample.noise
                hope = min(hope, own.fit.log_likelihood + (0 if is_exact and larger in leader.served else margin))
        members, bar = leader.search.spec.members, min(leader.criterion, self._bar)
        return hope < math.inf and hope < self._needed(self._task.spec(members, shape.covariance_type), bar)

    def _spread(self) -> bool:
        """Let the first leader that has not yet done so start its neighbours. Returns whether there was one."""
        leaders = self.tried.leaders() if self._is_broad and self._options.search == "global" else []
        for leader in leaders:
            counts, fit = leader.shape.counts, leader.fit
            near = self._shapes.other_types(leader.shape) + self._shapes.next_counts(leader.shape)
            waiting = [
                own
                for own in near
                if own not in leader.served and own.covariance_type in self._shapes.types_at(own.counts)
            ]
            if (
                not (waiting and leader.is_sound)
                or leader.is_spare_beside(leaders[0])
                or self.tried.is_needless(leader.shape)
            ):
                continue
            best = self._leader.fit
            is_outclassed = leader.criterion > self._bar and fit and best and fit.log_likelihood < best.log_likelihood
            for shape in reversed(waiting):  # a type comes before those that it contains
                if self._is_hopeless(shape, leader) if shape.counts == counts else is_outclassed:
                    leader.served.add(shape)
                elif leader.fit is fit and not self._is_cut():
                    self._lend(leader, shape, leader if shape.counts == counts else leaders[-1])
            for shape in self._shapes.other_types(leader.shape):
                if shape in self.tried:
                    leader.hand_over_to(self.tried[shape])
            return True
        return False

    def _deepen(self, contender: Contender) -> None:
        before = contender.score
        lent = [plan for own in self._lenders(contender.shape) for plan in own.starts_for(contender, policy.FULL_MOVES)]
        work = policy.MOST_WORK if contender is self.tried.winner else self._task.rival_work
        if self._is_broad:
            passes = max(policy.DEEP_PASSES_PER_ROW * self._task.summary.n, policy.LEAST_DEEP_PASSES)
            most = passes * contender.search.spec.pass_cost(self._sample.shards)
            work = min(policy.DEEP_WORK if contender is self.tried.winner else policy.RIVAL_WORK, most)
        needed = self._needed_on_sample(contender, self.tried.winner)
        if self._is_dear(contender) and not can_regroup(contender.search):
            contender.search.play_briefly(lent, needed, needed)
        else:
            search_in_full(contender.search, lent, needed, work)
        contender.is_thorough = True
        self._assess(contender)
        if contender.is_sound and not before[0]:
            self.tried.deep_gain = max(self.tried.deep_gain, before[1] - contender.score[1])
        if contender is self.tried.winner and contender.score < (before[0], before[1] - policy.CONTENDING):
            # What it has found may serve a neighbour better still.
            for shape in self._shapes.next_counts(contender.shape):
                if shape in self.tried:
                    self.tried[shape].is_thorough = shape.total == 1

    def _contest(self) -> None:
        while not self._is_cut():
            if self._walk() or self._spread():
                continue
            if not (contender := self.tried.next_to_deepen(self._is_broad)):
                return
            self._deepen(contender)

    def _finish(self) -> None:
        """Take the best to the caller's tolerance on all the data, and any that may yet overtake it."""
        criterion, unfinished = self._options.criterion, list(self.tried.values())
        for own in unfinished if not self._sample.is_whole and not self._sample.noise else ():
            own.hold(own.fit and self._on_all_data(own.fit), criterion)  # so far it has only seen a thinned line
        while unfinished:
            own, best = min(unfinished, key=SCORE), self.tried.winner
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
                is_next = other.shape in self._shapes.next_counts(own.shape) or other.shape.counts == own.shape.counts
                if is_next and own.shape not in other.served and not self._is_cut():
                    self._lend(other, own.shape, None)
            if any(
                other.fit and other.fit.log_likelihood > own.fit.log_likelihood + policy.REAL_GAIN for other in better
            ):
                own.fit = replace(own.fit, ending=OUT_OF_ITERATIONS)
            settled.append(own)

    def _free_lone_winner(self) -> None:
        """The common shape was that of several clusters. If there is only one, it has none to be drawn towards."""
        task, best = self._task, self.tried.winner
        if best.shape.total == 1 and best.fit and is_shrunk(best.fit) and not self._is_cut():
            task.shrink_towards(task.facts.covariance)
            best.search, best.fit = task.search(*best.shape), None
            self._try(best.shape)

    def _try_factors(self) -> None:
        if not (self._reduction or self._is_cut()) and (reduction := reduction_of(self._task, self.tried.winner)):
            self._reduction = reduction
            reduction.lift(Selection(reduction.task).choose())

    def _hold_to_cells(self) -> None:
        """Leave out the counts that gain only by following the data's levels."""
        best = self.tried.winner
        if best.fit and best.is_sound and not self._is_cut() and (task := on_cells(self._task, best.fit)):
            supported = Selection(task).choose()
            if supported.is_sound and (most := supported.shape.total) < best.shape.total and not self._is_cut():
                self._shapes.limit(most)
                for shape in [shape for shape in self.tried if shape.total > most]:
                    del self.tried[shape]
                self._contest()

    def _is_overruled(self) -> bool:
        """The model of common factors then becomes a candidate, and the winner."""
        if rival := self._reduction and self._reduction.overruling(self.tried.winner):
            self.tried[rival.shape] = rival
        return bool(rival)

    def choose(self) -> Contender:
        if self._task.shrinks:
            self._find_common_shape()
        if self.tried and self._task.summary.dimensions >= policy.MANY_COLUMNS:
            self._try_factors()  # while there is time
        self._contest()
        if self._options.search == "global":
            self._hold_to_cells()
            self._hold_to_smaller()
            self._free_lone_winner()
            if not self._is_overruled():  # if so, its slow last run is needless
                self._finish()
                self._try_factors()
                self._is_overruled()
        return self.tried.winner
