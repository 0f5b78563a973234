"""The registry of families. Schemas, `/families`, the compiled kernels and the tests all come from it."""

from mixserve.core.families.base import Family
from mixserve.core.families.beta import BETA
from mixserve.core.families.binomial import BINOMIAL
from mixserve.core.families.exponential import EXPONENTIAL
from mixserve.core.families.gamma import GAMMA
from mixserve.core.families.lognormal import LOGNORMAL
from mixserve.core.families.multivariate_normal import MULTIVARIATE_NORMAL
from mixserve.core.families.negative_binomial import NEGATIVE_BINOMIAL
from mixserve.core.families.normal import NORMAL
from mixserve.core.families.point_mass import POINT_MASS
from mixserve.core.families.poisson import POISSON
from mixserve.core.families.student_t import STUDENT_T
from mixserve.core.families.uniform import UNIFORM
from mixserve.core.families.weibull import WEIBULL

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        NORMAL,
        MULTIVARIATE_NORMAL,
        EXPONENTIAL,
        GAMMA,
        LOGNORMAL,
        WEIBULL,
        STUDENT_T,
        BETA,
        UNIFORM,
        POISSON,
        BINOMIAL,
        NEGATIVE_BINOMIAL,
        POINT_MASS,
    )
}
