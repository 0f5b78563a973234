"""A multivariate normal's part of a pass: log densities and centred moments of a block of rows.

A missing cell is replaced by its conditional mean. The complete row's density is then the observed part's, up to a
constant, and the conditional covariance joins the second moments: the exact likelihood, and exact EM.
"""

from mixserve.core.families.special import LOG_2PI
from mixserve.core.jit.declare import BLOCK, LANES, STRIP, Doubles, kernel
from mixserve.core.jit.elementary import exp, log
from mixserve.core.jit.vector import (
    add_products,
    add_up,
    load_block,
    load_strip,
    splat_block,
    splat_strip,
    store,
    to_int,
    where,
)
from mixserve.core.kernels.linear import accumulate, cholesky, copy, fill, solve_lower, solve_upper
from mixserve.core.kernels.structs import CENTRED, MASS, Layout

_PAIRED_FROM = 12


@kernel
def read_factor(layout: Layout, theta: Doubles, factor: Doubles) -> float:
    """W, from the coordinates after a component's mean. Returns the log of its determinant."""
    copy(theta, factor, layout.stride - 1 - layout.dimensions)
    log_determinant = 0.0
    for i in range(layout.dimensions):
        at = i if layout.diagonal else i * (i + 3) // 2
        log_determinant += theta[at]
        factor[at] = exp(theta[at])
    return log_determinant


@kernel
def prepare_rows(layout: Layout, theta: Doubles, prepared: Doubles) -> None:
    """The log of the weighted density's peak, the mean, and W."""
    d = layout.dimensions
    copy(theta + 1, prepared + 1, d)
    prepared[0] = theta[0] + read_factor(layout, theta + (1 + d), prepared + (1 + d)) - 0.5 * d * LOG_2PI


@kernel
def prepare_gaps(layout: Layout, prepared: Doubles) -> None:
    """Appends the d×d inverse covariance."""
    d, precision = layout.dimensions, prepared + layout.stride
    row = prepared + (1 + d)
    fill(precision, d * d, 0.0)
    for m in range(d):
        for i in range(m + 1):
            accumulate(precision + i * d, row[i], row, m + 1)
        row = row + (m + 1)


@kernel
def score_rows(layout: Layout, rows: Doubles, prepared: Doubles, logs: Doubles, centred: Doubles) -> None:
    """W's rows go two at a time, which halves the loads."""
    d, mean = layout.dimensions, prepared + 1
    alone = d if layout.diagonal else d & 1
    for first in range(0, BLOCK, STRIP):
        strip, factor, distance = rows + first, prepared + (1 + d), splat_strip(0.0)
        for i in range(alone):
            column = load_strip(strip, i * BLOCK) - mean[i]
            if alone < d:
                store(centred, 0, column)
            z = factor[i] * column
            distance += z * z
        factor = factor + alone
        for i in range(alone, d, 2):
            following, column = factor + (i + 1), load_strip(strip, i * BLOCK) - mean[i]
            next_column = load_strip(strip, (i + 1) * BLOCK) - mean[i + 1]
            if i + 2 < d:
                store(centred, i * STRIP, column)
                store(centred, (i + 1) * STRIP, next_column)
            z, next_z = factor[i] * column, following[i + 1] * next_column + following[i] * column
            for j in range(i):
                column = load_strip(centred, j * STRIP)
                z, next_z = z + factor[j] * column, next_z + following[j] * column
            distance = distance + z * z + next_z * next_z
            factor = following + (i + 2)
        store(logs, first, prepared[0] - 0.5 * distance)


@kernel
def add_rows(
    layout: Layout, rows: Doubles, prepared: Doubles, shares: Doubles, sums: Doubles, centred: Doubles
) -> None:
    d, diagonal = layout.dimensions, layout.diagonal
    share, second = load_block(shares, 0), sums + (CENTRED + d) * LANES
    add_up(sums, MASS * LANES, share)
    # Two dimensions at a time halve the loads, but only with 32 registers is that a gain.
    paired = d - d % 2 if d >= _PAIRED_FROM and STRIP == BLOCK and not diagonal else 0
    for i in range(0, paired, 2):
        following = second + (i + 1) * LANES
        store(centred, i * BLOCK, load_block(rows, i * BLOCK) - prepared[1 + i])
        store(centred, (i + 1) * BLOCK, load_block(rows, (i + 1) * BLOCK) - prepared[2 + i])
        weighted, next_weighted = share * load_block(centred, i * BLOCK), share * load_block(centred, (i + 1) * BLOCK)
        add_up(sums, (CENTRED + i) * LANES, weighted)
        add_up(sums, (CENTRED + i + 1) * LANES, next_weighted)
        add_products(following, (i + 1) * LANES, next_weighted, load_block(centred, (i + 1) * BLOCK))
        for j in range(i + 1):
            column = load_block(centred, j * BLOCK)
            add_products(second, j * LANES, weighted, column)
            add_products(following, j * LANES, next_weighted, column)
        second = following + (i + 2) * LANES
    for i in range(paired, d):
        column, earlier = load_block(rows, i * BLOCK) - prepared[1 + i], 0 if diagonal else i
        store(centred, earlier * BLOCK, column)
        weighted = load_block(shares, 0) * column
        add_up(sums, (CENTRED + i) * LANES, weighted)
        for j in range(earlier + 1):
            add_products(second, j * LANES, weighted, load_block(centred, j * BLOCK))
        second = second + (earlier + 1) * LANES


