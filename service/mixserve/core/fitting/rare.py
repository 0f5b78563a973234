"""Small clusters in large data of several dimensions, which a random sample would miss or drown in its noise.

A rough model picks out the least likely rows of all the data. These join the sample, and are scanned for clusters.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.fitting.em import Fit, rules_for
from mixserve.core.fitting.passes import log_densities, sweep_all
from mixserve.core.fitting.search import Search, Trial
from mixserve.core.kernels.blocks import FAST_CUTOFF
from mixserve.core.kernels.structs import ROWS
from mixserve.core.kernels.trials import MOVED
from mixserve.core.models.blueprint import Blueprint
from mixserve.core.observations.pieces import Piece, join
from mixserve.core.observations.source import Source, weighted_sample
from mixserve.core.observations.thinning import Sample
from mixserve.core.options import DEFAULTS

_RAREST = 512
_MOST_CLUSTERS = 6


def _least_likely(blueprint: Blueprint, theta: Floats, pieces: Sequence[Piece]) -> list[tuple[Piece, Floats]]:
    found = []
    for piece in pieces:
        log_density = log_densities(blueprint, theta, piece)
        rows = np.sort(np.argpartition(log_density, min(_RAREST, len(piece)) - 1)[:_RAREST])
        found.append((piece.take(rows), log_density[rows]))
    return found


def _clusters(rows: Piece, log_density: Floats, spread: Floats, n: float) -> list[Piece]:
    """The balls of rows that most exceed what the model expects in them."""
    d, weights, points = len(spread), rows.all_weights(), rows.columns / spread[:, None]
    squares = sum((column[:, None] - column) ** 2 for column in points)
    order = np.argsort(squares, axis=1, kind="stable")[:, : _RAREST // 2]
    masses = weights[order].cumsum(axis=1)
    unit_ball = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1) + np.log(spread).sum()
    log_volumes = d / 2 * np.log(np.take_along_axis(squares, order, axis=1) + 1e-24) + unit_ball
    # However remote a place, expect one row within a standard deviation; else one ball would take all remote clusters.
    log_rate = np.maximum(math.log(n) + log_density, -unit_ball)
    log_expected = log_volumes + (weights * log_rate)[order].cumsum(axis=1) / masses
    log_ratio = np.maximum(np.log(masses) - log_expected, 0)
    excess = masses * (log_ratio - 1 + np.exp(-log_ratio))
    excess[:, : max(d // 2, 4)] = 0
    found: list[Piece] = []
    while len(found) < _MOST_CLUSTERS and excess.max() > 3 * math.log(n):
        centre, last = np.unravel_index(excess.argmax(), excess.shape)
        members = order[centre, : last + 1]
        excess[np.isin(order, members).cumsum(axis=1) > 0] = 0
        found.append(rows.take(members))
    return found


def with_rare_rows(source: Source, sample: Sample, rough: Blueprint, theta: Floats) -> Sample:
    found = source.map(partial(_least_likely, rough, theta))
    limit = np.sort(np.concatenate([log_density for _, log_density in found]))[:_RAREST][-1]
    rare = [rows for piece, log_density in found if len(rows := piece.take(log_density <= limit))]
    common = [rows for piece in sample.evidence if len(rows := piece.take(log_densities(rough, theta, piece) > limit))]
    if not common:
        return sample
    each = (source.summary.n - sum(map(Piece.total_weight, rare))) / sum(map(Piece.total_weight, common))
    sample = weighted_sample([(rows, 1.0) for rows in rare] + [(rows, each) for rows in common])
    if not (complete := [rows for rows in rare if rows.kind == ROWS]):
        return sample
    rows, spread = join(complete).part(0, 2 * _RAREST), source.summary.spread
    return replace(sample, rare_clusters=_clusters(rows, log_densities(rough, theta, rows), spread, source.summary.n))


def start_with_cluster(source: Source, search: Search, fit: Fit, cluster: Piece) -> Floats | None:
    """The fit with its least useful component moved onto the cluster; None if it explains the cluster already."""
    blueprint, n, x, weights = fit.blueprint, source.summary.n, cluster.columns, cluster.all_weights()
    variances, mass = x.var(axis=1) + 1e-12 * source.summary.covariance.diagonal(), cluster.total_weight()
    own_log_density = math.log(mass / n) - 0.5 * float(np.log(2 * math.pi * math.e * variances).sum())
    gain = weights @ np.logaddexp(0, own_log_density - log_densities(blueprint, fit.theta, cluster)) - mass
    if gain < math.log(n) or not len(blueprint.members) > 1:
        return None
    component = {"weight": mass / n, "mean": x.mean(axis=1).tolist(), "covariance": np.diag(variances).tolist()}
    donor, own = fit.theta.copy(), 1 + blueprint.dimensions if blueprint.layout.tied else blueprint.stride
    donor[:own] = blueprint.encode([component])[:own]
    trials = [Trial(MOVED, search.profile(fit.theta), -1, donor)] * (8 + 4 * len(blueprint.members))
    drafts = {
        round(found.log_likelihood): found.start
        for found in search.attempt(trials, rules_for(DEFAULTS, FAST_CUTOFF, iterations=0))
        if found.log_likelihood > -math.inf
    }
    if not drafts:
        return None
    starts = np.array([drafts[height] for height in sorted(drafts)[-4:]])
    return np.array(starts[sweep_all(source, blueprint, starts, FAST_CUTOFF)[:, 0].argmax()])
