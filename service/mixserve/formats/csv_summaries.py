"""Finds the rows of a CSV file that sum up other rows, and would be misread as observations."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixserve.core.arrays import Floats
from mixserve.formats.sums import EDGE_ROWS, rows_of_sums
from mixserve.formats.table import Table

_MOST_LABELS = 200
_BARE_LABEL = re.compile(
    rb"(?:(?P<sure>(?:grand|sub)?[ -]?totals?|sum|(?:zwischen)?summe|gesamt|overall|(?:mean|average)(?: value)?|avg"
    rb"|median|mittelwert|durchschnitt|moyenne|promedio|variance|std|std?\.? ?dev|standard (?:deviation|error))"
    rb"|all|sd|sem|n|count|anzahl|min|max|minimum|maximum)\.?(?: ?\(.*\))?\s*:?",
    re.IGNORECASE,
)
"""A label that is not `sure` may be a name, like Max or SD, so it takes two of them, or the figure that it names."""
_FIGURES: dict[bytes, Callable[[Floats], Any]] = {
    **dict.fromkeys([b"n", b"count", b"anzahl"], len),
    b"all": np.mean,
    b"sd": partial(np.std, ddof=1),
    b"minimum": np.min,
    b"maximum": np.max,
}
_MEAN_WORDS = "mean|average|avg|median|mittelwert"
_WORDS = f"(?i)total|sum|gesamt|{_MEAN_WORDS}"
_LABEL = rf"(?i)\b((sub)?totals?|sum|(zwischen)?summe|gesamt)\b|\b({_MEAN_WORDS}):?$"
_says_mean = re.compile(_MEAN_WORDS.encode(), re.IGNORECASE).search


class Summaries:
    """Is shown each block of a table, and then asked for the rows."""

    def __init__(self) -> None:
        self._count = 0
        self._top: list[pa.Array] = []
        self._bottom: list[pa.Array] = []
        self._labels: dict[int, dict[int, bytes]] = defaultdict(dict)
        """For each column, the rows that speak of a total or a mean."""

    def note(self, block: memoryview, columns: list[pa.Array]) -> None:
        # One search of the whole block spares most files a search of each cell.
        text = bytes(block)
        if any(letter in text for letter in b"tTmMvV") and pc.match_substring_regex(text, _WORDS).as_py():
            for index, cells in enumerate(columns):
                if (room := _MOST_LABELS - len(self._labels[index])) > 0:
                    texts = cells.view(pa.binary())
                    rows = pc.indices_nonzero(pc.match_substring_regex(texts, _LABEL))[:room].to_pylist()
                    self._labels[index] |= {self._count + row: texts[row].as_py() for row in rows}
        self._count += len(columns[0])
        self._top = self._top or columns
        if self._bottom and len(columns[0]) < EDGE_ROWS:
            columns = [pa.concat_arrays(parts) for parts in zip(self._bottom, columns, strict=True)]
        self._bottom = columns

    def rows(self, table: Table, group_column: int | None, is_whole: bool) -> tuple[list[int], list[int]]:
        """The summary rows; and those that only sound like one, as a total eclipse does."""
        values = [] if table.data.values is None else list(np.atleast_2d(table.data.values.T))
        sure, labelled = [], set(self._at_the_edges() if is_whole else ())
        for column, labels in self._labels.items():
            uses = Counter(labels.values())
            # In lower case it may be one word of a list of words.
            labelled |= {
                row for row, text in labels.items() if uses[text] == 1 and _is_sure(text) and not text.islower()
            }
            if labels and column != group_column:
                sure += [row for numbers in values for row in _borne_out(labels, numbers)]
        sums = [row for numbers in values for row in rows_of_sums(numbers)] if is_whole else []
        sure += [row for numbers in values for row in self._closing_figure(numbers)] if is_whole else []
        if table.group_of_row is not None:  # a group of totals gets a fit of its own
            sums = [row for row in sums if not re.search(_LABEL, table.group_names[table.group_of_row[row]])]
        if not values or any(_is_telling(row, labelled, values) for row in labelled):
            return [*sure, *sums, *labelled], []
        return sure + sums, list(labelled)

    @np.errstate(all="ignore")
    def _closing_figure(self, numbers: Floats) -> list[int]:
        """A row like `Count,90`, below all the numbers."""
        last = len(numbers) - 1 - int(np.isnan(numbers[: -EDGE_ROWS - 1 : -1]).argmin())
        labels = self._bottom[0].view(pa.binary())
        label = labels[last - self._count]
        figure = _FIGURES.get(label.as_py().lower().rstrip(b":"))
        if not figure or pc.equal(labels, label).true_count > 1:
            return []
        run, value = numbers[:last][~np.isnan(numbers[:last])], numbers[last]
        return [last] if len(run) > 2 and abs(figure(run) - value) < 2e-3 * min(abs(value), run.std()) else []

    def _at_the_edges(self) -> list[int]:
        rows = [row for cells in self._top for row in _labelled_rows(cells, 0)]
        if self._count > EDGE_ROWS:
            for cells in self._bottom:
                start = max(len(cells) - EDGE_ROWS, 0)
                rows += [self._count - len(cells) + row for row in _labelled_rows(cells, start)]
        return rows


def _is_sure(label: bytes) -> bool:
    return bool((match := _BARE_LABEL.fullmatch(label)) and match["sure"])


def _labelled_rows(cells: pa.Array, start: int) -> list[int]:
    """The rows, of those from `start`, that are labelled as a summary. A label that recurs is a category."""
    labels = cells[start : start + EDGE_ROWS].view(pa.binary()).to_pylist()
    found = {
        row: label
        for row, label in enumerate(labels, start)
        if _BARE_LABEL.fullmatch(label) and pc.equal(cells, cells[row]).true_count == 1
    }
    several = len({label.strip().lower() for label in found.values()}) > 1
    return list(found) if several or any(map(_is_sure, found.values())) else []


def _borne_out(labels: dict[int, bytes], numbers: Floats) -> list[int]:
    """The labelled rows that sum up the rows above them, or else those below, provided that most of them do."""
    borders = [-1, *labels, len(numbers)]
    runs = [numbers[start + 1 : stop] for start, stop in pairwise(borders)]
    for beside in (runs[:-1], runs[1:]):
        tried = [(row, run) for row, run in zip(labels, beside, strict=True) if len(run) > 1]
        rows = [row for row, run in tried if _sums_up(numbers[row], run[~np.isnan(run)], labels[row])]
        if len(rows) > 0.7 * len(tried):
            return rows
    return []


@np.errstate(all="ignore")
def _sums_up(value: float, run: Floats, label: bytes) -> bool:
    """To within the rounding of a spreadsheet's display."""
    if not value or len(run) < 2 or (run == value).all():
        return False
    if _says_mean(label):  # values far from 0, such as years, all lie that near their mean, so the spread counts too
        return bool(abs(run.mean() - value) <= min(2e-3 * abs(value), run.std() / 20))
    return bool(abs(run.sum() - value) <= 2e-3 * abs(value))


@np.errstate(all="ignore")
def _is_telling(row: int, labelled: set[int], values: list[Floats]) -> bool:
    """Whether a labelled row stands where a summary does, or holds what one would: the centre, or an extreme."""
    later = range(row + 1, min(row + 1 + EDGE_ROWS, len(values[0])))
    if row == 0 or all(other in labelled or np.isnan([numbers[other] for numbers in values]).all() for other in later):
        return True
    for numbers in values:
        others = np.delete(numbers, list(labelled))
        if len(others := others[~np.isnan(others)]):
            is_central = min(abs(numbers[row] - centre(others)) for centre in (np.mean, np.median)) < others.std() / 100
            if is_central or numbers[row] > others.max() or numbers[row] < others.min():
                return True
    return False
