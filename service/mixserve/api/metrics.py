"""Prometheus metrics. Each app has a registry of its own."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from mixserve.api.admission import Admission
from mixserve.api.pool import WORKER_BYTES, Pool

Fits = list[tuple[str, int]]
"""The status and the iterations of each."""

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_ITERATIONS = (0, 3, 10, 30, 100, 300, 1000, 3000, 10_000)


class _WorkerTotals(Collector):
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def collect(self) -> Iterator[CounterMetricFamily]:
        yield CounterMetricFamily("mixserve_worker_answers", "Requests that workers answered.", self._pool.answered)
        yield CounterMetricFamily("mixserve_worker_cpu_seconds", "CPU time of workers.", self._pool.cpu_seconds)


class Metrics:
    def __init__(self, admission: Admission, pool: Pool, is_ready: Callable[[], bool]) -> None:
        self.registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "mixserve", "registry": self.registry}
        ProcessCollector(registry=self.registry)
        requests = Counter("requests", "Requests answered.", ["route", "status"], **own)
        seconds = Histogram("request_seconds", "Time to the last byte.", ["route"], buckets=_SECONDS, **own)
        fits = Counter("fits", "Fits returned.", ["status"], **own)
        # Finding a series by its labels takes longer than counting.
        self._requests, self._seconds, self._fits = cache(requests.labels), cache(seconds.labels), cache(fits.labels)
        self._iterations = Histogram("fit_iterations", "EM steps of the run that won.", buckets=_ITERATIONS, **own)
        Gauge("ready", "1 while the server is ready.", **own).set_function(is_ready)
        memory = admission.memory
        Gauge("memory_reserved_bytes", "Memory promised to requests.", **own).set_function(lambda: memory.reserved)
        Gauge("memory_budget_bytes", "Memory that may be promised.", **own).set(memory.budget)
        Gauge("workers", "Worker processes for small requests.", **own).set_function(lambda: len(pool.workers))
        held = Gauge("memory_workers_bytes", "Memory promised to worker processes.", **own)
        held.set_function(lambda: WORKER_BYTES * len(pool.workers))
        self.registry.register(_WorkerTotals(pool))
        waiting = Gauge("queue_waiting", "Requests waiting for a place.", ["lane"], **own)
        running = Gauge("queue_running", "Requests at work.", ["lane"], **own)
        waiting.labels("quick").set_function(lambda: admission.quick.waiting)
        waiting.labels("long").set_function(lambda: admission.long.waiting)
        running.labels("quick").set_function(lambda: admission.quick.running)
        running.labels("long").set_function(lambda: admission.long.running)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests(route, status).inc()
        self._seconds(route).observe(seconds)

    def count_fits(self, fits: Fits) -> None:
        for status, iterations in fits:
            self._fits(status).inc()
            self._iterations.observe(iterations)
