"""The likelihood's rule for one request: which values lie on atoms, and what cell each value stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from mixserve.core.arrays import Booleans, Floats
from mixserve.core.errors import InputError
from mixserve.core.families.base import REAL_LINE, Support
from mixserve.core.kernels.structs import ATOMS, CELLS, GAPPY_ROWS, POINTS, ROWS, WINDOWS
from mixserve.core.observations.intake import Intake
from mixserve.core.observations.pieces import Piece, Shards, collapse, join
from mixserve.core.observations.summary import Summary


class Scoring(NamedTuple):
    """It covers every family of the request, so that all its candidates are scored alike."""

    discrete: tuple[Support, ...]
    continuous: tuple[Support, ...]
    resolution: float = 0.0
    cut_before_rounding: bool = False
    """Whether truncation acted on the true values, rather than on the recorded ones."""

    def on_atom(self, x: Floats) -> Booleans:
        return _union([support.holds(x) for support in self.discrete], x)

    def has_density(self, x: Floats) -> Booleans:
        return _union([support.holds(x) for support in self.continuous], x)

    def meets(self, lower: Floats, upper: Floats) -> Booleans:
        return _union([support.meets(lower, upper) for support in self.discrete + self.continuous], lower)

    def covers(self, lowest: float, highest: float) -> bool:
        """Whether one continuous family has a density all over that range."""
        return REAL_LINE in self.continuous or any(
            support.holds(np.array([lowest, highest])).all() for support in self.continuous
        )


def _union(masks: list[Booleans], like: Floats) -> Booleans:
    return reduce(np.logical_or, masks) if masks else np.zeros(like.shape, bool)


def cell_ends(given: Piece, resolution: float) -> tuple[Floats, Floats]:
    """What each observation stands for. The ends of an exact value are equal."""
    lower, upper = given.columns[0], given.columns[-1]
    half = resolution / 2 if given.kind != CELLS else np.where(lower == upper, resolution / 2, 0.0)
    return (lower - half, upper + half) if resolution else (lower, upper)


def log_atom_widths(x: Floats) -> Floats:
    """On an atom, a density counts for one float64 step."""
    return np.log(np.spacing(np.abs(x)))


def sticks_out(intake: Intake, resolution: float) -> bool:
    """Whether a rounded value lies outside its window, which shows that it was cut off before it was rounded."""
    if intake.truncation is None or not resolution:
        return False
    (lower, upper), (low, high) = intake.given.columns[[0, -1]], intake.truncation
    return bool((intake.informative() & (lower == upper) & ((lower <= low) | (lower > high))).any())


def windows_of(intake: Intake, scoring: Scoring) -> Floats:
    """The true values that would have been recorded, for each observation."""
    assert intake.truncation is not None
    step, (lower, upper) = scoring.resolution, intake.given.columns[[0, -1]]
    if not step or scoring.cut_before_rounding:
        return intake.truncation
    with np.errstate(invalid="ignore"):
        # Whole cells were kept or dropped: each end moves to the far border of the last cell at or below it.
        snapped = lower + step * (np.floor((intake.truncation - lower) / step + 1e-6) + 0.5)
    return np.where((lower == upper) & np.isfinite(intake.truncation), snapped, intake.truncation)


def _refuse_impossible(intake: Intake, scoring: Scoring, lower: Floats, upper: Floats) -> None:
    possible = np.where(
        lower == upper, scoring.on_atom(lower) | scoring.has_density(lower), scoring.meets(lower, upper)
    )
    if (impossible := intake.informative() & ~possible).any():
        taken = "; ".join(support.describe() for support in (scoring.discrete + scoring.continuous)[:6])
        mend = (
            "Add a family that can, or remove it."
            if scoring.resolution
            else "Add a family that can, remove it, or give the resolution if it is rounded."
        )
        intake.refuse(impossible, f"is one that no component can produce: they take {taken}. {mend}")


def _with_widths(cells: Piece) -> Piece:
    return replace(cells, columns=np.vstack([cells.columns, cells.columns[1] - cells.columns[0]]))


def _by_openness(cells: Piece) -> Iterator[Piece]:
    """Cells open below, closed, and open above. Alike cells share a register better, and thin better."""
    lower, upper = np.isinf(cells.columns)
    for alike in (lower & ~upper, ~lower & ~upper & (cells.columns[0] < cells.columns[1]), upper):
        yield cells.take(alike)


def split_kinds(piece: Piece, scoring: Scoring) -> Iterator[Piece]:
    """Exact values off atoms come first. One piece at a time, since each is a copy."""
    if piece.kind == CELLS:
        points = Piece(POINTS, piece.columns[:1], piece.weights).take(piece.columns[0] == piece.columns[1])
        yield from split_kinds(points, scoring)
        yield from _by_openness(piece)
    elif piece.kind == POINTS and scoring.discrete:
        on_atom = scoring.on_atom(piece.columns[0])
        yield piece.take(~on_atom)
        yield piece.take(on_atom)
    else:
        yield piece


def _truncate(intake: Intake, scoring: Scoring) -> tuple[Piece, Piece]:
    """The observations as cells cut to their windows, and the windows."""
    given, window, kept = intake.given, windows_of(intake, scoring), intake.informative()
    lower, upper = cell_ends(given, scoring.resolution)
    exact, cut = lower == upper, np.stack([np.maximum(lower, window[0]), np.minimum(upper, window[1])])
    if (outside := kept & np.where(exact, (lower <= window[0]) | (lower > window[1]), cut[0] >= cut[1])).any():
        intake.refuse(
            outside,
            "lies outside its truncation window (lower, upper], so it cannot have been recorded. Mend the window.",
        )
    _refuse_impossible(intake, scoring, *cut)
    cells = Piece(CELLS, cut, given.weights).take(kept)
    if window.shape[1] == 1:
        windows = Piece(WINDOWS, window, np.array([cells.total_weight()]))
    else:
        windows = Piece(WINDOWS, window, given.weights).take(kept & np.isfinite(window).any(axis=0))
    return cells, windows


def _split_rows(rows: Piece) -> list[Piece]:
    missing = np.isnan(rows.columns)
    gappy = np.asarray(missing.any(axis=0))
    # Rows that miss the same cells share their algebra, if they lie together.
    order = np.flatnonzero(gappy)[np.lexsort(np.packbits(missing[:, gappy], axis=0))]
    return [rows.take(~gappy), replace(rows.take(order), kind=GAPPY_ROWS)]


def _have_density(points: Piece, scoring: Scoring, summary: Summary) -> bool:
    return scoring.covers(summary.minimum[0], summary.maximum[0]) or bool(scoring.has_density(points.columns[0]).all())


def _rounded(points: Piece, step: float) -> Piece:
    lower, upper = cell_ends(points, step)
    if (lower == upper).any():
        detail = f"The resolution {step:g} is finer than these numbers can show. Use 0 for exact data."
        raise InputError(detail, "/resolution")
    return Piece(CELLS, np.stack([lower, upper, np.full(len(points), step)]), points.weights)


def to_pieces(intake: Intake, parts: Sequence[Piece], scoring: Scoring, summary: Summary, merged: bool) -> Shards:
    """`parts` hold the informative observations as `split_kinds` parts them, and `merged` tells if ties are merged."""
    if parts[0].kind == ROWS:
        return Shards(filter(len, _split_rows(parts[0]) if summary.has_gaps else parts))
    step = scoring.resolution
    if intake.truncation is not None:
        cut, windows = _truncate(intake, scoring)
        parts, step = [*split_kinds(cut, scoring), *_by_openness(windows)], 0.0
        parts = [collapse(part) if merged else part for part in parts]
    pieces = [part for part in parts if part.kind == POINTS]
    if step:
        pieces = [_rounded(collapse(join(pieces)) if len(pieces) > 1 else pieces[0], step)]
    elif len(pieces) > 1:
        x = pieces[1].columns[0]
        pieces[1] = Piece(ATOMS, np.stack([x, log_atom_widths(x)]), pieces[1].weights)
    pieces += [_with_widths(part) for part in parts if part.kind != POINTS and len(part)]
    cells = [piece for piece in pieces if piece.kind == CELLS] if REAL_LINE not in scoring.continuous else []
    if not (step or _have_density(pieces[0], scoring, summary)) or not all(
        scoring.meets(*own.columns[:2]).all() for own in cells
    ):
        _refuse_impossible(intake, scoring, *cell_ends(intake.given, scoring.resolution))
    return Shards(filter(len, pieces))
