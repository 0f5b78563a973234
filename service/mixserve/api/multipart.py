"""The parts of a multipart form, in memory: the service may have no disk to spool them to."""

from dataclasses import dataclass, field

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartState, parse_options_header

from mixserve.formats.errors import TooLarge, Unreadable

MOST_PARTS = 2000
_STEP = 1 << 20


@dataclass
class Part:
    name: str = ""
    filename: str | None = None
    content: bytearray = field(default_factory=bytearray)


def read_parts(form: bytearray, content_type: str) -> list[Part]:
    parts: list[Part] = []
    header, value = bytearray(), bytearray()

    def begin_part() -> None:
        if len(parts) == MOST_PARTS:
            raise TooLarge(f"The form has more than {MOST_PARTS} parts. Send the parts data and options.")
        parts.append(Part())

    def end_header() -> None:
        if header.lower() == b"content-disposition":
            _, options = parse_options_header(bytes(value))
            parts[-1].name = options.get(b"name", b"").decode(errors="replace")
            parts[-1].filename = options.get(b"filename", b"").decode(errors="replace")
        header.clear()
        value.clear()

    unreadable = Unreadable("The multipart body is broken or cut short. Let the client write it, as curl -F does.")
    if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
        raise unreadable
    try:
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": begin_part,
                "on_header_field": lambda data, start, end: header.extend(data[start:end]),
                "on_header_value": lambda data, start, end: value.extend(data[start:end]),
                "on_header_end": end_header,
                "on_part_data": lambda data, start, end: parts[-1].content.extend(data[start:end]),
            },
        )
        for start in range(0, len(form), _STEP):
            parser.write(bytes(memoryview(form)[start : start + _STEP]))
    except FormParserError:
        raise unreadable from None
    if parser.state != MultipartState.END:
        raise unreadable
    return parts
