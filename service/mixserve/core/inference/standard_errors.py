"""Standard errors and intervals from the observed information.

The information is the slope of the exact gradient, by central differences: one batch of passes that serves every
family, constraint and kind of observation alike.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Booleans, Floats, Integers
from mixserve.core.components.family import WEIGHT, Domain, Parameter, Values
from mixserve.core.em.clock import Clock
from mixserve.core.em.passes import sweep_all
from mixserve.core.em.run import Run
from mixserve.core.errors import InputError
from mixserve.core.inference.report import is_at_limit
from mixserve.core.inference.snags import cusps_of
from mixserve.core.model.spec import ModelSpec
from mixserve.core.results import Notice, Result
from mixserve.core.search.fit import Fit
from mixserve.core.search.soundness import COLLAPSED, REDUNDANT
from mixserve.core.search.task import FitTask

MOST_PARAMETERS = 2000
Z = 1.959963984540054
_STEP = 2e-5
_NO_INFORMATION = 1e-3
"""In a coordinate's own units. A log or a logit that has less lies on its boundary."""
_ROUNDING = 1e-13
"""A smaller eigenvalue of the scaled information has no digits left."""
_REASONS = {
    "parameter_fixed": "fixed",
    "parameter_on_boundary": "on the boundary of its range",
    "parameter_not_identified": "not identified by these data",
}


class Slopes:
    """Gradients of the log-likelihood, from a pass's statistics."""

    def __init__(self, spec: ModelSpec) -> None:
        self.mixture, self.units = spec.mixture, np.empty(spec.sizes.size)
        self._run = Run.allocate(spec.sizes, mixture=self.mixture)

    def at(self, theta: Floats, statistics: Floats) -> Floats:
        self._run.gradient_at(theta, statistics, gradient := np.empty(len(theta)), self.units)
        return gradient


def _excluded(task: FitTask, fit: Fit, values: Sequence[Values]) -> dict[tuple[int, str], str]:
    """Why a parameter can have no error, where that is known before the information is."""
    reasons, n = {}, task.summary.n
    caught = {k for k, flaw in enumerate(fit.flaws) if flaw == COLLAPSED} | {cusp.k for cusp in cusps_of(task, fit)}
    for k, member in enumerate(fit.spec.members):
        is_empty = values[k]["weight"] * n < _NO_INFORMATION and fit.masses[k] < _NO_INFORMATION
        for name in ("weight", *(parameter.name for parameter in member.family.estimated)):
            if name in member.fixed:
                reasons[k, name] = "parameter_fixed"
            elif is_empty if name == "weight" else is_at_limit(fit, k, name, values[k]) or k in caught:
                reasons[k, name] = "parameter_on_boundary"
            elif name != "weight" and is_empty:
                reasons[k, name] = "parameter_not_identified"
    return reasons


def _directions(fit: Fit, excluded: dict[tuple[int, str], str]) -> Floats:
    """A row for each free direction in theta. The heaviest free weight is what the others leave."""
    structure, rows = fit.spec.structure, []
    free = [(k, slot, place) for k, slot, place in structure.free_slots()]
    heaviest = max((k for k, slot, _ in free if slot.parameter is WEIGHT), key=lambda k: fit.theta[k], default=-1)
    for k, slot, place in free:
        sharers = structure.groups[k] if slot.is_shared else [k]
        is_idle = all((own, slot.parameter.name) in excluded for own in sharers) or (k, slot.parameter) == (
            heaviest,
            WEIGHT,
        )
        if sharers[0] == k and not is_idle:
            rows.append(np.zeros((slot.freedom, len(fit.theta))))
            for own in sharers:
                first = place.start + structure.offsets[own] - structure.offsets[k]
                rows[-1][:, first : first + slot.size] = (
                    slot.directions(fit.theta[place]) if slot.directions else np.eye(slot.size)
                )
    return np.vstack([np.empty((0, len(fit.theta))), *rows])


def _flatten(values: Values) -> Floats:
    return np.array(
        [number for value in values.values() for number in (np.ravel(value) if type(value) is list else [value])], float
    )


def _gradients(task: FitTask, slopes: Slopes, spec: ModelSpec, thetas: Floats) -> Floats | None:
    """None if time runs out. The clock starts anew, so that a slow fit does not lose its errors."""
    clock = Clock(task.source.control, task.options.time_limit)
    gradients: list[Floats] = []
    per_call = int(policy.SLICE_WORK / 20 / spec.pass_cost(task.sample.shards)) + 8
    for first in range(0, len(thetas), per_call):
        if first and clock.is_out():
            return None
        batch = thetas[first : first + per_call]
        gradients += map(slopes.at, batch, sweep_all(task.source, spec, batch, policy.FAST_CUTOFF))
    return np.array(gradients)


