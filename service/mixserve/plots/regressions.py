"""Fitted lines over the data: a panel for each covariate, or else one over the exposure or the trials."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from mixserve.core import Control
from mixserve.core.arrays import Floats, Integers
from mixserve.core.data.design import ENDS, SIZE, Regression
from mixserve.core.data.intake import Intake
from mixserve.core.tables.models import TableModel
from mixserve.core.tables.regressions import families_of
from mixserve.core.tables.use import classify_rows, component_means
from mixserve.plots.axis import Axis
from mixserve.plots.classes import name_levels
from mixserve.plots.kinds import tiles
from mixserve.plots.sheet import DARK_DATA, DASHES, INK, Sheet, colour, printable, set_x, set_y

_MOST_POINTS, _CURVE_POINTS = 3000, 100


@dataclass(frozen=True, slots=True)
class _Rows:
    """Those that are drawn."""

    cells: Floats
    labels: Integers


def _rows(sheet: Sheet, model: TableModel, design: Regression, data: Intake | None, control: Control) -> _Rows:
    usable = np.flatnonzero(design.is_predictable(data.given.columns) & (data.given.all_weights() > 0) if data else [])
    if data is None or not len(usable):
        sheet.note("Without data, numbers are drawn from 0 to 1.")
        cells = np.tile([0.0, 1.0], (len(design.stored), 1))
        cells[ENDS], cells[SIZE] = np.nan, 1.0
        return _Rows(cells, np.full(2, -1))
    if len(usable) > _MOST_POINTS:
        sheet.note(f"{_MOST_POINTS:,} random rows are drawn.")
        usable = np.random.default_rng(0).choice(usable, _MOST_POINTS, replace=False)
    drawn = data.given.take(usable)
    labels = None if data.labels is None else data.labels[usable]
    return _Rows(drawn.columns, classify_rows(model, Intake(drawn, None, data.locate, design, labels), control)[1])


def _at(design: Regression, rows: _Rows, j: int, x: Floats) -> Floats:
    """Rows with those values of covariate j, the mean of the others, and a size of 1; or else with those sizes."""
    cells = np.tile(rows.cells.mean(axis=1)[:, None], len(x))
    cells[SIZE] = 1.0 if design.columns else x
    if design.columns:
        first = sum(len(own.terms) for own in design.columns[:j])
        cells[first : first + len(design.columns[j].terms)] = design.columns[j].code(x)
    return cells


def _heights(model: TableModel, design: Regression, rows: _Rows, j: int, x: Floats) -> Floats:
    """Each outcome for a size of 1, moved along its own component to the means of the other covariates."""
    outcomes = np.fmin(*rows.cells[ENDS])
    own = rows.labels.clip(0), np.arange(len(x))
    here, there = (component_means(model, cells)[own] for cells in (rows.cells, _at(design, rows, j, x)))
    scales = {family.link.scale for family in families_of(model.entries)}
    if "logit" in scales:
        return np.asarray(outcomes / rows.cells[SIZE] if design.columns else outcomes)
    return np.asarray(
        outcomes + (there - here) if "identity" in scales else outcomes * np.where(here > 0, there / here, 1)
    )


def _range(values: Floats) -> tuple[float, float]:
    finite = values[np.isfinite(values)].clip(-1e100, 1e100)
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
    margin = 0.04 * (high - low) or max(0.5, 1e-6 * abs(low))
    return low - margin, high + margin


def _panel(sheet: Sheet, panel: Axes, models: list[TableModel], rows: _Rows, j: int, size: tuple[float, float]) -> None:
    design = models[0].kind.design
    assert isinstance(design, Regression)
    levels = design.columns[j].levels if design.columns else None
    x = list(design.codes(rows.cells))[j] if design.columns else rows.cells[SIZE]
    start = x.min() if design.columns else 0.0  # an exposure or trials are drawn from 0
    grid = np.arange(len(levels), dtype=float) if levels else np.linspace(start, x.max(), _CURVE_POINTS)
    y, (lower, upper) = _heights(models[0], design, rows, j, x), rows.cells[ENDS]
    across = x + np.random.default_rng(0).uniform(-0.18, 0.18, len(x)) if levels else x
    kinds = {"o": np.isfinite(lower + upper), "^": np.isnan(upper), "v": np.isnan(lower)}
    for marker, is_own in kinds.items():
        if (drawn := is_own & np.isfinite(y)).any():
            colours = [colour(k) if k >= 0 else DARK_DATA for k in rows.labels[drawn]]
            look: dict[str, Any] = {"marker": marker, "alpha": 0.5, "linewidths": 0, "rasterized": len(x) > 500}
            panel.scatter(across[drawn], y[drawn], s=14, c=colours, **look)
            if marker != "o":
                label = "A lower bound" if marker == "^" else "An upper bound"
                sheet.key(label, Line2D([], [], color=DARK_DATA, marker=marker, linestyle=""))
    curves = [component_means(model, _at(design, rows, j, grid)) for model in models]
    for k, curve in enumerate(curves[0]):
        panel.plot(grid, curve, color=colour(k), linewidth=2, marker="D" if levels else "")
    for curve in curves[1] if len(curves) > 1 else ():
        panel.plot(grid, curve, color=INK, linewidth=1, linestyle=DASHES)
    middles = np.concatenate([np.median(own, axis=1) for own in curves])
    set_y(panel, *_range(np.r_[y, middles] if np.isfinite(y).any() else np.concatenate(curves).ravel()), size[1])
    if levels:
        name_levels(panel, [level or "(other)" for level in levels], size[0])
    else:
        set_x(panel, Axis(*_range(grid)), size[0])


def draw_lines(
    sheet: Sheet, models: list[TableModel], data: Intake | None, shown: dict[int, str], control: Control
) -> None:
    """`models` are the fitted one and any reference. `shown` has the label of each covariate to draw."""
    design = models[0].kind.design
    assert isinstance(design, Regression)
    rows, sizes = _rows(sheet, models[0], design, data, control), design.exposure or design.trials
    panels, size, columns = tiles(sheet, len(shown), 0.75, 0)
    for index, (panel, (j, label)) in enumerate(zip(panels, shown.items(), strict=True)):
        _panel(sheet, panel, models, rows, j, size)
        panel.set_xlabel(printable(label, size[0]))
        outcome = (design.outcome or "y") + (f" / {sizes}" if sizes and design.columns else "")
        panel.set_ylabel("" if index % columns else printable(outcome, size[1] + 30))
    sheet.note("A line is a component's mean, and a point has the colour of its likeliest component.")
    if len(design.columns) > 1:
        is_moved = all(family.link.scale != "logit" for family in families_of(models[0].entries))
        sheet.note(f"The other covariates are at their means{', and the points are moved to match' * is_moved}.")
