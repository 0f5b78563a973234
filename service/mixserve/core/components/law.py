"""Turns a family's formulas into kernels of one shape."""

from collections.abc import Callable
from typing import Any

from mixserve.core.compile.declare import Doubles, Kernel, Real, Struct, formula, struct, virtual
from mixserve.core.compile.elementary import INF, NAN
from mixserve.core.compile.target import BLOCK, LANES
from mixserve.core.compile.vector import any_of, floor, load, on_stack, splat, store, where
from mixserve.core.compile.workspace import initially
from mixserve.core.components.family import Family
from mixserve.core.components.formulas import Formulas
from mixserve.core.data.support import EVERYWHERE


@struct
class Law(Struct):
    """A family's compiled formulas. Values go a register at a time, and a block is written for each coordinate."""

    low: float = initially(lambda role: role.support.low)
    high: float = initially(lambda role: role.support.high)
    is_whole: bool = initially(lambda role: role.support.whole)
    is_discrete: bool = initially(lambda role: role.family.discrete)
    estimated: int = initially(lambda role: len(role.family.estimated))
    has_drift: bool = initially(lambda role: role.family.formulas.drift is not None)

    @virtual
    def constants(self, theta: Doubles, out: Doubles) -> None: ...

    @virtual
    def density(self, x: Doubles, count: int, constants: Doubles, shift: float, logs: Doubles, scores: Doubles) -> None:
        """The logs have `shift` added."""

    @virtual
    def log_density(self, x: Doubles, count: int, constants: Doubles, shift: float, logs: Doubles) -> None:
        """This and the next are for a family with cheap scores."""

    @virtual
    def add_scores(
        self, x: Doubles, constants: Doubles, ratios: Doubles, scale: Doubles, sums: Doubles, mass: Doubles
    ) -> bool:
        """Add up a block's shares, and their products with the scores. Returns whether they were finite."""
        return False

    @virtual
    def tails(self, x: Doubles, count: int, constants: Doubles, below: Doubles, above: Doubles) -> None: ...

    @virtual
    def drift(self, x: Doubles, count: int, constants: Doubles, out: Doubles) -> None: ...

    @virtual
    def describe(self, theta: Doubles, extent: Doubles, information: Doubles) -> None: ...

    @virtual
    def start(self, centre: float, spread: float, theta: Doubles) -> None: ...

    @virtual
    def maximize(self, theta: Doubles, mean_scores: Doubles, out: Doubles) -> None: ...

    @virtual
    def ends(self, constants: Doubles, out: Doubles) -> None: ...

    @virtual
    def cliff(self, constants: Doubles, out: Doubles) -> None: ...

    @virtual
    def adapt(self, hints: Doubles, theta: Doubles) -> None: ...


def _read(pointer: Doubles, count: int) -> list[Real]:
    return [pointer[index] for index in range(count)]


def _write(pointer: Doubles, values: Any) -> None:
    for index, value in enumerate(values):
        pointer[index] = value


