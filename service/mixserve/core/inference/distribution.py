"""A complete model as a distribution: densities, posteriors, tails, quantiles and tail means."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mixserve.core.arrays import Booleans, Floats, Integers
from mixserve.core.components.scalar import ScalarFamily
from mixserve.core.control import Control
from mixserve.core.data.block import ATOMS, GAPS, INTERVALS, POINTS
from mixserve.core.data.scoring import Scoring, interval_ends, log_atom_widths
from mixserve.core.data.shards import Shard, Shards
from mixserve.core.em.sweep import classify, mixture_tails
from mixserve.core.model.entry import Entry
from mixserve.core.model.spec import ModelSpec, spec_of_model

_CHUNK = 1 << 15
_SIGN_MASK = np.int64(2**63 - 1)


def ordered(bits: Integers) -> Integers:
    """Maps doubles' bits to integers in the doubles' own order, and back."""
    return bits ^ ((bits >> 63) & _SIGN_MASK)


class Distribution:
    def __init__(self, spec: ModelSpec, theta: Floats, control: Control) -> None:
        self._spec, self._theta, self.control = spec, theta, control
        self._atoms = Scoring(tuple(entry.support for entry in spec.members if entry.family.discrete), ())
        self.dimensions, self.has_atoms = spec.dimensions, bool(self._atoms.discrete)
        self.atoms = self._atoms.discrete

    def at(self, theta: Floats) -> "Distribution":
        """The same model with other parameters."""
        other = copy.copy(self)
        other._theta = theta
        return other

    def under(self, control: Control) -> "Distribution":
        other = copy.copy(self)
        other.control = control
        return other

    def parts(self) -> Iterator["Distribution"]:
        """Each component alone."""
        for entry in self.entries():
            yield Distribution(*spec_of_model([replace(entry, values={**entry.values, "weight": 1.0})]), self.control)

    def on_atom(self, x: Floats) -> Booleans:
        return self._atoms.on_atom(x)

    def log_probabilities(self, lower: Floats, upper: Floats) -> Floats:
        """Of the intervals `(lower, upper]`, which may be empty."""
        found, rows = np.full(len(lower), -math.inf), lower < upper
        found[rows] = self.classify(Shard(INTERVALS, np.stack([lower[rows], upper[rows]])), 0.0, False)[0]
        return found

    @property
    def count(self) -> int:
        return len(self._spec.members)

    def only(self, k: int) -> "Distribution":
        """Component k with its weight, and the others with none."""
        theta = self._theta.copy()
        theta[: self.count][np.arange(self.count) != k] = -np.inf
        return Distribution(self._spec, theta, self.control)

    def entries(self) -> list[Entry]:
        values = self._spec.decode(self._theta)
        return [
            Entry(member.family, own, is_added=member.is_added)
            for member, own in zip(self._spec.members, values, strict=True)
        ]

    def _exact(self, columns: Floats, kind: int) -> Shard:
        shard = Shard(kind, columns)
        if not self.has_atoms:
            return shard
        on_atom, widths = np.flatnonzero(self._atoms.on_atom(shard.values)), np.zeros(len(shard))
        widths[on_atom] = log_atom_widths(shard.values[..., on_atom])
        return Shard(kind | ATOMS, np.vstack([columns, widths]))

    def _shards(self, given: Shard, resolution: float) -> list[tuple[Shard, Integers | None]]:
        """Shards in the caller's order, each with its rows unless it holds them all."""
        if not given.is_line:
            return [(self._exact(given.columns, GAPS * bool(np.isnan(given.columns).any())), None)]
        lower, upper = interval_ends(given, resolution)
        exact, found = lower == upper, []
        if exact.any():
            rows = None if exact.all() else np.flatnonzero(exact)
            found.append((self._exact((lower if rows is None else lower[rows])[None], POINTS), rows))
        if len(rows := np.flatnonzero(~exact)):  # a missing value is the interval of all numbers
            lower, upper = np.fmax(lower[rows], -np.inf), np.fmin(upper[rows], np.inf)
            width = np.where(given.columns[0, rows] == given.columns[-1, rows], resolution, upper - lower)
            found.append((Shard(INTERVALS, np.stack([lower, upper, width])), None if len(rows) == len(given) else rows))
        return found

    def classify(
        self, given: Shard, resolution: float, with_posteriors: bool, with_labels: bool = True
    ) -> tuple[Floats, Integers, Floats]:
        """Log densities, labels and posteriors. Those not wanted are empty: fresh memory costs as much as the work."""
        size, width = len(given), len(self._spec.members) * with_posteriors
        outputs = np.empty(size), np.empty(size * with_labels, np.int64), np.empty((size, width))

        def fill(first: int) -> None:
            self.control.check()
            targets = [output[first : first + _CHUNK] for output in outputs]
            if not with_labels:
                targets[1] = np.empty(len(targets[0]), np.int64)
            for shard, rows in self._shards(given.part(first, first + _CHUNK), resolution):
                own = targets if rows is None else [target[rows] for target in targets]
                mixture, views = self._spec.new_mixture(), Shards([shard]).views
                classify(mixture, views, self._theta, own[0], own[1], own[2], with_posteriors)
                for target, found in zip(targets, own, strict=True) if rows is not None else ():
                    target[rows] = found

        self.control.workers.map(fill, range(0, len(given), _CHUNK))
        self.control.check()
        return outputs

    def tails(self, x: Floats) -> Floats:
        """Three rows: P(X ≤ x), P(X > x), and the log of the latter. NaN stays NaN."""
        x, found = np.ascontiguousarray(x), np.empty((3, len(x)))

        def fill(first: int) -> None:
            self.control.check()
            mixture_tails(
                self._spec.new_mixture(),
                self._theta,
                x[first:],
                min(_CHUNK, len(x) - first),
                found.ravel()[first:],
                len(x),
            )

        self.control.workers.map(fill, range(0, len(x), _CHUNK))
        return found

    def quantiles(self, probabilities: Floats) -> Floats:
        """The least x whose cdf reaches each probability, by bisection over all doubles: so an atom is hit exactly."""
        low, high = (
            np.full(len(probabilities), ordered(np.array(end).view(np.int64))) for end in (-math.inf, math.inf)
        )
        upper_half = probabilities > 0.5
        # Rounding must not carry a quantile past an atom where the cdf equals the probability.
        slack = 1e-14 if self.has_atoms else 0.0
        while (low + 1 < high).any():
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            below, above, _ = self.tails(ordered(middle).view(float))
            reached = np.where(
                upper_half, above <= (1 - probabilities) * (1 + slack), below >= probabilities * (1 - slack)
            )
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return np.asarray(ordered(high).view(float) + 0.0)

    @np.errstate(all="ignore")
    def partial_means(self, x: Floats) -> Floats:
        """E[X; X > x]."""
        above = np.zeros(len(x))
        for entry in self.entries():
            assert isinstance(entry.family, ScalarFamily)
            if entry.values["weight"]:
                low, high, *_ = entry.support
                inner = entry.family.mean_above(entry.values, x.clip(low, high))
                above += entry.values["weight"] * np.where(x < low, entry.family.mean(entry.values), inner)
        return above

    @np.errstate(all="ignore")
    def tail_means(self, probabilities: Floats, quantiles: Floats) -> Floats:
        """The mean of the top 1 − p of the distribution. An atom at the quantile gives only its part of that."""
        excess = np.maximum(self.partial_means(quantiles) - quantiles * self.tails(quantiles)[1], 0)
        return np.asarray(np.nan_to_num(quantiles + excess / (1 - probabilities), nan=math.inf, posinf=math.inf))
