"""A fit's clock that runs on the calling thread's CPU time, which a busy machine does not stretch."""

import threading
import time
from functools import partial
from types import SimpleNamespace

from mixserve.core.em import clock, runner


class CpuTimer(threading.Timer):
    """Make it on the thread whose time it counts."""

    def __init__(self, interval, function, args=None):
        super().__init__(interval, function, args)
        self._now = partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
        self._due = self._now() + interval

    def run(self):
        while not self.finished.wait(0.005):
            if self._now() >= self._due:
                self.function(*self.args)
                return


def install(set_attribute):
    for module in (clock, runner):
        set_attribute(module, "time", SimpleNamespace(monotonic=time.thread_time))
    set_attribute(clock, "threading", SimpleNamespace(Timer=CpuTimer))
