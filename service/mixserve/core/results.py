"""Results, in the shape that they have in JSON. Per-observation fields are NumPy arrays."""

from typing import Any, Literal, NotRequired, TypedDict

from mixserve.core.arrays import Booleans, Floats, Integers
from mixserve.core.options import CovarianceType

Status = Literal["converged", "max_iterations", "time_limit", "degenerate"]
Component = dict[str, Any]
"""`family`, `weight` and the family's parameters, as plain numbers and lists."""


class Model(TypedDict):
    components: list[Component]


class Notice(TypedDict):
    code: str
    message: str


class OptimumSeen(TypedDict):
    log_likelihood: float
    count: int
    sound: bool


class SearchReport(TypedDict):
    complete: bool
    starts: int
    iterations: int
    optima: list[OptimumSeen]


class Candidate(TypedDict):
    counts: list[int]
    """One count for each entry of the request's `components`."""
    covariance_type: CovarianceType
    status: Status
    log_likelihood: float
    aic: float
    bic: float
    icl: float


class GoodnessOfFit(TypedDict):
    test: str
    statistic: float
    p_value: float
    replicates: int


class FitResult(TypedDict):
    model: Model
    converged: bool
    status: Status
    iterations: int
    log_likelihood: float
    n: float
    n_missing: float
    dimensions: int
    n_parameters: int
    aic: float
    bic: float
    resolution: float
    covariance_type: CovarianceType
    search: SearchReport
    warnings: list[Notice]
    version: str
    candidates: NotRequired[list[Candidate]]
    standard_errors: NotRequired[list[dict[str, Any]]]
    """Per component, `weight` and each estimated parameter: its shape in numbers, or None."""
    confidence_intervals: NotRequired[list[dict[str, Any]]]
    """As `standard_errors`, with `[low, high]` in place of each number."""
    goodness_of_fit: NotRequired[GoodnessOfFit]
    trace: NotRequired[list[float]]
    posteriors: NotRequired[Floats]
    labels: NotRequired[Integers]
    # From fit_normal only.
    mean: NotRequired[float | list[float]]
    variance: NotRequired[float]
    std: NotRequired[float]
    covariance: NotRequired[list[list[float]]]


class Simulation(TypedDict):
    data: Floats
    """Shape (n,) or (n, d)."""
    labels: Integers
    seed: int


class Evaluation(TypedDict, total=False):
    """Where `possible` is false the log density is -inf, the posteriors are NaN and the label is -1."""

    possible: Booleans
    log_density: Floats
    posteriors: Floats
    labels: Integers
    cdf: Floats
    """In one dimension only, as are the next two. NaN for a missing value; at the upper end of an interval."""
    survival: Floats
    log_survival: Floats
    log_likelihood: float
    """-inf if any value is impossible."""
    quantiles: Floats
    tail_means: Floats
    """inf where the mean of the tail is infinite."""


class SensitivityRun(FitResult):
    start: Model
    gap: float


class Sensitivity(TypedDict):
    best: FitResult
    runs: list[SensitivityRun]
    reached_best: float
    """The share of the runs that ended at the best optimum."""


class RecoveredParameter(TypedDict):
    component: int
    parameter: str
    """Such as `weight`, `rate`, `mean[1]` or `covariance[1][0]`."""
    truth: float
    mean: float
    bias: float
    rmse: float
    coverage: float | None
    """The share of the 95% intervals that held the truth; None if no replicate had an interval."""


class Recovery(TypedDict):
    parameters: list[RecoveredParameter]
    n: int
    replicates: int
    converged: int
    """How many replicates converged. The figures are over these."""
    seed: int
    warnings: list[Notice]
