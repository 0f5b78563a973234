"""The way from a request's first byte, through the queue, to its response."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from mixserve.api.admission import Job
from mixserve.api.answers import Answer, negotiate
from mixserve.api.bodies import Body
from mixserve.api.pace import Paced
from mixserve.api.service import Service
from mixserve.formats.json_writer import JSON, write_json
from mixserve.formats.result_tables import table_shape
from mixserve.formats.tables import write_table
from mixserve.limits import check_table
from mixserve.operations import Context
from mixserve.schemas.base import Schema


@dataclass(frozen=True, slots=True)
class Call:
    """What a handler gets beside its request."""

    context: Context
    media_type: str
    """The one that the caller accepts, of those that the route offers."""
    service: Service

    def answer(self, result: Mapping[str, Any], as_table: Callable[[Any], Iterable[Any]]) -> Answer:
        if self.media_type == JSON:
            return Answer(write_json(result), JSON)
        # It comes on top of the work's memory, since PyArrow cannot reuse what NumPy has freed.
        self.context.control.reserve_more(check_table(*table_shape(result)))
        return Answer(write_table(as_table(result), self.media_type), self.media_type)


@dataclass(frozen=True, slots=True)
class Work:
    """The ASGI app of one route. FastAPI's own handling would make an object of each number, on the event loop."""

    handler: Callable[[Any, Call], Answer]
    tag: str
    summary: str
    request: type[Schema]
    response: type[BaseModel] | None
    """The shape of the answer in JSON."""
    offers: tuple[str, ...]
    takes_tables: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service: Service = scope["app"].state.service
        request, settings, admission = Request(scope, receive), service.settings, service.admission
        media_type = negotiate(",".join(request.headers.getlist("accept")), self.offers)
        body = Body(request, self.takes_tables, settings)
        await service.check_open()
        admission.first_lane(body.size).check_room()
        job, gone = admission.new_job(), None

        def respond() -> Answer:
            job.control.check()
            job.reserve(job.held)  # a table's reader adds to what the body holds
            job.control.reserve_more = job.reserve_more
            parsed = body.parse(self.request, job)
            context = Context(settings, job.control, lambda size: job.reserve(size + body.size))
            try:
                return self.handler(parsed, Call(context, media_type, service))
            finally:
                job.control.check()  # neither a result nor an error of halted kernels means anything

        service.in_progress += 1
        try:
            await body.receive(Paced(receive, service), job)
            gone = asyncio.create_task(_abandon_on_hang_up(receive, job))
            answer = await admission.run(respond, job, body.size)
            await answer.send(send, admission.writers, gone, settings.client_timeout)
        finally:  # memory stays reserved until the last byte is sent
            service.in_progress -= 1
            job.control.cancel()
            job.hold(0)
            if gone:
                gone.cancel()


async def _abandon_on_hang_up(receive: Receive, job: Job) -> None:
    await receive()  # after the body, the only message is the disconnect
    job.abandon()
