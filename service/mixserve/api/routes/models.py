"""What can be done with a model."""

from fastapi import APIRouter, Response

from mixserve import operations
from mixserve.api.answers import Answer, json_response
from mixserve.api.work import Call, work_route
from mixserve.formats.json_writer import JSON, write_json
from mixserve.formats.result_tables import evaluation_table, simulation_table
from mixserve.formats.tables import write_table
from mixserve.schemas import requests, responses

router = APIRouter(tags=["model"])


@work_route(router, "/simulate", "Draw from a model", requests.SimulateRequest, responses.Simulation)
def simulate(request: requests.SimulateRequest, call: Call) -> Answer:
    """Draws in random order. The header `Mixserve-Seed` holds the seed too, since a table has no place for it."""
    seed = operations.seed_of(request)
    if call.media_type == JSON:
        parts = write_json(operations.simulate(request.model_copy(update={"seed": seed}), call.context))
    else:
        chunks = operations.simulate_chunks(request, seed, call.context)
        parts = write_table(simulation_table(chunks, bool(request.include)), call.media_type)
    return Answer(parts, call.media_type, {"mixserve-seed": str(seed)})


@work_route(router, "/evaluate", "Evaluate a model", requests.EvaluateRequest, responses.Evaluation)
def evaluate(request: requests.EvaluateRequest, call: Call) -> Answer:
    """The density, cdf, tails, posteriors and labels of data; the quantiles and tail means of probabilities."""
    result = operations.evaluate(request, call.context)
    return call.answer(result, lambda result: evaluation_table(result, request.probabilities))


@router.get("/families", operation_id="list_families", summary="List the families")
async def list_families() -> Response:
    """Every family of distributions, with its support and parameters."""
    return json_response(operations.families())
