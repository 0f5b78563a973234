"""Small stand-ins for large data, on which the search runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mixserve.core.arrays import Floats, Integers
from mixserve.core.kernels.structs import CELLS, ROWS, WINDOWS
from mixserve.core.observations.pieces import Piece, Shards, collapse, distinct, join

MOST_IN_LINE = 4000
"""In one dimension, a piece with more distinct rows is thinned."""
_STRETCH = 16
_ODDITIES = 16


@dataclass(slots=True)
class Sample:
    pieces: Shards
    """Their weights add up to the data's."""
    is_whole: bool
    evidence: Shards
    """The same rows, with the weight that was really seen on each."""
    noise: float = 0.0
    """For a random sample, how many observations each one seen stands for; else 0."""
    rare_clusters: Sequence[Piece] = ()
    """The rows of each small cluster that was seen among all the data."""

    @staticmethod
    def seen(pieces: Sequence[Piece], is_whole: bool) -> "Sample":
        """Of rows whose weights were all really seen."""
        shards = pieces if isinstance(pieces, Shards) else Shards(pieces)
        return Sample(shards, is_whole, shards)


def _odd_stretches(x: Floats, cumulative: Floats | None) -> Integers:
    """The first rows of the stretches whose density differs most from their neighbours': gaps, and tight clusters."""
    widths = np.diff(x[::_STRETCH])
    masses = 1.0 if cumulative is None else np.diff(cumulative[::_STRETCH])
    log_density = np.log(masses + 1e-300) - np.log(widths + 1e-300)
    oddity = np.abs(
        log_density[4:-4] - (log_density[:-8] + log_density[1:-7] + log_density[7:-1] + log_density[8:]) / 4
    )
    return (np.argpartition(oddity, -_ODDITIES)[-_ODDITIES:] + 4) * _STRETCH


def thin_line(piece: Piece) -> Piece:
    """Replaces runs of sorted rows by their middle one. Runs are short wherever a small cluster may hide.

    Unlike a random sample this adds almost no noise, so models rank on it as they do on all the data.
    """
    size = piece.size
    if size <= MOST_IN_LINE:
        return piece
    x, cumulative = piece.places()[0], None if piece.weights is None else piece.weights.cumsum()
    from_end = np.geomspace(1, size / 10, 100)
    cuts = [
        np.linspace(0, size, 900),
        from_end,
        size - from_end,
        x.searchsorted(np.linspace(x[0], x[-1], 200)),
        (_odd_stretches(x, cumulative)[:, None] + np.arange(-_STRETCH, 2 * _STRETCH, 3)).ravel(),
    ]
    if cumulative is not None:
        heavy = cumulative.searchsorted(np.linspace(0, cumulative[-1], 300)[1:-1])
        cuts += [heavy, heavy + 1]
    edges = distinct(np.concatenate(cuts).astype(np.int64))
    if cumulative is None or piece.weights is None:
        # Of two middle rows take each in turn, so that the mean does not drift.
        middles, weights = (edges[:-1] + edges[1:] - np.arange(len(edges) - 1) % 2) // 2, np.diff(edges).astype(float)
    else:
        weights = np.add.reduceat(piece.weights, edges[:-1])
        middles = cumulative.searchsorted(cumulative[edges[1:] - 1] - weights / 2).clip(edges[:-1], edges[1:] - 1)
    return Piece(piece.kind, piece.columns.take(middles, axis=1), weights)


def draw_rows(piece: Piece, each: float, rng: np.random.Generator) -> Piece:
    """A random sample with one draw for each `each` of weight. Its weights count the draws."""
    total = piece.total_weight()
    count = max(round(total / each), 1)
    marks = (np.arange(count) + rng.random(count)) * (total / count)  # one from each stretch, as files may be sorted
    rows = marks.astype(np.int64) if piece.weights is None else piece.weights.cumsum().searchsorted(marks)
    rows, draws = np.unique(np.minimum(rows, len(piece) - 1), return_counts=True)
    return Piece(piece.kind, piece.columns.take(rows, axis=1), draws.astype(float))


def _sort_key(piece: Piece) -> tuple[int, bool, bool]:
    ends = np.isinf(piece.columns[:2, 0]).tolist() if piece.kind in (CELLS, WINDOWS) else (False, False)
    return piece.kind, ends[0], ends[1]


def group_alike(pieces: Sequence[Piece]) -> list[Piece]:
    """One piece of each kind, with windows last."""
    keys = [_sort_key(piece) for piece in pieces]
    return [
        join([piece for piece, key in zip(pieces, keys, strict=True) if key == wanted]) for wanted in sorted(set(keys))
    ]


def merge_alike(pieces: Sequence[Piece]) -> list[Piece]:
    return [piece if piece.kind > ROWS else collapse(piece) for piece in group_alike(pieces)]
