"""The sample that a search runs on, laid out for the kernels."""

from dataclasses import replace

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.jit.declare import BLOCK
from mixserve.core.kernels.sites import SHARED, SIDES_ROW, TILED_FROM, VALUES_ROW, lay_out_sites
from mixserve.core.kernels.structs import CELLS, ROWS, WINDOWS
from mixserve.core.observations.pieces import Piece, Shards
from mixserve.core.observations.scoring import Scoring
from mixserve.core.observations.summary import Summary
from mixserve.core.observations.thinning import Sample


def _principal_axes(summary: Summary) -> tuple[Floats, Floats]:
    """The variances and axes of the standardised data, largest first."""
    variances, axes = summary.correlation_axes
    return np.maximum(variances[::-1], 1e-12), axes[:, ::-1]


def _in_tiles(sample: Sample, summary: Summary) -> Sample:
    """Rows ordered so that each block is compact. A pass then skips the components that are far from a block."""
    rows = sample.pieces[0]
    if rows.kind != ROWS or len(rows) < TILED_FROM:
        return sample
    standard = (rows.columns - summary.mean[:, None]) / summary.spread[:, None]
    across, along = np.einsum("ij,in->jn", _principal_axes(summary)[1][:, :2], standard)
    strip = np.empty(len(rows), np.int64)
    strip[across.argsort(kind="stable")] = np.arange(len(rows)) // (BLOCK * round((len(rows) / BLOCK) ** 0.5))
    order = np.lexsort((along, strip))
    pieces = Shards([rows.take(order), *sample.pieces[1:]])
    evidence = (
        pieces if sample.evidence is sample.pieces else Shards([sample.evidence[0].take(order), *sample.evidence[1:]])
    )
    return replace(sample, pieces=pieces, evidence=evidence)


class Ground:
    def __init__(self, sample: Sample, summary: Summary, scoring: Scoring) -> None:
        self.sample = sample = _in_tiles(sample, summary)
        seen = [piece for piece in sample.pieces if piece.kind != WINDOWS]  # windows come last
        self.evidence_n = sum(map(Piece.total_weight, sample.evidence[: len(seen)])) if sample.noise else summary.n
        self.size = size = sum([piece.size for piece in seen])
        padded = -(-size // BLOCK) * BLOCK
        d, shards, evidence = summary.dimensions, sample.pieces.structs, sample.evidence.structs
        self._table = table = np.zeros((VALUES_ROW + 3 * d, padded))
        self.sites = lay_out_sites(
            table, padded, shards, evidence, len(seen), sample.noise > 0, d, summary.mean, summary.scale
        )
        if d > 1:
            (variances, axes), views = _principal_axes(summary), table[VALUES_ROW + d :, :size]
            views[d:] = np.einsum("ij,in->jn", axes / np.sqrt(variances), views[:d])
        first = 0
        for piece in seen if scoring.discrete else ():
            sides = table[SIDES_ROW, first : (first := first + piece.size)]
            if piece.kind == CELLS:
                sides[scoring._replace(continuous=()).meets(*piece.columns[:2])] = SHARED
