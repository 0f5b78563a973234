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


def is_shrunk(fit: Fit) -> bool:
    if not (facts := fit.spec.facts).shrinkage:
        return False
    components = map(fit.spec.component, range(len(fit.spec.members)))
    return any(own.is_shrunk_at(facts.n * math.exp(fit.theta[k])) for k, own in enumerate(components))


def _for_new_rows(task: FitTask, fit: Fit, plain: ModelSpec) -> Floats:
    """Shrinkage favours even weights, so each becomes its component's share of the rows. Small ones are widened."""
    theta, count = fit.theta.copy(), len(plain.members)
    if not any("weight" in member.fixed for member in plain.members):
        masses = sweep_all(task.source, plain, theta[None], policy.FAST_CUTOFF)[0, 1 : 1 + count] + 1e-300
        theta[:count] = np.log(masses / masses.sum())
    for k in range(count):
        fit.spec.component(k).allow_for_few_rows(theta)
    return theta


def settle(task: FitTask, search: Search, fit: Fit) -> tuple[Fit, bool]:
    """Also whether a floor or shrinkage moved it."""
    is_constrained = bool(fit.spared) or is_shrunk(fit)
    if fit.spec.facts.blur is None and not is_constrained:
        return fit, False
    if fit.is_salvaged:
        return fit, True
    plain = plain_spec(fit.spec)
    if not is_constrained and (lifted := _lifted(task, search, fit, plain)):
        return lifted, False
    theta = _for_new_rows(task, fit, plain) if is_constrained and not fit.spared else fit.theta
    log_likelihood = float(sweep_all(task.source, plain, theta[None], policy.FAST_CUTOFF)[0, 0])
    return replace(fit, theta=theta, log_likelihood=log_likelihood), True
