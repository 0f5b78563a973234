"""The last run of a fit: a blur that holds no component back is lifted, and the likelihood is made the plain one."""

import math
from dataclasses import replace

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.em.passes import sweep_all
from mixserve.core.em.run import CONVERGED
from mixserve.core.model.spec import ModelSpec
from mixserve.core.search.finishing import run
from mixserve.core.search.fit import Fit
from mixserve.core.search.search import Search
from mixserve.core.search.task import FitTask


def plain_spec(spec: ModelSpec) -> ModelSpec:
    return ModelSpec(spec.members, spec.covariance_type, replace(spec.facts, blur=None, shrinkage=None))


def _blur_share(spec: ModelSpec, fit: Fit) -> float:
    """Kernels that Python calls are the class's own, so each component answers for itself."""
    return max(spec.component(k).blur_share(coordinates) for k, (_, coordinates) in enumerate(spec.split(fit.theta)))


def _lifted(task: FitTask, search: Search, fit: Fit, plain: ModelSpec) -> Fit | None:
    """The best plain optimum next to the fit or to its close rivals, if the blur would be slight there too."""
    if (
        fit.ending != CONVERGED
        or not fit.is_sound
        or task.clock.is_out()
        or _blur_share(fit.spec, fit) > policy.SLIGHT_BLUR
    ):
        return None
    close = search.optima[1 : policy.FINISHED] if task.search_data.sample.is_whole else []
    starts = [
        fit,
        *(own for own in close if own.is_sound and own.log_likelihood > fit.log_likelihood - policy.CLOSE_RIVAL),
    ]
    lifted = [run(task, plain, own.theta) for own in starts]
    slight = [own for own in lifted if own.is_sound and _blur_share(fit.spec, own) < 2 * policy.SLIGHT_BLUR]
    best = max(slight, key=lambda own: own.rank, default=None)
    return best and replace(best, from_start=fit.from_start and best is lifted[0], number=fit.number)


def _with_plain_weights(task: FitTask, plain: ModelSpec, theta: Floats) -> Floats:
    """Shrinkage favours even weights. The result has each component's share of the rows instead."""
    count = len(plain.members)
    if any("weight" in member.fixed for member in plain.members):
        return theta
    masses = sweep_all(task.source, plain, theta[None], policy.FAST_CUTOFF)[0, 1 : 1 + count] + 1e-300
    return np.concatenate([np.log(masses / masses.sum()), theta[count:]])


def settle(task: FitTask, search: Search, fit: Fit) -> tuple[Fit, bool]:
    """Also whether a floor or shrinkage moved it."""
    facts = fit.spec.facts
    is_shrunk = bool(facts.shrinkage) and any(
        fit.spec.component(k).is_shrunk_at(facts.n * math.exp(fit.theta[k])) for k in range(len(fit.spec.members))
    )
    if facts.blur is None and not is_shrunk:
        return fit, False
    if fit.is_salvaged:
        return fit, True
    plain = plain_spec(fit.spec)
    if not is_shrunk and (lifted := _lifted(task, search, fit, plain)):
        return lifted, False
    theta = _with_plain_weights(task, plain, fit.theta) if is_shrunk else fit.theta
    log_likelihood = float(sweep_all(task.source, plain, theta[None], policy.FAST_CUTOFF)[0, 0])
    return replace(fit, theta=theta, log_likelihood=log_likelihood), True
