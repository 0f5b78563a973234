"""Worker processes for small requests. A small fit is mostly Python, so threads would take turns at one core.

A worker is only ever a first try. Whatever it does not answer, for any reason, is done on a thread of the server.
So workers can be ended at any moment, and they give way to whatever else needs their memory or their cores.
"""

import asyncio
import logging
import os
import pickle
import socket
import struct
import time
from collections import deque
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, NamedTuple, cast

from mixserve.api.admission import QUICK_SECONDS, SMALL_MEMORY, Admission, Job, give_way
from mixserve.backends import batches
from mixserve.core.children import child_python
from mixserve.core.compile.library import UNITS, cache_file
from mixserve.settings import Settings

NUMBER = struct.Struct("!Q")
"""The length before each reply; and the serial number of an errand that is to stop."""
WORKER_BYTES = 100_000_000 + SMALL_MEMORY
"""A process that has loaded PyArrow and pandas, and the most that its request may take."""
WORKER_BODY = 500_000
"""Past this size, the time goes to compiled code, which threads share well."""
MEMORY_SHARE = 0.5
"""Of the budget, for all the workers."""
IDLE_SECONDS = 10
_CROWD, _CROWD_SECONDS = 10, 0.5
"""More workers start when that many requests in that time find none free. Fewer would not repay the start."""
_GROWTH = 4
"""The most workers for each that is ready, so that a short burst starts only a few."""
_MOST_WAITING = 2
"""The errands that may queue, so that a worker has its next one at once. Any more are better off on threads."""
_GAP = 3
"""Up to so many lone requests in a row still go to a worker. Later ones stay in the server, which is quicker."""
_SPARED = 20
"""The requests that stay on threads after one has outstayed a worker, so that a run of long ones loses little."""
_STOP_SECONDS = 5
"""A worker that takes longer to stop an errand is killed. After a failed start, none is tried for as long."""

log = logging.getLogger("mixserve")


class _Errand(NamedTuple):
    request: tuple[Any, ...]
    reply: asyncio.Future[Any]


class _Worker(asyncio.Protocol):
    """One process, with one errand at a time. It ends when its standard input closes, as it does with the server."""

    def __init__(self, pool: "Pool") -> None:
        self.errand: _Errand | None = None
        self.is_ready = False
        self.since = time.monotonic()
        """When it last took or ended an errand."""
        self._pool, self._received, self._serial = pool, bytearray(), 0
        ours, theirs = socket.socketpair()
        with theirs:
            # In a group of its own, it is spared the Ctrl-C that asks the server to finish its work.
            command = child_python("mixserve.api.worker", str(theirs.fileno()))
            pipes: dict[str, Any] = {"stdin": PIPE, "stdout": DEVNULL, "stderr": DEVNULL}
            self.process = Popen(**command, **pipes, bufsize=0, pass_fds=[theirs.fileno()], process_group=0)
        give_way(self.process.pid)
        self._connecting = pool.loop.create_task(pool.loop.create_connection(lambda: self, sock=ours))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(pickle.dumps(self._pool.settings))

    def take(self, errand: _Errand, threads: int) -> None:
        self.errand, self.since, self._serial = errand, time.monotonic(), self._serial + 1
        self._transport.write(pickle.dumps((self._serial, threads, errand.request), pickle.HIGHEST_PROTOCOL))

    def stop_errand(self) -> None:
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.write(NUMBER.pack(self._serial))

    def data_received(self, data: bytes) -> None:
        self._received += data
        arrived = len(self._received) - NUMBER.size
        if arrived < 0 or arrived < NUMBER.unpack_from(self._received)[0]:
            return
        seconds, reply = pickle.loads(self._received[NUMBER.size :])
        self._received.clear()
        self._pool.cpu_seconds += seconds
        self._pool.answered += reply is not None
        self._settle(reply)
        self.is_ready, self.since = True, time.monotonic()
        self._pool.put_to_work(self)

    def connection_lost(self, error: Exception | None) -> None:
        assert self.process.stdin
        self._pool.note_loss(self)
        self._settle(None)
        self.process.stdin.close()
        if self.process.poll() is None:
            self._pool.loop.run_in_executor(None, self.process.wait)

    def _settle(self, reply: Any) -> None:
        errand, self.errand = self.errand, None
        if errand and not errand.reply.done():
            errand.reply.set_result(reply)


