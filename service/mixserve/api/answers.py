"""Responses: the format that the caller accepts, and bodies that are written as they are sent."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import lru_cache
from typing import Any, Self

import orjson
from starlette.responses import Response
from starlette.types import Message, Send

from mixserve.core.errors import Cancelled
from mixserve.problems import Refusal, problem_of

PROBLEM = "application/problem+json"
_PIECE = 1 << 20


@lru_cache(maxsize=64)
def negotiate(accept: str, offered: Sequence[str]) -> str:
    """The offered media type that the Accept header likes best; of equals, the most exactly named, then the first."""
    qualities = {}
    for entry in (accept.strip(" \t,") or "*/*").lower().split(","):
        media_range, *parameters = (word.strip() for word in entry.split(";"))
        stated = next((word[2:] for word in parameters if word.startswith("q=")), "1")
        qualities[media_range] = float(stated) if stated.replace(".", "", 1).isdecimal() else 1.0

    def rank(media_type: str) -> tuple[float, int]:
        ranges = (media_type, media_type.partition("/")[0] + "/*", "*/*")
        return next(((qualities[name], -index) for index, name in enumerate(ranges) if name in qualities), (0, 0))

    if not rank(best := max(offered, key=rank))[0]:
        raise Refusal(406, f"This route cannot answer in a type that you accept. Accept {' or '.join(offered)}.")
    return best


class Answer:
    """Making it writes the first megabyte, so that most errors come before the headers are sent."""

    def __init__(self, parts: Iterable[bytes], media_type: str, headers: Mapping[str, str] | None = None) -> None:
        self._status = 200
        self._parts = iter(parts)
        self.is_whole = False
        self.first = self._next_piece()
        charset = "; charset=utf-8" if media_type.startswith("text/") else ""
        named = {"content-type": media_type + charset, **(headers or {})}
        if self.is_whole:
            named["content-length"] = str(len(self.first))
        self.headers = [(name.encode(), value.encode()) for name, value in named.items()]

    @classmethod
    def written(cls, status: int, headers: list[tuple[bytes, bytes]], content: bytes) -> Self:
        """One that a worker process has made."""
        answer = cls.__new__(cls)
        answer._status, answer.headers, answer.first, answer.is_whole = status, headers, content, True
        return answer

    def _next_piece(self) -> bytes:
        parts, size = [], 0
        for part in self._parts:
            parts.append(part)
            if (size := size + len(part)) >= _PIECE:
                break
        else:
            self.is_whole = True
        return b"".join(parts)

    async def send(self, send: Send, writers: Executor, gone: asyncio.Future[Any], timeout: float) -> None:
        async def send_in_time(*messages: Message) -> None:
            try:
                async with asyncio.timeout(timeout):
                    for message in messages:
                        await send(message)
            except TimeoutError:
                raise Cancelled from None

        start, piece = {"type": "http.response.start", "status": self._status, "headers": self.headers}, self.first
        if self.is_whole:
            await send_in_time(start, {"type": "http.response.body", "body": piece})
            return
        await send_in_time(start)
        while not self.is_whole:
            # The next piece is written while this one is sent.
            coming = asyncio.get_running_loop().run_in_executor(writers, self._next_piece)
            try:
                await send_in_time({"type": "http.response.body", "body": piece, "more_body": True})
            finally:
                piece = await coming
            if gone.done():
                raise Cancelled
        await send_in_time({"type": "http.response.body", "body": piece})


def json_response(document: Any, status: int = 200, media_type: str = "application/json") -> Response:
    return Response(orjson.dumps(document), status, media_type=media_type)


def problem_response(error: Exception) -> Response:
    document = problem_of(error)
    response = json_response(document, document["status"], PROBLEM)
    if isinstance(error, Refusal):
        response.headers.update(error.headers)
    return response