def _within_slots(spec: ModelSpec, leaders: Integers, information: Floats, axes: Floats) -> Floats:
    """The curvature that each axis would have if no parameter could make up for another."""
    firsts = sorted(place.start for _, _, place in spec.structure.free_slots())
    slots = np.searchsorted(firsts, leaders, "right")
    return np.asarray(((information * (slots == slots[:, None])) @ axes * axes).sum(axis=0))


class Curvature:
    """The inverse of the information along the free directions, and those that have none."""

    def __init__(self, task: FitTask, fit: Fit, directions: Floats) -> None:
        self._fit, self._directions, spec = fit, directions, fit.spec
        slopes, leaders = Slopes(spec), np.abs(directions).argmax(axis=1)
        slopes.at(fit.theta, np.ones(spec.sizes.statistics_size))
        units, summary = slopes.units[leaders], task.summary
        # Scores on intervals may be differences themselves, and so noisier.
        noisy = summary.has_intervals or summary.is_truncated or summary.design or task.source.scoring.resolution
        steps = (
            np.maximum((10 * _STEP if noisy else _STEP) * units, 8 * np.spacing(np.abs(fit.theta[leaders])))[:, None]
            * directions
        )
        self._thetas = fit.theta + np.stack([steps, -steps], axis=1)
        self._spans = (
            np.diff(-self._thetas[np.arange(len(leaders)), :, leaders])
            / directions[np.arange(len(leaders)), leaders, None]
        )
        for theta in (thetas := self._thetas.reshape(-1, spec.sizes.size)):
            slopes.mixture.normalize(theta)
        if (gradients := _gradients(task, slopes, spec, thetas)) is None:
            raise TimeoutError
        up, down = gradients[::2] @ directions.T, gradients[1::2] @ directions.T
        information = (down - up) / self._spans
        diagonal = np.abs(information.diagonal()) + 1e-300
        is_log = spec.structure.limits["floor"][leaders] > -math.inf
        self.faded: Booleans = diagonal * units**2 < _NO_INFORMATION * min(summary.n, 1)
        self._on_boundary = self.faded & is_log
        scale = np.where(self.faded, 0, diagonal**-0.5)
        scaled = (information + information.T) / 2 * np.outer(scale, scale) + np.diag(self.faded)
        curvatures, axes = np.linalg.eigh(scaled)
        # A ridge looks curved from just beside it.
        beside = np.abs((up + down).diagonal() * scale**2 / units).max()
        # Correlated columns make a mean's or a matrix's own information nearly singular, which is no ridge.
        is_whole = not (summary.has_gaps or summary.design)
        usual = _within_slots(spec, leaders, scaled, axes) if is_whole and summary.dimensions > 1 else 1.0
        flat = curvatures < np.maximum(((1e-6 if noisy else 1e-8) + min(beside, 1e-3)) * usual, _ROUNDING)
        self._root = (axes[:, ~flat] / np.sqrt(curvatures[~flat])).T * scale
        self.flat: Booleans = (np.abs(axes[:, flat]) > 1e-2).any(axis=1) | (self.faded & ~is_log)

    def jacobian(self, k: int) -> Floats:
        """The slopes of component k's numbers along each direction."""
        spec = self._fit.spec
        own = slice(*spec.structure.offsets[k : k + 2])
        changes = np.zeros((len(self._spans), len(_flatten(spec.decode_one(k, self._fit.theta)))))
        for row in np.flatnonzero(self._directions[:, own].any(axis=1)):
            up, down = (_flatten(spec.decode_one(k, theta)) for theta in self._thetas[row])
            changes[row] = up - down
        changes[:, 0] = np.exp(self._thetas[:, 0, k]) - np.exp(self._thetas[:, 1, k])
        return np.asarray(changes / self._spans)

    def obstacle(self, place: slice, slopes: Floats, weight: float | None) -> str | None:
        """Why the parameter in that place has no error. A weight depends on the other weights' directions too."""
        direct = self._directions[:, place].any(axis=1)
        if (self._on_boundary & direct).any() and place.stop - place.start == 1:
            return "parameter_on_boundary"
        drifts = (
            (self.flat & direct).any() if weight is None else np.abs(slopes[self.flat]).max(initial=0) > 1e-3 * weight
        )
        return "parameter_not_identified" if drifts else None

    @property
    def axes(self) -> Floats:
        """Independent changes in theta, each of one standard error."""
        return np.asarray(self._root @ self._directions)

    def loadings(self, k: int) -> Floats:
        """What each of those changes in component k's numbers."""
        return np.asarray(self._root @ self.jacobian(k))

    def errors(self, slopes: Floats) -> Floats:
        return np.asarray(np.hypot.reduce(self._root @ slopes, axis=0, initial=0))


