"""The normal distribution in several dimensions. Its kernels are in `kernels/rows.py` and `kernels/covariance.py`."""

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.families.base import Domain, Family, Parameter, Values


def sample(rng: np.random.Generator, p: Values, n: int) -> Floats:
    factor = np.linalg.cholesky(np.asarray(p["covariance"], float))
    # einsum, unlike a threaded BLAS, gives the same bits on any number of cores.
    return np.asarray(np.einsum("ij,jn->in", factor, rng.standard_normal((len(factor), n))).T + p["mean"])


MULTIVARIATE_NORMAL = Family(
    name="multivariate_normal",
    description="The normal distribution of rows of d values.",
    support="rows of d numbers",
    discrete=False,
    parameters=(
        Parameter("mean", Domain.VECTOR, "The centre: d numbers.", [2.0, 55.0]),
        Parameter(
            "covariance", Domain.MATRIX, "d×d, whatever the covariance type.", [[0.1, 0.4], [0.4, 34.0]], spreads=True
        ),
    ),
    sample=sample,
    mean=lambda p: p["mean"][0],
    mean_above=None,
)
