"""All the probability on one given value."""

import numpy as np

from mixserve.core.families.base import Domain, Family, Formulas, Parameter, Support
from mixserve.core.jit.elementary import INF

POINT_MASS = Family(
    name="point_mass",
    description="One exact value, for zero-inflated and hurdle models. Only its weight is estimated.",
    support="its value",
    discrete=True,
    parameters=(Parameter("value", Domain.REAL, "Where the mass lies.", 0.0, given=True, default=0.0),),
    sample=lambda rng, p, n: np.full(n, float(p["value"])),
    mean=lambda p: p["value"],
    bounds=lambda p: Support(p["value"], p["value"]),
    mean_above=lambda p, x: np.zeros_like(x),
    formulas=Formulas(
        constants=lambda value: (),
        density=lambda x: (0.0,),
        tails=lambda x: (0.0, -INF),
        extent=lambda value: (value, 0.0),
        information=lambda _: (),
        start=lambda *_: (),
    ),
)
