"""Steps that follow the ridge in the likelihood of a family whose shape sets its skewness.

The data fix where such a component lies and how wide it is far better than its skewness. In its own coordinates that
ridge is thin and bent, so a straight step leaves it. In centre, log spread and skewness it is nearly straight.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.components.irregular import IrregularFamily
from mixserve.core.search.fit import Fit

Bend = Callable[[Floats], Floats]
"""A straight step in some of a component's coordinates → the step along the ridge that sets out in the same way."""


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
    limits = structure.limits_for(largest)
    floor, ceiling = limits["floor"], limits["ceiling"]
    for at in limited_places(fit):
        found.append((slice(at, at + 1), partial(_bend_reciprocal, ceiling[at] - fit.theta[at])))
    for role, at in zip(structure.roles, structure.offsets, strict=False):
        is_free, place = {*role.held, *role.shared} <= {"weight"}, slice(at, at + role.size)
        if is_free and isinstance(role.family, IrregularFamily) and role.family.bend:
            found.append((place, partial(role.family.bend, fit.theta[place], floor[place], ceiling[place])))
    return found
