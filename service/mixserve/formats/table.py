"""What is asked of a table, and what comes out of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np

from mixserve.core.arrays import Integers
from mixserve.core.data import Data

MAX_COLUMNS = 20_000
MAX_GROUPS = 1_000_000


@dataclass(frozen=True, slots=True)
class Roles:
    """The names of the columns to use. Without `columns`, the values are all other numeric columns."""

    columns: Sequence[str] | None = None
    sample_weights: str | None = None
    lower: str | None = None
    upper: str | None = None
    truncation_lower: str | None = None
    truncation_upper: str | None = None
    group_by: str | None = None

    def single(self) -> dict[str, str]:
        """The column of each role that takes one, where it is given."""
        named = {role.name: getattr(self, role.name) for role in fields(self) if role.name != "columns"}
        return {role: name for role, name in named.items() if name is not None}

    def names(self) -> list[str]:
        return [*(self.columns or ()), *self.single().values()]


@dataclass(frozen=True, slots=True)
class Table:
    data: Data
    columns: list[str]
    """The columns that hold the values, or the two ends of the intervals."""
    warnings: list[dict[str, str]]
    group_names: list[str] = field(default_factory=list)
    group_of_row: Integers | None = None

    def groups(self) -> list[tuple[str, Data]]:
        """The rows of each value of `group_by`, in order of first appearance."""
        if self.group_of_row is None:
            return []
        order = np.argsort(self.group_of_row, kind="stable")
        ends = np.cumsum(np.bincount(self.group_of_row))
        arrays = {part.name: getattr(self.data, part.name) for part in fields(self.data)}
        arrays = {part: array for part, array in arrays.items() if isinstance(array, np.ndarray)}
        return [
            (name, replace(self.data, **{part: array.T.take(rows, axis=-1).T for part, array in arrays.items()}))
            for name, rows in zip(self.group_names, np.split(order, ends[:-1]), strict=True)
        ]


def quote(text: str) -> str:
    """A user's text, short and printable enough for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(items: Sequence[str]) -> str:
    return ", ".join(items[:20]) + (f" and {len(items) - 20:,} more" if len(items) > 20 else "")
