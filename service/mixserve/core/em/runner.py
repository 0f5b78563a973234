"""Takes one run of EM to its end, on a sample or on all the data."""

import math
import time
from functools import lru_cache

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.data.shards import Shards
from mixserve.core.data.source import Source
from mixserve.core.em.clock import Clock, Reached
from mixserve.core.em.passes import sweep_all
from mixserve.core.em.run import RUNNING, Rules, Run
from mixserve.core.model.spec import ModelSpec
from mixserve.core.options import FitOptions

_shared_rules = lru_cache(64)(Rules)


def rules_for(
    options: FitOptions,
    cutoff: float,
    tolerance: float = 0.0,
    iterations: float = math.inf,
    is_racing: bool = False,
    polishes: bool = False,
) -> Rules:
    """`tolerance` and `iterations` can only loosen the caller's."""
    return _shared_rules(
        tolerance=max(options.tolerance, tolerance),
        max_iterations=int(min(options.max_iterations, iterations)),
        accelerate=options.accelerate,
        cutoff=cutoff,
        is_racing=is_racing,
        polishes=polishes,
    )


class Runner:
    def __init__(
        self, spec: ModelSpec, start: Floats, clock: Clock, trace_length: int = 0, target: float = -math.inf
    ) -> None:
        self.spec, self._clock = spec, clock
        self.run = Run.allocate(spec.sizes, mixture=spec.mixture)
        if trace_length:
            self._trace = np.empty(trace_length)
            self.run.assign(is_traced=True, trace=self._trace)
        self.run.begin(start, target, -math.inf)
        self._looked_at = time.monotonic()

    def _goes_on(self) -> bool:
        """Not unless there is time for another slice like the last, and for the verdict after it."""
        last, self._looked_at = self._looked_at, time.monotonic()
        is_out = self._clock.is_out(2 * (self._looked_at - last))
        return self.run.status == RUNNING and bool(self.run.is_fresh or not is_out)

    def _note_progress(self, is_on_all: bool) -> None:
        if self._clock.is_armed and not (run := self.run).is_fresh:
            height = math.inf if is_on_all else run.log_likelihood
            self._clock.reached = Reached(self.spec, self.theta(), height, run.iterations, self.trace())

    def run_on(self, shards: Shards, rules: Rules) -> None:
        passes = int(policy.SLICE_WORK / self.spec.pass_cost(shards)) + 1
        while self._goes_on():
            self.run.drive(rules, shards.views, len(shards), passes)
            self._note_progress(False)

    def run_on_all(self, source: Source, rules: Rules) -> None:
        """From where it stands, with the curvature that it has learnt."""
        run, proposal, statistics = self.run, self.run.view("proposal")[None], self.run.view("statistics")
        advance = run.advance_at_length if self.spec.structure.pass_cost > policy.SLICE_WORK else run.advance
        run.resume()
        while self._goes_on():
            statistics[:] = sweep_all(source, self.spec, proposal, rules.cutoff)[0]
            self._clock.check()
            advance(rules)
            self._note_progress(True)

    def theta(self) -> Floats:
        self.run.read_theta(theta := np.empty(self.spec.sizes.size))
        return theta

    def trace(self) -> list[float]:
        """A step within rounding error of the last is taken, and must not show as a fall."""
        return list(np.maximum.accumulate(self._trace[: self.run.iterations]).tolist()) if self.run.is_traced else []
