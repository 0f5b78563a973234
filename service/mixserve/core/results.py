"""Results are dicts in the shape that they have in JSON, with NumPy arrays where there is a value per observation.

`schemas/responses.py` declares their fields.
"""

import math
from typing import Any, Literal

from mixserve import __version__

Status = Literal["converged", "max_iterations", "time_limit", "degenerate"]
Result = dict[str, Any]
Notice = dict[str, str]
"""A warning's `code` and `message`."""


def criteria(n_parameters: int, n: float, log_likelihood: float, label_fit: float = 0.0) -> dict[str, float]:
    bic = n_parameters * math.log(n) - 2 * log_likelihood
    return {"aic": 2 * n_parameters - 2 * log_likelihood, "bic": bic, "icl": bic - 2 * label_fit}


def whole_if_so(number: float) -> float:
    return int(number) if number == int(number) and number < 2**53 else number


def plain_result(components: list[Result], log_likelihood: float, n: float, n_parameters: int) -> Result:
    """Of a fit that took no search, of exact values on a line. Any other replaces what differs."""
    scores = criteria(n_parameters, n, log_likelihood)
    optimum = {"log_likelihood": log_likelihood, "count": 1, "sound": True}
    return {
        "model": {"components": components},
        "converged": True,
        "status": "converged",
        "iterations": 0,
        "log_likelihood": log_likelihood,
        "n": whole_if_so(n),
        "n_missing": 0,
        "dimensions": 1,
        "n_parameters": n_parameters,
        "aic": scores["aic"],
        "bic": scores["bic"],
        "resolution": 0.0,
        "covariance_type": "full",
        "standardize": False,
        "regularized": False,
        "search": {"complete": True, "starts": 0, "iterations": 0, "optima": [optimum]},
        "warnings": [],
        "version": __version__,
    }
