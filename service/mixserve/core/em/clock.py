"""A fit's time limit."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.control import Control
from mixserve.core.errors import InputError
from mixserve.core.model.spec import ModelSpec


class Overdue(InputError):
    """Time ran out in the middle of a pass, or before any model could produce the data."""


class Reached(NamedTuple):
    """Where a run stood after its last whole step."""

    spec: ModelSpec
    theta: Floats
    height: float
    """Its objective on the search's sample. Infinite if it has gone on to all the data."""
    iterations: int
    trace: list[float]


class Clock:
    """Work looks at it between passes. Where one pass is too long for that, an alarm halts the kernels."""

    def __init__(self, control: Control, time_limit: float) -> None:
        self.control, self._time_limit, now = control, time_limit, time.monotonic()
        self._search_end, self._end = now + policy.SEARCH_TIME_SHARE * time_limit, now + time_limit
        self.search_was_cut = False
        self.alarm = np.zeros(1, np.int64)
        """Kernels read it. Once it is set, their results mean nothing, and `check` raises."""
        self.halts = control.cancellation, self.alarm
        self._timer: threading.Timer | None = None
        self._alarm_at, self._has_long_passes = math.inf, False
        self.reached: Reached | None = None
        """Kept only while the alarm is set."""

    def overdue(self) -> Overdue:
        detail = f"time_limit, {self._time_limit:g} s, is too short for a first fit of these data."
        return Overdue(f"{detail} Raise it, or use fewer rows, columns or components.", "/time_limit")

    def check(self) -> None:
        self.control.check()
        if self.alarm[0]:
            raise self.overdue()

    def check_grace(self, ahead: float = 0.0) -> None:
        """For work that has nothing to give back yet, and needs at least so many seconds more."""
        self.check()
        if time.monotonic() + ahead > self._end + policy.GRACE_SECONDS:
            raise self.overdue()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        waited = time.monotonic() - began
        self._search_end, self._end = self._search_end + waited, self._end + waited

    def cuts_search(self) -> bool:
        """Ask only when there is searching left to do."""
        self.check()
        self.search_was_cut = time.monotonic() > self._search_end
        return self.search_was_cut

    def is_out(self, ahead: float = 0.0) -> bool:
        """Or will be, that many seconds from now."""
        self.check()
        return time.monotonic() + ahead > self._end

    @property
    def is_armed(self) -> bool:
        return self._timer is not None

    def _arm(self, moment: float) -> None:
        """Unless it is set for earlier."""
        if moment < self._alarm_at:
            self.disarm()
            self._timer, self._alarm_at = threading.Timer(moment - time.monotonic(), self.alarm.fill, [1]), moment
            self._timer.daemon = True
            self._timer.start()

    def expect(self, pass_cost: float, start_cost: float) -> None:
        """Of a pass over all the data, and of a start. If one is long, keep time to finish, and set the alarm.

        It rings early enough for one more pass to score what has been found by then.
        """
        if (longest := max(pass_cost, start_cost)) < policy.ALARMED_PASS:
            return
        self._has_long_passes |= pass_cost >= policy.LONG_PASS
        if longest >= policy.LONG_PASS:
            kept = min(policy.CLOSING_PASSES * pass_cost * 1e-9, policy.MOST_CLOSING_SHARE * self._time_limit)
            self._search_end = min(self._search_end, self._end - kept)
        most = policy.MOST_SCORING_SHARE * self._time_limit + min(policy.SCORING_SECONDS, self._time_limit / 2)
        self._arm(self._end + policy.ALARM_SECONDS - min(pass_cost * 1e-9, most))

    def use_grace(self) -> None:
        """For long work that has nothing to give back yet. The end of the grace halts it."""
        self.check_grace()
        self._arm(self._end + policy.GRACE_SECONDS)

    def begin_last_pass(self) -> None:
        """A short one is made however late it is, since it saves all the work before it."""
        self.silence()
        self.search_was_cut = True
        if self._has_long_passes:
            self.use_grace()

    def disarm(self) -> None:
        """An alarm that has already gone off stays."""
        timer, self._timer, self._alarm_at = self._timer, None, math.inf
        if timer:
            timer.cancel()
            timer.join()

    def silence(self) -> None:
        """To finish what was found before the alarm."""
        if self._timer or self.alarm[0]:
            self.disarm()
            self.search_was_cut |= bool(self.alarm[0])
            self.alarm[0] = 0

    def was_late(self, error: Exception) -> bool:
        """Whether time caused the error. What a halted kernel leaves may fail in any way."""
        self.control.check()
        return isinstance(error, Overdue) or bool(self.alarm[0])

    @contextmanager
    def running(self) -> Iterator[None]:
        """No result, and no error, of a halted kernel gets past this."""
        try:
            yield
        except Exception:  # an interrupt, though, stays one
            self.check()
            raise
        finally:
            self.disarm()
        self.check()

    def left_for_extras(self) -> float:
        """Seconds for tests and intervals."""
        return max(self._end - time.monotonic(), policy.LEAST_EXTRA_TIME)
