"""The search for one model's best sound optimum. The kernels plan its rounds; here they get threads and a clock."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.fitting.clock import Clock
from mixserve.core.fitting.em import SLICE_COST, rules_for
from mixserve.core.fitting.ground import Ground
from mixserve.core.fitting.passes import pass_cost
from mixserve.core.jit.declare import address_of
from mixserve.core.kernels import optima as ledger
from mixserve.core.kernels import rounds
from mixserve.core.kernels import run as machine
from mixserve.core.kernels import trials as compiled
from mixserve.core.kernels.blocks import FAST_CUTOFF
from mixserve.core.kernels.fresh import STYLES
from mixserve.core.lazy import lazy
from mixserve.core.models.blueprint import Blueprint
from mixserve.core.options import FitOptions

TRIAL_TOLERANCE = 0.05
_TRIAL_ITERATIONS = 300
_COSTLY = 2e5
"""Nanoseconds for one pass."""


class Trial(NamedTuple):
    origin: int
    start: Floats | None = None
    """For READY and GIVEN, its theta; for MOVED, the parent's profile."""
    vacancy: int = -1
    donor: Floats | None = None
    """Another optimum's theta, which may lend the parent a component."""


FRESH, RANDOM, COMPLETED = Trial(compiled.FRESH), Trial(compiled.RANDOM), Trial(compiled.COMPLETED)


class Optimum:
    """Where a trial ended, from its record."""

    def __init__(self, record: Floats) -> None:
        figures, size = record[: ledger.FIGURES].tolist(), (len(record) - ledger.FIGURES) // 2
        self.log_likelihood: float = figures[ledger.LOG_LIKELIHOOD]
        self.label_fit: float = figures[ledger.LABEL_FIT]
        self.is_sound, self.from_start = figures[ledger.IS_SOUND] > 0, figures[ledger.FROM_START] > 0
        self.rank: tuple[bool, float] = self.is_sound, figures[ledger.MERIT]
        self.ending, self.times_met = int(figures[ledger.ENDING]), int(figures[ledger.TIMES_MET])
        self.number = int(figures[ledger.NUMBER])
        self.start, self.theta = record[ledger.FIGURES : -size], record[-size:]


