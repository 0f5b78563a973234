"""A covariance as a volume, a shape and axes. Each of mclust's fourteen models shares some of these in a group.

The coordinates are the log of the volume; d logs of the shape, which sum to 0; and the rows of a matrix T of axes. The
variance along axis i is exp(volume + shape[i]). The information couples none of the three, so each is fitted in turn.
"""

from typing import Any, Self

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.compile.declare import Doubles, Items, Struct, kernel, struct, virtual
from mixserve.core.compile.elementary import exp, log
from mixserve.core.compile.linear import Triangle, accumulate, copy, fill, inner, triangle_size
from mixserve.core.compile.vector import absolute, maximum, sqrt
from mixserve.core.compile.workspace import array, initially, outside, part, scratch
from mixserve.core.components.component import DataFacts, Role, Slot
from mixserve.core.components.family import Parameter


def matrix_size(role: Role) -> int:
    return triangle_size(role.dimensions, role.is_dense)


@kernel
def centre(vector: Doubles, count: int) -> float:
    """Take the mean away, and return it."""
    mean = 0.0
    for i in range(count):
        mean += vector[i] / count
    for i in range(count):
        vector[i] -= mean
    return mean


@struct
class Covariance(Struct):
    """With the columns as its axes, so diagonal. Methods for a group take its members, and are called on the first."""

    dimensions: int = initially(lambda role: role.dimensions)
    shares_volume: bool = initially(lambda role: role.covariance_code[0] == "E")
    shares_shape: bool = initially(lambda role: role.covariance_code[1] == "E")
    is_spherical: bool = initially(lambda role: role.covariance_code[1] == "I")
    shares_axes: bool = initially(lambda role: role.covariance_code[2] == "E")
    axes_size: int = initially(0)
    triangle: Triangle = part(Triangle)
    data: DataFacts = outside("data")
    volume: Doubles
    """This and the next two point into a theta, or into a vector like it."""
    shape: Doubles
    axes: Doubles
    axes_vector: Doubles
    log_variances: Doubles = array(lambda role: role.dimensions)
    variances: Doubles = array(lambda role: role.dimensions)
    """Along the axes."""
    mass: float
    scatter: Doubles = array(matrix_size)
    """What `fit` is given: the sum of squares of that mass."""
    spreads: Doubles = array(lambda role: role.dimensions)
    """The scatter along each axis."""
    row: Doubles = scratch(lambda role: role.dimensions)
    matrix: Doubles = scratch(matrix_size)
    inverse: Doubles = scratch(matrix_size)

    @classmethod
    def slots_of(cls, parameter: Parameter, role: Role) -> list[Slot]:
        d, (volume, shape, axes) = role.dimensions, list(role.covariance_code)
        size, freedom = cls.count_axes(d)
        return [
            Slot(parameter, 1, volume == "E", 1),
            Slot(parameter, d, shape == "E", 0 if shape == "I" else d - 1, lambda _: np.eye(d)[1:] - 1 / d),
            Slot(parameter, size, axes == "E", freedom, cls.axes_directions),
        ]

    @staticmethod
    def count_axes(d: int) -> tuple[int, int]:
        """Their coordinates, and how many of these are independent."""
        return 0, 0

    @staticmethod
    def axes_directions(axes: Floats) -> Any: ...

    @kernel
    def rows_to_do(self) -> int:
        """Of work that grows as d³. None once the fit is halted, and then no result means anything."""
        return 0 if self.data.is_halted() else self.dimensions

    @kernel
    def bind(self, coordinates: Doubles) -> None:
        self.volume, self.shape, self.axes = coordinates, coordinates + 1, coordinates + (1 + self.dimensions)
        for i in range(self.dimensions):
            log_variance = coordinates[0] + coordinates[1 + i]
            if log_variance != self.log_variances[i] or self.variances[i] == 0:
                self.log_variances[i], self.variances[i] = log_variance, exp(log_variance)

    @virtual
    def log_determinant(self) -> float:
        found = 0.0
        for i in range(self.dimensions):
            found += self.log_variances[i]
        return found

    @virtual
    def factorize(self, factor: Doubles) -> None:
        """Write the triangle W for which the covariance is (WᵀW)⁻¹."""
        for i in range(self.dimensions):
            factor[i] = 1 / sqrt(self.variances[i])

    @virtual
    def project(self, scatter: Doubles) -> None:
        """Fill `spreads`."""
        copy(scatter, self.spreads, self.dimensions)

    @virtual
    def axes_gradient(self, out: Doubles) -> None:
        """Right after `project`."""

    @virtual
    def fit_axes(self, members: Items[Self], count: int) -> None:
        """Give the members the axes that suit their scatters, and fill their `spreads`."""
        self.project(self.scatter)

    @virtual
    def precondition_axes(self, members: Items[Self], count: int) -> None:
        """Their `axes_vector`s, in place."""

    @virtual
    def measure_axes(self, units: Doubles) -> None: ...

    @virtual
    def normalize_axes(self) -> None: ...

    @virtual
    def start_axes(self, alone: Items[Self]) -> None:
        """As `fit_axes`, but from nothing."""
        self.fit_axes(alone, 1)

    @virtual
    def read_variances(self, factor: Doubles, out: Doubles) -> None:
        """Of the columns."""
        triangle = self.triangle
        if self.rows_to_do():
            triangle.invert(factor, self.inverse)
        for i in range(self.dimensions):
            row = self.inverse + (triangle.row(i) + triangle.first(i))
            out[i] = inner(row, row, i + 1 - triangle.first(i))

    @kernel
    def read(self, factor: Doubles, out: Doubles) -> None:
        if self.rows_to_do():
            self.triangle.invert(factor, self.inverse)
            self.triangle.square(self.inverse, out)

    @kernel
    def gradient(self, scatter: Doubles, out: Doubles) -> None:
        d = self.dimensions
        self.project(scatter)
        self.axes_gradient(out + (1 + d))
        for i in range(d):
            out[1 + i] = 0.5 * (self.spreads[i] / self.variances[i] - self.mass)
        out[0] = d * centre(out + 1, d)

    @kernel
    def _fit_shape(self, members: Items[Self], count: int) -> None:
        for i in range(self.dimensions):
            pooled = 0.0
            for k in range(count):
                pooled += members[k].spreads[i] * (exp(self.volume[0] - members[k].volume[0]) if k else 1.0)
            self.shape[i] = 2 * log(self.data.column_units[i]) if self.is_spherical else log(pooled)
        centre(self.shape, self.dimensions)
        for k in range(1, count):
            copy(self.shape, members[k].shape, self.dimensions)

    @kernel
    def _fit_volume(self, members: Items[Self], count: int) -> None:
        mass = pooled = 0.0
        for k in range(count):
            mass += members[k].mass
            for i in range(self.dimensions):
                pooled += members[k].spreads[i] * exp(-members[k].shape[i])
        for k in range(count):
            members[k].volume[0] = log(pooled / (self.dimensions * mass))

    @kernel
    def fit(self, members: Items[Self], count: int) -> None:
        """The M-step, in the coordinates that the members are bound to. Where parts are shared, one cycle of it."""
        for k in range(1 if self.shares_axes else count):
            members[k].fit_axes(members + k, count if self.shares_axes else 1)
        for k in range(1 if self.shares_shape else count):
            members[k]._fit_shape(members + k, count if self.shares_shape else 1)
        for k in range(1 if self.shares_volume else count):
            members[k]._fit_volume(members + k, count if self.shares_volume else 1)

    @kernel
    def write(self, matrix: Doubles, coordinates: Doubles, alone: Items[Self]) -> None:
        """The reverse of `read`, as nearly as its form allows. `alone` is room for one member."""
        fill(coordinates, 1 + self.dimensions, 0.0)
        self.bind(coordinates)
        copy(matrix, self.scatter, self.triangle.size())
        self.mass, alone[0] = 1.0, self
        self.start_axes(alone)
        self._fit_shape(alone, 1)
        self._fit_volume(alone, 1)


