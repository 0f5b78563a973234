"""A line on the terminal that shows that long work is going on."""

import itertools
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Self

_QUIET_SECONDS = 0.7


class Progress:
    def __init__(self, activity: str) -> None:
        self.activity = activity
        self._bytes = 0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()

    def counted(self, parts: Iterable[bytes]) -> Iterator[bytes]:
        for part in parts:
            self._bytes += len(part)
            yield part

    def _show(self) -> None:
        started = time.monotonic()
        if self._done.wait(_QUIET_SECONDS):
            return
        for mark in itertools.cycle("|/-\\"):
            size = f", {self._bytes / 1e6:,.0f} MB" if self._bytes > 1e6 else ""
            seconds = time.monotonic() - started
            print(f"\r{mark} {self.activity}: {seconds:.0f} s{size}\033[K", end="", file=sys.stderr, flush=True)
            if self._done.wait(0.15):
                break
        print("\r\033[K", end="", file=sys.stderr, flush=True)
