"""Goodness of fit by a parametric bootstrap: simulate as the data were recorded, refit, and measure again.

Refitting is what allows for the parameters having been estimated. New data need none.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.control import Control
from mixserve.core.data.intake import Intake, take_in
from mixserve.core.data.partitions import Partition
from mixserve.core.data.scoring import Scoring, interval_ends, windows_of
from mixserve.core.data.shards import Shard
from mixserve.core.data.summary import Summary
from mixserve.core.em.clock import Clock
from mixserve.core.em.runner import Runner, rules_for
from mixserve.core.inference.anderson_darling import Stretches
from mixserve.core.inference.bootstrap import Deadline, bootstrap
from mixserve.core.inference.distribution import Distribution
from mixserve.core.inference.recording import Recorder, in_chunks, replicate_size
from mixserve.core.inference.snags import beside_inflections
from mixserve.core.inference.unrounding import Unrounded, column_steps
from mixserve.core.model.entries import ends_taken
from mixserve.core.model.entry import Entry
from mixserve.core.model.spec import ModelSpec, spec_of_model
from mixserve.core.options import DEFAULTS
from mixserve.core.policy import FAST_CUTOFF
from mixserve.core.results import Result
from mixserve.core.search.fit import Fit
from mixserve.core.search.task import FitTask
from mixserve.core.simulation import generator

_NAME = "anderson_darling_bootstrap"
_MOST_KEPT = 1 << 17
"""Rows whose stretches are kept one by one. No replicate has more."""
_CHUNK_NUMBERS, _LARGEST_CHUNK = 1 << 20, 1 << 17
"""Posteriors that are held at once, and rows."""
_KNOTS, _END_KNOTS, _MANY_COMPONENTS = 1 << 16, 200, 16
"""With so many components, a table of the cdf is faster than the cdf. Between its knots lies 1/65,536 of the data."""
_LEAST_POSTERIOR = 1e-6
_REFIT_TOLERANCE, _REFIT_ITERATIONS = 0.01, 200
_UNROUNDINGS = 80
"""Times the squared share of refused draws, since EM slows with what the cells hide: from 1 to about 30."""
_DRIFT_REPLICATES, _DRIFT_ENOUGH = 999, 50
"""Without refits replicates are cheap, and a monitor needs small p-values."""


class _Tabulated(Distribution):
    """A continuous model's tails, read off between knots that are a sample of the values. The ends stay exact."""

    def __init__(self, model: Distribution, values: Floats) -> None:
        vars(self).update(vars(model))
        sample = values[:: len(values) // _KNOTS]
        self._exact_model, self._knots = model, np.sort(sample[np.isfinite(sample)])[_END_KNOTS:-_END_KNOTS]
        self._table = model.tails(self._knots)

    def tails(self, x: Floats) -> Floats:
        if not len(self._knots):
            return self._exact_model.tails(x)
        found, order = np.empty((3, len(x))), x.argsort()  # in order, the knots are found far faster
        found[:, order] = [np.interp(x[order], self._knots, row) for row in self._table]
        outside = ~((x > self._knots[0]) & (x < self._knots[-1]))
        found[:, outside] = self._exact_model.tails(x[outside])
        return found


def _add_line(stretches: Stretches, model: Distribution, chunk: Intake, scoring: Scoring) -> None:
    lower, upper = interval_ends(chunk.given, scoring.resolution)
    high = low = model.tails(upper)[:2]
    if model.has_atoms or (lower != upper).any():
        low = model.tails(np.where(lower == upper, np.nextafter(lower, -np.inf), lower))[:2]
    if chunk.truncation is None:
        top = high[0]
        stretches.add(top if low is high else low[0], top, chunk.given.all_weights())
        return
    first, last = (model.tails(end)[:2] for end in windows_of(chunk, scoring))

    def from_first(end: Floats) -> Floats:
        """By whichever tail keeps its digits."""
        return np.asarray(np.where(first[0] < 0.5, end[0] - first[0], first[1] - end[1]))

    bottom, top = ((from_first(end) / np.maximum(from_first(last), 1e-300)).clip(0, 1) for end in (low, high))
    stretches.add(bottom, top, chunk.given.all_weights())


def _distances(model: Distribution, entries: Sequence[Entry], intake: Intake, size: int) -> float:
    """The statistic of the rows' distances from the centres of the components that have one."""
    ellipsoids = {}
    for k, entry in enumerate(entries):
        if ellipsoid := entry.ellipsoid():
            centre, matrix, cdf = ellipsoid
            spread = np.sqrt(matrix.diagonal())  # columns may differ by 200 orders of magnitude
            whitening = np.linalg.inv(np.linalg.cholesky(matrix / spread / spread[:, None])) / spread
            ellipsoids[k] = centre, whitening, cdf
    stretches = Stretches(len(intake.given) * len(ellipsoids) > 8 * _MOST_KEPT)
    for chunk in in_chunks(intake, size) if ellipsoids else ():
        rows, levels, shares = chunk.given, [], []
        posteriors, weights = model.classify(rows, 0.0, True)[2].T, rows.all_weights()
        for k, (centre, whitening, cdf) in ellipsoids.items():
            model.control.check()
            near = np.flatnonzero(posteriors[k] > _LEAST_POSTERIOR)
            whitened = np.einsum("ij,jn->in", whitening, rows.columns[:, near] - centre[:, None])
            levels.append(cdf(len(centre), (whitened**2).sum(axis=0)))
            shares.append(weights[near] * posteriors[k, near])
        stretches.add(u := np.concatenate(levels), u, np.concatenate(shares))
    return stretches.statistic()


def _statistic(model: Distribution, intake: Intake, scoring: Scoring) -> float:
    """On rows, the sum over each column's margin and over the distances."""
    given = intake.given
    if given.is_line:
        stretches = Stretches(len(given) > _MOST_KEPT)
        is_smooth = not model.has_atoms and not scoring.resolution and intake.truncation is None
        if len(given) > _MOST_KEPT and is_smooth and len(model.entries()) >= _MANY_COMPONENTS:
            model = _Tabulated(model, given.columns[-1])
        for chunk in in_chunks(intake, _LARGEST_CHUNK):
            _add_line(stretches, model, chunk, scoring)
        return stretches.statistic()
    entries = model.entries()
    statistic = _distances(model, entries, intake, _CHUNK_NUMBERS // max(len(entries), given.dimensions) + 1)
    for j in range(given.dimensions):
        margin = Distribution(*spec_of_model([entry.marginal(j) for entry in entries]), model.control)
        column = replace(intake, given=Shard(given.kind, given.columns[j : j + 1], given.weights))
        statistic += _statistic(margin, column, scoring)
    return statistic


def _refitted(fit: Fit, part: Partition, scoring: Scoring, control: Control) -> Distribution:
    """By one run from the fit. Ends that were taken from the data are taken from these anew."""
    members, values, summary = list(fit.spec.members), fit.spec.decode(fit.theta), part.summary()
    for k, member in enumerate(members):
        if taken := ends_taken(member.from_data, summary.ends):
            members[k], values[k] = replace(member, values={**member.values, **taken}), values[k] | taken
    ends = {"smallest": summary.minimum[0], "largest": summary.maximum[0]}
    facts = replace(fit.spec.facts, n=summary.n, resolution=scoring.resolution, **ends)  # type: ignore[arg-type]
    spec = ModelSpec(members, fit.spec.covariance_type, facts)
    supports = [[own.support for own in members if own.family.discrete == kind] for kind in (True, False)]
    scoring = scoring._replace(discrete=tuple(supports[0]), continuous=tuple(supports[1]))
    rules = rules_for(DEFAULTS, FAST_CUTOFF, _REFIT_TOLERANCE, _REFIT_ITERATIONS)

    def run_from(start: Floats) -> tuple[float, Floats]:
        (runner := Runner(spec, start, Clock(control, math.inf))).run_on(part.shards(scoring, False), rules)
        return runner.run.log_likelihood, runner.theta()

    runs = [run_from(spec.encode(values))]
    runs += map(run_from, beside_inflections(spec, runs[0][1]))
    return Distribution(spec, max(runs, key=lambda own: own[0])[1], control)


def _unrounded(intake: Intake, body: Summary | None, model: Distribution, seed: int) -> Unrounded | None:
    """None on a line, where stretches allow for rounding; and for rows without it."""
    steps = column_steps(intake, body)
    return Unrounded(intake.given.take(intake.informative()), steps, model, generator(seed)) if steps.any() else None


def _without_blur(fit: Fit, steps: Floats) -> Fit:
    """Unrounded columns have the spread that the blur stood for."""
    if (blur := fit.spec.facts.blur) is None:
        return fit
    facts = replace(fit.spec.facts, blur=np.where(steps > 0, 0, blur) if blur[steps == 0].any() else None)
    return replace(fit, spec=ModelSpec(fit.spec.members, fit.spec.covariance_type, facts))


def goodness_of_fit(task: FitTask, fit: Fit, seconds: float) -> Result:
    part = task.source.inline
    assert part is not None
    control = Deadline(task.source.control, seconds)
    body = task.body if task.is_robust else None
    recorder = Recorder(part.intake, task.source.scoring, task.options.resolution is None, body)
    truth, scoring = Distribution(fit.spec, fit.theta, control), recorder.scoring
    entries = truth.entries()
    n = replicate_size(task.summary.n, entries)

    def observe() -> float:
        nonlocal truth, entries, fit
        if rows := _unrounded(part.intake, task.body, truth, task.options.seed):
            fit = _without_blur(fit, rows.steps)
            for done in itertools.count(1):  # stochastic EM, towards the model of the values before rounding
                refused = rows.redraw(truth)
                truth = _refitted(fit, drawn := Partition(rows.data()), scoring, control)
                if done >= _UNROUNDINGS * refused**2:
                    break
            entries = truth.entries()
            return _statistic(truth, drawn.intake, scoring)
        if scoring.resolution != task.source.scoring.resolution:
            truth = _refitted(fit, part, scoring, control)
            entries = truth.entries()
        return _statistic(truth, part.intake, scoring)

    def replicate(rng: np.random.Generator, serial: Control) -> float:
        drawn = Partition(recorder.replicate(truth, entries, n, rng))
        return _statistic(_refitted(fit, drawn, scoring, serial), drawn.intake, scoring)

    return Result(test=_NAME, **bootstrap(observe, replicate, control, task.options.seed))


def drift(model: Distribution, intake: Intake, scoring: Scoring, seed: int, seconds: float) -> Result:
    """The test of data that the model was not fitted to."""
    model = model.under(Deadline(model.control, seconds))
    recorder, entries = Recorder(intake, scoring, True), model.entries()
    n = replicate_size(float(intake.given.all_weights()[intake.informative()].sum()), entries)

    def replicate(rng: np.random.Generator, serial: Control) -> float:
        return _statistic(model.under(serial), take_in(recorder.replicate(model, entries, n, rng)), recorder.scoring)

    def observe() -> float:
        if rows := _unrounded(intake, None, model, seed):
            rows.redraw(model)
        return _statistic(model, take_in(rows.data()) if rows else intake, recorder.scoring)

    return Result(test=_NAME, **bootstrap(observe, replicate, model.control, seed, _DRIFT_REPLICATES, _DRIFT_ENOUGH))
