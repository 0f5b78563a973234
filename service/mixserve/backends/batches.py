"""Large batches of fits, on processes that live as long as the batch.

Nearly half of a small fit is Python, so threads would mostly take turns. Each process takes a chunk of jobs at a time.
"""

import contextlib
import gc
import os
import pickle
import select
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from mixserve.core import Control, Data, FitOptions, InputError, Workers, fit_jobs, warm_up
from mixserve.core.children import child_python
from mixserve.core.compile.library import cache_file
from mixserve.core.results import Result

Job = tuple[Data, Any, FitOptions]
Outcome = Result | InputError
Helper = subprocess.Popen[bytes]

PROCESS_BYTES = 60_000_000
_JOBS_A_PROCESS = 750
"""A process takes as long to start as this many small fits."""
_SMALLEST_CHUNK, _LARGEST_CHUNK = 10, 500
_POLL_SECONDS = 0.05


class Places:
    """The helpers that all the batches of this process may have between them."""

    def __init__(self) -> None:
        self.most = sys.maxsize
        self.taken = 0
        self._lock = threading.Lock()

    @property
    def free(self) -> int:
        return max(self.most - self.taken, 0)

    @contextlib.contextmanager
    def taking(self, wanted: int) -> Iterator[int]:
        with self._lock:
            count = min(wanted, self.free)
            self.taken += count
        try:
            yield count
        finally:
            with self._lock:
                self.taken -= count


places = Places()


def helper_count(jobs: int, threads: int) -> int:
    """How many processes would pay, beside this one. None do if they would first have to compile."""
    wanted = min(min(threads, jobs // _JOBS_A_PROCESS) - 1, places.free)
    return wanted if wanted > 0 and os.name == "posix" and os.path.exists(cache_file()) else 0


@contextlib.contextmanager
def started_helpers(count: int) -> Iterator[list[Helper]]:
    """They load while the caller prepares the jobs. Fewer start if other batches or the system allow no more."""
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    helpers: list[Helper] = []
    with places.taking(count) as allowed:
        try:
            with contextlib.suppress(OSError):
                for _ in range(allowed):
                    # In a session of its own, it is spared the Ctrl-C that asks the server to finish its work.
                    command = child_python(__name__, str(os.getpid()))
                    helpers.append(subprocess.Popen(**command, start_new_session=True, **pipes))
            yield helpers
        finally:
            for helper in helpers:
                with contextlib.suppress(OSError), helper:  # closing flushes, into a pipe that may have broken
                    helper.kill()


def _chunks(jobs: int, lanes: int) -> Iterator[tuple[int, int]]:
    """Large at first, to make few calls; then ever smaller, so that all lanes end together."""
    first = 0
    while first < jobs:
        size = min(max((jobs - first) // (4 * lanes), _SMALLEST_CHUNK), _LARGEST_CHUNK)
        yield first, (first := first + size)


def _receive(helper: Helper, control: Control) -> bytes:
    """The outcomes of the chunk that it has, still pickled. Before its first chunk, none."""
    assert helper.stdout is not None
    while not select.select([helper.stdout], [], [], _POLL_SECONDS)[0]:
        control.check()
    packed: bytes = pickle.load(helper.stdout)
    return packed


def _feed(
    helper: Helper, jobs: Sequence[Job], waiting: Iterator[tuple[int, int]], control: Control
) -> Iterator[tuple[int, list[Outcome]]]:
    """Each chunk is packed while the helper works on the one before, and sent before that one is unpacked."""
    assert helper.stdin is not None
    _receive(helper, control)  # it is ready
    sent = None
    for first, last in waiting:
        chunk = pickle.dumps(jobs[first:last], pickle.HIGHEST_PROTOCOL)
        packed = b"" if sent is None else _receive(helper, control)
        helper.stdin.write(chunk)
        helper.stdin.flush()
        if sent is not None:
            yield sent, pickle.loads(packed)
        sent = first
    if sent is not None:
        yield sent, pickle.loads(_receive(helper, control))


def fit_batch(jobs: Sequence[Job], helpers: Sequence[Helper], control: Control) -> list[Outcome]:
    """The results of `core.fit_jobs`. What a helper leaves undone, for whatever reason, is done here."""
    if not helpers:
        return fit_jobs(jobs, control)
    chunks, serial = list(_chunks(len(jobs), 1 + len(helpers))), control.on(Workers(1))
    waiting, done = iter(chunks), dict[int, list[Outcome]]()

    def work(helper: Helper | None) -> None:
        if helper is None:
            done.update((first, fit_jobs(jobs[first:last], serial)) for first, last in waiting)
        else:
            with contextlib.suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):
                done.update(_feed(helper, jobs, waiting, control))

    control.workers.map(work, [None, *helpers])
    return [outcome for first, last in chunks for outcome in done.get(first) or fit_jobs(jobs[first:last], serial)]


def _end_with(parent: int) -> None:
    """A closed pipe is noticed only between chunks, and one chunk can take hours."""
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


def _serve_chunks(parent: int) -> None:
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    warm_up(all_families=False)
    gc.freeze()
    gc.set_threshold(20_000)  # a chunk's results are many objects, and no garbage
    serial, outcomes = Control(Workers(1)), list[Outcome]()
    while True:  # until the parent ends it, or ends
        pickle.dump(pickle.dumps(outcomes), sys.stdout.buffer)
        sys.stdout.buffer.flush()
        outcomes = fit_jobs(pickle.load(sys.stdin.buffer), serial)


if __name__ == "__main__":
    _serve_chunks(int(sys.argv[1]))
