"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import argparse
import os
import sys
from collections.abc import Sequence

from mixserve import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    # The core's pool owns the cores. This must be set before NumPy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    parser = argparse.ArgumentParser(prog="mixserve", description="Fit and simulate normals and finite mixtures.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    serve = commands.add_parser("serve", help="run the HTTP service", description="Settings are MIXSERVE_* variables.")
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    serve.add_argument("--port", default=8000, type=int, help="the port to listen on (default: %(default)s)")
    serve.set_defaults(run=_serve)
    options = parser.parse_args(arguments)
    return int(options.run(options))


def _serve(options: argparse.Namespace) -> int:
    from mixserve.api.server import serve
    from mixserve.settings import SettingsError

    try:
        serve(options.host, options.port)
    except SettingsError as error:
        print(f"mixserve: {error}", file=sys.stderr)
        return 2
    return 0
