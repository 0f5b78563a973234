"""The choice among counts and covariance types.

A few types are walked through the counts. The leading candidates then start their neighbours, which are left as soon as
they cannot lead. Those that might win get a full search, and whatever that finds goes round again.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixserve.core import policy
from mixserve.core.em.run import CONVERGED, OUT_OF_ITERATIONS
from mixserve.core.options import CovarianceType
from mixserve.core.search.cells import on_cells
from mixserve.core.search.contender import Contender, Counts, Shape
from mixserve.core.search.contest import Contest
from mixserve.core.search.covariances import has_rows_for_full
from mixserve.core.search.reduction import Reduction, reduction_of
from mixserve.core.search.regularization import is_shrunk
from mixserve.core.search.shapes import Shapes
from mixserve.core.search.standings import SCORE, Standings
from mixserve.core.search.task import FitTask


class Selection:
    def __init__(self, task: FitTask) -> None:
        self._task, self._options, self._shapes, self.tried = task, task.options, Shapes(task), Standings()
        self._contest = Contest(task, self._shapes, self.tried)
        self._walks_full = has_rows_for_full(task.asked, task.summary) or task.summary.dimensions > policy.VEV_UP_TO
        self._reduction: Reduction | None = None
        self._abandoned: set[CovarianceType] = set()

    def _walked_at(self, counts: Counts, types: Sequence[str]) -> list[CovarianceType]:
        """Of many types, only a few are walked, and each only until it has long stopped gaining."""
        untried = [kind for kind in self._shapes.types_at(counts) if (counts, kind) not in self.tried]
        if not self._contest.is_broad or self._options.search == "local":
            return untried
        if "VEV" in types and (self._walks_full or "VEV" not in self._shapes.types_at(counts)):
            types = [kind.replace("VEV", "full") for kind in types]
        walked = [kind for kind in untried if kind in types and kind not in self._abandoned]
        largest = self._shapes.largest_count
        return [kind for kind in walked if not self.tried.is_past_its_best(Shape(counts, kind), largest)]

    def _walk(self, types: Sequence[str] = policy.WALKED_TYPES, most: float = math.inf) -> bool:
        """Returns whether there was anything to try."""
        before = len(self.tried)
        centre = self.tried.winner.shape.counts if self.tried else self._shapes.smallest
        for counts in self._shapes.counts_near(centre, self._shapes.reach):
            for kind in self._walked_at(counts, types) if sum(counts) <= most else ():
                if self._contest.is_cut():
                    return len(self.tried) > before
                if Shape(counts, kind) not in self.tried:
                    self._contest.try_briefly(Shape(counts, kind))
                is_stuck = len(self.tried) == policy.IMPOSSIBLE_CANDIDATES and not self.tried.has_fit
                if is_stuck and (fullest := self._shapes.fullest()) and fullest not in self.tried:
                    self._contest.try_briefly(fullest)
        return len(self.tried) > before

    def _scout(self, kind: CovarianceType) -> float:
        """Where correlations are dear, cheap models go first, to give the others a start and something to beat.

        Returns the most components with which that type is worth walking.
        """
        task = self._task
        is_dear = task.spec(task.entries, "full").pass_cost(task.search_data.sample.shards) > policy.DEAR_CORRELATIONS
        if not (is_dear and task.summary.dimensions >= policy.MANY_COLUMNS and self._walk(["EEI"])):
            return math.inf
        self._try_factors()
        shape = (leader := self._contest.leader).shape._replace(covariance_type=kind)
        if shape.total > 1 and shape not in self.tried and leader.is_sound and not self._contest.is_cut():
            self._contest.lend(leader, shape, None)
            if (fit := self.tried[shape].fit) and fit.is_sound and self._contest.is_beyond_saving(fit):
                self._abandoned.add(kind)
        return shape.total + 1

    def _find_common_shape(self) -> None:
        """Components with few rows are drawn towards the covariance that the best tied model gives them all."""
        task = self._task
        kind: CovarianceType = "tied" if "EEE" in task.allowed_codes else "EEI"
        self._walk([kind], self._scout(kind))
        best = min([own for at, own in self.tried.items() if at.covariance_type == kind], key=SCORE, default=None)
        if best and (fit := best.fit) and fit.is_sound:
            k, name = next((k, name) for k, own in enumerate(fit.spec.members) if (name := own.family.covariance))
            task.shrink_towards(np.array(fit.spec.decode_one(k, fit.theta)[name]))

    def _spread(self) -> bool:
        """Let the first leader that has not yet done so start its neighbours. Returns whether there was one."""
        leaders = self.tried.leaders() if self._contest.is_broad and self._options.search == "global" else []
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
            best = self._contest.leader.fit
            is_outclassed = (
                leader.criterion > self._contest.bar and fit and best and fit.log_likelihood < best.log_likelihood
            )
            for shape in reversed(waiting):  # a type comes before those that it contains
                if self._contest.is_hopeless(shape, leader) if shape.counts == counts else is_outclassed:
                    leader.served.add(shape)
                elif leader.fit is fit and not self._contest.is_cut():
                    self._contest.lend(leader, shape, leader if shape.counts == counts else leaders[-1])
            for shape in self._shapes.other_types(leader.shape):
                if shape in self.tried:
                    leader.hand_over_to(self.tried[shape])
            return True
        return False

    def _go_round(self) -> None:
        while not self._contest.is_cut():
            if self._walk() or self._spread():
                continue
            if not (contender := self.tried.next_to_deepen(self._contest.is_broad)):
                return
            self._contest.deepen(contender)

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
                if is_next and own.shape not in other.served and not self._contest.is_cut():
                    self._contest.lend(other, own.shape, None)
            if any(
                other.fit and other.fit.log_likelihood > own.fit.log_likelihood + policy.REAL_GAIN for other in better
            ):
                own.fit = replace(own.fit, ending=OUT_OF_ITERATIONS)
            settled.append(own)

    def _free_lone_winner(self) -> None:
        """The common shape was that of several clusters. If there is only one, it has none to be drawn towards."""
        task, best = self._task, self.tried.winner
        if best.shape.total == 1 and best.fit and is_shrunk(best.fit) and not self._contest.is_cut():
            task.shrink_towards(task.facts.covariance)
            best.search, best.fit = task.search(*best.shape), None
            self._contest.try_briefly(best.shape)

    def _try_factors(self) -> None:
        if not (self._reduction or self._contest.is_cut()) and (
            reduction := reduction_of(self._task, self.tried.winner)
        ):
            self._reduction = reduction
            reduction.lift(Selection(reduction.task).choose())
            self._contest.rivals += filter(None, [reduction.rival])

    def _hold_to_cells(self) -> None:
        """Leave out the counts that gain only by following the data's levels."""
        best = self.tried.winner
        if best.fit and best.is_sound and not self._contest.is_cut() and (task := on_cells(self._task, best.fit)):
            supported = Selection(task).choose()
            if supported.is_sound and (most := supported.shape.total) < best.shape.total and not self._contest.is_cut():
                self._shapes.limit(most)
                for shape in [shape for shape in self.tried if shape.total > most]:
                    del self.tried[shape]
                self._go_round()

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
        self._go_round()
        if self._options.search == "global":
            self._hold_to_cells()
            self._hold_to_smaller()
            self._free_lone_winner()
            if not self._is_overruled():  # if so, its slow last run is needless
                self._contest.finish()
                self._try_factors()
                self._is_overruled()
        return self.tried.winner
