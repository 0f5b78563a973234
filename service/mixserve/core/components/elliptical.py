"""What families share whose density depends on a row's distance from a centre.

The parameters are the centre, a matrix, and any further numbers. The statistics are the first and second moments about
the centre, then the further numbers' scores, and last the prior's rows.
A subclass weights each row's moments by its *pull*: 1 for a normal.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.compile.declare import Doubles, Items, kernel, struct, virtual
from mixserve.core.compile.elementary import INF, LOG_2PI, exp, log
from mixserve.core.compile.linear import accumulate, copy, fill, inner
from mixserve.core.compile.target import BLOCK, LANES
from mixserve.core.compile.vector import add_up, load_block, maximum, sqrt, store, where
from mixserve.core.compile.workspace import array, initially, part, scratch
from mixserve.core.components.completion import Completion
from mixserve.core.components.component import Component, Position, Role, Slot, least_spread
from mixserve.core.components.covariance import Covariance, TriangularCovariance, centre, matrix_size
from mixserve.core.components.family import Parameter
from mixserve.core.components.rotation import RotatedCovariance
from mixserve.core.components.rows import add_moments, write_distances
from mixserve.core.data.block import GAPS, Block

_VARIANCE_UNIT = 2.0
"""In the log of a variance: one in that of a spread."""
_SHARING_CYCLES = 3


def _form(role: Role) -> type[Covariance]:
    shape, axes = role.covariance_code[1], role.covariance_code[2]
    return Covariance if axes == "I" else TriangularCovariance if shape == axes else RotatedCovariance


def _is_unconstrained(role: Role) -> bool:
    return role.covariance_code[1:] == "VV"


@cache
def stored_entries(d: int, is_dense: bool) -> tuple[Any, Any]:
    """The rows and columns of what a `Triangle` holds."""
    return np.tril_indices(d) if is_dense else (np.arange(d), np.arange(d))


@lru_cache(8)
def _places_in_store(d: int, is_dense: bool) -> tuple[Any, int]:
    """Of each entry of a square matrix; and the size of the store. One that is not stored lies just past its end."""
    rows, columns = stored_entries(d, is_dense)
    places = np.full((d, d), len(rows))
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places, len(rows)


@struct
class Elliptical(Component):
    covariance: Covariance = part(_form)
    completion: Completion = part(Completion)
    further: int = initially(lambda role: sum(slot.size for slot in role.slots[:4]))
    """Where the further numbers begin among its coordinates."""
    is_unconstrained: bool = initially(_is_unconstrained)
    is_shrunk: bool = initially(lambda role: "V" in role.covariance_code[1:])
    mean: Doubles = array(lambda role: role.dimensions)
    factor: Doubles = array(matrix_size)
    log_peak: float
    """These three are for a pass. The last is the log of its weight times a normal's density at the centre."""
    blur_distances: Doubles = array(lambda role: role.dimensions)
    """What the blur of each observed cell adds to a squared distance, on average."""
    blur_distance: float
    """Their sum."""
    measured_factor: Doubles = array(matrix_size)
    """At the position."""
    covariances: Items[Covariance] = array(1)
    member_arrays = ("covariances",)
    centred: Doubles = scratch(lambda role: role.dimensions * BLOCK)
    other_factor: Doubles = scratch(matrix_size)
    matrix: Doubles = scratch(matrix_size)
    vector: Doubles = scratch(lambda role: role.dimensions)

    @classmethod
    def slots_of(cls, parameter: Parameter, role: Role) -> list[Slot]:
        return _form(role).slots_of(parameter, role) if parameter.rank == 2 else super().slots_of(parameter, role)

    @classmethod
    def count_statistics(cls, role: Role) -> int:
        return role.dimensions + matrix_size(role) + len(role.family.estimated) - 1

    @classmethod
    def span_of(cls, role: Role) -> int:
        return role.dimensions + 1 if _is_unconstrained(role) else 2

    @classmethod
    def cost(cls, role: Role) -> tuple[float, float]:
        cubes = role.is_dense * (3 if _form(role) is RotatedCovariance else 1)
        return 0.5 + 0.045 * (1 + cls.count_statistics(role)), 400.0 + cubes * role.dimensions**3

    def encode(self, parameter: Parameter, value: Any, coordinates: Floats) -> None:
        if parameter.rank < 2:
            return super().encode(parameter, value, coordinates)
        return self.write_matrix(np.array(value, float)[stored_entries(self.dimensions, self.is_dense())], coordinates)

    def decode(self, parameter: Parameter, coordinates: Floats) -> Any:
        if parameter.rank < 2:
            return super().decode(parameter, coordinates)
        places, size = _places_in_store(self.dimensions, self.is_dense())
        self.read_matrix(coordinates, stored := np.zeros(size + 1))
        return stored.take(places).tolist()

    def describe_collapse(self) -> str:
        return f"rows that span fewer than {self.dimensions} dimensions, around"

    @kernel
    def is_shrunk_at(self, mass: float) -> bool:
        return mass < self.data.prior.enough

    @kernel
    def is_dense(self) -> bool:
        return self.triangle.is_dense

    @kernel
    def read_matrix(self, coordinates: Doubles, out: Doubles) -> None:
        self.covariance.bind(coordinates)
        self.covariance.factorize(self.other_factor)
        self.covariance.read(self.other_factor, out)

    @kernel
    def write_matrix(self, matrix: Doubles, coordinates: Doubles) -> None:
        self.covariance.write(matrix, coordinates, self.covariances)

    @kernel
    def _factorize(self, theta: Doubles, factor: Doubles) -> None:
        self.covariance.bind(theta + self.dimensions)
        self.covariance.factorize(factor)

    @kernel
    def _add_precision(self, factor: Doubles, scale: float, out: Doubles) -> None:
        triangle = self.triangle
        for m in range(self.covariance.rows_to_do()):
            row, first = factor + triangle.row(m), triangle.first(m)
            for i in range(first, m + 1):
                accumulate(out + (triangle.row(i) + first), scale * row[i], row + first, i + 1 - first)

    @kernel
    def _blur_shares(self, factor: Doubles, out: Doubles) -> float:
        """Each column's blur times its precision. Returns their sum."""
        triangle, summed = self.triangle, 0.0
        fill(out, self.dimensions, 0.0)
        for i in range(self.dimensions):
            for j in range(triangle.first(i), i + 1):
                share = self.data.blur[j] * factor[triangle.row(i) + j] * factor[triangle.row(i) + j]
                out[j], summed = out[j] + share, summed + share
        return summed

    @kernel
    def blur_share(self, theta: Doubles) -> float:
        self._factorize(theta, self.other_factor)
        self._blur_shares(self.other_factor, self.vector)
        most = 0.0
        for j in range(self.dimensions):
            most = maximum(self.vector[j], most)
        return most

    @kernel
    def penalize(self, theta: Doubles, statistics: Doubles, weight_pull: Doubles) -> None:
        d, own, prior = self.dimensions, statistics + self.statistics_at, self.data.prior
        for i in range(d * self.data.is_blurred):
            own[d + self.triangle.diagonal(i)] += self.pull(own, statistics[1 + self.index]) * self.data.blur[i]
        filled = self.data.n * exp(theta[self.index]) / prior.enough
        if not filled < 1:
            return
        cost, fade = prior.cost, (1 - filled) * (1 - filled)
        if self.is_shrunk:  # the target takes the volume that suits the component best, so only shapes are compared
            scale, own[self.statistics_size - 1] = (
                d / self._trace_over(theta + self.at, prior.target),
                prior.rows * fade,
            )
            accumulate(own + d, prior.rows * fade * scale, prior.target, self.triangle.size())
            cost += 0.5 * prior.rows * (self.covariance.log_determinant() - prior.log_determinant - d * log(scale))
        statistics[0] -= cost * fade
        weight_pull[0] += 2 * cost * (1 - filled) * filled

    @kernel
    def _widening(self, theta: Doubles, group_mass: float) -> float:
        """In the log of its volume. Its mean has followed its rows, and its axes those that they were fitted to."""
        d, mass = self.dimensions, self.data.n * exp(theta[self.index])
        by_axes = d * self.triangle.is_dense / (d + (group_mass if self.covariance.shares_axes else mass))
        by_mean = policy.MEAN_ERROR_ROWS / maximum(mass - 1, 1.0)
        widening: float = maximum(1 - mass / self.data.prior.enough, 0.0) * log((1 + by_mean) * (1 + by_axes))
        return widening

    @kernel
    def allow_for_few_rows(self, theta: Doubles) -> None:
        volume, weight, pooled = self.dimensions, 0.0, 0.0
        for k in range(self.members):
            weight += exp(theta[self.group[k].index])
        for k in range(self.members):
            pooled += exp(theta[self.group[k].index]) / weight * self.group[k]._widening(theta, self.data.n * weight)
        for k in range(self.members if self.constraints.is_estimated[self.at + volume] else 0):
            own = self.group[k]._widening(theta, self.data.n * weight)
            theta[self.group[k].at + volume] += pooled if self.covariance.shares_volume else own

    @kernel
    def _trace_over(self, theta: Doubles, matrix: Doubles) -> float:
        """trace(matrix·Σ⁻¹)."""
        self.covariance.bind(theta + self.dimensions)
        self.covariance.project(matrix)
        trace = 0.0
        for i in range(self.dimensions):
            trace += self.covariance.spreads[i] / self.covariance.variances[i]
        return trace

    @kernel
    def prepare(self, theta: Doubles, log_weight: float, kinds: int) -> None:
        copy(theta, self.mean, self.dimensions)
        self._factorize(theta, self.factor)
        self.log_peak = log_weight - 0.5 * (self.dimensions * LOG_2PI + self.covariance.log_determinant())
        if kinds & GAPS:
            fill(self.completion.precision, self.triangle.size(), 0.0)
            self._add_precision(self.factor, 1.0, self.completion.precision)
        self.blur_distance = self._blur_shares(self.factor, self.blur_distances) if self.data.is_blurred else 0.0
        self.prepare_further(theta + self.further)

    @virtual
    def prepare_further(self, further: Doubles) -> None: ...

    @kernel
    def write_distances(self, block: Block, base: float, scale: float, out: Doubles) -> None:
        """base + scale × the squared Mahalanobis distance of each row's observed cells."""
        rows = block.values
        if block.kind & GAPS:
            self.completion.complete(block, self.mean)
            rows = self.completion.rows
        write_distances(
            self.triangle, rows, self.mean, self.factor, base + scale * self.blur_distance, scale, out, self.centred
        )
        for j in range(self.dimensions if block.kind & GAPS and self.data.is_blurred else 0):
            cells = load_block(block.values, j * BLOCK)
            store(out, 0, load_block(out, 0) - where(cells != cells, scale * self.blur_distances[j], 0.0))

    @kernel
    def add_moments(self, block: Block, shares: Doubles, pulled_shares: Doubles) -> None:
        """After `write_distances`, which has completed the rows."""
        rows = block.values
        if block.kind & GAPS:
            second = self.sums + self.dimensions * LANES
            self.completion.add_uncertainty(block, shares, second)
            for j in range(self.dimensions * self.data.is_blurred):  # `penalize` blurs the missing cells too
                cells, blurs = load_block(block.values, j * BLOCK), self.data.blur[j] * load_block(pulled_shares, 0)
                add_up(second, self.triangle.diagonal(j) * LANES, where(cells != cells, -blurs, 0.0))
            rows = self.completion.rows
        add_moments(self.triangle, rows, self.mean, pulled_shares, self.sums, self.centred)

    @virtual
    def pull(self, statistics: Doubles, mass: float) -> float:
        """The sum of the pulled shares."""
        return mass

    @kernel
    def measure(self, theta: Doubles, units: Doubles) -> bool:
        d, is_spread = self.dimensions, True
        self._factorize(theta, self.measured_factor)
        self.covariance.read_variances(self.measured_factor, units)
        for i in range(d):
            units[i], at = sqrt(units[i]), self.triangle.diagonal(i)
            least = maximum(least_spread(theta[i], self.data.variances[i]), policy.FLAT * units[i])
            is_spread = is_spread and least * self.measured_factor[at] < 1  # its spread given the columns before it
        fill(units + d, 1 + d, _VARIANCE_UNIT)
        self.covariance.measure_axes(units + (1 + 2 * d))
        self.measure_from(theta, units, self.further)
        return self.is_movable and (self.is_spike(theta) or not is_spread)

    @virtual
    def is_spike(self, theta: Doubles) -> bool:
        """Whether the further numbers have drawn it onto its centre, whatever its scale."""
        return False

    @kernel
    def gradient(self, theta: Doubles, statistics: Doubles, out: Doubles) -> None:
        d, triangle = self.dimensions, self.triangle
        fill(out, d, 0.0)
        for i in range(d):
            first = triangle.first(i)
            row = self.measured_factor + (triangle.row(i) + first)
            accumulate(out + first, inner(row, statistics + first, i + 1 - first), row, i + 1 - first)
        self.covariance.mass = self.mass + statistics[self.statistics_size - 1]
        self.covariance.gradient(statistics + d, out + d)
        fill(self.information + d, 1 + d, 0.5 * self.covariance.mass / self.mass)
        self.information[d] *= d
        copy(statistics + (d + triangle.size()), out + self.further, self.size - self.further)

    @kernel
    def _precondition_means(self, position: Position, vector: Doubles) -> None:
        """On the gradient, this is their M-step. It leaves the members' covariances bound to the position."""
        d, triangle, is_shared = self.dimensions, self.triangle, self.constraints.is_shared[self.at]
        fill(self.matrix, triangle.size() * is_shared, 0.0)
        fill(self.vector, d, 0.0)
        for k in range(self.members):
            member = self.group[k]
            own, pull = vector + member.at, member.pull(position.statistics + member.statistics_at, member.mass)
            self.covariances[k] = member.covariance
            member.covariance.bind(position.theta + (member.at + d))
            if is_shared:
                self._add_precision(member.measured_factor, pull, self.matrix)
                accumulate(self.vector, 1.0, own, d)
                continue
            triangle.solve_upper(member.measured_factor, own)
            triangle.solve_lower(member.measured_factor, own)
            for i in range(d):
                own[i] /= pull
        if is_shared:
            triangle.cholesky(self.matrix)
            triangle.solve_lower(self.matrix, self.vector)
            triangle.solve_upper(self.matrix, self.vector)
            for k in range(self.members):
                copy(self.vector, vector + self.group[k].at, d)

    @kernel
    def precondition(self, position: Position, vector: Doubles) -> None:
        d, shares_axes = self.dimensions, self.covariance.shares_axes
        self._precondition_means(position, vector)
        for k in range(self.members):
            centre(vector + (self.group[k].at + d + 1), d)
            self.covariances[k].axes_vector = vector + (self.group[k].at + 2 * d + 1)
        for k in range(1 if shares_axes else self.members):
            self.covariances[k].precondition_axes(self.covariances + k, self.members if shares_axes else 1)
        self.divide_by_information(position, vector, d, 2 * d + 1)
        self.divide_by_information(position, vector, self.further, self.size)

    @kernel
    def _scatter_about(self, statistics: Doubles, shift: Doubles) -> None:
        """The second moments about the centre once it has moved by the shift."""
        triangle, pull, first = self.triangle, self.pull(statistics, self.mass), statistics
        second, scatter = statistics + self.dimensions, self.covariance.scatter
        for i in range(self.dimensions):
            row = triangle.row(i)
            for j in range(triangle.first(i), i + 1):
                scatter[row + j] = second[row + j] - shift[i] * first[j] - shift[j] * (first[i] - pull * shift[i])
            # After a far jump the difference is rounding noise, and identical rows leave no variance at all.
            scatter[row + i] = (
                maximum(scatter[row + i], 1e-14 * second[row + i]) + 1e-90 * self.mass * self.data.variances[i]
            )

    @kernel
    def maximize(self, position: Position, step: Doubles) -> None:
        d, size = self.dimensions, self.further - self.dimensions
        self._precondition_means(position, step)
        for k in range(self.members):
            member = self.group[k]
            member._scatter_about(position.statistics + member.statistics_at, step + member.at)
            copy(position.theta + (member.at + d), step + (member.at + d), size)
            member.covariance.bind(step + (member.at + d))
        self.covariance.fit(self.covariances, self.members)
        for k in range(self.members):
            accumulate(step + (self.group[k].at + d), -1.0, position.theta + (self.group[k].at + d), size)
        self.divide_by_information(position, step, self.further, self.size)

    @kernel
    def normalize(self, theta: Doubles) -> None:
        self.covariance.axes = theta + (2 * self.dimensions + 1)
        self.covariance.normalize_axes()

    @kernel
    def place(self, moments: Doubles, theta: Doubles) -> None:
        """`start`, without the further numbers."""
        copy(moments, theta, self.dimensions)
        self.write_matrix(moments + self.dimensions, theta + self.dimensions)

    @kernel
    def start(self, moments: Doubles, theta: Doubles) -> None:
        self.place(moments, theta)

    @kernel
    def share(self, theta: Doubles) -> None:
        d, own = self.dimensions, self.covariance
        self.average_shared(theta, 0, d)
        self.average_shared(theta, self.further, self.size)
        if not (own.shares_volume or own.shares_shape or own.shares_axes):
            return
        for k in range(self.members):
            member = self.group[k]
            self.covariances[k], member.covariance.mass = member.covariance, maximum(exp(theta[member.index]), 1e-9)
            member.read_matrix(theta + (member.at + d), self.matrix)
            fill(member.covariance.scatter, self.triangle.size(), 0.0)
            accumulate(member.covariance.scatter, member.covariance.mass, self.matrix, self.triangle.size())
        for _ in range(_SHARING_CYCLES):
            own.fit(self.covariances, self.members)
            for k in range(self.members):
                self.covariances[k].bind(theta + (self.group[k].at + d))

    @kernel
    def moments(self, theta: Doubles, out: Doubles) -> None:
        copy(theta, out, self.dimensions)
        self.read_matrix(theta + self.dimensions, out + self.dimensions)

    @kernel
    def narrowness(self, theta: Doubles, mass: float, n: float) -> float:
        return self._trace_over(theta, self.data.covariance if self.triangle.is_dense else self.data.variances)

    @kernel
    def chance_gain(self, mass: float, rows: float) -> float:
        d = self.dimensions
        is_scant = self.is_unconstrained and rows < policy.SCANT_ROWS * d - policy.SCANT_ALLOWANCE
        return (d + self.triangle.size()) * mass / maximum(rows - d - 2, 1.0) if is_scant else -INF
