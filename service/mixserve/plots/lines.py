"""Draws one dimension into a panel: bars, curves, stems and cdfs."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from mixserve.core.arrays import Floats
from mixserve.core.errors import InputError
from mixserve.plots.cumulative import Cumulative
from mixserve.plots.profile import Heights, Layer
from mixserve.plots.sheet import COLOURS, DASHES, DATA, INK, Sheet, colour, set_x, set_y

_CENSORED = {"facecolor": "#f3f5f7", "edgecolor": "#aab2bd", "hatch": "/////", "linewidth": 0}
_DIAMOND = {"marker": "D", "markerfacecolor": "none", "markeredgecolor": INK, "markeredgewidth": 0.9, "linestyle": ""}
_WIDEST_BAR = 60
_TALLEST = 2
"""A curve that is still climbing at this many times the tallest bin is cut off, since a density may have no bound."""
_TALLEST_SUMMIT = 25
"""One that levels off is shown whole, unless it is a spike that would flatten all else."""
_HIGHEST_DRAWN = 1e300
"""A density. Near the largest double, an axis cannot place its ticks."""


def draw_layer(
    sheet: Sheet, axes: Axes, layer: Layer, size: tuple[float, float], only: tuple[int | None, int | None] | None = None
) -> None:
    """`only` picks a component of the model and one of the reference; the data are then the former's share."""
    model, reference = layer.model, layer.reference
    bars = [layer.observed, layer.censored]
    if only:
        model, reference = _only(model, only[0]), reference and _only(reference, only[1])
        share = model.in_bins.sum(axis=0) / np.maximum(layer.model.in_bins.sum(axis=0), 1e-300)
        bars = [None if heights is None else heights * share for heights in bars]
    reference = reference if reference and reference.components else None
    x, is_apart = layer.x, layer.axis.low == layer.x[0] and layer.is_mass and layer.axis.high == layer.x[-1]
    if is_apart:  # point masses beside a density: their panel has a place for each, and no scale
        x = np.arange(len(x), dtype=float)
        every = -(-len(x) * 40 // int(size[0]))
        axes.set_xticks(x[::every], [f"{value:g}" for value in layer.x[::every]])
        axes.set_xlim(-0.7, len(x) - 0.3)
    else:
        set_x(axes, layer.axis, size[0], whole=layer.is_mass)
    per_pixel = float(np.ptp(axes.get_xlim())) / size[0]
    spacing = min(float(np.median(np.diff(x))) if len(x) > 1 else np.inf, _WIDEST_BAR * per_pixel)
    ends = (x - 0.36 * spacing, x + 0.36 * spacing) if layer.is_mass else _parted(layer, size[0])
    tallest = _draw_data(sheet, axes, *ends, bars, "Data, by posterior" if only else "Data")
    shown = [heights for heights in (model, reference) if heights]
    tallest = max(tallest, *(float(heights.in_bins.sum(axis=0).max()) for heights in shown))
    top = max(tallest, *(_reach(heights.at_x.sum(axis=0), tallest) for heights in shown), 1e-200) * 1.07
    if not top < _HIGHEST_DRAWN:
        raise InputError("A component is too narrow to draw. Rescale the model, or use a point_mass.", "/model")
    set_y(axes, 0, top, size[1])
    if layer.is_mass:
        _draw_stems(sheet, axes, x, model, reference, spacing / per_pixel, bool(only))
    else:
        _draw_curves(sheet, axes, x, model, reference, 2 * top, bool(only))


def _reach(curve: Floats, tallest: float) -> float:
    """The height up to which a curve is shown."""
    if curve.max() <= _TALLEST * tallest:
        return float(curve.max())
    beside = np.maximum(np.r_[0, curve[:-1]], np.r_[curve[1:], 0])
    summit = float(curve.max(where=(beside <= curve) & (beside > 0.9 * curve), initial=0))
    return max(1.2 * tallest, summit if summit <= _TALLEST_SUMMIT * tallest else 0)


def _parted(layer: Layer, pixels: float) -> tuple[Floats, Floats]:
    """The sides of the bins, with a pixel between them if there is room."""
    half_pixel = np.ptp(layer.axis.place(np.array([layer.axis.low, layer.axis.high]))) / pixels / 2
    placed = np.diff(layer.axis.place(layer.edges))
    inset = np.diff(layer.edges) * np.where(placed > 12 * half_pixel, half_pixel / placed, 0)
    return layer.edges[:-1] + inset, layer.edges[1:] - inset


def _only(heights: Heights, component: int | None) -> Heights:
    rows = [row for row, k in enumerate(heights.components) if k == component]
    return Heights([heights.components[row] for row in rows], heights.at_x[rows], heights.in_bins[rows])


def _draw_data(
    sheet: Sheet, axes: Axes, left: Floats, right: Floats, bars: Sequence[Floats | None], label: str
) -> float:
    """Returns the height of the tallest bar. All bars are one path, which keeps the file small."""
    corners, floor = np.column_stack([left, left, right, right]).ravel(), np.zeros(len(left))
    styles = {label: {"facecolor": DATA, "linewidth": 0}, "Censored, spread by the model": _CENSORED}
    for heights, (name, style) in zip(bars, styles.items(), strict=True):
        if heights is not None and heights.any():
            tops = np.column_stack([floor, floor + heights, floor + heights, floor]).ravel()
            axes.fill_between(corners, floor.repeat(4), tops, **style)  # type: ignore[arg-type]
            sheet.key(name, Patch(**style))  # type: ignore[arg-type]
            floor = floor + heights
    return float(floor.max())


def _draw_curves(
    sheet: Sheet, axes: Axes, x: Floats, model: Heights, reference: Heights | None, ceiling: float, is_part: bool
) -> None:
    for k, density in zip(model.components, np.minimum(model.at_x, ceiling), strict=True):
        if len(seen := np.flatnonzero(density > ceiling / 3000)):
            own = slice(max(seen[0] - 1, 0), seen[-1] + 2)
            if not axes.collections:  # over bars, a wash would be muddy
                outline = np.r_[x[own][0], x[own], x[own][-1]], np.r_[0, density[own], 0]
                axes.fill(*outline, color=colour(k), alpha=0.15, linewidth=0)
            axes.plot(x[own], density[own], color=colour(k), linewidth=2, zorder=3)
    if len(model.components) > 1:
        (line,) = axes.plot(x, np.minimum(model.at_x.sum(axis=0), ceiling), color=INK, linewidth=1.7, zorder=2.5)
        sheet.key("Model", line)
    elif is_part and model.components:
        sheet.key("Model", Line2D([], [], color=COLOURS[0], linewidth=2))
    if reference:
        density = np.minimum(reference.at_x.sum(axis=0), ceiling)
        sheet.key("Reference", *axes.plot(x, density, color=INK, linewidth=1.2, linestyle=DASHES, zorder=4))


def _draw_stems(
    sheet: Sheet, axes: Axes, x: Floats, model: Heights, reference: Heights | None, spacing: float, is_part: bool
) -> None:
    dot, floor, least = float(np.clip(spacing * 0.4, 2.2, 5.5)), np.zeros(len(x)), axes.get_ylim()[1] / 2000
    for k, masses in zip(model.components, model.at_x, strict=True):
        seen = masses > least
        axes.vlines(x[seen], floor[seen], (floor + masses)[seen], color=colour(k), linewidth=dot * 0.48, zorder=3)
        floor = floor + masses
    if model.components:
        is_alone, seen = len(model.components) == 1, floor > least
        shade = colour(model.components[0]) if is_alone else INK
        (dots,) = axes.plot(x[seen], floor[seen], "o", color=shade, markersize=dot, mew=0, zorder=4, clip_on=False)
        if is_part or not is_alone:
            sheet.key("Model's mass", Line2D([], [], marker="o", linestyle="", color=COLOURS[0]) if is_part else dots)
    if reference:
        seen = (masses := reference.at_x.sum(axis=0)) > least
        (marks,) = axes.plot(x[seen], masses[seen], markersize=dot * 1.15, zorder=5, clip_on=False, **_DIAMOND)  # type: ignore[arg-type]
        sheet.key("Reference's mass", marks)


def draw_cdf(sheet: Sheet, axes: Axes, cdfs: Cumulative, size: tuple[float, float]) -> None:
    set_x(axes, cdfs.axis, size[0])
    set_y(axes, -0.02, 1.02, size[1])
    if cdfs.band is not None:
        band = axes.fill_between(cdfs.x, cdfs.band[0], cdfs.band[1], color=COLOURS[0], alpha=0.16, linewidth=0)
        sheet.key("95% band of a fit to these data", band)
    if data := cdfs.empirical:
        _draw_empirical(sheet, axes, cdfs, data.least, data.most, 2.8)
    sheet.key("Model", *axes.plot(cdfs.x, cdfs.model, color=COLOURS[0], linewidth=1.6, zorder=3))
    if cdfs.reference is not None:
        (line,) = axes.plot(cdfs.x, cdfs.reference, color=INK, linewidth=1.2, linestyle=DASHES, zorder=4)
        sheet.key("Reference", line)


def draw_cdf_gap(sheet: Sheet, axes: Axes, cdfs: Cumulative, size: tuple[float, float]) -> None:
    """The data's cdf, less the model's."""
    assert cdfs.empirical
    least, most = cdfs.empirical.least - cdfs.empirical.model, cdfs.empirical.most - cdfs.empirical.model
    reach = max(1e-4, np.abs([least, most]).max() * 1.15)
    set_x(axes, cdfs.axis, size[0])
    set_y(axes, -reach, reach, size[1])
    axes.axhline(0, color=COLOURS[0], linewidth=1.2)
    _draw_empirical(sheet, axes, cdfs, least, most, 1.2)


def _draw_empirical(sheet: Sheet, axes: Axes, cdfs: Cumulative, least: Floats, most: Floats, thickness: float) -> None:
    assert cdfs.empirical
    x, name = cdfs.empirical.x, cdfs.empirical.name
    if (most - least).max() > 1e-9:
        band = axes.fill_between(x, least, most, facecolor=DATA, edgecolor=COLOURS[1], linewidth=thickness * 0.7)
        sheet.key(name, band)
    elif cdfs.empirical.is_sparse:
        sheet.key("Data", *axes.plot(x, least, "o", color=COLOURS[1], markersize=3 + thickness, mew=0, zorder=2))
    else:
        sheet.key(name, *axes.plot(x, least, color=COLOURS[1], linewidth=thickness, zorder=2))
