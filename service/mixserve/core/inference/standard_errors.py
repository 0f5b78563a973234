"""Standard errors and intervals from the observed information.

The information is the slope of the exact gradient, by central differences: one batch of passes that serves every
family, constraint and kind of observation alike.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mixserve.core.arrays import Booleans, Floats
from mixserve.core.errors import InputError
from mixserve.core.families.base import Domain, Values
from mixserve.core.fitting.clock import Clock
from mixserve.core.fitting.em import SLICE_COST, Fit
from mixserve.core.fitting.passes import pass_cost, sweep_all
from mixserve.core.fitting.problem import Problem
from mixserve.core.fitting.report import is_at_limit
from mixserve.core.kernels import run as machine
from mixserve.core.kernels.blocks import FAST_CUTOFF
from mixserve.core.kernels.soundness import COLLAPSED, REDUNDANT
from mixserve.core.kernels.steps import normalize
from mixserve.core.kernels.structs import FIXED
from mixserve.core.models.blueprint import Blueprint
from mixserve.core.results import FitResult, Notice

MOST_PARAMETERS = 2000
_Z = 1.959963984540054
_STEP = 2e-5
_NO_INFORMATION = 1e-3
"""In a coordinate's own units. A log or a logit that has less lies on its boundary."""
_REASONS = {
    "parameter_fixed": "fixed",
    "parameter_on_boundary": "on the boundary of its range",
    "parameter_not_identified": "not identified by these data",
}


