"""The process: uvicorn around the app, and an orderly stop."""

import asyncio
import logging
import os
import re
import socket
import sys
from contextlib import suppress
from types import FrameType

import orjson
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mixserve.api.answers import PROBLEM
from mixserve.api.app import create_app
from mixserve.api.logs import configure_logs, flush_logs
from mixserve.api.service import Service
from mixserve.problems import problem
from mixserve.settings import Settings, refuse_misspellings

_HTTP_2_OFFER = re.compile(rb"\r\nupgrade: *h2c(?=\r\n)", re.IGNORECASE)

log = logging.getLogger("mixserve")


class _Protocol(HttpToolsProtocol):
    _is_between_requests = True

    def data_received(self, data: bytes) -> None:
        # Java's client and curl --http2 offer an upgrade, and the parser then drops the body.
        if self._is_between_requests and (offer := _HTTP_2_OFFER.search(data, 0, data.find(b"\r\n\r\n") + 2)):
            data = data[: offer.start()] + data[offer.end() :]
        super().data_received(data)

    def on_message_begin(self) -> None:
        self._is_between_requests = False
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._is_between_requests = True
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        mend = "Percent-encode the URL and keep it under 64 KB; long options go in the body."
        body = orjson.dumps(problem(400, f"The request is not valid HTTP. {mend}"))
        head = (
            f"HTTP/1.1 400 Bad Request\r\ncontent-type: {PROBLEM}\r\ncontent-length: {len(body)}\r\nconnection: close"
        )
        self.transport.write(head.encode() + b"\r\n\r\n" + body)
        self.transport.close()


class _Server(uvicorn.Server):
    """On a signal it goes on listening, so that probes see it stopping, until the work in hand is done."""

    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self._service.status == "stopping":
            with suppress(RuntimeError):  # the signal may have interrupted a write to the log
                flush_logs()
            os._exit(128 + sig)
        self._service.stop()
        asyncio.get_running_loop().call_soon_threadsafe(log.info, "stopping")

    async def on_tick(self, counter: int) -> bool:
        flush_logs()
        service = self._service
        return await super().on_tick(counter) or service.has_failed or (service.is_closed and not service.in_progress)


def copies_of(listener: socket.socket) -> list[socket.socket]:
    """uvloop takes one new connection from each socket in a turn of the loop, and under a flood the turns are long.

    With one socket, a probe would wait a turn for every caller ahead of it.
    """
    return [listener, *(listener.dup() for _ in range(31))]


def serve(host: str = "127.0.0.1", port: int = 8000, settings: Settings | None = None) -> None:
    """Serves until SIGTERM or SIGINT. A second signal ends the process at once."""
    if settings is None:
        refuse_misspellings()
        settings = Settings.from_environment()
    configure_logs(settings.log_level)
    # The event loop needs the GIL several times for one probe, and each busy thread keeps it this long.
    sys.setswitchinterval(0.001)
    # PyArrow's own allocator keeps megabytes for each thread that has used it.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    app = create_app(settings)
    service: Service = app.state.service
    config = uvicorn.Config(
        app,
        host,
        port,
        http=_Protocol,
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=int(settings.client_timeout),
    )
    log.info(f"starting at http://{host}:{port}", extra={"fields": {"threads": settings.threads}})
    _Server(config, service).run(copies_of(config.bind_socket()))
    log.info("stopped")  # any line but a request's also writes those that wait
    if not service.is_warm and service.status != "starting":
        os._exit(int(service.has_failed))  # the compiler's thread cannot be stopped, and would crash a normal exit
