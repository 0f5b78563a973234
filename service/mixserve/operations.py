"""What each route does: from a validated request to the core's result. Nothing here knows of HTTP."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mixserve import core, plots
from mixserve.arguments import checked_model, components_of, families_of, fit_options, plain, prepare_fit, read_items
from mixserve.backends import batches
from mixserve.core.control import Control
from mixserve.core.data import Data
from mixserve.core.errors import InputError
from mixserve.core.evaluation import PER_VALUE
from mixserve.core.results import Result
from mixserve.core.studies import RANDOM_STARTS
from mixserve.core.tables.models import design_of
from mixserve.formats.result_tables import Columns, simulation_table
from mixserve.limits import (
    check_evaluation,
    check_fit,
    check_limit,
    check_ranking,
    check_response,
    draw_bytes,
    model_bytes,
    most_components,
    plot_bytes,
    shape_of,
)
from mixserve.loading import (
    by_line,
    in_order_of,
    load,
    load_covariates,
    load_if_given,
    naming_lines,
    with_named_model,
    with_source,
)
from mixserve.problems import problem_of
from mixserve.schemas import requests
from mixserve.schemas.data import Dataset, Loaded
from mixserve.schemas.plots import PlotRequest
from mixserve.settings import Settings

_DRAWN_CELL_BYTES = 64
"""A cell of a drawn table, its copy and its text."""


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    control: Control = field(default_factory=Control)
    reserve: Callable[[int], None] = lambda size: None
    """Told the bytes that the work is about to take. It may refuse by raising."""


def fit_normal(request: requests.NormalRequest, context: Context) -> Result:
    if isinstance(request.data, Dataset):
        return _fit_dataset(request, request.data, 1, core.fit_normal, context)
    loaded, options = load(request, context.control), fit_options(request, context.settings)
    context.reserve(check_fit(shape_of(loaded.data), 1, options, context.settings, data=loaded.data).total_bytes)
    with naming_lines(loaded):
        return with_source(core.fit_normal(loaded.data, options, context.control), loaded)


def fit_mixture(request: requests.MixtureRequest, context: Context) -> Result:
    if isinstance(request.data, Dataset):

        def run(dataset: Any, **more: Any) -> Result:
            return core.fit_mixture(
                dataset, components_of(request.components, context.settings, dataset.design), **more
            )

        count = most_components(components_of(request.components, context.settings, None))
        return _fit_dataset(request, request.data, count, run, context)
    fit = prepare_fit(request, context.settings, context.control)
    context.reserve(fit.size.total_bytes)
    with naming_lines(fit.loaded):
        return with_source(core.fit_mixture(*fit.arguments, context.control), fit.loaded)


def fit_distribution(request: requests.DistributionRequest, context: Context) -> Result:
    run = partial(core.fit_distribution, families=families_of(request.families))
    if isinstance(request.data, Dataset):
        return _fit_dataset(request, request.data, 1, run, context)
    loaded, options = load(request, context.control), fit_options(request, context.settings)
    context.reserve(check_ranking(loaded.data, options, context.settings).total_bytes)
    with naming_lines(loaded):
        return with_source(run(loaded.data, options=options, control=context.control), loaded)


def fit_batch(request: requests.Batch, context: Context) -> Result:
    settings = context.settings
    check_limit(len(request.items), settings, "max_batch_items", "items", "/items")
    helper_count = batches.helper_count(len(request.items), settings.threads)
    context.reserve(helper_bytes := helper_count * batches.PROCESS_BYTES)
    with batches.started_helpers(helper_count) as helpers:
        outcomes, fits = read_items(request, settings, context.control)
        sizes = [fit.size for fit in fits.values()]
        check_response(sum(size.result_values for size in sizes), settings, "/items")
        working_bytes = sum(sorted(size.working_bytes for size in sizes)[-settings.threads :])
        context.reserve(sum(size.result_bytes for size in sizes) + working_bytes + helper_bytes)
        results = batches.fit_batch([fit.arguments for fit in fits.values()], helpers, context.control)
    for (index, fit), result in zip(fits.items(), results, strict=True):
        if isinstance(result, InputError):
            outcomes[index]["problem"] = problem_of(by_line(result, fit.loaded), f"/items/{index}")
        else:
            outcomes[index]["result"] = with_source(result, fit.loaded)
    return {"results": outcomes}


def _rows_to_draw(request: requests.CovariateRows, context: Context) -> tuple[Loaded | None, int]:
    loaded = load_covariates(request, context.control)
    return loaded, request.n or (shape_of(loaded.data)[0] if loaded else 0)


def _drawn_table(request: requests.SimulateRequest, seed: int, context: Context) -> Result:
    """JSON has a table by columns, so all its rows are drawn before any is sent."""
    chunks, dimensions = _drawn_chunks(request, seed, context), checked_model(request.model, context.settings)[2]
    context.reserve(_DRAWN_CELL_BYTES * _rows_to_draw(request, context)[1] * (dimensions + 2))
    drawn = []
    for chunk in chunks:
        context.control.check()
        drawn.append(chunk)
    table = {name: np.concatenate([chunk["data"][name] for chunk in drawn]) for name in drawn[0]["data"]}
    table = {name: cells.tolist() if cells.dtype == object else cells for name, cells in table.items()}
    labels = {"labels": np.concatenate([chunk["labels"] for chunk in drawn])} if request.include else {}
    return {"seed": seed, "data": {"table": table}, **labels}


def _drawn_chunks(request: requests.SimulateRequest, seed: int, context: Context) -> Iterator[Result]:
    model, count, dimensions = checked_model(request.model, context.settings)
    loaded, n = _rows_to_draw(request, context)
    check_limit(n, context.settings, "max_draws", "draws", "/n")
    check_response(n * dimensions, context.settings, "/n")
    context.reserve(model_bytes(count, dimensions, context.settings) + draw_bytes(n, dimensions, context.settings))
    if loaded or design_of(model):
        if request.truncation:
            raise InputError("truncation is not for latent classes or regressions. Leave it out.", "/truncation")
        with naming_lines(loaded):
            return core.simulate_table(model, n, seed, loaded.data if loaded else None)
    # The draws outlive the call, and stop when they are no longer read, so the call's control is not theirs.
    control = Control(context.control.workers)
    if window := request.truncation:
        return core.simulate_within(model, n, seed, (window.lower, window.upper), window.closed, control)
    return core.simulate_chunks(model, n, seed, control)


def simulate(request: requests.SimulateRequest, context: Context) -> Result:
    """`data` and `labels` are iterators of arrays, drawn as they are read, so that any `n` takes little memory."""
    seed = seed_of(request)
    if request.data or design_of(plain(request.model)):
        return _drawn_table(request, seed, context)
    result: Result = {"seed": seed, "data": (chunk["data"] for chunk in _drawn_chunks(request, seed, context))}
    if request.include:
        result["labels"] = (chunk["labels"] for chunk in _drawn_chunks(request, seed, context))
    return result


def simulate_columns(request: requests.SimulateRequest, seed: int, context: Context) -> Iterator[Columns]:
    """The same draws, in the batches that `write_table` takes."""
    return simulation_table(_drawn_chunks(request, seed, context), request.model.columns, bool(request.include))


def seed_of(request: requests.SimulateRequest) -> int:
    return core.fresh_seed() if request.seed is None else request.seed


def evaluate(request: requests.EvaluateRequest, context: Context) -> Result:
    settings = context.settings
    model, count, width = checked_model(request.model, settings)
    has_data = request.data is not None or request.sample_weights is not None
    loaded, window = load(request, context.control) if has_data else None, request.truncation
    more: dict[str, Any] = {"window": (window.lower, window.upper), "closed": window.closed} if window else {}
    if "time_limit" in request.model_fields_set:
        check_limit(request.time_limit, settings, "max_time_limit", "seconds", "/time_limit")
    more |= {
        "include": request.include,
        "fields": request.fields or PER_VALUE,
        "seed": request.seed,
        "time_limit": min(request.time_limit, settings.max_time_limit),
    }
    scoring_bytes = check_evaluation(request, shape_of(loaded.data if loaded else Data()), count, settings)
    context.reserve(scoring_bytes + model_bytes(count, width, settings))
    data = loaded.data if loaded else None
    with naming_lines(loaded):
        result = core.evaluate(model, data, request.probabilities, request.resolution, context.control, **more)
    return with_source(result, loaded) if loaded else dict(result)


def plot(request: PlotRequest, format: plots.Format, context: Context) -> bytes:
    model, count, width = checked_model(request.model, context.settings)
    reference = None
    if request.reference:
        reference = in_order_of(model, checked_model(request.reference, context.settings, "/reference")[0])
    data = loaded.data if (loaded := load_if_given(request, context.control)) else None
    count += sum(len(other.components) for other in (request.reference, *(request.alternatives or ())) if other)
    context.reserve(plot_bytes(data or Data(), count, request.resolution) + model_bytes(count, width, context.settings))
    looks = {
        name: getattr(request, name) for name in ("axis_labels", "dimensions", "resolution", "scale", "width", "band")
    }
    others = enumerate(request.alternatives or ())
    looks["alternatives"] = [checked_model(own, context.settings, f"/alternatives/{i}")[0] for i, own in others]
    kind = "comparison" if request.alternatives and data and "kind" not in request.model_fields_set else request.kind
    if not (request.axis_labels or design_of(model) or (loaded and loaded.data.columns)):
        looks["axis_labels"] = request.model.columns
    with naming_lines(loaded):
        return plots.plot(model, data, reference, kind, format, request.title, **looks, control=context.control)


def describe_data(request: requests.DescribeRequest, context: Context) -> Result:
    loaded = load(request, context.control)
    rows, dimensions = shape_of(loaded.data)
    found = {"identifiers": loaded.identifiers, "suggested_roles": loaded.suggested_roles}
    return with_source({"rows": rows, "dimensions": dimensions} | {k: v for k, v in found.items() if v}, loaded)


def study_sensitivity(request: requests.SensitivityRequest, context: Context) -> Result:
    settings = context.settings
    fit = prepare_fit(request, settings, context.control)
    starts = None if request.starts is None else [[plain(entry) for entry in start] for start in request.starts]
    for index, start in enumerate(starts or ()):
        check_limit(most_components(start), settings, "max_components", "components", f"/starts/{index}")
    asked = len(starts or ()) + (request.random_starts or 0)
    check_limit(asked, settings, "max_replicates", "starts", "/random_starts")
    runs = asked or RANDOM_STARTS
    check_response(runs * fit.size.result_values, settings, "/include")
    # Each run keeps its start and its model for the kernels beside its result.
    count, dimensions = most_components(fit.arguments[1]), shape_of(fit.loaded.data)[1]
    each = 2 * fit.size.result_bytes + model_bytes(count, dimensions, settings)
    context.reserve(settings.threads * fit.size.working_bytes + (runs + 1) * each)
    with naming_lines(fit.loaded):
        study = core.study_sensitivity(*fit.arguments, starts, request.random_starts, context.control)
    named_runs = [with_named_model(run, fit.loaded) for run in study["runs"]]
    return {**study, "best": with_source(study["best"], fit.loaded), "runs": named_runs}


def study_recovery(request: requests.RecoveryRequest, context: Context) -> Result:
    settings = context.settings
    options = fit_options(request, settings)
    model, count, dimensions = checked_model(request.model, settings)
    check_limit(request.replicates, settings, "max_replicates", "replicates", "/replicates")
    loaded, n = _rows_to_draw(request, context)
    check_limit(n * request.replicates, settings, "max_draws", "draws (n times replicates)", "/n")
    size = check_fit((n, dimensions), count, replace(options, include=["standard_errors"]), settings, design_of(model))
    drawn = 8 * n * (2 * dimensions + 3)
    context.reserve(settings.threads * (size.working_bytes + drawn) + request.replicates * size.result_bytes)
    with naming_lines(loaded):
        covariates = loaded.data if loaded else None
        return core.study_recovery(model, n, request.replicates, request.seed, options, context.control, covariates)


def _fit_dataset(
    request: requests.NormalRequest | requests.MixtureRequest | requests.DistributionRequest,
    given: Dataset,
    count: int,
    fit: Callable[..., Any],
    context: Context,
) -> Result:
    from mixserve.backends.datasets import open_dataset  # it loads PyArrow

    settings, options = context.settings, fit_options(request, context.settings)
    with open_dataset(given, request.truncation, settings, context.control) as dataset:
        size = check_fit(dataset.working_shape, count, options, settings, dataset.design)
        context.reserve(dataset.nbytes + size.total_bytes)
        result = fit(dataset, options=options, control=context.control)
    names = tuple(dataset.columns) if given.upper is None else None
    return with_source(result, Loaded(Data(columns=names), dataset.columns, dataset.warnings))
