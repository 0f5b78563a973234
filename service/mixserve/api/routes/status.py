"""Probes, metrics and the list of families. They answer on the event loop, whatever the queues hold."""

from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from mixserve import __version__
from mixserve.api.answers import json_response
from mixserve.core.components.family import Family
from mixserve.core.families import FAMILIES
from mixserve.problems import Unavailable

router = APIRouter()


def _described(family: Family) -> dict[str, Any]:
    optional = [variant.parameters[-1] for variant, _ in family.optional.values()]
    parameters = [
        {name: getattr(parameter, name) for name in ("name", "description", "example", "given")}
        | {"domain": parameter.domain.value}
        | ({} if parameter.default is None else {"default": parameter.default})
        for parameter in (*family.parameters, *optional)
    ]
    facts = {name: getattr(family, name) for name in ("name", "description", "support", "discrete")}
    return facts | {"parameters": parameters}


@router.get("/families", tags=["model"], operation_id="list_families", summary="List the families")
async def list_families() -> Response:
    """Every family of distributions, with its support and parameters."""
    return json_response({"families": [_described(family) for family in FAMILIES.values()]})


@router.get("/health/live", tags=["operations"], operation_id="health_live", summary="Is the process alive?")
async def live() -> Response:
    """200 as long as the server answers."""
    return json_response({"status": "alive", "version": __version__})


@router.get("/health/ready", tags=["operations"], operation_id="health_ready", summary="Can it take work?")
async def ready(request: Request) -> Response:
    """200 once the kernels are compiled, and 503 before that and while the server stops."""
    status = request.app.state.service.status
    if status != "ready":
        raise Unavailable(f"The server is {status}. Try again shortly.")
    return json_response({"status": status, "version": __version__})


@router.get("/metrics", tags=["operations"], operation_id="metrics", summary="Metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(request.app.state.service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
