"""Small dense algebra."""

from mixserve.core.compile.declare import Doubles, Struct, kernel, struct
from mixserve.core.compile.target import LANES
from mixserve.core.compile.vector import load, maximum, splat, sqrt, store, total
from mixserve.core.compile.workspace import initially

SMALLEST_PIVOT = 1e-14
"""As a share of its diagonal entry. Below it, a pivot is rounding error."""


@kernel
def copy(source: Doubles, target: Doubles, count: int) -> None:
    whole = count & -LANES
    for i in range(0, whole, LANES):
        store(target, i, load(source, i))
    for i in range(whole, count):
        target[i] = source[i]


@kernel
def fill(target: Doubles, count: int, value: float) -> None:
    whole = count & -LANES
    for i in range(0, whole, LANES):
        store(target, i, splat(value))
    for i in range(whole, count):
        target[i] = value


@kernel
def dot(left: Doubles, right: Doubles, padded_count: int) -> float:
    products = splat(0.0)
    for i in range(0, padded_count, LANES):
        products += load(left, i) * load(right, i)
    result: float = total(products)
    return result


@kernel
def add_scaled(base: Doubles, factor: float, step: Doubles, out: Doubles, padded_count: int) -> None:
    for i in range(0, padded_count, LANES):
        store(out, i, load(base, i) + factor * load(step, i))


@kernel
def inner(left: Doubles, right: Doubles, count: int) -> float:
    """`dot`, for any count."""
    whole = count & -LANES
    product = dot(left, right, whole) if whole else 0.0
    for i in range(whole, count):
        product += left[i] * right[i]
    return product


@kernel
def accumulate(target: Doubles, factor: float, step: Doubles, count: int) -> None:
    """`add_scaled` in place, for any count."""
    whole = count & -LANES
    add_scaled(target, factor, step, target, whole)
    for i in range(whole, count):
        target[i] += factor * step[i]


def padded(count: int) -> int:
    """To whole registers."""
    return count + -count % LANES


def triangle_size(dimensions: int, is_dense: bool) -> int:
    return dimensions * (dimensions + 1) // 2 if is_dense else dimensions


@struct
class Triangle(Struct):
    """How symmetric and triangular matrices are stored: the lower triangle by rows, or only the diagonal.

    Entry (i, j) lies at `row(i) + j`, for j from `first(i)` to i. So one loop serves both forms.
    """

    dimensions: int = initially(lambda sizes: sizes.dimensions)
    is_dense: bool = initially(lambda sizes: sizes.is_dense)

    @kernel
    def row(self, i: int) -> int:
        return i * (i + 1) >> 1 if self.is_dense else 0

    @kernel
    def first(self, i: int) -> int:
        return 0 if self.is_dense else i

    @kernel
    def diagonal(self, i: int) -> int:
        return self.row(i) + i

    @kernel
    def size(self) -> int:
        return self.row(self.dimensions - 1) + self.dimensions

    @kernel
    def cholesky(self, matrix: Doubles) -> None:
        """In place. A singular matrix gets tiny pivots, which the caller reads as a collapse."""
        for i in range(self.dimensions):
            row, first = matrix + self.row(i), self.first(i)
            for j in range(first, i + 1):
                earlier = matrix + self.row(j)
                rest = row[j] - inner(row, earlier, j - first)
                row[j] = rest / earlier[j] if j < i else sqrt(maximum(rest, SMALLEST_PIVOT * row[i] + 1e-300))

    @kernel
    def solve_lower(self, lower: Doubles, vector: Doubles) -> None:
        for i in range(self.dimensions):
            row = lower + self.row(i)
            vector[i] = (vector[i] - inner(row, vector, i - self.first(i))) / row[i]

    @kernel
    def solve_upper(self, lower: Doubles, vector: Doubles) -> None:
        """With the transpose of `lower`."""
        for i in range(self.dimensions - 1, -1, -1):
            row = lower + self.row(i)
            vector[i] /= row[i]
            accumulate(vector, -vector[i], row, i - self.first(i))

    @kernel
    def invert(self, lower: Doubles, out: Doubles) -> None:
        for i in range(self.dimensions):
            row, result, first = lower + self.row(i), out + self.row(i), self.first(i)
            scale = 1 / row[i]
            fill(result, i - first, 0.0)
            for m in range(first, i):
                accumulate(result, -row[m] * scale, out + self.row(m), m + 1)
            result[i] = scale

    @kernel
    def square(self, lower: Doubles, out: Doubles) -> None:
        """lower·lowerᵀ."""
        for i in range(self.dimensions):
            row, first = self.row(i), self.first(i)
            for j in range(first, i + 1):
                out[row + j] = inner(lower + (row + first), lower + (self.row(j) + first), j + 1 - first)

    @kernel
    def times(self, symmetric: Doubles, vector: Doubles, out: Doubles, count: int) -> None:
        """The product of the first `count` rows and columns with the vector."""
        for i in range(count):
            first = self.first(i)
            row = symmetric + (self.row(i) + first)
            accumulate(out, vector[i], row, i - first)
            out[i] = inner(row, vector + first, i + 1 - first)
