"""Declaring kernels, formulas and the structs that they share with Python."""

import ctypes
from collections.abc import Callable
from functools import cache
from types import MethodType
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar, cast, get_origin

import numpy as np

from mixserve.core.compile import library
from mixserve.core.compile.target import CHECKED
from mixserve.core.lazy import lazy

Doubles = Annotated[Any, "doubles"]
Longs = Annotated[Any, "longs"]
Real = Any
"""In a formula: a number, a vector of numbers, or the outcome of comparing them."""

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
StructType = TypeVar("StructType", bound="type[Struct]")

KERNELS: list["Kernel"] = []
FORMULAS: list[Callable[..., Any]] = []
CHECKS: list[Callable[[], None]] = []
"""Run before every build, so that no machine code is made of what fails them."""
_METHOD_TABLES: list[Any] = []
_SCALARS: dict[Any, Any] = {int: ctypes.c_int64, bool: ctypes.c_int64, float: ctypes.c_double, None: None}
_ArrayPointer: Any = ctypes.c_size_t * 3 if CHECKED else ctypes.c_size_t
"""An address; in the checked build also the lowest that may be touched, and the one past the highest."""
_from_buffer = (ctypes.c_char * 0).from_buffer


class Items(Generic[Item]):
    """An array of pointers to structs."""

    def __getitem__(self, index: int) -> Item:
        raise TypeError("only kernels index these")

    def __setitem__(self, index: int, item: Item) -> None: ...

    def __add__(self, count: int) -> "Items[Item]":
        return self


def is_array(annotation: Any) -> bool:
    return annotation in (Doubles, Longs) or get_origin(annotation) is Items


def address_of(array: Any) -> int:
    """Of an array, which the caller keeps alive. An address stays as it is."""
    if type(array) is int:
        return array
    # The first way is four times as fast, but only for an array that is writable and in one piece.
    return ctypes.addressof(_from_buffer(array)) if array.flags.carray else int(array.ctypes.data)


def _with_bounds(array: Any) -> tuple[int, ...]:
    return (
        (address_of(array), *np.lib.array_utils.byte_bounds(array))
        if type(array) is np.ndarray
        else tuple(array or (0, 0, 0))
    )


_array_pointer = _with_bounds if CHECKED else address_of


class Kernel:
    """A function or a method that is compiled by its annotations."""

    def __init__(self, function: Callable[..., Any], is_long: bool = False, is_virtual: bool = False) -> None:
        self.function, self._is_long, self.is_virtual = function, is_long, is_virtual
        self.symbol, self.module = f"{function.__module__}.{function.__qualname__}", function.__module__
        self.owner: type[Struct] | None = None
        KERNELS.append(self)

    @lazy
    def address(self) -> int:
        return library.address(self.module, self.symbol)

    @lazy
    def _native(self) -> tuple[Callable[..., Any], list[int]]:
        """Also which arguments are arrays."""
        *arguments, result = [self.owner] * bool(self.owner) + [*self.function.__annotations__.values()]
        words: list[Any] = []
        for kind in arguments:
            words += (
                [ctypes.c_size_t] * (3 if CHECKED else 1)
                if is_array(kind)
                else [_SCALARS.get(kind, ctypes.POINTER(Struct))]
            )
        prototype = (ctypes.CFUNCTYPE if self._is_long else ctypes.PYFUNCTYPE)(_SCALARS[result], *words)
        return prototype(self.address), [at for at, kind in enumerate(arguments) if is_array(kind)]

    def __call__(self, *arguments: Any) -> Any:
        (native, arrays), words = self._native, [*arguments]
        for at in arrays:
            words[at] = _array_pointer(words[at])
        if CHECKED:
            words = [word for own in words for word in (own if type(own) is tuple else [own])]
        return native(*words)

    def __get__(self, instance: Any, _: Any = None) -> Any:
        if instance is None:
            return self
        native, arrays = self._native
        return MethodType(self if arrays else native, instance)


def kernel(function: Function) -> Function:
    return cast(Function, Kernel(function))


def long_kernel(function: Function) -> Function:
    """One that reads data, so Python gives up the GIL to call it. For a short one, getting it back would cost more."""
    return cast(Function, Kernel(function, is_long=True))


def virtual(function: Function) -> Function:
    """A method that a subclass may replace by a kernel of the same name and arguments."""
    return cast(Function, Kernel(function, is_virtual=True))


def formula(function: Function) -> Function:
    """Let kernels call this. Formulas call one another, and any plain function of `Real`s, without it."""
    FORMULAS.append(function)
    return function


class Declared(NamedTuple):
    """How a workspace fills a field. `workspace.py` makes these."""

    fill: Callable[..., Any]


class Struct(ctypes.Structure):
    """Fields of whole words, which kernels reach by name. An array or a struct is held by its address."""

    _fields_ = [("method_table", ctypes.c_size_t)]
    declared: ClassVar[dict[str, Declared]] = {}
    virtuals: ClassVar[tuple[str, ...]] = ()
    pointers: ClassVar[dict[str, Callable[[Any], Any]]] = {}
    floats: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, **fields: Any) -> None:
        self.assign(**fields)

    def assign(self, **fields: Any) -> None:
        """Set fields, and keep alive whatever they point to."""
        self.__dict__.update(fields)
        pointers = self.pointers
        for name, value in fields.items():
            setattr(self, name, pointers[name](value) if name in pointers else value)


def struct(cls: StructType) -> StructType:
    """Lay out the annotated fields after the base class's. A subclass may declare a base's field anew."""
    own, attributes = dict(cls.__annotations__), dict(vars(cls))
    declared = {name: value for name, value in attributes.items() if isinstance(value, Declared)}
    for name in declared:
        delattr(cls, name)
    cls._fields_ = [
        (name, _ArrayPointer if is_array(kind) else _SCALARS.get(kind, ctypes.c_size_t)) for name, kind in own.items()
    ]
    pointers = {
        name: _array_pointer if is_array(kind) else ctypes.addressof
        for name, kind in own.items()
        if kind not in _SCALARS
    }
    cls.declared, cls.pointers = cls.declared | declared, cls.pointers | pointers
    cls.floats |= {name for name, kind in own.items() if kind is float}
    for name, method in attributes.items():
        if isinstance(method, Kernel):
            method.owner, cls.virtuals = cls, cls.virtuals + (name,) * method.is_virtual
            if name in cls.virtuals and _arity(method) != _arity(getattr(cls.__mro__[1], name, method)):
                raise TypeError(f"{cls.__name__}.{name} must take the arguments of the method that it replaces.")
    return cls


def _arity(method: Kernel) -> list[Any]:
    return [kind if kind in _SCALARS else is_array(kind) for kind in method.function.__annotations__.values()]


@cache
def method_table(cls: type[Struct]) -> int:
    """The address of the class's list of virtual methods."""
    table = (ctypes.c_size_t * len(cls.virtuals))(*(getattr(cls, name).address for name in cls.virtuals))
    _METHOD_TABLES.append(table)
    return ctypes.addressof(table)


def addresses_of(structs: list[Struct]) -> Any:
    """For a field or an argument that is `Items`. The caller keeps the structs alive."""
    return np.array([ctypes.addressof(own) for own in structs], np.int64)
