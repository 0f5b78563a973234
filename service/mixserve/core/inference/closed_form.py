"""Fits of one component that follow from a few averages, with no run of EM."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.compile.linear import triangle_size
from mixserve.core.components.family import Family
from mixserve.core.control import Control, all_cores
from mixserve.core.data.averages import Averages
from mixserve.core.data.intake import LARGEST_VALUE, as_data, as_floats
from mixserve.core.data.partitions import is_partitioned
from mixserve.core.data.source import Source
from mixserve.core.data.summary import SMALLEST_RANGE
from mixserve.core.em.run import CONVERGED
from mixserve.core.families import FAMILIES
from mixserve.core.families.multivariate_normal import MULTIVARIATE_NORMAL
from mixserve.core.families.normal import NORMAL, entropy
from mixserve.core.inference.cautions import about_weights
from mixserve.core.inference.extras import add_extras
from mixserve.core.model.entries import Components
from mixserve.core.options import DEFAULTS, FitOptions, code_of, name_of
from mixserve.core.results import Result, plain_result, whole_if_so
from mixserve.core.search.fit import Fit
from mixserve.core.search.soundness import SOUND
from mixserve.core.search.task import FitTask


def _lone_family(components: Components) -> Family | None:
    """If they name one, and say nothing else."""
    if type(components) is int:
        return NORMAL if components == 1 else None
    if isinstance(components, Sequence) and len(components) == 1 and type(only := components[0]) is dict:
        return FAMILIES.get(only.get("family", "")) if len(only) == 1 else None
    return None


def _exact_values(data: Any) -> Floats | None:
    """If they are one column in memory, with nothing said of how it was recorded."""
    if type(data) is not np.ndarray or data.dtype != float:
        if is_partitioned(data) or not (given := as_data(data)).is_plain or given.values is None:
            return None
        data = as_floats(given.values)
    return data.ravel() if data.ndim in (1, 2) and 0 < len(data) == data.size else None


def _asks_for_more(options: FitOptions) -> bool:
    is_constrained = options.standardize or options.covariance_type not in (None, "full")
    return bool(is_constrained or options.resolution or options.search == "local" or "trace" in options.include)


def from_averages(data: Any, components: Components, options: FitOptions, control: Control | None) -> Result | None:
    """None leaves the fit to EM, and with it all that has to be warned of or refused."""
    if not ((family := _lone_family(components)) and family.estimate):
        return None
    if (values := _exact_values(data)) is None or (options is not DEFAULTS and _asks_for_more(options)):
        return None
    averages, support = Averages(values, control.workers if control else all_cores()), family.bounds({})
    lowest, highest, least_spread = averages.lowest, averages.highest, policy.LEAST_VARIATION * averages.mean
    is_spread = averages.variance > least_spread * least_spread and highest - lowest > SMALLEST_RANGE
    is_held = support.holds_value(lowest) and support.holds_value(highest)
    if not (is_spread and is_held and lowest > -LARGEST_VALUE and highest < LARGEST_VALUE):
        return None
    if not ((found := family.estimate(averages)) and math.isfinite(found[1])):
        return None
    if control:
        control.check()
    component, n = {"family": family.name, "weight": 1.0, **found[0]}, len(values)
    return plain_result([component], n * found[1], n, len(found[0]))


def normal_of(source: Source, options: FitOptions) -> Result:
    """Of complete data, which may be rows, weighted, or in parts."""
    summary, asked = source.summary, options.covariance_type or "full"
    d, covariance, (_, shape, axes) = summary.dimensions, summary.covariance, [*code_of(asked)]
    if d == 1:
        component = {"family": NORMAL.name, "weight": 1.0, "mean": summary.mean.item(), "variance": covariance.item()}
        log_determinant, spreads = math.log(covariance.item()), 1
    else:
        spreads = 1 if shape == "I" else triangle_size(d, axes != "I")
        if axes == "I":
            is_round = shape == "I" and not options.standardize
            covariance = np.diag(np.full(d, covariance.trace() / d) if is_round else covariance.diagonal())
        component = {"family": MULTIVARIATE_NORMAL.name, "weight": 1.0, "mean": summary.mean.tolist()}
        component["covariance"] = covariance.tolist()
        log_determinant = 2 * sum(map(math.log, np.linalg.cholesky(covariance).diagonal().tolist()))
    return plain_result([component], -summary.n * entropy(log_determinant, d), summary.n, d + spreads) | {
        "n_missing": whole_if_so(summary.n_missing),
        "dimensions": d,
        "covariance_type": name_of(asked),
        "standardize": bool(options.standardize),
        "warnings": [*about_weights(source)],
    }


def add_extras_to(result: Result, task: FitTask) -> None:
    values = [{name: value for name, value in result["model"]["components"][0].items() if name != "family"}]
    spec = task.spec(task.entries, result["covariance_type"])
    fit = Fit(spec, spec.encode(values), CONVERGED, 0, result["log_likelihood"], flaws=[SOUND], masses=[result["n"]])
    with task.clock.running():
        add_extras(result, task, fit, values)
