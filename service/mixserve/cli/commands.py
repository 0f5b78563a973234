"""From a command's options to a request, and from its answer to output and an exit status."""

import math
from argparse import Namespace
from collections.abc import Callable, Iterable
from typing import Any

import orjson

from mixserve import core
from mixserve.cli import display, files
from mixserve.cli.engine import Engine, Failure, Fields, TableFile
from mixserve.cli.output import Output, tell
from mixserve.cli.parser import Exit
from mixserve.cli.progress import Progress
from mixserve.core import InputError
from mixserve.formats import result_tables
from mixserve.formats.json_writer import JSON
from mixserve.formats.tables import write_table
from mixserve.intake import options_from_text
from mixserve.problems import REFUSALS, problem_of
from mixserve.schemas.data import ColumnRoles, DataFields
from mixserve.schemas.plots import runners_up
from mixserve.schemas.requests import MixtureRequest
from mixserve.shorthand import as_fitted, parse_components

_PREVIEW_DRAWS = 1 << 16
"""A table shows only the first draws, which are the same for this many as for any larger number."""
_FIT_OPTIONS = MixtureRequest.model_fields.keys() - DataFields.model_fields.keys()


def run(options: Namespace) -> Exit:
    try:
        with Progress("Reading") as progress:
            return getattr(_Command(options, progress), options.command)()  # type: ignore[no-any-return]
    except REFUSALS as error:
        tell(problem_of(error)["detail"])
    except BrokenPipeError:
        raise
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        tell(f"{error.filename2 or error.filename}: {error.strerror}.")
    except (Failure, OSError) as error:
        tell(str(error))
        return Exit.FAILED
    return Exit.BAD_INPUT


def _engine(url: str | None, progress: Progress) -> Engine:
    """Neither loads what only the other needs."""
    if url:
        from mixserve.cli.remote import Remote

        return Remote(url)
    from mixserve.cli.local import Local

    return Local(progress)


