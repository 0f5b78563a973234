"""A subject in one dimension, binned for display: its densities apart from its masses."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixserve.core import Data
from mixserve.core.arrays import Floats
from mixserve.plots.axis import Axis, Member, choose_axis
from mixserve.plots.mixture import DrawnModel
from mixserve.plots.sample import SortedData, Weighted, Windows
from mixserve.plots.subject import Subject

_MOST_STEMS = 90
_JUST_BELOW = 1e-12
_SLICES = 8
"""Of a bin, to follow what truncation and censoring do within it."""


@dataclass(frozen=True, slots=True)
class Heights:
    """One model's part in a layer: a row for each of these components."""

    components: list[int]
    at_x: Floats
    in_bins: Floats


@dataclass(frozen=True, slots=True)
class Layer:
    """Either densities or masses, with the data on the same scale."""

    is_mass: bool
    axis: Axis
    label: str
    x: Floats
    edges: Floats
    model: Heights
    reference: Heights | None
    observed: Floats | None
    """A height per bin."""
    censored: Floats | None
    """What the model expects each bin to hold of the values that are known only as wide intervals."""


class Profile:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.model = subject, subject.model
        self.sample = SortedData(subject.data) if subject.data else None
        self.discrete, self.continuous = (
            [(mixture, k) for mixture in subject.mixtures for k in mixture.of_kind(discrete)]
            for discrete in (True, False)
        )
        self.has_counts = any(mixture.entries[k].support.whole for mixture, k in self.discrete)
        self.step = subject.resolution or 0.0
        if subject.resolution is None and self.sample and self.continuous:
            self.step = self.sample.step(subject.mixtures)
        self.truncation = self.sample.truncation if self.sample else None
        self.notes: list[str] = []
        self._truncations = {
            id(mixture): Windows(mixture, *self.truncation) for mixture in subject.mixtures if self.truncation
        }
        if self.truncation:
            self.notes.append("The model is drawn as truncated, like the data.")

    def axis_of(self, members: list[Member], exact: Weighted | None) -> Axis:
        data = self.sample.landmarks(exact) if self.sample and exact is not None else None
        return choose_axis(members, data, self.subject.scale, bool(self.truncation))

    @cached_property
    def whole_axis(self) -> Axis:
        return self.axis_of(self.discrete + self.continuous, self.sample.exact if self.sample else None)

    @cached_property
    def window(self) -> Floats:
        """The ends of a truncation that all observations share."""
        return np.concatenate(self.truncation[:2]) if self.truncation and len(self.truncation[0]) == 1 else np.empty(0)

    def recorded(self, mixture: DrawnModel, log_heights: Floats, x: Floats) -> Floats:
        """The heights that truncation leaves."""
        windows = self._truncations.get(id(mixture))
        return np.exp(np.minimum(log_heights + (windows.log_factor(x) if windows else 0), 600))

    def layers(self) -> list[Layer]:
        sample = self.sample
        if self.has_counts and self.step >= 1 and (self.continuous or self.step > 1):
            layers = [self._cells()]
        else:
            on_atoms, between = self._split(sample.exact) if sample else (None, None)
            layers = [self._masses(on_atoms)] if self.discrete else []
            layers += [self._densities(between)] if self.continuous else []
        if sample:
            drawn = sum(
                float(bars.sum() if layer.is_mass else bars @ np.diff(layer.axis.place(layer.edges)))
                for layer in layers
                for bars in (layer.observed, layer.censored)
                if bars is not None
            )
            if (lost := 1 - drawn) > max(0.5 / max(sample.count, sample.rows), 1e-7):
                where = "beyond the axis" if self.continuous else "beyond the axis or where the model has no mass"
                where += " or in open-ended bins" if sample.own_edges() is not None else ""
                percent = np.format_float_positional(100 * lost, 2, fractional=False, trim="-")
                self.notes.append(f"{percent}% of the data lie {where}.")
        return layers

    def _split(self, exact: Weighted) -> tuple[Weighted, Weighted]:
        """The values that belong to masses, and those that belong to densities."""
        on_atom = np.logical_or.reduce([mixture.on_atom(exact.values) for mixture in self.subject.mixtures])
        if not on_atom.any():
            return Weighted(np.empty(0), np.empty(0)), exact
        atoms, firsts = np.unique(exact.values[on_atom], return_index=True)
        weights, shares = np.add.reduceat(exact.weights[on_atom], firsts), np.ones(len(atoms))
        judge = next((m for m in self.subject.mixtures if m.of_kind(True) and m.of_kind(False)), None)
        if judge and self.step:
            posteriors = judge.evaluate(atoms, self.step)["posteriors"]
            shares = np.nan_to_num(posteriors[:, judge.of_kind(discrete=True)].sum(axis=1), nan=1).clip(0, 1)
            if (weights * (1 - shares)).sum() > 0.001:
                self.notes.append(f"Values are rounded to {self.step:g}: those on a mass are split by posterior.")
        shared = shares < 1
        values = np.concatenate([exact.values[~on_atom], atoms[shared]])
        return Weighted(atoms, weights * shares), Weighted(
            values, np.concatenate([exact.weights[~on_atom], (weights * (1 - shares))[shared]])
        )

    def _cells(self) -> Layer:
        """Where the data are no finer than the counts, every component has a probability for each recorded value."""
        axis, step = self.whole_axis, self.step
        group = math.ceil((axis.high - axis.low) / step / _MOST_STEMS)
        first = math.ceil(axis.low / step) - 0.5
        edges = np.unique(step * (first + group * np.arange(math.ceil((axis.high - axis.low) / step / group) + 1.0)))
        label = "Probability" if group * step == 1 else f"Probability per {group * step:g}"
        x = (edges[:-1] + edges[1:]) / 2
        return self._mass_layer(
            axis, label, x, edges, self.sample.exact if self.sample else None, self.discrete + self.continuous
        )

    def _masses(self, on_atoms: Weighted | None) -> Layer:
        x = np.unique([m.quantiles(k, [0.5])[0] for m, k in self.discrete if not m.entries[k].support.whole])
        if not self.has_counts:
            axis = Axis(x[0], x[-1]) if self.continuous else self.whole_axis
            return self._mass_layer(axis, "Probability", x, np.r_[-np.inf, x], on_atoms, self.discrete)
        axis = self.whole_axis
        first = float(max(math.ceil(axis.low), 0))
        group = max(math.ceil((axis.high - first) / _MOST_STEMS), 1)
        tops = np.unique(first - 1 + group * np.arange(1.0, max(axis.high - first + 1, 1) // group + 1 + (group > 1)))
        if group == 1:
            tops = np.union1d(tops, x[(x >= axis.low) & (x <= axis.high)])
        edges = np.r_[np.nextafter(tops[0] - group + 1, -np.inf), tops]
        label = "Probability" if group == 1 else f"Probability per {group:g} counts"
        return self._mass_layer(axis, label, tops - (group - 1) / 2, edges, on_atoms, self.discrete)

    def _mass_layer(
        self, axis: Axis, label: str, x: Floats, edges: Floats, exact: Weighted | None, members: list[Member]
    ) -> Layer:
        cells = Data(lower=edges[:-1], upper=edges[1:])

        def heights(mixture: DrawnModel) -> Heights:
            components = sorted(k for owner, k in members if owner is mixture)
            masses = self.recorded(mixture, mixture.log_shares(components, cells), x)
            return Heights(components, masses, masses)

        model, sample, censored = heights(self.model), self.sample, None
        if sample and len(sample.lower):
            windows = Windows(self.model, sample.lower, sample.upper, sample.interval_weights)
            log_masses = self.model.log_shares(model.components, cells)
            censored = np.exp(np.minimum(log_masses + windows.log_factor(x), 0)).sum(axis=0)
        observed = None if exact is None else np.diff(exact.up_to(edges))
        reference = heights(self.subject.reference) if self.subject.reference else None
        return Layer(True, axis, label, x, edges, model, reference, observed, censored)

    def _densities(self, between: Weighted | None) -> Layer:
        axis = self.whole_axis if self.has_counts else self.axis_of(self.continuous, between)
        own_edges = self.sample.own_edges() if self.sample and not self.discrete else None
        if own_edges is not None and self.model.added:
            first, last = own_edges.searchsorted([axis.low, axis.high])
            own_edges = own_edges[max(first - 1, 0) : last + 1]
        edges = self._edges(axis) if own_edges is None else own_edges[own_edges > 0] if axis.is_log else own_edges
        if len(edges) < 2:
            edges = axis.spaced(2)
        if between and not self.has_counts and len(used := np.flatnonzero(np.diff(between.up_to(edges)))):
            axis = Axis(min(axis.low, edges[used[0]]), max(axis.high, edges[used[-1] + 1]), axis.is_log)
        widths = np.maximum(np.diff(axis.place(edges)), 1e-300)
        x = axis.grid(self.continuous, self.window)
        tops = (edges[:-1, None] + np.diff(edges)[:, None] * np.linspace(0, 1, _SLICES + 1)[1:]).ravel()
        bottoms = np.minimum(np.r_[edges[0], tops[:-1]], np.nextafter(tops, -np.inf))
        slices, middles = Data(lower=bottoms, upper=tops), (bottoms + tops) / 2

        def per_bin(in_slices: Floats) -> Floats:
            return np.asarray(in_slices.reshape(len(in_slices), len(widths), _SLICES).sum(axis=2) / widths)

        def heights(mixture: DrawnModel) -> Heights:
            components = mixture.of_kind(discrete=False)
            log_densities = mixture.log_shares(components, x) + (np.log(x * math.log(10)) if axis.is_log else 0)
            in_bins = per_bin(self.recorded(mixture, mixture.log_shares(components, slices), middles))
            return Heights(components, self.recorded(mixture, log_densities, x), in_bins)

        model, observed, censored = heights(self.model), None, None
        if (sample := self.sample) and between is not None:
            lower, upper, weights = sample.lower, sample.upper, sample.interval_weights
            narrow = np.isfinite(upper - lower)
            if own_edges is None:
                narrow &= axis.place(upper) - axis.place(lower) <= widths.min() / 2
            placed = Weighted((lower[narrow] + upper[narrow]) / 2, weights[narrow])
            observed = np.diff(between.up_to(edges) + placed.up_to(edges)) / widths
            if own_edges is None and not narrow.all():
                windows = Windows(self.model, lower[~narrow], upper[~narrow], weights[~narrow])
                log_slices = self.model.log_shares(model.components, slices) + windows.log_factor(middles)
                censored = per_bin(np.exp(np.minimum(log_slices, 0))).sum(axis=0)
        reference = heights(self.subject.reference) if self.subject.reference else None
        label = "Density per decade" if axis.is_log else "Density"
        return Layer(False, axis, label, x, edges, model, reference, observed, censored)

    def _edges(self, axis: Axis) -> Floats:
        if not (sample := self.sample):
            return np.unique(axis.spaced(200))
        spreads = [np.ptp(axis.place(m.quantiles(k, [0.25, 0.75]))) for m, k in self.continuous if m.weight(k) > 0.02]
        # A bin that straddled the start of the data would look half empty.
        floor = min((m.entries[k].support.low for m, k in self.continuous if k not in m.added), default=-np.inf)
        origin = next((float(end) for end in (*self.window, floor) if axis.low <= end <= axis.high), None)
        if origin is not None and len(sample.exact) and sample.exact.values[0] == origin:
            origin -= self.step or _JUST_BELOW * (axis.high - axis.low)  # a bin holds its upper edge, not its lower
        count = max(sample.rows, sample.count if self.step else 0)
        return axis.bins(count, self.step, min(spreads, default=np.inf) / 2.5, origin)
