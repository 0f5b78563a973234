"""Factor analysis: a covariance as a few common factors, and each column's own *uniqueness* (Lawley, 1940).

On columns divided by the root of their uniqueness, it is the identity but for a few axes. A row's places along those
are its *scores*.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.compile.elementary import LOG_2PI
from mixserve.core.search.clusters import Clusters


class Factors(NamedTuple):
    mean: Floats
    units: Floats
    """The root of each column's uniqueness."""
    axes: Floats
    variances: Floats
    """Along the axes."""
    mean_log_density: float

    @property
    def n_parameters(self) -> int:
        """But for the mean and the covariance of the scores."""
        d, rank = self.axes.shape
        return int(d + (rank + 1) * (d - rank))

    @property
    def basis(self) -> Floats:
        """The axes, mixed by a cosine transform, so that the strong factors stay strong in standardised scores."""
        odd = np.arange(rank := len(self.variances)) + 0.5
        return np.asarray(self.axes @ np.cos(np.outer(odd, odd) * math.pi / rank) * math.sqrt(2 / rank))

    def filled(self, rows: Floats) -> Floats:
        """A missing cell becomes what the rest of its row predicts."""
        scaled, is_missing = np.nan_to_num((rows - self.mean) / self.units), np.isnan(rows)
        for _ in range(policy.FILLING_STEPS if is_missing.any() else 0):
            np.copyto(scaled, scaled @ self.axes * (1 - 1 / self.variances) @ self.axes.T, where=is_missing)
        return self.mean + self.units * scaled

    def scores(self, rows: Floats) -> Floats:
        return (self.filled(rows) - self.mean) / self.units @ self.basis

    def lifted(self, clusters: Clusters) -> Clusters:
        """From clusters of scores to clusters of rows."""
        identity, loadings = np.eye(len(self.variances)), self.units[:, None] * self.basis
        spreads = clusters.spreads if clusters.is_dense else clusters.spreads[:, None] * identity
        spreads = loadings @ (spreads - identity) @ loadings.T + np.diag(self.units**2)
        return Clusters(clusters.weights, self.mean + clusters.means @ loadings.T, (spreads + spreads.mT) / 2)


def _factored(mean: Floats, covariance: Floats, n: float, check: Callable[[], None]) -> Factors | None:
    """Given the ratios of the uniquenesses, each number of factors has a closed form (Tipping and Bishop, 1999)."""
    d, spread = len(mean), np.sqrt(covariance.diagonal())
    if not ((most := int(min(policy.FACTOR_SHARE * d, n / policy.ROWS_PER_FACTOR))) and spread.all()):
        return None
    correlations, ranks, misfit = covariance / np.outer(spread, spread), np.arange(most + 1), math.inf
    prices = ranks * (d - (ranks - 1) / 2) * math.log(n) / n
    uniqueness = 1 / np.linalg.inv(correlations + d / n * np.eye(d)).diagonal()  # what the other columns cannot predict
    for _ in range(policy.FACTOR_STEPS):
        check()
        units = np.sqrt(np.maximum(uniqueness, policy.LEAST_UNIQUENESS))
        variances, axes = np.linalg.eigh(correlations / np.outer(units, units))
        variances = np.maximum(variances[::-1], policy.FLAT)
        rests = variances[::-1].cumsum()[::-1][ranks] / (d - ranks)
        logs = np.log(variances[ranks])
        misfits = logs.cumsum() - logs + (d - ranks) * np.log(rests)
        if not (rank := int(np.argmin(misfits + prices))):
            return None
        before, misfit = misfit, misfits[rank] + 2 * np.log(units * spread).sum()
        axes, variances, units = axes[:, : -rank - 1 : -1], variances[:rank] / rests[rank], units * rests[rank] ** 0.5
        if n * abs(before - misfit) < policy.FACTOR_TOLERANCE:
            break
        uniqueness = 1 - units**2 * (axes**2 @ (variances - 1))
    return Factors(mean, units * spread, axes, variances, -0.5 * (misfit + d * (1 + LOG_2PI)))


def factors_of(
    rows: Floats, weights: Floats, blur: Floats | None, check: Callable[[], None] = lambda: None
) -> Factors | None:
    """As many as BIC prefers, if it prefers any. `check` may end the work by raising.

    Missing cells are filled by the factors so far, in turns. Covariances from pairs of cells would show false factors.
    """
    n, is_missing, found = float(weights.sum()), np.isnan(rows), None
    gaps = weights @ is_missing / n
    filled = np.where(is_missing, weights @ np.nan_to_num(rows) / np.maximum(n - n * gaps, 1e-300), rows)
    unexplained = np.zeros(len(gaps)) if blur is None else blur
    for _ in range(policy.FILLING_STEPS if gaps.any() else 1):
        filled = found.filled(rows) if found else filled
        centred = filled - (mean := weights @ filled / n)
        covariance = centred.T * weights @ centred / n + np.diag(unexplained + (gaps * found.units**2 if found else 0))
        if not (found := _factored(mean, covariance, n * (1 - gaps.mean()) ** 2, check)):
            break
    return found
