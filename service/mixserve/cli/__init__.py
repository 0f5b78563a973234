"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import argparse
import os
import sys
from collections.abc import Sequence

from mixserve.cli.parser import Exit, build_parser


def main(arguments: Sequence[str] | None = None) -> int:
    # The core's pool owns the cores. This must be set before NumPy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    options = build_parser().parse_args(arguments)
    try:
        if options.command == "serve":
            return _serve(options)
        from mixserve.cli.commands import run

        return run(options)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.PIPE_CLOSED


def _serve(options: argparse.Namespace) -> int:
    from mixserve.api.server import serve
    from mixserve.settings import SettingsError

    try:
        serve(options.host, options.port)
    except SettingsError as error:
        print(f"mixserve: {error}", file=sys.stderr)
        return Exit.BAD_INPUT
    return Exit.DONE
