"""The search for one model's best sound optimum: rounds of trials, whose results steer the next round."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.fitting.clock import Clock
from mixserve.core.fitting.em import SLICE_COST, rules_for
from mixserve.core.fitting.ground import Ground
from mixserve.core.fitting.passes import pass_cost
from mixserve.core.kernels import run as machine
from mixserve.core.kernels import trials as compiled
from mixserve.core.kernels.blocks import FAST_CUTOFF
from mixserve.core.models.blueprint import Blueprint
from mixserve.core.options import FitOptions

TRIAL_TOLERANCE = 0.05
_TRIAL_ITERATIONS = 300
_SAME_OPTIMUM = 0.01
_TYPICAL_PASSES = 20
_TASK_COST = 2e5
"""Nanoseconds of work worth handing to another thread."""
_ELITE = 4
_MOST_WORK = 1.2e10


class Trial(NamedTuple):
    origin: int
    start: Floats | None = None
    """For READY, its theta; for MOVED, the parent's profile."""
    vacancy: int = -1


@dataclass(slots=True, eq=False)
class Optimum:
    log_likelihood: float
    is_sound: bool
    ending: int
    label_fit: float
    start: Floats
    theta: Floats
    from_start: bool
    count: int = 1
    profile: Floats | None = None
    children: int = 0

    @property
    def rank(self) -> tuple[bool, float]:
        return self.is_sound, self.log_likelihood


FRESH, RANDOM, COMPLETED = Trial(compiled.FRESH), Trial(compiled.RANDOM), Trial(compiled.COMPLETED)


