"""Where a run ended, and the verdict on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.compile.workspace import Workspace
from mixserve.core.data.shards import Shards
from mixserve.core.data.source import Source
from mixserve.core.em.run import CONVERGED, IMPOSSIBLE, OUT_OF_ITERATIONS, OUTRUN, RUNNING
from mixserve.core.em.runner import Runner
from mixserve.core.model.spec import ModelSpec
from mixserve.core.results import Status, criteria
from mixserve.core.search.soundness import REDUNDANT, SOUND, Tally, Verdict

_SUMMED = ("label_fits", "masses", "held", "held_squares", "losses", "forecasts")
_LARGEST = ("heaviest", "extremes")


@dataclass(slots=True)
class Fit:
    """The fields from `log_likelihood` to `masses` are a `Verdict`'s."""

    spec: ModelSpec
    theta: Floats
    ending: int
    """RUNNING means that time ran out."""
    iterations: int
    log_likelihood: float
    label_fit: float = 0.0
    is_sound: bool = True
    merit: float = 0.0
    floor: float = -np.inf
    density_range: float = np.inf
    flaws: Sequence[int] = ()
    masses: Sequence[float] = ()
    trace: Sequence[float] = ()
    start: Any = None
    from_start: bool = False
    """Whether it grew from the caller's complete start."""
    number: int = 0
    """Of the search's trial that it is, or that it finished."""
    times_met: int = 1
    is_salvaged: bool = False
    """Whether the alarm cut it short. It then has had no verdict, and its log-likelihood is already the plain one."""
    spared: int = 0
    """The parameters that it does without, if its covariance is that of a few factors."""

    @classmethod
    def of(cls, spec: ModelSpec, theta: Floats, ending: int, iterations: int, own: Verdict, owner: Workspace) -> "Fit":
        count = spec.sizes.count * (ending <= OUT_OF_ITERATIONS)
        flaws, masses = owner.read(own.flaws, count, np.int64).tolist(), owner.read(own.masses, count).tolist()
        figures = own.log_likelihood, own.label_fit, bool(own.is_sound), own.merit, own.floor, own.density_range
        return cls(spec, theta, ending, iterations, *figures, flaws, masses)

    @property
    def status(self) -> Status:
        if self.ending == RUNNING:
            return "time_limit"
        was_left = self.ending in (OUT_OF_ITERATIONS, OUTRUN) and {*self.flaws} <= {SOUND, REDUNDANT}
        if not self.is_sound and not was_left:
            return "degenerate"
        return "converged" if self.ending == CONVERGED else "max_iterations"

    @property
    def n_parameters(self) -> int:
        return self.spec.structure.n_parameters - self.spared

    @property
    def criteria(self) -> dict[str, float]:
        return criteria(self.n_parameters, self.spec.facts.n, self.log_likelihood, self.label_fit)

    @property
    def rank(self) -> tuple[bool, float]:
        """Higher is better, as in `Verdict.outranks`."""
        return self.is_sound, self.merit


def _audit_each(spec: ModelSpec, theta: Floats, n: float, shards: Shards) -> list[dict[str, Floats]]:
    tally, found = Tally.allocate(spec.sizes, mixture=spec.new_mixture()), []
    for index in range(len(shards)):
        tally.audit(shards.views[index:], 1, theta, n)
        found.append({name: tally.view(name).copy() for name in (*_SUMMED, *_LARGEST, "largest_losses")})
    return found


def _audit_all(source: Source, spec: ModelSpec, theta: Floats, tally: Tally) -> None:
    parts = source.map(partial(_audit_each, spec, theta, source.summary.n))
    for name in _SUMMED:
        tally.view(name)[:] = np.sum([part[name] for part in parts], axis=0)
    for name in _LARGEST:
        tally.view(name)[:] = np.max([part[name] for part in parts], axis=0)
    losses = np.hstack([part["largest_losses"].reshape(spec.sizes.count, -1) for part in parts])
    tally.view("largest_losses")[:] = -np.sort(-losses)[:, : spec.sizes.span].ravel()


def judged(runner: Runner, data: Source | Shards, n: float) -> Fit:
    spec, run, theta = runner.spec, runner.run, runner.theta()
    tally = Tally.allocate(spec.sizes, mixture=spec.mixture)
    if isinstance(data, Source):
        _audit_all(data, spec, theta, tally)
    else:
        tally.audit(data.views, len(data), theta, n)
    judge = tally.judge_at_length if spec.structure.pass_cost > policy.SLICE_WORK else tally.judge
    judge(theta, n, run.log_likelihood, tally)
    fit = Fit.of(spec, theta, min(run.status, OUT_OF_ITERATIONS), run.iterations, tally, tally)
    fit.ending, fit.is_sound, fit.trace = run.status, fit.is_sound and run.status != IMPOSSIBLE, runner.trace()
    return fit
