"""The forms that data take in a request."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Discriminator, Field, InstanceOf, Tag
from pydantic.json_schema import SkipJsonSchema

from mixserve.core.data import Data
from mixserve.schemas.arrays import Column, FullColumn, NumberOrColumn, Values
from mixserve.schemas.base import Items, Schema


class Intervals(Schema):
    """Bins or censored values, `(lower, upper]`. `null` is unbounded; equal ends are an exact value."""

    lower: Column
    upper: Column


class Truncation(Schema):
    """Values outside `(lower, upper]` were never recorded. An end is a number, or a list with one per observation."""

    lower: NumberOrColumn | None = None
    upper: NumberOrColumn | None = None


class ColumnRoles(Schema):
    """The columns of a table to use, and what for."""

    columns: Items[str] | None = Field(None, description="The columns to use. The default is all other numeric ones.")
    sample_weights: str | None = Field(None, description="The column that holds frequencies.")
    lower: str | None = Field(None, description="The column that holds the lower ends of intervals.")
    upper: str | None = Field(None, description="The column that holds the upper ends of intervals.")
    truncation_lower: str | None = Field(None, description="The column that holds the lower ends of truncation.")
    truncation_upper: str | None = Field(None, description="The column that holds the upper ends of truncation.")


class GroupRoles(ColumnRoles):
    group_by: str = Field(description="The column whose values split a table into the items of a batch.")


class Dataset(ColumnRoles):
    """Parquet or CSV files under the operator's `MIXSERVE_DATA_ROOT`."""

    dataset: str = Field(min_length=1, max_length=1024, description="A path or a pattern, such as `dir/*.parquet`.")


@dataclass(frozen=True, slots=True)
class Loaded:
    """Data that are in memory, with what their reader had to say. JSON has no form for this."""

    data: Data
    columns: list[str] | None = None
    warnings: list[dict[str, str]] = field(default_factory=list)


def _form(given: Any) -> str:
    if isinstance(given, dict):
        return "<Dataset>" if "dataset" in given else "<Intervals>"
    return f"<{type(given).__name__}>" if isinstance(given, Intervals | Dataset | Loaded) else "<Values>"


AnyData = Annotated[
    Annotated[Values, Tag("<Values>")]
    | Annotated[Intervals, Tag("<Intervals>")]
    | Annotated[Dataset, Tag("<Dataset>")]
    | Annotated[SkipJsonSchema[InstanceOf[Loaded]], Tag("<Loaded>")],
    Discriminator(_form),
]
DATA_FORMS = "Values, rows of values, intervals, or files on the server. `null` in values or rows is missing."


class DataFields(Schema):
    """The part of a request that holds observations."""

    data: AnyData | None = Field(None, description=DATA_FORMS)
    sample_weights: FullColumn | None = Field(None, description="Frequencies, one per observation.")
    truncation: Truncation | None = None


class RequiredData(DataFields):
    data: AnyData = Field(description=DATA_FORMS)
