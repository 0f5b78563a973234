"""The commands and their operands. Nothing heavy is imported until a command is named."""

import argparse
from enum import IntEnum
from pkgutil import resolve_name
from typing import Any

from mixserve import __version__


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    NOT_CONVERGED = 3
    INTERRUPTED = 130
    PIPE_CLOSED = 141


_EXAMPLES = """examples:
  mixserve fit data.csv --plot fit.png
  mixserve fit data.csv -c mass -k gamma:1-3 -o fit.json
  mixserve fit data.csv --families all -p 0.99 --plot best.png
  mixserve simulate fit.json -n 1000 -o draws.csv
  mixserve evaluate fit.json -p 0.5,0.99
  mixserve plot fit.json data.csv --kind cdf -o cdf.svg

exit status: 0 done, 1 failed, 2 bad input, 3 a fit did not converge"""
_DATA = "CSV, Parquet, Arrow or JSON; - is standard input"
_MODEL = "a JSON file that holds a model or a fit result; - is standard input"


class _CommandParser(argparse.ArgumentParser):
    """Gains a flag for each option of its request when it is first used, since the schemas are slow to import."""

    request: str | None = None

    def parse_known_args(self, *arguments: Any, **options: Any) -> Any:
        if self.request:
            from mixserve.cli.flags import add_flags

            schema, self.request = resolve_name(f"mixserve.schemas.{self.request}"), None
            add_flags(self, schema, {action.dest for action in self._actions})
            self.set_defaults(request=schema)
        return super().parse_known_args(*arguments, **options)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mixserve",
        description="Fit and simulate normals and finite mixtures.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", parser_class=_CommandParser)

    def command(name: str, summary: str, operands: str, request: str) -> argparse.ArgumentParser:
        usage = f"mixserve {name} {operands} [options]"
        added = commands.add_parser(
            name, help=summary, description=f"{summary.capitalize()}.", usage=usage, allow_abbrev=False
        )
        added.prog, added.request = f"mixserve {name}", request
        return added

    fit = command("fit", "fit a mixture to a table", "[FILE]", "requests:MixtureRequest")
    fit.add_argument("file", metavar="FILE", nargs="?", default="-", help=f"{_DATA}, which is the default")
    _add_components(fit)
    _add_output(fit).add_argument("--plot", metavar="FILE", help="also draw the fit, into a .svg or .png file")

    simulate = command("simulate", "draw values from a model", "MODEL [FILE] -n N", "requests:SimulateRequest")
    simulate.add_argument("model", metavar="MODEL", help=_MODEL)
    simulate.add_argument("file", metavar="FILE", nargs="?", help=f"a regression's covariates: {_DATA}")
    simulate.add_argument("-n", type=float, required=True, help="how many draws, such as 500 or 1e6")
    simulate.add_argument("--labels", action="store_true", help="add the component of each draw")
    _add_output(simulate)

    evaluate = command(
        "evaluate", "give a model's densities, posteriors and quantiles", "MODEL [FILE]", "requests:EvaluateRequest"
    )
    evaluate.add_argument("model", metavar="MODEL", help=_MODEL)
    evaluate.add_argument("file", metavar="FILE", nargs="?", help=f"the values: {_DATA}")
    evaluate.add_argument("--at", type=numbers, metavar="X,...", help="the values, in place of a file")
    _add_output(evaluate)

    plot = command("plot", "draw a model and its data", "MODEL [FILE]", "plots:PlotRequest")
    plot.add_argument("model", metavar="MODEL", help=_MODEL)
    plot.add_argument("file", metavar="FILE", nargs="?", help=f"the data: {_DATA}")
    plot.add_argument("-o", "--output", metavar="FILE", help="a .svg or .png file (default: SVG into a pipe)")
    plot.add_argument("--reference", metavar="MODEL", help="a second model to draw, dashed")

    for reading in (fit, evaluate):
        closed = "whether a value equal to --truncation-lower was recorded (default: for a continuous model)"
        reading.add_argument("--closed", action=argparse.BooleanOptionalAction, help=closed)

    for remote in (fit, simulate, evaluate, plot):
        remote.add_argument("--url", help="let this server do the work; its key is read from MIXSERVE_API_KEY")

    serve = commands.add_parser("serve", help="run the HTTP service", description="Settings are MIXSERVE_* variables.")
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    serve.add_argument("--port", default=8000, type=int, help="the port to listen on (default: %(default)s)")
    return parser


def numbers(text: str) -> list[float]:
    return [float(word) for word in text.split(",")]


def _add_components(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("components")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    forms = "3 for three normals; normal:2,poisson:1; gamma:1-4 for a choice; or JSON (default: 1-9)"
    either("-k", "--components", metavar="K", help=forms)
    either("--start", metavar="MODEL", help="fit the components of this model, starting from it")
    either("--families", metavar="NAME,...", help="find the best single family among these; or all; or a JSON list")
    add("--group-by", action="append", metavar="NAME", help="fit each value of this column apart; repeat it for more")


def _add_output(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("output", "A terminal gets a table, and a pipe JSON.")
    group.add_argument("-o", "--output", metavar="FILE", help="a .json, .csv, .parquet or .arrow file")
    either = group.add_mutually_exclusive_group().add_argument
    for name in ("json", "csv", "table"):
        shown = "a table" if name == "table" else name.upper()
        either(f"--{name}", dest="format", action="store_const", const=name, help=f"print {shown}")
    return group
