"""The state that the routes of one app share, and its life from warming up to draining."""

import asyncio
import gc
import logging
import threading
import time

from mixserve import core
from mixserve.api.admission import Admission
from mixserve.api.metrics import Metrics
from mixserve.problems import Unavailable
from mixserve.settings import Settings

LOADING_SECONDS = 3
"""Kernels load from their cache within this time, so a request may wait that long. It never waits for the compiler."""

log = logging.getLogger("mixserve")


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.admission = Admission(settings)
        self.metrics = Metrics(self.admission, lambda: self.status == "ready")
        self.in_progress = 0
        """Requests for work, from their first byte to the last of their response."""
        self.is_warm = False
        self.has_failed = False
        self._started_at = time.monotonic()
        self._closing_at: float | None = None

    @property
    def status(self) -> str:
        if self._closing_at is not None:
            return "stopping"
        return "ready" if self.is_warm else "failed" if self.has_failed else "starting"

    def start(self) -> None:
        """Loads the kernels on a thread."""
        self._started_at = time.monotonic()
        threading.Thread(target=self._warm_up, name="mixserve-warm-up", daemon=True).start()

    def _warm_up(self) -> None:
        try:
            core.warm_up()
        except Exception:
            log.critical("The kernels could not be loaded.", exc_info=True, extra={"is_free_of_data": True})
            self.has_failed = True
            return
        gc.set_threshold(10_000)  # a batch makes some 200,000 objects, none of them garbage
        gc.freeze()  # a full collection would otherwise walk every object of the loaded modules, holding the GIL
        self.is_warm = True
        log.info("ready", extra={"fields": {"seconds": round(time.monotonic() - self._started_at, 2)}})

    def stop(self) -> None:
        """Readiness fails from now on, and new work is refused after the drain time."""
        self._closing_at = time.monotonic() + self.settings.drain_time

    @property
    def is_closed(self) -> bool:
        return self._closing_at is not None and time.monotonic() >= self._closing_at

    async def check_open(self) -> None:
        while not self.is_warm and time.monotonic() < self._started_at + LOADING_SECONDS:
            await asyncio.sleep(0.01)
        if self.is_closed:
            raise Unavailable("This server is stopping. Try again.")
        if not self.is_warm:
            raise Unavailable("The server is compiling its kernels. Try again once /health/ready gives 200.", 2)
