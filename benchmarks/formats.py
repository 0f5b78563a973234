"""Time and peak memory of each format, in and out, on a fresh server each time. Linux only.

It fails if a peak passes four times the body plus the array.
"""

import argparse
import gzip
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.calls import (
    FORMATS,
    TWO_NORMALS,
    Request,
    duration,
    json_request,
    median_time,
    print_header,
    print_row,
    send,
    two_normals,
    upload,
)
from benchmarks.servers import running_server


def values_in(media_type: str, n: int) -> Request:
    if media_type == FORMATS["JSON"]:
        return json_request("/fit/normal", data=two_normals(n))
    return upload("/fit/normal", media_type, x=two_normals(n))


def values_out(media_type: str, n: int) -> Request:
    return json_request("/simulate", media_type, model=TWO_NORMALS, n=n, seed=1)


def gzipped(n: int) -> Request:
    return Request("/fit/normal", gzip.compress(values_in(FORMATS["JSON"], n).body, 1), {"content-encoding": "gzip"})


def multipart(n: int) -> Request:
    head = b'--edge\r\ncontent-disposition: form-data; name="data"; filename="x.csv"\r\n\r\n'
    body = head + values_in(FORMATS["CSV"], n).body + b"\r\n--edge--\r\n"
    return Request("/fit/normal", body, {"content-type": "multipart/form-data; boundary=edge"})


def cases() -> Iterator[tuple[str, Callable[[int], Request]]]:
    for name, media_type in FORMATS.items():
        yield f"{name} in", partial(values_in, media_type)
    yield "JSON in, whole numbers", lambda n: json_request("/fit/normal", data=two_normals(n).astype(int))
    yield "JSON in, rows of 4", lambda n: json_request("/fit/normal", data=two_normals(n).reshape(-1, 4))
    yield "JSON in, gzip", gzipped
    yield "CSV in, multipart", multipart
    for name, media_type in FORMATS.items():
        yield f"{name} out", partial(values_out, media_type)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--only", default="", help="run only the rows that hold this text")
    options = parser.parse_args()
    print_header("format", "values", "body", "time", "peak memory added", "4 × body + array")
    over = []
    for name, make in (case for case in cases() if options.only in case[0]):
        for n in options.sizes:
            request = make(n)
            with running_server() as server:
                send(server.url, make(1000))  # so that loading a library is not counted
                Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
                before = server.memory()
                size = max(len(request.body), len(send(server.url, request)[1]))
                added = server.memory("VmHWM") - before
                seconds, _ = median_time(server.url, request, 1)
            if added > (bound := 4 * size + 8 * n):
                over.append(f"{name} at {n:,}")
            megabytes = [f"{amount / 1e6:,.0f} MB" for amount in (size, added, bound)]
            print_row(name, f"{n:,}", megabytes[0], duration(seconds), *megabytes[1:])
    if over:
        sys.exit(f"Past the bound: {'; '.join(over)}.")


if __name__ == "__main__":
    main()
