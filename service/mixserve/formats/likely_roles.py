"""What the numeric columns of a table seem to be for, where the request does not say."""

import re
from itertools import pairwise
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.formats.table import Roles, fold
from mixserve.formats.typed_table import NumberColumn

_UNIT = "(subj|usubj|subject|patient|participant|respondent|customer|user|record|row|case|sample|obs|observation)"
_NUMBERED = rf"({_UNIT}|cust|client|member|person|student|emp|employee|acct|account|order|invoice|policy|loan|serial)"
_IDENTIFIER = re.compile(
    rf"id( .*)?|.* id|{_NUMBERED} ?(id|no|nr|num|nbr|number|key|names?)|[fopu]id|idx|seqn"
    "|subject|patient|participant|respondent"
)
_SERIAL = re.compile(rf"{_UNIT}|#|index|(serial |sr |s )?(no|nr|num|number)|serial|seq|key")
"""Some also name measurements, so their values must agree."""
_REFERENCE = re.compile(r".+ (no|nr|num|nbr|number|key|code|ref)|.*id")
"""A ticket's number, but also Reynolds' number or a lipid, so the values must tell."""
_FEWEST_REFERENCES, _CHANCE_REPEATS = 20, 5.0
"""Rows; and the repeats that a measurement of that range would have by chance, of which none must occur."""
_DATE = re.compile(r"(.* )?(date|datum|datetime|timestamp)( .*)?|(created|updated)( at| on)?")
_EARLIEST_DATE = 10_000
"""As a spreadsheet's day number this is in 1927. Seconds since 1970, and dates like 20240301, are larger."""
_FREQUENCY = re.compile(r"(.* )?(counts?|freq|frequency|frequencies|occurrences|anzahl|häufigkeit)|sample weights?")
_MAYBE_FREQUENCY = re.compile(r"(n|f|num|number|no|count|freq|frequency)( .*)?|cases|observed|weights?|w")
_SHARE = re.compile(r"\b(p|prob|probability|proportion|share|fraction|percent|percentage|pct|density)\b")
_RANGE = re.compile(r"[(\[]?-?[\d.,]+ ?(-|–|to|,|;) ?-?[\d.,]+[)\]]?")
_EVENT = re.compile(r"status|event|observed|failed|failure|died|dead|death")
_CENSORED = re.compile(r"(is |left |right )?(cens|censor|censored|censoring)")
_SURE_ENDS = {"lower": "upper", "left": "right"}
_ENDS = _SURE_ENDS | {"low": "high", "lo": "hi", "min": "max", "from": "to", "start": "end", "lb": "ub"}
_UPPER_END = re.compile(r"le|(.* )?(upper|up to)( .*)?")
_FEWEST_NUMBERED = 6
"""Fewer measurements may run 1, 2, 3 by chance."""
_LONGEST_MEASURED_RUN = 100
"""Heights or ages may go up in ones, but not for longer."""


def review(columns: list[NumberColumn], roles: Roles) -> tuple[list[NumberColumn], dict[str, Any] | None]:
    """The columns that only identify the rows; and the options, if any, under which the rest are no plain values."""
    if roles.identifiers is not None:
        known = set(map(fold, roles.identifiers))
        return [column for column in columns if fold(column.name) in known], None
    identifiers: list[NumberColumn] = []
    # The values of a histogram may run 0, 1, 2 too, so it is sought before a column is judged by its values alone.
    for identifies in (_is_named_identifier, _numbers_the_rows):
        found = [column for column in columns if identifies(column)] if len(columns) > 1 else []
        found = found[:-1] if len(found) == len(columns) else found
        identifiers, columns = identifiers + found, [column for column in columns if column not in found]
        if suggestion := _suggest(columns, roles):
            return identifiers, suggestion
    return identifiers, None


