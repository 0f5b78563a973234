"""Draws two dimensions into a panel: the rows, and an outline of each component."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch, Rectangle
from matplotlib.transforms import Affine2D

from mixserve.core.arrays import Floats, Integers
from mixserve.plots.axis import Axis
from mixserve.plots.mixture import DrawnModel
from mixserve.plots.sheet import COLOURS, DARK_DATA, DASHES, DATA, INK, Sheet, colour, set_x, set_y
from mixserve.plots.subject import Subject

_MOST_DOTS = 10_000
"""More rows are drawn as a map of their counts."""
_MOST_VECTOR_DOTS = 400
_PIN: dict[str, Any] = {"marker": "D", "markersize": 4, "markerfacecolor": "none", "linestyle": ""}
_UNCLIPPED: dict[str, Any] = {"zorder": 5, "scalex": False, "scaley": False, "clip_on": False}
_HELD = 0.95
_SQUARES = np.geomspace(1, 1e12, 4000)
"""Squared distances, among which an ellipse's is found."""
_GREYS = LinearSegmentedColormap.from_list("counts", ["#e6e9ed", "#39424e"]).with_extremes(under=(1, 1, 1, 0))


class Planes:
    def __init__(self, sheet: Sheet, subject: Subject, axes: dict[int, Axis], size: tuple[float, float], count: int):
        """For `count` panels of this size."""
        self._sheet, self._subject, self._axes, self._size, self._count = sheet, subject, axes, size, count
        self._rows = subject.data.given.take(subject.data.informative()) if subject.data else None
        self._bins = int(np.clip(min(size) / 3, 20, 140))
        if any(entry.ellipsoid() for entry in subject.model.entries):
            sheet.note("An ellipse holds 95% of its component.")

    def draw(self, panel: Axes, across: int, up: int, only: tuple[int | None, int | None] | None = None) -> None:
        subject, (width, height) = self._subject, self._size
        subject.model.control.check()
        set_x(panel, self._axes[across], width)
        set_y(panel, self._axes[up].low, self._axes[up].high, height * 0.8, with_grid=False)
        if self._rows is not None and len(self._rows) > _MOST_DOTS:
            self._map(panel, across, up)
        elif self._rows is not None:
            self._dots(panel, across, up, only)
        if self._rows is not None and subject.model.added:
            self._pin(panel, across, up, only)
        for k in range(len(subject.model.entries)):
            if only and k != only[0]:
                continue
            self._outline(panel, subject.model, k, [across, up], edgecolor=colour(k), linewidth=1.6)
            entry = subject.model.entries[k]
            x, y = np.take(entry.family.mean(entry.values), [across, up])
            if width > 250 and not only and not entry.is_added and (entry.family.estimated or entry.family.discrete):
                box = {"boxstyle": "circle,pad=0.18", "facecolor": "white", "edgecolor": colour(k), "linewidth": 1.2}
                panel.text(x, y, str(k), size=8, ha="center", va="center_baseline", bbox=box, clip_on=True, zorder=6)
        if truth := subject.reference:
            for k in range(len(truth.entries)):
                if not only or k == only[1]:
                    self._outline(panel, truth, k, [across, up], edgecolor=INK, linewidth=1.1, linestyle=DASHES)
            self._sheet.key("Reference", Line2D([], [], color=INK, linewidth=1.1, linestyle=DASHES))

    def _outline(self, panel: Axes, mixture: DrawnModel, k: int, pair: Sequence[int], **style: Any) -> None:
        """An ellipse where it has one; a cross for a point; and otherwise the box of its margins."""
        entry = mixture.entries[k]
        if ellipsoid := entry.ellipsoid():
            centre, matrix, cdf = ellipsoid
            (a, b), (_, c) = matrix[np.ix_(pair, pair)]
            slant, radius = b / math.sqrt(a), math.sqrt(np.interp(_HELD, cdf(2, _SQUARES), _SQUARES))
            shape = Affine2D.from_values(math.sqrt(a), slant, 0, math.sqrt(max(c - slant**2, 0)), *centre[pair])
            panel.add_artist(Circle((0, 0), radius, transform=shape + panel.transData, fill=False, zorder=4, **style))
            return
        tail = 1e-9 if entry.support.box else (1 - math.sqrt(_HELD)) / 2
        (left, right), (low, high) = (mixture.marginal(j).quantiles(k, [tail, 1 - tail]) for j in pair)
        if entry.family.discrete:
            place = self._on_panel(np.array([[left], [low]]), pair)
            panel.plot(*place, "x", color=style["edgecolor"], markersize=13, **_UNCLIPPED)
        elif not entry.is_added:  # its box is only the data's range
            panel.add_artist(Rectangle((left, low), right - left, high - low, fill=False, zorder=4, **style))

    def _on_panel(self, places: Floats, pair: Sequence[int]) -> Floats:
        return np.array([own.clip(self._axes[j].low, self._axes[j].high) for own, j in zip(places, pair, strict=True)])

    def _pin(self, panel: Axes, across: int, up: int, only: tuple[int | None, int | None] | None) -> None:
        """The outliers that lie beyond the axes are marked on the edge."""
        assert self._rows is not None
        model, places = self._subject.model, self._rows.columns[[across, up]]
        pinned = self._on_panel(places, [across, up])
        beyond = np.flatnonzero(np.abs(pinned - places).sum(axis=0) > 0)
        if not len(beyond := beyond[:: len(beyond) * self._count // _MOST_VECTOR_DOTS + 1]):
            return
        labels = model.evaluate(self._rows.columns[:, beyond].T)["labels"]
        for k in model.added:
            if (labels == k).any() and not model.entries[k].family.discrete and (not only or k == only[0]):
                panel.plot(*pinned[:, beyond[labels == k]], color=colour(k), **_PIN, **_UNCLIPPED)
                self._sheet.key("Outlier beyond the axes", Line2D([], [], color=colour(k), **_PIN))

    @cached_property
    def _labels(self) -> Integers:
        assert self._rows is not None
        return np.asarray(self._subject.model.evaluate(self._rows.columns.T)["labels"])

    def _dots(self, panel: Axes, across: int, up: int, only: tuple[int | None, int | None] | None) -> None:
        assert self._rows is not None
        rows, labels = self._rows, self._labels
        area = float(np.clip(self._size[0] * self._size[1] / len(rows) / 25, 2.5, 16))
        shades = to_rgba_array(COLOURS, alpha=0.6)[labels % len(COLOURS)]
        shades[is_grey := labels != only[0] if only else labels < 0] = to_rgba_array(DATA)
        order = np.argsort(~is_grey, kind="stable")
        # With one area for all, SVG holds the dot's shape only once.
        areas = area if rows.weights is None else (area * rows.weights[order] / rows.weights.mean()).clip(1, 30 * area)
        is_picture = len(rows) * self._count > _MOST_VECTOR_DOTS
        x, y = rows.columns[across, order], rows.columns[up, order]
        panel.scatter(x, y, areas, shades[order], linewidths=0, rasterized=is_picture)
        label = "Data" if rows.weights is None else "Data, with area by weight"
        self._sheet.key(label, Line2D([], [], marker="o", markersize=4, linestyle="", color=DARK_DATA))

    @cached_property
    def _places(self) -> dict[int, Integers]:
        """The bin of each row in each dimension; 0 if it is missing or below the axis."""
        assert self._rows is not None

        def places(values: Floats, axis: Axis) -> Integers:
            scaled = (values - axis.low) * (self._bins / (axis.high - axis.low)) + 1
            return np.fmin(np.fmax(scaled, 0, out=scaled), self._bins + 1, out=scaled).astype(np.int32)

        return {dimension: places(self._rows.columns[dimension], axis) for dimension, axis in self._axes.items()}

    def _map(self, panel: Axes, across: int, up: int) -> None:
        assert self._rows is not None
        side, x, y = self._bins + 2, self._axes[across], self._axes[up]
        counts = np.bincount(self._places[up] * side + self._places[across], self._rows.weights, side * side)
        inner = counts.reshape(side, side)[1:-1, 1:-1]
        shades = np.where(inner > 0, np.sqrt(inner / max(inner.max(), 1e-300)), -1)
        extent = x.low, x.high, y.low, y.high
        picture = _GREYS(np.round(shades * 24) / 24, bytes=True)  # few shades pack small
        panel.imshow(picture, extent=extent, origin="lower", aspect="auto", interpolation="none")
        self._sheet.key("Data: darker is denser", Patch(facecolor=DARK_DATA))
