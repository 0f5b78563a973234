"""The search for one model's best sound optimum. The kernels plan its rounds; here they get threads and a clock."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.components.family import LOWEST
from mixserve.core.em.clock import Clock, Reached
from mixserve.core.em.run import Rules
from mixserve.core.em.runner import rules_for
from mixserve.core.lazy import lazy
from mixserve.core.model.mixture import Mixture, Sizes
from mixserve.core.model.spec import ModelSpec
from mixserve.core.options import FitOptions
from mixserve.core.search import optima, rounds
from mixserve.core.search.data import SearchData
from mixserve.core.search.diagnosis import Diagnosis
from mixserve.core.search.fit import Fit
from mixserve.core.search.fresh import STYLES
from mixserve.core.search.optima import Optima, Trial
from mixserve.core.search.soundness import Tally
from mixserve.core.search.start import Start
from mixserve.core.search.trials import Round, TrialRunner


class Plan(NamedTuple):
    """Of a trial. The fields are a `Trial`'s."""

    origin: int
    start: Floats | None = None
    parent: Diagnosis | None = None
    vacancy: int = -1
    donor: Floats | None = None


FRESH, RANDOM, COMPLETED = Plan(optima.FRESH), Plan(optima.RANDOM), Plan(optima.COMPLETED)
_PAGES_OF_TRIALS = (policy.LARGEST_ROUND + policy.KEPT_OPTIMA + 1) << 21
"""Bytes. NumPy asks for pages of 2 MB."""
_COPIES_IN_MODEL = 40
"""Of theta: the sums of a pass, which take a register each; the constraints; and the best fits."""