class _Command:
    def __init__(self, options: Namespace, progress: Progress) -> None:
        self._options, self._progress = options, progress
        self._given = {name: value for name, value in vars(options).items() if value is not None}
        sources = self._pick("file", "model", "reference", "start")
        if list(sources.values()).count("-") > 1:
            raise InputError("Only one file can come from standard input. Name the other.")
        sources.pop("start", None)  # a fit may replace the one that it started from
        files.check_targets(self._pick("output", "plot").values(), sources.values())
        self._output, self._engine = Output(options, progress), _engine(options.url, progress)

    def fit(self) -> Exit:
        options, output = self._options, self._output
        picture_type = options.plot and files.type_of(options.plot, files.PICTURE_TYPES)
        if options.plot and options.group_by:
            raise InputError("--plot draws one fit, and --group-by makes many. Leave one out.")
        reading, table = self._data()
        fields = reading | self._request_options() | self._pick("group_by")
        if options.components is not None:
            fields["components"] = parse_components(options.components)
        if options.start:
            start = files.read_fit(options.start)["model"]
            fields["components"] = start["components"]
            # A start for several columns is right only in their order.
            if len(start.get("columns") or ()) > 1 and _has_columns(table, reading) and "columns" not in reading:
                fields["columns"] = reading["columns"] = start["columns"]
        route = "fit/batch" if options.group_by else "fit/distribution" if options.families else "fit/mixture"
        if options.families and (options.group_by or options.families != "all"):
            fields |= options_from_text([("families", options.families)])
        answer = b"".join(self._ask("Fitting", route, fields, table, JSON))
        result = orjson.loads(answer)
        as_table = result_tables.batch_table if options.group_by else result_tables.fit_table
        parts = [answer] if output.media_type == JSON else write_table(as_table(result), output.media_type)
        if output.file:
            output.send(parts)
        try:
            if picture_type:
                drawing = {name: value for name, value in reading.items() if name not in _FIT_OPTIONS}
                drawing |= {"model": result["model"], "resolution": result["resolution"] or None}
                drawing["alternatives"] = runners_up(result) or None
                files.write(options.plot, self._ask("Drawing", "plot", drawing, table, picture_type))
        finally:  # the fit is given even if its plot fails
            self._progress.stop()
            if output.wants_table:
                output.show(display.batch_lines(result) if options.group_by else display.fit_lines(result))
            elif not output.file:
                output.send(parts)
            status = _judge(result["results"] if options.group_by else [{"result": result}])
        return status

    def simulate(self) -> Exit:
        options = self._options
        fields, table = self._data()
        fields |= {"seed": core.fresh_seed(), **self._request_options()}
        fields["model"] = files.read_fit(options.model)["model"]
        if options.labels:
            fields["include"] = [*fields.get("include", ()), "labels"]
        if self._output.is_table_only and options.n.is_integer():
            fields["n"] = min(options.n, _PREVIEW_DRAWS)
        names = fields["model"].get("columns")
        self._answer(
            "Drawing", "simulate", fields, table, lambda draws: display.simulation_lines(draws, names, options.n)
        )
        if options.seed is None and self._output.media_type != JSON:  # a table has no place for it
            tell(f"The seed was {fields['seed']}.")
        return Exit.DONE

    def evaluate(self) -> Exit:
        if self._options.at and self._options.file:
            raise InputError("Give the values either in a file or with --at, not both.")
        if not self._pick("at", "file", "probabilities"):
            raise InputError("There is nothing to evaluate. Give a file, --at or --probabilities.")
        fields, table = self._model_and_data()
        fields |= {"data": self._options.at} if self._options.at else {}
        self._answer("Evaluating", "evaluate", fields, table, lambda result: display.evaluation_lines(result, fields))
        return Exit.DONE

    def plot(self) -> Exit:
        fields, table = self._model_and_data()
        if self._options.reference:
            fields["reference"] = files.read_fit(self._options.reference)["model"]
        self._output.send(self._ask("Drawing", "plot", fields, table, self._output.media_type))
        return Exit.DONE

    def _pick(self, *names: str) -> Fields:
        return {name: self._given[name] for name in names if name in self._given}

    def _request_options(self) -> Fields:
        """All that were given but those that say how to read the data."""
        return self._pick(
            *(name for name in self._options.request.model_fields if name not in ColumnRoles.model_fields)
        )

    def _data(self) -> tuple[Fields, TableFile | None]:
        """The fields that say how to read the data, and the table unless the data are among them."""
        fields = self._pick(*ColumnRoles.model_fields)
        if "skip_rows" in fields:
            fields["skip_rows"] = [word for word in fields["skip_rows"] if word]
        for end in ("lower", "upper"):
            try:
                number = float(fields.get(f"truncation_{end}", ""))
            except ValueError:
                continue
            del fields[f"truncation_{end}"]
            if number != (math.inf if end == "upper" else -math.inf):
                fields.setdefault("truncation", {})[end] = number
        if "closed" in self._given:
            fields.setdefault("truncation", {})["closed"] = self._given["closed"]
        found = files.read_data(self._options.file) if self._options.file else {}
        if isinstance(found, TableFile):
            return fields, found
        if not _has_columns(None, found) and (fields.keys() - {"truncation", "cumulative"} or self._pick("group_by")):
            raise InputError("Only a table has columns to name. Give CSV, Parquet or Arrow, or leave the names out.")
        # What a fit's request or a simulation holds beside its data is passed over, where it has no use.
        unused = {"labels"} if self._options.command == "fit" else {"labels", *_FIT_OPTIONS}
        return {name: value for name, value in found.items() if name not in unused} | fields, None

    def _model_and_data(self) -> tuple[Fields, TableFile | None]:
        fit = files.read_fit(self._options.model)
        fields, table = self._data()
        fields |= as_fitted(fit)
        if self._options.command == "plot" and (others := runners_up(fit)):
            fields["alternatives"] = others
        return fields | self._request_options() | {"model": fit["model"]}, table

    def _ask(self, activity: str, route: str, fields: Fields, table: TableFile | None, accept: str) -> Iterable[bytes]:
        self._progress.activity = activity
        return self._progress.counted(self._engine(route, fields, table, accept))

    def _answer(
        self, activity: str, route: str, fields: Fields, table: TableFile | None, lines: Callable[[Any], list[str]]
    ) -> None:
        parts = self._ask(activity, route, fields, table, self._output.media_type)
        if self._output.is_table_only:
            result = orjson.loads(b"".join(parts))
            self._output.show(lines(result))
            for warning in result.get("warnings", ()):
                tell(warning["message"])
        else:
            self._output.send(parts)
        self._progress.stop()


def _has_columns(table: TableFile | None, fields: Fields) -> bool:
    return table is not None or (isinstance(data := fields.get("data"), dict) and "table" in data)


def _judge(outcomes: list[Fields]) -> Exit:
    """Tells of each problem, warning and fit that did not converge, and gives the worst status."""
    messages: dict[str, None] = {}
    status = Exit.DONE
    for outcome in outcomes:
        group = f"{outcome['id'] or '(no label)'}: " if "id" in outcome else ""
        if fit := outcome.get("result"):
            for warning in fit["warnings"]:
                messages[("" if warning["code"] == "columns_left_out" else group) + warning["message"]] = None
            if not fit["converged"]:
                messages[f"{group}The fit did not converge: its status is {fit['status']}."] = None
                status = status or Exit.NOT_CONVERGED
        else:
            messages[group + outcome["problem"]["detail"]] = None
            status = Exit.BAD_INPUT
    for message in messages:
        tell(message)
    return status
