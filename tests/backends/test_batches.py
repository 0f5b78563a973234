import contextlib
import threading

import numpy as np
import pytest

from mixserve.backends import batches
from mixserve.core import Cancelled, Control, Data, FitOptions, InputError, Workers, fit_many, warm_up

JOBS = [
    (Data(np.random.default_rng(seed).normal(size=60) + np.arange(60) % 2 * 6), 2, FitOptions()) for seed in range(1500)
]


@pytest.fixture
def children(monkeypatch):
    """The helper processes that were started."""
    warm_up()
    started, helper = [], batches._helper

    @contextlib.contextmanager
    def watched():
        with helper() as child:
            started.append(child)
            yield child

    monkeypatch.setattr(batches, "_helper", watched)
    return started


def test_only_many_small_jobs_get_helpers(children):
    large = (Data(np.zeros(20_000)), 2, FitOptions())
    assert [batches.helper_count(jobs, 8) for jobs in (JOBS, JOBS[:999], [*JOBS, large])] == [2, 0, 0]


def test_helpers_give_the_same_results_and_refusals(children, monkeypatch):
    jobs, here = [*JOBS[:120], (Data(np.ones(5)), 2, FitOptions())], []
    *expected, _ = fit_many(jobs)

    def slow(chunk, control):
        here.extend(chunk)
        while not children or children[0].poll() is None:
            threading.Event().wait(0.02)
        return fit_many(chunk, control)

    monkeypatch.setattr(batches, "fit_many", slow)
    *results, refusal = batches.fit_batch(jobs, 1, Control(Workers(2)))
    assert results == expected and isinstance(refusal, InputError) and refusal.pointer == "/components"
    assert len(here) < len(jobs)


def test_a_helper_that_dies_loses_nothing(children, monkeypatch):
    receive = batches._receive

    def then_kill(child, control):
        found = receive(child, control)
        child.kill()
        return found

    monkeypatch.setattr(batches, "_receive", then_kill)
    assert batches.fit_batch(JOBS, 1, Control(Workers(2))) == fit_many(JOBS) and children


def test_cancelling_ends_the_helpers(children):
    control, endless = Control(Workers(2)), FitOptions(tolerance=0, max_iterations=10**9)
    threading.Timer(1, control.cancel).start()
    with pytest.raises(Cancelled):
        batches.fit_batch([(data, 2, endless) for data, _, _ in JOBS], 1, control)
    assert [child.poll() is not None for child in children] == [True]
