"""Covariances whose axes are at right angles, for the models that share a shape or an orientation but not both."""

import math
from typing import Any, Self

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.compile.declare import Doubles, Items, kernel, struct
from mixserve.core.compile.elementary import NAN, log
from mixserve.core.compile.linear import accumulate, copy, fill, inner, triangle_size
from mixserve.core.compile.vector import absolute, maximum, sqrt
from mixserve.core.compile.workspace import array, initially, scratch
from mixserve.core.components.covariance import Covariance

_MOST_SWEEPS, _SETTLED = 30, 1e-9
"""Of Jacobi's rotations, from nothing; and the sine below which one has changed nothing."""
_LEAST_INFORMATION = 0.01
"""On an angle, for one observation. Between two axes of equal variance there is none."""


@kernel
def _turn(first: Doubles, second: Doubles, step: int, count: int, cosine: float, sine: float) -> None:
    for m in range(count):
        a, b = first[m * step], second[m * step]
        first[m * step], second[m * step] = cosine * a + sine * b, cosine * b - sine * a


@struct
class RotatedCovariance(Covariance):
    """T is an orthogonal d×d matrix, on columns measured in the data's `column_units`."""

    axes_size = initially(lambda role: role.dimensions**2)
    turned: Doubles = array(lambda role: role.dimensions**2)
    """The scatter, on the axes."""
    angles: Doubles = scratch(lambda role: role.dimensions**2)
    product: Doubles = scratch(lambda role: role.dimensions)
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
    def factorize(self, factor: Doubles) -> None:
        d, units, size = self.dimensions, self.data.column_units, self.triangle.size()
        fill(self.inverse, size, 0.0)
        for m in range(d):
            if self.data.is_halted():
                return
            for i in range(d):
                self.row[i] = self.axes[m * d + i] * units[i]
                accumulate(self.inverse + self.triangle.row(i), self.variances[m] * self.row[i], self.row, i + 1)
        self.triangle.cholesky(self.inverse)
        self.triangle.invert(self.inverse, factor)

    @kernel
    def log_determinant(self) -> float:
        found = 0.0
        for i in range(self.dimensions):
            found += self.log_variances[i] + 2 * log(self.data.column_units[i])
        return found

    @kernel
    def project(self, scatter: Doubles) -> None:
        d, units = self.dimensions, self.data.column_units
        for i in range(d):
            if self.data.is_halted():
                return
            for m in range(d):
                self.row[m] = self.axes[i * d + m] / units[m]
            self.triangle.times(scatter, self.row, self.product, d)
            for m in range(d):
                self.product[m] /= units[m]
            for j in range(i + 1):
                self.turned[i * d + j] = self.turned[j * d + i] = inner(self.axes + j * d, self.product, d)
        self._read_spreads()

    @kernel
    def _read_spreads(self) -> None:
        d, trace = self.dimensions, 0.0
        for i in range(d):
            trace += self.turned[i * d + i]
        for i in range(d):  # less is rounding error
            self.spreads[i] = maximum(self.turned[i * d + i], 1e-17 * trace)

    @kernel
    def _from_angles(self, out: Doubles) -> None:
        """The change in T of turning by `angles`, of which the lower triangle is given."""
        d = self.dimensions
        fill(out, d * d, 0.0)
        for i in range(d):
            if self.data.is_halted():
                return
            for j in range(i):
                accumulate(out + i * d, self.angles[i * d + j], self.axes + j * d, d)
                accumulate(out + j * d, -self.angles[i * d + j], self.axes + i * d, d)

    @kernel
    def axes_gradient(self, out: Doubles) -> None:
        d = self.dimensions
        for i in range(d):
            for j in range(i):
                self.angles[i * d + j] = 0.5 * self.turned[i * d + j] * (1 / self.variances[j] - 1 / self.variances[i])
        self._from_angles(out)

    @kernel
    def _sweep(self, members: Items[Self], count: int) -> None:
        """Turn each pair of axes by the angle that is best for the members' variances along them."""
        d, self.turn = self.dimensions, 0.0
        for i in range(d):
            if self.data.is_halted():
                return
            for j in range(i):
                along = across = 0.0
                for k in range(count):
                    own, contrast = members[k].turned, 1 / members[k].variances[j] - 1 / members[k].variances[i]
                    along, across = (
                        along + 0.5 * contrast * (own[i * d + i] - own[j * d + j]),
                        across + contrast * own[i * d + j],
                    )
                radius = sqrt(along * along + across * across)
                if radius > 1e-300:  # half the angle of (along, across), from whichever side keeps its digits
                    cosine, sine = (radius + along, across) if along >= 0 else (across, radius - along)
                    length = sqrt(cosine * cosine + sine * sine)
                    cosine, sine, self.turn = (
                        cosine / length,
                        sine / length,
                        maximum(absolute(sine) / length, self.turn),
                    )
                    _turn(self.axes + i * d, self.axes + j * d, 1, d, cosine, sine)
                    for k in range(count):
                        _turn(members[k].turned + i * d, members[k].turned + j * d, 1, d, cosine, sine)
                        _turn(members[k].turned + i, members[k].turned + j, d, d, cosine, sine)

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
        d, vector = self.dimensions, self.axes_vector
        for k in range(1, count):
            accumulate(vector, 1.0, members[k].axes_vector, d * d)
        for i in range(d):
            if self.data.is_halted():
                return
            for j in range(i):
                information = 0.0
                for k in range(count):
                    ratio = members[k].variances[i] / members[k].variances[j]
                    information += members[k].mass * (ratio + 1 / ratio - 2 + _LEAST_INFORMATION)
                pull = inner(vector + i * d, self.axes + j * d, d) - inner(vector + j * d, self.axes + i * d, d)
                self.angles[i * d + j] = pull / information
        for k in range(count):
            self._from_angles(members[k].axes_vector)

    @kernel
    def measure_axes(self, units: Doubles) -> None:
        fill(units, self.axes_size, 1.0)

    @kernel
    def normalize_axes(self) -> None:
        """Gram-Schmidt."""
        d = self.dimensions
        for i in range(self.rows_to_do()):
            row = self.axes + i * d
            for j in range(i):
                accumulate(row, -inner(row, self.axes + j * d, d), self.axes + j * d, d)
            length = sqrt(inner(row, row, d))
            for m in range(d):
                row[m] /= length
