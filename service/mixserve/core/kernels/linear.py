"""Small dense algebra. Symmetric and triangular matrices are stored as the lower triangle, by rows."""

from mixserve.core.jit.declare import LANES, Doubles, kernel
from mixserve.core.jit.vector import load, maximum, splat, sqrt, store, total

_SMALLEST_PIVOT = 1e-14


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


@kernel
def cholesky(matrix: Doubles, d: int) -> None:
    """In place. A singular matrix gets tiny pivots, which the caller reads as a collapse."""
    row = matrix
    for i in range(d):
        earlier = matrix
        for j in range(i + 1):
            rest = row[j] - inner(row, earlier, j)
            row[j] = rest / earlier[j] if j < i else sqrt(maximum(rest, _SMALLEST_PIVOT * row[i] + 1e-300))
            earlier = earlier + (j + 1)
        row = row + (i + 1)


@kernel
def solve_lower(lower: Doubles, vector: Doubles, d: int) -> None:
    row = lower
    for i in range(d):
        vector[i] = (vector[i] - inner(row, vector, i)) / row[i]
        row = row + (i + 1)


@kernel
def solve_upper(lower: Doubles, vector: Doubles, d: int) -> None:
    """With the transpose of `lower`."""
    for i in range(d - 1, -1, -1):
        row = lower + i * (i + 1) // 2
        solved = vector[i] / row[i]
        vector[i] = solved
        accumulate(vector, -solved, row, i)


@kernel
def invert_lower(lower: Doubles, out: Doubles, d: int) -> None:
    for i in range(d):
        row, result = lower + i * (i + 1) // 2, out + i * (i + 1) // 2
        scale = 1 / row[i]
        fill(result, i, 0.0)
        for m in range(i):
            accumulate(result, -row[m] * scale, out + m * (m + 1) // 2, m + 1)
        result[i] = scale


@kernel
def times_transpose(left: Doubles, right: Doubles, out: Doubles, d: int) -> None:
    """The lower triangle of left·rightᵀ, for two lower triangles."""
    for i in range(d):
        row = i * (i + 1) // 2
        other = right
        for j in range(i + 1):
            out[row + j] = inner(left + row, other, j + 1)
            other = other + (j + 1)


@kernel
def symmetric_times(matrix: Doubles, vector: Doubles, out: Doubles, d: int) -> None:
    for i in range(d):
        row = matrix + i * (i + 1) // 2
        accumulate(out, vector[i], row, i)
        out[i] = inner(row, vector, i + 1)
