"""The forms that data take in a request."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, InstanceOf, Tag, model_validator
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import from_json

from mixserve.core.data import Data
from mixserve.schemas.arrays import Column, FullColumn, Labels, NumberOrColumn, TableColumns, Values
from mixserve.schemas.base import LONGEST_LIST, Fault, Items, Schema, quoted

Place = Callable[[int], str]
"""Names a row of a table by its index, as "line 7" or "row 6"."""

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_CUMULATIVE = "With upper ends alone: whether each count includes those of the bins below it."


def _separator(given: str) -> str:
    mark = _SEPARATORS.get(given, given)
    if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '\0\r\n".+-':
        raise Fault("Expected one mark, such as , or ; or |, or the word tab or space.")
    return mark


def _word(given: Any) -> Any:
    """A code such as -999 may come as a number."""
    return str(given) if type(given) in (int, float) else given


Words = Items[Annotated[str, Field(max_length=1024), BeforeValidator(_word)]]


def _column_families(given: Any) -> Any:
    """Text is JSON, or short for it, as in age:normal,region:categorical."""
    if isinstance(given, str) and given.lstrip().startswith("{"):
        with suppress(ValueError):
            given = from_json(given)
    elif isinstance(given, str) and all(":" in word for word in given.split(",")):
        given = {name.strip(): own.strip() for name, _, own in (word.rpartition(":") for word in given.split(","))}
    is_map = isinstance(given, dict) and 0 < len(given) <= LONGEST_LIST
    if given != "auto" and not (is_map and all(isinstance(own, str | dict) for own in given.values())):
        raise Fault('Expected "auto", or an object such as {"age": "normal", "region": "categorical"}.')
    return given


ColumnFamilies = Annotated[Literal["auto"] | dict[str, str | dict[str, Any]], BeforeValidator(_column_families)]


class Intervals(Schema):
    """Bins or censored values, `(lower, upper]`. `null` is unbounded; equal ends are an exact value."""

    lower: Column | None = Field(None, description="If it is left out, each bin starts where the one below it ends.")
    upper: Column
    cumulative: bool | None = Field(None, description=_CUMULATIVE)


class Truncation(Schema):
    """Values outside `(lower, upper]` were never recorded. An end is a number, or a list with one per observation."""

    lower: NumberOrColumn | None = None
    upper: NumberOrColumn | None = None
    closed: bool | None = Field(
        None, description="Whether a value equal to `lower` was recorded. The default is true for a continuous model."
    )


class ColumnRoles(Schema):
    """The columns of a table to use and what for, and how to read its cells."""

    columns: Items[str] | None = Field(None, description="The columns to use. The default is all other numeric ones.")
    sample_weights: str | None = Field(None, description="The column that holds frequencies.")
    lower: str | None = Field(None, description="The column that holds the lower ends of intervals.")
    upper: str | None = Field(None, description="The column that holds the upper ends of intervals.")
    event: str | None = Field(None, description="The column that is 1 where a value was seen, and 0 at a lower bound.")
    truncation_lower: str | None = Field(None, description="The column that holds the lower ends of truncation.")
    truncation_upper: str | None = Field(None, description="The column that holds the upper ends of truncation.")
    column_families: ColumnFamilies | None = Field(
        None, description="Fit latent classes: each column's family, or `auto` to have them chosen."
    )
    covariates: Items[str] | None = Field(None, description="Fit regressions of the one column in `columns` on these.")
    exposure: str | None = Field(None, description="The column that a count's mean is proportional to.")
    trials: str | None = Field(None, description="The column that holds each row's trials, for a binomial.")
    known_labels: str | None = Field(None, description="The column with a row's component, from 0, where it is known.")
    cumulative: bool | None = Field(None, description=_CUMULATIVE)
    separator: Annotated[str, AfterValidator(_separator)] | None = Field(
        None, description="What parts the cells of a CSV file: a mark, `tab` or `space`. The default is to detect it."
    )
    decimal: Literal[".", ","] | None = Field(None, description="A CSV file's decimal mark. The other parts thousands.")
    header: bool | None = Field(None, description="Whether a CSV file has a line of column names.")
    missing: Words | None = Field(None, description="Words or codes for a missing value, beside the usual ones.")
    skip_rows: Words | None = Field(
        None, description="Rows of a CSV file with one of these cells are left out. An empty list keeps even totals."
    )


class GroupRoles(ColumnRoles):
    group_by: Annotated[Items[str], Field(min_length=1)] | str = Field(
        description="The column or columns whose values split a table into the items of a batch."
    )


class JsonTable(ColumnRoles):
    """A table, as a list for each column. Its options may also stand beside `data`."""

    table: TableColumns


class Dataset(ColumnRoles):
    """Parquet or CSV files under the operator's `MIXSERVE_DATA_ROOT`."""

    dataset: str = Field(min_length=1, max_length=1024, description="A path or a pattern, such as `dir/*.parquet`.")


