"""A multivariate normal's part of a step: from its centred moments to gradients and new parameters.

`theta`, `moments` and the outputs begin at the component's mean.
"""

from mixserve.core.jit.declare import Doubles, kernel
from mixserve.core.jit.elementary import exp, log
from mixserve.core.jit.vector import maximum, sqrt
from mixserve.core.kernels.linear import (
    accumulate,
    cholesky,
    fill,
    inner,
    invert_lower,
    solve_lower,
    solve_upper,
    symmetric_times,
    times_transpose,
)
from mixserve.core.kernels.rows import read_factor
from mixserve.core.kernels.structs import Layout


@kernel
def read_covariance(layout: Layout, theta: Doubles, covariance: Doubles, spare: Doubles) -> None:
    """Stored like W: the lower triangle, or only the diagonal."""
    d = layout.dimensions
    if layout.diagonal:
        for i in range(d):
            covariance[i] = exp(-2 * theta[d + i])
        return
    read_factor(layout, theta + d, covariance)
    invert_lower(covariance, spare, d)
    times_transpose(spare, spare, covariance, d)


@kernel
def write_covariance(layout: Layout, covariance: Doubles, theta: Doubles) -> None:
    """The reverse of `read_covariance`. It spoils `covariance`."""
    d, factor = layout.dimensions, theta + layout.dimensions
    if not layout.diagonal:
        cholesky(covariance, d)
        invert_lower(covariance, factor, d)
    for i in range(d):
        if layout.diagonal:
            factor[i] = -0.5 * log(covariance[i])
        else:
            factor[i * (i + 3) // 2] = log(factor[i * (i + 3) // 2])


@kernel
def normal_gradient(
    layout: Layout, theta: Doubles, mass: float, moments: Doubles, out: Doubles, spare: Doubles
) -> None:
    d, row, product = layout.dimensions, spare + layout.dimensions, spare
    read_factor(layout, theta + d, row)
    if layout.diagonal:
        for i in range(d):
            out[i], out[d + i] = row[i] * row[i] * moments[i], mass - row[i] * row[i] * moments[d + i]
        return
    fill(out, d, 0.0)
    result = out + d
    for i in range(d):
        symmetric_times(moments + d, row, product, i + 1)
        accumulate(out, inner(row, moments, i + 1), row, i + 1)
        for j in range(i + 1):
            result[j] = -product[j]
        result[i] = mass - row[i] * product[i]
        row, result = row + (i + 1), result + (i + 1)


@kernel
def normal_precondition(layout: Layout, theta: Doubles, vector: Doubles, spare: Doubles) -> None:
    """Multiply the vector, in place, by the inverse of one observation's Fisher information."""
    d, size = layout.dimensions, layout.stride - 1 - layout.dimensions
    factor, relative, rest = spare, spare + size, vector + d
    read_factor(layout, theta + d, factor)
    if layout.diagonal:
        for i in range(d):
            vector[i], rest[i] = vector[i] / (factor[i] * factor[i]), 0.5 * rest[i]
        return
    solve_upper(factor, vector, d)
    solve_lower(factor, vector, d)
    # For a change A·W the information is diagonal in A: 2 on A's diagonal, and 1 below it.
    for i in range(d):
        rest[i * (i + 3) // 2] /= factor[i * (i + 3) // 2]
    times_transpose(rest, factor, relative, d)
    fill(rest, size, 0.0)
    for i in range(d):
        row = i * (i + 1) // 2
        relative[row + i] *= 0.5
        other = factor
        for m in range(i + 1):
            accumulate(rest + row, relative[row + m], other, m + 1)
            other = other + (m + 1)
        rest[row + i] = relative[row + i]


@kernel
def add_scatter(layout: Layout, mass: float, moments: Doubles, mean_is_free: float, scatter: Doubles) -> None:
    """Add the second moments about the new mean."""
    d, at = layout.dimensions, 0
    for i in range(d):
        for j in range(i if layout.diagonal else 0, i + 1):
            centred = moments[d + at] - mean_is_free * moments[i] * (moments[j] / mass)
            scatter[at] += maximum(centred, 1e-14 * moments[d + at]) if i == j else centred
            at += 1


@kernel
def normal_units(layout: Layout, theta: Doubles, floors: Doubles, units: Doubles, spare: Doubles) -> int:
    """A natural length for each coordinate. Returns whether the spread fell to the floors, or lost a dimension."""
    d, collapsed = layout.dimensions, False
    covariance = spare + layout.stride
    read_covariance(layout, theta, covariance, spare)
    for i in range(d):
        at = i if layout.diagonal else i * (i + 3) // 2
        units[i], units[d + at], spare[i] = sqrt(covariance[at]), 1.0, exp(theta[d + at])
        collapsed = collapsed or not spare[i] * maximum(floors[i], 1e-6 * units[i]) < 1
    for i in range(0 if layout.diagonal else d):
        row = d + i * (i + 1) // 2
        for j in range(i):
            units[row + j] = maximum(spare[j], theta[row + j] * (1.0 if theta[row + j] > 0 else -1.0))
    return collapsed
