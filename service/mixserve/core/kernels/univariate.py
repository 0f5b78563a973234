"""Turns each family's formulas into kernels of one shape, which the rest call by address."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mixserve.core.families import FAMILIES
from mixserve.core.families.base import REAL_LINE, Family, Formulas
from mixserve.core.jit.declare import BLOCK, LANES, Doubles, Kernel, Real, formula
from mixserve.core.jit.elementary import INF
from mixserve.core.jit.vector import any_of, floor, load, on_stack, splat, store, where
from mixserve.core.kernels.structs import CONSTANTS_SIZE, INFORMATION

LOW, HIGH = CONSTANTS_SIZE - 2, CONSTANTS_SIZE - 1
"""Where the ends of the support lie among a component's constants."""


class FamilyKernels(NamedTuple):
    constants: Kernel
    density: Kernel
    tails: Kernel
    describe: Kernel
    start: Kernel
    drift: Kernel | None
    maximize: Kernel | None


def _read(pointer: Doubles, count: int) -> list[Real]:
    return [pointer[index] for index in range(count)]


def _write(pointer: Doubles, values: tuple[Real, ...], first: int = 0) -> None:
    for index, value in enumerate(values, first):
        pointer[index] = value


@formula
def _held(constants: Doubles) -> Doubles:
    """A copy that a loop need not read again after each store."""
    copy = on_stack(CONSTANTS_SIZE)
    _write(copy, tuple(_read(constants, CONSTANTS_SIZE)))
    return copy


def _build(family: Family, formulas: Formulas) -> FamilyKernels:
    size = len(family.parameters)
    support = family.bounds({parameter.name: parameter.example for parameter in family.parameters})

    def constants_in(constants: Doubles) -> list[Real]:
        # A formula cannot be asked how many constants it makes without being expanded. The unused result costs nothing.
        return _read(constants, len(formulas.constants(*_read(constants, size))))

    @formula
    def write_constants(theta: Doubles, out: Doubles) -> None:
        _write(out, formulas.constants(*_read(theta, size)))

    @formula
    def write_density(x: Real, constants: Doubles, log_weight: Real, logs: Doubles, scores: Doubles) -> None:
        log_density, *derivatives = formulas.density(x, *constants_in(constants))
        log_density = splat(log_density + log_weight)
        if support != REAL_LINE:
            low, high = constants[LOW], constants[HIGH]
            inside = (x >= low) & (x <= high) if support.closed else (x > low) & (x < high)
            log_density = where(inside & (x == floor(x)) if support.whole else inside, log_density, -INF)
        store(logs, 0, log_density)
        for index, derivative in enumerate(derivatives):
            store(scores, index * BLOCK, derivative)

    @formula
    def locate(x: Real, constants: Doubles) -> tuple[Real, ...]:
        x = floor(x) if support.whole else x
        under = x < constants[LOW] if family.discrete else x <= constants[LOW]
        return x, under, ~under & (x < constants[HIGH])

    @formula
    def inner_tails(x: Real, constants: Doubles) -> tuple[Real, ...]:
        return tuple(map(splat, formulas.tails(x, *constants_in(constants))))

    @formula
    def write_drift(x: Real, constants: Doubles, out: Doubles) -> None:
        for index, speed in enumerate(formulas.drift(x, *constants_in(constants)) if formulas.drift else ()):
            store(out, index * BLOCK, splat(INF - INF if speed is None else speed))

    @formula
    def write_description(theta: Doubles, out: Doubles) -> None:
        coordinates = _read(theta, size)
        _write(out, formulas.extent(*coordinates))
        _write(out, formulas.information(*coordinates), INFORMATION)

    @formula
    def write_start(centre: Real, spread: Real, theta: Doubles) -> None:
        held = _read(theta, size)
        chosen = formulas.start(centre, spread, *held)
        _write(theta, tuple(where(old == old, old, new) for old, new in zip(held, chosen, strict=False)))

    @formula
    def write_maximum(theta: Doubles, mean_scores: Doubles, out: Doubles) -> None:
        if formulas.maximize:
            _write(out, formulas.maximize(*_read(theta, size), *_read(mean_scores, len(family.estimated))))

    def constants(theta: Doubles, out: Doubles) -> None:
        write_constants(theta, out)

    def density(x: Doubles, count: int, constants: Doubles, log_weight: float, logs: Doubles, scores: Doubles) -> None:
        held = _held(constants)
        for i in range(0, count, LANES):
            write_density(load(x, i), held, log_weight, logs + i, scores + i)

    def tails(x: Doubles, count: int, constants: Doubles, below: Doubles, above: Doubles) -> None:
        for i in range(0, count, LANES):
            point, under, inside = locate(load(x, i), constants)
            log_below, log_above = where(under, -INF, splat(0.0)), where(under, splat(0.0), -INF)
            if any_of(inside):
                # NaN in the other lanes ends their share of a series at once.
                inner_below, inner_above = inner_tails(where(inside, point, INF - INF), constants)
                log_below, log_above = where(inside, inner_below, log_below), where(inside, inner_above, log_above)
            store(below, i, log_below)
            store(above, i, log_above)

    def drift(x: Doubles, count: int, constants: Doubles, out: Doubles) -> None:
        for i in range(0, count, LANES):
            write_drift(load(x, i), constants, out + i)

    def describe(theta: Doubles, out: Doubles) -> None:
        write_description(theta, out)

    def start(centre: float, spread: float, theta: Doubles) -> None:
        write_start(centre, spread, theta)

    def maximize(theta: Doubles, mean_scores: Doubles, out: Doubles) -> None:
        write_maximum(theta, mean_scores, out)

    def named(function: Callable[..., Any]) -> Kernel:
        function.__qualname__ = f"{family.name}_{function.__name__}"
        return Kernel(function)

    always = (named(constants), named(density), named(tails), named(describe), named(start))
    return FamilyKernels(
        *always, named(drift) if formulas.drift else None, named(maximize) if formulas.maximize else None
    )


FAMILY_KERNELS = {family: _build(family, family.formulas) for family in FAMILIES.values() if family.formulas}
