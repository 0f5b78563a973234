"""Which single family fits best? Each is fitted to the same data, under one likelihood."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mixserve.core.components.family import RowFamily
from mixserve.core.control import Control
from mixserve.core.data import Data
from mixserve.core.data.block import INTERVALS, POINTS
from mixserve.core.data.partitions import Partition, Partitions
from mixserve.core.data.shards import collapse
from mixserve.core.data.source import Source
from mixserve.core.data.summary import Summary, check_spread
from mixserve.core.dirt.heaps import heaps_on_line
from mixserve.core.em.clock import Clock, Overdue
from mixserve.core.em.passes import log_densities
from mixserve.core.errors import InputError
from mixserve.core.families import FAMILIES
from mixserve.core.fit import fit_many, fit_mixture, refuse_roles, solve, source_of
from mixserve.core.inference.extras import add_extras, check_extras
from mixserve.core.model.entries import read_entries
from mixserve.core.model.entry import Entry
from mixserve.core.options import DEFAULTS, FitOptions
from mixserve.core.results import Notice, Result
from mixserve.core.search.fit import Fit
from mixserve.core.search.task import FitTask

Asked = Sequence[str | Mapping[str, Any]]
"""Names of families, or entries for those that are to be given something, such as `trials`."""

_LARGEST_COUNT = 1e12
"""Beyond it every double is nearly whole, and a cell of width 1 has few digits."""
_HEAP_SHARE = 0.05
"""A smaller heap seldom changes which family is best."""
_SPIKE_VALUES, _SPIKE_GAIN = 2, 2.0
"""So few distinct values can lie close by chance. A spike's log density there is so far above a simpler family's."""
_VALUES_PER_PARAMETER = 4
"""With no more, a third parameter wins on two normal samples in five."""
_SCORES = ("status", "log_likelihood", "n_parameters", "aic", "bic", "warnings")


class Contest(NamedTuple):
    """In a batch's job, in place of the components."""

    families: Asked | None


class _Contestant(NamedTuple):
    result: Result
    task: FitTask
    fit: Fit


def _look(part: Partition) -> tuple[bool, bool]:
    """Whether all its numbers are whole, and whether a value lies on the lower end of its truncation window."""
    intake = part.intake
    columns, kept = intake.given.columns, intake.informative()
    is_on_end = intake.truncation is not None and (kept & (columns == intake.truncation[0]).all(axis=0)).any()
    return bool(((columns == np.floor(columns)) | ~kept).all()), bool(is_on_end)


def _entries(families: Asked | None, summary: Summary) -> tuple[list[tuple[Mapping[str, Any], Entry]], list[Result]]:
    """Those to try, and why the others are not. By default, all that have something to estimate."""
    if families is not None and not families:
        raise InputError("families is empty. List at least one, or leave it out.", "/families")
    usual = [
        name for name, own in FAMILIES.items() if not isinstance(own, RowFamily) and (own.estimated or not own.discrete)
    ]
    found, skipped = [], []
    for index, given in enumerate(families or usual):
        asked = {"family": given} if isinstance(given, str) else given
        if extra := {"count", "min_count", "max_count", "weight"} & asked.keys():
            detail = f"Each family is fitted alone, so it takes no {min(extra)}. For a mixture use /fit/mixture."
            raise InputError(detail, f"/families/{index}/{min(extra)}")
        try:
            found.append((asked, read_entries([asked], summary.ends)[0]))
        except InputError as error:
            if not isinstance(given, str) or given not in FAMILIES:
                raise InputError(error.detail, error.pointer.replace("/components/0", f"/families/{index}")) from None
            mend = "List it in families as an entry that gives this."
            skipped.append(Result(family=given, reason=f"{error.detail} {mend}"))
    return found, skipped


