"""Goodness of fit by a parametric bootstrap: simulate as the data were recorded, refit, and measure again.

Refitting is what allows for the parameters having been estimated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.data import Data
from mixserve.core.errors import InputError
from mixserve.core.families.base import Values, scipy_special
from mixserve.core.fitting.clock import Clock
from mixserve.core.fitting.em import Fit, Runner, rules_for
from mixserve.core.fitting.problem import Problem
from mixserve.core.inference.anderson_darling import anderson_darling
from mixserve.core.inference.distribution import Distribution
from mixserve.core.kernels.blocks import FAST_CUTOFF
from mixserve.core.kernels.structs import CELLS, POINTS, ROWS
from mixserve.core.models.blueprint import Blueprint
from mixserve.core.observations.partitions import Partition
from mixserve.core.observations.pieces import Piece, collapse
from mixserve.core.observations.resolution import detect_step
from mixserve.core.observations.scoring import cell_ends, windows_of
from mixserve.core.options import DEFAULTS
from mixserve.core.results import GoodnessOfFit
from mixserve.core.simulation import draw, generator

REPLICATES = 199
_ROUND = 20
_ENOUGH = 2000
"""The statistic's null distribution hardly changes beyond this size, once the smallest component is well seen."""


@dataclass(frozen=True, slots=True)
class _Recording:
    """Observations in one dimension, and how they were recorded."""

    cells: Floats
    """Lower and upper ends, equal for an exact value."""
    weights: Floats
    windows: Floats | None
    bins: Floats | None = None
    """Disjoint intervals. A value that falls in one was recorded as that interval."""


def _bins(given: Piece) -> Floats:
    cells = collapse(given).columns
    bins = cells[:, cells[0] < cells[1]]
    bins, exact = bins[:, bins[0].argsort()], cells[0, cells[0] == cells[1]]
    after = bins[1].searchsorted(exact)
    slack = 1e-9 * np.minimum(np.diff(bins[:, 1:], axis=0), np.diff(bins[:, :-1], axis=0)).clip(max=1e100)
    if (bins[0, 1:] < bins[1, :-1] - slack).any() or (np.append(bins[0], np.inf)[after] < exact)[
        exact != np.append(bins[1], 0)[after]
    ].any():
        detail = (
            "goodness_of_fit simulates the recording, and overlapping intervals do not say how values were censored."
        )
        raise InputError(f"{detail} Leave it out, or give bins or common censoring limits.", "/include")
    if len(exact):
        return bins
    edges = np.unique(np.concatenate([bins.ravel(), [-np.inf, np.inf]]))
    return np.stack([edges[:-1], edges[1:]])


def _line_statistic(distribution: Distribution, recording: _Recording) -> float:
    lower, upper = recording.cells
    high = distribution.tails(upper)[0]
    is_plain = not distribution.has_atoms and (lower == upper).all()
    low = high if is_plain else distribution.tails(np.where(lower == upper, np.nextafter(lower, -np.inf), lower))[0]
    if recording.windows is not None:
        first, last = (distribution.tails(end)[0] for end in recording.windows)
        low, high = ((end - first) / np.maximum(last - first, 1e-300) for end in (low, high))
    return anderson_darling(low, high, recording.weights)


def _rows_statistic(distribution: Distribution, rows: Piece) -> float:
    """The sum over each column's margin, and over the distances from the components' centres."""
    special, weights, values = scipy_special(), rows.all_weights(), [entry.values for entry in distribution.entries()]
    statistic = 0.0
    for j, column in enumerate(rows.columns):
        u = sum(
            own["weight"] * special.ndtr((column - own["mean"][j]) / own["covariance"][j][j] ** 0.5) for own in values
        )
        statistic += anderson_darling(np.asarray(u), np.asarray(u), weights)
    radii, shares = [], []
    for own, posterior in zip(values, distribution.classify(rows, 0.0, True)[2].T, strict=True):
        near = posterior > 1e-6
        offsets = rows.columns[:, near] - np.array(own["mean"])[:, None]
        whitened = np.einsum("ij,jn->in", np.linalg.inv(np.linalg.cholesky(own["covariance"])), offsets)
        radii.append(special.chdtr(len(offsets), (whitened**2).sum(axis=0)))
        shares.append((weights * posterior)[near])
    u = np.concatenate(radii)
    return statistic + anderson_darling(u, u, np.concatenate(shares))


def _recorded_step(problem: Problem, given: Piece) -> float:
    """Continuous components alone are fitted to values as if exact. But ties would then fail the test by themselves."""
    summary, scoring = problem.summary, problem.source.scoring
    is_plain = given.kind == POINTS and not (scoring.resolution or scoring.discrete or summary.is_truncated)
    if not is_plain or given.weights is None or problem.options.resolution is not None or len(given) < 3:
        return scoring.resolution
    return detect_step(given.columns[0], given.weights, summary.maximum[0] - summary.minimum[0], False)