def identifiers_among(columns: list[NumberColumn], roles: Roles, has_others: bool) -> list[NumberColumn]:
    """As `review`, for a table that is known to hold no histogram."""
    if roles.identifiers is not None:
        return review(columns, roles)[0]
    filled = [column for column in columns if column.numeric and has_others]
    return [column for column in filled if _is_named_identifier(column) or _numbers_the_rows(column)]


def has_bins_as_text(values: list[NumberColumn], texts: list[NumberColumn]) -> NumberColumn | None:
    """A column of cells like 10-20, beside nothing but their counts."""
    if len(values) != 1 or not _FREQUENCY.fullmatch(_words(values[0])):
        return None
    return next((text for text in texts if text.first_word and _RANGE.fullmatch(text.first_word[1])), None)


def event_in_words(values: list[NumberColumn], flags: list[str]) -> dict[str, Any] | None:
    """The options for a lone column beside an event that is true or false."""
    event = next((name for name in flags if _EVENT.fullmatch(_words(name))), None)
    return {"columns": [values[0].name], "event": event} if event and len(values) == 1 else None


def unclear_flag(values: list[NumberColumn], flags: list[str]) -> str | None:
    """A flag of censoring that `event` would misread or refuse: one that is 1 where censored, or R's 1 and 2."""
    names = [name for name in flags if _CENSORED.fullmatch(_words(name))] if len(values) == 1 else []
    for column in values if len(values) == 2 else ():
        codes = (0, 1) if _CENSORED.fullmatch(words := _words(column)) else (1, 2) if _EVENT.fullmatch(words) else ()
        names += [column.name] if codes and np.isin(column.values, codes).all() else []
    return names[0] if names else None


def _words(column: NumberColumn | str) -> str:
    name = column if isinstance(column, str) else column.name
    return " ".join(re.findall(r"[^\W_]+|#", re.sub("([a-z])([A-Z])", r"\1 \2", name).casefold()))


def _is_whole(values: Floats) -> bool:
    return all(bool((part == np.floor(part)).all()) for part in (values[:16], values))  # most fail on the first few


def _never_repeats(values: Floats) -> bool:
    """Whole numbers that all differ, and either rise or crowd too closely for that to be chance."""
    if len(values) < _FEWEST_REFERENCES or not _is_whole(values) or len(np.unique(values)) < len(values):
        return False
    return bool((np.diff(values) > 0).all() or len(values) ** 2 / 2 > _CHANCE_REPEATS * np.ptp(values))


def _is_named_identifier(column: NumberColumn) -> bool:
    values, words = column.values, _words(column)
    if _IDENTIFIER.fullmatch(words):
        return _is_whole(values[~np.isnan(values)])
    if _DATE.fullmatch(words) and "to date" not in words:
        return bool(np.nanmin(values) > _EARLIEST_DATE)
    if column.name == "X":  # R's name for row names that were saved and read again
        return bool(values[0] == 1 and (np.diff(values) == 1).all())
    if _REFERENCE.fullmatch(words) and _never_repeats(values):
        return True
    if not (_SERIAL.fullmatch(words) and len(values) > 1 and _is_whole(values)):
        return False
    steps = np.diff(values)
    return bool((steps > 0).all() or (((steps == 1) | (values[1:] == 1)).all() and values.max() > 2))


def _numbers_the_rows(column: NumberColumn) -> bool:
    """In any order, since a table may have been sorted by another column."""
    values, rows = column.values, len(column.values)
    if _words(column) in ("value", "values"):
        return False
    if rows < _FEWEST_NUMBERED or not _is_whole(values[:16]) or len(set(values[:200].tolist())) < min(rows, 200):
        return False
    if values.max() - (first := values.min()) != rows - 1:
        return False
    is_numbering = first in (0, 1) or rows > _LONGEST_MEASURED_RUN or (first > 100 and first % 100 == 1)
    return bool(is_numbering and _is_whole(values) and np.bincount((values - first).astype(np.int64)).all())


