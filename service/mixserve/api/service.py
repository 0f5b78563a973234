"""The state that the routes of one app share, and its life from warming up to draining."""

import asyncio
import gc
import logging
import threading
import time

from mixserve.api.admission import Admission
from mixserve.api.metrics import Metrics
from mixserve.api.pool import Pool
from mixserve.backends.kernel_cache import load_kernels
from mixserve.problems import Unavailable
from mixserve.settings import Settings

STOPPING_PATIENCE = 2
"""The seconds that an upload may fall behind once the server takes no new work."""

log = logging.getLogger("mixserve")


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.admission = Admission(settings)
        self.pool = Pool(settings, self.admission)
        self.metrics = Metrics(self.admission, self.pool, lambda: self.status == "ready")
        self.in_progress = 0
        """Requests for work, from their first byte to the last of their response."""
        self.is_warm = False
        self.has_failed = False
        self.warming: threading.Thread | None = None
        """It goes on after the service is ready, for the families that the default request does not need."""
        self._started_at = time.monotonic()
        self._closing_at: float | None = None
        self._waiting_for_kernels = 0

    @property
    def status(self) -> str:
        if self._closing_at is not None:
            return "stopping"
        return "ready" if self.is_warm else "failed" if self.has_failed else "starting"

    def start(self) -> None:
        """Loads the kernels on a thread."""
        self._started_at = time.monotonic()
        self.warming = threading.Thread(target=self._warm_up, name="mixserve-warm-up", daemon=True)
        self.warming.start()
        if self.settings.dask_scheduler:
            threading.Thread(target=self._warm_cluster, name="mixserve-warm-cluster", daemon=True).start()

    def _warm_cluster(self) -> None:
        from mixserve.backends.datasets import warm_cluster  # it loads PyArrow

        warm_cluster(self.settings)

    def _warm_up(self) -> None:
        try:
            load_kernels(all_families=False)
        except Exception:
            log.critical("The kernels could not be loaded.", exc_info=True, extra={"is_free_of_data": True})
            self.has_failed = True
            return
        gc.set_threshold(10_000)  # a batch makes some 200,000 objects, none of them garbage
        gc.freeze()  # a full collection would otherwise walk every object of the loaded modules, holding the GIL
        self.is_warm = True
        log.info("ready", extra={"fields": {"seconds": round(time.monotonic() - self._started_at, 2)}})
        load_kernels()  # a request for another family waits for this

    def stop(self) -> None:
        """Readiness fails from now on, and new work is refused after the drain time."""
        self._closing_at = time.monotonic() + self.settings.drain_time

    @property
    def is_closed(self) -> bool:
        return self._closing_at is not None and time.monotonic() >= self._closing_at

    @property
    def patience(self) -> float:
        """The seconds that an upload may fall behind. A stop leaves even a steady one only `client_timeout` to end."""
        if self._closing_at is None or not self.is_closed:
            return self.settings.client_timeout
        return min(STOPPING_PATIENCE, self._closing_at + self.settings.client_timeout - time.monotonic())

    async def check_open(self) -> None:
        if not self.is_warm and self._waiting_for_kernels < self.settings.max_quick_queue:
            await self._wait_for_kernels()
        if self.is_closed:
            raise Unavailable("This server is stopping. Try again.")
        if not self.is_warm:
            raise Unavailable("The server is compiling its kernels. Try again once /health/ready gives 200.", 2)

    async def _wait_for_kernels(self) -> None:
        until = time.monotonic() + self.settings.queue_timeout
        self._waiting_for_kernels += 1
        try:
            while not (self.is_warm or self.has_failed or self.is_closed) and time.monotonic() < until:
                await asyncio.sleep(0.02)
        finally:
            self._waiting_for_kernels -= 1
