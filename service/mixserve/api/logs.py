"""Logs as lines of JSON."""

import json
import logging
import sys
import time
import traceback
from collections import deque
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from typing import Any

log = logging.getLogger("mixserve")


def _line(created: float, level: str, message: str, fields: dict[str, Any]) -> dict[str, Any]:
    moment = datetime.fromtimestamp(created, UTC).isoformat(timespec="milliseconds")
    return {"time": moment, "level": level.lower(), "message": message, **fields}


class JsonFormatter(logging.Formatter):
    """A record's `fields` are added. Of an exception only the type and the place are, as its text may quote data."""

    def format(self, record: logging.LogRecord) -> str:
        line = _line(record.created, record.levelname, record.getMessage().strip(), getattr(record, "fields", {}))
        if record.exc_info and (error := record.exc_info[1]):
            line["error"] = repr(error) if hasattr(record, "is_free_of_data") else type(error).__name__
            line["traceback"] = [f"{f.filename}:{f.lineno} {f.name}" for f in traceback.extract_tb(error.__traceback__)]
        return json.dumps(line)


class BatchedLines(logging.Handler):
    """Holds the lines of requests until `flush`, since each write costs the event loop the GIL."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(JsonFormatter())
        self.lines: deque[str] = deque()

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(self.format(record))
        self.flush()

    def flush(self) -> None:
        with self.lock or nullcontext():
            if lines := [self.lines.popleft() for _ in range(len(self.lines))]:
                with suppress(OSError):  # a log that cannot be written must not stop the service
                    print("\n".join(lines), file=sys.stderr, flush=True)


_handler = BatchedLines()
flush_logs = _handler.flush


def log_request(level: int, fields: dict[str, Any]) -> None:
    """A record would take several times as long as the line, so one is made only for somebody else's handlers."""
    if _handler not in log.root.handlers:
        log.log(level, "request", extra={"fields": fields})
    elif log.isEnabledFor(level):
        _handler.lines.append(json.dumps(_line(time.time(), logging.getLevelName(level), "request", fields)))


def configure_logs(level: str) -> None:
    logging.basicConfig(handlers=[_handler], level=logging.WARNING, force=True)
    log.setLevel(level.upper())
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes the bytes that it cannot read
    logging.captureWarnings(True)
