"""What an Arrow file or stream will unpack to, from its FlatBuffers headers: PyArrow does not tell until it unpacks."""

import struct
from collections.abc import Iterator

import numpy as np
import pyarrow as pa


class _FlatBuffer:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self.root = self.follow(0)

    def number(self, form: str, at: int) -> int:
        return int(struct.unpack_from(form, self._content, at)[0])

    def follow(self, at: int) -> int:
        return at + self.number("<I", at)

    def field(self, table: int, slot: int) -> int:
        """Where a field is, or 0 if it is absent."""
        slots = table - self.number("<i", table)
        offset = self.number("<H", slots + 4 + 2 * slot) if 4 + 2 * slot < self.number("<H", slots) else 0
        return table + offset if offset else 0

    def records(self, table: int, slot: int, form: str) -> Iterator[tuple[int, ...]]:
        if at := self.field(table, slot):
            first = self.follow(at) + 4
            size = struct.calcsize(form) * self.number("<I", first - 4)
            yield from struct.iter_unpack(form, self._content[first : first + size])


def file_messages(file: pa.Buffer) -> Iterator[pa.Message]:
    """The dictionaries and batches that the footer lists. Not every writer leaves a valid stream between them."""
    end = len(file) - 10
    footer = _FlatBuffer(bytes(memoryview(file)[end - struct.unpack_from("<i", file, end)[0] : end]))
    for slot in (2, 3):
        for start, _, _ in footer.records(footer.root, slot, "<QQQ"):
            yield pa.ipc.read_message(file[min(start, end) :])


def declared_size(message: pa.Message) -> tuple[int, int]:
    """The rows that a batch or a dictionary adds to the table, and its unpacked bytes."""
    content = message.metadata.to_pybytes()
    header, body = _FlatBuffer(content), message.body or b""
    batch, rows = header.follow(header.field(header.root, 2)), 0
    if message.type == "dictionary":
        batch = header.follow(header.field(batch, 1))
    elif at := header.field(batch, 0):
        rows = header.number("<Q", at)
    if not header.field(batch, 3) and b"ARROW:experimental_compression" not in content:
        return rows, len(content) + len(body)
    # A compressed buffer starts with its unpacked length.
    return rows, len(content) + sum(
        max(struct.unpack_from("<q", body, min(start, len(body)))[0], length)
        for start, length in header.records(batch, 2, "<QQ")
        if length
    )


def viewed_size(cells: pa.Array) -> int:
    """The bytes of text held as views, many of which may show one long run of bytes."""
    cells = cells.dictionary if pa.types.is_dictionary(cells.type) else cells
    if not (len(cells) and (pa.types.is_string_view(cells.type) or pa.types.is_binary_view(cells.type))):
        return 0
    return int(np.frombuffer(cells.buffers()[1], "<u4", 4 * len(cells))[::4].sum(dtype=np.int64))
