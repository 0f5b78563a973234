"""Takes one run of EM to its end, on a sample or on all the data, and judges where it ended."""

import math
from dataclasses import dataclass

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.fitting.clock import Clock
from mixserve.core.fitting.passes import audit_all, audit_together, pass_cost, sweep_all
from mixserve.core.jit.declare import address_of
from mixserve.core.kernels import run as machine
from mixserve.core.kernels import soundness
from mixserve.core.kernels.blocks import open_workspace, workspace_size
from mixserve.core.kernels.linear import copy
from mixserve.core.models.blueprint import Blueprint
from mixserve.core.observations.pieces import Shards
from mixserve.core.observations.source import Source
from mixserve.core.options import FitOptions
from mixserve.core.results import Status

SLICE_COST = 1e7
"""Nanoseconds of compiled work between looks at the clock."""


SPIKE = 120.0
"""About the most that collapsing onto one observation can add to a log-likelihood."""


def rank_of(log_likelihood: float, is_sound: bool, has_only_spares: bool) -> tuple[bool, float]:
    """Higher is better. Of two unsound optima, one with a component to spare says more than one with a stray spike."""
    return is_sound, log_likelihood + SPIKE * (has_only_spares and not is_sound)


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
    optimum: object = None
    """The search's record of the trial that this run finished."""

    @property
    def status(self) -> Status:
        if self.ending == machine.RUNNING:
            return "time_limit"
        if not self.is_sound and (self.ending != machine.OUT_OF_ITERATIONS or soundness.COLLAPSED in self.flaws):
            return "degenerate"
        return "converged" if self.ending == machine.CONVERGED else "max_iterations"

    @property
    def rank(self) -> tuple[bool, float]:
        return rank_of(self.log_likelihood, self.is_sound, set(self.flaws) <= {soundness.SOUND, soundness.REDUNDANT})


def rules_for(
    options: FitOptions,
    cutoff: float,
    target: float | None = None,
    tolerance: float = 0.0,
    iterations: float = math.inf,
) -> machine.Rules:
    """`tolerance` and `iterations` can only loosen the caller's. With a `target` the run may give up."""
    return machine.Rules(
        tolerance=max(options.tolerance, tolerance),
        max_iterations=int(min(options.max_iterations, iterations)),
        accelerate=options.accelerate,
        cutoff=cutoff,
        racing=target is not None,
        target=-math.inf if target is None else target,
    )


class Runner:
    def __init__(self, blueprint: Blueprint, start: Floats, clock: Clock, trace_length: int = 0) -> None:
        self._blueprint, self._clock, layout = blueprint, clock, blueprint.layout
        run_size = machine.run_size(layout)
        self._memory, self._trace = np.zeros(8 + run_size + workspace_size(layout)), np.empty(trace_length)
        address = -(-address_of(self._memory) // 64) * 64
        machine.open_run(layout, address)
        self._run, self._work = machine.Run.from_address(address), open_workspace(layout, address + 8 * run_size)
        if trace_length:
            self._run.traced, self._run.trace = True, address_of(self._trace)
        machine.begin_run(layout, self._run, start)

    def _goes_on(self) -> bool:
        return self._run.status == machine.RUNNING and bool(self._run.fresh or not self._clock.is_out())

    def run_on(self, pieces: Shards, rules: machine.Rules) -> None:
        shards, passes = pieces.structs, int(SLICE_COST / pass_cost(self._blueprint, pieces)) + 1
        while self._goes_on():
            machine.drive(self._blueprint.layout, self._run, rules, self._work, shards, len(pieces), passes)

    def forget(self) -> None:
        self._run.remembered = 0

    def run_on_all(self, source: Source, rules: machine.Rules) -> None:
        """From where it stands, with the curvature that it has learnt."""
        blueprint, run, trial = self._blueprint, self._run, np.empty((1, self._blueprint.size))
        machine.resume_run(blueprint.layout, run)
        while self._goes_on():
            copy(run.trial, trial, blueprint.size)
            copy(sweep_all(source, blueprint, trial, rules.cutoff), run.statistics, blueprint.statistics_size)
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
        masses = tally[1:].reshape(len(flaws), -1)[:, soundness.TALLY_MASS].tolist()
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
