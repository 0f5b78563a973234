"""Declaring kernels, formulas and the structs that they share with Python."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from mixserve.core.jit import library

LANES = library.LANES
BLOCK = 8 * LANES
"""Observations that a pass handles at once: eight registers, enough to hide the latency of a multiply-add."""

Doubles = Annotated[Any, "doubles"]
Longs = Annotated[Any, "longs"]
Real = Any
"""In a formula: a number, a vector of numbers, or the outcome of comparing them."""

Function = TypeVar("Function", bound=Callable[..., Any])
StructType = TypeVar("StructType", bound="type[Struct]")

_NUMBERS = frozenset((int, float, bool))
_IN_MEMORY = (ctypes.Structure, ctypes.Array)
_DATA_FIELD, _read_address = object.__basicsize__, ctypes.c_size_t.from_address
KERNELS: list["Kernel"] = []
FORMULAS: list[Callable[..., Any]] = []


def _c_type(annotation: Any) -> Any:
    return {int: ctypes.c_int64, float: ctypes.c_double, None: None}.get(annotation, ctypes.c_void_p)


def address_of(array: NDArray[Any]) -> int:
    """As NumPy's C macro PyArray_DATA reads it. `array.ctypes.data` costs as much as a small kernel."""
    return _read_address(id(array) + _DATA_FIELD).value


def _plain(value: Any) -> Any:
    """Arrays and structs become addresses. The caller keeps them alive, and arrays contiguous."""
    if isinstance(value, np.ndarray):
        return address_of(value)
    return ctypes.addressof(value) if isinstance(value, _IN_MEMORY) else value


class Struct(ctypes.Structure):
    """Eight-byte fields. A kernel gets a pointer, which it may also index as an array of such structs."""

    field_types: ClassVar[dict[str, Any]]

    def __init__(self, **fields: Any) -> None:
        for name, value in fields.items():
            setattr(self, name, value if type(value) in _NUMBERS else _plain(value))
        self.owned = fields

    def __getitem__(self, index: int) -> Any:
        raise TypeError("only kernels index a struct")


def struct(cls: StructType) -> StructType:
    cls.field_types = dict(cls.__annotations__)
    cls._fields_ = [(name, _c_type(annotation)) for name, annotation in cls.field_types.items()]
    return cls


def struct_array(items: Sequence[Struct]) -> Any:
    array: Any = (type(items[0]) * len(items))(*items)
    array.owned = items
    return array


class Kernel:
    def __init__(self, function: Callable[..., Any], is_long: bool = False) -> None:
        self.function, self._is_long = function, is_long
        self.symbol = f"{function.__module__}.{function.__qualname__}"
        *self.argument_types, self.result_type = function.__annotations__.values()
        KERNELS.append(self)

    @cached_property
    def address(self) -> int:
        return library.address(self.symbol)

    @cached_property
    def _native(self) -> Callable[..., Any]:
        prototype = ctypes.CFUNCTYPE if self._is_long else ctypes.PYFUNCTYPE
        return prototype(_c_type(self.result_type), *map(_c_type, self.argument_types))(self.address)

    def __call__(self, *arguments: Any) -> Any:
        return self._native(*[value if type(value) in _NUMBERS else _plain(value) for value in arguments])


def kernel(function: Function) -> Function:
    """Compile by the annotations."""
    return cast(Function, Kernel(function))


def long_kernel(function: Function) -> Function:
    """One that reads data, so Python gives up the GIL to call it. For a short one, getting it back would cost more."""
    return cast(Function, Kernel(function, is_long=True))


def formula(function: Function) -> Function:
    """Let kernels call this. Formulas call one another, and any plain function of `Real`s, without it."""
    FORMULAS.append(function)
    return function


def call(address: int, *arguments: Any) -> Any:
    """In a kernel: call the function at an address. It returns nothing."""
    raise TypeError("only kernels call by address")
