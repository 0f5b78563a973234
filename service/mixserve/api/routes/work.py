"""The routes that do work, and the format in which each answers."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from mixserve import operations
from mixserve.api.answers import Answer
from mixserve.api.bodies import TABLES
from mixserve.api.exchange import Call, Work
from mixserve.formats import result_tables
from mixserve.formats.json_writer import JSON, write_json
from mixserve.formats.tables import write_table
from mixserve.plots import FORMATS
from mixserve.schemas import requests, responses
from mixserve.schemas.base import Schema
from mixserve.schemas.data import DataFields
from mixserve.schemas.description import DataDescription
from mixserve.schemas.plots import PlotRequest

Handler = Callable[[Any, Call], Answer]

WORK: dict[str, Work] = {}
"""Every route of this module, by its path."""


def _route(
    path: str,
    tag: str,
    summary: str,
    request: type[Schema],
    response: type[BaseModel] | None = None,
    offers: tuple[str, ...] = (JSON, *TABLES),
    suits_workers: bool = False,
) -> Callable[[Handler], Handler]:
    """Adds a POST route whose handler runs on a thread, once admitted. The handler's name is the operation's id."""

    def add(handler: Handler) -> Handler:
        takes_tables = issubclass(request, DataFields | requests.Batch | requests.CovariateRows)
        WORK[path] = Work(handler, tag, summary, request, response, offers, takes_tables, suits_workers)
        return handler

    return add


@_route("/fit/normal", "fit", "Fit a normal", requests.NormalRequest, responses.NormalResult, suits_workers=True)
def fit_normal(request: requests.NormalRequest, call: Call) -> Answer:
    """The maximum-likelihood normal, in one dimension or many. The divisor is n, not n − 1."""
    return call.answer_fit(operations.fit_normal(request, call.context))


@_route("/fit/mixture", "fit", "Fit a mixture", requests.MixtureRequest, responses.FitResult, suits_workers=True)
def fit_mixture(request: requests.MixtureRequest, call: Call) -> Answer:
    """The best sound optimum of a mixture of any families. `data` alone chooses among 1 to 9 normals."""
    return call.answer_fit(operations.fit_mixture(request, call.context))


@_route(
    "/fit/distribution",
    "fit",
    "Find the best family",
    requests.DistributionRequest,
    responses.DistributionResult,
    suits_workers=True,
)
def fit_distribution(request: requests.DistributionRequest, call: Call) -> Answer:
    """The best single family for one column. `candidates` ranks all that suit the data, on one likelihood."""
    return call.answer_fit(operations.fit_distribution(request, call.context))


@_route("/fit/batch", "fit", "Fit many mixtures", requests.Batch, responses.BatchResult, suits_workers=True)
def fit_batch(request: requests.Batch, call: Call) -> Answer:
    """Independent fits of `items`, or of the groups of a table. Each has its own result or problem."""
    batch = operations.fit_batch(request, call.context)
    call.count(outcome["result"] for outcome in batch["results"] if "result" in outcome)
    return call.answer(batch, result_tables.batch_table)


@_route("/study/sensitivity", "fit", "Compare starts", requests.SensitivityRequest, responses.Sensitivity)
def study_sensitivity(request: requests.SensitivityRequest, call: Call) -> Answer:
    """Where EM ends from each given or random start, beside the global search's result."""
    return call.answer(operations.study_sensitivity(request, call.context), result_tables.sensitivity_table)


@_route("/study/recovery", "fit", "Simulate and fit back", requests.RecoveryRequest, responses.Recovery)
def study_recovery(request: requests.RecoveryRequest, call: Call) -> Answer:
    """The bias, RMSE and interval coverage of each parameter, over samples drawn from the model."""
    return call.answer(operations.study_recovery(request, call.context), result_tables.recovery_table)


@_route("/simulate", "model", "Draw from a model", requests.SimulateRequest, responses.Simulation)
def simulate(request: requests.SimulateRequest, call: Call) -> Answer:
    """Draws in random order. The header `Mixserve-Seed` holds the seed too, since a table has no place for it."""
    seed = operations.seed_of(request)
    if call.media_type == JSON:
        parts = write_json(operations.simulate(request.model_copy(update={"seed": seed}), call.context))
    else:
        parts = write_table(operations.simulate_columns(request, seed, call.context), call.media_type)
    return Answer(parts, call.media_type, {"mixserve-seed": str(seed)})


@_route("/evaluate", "model", "Evaluate a model", requests.EvaluateRequest, responses.Evaluation, suits_workers=True)
def evaluate(request: requests.EvaluateRequest, call: Call) -> Answer:
    """The density, cdf, tails, posteriors and labels of data; the quantiles and tail means of probabilities."""
    result = operations.evaluate(request, call.context)
    return call.answer(result, lambda result: result_tables.evaluation_table(result, request.probabilities))


@_route("/plot", "view", "Plot a model", PlotRequest, offers=tuple(FORMATS))
def plot(request: PlotRequest, call: Call) -> Answer:
    """A model, with its data and a reference model if they are given. SVG, or PNG by `Accept`."""
    return Answer([operations.plot(request, FORMATS[call.media_type], call.context)], call.media_type)


@_route("/describe", "view", "See how data are read", requests.DescribeRequest, DataDescription, offers=(JSON,))
def describe_data(request: requests.DescribeRequest, call: Call) -> Answer:
    """The rows and columns that a fit would take from a table, what it would leave out, and likely roles."""
    return Answer(write_json(operations.describe_data(request, call.context)), JSON)
