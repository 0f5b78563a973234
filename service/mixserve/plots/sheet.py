"""The figure: its style, title, legend, notes and margins. Lengths are in CSS pixels."""

import io
import math
import textwrap
import threading
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from mixserve.plots.axis import Axis

INK, MUTED, DATA, DARK_DATA = "#1b2430", "#566170", "#d0d7e0", "#7d8794"
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933", "#882255")
"""Okabe and Ito's, then three of Paul Tol's: both sets are made for colour-blind readers."""
DASHES = (0, (4, 2.2))

_DPI = 96
_LETTER = 7.1
"""The width of a letter, on average."""
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.parse_math": False,
    "text.color": INK,
    "svg.fonttype": "none",
    "svg.hashsalt": "mixserve",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ae",
    "axes.labelcolor": INK,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.offset_threshold": 5,
    "grid.color": "#e9ecf0",
    "xtick.color": "#9aa3ae",
    "ytick.color": "#9aa3ae",
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "hatch.linewidth": 0.6,
    "path.simplify_threshold": 0.05,
}
_drawing = threading.Lock()  # Matplotlib's settings are global, and it is not safe for threads

# In SVG the reader's fonts draw the text. In PNG a letter that DejaVu Sans lacks is a box.
warnings.filterwarnings("ignore", "Glyph .* missing from font")


def colour(component: int) -> str:
    return COLOURS[component % len(COLOURS)]


def printable(text: str, pixels: float) -> str:
    """A user's text on one line of this length, without what XML cannot hold."""
    room = max(int(pixels / _LETTER), 4)
    text = "".join(" " if unicodedata.category(letter) in ("Cc", "Cs", "Cn") else letter for letter in text[:1000])
    return text if len(text) <= room else text[: room - 1] + "…"


class Sheet:
    LEFT, RIGHT = 72, 18

    def __init__(self, width: int, title: str | None) -> None:
        self.width = width
        self.inner_width = width - self.LEFT - self.RIGHT
        self._title = title
        self._figure = Figure(dpi=_DPI)
        self._keys: dict[str, Artist] = {}
        self._notes: list[str] = []
        self._height, self._headroom = 0.0, 0.0

    def key(self, label: str, sample: Artist) -> None:
        self._keys.setdefault(label, sample)

    def note(self, *notes: str) -> None:
        self._notes += [note for note in notes if note not in self._notes]

    def grid(
        self, heights: Sequence[float], widths: Sequence[float], gaps: tuple[float, float], headroom: float = 0
    ) -> Any:
        """`widths` are relative. `gaps` lie between rows and between columns; `headroom` is above the first row."""
        self._height, self._headroom = sum(heights) + gaps[0] * (len(heights) - 1), headroom
        return self._figure.add_gridspec(
            len(heights),
            len(widths),
            height_ratios=heights,
            width_ratios=widths,
            hspace=gaps[0] * len(heights) / sum(heights),
            wspace=gaps[1] / self.column_width(len(widths), gaps[1]),
        )

    def column_width(self, columns: int, gap: float) -> float:
        return max((self.inner_width - gap * (columns - 1)) / columns, 10)

    def panel(self, place: Any) -> Axes:
        axes: Axes = self._figure.add_subplot(place)
        axes.set_autoscale_on(False)
        return axes

    def save(self, format: str) -> bytes:
        figure, width = self._figure, self.width
        title = textwrap.wrap(printable(self._title or "", 1500), int((width - 30) / 9))
        notes = textwrap.wrap(" ".join(self._notes), int((width - 30) / 6.2))
        columns = self._legend_columns()
        above_legend = 10 + (20 * len(title) + 6 if title else 0)
        top = above_legend + 19 * math.ceil(len(self._keys) / columns) + 16 + self._headroom
        bottom = 52 + (15 * len(notes) + 4 if notes else 0)
        height = round(top + self._height + bottom)
        figure.set_size_inches(width / _DPI, height / _DPI)
        figure.subplots_adjust(self.LEFT / width, bottom / height, 1 - self.RIGHT / width, 1 - top / height)
        for row, line in enumerate(title):
            figure.text(14 / width, 1 - (26 + 20 * row) / height, line, size=11, weight="bold")
        for row, line in enumerate(reversed(notes)):
            figure.text(14 / width, (10 + 15 * row) / height, line, size=8.5, color=MUTED)
        labels = list(self._keys)
        by_rows = [label for column in range(columns) for label in labels[column::columns]]
        figure.legend(
            [self._keys[label] for label in by_rows],
            by_rows,
            loc="upper left",
            bbox_to_anchor=(14 / width, 1 - (above_legend + 2) / height),
            ncols=columns,
            frameon=False,
            fontsize=9,
            borderpad=0,
            borderaxespad=0,
            handlelength=1.7,
            handletextpad=0.6,
            columnspacing=1.4,
        )
        file = io.BytesIO()
        metadata: dict[str, Any] = (
            {"Software": None} if format == "png" else dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
        figure.savefig(file, format=format, dpi=2 * _DPI if format == "png" else 1.5 * _DPI, metadata=metadata)
        return file.getvalue()

    def _legend_columns(self) -> int:
        lengths = [6.5 * len(label) + 44 for label in self._keys]
        for columns in range(len(lengths), 1, -1):
            if sum(max(lengths[column::columns]) for column in range(columns)) <= self.width - 6:
                return math.ceil(len(lengths) / math.ceil(len(lengths) / columns))  # rows of like length
        return 1


@contextmanager
def new_sheet(width: int, title: str | None) -> Iterator[Sheet]:
    with _drawing, matplotlib.style.context(["default", _STYLE]):
        yield Sheet(width, title)


def set_x(axes: Axes, axis: Axis, pixels: float, whole: bool = False) -> None:
    if axis.is_log:
        axes.set_xscale("log")
        decades = math.log10(axis.high) - math.log10(axis.low)
        crowded = decades * 150 > pixels
        ticks = LogLocator(subs=(1,) if crowded else (1, 2, 5), numticks=max(int(pixels / 60), 3) if crowded else 99)
        axes.xaxis.set_major_locator(ticks if decades > 0.7 else MaxNLocator(4))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        digits = len(f"{max(abs(axis.low), abs(axis.high), 1):.0f}") if axis.high - axis.low > 1 else 5
        room = 40 + 7 * min(digits, 7)
        axes.xaxis.set_major_locator(MaxNLocator(max(int(pixels / room), 2), steps=[1, 2, 5, 10], integer=whole))
        _shorten_large(axes.xaxis, axis.low, axis.high)
    axes.set_xlim(axis.low, axis.high)


def set_y(axes: Axes, low: float, high: float, pixels: float, with_grid: bool = True) -> None:
    axes.set_ylim(low, high)
    axes.yaxis.set_major_locator(MaxNLocator(max(int(pixels / 38), 3), steps=[1, 2, 5, 10]))
    _shorten_large(axes.yaxis, low, high)
    axes.yaxis.grid(with_grid)


def _shorten_large(ticks: Any, low: float, high: float) -> None:
    """200k for 200000, which would crowd its neighbours or the label."""
    if 1e5 <= (largest := max(abs(low), abs(high))) < 1e12 and high - low > largest / 100:
        ticks.set_major_formatter(EngFormatter(sep=""))