class Search:
    def __init__(self, data: SearchData, spec: ModelSpec, options: FitOptions, clock: Clock) -> None:
        self.data, self.spec, self._clock, self._given, sample = data, spec, clock, spec.given, data.sample
        self._options = options
        self.doubtful: int | None = None
        """How many components may be in the wrong place, if that is known. The effort suits them."""
        self._sizes = Sizes(*spec.sizes[:-1], data.points.padded)
        self.tolerance = policy.TRIAL_TOLERANCE * max(sample.noise, 1)
        self._racing = rules_for(options, policy.FAST_CUTOFF, self.tolerance, policy.TRIAL_ITERATIONS, is_racing=True)
        slack = policy.SLACK + policy.SLACK_PER_COORDINATE * sample.noise * spec.sizes.size / spec.sizes.count
        self.record = Optima.allocate(spec.sizes, noise=sample.noise, slack=0.0 if sample.is_whole else slack)
        self._round = Round.allocate(
            self._sizes,
            shards=sample.shards.views,
            evidence=sample.evidence.views,
            shard_count=len(sample.shards),
            evidence_n=data.evidence_n,
            points=data.points,
            optima=self.record,
            seed=options.seed * 0x9E3779B97F4A7C15 % 2**63,
            pass_cost=spec.pass_cost(sample.shards),
        )

    def of_another(
        self, spec: ModelSpec, iterations: int = policy.TRIAL_ITERATIONS, data: SearchData | None = None
    ) -> "Search":
        """By default on the same data. It has runs of at most that length."""
        options = replace(self._options, max_iterations=min(iterations, self._options.max_iterations))
        return Search(data or self.data, spec, options, self._clock)

    def _runner(self, mixture: Mixture) -> TrialRunner:
        return TrialRunner.allocate(self._sizes, round=self._round, mixture=mixture, points=self.data.points)

    def _read(self, trial: Trial) -> Fit:
        record, size = self.record, self._sizes.size
        fit = Fit.of(self.spec, record.read(trial.theta, size).copy(), trial.ending, trial.iterations, trial, record)
        fit.start, fit.from_start = record.read(trial.start, size).copy(), trial.origin == optima.GIVEN
        fit.number, fit.times_met = trial.number, trial.times_met
        return fit

    @lazy
    def best(self) -> Fit | None:
        return self._read(self.record.item("ranked", 0, Trial)) if self.record.kept else None

    @lazy
    def optima(self) -> list[Fit]:
        """Distinct, and best first."""
        others = [self._read(self.record.item("ranked", place, Trial)) for place in range(1, self.record.kept)]
        return [self.best, *others] if self.best else []

    @property
    def kept_bytes(self) -> int:
        """About what it holds between rounds. A trial that was never made takes at most a page."""
        trials = min(self.record.starts, policy.LARGEST_ROUND) + self.record.kept + 1
        touched = min(16 * self._sizes.size * trials + _PAGES_OF_TRIALS, self.record.memory.nbytes)
        return int(touched + 8 * self._sizes.size * _COPIES_IN_MODEL)

    def keep_for_salvage(self, fit: Fit) -> None:
        """For a search that only prepares another's start, and would be lost with the alarm."""
        if self._clock.is_armed and fit.log_likelihood > -math.inf:
            self._clock.reached = Reached(self.spec, fit.theta, fit.log_likelihood, 0, [])

    def given_plans(self) -> list[Plan]:
        """The caller's start. Where it leaves parameters open, several completions of it."""
        if not any(member.started for member in self.spec.members):
            return []
        theta = self._given.copy()
        weights = theta[: self._sizes.count]
        if (unset := np.isnan(weights)).any():
            weights[unset] = math.log(max(1 - np.exp(weights[~unset]).sum(), 1e-9) / unset.sum())
        return [COMPLETED] * policy.COMPLETIONS if np.isnan(theta).any() else [Plan(optima.GIVEN, theta)]

    def with_component(self, theta: Floats, k: int, moments: Floats | None, weight: float) -> Floats:
        """Component k gets those moments, or else the data's own."""
        start = Start.allocate(
            self._sizes, mixture=self.spec.mixture, points=self.data.points, theta=(new := theta.copy())
        )
        if moments is None:
            start.spread_around(0, 1.0)
        start.put(k, start.view("moments") if moments is None else moments, weight)
        return new

    def diagnose(self, theta: Floats, vacancy: int = -1) -> Diagnosis:
        """The vacant component, if any, gets parameters but no weight."""
        diagnosis, shards = Diagnosis.allocate(self._sizes), self.data.sample.shards
        diagnosis.view("theta")[:] = (
            theta if vacancy < 0 else self.with_component(theta, vacancy, None, math.exp(LOWEST))
        )
        diagnosis.examine(
            Tally.allocate(self._sizes, mixture=self.spec.mixture), self.data.points, shards.views, len(shards)
        )
        return diagnosis

    def _share_out(self, own: TrialRunner, passes: int) -> None:
        """What the trials are, and where they end, does not depend on the threads."""
        clock, idle = self._clock, [own]

        def work(first: int) -> None:
            if first and clock.cuts_search():
                return
            try:
                runner = idle.pop()
            except IndexError:
                runner = self._runner(self.spec.new_mixture())
            runner.take(first)
            while runner.work(passes):
                if clock.cuts_search():
                    runner.work(0)
                    break
            idle.append(runner)

        clock.control.workers.map(work, range(0, self._round.count, max(self._round.per_thread, 1)))

    def _play(self, purpose: int, plans: Sequence[Plan], rules: Rules, worthwhile: float = -math.inf) -> None:
        """That round, and any that follow from it."""
        if len(plans) > policy.LARGEST_ROUND:
            self._play(rounds.SINGLE, plans[: -policy.LARGEST_ROUND], rules, worthwhile)
        plans, round, runner = plans[-policy.LARGEST_ROUND :], self._round, self._runner(self.spec.mixture)
        for index, plan in enumerate(plans):
            if plan is FRESH and not self.record.starts:  # as new memory has it
                continue
            trial = self.record.item("trials", index, Trial)
            trial.origin, trial.vacancy, trial.has_donor = plan.origin, plan.vacancy, plan.donor is not None
            if plan.parent:
                trial.assign(parent=plan.parent)
            if plan.donor is not None:
                trial.assign(donor=plan.donor)
            if plan.start is not None:
                self.record.read(trial.start, len(plan.start))[:] = plan.start
        round.assign(rules=rules)
        round.purpose, round.count, round.worthwhile = purpose, len(plans), worthwhile
        rounds.open_round(runner)
        passes = int(policy.SLICE_WORK / round.pass_cost) + 1
        vars(self).pop("optima", None)
        vars(self).pop("best", None)
        while round.count and not (self.record.kept and self._clock.cuts_search()):
            if round.count <= round.per_thread:
                rounds.play_alone(runner, passes)
            else:
                self._share_out(runner, passes)
                rounds.close_round(runner)
            self._clock.check()

    def attempt(self, plans: Sequence[Plan], rules: Rules) -> list[Fit]:
        """Where each trial ended, if there was time for it. They do not join the optima."""
        found = []
        for first in range(0, len(plans), policy.LARGEST_ROUND):
            self._play(rounds.ATTEMPT, own := plans[first : first + policy.LARGEST_ROUND], rules)
            trials = [self.record.item("trials", index, Trial) for index in range(len(own))]
            found += [self._read(trial) for trial in trials if trial.times_met]
        return found

    def play(self, plans: Sequence[Plan], worthwhile: float = -math.inf) -> None:
        """One round. A trial gives up when it sees that it cannot come near the best."""
        self._play(rounds.SINGLE, plans, self._racing, worthwhile)

    def play_briefly(self, plans: Sequence[Plan], wanted: float, worthwhile: float = -math.inf) -> None:
        """Where passes are dear, a trial is left once it is sure to end below what is wanted."""
        cost = self._round.pass_cost
        self._round.wanted = wanted if cost > policy.IMPATIENT_PASS else -math.inf
        first = 2 if cost > policy.COSTLY_PASS else len(plans)  # they give the others a target
        for own in filter(None, (plans[:first], plans[first:])):
            self.play(own, worthwhile)
        self._round.wanted = -math.inf

    def explore(
        self,
        seeds: Sequence[Plan] = (),
        worthwhile: float = -math.inf,
        work: float = policy.MOST_WORK,
        enough: float = math.inf,
    ) -> None:
        """Go on until the best has stood for long enough. Optima below `worthwhile` are of no interest.

        With `enough`, the only question is whether one is that high, so the search may end with none at all.
        """
        members, asked = self.spec.members, self.spec.asked_count
        if asked == 1 or not any(own.family.estimated for own in members):
            has_several = members[0].family.has_local_optima or asked < len(members)
            self.play([*seeds, *[FRESH] * (len(STYLES) if has_several else 1)])
            return
        self._round.most_work, self._round.doubtful, self._round.enough = work, self.doubtful or asked, enough
        worthwhile = worthwhile if enough < math.inf or (self.best and self.best.is_sound) else -math.inf
        if self._round.pass_cost > policy.COSTLY_PASS and not self.record.kept:
            self.play([*seeds, FRESH, FRESH], worthwhile)
            seeds = ()
        fresh = [FRESH] * max(len(STYLES) - self.record.fresh_starts, 0 if seeds else 1)
        self._play(rounds.OPENING, [*seeds, *fresh], self._racing, worthwhile)
