"""The search for one model's best sound optimum: rounds of trials, whose results steer the next round."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.fitting.clock import Clock
from mixserve.core.fitting.em import SLICE_COST, rank_of, rules_for
from mixserve.core.fitting.ground import Ground
from mixserve.core.fitting.passes import pass_cost
from mixserve.core.jit.declare import address_of
from mixserve.core.kernels import run as machine
from mixserve.core.kernels import trials as compiled
from mixserve.core.kernels.blocks import FAST_CUTOFF
from mixserve.core.kernels.fresh import STYLES
from mixserve.core.models.blueprint import Blueprint
from mixserve.core.options import FitOptions

TRIAL_TOLERANCE = 0.05
_TRIAL_ITERATIONS = 300
_SAME_OPTIMUM = 0.01
_TYPICAL_PASSES = 20
_TASK_COST = 4e5
"""Nanoseconds of work worth handing to another thread."""
_COSTLY = 2e5
"""Nanoseconds for one pass."""
_CHEAP_WORK = 5e7
"""Nanoseconds that a small problem with many optima may spend in any case."""
_SAMPLE_WORK = 2e9
"""Nanoseconds that a search of a random sample may go on without a gain."""
_MOST_WORK = 1.5e10
"""Nanoseconds after which any search ends."""
_ELITE, _DONORS, _MOST_KEPT = 3, 16, 64
_STEPPING_STONE = 15.0
"""An optimum this far below the best may still lead beyond it, so its trial runs to the end."""
_NEAR = 60.0
"""A trial that ends within this of the best, but not at it, is a near miss."""
_OUTDONE = 2.0
"""By how much a smaller model must beat an optimum to rule it out."""


class Trial(NamedTuple):
    origin: int
    start: Floats | None = None
    """For READY, its theta; for MOVED, the parent's profile."""
    vacancy: int = -1
    donor: Floats | None = None
    """Another optimum's theta, which may lend the parent a component."""


@dataclass(slots=True, eq=False)
class Optimum:
    log_likelihood: float
    is_sound: bool
    ending: int
    label_fit: float
    remainder: float
    """The log-likelihood without its flawed components."""
    start: Floats
    theta: Floats
    from_start: bool
    count: int = 1
    profile: Floats | None = None
    children: int = 0

    @property
    def rank(self) -> tuple[bool, float]:
        return rank_of(self.log_likelihood, self.is_sound, self.remainder == self.log_likelihood)


FRESH, RANDOM, COMPLETED = Trial(compiled.FRESH), Trial(compiled.RANDOM), Trial(compiled.COMPLETED)


def _best_first(optimum: Optimum) -> tuple[bool, float]:
    return not optimum.is_sound, -optimum.rank[1]


