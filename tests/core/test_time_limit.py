"""A time limit or a hang-up ends the work, even where one pass or one start takes far longer."""

import itertools
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from mixserve import core
from mixserve.core import policy
from mixserve.core.control import Control, Workers
from mixserve.core.data import Data
from mixserve.core.data.design import Classes, Column, Regression
from mixserve.core.data.partitions import Partition
from mixserve.core.em.clock import Clock, Overdue
from mixserve.core.errors import Cancelled
from mixserve.core.options import FitOptions
from mixserve.core.search.task import FitTask
from tests.core import cpu_clock

pytestmark = pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="It reads a thread's CPU time.")
LIMIT, MOST_LATE = 1, 1.5
"""Seconds of CPU time. The second is the promised one, and room for a slower machine to touch new memory."""


def gappy(n, d):
    rng = np.random.default_rng(0)
    return np.where(rng.random((n, d)) < 0.35, np.nan, rng.normal(size=(n, d)))


def clusters(n, d, count):
    rng = np.random.default_rng(0)
    return 3 * rng.normal(size=(count, d))[rng.integers(count, size=n)] + rng.normal(size=(n, d))


def truncated_intervals(n):
    x = np.random.default_rng(0).gamma(3, 2, n)
    return Data(lower=x, upper=x + 0.5, truncation_lower=x / 2)


def optional_masses(count):
    return [{"family": "point_mass", "value": value, "min_count": 0, "max_count": 1} for value in range(count)]


def table(cells, design):
    return Data(cells, columns=tuple(design.stored), design=design)


def gamma_classes(n, d):
    design = Classes(tuple(Column(f"c{j}", None, "gamma") for j in range(d)))
    return table(np.random.default_rng(0).gamma(3, 2, (n, d)), design)


def counts_on_lines(n, p):
    rng = np.random.default_rng(0)
    y, design = rng.poisson(3, n), Regression("y", tuple(Column(f"c{j}") for j in range(p)))
    return table(np.c_[rng.normal(size=(n, p)), y, y, np.ones(n)], design)


ANSWERED = {
    "only the fullest candidate is possible": lambda: (np.arange(200.0), optional_masses(200), None),
    "many optional entries": lambda: (clusters(300, 1, 2), [{"family": "normal"}, *optional_masses(250)], None),
    "gaps": lambda: (gappy(3000, 256), 2, "full"),
    "a choice with gaps": lambda: (gappy(3000, 256), None, None),
    "truncated intervals": lambda: (truncated_intervals(40_000), [{"family": "gamma", "count": 64}], None),
    "regrouping": lambda: (clusters(100_000, 12, 80), 80, None),
    "a choice on many columns": lambda: (clusters(2000, 250, 4), None, None),
    "classes": lambda: (gamma_classes(50_000, 100), 30, None),
    "regressions": lambda: (counts_on_lines(600_000, 5), [{"family": "negative_binomial", "count": 30}], None),
}
PERHAPS_REFUSED = {
    "a start of many components": lambda: (clusters(40_000, 64, 200), 200, "full"),
    "1,024 columns": lambda: (clusters(1500, 1024, 4), 3, "full"),
    "1,024 columns with gaps": lambda: (gappy(1500, 1024), 2, "full"),
    "1,024 columns with shared axes": lambda: (clusters(1500, 1024, 4), 3, "VVE"),
}


@pytest.fixture(autouse=True)
def _cpu_time(monkeypatch):
    core.warm_up()
    cpu_clock.install(monkeypatch.setattr)
    with threadpool_limits(1):  # as in the server. On a busy machine, the BLAS's threads spin while they wait
        yield


@contextmanager
def ending_in_time():
    began = time.thread_time()
    yield
    assert time.thread_time() - began < LIMIT + MOST_LATE


def fit(data, components, covariance_type, time_limit=LIMIT, control=None):
    options = FitOptions(covariance_type=covariance_type, time_limit=time_limit)
    return core.fit_mixture(data, components, options, control or Control(Workers(1)))


def check_scored(result, data):
    assert sum(own["weight"] for own in result["model"]["components"]) == pytest.approx(1)
    evaluated = core.evaluate(result["model"], data, resolution=result["resolution"], fields=["labels"])
    assert evaluated["log_likelihood"] == pytest.approx(result["log_likelihood"], rel=1e-8)


@pytest.mark.parametrize("name", ANSWERED)
def test_the_best_fit_so_far_comes_back_in_time(name):
    problem = ANSWERED[name]()
    with ending_in_time():
        result = fit(*problem)
    check_scored(result, problem[0])


@pytest.mark.parametrize("name", PERHAPS_REFUSED)
def test_time_limit_holds_without_a_fit(name):
    problem = PERHAPS_REFUSED[name]()
    with ending_in_time(), suppress(Overdue):
        fit(*problem)


