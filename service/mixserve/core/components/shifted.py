"""A family of positive values, moved along the line by a `shift` that is given or estimated."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.compile.declare import Real
from mixserve.core.compile.elementary import INF, NAN
from mixserve.core.compile.vector import maximum, minimum, where
from mixserve.core.components.family import Domain, Parameter, Values
from mixserve.core.components.formulas import Formulas
from mixserve.core.components.irregular import IrregularFamily
from mixserve.core.components.scalar import ScalarFamily
from mixserve.core.data.support import Support

_SHIFT = Parameter("shift", Domain.REAL, 'Where the values begin. In a fit, "estimate" fits it.', 0.0)
_MARGINS = 0.02, 1.0
"""Starts take turns to lie so many spreads below the lowest value: a regular maximum may be near it, or far."""
_LEAST_RATIO = 1e-6
"""Keeps a logarithm finite. Each family's own limit comes sooner."""
_NO_MAXIMUM = "The likelihood rises as the shift nears an observation. Give the shift, or the resolution of the values."


def _moved(base: ScalarFamily) -> dict[str, Any]:
    """The fields that both variants have."""

    def mean_above(p: Values, x: Floats) -> Floats:
        excess = np.maximum(x - p["shift"], 0)
        survival = np.where(excess > 0, base.survival(p, excess), 1.0)
        return np.asarray(base.mean_above(p, excess) + p["shift"] * survival)

    return {
        "name": base.name,
        "description": base.description,
        "support": "above shift",
        "discrete": False,
        "sample": lambda rng, p, n: np.maximum(p["shift"] + base.sample(rng, p, n), np.nextafter(p["shift"], math.inf)),
        "mean": lambda p: p["shift"] + base.mean(p),
        "mean_above": mean_above,
    }


def _given_formulas(base: Formulas) -> Formulas:
    """The shift is the last coordinate, and the first constant."""
    drift = base.drift
    assert drift

    def extent(*coordinates: Real) -> tuple[Real, ...]:
        centre, spread = base.extent(*coordinates[:-1])
        return centre + coordinates[-1], spread

    return Formulas(
        constants=lambda *own: (own[-1], *base.constants(*own[:-1])),
        density=lambda x, shift, *constants: base.density(x - shift, *constants),
        tails=lambda x, shift, *constants: base.tails(x - shift, *constants),
        extent=extent,
        information=lambda *own: base.information(*own[:-1]),
        start=lambda centre, spread, *own: base.start(centre - own[-1], spread, *own[:-1]),
        drift=lambda x, shift, *constants: drift(x - shift, *constants),
    )


def _estimated_formulas(base: Formulas, slope: Callable[..., Real], is_regular: Callable[..., Real]) -> Formulas:
    given = _given_formulas(base)
    drift = given.drift
    assert drift

    def information(*own: Real) -> tuple[Real, ...]:
        spread = given.extent(*own)[1]
        return *given.information(*own), *[0.0] * (len(own) - 1), 1 / (spread * spread)

    def adapt(lowest: Real, _: Real, side: Real, centre: Real, spread: Real, *own: Real) -> tuple[Real, ...]:
        margin = maximum(where(side > 0, *_MARGINS) * spread, 1e-12 * maximum(lowest, -lowest))
        return *[NAN] * (len(own) - 1), minimum(lowest, centre) - margin

    return replace(
        given,
        density=lambda x, shift, *rest: (*given.density(x, shift, *rest), -slope(x - shift, *rest)),
        information=information,
        start=lambda centre, spread, *own: (*given.start(centre, spread, *own), own[-1]),
        drift=lambda *arguments: (*drift(*arguments), 1.0),
        ends=lambda shift, *constants: (shift, INF, where(is_regular(*constants), 1.0, 0.0)),
        adapt=adapt,
    )


def _bend(to_logs: Floats, start: Floats, floor: Floats, ceiling: Floats, step: Floats) -> Floats:
    """The ridge is nearly straight in the centre, the log of the spread and the skewness.

    The shift comes last. `to_logs` takes the other coordinates to the logs of the centre above it, and of the spread.
    """
    own = start[:2]
    logs, (by_centre, by_spread) = to_logs @ own, to_logs @ step[:2]
    by_ratio = math.log(max(1 + by_spread - by_centre, _LEAST_RATIO))
    # Their ratio depends on the shape alone. Where that stops at its limit, the centre and the spread go on.
    shaped = own + np.linalg.solve(to_logs, [-by_ratio, 0])
    by_ratio = float(np.diff(to_logs @ (shaped.clip(floor[:2], ceiling[:2]) - own))[0])
    bent = np.linalg.solve(to_logs, [by_spread - by_ratio, by_spread])
    return np.append(bent, step[2] + math.exp(logs[0]) * (by_centre - np.expm1(by_spread - by_ratio)))


def add_shift(
    base: ScalarFamily, slope: Callable[..., Real], is_regular: Callable[..., Real], **changes: dict[str, Any]
) -> None:
    """Gives the family its two variants.

    `slope` is (x, *constants) → the log density's derivative by x, and `is_regular` (*constants) → whether the density
    vanishes at 0. `changes` are to the parameters beside an estimated shift, where the shape no longer sets the spread.
    """
    given = ScalarFamily(
        **_moved(base),
        variant="given_shift",
        parameters=(*base.parameters, replace(_SHIFT, given=True, default=0.0)),
        bounds=lambda p: Support(p["shift"], math.inf, closed=False),
        formulas=_given_formulas(base.formulas),
    )
    # Both logs are linear in the coordinates, so unit steps give the matrix.
    to_logs = np.log([base.formulas.extent(*unit) for unit in np.eye(2).tolist()]).T
    estimated = IrregularFamily(
        **_moved(base),
        variant="estimated_shift",
        parameters=(*(replace(own, **changes.get(own.name, {})) for own in base.parameters), _SHIFT),
        formulas=_estimated_formulas(base.formulas, slope, is_regular),
        no_maximum=_NO_MAXIMUM,
        bend=partial(_bend, to_logs),
    )
    base.optional["shift"] = given, estimated
