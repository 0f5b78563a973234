"""Routes that do work: the way from a request's first byte, through the queue, to its response."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from fastapi import APIRouter
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from mixserve.api.admission import SMALL_BODY, Job
from mixserve.api.answers import Answer, negotiate
from mixserve.api.bodies import TABLES, Body
from mixserve.api.service import Service
from mixserve.formats.json_writer import JSON, write_json
from mixserve.formats.tables import write_table
from mixserve.operations import Context
from mixserve.schemas.base import Schema
from mixserve.schemas.data import DataFields
from mixserve.schemas.requests import Batch

Handler = TypeVar("Handler", bound=Callable[[Any, "Call"], Answer])


@dataclass(frozen=True, slots=True)
class Call:
    """What a handler gets beside its request."""

    context: Context
    media_type: str
    """The one that the caller accepts, of those that the route offers."""
    service: Service

    def answer(self, result: Mapping[str, Any], as_table: Callable[[Any], Iterable[Any]]) -> Answer:
        parts = write_json(result) if self.media_type == JSON else write_table(as_table(result), self.media_type)
        return Answer(parts, self.media_type)


@dataclass(frozen=True, slots=True)
class Work:
    handler: Callable[[Any, Call], Answer]
    request: type[Schema]
    response: type[BaseModel] | None
    """The shape of the answer in JSON."""
    offers: tuple[str, ...]
    documented: type[Schema]

    @property
    def takes_tables(self) -> bool:
        return issubclass(self.request, DataFields | Batch)

    async def endpoint(self, request: Request) -> Response:
        return _Exchange(self, request)


def work_route(
    router: APIRouter,
    path: str,
    summary: str,
    request: type[Schema],
    response: type[BaseModel] | None = None,
    offers: tuple[str, ...] = (JSON, *TABLES),
    documented: type[Schema] | None = None,
) -> Callable[[Handler], Handler]:
    """Adds a POST route whose handler runs on a thread, once admitted. The handler's name is the operation's id.

    FastAPI is not given the schemas, since it would make a Python object of each number on the event loop.
    `documented` stands for `request` in the spec.
    """

    def add(handler: Handler) -> Handler:
        work = Work(handler, request, response, offers, documented or request)
        router.post(
            path,
            operation_id=handler.__name__,
            summary=summary,
            description=handler.__doc__,
        )(work.endpoint)
        WORK[path] = work
        return handler

    return add


WORK: dict[str, Work] = {}
"""Every work route, by its path."""


class _Exchange(Response):
    """The whole exchange is the response, so that its memory stays reserved until the last byte is sent."""

    def __init__(self, work: Work, request: Request) -> None:
        self.background = None
        self._work = work
        self._request = request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service: Service = scope["app"].state.service
        work, settings, admission = self._work, service.settings, service.admission
        media_type = negotiate(self._request.headers.get("accept", ""), work.offers)
        body = Body(self._request, work.takes_tables, settings)
        await service.check_open()
        admission.first_lane(body.size).check_room()
        job, gone = admission.new_job(), None

        def respond() -> Answer:
            job.control.check()
            request = body.parse(work.request, job)
            if len(body.content) > SMALL_BODY:  # it will not be read again
                body.content = bytearray()
            context = Context(settings, job.control, lambda size: job.hold(max(job.held, size + body.size)))
            return work.handler(request, Call(context, media_type, service))

        service.in_progress += 1
        try:
            await body.receive(job)
            gone = asyncio.create_task(_abandon_on_hang_up(receive, job))
            answer = await admission.run(respond, job, body.size)
            await answer.send(send, admission.writers, gone, settings.client_timeout)
        finally:
            service.in_progress -= 1
            job.control.cancel()
            job.hold(0)
            if gone:
                gone.cancel()


async def _abandon_on_hang_up(receive: Receive, job: Job) -> None:
    await receive()  # after the body, the only message is the disconnect
    job.abandon()
