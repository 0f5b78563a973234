"""The queues, with work that the test starts and ends."""

import asyncio
import threading
import time

import pytest

from mixserve.api import admission as module
from mixserve.api.admission import SMALL_BODY, Admission, Lane, Memory
from mixserve.core.errors import Cancelled, InputError
from mixserve.formats.errors import TooLarge
from mixserve.problems import Unavailable
from mixserve.settings import Settings

LARGE_BODY = SMALL_BODY + 1


@pytest.fixture(autouse=True)
def _short_moment(monkeypatch):
    monkeypatch.setattr(module, "QUICK_SECONDS", 0.05)


class Slow:
    """Work that runs until it is released or cancelled."""

    def __init__(self, admission, body_size):
        self.job, self.starts, self.release = admission.new_job(), 0, threading.Event()
        self.task = asyncio.create_task(admission.run(self.work, self.job, body_size))

    def work(self):
        self.starts += 1
        deadline = time.monotonic() + 20
        while not self.release.wait(0.002) and time.monotonic() < deadline:
            self.job.control.check()
        return "done"


async def until(holds):
    async with asyncio.timeout(10):
        while not holds():
            await asyncio.sleep(0.002)


async def finish(*works):
    for work in works:
        work.release.set()
    assert [await work.task for work in works] == ["done"] * len(works)


async def taken(**settings):
    admission = Admission(Settings(threads=2, **settings))
    works = [Slow(admission, LARGE_BODY) for _ in range(2)]
    await until(lambda: all(work.starts for work in works))
    return admission, works


def run(test):
    return lambda: asyncio.run(test())


@run
async def test_small_requests_pass_long_ones_whatever_their_bodies():
    admission, works = await taken()
    disguised = [Slow(admission, 10) for _ in range(6)]
    await until(lambda: admission.long.waiting == 6)
    assert await admission.run(lambda: "quick", admission.new_job(), 10) == "quick"
    await finish(*works, *disguised)
    assert [work.starts for work in disguised] == [2] * 6


@run
async def test_long_work_goes_on_unbroken_if_there_is_room():
    admission = Admission(Settings(threads=2))
    work = Slow(admission, 10)
    await until(lambda: admission.long.running == 1)
    assert admission.quick.running == 0
    await finish(work)
    assert work.starts == 1


@run
async def test_work_that_ends_as_it_is_stopped_keeps_its_result():
    admission, works = await taken()
    job = admission.new_job()

    def end_when_stopped():
        while not job.control.cancelled:
            time.sleep(0.002)
        return "answer"

    assert await admission.run(end_when_stopped, job, 10) == "answer"
    await finish(*works)


@run
async def test_a_full_queue_refuses():
    admission, works = await taken(max_queue=1)
    waiting, refused = Slow(admission, LARGE_BODY), Slow(admission, LARGE_BODY)
    with pytest.raises(Unavailable, match="full"):
        await refused.task
    await finish(*works, waiting)


@run
async def test_a_burst_may_fill_a_queue_but_a_lasting_overload_may_not():
    lane, admission = Lane(1, most_waiting=4, most_behind=2, timeout=10), Admission(Settings())

    async def burst(releases):
        async def take_turn(release):
            async with lane.turn(admission.new_job()):
                await release.wait()

        tasks = [asyncio.create_task(take_turn(release)) for release in releases]
        await until(lambda: lane.waiting == len(releases) - 1)
        return tasks

    for _ in range(2):  # once it has emptied, it takes a whole burst again
        releases = [asyncio.Event() for _ in range(5)]
        tasks = await burst(releases)
        await asyncio.sleep(2 * module.QUICK_SECONDS)
        for release, waiting in zip(releases, (3, 2), strict=False):
            release.set()
            await until(lambda waiting=waiting: lane.waiting == waiting)
            with pytest.raises(Unavailable, match="full"):
                lane.check_room()
        releases[2].set()
        await until(lambda: lane.waiting == 1)
        lane.check_room()
        for release in releases:
            release.set()
        await asyncio.gather(*tasks)


@run
async def test_a_wait_has_an_end():
    admission, works = await taken(queue_timeout=0.02)
    with pytest.raises(Unavailable, match="too long"):
        await Slow(admission, LARGE_BODY).task
    await finish(*works)


@run
async def test_a_hang_up_leaves_the_queue_or_stops_the_work():
    admission, works = await taken()
    waiting = Slow(admission, LARGE_BODY)
    await until(lambda: admission.long.waiting)
    for work in (waiting, *works):
        work.job.abandon()
        with pytest.raises(Cancelled):
            await work.task
    assert (waiting.starts, admission.long.waiting, admission.long.running) == (0, 0, 0)


@run
async def test_work_past_the_run_time_is_stopped():
    admission = Admission(Settings(max_run_time=0.02))
    with pytest.raises(InputError, match="MIXSERVE_MAX_RUN_TIME"):
        await Slow(admission, 10).task
    assert admission.long.running == 0


def test_large_requests_leave_memory_for_small_ones():
    memory = Memory(10**9)
    with pytest.raises(TooLarge, match="MIXSERVE_MEMORY"):
        memory.resize(0, 10**9)
    memory.resize(0, 890_000_000)
    with pytest.raises(Unavailable):
        memory.resize(0, 50_000_000)
    memory.resize(0, 15_000_000)
    memory.resize(890_000_000, 0)
    assert memory.reserved == 15_000_000