def _objection(entry: Entry, summary: Summary, is_whole: bool, step: float) -> str | None:
    """What rules the family out without a fit."""
    support, low, high = entry.support, summary.minimum[0], summary.maximum[0]
    if entry.family.discrete and not (is_whole and step):
        return "It is for whole numbers, and the data are not whole." if step or not is_whole else (
            "With a resolution of 0 its probabilities cannot be compared with densities."
        )  # fmt: skip
    if entry.from_data and (summary.has_intervals or summary.is_truncated):
        return "Its ends cannot be read from censored or truncated data. Give them in families."
    if not summary.has_intervals and not entry.from_data:
        for x in (low, high):
            ends = np.array([x - step / 2]), np.array([x + step / 2])
            if not (support.meets(*ends) if step else support.holds(ends[0]))[0]:
                return f"It takes {support.describe()}, and the data hold {x:.15g}."
    return None


def _contestant(
    source: Source, asked: Mapping[str, Any], entry: Entry, options: FitOptions, clock: Clock, is_first: bool
) -> _Contestant:
    """Ends that come from the data are estimates, and are counted as such."""
    summary = source.summary
    # The extremes lie one mean gap inside the true ends. Without that margin a uniform wins on most small samples.
    gap = (summary.maximum[0] - summary.minimum[0]) / max(summary.n - 1, 1)
    margin = max(gap, (options.resolution or 0) / 2)
    ends = {"minimum": summary.minimum[0] - margin, "maximum": summary.maximum[0] + margin}
    task = FitTask(source, [{**asked, **{name: ends[end] for name, end in entry.from_data}}], options, clock)
    result, fit = solve(task, may_salvage=is_first)
    if taken := len(entry.from_data):
        result["n_parameters"] += taken
        result["aic"], result["bic"] = result["aic"] + 2 * taken, result["bic"] + taken * math.log(summary.n)
    if result["status"] == "degenerate":
        raise InputError(result["warnings"][0]["message"])
    return _Contestant(result, task, fit)


def _is_flexible(entry: Entry) -> bool:
    return len(entry.family.estimated) > 2


def _spurious(own: _Contestant, simple: _Contestant, criterion: str) -> str | None:
    """A third parameter lets a family pile its density on a value or two, and beat the simple ones by that alone."""
    sample, lead = own.task.sample, (simple.result[criterion] - own.result[criterion]) / 2
    if lead <= 0 or simple.result["status"] != "converged":
        return None
    if own.task.summary.n <= _VALUES_PER_PARAMETER * own.result["n_parameters"]:
        return f"There are too few values to tell whether its {own.result['n_parameters']} parameters are needed."
    seen = [rows for rows in sample.shards if rows.kind in (POINTS, INTERVALS) and not rows.is_unbounded]
    for rows in seen if sample.is_whole else ():
        heights, rival = (log_densities(one.fit.spec, one.fit.theta, rows) for one in (own, simple))
        peak = np.argsort((np.log(rows.columns[2]) if rows.kind == INTERVALS else 0) - heights)[:_SPIKE_VALUES]
        gains = (heights - rival)[peak].clip(0)
        if gains.max() > _SPIKE_GAIN and gains @ rows.all_weights()[peak] > lead:
            return f"It leads only by a spike near {rows.places()[0, peak[0]]:.6g}, which is no regular maximum."
    return None


def _candidates(results: Sequence[Result], criterion: str) -> list[Result]:
    gaps = np.array([result[criterion] for result in results]) - results[0][criterion]
    shares = np.exp(-gaps / 2) / np.exp(-gaps / 2).sum()
    return [
        Result(
            family=result["model"]["components"][0]["family"],
            model=result["model"],
            **{name: result[name].copy() if name == "warnings" else result[name] for name in _SCORES},
            delta=gap,
            share=share,
        )
        for result, gap, share in zip(results, gaps.tolist(), shares.tolist(), strict=True)
    ]


def _about_heap(best: _Contestant) -> list[Notice]:
    """Such as the zeros among claims. They decide the ranking, and no density can give them their share."""
    task, rows = best.task, best.task.sample.shards[0]
    if rows.kind != POINTS or task.source.scoring.resolution or best.fit.spec.members[0].family.discrete:
        return []
    levels = collapse(rows)
    counts = levels.all_weights()
    share, value = float(counts.max()) / task.summary.n, float(levels.columns[0, counts.argmax()])
    if share < _HEAP_SHARE or (value,) not in heaps_on_line(levels, task.summary.is_weighted):
        return []
    message = (
        f"About {share:.0%} of the values are exactly {value:.10g}, which no single family allows for. Compare the "
        "families on the other values, or fit a point_mass beside one with /fit/mixture."
    )
    return [Notice(code="heap_in_data", message=message)]