def law_of(family: Family, formulas: Formulas, constant_count: int) -> type[Law]:
    size = len(family.parameters)
    support = family.bounds({parameter.name: parameter.example for parameter in family.parameters})

    @formula
    def write_constants(theta: Doubles, out: Doubles) -> None:
        _write(out, formulas.constants(*_read(theta, size)))

    @formula
    def hold(constants: Doubles) -> Doubles:
        """A copy that a loop need not read again after each store."""
        _write(copy := on_stack(constant_count + 1), _read(constants, constant_count))
        return copy

    @formula
    def log_density_at(x: Real, held: Doubles, shift: Real, low: Real, high: Real) -> Real:
        log_density = splat(formulas.density(x, *_read(held, constant_count))[0] + shift)
        if support != EVERYWHERE:
            inside = (x >= low) & (x <= high) if support.closed else (x > low) & (x < high)
            log_density = where(inside & (x == floor(x)) if support.whole else inside, log_density, -INF)
        return log_density

    @formula
    def write_scores(x: Real, held: Doubles, out: Doubles) -> None:
        for index, score in enumerate(formulas.density(x, *_read(held, constant_count))[1:]):
            store(out, index * BLOCK, splat(score))

    @formula
    def try_scores(
        x: Doubles, constants: Doubles, ratios: Doubles, scale: Doubles, sums: Doubles, mass: Doubles
    ) -> Real:
        """It adds nothing if a score is not finite."""
        held, shares, found = _read(constants, constant_count), splat(0.0), [splat(0.0)] * len(family.estimated)
        for i in range(0, BLOCK, LANES):
            shares += (share := load(ratios, i) * load(scale, i))
            found = [
                own + share * score for own, score in zip(found, formulas.density(load(x, i), *held)[1:], strict=True)
            ]
        has_failed = any_of(sum(found) != sum(found))
        for target, index, own in [(mass, 0, shares), *((sums, j * LANES, own) for j, own in enumerate(found))]:
            store(target, index, load(target, index) + where(has_failed, 0.0, own))
        return ~has_failed

    @formula
    def locate(x: Real, low: Real, high: Real) -> tuple[Real, ...]:
        x = floor(x) if support.whole else x
        under = x < low if family.discrete else x <= low
        return x, under, ~under & (x < high)

    @formula
    def inner_tails(x: Real, constants: Doubles) -> tuple[Real, ...]:
        return tuple(map(splat, formulas.tails(x, *_read(constants, constant_count))))

    @formula
    def write_drift(x: Real, constants: Doubles, out: Doubles) -> None:
        for index, speed in enumerate(formulas.drift(x, *_read(constants, constant_count)) if formulas.drift else ()):
            store(out, index * BLOCK, splat(NAN if speed is None else speed))

    @formula
    def write_description(theta: Doubles, extent: Doubles, information: Doubles) -> None:
        coordinates = _read(theta, size)
        _write(extent, formulas.extent(*coordinates))
        _write(information, formulas.information(*coordinates))

    @formula
    def write_start(centre: Real, spread: Real, theta: Doubles) -> None:
        held = _read(theta, size)
        chosen = formulas.start(centre, spread, *held)
        _write(theta, [where(old == old, old, new) for old, new in zip(held, chosen, strict=False)])

    @formula
    def write_maximum(theta: Doubles, mean_scores: Doubles, out: Doubles) -> None:
        if formulas.maximize:
            _write(out, formulas.maximize(*_read(theta, size), *_read(mean_scores, len(family.estimated))))

    @formula
    def write_ends(constants: Doubles, out: Doubles) -> None:
        _write(out, formulas.ends(*_read(constants, constant_count)) if formulas.ends else ())

    @formula
    def write_cliff(constants: Doubles, out: Doubles) -> None:
        _write(out, formulas.cliff(*_read(constants, constant_count)) if formulas.cliff else ())

    @formula
    def write_adapted(hints: Doubles, theta: Doubles) -> None:
        held = _read(theta, size)
        chosen = formulas.adapt(*_read(hints, 5), *held) if formulas.adapt else ()
        _write(theta, [where(old == old, old, new) for old, new in zip(held, chosen, strict=False)])

    def ends(law: Any, constants: Doubles, out: Doubles) -> None:
        write_ends(constants, out)

    def cliff(law: Any, constants: Doubles, out: Doubles) -> None:
        write_cliff(constants, out)

    def adapt(law: Any, hints: Doubles, theta: Doubles) -> None:
        write_adapted(hints, theta)

    def constants(law: Any, theta: Doubles, out: Doubles) -> None:
        write_constants(theta, out)

    def density(
        law: Any, x: Doubles, count: int, constants: Doubles, shift: float, logs: Doubles, out: Doubles
    ) -> None:
        held, low, high = hold(constants), law.low, law.high
        for i in range(0, count, LANES):
            value = load(x, i)
            store(logs, i, log_density_at(value, held, shift, low, high))
            write_scores(value, held, out + i)  # the compiler merges what the two have in common

    def log_density(law: Any, x: Doubles, count: int, constants: Doubles, shift: float, logs: Doubles) -> None:
        held, low, high = hold(constants), law.low, law.high
        for i in range(0, count, LANES):
            store(logs, i, log_density_at(load(x, i), held, shift, low, high))

    def add_scores(
        law: Any, x: Doubles, constants: Doubles, ratios: Doubles, scale: Doubles, sums: Doubles, mass: Doubles
    ) -> bool:
        return bool(try_scores(x, constants, ratios, scale, sums, mass))

    def tails(law: Any, x: Doubles, count: int, constants: Doubles, below: Doubles, above: Doubles) -> None:
        for i in range(0, count, LANES):
            point, under, inside = locate(load(x, i), law.low, law.high)
            log_below, log_above = where(under, -INF, splat(0.0)), where(under, splat(0.0), -INF)
            if any_of(inside):
                # NaN in the other lanes ends their share of a series at once.
                inner_below, inner_above = inner_tails(where(inside, point, NAN), constants)
                log_below, log_above = where(inside, inner_below, log_below), where(inside, inner_above, log_above)
            store(below, i, log_below)
            store(above, i, log_above)

    def drift(law: Any, x: Doubles, count: int, constants: Doubles, out: Doubles) -> None:
        for i in range(0, count, LANES):
            write_drift(load(x, i), constants, out + i)

    def describe(law: Any, theta: Doubles, extent: Doubles, information: Doubles) -> None:
        write_description(theta, extent, information)

    def start(law: Any, centre: float, spread: float, theta: Doubles) -> None:
        write_start(centre, spread, theta)

    def maximize(law: Any, theta: Doubles, mean_scores: Doubles, out: Doubles) -> None:
        write_maximum(theta, mean_scores, out)

    methods: list[Callable[..., Any]] = [constants, density, tails, describe, start]
    methods += [method for method in (drift, maximize, ends, cliff, adapt) if getattr(formulas, method.__name__)]
    methods += [log_density, add_scores] * formulas.has_cheap_scores
    for method in methods:  # their home decides their unit
        method.__module__, method.__qualname__ = f"mixserve.core.families.{family.key}", method.__name__
        del method.__annotations__["law"]  # as for any method, the class gives its type
    return struct(
        type(f"Law_{family.name}{family.variant}", (Law,), {method.__name__: Kernel(method) for method in methods})
    )
