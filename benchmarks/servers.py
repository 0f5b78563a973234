"""A real server on a free loopback port, for benchmarks and tests.

`python -m benchmarks.servers COMMAND...` runs a command while one is up, with its address in MIXSERVE_URL.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

MIXSERVE = (sys.executable, "-m", "mixserve", "serve")


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    log: Path
    seconds_to_ready: float = 0.0

    def client(self, **options) -> httpx.Client:
        return httpx.Client(base_url=self.url, trust_env=False, **{"timeout": 600, **options})

    def memory(self, field: str = "VmRSS") -> int:
        """Bytes resident, or with `VmHWM` their peak. Linux only."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running_server(
    environment: Mapping[str, str] | None = None, command: Sequence[str] = MIXSERVE, wait_for: str = "/health/ready"
) -> Iterator[Server]:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with tempfile.NamedTemporaryFile(suffix=".log") as log, httpx.Client(trust_env=False) as probe:
        started = time.perf_counter()
        process = subprocess.Popen(
            [*command, "--port", str(port)], env={**os.environ, **(environment or {})}, stdout=log, stderr=log
        )
        server = Server(url, process, Path(log.name))
        try:
            while not _answers(probe, url + wait_for):
                if process.poll() is not None or time.perf_counter() > started + 300:
                    raise RuntimeError(f"The server did not start:\n{server.log.read_text()}")
                time.sleep(0.03)
            server.seconds_to_ready = time.perf_counter() - started
            yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            process.wait()


def _answers(probe: httpx.Client, url: str) -> bool:
    try:
        return probe.get(url).is_success
    except httpx.TransportError:
        return False


if __name__ == "__main__":
    with running_server() as server:
        status = subprocess.call(sys.argv[1:], env={**os.environ, "MIXSERVE_URL": server.url})
        sys.stderr.writelines(line for line in server.log.read_text().splitlines(True) if '"info"' not in line)
    sys.exit(status)