def _observed(problem: Problem, part: Partition) -> tuple[_Recording | Piece, float]:
    """Also the step that they were rounded to."""
    intake, windows = part.intake, None
    given = intake.given.take(kept := intake.informative())
    if intake.truncation is None:
        given = collapse(given)
    if given.kind == ROWS:
        return given, 0.0
    if intake.truncation is not None:
        windows = np.broadcast_to(windows_of(intake, problem.source.scoring), (2, len(kept)))[:, kept]
    step, bins = _recorded_step(problem, given), _bins(given) if given.kind == CELLS else None
    return _Recording(np.stack(cell_ends(given, step)), given.all_weights(), windows, bins), step


def _record(truth: Distribution, like: _Recording, n: int, step: float, rng: np.random.Generator) -> _Recording:
    windows = like.windows
    if windows is None:
        x = draw(truth.entries(), n, rng)[0]
    else:
        windows = windows[:, rng.choice(len(like.weights), n, p=like.weights / like.weights.sum())]
        first, last = (truth.tails(end)[0] for end in windows)
        x = truth.quantiles((first + (last - first) * rng.random(n)).clip(1e-300, 1 - 1e-16))
        x = x.clip(np.nextafter(windows[0], np.inf), windows[1])
    cells = np.stack([x, x])
    if step:
        widths = like.cells[1] - like.cells[0]
        origin = like.cells[1, np.abs(widths - step).argmin()]
        multiples = np.ceil((x - origin) / step)
        cells = origin + step * np.stack([multiples - 1, multiples])
    if like.bins is not None and like.bins.size:
        holder = like.bins[:, like.bins[1].searchsorted(x).clip(max=like.bins.shape[1] - 1)]
        cells = np.where((x > holder[0]) & (x <= holder[1]), holder, cells)
    return _Recording(cells, np.ones(n), windows)


def _as_data(replicate: _Recording | Piece) -> Data:
    if isinstance(replicate, Piece):
        return Data(replicate.columns.T)
    (lower, upper), (low, high) = replicate.cells, (None, None) if replicate.windows is None else replicate.windows
    common: dict[str, Any] = {"truncation_lower": low, "truncation_upper": high, "sample_weights": replicate.weights}
    return Data(lower, **common) if (lower == upper).all() else Data(None, lower, upper, **common)


def _statistic(distribution: Distribution, data: _Recording | Piece) -> float:
    return _rows_statistic(distribution, data) if isinstance(data, Piece) else _line_statistic(distribution, data)


def _refitted(problem: Problem, fit: Fit, data: Data, clock: Clock) -> Distribution:
    """By one run from the fit. Ends that were taken from the data are taken from these anew."""
    part, members, values = Partition(data), list(fit.blueprint.members), fit.blueprint.decode(fit.theta)
    summary, scoring = part.summary(), problem.source.scoring
    ends = {"minimum": summary.minimum[0], "maximum": summary.maximum[0]}
    for k, member in enumerate(members):
        if taken := {name: ends[end] for name, end in member.from_data}:
            members[k], values[k] = replace(member, values={**member.values, **taken}), values[k] | taken
    blueprint = Blueprint(
        members, fit.blueprint.covariance_type, problem.summary.scale, summary.n, 0.0, ends["maximum"]
    )
    runner = Runner(blueprint, blueprint.encode(values), clock)
    runner.run_on(part.pieces(scoring._replace(resolution=0.0), False), rules_for(DEFAULTS, FAST_CUTOFF, 0.01, 200))
    return Distribution(blueprint, runner.theta(), problem.source.control)


def goodness_of_fit(problem: Problem, fit: Fit, values: Sequence[Values]) -> GoodnessOfFit:
    assert problem.source.inline is not None
    control = problem.source.control
    (observed, step), clock = _observed(problem, problem.source.inline), Clock(control, problem.options.time_limit)
    truth = Distribution(fit.blueprint, fit.theta, control)
    if step != problem.source.scoring.resolution:
        truth = _refitted(problem, fit, _as_data(observed), clock)
    statistic = _statistic(truth, observed)
    enough = max(_ENOUGH, 20 * fit.blueprint.stride / max(min(own["weight"] for own in values), 1e-9))
    n = round(min(problem.summary.n, enough, 10 * _ENOUGH))

    def replicate(index: int) -> float:
        rng = generator(problem.options.seed, index)
        try:
            if isinstance(observed, Piece):
                data: _Recording | Piece = Piece(ROWS, np.ascontiguousarray(draw(truth.entries(), n, rng)[0].T))
            else:
                data = _record(truth, observed, n, step, rng)
            return _statistic(_refitted(problem, fit, _as_data(data), clock), data)
        except (InputError, np.linalg.LinAlgError):  # a draw beyond the floats' range, or a refit that collapsed
            return np.nan

    found: list[float] = []
    while len(found) < REPLICATES and not (found and clock.is_out()):
        found += control.workers.map(replicate, range(len(found), min(len(found) + _ROUND, REPLICATES)))
    valid = [value for value in found if value == value]
    p_value = (1 + sum(value >= statistic - 1e-9 for value in valid)) / (1 + len(valid))
    return GoodnessOfFit(test="anderson_darling_bootstrap", statistic=statistic, p_value=p_value, replicates=len(valid))
