"""Finds, from the first lines of a CSV file, its separator, its column names and where its data start."""

import re
from collections import Counter
from contextlib import suppress
from itertools import islice, starmap
from typing import NamedTuple

from mixserve.core.errors import InputError
from mixserve.formats.binary_files import refuse_binary
from mixserve.formats.csv_numbers import BY_DECIMAL, MISSING, is_number, looks_like_number
from mixserve.formats.csv_rows import LONE, PADDING, SHEET_ERROR, Row, split_rows
from mixserve.formats.errors import NoRows, TooLarge
from mixserve.formats.table import MAX_COLUMNS, Roles, fold, quote

HEAD_BYTES, HEAD_LINES = 1 << 21, 500
"""The layout is found from no more of a file."""
LINE_TOO_LONG = "The file has a line of over 1 MB. Send one observation a line, with curl --data-binary."
_SAMPLE_ROWS, _SAMPLE_CELLS = 60, 2000
_SPACED_THOUSANDS = re.compile(r"[-+−]?\d{1,3}( \d{3})+([.,]\d+)?")
_NEVER_A_NAME = re.compile(f"{SHEET_ERROR}|[-?.０-９．－]+")


class Layout(NamedTuple):
    separator: str
    names: tuple[str, ...]
    has_header: bool
    start: int
    """The byte at which the data start."""
    first_line: int


