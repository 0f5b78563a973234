"""The work on one candidate of a choice: its starts, what it is up against, and the score that it comes to."""

import math
from dataclasses import replace

from mixserve.core import policy
from mixserve.core.em.passes import sweep_all
from mixserve.core.em.run import CONVERGED, IMPOSSIBLE, OUT_OF_ITERATIONS
from mixserve.core.model.spec import ModelSpec
from mixserve.core.results import criteria
from mixserve.core.search.contender import Contender, Shape
from mixserve.core.search.finishing import finish, rough_fit, run_local
from mixserve.core.search.fit import Fit
from mixserve.core.search.regrouping import can_regroup, search_in_full
from mixserve.core.search.search import FRESH, Plan
from mixserve.core.search.shapes import Shapes
from mixserve.core.search.standings import SCORE, Standings
from mixserve.core.search.task import FitTask

_LARGE_MODEL = 500
"""Coordinates. The memory of smaller candidates is too little to count."""


class Contest:
    def __init__(self, task: FitTask, shapes: Shapes, tried: Standings) -> None:
        self._task, self._options, self._sample = task, task.options, task.search_data.sample
        self._shapes, self.tried = shapes, tried
        self.is_broad = task.covariance_type == "auto" and task.summary.dimensions > 1
        """Whether it is among all fourteen types, too many to try them all."""
        self.rivals: list[Contender] = []
        """Models that lend starts and set the pace, but are no candidates yet."""

    @property
    def leader(self) -> Contender:
        return min([self.tried.winner, *self.rivals], key=SCORE)

    @property
    def bar(self) -> float:
        """A criterion so far behind the leader's that whatever stays above it leads nowhere."""
        return self.leader.criterion + 2 * policy.OUT_OF_REACH + policy.FAR_SHORT * self._task.summary.n

    def is_cut(self) -> bool:
        if self.tried.has_fit:
            return self._task.clock.cuts_search()
        if self.tried:
            self._task.clock.check_grace()
        return False

    def _lenders(self, shape: Shape) -> list[Contender]:
        """The same type at the counts next to it; and the best of another type at its own."""
        lenders = [self.tried[own] for own in self._shapes.next_counts(shape) if own in self.tried]
        alike = [self.tried[own] for own in self._shapes.other_types(shape) if own in self.tried]
        alike += [own for own in self.rivals if own.shape.counts == shape.counts]
        return lenders + sorted(alike, key=SCORE)[: self.is_broad]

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
        return self._needed_on_sample(contender, self.leader) if self.is_broad else -math.inf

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
        is_alone = self.is_broad and contender.shape.total > 1 and not self._shapes.next_counts(contender.shape)
        if not is_alone or contender.search.record.starts:
            return []
        return [FRESH] * (1 if self._is_dear(contender) else policy.STARTS_AT_GIVEN_COUNT)

    def _is_dear(self, contender: Contender) -> bool:
        """Whether one trial takes all the work of a full search among many types."""
        cost = contender.search.spec.pass_cost(self._sample.shards)
        return self.is_broad and len(self.tried) > 1 and policy.TYPICAL_PASSES * cost > policy.DEEP_WORK

    def try_briefly(self, shape: Shape) -> None:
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

    def lend(self, lender: Contender, shape: Shape, rival: Contender | None) -> None:
        """The trials give up if they cannot contend with the rival."""
        contender = self._contender(shape)
        plans = lender.starts_for(contender, policy.BRIEF_MOVES) + self._own_starts(contender) or [FRESH]
        worthwhile = self._needed_on_sample(contender, rival) if rival else -math.inf
        contender.search.play_briefly(plans, self._wanted(contender), worthwhile)
        self._assess(contender)

    def is_beyond_saving(self, fit: Fit) -> bool:
        """Whether it would be far behind even at the price of one component."""
        lone = self._task.spec(self._task.entries, fit.spec.covariance_type)
        return fit.log_likelihood < self._needed(lone, self.bar)

    def is_hopeless(self, shape: Shape, leader: Contender) -> bool:
        """Whether that type, or one that contains it, has already fallen far short of what it would need."""
        hope, margin = math.inf, policy.FAR_SHORT * self._task.summary.n
        for larger in self._shapes.containing(shape):
            if (own := self.tried.get(larger)) and own.fit:
                is_exact = own.is_sound and own.fit.ending == CONVERGED and not self._sample.noise
                hope = min(hope, own.fit.log_likelihood + (0 if is_exact and larger in leader.served else margin))
        members, bar = leader.search.spec.members, min(leader.criterion, self.bar)
        return hope < math.inf and hope < self._needed(self._task.spec(members, shape.covariance_type), bar)

    def deepen(self, contender: Contender) -> None:
        before = contender.score
        lent = [plan for own in self._lenders(contender.shape) for plan in own.starts_for(contender, policy.FULL_MOVES)]
        work = policy.MOST_WORK if contender is self.tried.winner else self._task.rival_work
        if self.is_broad:
            passes = max(policy.DEEP_PASSES_PER_ROW * self._task.summary.n, policy.LEAST_DEEP_PASSES)
            most = passes * contender.search.spec.pass_cost(self._sample.shards)
            work = min(policy.DEEP_WORK if contender is self.tried.winner else policy.RIVAL_WORK, most)
        needed = self._needed_on_sample(contender, self.tried.winner)
        if self._is_dear(contender) and contender is not self.leader and not can_regroup(contender.search):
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

    def finish(self) -> None:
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
