"""The likelihood's rule for one request: which values lie on atoms, and what interval each value stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from mixserve.core.arrays import Booleans, Floats
from mixserve.core.data.block import ATOMS, GAPS, INTERVALS, POINTS, WINDOWS
from mixserve.core.data.intake import Intake
from mixserve.core.data.shards import Shard, Shards, collapse, join
from mixserve.core.data.summary import Summary
from mixserve.core.data.support import EVERYWHERE, Support
from mixserve.core.errors import InputError


class Scoring(NamedTuple):
    """It covers every family of the request, so that all its candidates are scored alike."""

    discrete: tuple[Support, ...]
    continuous: tuple[Support, ...]
    resolution: float = 0.0
    cut_before_rounding: bool = False
    """Whether truncation acted on the true values, rather than on the recorded ones."""
    closed: bool | None = None
    """Whether a truncation window holds its lower end. If None, it does unless the values are rounded."""

    def rounded_to(self, step: float, intakes: Sequence[Intake]) -> "Scoring":
        is_cut_first = any(sticks_out(intake, step, bool(self.closed)) for intake in intakes)
        return self._replace(resolution=step, cut_before_rounding=is_cut_first)

    def on_atom(self, x: Floats) -> Booleans:
        return _union([support.holds(x) for support in self.discrete], x)

    def has_density(self, x: Floats) -> Booleans:
        return _union([support.holds(x) for support in self.continuous], x)

    def meets(self, lower: Floats, upper: Floats) -> Booleans:
        return _union([support.meets(lower, upper) for support in self.discrete + self.continuous], lower)

    def covers(self, lowest: float, highest: float) -> bool:
        """Whether one continuous family has a density all over that range."""
        return any(own.holds_value(lowest) and own.holds_value(highest) for own in self.continuous)


def _union(masks: list[Booleans], like: Floats) -> Booleans:
    return reduce(np.logical_or, masks) if masks else np.zeros(like.shape[-1], bool)


def interval_ends(given: Shard, resolution: float) -> tuple[Floats, Floats]:
    """What each observation stands for. The ends of an exact value are equal."""
    lower, upper = given.columns[0], given.columns[-1]
    half = resolution / 2 if given.kind != INTERVALS else np.where(lower == upper, resolution / 2, 0.0)
    return (lower - half, upper + half) if resolution else (lower, upper)


def log_atom_widths(x: Floats) -> Floats:
    """On an atom, a density counts for one float64 step in each cell that is there."""
    widths = np.log(np.spacing(np.abs(x)))
    return widths if x.ndim == 1 else np.nansum(widths, axis=0)


def sticks_out(intake: Intake, resolution: float, closed: bool = False) -> bool:
    """Whether a rounded value lies outside its window, which shows that it was cut off before it was rounded."""
    if intake.truncation is None or not resolution:
        return False
    (lower, upper), (low, high) = intake.given.columns[[0, -1]], intake.truncation
    return bool(
        (intake.informative() & (lower == upper) & ((lower < low if closed else lower <= low) | (lower > high))).any()
    )


def windows_of(intake: Intake, scoring: Scoring) -> Floats:
    """The true values that would have been recorded, for each observation."""
    assert intake.truncation is not None
    step, (lower, upper) = scoring.resolution, intake.given.columns[[0, -1]]
    exact = intake.truncation
    if scoring.closed or (scoring.closed is None and not step):
        exact = np.stack([np.nextafter(exact[0], -np.inf), exact[1]])
    if not step or scoring.cut_before_rounding:
        return exact
    slack = np.array([[-1e-6 if scoring.closed else 1e-6], [1e-6]])
    with np.errstate(invalid="ignore"):
        # Whole intervals were kept or dropped: each end moves to the far border of the last interval at or below it.
        snapped = lower + step * (np.floor((intake.truncation - lower) / step + slack) + 0.5)
    return np.where((lower == upper) & np.isfinite(intake.truncation), snapped, exact)


def _refuse_impossible(intake: Intake, scoring: Scoring, lower: Floats, upper: Floats | None = None) -> None:
    possible = scoring.on_atom(lower) | scoring.has_density(lower)
    if upper is not None:
        possible = np.where(lower == upper, possible, scoring.meets(lower, upper))
    if (impossible := intake.informative() & ~possible).any():
        taken = "; ".join(support.describe() for support in (scoring.discrete + scoring.continuous)[:6])
        mend = (
            "Add a family that can, or remove it."
            if scoring.resolution or upper is None
            else "Add a family that can, remove it, or give the resolution if it is rounded."
        )
        intake.refuse(impossible, f"is one that no component can produce: they take {taken}. {mend}")


def _with_widths(intervals: Shard) -> Shard:
    return replace(intervals, columns=np.vstack([intervals.columns, intervals.columns[1] - intervals.columns[0]]))


def _by_openness(intervals: Shard) -> Iterator[Shard]:
    """Intervals open below, closed, and open above. Alike intervals share a register better, and thin better."""
    lower, upper = np.isinf(intervals.columns)
    for alike in (lower & ~upper, ~lower & ~upper & (intervals.columns[0] < intervals.columns[1]), upper):
        yield intervals.take(alike)


def split_kinds(shard: Shard, scoring: Scoring) -> Iterator[Shard]:
    """Exact values off atoms come first. One shard at a time, since each is a copy."""
    if shard.kind == INTERVALS:
        points = Shard(POINTS, shard.columns[:1], shard.weights).take(shard.columns[0] == shard.columns[1])
        yield from split_kinds(points, scoring)
        yield from _by_openness(shard)
    elif shard.kind == POINTS and scoring.discrete:
        on_atom = scoring.on_atom(shard.values)
        yield shard.take(~on_atom)
        yield shard.take(on_atom)
    else:
        yield shard


def _truncate(intake: Intake, scoring: Scoring) -> tuple[Shard, Shard]:
    """The observations as intervals cut to their windows, and the windows."""
    given, window, kept = intake.given, windows_of(intake, scoring), intake.informative()
    lower, upper = interval_ends(given, scoring.resolution)
    exact, cut = lower == upper, np.stack([np.maximum(lower, window[0]), np.minimum(upper, window[1])])
    if (outside := kept & np.where(exact, (lower <= window[0]) | (lower > window[1]), cut[0] >= cut[1])).any():
        intake.refuse(
            outside,
            "lies outside its truncation window (lower, upper], so it cannot have been recorded. Mend the window, or "
            'admit its lower end with "closed": true.',
        )
    _refuse_impossible(intake, scoring, *cut)
    intervals = Shard(INTERVALS, cut, given.weights).take(kept)
    if window.shape[1] == 1:
        windows = Shard(WINDOWS, window, np.array([intervals.total_weight()]))
    else:
        windows = Shard(WINDOWS, window, given.weights).take(kept & np.isfinite(window).any(axis=0))
    return intervals, windows


def _on_atoms(points: Shard) -> Shard:
    return Shard(ATOMS, np.vstack([points.columns, log_atom_widths(points.values)]), points.weights)


def _by_gaps(rows: Shard) -> list[Shard]:
    missing = np.isnan(rows.columns)
    gappy = np.asarray(missing.any(axis=0))
    # Rows that miss the same cells share their algebra, if they lie together.
    order = np.flatnonzero(gappy)[np.lexsort(np.packbits(missing[:, gappy], axis=0))]
    return [rows.take(~gappy), replace(rows.take(order), kind=rows.kind | GAPS)]


def _have_density(points: Shard, scoring: Scoring, summary: Summary) -> bool:
    return scoring.covers(summary.minimum[0], summary.maximum[0]) or bool(scoring.has_density(points.columns[0]).all())


def _rounded(points: Shard, step: float) -> Shard:
    lower, upper = interval_ends(points, step)
    if (lower == upper).any():
        detail = f"The resolution {step:g} is finer than these numbers can show. Use 0 for exact data."
        raise InputError(detail, "/resolution")
    return Shard(INTERVALS, np.stack([lower, upper, np.full(len(points), step)]), points.weights)


def to_shards(intake: Intake, parts: Sequence[Shard], scoring: Scoring, summary: Summary, merged: bool) -> Shards:
    """`parts` hold the informative observations as `split_kinds` parts them, and `merged` tells if ties are merged."""
    if not parts[0].is_line:
        if EVERYWHERE not in scoring.continuous:
            _refuse_impossible(intake, scoring, intake.given.values)
        shards = [parts[0], *map(_on_atoms, parts[1:])]
        return Shards(filter(len, [own for rows in shards for own in _by_gaps(rows)] if summary.has_gaps else shards))
    step = scoring.resolution
    if intake.truncation is not None:
        cut, windows = _truncate(intake, scoring)
        parts, step = [*split_kinds(cut, scoring), *_by_openness(windows)], 0.0
        parts = [collapse(part) if merged else part for part in parts]
    shards = [part for part in parts if part.kind == POINTS]
    if step:
        shards = [_rounded(collapse(join(shards)) if len(shards) > 1 else shards[0], step)]
    elif len(shards) > 1:
        shards[1] = _on_atoms(shards[1])
    shards += [_with_widths(part) for part in parts if part.kind != POINTS and len(part)]
    intervals = [shard for shard in shards if shard.kind == INTERVALS] if EVERYWHERE not in scoring.continuous else []
    if not (step or _have_density(shards[0], scoring, summary)) or not all(
        scoring.meets(*own.columns[:2]).all() for own in intervals
    ):
        _refuse_impossible(intake, scoring, *interval_ends(intake.given, scoring.resolution))
    return Shards(filter(len, shards))
