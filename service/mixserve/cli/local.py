"""Does the work in this process."""

import gzip
import io
import os
import signal
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from mixserve import intake, operations
from mixserve.cli.engine import Fields, TableFile
from mixserve.cli.progress import Progress
from mixserve.core import Control, InputError, Workers, warm_up
from mixserve.formats import result_tables
from mixserve.formats.errors import TooLarge, Unreadable
from mixserve.formats.json_writer import JSON, write_json
from mixserve.formats.tables import media_type_of, write_table
from mixserve.limits import check_memory
from mixserve.plots import FORMATS
from mixserve.schemas import requests
from mixserve.schemas.base import Schema
from mixserve.schemas.plots import PlotRequest
from mixserve.settings import Settings, SettingsError, variable

_ROUTES: dict[str, tuple[type[Schema], Callable[..., Any]]] = {
    "fit/mixture": (requests.MixtureRequest, operations.fit_mixture),
    "fit/distribution": (requests.DistributionRequest, operations.fit_distribution),
    "fit/batch": (requests.Batch, operations.fit_batch),
    "simulate": (requests.SimulateRequest, operations.simulate),
    "evaluate": (requests.EvaluateRequest, operations.evaluate),
    "plot": (PlotRequest, operations.plot),
}


class Local:
    def __init__(self, progress: Progress) -> None:
        try:
            settings = _settings()
        except SettingsError as error:
            raise InputError(str(error)) from None
        self._progress = progress
        self._context = operations.Context(settings, Control(Workers(settings.threads)), self._reserve)
        signal.signal(signal.SIGINT, self._interrupt)

    def __call__(self, route: str, fields: Fields, table: TableFile | None, media_type: str) -> Iterable[bytes]:
        context, (schema, operation) = self._context, _ROUTES[route]
        request: Any
        if table:
            content = _unpacked(table.content, context.settings.max_body_size)
            table_type = media_type_of(table.name, content[:16])
            request = intake.from_table(schema, content, table_type, fields, context.settings)
        else:
            request = intake.from_fields(schema, fields, context.settings)
        if route != "simulate":
            activity, self._progress.activity = self._progress.activity, "Compiling, which only the first run needs"
            warm_up()
            self._progress.activity = activity
        if route == "plot":
            return [operation(request, FORMATS[media_type], context)]
        if media_type == JSON:  # as fits always are, since their status is needed
            return write_json(operation(request, context))
        if route == "simulate":
            batches: Iterable[Any] = operations.simulate_columns(request, operations.seed_of(request), context)
        else:
            batches = result_tables.evaluation_table(operation(request, context), request.probabilities)
        return write_table(batches, media_type)

    def _interrupt(self, *_: object) -> None:
        """The other threads must stop too, or the exit would wait for them."""
        self._context.control.cancel()
        raise KeyboardInterrupt

    def _reserve(self, size: int) -> None:
        check_memory(size, self._context.settings.memory)


def _settings() -> Settings:
    """A server's limits shield its other callers. Here there are none, so only memory limits the sizes."""
    memory = Settings.from_environment().memory
    lifted = dict.fromkeys(("max_draws", "max_response_values", "max_time_limit", "max_batch_items"), 2**53)
    defaults = {variable(name): str(limit) for name, limit in (lifted | {"max_body_size": memory // 4}).items()}
    return Settings.from_environment(defaults | dict(os.environ))


def _unpacked(content: bytes, limit: int) -> bytes:
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        with gzip.open(io.BytesIO(content)) as file:
            content = file.read(limit + 1)
    except (OSError, EOFError, zlib.error):
        raise Unreadable("The file is not whole gzip. Pack it again.") from None
    if len(content) > limit:
        raise TooLarge(f"The file unpacks to more than {limit:,} bytes. Raise MIXSERVE_MAX_BODY_SIZE.")
    return content
