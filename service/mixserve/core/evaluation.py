"""What a model says of new data, perhaps given that they lie in a truncation window."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, cast, get_args

import numpy as np
from numpy.typing import ArrayLike

from mixserve.core.arrays import Floats
from mixserve.core.control import Control
from mixserve.core.data import Data
from mixserve.core.data.block import INTERVALS, POINTS
from mixserve.core.data.intake import Intake, as_data, take_in
from mixserve.core.data.scoring import Scoring, interval_ends, windows_of
from mixserve.core.data.shards import Shard
from mixserve.core.errors import InputError
from mixserve.core.inference.anomaly import p_values
from mixserve.core.inference.answers import checked_levels
from mixserve.core.inference.bootstrap import shortfall
from mixserve.core.inference.classification import classify_known
from mixserve.core.inference.distribution import Distribution
from mixserve.core.inference.extras import check_testable
from mixserve.core.inference.goodness import drift
from mixserve.core.inference.truncated import Truncated, draw_within
from mixserve.core.model.entries import is_closed, read_model
from mixserve.core.model.spec import spec_of_model
from mixserve.core.options import DEFAULTS
from mixserve.core.results import Result
from mixserve.core.simulation import simulate_chunks
from mixserve.core.tables.models import design_of
from mixserve.core.tables.use import evaluate_table

Check = Literal["goodness_of_fit", "p_values"]
PerValue = Literal["possible", "log_density", "posteriors", "labels", "means", "cdf", "survival", "log_survival"]
PER_VALUE: tuple[PerValue, ...] = get_args(PerValue)
_TAILS = {"cdf", "survival", "log_survival"}
Window = tuple[Any, Any]
"""The lower and the upper end of a truncation. None is unbounded."""


def _scoring(model: Distribution, intake: Intake, resolution: float, closed: bool | None) -> Scoring:
    """As in a fit of the same components."""
    return Scoring(model.atoms, (), closed=is_closed(model.entries(), closed)).rounded_to(resolution, [intake])


def _common_window(model: Distribution, window: Window, closed: bool | None) -> Floats | None:
    if model.dimensions > 1:
        raise InputError("Truncation is for one dimension. Leave it out.", "/truncation")
    if any(np.ndim(end) for end in window):
        raise InputError("Quantiles and draws need one window. Give each end as a number.", "/truncation")
    intake = take_in(Data(np.zeros(1), truncation_lower=window[0], truncation_upper=window[1]))
    return None if intake.truncation is None else windows_of(intake, _scoring(model, intake, 0.0, closed))


def _classify_within(model: Truncated, given: Shard, resolution: float) -> tuple[Floats, Any, Floats]:
    (lower, upper), (low, high) = interval_ends(given, resolution), model.window
    is_exact, cut = lower == upper, np.stack([np.fmax(lower, low), np.fmin(upper, high)])
    outside = np.where(is_exact, (lower <= low) | (lower > high), cut[0] >= cut[1])
    log_density, labels, posteriors = model.classify(Shard(INTERVALS, np.where(outside, lower, cut)), 0.0, True)
    log_density -= model.log_window
    log_density[outside], labels[outside], posteriors[outside] = -np.inf, -1, np.nan
    return log_density, labels, posteriors


def _scores(intake: Intake, log_density: Floats, labels: Any, posteriors: Floats) -> Result:
    given, possible, known = intake.given, log_density > -np.inf, intake.known()
    blank = np.empty(0, int) if known.all() else np.flatnonzero(~known & possible)
    log_density[blank] = 0.0  # a fit leaves such a row out, with any label that it has
    counted = (
        log_density if given.weights is None else given.weights[given.weights > 0] * log_density[given.weights > 0]
    )
    with np.errstate(over="ignore"):
        total = float(counted.sum())
    log_density[blank] = np.nan  # 0 would be the most typical of all
    return Result(
        possible=possible, log_density=log_density, posteriors=posteriors, labels=labels, log_likelihood=total
    )


def _only(found: Result, fields: Collection[PerValue]) -> Result:
    return cast(Result, {name: value for name, value in found.items() if name in fields or name not in PER_VALUE})


def _at_data(model: Distribution, intake: Intake, resolution: float, fields: Collection[PerValue]) -> Result:
    given = intake.given
    if not isinstance(model, Truncated):
        found = _scores(intake, *classify_known(model, intake, resolution, "posteriors" in fields, "labels" in fields))
    elif intake.labels is None:
        found = _scores(intake, *_classify_within(model, given, resolution))
    else:
        raise InputError("Truncated data are evaluated without known labels. Leave them out.", "/known_labels")
    if given.is_line and model.dimensions == 1 and _TAILS.intersection(fields):
        found["cdf"], found["survival"], found["log_survival"] = model.tails(given.columns[-1])
    return found


def _checked_intake(data: Data, d: int, resolution: float) -> Intake:
    intake = take_in(data)
    if len(intake.given) and intake.dimensions != d:
        raise InputError(
            f"The data have {intake.dimensions} dimensions, but the model has {d}. Make them agree.", "/data"
        )
    if not 0 <= resolution <= 1e100 or (resolution and d > 1):
        raise InputError("A resolution is for one dimension, and must be from 0 to 1e100.", "/resolution")
    return intake


def _at_probabilities(model: Distribution, probabilities: ArrayLike) -> Result:
    quantiles = model.quantiles(levels := checked_levels(probabilities, model.dimensions))
    if (beyond := np.abs(quantiles) > 1e308).any() and not any(own.is_infinity for own in model.atoms):
        raise InputError(
            "This quantile is too large to hold. Use a probability nearer 0.5.", f"/probabilities/{beyond.argmax()}"
        )
    return Result(quantiles=quantiles, tail_means=model.tail_means(levels, quantiles))


def evaluate(
    model: Mapping[str, Any],
    data: Data | ArrayLike | None = None,
    probabilities: ArrayLike | None = None,
    resolution: float = 0.0,
    control: Control | None = None,
    *,
    window: Window | None = None,
    closed: bool | None = None,
    include: Collection[Check] = (),
    fields: Collection[PerValue] = PER_VALUE,
    seed: int = DEFAULTS.seed,
    time_limit: float = DEFAULTS.time_limit,
) -> Result:
    """Densities, posteriors and tails at the data; quantiles and tail means at the probabilities.

    The truncation is the data's own, or else `window`. `fields` are those wanted for each value.
    """
    if design_of(model) or getattr(data, "design", None):
        unsuited = {"probabilities": probabilities is not None, "resolution": resolution, "include": include}
        for name in (name for name, is_given in {**unsuited, "truncation": window}.items() if is_given):
            raise InputError(f"{name} is not for latent classes or regressions. Leave it out.", f"/{name}")
        rows = None if data is None else as_data(data)
        intake, scores, more = evaluate_table(model, rows, control or Control(), "posteriors" in fields)
        return _only(_scores(intake, *scores) | more, fields)
    control = control or Control()
    whole, found = Distribution(*spec_of_model(read_model(model), control.cancellation), control), Result()
    if data is None and (probabilities is None or include):
        raise InputError(
            f"There is nothing to evaluate. Give data{', probabilities or both' * (not include)}.", "/data"
        )
    if data is not None:
        data = as_data(data)
        if window and data.truncation_lower is None and data.truncation_upper is None:
            data = replace(data, truncation_lower=window[0], truncation_upper=window[1])
        intake, window = (
            _checked_intake(data, whole.dimensions, resolution),
            (data.truncation_lower, data.truncation_upper),
        )
        given, ends, scoring = intake.given, intake.truncation, Scoring(whole.atoms, (), resolution)
        if ends is not None:
            scoring = _scoring(whole, intake, resolution, closed)
            ends = windows_of(intake, scoring)
            ends = ends[:, :1] if (ends == ends[:, :1]).all() else ends
        found.update(_at_data(whole if ends is None else Truncated.checked(whole, ends), intake, resolution, fields))
        if "p_values" in include:
            found["p_values"] = np.where(found["possible"], p_values(whole, given, resolution, ends, seed), 0.0)
        if "goodness_of_fit" in include:
            kept = intake.informative()
            has_gaps = given.kind == POINTS and bool((np.isnan(given.columns).any(axis=0) & kept).any())
            check_testable("goodness_of_fit", float(given.all_weights()[kept].sum()), has_gaps)
            found["goodness_of_fit"] = test = drift(whole, intake, scoring, seed, time_limit)
            found |= {"warnings": notices} if (notices := shortfall("goodness_of_fit", test)) else {}
    if probabilities is not None:
        ends = _common_window(whole, window, closed) if window and any(end is not None for end in window) else None
        found.update(_at_probabilities(whole if ends is None else Truncated.checked(whole, ends), probabilities))
    control.check()
    return _only(found, fields)


def simulate_within(
    model: Mapping[str, Any], n: int, seed: int, window: Window, closed: bool | None, control: Control
) -> Iterator[Result]:
    """`simulate_chunks`, given that each value lies in the window."""
    whole = Distribution(*spec_of_model(read_model(model)), control)
    if (ends := _common_window(whole, window, closed)) is None:
        return simulate_chunks(model, n, seed, control)
    return simulate_chunks(model, n, seed, control, partial(draw_within, whole, Truncated.checked(whole, ends).window))
