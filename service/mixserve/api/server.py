"""The process: uvicorn around the app, and an orderly stop."""

import asyncio
import logging
import os
import socket
import sys
import time
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any, cast

import uvicorn

from mixserve.api.app import create_app
from mixserve.api.connections import Connection
from mixserve.api.logs import configure_logs, flush_logs
from mixserve.api.service import Service
from mixserve.backends import batches
from mixserve.settings import Settings, refuse_misspellings

log = logging.getLogger("mixserve")


class _Server(uvicorn.Server):
    """On a signal it goes on listening, so that probes see it stopping, until the work in hand is done."""

    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.pool.open()
        try:
            await super().serve(copies_of(self.config.bind_socket(), asyncio.get_running_loop()))
        finally:
            self._service.pool.close()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self._service.status == "stopping":
            with suppress(RuntimeError):  # the signal may have interrupted a write to the log
                flush_logs()
            os._exit(128 + sig)
        self._service.stop()
        asyncio.get_running_loop().call_soon_threadsafe(log.info, "stopping")

    async def on_tick(self, counter: int) -> bool:
        flush_logs()
        service, now = self._service, time.monotonic()
        service.pool.tend()
        is_retiring = service.status == "stopping" and not self.server_state.lame_duck
        self.server_state.lame_duck |= is_retiring  # a new connection then serves one request
        for connection in cast(list[Connection], list(self.server_state.connections)):
            if is_retiring:  # its next response closes it, so that the caller turns to another replica
                connection.retire(within=0)
            connection.close_if_overdue(now)
        return await super().on_tick(counter) or service.has_failed or (service.is_closed and not service.in_progress)


def copies_of(listener: socket.socket, loop: asyncio.AbstractEventLoop) -> list[socket.socket]:
    """uvloop takes one new connection from each socket in a turn of the loop, and under a flood the turns are long.

    With one socket, a probe would wait a turn for every caller ahead of it. Python's own loops need no copies,
    and on Windows cannot take them.
    """
    if not type(loop).__module__.startswith("uvloop"):
        return [listener]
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
    batches.places.most = settings.threads - 1
    app = create_app(settings)
    service: Service = app.state.service
    config = uvicorn.Config(
        app,
        host,
        port,
        http=cast(Any, partial(Connection, settings)),
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=int(settings.client_timeout),
    )
    log.info(f"starting at http://{host}:{port}", extra={"fields": {"threads": settings.threads}})
    _Server(config, service).run()
    log.info("stopped")  # any line but a request's also writes those that wait
    is_compiling = service.status == "stopping" and service.warming and service.warming.is_alive()
    if is_compiling or service.has_failed:
        os._exit(int(service.has_failed))  # the compiler cannot be stopped, and would delay or crash a normal exit