def _interval(value: float, error: float, low: float, high: float) -> list[float]:
    """Symmetric on the scale where the range is the whole line."""
    if low == -math.inf:
        return [value - Z * error, value + Z * error]
    if high == math.inf:
        factor = math.exp(min(Z * error / value, 100))
        return [value / factor, value * factor]
    factor, rest = math.exp(min(Z * error * high / max(value * (high - value), 1e-300), 100)), max(high - value, 0)
    return [high * value / (value + rest * factor), high * value / (value + rest / factor)]


def _intervals(parameter: Parameter, value: Any, error: Any, free_weight: float) -> Any:
    low = 0 if parameter.is_logarithmic else -math.inf
    if parameter.domain is Domain.SHARES:
        return [own and _interval(share, own, 0, 1) for share, own in zip(value, error, strict=True)]
    if parameter.rank == 1:
        return [_interval(*pair, low, math.inf) for pair in zip(value, error, strict=True)]
    if parameter.rank == 2:
        size = range(len(value))
        return [[_interval(value[i][j], error[i][j], 0 if i == j else low, math.inf) for j in size] for i in size]
    high = free_weight if parameter is WEIGHT else 1 if parameter.domain is Domain.PROBABILITY else math.inf
    return _interval(value, error, low, high)


def _component_errors(
    curvature: Curvature, fit: Fit, k: int, values: Values, reasons: dict[tuple[int, str], str]
) -> Iterator[tuple[str, Any, Any]]:
    """Each parameter that has an error, with it and its interval. The others join `reasons`."""
    spec, jacobian, first = fit.spec, curvature.jacobian(k), 0
    for parameter in (WEIGHT, *spec.members[k].family.estimated):
        name = parameter.name
        slopes, weight = (
            jacobian[:, first : (first := first + np.size(values[name]))],
            values[name] if name == "weight" else None,
        )
        if (k, name) in reasons:
            continue
        obstacle = curvature.obstacle(spec.structure.places[k][parameter], slopes, weight)
        if obstacle or fit.flaws[k] == REDUNDANT:
            reasons[k, name] = obstacle or "parameter_not_identified"
        elif (errors := curvature.errors(slopes)).max() > 1e-9 * (weight or 0):  # a lone free weight is what is left
            error: Any = errors.reshape(np.shape(values[name])).tolist()
            if parameter.domain is Domain.SHARES:  # each level has a boundary of its own
                least = _NO_INFORMATION / max(fit.masses[k], 1)
                error = [
                    own if least < share < 1 - least else None for share, own in zip(values[name], error, strict=True)
                ]
            yield (
                name,
                error,
                _intervals(parameter, values[name], error, spec.constraints.free_weight),
            )


def add_standard_errors(result: Result, task: FitTask, fit: Fit, values: Sequence[Values]) -> Curvature | None:
    spec, curvature = fit.spec, None
    if spec.structure.n_parameters > MOST_PARAMETERS:
        detail = f"Standard errors are for up to {MOST_PARAMETERS} parameters, not {spec.structure.n_parameters}."
        raise InputError(f"{detail} Leave them out, or use a simpler covariance_type.", "/include")
    reasons = _excluded(task, fit, values)
    try:
        curvature = Curvature(task, fit, directions) if len(directions := _directions(fit, reasons)) else None
    except TimeoutError:
        result["warnings"].append(
            Notice(code="time_limit", message="Standard errors need more than time_limit. Raise it.")
        )
    result["standard_errors"], result["confidence_intervals"] = [], []
    for k, own in enumerate(values):
        errors, intervals = dict.fromkeys(own), dict.fromkeys(own)
        for name, error, interval in _component_errors(curvature, fit, k, own, reasons) if curvature else ():
            errors[name], intervals[name] = error, interval
        result["standard_errors"].append(spec.members[k].as_asked(errors))
        result["confidence_intervals"].append(spec.members[k].as_asked(intervals))
    for code, reason in _REASONS.items():
        if names := [f"{name} of component {k}" for (k, name), own_code in reasons.items() if own_code == code]:
            listed = ", ".join(names[:10]) + ", …" * (len(names) > 10)
            result["warnings"].append(
                Notice(code=code, message=f"No standard error where a parameter is {reason}: {listed}.")
            )
    return curvature
