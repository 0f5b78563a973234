"""Checks the caller's data, and sorts them into exact values, intervals and truncation windows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from mixserve.core.arrays import Booleans, Floats, Integers
from mixserve.core.data import Data
from mixserve.core.data.block import INTERVALS, POINTS, UNKNOWN
from mixserve.core.data.design import Design
from mixserve.core.data.shards import Shard
from mixserve.core.errors import InputError

LARGEST_VALUE = 1e100
"""Squares, and sums of them, must stay finite."""
LARGEST_WEIGHT = 1e15


def as_floats(values: Any) -> Floats:
    """A masked cell is missing."""
    if getattr(getattr(values, "dtype", None), "kind", "") in ("m", "M"):
        raise InputError("Dates and durations have no unit as numbers. Convert them, such as to seconds.", "/data")
    try:
        return np.asarray(values.astype(float).filled(np.nan) if hasattr(values, "filled") else values, dtype=float)
    except (TypeError, ValueError):
        raise InputError("The data must be a list of numbers, or a list of rows of one length.", "/data") from None


def as_data(data: Data | ArrayLike) -> Data:
    return data if isinstance(data, Data) else Data(as_floats(data))


@dataclass(slots=True)
class Intake:
    """The observations in the caller's order, so that an error can point at one."""

    given: Shard
    """POINTS, where NaN is missing; or INTERVALS with two columns, where an unbounded end is infinite."""
    truncation: Floats | None
    """Shape (2, 1) or (2, n)."""
    locate: Callable[[int], tuple[str, str]]
    """How to name an observation in a message, and its pointer."""
    design: Design | None = None
    labels: Integers | None = None

    @property
    def dimensions(self) -> int:
        return self.given.dimensions

    def known(self) -> Booleans:
        """Which observations are not wholly missing."""
        columns = self.given.columns
        if self.design:
            return self.design.informative(columns)
        return np.asarray(np.isfinite(columns[0]) if len(columns) == 1 else np.isfinite(columns).any(axis=0))

    def informative(self) -> Booleans:
        """Which of those have some weight."""
        known = self.known()
        return np.asarray(known if self.given.weights is None else known & (self.given.weights > 0))

    def refuse(self, faulty: Booleans, complaint: str) -> NoReturn:
        index = int(faulty.argmax())
        name, pointer = self.locate(index)
        numbers = [f"{number:.15g}" for number in self.given.columns[:2, index]]
        if self.given.is_line and numbers[0] == numbers[-1]:
            name = f"{name}, {numbers[0]},"
        elif self.given.kind == INTERVALS:
            name = f"{name}, ({numbers[0]}, {numbers[1]}],"
        raise InputError(f"{name} {complaint}", pointer)


def in_request(index: int) -> tuple[str, str]:
    return f"The observation at index {index}", f"/data/{index}"


def _in_intervals(index: int) -> tuple[str, str]:
    return f"The interval at index {index}", f"/data/lower/{index}"


def _per_observation(values: Floats | float, size: int, pointer: str) -> Floats:
    array = np.ascontiguousarray(as_floats(values))
    if array.shape != (size,):
        raise InputError(f"{pointer[1:]} has {array.size} entries for {size} observations. Give one for each.", pointer)
    return array


def _weights(data: Data, size: int) -> Floats | None:
    if data.sample_weights is None:
        return None
    weights = _per_observation(data.sample_weights, size, "/sample_weights")
    if size and not (weights.min() >= 0 and weights.max() <= LARGEST_WEIGHT):
        index = int((~((weights >= 0) & (weights <= LARGEST_WEIGHT))).argmax())
        found = "missing" if np.isnan(weights[index]) else f"{weights[index]:g}"
        detail = (
            f"The sample weight at index {index} is {found}. Weights are frequencies, from 0 to {LARGEST_WEIGHT:g}."
        )
        raise InputError(detail, f"/sample_weights/{index}")
    return weights


def _labels(given: Floats, intake: Intake) -> Integers:
    labels = _per_observation(given, len(intake.given), "/known_labels")
    if (faulty := ~np.isnan(labels) & ~((labels >= 0) & (labels < 2**31) & (labels == np.floor(labels)))).any():
        index = int(faulty.argmax())
        detail = f"{intake.locate(index)[0]} has the known label {labels[index]:g}."
        raise InputError(f"{detail} A label is a component's index, from 0, or is left empty.", "/known_labels")
    return np.nan_to_num(labels, nan=UNKNOWN).astype(np.int64)


def _ends(lower: Floats, upper: Floats) -> Floats:
    ends = np.empty((2, max(len(lower), len(upper))))
    np.fmax(lower, -np.inf, out=ends[0])
    np.fmin(upper, np.inf, out=ends[1])
    return ends


def _given(data: Data) -> Shard:
    if data.values is not None:
        values = as_floats(data.values)
        if values.ndim not in (1, 2) or values.shape[1:] == (0,):
            raise InputError("The data must be a list of numbers, or a list of rows of at least one number.", "/data")
        columns = np.ascontiguousarray(values[None] if values.ndim == 1 else values.T)
        return Shard(POINTS, columns, _weights(data, len(values)))
    if data.lower is None and data.upper is None:
        raise InputError("There are no data. Give values, or the lower and upper ends of intervals.", "/data")
    size = np.asarray(data.upper if data.lower is None else data.lower).size
    lower, upper = (
        np.full(size, np.nan) if end is None else _per_observation(end, size, f"/data/{name}")
        for name, end in (("lower", data.lower), ("upper", data.upper))
    )
    return Shard(INTERVALS, _ends(lower, upper), _weights(data, size))


def _truncation(data: Data, given: Shard) -> Floats | None:
    if data.truncation_lower is None and data.truncation_upper is None:
        return None
    if not given.is_line:
        raise InputError("Truncation is for one dimension. Leave it out, or fit one column.", "/truncation")
    lower, upper = (
        np.array([end], dtype=float)
        if np.asarray(end).ndim == 0
        else _per_observation(np.asarray(end), len(given), f"/truncation/{name}")
        for name, end in (("lower", data.truncation_lower), ("upper", data.truncation_upper))
    )
    window = _ends(lower, upper)
    if (window[0] >= window[1]).any():
        low, high = window[:, (window[0] >= window[1]).argmax()]
        raise InputError(
            f"The truncation window ({low:g}, {high:g}] is empty. Its lower end must be below its upper.", "/truncation"
        )
    return window if np.isfinite(window).any() else None


def take_in(data: Data, locate: Callable[[int], tuple[str, str]] | None = None) -> Intake:
    given = _given(data)
    intake = Intake(
        given, _truncation(data, given), locate or (_in_intervals if given.kind == INTERVALS else in_request)
    )
    intake.design, intake.labels = (
        data.design,
        None if data.known_labels is None else _labels(data.known_labels, intake),
    )
    if given.kind == INTERVALS:
        lower, upper = given.columns
        if (backwards := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
            intake.refuse(backwards, "has its lower end above its upper end. Swap them, or use null for no bound.")
    return intake


def check_size(intake: Intake, columns: Floats) -> None:
    if (huge := np.abs(columns) > LARGEST_VALUE).any():
        intake.refuse(
            np.asarray(huge.any(axis=0)),
            f"is beyond ±{LARGEST_VALUE:g}, where squares overflow. Rescale the data, or remove it.",
        )
