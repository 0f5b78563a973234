"""A flag for each option of a request."""

import argparse
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from pydantic import BaseModel

from mixserve.option_kinds import Option, options_of
from mixserve.schemas.data import ColumnRoles
from mixserve.shorthand import json_or_text

_SPELLINGS = {
    "columns": ("-c", "--column"),
    "sample_weights": ("-w", "--sample-weights"),
    "probabilities": ("-p", "--probabilities"),
    "axis_labels": ("--axis-label",),
}
_WINDOW_END = "only values {} this number, or column, were recorded"
_HELP = {"truncation_lower": _WINDOW_END.format("above"), "truncation_upper": _WINDOW_END.format("up to")}
"""Where a flag does more than its option."""


def spellings(name: str) -> tuple[str, ...]:
    return _SPELLINGS.get(name, ("--" + name.replace("_", "-"),))


def number(text: str) -> float:
    try:
        return int(text)
    except ValueError:
        return float(text)


def _split(read: Callable[[str], Any], text: str) -> list[Any]:
    try:
        return [read(word) for word in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers parted by commas, not {text!r}") from None


def _settings(option: Option) -> dict[str, Any]:
    """For argparse. The request's schema checks the values, as it does for every other caller."""
    if option.kind == "flag":
        return {"action": argparse.BooleanOptionalAction}
    readers: dict[str, Callable[[str], Any]] = {"number": number, "other": json_or_text}
    read = readers.get(option.kind, str)
    metavar = {"number": "X", "choice": "NAME", "text": "TEXT", "other": "JSON"}[option.kind]
    if not option.is_list:
        return {"type": read, "metavar": metavar}
    if option.kind == "text":  # which may hold commas
        return {"action": "append", "metavar": metavar}
    return {"action": "extend", "type": partial(_split, read), "metavar": f"{metavar},..."}


def _help(option: Option) -> str:
    words = [option.description.replace("`", "")]
    if option.choices and option.kind != "other":
        words.append(f"{'Any' if option.is_list else 'One'} of: {' '.join(map(str, option.choices))}")
    if option.is_list and option.kind == "text":
        words.append("Repeat it for more.")
    if option.default not in (None, []):
        words.append(f"(default: {str(option.default).lower() if option.kind == 'flag' else option.default})")
    return " ".join(words).strip().replace("%", "%%")


def add_flags(parser: argparse.ArgumentParser, schema: type[BaseModel], declared: Collection[str]) -> None:
    """`declared` are the options that the command takes in a form of its own."""
    own, table = parser.add_argument_group("options of the request"), parser.add_argument_group("reading a table")
    for name, option in options_of(schema).items():
        # Beside data, the window is given by --truncation-lower and --truncation-upper.
        if name not in declared and not (name == "truncation" and "data" in schema.model_fields):
            group = table if name in ColumnRoles.model_fields else own
            group.add_argument(*spellings(name), dest=name, help=_HELP.get(name) or _help(option), **_settings(option))
