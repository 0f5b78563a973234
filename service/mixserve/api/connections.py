"""One HTTP connection: what uvicorn's own leaves unbounded, or does not understand."""

import asyncio
import re
import time
from typing import Any, cast

import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mixserve.api.answers import PROBLEM
from mixserve.api.pace import ARRIVED
from mixserve.problems import problem
from mixserve.settings import Settings

MAX_HEAD = 1 << 20
"""The bytes of a request's line and headers, which no budget of memory counts."""
_HTTP_2_OFFER = re.compile(rb"\r\nupgrade: *h2c(?=\r\n)", re.IGNORECASE)


class _Joining:
    """A response's transport. It keeps the head for the first piece of the body, so that both go in one packet."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""


class Connection(HttpToolsProtocol):
    """While the app has a request it times the caller. At all other times the connection has a deadline."""

    def __init__(self, settings: Settings, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._settings = settings
        self._due = time.monotonic() + settings.client_timeout
        self._is_between_requests = True
        self._head_size: int | None = None
        """Set while headers are arriving."""

    def data_received(self, data: bytes) -> None:
        # Java's client and curl --http2 offer an upgrade, and the parser then drops the body.
        if self._is_between_requests and (offer := _HTTP_2_OFFER.search(data, 0, data.find(b"\r\n\r\n") + 2)):
            data = data[: offer.start()] + data[offer.end() :]
        super().data_received(data)
        if self._head_size is not None:
            self._head_size += len(data)
            if self._head_size > MAX_HEAD:
                self._refuse(431, "The headers are too long. Long options go in the body.")

    def on_message_begin(self) -> None:
        self._is_between_requests, self._head_size = False, 0
        self._allow(self._settings.client_timeout)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_size = None
        super().on_headers_complete()
        if self.scope["method"] == "POST" and not self.expect_100_continue:
            self.cycle.transport = cast(asyncio.Transport, _Joining(self.transport))

    def on_body(self, body: bytes) -> None:
        if self.cycle.response_complete:  # refused early, but many clients read the answer only once all is sent
            earned = self._due + len(body) / self._settings.min_client_rate
            self._due = min(earned, time.monotonic() + self._settings.client_timeout)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_between_requests = True
        cast(dict[str, Any], self.scope)[ARRIVED] = True
        if self.cycle.response_complete:
            self._allow(self.timeout_keep_alive)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._allow(self.timeout_keep_alive if self._is_between_requests else self._settings.client_timeout)
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        mend = "Percent-encode the URL and keep it under 64 KB; long options go in the body."
        self._refuse(400, f"The request is not valid HTTP. {mend}")

    def close_if_overdue(self, now: float) -> None:
        transport = self.transport
        if now < self._due or (self.cycle and not self.cycle.response_complete and not transport.is_closing()):
            return
        if transport.get_write_buffer_size():  # closing would wait for the caller to read it
            transport.abort()
        elif self._head_size is not None:
            self._refuse(408, "The headers arrived too slowly. Send the request again.")
        else:
            transport.close()

    def _allow(self, seconds: float) -> None:
        """From now, and on top of the time that the caller needs to read what is unsent."""
        unsent = self.transport.get_write_buffer_size()
        self._due = time.monotonic() + seconds + unsent / self._settings.min_client_rate

    def _refuse(self, status: int, detail: str) -> None:
        if self.transport.is_closing():
            return
        document = problem(status, detail)
        body = orjson.dumps(document)
        head = f"HTTP/1.1 {status} {document['title']}\r\ncontent-type: {PROBLEM}\r\ncontent-length: {len(body)}"
        self.transport.write(head.encode() + b"\r\nconnection: close\r\n\r\n" + body)
        self.transport.close()
