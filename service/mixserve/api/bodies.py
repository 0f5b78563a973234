"""From the bytes on the wire to a validated request."""

import gzip
import io
import zlib
from contextlib import suppress
from typing import Any, NamedTuple, Self

from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope

from mixserve import intake
from mixserve.api.admission import SMALL_BODY, Job
from mixserve.api.multipart import read_parts
from mixserve.core.errors import Cancelled, InputError
from mixserve.formats.errors import TooLarge, Unreadable
from mixserve.formats.json_reader import MAX_MATRICES, MAX_STRUCTURE, matrix_bytes, read_json
from mixserve.formats.json_writer import JSON
from mixserve.formats.tables import ARROW, CSV, PARQUET, media_type_of
from mixserve.problems import Refusal
from mixserve.settings import Settings

MULTIPART = "multipart/form-data"
TABLES = (CSV, PARQUET, ARROW)
BYTES_PER_BYTE = 4
"""The memory that reading a body takes, for each of its bytes."""

_ALIASES = {
    "": JSON,
    "application/x-www-form-urlencoded": JSON,  # what curl -d says
    "text/tab-separated-values": CSV,
    "application/x-parquet": PARQUET,
    "application/vnd.apache.arrow.file": ARROW,
}
_BYTES_PER_OPTION_BYTE = 30
"""Options become Python objects."""
_UNPACK_STEP = 1 << 20


class Head(NamedTuple):
    """All that the work needs of a request's line and headers."""

    query: bytes
    accept: str
    content_type: str
    encoding: str
    length: int

    @classmethod
    def of(cls, scope: Scope) -> Self:
        found: dict[bytes, list[bytes]] = {}
        for name, value in scope["headers"]:
            found.setdefault(name, []).append(value)
        return cls(
            scope["query_string"],
            b",".join(found.get(b"accept", ())).decode("latin-1"),
            found.get(b"content-type", (b"",))[0].decode("latin-1"),
            b",".join(found.get(b"content-encoding", ())).decode("latin-1"),
            int(found.get(b"content-length", (0,))[0]),
        )


