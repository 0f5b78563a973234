"""The sample that a search runs on, laid out for the kernels."""

from dataclasses import replace

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.jit.declare import BLOCK
from mixserve.core.kernels.extents import OFF_ATOMS, ON_ATOM, SHARED, TILED_FROM, Sites, measure_crowding
from mixserve.core.kernels.structs import ATOMS, CELLS, ROWS, WINDOWS
from mixserve.core.observations.pieces import Piece, Shards
from mixserve.core.observations.scoring import Scoring
from mixserve.core.observations.summary import Summary
from mixserve.core.observations.thinning import Sample


def _principal_axes(summary: Summary) -> tuple[Floats, Floats]:
    """The variances and axes of the standardised data, largest first."""
    spread = np.sqrt(summary.covariance.diagonal())
    variances, axes = np.linalg.eigh(summary.covariance / np.outer(spread, spread))
    return np.maximum(variances[::-1], 1e-12), axes[:, ::-1]


def _standardize(columns: Floats, summary: Summary) -> Floats:
    return np.asarray((columns - summary.mean[:, None]) / np.sqrt(summary.scale().diagonal())[:, None])


def _in_tiles(sample: Sample, summary: Summary) -> Sample:
    """Rows ordered so that each block is compact. A pass then skips the components that are far from a block."""
    rows = sample.pieces[0]
    if rows.kind != ROWS or len(rows) < TILED_FROM:
        return sample
    across, along = np.einsum("ij,in->jn", _principal_axes(summary)[1][:, :2], _standardize(rows.columns, summary))
    strip = np.empty(len(rows), np.int64)
    strip[across.argsort(kind="stable")] = np.arange(len(rows)) // (BLOCK * round((len(rows) / BLOCK) ** 0.5))
    order = np.lexsort((along, strip))
    pieces = Shards([rows.take(order), *sample.pieces[1:]])
    evidence = (
        pieces if sample.evidence is sample.pieces else Shards([sample.evidence[0].take(order), *sample.evidence[1:]])
    )
    return replace(sample, pieces=pieces, evidence=evidence)


def _sides(piece: Piece, scoring: Scoring) -> Floats | int:
    if piece.kind == CELLS and scoring.discrete:
        return np.where(replace(scoring, continuous=()).meets(*piece.columns[:2]), SHARED, float(OFF_ATOMS))
    return ON_ATOM if piece.kind == ATOMS else OFF_ATOMS


class Ground:
    def __init__(self, sample: Sample, summary: Summary, scoring: Scoring) -> None:
        self.sample = sample = _in_tiles(sample, summary)
        seen = [
            (piece, evidence)
            for piece, evidence in zip(sample.pieces, sample.evidence, strict=True)
            if piece.kind != WINDOWS
        ]
        self.evidence_n = sum(evidence.total_weight() for _, evidence in seen) if sample.noise else summary.n
        self.size = size = sum(len(piece) for piece, _ in seen)
        self.padded = padded = -(-size // BLOCK) * BLOCK
        d, first = summary.dimensions, 0
        table = np.zeros((3 * d + 6, padded))
        values, standard, second = table[:d, :size], table[d : 2 * d, :size], table[2 * d : 3 * d, :size]
        weights, cumulative, rarities, sides, log_widths, _ = table[3 * d :]
        for piece, evidence in seen:
            own = slice(first, first := first + len(piece))
            values[:, own], sides[own] = piece.places(), _sides(piece, scoring)
            weights[own] = 1 if piece.weights is None else piece.weights
            rarities[own] = evidence.all_weights() if sample.noise else 1
            if piece.kind == CELLS:
                log_widths[own] = np.log(np.minimum(piece.columns[2], np.sqrt(summary.scale()[0, 0])))
        weights.cumsum(out=cumulative)
        if summary.has_gaps:
            np.copyto(values, summary.mean[:, None], where=np.isnan(values))
        standard[:] = _standardize(values, summary)
        if d == 1:
            order = values[0].argsort(kind="stable") if len(seen) > 1 else slice(size)
            second[0, order] = (weights[order].cumsum() - weights[order] / 2) * (3.5 / summary.n)
        else:
            variances, axes = _principal_axes(summary)
            second[:] = np.einsum("ij,in->jn", axes / np.sqrt(variances), standard)
        self._table, row = table, table.ctypes.data + 8 * padded * np.arange(3 * d + 6)
        names = ("weights", "cumulative", "evidence", "sides", "log_widths", "crowding")
        self.sites = Sites(
            size=size,
            padded=padded,
            values=table,
            views=int(row[d]),
            **dict(zip(names, row[3 * d :].tolist(), strict=True)),
        )
        measure_crowding(self.sites, d)
