"""Covariances whose axes are at right angles, for the models that share a shape or an orientation but not both."""

import math
from typing import Any, Self

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.compile.declare import Doubles, Items, kernel, struct
from mixserve.core.compile.elementary import NAN, log
from mixserve.core.compile.linear import (
    SMALLEST_PIVOT,
    accumulate,
    add_scaled,
    copy,
    dot,
    fill,
    padded,
    triangle_size,
)
from mixserve.core.compile.target import LANES
from mixserve.core.compile.vector import absolute, load, maximum, minimum, splat, sqrt, store
from mixserve.core.compile.workspace import array, initially, scratch
from mixserve.core.components.component import Role
from mixserve.core.components.covariance import Covariance

_MOST_SWEEPS, _SETTLED = 30, 1e-9
"""Of Jacobi's rotations, from nothing; and the sine below which one has changed nothing."""
_LEAST_INFORMATION = 0.01
"""On an angle, for one observation. Between two axes of equal variance there is none."""


def _square(role: Role) -> int:
    return role.dimensions * padded(role.dimensions)


@kernel
def _turn(first: Doubles, second: Doubles, width: int, cosine: float, sine: float) -> None:
    for m in range(0, width, LANES):
        a, b = load(first, m), load(second, m)
        store(first, m, cosine * a + sine * b)
        store(second, m, cosine * b - sine * a)


