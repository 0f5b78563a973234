"""Numbers as people write them in CSV cells."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixserve.formats.columns import Numbers

MISSING = ("", "NA")

# These patterns are read by both Python's `re` and PyArrow's RE2.
_SIGN = "[-+−]?"
_POWER = "(?:[eE][-+−]?[0-9]+)?"
_GAP = "[\u00a0\u202f\u2009'’]"  # thousands separators that mean nothing else
_LEAD = "[1-9][0-9]{0,2}"
_WHOLE = f"(?:[0-9]+|{_LEAD}(?:{_GAP}[0-9]{{3}})+)"
_POINT = rf"(?:{_WHOLE}(?:\.[0-9]*)?|\.[0-9]+){_POWER}"
_COMMA_GROUPS = rf"{_LEAD}(?:,[0-9]{{3}})+(?:\.[0-9]*)?"
_POINT_GROUPS = rf"{_LEAD}(?:(?:\.[0-9]{{3}})+,[0-9]+|(?:\.[0-9]{{3}}){{2,}})"
_COMMA = rf"{_WHOLE}(?:,[0-9]+)?{_POWER}|{_POINT_GROUPS}"
_EITHER_WAY = f"^{_SIGN}{_LEAD},[0-9]{{3}}$"
_ANY = f"(?:{_POINT}|{_COMMA_GROUPS}|{_COMMA}|(?i:inf|infinity|nan))"
_DRESSED = f"^[(<>≤≥~']?{_SIGN}(?:[$€£¥] ?)?{_SIGN}{_ANY}(?:[ \u00a0]?[%$€£¥])?[-)]?$"

is_number = re.compile(f"{_SIGN}{_ANY}").fullmatch
looks_like_number = re.compile(_DRESSED).match
reads_either_way = re.compile(_EITHER_WAY).match


@dataclass(frozen=True, slots=True)
class Notation:
    pattern: str
    thousands: str
    decimal: str

    def reads(self, cell: str) -> bool:
        return re.match(self.pattern, cell) is not None


PLAIN = Notation(f"^{_SIGN}(?:{_POINT})$", "", ".")
THOUSANDS_COMMAS = Notation(f"^{_SIGN}(?:{_POINT}|{_COMMA_GROUPS})$", ",", ".")
DECIMAL_COMMAS = Notation(f"^{_SIGN}(?:{_COMMA})$", ".", ",")
THOUSANDS_POINTS = Notation(rf"^{_SIGN}(?:{_COMMA}|{_LEAD}\.[0-9]{{3}})$", ".", ",")

_MISSING = pa.array(MISSING)
_NO_TEXT = pa.scalar(None, pa.string())


def notation_shown(cells: pa.Array) -> Notation | None:
    """The notation that some cell of a numeric column proves, as 3,6 and 1,234.5 do but 1,234 does not."""
    numeric = cells.filter(pc.match_substring_regex(cells, _DRESSED))
    if 2 * len(numeric) < pc.is_in(cells, _MISSING).false_count:
        return None
    telling = numeric.filter(pc.invert(pc.match_substring_regex(numeric, f"{PLAIN.pattern}|{_EITHER_WAY}")))
    proofs = {
        THOUSANDS_COMMAS: THOUSANDS_COMMAS.pattern,
        THOUSANDS_POINTS: f"^{_SIGN}(?:{_POINT_GROUPS})$",
        DECIMAL_COMMAS: DECIMAL_COMMAS.pattern,
    }
    return next((notation for notation, proof in proofs.items() if count_matches(telling, proof)), None)


def doubtful_point(columns: list[pa.Array], is_suspect: bool) -> tuple[int, int] | None:
    """The column and row of a number like 1.204 in a file where every point could separate thousands.

    That alone is too common to doubt, unless the file `is_suspect`, or a column runs like 987 / 1.204.
    """
    pattern = rf"^{_SIGN}{_LEAD}\.[0-9]{{3}}$"
    pointed = [count_matches(cells, pattern) for cells in columns]
    if not any(pointed) or sum(pointed) < sum(count_matches(cells, rf"^{_SIGN}[0-9]*\.[0-9]+$") for cells in columns):
        return None
    for column, cells in enumerate(columns):
        if not pointed[column] or count_matches(cells, f"^{_SIGN}[0-9]{{4}}"):
            continue
        hundreds = set(cells.filter(pc.match_substring_regex(cells, f"^{_SIGN}[0-9]{{3}}$")).unique().to_pylist())
        # One is enough if it dwarfs the rest, unless it is the 999 that stands for a missing value.
        are_small = 2 * count_matches(cells, rf"^{_SIGN}[0-9]{{1,2}}\.") > pointed[column]
        if is_suspect or min(pointed[column], len(hundreds)) > 1 or (are_small and hundreds - {"999", "-999"}):
            return column, pc.match_substring_regex(cells, pattern).index(True).as_py()
    return None


def count_matches(cells: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(cells, pattern).true_count)


def to_numbers(cells: pa.Array, notation: Notation, open_end: float | None) -> Numbers:
    missing = pc.is_in(cells, _MISSING)
    if open_end is not None:
        infinity = r"^\+?inf(inity)?$" if open_end > 0 else "^-inf(inity)?$"
        missing = pc.or_(missing, pc.match_substring_regex(cells, infinity, ignore_case=True))
    if missing.true_count:
        cells = pc.if_else(missing, _NO_TEXT, cells)
    values = _convert(cells, notation).to_numpy(zero_copy_only=False)
    finite = np.isfinite(values)
    if np.count_nonzero(finite) == missing.false_count:
        return Numbers(values, missing.false_count)
    numeric = count_matches(cells, _DRESSED)
    fault = int(np.argmin(finite | missing.to_numpy(zero_copy_only=False)))
    return Numbers(values, numeric, missing.false_count - numeric, fault)


def _convert(cells: pa.Array, notation: Notation) -> pa.Array:
    """Floats, with null for whatever the notation does not allow."""
    if notation is PLAIN:
        try:
            cells[:16].cast(pa.float64())  # failing is slow, so let a column of text fail on a few cells
            return cells.cast(pa.float64())
        except (pa.ArrowInvalid, UnicodeDecodeError):
            pass
    cells = pc.if_else(pc.match_substring_regex(cells, notation.pattern), cells, _NO_TEXT)
    if count_matches(cells, f"{_GAP}|−"):
        cells = pc.replace_substring(pc.replace_substring_regex(cells, _GAP, ""), "−", "-")
    if notation.thousands:
        cells = pc.replace_substring(cells, notation.thousands, "")
    if notation.decimal != ".":
        cells = pc.replace_substring(cells, notation.decimal, ".")
    return cells.cast(pa.float64())