class Search:
    def __init__(self, ground: Ground, blueprint: Blueprint, options: FitOptions, clock: Clock) -> None:
        self.ground, self.blueprint, self._options, self._clock = ground, blueprint, options, clock
        self.optima: list[Optimum] = []
        """Distinct, and best first."""
        self.starts = self.iterations = self._fresh = 0
        self._improved_at = 0
        self._floor = -math.inf
        """Fewer components do this well, so an optimum below it is a trap of EM and no answer."""
        self._heights: list[float] = []
        """The log-likelihood that each trial reached."""
        self._cost = pass_cost(blueprint, ground.sample.pieces)
        self._scale = max(ground.sample.noise, 1.0)
        self._arena = compiled.Arena(
            layout=blueprint.layout,
            shards=ground.sample.pieces.structs,
            evidence=ground.sample.evidence.structs,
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

    def attempt(self, trials: Sequence[Trial], rules: machine.Rules) -> list[Optimum]:
        """Where each trial ended. What the trials are, and where they end, does not depend on the threads."""
        layout, count = self.blueprint.layout, len(trials)
        starts, ends = np.zeros((2, count, self.blueprint.size))
        outcomes, plans = np.zeros((count, compiled.OUTCOME_SIZE)), []
        arrays = {id(array): array for trial in trials for array in (trial.start, trial.donor) if array is not None}
        addresses = {key: address_of(array) for key, array in arrays.items()}
        for index, (origin, start, vacancy, donor) in enumerate(trials):
            if origin in (compiled.READY, compiled.GIVEN):
                starts[index] = start
            # Fresh starts are numbered apart, so that they go through their styles in turn.
            is_fresh, parent = origin == compiled.FRESH, addresses.get(id(start), 0)
            serial = self._fresh if is_fresh else (1 << 30) + self.starts + index
            plans.append((origin, serial, parent, vacancy, addresses.get(id(donor), parent)))
            self._fresh += is_fresh
        shared = {"rules": rules, "plans": np.array(plans), "starts": starts, "ends": ends, "outcomes": outcomes}
        memory_size, passes = compiled.batch_size(layout), int(SLICE_COST / self._cost) + 1
        share = max(int(_TASK_COST / (_TYPICAL_PASSES * self._cost)), 1)
        known = self.optima[0].log_likelihood if self.optima and self.optima[0].is_sound else -math.inf

        def work(first: int) -> range:
            if (first or self.optima) and self._clock.cuts_search():
                return range(0)
            batch = compiled.Batch(
                **shared, next=first, last=min(first + share, count), known=known, memory=np.zeros(memory_size)
            )
            compiled.run_trials(self._arena, batch, passes)
            while batch.next < batch.last and not self._clock.cuts_search():
                compiled.run_trials(self._arena, batch, passes)
            if batch.begun:
                compiled.run_trials(self._arena, batch, 0)
            return range(first, batch.next)

        finished = self._clock.control.workers.map(work, range(0, count, share))
        rows, ended = outcomes.tolist(), []
        for index in chain.from_iterable(finished):
            log_likelihood, ending, iterations, is_sound, label_fit, remainder = rows[index]
            self.starts, self.iterations = self.starts + 1, self.iterations + int(iterations)
            from_start = trials[index].origin == compiled.GIVEN
            ended.append(
                Optimum(
                    log_likelihood,
                    bool(is_sound),
                    int(ending),
                    label_fit,
                    remainder,
                    starts[index],
                    ends[index],
                    from_start,
                )
            )
        return ended

    def play(self, trials: Sequence[Trial], target: float = -math.inf) -> None:
        """One round. A trial gives up when it sees that it cannot reach the target."""
        rules = rules_for(self._options, FAST_CUTOFF, target, TRIAL_TOLERANCE * self._scale, _TRIAL_ITERATIONS)
        for found in self.attempt(trials, rules):
            if found.ending != machine.IMPOSSIBLE:
                self._heights.append(-math.inf if found.ending == machine.COLLAPSED else found.log_likelihood)
                self._admit(found)

    def _admit(self, found: Optimum) -> None:
        best, same = self.optima[0] if self.optima else None, _SAME_OPTIMUM * self._scale
        if best and found.ending in (machine.OUTRUN, machine.COLLAPSED) and found.rank <= best.rank:
            return
        if not found.is_sound:
            self._floor = max(self._floor, found.remainder - _OUTDONE * self._scale - self.slack)
        if self._floor > -math.inf:
            for optimum in (found, *self.optima):
                if optimum.is_sound and optimum.log_likelihood < self._floor:
                    optimum.is_sound, optimum.remainder = False, -math.inf
            self.optima.sort(key=_best_first)
        for known in self.optima:
            if known.is_sound == found.is_sound and abs(known.log_likelihood - found.log_likelihood) < same:
                known.count += 1
                return
        if found.ending == machine.RETURNED:
            return
        if best is None or (
            found.is_sound and found.rank > (best.is_sound, best.log_likelihood + 0.1 + self.ground.sample.noise)
        ):
            self._improved_at = self.starts
        bisect.insort(self.optima, found, key=_best_first)
        del self.optima[_MOST_KEPT:]

    def _next_round(self) -> list[Trial]:
        """Mostly moves from the best few optima; one in four takes a component from a lesser optimum."""
        size = 8 if self.starts < 16 else 16 if self._cost > 2e4 or self.starts < 64 else 32
        trials = [FRESH] * (0 if size == 8 else 4)
        elite = [optimum for optimum in self.optima[:_ELITE] if optimum.is_sound] or self.optima[:_ELITE]
        while len(trials) < size:
            # Each gets half as many moves as the one above it, and a newcomer first catches up.
            _, parent = min(enumerate(elite), key=lambda item: (item[1].children + 8) << item[0])
            parent.children += 4
            if parent.profile is None:
                parent.profile = self.profile(parent.theta)
            donor = self.optima[(self.starts + len(trials)) // 4 % min(len(self.optima), _DONORS)]
            trials += [Trial(compiled.MOVED, parent.profile)] * 3 + [
                Trial(compiled.MOVED, parent.profile, -1, donor.theta)
            ]
        return trials

    def _patience(self, least: int, worthwhile: float) -> float:
        """How many trials in a row may fail to improve on the best. Many near misses show a rugged likelihood."""
        count, best = len(self.blueprint.members), self.optima[0]
        if not best.is_sound:
            return 8 * least
        if best.log_likelihood < worthwhile and not self.ground.sample.noise:
            return least
        gaps = [(best.log_likelihood - height) / self._scale for height in self._heights[-128:]]
        returned, near = (
            sum(abs(gap) < 0.1 for gap in gaps) / len(gaps),
            sum(0.1 < gap < _NEAR for gap in gaps) / len(gaps),
        )
        doubt = min(near / 0.05, 1) * min(max(0.6 - returned, 0) / 0.4, 1)
        rugged = 26 * min(count, 16) * (1 + min(self.blueprint.dimensions, 12) / 2)
        rivals = sum(o.is_sound and o.log_likelihood > best.log_likelihood - 5 * self._scale for o in self.optima) - 1
        cheap = min(_CHEAP_WORK / (_TYPICAL_PASSES * self._cost), 50 * rivals)
        if self.ground.sample.noise:  # the finer structure of a random sample is its own, not the data's
            return least + min(2 * least + doubt * rugged / 2, _SAMPLE_WORK / (_TYPICAL_PASSES * self._cost))
        return least + doubt * max(rugged, cheap, 2 * self._improved_at)

    def _target(self, worthwhile: float) -> float:
        if not self.optima or not self.optima[0].is_sound:
            return -math.inf
        return (
            max(self.optima[0].log_likelihood - min(_STEPPING_STONE, len(self.blueprint.members)), worthwhile)
            - self.slack
        )

    def explore(self, seeds: Sequence[Trial] = (), worthwhile: float = -math.inf) -> None:
        """Go on until the best has stood for long enough. Optima below `worthwhile` are of no interest."""
        members = self.blueprint.members
        if len(members) == 1 or not any(member.family.estimated for member in members):
            # Only a t can have several optima by itself.
            self.play([*seeds] + [FRESH] * (8 if members[0].family.name == "student_t" else 1))
            return
        if self._cost > _COSTLY and not self.optima:  # the likeliest starts first, to give the rest a target
            self.play([*seeds, FRESH, FRESH])
            seeds = ()
        self.play([*seeds] + [FRESH] * max(STYLES - self._fresh, 0), self._target(worthwhile))
        self._improved_at = max(self.starts - STYLES, 0)
        least = (6 + 4 * len(members)) * (1 if len(set(self.blueprint.kinds)) == 1 else 2)
        while self.optima and (
            (idle := self.starts - self._improved_at) < least or idle < self._patience(least, worthwhile)
        ):
            if self.iterations * self._cost > _MOST_WORK or self._clock.cuts_search():
                return
            self.play(self._next_round(), self._target(worthwhile))