@struct
class RotatedCovariance(Covariance):
    """T is an orthogonal d×d matrix, on columns measured in the data's `column_units`."""

    axes_size = initially(lambda role: role.dimensions**2)
    width: int = initially(lambda role: padded(role.dimensions))
    """Of a row in the matrices below."""
    turned: Doubles = array(_square)
    """The scatter, on the axes."""
    rows: Doubles = scratch(_square)
    """T, or its transpose."""
    angles: Doubles = scratch(_square)
    product: Doubles = scratch(_square)
    log_units: float
    turn: float
    """The largest sine of the last sweep."""

    @staticmethod
    def count_axes(d: int) -> tuple[int, int]:
        return d * d, triangle_size(d - 1, True)

    @staticmethod
    def axes_directions(axes: Floats) -> Any:
        d = math.isqrt(len(axes))
        (first, second), rows = np.tril_indices(d, -1), axes.reshape(d, d)
        turns, index = np.zeros((len(first), d, d)), np.arange(len(first))
        turns[index, first], turns[index, second] = rows[second], -rows[first]
        return turns.reshape(len(first), -1)

    @kernel
    def _take_axes(self, down: int, across: int) -> None:
        """`rows` gets T's entry (i, m) at i·down + m·across."""
        d, rows, axes = self.dimensions, self.rows, self.axes
        for i in range(d):
            store(rows, (i + 1) * self.width - LANES, splat(0.0))
        for i in range(d):
            for m in range(d):
                rows[i * down + m * across] = axes[i * d + m]

    @kernel
    def _give(self, matrix: Doubles, out: Doubles) -> None:
        """Without its padding."""
        for i in range(self.dimensions):
            copy(matrix + i * self.width, out + i * self.dimensions, self.dimensions)

    @kernel
    def _multiply(self, left: Doubles, down: int, across: int, right: Doubles, out: Doubles) -> None:
        """Entry (i, m) of the left lies at i·down + m·across."""
        d, width = self.dimensions, self.width
        for first in range(0, width, LANES):
            for i in range(0, self.rows_to_do(), 2):  # two rows at a time share their loads
                following, upper, lower = minimum(i + 1, d - 1), splat(0.0), splat(0.0)
                for m in range(d):
                    row = load(right, m * width + first)
                    upper += left[i * down + m * across] * row
                    lower += left[following * down + m * across] * row
                store(out, i * width + first, upper)
                store(out, following * width + first, lower)

    @kernel
    def factorize(self, factor: Doubles) -> None:
        """By Cholesky's method on the precision, from its last row up."""
        d, width, precision = self.dimensions, self.width, self.product
        self._take_axes(width, 1)
        for m in range(d):
            for at in range(m * width, (m + 1) * width, LANES):
                store(self.angles, at, load(self.rows, at) * (1 / self.variances[m]))
        self._multiply(self.rows, 1, width, self.angles, precision)
        for i in range(d):
            self.row[i] = SMALLEST_PIVOT * precision[i * width + i] + 1e-300
        for i in range(self.rows_to_do() - 1, -1, -1):
            row, out = precision + i * width, factor + self.triangle.row(i)
            pivot = maximum(row[i], self.row[i])
            inverse, scale = 1 / pivot, 1 / sqrt(pivot)
            for j in range(i - 1, -1, -1):
                add_scaled(precision + j * width, -row[j] * inverse, row, precision + j * width, j + 1)
                out[j] = row[j] * scale / self.data.column_units[j]
            out[i] = pivot * scale / self.data.column_units[i]

    @kernel
    def read_variances(self, factor: Doubles, out: Doubles) -> None:
        d, units = self.dimensions, self.data.column_units
        for i in range(d):
            variance = 0.0
            for m in range(d):
                variance += self.variances[m] * self.axes[m * d + i] * self.axes[m * d + i]
            out[i] = variance * units[i] * units[i]

    @kernel
    def log_determinant(self) -> float:
        for i in range(0 if self.log_units else self.dimensions):
            self.log_units += 2 * log(self.data.column_units[i])
        found = self.log_units
        for i in range(self.dimensions):
            found += self.log_variances[i]
        return found

    @kernel
    def project(self, scatter: Doubles) -> None:
        d, width, full = self.dimensions, self.width, self.angles
        for i in range(d):
            own, self.row[i] = scatter + self.triangle.row(i), 1 / self.data.column_units[i]
            for j in range(i + 1):
                full[i * width + j] = full[j * width + i] = own[j] * self.row[i] * self.row[j]
        self._take_axes(1, width)
        self._multiply(full, width, 1, self.rows, self.product)
        self._multiply(self.axes, d, 1, self.product, self.turned)
        self._read_spreads()

    @kernel
    def _read_spreads(self) -> None:
        d, trace = self.dimensions, 0.0
        for i in range(d):
            trace += self.turned[i * self.width + i]
        for i in range(d):  # less is rounding error
            self.spreads[i] = maximum(self.turned[i * self.width + i], 1e-17 * trace)

    @kernel
    def _from_angles(self, out: Doubles) -> None:
        """The change in T of turning by `angles`, of which the lower triangle is given."""
        d, width, angles = self.dimensions, self.width, self.angles
        for i in range(d):
            angles[i * width + i] = 0.0
            for j in range(i):
                angles[j * width + i] = -angles[i * width + j]
        self._take_axes(width, 1)
        self._multiply(angles, width, 1, self.rows, self.product)
        self._give(self.product, out)

    @kernel
    def axes_gradient(self, out: Doubles) -> None:
        for i in range(self.dimensions):
            at, self.row[i] = i * self.width, 0.5 / self.variances[i]
            for j in range(i):
                self.angles[at + j] = self.turned[at + j] * (self.row[j] - self.row[i])
        self._from_angles(out)

    @kernel
    def _sweep(self, members: Items[Self], count: int) -> None:
        """Turn each pair of axes by the angle that is best for the members' variances along them."""
        d, width, self.turn = self.dimensions, self.width, 0.0
        self._take_axes(width, 1)
        for i in range(d):
            if self.data.is_halted():
                return
            for j in range(i):
                along = across = 0.0
                for k in range(count):
                    own, contrast = members[k].turned, 1 / members[k].variances[j] - 1 / members[k].variances[i]
                    along += 0.5 * contrast * (own[i * width + i] - own[j * width + j])
                    across += contrast * own[i * width + j]
                radius = sqrt(along * along + across * across)
                if radius > 1e-300:  # half the angle of (along, across), from whichever side keeps its digits
                    cosine, sine = (radius + along, across) if along >= 0 else (across, radius - along)
                    scale = 1 / sqrt(cosine * cosine + sine * sine)
                    cosine, sine, self.turn = cosine * scale, sine * scale, maximum(absolute(sine) * scale, self.turn)
                    _turn(self.rows + i * width, self.rows + j * width, width, cosine, sine)
                    for k in range(count):
                        members[k]._turn_scatter(i, j, cosine, sine)
        self._give(self.rows, self.axes)

    @kernel
    def _turn_scatter(self, i: int, j: int, cosine: float, sine: float) -> None:
        width, turned = self.width, self.turned
        _turn(turned + i * width, turned + j * width, width, cosine, sine)
        for m in range(self.dimensions):
            at = m * width
            a, b = turned[at + i], turned[at + j]
            turned[at + i], turned[at + j] = cosine * a + sine * b, cosine * b - sine * a

    @kernel
    def fit_axes(self, members: Items[Self], count: int) -> None:
        for k in range(count):
            copy(self.axes, members[k].axes, self.axes_size)
            members[k].project(members[k].scatter)
        self._sweep(members, count)
        for k in range(count):
            copy(self.axes, members[k].axes, self.axes_size)
            members[k]._read_spreads()

    @kernel
    def start_axes(self, alone: Items[Self]) -> None:
        """Falling variances sort the axes, so that those of different members correspond."""
        d = self.dimensions
        fill(self.axes, d * d, 0.0)
        for i in range(d):
            self.axes[i * d + i], self.variances[i] = 1.0, d - i
        self.project(self.scatter)
        trace = 0.0
        for i in range(d):
            trace += self.spreads[i]
        for i in range(d):  # on the scatter's scale, so that no product overflows
            self.variances[i], self.log_variances[i] = self.variances[i] * trace, NAN
        for _ in range(_MOST_SWEEPS):
            self._sweep(alone, 1)
            if self.turn < _SETTLED or self.data.is_halted():
                break
        self._read_spreads()

    @kernel
    def precondition_axes(self, members: Items[Self], count: int) -> None:
        d, width, vector = self.dimensions, self.width, self.axes_vector
        for k in range(1, count):
            accumulate(vector, 1.0, members[k].axes_vector, d * d)
        self._take_axes(1, width)
        self._multiply(vector, d, 1, self.rows, self.product)
        for i in range(d):
            if self.data.is_halted():
                return
            for j in range(i):
                information = 0.0
                for k in range(count):
                    first, second = members[k].variances[i], members[k].variances[j]
                    gap = first - second
                    information += members[k].mass * (gap / first * (gap / second) + _LEAST_INFORMATION)
                self.angles[i * width + j] = (self.product[i * width + j] - self.product[j * width + i]) / information
        self._from_angles(vector)
        for k in range(1, count):
            copy(vector, members[k].axes_vector, d * d)

    @kernel
    def measure_axes(self, units: Doubles) -> None:
        fill(units, self.axes_size, 1.0)

    @kernel
    def normalize_axes(self) -> None:
        """Gram-Schmidt."""
        d, width = self.dimensions, self.width
        self._take_axes(width, 1)
        for i in range(self.rows_to_do()):
            row = self.rows + i * width
            scale = 1 / sqrt(dot(row, row, width))
            for at in range(0, width, LANES):
                store(row, at, load(row, at) * scale)
            for j in range(i + 1, d):
                later = self.rows + j * width
                add_scaled(later, -dot(later, row, width), row, later, width)
        self._give(self.rows, self.axes)
