import pickle
import threading

import numpy as np
import pytest

from mixserve.backends import batches
from mixserve.core import Cancelled, Control, Data, FitOptions, InputError, Workers, fit_many, warm_up

JOBS = [
    (Data(np.random.default_rng(seed).normal(size=60) + np.arange(60) % 2 * 6), 2, FitOptions()) for seed in range(1500)
]


@pytest.fixture
def helpers():
    warm_up()
    with batches.started_helpers(1) as started:
        yield started


def test_only_many_jobs_get_helpers():
    warm_up()
    assert [batches.helper_count(jobs, 8) for jobs in (1499, 1500, 3000, 100_000)] == [0, 1, 3, 7]


def test_helpers_give_the_same_results_and_refusals(helpers, monkeypatch):
    jobs, here, receive = [*JOBS[:120], (Data(np.ones(5)), 2, FitOptions())], [], batches._receive
    *expected, _ = fit_many(jobs)
    has_refused = threading.Event()

    def watched(helper, control):
        packed = receive(helper, control)
        if any(isinstance(outcome, InputError) for outcome in pickle.loads(packed)):
            has_refused.set()
        return packed

    def slow(chunk, control):
        here.extend(chunk)
        assert has_refused.wait(60)
        return fit_many(chunk, control)

    monkeypatch.setattr(batches, "_receive", watched)
    monkeypatch.setattr(batches, "fit_many", slow)
    *results, refusal = batches.fit_batch(jobs, helpers, Control(Workers(2)))
    assert results == expected and isinstance(refusal, InputError) and refusal.pointer == "/components"
    assert len(here) < len(jobs)


def test_a_helper_that_dies_loses_nothing(helpers, monkeypatch):
    receive = batches._receive

    def then_kill(helper, control):
        found = receive(helper, control)
        helper.kill()
        return found

    monkeypatch.setattr(batches, "_receive", then_kill)
    assert batches.fit_batch(JOBS, helpers, Control(Workers(2))) == fit_many(JOBS) and helpers[0].wait() < 0


def test_cancelling_ends_the_helpers():
    control, endless = Control(Workers(2)), FitOptions(tolerance=0, max_iterations=10**9)
    threading.Timer(1, control.cancel).start()
    with pytest.raises(Cancelled), batches.started_helpers(1) as helpers:
        batches.fit_batch([(data, 2, endless) for data, _, _ in JOBS], helpers, control)
    assert [helper.poll() is not None for helper in helpers] == [True]
