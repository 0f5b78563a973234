"""Results laid out as tables, in the batches of columns that `write_table` takes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from mixserve.core.errors import InputError

Row = dict[str, Any]
Columns = dict[str, Any]
Result = Mapping[str, Any]

_BATCH_VALUES = 1 << 18
_OTHER_COLUMNS = 25
_SUMMARY = ("converged", "status", "iterations", "log_likelihood", "n", "n_parameters", "aic", "bic")
_ONLY_IN_JSON = ("posteriors", "labels", "trace", "parameter_covariance")
_ONE_COLUMN = ("possible", "log_density", "means", "cdf", "survival", "log_survival", "p_values")
PER_VALUE = (*_ONE_COLUMN, "labels", "posteriors")
"""The fields of an evaluation that have an item for each value."""


def table_shape(result: Result) -> tuple[int, int]:
    """Estimates the rows and columns that the result's table holds in memory at once, without making it."""
    outcomes = [own.get("result", {}) for own in result.get("results", ())]
    rows, widths = len(outcomes) + len(result.get("parameters", ())), dict[str, int]()
    for fit in (result, result.get("best", {}), *result.get("runs", ()), *outcomes):
        copies = 4 if "standard_errors" in fit else 1
        for component in fit["model"]["components"] if "model" in fit else ():
            rows += 1
            for name, value in component.items():
                if type(value) is list:
                    size = copies * len(value) * (len(value) if type(value[0]) is list else 1)
                    widths[name] = max(size, widths.get(name, 0))
        widths[""] = max(4 * (len(fit.get("at", ())) + len(fit.get("probabilities", ()))), widths.get("", 0))
    return rows, _OTHER_COLUMNS + sum(widths.values())


def fit_table(result: Result) -> list[Columns]:
    """A row per component."""
    return _columns(_component_rows(result))


def model_table(model: Result) -> list[Columns]:
    """A row per component."""
    return _columns([_parameter_row(index, component) for index, component in enumerate(model["components"])])


def batch_table(batch: Result) -> list[Columns]:
    """A row per component of each item, and one for each item that has a problem."""
    rows = []
    for outcome in batch["results"]:
        own = _component_rows(outcome["result"]) if "result" in outcome else [{"problem": outcome["problem"]["detail"]}]
        rows += [{"id": str(outcome["id"]), "problem": "", **row} for row in own]
    return _columns(rows)


def sensitivity_table(study: Result) -> list[Columns]:
    """A row per component of the best fit, and of each run."""
    fits = {"best": study["best"]} | {str(index): run for index, run in enumerate(study["runs"])}
    rows = [
        {"run": run, "gap": fit.get("gap", 0.0), **row} for run, fit in fits.items() for row in _component_rows(fit)
    ]
    return _columns(rows)


def recovery_table(study: Result) -> list[Columns]:
    """A row per parameter."""
    summary = {name: study[name] for name in ("n", "replicates", "converged", "seed")} | _warnings(study)
    return _columns([row | summary for row in study["parameters"]] or [summary])


def simulation_headings(names: list[str] | None, dimensions: int, with_labels: bool) -> list[str]:
    """`names` are those of the model's columns, if it has any."""
    headings = names or (["x"] if dimensions == 1 else [f"x{index + 1}" for index in range(dimensions)])
    label = "label"
    while label in headings:
        label += "_"
    return [*headings, *[label] * with_labels]


def simulation_table(chunks: Iterable[Result], names: list[str] | None, with_labels: bool) -> Iterator[Columns]:
    for chunk in chunks:
        if isinstance(columns := chunk["data"], dict):
            names, columns = list(columns), list(columns.values())
        else:
            columns = np.atleast_2d(columns.T)
        headings = simulation_headings(names, len(columns), with_labels)
        yield dict(zip(headings, [*columns, *([chunk["labels"]] if with_labels else [])], strict=True))


def evaluation_table(result: Result, probabilities: Any) -> Iterable[Columns]:
    """A row per value, or else per probability."""
    if probabilities is None:
        return _value_batches(result)
    if "log_likelihood" in result:
        raise InputError("A table has rows for data or for probabilities. Ask for each in turn.", "/probabilities")
    quantiles, tail_means = _finite(result["quantiles"]), _finite(result["tail_means"])
    return [{"probability": probabilities, "quantile": quantiles, "tail_mean": tail_means}]


