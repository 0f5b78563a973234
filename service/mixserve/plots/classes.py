"""The profile of latent classes: a panel for each column, with every class's distribution over the data's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from mixserve.core import evaluate
from mixserve.core.arrays import Floats
from mixserve.core.components.family import Values
from mixserve.core.data.intake import Intake
from mixserve.core.families.tables.independent import Part
from mixserve.core.tables.models import TableModel
from mixserve.plots.axis import Axis
from mixserve.plots.kinds import tiles
from mixserve.plots.sheet import DASHES, DATA, INK, Sheet, colour, printable, set_x, set_y

_MOST_LEVELS, _MOST_COUNTS, _BARS, _CURVE_POINTS = 12, 60, 30, 200
_TAILS = [0.005, 0.995]
Distributions = list[tuple[Part, Values]]
"""One column's, in each class."""
Cells = tuple[Floats, Floats] | None
"""Those of a column that are there, and their weights, which sum to 1."""


def name_levels(panel: Axes, levels: Sequence[str], pixels: float) -> None:
    room = pixels / len(levels)
    is_crowded = max(map(len, levels)) * 6.5 > room
    labels = [printable(level, 70 if is_crowded else 2 * room) for level in levels]
    slant: dict[str, Any] = {"rotation": 25, "ha": "right", "rotation_mode": "anchor", "size": 8} if is_crowded else {}
    panel.set_xticks(range(len(levels)), labels, **slant)
    panel.set_xlim(-0.55, len(levels) - 0.45)


def _levels(sheet: Sheet, panel: Axes, own: Distributions, truth: Distributions, cells: Cells, width: float) -> float:
    levels, shares = own[0][0].levels, np.array([values["probabilities"] for _, values in own])
    shown = np.sort(np.argsort(-shares.max(axis=0), kind="stable")[:_MOST_LEVELS])
    if len(shown) < len(levels):
        sheet.note(f"Of a column with more levels, the {_MOST_LEVELS} likeliest are drawn.")
    x, step = np.arange(len(shown)), 0.76 / len(own)
    if cells:
        panel.bar(x, np.bincount(cells[0].astype(np.int64), cells[1], len(levels))[shown], 0.92, color=DATA)
    for k, heights in enumerate(shares[:, shown]):
        panel.bar(x + (k + 0.5) * step - 0.38, heights, 0.85 * step, color=colour(k))
    for k, (part, values) in enumerate(truth):
        named = dict(zip(part.levels, values.get("probabilities", ()), strict=True))
        left = x + 0.76 * k / len(truth) - 0.38
        panel.hlines([named.get(levels[j], 0.0) for j in shown], left, left + 0.76 / len(truth), INK)
    name_levels(panel, [levels[j] for j in shown], width)
    return 1.0


def _numbers(panel: Axes, own: Distributions, truth: Distributions, cells: Cells, width: float) -> float:
    models = [{"components": [{"family": part.family.name, **values}]} for part, values in own + truth if part.family]
    ends = np.ravel([evaluate(model, probabilities=_TAILS)["quantiles"] for model in models])
    ends = np.r_[ends, np.quantile(cells[0], _TAILS) if cells else []].clip(-1e100, 1e100)
    is_discrete, margin = own[0][0].family.discrete, 0.03 * np.ptp(ends) or max(0.5, 1e-6 * abs(ends[0]))
    if is_discrete:
        step = np.ceil((np.ptp(ends) + 1) / _MOST_COUNTS)
        x = ends.min() + step * np.arange(np.ptp(ends) // step + 1)
        borders = np.r_[x, x[-1] + step] - step / 2
    else:
        x = np.linspace(ends.min() - margin, ends.max() + margin, _CURVE_POINTS)
        borders = np.linspace(x[0], x[-1], _BARS + 1)
    tops = [1e-300]
    if cells:
        heights = np.histogram(cells[0], borders, weights=cells[1])[0] / np.diff(borders)
        panel.stairs(heights, borders, fill=True, color=DATA)
        tops.append(heights.max())
    for k, model in enumerate(models):
        y = np.exp(evaluate(model, x)["log_density"])
        look = (
            {"color": colour(k), "marker": "o" * is_discrete} if k < len(own) else {"color": INK, "linestyle": DASHES}
        )
        panel.plot(x, y, linewidth=1.6 if k < len(own) else 1, markersize=2.5, **look)
        tops.append(y.max())
    set_x(panel, Axis(borders[0], borders[-1]), width, is_discrete)
    return 1.06 * float(max(tops))


def _distributions(model: TableModel | None, name: str) -> Distributions:
    parts = [(part, entry) for entry in (model.entries if model else ()) for part in entry.family.parts]  # type: ignore[attr-defined]
    return [(part, part.pick(entry.values)) for part, entry in parts if part.name == name]


def draw_profiles(
    sheet: Sheet, model: TableModel, reference: TableModel | None, data: Intake | None, shown: dict[int, str]
) -> None:
    """`shown` has the heading of each column to draw."""
    panels, (width, height), _ = tiles(sheet, len(shown), 0.6, 22)
    for panel, (j, heading) in zip(panels, shown.items(), strict=True):
        name, cells = model.kind.design.names[j], None
        own, truth = _distributions(model, name), _distributions(reference, name)
        if data and (is_there := ~np.isnan(data.given.columns[j]) & data.informative()).any():
            weights = data.given.all_weights()[is_there]
            cells = data.given.columns[j][is_there], weights / weights.sum()
            sheet.key("All rows", Patch(color=DATA))
        is_number = own[0][0].family is not None
        top = (
            _numbers(panel, own, truth, cells, width) if is_number else _levels(sheet, panel, own, truth, cells, width)
        )
        set_y(panel, 0, top, height)
        panel.set_title(printable(heading, width), size=9.5, weight="bold", loc="left")
        panel.set_ylabel("Density" if is_number and not own[0][0].family.discrete else "Probability")
