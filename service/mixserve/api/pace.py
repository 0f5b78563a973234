"""Holds an upload to the minimum rate, so that a trickle can neither keep memory nor delay a stop."""

import asyncio
import time
from contextlib import suppress

from starlette.types import Message, Receive

from mixserve.api.service import Service
from mixserve.problems import Refusal, Unavailable

ARRIVED = "mixserve.arrived"
"""In the scope of a request whose whole body is here, which needs no timing."""
_LOOK_SECONDS = 0.5
"""How soon an upload that has paused notices that the server is stopping."""


class Paced:
    """A `receive` with an allowance of time, which waiting spends and bytes earn.

    The allowance has a ceiling, so a quick start buys no long trickle.
    """

    def __init__(self, receive: Receive, service: Service) -> None:
        self._receive = receive
        self._service = service
        self._allowance = service.patience

    async def __call__(self) -> Message:
        service, message = self._service, None
        rate = service.settings.min_client_rate
        while message is None:
            if self._allowance <= 0:
                if service.is_closed:
                    raise Unavailable("This server is stopping, and cannot wait for the rest of the body. Try again.")
                detail = f"The body stopped arriving, or came at under {rate:,} bytes a second. Send it again."
                raise Refusal(408, detail, {"connection": "close"})
            started = time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self._allowance, _LOOK_SECONDS)):
                    message = await self._receive()
            earned = len(message.get("body", b"")) / rate if message else 0
            self._allowance = min(self._allowance - (time.monotonic() - started) + earned, service.patience)
        return message
