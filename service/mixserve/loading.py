"""From the data of a request to the core's form, and from the core's answer back to the names and lines of a table."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from mixserve.core.control import Control
from mixserve.core.data import Data
from mixserve.core.errors import InputError
from mixserve.core.tables.models import design_of
from mixserve.formats.histograms import from_upper_ends
from mixserve.formats.table import fold, with_places
from mixserve.formats.tables import read_json_table, roles_for
from mixserve.schemas.data import DataFields, Dataset, Intervals, JsonTable, Loaded
from mixserve.schemas.requests import CovariateRows


def load(request: DataFields, control: Control) -> Loaded:
    """The request's data, with its weights and truncation."""
    given = request.data
    if given is None:
        raise InputError("There are no data for the weights or the truncation. Add data, or leave them out.", "/data")
    if isinstance(given, Dataset):
        raise InputError(
            "Only /fit/normal, /fit/mixture and /fit/distribution take a data set. Send the data itself.",
            "/data/dataset",
        )
    if isinstance(given, Intervals):
        return _with_lists(Loaded(Data(lower=given.lower, upper=given.upper)), request, given)
    if isinstance(given, JsonTable):
        given = read_json_table(given.table, roles_for(given, request), control)
    return _with_lists(given if isinstance(given, Loaded) else Loaded(Data(values=given)), request)


def load_if_given(request: DataFields, control: Control) -> Loaded | None:
    is_given = request.truncation or request.data is not None or request.sample_weights is not None
    is_given = is_given or request.known_labels is not None
    return load(request, control) if is_given else None


def load_covariates(request: CovariateRows, control: Control) -> Loaded | None:
    """The rows that a regression draws its outcomes for."""
    if isinstance(given := request.data, JsonTable):
        return read_json_table(given.table, roles_for(given, request), control)
    return given


def _with_lists(loaded: Loaded, request: DataFields, intervals: Intervals | None = None) -> Loaded:
    more: dict[str, Any] = {"sample_weights": request.sample_weights, "known_labels": request.known_labels}
    if request.truncation:
        more |= {"truncation_lower": request.truncation.lower, "truncation_upper": request.truncation.upper}
    for name, value in more.items():
        if value is not None:
            if getattr(loaded.data, name) is not None:
                raise InputError(f"{name} is given both as a column and as a value. Give it once.", "/truncation")
            loaded = replace(loaded, data=replace(loaded.data, **{name: value}))
    if intervals and intervals.lower is None:
        return Loaded(from_upper_ends(loaded.data, intervals.cumulative, lambda index: f"the bin at index {index}"))
    if intervals and intervals.cumulative:
        raise InputError("`cumulative` is for a histogram with `upper` alone.", "/data/cumulative")
    return loaded


def with_source(result: Any, loaded: Loaded) -> dict[str, Any]:
    """The result, with the names of the table's columns and its reader's warnings."""
    if not loaded.columns:
        return dict(result)
    named = {**result, "columns": loaded.columns, "warnings": [*loaded.warnings, *result.get("warnings", ())]}
    return with_named_model(named, loaded)


def with_named_model(result: Any, loaded: Loaded) -> dict[str, Any]:
    """The result, with the columns' names in its model if there are several and they all differ."""
    names = loaded.data.columns or ()
    if "model" not in result or "columns" in result["model"] or not 1 < len(names) == len(set(names)):
        return dict(result)
    return {**result, "model": {**result["model"], "columns": list(names)}}


def in_order_of(model: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """`other`, with its dimensions in the model's order if the two have the same columns."""
    names, own = ([fold(name) for name in one.get("columns", ())] for one in (model, other))
    if design_of(other) or names == own or sorted(names) != sorted(own):
        return other
    order = [own.index(name) for name in names]

    def moved(value: Any) -> Any:
        fits = isinstance(value, list) and len(value) == len(order)
        return [moved(value[index]) for index in order] if fits else value

    return {"components": [{name: moved(value) for name, value in one.items()} for one in other["components"]]}


def by_line(error: InputError, loaded: Loaded | None) -> InputError:
    """The error, with the table's line in place of each index of an observation."""
    if not (loaded and (place := loaded.place)):
        return error
    detail = with_places(error.detail, place)
    return InputError(detail, "/" + error.pointer.split("/")[1]) if detail != error.detail and error.pointer else error


@contextmanager
def naming_lines(loaded: Loaded | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise by_line(error, loaded) from None
