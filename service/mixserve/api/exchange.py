"""The way from a request's first byte, through the queue, to its response."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from mixserve.api.admission import Job
from mixserve.api.answers import Answer, negotiate
from mixserve.api.bodies import Body, Head
from mixserve.api.metrics import Fits
from mixserve.api.pace import ARRIVED, Paced
from mixserve.api.pool import WORKER_BODY
from mixserve.api.service import Service
from mixserve.formats.json_writer import JSON, write_json
from mixserve.formats.result_tables import fit_table, table_shape
from mixserve.formats.tables import write_table
from mixserve.limits import check_table
from mixserve.operations import Context
from mixserve.schemas.base import Schema
from mixserve.settings import Settings


@dataclass(frozen=True, slots=True)
class Call:
    """What a handler gets beside its request."""

    context: Context
    media_type: str
    """The one that the caller accepts, of those that the route offers."""
    count_fits: Callable[[Fits], None]

    def count(self, results: Iterable[Mapping[str, Any]]) -> None:
        self.count_fits([(result["status"], result["iterations"]) for result in results])

    def answer_fit(self, result: Mapping[str, Any]) -> Answer:
        self.count([result])
        return self.answer(result, fit_table)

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
    suits_workers: bool
    """Whether a small request is mostly brief, with a small answer."""

    def respond(
        self, request: Schema, body: Body, media_type: str, job: Job, settings: Settings, count: Callable[[Fits], None]
    ) -> Answer:
        context = Context(settings, job.control, lambda size: job.reserve(size + body.size))
        try:
            return self.handler(request, Call(context, media_type, count))
        finally:
            job.control.check()  # neither a result nor an error of halted kernels means anything

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service: Service = scope["app"].state.service
        head, settings, admission = Head.of(scope), service.settings, service.admission
        media_type = negotiate(head.accept, self.offers)
        body = Body(head, self.takes_tables, settings)
        await service.check_open()
        admission.first_lane(body.size).check_room()
        job, gone = admission.new_job(), None

        def respond() -> Answer:
            job.control.check()
            request = body.parse(self.request, job)
            return self.respond(request, body, media_type, job, settings, service.metrics.count_fits)

        async def on_worker() -> Answer | None:
            if not (reply := await service.pool.ask((scope["path"], tuple(head), body.content, media_type), job)):
                return None
            status, headers, content, fits = reply
            service.metrics.count_fits(fits)
            return Answer.written(status, headers, content)

        service.in_progress += 1
        try:
            await body.receive(receive if ARRIVED in scope else Paced(receive, service), job)
            gone = asyncio.create_task(_abandon_on_hang_up(receive, job))
            is_small = self.suits_workers and body.size <= WORKER_BODY
            answer = await admission.run(respond, job, body.size, on_worker if is_small else None)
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
