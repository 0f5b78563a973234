"""What is asked of a table, and what comes out of it."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any
from urllib.parse import urlencode

import numpy as np

from mixserve.core.arrays import Integers
from mixserve.core.data.design import Design
from mixserve.schemas.data import Loaded, Place

MAX_COLUMNS = 20_000
MAX_GROUPS = 1_000_000
PLAIN_ARRAYS = b"mixserve:plain_arrays"
"""In an Arrow schema's metadata: the columns only carry a caller's arrays, so their names mean nothing."""

NUMBER_ROLES = ("sample_weights", "lower", "upper", "truncation_lower", "truncation_upper", "known_labels")
DESIGN_ROLES = ("covariates", "exposure", "trials")
LABEL_ROLES = ("event", "group_by")
"""Their columns may hold text, booleans or numbers."""


@dataclass(frozen=True, slots=True)
class Roles:
    """How to read a table: the fields of the schema `GroupRoles`, and what the route knows beside them."""

    columns: Sequence[str] | None = None
    sample_weights: str | None = None
    lower: str | None = None
    upper: str | None = None
    event: str | None = None
    truncation_lower: str | None = None
    truncation_upper: str | None = None
    known_labels: str | None = None
    column_families: Mapping[str, Any] | str | None = None
    covariates: Sequence[str] | None = None
    exposure: str | None = None
    trials: str | None = None
    group_by: str | Sequence[str] | None = None
    cumulative: bool | None = None

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    missing: Sequence[str] | None = None
    skip_rows: Sequence[str] | None = None

    model_columns: Sequence[str] | None = None
    """The columns that the request's model was fitted to."""
    identifiers: Sequence[str] | None = None
    """The columns that only named the rows in a data set's first piece. If it is set, no role is guessed again."""
    design: Design | None = None
    """That of the model, or of the whole data set. Families and levels are then not found anew."""
    takes_text: bool = False
    """Whether text among the named columns makes them columns of mixed kinds."""
    only_covariates: bool = False
    """The outcome is to be drawn, and is not read."""
    only_describes: bool = False
    """A table that reads two ways then gets a suggestion in place of a refusal."""

    def of(self, role: str) -> list[str]:
        named = getattr(self, role)
        return [named] if isinstance(named, str) else list(named or ())

    def names(self) -> list[str]:
        named = [name for role in ("columns", *NUMBER_ROLES, *LABEL_ROLES, *DESIGN_ROLES) for name in self.of(role)]
        return named + list(self.column_families if isinstance(self.column_families, Mapping) else ())


@dataclass(frozen=True, slots=True)
class Groups:
    names: list[str]
    """In order of first appearance."""
    of_row: Integers
    unlabelled: frozenset[int]


@dataclass(frozen=True, slots=True)
class Table(Loaded):
    """A table's columns, in their roles."""

    columns: list[str] = field(default_factory=list)
    grouping: Groups | None = None

    def groups(self) -> list[tuple[str, Loaded]]:
        """The rows of each value of `group_by`."""
        if self.grouping is None:
            return []
        order = np.argsort(self.grouping.of_row, kind="stable")
        ends = np.cumsum(np.bincount(self.grouping.of_row))
        arrays = {part.name: getattr(self.data, part.name) for part in fields(self.data)}
        arrays = {part: array for part, array in arrays.items() if isinstance(array, np.ndarray)}
        unlabelled = {"code": "empty_group", "message": "This group holds rows with no value in a `group_by` column."}
        groups = []
        for code, rows in enumerate(np.split(order, ends[:-1])):
            data = replace(self.data, **{part: array.T.take(rows, axis=-1).T for part, array in arrays.items()})
            warnings = [*self.warnings, unlabelled] if code in self.grouping.unlabelled else self.warnings
            place = self.place and partial(_place_among, self.place, rows)
            groups.append((self.grouping.names[code], Loaded(data, self.columns, warnings, place)))
        return groups


def _place_among(place: Place, rows: Integers, index: int) -> str:
    return place(int(rows[index]))


def with_places(detail: str, place: Place) -> str:
    """The core knows an observation by its index, and a table's owner by its line."""
    return re.sub(r"\bat index (\d+)", lambda match: f"in {place(int(match[1]))}", detail)


def fold(name: str) -> str:
    """A name without what a spreadsheet or a hand may change. An apostrophe keeps a name from running as a formula."""
    return unicodedata.normalize("NFKC", name).strip().lstrip("'").casefold()


def same_names(one: Iterable[str], other: Iterable[str]) -> bool:
    """Whether they name the same columns, in any order."""
    return sorted(map(fold, one)) == sorted(map(fold, other))


def quote(text: str) -> str:
    """A user's text, short and printable enough for a message."""
    text = text if len(text) <= 60 else text[:57] + "..."
    return repr(text.encode(errors="replace").decode())


def listing(items: Sequence[str]) -> str:
    return ", ".join(items[:20]) + (f" and {len(items) - 20:,} more" if len(items) > 20 else "")


def quote_all(texts: Iterable[str]) -> str:
    return listing([*map(quote, texts)])


def left_out_notice(columns: Sequence[str]) -> list[dict[str, str]]:
    """The warning about these columns, each with its reason; or none if there are none."""
    message = f"Left out: {listing(columns)}. Name the columns to fit with `columns`."
    return [{"code": "columns_left_out", "message": message}] if columns else []


def as_query(options: Mapping[str, Any]) -> str:
    """Options for a message, ready to be sent."""
    return f"`{urlencode(options, doseq=True, safe=',;:()', errors='replace')}`"