@dataclass(frozen=True, slots=True)
class Loaded:
    """Data that are in memory, with what their reader had to say. JSON has no form for this."""

    data: Data
    columns: list[str] | None = None
    warnings: list[dict[str, str]] = field(default_factory=list)
    place: Place | None = None
    identifiers: list[str] = field(default_factory=list)
    suggested_roles: dict[str, Any] | None = None


def _form(given: Any) -> str:
    if isinstance(given, dict):
        return "<Dataset>" if "dataset" in given else "<JsonTable>" if "table" in given else "<Intervals>"
    if isinstance(given, Loaded):
        return "<Loaded>"
    return f"<{type(given).__name__}>" if isinstance(given, Intervals | Dataset | JsonTable) else "<Values>"


AnyData = Annotated[
    Annotated[Values, Tag("<Values>")]
    | Annotated[Intervals, Tag("<Intervals>")]
    | Annotated[JsonTable, Tag("<JsonTable>")]
    | Annotated[Dataset, Tag("<Dataset>")]
    | Annotated[SkipJsonSchema[InstanceOf[Loaded]], Tag("<Loaded>")],
    Discriminator(_form),
]
TableData = Annotated[
    Annotated[JsonTable, Tag("<JsonTable>")] | Annotated[SkipJsonSchema[InstanceOf[Loaded]], Tag("<Loaded>")],
    Discriminator(
        _form, custom_error_type="table", custom_error_message='Expected a table, such as {"table": {"x": [1, 2]}}'
    ),
]
DATA_FORMS = "Values, rows of values, intervals, a table, or files on the server. `null` in values or rows is missing."


def with_roles_inside(given: Any) -> Any:
    """As for an upload, the options of a table or a data set may stand beside the data."""
    if not isinstance(given, dict):
        return given
    if not isinstance(data := given.get("data"), dict):
        for name in {"column_families", "covariates", "exposure", "trials"}.intersection(given):
            raise Fault(
                f'{name} names columns, so it needs a table, such as "data": {{"table": {{"x": [1, 2]}}}}.', name
            )
        return given
    names = {"cumulative"} if _form(data) == "<Intervals>" else set(ColumnRoles.model_fields)
    if "dataset" not in data:
        names -= {name for name in ("sample_weights", "known_labels") if not isinstance(given.get(name), str)}
    for name in names & given.keys() & data.keys():
        raise Fault(f"{quoted(name)} is given in two places. Give it once.", name)
    inside = data | {name: value for name, value in given.items() if name in names}
    return {name: value for name, value in given.items() if name not in names} | {"data": inside}


class DataFields(Schema):
    """The part of a request that holds observations."""

    data: AnyData | None = Field(None, description=DATA_FORMS)
    sample_weights: FullColumn | None = Field(None, description="Frequencies, one per observation.")
    known_labels: Labels | None = Field(None, description="Each observation's component, from 0, or null if unknown.")
    truncation: Truncation | None = None

    @model_validator(mode="before")
    @classmethod
    def _move_roles_inside(cls, given: Any) -> Any:
        return with_roles_inside(given)


class RequiredData(DataFields):
    data: AnyData = Field(description=DATA_FORMS)
