"""Where a call runs, and how it is stopped."""

import copy
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np

from mixserve.core.errors import Cancelled

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers:
    """A thread pool in which the caller works too, so a busy pool delays nobody and maps may nest."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(max(threads - 1, 1), thread_name_prefix="mixserve-core")

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The results in the order of the items, whichever thread made them."""
        if self.threads == 1 or len(items) < 2:
            return [task(item) for item in items]
        results: dict[int, Result] = {}
        waiting = iter(range(len(items)))

        def drain() -> None:
            try:
                for index in waiting:
                    results[index] = task(items[index])
            finally:
                for _ in waiting:  # after a failure, leave nothing for the other threads
                    pass

        helpers = [self._pool.submit(drain) for _ in range(min(self.threads, len(items)) - 1)]
        try:
            drain()
        finally:
            failures = [helper.exception() for helper in helpers if not helper.cancel()]
        for failure in filter(None, failures):
            raise failure
        return [results[index] for index in range(len(items))]


@cache
def all_cores() -> Workers:
    return Workers(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


class Control:
    """One per call. After `cancel()`, from any thread, the call raises `Cancelled` within moments."""

    def __init__(self, workers: Workers | None = None) -> None:
        self.workers = workers or all_cores()
        self.reserve_more: Callable[[int], None] = lambda size: None
        """Told all the bytes that the work keeps beyond what could be foreseen. It may refuse by raising."""
        self.cancellation = np.zeros(1, np.int64)
        """Shared with the controls made by `on`, and with kernels, whose results mean nothing once it is set."""

    @property
    def cancelled(self) -> bool:
        return bool(self.cancellation[0])

    def cancel(self) -> None:
        self.cancellation[0] = 1

    def on(self, workers: Workers) -> "Control":
        """For a part of the same call."""
        part = copy.copy(self)
        part.workers = workers
        return part

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled
