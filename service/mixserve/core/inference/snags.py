"""Places where a run of EM ends although the likelihood is no smooth hill there.

They are inflections, plateaus, cusps, and the way up to a likelihood without bound.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.components.irregular import IrregularFamily
from mixserve.core.data.block import INTERVALS
from mixserve.core.em.passes import sweep_all
from mixserve.core.em.run import CONVERGED, OUT_OF_ITERATIONS
from mixserve.core.model.spec import ModelSpec
from mixserve.core.search.finishing import run
from mixserve.core.search.fit import Fit
from mixserve.core.search.search import Search
from mixserve.core.search.soundness import COLLAPSED
from mixserve.core.search.task import FitTask

_ON_EDGE, _INSIDE = 1e-9, 1e-13
"""As shares of the data's reach: how near an edge an end is caught, and how far short of it the end is then held."""
_SECANT_STEPS, _NUDGE = 6, 1e-6
_JAMMED = 1000
"""Iterations. A run that has not converged by then is not on its way to."""
_CLOSING = 1e-3
"""In the data's standard deviations, from an end to the observation that it is closing on."""
_AT_STOP = 1e-3
"""In a coordinate."""


def _beside(spec: ModelSpec, theta: Floats, side: int) -> Floats:
    start, structure = theta.copy(), spec.structure
    for role, at in zip(structure.roles, structure.offsets, strict=False):
        if isinstance(family := role.family, IrregularFamily) and family.beside_inflection:
            place = slice(at, at + role.size)
            other = np.array(family.beside_inflection(side, *theta[place]))
            is_own = (structure.limits["is_estimated"][place] > 0) & (structure.limits["is_shared"][place] == 0)
            if is_own[other != theta[place]].all():
                start[place] = other
    return start


def beside_inflections(spec: ModelSpec, theta: Floats) -> list[Floats]:
    """A start on each side, if a component has stopped where its likelihood may only level off."""
    first = _beside(spec, theta, 1)
    return [] if (first == theta).all() else [first, _beside(spec, theta, -1)]


def _across_plateaus(task: FitTask, fit: Fit) -> Fit:
    """With each parameter that lies on a plateau held at its stop, if that does as well."""
    spec, members, start = fit.spec, list(fit.spec.members), fit.theta.copy()
    limits = spec.structure.limits_for(spec.facts.largest)
    for k, member in enumerate(members):
        if isinstance(member.family, IrregularFamily) and member.family.plateau:
            name, size = member.family.plateau
            if name not in member.fixed | member.shared and abs(value := spec.decode_one(k, start)[name]) > size:
                at = next(place.start for own, place in spec.structure.places[k].items() if own.name == name)
                start[at] = limits["ceiling" if value > 0 else "floor"][at]
                values = {**member.values, name: spec.decode_one(k, start)[name]}
                members[k] = replace(member, values=values, fixed=member.fixed | {name})
    is_there = fit.ending == CONVERGED and np.allclose(start, fit.theta, rtol=0, atol=_AT_STOP)
    if is_there or all(own is member for own, member in zip(members, spec.members, strict=True)):
        return fit
    other = run(task, ModelSpec(members, spec.covariance_type, spec.facts), start)
    is_as_good = other.status == "converged" and other.log_likelihood > fit.log_likelihood - task.options.tolerance
    return replace(other, spec=spec, from_start=fit.from_start, number=fit.number) if is_as_good else fit


class Cusp(NamedTuple):
    """An end of component k's support lies on the edge of an observed cell.

    A density that does not vanish at that end would spill over the edge at once, so the slope jumps there.
    """

    k: int
    side: int
    edge: float


def _end(spec: ModelSpec, theta: Floats, k: int, side: int) -> float:
    family = spec.members[k].family
    assert isinstance(family, IrregularFamily) and family.formulas.ends
    with np.errstate(all="ignore"):
        return float(family.formulas.ends(*family.formulas.constants(*spec.split(theta)[k][1]))[side])


def _reach(task: FitTask) -> float:
    return float(max(task.summary.maximum[0], -task.summary.minimum[0]) + task.summary.spread[0])


def _with_moving_ends(fit: Fit) -> list[int]:
    spec = fit.spec
    return [k for k, own in enumerate(spec.members) if own.family.has_moving_ends and spec.component(k).is_movable]


def cusps_of(task: FitTask, fit: Fit) -> list[Cusp]:
    moving, summary, step = _with_moving_ends(fit), task.summary, task.source.scoring.resolution
    if not (moving and fit.is_sound and (step or summary.has_intervals)):
        return []
    cells = [shard.columns[:2].ravel() for shard in task.sample.shards if shard.kind == INTERVALS]
    edges, found = np.concatenate([[summary.minimum[0] - step / 2, summary.maximum[0] + step / 2], *cells]), []
    edges = edges[np.isfinite(edges)]
    for k in moving:
        for side in range(2):
            gaps = np.abs(edges - _end(fit.spec, fit.theta, k, side))
            found += [Cusp(k, side, float(edges[gaps.argmin()]))] * bool(gaps.min() < _ON_EDGE * _reach(task))
    return found