class Pool:
    """It lives on the event loop, and has no workers until it is opened and requests crowd in."""

    def __init__(self, settings: Settings, admission: Admission) -> None:
        self.settings = settings
        self.workers: list[_Worker] = []
        self.answered = 0
        self.cpu_seconds = 0.0
        self._admission = admission
        self._is_open = False
        self._idle: list[_Worker] = []
        """The last to finish is taken first, so that any surplus stays idle and is ended."""
        self._waiting: deque[_Errand] = deque()
        self._crowd, self._crowd_until = 0, 0.0
        self._spared, self._lone = 0, _GAP

    def open(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._is_open = os.name == "posix" and self.settings.threads > 1

    def close(self) -> None:
        self._is_open = False
        for worker in self.workers[::-1]:
            self._end(worker)
            worker.process.wait()

    async def ask(self, request: tuple[Any, ...], job: Job) -> Any:
        """A worker's reply, or None if a thread is to do the work. `TimeoutError` if it is not quick."""
        if self._admission.quick.running > 1:
            self._lone = 0
        else:
            self._lone += 1
            if self._lone > _GAP or not self._idle:
                return None
        if self._spared:
            self._spared -= 1
            return None
        if not self._idle:
            self._note_crowd()
            if len(self._waiting) >= _MOST_WAITING or not any(worker.is_ready for worker in self.workers):
                return None
        errand = _Errand(request, self.loop.create_future())
        self._waiting.append(errand)
        if self._idle:
            self.put_to_work(self._idle.pop())
        job.on_abandon = lambda: self._withdraw(errand)
        try:
            return await errand.reply
        finally:
            job.on_abandon = None

    def put_to_work(self, worker: _Worker) -> None:
        if worker not in self.workers:
            return
        if self._waiting:
            at_work = self._admission.quick.running + self._admission.long.running
            worker.take(self._waiting.popleft(), max(self.settings.threads // max(at_work, 1), 1))
        else:
            self._idle.append(worker)

    def note_loss(self, worker: _Worker) -> None:
        if worker in self.workers:
            log.warning("a worker process was lost" if worker.is_ready else "a worker process did not start")
            self._end(worker)
            if not worker.is_ready:
                self._pause_starts()

    def _withdraw(self, errand: _Errand, error: Exception | None = None) -> None:
        if errand.reply.done():
            return
        errand.reply.set_exception(error) if error else errand.reply.set_result(None)
        self._waiting = deque(other for other in self._waiting if other is not errand)
        for worker in self.workers:
            if worker.errand is errand:
                worker.stop_errand()

    def _room(self) -> int:
        """The most workers for now. With the helpers of batches, there is at most one process for each thread."""
        memory = self._admission.memory
        spare_bytes = min(MEMORY_SHARE * memory.budget, memory.budget - memory.reserved)
        return max(min(self.settings.threads - batches.places.taken, int(spare_bytes // WORKER_BYTES)), 0)

    def _note_crowd(self) -> None:
        if (now := time.monotonic()) > self._crowd_until:
            self._crowd, self._crowd_until = 0, now + _CROWD_SECONDS
        self._crowd += 1
        # A worker that found no kernels in the cache would compile its own.
        if self._crowd == _CROWD and self._is_open and all(os.path.exists(cache_file(unit)) for unit in UNITS):
            ready = sum(worker.is_ready for worker in self.workers)
            wanted = min(self._admission.quick.running, self._room(), max(_GROWTH * ready, 2))
            try:
                while len(self.workers) < wanted:
                    self.workers.append(_Worker(self))
            except OSError:
                log.warning("a worker process did not start", exc_info=True)
                self._pause_starts()

    def _pause_starts(self) -> None:
        self._crowd, self._crowd_until = _CROWD, time.monotonic() + _STOP_SECONDS

    def tend(self) -> None:
        """Call it about ten times a second."""
        now = time.monotonic()
        for worker in self.workers[::-1]:
            if worker.errand and now > worker.since + min(QUICK_SECONDS, self.settings.max_run_time):
                if not worker.errand.reply.done():
                    self._spared = _SPARED
                    self._withdraw(worker.errand, TimeoutError())
                elif now > worker.since + _STOP_SECONDS:
                    self.note_loss(worker)
        while self._idle and now > self._idle[0].since + IDLE_SECONDS:
            self._end(self._idle[0])
        while len(self.workers) > self._room():
            self._end(self._idle[0] if self._idle else self.workers[-1])

    def _end(self, worker: _Worker) -> None:
        worker.process.kill()
        self.workers.remove(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        while self._waiting:
            self._withdraw(self._waiting[0])
