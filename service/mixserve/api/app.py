"""The app factory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from mixserve import __version__
from mixserve.api.answers import problem_response
from mixserve.api.middleware import Guarded, Observed
from mixserve.api.routes import pages, status
from mixserve.api.routes.work import WORK
from mixserve.api.service import Service
from mixserve.api.spec import build_spec
from mixserve.problems import Refusal
from mixserve.settings import Settings

_MENDS = {
    404: "There is no such route. /docs lists them.",
    405: "This route does not take that method. The Allow header names those that it takes.",
}


class _App(FastAPI):
    """Hands work straight to its route. FastAPI's own layers would do nothing for it, at a fifth of the HTTP's cost."""

    work: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            if scope["path"] != pages.SLASHED_DOCS:  # a redirect would have to guess a proxy's address
                scope["path"] = scope["path"].rstrip("/") or "/"
            if scope["method"] == "POST" and scope["path"] in WORK:
                scope["app"] = self
                await self.work(scope, receive, send)
                return
        await super().__call__(scope, receive, send)


def _surrounded(app: ASGIApp, service: Service) -> ASGIApp:
    app = Guarded(app, service.settings.api_keys)
    if service.settings.cors_origins:
        app = CORSMiddleware(
            app,
            allow_origins=service.settings.cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["authorization", "content-encoding", "content-type", "x-request-id"],
            expose_headers=["mixserve-seed", "retry-after", "x-request-id"],
        )
    return Observed(app, service.metrics)


def create_app(settings: Settings | None = None) -> FastAPI:
    settings = settings or Settings.from_environment()
    service = Service(settings)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        service.start()
        yield

    app = _App(
        title="mixserve",
        summary="Fits and simulates normal distributions and finite mixtures.",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _refuse},
    )
    app.state.service = service
    app.router.routes[:0] = [Route(path, work, methods=["POST"]) for path, work in WORK.items()]
    app.include_router(status.router)
    app.include_router(pages.router)
    app.openapi = cache(partial(build_spec, app, needs_key=bool(settings.api_keys)))  # type: ignore[method-assign]
    app.add_middleware(_surrounded, service)
    app.work = _surrounded(lambda scope, receive, send: WORK[scope["path"]](scope, receive, send), service)
    return app


async def _refuse(request: Request, error: Any) -> Response:
    return problem_response(Refusal(error.status_code, _MENDS.get(error.status_code, error.detail), error.headers))