@struct
class TriangularCovariance(Covariance):
    """T is a triangle with a diagonal of ones: axis i is what column i has left, given the columns before it."""

    axes_size = initially(matrix_size)

    @staticmethod
    def count_axes(d: int) -> tuple[int, int]:
        return triangle_size(d, True), triangle_size(d - 1, True)

    @staticmethod
    def axes_directions(axes: Floats) -> Any:
        return np.eye(len(axes))[np.not_equal(*np.tril_indices(int((2 * len(axes)) ** 0.5)))]

    @kernel
    def factorize(self, factor: Doubles) -> None:
        fill(factor, self.axes_size, 0.0)
        for i in range(self.dimensions):
            at = self.triangle.row(i)
            accumulate(factor + at, 1 / sqrt(self.variances[i]), self.axes + at, i + 1)

    @kernel
    def project(self, scatter: Doubles) -> None:
        """`inverse` keeps the lower triangle of T times the scatter."""
        for i in range(self.rows_to_do()):
            at = self.triangle.row(i)
            self.triangle.times(scatter, self.axes + at, self.inverse + at, i + 1)
            self.spreads[i] = maximum(inner(self.axes + at, self.inverse + at, i + 1), 1e-16 * scatter[at + i])

    @kernel
    def axes_gradient(self, out: Doubles) -> None:
        fill(out, self.axes_size, 0.0)
        for i in range(self.dimensions):
            at = self.triangle.row(i)
            accumulate(out + at, -1 / self.variances[i], self.inverse + at, i)

    @kernel
    def fit_axes(self, members: Items[Self], count: int) -> None:
        if not self.rows_to_do():
            return
        copy(self.scatter, self.matrix, self.axes_size)
        for k in range(1, count):
            accumulate(self.matrix, exp(self.volume[0] - members[k].volume[0]), members[k].scatter, self.axes_size)
        self.triangle.cholesky(self.matrix)
        self.triangle.invert(self.matrix, self.axes)
        for i in range(self.dimensions):
            row, pivot = self.axes + self.triangle.row(i), self.matrix[self.triangle.diagonal(i)]
            for j in range(i):
                row[j] *= pivot
            row[i], self.spreads[i] = 1.0, pivot * pivot
        for k in range(count if count > 1 else 0):
            copy(self.axes, members[k].axes, self.axes_size)
            members[k].project(members[k].scatter)

    @kernel
    def precondition_axes(self, members: Items[Self], count: int) -> None:
        """Row i is a regression on the columns before it. Members that share T differ only in volume."""
        vector, mass = self.axes_vector, self.mass
        for k in range(1, count):
            accumulate(vector, 1.0, members[k].axes_vector, self.axes_size)
            mass += members[k].mass
        for i in range(self.rows_to_do()):
            own = vector + self.triangle.row(i)
            for j in range(i):
                self.row[j] = inner(self.axes + self.triangle.row(j), own, j + 1) * (
                    self.variances[i] / self.variances[j]
                )
            fill(own, i + 1, 0.0)
            for j in range(i):
                accumulate(own, self.row[j] / mass, self.axes + self.triangle.row(j), j + 1)
        for k in range(1, count):
            copy(vector, members[k].axes_vector, self.axes_size)

    @kernel
    def measure_axes(self, units: Doubles) -> None:
        for i in range(self.dimensions):
            self.row[i], at = sqrt(self.variances[i]), self.triangle.row(i)
            for j in range(i + 1):
                units[at + j] = maximum(self.row[i] / self.row[j], absolute(self.axes[at + j]))
