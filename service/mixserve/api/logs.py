"""Logs as lines of JSON."""

import json
import logging
import sys
import traceback
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from logging.handlers import BufferingHandler


class JsonFormatter(logging.Formatter):
    """A record's `fields` are added. Of an exception only the type and the place are, as its text may quote data."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage().strip(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            line["error"] = repr(error) if hasattr(record, "is_free_of_data") else type(error).__name__
            line["traceback"] = [f"{f.filename}:{f.lineno} {f.name}" for f in traceback.extract_tb(error.__traceback__)]
        return json.dumps(line)


class BatchedLines(BufferingHandler):
    """Holds the lines of requests until `flush`, since each write costs the event loop the GIL."""

    def shouldFlush(self, record: logging.LogRecord) -> bool:
        return record.msg != "request" or super().shouldFlush(record)

    def flush(self) -> None:
        with self.lock or nullcontext():
            records, self.buffer = self.buffer, []
            if records:
                with suppress(OSError):  # a log that cannot be written must not stop the service
                    print("\n".join(map(self.format, records)), file=sys.stderr, flush=True)


def flush_logs() -> None:
    for handler in logging.getLogger().handlers:
        handler.flush()


def configure_logs(level: str) -> None:
    handler = BatchedLines(capacity=100)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("mixserve").setLevel(level.upper())
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes the bytes that it cannot read
    logging.captureWarnings(True)