def _value_batches(result: Result) -> Iterator[Columns]:
    arrays: dict[str, Any] = {name: own for name, own in result.items() if name in PER_VALUE}
    if not arrays:
        raise InputError("This model has none of these fields, so the table would be empty. Ask for others.", "/fields")
    n, count = len(next(iter(arrays.values()))), arrays["posteriors"].shape[1] if "posteriors" in arrays else 0
    step = max(_BATCH_VALUES // (count + len(_ONE_COLUMN)), 1)

    def batch(start: int) -> Columns:
        rows = slice(start, start + step)
        columns = {name: _finite(arrays[name][rows]) for name in _ONE_COLUMN if name in arrays}
        columns |= {name: [value] * min(step, n - start) for name, value in _tests(result).items()}
        columns |= {"label": np.ma.masked_less(arrays["labels"][rows], 0)} if "labels" in arrays else {}
        return columns | {f"posterior[{index}]": arrays["posteriors"][rows, index] for index in range(count)}

    return map(batch, range(0, n, step))


def _finite(array: Any) -> Any:
    return np.where(np.isfinite(array), array, np.nan) if array.dtype.kind == "f" else array


def _component_rows(result: Result) -> list[Row]:
    for name in _ONLY_IN_JSON:
        if name in result:
            mend = "Accept JSON; for posteriors and labels as a table, use /evaluate."
            raise InputError(f"A table with a row per component has no place for {name}. {mend}", "/include")
    summary = {name: result[name] for name in _SUMMARY}
    summary |= _tests(result) | _answers(result)
    rows = []
    for index, component in enumerate(result["model"]["components"]):
        row = _parameter_row(index, component)
        for name, error in result["standard_errors"][index].items() if "standard_errors" in result else ():
            row |= _cells(f"{name}_se", error)
            interval = result["confidence_intervals"][index][name]
            row |= _cells(f"{name}_low", _end(interval, error, 0)) | _cells(f"{name}_high", _end(interval, error, 1))
        rows.append(row | summary | _warnings(result))
    return rows + _other_families(result)


def _tests(result: Result) -> Row:
    tests = ("goodness_of_fit", "count_test")
    return {f"{test}_{name}": value for test in tests for name, value in result.get(test, {}).items()}


def _answers(result: Result) -> Row:
    """A column for each, such as `quantile[0.1]`, with `_low` and `_high` for its interval."""
    row: Row = {}

    def add(heading: str, value: Any, interval: Any = ()) -> None:
        ends = (None, None) if interval is None else interval
        row.update({heading: value, **dict(zip((f"{heading}_low", f"{heading}_high"), ends, strict=False))})

    for asked, name, plural in (("probabilities", "quantile", "quantiles"), ("at", "survival", "survival")):
        for i, place in enumerate(result.get(asked, ())):
            intervals = result.get(f"{name}_intervals")
            add(f"{name}[{place:.15g}]", result[plural][i], intervals[i] if intervals else ())
    for place, mean in zip(result.get("probabilities", ()), result.get("tail_means", ()), strict=True):
        add(f"tail_mean[{place:.15g}]", mean)
    for i, threshold in enumerate(result.get("thresholds", ())):
        add(f"threshold[{i}]", threshold["value"], threshold.get("interval", ()))
        row[f"threshold[{i}]_below"], row[f"threshold[{i}]_above"] = threshold["between"]
    return row


def _other_families(result: Result) -> list[Row]:
    """Of a ranking: a row for each family after the best, in order, and then for each that was skipped."""
    if "skipped" not in result:
        return []
    ranked = [
        {"component": 0, **own["model"]["components"][0], **{name: own[name] for name in _SUMMARY if name in own}}
        | _warnings(own)
        for own in result["candidates"][1:]
    ]
    return ranked + [
        {"family": own["family"], "status": "skipped", "warnings": own["reason"]} for own in result["skipped"]
    ]


def _parameter_row(index: int, component: Result) -> Row:
    row: Row = {"component": index}
    for name, value in component.items():
        row |= _cells(name, value)
    return row


def _end(interval: Any, error: Any, side: int) -> Any:
    """One end of each interval, in the shape of the standard errors."""
    if isinstance(error, dict):
        return {key: _end(interval[key], own, side) for key, own in error.items()}
    if isinstance(error, list):
        return [_end(*pair, side) for pair in zip(interval, error, strict=True)]
    return interval and interval[side]


def _cells(name: str, value: Any) -> Row:
    if not isinstance(value, list | dict):
        return {name: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: cell for index, part in parts for key, cell in _cells(f"{name}[{index}]", part).items()}


def _warnings(result: Result) -> Row:
    return {"warnings": " ".join(warning["message"] for warning in result["warnings"])}


def _columns(rows: list[Row]) -> list[Columns]:
    last = (*_SUMMARY, "warnings", "problem")
    names = sorted({name: None for row in rows for name in row}, key=lambda name: name in last and 1 + last.index(name))
    return [{name: [row.get(name) for row in rows] for name in names}]