def _along_cusps(task: FitTask, fit: Fit, cusps: list[Cusp]) -> Fit:
    """The maximum with those ends held. Each component's last free coordinate follows from its others."""
    from scipy.optimize import minimize  # slow to load, and seldom needed

    spec, offsets, limits = fit.spec, fit.spec.structure.offsets, fit.spec.structure.limits
    own = np.flatnonzero((limits["is_estimated"] > 0) & (limits["is_shared"] == 0))
    pivots = [int(own[(own >= offsets[k]) & (own < offsets[k + 1])].max(initial=-1)) for k, _, _ in cusps]
    if min(pivots) < 0:
        return fit
    free = np.setdiff1d(own[len(spec.members) == 1 :], pivots)  # a lone weight is 1
    units = np.ones(len(fit.theta))
    for k in range(len(spec.members)):
        spec.component(k).measure(fit.theta[offsets[k] :], units[offsets[k] :])

    def held(change: Floats) -> Floats:
        theta = fit.theta.copy()
        theta[free] += change * units[free]
        spec.mixture.normalize(theta)
        for (k, side, edge), pivot in zip(cusps, pivots, strict=True):
            goal, nudge = edge + (1 - 2 * side) * _INSIDE * _reach(task), _NUDGE * units * np.eye(len(theta))[pivot]
            for _ in range(_SECANT_STEPS):
                end = _end(spec, theta, k, side)
                theta += nudge * np.divide(goal - end, _end(spec, theta + nudge, k, side) - end)
        return theta

    def cost(change: Floats) -> float:
        if task.clock.is_out() or not np.isfinite(theta := held(change)).all():
            return np.inf
        return float(np.nan_to_num(-sweep_all(task.source, spec, theta[None], policy.FAST_CUTOFF)[0, 0], nan=np.inf))

    change = np.zeros(len(free))
    with np.errstate(all="ignore"):
        if len(free):
            simplex = np.vstack([change, 0.1 * task.summary.n**-0.5 * np.eye(len(free))])
            options = {"initial_simplex": simplex, "xatol": 1e-6, "fatol": 1e-8, "adaptive": len(free) > 2}
            change = minimize(cost, change, method="Nelder-Mead", options=options).x
        height = -cost(change)
    if not height > fit.log_likelihood - task.options.tolerance:
        return fit
    trace = [*fit.trace[:-1], max(height, fit.trace[-1])] if fit.trace else ()
    return replace(fit, theta=held(change), log_likelihood=height, ending=CONVERGED, trace=trace)


def _runaways(task: FitTask, fit: Fit) -> list[int]:
    """The components whose end is closing on an exact value, in a run that has jammed."""
    summary = task.summary
    if fit.ending != OUT_OF_ITERATIONS or task.source.scoring.resolution:
        return []
    return [
        k
        for k in _with_moving_ends(fit)
        for side, extreme in enumerate((summary.minimum[0], summary.maximum[0]))
        if abs(_end(fit.spec, fit.theta, k, side) - extreme) < _CLOSING * summary.spread[0]
    ]


def _regular(task: FitTask, search: Search, fit: Fit, runaways: list[int]) -> Fit:
    """The best optimum that a trial converged to; or else the fit, as the collapse that it is."""
    for optimum in [own for own in search.optima if own.status == "converged"][: policy.FINISHED]:
        if (other := run(task, fit.spec, optimum.theta)).status == "converged":
            return replace(other, from_start=optimum.from_start, number=optimum.number)
    return replace(fit, is_sound=False, flaws=[COLLAPSED if k in runaways else own for k, own in enumerate(fit.flaws)])


def past_snags(task: FitTask, search: Search, fit: Fit) -> Fit:
    """The fit itself, unless it was caught short of the maximum."""
    if not (fit.is_sound and any(own.family.needs_profile for own in fit.spec.members)) or task.clock.is_out():
        return fit
    for start in beside_inflections(fit.spec, fit.theta) if fit.ending == CONVERGED else ():
        other = run(task, fit.spec, start)
        if other.ending == CONVERGED and other.is_sound and other.log_likelihood > fit.log_likelihood:
            fit = replace(other, from_start=fit.from_start, number=fit.number)
    if fit.ending != CONVERGED and fit.iterations < _JAMMED:  # the caller cut it short
        return fit
    fit = _across_plateaus(task, fit)
    if cusps := cusps_of(task, fit):
        return _along_cusps(task, fit, cusps)
    return _regular(task, search, fit, runaways) if (runaways := _runaways(task, fit)) else fit