def _suggest(columns: list[NumberColumn], roles: Roles) -> dict[str, Any] | None:
    if roles.event is not None or not columns:
        return None
    ends = next((pair for pair in pairwise(columns) if _are_ends(*pair, len(columns), roles)), None)
    rest = [column for column in columns if column not in (ends or ())]
    counts = None
    if roles.sample_weights is None:
        counts = next((column for column in rest[::-1] if _holds_frequencies(column, rest, bool(ends))), None)
    options: dict[str, Any] = {"sample_weights": counts.name} if counts else {}
    rest = [column for column in rest if column is not counts]
    if ends:
        return {"lower": ends[0].name, "upper": ends[1].name, **options}
    if len(rest) == 1 and (counts or roles.sample_weights) and _UPPER_END.fullmatch(_words(rest[0])):
        return {"upper": rest[0].name, "sample_weights": roles.sample_weights, **options}
    for time, flag in (rest, rest[::-1]) if len(rest) == 2 else ():
        if _EVENT.fullmatch(_words(flag)) and np.isin(flag.values, (0, 1)).all():
            return {"columns": [time.name], "event": flag.name, **options}
    return {"columns": [column.name for column in rest], **options} if counts else None


@np.errstate(invalid="ignore")
def _are_ends(first: NumberColumn, second: NumberColumn, width: int, roles: Roles) -> bool:
    lower, upper = first.values, second.values
    if (lower[:16] > upper[:16]).any() or (lower > upper).any():
        return False
    if len(lower) > 2 and all(np.array_equal(lower[1:][:rows], upper[:-1][:rows]) for rows in (16, None)):
        return bool((lower < upper).any()) and width <= 3
    words = _words(first).split(), _words(second).split()
    named = {low for low, high in _ENDS.items() if low in words[0] and high in words[1]}
    if not named or width > 3:
        return False
    # A day's low and high are two measurements, unless they have open ends or are laid end to end as bins are.
    is_open = not (np.isfinite(lower[0]) and np.isfinite(upper[-1]))
    return bool(named & _SURE_ENDS.keys() or is_open or roles.sample_weights or (lower[1:] >= upper[:-1]).all())


def _holds_frequencies(column: NumberColumn, columns: list[NumberColumn], has_ends: bool) -> bool:
    words = _words(column)
    is_named, may_be_named = _FREQUENCY.fullmatch(words), _MAYBE_FREQUENCY.fullmatch(words)
    others = [other.values for other in columns if other is not column] if is_named or len(columns) == 2 else []
    if not (has_ends or (others and (is_named or (np.diff(others[0][:16]) > 0).all()))):
        return False
    if (counts := np.nan_to_num(column.values)).min() < 0:
        return False
    if not _is_whole(counts):  # shares, which add up to 1 or to 100 but for rounding
        are_shares = min(abs(counts.sum() - 1), abs(counts.sum() / 100 - 1)) < 0.02
        is_share = is_named or may_be_named or _SHARE.search(words)
        return bool(is_share and (has_ends or (are_shares and len(others) == 1)))
    if has_ends or (is_named and len(others) == 1):
        return True
    if len(others) > 1:  # a cross table: few levels in each column, and each combination once
        is_coarse = all(2 * len(np.unique(values)) <= len(values) for values in others)
        return is_coarse and len(np.unique(np.column_stack(others), axis=0)) == len(counts)
    if len(counts) < 3 or not ((steps := np.diff(others[0])) > 0).all():
        return False
    if may_be_named and not words.startswith("weight"):
        return True
    # Under any name: evenly spaced values, beside counts that rise and fall smoothly and then tail off.
    is_hump = np.abs(np.diff(counts)).sum() <= min(3 * counts.max(), counts.sum()) and counts[-1] < counts.max() / 10
    return bool(len(counts) > 4 and is_hump and np.allclose(steps[:-1], steps[0]))