class _Slopes:
    """Gradients of the log-likelihood, from a pass's statistics."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint, self._memory = blueprint, np.zeros(blueprint.frame.run_size)
        self._run = machine.open_run(blueprint.layout, self._memory)
        self.units = np.empty(blueprint.size)

    def at(self, theta: Floats, statistics: Floats) -> Floats:
        gradient = np.empty(self._blueprint.size)
        machine.gradient_at(self._blueprint.layout, self._run, theta, statistics, gradient, self.units)
        return gradient


def _excluded(fit: Fit, values: Sequence[Values], n: float) -> dict[tuple[int, str], str]:
    """Why a parameter can have no error, where that is known before the information is."""
    reasons = {}
    for k, member in enumerate(fit.blueprint.members):
        is_empty = values[k]["weight"] * n < _NO_INFORMATION and fit.masses[k] < _NO_INFORMATION
        for name in ("weight", *(parameter.name for parameter in member.family.estimated)):
            if name in member.fixed:
                reasons[k, name] = "parameter_fixed"
            elif is_empty if name == "weight" else is_at_limit(fit, k, name, values[k]) or fit.flaws[k] == COLLAPSED:
                reasons[k, name] = "parameter_on_boundary"
            elif name != "weight" and is_empty:
                reasons[k, name] = "parameter_not_identified"
    return reasons


def _directions(fit: Fit, excluded: dict[tuple[int, str], str]) -> Floats:
    """A row for each free direction in theta. The heaviest free weight is what the others leave."""
    blueprint, leaders = fit.blueprint, fit.blueprint.frame.leaders
    weights = [
        at for at in range(0, len(blueprint.members) * blueprint.stride, blueprint.stride) if leaders[at] != FIXED
    ]
    free = {
        leaders[at]
        for k in range(len(blueprint.members))
        for name, slot in blueprint.frame.slots(k).items()
        if (k, name) not in excluded
        for at in slot
    }
    free -= {FIXED, max(weights, key=lambda at: fit.theta[at], default=FIXED)}
    return np.asarray(np.equal.outer(sorted(free), leaders), dtype=float)


def _flatten(values: Values) -> Floats:
    return np.array(
        [number for value in values.values() for number in (np.ravel(value) if type(value) is list else [value])], float
    )


def _gradients(problem: Problem, slopes: _Slopes, blueprint: Blueprint, thetas: Floats) -> Floats | None:
    """None if time runs out. The clock starts anew, so that a slow fit does not lose its errors."""
    clock = Clock(problem.source.control, problem.options.time_limit)
    gradients: list[Floats] = []
    per_call = int(SLICE_COST / 20 / pass_cost(blueprint, problem.ground.sample.pieces)) + 8
    for first in range(0, len(thetas), per_call):
        if first and clock.is_out():
            return None
        batch = thetas[first : first + per_call]
        gradients += map(slopes.at, batch, sweep_all(problem.source, blueprint, batch, FAST_CUTOFF))
    return np.array(gradients)


class _Curvature:
    """The inverse of the information along the free directions, and those that have none."""

    def __init__(self, problem: Problem, fit: Fit, directions: Floats) -> None:
        self._fit, self._directions, blueprint = fit, directions, fit.blueprint
        slopes, leaders = _Slopes(blueprint), directions.argmax(axis=1)
        slopes.at(fit.theta, np.ones(blueprint.frame.statistics_size))
        units, summary = slopes.units[leaders], problem.summary
        # Scores on intervals may be differences themselves, and so noisier.
        noisy = summary.has_intervals or summary.is_truncated or problem.source.scoring.resolution
        steps = (
            np.maximum((10 * _STEP if noisy else _STEP) * units, 8 * np.spacing(np.abs(fit.theta[leaders])))[:, None]
            * directions
        )
        self._thetas = fit.theta + np.stack([steps, -steps], axis=1)
        self._spans = np.diff(-self._thetas[np.arange(len(leaders)), :, leaders])
        for theta in (thetas := self._thetas.reshape(-1, blueprint.size)):
            normalize(blueprint.layout, theta)
        if (gradients := _gradients(problem, slopes, blueprint, thetas)) is None:
            raise TimeoutError
        up, down = gradients[::2] @ directions.T, gradients[1::2] @ directions.T
        information = (down - up) / self._spans
        diagonal = np.abs(information.diagonal()) + 1e-300
        is_log = np.array([blueprint.frame.is_logarithm(at) for at in leaders.tolist()])
        self.faded: Booleans = diagonal * units**2 < _NO_INFORMATION * min(summary.n, 1)
        self._on_boundary = self.faded & is_log
        scale = np.where(self.faded, 0, diagonal**-0.5)
        curvatures, axes = np.linalg.eigh(
            (information + information.T) / 2 * np.outer(scale, scale) + np.diag(self.faded)
        )
        # A ridge looks curved from just beside it.
        beside = np.abs((up + down).diagonal() * scale**2 / units).max()
        flat = curvatures < (1e-6 if noisy else 1e-8) + min(beside, 1e-3)
        self._root = (axes[:, ~flat] / np.sqrt(curvatures[~flat])).T * scale
        self.flat: Booleans = (np.abs(axes[:, flat]) > 1e-2).any(axis=1) | (self.faded & ~is_log)

    def jacobian(self, k: int) -> Floats:
        """The slopes of component k's numbers along each direction."""
        blueprint = self._fit.blueprint
        own = slice(k * blueprint.stride, (k + 1) * blueprint.stride)
        changes = np.zeros((len(self._spans), len(_flatten(blueprint.decode_one(k, self._fit.theta[own])))))
        for row in np.flatnonzero(self._directions[:, own][:, 1:].any(axis=1)):
            up, down = (_flatten(blueprint.decode_one(k, theta[own])) for theta in self._thetas[row])
            changes[row] = up - down
        changes[:, 0] = np.exp(self._thetas[:, 0, own.start]) - np.exp(self._thetas[:, 1, own.start])
        return np.asarray(changes / self._spans)

    def obstacle(self, slot: range, slopes: Floats, weight: float | None) -> str | None:
        """Why the parameter in that slot has no error. A weight depends on the other weights' directions too."""
        direct = self._directions[:, slot.start : slot.stop].any(axis=1)
        if (self._on_boundary & direct).any():
            return "parameter_on_boundary"
        drifts = (
            (self.flat & direct).any() if weight is None else np.abs(slopes[self.flat]).max(initial=0) > 1e-3 * weight
        )
        return "parameter_not_identified" if drifts else None

    def errors(self, slopes: Floats) -> Floats:
        return np.asarray(np.hypot.reduce(self._root @ slopes, axis=0, initial=0))