def test_a_ranking_gives_its_first_family_in_time():
    data = truncated_intervals(1_500_000)
    with ending_in_time():
        result = core.fit_distribution(data, ["gamma", "student_t"], FitOptions(time_limit=LIMIT), Control(Workers(1)))
    assert result["status"] == "time_limit"
    assert [own["reason"] for own in result["skipped"]] == ["time_limit ran out."]
    check_scored(result, data)


def test_a_study_leaves_random_starts_untried():
    with ending_in_time():
        study = core.study_sensitivity(
            clusters(50_000, 4, 3), 3, FitOptions(time_limit=0.3), None, 2000, Control(Workers(1))
        )
    untried = 2000 - len(study["runs"])
    assert 0 < untried < 2000
    assert f"{untried:,} of the random starts" in study["best"]["warnings"][-1]["message"]


@pytest.mark.parametrize("name", [name for name in PERHAPS_REFUSED if "1,024" in name])
def test_a_hang_up_halts_a_fit(name):
    problem, control = PERHAPS_REFUSED[name](), Control(Workers(1))
    cpu_clock.CpuTimer(LIMIT, control.cancel).start()
    with ending_in_time(), pytest.raises(Cancelled):
        fit(*problem, 100, control)


def test_a_hang_up_halts_an_evaluation():
    data, control = gappy(6000, 400), Control(Workers(1))
    normal = {"family": "normal", "weight": 0.125, "mean": [0] * 400, "covariance": (np.eye(400) + 1).tolist()}
    cpu_clock.CpuTimer(LIMIT, control.cancel).start()
    with ending_in_time(), pytest.raises(Cancelled):
        core.evaluate({"components": [normal] * 8}, data, control=control)


def test_a_halted_choice_gives_its_best_so_far(monkeypatch):
    """The alarm goes off just as the third candidate is made."""
    make, data = FitTask.search, clusters(400, 2, 3)

    def search(task, counts, covariance_type):
        task.clock.alarm[0] = sum(counts) == 3
        return make(task, counts, covariance_type)

    monkeypatch.setattr(FitTask, "search", search)
    result = core.fit_mixture(data, None, FitOptions(covariance_type="full", robust=False))
    assert (result["status"], result["search"]["complete"]) == ("time_limit", False)
    assert [own["counts"] for own in result["candidates"]] == [[1], [2]]
    assert result["log_likelihood"] == pytest.approx(fit(data, 2, "full")["log_likelihood"], abs=0.1)
    check_scored(result, data)


def dirty_line():
    return np.r_[clusters(300, 1, 2).ravel(), [0.0] * 40, 1e6]


ONE_OR_TWO = [{"family": "normal", "min_count": 1, "max_count": 2}]
SMALL = {
    "a dirty line": lambda: (dirty_line(), 2, FitOptions()),
    "a choice of covariances": lambda: (clusters(60, 3, 2).round(), ONE_OR_TWO, FitOptions()),
    "a sample of the rows": lambda: (clusters(12_000, 2, 2), 2, FitOptions(include=["trace"])),
    "a local search": lambda: (gappy(80, 3), 2, FitOptions(search="local", covariance_type="VVE")),
    "classes": lambda: (gamma_classes(100, 3), 2, FitOptions()),
    "regressions": lambda: (counts_on_lines(100, 2), [{"family": "poisson", "count": 2}], FitOptions()),
}


@pytest.mark.parametrize("name", SMALL)
def test_an_alarm_at_any_moment_leaves_a_usable_fit(monkeypatch, name):
    """It rings right after the first look at the clock, then after the second, and so on."""
    (data, components, options), check, looks_left = SMALL[name](), Clock.check, 0

    def look(clock):
        nonlocal looks_left
        check(clock)
        if clock.is_armed and (looks_left := looks_left - 1) == 0:
            clock.alarm[0] = 1

    monkeypatch.setattr(policy, "ALARMED_PASS", 0)
    monkeypatch.setattr(Clock, "check", look)
    statuses = set()
    for looks in itertools.count(1):
        looks_left = looks
        result = core.fit_mixture(data, components, options, Control(Workers(1)))
        check_scored(result, data)
        statuses.add(result["status"])
        if looks_left > 0:
            break
    assert "time_limit" in statuses and result["status"] != "time_limit"


def test_a_late_fit_of_a_data_set_makes_one_more_pass():
    """Passes are slow, so time has run out when the sample has been drawn. One may be under way as the alarm rings."""
    x, passes = clusters(200_000, 1, 3).ravel(), []
    parts = [Partition(Data(own), index, "part") for index, own in enumerate(np.split(x, 2))]

    class Slow:
        def map(self, task):
            passes.append(repr(task))
            until = time.thread_time() + 0.3
            while time.thread_time() < until:
                pass
            return [task(part) for part in parts]

    result = core.fit_mixture(Slow(), None, FitOptions(time_limit=0.01), Control(Workers(1)))
    assert result["status"] == "time_limit"
    assert sum("_on_shards" in task for task in passes) <= 2
    check_scored(result, x)
