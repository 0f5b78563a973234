"""Shared fixtures. They import what they need when they are used, so the core's tests need no web framework."""

import time
from contextlib import ExitStack, contextmanager

import pytest


@contextmanager
def _ready_client(**settings):
    from starlette.testclient import TestClient

    from mixserve.api.app import create_app
    from mixserve.settings import Settings

    app = create_app(Settings(**settings))
    with TestClient(app) as client:
        while app.state.service.status == "starting":
            time.sleep(0.005)
        yield client


@pytest.fixture(scope="session")
def client():
    """An httpx client of an app in this process, with the default settings."""
    with _ready_client() as client:
        yield client


@pytest.fixture
def make_client():
    """`make_client(max_draws=5)` is as `client`, with other settings."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(_ready_client(**settings))


@pytest.fixture(scope="session")
def server():
    """A real `mixserve serve` with the default settings: `server.url`, `server.client()`."""
    from benchmarks.servers import running_server

    with running_server() as server:
        yield server


@pytest.fixture
def make_server():
    """`make_server(MIXSERVE_THREADS="1")` is as `server`, with these variables."""
    from benchmarks.servers import running_server

    with ExitStack() as stack:
        yield lambda **environment: stack.enter_context(running_server(environment))
