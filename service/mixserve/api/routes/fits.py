"""Fits, and studies of them."""

from fastapi import APIRouter

from mixserve import operations
from mixserve.api.answers import Answer
from mixserve.api.work import Call, work_route
from mixserve.formats import result_tables
from mixserve.schemas import requests, responses

router = APIRouter(tags=["fit"])


@work_route(router, "/fit/normal", "Fit a normal", requests.NormalRequest, responses.NormalResult)
def fit_normal(request: requests.NormalRequest, call: Call) -> Answer:
    """The maximum-likelihood normal, in one dimension or many. The divisor is n, not n − 1."""
    result = operations.fit_normal(request, call.context)
    call.service.metrics.count_fits([result])
    return call.answer(result, result_tables.fit_table)


@work_route(router, "/fit/mixture", "Fit a mixture", requests.MixtureRequest, responses.FitResult)
def fit_mixture(request: requests.MixtureRequest, call: Call) -> Answer:
    """The best sound optimum of a mixture of any families. `data` alone chooses among 1 to 9 normals."""
    result = operations.fit_mixture(request, call.context)
    call.service.metrics.count_fits([result])
    return call.answer(result, result_tables.fit_table)


@work_route(
    router, "/fit/batch", "Fit many mixtures", requests.Batch, responses.BatchResult, documented=requests.BatchRequest
)
def fit_batch(request: requests.Batch, call: Call) -> Answer:
    """Independent fits of `items`, or of the groups of a table. Each has its own result or problem."""
    batch = operations.fit_batch(request, call.context)
    call.service.metrics.count_fits(outcome["result"] for outcome in batch["results"] if "result" in outcome)
    return call.answer(batch, result_tables.batch_table)


@work_route(router, "/study/sensitivity", "Compare starts", requests.SensitivityRequest, responses.Sensitivity)
def study_sensitivity(request: requests.SensitivityRequest, call: Call) -> Answer:
    """Where EM ends from each given or random start, beside the global search's result."""
    return call.answer(operations.study_sensitivity(request, call.context), result_tables.sensitivity_table)


@work_route(router, "/study/recovery", "Simulate and fit back", requests.RecoveryRequest, responses.Recovery)
def study_recovery(request: requests.RecoveryRequest, call: Call) -> Answer:
    """The bias, RMSE and interval coverage of each parameter, over samples drawn from the model."""
    return call.answer(operations.study_recovery(request, call.context), result_tables.recovery_table)
