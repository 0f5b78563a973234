"""A start in the making, from *moments*, a mean and a covariance: all that the search knows of any family."""

import numpy as np

from mixserve.core import policy
from mixserve.core.compile.declare import Doubles, Longs, kernel, struct
from mixserve.core.compile.elementary import INF, NAN, exp, log
from mixserve.core.compile.linear import Triangle, copy, dot, fill
from mixserve.core.compile.target import BLOCK, LANES
from mixserve.core.compile.vector import load, load_block, maximum, splat, splat_block, store, to_int, total, where
from mixserve.core.compile.workspace import Workspace, array, initially, outside, part
from mixserve.core.model.mixture import Mixture
from mixserve.core.search.points import OFF_ATOMS, ON_ATOM, STRAY, Points, radius_holding


@struct
class Start(Workspace):
    mixture: Mixture = outside("mixture")
    points: Points = outside("points")
    triangle: Triangle = part(Triangle)
    moments_size: int = initially(lambda sizes: sizes.moments_size)
    random_state: int
    turn: int
    theta: Doubles
    keeps_given: bool
    """Whether the caller's start is held, as fixed coordinates always are."""
    view_in_use: Doubles
    chances: Doubles = array(lambda sizes: sizes.points)
    chosen: Doubles = array(lambda sizes: sizes.points)
    """The weights of the points that moments are to be taken of."""
    distances: Doubles = array(lambda sizes: sizes.points)
    nearest: Doubles = array(lambda sizes: sizes.points)
    owners: Doubles = array(lambda sizes: sizes.points)
    moments: Doubles = array(lambda sizes: sizes.moments_size)
    other_moments: Doubles = array(lambda sizes: sizes.moments_size)
    factor: Doubles = array(lambda sizes: sizes.moments_size)
    axis: Doubles = array(lambda sizes: sizes.dimensions)
    vector: Doubles = array(lambda sizes: sizes.dimensions)
    centres: Doubles = array(lambda sizes: sizes.count * sizes.dimensions)
    seeds: Longs = array(lambda sizes: sizes.count)
    order: Longs = array(lambda sizes: sizes.count)
    units: Doubles = array(lambda sizes: sizes.size)

    @kernel
    def uniform(self) -> float:
        """SplitMix64."""
        bits = np.uint64(self.random_state) + np.uint64(0x9E3779B97F4A7C15)
        self.random_state = bits  # type: ignore[assignment]
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53

    @kernel
    def log_uniform(self, low: float, high: float) -> float:
        drawn: float = low * exp(self.uniform() * log(maximum(high / low, 1.0)))
        return drawn

    @kernel
    def draw_below(self, count: int) -> int:
        drawn: int = to_int(self.uniform() * count)
        return drawn

    @kernel
    def shuffle(self) -> None:
        """`order` becomes the components in a random order."""
        for k in range(self.mixture.count):
            swap = self.draw_below(k + 1)
            self.order[k] = self.order[swap]
            self.order[swap] = k

    @kernel
    def draw_point(self, chances: Doubles) -> int:
        """In proportion to `chances`; evenly if they are all 0."""
        size, sums = self.points.size, splat_block(0.0)
        for i in range(0, self.points.padded, BLOCK):
            sums += load_block(chances, i)
        left, at = self.uniform() * total(sums), 0
        if not left > 0:
            return self.draw_below(size)
        while at + BLOCK < size and total(load_block(chances, at)) < left:
            left -= total(load_block(chances, at))
            at += BLOCK
        while at + 1 < size and chances[at] < left:
            left -= chances[at]
            at += 1
        return at

    @kernel
    def mark_eligible(self, k: int, weights: Doubles) -> None:
        """`chances` become the weights of the points that component k can explain."""
        points, own = self.points, self.mixture.components[k]
        barred = OFF_ATOMS if own.is_discrete else ON_ATOM
        for i in range(0, points.padded, LANES):
            x, side = load(points.values, i), load(points.sides, i)
            is_eligible = (side != barred) & (side != STRAY) & (x >= own.low) & (x <= own.high)
            store(self.chances, i, where(is_eligible, load(weights, i), 0.0))
        for i in range(0, points.padded if points.has_labels else 0, LANES):
            label = load(points.labels, i)
            store(self.chances, i, where((label < 0) | (label == k), load(self.chances, i), 0.0))

    @kernel
    def prefer_labelled(self, k: int) -> None:
        """If some points are known to be component k's, they alone stay `chosen`."""
        points, known = self.points, splat(0.0)
        for i in range(0, points.padded if points.has_labels else 0, LANES):
            known += where(load(points.labels, i) == k, load(points.weights, i), 0.0)
        for i in range(0, points.padded if total(known) > 0 else 0, LANES):
            store(self.chosen, i, where(load(points.labels, i) == k, load(points.weights, i), 0.0))

    @kernel
    def measure_from(self, place: Doubles, step: int) -> None:
        """`distances` become the squared distances from it, in the view in use; infinite where `chances` are 0."""
        padded = self.points.padded
        for i in range(0, 0 if self.mixture.data.is_halted() else padded, BLOCK):
            squares = splat_block(0.0)
            for j in range(self.points.dimensions):
                offset = load_block(self.view_in_use, j * padded + i) - place[j * step]
                squares += offset * offset
            store(self.distances, i, where(load_block(self.chances, i) > 0, squares, INF))

    @kernel
    def measure_from_point(self, point: int) -> None:
        self.measure_from(self.view_in_use + point, self.points.padded)

    @kernel
    def choose_neighbours(self, point: int, count: float) -> None:
        """About that many eligible points, the nearest to this one."""
        self.measure_from_point(point)
        radius = radius_holding(self.distances, self.points.padded, count)
        for i in range(0, self.points.padded, LANES):
            store(self.chosen, i, where(load(self.distances, i) <= radius, load(self.points.weights, i), 0.0))

    @kernel
    def take_moments(self) -> float:
        """Of the chosen points, whose total weight it returns. Correlations of few points are damped."""
        return self.take_moments_damped(True)

    @kernel
    def take_moments_damped(self, is_damped: bool) -> float:
        padded, chosen, d, moments = self.points.padded, self.chosen, self.points.dimensions, self.moments
        masses, counts = splat(0.0), splat(0.0)
        for p in range(0, padded, LANES):
            masses += load(chosen, p)
            counts += where(load(chosen, p) > 0, 1.0, 0.0)
        mass: float = maximum(total(masses), 1e-300)
        rows = total(counts)
        damping = 1.0 if not is_damped or rows > policy.ROWS_FOR_CORRELATIONS * d + 2 else rows / (rows + d)
        for i in range(d):
            column, row = self.points.values + i * padded, moments + (d + self.triangle.row(i))
            read = 0 if self.mixture.data.is_halted() else padded
            moments[i] = dot(chosen, column, read) / mass
            for j in range(self.triangle.first(i), i + 1):
                other, products = self.points.values + j * padded, splat_block(0.0)
                for p in range(0, read, BLOCK):
                    offsets = (load_block(column, p) - moments[i]) * (load_block(other, p) - moments[j])
                    products += load_block(chosen, p) * offsets
                row[j] = total(products) / mass * (damping if j < i else 1.0)
            if not row[i] > 1e-28 * moments[i] * moments[i]:
                row[i] = policy.TIED_POINTS_VARIANCE * self.mixture.data.variances[i]
        self._blur()
        return mass

    @kernel
    def _blur(self) -> None:
        """Dependent columns would otherwise give a start that has already collapsed."""
        d, data = self.points.dimensions, self.mixture.data
        for i in range(d * data.is_blurred):
            self.moments[d + self.triangle.diagonal(i)] += data.blur[i]

    @kernel
    def spread_around(self, point: int, scale: float) -> None:
        """`moments` become the data's own covariance, scaled, about a point."""
        d, data = self.points.dimensions, self.mixture.data
        covariance = data.covariance if self.triangle.is_dense else data.variances
        for i in range(d):
            self.moments[i] = self.points.values[i * self.points.padded + point]
        for at in range(self.triangle.size()):
            self.moments[d + at] = scale * covariance[at]
        self._blur()

    @kernel
    def whiten(self, moments: Doubles, vector: Doubles) -> float:
        """In place, by the moments' covariance. Returns the log of that covariance's volume."""
        log_volume = 0.0
        copy(moments + self.points.dimensions, self.factor, self.triangle.size())
        self.triangle.cholesky(self.factor)
        self.triangle.solve_lower(self.factor, vector)
        for i in range(self.points.dimensions):
            log_volume += log(self.factor[self.triangle.diagonal(i)])
        return log_volume

    @kernel
    def weight(self, k: int) -> float:
        weight: float = exp(self.theta[k])
        return weight

    @kernel
    def read_moments(self, k: int, moments: Doubles) -> None:
        own = self.mixture.components[k]
        own.moments(self.theta + own.at, moments)

    @kernel
    def _hold_given(self, first: int, count: int) -> None:
        limits = self.mixture.constraints
        for at in range(first, first + count):
            if limits.given[at] == limits.given[at] and (self.keeps_given or not limits.is_estimated[at]):
                self.theta[at] = limits.given[at]

    @kernel
    def put(self, k: int, moments: Doubles, weight: float) -> None:
        own, self.theta[k] = self.mixture.components[k], log(weight)
        fill(self.theta + own.at, own.size, NAN)
        self._hold_given(own.at, own.size)
        own.turn = self.turn >> (k % 4)
        own.start(moments, self.theta + own.at)
        self._hold_given(own.at, own.size)

    @kernel
    def remake(self, figures: Doubles) -> None:
        """From each log weight, then each component's moments."""
        count = self.mixture.count
        for k in range(count):
            self.put(k, figures + (count + k * self.moments_size), exp(figures[k]))

    @kernel
    def finish(self) -> None:
        """Make theta meet every constraint."""
        mixture = self.mixture
        self._hold_given(0, mixture.size)
        for k in range(mixture.count):
            if mixture.components[k].members > 1:
                mixture.components[k].share(self.theta)
        mixture.normalize(self.theta)