def _interval(value: float, error: float, low: float, high: float) -> list[float]:
    """Symmetric on the scale where the range is the whole line."""
    if low == -math.inf:
        return [value - _Z * error, value + _Z * error]
    if high == math.inf:
        factor = math.exp(min(_Z * error / value, 100))
        return [value / factor, value * factor]
    factor, rest = math.exp(min(_Z * error * high / max(value * (high - value), 1e-300), 100)), max(high - value, 0)
    return [high * value / (value + rest * factor), high * value / (value + rest / factor)]


def _intervals(domain: Domain, value: Any, error: Any, most: float) -> Any:
    if domain is Domain.VECTOR:
        return [_interval(*pair, -math.inf, math.inf) for pair in zip(value, error, strict=True)]
    if domain is Domain.MATRIX:
        size = range(len(value))
        return [[_interval(value[i][j], error[i][j], 0 if i == j else -math.inf, math.inf) for j in size] for i in size]
    return _interval(
        value, error, -math.inf if domain is Domain.REAL else 0, most if domain is Domain.PROBABILITY else math.inf
    )


def _component_errors(
    curvature: _Curvature, fit: Fit, k: int, values: Values, reasons: dict[tuple[int, str], str]
) -> Iterator[tuple[str, Any, Any]]:
    """Each parameter that has an error, with it and its interval. The others join `reasons`."""
    blueprint, jacobian, first = fit.blueprint, curvature.jacobian(k), 0
    domains = {"weight": Domain.PROBABILITY} | {p.name: p.domain for p in blueprint.members[k].family.estimated}
    for name, domain in domains.items():
        slopes, weight = (
            jacobian[:, first : (first := first + np.size(values[name]))],
            values[name] if name == "weight" else None,
        )
        if (k, name) in reasons:
            continue
        obstacle = curvature.obstacle(blueprint.frame.slots(k)[name], slopes, weight)
        if obstacle or fit.flaws[k] == REDUNDANT:
            reasons[k, name] = obstacle or "parameter_not_identified"
        elif (errors := curvature.errors(slopes)).max() > 1e-9 * (weight or 0):  # a lone free weight is what is left
            error = errors.reshape(np.shape(values[name])).tolist()
            yield (
                name,
                error,
                _intervals(domain, values[name], error, 1 if weight is None else blueprint.layout.free_weight),
            )


def add_standard_errors(result: FitResult, problem: Problem, fit: Fit, values: Sequence[Values]) -> None:
    blueprint, curvature = fit.blueprint, None
    if blueprint.frame.n_parameters > MOST_PARAMETERS:
        detail = f"Standard errors are for up to {MOST_PARAMETERS} parameters, not {blueprint.frame.n_parameters}."
        raise InputError(f"{detail} Leave them out, or use a simpler covariance_type.", "/include")
    reasons = _excluded(fit, values, problem.summary.n)
    try:
        curvature = _Curvature(problem, fit, directions) if len(directions := _directions(fit, reasons)) else None
    except TimeoutError:
        result["warnings"].append(
            Notice(code="time_limit", message="Standard errors need more than time_limit. Raise it.")
        )
    result["standard_errors"], result["confidence_intervals"] = [], []
    for k, own in enumerate(values):
        errors, intervals = dict.fromkeys(own), dict.fromkeys(own)
        for name, error, interval in _component_errors(curvature, fit, k, own, reasons) if curvature else ():
            errors[name], intervals[name] = error, interval
        result["standard_errors"].append(blueprint.report(k, errors))
        result["confidence_intervals"].append(blueprint.report(k, intervals))
    for code, reason in _REASONS.items():
        if names := [f"{name} of component {k}" for (k, name), own_code in reasons.items() if own_code == code]:
            listed = ", ".join(names[:10]) + ", …" * (len(names) > 10)
            result["warnings"].append(
                Notice(code=code, message=f"No standard error where a parameter is {reason}: {listed}.")
            )
