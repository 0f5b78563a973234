"""Passes over all the data. Each is a task on a shard and a merge in shard order, wherever the shards live."""

from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from mixserve.core.arrays import Floats, Integers
from mixserve.core.data.block import UNKNOWN
from mixserve.core.data.shards import Shard, Shards
from mixserve.core.data.source import Source
from mixserve.core.em.sweep import classify, score_each, sweep_each
from mixserve.core.model.spec import ModelSpec


def _sweep_shards(spec: ModelSpec, thetas: Floats, cutoff: float, shards: Shards) -> list[Floats]:
    statistics = np.empty((len(shards), len(thetas), spec.sizes.statistics_size))
    sweep_each(spec.new_mixture(), shards.views, len(shards), thetas, len(thetas), cutoff, statistics)
    return list(statistics)


def sweep_all(source: Source, spec: ModelSpec, thetas: Floats, cutoff: float) -> Floats:
    """The statistics of a batch of models."""
    return reduce(np.add, source.map(partial(_sweep_shards, spec, thetas, cutoff)))


class Score(NamedTuple):
    log_likelihood: float
    """The plain one."""
    label_fit: float
    masses: Floats


def _score_shards(spec: ModelSpec, theta: Floats, shards: Shards) -> list[Floats]:
    figures = np.empty((len(shards), 2 + spec.sizes.count))
    score_each(spec.new_mixture(), shards.views, len(shards), theta, figures)
    return list(figures)


def score_all(source: Source, spec: ModelSpec, theta: Floats) -> Score:
    """The cheapest pass there is: with gaps or intervals, several times cheaper than one of EM."""
    figures = reduce(np.add, source.map(partial(_score_shards, spec, theta)))
    return Score(float(figures[0]), float(figures[1]), figures[2:])


def classified(spec: ModelSpec, theta: Floats, shard: Shard) -> tuple[Floats, Integers]:
    """Each observation's log density, and its likeliest component."""
    log_density, labels, alone = (
        np.empty(len(shard)),
        np.empty(len(shard), np.int64),
        Shards([replace(shard, label=UNKNOWN)]),
    )
    classify(spec.new_mixture(), alone.views, theta, log_density, labels, log_density, False)
    return log_density, labels


def log_densities(spec: ModelSpec, theta: Floats, shard: Shard) -> Floats:
    return classified(spec, theta, shard)[0]
