"""What a command asks of the place where the work is done: this process, or a server."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

Fields = dict[str, Any]


class TableFile(NamedTuple):
    name: str
    content: bytes


class Engine(Protocol):
    def __call__(self, route: str, fields: Fields, table: TableFile | None, media_type: str) -> Iterable[bytes]:
        """The bytes that the route would answer with."""


class Failure(Exception):
    """A server could not be reached, or could not do the work."""
