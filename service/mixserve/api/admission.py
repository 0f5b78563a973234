"""Who runs when: a budget of memory, and two bounded queues so that small requests never wait behind long ones.

Nobody knows beforehand how long a fit will take. So a request with a small body starts in the quick lane. If it is
still running after a moment, it moves to the long lane; if that is taken, it is stopped, waits there, and starts
again. Work has no side effects, so only that moment is lost.
"""

import asyncio
import os
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from mixserve.core.control import Control, Workers
from mixserve.core.errors import Cancelled, InputError
from mixserve.limits import check_memory
from mixserve.problems import Unavailable
from mixserve.settings import Settings

Result = TypeVar("Result")

SMALL_BODY = 1_000_000
QUICK_SECONDS = 0.5
QUICK_BACKLOG = 16
"""For each thread, the small requests that may wait in a lasting overload."""
SMALL_MEMORY = 16_000_000
LARGE_SHARE = 0.9
"""Of the budget, for requests that take more than `SMALL_MEMORY`. The rest is kept for small ones."""


class Memory:
    """The bytes promised to requests. Any thread may use it."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.reserved = self.most_reserved = 0
        self._lock = threading.Lock()

    def resize(self, held: int, wanted: int, in_the_end: int = 0) -> None:
        """A claim that will grow is refused as soon as there is no room for what it will be `in_the_end`."""
        whole = max(wanted, in_the_end)
        ceiling = self.budget * (LARGE_SHARE if whole > SMALL_MEMORY else 1)
        check_memory(whole, ceiling)
        with self._lock:
            if whole > held and self.reserved - held + whole > ceiling:
                raise Unavailable("Other requests are using the server's memory. Try again shortly.")
            self.reserved += wanted - held
            self.most_reserved = max(self.most_reserved, self.reserved)


class Job:
    """One request's claim on memory, and the means to stop its work."""

    def __init__(self, memory: Memory, workers: Workers) -> None:
        self.control = Control(workers)
        self.held = 0
        self.abandoned = False
        self.waiting: asyncio.Timeout | None = None
        self.on_abandon: Callable[[], None] | None = None
        self._memory, self._lock, self._foreseen = memory, threading.Lock(), 0

    def hold(self, size: int, in_the_end: int = 0) -> None:
        self._memory.resize(self.held, size, in_the_end)
        self.held = size

    def reserve(self, size: int) -> None:
        """For the work that is about to start."""
        self._foreseen = size
        self.reserve_more(0)

    def reserve_more(self, size: int) -> None:
        """Any of the work's threads may call it."""
        with self._lock:
            self.hold(max(self.held, self._foreseen + size))

    def abandon(self) -> None:
        self.abandoned = True
        self.control.cancel()
        if self.on_abandon:
            self.on_abandon()
        if self.waiting and not self.waiting.expired():
            self.waiting.reschedule(0)


class Lane:
    """A burst may fill the queue to `most_waiting`. Once waits grow long, it holds `most_behind` until it empties."""

    def __init__(self, places: int, most_waiting: int, most_behind: int, timeout: float) -> None:
        self.places = places
        self.running = 0
        self.waiting = 0
        self._most_waiting = most_waiting
        self._most_behind = min(most_behind, most_waiting)
        self._is_behind = False
        self._timeout = timeout
        self._free = asyncio.Semaphore(places)

    def is_taken(self) -> bool:
        return self._free.locked()

    def check_room(self) -> None:
        if self.is_taken() and self.waiting >= (self._most_behind if self._is_behind else self._most_waiting):
            raise Unavailable("The queue is full. Try again shortly.")

    @asynccontextmanager
    async def turn(self, job: Job) -> AsyncIterator[None]:
        await (self._wait(job) if self.is_taken() else self._free.acquire())
        self.running += 1
        try:
            yield
        finally:
            self.running -= 1
            self._free.release()

    async def _wait(self, job: Job) -> None:
        self.check_room()
        self.waiting += 1
        overdue = time.monotonic() + QUICK_SECONDS
        try:
            async with asyncio.timeout(0 if job.abandoned else self._timeout) as job.waiting:
                await self._free.acquire()
        except TimeoutError:
            if job.abandoned:
                raise Cancelled from None
            raise Unavailable("The request waited too long in the queue. Try again shortly.") from None
        finally:
            job.waiting = None
            self.waiting -= 1
            self._is_behind = self.waiting > 0 and (self._is_behind or time.monotonic() > overdue)


def give_way(process: int = 0) -> None:
    """Lets the event loop, which answers probes, take a core from this thread or that process, and what it starts."""
    if sys.platform == "linux":  # elsewhere a priority belongs to the whole process
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, process, os.getpriority(os.PRIO_PROCESS, 0) + 5)
            os.sched_setscheduler(process, os.SCHED_BATCH, os.sched_param(0))  # on waking, it displaces no other


class Admission:
    def __init__(self, settings: Settings) -> None:
        self.memory = Memory(settings.memory)
        self.quick = Lane(
            settings.threads + 2, settings.max_quick_queue, QUICK_BACKLOG * settings.threads, settings.queue_timeout
        )
        self.long = Lane(max(settings.threads, 2), settings.max_queue, settings.max_queue, settings.queue_timeout)
        self._max_run_time = settings.max_run_time
        self._workers = Workers(settings.threads)
        self._threads = ThreadPoolExecutor(self.quick.places + self.long.places, "mixserve-request", give_way)
        self.writers = ThreadPoolExecutor(settings.threads, "mixserve-response", give_way)
        """For the further pieces of large responses, so that a slow reader holds no place in a lane."""

    def new_job(self) -> Job:
        return Job(self.memory, self._workers)

    def first_lane(self, body_size: int) -> Lane:
        return self.quick if body_size <= SMALL_BODY else self.long

    async def run(
        self,
        work: Callable[[], Result],
        job: Job,
        body_size: int,
        on_worker: Callable[[], Awaitable[Result | None]] | None = None,
    ) -> Result:
        """`work` runs on a thread, perhaps twice, and must obey `job.control`.

        In the quick lane `on_worker` is tried first. It raises `TimeoutError` for work that is not quick.
        """
        loop = asyncio.get_running_loop()
        running = None
        if self.first_lane(body_size) is self.quick:
            async with self.quick.turn(job):
                try:
                    if on_worker and not job.abandoned and (result := await on_worker()):
                        return result
                except TimeoutError:
                    pass
                else:
                    running = loop.run_in_executor(self._threads, work)
                    await asyncio.wait([running], timeout=min(QUICK_SECONDS, self._max_run_time))
                    if running.done():
                        return running.result()
                if running and self.long.is_taken():
                    job.control.cancel()
                    with suppress(Cancelled):
                        return await self._finish(running, job)
                    if job.abandoned:
                        raise Cancelled
                    job.control, running = Control(self._workers), None
        async with self.long.turn(job):
            return await self._finish(running or loop.run_in_executor(self._threads, work), job)

    async def _finish(self, running: asyncio.Future[Result], job: Job) -> Result:
        await asyncio.wait([running], timeout=self._max_run_time)
        if running.done():
            return running.result()
        job.control.cancel()
        await asyncio.gather(running, return_exceptions=True)
        raise InputError(
            f"The work was stopped after {self._max_run_time:g} seconds, this server's limit for one request. "
            "Split it, lower time_limit, or have the operator raise MIXSERVE_MAX_RUN_TIME."
        )
