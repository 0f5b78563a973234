"""A worker process of the pool: from the bytes of a small request to those of its response."""

import gc
import os
import pickle
import socket
import sys
import threading
import time
from functools import cache
from typing import Any

from mixserve.api.admission import SMALL_MEMORY, Job, Memory
from mixserve.api.answers import problem_response
from mixserve.api.bodies import Body, Head
from mixserve.api.metrics import Fits
from mixserve.api.pool import NUMBER
from mixserve.api.routes.work import WORK
from mixserve.backends import batches
from mixserve.core import Cancelled, Workers, warm_up
from mixserve.problems import REFUSALS
from mixserve.schemas.data import Dataset
from mixserve.settings import Settings


class _Allowance(Memory):
    """Work that needs more than the worker has is left to the server, which has the budget."""

    def resize(self, held: int, wanted: int, in_the_end: int = 0) -> None:
        if wanted > self.budget:
            raise Cancelled


class _Stops:
    """Hears which errand is to stop, even one that is yet to be read; and ends the process with the server."""

    def __init__(self) -> None:
        self._stopped, self._lock = 0, threading.Lock()
        self._jobs: dict[int, Job] = {}
        threading.Thread(target=self._listen, daemon=True).start()

    def watch(self, serial: int, job: Job) -> None:
        with self._lock:
            self._jobs = {serial: job}
            if serial == self._stopped:
                job.abandon()

    def _listen(self) -> None:
        while message := os.read(sys.stdin.fileno(), NUMBER.size):
            with self._lock:
                (self._stopped,) = NUMBER.unpack(message)
                if job := self._jobs.get(self._stopped):
                    job.abandon()
        os._exit(0)


def _reply(job: Job, settings: Settings, path: str, head: tuple[Any, ...], content: bytearray, media_type: str) -> Any:
    """The status, the headers, the body and the fits. None leaves the request to the server."""
    work, fits = WORK[path], Fits()
    try:
        body = Body(Head(*head), work.takes_tables, settings)
        body.content, body.size = content, len(content)
        request = body.parse(work.request, job)
        if isinstance(getattr(request, "data", None), Dataset):  # the server keeps what is loaded of those
            return None
        answer = work.respond(request, body, media_type, job, settings, fits.extend)
    except Exception as error:
        if isinstance(error, MemoryError) or not isinstance(error, REFUSALS):  # the server logs those
            return None
        refusal = problem_response(error)
        return refusal.status_code, refusal.raw_headers, refusal.body, fits
    return (200, answer.headers, answer.first, fits) if answer.is_whole else None


def _serve(connection: socket.socket) -> None:
    stops, errands = _Stops(), connection.makefile("rb")
    settings: Settings = pickle.load(errands)
    batches.places.most = 0
    warm_up()
    gc.freeze()
    gc.set_threshold(10_000)

    @cache
    def share_of(threads: int) -> tuple[Workers, Settings]:
        return Workers(threads), settings.model_copy(update={"threads": threads})

    allowance, reply, counted = _Allowance(SMALL_MEMORY), None, 0.0
    while True:  # the first reply, to nothing, says that it is ready
        packed = pickle.dumps(((used := time.process_time()) - counted, reply), pickle.HIGHEST_PROTOCOL)
        connection.sendall(NUMBER.pack(len(packed)) + packed)
        serial, threads, request = pickle.load(errands)
        workers, own_settings = share_of(threads)
        stops.watch(serial, job := Job(allowance, workers))
        reply, counted = _reply(job, own_settings, *request), used


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
