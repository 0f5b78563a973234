"""A single component with a single optimum needs no search: one run, from the data's own moments."""

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.components.elliptical import stored_entries
from mixserve.core.model.spec import ModelSpec
from mixserve.core.search.finishing import run
from mixserve.core.search.fit import Fit
from mixserve.core.search.points import Points
from mixserve.core.search.start import Start
from mixserve.core.search.task import FitTask

_NO_POINTS = Points()


def _is_lone(task: FitTask) -> bool:
    """Censoring and truncation can give any family several optima, or put the moments outside its range."""
    entry, summary = task.asked[0], task.summary
    if (
        len(task.entries) > 1
        or entry.is_choice
        or entry.counts[0] > 1
        or entry.started
        or entry.family.has_local_optima
        or entry.family.needs_profile
    ):
        return False
    is_plain = not (summary.has_intervals or summary.is_truncated or summary.design)
    return is_plain and task.covariance_type != "auto" and task.options.search == "global"


def _start(task: FitTask, spec: ModelSpec) -> Floats:
    theta, summary = spec.given.copy(), task.summary
    moments = np.concatenate([summary.mean, summary.scale[stored_entries(spec.dimensions, spec.sizes.is_dense)]])
    start = Start.allocate(spec.sizes, mixture=spec.mixture, points=_NO_POINTS, theta=theta)
    start.put(0, moments, 1.0)
    start.finish()
    return theta


def fit_lone(task: FitTask) -> Fit | None:
    """None leaves it to the search, which can also give back a fit that long passes have left unfinished."""
    if not _is_lone(task):
        return None
    spec = task.spec(task.entries, task.covariance_type)  # type: ignore[arg-type]
    if not (task.source.inline and spec.pass_cost(task.source.inline_shards) < policy.ALARMED_PASS):
        return None
    return run(task, spec, _start(task, spec), rehearse=True)
