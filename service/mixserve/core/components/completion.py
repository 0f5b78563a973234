"""Missing cells under a normal: each is replaced by its conditional mean.

The complete row's distance is then the observed part's, and the conditional covariance joins the second moments. That
gives the exact likelihood, and exact EM.
"""

from mixserve.core.compile.declare import Doubles, Longs, Struct, kernel, struct
from mixserve.core.compile.elementary import LOG_2PI, log
from mixserve.core.compile.linear import Triangle, fill
from mixserve.core.compile.target import BLOCK, LANES
from mixserve.core.compile.vector import (
    add_up,
    lane_numbers,
    load,
    load_block,
    maximum,
    minimum,
    splat_block,
    store,
    to_int,
    where,
)
from mixserve.core.compile.workspace import array, outside, part, scratch
from mixserve.core.components.component import DataFacts
from mixserve.core.components.covariance import matrix_size
from mixserve.core.data.block import Block


@struct
class Completion(Struct):
    data: DataFacts = outside("data")
    triangle: Triangle = part(Triangle)
    gap_triangle: Triangle = part(Triangle)
    """Of as many dimensions as the present row has gaps."""
    precision: Doubles = array(matrix_size)
    rows: Doubles = scratch(lambda role: role.dimensions * BLOCK)
    """The completed block."""
    corrections: Doubles = scratch(BLOCK)
    """What each complete row's log density must gain, to be that of its observed cells."""
    no_shares: Doubles = scratch(BLOCK)
    centred: Doubles = scratch(lambda role: role.dimensions * BLOCK)
    pulls: Doubles = scratch(lambda role: role.dimensions * BLOCK)
    vector: Doubles = scratch(lambda role: role.dimensions)
    factor: Doubles = scratch(matrix_size)

    @kernel
    def complete(self, block: Block, mean: Doubles, shares: Doubles, second: Doubles) -> None:
        """Rows with a share add their conditional covariance to the registers of `second`."""
        if self.triangle.is_dense:
            self._complete_correlated(block, mean, shares, second)
            return
        correction = splat_block(0.0)
        for i in range(block.dimensions):
            column = load_block(block.values, i * BLOCK)
            missing = column != column
            store(self.rows, i * BLOCK, where(missing, mean[i], column))
            correction += where(missing, 0.5 * (LOG_2PI - log(self.precision[i])), 0.0)
            add_up(second, i * LANES, where(missing, load_block(shares, 0) * (1 / self.precision[i]), 0.0))
        store(self.corrections, 0, correction)

    @kernel
    def _factorize(self, gaps: Longs, count: int) -> float:
        """The precision among the missing cells. Returns the correction."""
        self.gap_triangle.dimensions, correction = count, 0.5 * count * LOG_2PI
        for a in range(count):
            for b in range(a + 1):
                self.factor[self.triangle.row(a) + b] = self.precision[self.triangle.row(gaps[a]) + gaps[b]]
        self.gap_triangle.cholesky(self.factor)
        for a in range(count):
            correction -= log(self.factor[self.triangle.diagonal(a)])
        return correction

    @kernel
    def _add_uncertainty(self, gaps: Longs, count: int, mass: float, second: Doubles) -> None:
        for a in range(count):
            fill(self.vector, count, 0.0)
            self.vector[a] = mass
            self.gap_triangle.solve_lower(self.factor, self.vector)
            self.gap_triangle.solve_upper(self.factor, self.vector)
            for b in range(a + 1):
                second[(self.triangle.row(gaps[a]) + gaps[b]) * LANES] += self.vector[b]

    @kernel
    def _fill_gaps(self, gaps: Longs, count: int, mean: Doubles, at: int, first: int, last: int) -> None:
        """In the register of rows that begins `at`: for those from `first` to before `last`, which have these gaps."""
        solved = self.centred
        for a in range(count):
            row, rest = self.factor + self.triangle.row(a), load(self.pulls, gaps[a] * BLOCK + at)
            for b in range(a):
                rest -= row[b] * load(solved, b * LANES)
            store(solved, a * LANES, rest * (1 / row[a]))
        place = at + lane_numbers()
        for a in range(count - 1, -1, -1):
            row, cells = self.factor + self.triangle.row(a), self.rows + (gaps[a] * BLOCK + at)
            shift = load(solved, a * LANES) * (1 / row[a])
            for b in range(a):
                store(solved, b * LANES, load(solved, b * LANES) - row[b] * shift)
            store(cells, 0, where((place >= first) & (place < last), mean[gaps[a]] - shift, load(cells, 0)))

    @kernel
    def _complete_correlated(self, block: Block, mean: Doubles, shares: Doubles, second: Doubles) -> None:
        d = block.dimensions
        for i in range(d):
            column = load_block(block.values, i * BLOCK)
            store(self.rows, i * BLOCK, column)
            store(self.centred, i * BLOCK, where(column == column, column - mean[i], 0.0))
        for i in range(d):
            product = splat_block(0.0)
            for j in range(d):
                entry = self.precision[self.triangle.row(maximum(i, j)) + minimum(i, j)]
                product += entry * load_block(self.centred, j * BLOCK)
            store(self.pulls, i * BLOCK, product)
        first = 0
        while first < BLOCK and not self.data.is_halted():  # with hundreds of gaps in a row, one block takes seconds
            gaps, count, last, mass = block.gaps + first * d, to_int(block.gap_counts[first]), first + 1, shares[first]
            while last < BLOCK and not block.has_new_gaps[last]:
                last, mass = last + 1, mass + shares[last]
            fill(self.corrections + first, last - first, self._factorize(gaps, count))
            for at in range(first & -LANES, last, LANES):
                self._fill_gaps(gaps, count, mean, at, first, last)
            if mass > 0:
                self._add_uncertainty(gaps, count, mass, second)
            first = last
