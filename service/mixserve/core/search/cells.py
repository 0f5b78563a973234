"""Values on a few levels, such as ratings, or inches turned into whole centimetres.

Their density rewards a component for being narrower than the gaps. The probabilities of their *cells*, which reach
half-way to the next levels, do not. So these say how many components the data can support.
"""

from dataclasses import replace

import numpy as np

from mixserve.core import policy
from mixserve.core.data import Data
from mixserve.core.data.block import POINTS
from mixserve.core.search.clusters import Clusters
from mixserve.core.search.fit import Fit
from mixserve.core.search.inner import InnerTask
from mixserve.core.search.task import FitTask


def _may_follow_levels(task: FitTask, fit: Fit) -> bool:
    summary, sample = task.summary, task.search_data.sample
    if not (task.is_robust and sample.is_whole and (levels := sample.shards[0]).is_line and levels.kind == POINTS):
        return False
    if task.options.resolution is not None or summary.has_intervals or summary.is_truncated or summary.labels:
        return False
    is_crowded = 1 < len(levels) <= levels.total_weight() / policy.HEAP_RATIO
    has_spare = fit.spec.asked_count > max(sum(entry.counts[0] for entry in task.asked), 1)
    return is_crowded and has_spare and not any(entry.family.discrete for entry in task.asked)


def on_cells(task: FitTask, fit: Fit) -> FitTask | None:
    """The same choice, if a component of the fit is narrow enough to follow the levels."""
    if not _may_follow_levels(task, fit):
        return None
    levels = task.search_data.sample.shards[0]
    if (body := task.dirt.body) and task.dirt.has_outliers:
        levels = levels.take(~body.is_stray(levels.columns))
    gaps = np.diff(values := levels.columns[0])
    if not len(gaps) or Clusters.of(fit, fit.spec.asked_count).variances.min() > (step := np.median(gaps)) ** 2:
        return None
    reaches = np.r_[step, np.where(gaps > policy.WIDEST_GAP * step, step, gaps), step] / 2
    cells = Data(lower=values - reaches[:-1], upper=values + reaches[1:], sample_weights=levels.weights)
    return InnerTask(task, cells, task.asked, replace(task.options, robust=False))