class Search:
    def __init__(self, ground: Ground, blueprint: Blueprint, options: FitOptions, clock: Clock) -> None:
        self.ground, self.blueprint, self._clock, sample = ground, blueprint, clock, ground.sample
        tolerance = TRIAL_TOLERANCE * max(sample.noise, 1.0)
        self._racing = rules_for(options, FAST_CUTOFF, tolerance, _TRIAL_ITERATIONS, racing=True)
        self._records = np.empty((ledger.MOST_KEPT + 1, ledger.FIGURES + 2 * blueprint.size))
        self.findings = ledger.Findings(
            records=self._records,
            width=self._records.shape[1],
            heights=np.empty(ledger.RECENT_TRIALS),
            floor=-math.inf,
            noise=sample.noise,
            slack=0.0 if sample.is_whole else 3.0 + 1.5 * sample.noise * blueprint.stride,
        )
        self._arena = compiled.Arena(
            layout=blueprint.layout,
            shards=sample.pieces.structs,
            evidence=sample.evidence.structs,
            count=len(sample.pieces),
            evidence_n=ground.evidence_n,
            sites=ground.sites,
            seed=options.seed * 0x9E3779B97F4A7C15 % 2**63,
            pass_cost=pass_cost(blueprint, sample.pieces),
            findings=self.findings,
        )
        self._profile_size = compiled.profile_size(self._arena)

    @lazy
    def optima(self) -> list[Optimum]:
        """Distinct, and best first."""
        return [Optimum(record) for record in self._records[: self.findings.kept].copy()]

    def given_trials(self) -> list[Trial]:
        """The caller's start. Where it leaves parameters open, several completions of it."""
        if not any(member.started for member in self.blueprint.members):
            return []
        theta = self.blueprint.given.copy()
        weights = self.blueprint.rows(theta)[:, 0]
        if (unset := np.isnan(weights)).any():
            weights[unset] = math.log(max(1 - np.exp(weights[~unset]).sum(), 1e-9) / unset.sum())
        return [COMPLETED] * 8 if np.isnan(theta).any() else [Trial(compiled.GIVEN, theta)]

    def profile(self, theta: Floats, vacancy: int = -1) -> Floats:
        profile = np.zeros(self._profile_size)
        profile[: len(theta)] = theta
        compiled.make_profile(self._arena, profile, vacancy)
        return profile

    def _share_out(self, round: compiled.Round, passes: int) -> None:
        """What the trials are, and where they end, does not depend on the threads."""
        arena, clock, layout = self._arena, self._clock, self.blueprint.layout

        def work(first: int) -> None:
            if first and clock.cuts_search():
                return
            memory = np.zeros(compiled.share_size(layout))
            share = compiled.open_share(layout, round, memory, first)
            while compiled.run_trials(arena, share, passes):
                if clock.cuts_search():
                    compiled.run_trials(arena, share, 0)
                    return

        clock.control.workers.map(work, range(0, round.count, max(round.per_thread, 1)))

    def _play(
        self, purpose: int, trials: Sequence[Trial], rules: machine.Rules, worthwhile: float = -math.inf
    ) -> Floats:
        """That round, and any that follow from it. Returns the records of the last."""
        arena, goes_on = self._arena, purpose == rounds.OPENING
        room = max(len(trials), rounds.LARGEST_ROUND * goes_on)
        plans, records = np.zeros((room, compiled.PLAN_SIZE), np.int64), np.zeros((room, self._records.shape[1]))
        for index, trial in enumerate(trials):
            if trial is FRESH:  # its plan is all zeros
                continue
            parent = 0 if trial.start is None else address_of(trial.start)
            donor = parent if trial.donor is None else address_of(trial.donor)
            plans[index] = trial.origin, 0, parent, trial.vacancy, donor
            if trial.origin >= compiled.READY:
                records[index, ledger.FIGURES : -self.blueprint.size] = trial.start
        profiles = np.zeros((rounds.ELITE * goes_on, 1 + self._profile_size))
        round = compiled.Round(
            purpose=purpose,
            rules=rules,
            count=len(trials),
            plans=plans,
            records=records,
            profiles=profiles,
            worthwhile=worthwhile,
        )
        rounds.open_round(arena, round)
        passes = int(SLICE_COST / arena.pass_cost) + 1
        while not (self.findings.kept and self._clock.cuts_search()):
            if round.count <= round.per_thread:
                rounds.play_alone(arena, round, passes)
            else:
                self._share_out(round, passes)
                rounds.close_round(arena, round)
            if not round.count:
                break
        vars(self).pop("optima", None)
        return records

    def attempt(self, trials: Sequence[Trial], rules: machine.Rules) -> list[Optimum]:
        """Where each trial ended, if there was time for it. They do not join the optima."""
        return [Optimum(record) for record in self._play(rounds.ATTEMPT, trials, rules) if record[ledger.TIMES_MET]]

    def play(self, trials: Sequence[Trial]) -> None:
        """One round. A trial gives up when it sees that it cannot come near the best."""
        self._play(rounds.SINGLE, trials, self._racing)

    def explore(self, seeds: Sequence[Trial] = (), worthwhile: float = -math.inf) -> None:
        """Go on until the best has stood for long enough. Optima below `worthwhile` are of no interest."""
        members = self.blueprint.members
        if len(members) == 1 or not any(member.family.estimated for member in members):
            # Only a t can have several optima by itself.
            self.play([*seeds] + [FRESH] * (8 if members[0].family.name == "student_t" else 1))
            return
        if self._arena.pass_cost > _COSTLY and not self.findings.kept:  # the likeliest first, to give the rest a target
            self.play([*seeds, FRESH, FRESH])
            seeds = ()
        fresh = [FRESH] * max(STYLES - self.findings.fresh_starts, 0 if seeds else 1)
        self._play(rounds.OPENING, [*seeds, *fresh], self._racing, worthwhile)
