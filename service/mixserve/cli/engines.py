"""Where the work is done: in this process, or on a server. Both give the bytes that the route would."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from mixserve import intake, operations
from mixserve.core import Control, Workers
from mixserve.formats import result_tables
from mixserve.formats.errors import TooLarge, Unreadable
from mixserve.formats.json_writer import JSON, write_json
from mixserve.formats.tables import media_type_of, write_table
from mixserve.plots import FORMATS
from mixserve.schemas import requests
from mixserve.schemas.base import Schema
from mixserve.schemas.plots import PlotRequest
from mixserve.settings import Settings, variable

Fields = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class TableFile:
    name: str
    content: bytes


class Engine(Protocol):
    def __call__(self, route: str, fields: Fields, table: TableFile | None, media_type: str) -> Iterable[bytes]: ...


class Failure(Exception):
    """A server refused the work, or could not do it."""

    def __init__(self, message: str, is_bad_input: bool) -> None:
        super().__init__(message)
        self.is_bad_input = is_bad_input


_SCHEMAS: dict[str, type[Schema]] = {
    "fit/mixture": requests.MixtureRequest,
    "fit/batch": requests.Batch,
    "simulate": requests.SimulateRequest,
    "evaluate": requests.EvaluateRequest,
    "plot": PlotRequest,
}
_OPERATIONS: dict[str, Callable[[Any, operations.Context], operations.Result]] = {
    "fit/mixture": operations.fit_mixture,
    "fit/batch": operations.fit_batch,
    "simulate": operations.simulate,
    "evaluate": operations.evaluate,
}


def local_settings() -> Settings:
    """A server's limits shield its other callers. Here there are none, so only memory limits the sizes."""
    memory = Settings.from_environment().memory
    lifted = dict.fromkeys(("max_draws", "max_response_values", "max_time_limit", "max_batch_items"), 2**53)
    defaults = {variable(name): str(limit) for name, limit in (lifted | {"max_body_size": memory // 4}).items()}
    return Settings.from_environment(defaults | dict(os.environ))


def unpacked(content: bytes, limit: int) -> bytes:
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as file:
            pieces, size = [], 0
            while size <= limit and (piece := file.read(1 << 24)):
                pieces.append(piece)
                size += len(piece)
    except (OSError, EOFError, zlib.error):
        raise Unreadable("The file is not whole gzip. Pack it again.") from None
    if size > limit:
        raise TooLarge(f"The file unpacks to more than {limit:,} bytes. Raise MIXSERVE_MAX_BODY_SIZE.")
    return b"".join(pieces)


class Local:
    def __init__(self) -> None:
        settings = local_settings()
        self.context = operations.Context(settings, Control(Workers(settings.threads)), self._reserve)

    def interrupt(self, *_: object) -> None:
        """For SIGINT: the other threads must stop too, or the exit would wait for them."""
        self.context.control.cancel()
        raise KeyboardInterrupt

    def _reserve(self, size: int) -> None:
        if size > (memory := self.context.settings.memory):
            raise TooLarge(
                f"This needs about {size / 1e6:,.0f} MB of memory, and {memory / 1e6:,.0f} MB may be used. "
                "Ask for less, or raise MIXSERVE_MEMORY."
            )

    def __call__(self, route: str, fields: Fields, table: TableFile | None, media_type: str) -> Iterable[bytes]:
        context, schema = self.context, _SCHEMAS[route]
        request: Any
        if table:
            content = unpacked(table.content, context.settings.max_body_size)
            request = intake.from_table(
                schema, content, media_type_of(table.name, content[:16]), fields, context.settings
            )
        else:
            request = schema.model_validate(fields)
        if route == "plot":
            return [operations.plot(request, FORMATS[media_type], context)]
        if media_type == JSON:
            return write_json(_OPERATIONS[route](request, context))
        if route == "simulate":
            chunks = operations.simulate_chunks(request, operations.seed_of(request), context)
            return write_table(result_tables.simulation_table(chunks, bool(request.include)), media_type)
        # Fits are always asked for as JSON, since their status is needed.
        result = operations.evaluate(request, context)
        return write_table(result_tables.evaluation_table(result, request.probabilities), media_type)


class Remote:
    def __init__(self, url: str) -> None:
        self._url = url

    def __call__(self, route: str, fields: Fields, table: TableFile | None, media_type: str) -> Iterator[bytes]:
        from mixserve.client import Client, InvalidRequest, MixserveError
        from mixserve.client.bodies import Upload, body_of
        from mixserve.client.calls import Call

        try:
            body = body_of({**fields, "data": Upload(table.name, table.content)} if table else fields)
            with Client(self._url) as client:
                yield from client.stream(Call(route, body, bytes, media_type))
        except MixserveError as error:
            raise Failure(str(error), isinstance(error, InvalidRequest)) from None
