"""Teaches Numba the vectors, structs, formulas and kernel calls that kernels are written in."""

import ctypes
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing import templates
from numba.extending import (
    lower_builtin,
    lower_cast,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)
from numba.extending import typeof_impl as type_of

from mixserve.core.jit.declare import FORMULAS, Doubles, Kernel, Longs, call
from mixserve.core.jit.vector import BIT, DOUBLE, LONG, Value, lift

NumbaType: Any = types.Type
_SCALARS = {types.float64: DOUBLE, types.int64: LONG, types.boolean: BIT}
_SCALARS |= {types.CPointer(types.float64): DOUBLE.as_pointer(), types.CPointer(types.int64): LONG.as_pointer()}


class Vector(NumbaType):  # type: ignore[misc]
    def __init__(self, width: int, is_mask: bool) -> None:
        self.width, self.is_mask = width, is_mask
        super().__init__(f"{'mask' if is_mask else 'vector'}{width}")


class StructPointer(NumbaType):  # type: ignore[misc]
    def __init__(self, layout: Any) -> None:
        self.layout = layout
        super().__init__(layout.__name__)

    def can_convert_from(self, _: Any, other: Any) -> Any:
        """So that a kernel may place a struct in plain memory, by returning that memory as the struct."""
        return Conversion.safe if isinstance(other, types.CPointer) else None


def _llvm_type(kind: Any) -> Any:
    return ir.VectorType(BIT if kind.is_mask else DOUBLE, kind.width) if isinstance(kind, Vector) else _SCALARS[kind]


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _llvm_type(kind)))
register_model(StructPointer)(lambda manager, kind: models.PrimitiveModel(manager, kind, cgutils.voidptr_t))


def _numba_type(annotation: Any) -> Any:
    plain = {int: types.int64, float: types.float64, None: types.void}
    pointers = {Doubles: types.CPointer(types.float64), Longs: types.CPointer(types.int64)}
    return (plain | pointers).get(annotation) or StructPointer(annotation)


def signature_of(kernel: Kernel) -> Any:
    return _numba_type(kernel.result_type)(*map(_numba_type, kernel.argument_types))


def _teach(function: Any, result_type: Callable[..., Any], lower: Callable[..., Any], *pattern: Any) -> None:
    """`result_type` maps the arguments' types to the result's, or to None where it does not apply."""

    def generic(_: Any, arguments: Any, keywords: Any) -> Any:
        arguments = tuple(map(types.unliteral, arguments))
        result = result_type(*arguments)
        return result and result(*arguments)

    template = type("Template", (templates.AbstractTemplate,), {"key": staticmethod(function), "generic": generic})
    templates.infer_global(function, types.Function(templates.infer(template)))
    lower_builtin(function, *(pattern or [types.VarArg(types.Any)]))(lower)


def _expand(function: Callable[..., Any], builder: Any, arguments: Any) -> Any:
    Value.builder = builder
    result = function(*map(Value, arguments))
    if isinstance(result, tuple):
        return [lift(part) for part in result]
    return None if result is None else result.code


def _type_of_code(code: Any) -> Any:
    if code is None:
        return types.none
    if isinstance(code, list):
        return types.BaseTuple.from_types([_type_of_code(part) for part in code])
    if isinstance(code.type, ir.VectorType):
        return Vector(code.type.count, code.type.element == BIT)
    return next(kind for kind, llvm_type in _SCALARS.items() if llvm_type == code.type)


def _as_formula(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    @cache
    def result_type(*arguments: Any) -> Any:
        """Found by expanding the formula into a module that is thrown away."""
        draft = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), map(_llvm_type, arguments)), "draft")
        return _type_of_code(_expand(function, ir.IRBuilder(draft.append_basic_block()), draft.args))

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = _expand(function, builder, arguments)
        if isinstance(code, list):
            return context.make_tuple(builder, signature.return_type, code)
        return context.get_dummy_value() if code is None else code

    return result_type, lower


def _teach_operator(function: Any) -> None:
    result_type, lower = _as_formula(function)

    def on_vectors(*arguments: Any) -> Any:
        return result_type(*arguments) if any(isinstance(kind, Vector) for kind in arguments) else None

    _teach(function, on_vectors, lower, Vector)
    for pattern in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
        lower_builtin(function, *pattern)(lower)


def _field(context: Any, builder: Any, kind: StructPointer, pointer: Any, name: str) -> Any:
    field_type = context.get_value_type(_numba_type(kind.layout.field_types[name]))
    return builder.bitcast(builder.gep(pointer, [LONG(getattr(kind.layout, name).offset)]), field_type.as_pointer())


def _get_field(context: Any, builder: Any, kind: StructPointer, pointer: Any, name: str) -> Any:
    return builder.load(_field(context, builder, kind, pointer, name))


def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    kind, given = signature.args
    value = context.cast(builder, arguments[1], given, _numba_type(kind.layout.field_types[name]))
    builder.store(value, _field(context, builder, kind, arguments[0], name))


def _advance(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """`pointer + count`, and `structs[index]`."""
    kind, (pointer, count) = signature.args[0], arguments
    if isinstance(kind, StructPointer):
        count = builder.mul(count, LONG(ctypes.sizeof(kind.layout)))
    return builder.gep(pointer, [count], inbounds=True)


def _call_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address, *rest = arguments
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in rest])
    builder.call(builder.inttoptr(address, kind.as_pointer()), rest)
    return context.get_dummy_value()


def register_formulas() -> None:
    for function in FORMULAS:
        _teach(function, *_as_formula(function))
    arithmetic = ["add", "sub", "mul", "truediv", "iadd", "isub", "imul", "neg"]
    for name in [*arithmetic, "lt", "le", "gt", "ge", "eq", "ne", "and_", "or_", "invert"]:
        _teach_operator(getattr(operator, name))
    for symbol, kind in [(operator.add, types.CPointer), (operator.getitem, StructPointer)]:
        _teach(symbol, lambda base, _, kind=kind: base if isinstance(base, kind) else None, _advance, kind, types.int64)
    _teach(call, lambda *_: types.none, _call_address)

    def resolve(_: Any, kind: StructPointer, name: str) -> Any:
        return _numba_type(kind.layout.field_types[name])

    fields = {"key": StructPointer, "generic_resolve": resolve}
    templates.infer_getattr(type("Fields", (templates.AttributeTemplate,), fields))
    lower_cast(types.CPointer, StructPointer)(
        lambda _, builder, __, ___, code: builder.bitcast(code, cgutils.voidptr_t)
    )
    lower_getattr_generic(StructPointer)(_get_field)
    lower_setattr_generic(StructPointer)(_set_field)
    type_of.register(Kernel)(lambda kernel, _: types.ExternalFunction(kernel.symbol, signature_of(kernel)))
