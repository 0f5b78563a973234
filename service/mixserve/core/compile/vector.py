"""The primitives of formulas. Running a formula on `Value`s writes its LLVM instructions; scalars broadcast.

On NumPy's numbers the arithmetic ones just compute, which is how a family's formulas are checked.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any, ClassVar, cast

import numpy as np
from llvmlite import ir

from mixserve.core.compile import pointers
from mixserve.core.compile.declare import Doubles, Function, Real, formula
from mixserve.core.compile.pointers import LONG
from mixserve.core.compile.target import BLOCK, LANES, STRIP

DOUBLE, INDEX, BIT = ir.DoubleType(), ir.IntType(32), ir.IntType(1)
_FUSE = ("contract",)  # the only liberty taken: infinities and NaN keep their meaning


def _width(kind: Any) -> int:
    return getattr(kind, "count", 0)


def is_scalar(x: Real) -> bool:
    return not (isinstance(x, Value) and _width(x.code.type))


def _shaped(element: Any, width: int) -> Any:
    return ir.VectorType(element, width) if width else element


def _shuffle(vector: Any, picks: Sequence[int]) -> Any:
    return Value.builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INDEX, len(picks)), list(picks)))


def lift(x: Real, width: int = 0) -> Any:
    """The LLVM value of x, broadcast to `width` lanes. Integers become doubles."""
    code = x.code if isinstance(x, Value) else ir.Constant(DOUBLE, float(x))
    if code.type == LONG:
        code = Value.builder.sitofp(code, DOUBLE)
    if width and not _width(code.type):
        single = Value.builder.insert_element(ir.Constant(ir.VectorType(code.type, 1), ir.Undefined), code, INDEX(0))
        return _shuffle(single, [0] * width)
    return code


def _alike(*values: Real) -> list[Any]:
    width = max((_width(x.code.type) for x in values if isinstance(x, Value)), default=0)
    return [lift(x, width) for x in values]


def _operator(instruction: str, *prefix: str, swapped: bool = False, **options: Any) -> Callable[[Real, Real], Real]:
    def apply(left: Real, right: Real) -> Real:
        operands = _alike(right, left) if swapped else _alike(left, right)
        return Value(getattr(Value.builder, instruction)(*prefix, *operands, **options))

    return apply


class Value:
    builder: ClassVar[Any]
    """Where instructions go. Numba compiles under a lock, so there is one at a time."""
    __array_ufunc__ = None  # NumPy's numbers leave the arithmetic to this class

    def __init__(self, code: Any) -> None:
        self.code = code

    __add__ = __radd__ = _operator("fadd", flags=_FUSE)
    __mul__ = __rmul__ = _operator("fmul", flags=_FUSE)
    __sub__, __rsub__ = _operator("fsub", flags=_FUSE), _operator("fsub", swapped=True, flags=_FUSE)
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", swapped=True)
    __lt__, __le__ = _operator("fcmp_ordered", "<"), _operator("fcmp_ordered", "<=")
    __gt__, __ge__ = _operator("fcmp_ordered", ">"), _operator("fcmp_ordered", ">=")
    __eq__, __ne__ = _operator("fcmp_ordered", "=="), _operator("fcmp_unordered", "!=")
    __and__, __or__ = _operator("and_"), _operator("or_")

    def __neg__(self) -> Real:
        return Value(self.builder.fneg(self.code))

    def __invert__(self) -> Real:
        return Value(self.builder.xor(self.code, lift(Value(BIT(1)), _width(self.code.type))))

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch: use where()")

    def __getitem__(self, index: Real) -> Real:
        return Value(self.builder.load(_element(self, index)))

    def __setitem__(self, index: Real, value: Real) -> None:
        self.builder.store(lift(value), _element(self, index))


def _element(pointer: Real, index: Real, width: int = 0) -> Any:
    offset = index.code if isinstance(index, Value) else LONG(index)
    address = pointers.element(Value.builder, pointer.code, offset, LONG(max(width, 1)))
    return Value.builder.bitcast(address, _shaped(DOUBLE, width).as_pointer())


def arithmetic(on_numbers: Callable[..., Any]) -> Callable[[Function], Function]:
    """A formula that leaves plain numbers to this twin of it in NumPy."""

    def declare(on_values: Function) -> Function:
        @wraps(on_values)
        def either(*operands: Real) -> Real:
            return (on_values if any(isinstance(x, Value) for x in operands) else on_numbers)(*operands)

        return formula(cast(Function, either))

    return declare


def _intrinsic(name: str, x: Real) -> Real:
    code = lift(x)
    width = _width(code.type)
    return Value(pointers.call(Value.builder, f"llvm.{name}.{f'v{width}' if width else ''}f64", code.type, code))


@arithmetic(lambda *operands: np.where(*operands)[()])
def where(condition: Real, yes: Real, no: Real) -> Real:
    return Value(Value.builder.select(*_alike(condition, yes, no)))


def _pick(is_first: Real, a: Real, b: Real) -> Real:
    """Of two integers, an integer."""
    if all(isinstance(x, Value) and x.code.type == LONG for x in (a, b)):
        return Value(Value.builder.select(is_first.code, a.code, b.code))
    return where(is_first, a, b)


@formula
def maximum(a: Real, b: Real) -> Real:
    """b, if either is NaN."""
    return _pick(a > b, a, b)


@formula
def minimum(a: Real, b: Real) -> Real:
    """b, if either is NaN."""
    return _pick(a < b, a, b)


@formula
def clip(x: Real, low: Real, high: Real) -> Real:
    return minimum(maximum(x, low), high)


@arithmetic(np.abs)
def absolute(x: Real) -> Real:
    return _intrinsic("fabs", x)


@arithmetic(np.floor)
def floor(x: Real) -> Real:
    return _intrinsic("floor", x)


@arithmetic(np.sqrt)
def sqrt(x: Real) -> Real:
    return _intrinsic("sqrt", x)


@formula
def to_int(x: Real) -> Real:
    """Unlike `int`, it cannot raise."""
    return Value(Value.builder.fptosi(lift(x), LONG))


def on_bits(instruction: str, x: Real, operand: Real | int) -> Real:
    """An integer instruction on the bits of x, with those of another value or with a constant."""
    code = lift(x)
    width = _width(code.type)
    kind = _shaped(LONG, width)
    if isinstance(operand, int):
        other = ir.Constant(kind, [operand] * width if width else operand)
    else:
        other = Value.builder.bitcast(lift(operand, width), kind)
    bits = getattr(Value.builder, instruction)(Value.builder.bitcast(code, kind), other)
    return Value(Value.builder.bitcast(bits, code.type))


@formula
def any_of(condition: Real) -> Real:
    width = _width(condition.code.type)
    if not width:
        return condition
    bits = Value.builder.bitcast(condition.code, ir.IntType(width))
    return Value(Value.builder.icmp_unsigned("!=", bits, bits.type(0)))


def seldom(condition: Real, yes: Callable[[], Real], no: Real) -> Real:
    """`where`, for a dear `yes` that is worked out only if some lane needs it. All three have one width."""
    if not isinstance(condition, Value):
        return where(condition, yes(), no) if np.any(condition) else no
    builder = Value.builder
    needed, after, is_needed = builder.append_basic_block(), builder.append_basic_block(), any_of(condition)
    before = builder.block
    builder.cbranch(is_needed.code, needed, after)
    builder.position_at_end(needed)
    chosen, last = where(condition, yes(), no), builder.block
    builder.branch(after)
    builder.position_at_end(after)
    merged = builder.phi(no.code.type)
    merged.add_incoming(no.code, before)
    merged.add_incoming(chosen.code, last)
    return Value(merged)


def iterate(step: Callable[..., tuple[Real, ...]], state: Sequence[Real]) -> list[Real]:
    """Repeat `unfinished, *state = step(*state)` until no lane is unfinished. The state has one width."""
    if not any(isinstance(x, Value) for x in state):
        unfinished, *last = step(*state)
        while np.any(unfinished):
            unfinished, *last = step(*last)
        return last
    builder = Value.builder
    first, before = _alike(*state), builder.block
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    carried = [builder.phi(code.type) for code in first]
    unfinished, *last = step(*map(Value, carried))
    for phi, initial, following in zip(carried, first, last, strict=True):
        phi.add_incoming(initial, before)
        phi.add_incoming(lift(following, _width(phi.type)), builder.block)
    builder.cbranch(any_of(unfinished).code, body, after)
    builder.position_at_end(after)
    return last


@formula
def address_in(array: Doubles) -> Real:
    return Value(Value.builder.ptrtoint(_element(array, 0), LONG))


@formula
def splat(x: Real) -> Real:
    return Value(lift(x, LANES))


@formula
def splat_strip(x: Real) -> Real:
    return Value(lift(x, STRIP))


@formula
def splat_block(x: Real) -> Real:
    return Value(lift(x, BLOCK))


@formula
def load(pointer: Doubles, index: Real) -> Real:
    return Value(Value.builder.load(_element(pointer, index, LANES), align=8))


@formula
def load_strip(pointer: Doubles, index: Real) -> Real:
    return Value(Value.builder.load(_element(pointer, index, STRIP), align=8))


@formula
def load_block(pointer: Doubles, index: Real) -> Real:
    return Value(Value.builder.load(_element(pointer, index, BLOCK), align=8))


@formula
def lane_numbers() -> Real:
    return Value(ir.Constant(_shaped(DOUBLE, LANES), [float(lane) for lane in range(LANES)]))


@formula
def among_first(count: Real) -> Real:
    """A block of conditions, of which the first `count` hold."""
    return Value(ir.Constant(_shaped(DOUBLE, BLOCK), [float(lane) for lane in range(BLOCK)])) < count


@formula
def load_first(pointer: Doubles, count: Real, padding: Real) -> Real:
    """A block of `count` values and then padding. Nothing beyond them is read."""
    address = pointers.element(Value.builder, pointer.code, LONG(0), count.code)
    arguments = (address, INDEX(8), among_first(count).code, lift(padding, BLOCK))
    return Value(pointers.call(Value.builder, f"llvm.masked.load.v{BLOCK}f64.p0", _shaped(DOUBLE, BLOCK), *arguments))


@formula
def store(pointer: Doubles, index: Real, x: Real) -> None:
    Value.builder.store(x.code, _element(pointer, index, _width(x.code.type)), align=8)


def _parts(x: Real, width: int) -> list[Real]:
    return [Value(_shuffle(x.code, range(at, at + width))) for at in range(0, _width(x.code.type), width)]


def fold(x: Real, combine: Callable[[Real, Real], Real], width: int = 0) -> Real:
    """Combine halves until `width` lanes, or one scalar, are left."""
    while _width(x.code.type) > max(width, 1):
        x = combine(*_parts(x, _width(x.code.type) // 2))
    return x if width else Value(Value.builder.extract_element(x.code, INDEX(0)))


@formula
def any_above(x: Real, bound: Real) -> Real:
    """Register by register: without mask registers, gathering a whole block's conditions costs more than they do."""
    return any_of(reduce(operator.or_, [part > bound for part in _parts(x, LANES)]))


@formula
def total(x: Real) -> Real:
    return fold(x, Value.__add__)


@formula
def largest(x: Real) -> Real:
    return fold(x, maximum)


@formula
def add_up(sums: Doubles, index: Real, block: Real) -> None:
    """Add a block to one register's worth of running sums."""
    store(sums, index, load(sums, index) + fold(block, Value.__add__, LANES))


@formula
def plus_products(running: Real, left: Real, right: Real) -> Real:
    """One register of sums, after a chain of fused multiply-adds."""
    for a, b in zip(_parts(left, LANES), _parts(right, LANES), strict=True):
        running = running + a * b
    return running


@formula
def running_maximum(running: Real, block: Real) -> Real:
    """One register. It passes over NaN."""
    return reduce(lambda most, part: maximum(part, most), _parts(block, LANES), running)


@formula
def add_products(sums: Doubles, index: Real, left: Real, right: Real) -> None:
    """`add_up` of a product."""
    store(sums, index, plus_products(load(sums, index), left, right))


def on_stack(count: int) -> Doubles:
    """Doubles that nothing else points to, so that they can stay in registers."""
    with Value.builder.goto_entry_block():
        return Value(pointers.bounded(Value.builder, Value.builder.alloca(DOUBLE, count), count))
