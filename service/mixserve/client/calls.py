"""Each route as a function that describes a call. The clients turn them into methods."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel

from mixserve import results
from mixserve.client.bodies import Body, body_of
from mixserve.client.errors import InvalidRequest
from mixserve.client.replies import Reply, evaluation_from_arrow, from_json, plain_json
from mixserve.formats.json_writer import JSON
from mixserve.formats.tables import ARROW
from mixserve.option_kinds import options_of
from mixserve.schemas import requests, responses
from mixserve.schemas.components import Component, Entry, Model, model_in
from mixserve.schemas.description import DataDescription
from mixserve.schemas.plots import PlotRequest, runners_up
from mixserve.shorthand import as_fitted, parse_components

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")
AnyData = Any
"""A list, an array, a series, a data frame, the path of a table, or a mapping of intervals, a table or a data set."""
AnyModel = Model | responses.FitResult | Mapping[str, Any]
Entries = Sequence[Mapping[str, Any] | Entry | Component] | AnyModel
Components = int | str | Entries | None


@dataclass(frozen=True)
class Call(Generic[Result]):
    path: str
    body: Body | None
    read: Callable[[bytes], Result]
    accept: str = JSON


def _takes_options_of(schema: type[BaseModel]) -> Callable[[Function], Function]:
    """Lists the request's options in the function's signature, where `help` and notebooks find them."""

    def sign(function: Function) -> Function:
        signature = inspect.signature(function)
        *named, rest = signature.parameters.values()
        named += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
            for name, option in options_of(schema).items()
            if name not in signature.parameters
        ]
        function.__signature__ = signature.replace(parameters=[*named, rest])  # type: ignore[attr-defined]
        return function

    return sign


def _post(path: str, reply: type[Reply], fields: Mapping[str, Any]) -> Call[Reply]:
    return Call(path, body_of(fields), partial(from_json, reply))


def _model(given: Any) -> Any:
    """A fit result stands for its model."""
    if isinstance(given, responses.FitResult):
        names = given.model_dump(include={"columns", "dimensions"})
        given = {"model": given.model.model_dump(exclude_none=True), **names}
    return model_in(dict(given) if isinstance(given, Mapping) else given)


def _as_fitted(fit: AnyModel, data: AnyData, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with a fit result's resolution. Of a frame, only the model's columns need to be sent."""
    known = as_fitted(dict(fit) if isinstance(fit, Mapping | BaseModel) else {})
    if hasattr(data, "columns") and "upper" not in options:
        known["columns"] = _as_dict(fit).get("columns")
    return {**known, **options}


def _components(given: Components) -> Any:
    """A fit or a model stands for its components, as a start."""
    if isinstance(given, str):
        return parse_components(given)
    return _as_dict(given).get("components", given)


def _as_dict(given: Any) -> dict[str, Any]:
    """The fields of a fit's model or of a model, and none of anything else."""
    return dict(model) if isinstance(model := _model(given), Mapping | Model) else {}


def _to_fit(data: AnyData, components: Components) -> dict[str, Any]:
    """A start for several columns is right only in their order, so it picks them from a table."""
    fields = {"data": data, "components": _components(components)}
    names = _as_dict(components).get("columns") or ()
    is_json_table = isinstance(data, Mapping) and bool(data.keys() & {"table", "dataset"}) and "columns" not in data
    is_table = is_json_table or isinstance(data, str | os.PathLike) or hasattr(data, "columns")
    return fields | {"columns": names} if is_table and len(names) > 1 else fields


@_takes_options_of(requests.NormalRequest)
def fit_normal(data: AnyData, **options: Any) -> Call[results.NormalResult]:
    """The maximum-likelihood normal, in one dimension or many."""
    return _post("fit/normal", results.NormalResult, {"data": data, **options})


@_takes_options_of(requests.MixtureRequest)
def fit_mixture(data: AnyData, components: Components = None, **options: Any) -> Call[results.FitResult]:
    """`components` is a number of normals, entries, text like "normal:2,poisson:1-3", or a fit to start from."""
    return _post("fit/mixture", results.FitResult, _to_fit(data, components) | options)


@_takes_options_of(requests.DistributionRequest)
def fit_distribution(
    data: AnyData, families: Sequence[str | Mapping[str, Any]] | None = None, **options: Any
) -> Call[results.DistributionResult]:
    """The best single family for one column. `candidates` ranks all that suit the data."""
    return _post("fit/distribution", results.DistributionResult, {"data": data, "families": families, **options})


