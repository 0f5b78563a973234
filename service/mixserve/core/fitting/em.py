"""Takes one run of EM to its end, on a sample or on all the data, and judges where it ended."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.fitting.clock import Clock
from mixserve.core.fitting.passes import audit_all, audit_together, pass_cost, sweep_all
from mixserve.core.jit.declare import address_of
from mixserve.core.kernels import run as machine
from mixserve.core.kernels import soundness
from mixserve.core.kernels.linear import copy
from mixserve.core.kernels.optima import merit
from mixserve.core.models.blueprint import Blueprint
from mixserve.core.observations.pieces import Shards
from mixserve.core.observations.source import Source
from mixserve.core.options import FitOptions
from mixserve.core.results import Status

SLICE_COST = 1e7
"""Nanoseconds of compiled work between looks at the clock."""


@dataclass(slots=True)
class Fit:
    blueprint: Blueprint
    theta: Floats
    log_likelihood: float
    label_fit: float
    """The log-likelihood of the likeliest labels, given the data."""
    iterations: int
    ending: int
    """The run's status. RUNNING means that time ran out."""
    is_sound: bool
    flaws: list[int]
    masses: list[float]
    trace: list[float]
    from_start: bool = False
    trial_number: int = 0
    """Of the search's trial that this run finished."""

    @property
    def status(self) -> Status:
        if self.ending == machine.RUNNING:
            return "time_limit"
        if not self.is_sound and (self.ending != machine.OUT_OF_ITERATIONS or soundness.COLLAPSED in self.flaws):
            return "degenerate"
        return "converged" if self.ending == machine.CONVERGED else "max_iterations"

    @property
    def has_only_spares(self) -> bool:
        return set(self.flaws) <= {soundness.SOUND, soundness.REDUNDANT}

    @property
    def rank(self) -> tuple[bool, float]:
        """Higher is better."""
        return self.is_sound, merit(self.log_likelihood, self.is_sound, self.has_only_spares)


@lru_cache(64)
def _rules(tolerance: float, iterations: int, accelerate: bool, cutoff: float, racing: bool) -> machine.Rules:
    return machine.Rules(
        tolerance=tolerance, max_iterations=iterations, accelerate=accelerate, cutoff=cutoff, racing=racing
    )


def rules_for(
    options: FitOptions, cutoff: float, tolerance: float = 0.0, iterations: float = math.inf, racing: bool = False
) -> machine.Rules:
    """`tolerance` and `iterations` can only loosen the caller's. A racing run may give up."""
    iterations = int(min(options.max_iterations, iterations))
    return _rules(max(options.tolerance, tolerance), iterations, options.accelerate, cutoff, racing)


class Runner:
    def __init__(
        self, blueprint: Blueprint, start: Floats, clock: Clock, trace_length: int = 0, target: float = -math.inf
    ) -> None:
        self._blueprint, self._clock, layout = blueprint, clock, blueprint.layout
        self._memory = np.zeros(blueprint.frame.run_size)
        self._run = machine.Run.from_address(machine.open_run(layout, self._memory))  # type: ignore[arg-type]
        if trace_length:
            self._trace = np.empty(trace_length)
            self._run.traced, self._run.trace = True, address_of(self._trace)
        machine.begin_run(layout, self._run, start, target, -math.inf)

    def _goes_on(self) -> bool:
        return self._run.status == machine.RUNNING and bool(self._run.fresh or not self._clock.is_out())

    def run_on(self, pieces: Shards, rules: machine.Rules) -> None:
        shards, passes = pieces.structs, int(SLICE_COST / pass_cost(self._blueprint, pieces)) + 1
        while self._goes_on():
            machine.drive(self._blueprint.layout, self._run, rules, shards, len(pieces), passes)

    def forget(self) -> None:
        self._run.remembered = 0

    def run_on_all(self, source: Source, rules: machine.Rules) -> None:
        """From where it stands, with the curvature that it has learnt."""
        blueprint, run, trial = self._blueprint, self._run, np.empty((1, self._blueprint.size))
        machine.resume_run(blueprint.layout, run)
        while self._goes_on():
            copy(run.trial, trial, blueprint.size)
            copy(sweep_all(source, blueprint, trial, rules.cutoff), run.statistics, blueprint.frame.statistics_size)
            machine.advance(blueprint.layout, run, rules)

    def theta(self) -> Floats:
        theta = np.empty(self._blueprint.size)
        machine.read_theta(self._blueprint.layout, self._run, theta)
        return theta

    def result(self, data: Source | Shards, n: float) -> Fit:
        blueprint, run, theta = self._blueprint, self._run, self.theta()
        tally = (
            audit_all(data, blueprint, theta) if isinstance(data, Source) else audit_together(blueprint, theta, n, data)
        )
        flaws = np.empty(len(blueprint.members))
        is_sound = bool(soundness.judge(blueprint.layout, theta, n, tally, flaws)) and run.status != machine.IMPOSSIBLE
        masses = tally[1 + soundness.TALLY_MASS :: blueprint.frame.tally_width].tolist()
        # A step within rounding error of the last is taken, and must not show as a fall.
        trace = np.maximum.accumulate(self._trace[: run.iterations]).tolist() if run.traced else []
        return Fit(
            blueprint,
            theta,
            run.log_likelihood,
            float(tally[0]),
            run.iterations,
            run.status,
            is_sound,
            [int(flaw) for flaw in flaws.tolist()],
            masses,
            trace,
        )
