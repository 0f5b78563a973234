"""What all schemas share."""

from collections.abc import Collection
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

Value = TypeVar("Value")
Absent = SkipJsonSchema[None]
"""For a field of a response that is left out when it has no value, and is never null."""

LONGEST_LIST = 4096
"""Of anything but data. It bounds the work of validation; the settings hold the limits that users meet."""


class Fault(ValueError):
    """What is wrong at `path`, below the value that is being validated."""

    def __init__(self, detail: str, *path: int | str) -> None:
        super().__init__(detail)
        self.path = path


def quoted(text: str) -> str:
    """A user's word, cut to a length that suits a message."""
    return repr(text if len(text) <= 40 else text[:40] + "…")


def pointer_to(*steps: int | str) -> str:
    """As RFC 6901 writes it. A user's long name is cut short."""
    return "".join("/" + str(step)[:40].replace("~", "~0").replace("/", "~1") for step in steps)


_SD = ("sd", "sigma", "std", "stdev", "std_dev", "standard_deviation")
_CONVERSIONS = (
    (("scale",), "rate", "Give rate = 1/scale."),
    ((*_SD, "scale"), "variance", "Give variance = {}²."),
    (("mean",), "log_mean", "Give log_mean, the mean of the logarithm: ln(mean) - log_variance/2."),
    (("variance",), "log_variance", "Give log_variance, the variance of the logarithm: ln(1 + variance/mean²)."),
    ((*_SD, "sdlog", "log_sd"), "log_variance", "Give log_variance: the square of the sd of the logarithm."),
)
"""Names in use elsewhere, the field here, and how the value changes: a mere new name would give a wrong model."""


def not_a_field(name: str, known: Collection[str]) -> str:
    mends = [mend.format(name) for names, field, mend in _CONVERSIONS if name in names and field in known]
    if name == "group_by":
        mends.append("To fit each group of a table, send the table to /fit/batch.")
    mends += [f"Did you mean {near!r}?" for near in get_close_matches(name[:40], known, 1)]
    mends.append(f"The fields here are {', '.join(known)}.")
    return f"{quoted(name)} is not a field here. {mends[0]}"


@cache
def _field_names(schema: type[BaseModel]) -> dict[str, None]:
    return dict.fromkeys(schema.model_fields)


class Schema(BaseModel):
    """Part of a request: nothing is coerced, and nothing is ignored."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_field(cls, given: Any) -> Any:
        known = _field_names(cls)
        for name in given if isinstance(given, dict) else ():
            if name not in known:
                raise Fault(not_a_field(name, known), name)
        return given


class Reply(BaseModel):
    """Part of a response. Unknown fields pass, so that a client can read a newer server."""

    model_config = ConfigDict(defer_build=True, protected_namespaces=())


def _as_whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


# JSON has one kind of number, so 1e6 and 2.0 are whole. The bounds come first so that they reach the spec.
WHOLE = BeforeValidator(_as_whole)
Natural = Annotated[int, Field(ge=0, lt=2**53), WHOLE]
Count = Annotated[int, Field(ge=1, lt=2**53), WHOLE]
Items = Annotated[list[Value], Field(max_length=LONGEST_LIST)]
