"""Memory for kernels. A struct declares its arrays and parts once, and their sizes, offsets and alignment follow.

Each declaration takes a function of the *sizes*, any hashable value that describes the job. Kernels never allocate.
"""

import ctypes
import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from struct import pack, unpack
from typing import Any, Self, TypeVar

import numpy as np

from mixserve.core.compile.declare import Declared, Longs, Struct, kernel, method_table, struct
from mixserve.core.compile.target import CHECKED
from mixserve.core.compile.vector import address_in
from mixserve.core.lazy import lazy

Part = TypeVar("Part", bound=Struct)
Length = int | Callable[[Any], int]
_LINE = 8
"""Words in a cache line. Every array begins on one."""


_MOVE, _DEFINE, _NUMBER, _INSIDE = range(-2, 2)
"""A *step* is three numbers: a word, a value and a base. It writes the value plus the address that the base stands for:
0, that of the layout, or that of a scratch array or of a struct outside. The first two bases write nothing. One moves
the layout's address by the value, and the other makes it the address of the base that the word names."""
_new_base = itertools.count(_INSIDE + 1)
_OUTSIDE: dict[str, int] = {}


@struct
class Recipe(Struct):
    steps: Longs
    count: int
    bases: int

    @kernel
    def follow(self, memory: Longs) -> int:
        """The memory begins with the bases' addresses. Returns the first cache line after them, where the layout is."""
        address: int = address_in(memory)
        steps = self.steps
        first = at = self.bases + (-(address // 8 + self.bases) & (_LINE - 1))
        for step in range(0, self.count, 3):
            word, value, base = steps[step], steps[step + 1], steps[step + 2]
            memory[_INSIDE] = address + 8 * at
            if base == _MOVE:
                at += value
            elif base == _DEFINE:
                memory[word] = address + 8 * (at + value)
            else:
                memory[at + word] = value + memory[base]
        return first


def _packed(steps: list[int]) -> bytes:
    return pack(f"{len(steps)}q", *steps)


class Layout:
    """Where a struct's arrays and parts lie, and what they hold at first. A *place* is in words from its beginning."""

    def __init__(self, cls: type[Struct], sizes: Any) -> None:
        self.cls, (self.size, fields, self.floats) = cls, _fields_of(cls)
        self.arrays: dict[int, tuple[int, int]] = {}
        """The place and the length of each, by its field's word."""
        self.steps = [0, method_table(cls), _NUMBER] if cls.virtuals else []
        self.shared: dict[int, int] = {}
        """The length of each scratch array, by its base. A struct outside has none."""
        self._parts: list[bytes] = []
        for word, fill in fields:
            fill(self, word, sizes)

    def point(self, word: int, place: int, length: int, base: int = _INSIDE) -> None:
        """Set an array's field."""
        self.steps += word, 8 * place, base
        if CHECKED:
            self.steps += word + 1, 8 * place, base, word + 2, 8 * (place + length), base

    def reserve(self, word: int, length: int) -> int:
        self.arrays[word] = place, _ = self.size, length
        self.size += length + -length % _LINE
        self.point(word, place, length)
        return place

    def add(self, cls: type[Struct], sizes: Any, count: int = 1, **numbers: int) -> int:
        """So many structs, each with all that it declares. Returns the first one's place."""
        own, place = _layout_of(cls, sizes), self.size
        self.size += own.size * count
        self._parts += _packed([0, place, _MOVE]), own.as_part * count, _packed([0, -self.size, _MOVE])
        for base, length in own.shared.items():
            if length >= self.shared.get(base, 0):
                self.shared[base] = length
        for name, value in numbers.items():
            self.steps += place + word_of(cls, name), value, _NUMBER
        return place

    def enlist(self, word: int, places: Sequence[int]) -> None:
        """Set a field that is `Items` to the structs at those places."""
        for at, place in enumerate(places, self.reserve(word, len(places))):
            self.steps += at, 8 * place, _INSIDE

    @lazy
    def as_part(self) -> bytes:
        """Its own steps come after its parts', which they may override. The last moves past it."""
        return b"".join([*self._parts, _packed([*self.steps, 0, self.size, _MOVE])])

    @lazy
    def _recipe(self) -> tuple[Recipe, int, list[tuple[str, int]]]:
        """Also the words that it needs, and the structs outside."""
        size, bases, first = self.size, max(self.shared, default=_INSIDE) + 1, list[int]()
        outside = [(name, base) for name, base in _OUTSIDE.items() if base in self.shared]
        for base, length in self.shared.items():
            if base not in _OUTSIDE.values():
                first += base, size, _DEFINE
                size += length + -length % _LINE
        steps = np.frombuffer(bytearray(_packed(first) + self.as_part), np.int64)
        return Recipe(steps=steps, count=len(steps), bases=bases), bases + _LINE + size, outside

    def allocate(self, fields: dict[str, Any]) -> Any:
        """The struct, in zeroed memory of its own. Raises MemoryError if there is none."""
        recipe, size, outside = self._recipe
        memory: Any = np.zeros(size, np.int64)
        for name, base in outside:
            memory[base] = ctypes.addressof(fields[name])
        first = recipe.follow(memory)
        root = self.cls.from_buffer(memory, 8 * first)
        root.__dict__.update(fields, memory=memory, layout=self, _first=first)
        if len(fields) > len(outside):
            root.assign(**fields)
        return root


class Workspace(Struct):
    """A struct that owns the memory of all that it declares."""

    memory: Any
    layout: Layout
    _first: int

    @classmethod
    def allocate(cls, sizes: Hashable, **fields: Any) -> Self:
        return _layout_of(cls, sizes).allocate(fields)  # type: ignore[no-any-return]

    def view(self, name: str, kind: Any = float) -> Any:
        """One of its own arrays, for Python."""
        place, length = self.layout.arrays[word_of(type(self), name)]
        return np.frombuffer(self.memory, kind, length, 8 * (self._first + place))

    def read(self, pointer: Any, length: int, kind: Any = float) -> Any:
        """A view of an array that one of its parts points to."""
        offset = (pointer[0] if CHECKED else pointer) - ctypes.addressof(self)
        return np.frombuffer(self.memory, kind, length, 8 * self._first + offset)

    def item(self, name: str, index: int, cls: type[Part]) -> Part:
        """It is valid for as long as this workspace lives."""
        return cls.from_address(
            self.memory.item(self._first + self.layout.arrays[word_of(type(self), name)][0] + index)
        )


_layout_of: Callable[[type[Struct], Hashable], Layout] = lru_cache(4096)(Layout)


@cache
def word_of(cls: type[Struct], name: str) -> int:
    return int(getattr(cls, name).offset // 8)


@cache
def _fields_of(cls: type[Struct]) -> tuple[int, list[tuple[int, Callable[..., Any]]], set[int]]:
    """The words that the struct itself takes, how its fields are filled, and which are floats."""
    size, fields = ctypes.sizeof(cls) // 8, [(word_of(cls, name), own.fill) for name, own in cls.declared.items()]
    return size + -size % _LINE, fields, {word_of(cls, name) for name in cls.floats}


def _sized(value: Any) -> Callable[[Any], Any]:
    return value if callable(value) else lambda _: value


def array(length: Length) -> Any:
    """`Doubles` or `Longs` of its own."""
    count = _sized(length)
    return Declared(lambda layout, word, sizes: layout.reserve(word, count(sizes)))


def scratch(length: Length) -> Any:
    """An array that all structs of the class in one workspace share, so it keeps nothing from call to call."""
    count, base = _sized(length), next(_new_base)

    def fill(layout: Layout, word: int, sizes: Any) -> None:
        layout.shared[base] = own = count(sizes)
        layout.point(word, 0, own, base)

    return Declared(fill)


def part(choose: Any, resize: Callable[[Any], Any] = lambda sizes: sizes) -> Any:
    """A struct of that class, or of the class that this function picks by the sizes. `resize` gives it its own."""

    def fill(layout: Layout, word: int, sizes: Any) -> None:
        place = layout.add(choose if isinstance(choose, type) else choose(sizes), resize(sizes))
        layout.steps += word, 8 * place, _INSIDE

    return Declared(fill)


def parts(cls: type[Struct], count: int) -> Any:
    def fill(layout: Layout, word: int, sizes: Any) -> None:
        first = layout.add(cls, sizes, count)
        layout.enlist(word, range(first, layout.size, (layout.size - first) // count))

    return Declared(fill)


def initially(value: float | Callable[[Any], float]) -> Any:
    number = _sized(value)

    def fill(layout: Layout, word: int, sizes: Any) -> None:
        own = number(sizes)
        layout.steps += word, unpack("q", pack("d", own))[0] if word in layout.floats else int(own), _NUMBER

    return Declared(fill)


def outside(name: str) -> Any:
    """The struct that `allocate` is given under that name."""
    base = _OUTSIDE.get(name) or _OUTSIDE.setdefault(name, next(_new_base))

    def fill(layout: Layout, word: int, _: Any) -> None:
        layout.shared[base] = 0
        layout.steps += word, 0, base

    return Declared(fill)