class Body:
    """A request's body. The constructor refuses what the headers alone rule out."""

    def __init__(self, head: Head, takes_tables: bool, settings: Settings) -> None:
        self._query = head.query
        self._settings = settings
        self._content_type = head.content_type
        stated = self._content_type.partition(";")[0].strip().lower()
        self._media_type = JSON if stated.endswith("+json") else _ALIASES.get(stated, stated)
        accepted = (JSON, *TABLES, MULTIPART) if takes_tables else (JSON,)
        if self._media_type not in accepted:
            raise Refusal(415, f"This route cannot read that Content-Type. Send {' or '.join(accepted)}.")
        encoding = head.encoding.strip().lower() or "identity"
        if encoding not in ("identity", "gzip", "x-gzip"):
            raise Refusal(415, "That Content-Encoding is not read. Use gzip, or none.", {"accept-encoding": "gzip"})
        self._is_packed = encoding != "identity"
        self.content = bytearray()
        self.size = head.length
        self._check_size(self.size)

    async def receive(self, receive: Receive, job: Job) -> None:
        """Only what has arrived is reserved, so to announce a body takes nothing from other callers."""
        job.hold(0, BYTES_PER_BYTE * self.size)
        more = True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise Cancelled
            self.content += message.get("body", b"")
            more = message.get("more_body", False)
            self.size = max(self.size, len(self.content))
            self._check_size(self.size)
            job.hold(BYTES_PER_BYTE * len(self.content), BYTES_PER_BYTE * self.size)

    def parse(self, schema: type[intake.Request], job: Job) -> intake.Request:
        """Blocks, so call it on a thread."""
        job.reserve(job.held)  # a table's reader adds to what the body holds
        job.control.reserve_more = job.reserve_more
        content, media_type, settings = self.content, self._media_type, self._settings
        if len(content) > SMALL_BODY:  # only small ones are ever read again
            self.content = bytearray()
        if self._is_packed:
            with io.BytesIO(content) as packed:
                del content  # BytesIO has made a copy
                content = self._unpack(packed, job)
        pairs = QueryParams(self._query).multi_items() if self._query else []
        if media_type == JSON:
            return intake.from_json(schema, content, intake.options_from_text(pairs), settings, job.control)
        options: dict[str, Any] = {}
        if media_type == MULTIPART:
            content, media_type, options, more_pairs = self._read_form(content, job)
            pairs += more_pairs
        options = intake.merged(options, intake.options_from_text(pairs))
        # A small Parquet or Arrow file may unpack to far more, so the memory for it is reserved in steps.
        allowed = max(2 * self.size, _UNPACK_STEP)
        while allowed < settings.max_body_size:
            with suppress(TooLarge):
                tighter = settings.model_copy(update={"max_body_size": allowed})
                return intake.from_table(schema, content, media_type, options, tighter, job.control)
            allowed = min(4 * allowed, settings.max_body_size)
            job.hold(max(job.held, self.size + allowed))
        return intake.from_table(schema, content, media_type, options, settings, job.control)

    def _read_form(self, form: bytearray, job: Job) -> tuple[bytearray, str, dict[str, Any], list[tuple[str, str]]]:
        parts = read_parts(form, self._content_type)
        files = [part for part in parts if part.name == "data"]
        if len(files) != 1:
            raise InputError("A form needs one file named data, as curl -F data=@file.csv sends it.", "/data")
        content, filename = files[0].content, files[0].filename
        if content.startswith(b"\x1f\x8b"):
            content = self._unpack(io.BytesIO(content), job)
        option_bytes = sum(len(part.content) for part in parts if part.name != "data")
        if option_bytes > (most := MAX_STRUCTURE + MAX_MATRICES):
            raise TooLarge(f"The options are past the limit of {most:,} bytes. Put the data in the file.")
        # As in a JSON body, only a model's matrices get more room. `read_json` holds `options` to the same rule.
        fields = b"\0".join(part.content for part in parts if part.name not in ("data", "options"))
        if len(fields) > MAX_STRUCTURE and len(fields) > MAX_STRUCTURE + matrix_bytes(fields, job.control):
            raise TooLarge(f"The fields are past the limit of {MAX_STRUCTURE:,} bytes. Put the data in the file.")
        job.reserve_more(_BYTES_PER_OPTION_BYTE * option_bytes)
        options: dict[str, Any] = {}
        pairs = []
        for part in parts:
            if part.name == "options":
                if not isinstance(given := read_json(part.content), dict):
                    raise InputError('The options must be a JSON object, such as {"components": 2}.', "/options")
                options = intake.merged(options, given)
            elif part.name != "data":
                pairs.append((part.name, part.content.decode(errors="replace")))
        return content, media_type_of(filename, bytes(content[:16])), options, pairs

    def _unpack(self, packed: io.BytesIO, job: Job) -> bytearray:
        # The last four bytes claim the size. If that is too much, only count: the claim of a cut file is noise.
        only_count = int.from_bytes(packed.getbuffer()[-4:], "little") > self._settings.max_body_size
        content, size = bytearray(), 0
        try:
            with gzip.GzipFile(fileobj=packed) as file:
                while piece := file.read(_UNPACK_STEP):
                    job.control.check()
                    self._check_size(size := size + len(piece))
                    if not only_count:
                        self._grow_to(size, job)
                        content += piece
        except (OSError, EOFError, zlib.error):
            raise Unreadable("The body is not whole gzip. Pack it again, or drop Content-Encoding.") from None
        return content

    def _grow_to(self, size: int, job: Job) -> None:
        if size > self.size:
            job.hold(BYTES_PER_BYTE * size)
            self.size = size

    def _check_size(self, size: int) -> None:
        if size > (limit := self._settings.max_body_size):
            raise TooLarge(
                f"The body{', unpacked,' * self._is_packed} is past this server's limit of {limit:,} bytes. "
                "Send less, use Parquet or Arrow, or have the operator raise MIXSERVE_MAX_BODY_SIZE."
            )
