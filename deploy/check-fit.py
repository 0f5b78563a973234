"""Starts a command that serves mixserve, fits and plots through it, and stops it. Any failure gives a non-zero exit.

`{port}` in the command is a free port. It needs only the standard library, so it can check any installation.
"""

import json
import socket
import subprocess
import sys
import time
import urllib.request

with socket.create_server(("127.0.0.1", 0)) as listener:
    port = listener.getsockname()[1]
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(path: str, body: bytes | None = None, media_type: str = "application/json") -> bytes:
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, {"content-type": media_type})
    with opener.open(request, timeout=60) as response:
        return response.read()


started = time.monotonic()
server = subprocess.Popen([word.replace("{port}", str(port)) for word in sys.argv[1:]], cwd="/")
try:
    while True:
        try:
            call("/health/ready")
            break
        except OSError:
            if server.poll() is not None or time.monotonic() > started + 180:
                sys.exit("The server did not become ready.")
            time.sleep(0.1)
    seconds = time.monotonic() - started
    fit = json.loads(call("/fit/mixture?components=2", b"x\n1\n2\n3\n11\n12\n13\n", "text/csv"))
    means = [round(component["mean"], 4) for component in fit["model"]["components"]]
    if means != [2, 12]:
        sys.exit(f"The means should be 2 and 12, but are {means}.")
    if b"</svg>" not in call("/plot", json.dumps({"model": fit["model"]}).encode()):
        sys.exit("The plot is not an SVG picture.")
    call("/openapi.json")
finally:
    server.terminate()
    server.wait(30)
if server.returncode:
    sys.exit(f"On SIGTERM the server should exit with 0, but gave {server.returncode}.")
print(f"Ready after {seconds:.1f} s; fitted the means {means}, plotted them, and stopped cleanly.")
