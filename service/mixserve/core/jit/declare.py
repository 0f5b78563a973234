"""Declaring kernels, formulas and the structs that they share with Python."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import addressof
from typing import Annotated, Any, ClassVar, TypeVar, cast

from numpy import ndarray

from mixserve.core.jit import library
from mixserve.core.lazy import lazy

LANES = library.LANES
BLOCK = 8 * LANES
"""Observations that a pass handles at once: eight registers, enough to hide the latency of a multiply-add."""
STRIP = BLOCK if LANES == 8 else BLOCK // 2
"""The part of a block that fills a quarter of the registers, for arithmetic that holds three values at a time."""

Doubles = Annotated[Any, "doubles"]
Longs = Annotated[Any, "longs"]
Real = Any
"""In a formula: a number, a vector of numbers, or the outcome of comparing them."""

Function = TypeVar("Function", bound=Callable[..., Any])
Placed = TypeVar("Placed", bound="Struct")
StructType = TypeVar("StructType", bound="type[Struct]")

_set_fields = ctypes.Structure.__init__
_DATA_FIELD, _read_address = object.__basicsize__, ctypes.c_size_t.from_address
KERNELS: list["Kernel"] = []
FORMULAS: list[Callable[..., Any]] = []


def _c_type(annotation: Any) -> Any:
    return {int: ctypes.c_int64, float: ctypes.c_double, None: None}.get(annotation, ctypes.c_void_p)


def address_of(value: Any) -> Any:
    """Of an array or a struct, which the caller keeps alive, and contiguous. An address, or None, stays as it is."""
    if type(value) is ndarray:  # as NumPy's C macro reads it: `array.ctypes.data` costs as much as a kernel
        return _read_address(id(value) + _DATA_FIELD).value
    return value if value is None or type(value) is int else addressof(value)


class Struct(ctypes.Structure):
    """Eight-byte fields. A kernel gets a pointer, which it may also index as an array of such structs."""

    field_types: ClassVar[dict[str, Any]]
    pointer_fields: ClassVar[list[str]]

    def __init__(self, **fields: Any) -> None:
        self.owned = fields.copy()
        for name in self.pointer_fields:
            fields[name] = address_of(fields.get(name))
        _set_fields(self, **fields)

    def point(self, name: str, target: Any) -> None:
        """Set a field to an array's address, and keep the array alive."""
        setattr(self, name, address_of(target))
        setattr(self, f"owned_{name}", target)

    def __getitem__(self, index: int) -> Any:
        raise TypeError("only kernels index a struct")


def struct(cls: StructType) -> StructType:
    cls.field_types = dict(cls.__annotations__)
    cls._fields_ = [(name, _c_type(annotation)) for name, annotation in cls.field_types.items()]
    cls.pointer_fields = [name for name, annotation in cls.field_types.items() if annotation not in (int, float)]
    return cls


def struct_array(items: Sequence[Struct]) -> Any:
    if len(items) == 1:
        return items[0]
    array: Any = (type(items[0]) * len(items))(*items)
    array.owned = items
    return array


class Kernel:
    def __init__(self, function: Callable[..., Any], is_long: bool = False) -> None:
        self.function, self._is_long = function, is_long
        self.symbol = f"{function.__module__}.{function.__qualname__}"
        *self.argument_types, self.result_type = function.__annotations__.values()
        self._pointers = [at for at, kind in enumerate(self.argument_types) if kind not in (int, float)]
        KERNELS.append(self)

    @lazy
    def address(self) -> int:
        return library.address(self.symbol)

    @lazy
    def _native(self) -> Callable[..., Any]:
        prototype = ctypes.CFUNCTYPE if self._is_long else ctypes.PYFUNCTYPE
        return prototype(_c_type(self.result_type), *map(_c_type, self.argument_types))(self.address)

    def __call__(self, *arguments: Any) -> Any:
        plain = [*arguments]
        for at in self._pointers:
            plain[at] = address_of(plain[at])
        return self._native(*plain)


def kernel(function: Function) -> Function:
    """Compile by the annotations."""
    return cast(Function, Kernel(function))


def long_kernel(function: Function) -> Function:
    """One that reads data, so Python gives up the GIL to call it. For a short one, getting it back would cost more."""
    return cast(Function, Kernel(function, is_long=True))


def placing(kind: type[Placed]) -> Callable[[Doubles], Placed]:
    """A kernel that takes plain memory for a struct of that kind."""

    def place(memory: Doubles) -> Any:
        return memory

    place.__annotations__["return"], place.__qualname__ = kind, f"as_{kind.__name__}"
    return Kernel(place)


def formula(function: Function) -> Function:
    """Let kernels call this. Formulas call one another, and any plain function of `Real`s, without it."""
    FORMULAS.append(function)
    return function


def call(address: int, *arguments: Any) -> Any:
    """In a kernel: call the function at an address. It returns nothing."""
    raise TypeError("only kernels call by address")
