"""Finds the rows of a CSV file that sum up other rows, and would be misread as observations."""

import re
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixserve.core.arrays import Floats

_EDGE_ROWS = 20
_MOST_LABELS = 200
_MOST_UNLABELLED_ROWS = 100_000
_BARE_LABEL = re.compile(
    rb"(?:(?P<sure>(?:grand|sub)?[ -]?totals?|sum|(?:zwischen)?summe|gesamt|mean|average|avg|median|mittelwert|variance"
    rb"|std|std?\.? ?dev|standard (?:deviation|error))|sd|sem|n|count|min|max|minimum|maximum)\.?(?: ?\(.*\))?\s*:?",
    re.IGNORECASE,
)
"""A label that is not `sure` may be a name, like Max or SD, so it takes two of them."""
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
        if self._bottom and len(columns[0]) < _EDGE_ROWS:
            columns = [pa.concat_arrays(parts) for parts in zip(self._bottom, columns, strict=True)]
        self._bottom = columns

    def anywhere(self, values: list[Floats], group_column: int | None) -> list[int]:
        """Rows with a lone label like Total, or with labels like North total that their values bear out."""
        rows = []
        for column, labels in self._labels.items():
            uses = Counter(labels.values())
            # In lower case it may be one word of a list of words.
            rows += [row for row, text in labels.items() if uses[text] == 1 and _is_sure(text) and not text.islower()]
            if labels and column != group_column:  # a group of totals gets a fit of its own
                rows += [row for numbers in values for row in _borne_out(labels, numbers)]
        return rows

    def at_the_edges(self, values: list[Floats]) -> list[int]:
        """Rows that only a whole table shows: with any summary's label near an end, or with the sum of all above."""
        rows = [row for cells in self._top for row in _labelled_rows(cells, 0)]
        if self._count > _EDGE_ROWS:
            for cells in self._bottom:
                start = max(len(cells) - _EDGE_ROWS, 0)
                rows += [self._count - len(cells) + row for row in _labelled_rows(cells, start)]
        return rows + [row for numbers in values for row in _rows_of_sums(numbers)]


def _is_sure(label: bytes) -> bool:
    return bool((match := _BARE_LABEL.fullmatch(label)) and match["sure"])


def _labelled_rows(cells: pa.Array, start: int) -> list[int]:
    """The rows, of those from `start`, that are labelled as a summary. A label that recurs is a category."""
    labels = cells[start : start + _EDGE_ROWS].view(pa.binary()).to_pylist()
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
    return bool(abs((run.mean() if _says_mean(label) else run.sum()) - value) <= 2e-3 * abs(value))


@np.errstate(all="ignore")
def _rows_of_sums(numbers: Floats) -> list[int]:
    """Chance does not make a value equal to the sum of many above it, each far smaller."""
    top, bottom = np.abs(numbers[:_MOST_UNLABELLED_ROWS]), np.fmax(np.abs(numbers[-_EDGE_ROWS:]), 0)
    leaps = np.flatnonzero(top[1:] > 4 * np.fmax.accumulate(top)[:-1]) + 1
    rows = []
    for row in {*leaps.tolist(), len(numbers) - len(bottom) + int(bottom.argmax())}:
        total, above = numbers[row], numbers[:row]
        is_leap = row >= 8 and np.fmax.reduce(np.abs(above[-1000:])) < abs(total) / 4
        if is_leap and abs(np.sum(above, where=~np.isnan(above)) - total) <= 1e-9 * abs(total):
            rows.append(row)
    return rows
