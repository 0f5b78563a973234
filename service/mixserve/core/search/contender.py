"""One candidate of a choice, and the starts that it lends its neighbours."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mixserve.core import policy
from mixserve.core.options import CovarianceType
from mixserve.core.search.clusters import remade
from mixserve.core.search.covariances import contains
from mixserve.core.search.fit import Fit
from mixserve.core.search.optima import MOVED, READY
from mixserve.core.search.search import Plan, Search

Counts = tuple[int, ...]
"""Of each entry that was asked for."""


def chance_gain(parameters: float, n: float) -> float:
    """About the most that so many needless ones add to the log-likelihood."""
    return parameters * min(policy.CHANCE_GAIN, policy.CHANCE_SHARE * math.log(n))


class Shape(NamedTuple):
    counts: Counts
    covariance_type: CovarianceType

    @property
    def total(self) -> int:
        return sum(self.counts)

    def steps_from(self, other: "Shape") -> int:
        return sum([abs(a - b) for a, b in zip(self.counts, other.counts, strict=True)])

    def contains(self, other: "Shape") -> bool:
        has_more = all(a >= b for a, b in zip(self.counts, other.counts, strict=True))
        return has_more and self != other and contains(self.covariance_type, other.covariance_type)


@dataclass(eq=False)
class Contender:
    shape: Shape
    search: Search
    fit: Fit | None = None
    """Its best optimum so far. None if it cannot produce the data."""
    score: tuple[bool, float] = (True, math.inf)
    """Lower is better. Among unsound fits the likelihood means nothing, so the simplest comes first."""
    is_thorough: bool = False
    served: set[Shape] = field(default_factory=set)
    """The neighbours that have been started from its present fit."""
    _remade: dict[bool, Plan] = field(default_factory=dict)
    """Its present fit as a start, with correlations and without."""

    @property
    def is_sound(self) -> bool:
        return not self.score[0]

    @property
    def criterion(self) -> float:
        return self.score[1] if self.is_sound else math.inf

    def is_spare_beside(self, best: "Contender") -> bool:
        """Whether it adds components to that one, and gains no more by them than chance gives."""
        if not (self.fit and best.fit and best.is_sound and self.shape.total > best.shape.total):
            return False
        chance = chance_gain(self.fit.n_parameters - best.fit.n_parameters, self.fit.spec.facts.n)
        return self.fit.log_likelihood - best.fit.log_likelihood < chance and self.shape.contains(best.shape)

    def hold(self, fit: Fit | None, criterion: str) -> None:
        self.fit, self.served, self._remade = fit, set(), {}
        if fit and fit.is_sound:
            self.score = False, fit.criteria[criterion]
        else:
            self.score = True, self.shape.total if fit else math.inf

    def hand_over_to(self, other: "Contender") -> None:
        """A better type with the same clusters need not start the other types again."""
        if self.fit and other.fit and other.score < self.score and self.is_sound:
            moved = max(
                [abs(own - new) for own, new in zip(self.fit.masses, other.fit.masses, strict=False)], default=0
            )
            if moved < policy.SAME_MASS:
                other.served |= {self.shape, *[own for own in self.served if own.counts == self.shape.counts]}

    def starts_for(self, other: "Contender", moves: int) -> list[Plan]:
        """For another covariance type at the same counts; or for a component more, or fewer, of the same type."""
        self.served.add(other.shape)
        fit, search, spec = self.fit, other.search, other.search.spec
        if fit is None or not fit.is_sound:
            return []
        if other.shape.counts == self.shape.counts:
            is_dense = spec.sizes.is_dense
            return [self._remade.get(is_dense) or self._remade.setdefault(is_dense, remade(fit, spec))]
        entry = next(at for at, count in enumerate(self.shape.counts) if count != other.shape.counts[at])
        parts, first, count = fit.spec.split(fit.theta), sum(self.shape.counts[:entry]), self.shape.counts[entry]
        if other.shape.counts[entry] > count:
            parts.insert(vacancy := first + count, (0.0, np.zeros(spec.structure.roles[vacancy].size)))
            return (
                [Plan(MOVED, None, search.diagnose(spec.join(parts), vacancy), vacancy)] * moves
                if spec.fits(parts)
                else []
            )
        losses = self.search.diagnose(fit.theta).view("losses")[first : first + count]
        rests = [parts[:k] + parts[k + 1 :] for k in first + losses.argsort(kind="stable")[: policy.DELETIONS]]
        return [Plan(READY, spec.join(rest)) for rest in rests if spec.fits(rest)]