def find_layout(head: bytes, roles: Roles) -> Layout:
    """`head` is the file's first `HEAD_BYTES`."""
    refuse_binary(head)
    lines = [match[0] for match in islice(re.finditer(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", head), HEAD_LINES)]
    if sum(map(len, lines)) == HEAD_BYTES and len(lines := lines[:-1]) < 2:  # the last of them was cut short
        raise TooLarge(LINE_TOO_LONG)
    text = b"".join(lines).decode("utf-8-sig", "replace")
    hint = re.match(r'"?sep=([,;\t|:])"?[,;\t]*(?=[\r\n])', text)
    text = text[hint.end() :] if hint else text
    given = roles.separator or (hint and hint[1])
    separator, rows = (given, _sample(text, given)) if given else _find_separator(text, roles)
    if not rows:
        raise NoRows("The file has no rows. Send a table of numbers.", "/data")
    header, first, width = _find_header(_with_row_names(rows, separator, lines), roles)
    if width > 1 and separator == "," and not given and _is_one_column(text, header, first, roles):
        header, first, width = _find_header(_sample(text, LONE), roles)
    names = [re.sub(r"^# +", "", header.cells[0]), *header.cells[1:], *[""] * width][:width] if header else []
    padded = separator == " " and first.extent() < width  # a space at the end of a line starts no column
    names = names or [*(f"column{number + 1}" for number in range(width - padded)), *[""] * padded]
    skipped = header.last_line if header else first.line - 1
    start = sum(map(len, lines[:skipped]))
    return Layout(separator if width > 1 else LONE, tuple(names), header is not None, start, skipped + 1)


def _two_ways(row: Row, ways: str) -> InputError:
    return InputError(f"Line {row.line}, {quote(','.join(row.cells))}, can be read two ways: {ways}.", "/data")


def _sample(text: str, separator: str) -> list[Row]:
    """Enough rows to get past any titles and well into the numbers."""
    rows, with_numbers = [], 0
    for row in starmap(Row.trimmed, split_rows(text, separator)):
        if not "".join(row.cells).strip(PADDING + ",;" * (separator == LONE)):
            continue
        if len(row.cells) > MAX_COLUMNS:
            raise TooLarge(f"Line {row.line} has {len(row.cells):,} columns, and the limit is {MAX_COLUMNS:,}.")
        if separator == " " and row.cells[0] == "#":  # the mark before NumPy's column names is no cell
            row.cells[:2] = [" ".join(row.cells[:2])]
        rows.append(row)
        with_numbers += row.holds_numbers()
        if with_numbers >= max(4, min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(row.cells))):
            break
    return rows


def _find_separator(text: str, roles: Roles) -> tuple[str, list[Row]]:
    """The separator that sets the most digits free. On a tie the comma loses, as it has other uses."""
    samples, marks = dict[str, list[Row]](), [mark for mark in "\t;|," if mark in text] or [","]
    for mark in [*marks, " "] if marks == [","] and " " in text else marks:
        with suppress(InputError, TooLarge):  # under a wrong separator, a line may be one overlong cell
            rows = _sample(text, mark)
            samples |= {mark: rows} if mark != " " or _is_parted_by_spaces(rows, text, roles) else {}
    samples = samples or {marks[0]: _sample(text, marks[0])}
    last_line = min((rows[-1].line for rows in samples.values() if rows), default=0)

    def score(separator: str) -> tuple[int, int]:
        split = [row.cells for row in samples[separator] if len(row.cells) > 1 and row.line <= last_line]
        return sum(len(cell) for cells in split for cell in cells if looks_like_number(cell)), len(split)

    return samples.popitem() if len(samples) == 1 else (best := max(samples, key=score), samples[best])


def _is_parted_by_spaces(rows: list[Row], text: str, roles: Roles) -> bool:
    """As NumPy and R write. Spaces may also lie before a unit, as in 12 kg, or within 1 234."""
    numeric = [row for row in rows if row.holds_numbers()]
    above = [row for row in rows if numeric and row.line < numeric[0].line and not row.is_comment()]
    if above and "," in "".join(above[-1].cells):
        return False
    words_are_quoted, missing = text.count('"') >= 2 * len(rows) and "," not in text, {*MISSING, *roles.of("missing")}
    split = [
        " ".join(row.cells).strip()
        for row in numeric
        if row.extent() > 1 and (words_are_quoted or all(cell in missing or is_number(cell) for cell in row.cells))
    ]
    return 2 * len(split) > len(numeric) and not all(map(_SPACED_THOUSANDS.fullmatch, split))


def _is_one_column(text: str, header: Row | None, first: Row, roles: Roles) -> bool:
    """Whether the commas of a file like 3,6 / 1,8 are inside its numbers."""
    wanted = set(map(fold, roles.names()))
    if header and (len(header.cells) > 2 or (len(header.cells) == 2 and wanted & set(map(fold, header.cells)))):
        return False
    if len(first.cells) > 7:  # more groups of digits than a number has
        return False
    lines = {row.line: row.cells[0] for row in _sample(text, LONE) if row.line < first.line or not row.is_comment()}
    numbers = [cell for line, cell in lines.items() if line >= first.line and ("," in cell or is_number(cell))]
    has_one_name = not header and first.line - 1 in lines
    reads = re.compile(BY_DECIMAL[roles.decimal].pattern).match if roles.decimal and not has_one_name else is_number
    if not all(map(reads, numbers)):
        return False
    if header and len(header.cells) == 2:
        # As in "Mass, kg": a space after the comma, which no row below has.
        name = lines.get(header.line, "")
        if '"' in name or ", " not in name:
            return False
        if fold(name) in wanted or roles.decimal:
            return True
        first = Row(header.line, header.line, [name])
    elif roles.decimal or has_one_name or len({cell.count(",") for cell in numbers}) > 1:
        return True
    raise _two_ways(first, "for several columns send `separator=,`; for one, `decimal=,` or `decimal=.`")


def _with_row_names(rows: list[Row], separator: str, lines: list[bytes]) -> list[Row]:
    """R's write.table leaves out the cell above its row names. This puts it in."""
    at = next((at for at, row in enumerate(rows) if row.holds_numbers()), 0)
    above, first, labels = rows[at - 1], rows[at], [row.cells[0] for row in rows[at:]]
    is_short = at and len(above.cells) + 1 == len(first.cells) and above.last_line + 1 == first.line
    if not is_short or above.is_comment() or not all(row.cells[-1] for row in rows[at:]):
        return rows
    line = lines[first.line - 1]
    is_quoted_alone = re.match(rb'"\d+"', line) and line.count(b'"') < 2 * len(first.cells)
    are_words = len(above.cells) > 1 and not any(map(looks_like_number, labels))
    do_count = len(labels) > 1 and labels == [str(number + 1) for number in range(len(labels))]
    # A cell too many may also come from a decimal comma.
    if len(set(labels)) == len(labels) and (is_quoted_alone or (separator != "," and (are_words or do_count))):
        return [*rows[: at - 1], above._replace(cells=["", *above.cells]), *rows[at:]]
    return rows


def _find_header(rows: list[Row], roles: Roles) -> tuple[Row | None, Row, int]:
    """The row of names, the first row of data, and the number of columns."""
    wanted, missing = set(map(fold, roles.names())), {*MISSING, *roles.of("missing")}
    at = next((at for at, row in enumerate(rows) if wanted and wanted <= set(map(fold, row.cells))), None)
    asked_for = None if at is None else rows[at]
    if at and rows[at - 1].last_line + 1 < rows[at].line and not rows[at].holds_numbers():
        rows = rows[at:]  # above the empty line are details, even if they are as wide as the table
    if len(rows) > 1 and all(row.cells[0][:1] == "#" and any(map(is_number, row.cells[1:])) for row in rows[1:]):
        # Every row has a label with a #, as colours do, so none is a comment.
        rows = [r._replace(cells=["label", *r.cells[1:]]) if any(map(is_number, r.cells[1:])) else r for r in rows]
    if not (numeric := [row for row in rows if row.holds_numbers()]):
        first = next((row for row in rows if not row.is_comment()), rows[0])
        return None if roles.header is False else first, first, len(first.cells)
    width = Counter(len(row.cells) for row in numeric).most_common(1)[0][0]
    full = [row for row in numeric if len(row.cells) == width]
    extent = max(row.extent() for row in full)
    fits = {row.line for row in rows if row.extent() <= width and len(row.cells) >= extent}  # but for empty last cells
    titles = max((row.line for row in rows if row.line < full[0].line and not row.holds_numbers()), default=0)
    first, *rest = body = [row for row in numeric if row.line in fits and row.line > titles]
    above = [row for row in rows if row.line < first.line]
    while above and all(cell in missing or _NEVER_A_NAME.fullmatch(cell) for cell in above[-1].cells):
        first = above.pop()
    # Titles end at an empty line. Within the last block, the names come first, so that a stray word is not skipped.
    block = above[-1:]
    while len(block) < len(above) and above[-len(block) - 1].last_line + 1 == block[0].line:
        block = above[-len(block) - 1 :]
    fitting = [row for row in block if row.line in fits and not row.holds_numbers()]
    candidates = [row for row in fitting if not row.is_comment()]
    if roles.header is False:
        return None, next((row for row in candidates if row.last_line + 1 == first.line), first), width
    last = candidates[-1] if candidates else None
    is_named = bool(last and last.last_line + 1 == first.line and all(last.cells[1 : first.extent()]))
    if first is asked_for or (first is body[0] and _are_names(first, rest, is_named, roles)):
        return first, first, width
    if not candidates and fitting and fitting[-1] is block[-1] and (width > 1 or len(fitting[-1].cells[0].split()) < 3):
        candidates = fitting[-1:]  # as NumPy writes its header
    if candidates:
        header = max(candidates, key=lambda row: (len(wanted & set(map(fold, row.cells))), sum(map(bool, row.cells))))
        return header, first, width
    for row in block[-1:]:
        if row.holds_numbers() or (not row.is_comment() and len(row.cells) > 1 and row.last_line + 1 == first.line):
            raise row.ragged(width)
    return first if roles.header else None, first, width


def _are_names(first: Row, rest: list[Row], is_named: bool, roles: Roles) -> bool:
    """Whether a first row that holds numbers is a header: years, or the 0, 1, 2 of a data frame."""
    numbers = {index: cell for index, cell in enumerate(first.cells) if looks_like_number(cell)}
    names, counting = list(numbers.values()), [str(number) for number in range(len(numbers) + 1)]
    if len(first.cells) > 1 and rest and all(re.fullmatch(r"(19|20)\d\d", name) for name in names):
        near_year = re.compile(r"\d{3,4}([.,]\d*)?").fullmatch
        if any(not any(near_year(row.cells[index]) for row in rest) for index in numbers):
            return len(names) > 1 or not is_named
    if is_named:
        return False
    if first.cells == ["", *counting[:-1]]:
        return bool(rest) and rest[0].cells[0] == "0"
    if names not in (counting[:-1], counting[1:]) or (len(names) < 2 and first.cells != ["0"]):
        return False
    below = [row.cells[index] for row in rest for index in numbers]
    whole = [cell for cell in below if cell.isdigit()]
    are_large = len(below) >= 10 and all(len(cell) > 1 for cell in whole)
    if len(whole) >= (len(below) / 2 if len(names) > 1 else min(len(below) - 1, 1)) and not are_large:
        return False  # it is like the rows below
    if len(names) > 3 or roles.header or roles.names():  # no observation counts to four by chance
        return len(names) > 3 or bool(roles.header)
    raise _two_ways(first, "as column names, or as data. Send `header=true` or `header=false`")
