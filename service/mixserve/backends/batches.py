"""Large batches of small fits, on processes that live as long as the batch.

Half of a small fit is Python, so threads would only take turns. Each process takes a chunk of jobs at a time.
"""

import contextlib
import operator
import os
import pickle
import select
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from mixserve.core import Control, Data, FitOptions, InputError, Workers, fit_many
from mixserve.core.children import child_python
from mixserve.core.jit.library import cache_file
from mixserve.core.results import FitResult

Job = tuple[Data, Any, FitOptions]
Outcome = FitResult | InputError

PROCESS_BYTES = 60_000_000
_JOBS_A_PROCESS = 500
"""A process takes as long to start as this many small fits."""
_CHUNK = 50
_SMALL_JOB = 10_000
_POLL_SECONDS = 0.1


def helper_count(jobs: Sequence[Job], threads: int) -> int:
    """How many processes would pay, beside this one. None do if they would first have to compile."""
    wanted = min(threads, len(jobs) // _JOBS_A_PROCESS) - 1
    if wanted < 1 or os.name != "posix" or not cache_file().exists():
        return 0
    return wanted if all(data.values is None or data.values.size <= _SMALL_JOB for data, _, _ in jobs) else 0


@contextlib.contextmanager
def _helper() -> Iterator[subprocess.Popen[bytes]]:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    # In a session of its own, it is spared the Ctrl-C that asks the server to finish its work.
    with subprocess.Popen(**child_python(__name__), start_new_session=True, **pipes) as child:
        try:
            yield child
        finally:
            child.kill()


def _receive(child: subprocess.Popen[bytes], control: Control) -> Any:
    assert child.stdout is not None
    while not select.select([child.stdout], [], [], _POLL_SECONDS)[0]:
        control.check()
    return pickle.load(child.stdout)


def fit_batch(jobs: Sequence[Job], helpers: int, control: Control) -> list[Outcome]:
    """The results of `core.fit_many`. What a helper leaves undone, for whatever reason, is done here."""
    if not helpers:
        return fit_many(jobs, control)
    firsts, serial = range(0, len(jobs), _CHUNK), control.on(Workers(1))
    waiting, done = iter(firsts), dict[int, list[Outcome]]()

    def work(lane: int) -> None:
        if lane == 0:
            done.update((first, fit_many(jobs[first : first + _CHUNK], serial)) for first in waiting)
        elif operator.length_hint(waiting):
            with contextlib.suppress(OSError, EOFError, ValueError, pickle.UnpicklingError), _helper() as child:
                assert child.stdin is not None
                _receive(child, control)  # it is ready
                for first in waiting:
                    pickle.dump(jobs[first : first + _CHUNK], child.stdin)
                    child.stdin.flush()
                    done[first] = _receive(child, control)

    control.workers.map(work, range(1 + helpers))
    return [
        outcome for first in firsts for outcome in done.get(first) or fit_many(jobs[first : first + _CHUNK], serial)
    ]


def _serve_chunks() -> None:
    serial, outcomes = Control(Workers(1)), list[Outcome]()
    while True:  # until the parent ends it, or its pipe closes
        pickle.dump(outcomes, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        outcomes = fit_many(pickle.load(sys.stdin.buffer), serial)


if __name__ == "__main__":
    _serve_chunks()
