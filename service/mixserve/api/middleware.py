"""What surrounds every request: an id, a log line, metrics, the key check, and a problem document for each error."""

import hashlib
import hmac
import logging
import random
import re
import time
from collections.abc import Sequence

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mixserve.api.answers import problem_response
from mixserve.api.logs import log_request
from mixserve.api.metrics import Metrics
from mixserve.api.routes.work import WORK
from mixserve.core.errors import Cancelled
from mixserve.problems import REFUSALS, Refusal

CLIENT_LEFT = 499
_REQUEST_ID = re.compile(rb"[\w.:=-]{1,128}")
_PUBLIC = re.compile(r"/|/docs/?|/openapi\.json|/favicon\.ico|/health/(live|ready)|/static/.*")
_PROBES = ("/health/live", "/health/ready", "/metrics")

log = logging.getLogger("mixserve")


def is_public(path: str) -> bool:
    return bool(_PUBLIC.fullmatch(path))


def _header(scope: Scope, name: bytes) -> bytes:
    return next((bytes(value) for key, value in scope["headers"] if key == name), b"")


class Observed:
    """Gives the request an id, and counts and logs it."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), CLIENT_LEFT
        given = _header(scope, b"x-request-id")
        request_id = given if _REQUEST_ID.fullmatch(given) else b"%016x" % random.getrandbits(64)
        scope["request_id"] = request_id.decode()

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                marks = (b"x-request-id", request_id), (b"x-content-type-options", b"nosniff")
                message["headers"] = [*message.get("headers", ()), *marks]
            await send(message)

        try:
            await self._app(scope, receive, send_marked)
        finally:
            seconds = time.perf_counter() - started
            # The route's template, never the path or the query, which are the caller's text.
            route = scope["path"] if scope["path"] in WORK else getattr(scope.get("route"), "path", "other")
            self._metrics.count_request(route, status, seconds)
            level = logging.DEBUG if route in _PROBES else logging.INFO
            fields = {"request_id": scope["request_id"], "method": scope["method"], "route": route, "status": status}
            log_request(level, fields | {"seconds": round(seconds, 5)})


class Guarded:
    """Asks for a key, if there are any, and turns each error into its problem document."""

    def __init__(self, app: ASGIApp, keys: Sequence[str]) -> None:
        self._app = app
        self._digests = [hashlib.sha256(key.encode()).digest() for key in keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        has_started = False

        async def send_noted(message: Message) -> None:
            nonlocal has_started
            has_started = True
            await send(message)

        try:
            if self._digests and not is_public(scope["path"]):
                self._check_key(scope)
            await self._app(scope, receive, send_noted)
        except Cancelled:
            pass
        except Exception as error:
            if isinstance(error, MemoryError):  # the budget or an estimate is wrong, which the operator should know
                log.warning("out of memory", exc_info=True, extra={"fields": {"request_id": scope["request_id"]}})
            elif not isinstance(error, REFUSALS):
                log.exception("fault", extra={"fields": {"request_id": scope["request_id"]}})
                error = Refusal(500, f"This is a fault in mixserve. Report it with the id {scope['request_id']}.")
            # Once the headers are out, the server cuts the connection, which tells the caller that the body is short.
            if not has_started:
                await problem_response(error)(scope, receive, send)

    def _check_key(self, scope: Scope) -> None:
        scheme, _, key = _header(scope, b"authorization").partition(b" ")
        # Digests have one length, and all are compared, so the time says nothing of any key.
        digest = hashlib.sha256(key.strip()).digest()
        if not sum(hmac.compare_digest(digest, known) for known in self._digests) or scheme.lower() != b"bearer":
            detail = "This server needs a valid API key. Send it in the header Authorization: Bearer KEY."
            raise Refusal(401, detail, {"www-authenticate": "Bearer"})