class Search:
    def __init__(self, ground: Ground, blueprint: Blueprint, options: FitOptions, clock: Clock) -> None:
        self.ground, self.blueprint, self._options, self._clock = ground, blueprint, options, clock
        self.optima: list[Optimum] = []
        """Distinct, and best first."""
        self.starts = self.iterations = self._fresh = 0
        self._improved_at = 0
        self._cost = pass_cost(blueprint, ground.sample.pieces)
        self._scale = max(ground.sample.noise, 1.0)
        self._arena = compiled.Arena(
            layout=blueprint.layout,
            shards=ground.shards,
            evidence=ground.evidence,
            count=len(ground.sample.pieces),
            evidence_n=ground.evidence_n,
            sites=ground.sites,
            seed=options.seed * 0x9E3779B97F4A7C15 % 2**63,
        )

    @property
    def slack(self) -> float:
        """How far below the best on the sample an optimum may lie, and yet be the best on all the data."""
        sample = self.ground.sample
        return 0.0 if sample.is_whole else 3.0 + 1.5 * sample.noise * self.blueprint.stride

    def given_trials(self) -> list[Trial]:
        """The caller's start. Where it leaves parameters open, several completions of it."""
        members = self.blueprint.members
        if not any(member.values.keys() - member.held.keys() for member in members if member.values):
            return []
        theta = self.blueprint.given.copy()
        weights = self.blueprint.rows(theta)[:, 0]
        if (unset := np.isnan(weights)).any():
            weights[unset] = math.log(max(1 - np.exp(weights[~unset]).sum(), 1e-9) / unset.sum())
        return [COMPLETED] * 8 if np.isnan(theta).any() else [Trial(compiled.GIVEN, theta)]

    def profile(self, theta: Floats, vacancy: int = -1) -> Floats:
        profile = np.zeros(self.blueprint.size + 2 * len(self.blueprint.members) + self.ground.padded)
        profile[: len(theta)] = theta
        compiled.make_profile(self._arena, profile, vacancy, np.empty(self.ground.padded, np.int64))
        return profile

    def profile_of(self, optimum: Optimum) -> Floats:
        if optimum.profile is None:
            optimum.profile = self.profile(optimum.theta)
        return optimum.profile

    def attempt(self, trials: Sequence[Trial], rules: machine.Rules) -> list[Optimum]:
        """Where each trial ended. What the trials are, and where they end, does not depend on the threads."""
        layout, count = self.blueprint.layout, len(trials)
        starts, ends = np.zeros((2, count, self.blueprint.size))
        outcomes, plans = np.zeros((count, compiled.OUTCOME_SIZE)), []
        addresses: dict[int, int] = {}
        for index, (origin, start, vacancy) in enumerate(trials):
            is_fresh = origin == compiled.FRESH
            if origin == compiled.MOVED and start is not None and id(start) not in addresses:
                addresses[id(start)] = start.ctypes.data
            elif origin in (compiled.READY, compiled.GIVEN):
                starts[index] = start
            # Fresh starts are numbered apart, so that they go through their styles in turn.
            plans.append(
                (
                    origin,
                    self._fresh if is_fresh else (1 << 30) + self.starts + index,
                    addresses.get(id(start), 0),
                    vacancy,
                )
            )
            self._fresh += is_fresh
        shared = {"rules": rules, "plans": np.array(plans), "starts": starts, "ends": ends, "outcomes": outcomes}
        workers, memory_size, passes = (
            self._clock.control.workers,
            compiled.batch_size(layout),
            int(SLICE_COST / self._cost) + 1,
        )
        share = count if workers.threads == 1 else max(int(_TASK_COST / (_TYPICAL_PASSES * self._cost)), 1)

        def work(first: int) -> range:
            if (first or self.optima) and self._clock.cuts_search():
                return range(0)
            batch = compiled.Batch(**shared, next=first, last=min(first + share, count), memory=np.zeros(memory_size))
            compiled.run_trials(self._arena, batch, passes)
            while batch.next < batch.last and not self._clock.cuts_search():
                compiled.run_trials(self._arena, batch, passes)
            if batch.begun:
                compiled.run_trials(self._arena, batch, 0)
            return range(first, batch.next)

        done = [index for indices in workers.map(work, range(0, count, share)) for index in indices]
        rows, ended = outcomes.tolist(), []
        for index in done:
            log_likelihood, ending, iterations, is_sound, label_fit = rows[index]
            self.starts, self.iterations = self.starts + 1, self.iterations + int(iterations)
            from_start = trials[index].origin in (compiled.GIVEN, compiled.COMPLETED)
            ended.append(
                Optimum(log_likelihood, bool(is_sound), int(ending), label_fit, starts[index], ends[index], from_start)
            )
        return ended

    def play(self, trials: Sequence[Trial], target: float = -math.inf) -> None:
        """One round. A trial gives up when it sees that it cannot reach the target."""
        rules = rules_for(self._options, FAST_CUTOFF, target, TRIAL_TOLERANCE * self._scale, _TRIAL_ITERATIONS)
        same = _SAME_OPTIMUM * self._scale
        for found in self.attempt(trials, rules):
            best = self.optima[0] if self.optima else None
            if found.ending == machine.IMPOSSIBLE or (
                found.ending in (machine.OUTRUN, machine.COLLAPSED) and best and found.rank <= best.rank
            ):
                continue
            for known in self.optima:
                if known.is_sound == found.is_sound and abs(known.log_likelihood - found.log_likelihood) < same:
                    known.count += 1
                    break
            else:
                if best is None or (
                    found.is_sound and (not best.is_sound or found.log_likelihood > best.log_likelihood + 10 * same)
                ):
                    self._improved_at = self.starts
                self.optima.append(found)
                self.optima.sort(key=lambda optimum: optimum.rank, reverse=True)

    def _elite(self) -> list[Optimum]:
        return [optimum for optimum in self.optima[:_ELITE] if optimum.is_sound] or self.optima[:1]

    def _next_round(self, size: int) -> list[Trial]:
        elite, trials = self._elite(), [FRESH] * (size // 4)
        while len(trials) < size:
            # The best gets half of the moves, the second a quarter, and so on; a newcomer first catches up.
            parent = min(enumerate(elite), key=lambda item: (item[1].children + 8) * 2 ** item[0])[1]
            parent.children += 2
            trials += [Trial(compiled.MOVED, self.profile_of(parent))] * 2
        return trials

    def _patience(self) -> float:
        """How many trials in a row may fail to improve on the best."""
        count, best = len(self.blueprint.members), self.optima[0]
        rivals = sum(optimum.is_sound for optimum in self.optima) - 1
        if best.is_sound and not rivals and best.count >= 0.4 * self.starts:
            return 4 + 4 * count
        affordable = PATIENCE_WORK / (_TYPICAL_PASSES * self._cost)
        return min(
            max(affordable, PER_K * count),
            PER_RIVAL * count * self.blueprint.dimensions * (1 + min(max(rivals, 0), 30)),
        )

    def explore(self, seeds: Sequence[Trial] = (), worthwhile: float = -math.inf) -> None:
        """Go on until the best has stood for long enough. Optima below `worthwhile` are of no interest."""
        members = self.blueprint.members
        if len(members) == 1 or not any(member.family.estimated for member in members):
            # Only a t can have several optima by itself.
            self.play([*seeds] + [FRESH] * (8 if members[0].family.name == "student_t" else 1))
            return
        self.play([*seeds] + [FRESH] * max(8 - self._fresh, 0), self._target(worthwhile))
        self._improved_at = max(self._improved_at, self.starts - 8)
        while (
            self.optima
            and self.starts - self._improved_at < self._patience()
            and self.iterations * self._cost < _MOST_WORK
        ):
            if self._clock.cuts_search():
                return
            size = 8 if self.starts < 16 else 16 if self._cost > 2e4 or self.starts < 64 else 32
            self.play(self._next_round(size), self._target(worthwhile))

    def _target(self, worthwhile: float) -> float:
        if not self.optima or not self.optima[0].is_sound:
            return -math.inf
        return max(self.optima[0].log_likelihood - MARGIN, worthwhile) - self.slack


import os

PATIENCE_WORK, PER_K, PER_RIVAL, MARGIN = map(float, os.environ.get("TUNE", "3e7,12,4,3").split(","))
