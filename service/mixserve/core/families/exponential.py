"""The exponential distribution."""

import math

import numpy as np

from mixserve.core.compile.declare import Real
from mixserve.core.compile.elementary import exp, log, log_complement
from mixserve.core.compile.vector import maximum
from mixserve.core.components.family import Domain, Parameter
from mixserve.core.components.formulas import Formulas
from mixserve.core.components.scalar import ScalarFamily
from mixserve.core.data.support import Support


def density(x: Real, rate: Real, log_rate: Real) -> tuple[Real, ...]:
    return log_rate - rate * x, 1 - rate * x


EXPONENTIAL = ScalarFamily(
    name="exponential",
    description="Waiting times at a constant rate. The mean is 1/rate.",
    support="0 and above",
    discrete=False,
    parameters=(Parameter("rate", Domain.POSITIVE, "Events per unit.", 0.2, spreads=True),),
    sample=lambda rng, p, n: rng.exponential(1 / p["rate"], n),
    mean=lambda p: 1 / p["rate"],
    estimate=lambda data: ({"rate": 1 / data.mean}, -1 - math.log(data.mean)),
    bounds=lambda _: Support(0.0, math.inf),
    mean_above=lambda p, x: (x + 1 / p["rate"]) * np.exp(-p["rate"] * x),
    formulas=Formulas(
        constants=lambda log_rate: (exp(log_rate), log_rate),
        density=density,
        tails=lambda x, rate, _: (log_complement(-rate * x), -rate * x),
        extent=lambda log_rate: (exp(-log_rate), exp(-log_rate)),
        information=lambda _: (1.0,),
        start=lambda centre, spread, _: (-log(maximum(centre, 0.1 * spread)),),
        drift=lambda x, *_: (-x,),
        maximize=lambda log_rate, score: (log_rate - log(maximum(1 - score, 1e-14)),),
        has_cheap_scores=True,
    ),
)
