"""Passes over all the data. Each is a task on a shard and a merge in shard order, wherever the shards live."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from mixserve.core.arrays import Floats, Integers
from mixserve.core.kernels import soundness
from mixserve.core.kernels.structs import CELLS, GAPPY_ROWS, WINDOWS
from mixserve.core.kernels.sweep import classify, sweep_each
from mixserve.core.models.blueprint import Blueprint
from mixserve.core.observations.pieces import Piece, Shards
from mixserve.core.observations.source import Source

_ROW_COSTS = {CELLS: 20, WINDOWS: 50, GAPPY_ROWS: 20}


def pass_cost(blueprint: Blueprint, pieces: Sequence[Piece]) -> float:
    """Roughly, in nanoseconds. It sizes budgets and batches, which must not depend on a real clock."""
    d, frame = blueprint.dimensions, blueprint.frame
    per_row = (0.5 if frame.has_closed_form else 2.0) if d == 1 else 0.5 + 0.045 * frame.stride
    rows = sum([(piece.size + 32) * _ROW_COSTS.get(piece.kind, 1) for piece in pieces])
    return len(blueprint.members) * (rows * per_row + 400 + (0 if frame.is_diagonal else d**3))


def _sweep_shards(blueprint: Blueprint, thetas: Floats, cutoff: float, shards: Shards) -> list[Floats]:
    statistics = np.empty((len(shards), len(thetas), blueprint.frame.statistics_size))
    sweep_each(blueprint.layout, shards.structs, len(shards), thetas, len(thetas), cutoff, statistics)
    return list(statistics)


def sweep_all(source: Source, blueprint: Blueprint, thetas: Floats, cutoff: float) -> Floats:
    """The statistics of a batch of models."""
    return reduce(np.add, source.map(partial(_sweep_shards, blueprint, thetas, cutoff)))


def audit_together(blueprint: Blueprint, theta: Floats, n: float, shards: Shards) -> Floats:
    tally = np.empty(1 + len(blueprint.members) * blueprint.frame.tally_width)
    soundness.audit(blueprint.layout, shards.structs, len(shards), theta, n, tally)
    return tally


def _audit_shards(blueprint: Blueprint, theta: Floats, n: float, shards: Shards) -> list[Floats]:
    return [audit_together(blueprint, theta, n, Shards([piece])) for piece in shards]


def audit_all(source: Source, blueprint: Blueprint, theta: Floats) -> Floats:
    tallies = np.array(source.map(partial(_audit_shards, blueprint, theta, source.summary.n)))
    merged: Floats = tallies.sum(axis=0)
    each, own = (
        tallies[:, 1:].reshape(len(tallies), len(blueprint.members), -1),
        merged[1:].reshape(len(blueprint.members), -1),
    )
    own[:, soundness.HEAVIEST] = each[:, :, soundness.HEAVIEST].max(axis=0)
    losses = np.concatenate(each[:, :, soundness.LARGEST_LOSSES :], axis=1)
    own[:, soundness.LARGEST_LOSSES :] = -np.sort(-losses)[:, : own.shape[1] - soundness.LARGEST_LOSSES]
    return merged


def log_densities(blueprint: Blueprint, theta: Floats, piece: Piece) -> Floats:
    log_density = np.empty(len(piece))
    labels: Integers = np.empty(len(piece), np.int64)
    classify(blueprint.layout, piece.shard, theta, log_density, labels, None, False)
    return log_density
