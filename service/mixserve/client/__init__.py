"""A typed client of the HTTP service. docs/client.md describes it."""

from mixserve.client.clients import AsyncClient, Client
from mixserve.client.errors import (
    ConnectionFailed,
    InvalidRequest,
    MixserveError,
    ServerFault,
    Unauthorized,
    Unavailable,
)

__all__ = [
    "AsyncClient",
    "Client",
    "ConnectionFailed",
    "InvalidRequest",
    "MixserveError",
    "ServerFault",
    "Unauthorized",
    "Unavailable",
]
