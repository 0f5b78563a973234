"""Steps that follow the ridge in the likelihood of a family whose shape sets its skewness.

The data fix where such a component lies and how wide it is far better than its skewness. In its own coordinates that
ridge is thin and bent, so a straight step leaves it. In centre, log spread and skewness it is nearly straight.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.search.fit import Fit

Bend = Callable[[Floats], Floats]
"""A straight step in a component's three coordinates → the step along the ridge that sets out in the same way."""

_LEAST_RATIO = 1e-6
"""Keeps a logarithm finite. Each family's own limit comes sooner."""
_FARTHEST_LEAN = 12.0
"""Beyond the limit of a skew normal's shape, and short of where tanh rounds to 1."""
_HALF_NORMAL = 5.0
"""From this asinh of the shape on, the mean and spread no longer move with it."""


def _bend_shifted(start: Floats, to_logs: Floats, floor: Floats, ceiling: Floats, step: Floats) -> Floats:
    """The shift comes last. `to_logs` takes the others to the logs of the centre above it, and of the spread."""
    logs, (by_centre, by_spread) = to_logs @ start, to_logs @ step[:2]
    by_ratio = math.log(max(1 + by_spread - by_centre, _LEAST_RATIO))
    # Their ratio depends on the shape alone. Where that stops at its limit, the centre and the spread go on.
    shaped = start + np.linalg.solve(to_logs, [-by_ratio, 0])
    by_ratio = float(np.diff(to_logs @ (shaped.clip(floor, ceiling) - start))[0])
    own = np.linalg.solve(to_logs, [by_spread - by_ratio, by_spread])
    return np.append(own, step[2] + math.exp(logs[0]) * (by_centre - np.expm1(by_spread - by_ratio)))


def _bend_skew_normal(start: Floats, step: Floats) -> Floats:
    """Of the location, the log of the scale and the asinh of the shape. Near 0 the skewness goes as the shape cubed."""
    scale, delta, unit = math.exp(start[1]), math.tanh(start[2]), math.sqrt(2 / math.pi)
    mean, by_delta = unit * delta, (1 - delta * delta) * step[2]
    lean = math.atanh(delta**3) + 3 * delta * delta * by_delta / (1 - delta**6)
    its_delta = float(np.cbrt(math.tanh(min(max(lean, -_FARTHEST_LEAN), _FARTHEST_LEAN))))
    by_spread = step[1] - mean * unit * by_delta / (1 - mean * mean)
    by_scale = by_spread + (math.log1p(-mean * mean) - math.log1p(-((unit * its_delta) ** 2))) / 2
    by_mean = step[0] + scale * (mean * step[1] + unit * by_delta)
    by_location = by_mean - scale * (np.exp(by_scale) * unit * its_delta - mean)
    return np.array([by_location, by_scale, math.atanh(its_delta) - start[2]])


def _bend_reciprocal(most: float, step: Floats) -> Floats:
    """Of the log of a parameter, such as a t's df, in whose reciprocal the likelihood is smooth up to its limit."""
    return np.asarray(-np.log(np.maximum(1 - step, math.exp(-most))))


def limited_places(fit: Fit) -> list[int]:
    """Of the free parameters that take their family to another as they grow, each by itself."""
    structure, found = fit.spec.structure, []
    for role, places in zip(structure.roles, structure.places, strict=True):
        limited = [own for own in role.family.estimated if own.limit]
        if len(limited) == 1 and limited[0].name not in role.held | role.shared:
            found.append(places[limited[0]].start)
    return found


def ridges_of(fit: Fit, largest: float) -> list[tuple[slice, Bend]]:
    """With their places in theta, for components whose parameters are all free. `largest` is the data's maximum."""
    structure, found = fit.spec.structure, list[tuple[slice, Bend]]()
    for at in limited_places(fit):
        room = structure.limits_for(largest)["ceiling"][at] - fit.theta[at]
        found.append((slice(at, at + 1), partial(_bend_reciprocal, room)))
    for role, at in zip(structure.roles, structure.offsets, strict=False):
        family: Any = role.family
        place, own = slice(at, at + 3), slice(at, at + 2)
        if {*role.held, *role.shared} - {"weight"}:
            continue
        if family.variant == "estimated_shift":
            # Both logs are linear in the coordinates, so unit steps give the matrix.
            to_logs = np.log([family.formulas.extent(*unit, 0.0) for unit in np.eye(2).tolist()]).T
            limits = structure.limits_for(largest)
            floor, ceiling = limits["floor"][own], limits["ceiling"][own]
            found.append((place, partial(_bend_shifted, fit.theta[own], to_logs, floor, ceiling)))
        elif family.name == "skew_normal" and abs(fit.theta[at + 2]) < _HALF_NORMAL:
            found.append((place, partial(_bend_skew_normal, fit.theta[place])))
    return found