@kernel
def _fill_independent(
    layout: Layout, rows: Doubles, prepared: Doubles, filled: Doubles, shares: Doubles, second: Doubles
) -> None:
    d = layout.dimensions
    correction = splat_block(0.0)
    for i in range(d):
        column, precision = load_block(rows, i * BLOCK), prepared[1 + d + i]
        missing = column != column
        store(filled, i * BLOCK, where(missing, prepared[1 + i], column))
        correction += where(missing, 0.5 * LOG_2PI - log(precision), 0.0)
        add_up(second, i * LANES, where(missing, load_block(shares, 0) * (1 / (precision * precision)), 0.0))
    store(filled, d * BLOCK, correction)


@kernel
def find_gaps(d: int, rows: Doubles, gaps: Doubles) -> None:
    """For each row: how many cells it misses, whether the row before misses the same ones, and which."""
    for p in range(BLOCK):
        record, count, same = gaps + p * (d + 2), 0, p > 0
        for i in range(d):
            if rows[i * BLOCK + p] != rows[i * BLOCK + p]:
                same = same and record[count - d] == i
                record[2 + count] = i
                count += 1
        record[0], record[1] = count, same and record[-d - 2] == count


@kernel
def _add_uncertainty(factor: Doubles, record: Doubles, mass: float, second: Doubles, column: Doubles) -> None:
    """Add mass × the conditional covariance of the missing cells to the second moments."""
    count = to_int(record[0]) if mass > 0 else 0
    for a in range(count):
        fill(column, count, 0.0)
        column[a] = mass
        solve_lower(factor, column, count)
        solve_upper(factor, column, count)
        i = to_int(record[2 + a])
        for b in range(a + 1):
            second[(i * (i + 1) // 2 + to_int(record[2 + b])) * LANES] += column[b]


@kernel
def fill_gaps(
    layout: Layout,
    rows: Doubles,
    gaps: Doubles,
    prepared: Doubles,
    filled: Doubles,
    shares: Doubles,
    second: Doubles,
    spare: Doubles,
) -> None:
    """Writes d completed columns, then what the log density must gain. Rows with a share add to `second`."""
    if layout.diagonal:
        _fill_independent(layout, rows, prepared, filled, shares, second)
        return
    d, mean, precision = layout.dimensions, prepared + 1, prepared + layout.stride
    centred, pull, vector, factor = spare, spare + d * BLOCK, spare + 2 * d * BLOCK, spare + (2 * d * BLOCK + d)
    for i in range(d):
        column = load_block(rows, i * BLOCK)
        store(filled, i * BLOCK, column)
        store(centred, i * BLOCK, where(column == column, column - mean[i], 0.0))
    for i in range(d):
        product = splat_block(0.0)
        for j in range(d):
            product += precision[i * d + j] * load_block(centred, j * BLOCK)
        store(pull, i * BLOCK, product)
    correction, mass = 0.0, 0.0
    for p in range(BLOCK):
        record = gaps + p * (d + 2)
        count = to_int(record[0])
        if not record[1]:
            for a in range(count):
                for b in range(a + 1):
                    factor[a * (a + 1) // 2 + b] = precision[to_int(record[2 + a]) * d + to_int(record[2 + b])]
            cholesky(factor, count)
            correction = 0.5 * count * LOG_2PI
            for a in range(count):
                correction -= log(factor[a * (a + 3) // 2])
        for a in range(count):
            vector[a] = pull[to_int(record[2 + a]) * BLOCK + p]
        solve_lower(factor, vector, count)
        solve_upper(factor, vector, count)
        for a in range(count):
            i = to_int(record[2 + a])
            filled[i * BLOCK + p] = mean[i] - vector[a]
        filled[d * BLOCK + p] = correction
        mass += shares[p]
        if p + 1 == BLOCK or not record[d + 3]:
            _add_uncertainty(factor, record, mass, second, vector)
            mass = 0.0
