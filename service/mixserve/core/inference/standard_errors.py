"""Standard errors and intervals from the observed information.

The information is the slope of the exact gradient, by central differences: one batch of passes that serves every
family, constraint and kind of observation alike.
"""

import math
from collections.abc import Sequence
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
"""For a log or a logit: less than this means that the estimate lies on its boundary."""
_REASONS = {
    "parameter_fixed": "fixed",
    "parameter_on_boundary": "on the boundary of its range",
    "parameter_not_identified": "not identified by these data",
    "time_limit": "not reached within time_limit",
}


class _Slopes:
    """Gradients of the log-likelihood, from a pass's statistics."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint, self._memory = blueprint, np.zeros(machine.run_size(blueprint.layout))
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
    blueprint, leaders = fit.blueprint, np.array(fit.blueprint.leaders)
    weights = [
        at for at in range(0, len(blueprint.members) * blueprint.stride, blueprint.stride) if leaders[at] != FIXED
    ]
    free = {
        leaders[at]
        for k in range(len(blueprint.members))
        for name, slot in blueprint.slots(k).items()
        if (k, name) not in excluded
        for at in slot
    }
    free -= {FIXED, max(weights, key=lambda at: fit.theta[at], default=FIXED)}
    return np.equal.outer(sorted(free), leaders).astype(float)


def _flatten(values: Values) -> Floats:
    return (
        np.concatenate([np.ravel(value) for value in values.values()], dtype=float)
        if "covariance" in values
        else np.array(list(values.values()), float)
    )


def _differences(problem: Problem, fit: Fit, directions: Floats) -> tuple[Floats, list[Floats]] | None:
    """The information along the directions, and each component's parameters' slopes along them. None if time ran out."""
    blueprint, slopes, clock = (
        fit.blueprint,
        _Slopes(fit.blueprint),
        Clock(problem.source.control, problem.options.time_limit),
    )
    slopes.at(fit.theta, np.ones(blueprint.statistics_size))
    leaders = directions.argmax(axis=1)
    steps = np.maximum(_STEP * slopes.units[leaders], 8 * np.spacing(np.abs(fit.theta[leaders])))
    thetas = fit.theta + np.stack([steps[:, None] * directions, -steps[:, None] * directions], axis=1)
    spans = np.diff(-thetas[np.arange(len(leaders)), :, leaders])
    flat, gradients = thetas.reshape(-1, blueprint.size), []
    for theta in flat:
        normalize(blueprint.layout, theta)
    per_call = int(10 * SLICE_COST / pass_cost(blueprint, problem.ground.sample.pieces) / 200) + 8
    for first in range(0, len(flat), per_call):
        if first and clock.is_out():
            return None
        batch = flat[first : first + per_call]
        gradients += map(slopes.at, batch, sweep_all(problem.source, blueprint, batch, FAST_CUTOFF))
    information = (np.array(gradients[1::2]) - gradients[::2]) @ directions.T / spans
    jacobians = []
    for k in range(len(blueprint.members)):
        own = slice(k * blueprint.stride, (k + 1) * blueprint.stride)
        jacobian = np.zeros((len(leaders), len(_flatten(blueprint.decode_one(k, fit.theta[own])))))
        for row in np.flatnonzero(directions[:, own][:, 1:].any(axis=1)):
            up, down = (_flatten(blueprint.decode_one(k, theta[own])) for theta in thetas[row])
            jacobian[row] = up - down
        jacobian[:, 0] = np.exp(thetas[:, 0, own.start]) - np.exp(thetas[:, 1, own.start])
        jacobians.append(jacobian / spans)
    return (information + information.T) / 2, jacobians


def _root_of_inverse(information: Floats, informative: Booleans, flat_below: float) -> tuple[Floats, Booleans]:
    """R with covariance RᵀR, and which directions the likelihood is flat along."""
    scale = np.where(informative, 1 / np.sqrt(np.abs(information.diagonal()) + 1e-300), 0)
    curvatures, axes = np.linalg.eigh(information * np.outer(scale, scale) + np.diag(~informative))
    flat = curvatures < flat_below
    return (axes[:, ~flat] / np.sqrt(curvatures[~flat])).T * scale, (np.abs(axes[:, flat]) > 1e-2).any(axis=1)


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


def add_standard_errors(result: FitResult, problem: Problem, fit: Fit, values: Sequence[Values]) -> None:
    blueprint, summary = fit.blueprint, problem.summary
    if blueprint.n_parameters > MOST_PARAMETERS:
        detail = (
            f"Standard errors are for up to {MOST_PARAMETERS} parameters, and this model has {blueprint.n_parameters}."
        )
        raise InputError(f"{detail} Leave them out, or use a simpler covariance_type.", "/include")
    reasons = _excluded(fit, values, summary.n)
    directions = _directions(fit, reasons)
    found = _differences(problem, fit, directions) if len(directions) else None
    if found:
        information, jacobians = found
        leaders = directions.argmax(axis=1)
        is_log = np.array([blueprint.is_logarithm(at) for at in leaders.tolist()])
        faded = is_log & (np.abs(information.diagonal()) < _NO_INFORMATION * min(summary.n, 1))
        # Scores on intervals are differences themselves, and so noisier.
        noisy = summary.has_intervals or summary.is_truncated or problem.source.scoring.resolution
        root, flat = _root_of_inverse(information, ~faded, 1e-6 if noisy else 1e-8)
    result["standard_errors"], result["confidence_intervals"] = [], []
    for k, member in enumerate(blueprint.members):
        domains = {"weight": Domain.PROBABILITY} | {p.name: p.domain for p in member.family.estimated}
        errors, intervals = dict.fromkeys(values[k]), dict.fromkeys(values[k])
        first = 0
        for name, domain in domains.items():
            own = slice(first, first := first + np.size(values[k][name]))
            if not found and len(directions):
                reasons.setdefault((k, name), "time_limit")
            if not found or (k, name) in reasons:
                continue
            slot, slopes = blueprint.slots(k)[name], jacobians[k][:, own]
            direct = directions[:, slot.start : slot.stop].any(axis=1)
            shifts = (
                np.abs(slopes[flat]).max(initial=0) > 1e-3 * values[k][name]
                if name == "weight"
                else (flat & direct).any()
            )
            if (faded & direct).any() or shifts or (fit.flaws[k] == REDUNDANT and member.movable):
                reasons[k, name] = "parameter_on_boundary" if (faded & direct).any() else "parameter_not_identified"
            elif (error := np.hypot.reduce(root @ slopes, axis=0, initial=0)).max() > 1e-9 * (
                name == "weight"
            ) * values[k]["weight"]:
                errors[name] = error.reshape(np.shape(values[k][name])).tolist()
                intervals[name] = _intervals(
                    domain, values[k][name], errors[name], blueprint.layout.free_weight if name == "weight" else 1
                )
        result["standard_errors"].append(blueprint.report(k, errors))
        result["confidence_intervals"].append(blueprint.report(k, intervals))
    for code, reason in _REASONS.items():
        if names := [f"{name} of component {k}" for (k, name), own_code in reasons.items() if own_code == code]:
            listed = ", ".join(names[:10]) + ", …" * (len(names) > 10)
            result["warnings"].append(
                Notice(code=code, message=f"No standard error where a parameter is {reason}: {listed}.")
            )
