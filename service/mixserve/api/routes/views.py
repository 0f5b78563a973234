"""Ways to look at a model and at data."""

from fastapi import APIRouter

from mixserve import operations
from mixserve.api.answers import Answer
from mixserve.api.work import Call, work_route
from mixserve.formats.json_writer import JSON, write_json
from mixserve.plots import FORMATS
from mixserve.schemas.plots import PlotRequest
from mixserve.schemas.requests import DescribeRequest
from mixserve.schemas.responses import DataDescription

router = APIRouter(tags=["view"])


@work_route(router, "/plot", "Plot a model", PlotRequest, offers=tuple(FORMATS))
def plot(request: PlotRequest, call: Call) -> Answer:
    """A model, with its data and a reference model if they are given. SVG, or PNG by `Accept`."""
    return Answer([operations.plot(request, FORMATS[call.media_type], call.context)], call.media_type)


@work_route(router, "/describe", "See how data are read", DescribeRequest, DataDescription, offers=(JSON,))
def describe_data(request: DescribeRequest, call: Call) -> Answer:
    """The rows and columns that a fit would take from a table, and what it would leave out."""
    return Answer(write_json(operations.describe_data(request, call.context)), JSON)
