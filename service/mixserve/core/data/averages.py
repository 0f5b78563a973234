"""Averages of exact values on a line, which are all that some families' likelihoods depend on."""

from functools import partial

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.data.partitions import Partition
from mixserve.core.data.shards import Shard
from mixserve.core.data.source import Source
from mixserve.core.data.survey import sum_logs

WIDEST_LOG = 100.0
"""A value with a larger log, beside the mean's, could overflow."""
_TASK_VALUES = 1 << 18
"""Worth handing to a thread."""


def _sum_logs(origin: float, mean: float, values: Shard) -> Floats:
    sum_logs(values.view, origin, 1 / (mean - origin), sums := np.empty(2))
    return sums


def _sum_part(origin: float, mean: float, part: Partition) -> Floats:
    return _sum_logs(origin, mean, part.observed)


class Averages:
    def __init__(self, source: Source) -> None:
        self._source, summary = source, source.summary
        self.mean: float = summary.mean.item()
        self.variance: float = summary.covariance.item()

    def of_logs(self, origin: float = 0.0) -> list[float]:
        """The mean and the mean square of log((x − origin)/(mean − origin))."""
        source = self._source
        if source.inline:
            whole = source.inline.observed
            pieces = [whole.part(first, first + _TASK_VALUES) for first in range(0, whole.size, _TASK_VALUES)]
            sums = source.control.workers.map(partial(_sum_logs, origin, self.mean), pieces)
        else:
            sums = source.map_parts(partial(_sum_part, origin, self.mean))
        return list((sum(sums[1:], sums[0]) / source.summary.n).tolist())
