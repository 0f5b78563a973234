"""Columns that a few common factors correlate, as they do a survey's items.

With many columns a covariance costs so many parameters that a criterion prefers to imitate it by a string of round
clusters. A covariance of a few factors (Tipping and Bishop, 1999) costs far fewer, and shows whether those are real.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.components.family import Values
from mixserve.core.families.multivariate_normal import MULTIVARIATE_NORMAL
from mixserve.core.model.spec import ModelSpec
from mixserve.core.search.contender import Contender, Shape
from mixserve.core.search.covariances import shrinkage_for
from mixserve.core.search.finishing import run
from mixserve.core.search.fit import Fit
from mixserve.core.search.standings import Standings
from mixserve.core.search.task import FitTask


class Factored(NamedTuple):
    covariance: Floats
    spared: int
    """The parameters that it saves."""
    loss: float
    """In log-likelihood, beside the covariance that it was made from."""


def _factored(covariance: Floats, n: float) -> Factored | None:
    """With the number of factors that BIC prefers. None if there are too few columns to save anything."""
    d, spread = len(covariance), np.sqrt(covariance.diagonal())
    variances, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    variances, axes = np.maximum(variances[::-1], policy.FLAT**2), axes[:, ::-1]
    if not len(ranks := np.arange(1, min(d - 2, int(n) // policy.ROWS_PER_FACTOR))):
        return None
    rests, rest_logs = (own[::-1].cumsum()[::-1][ranks] / (d - ranks) for own in (variances, np.log(variances)))
    losses, spared = n / 2 * (d - ranks) * (np.log(rests) - rest_logs), (d - ranks) * (d - ranks - 1) // 2
    best = int(np.argmin(2 * losses - spared * math.log(n)))
    variances[ranks[best] :] = rests[best]
    matrix = (axes * variances) @ axes.T * np.outer(spread, spread)
    return Factored((matrix + matrix.T) / 2, int(spared[best]), float(losses[best]))


def _fit_with(task: FitTask, spec: ModelSpec, start: Sequence[Values], common: Factored) -> Fit:
    """The best means and weights for that covariance. Few rows cost what they do in a model without correlations."""
    held = {"covariance": common.covariance.tolist()}
    members = [own if own.is_added else replace(own, values=held, fixed=frozenset(held)) for own in spec.members]
    shrinkage = shrinkage_for(task.facts, common.covariance, False)._replace(rows=0.0, is_dense=True)
    fixed = ModelSpec(members, "full", replace(task.facts, shrinkage=shrinkage))
    theta = fixed.encode([{**own, **member.values} for own, member in zip(start, members, strict=True)])
    return replace(run(task, fixed, theta), spec=spec, spared=common.spared)


def _common_covariance(task: FitTask, fit: Fit) -> Floats:
    if fit.spec.asked_count > 1:
        return np.array(fit.spec.decode_one(0, fit.theta)["covariance"])
    body, blur = task.body, task.facts.blur
    for_gaps = np.sqrt(body.n / np.array(body.observed))
    return np.asarray(body.scale * np.outer(for_gaps, for_gaps) + (0 if blur is None else np.diag(blur)))


def _fits_better(factors: Fit, clusters: Fit) -> bool:
    """Beyond what each gains by fitting noise. A string of real clusters does, though BIC may begrudge it."""
    fewer = clusters.n_parameters - factors.n_parameters
    return factors.log_likelihood > clusters.log_likelihood - policy.NOISE_GAIN * fewer


def allow_for_factors(task: FitTask, tried: Standings) -> None:
    """Where the winner has no correlations, as many or fewer that share a few factors may take its place."""
    best, (entry, *others), criterion = tried.winner, task.asked, task.options.criterion
    is_plain = entry.family is MULTIVARIATE_NORMAL and not (others or entry.values or entry.shared)
    is_open = is_plain and task.shrinks and task.can_correlate and task.summary.dimensions <= policy.WIDE
    if not (is_open and (clusters := best.fit) and best.is_sound) or clusters.spec.sizes.is_dense:
        return
    for own in tried.ranked():
        fit, count = own.fit, own.shape.total
        is_common = own.shape.covariance_type == ("tied" if count > 1 else "diagonal")
        if not (fit and own.is_sound and is_common and count <= best.shape.total):
            continue
        if task.clock.is_out() or not (common := _factored(_common_covariance(task, fit), task.body.n)):
            return
        estimate = replace(fit, log_likelihood=fit.log_likelihood - common.loss, spared=common.spared)
        to_beat = min(best.score[1] - policy.CONTENDING, tried.winner.score[1])
        if count > 1 and estimate.criteria[criterion] > to_beat:
            continue
        shape = Shape(own.shape.counts, "tied" if count > 1 else "full")
        rival = tried.get(shape) or Contender(shape, task.search(*shape))
        found = _fit_with(task, rival.search.spec, fit.spec.decode(fit.theta), common)
        if found.status == "converged" and found.criteria[criterion] < to_beat and _fits_better(found, clusters):
            tried.setdefault(shape, rival).hold(found, criterion)