def fit_distribution(
    data: Data | Partitions | ArrayLike,
    families: Asked | None = None,
    options: FitOptions = DEFAULTS,
    control: Control | None = None,
) -> Result:
    """The fit of the best family by the criterion, with all the `candidates` in order, and those `skipped`."""
    control = control or Control()
    clock, source = Clock(control, options.time_limit), source_of(data, control)
    refuse_roles(source)
    summary = source.summary
    if summary.dimensions > 1:
        raise InputError(
            f"Families are compared on one column, not {summary.dimensions}. Name one in columns.", "/data"
        )
    check_extras(source, options)
    if "count_test" in options.include:
        raise InputError("count_test is for a mixture. Leave it out, or use /fit/mixture.", "/include")
    if not summary.has_intervals:
        check_spread(summary, False)
    entries, skipped = _entries(families, summary)
    wholes, on_ends = zip(*source.map_parts(_look), strict=True)
    is_whole = all(wholes) and max(summary.maximum[0], -summary.minimum[0]) < _LARGEST_COUNT
    # Beside counts, a continuous family is scored by its probability of what rounds to each whole number.
    has_counts = is_whole and any(own.family.discrete and not _objection(own, summary, True, 1) for _, own in entries)
    step = float(has_counts) if options.resolution is None else options.resolution
    closed = any(on_ends) if options.closed is None else options.closed
    plain = replace(options, include=(), probabilities=(), at=(), resolution=step, closed=closed)
    if "trace" in options.include:
        plain = replace(plain, include=["trace"])
    criterion = "aic" if options.criterion == "aic" else "bic"  # with one component the ICL is the BIC
    results: list[Result] = []
    best, simple, support, was_cut = None, None, None, False
    # Families with one support read the same shards, so only one set of them is held at a time.
    for asked, entry in sorted(entries, key=lambda pair: (_is_flexible(pair[1]), pair[1].support)):
        reason = _objection(entry, summary, is_whole, step)
        if not reason and best and (was_cut or results[-1]["status"] == "time_limit" or clock.is_out()):
            reason, was_cut = "time_limit ran out.", True
        if not reason:
            if support != (support := entry.support) and source.inline:
                source.inline.forget(prepared_only=True)
            try:
                own = _contestant(source.unscored(), asked, entry, plain, clock, best is None)
            except Overdue:
                if best is None:
                    raise
                clock.silence()
                reason, was_cut = "time_limit ran out.", True
            except InputError as error:
                reason = error.detail
            else:
                leads = best is None or own.result[criterion] < best.result[criterion]
                if not (reason := _spurious(own, simple, criterion) if simple and _is_flexible(entry) else None):
                    results.append(own.result)
                    best = own if leads else best
                simple = simple if _is_flexible(entry) else best
        skipped += [Result(family=entry.family.name, reason=reason)] if reason else []
    if best is None:
        reasons = " ".join(f"{own['family']}: {own['reason']}" for own in skipped[-4:])
        raise InputError(f"No family suits these data. {reasons}", "/families" if families else "/data")
    result = best.result
    result |= {
        "candidates": _candidates(sorted(results, key=lambda own: own[criterion]), criterion),
        "skipped": skipped,
    }
    result["warnings"] += _about_heap(best)
    if was_cut:
        result["warnings"].append(
            Notice(code="search_incomplete", message="time_limit left families untried. Raise it.")
        )
    best.task.options = replace(options, resolution=step or options.resolution, closed=closed)
    add_extras(result, best.task, best.fit, best.fit.spec.decode(best.fit.theta))
    control.check()
    return result


def _fit_job(data: Data, components: Any, options: FitOptions, control: Control) -> Result:
    if isinstance(components, Contest):
        return fit_distribution(data, components.families, options, control)
    return fit_mixture(data, components, options, control)


def fit_jobs(jobs: Sequence[tuple[Data, Any, FitOptions]], control: Control | None = None) -> list[Result | InputError]:
    """`fit_many`, where a job may be a `Contest`."""
    return fit_many(jobs, control, _fit_job)
