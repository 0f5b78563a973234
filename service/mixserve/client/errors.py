"""What the client raises."""

import httpx
from pydantic import ValidationError

from mixserve.schemas.problems import Problem


class MixserveError(Exception):
    """`problem` is the server's problem document, if it sent one."""

    def __init__(self, message: str, problem: Problem | None = None) -> None:
        super().__init__(message)
        self.problem = problem


class InvalidRequest(MixserveError, ValueError):
    """The request cannot be served as written, so sending it again will not help."""


class Unauthorized(MixserveError):
    """The server needs an API key, or another one."""


class Unavailable(MixserveError):
    """The server was still starting, stopping or full when the retries ran out."""


class ServerFault(MixserveError):
    """The server failed, or what answered was not mixserve."""


class ConnectionFailed(MixserveError):
    """No whole answer came."""


def error_of(response: httpx.Response) -> MixserveError:
    try:
        problem = Problem.model_validate_json(response.content)
        message = problem.detail
    except ValidationError:
        url = response.url.copy_with(userinfo=b"")
        problem, message = None, f"{url} answered {response.status_code} {response.reason_phrase}."
    if response.status_code in (401, 403):
        return Unauthorized(f"{message} The client reads it from api_key or MIXSERVE_API_KEY.", problem)
    if response.status_code == 503:
        return Unavailable(message, problem)
    return (InvalidRequest if response.status_code in (400, 413, 415, 422) else ServerFault)(message, problem)
