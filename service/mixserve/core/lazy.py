"""An attribute that is worked out at its first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


class lazy(Generic[Result]):
    """`cached_property` without the lock that Python 3.11 shares among instances, by which one fit holds up others."""

    def __init__(self, method: Callable[[Any], Result]) -> None:
        self._method, self._name, self.__doc__ = method, method.__name__, method.__doc__

    def __get__(self, instance: Any, _: Any = None) -> Result:
        # Threads may race to make it, but all get the first one: kernels keep addresses into such values.
        value: Result = instance.__dict__.setdefault(self._name, self._method(instance))
        return value