@_takes_options_of(requests.BatchDefaults)
def fit_batch(
    items: Iterable[Mapping[str, Any]], components: Components = None, **defaults: Any
) -> Call[results.BatchResult]:
    """Each item holds `data`, and may hold an `id` and options of its own."""
    if isinstance(items, Mapping):
        raise InvalidRequest('items must be a list, such as [{"id": "a", "data": [1, 2]}].')
    items = [
        _to_fit(item.get("data"), item["components"]) | {name: item[name] for name in item if name != "components"}
        if isinstance(item, Mapping) and "components" in item
        else item
        for item in items
    ]
    fields = {"items": items, "defaults": {"components": _components(components), **defaults}}
    return _post("fit/batch", results.BatchResult, fields)


@_takes_options_of(requests.MixtureRequest)
def fit_groups(
    table: AnyData,
    group_by: str | Sequence[str],
    components: Components = None,
    **options: Any,
) -> Call[results.BatchResult]:
    """A fit for each value of the column or columns `group_by` of a table."""
    fields = {**_to_fit(table, components), "group_by": group_by, **options}
    return _post("fit/batch", results.BatchResult, fields)


@_takes_options_of(requests.SimulateRequest)
def simulate(
    model: AnyModel, n: int, seed: int | None = None, *, labels: bool = False, **options: Any
) -> Call[results.Simulation]:
    """`n` draws, and with `labels` the component of each. A regression needs its covariates as `data`."""
    fields = {"model": _model(model), "n": n, "seed": seed, **options}
    if labels:
        fields["include"] = [*options.get("include", ()), "labels"]
    return _post("simulate", results.Simulation, fields)


@_takes_options_of(requests.EvaluateRequest)
def evaluate(
    model: AnyModel, data: AnyData = None, probabilities: Any = None, **options: Any
) -> Call[results.Evaluation]:
    """Densities, tails and posteriors of data; quantiles and tail means of probabilities."""
    fields = {"model": _model(model), "data": data, "probabilities": probabilities, **_as_fitted(model, data, options)}
    call = _post("evaluate", results.Evaluation, fields)
    # An answer in Arrow has no place for quantiles, a weighted total, or the columns and warnings of a user's table.
    asks_more = probabilities is not None or any(options[name] is not None for name in options.keys() - {"resolution"})
    if call.body and call.body.holds_plain_arrays and not asks_more:
        return replace(call, read=evaluation_from_arrow, accept=ARROW)
    return call


@_takes_options_of(PlotRequest)
def plot(
    model: AnyModel,
    data: AnyData = None,
    reference: AnyModel | None = None,
    *,
    format: Literal["svg", "png"] = "svg",
    **options: Any,
) -> Call[bytes]:
    """The bytes of the picture's file."""
    fields = {"model": _model(model), "data": data, "reference": _model(reference), **_as_fitted(model, data, options)}
    ranking = model.model_dump(include={"candidates"}, exclude_none=True) if isinstance(model, BaseModel) else model
    fields.setdefault("alternatives", runners_up(ranking) or None)
    if isinstance(name := getattr(data, "name", None), str) and hasattr(data, "dtype"):  # a series
        fields.setdefault("axis_labels", [name])
    return Call("plot", body_of(fields), bytes, "image/svg+xml" if format == "svg" else f"image/{format}")


@_takes_options_of(requests.SensitivityRequest)
def study_sensitivity(
    data: AnyData,
    components: Components = None,
    starts: Iterable[Entries] | None = None,
    random_starts: int | None = None,
    **options: Any,
) -> Call[results.Sensitivity]:
    """Where EM ends from each start, beside the global search's result."""
    starts = None if starts is None else [_components(start) for start in starts]
    fields = {**_to_fit(data, components), "starts": starts, "random_starts": random_starts}
    return _post("study/sensitivity", results.Sensitivity, {**fields, **options})


@_takes_options_of(requests.RecoveryRequest)
def study_recovery(model: AnyModel, n: int, replicates: int | None = None, **options: Any) -> Call[results.Recovery]:
    """The bias, RMSE and coverage of each parameter, over samples of size `n` from the model."""
    fields = {"model": _model(model), "n": n, "replicates": replicates, **options}
    return _post("study/recovery", results.Recovery, fields)


@_takes_options_of(requests.DescribeRequest)
def describe(data: AnyData, **options: Any) -> Call[DataDescription]:
    """The rows and columns that a fit would take from a table, what it would leave out, and likely roles."""
    return _post("describe", DataDescription, {"data": data, **options})


def post(route: str, /, data: AnyData = None, **fields: Any) -> Call[Any]:
    """The JSON answer of any route, such as "fit/normal". Data, models and components are as in the other methods."""
    if not re.fullmatch(r"/?\w[\w/-]*", route):  # a whole address would take the API key elsewhere
        raise InvalidRequest('A route is a path, such as "fit/normal".')
    fields = _to_fit(data, fields.pop("components", None)) | fields
    if "model" in fields:
        fields["model"] = _model(fields["model"])
    return Call(route, body_of(fields), plain_json)


def families() -> Call[responses.Families]:
    """Every family, with its support and parameters."""
    return Call("families", None, responses.Families.model_validate_json)
