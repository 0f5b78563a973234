"""The two loops that a pass over rows spends its time in: distances, and centred moments."""

from mixserve.core.compile.declare import Doubles, kernel
from mixserve.core.compile.linear import Triangle
from mixserve.core.compile.target import BLOCK, LANES, STRIP
from mixserve.core.compile.vector import add_products, add_up, load_block, load_strip, splat_strip, store


@kernel
def write_distances(
    triangle: Triangle,
    rows: Doubles,
    mean: Doubles,
    factors: Doubles,
    base: float,
    scale: float,
    out: Doubles,
    centred: Doubles,
) -> None:
    """base + scale·|W·(row − mean)|². W's rows go two at a time, which halves the loads."""
    d = triangle.dimensions
    alone = d & 1 if triangle.is_dense else d
    for first in range(0, BLOCK, STRIP):
        strip, factor, distance = rows + first, factors, splat_strip(0.0)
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
        store(out, first, base + scale * distance)


@kernel
def add_moments(
    triangle: Triangle, rows: Doubles, mean: Doubles, shares: Doubles, sums: Doubles, centred: Doubles
) -> None:
    """To d registers of first moments about the mean, and then a triangle of second ones."""
    d, is_dense = triangle.dimensions, triangle.is_dense
    share, second = load_block(shares, 0), sums + d * LANES
    # Two columns at a time halve the loads, but only with 32 registers is that a gain.
    paired = d - d % 2 if STRIP == BLOCK and is_dense else 0
    for i in range(0, paired, 2):
        following = second + (i + 1) * LANES
        store(centred, i * BLOCK, load_block(rows, i * BLOCK) - mean[i])
        store(centred, (i + 1) * BLOCK, load_block(rows, (i + 1) * BLOCK) - mean[i + 1])
        weighted, next_weighted = share * load_block(centred, i * BLOCK), share * load_block(centred, (i + 1) * BLOCK)
        add_up(sums, i * LANES, weighted)
        add_up(sums, (i + 1) * LANES, next_weighted)
        add_products(following, (i + 1) * LANES, next_weighted, load_block(centred, (i + 1) * BLOCK))
        for j in range(i + 1):
            column = load_block(centred, j * BLOCK)
            add_products(second, j * LANES, weighted, column)
            add_products(following, j * LANES, next_weighted, column)
        second = following + (i + 2) * LANES
    for i in range(paired, d):
        column, earlier = load_block(rows, i * BLOCK) - mean[i], i if is_dense else 0
        store(centred, earlier * BLOCK, column)
        weighted = load_block(shares, 0) * column
        add_up(sums, i * LANES, weighted)
        add_products(second, earlier * LANES, weighted, column)
        for j in range(earlier):
            add_products(second, j * LANES, weighted, load_block(centred, j * BLOCK))
        second = second + (earlier + 1) * LANES
