"""Components as arrays of weights, means and covariances, which can be merged and made into a start."""

from typing import NamedTuple

import numpy as np

from mixserve.core.arrays import Floats, Integers
from mixserve.core.components.elliptical import stored_entries
from mixserve.core.model.spec import ModelSpec
from mixserve.core.search.fit import Fit
from mixserve.core.search.optima import REMADE
from mixserve.core.search.search import Plan


def squared_distances(columns: Floats) -> Floats:
    """Between all the points."""
    centred = columns - np.median(columns, axis=1, keepdims=True)
    lengths = (products := centred.T @ centred).diagonal()
    return np.array((lengths + lengths[:, None] - 2 * products).clip(0))


def _moments_of(fit: Fit, first: int, last: int) -> Floats:
    moments, parts = np.zeros((last - first, fit.spec.sizes.moments_size)), fit.spec.split(fit.theta)
    for k in range(first, last):
        fit.spec.component(k).moments(parts[k][1], moments[k - first])
    return moments


def remade(fit: Fit, spec: ModelSpec) -> Plan:
    """Its weights and moments, for a model of another covariance type."""
    own, d = fit.spec.sizes, spec.dimensions
    moments = found = _moments_of(fit, 0, own.count)
    if own.is_dense != spec.sizes.is_dense:
        kept = np.concatenate([np.ones(d, bool), np.equal(*stored_entries(d, True))])
        moments = found[:, kept] if own.is_dense else np.zeros((own.count, len(kept)))
        if not own.is_dense:
            moments[:, kept] = found
    return Plan(REMADE, donor=np.concatenate([fit.theta[: own.count], moments.ravel()]))


class Clusters(NamedTuple):
    weights: Floats
    means: Floats
    spreads: Floats
    """Square matrices, or their diagonals."""

    @classmethod
    def of(cls, fit: Fit, count: int) -> "Clusters":
        """The fit's first components."""
        d, moments = fit.spec.dimensions, _moments_of(fit, 0, count)
        spreads = moments[:, d:]
        if fit.spec.sizes.is_dense:
            (rows, columns), spreads = stored_entries(d, True), np.empty((count, d, d))
            spreads[:, rows, columns] = spreads[:, columns, rows] = moments[:, d:]
        return cls(np.exp(fit.theta[:count]) + 1e-300, moments[:, :d], spreads)

    @property
    def is_dense(self) -> bool:
        return self.spreads.ndim == 3

    @property
    def variances(self) -> Floats:
        return self.spreads.diagonal(axis1=1, axis2=2) if self.is_dense else self.spreads

    @property
    @np.errstate(all="ignore")  # a collapsed one has none
    def entropies(self) -> Floats:
        """Minus each one's part of the mean log-likelihood, if rows keep to their cluster; up to a constant."""
        volumes = np.linalg.slogdet(self.spreads)[1] if self.is_dense else np.log(self.spreads).sum(axis=1)
        return np.array(self.weights * (volumes / 2 - np.log(self.weights)))

    def log_terms(self) -> Floats:
        """Each one's weighted log density, in its row, at every mean; up to a constant."""
        offsets = self.means - self.means[:, None]
        scaled = offsets @ np.linalg.inv(self.spreads) if self.is_dense else offsets / self.spreads[:, None]
        return np.array(-(self.entropies / self.weights)[:, None] - (scaled * offsets).sum(axis=2) / 2)

    def squares(self, vectors: Floats) -> Floats:
        """Outer products, in the form of the spreads."""
        return vectors[:, :, None] * vectors[:, None] if self.is_dense else vectors * vectors

    def take(self, which: Integers) -> "Clusters":
        return Clusters(*(own[which] for own in self))

    def without(self, which: Integers) -> "Clusters":
        return Clusters(*(np.delete(own, which.ravel(), axis=0) for own in self))

    def joined(self, other: "Clusters") -> "Clusters":
        return Clusters(*(np.concatenate(both) for both in zip(self, other, strict=True)))

    def merged(self, pairs: Integers) -> "Clusters":
        first, second = self.take(pairs[:, 0]), self.take(pairs[:, 1])
        share, gaps = second.weights / (first.weights + second.weights), second.means - first.means
        spreads = (1 - share) * (
            first.spreads + self.squares(gaps * np.sqrt(share)[:, None])
        ).T + share * second.spreads.T
        return Clusters(first.weights + second.weights, first.means + share[:, None] * gaps, spreads.T)

    def as_plan(self, fit: Fit, replaced: int) -> Plan:
        """They stand for so many of the fit's first components. The others follow them."""
        count, d = len(fit.spec.members), fit.spec.dimensions
        spreads = self.spreads[(slice(None), *stored_entries(d, True))] if self.is_dense else self.spreads
        figures = (
            np.log(self.weights),
            fit.theta[replaced:count],
            np.c_[self.means, spreads],
            _moments_of(fit, replaced, count),
        )
        return Plan(REMADE, donor=np.concatenate(figures, axis=None))
