"""Missing cells under a normal: each is replaced by its conditional mean.

The complete row's distance is then the observed part's, and the conditional covariance joins the second moments. That
gives the exact likelihood, and exact EM.
"""

from mixserve.core.compile.declare import Doubles, Longs, Struct, kernel, struct
from mixserve.core.compile.elementary import LOG_2PI, log
from mixserve.core.compile.linear import Triangle, accumulate, fill
from mixserve.core.compile.target import BLOCK, LANES
from mixserve.core.compile.vector import (
    add_up,
    lane_numbers,
    load,
    load_block,
    splat,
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
    rows: Doubles = array(lambda role: role.dimensions * BLOCK)
    """The completed block."""
    corrections: Doubles = scratch(BLOCK)
    """What each complete row's log density must gain, to be that of its observed cells."""
    centred: Doubles = scratch(lambda role: role.dimensions * BLOCK)
    solved: Doubles = scratch(lambda role: role.dimensions * LANES)
    vector: Doubles = scratch(lambda role: role.dimensions)
    factor: Doubles = scratch(matrix_size)
    inverse: Doubles = scratch(matrix_size)

    @kernel
    def _factorize(self, gaps: Longs, count: int) -> None:
        """The precision among the missing cells."""
        self.gap_triangle.dimensions = count
        for a in range(count):
            for b in range(a + 1):
                self.factor[self.triangle.row(a) + b] = self.precision[self.triangle.row(gaps[a]) + gaps[b]]
        self.gap_triangle.cholesky(self.factor)

    @kernel
    def _fill_gaps(self, gaps: Longs, count: int, mean: Doubles, at: int, first: int, last: int) -> None:
        """In the register of rows that begins `at`: for those from `first` to before `last`, which have these gaps."""
        triangle, solved, centred = self.triangle, self.solved, self.centred + at
        for a in range(count):
            gap, row, pull = gaps[a], self.factor + triangle.row(a), splat(0.0)
            for j in range(gap):
                pull += self.precision[triangle.row(gap) + j] * load(centred, j * BLOCK)
            for j in range(gap + 1, triangle.dimensions):
                pull += self.precision[triangle.row(j) + gap] * load(centred, j * BLOCK)
            for b in range(a):
                pull -= row[b] * load(solved, b * LANES)
            store(solved, a * LANES, pull * (1 / row[a]))
        place = at + lane_numbers()
        for a in range(count - 1, -1, -1):
            row, cells = self.factor + triangle.row(a), self.rows + (gaps[a] * BLOCK + at)
            shift = load(solved, a * LANES) * (1 / row[a])
            for b in range(a):
                store(solved, b * LANES, load(solved, b * LANES) - row[b] * shift)
            store(cells, 0, where((place >= first) & (place < last), mean[gaps[a]] - shift, load(cells, 0)))

    @kernel
    def _complete_uncorrelated(self, block: Block, mean: Doubles) -> None:
        correction = splat_block(0.0)
        for i in range(block.dimensions):
            column = load_block(block.values, i * BLOCK)
            store(self.rows, i * BLOCK, where(column != column, mean[i], column))
            correction += where(column != column, 0.5 * (LOG_2PI - log(self.precision[i])), 0.0)
        store(self.corrections, 0, correction)

    @kernel
    def complete(self, block: Block, mean: Doubles) -> None:
        if not self.triangle.is_dense:
            self._complete_uncorrelated(block, mean)
            return
        for i in range(block.dimensions):
            column = load_block(block.values, i * BLOCK)
            store(self.rows, i * BLOCK, column)
            store(self.centred, i * BLOCK, where(column == column, column - mean[i], 0.0))
        first = 0
        while first < BLOCK and not self.data.is_halted():  # with hundreds of gaps in a row, one block takes seconds
            gaps, count, last = (
                block.gaps + first * block.dimensions,
                to_int(block.gap_counts[first]),
                block.run_ends[first],
            )
            self._factorize(gaps, count)
            correction = 0.5 * count * LOG_2PI
            for a in range(count):
                correction -= log(self.factor[self.triangle.diagonal(a)])
            fill(self.corrections + first, last - first, correction)
            for at in range(first & -LANES, last, LANES):
                self._fill_gaps(gaps, count, mean, at, first, last)
            first = last

    @kernel
    def _add_inverse(self, gaps: Longs, count: int, mass: float, second: Doubles) -> None:
        self._factorize(gaps, count)
        self.gap_triangle.invert(self.factor, self.inverse)
        for a in range(count):
            fill(self.vector, a + 1, 0.0)
            for m in range(a, count):
                row = self.inverse + self.triangle.row(m)
                accumulate(self.vector, mass * row[a], row, a + 1)
            for b in range(a + 1):
                second[(self.triangle.row(gaps[a]) + gaps[b]) * LANES] += self.vector[b]

    @kernel
    def add_uncertainty(self, block: Block, shares: Doubles, second: Doubles) -> None:
        """Each row's share of its conditional covariance, to the registers of the second moments."""
        for i in range(0 if self.triangle.is_dense else block.dimensions):
            column = load_block(block.values, i * BLOCK)
            add_up(second, i * LANES, where(column != column, load_block(shares, 0) * (1 / self.precision[i]), 0.0))
        first = 0
        while self.triangle.is_dense and first < BLOCK and not self.data.is_halted():
            mass = 0.0
            for p in range(first, block.run_ends[first]):
                mass += shares[p]
            if mass > 0:
                self._add_inverse(block.gaps + first * block.dimensions, to_int(block.gap_counts[first]), mass, second)
            first = block.run_ends[first]
