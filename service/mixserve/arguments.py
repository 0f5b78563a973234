"""From a validated request to the arguments of a call of the core."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

from mixserve import core
from mixserve.core.control import Control
from mixserve.core.data import Data
from mixserve.core.data.design import Design
from mixserve.core.data.levels import with_levels_in_use
from mixserve.core.errors import InputError
from mixserve.core.model.entries import Components
from mixserve.core.options import FitOptions
from mixserve.core.results import Result
from mixserve.core.tables.models import design_of
from mixserve.formats.json_reader import SpoiledItem
from mixserve.limits import (
    FitSize,
    check_fit,
    check_model,
    check_ranking,
    default_components,
    fitted_shape,
    most_components,
)
from mixserve.loading import load
from mixserve.problems import REFUSALS, problem_of
from mixserve.schemas import requests
from mixserve.schemas.base import LONGEST_LIST, Schema
from mixserve.schemas.components import Model
from mixserve.schemas.data import Loaded
from mixserve.settings import Settings

_shared_options = lru_cache(16, typed=True)(FitOptions)
"""Most items of a batch have the same options, so they share one object, which is made and pickled once."""
_OPTION_NAMES = frozenset(option.name for option in fields(FitOptions))


def plain(part: Schema) -> dict[str, Any]:
    """A model or an entry as the core takes it."""
    return part.model_dump(exclude_none=True)


def checked_model(model: Model, settings: Settings, pointer: str = "/model") -> tuple[dict[str, Any], int, int]:
    """The plain model, and its numbers of components and of dimensions."""
    count, dimensions = check_model(given := plain(model), settings, pointer)
    if model.columns and not design_of(given) and not len(model.columns) == len(set(model.columns)) == dimensions:
        detail = (
            f"`columns` must give a different name to each of the model's dimensions, of which it has {dimensions}."
        )
        raise InputError(detail, f"{pointer}/columns")
    return given, count, dimensions


@dataclass(frozen=True, slots=True)
class PreparedFit:
    loaded: Loaded
    arguments: tuple[Data, Any, FitOptions]
    size: FitSize


def prepare_fit(
    request: requests.MixtureRequest, settings: Settings, control: Control, components: Components = None
) -> PreparedFit:
    loaded, options = load(request, control), fit_options(request, settings)
    if (families := getattr(request, "families", None)) is not None:
        if request.components is not None or components is not None:
            raise InputError("Give components for a mixture, or families to compare, but not both.", "/families")
        arguments = loaded.data, core.Contest(families_of(families)), options
        return PreparedFit(loaded, arguments, check_ranking(loaded.data, options, settings))
    components = components or components_of(request.components, settings, loaded.data.design)
    size = check_fit(
        fitted_shape(loaded.data), most_components(components), options, settings, loaded.data.design, loaded.data
    )
    return PreparedFit(loaded, (with_levels_in_use(loaded.data), components, options), size)


def components_of(asked: int | Sequence[Schema] | None, settings: Settings, design: Design | None) -> Components:
    if asked is None:
        return default_components(settings, design)
    return asked if isinstance(asked, int) else [plain(entry) for entry in asked]


def families_of(asked: Any) -> list[Any] | None:
    return [own if isinstance(own, str) else plain(own) for own in asked] if isinstance(asked, list) else None


def _given_fields(part: Schema) -> dict[str, Any]:
    return {name: getattr(part, name) for name in part.model_fields_set}


def fit_options(request: requests.RunOptions, settings: Settings) -> FitOptions:
    values = vars(request)
    given = {name: values[name] for name in request.model_fields_set & _OPTION_NAMES if values[name] is not None}
    given.setdefault("time_limit", min(request.time_limit, settings.max_time_limit))
    if (window := values.get("truncation")) and window.closed is not None:
        given["closed"] = window.closed
    for name in given.keys() & {"probabilities", "at"}:
        if len(given[name]) > LONGEST_LIST:
            raise InputError(f"A fit answers up to {LONGEST_LIST} {name}. For more, use /evaluate.", f"/{name}")
        given[name] = tuple(given[name].tolist())
    return FitOptions(**given) if "include" in given else _shared_options(**given)


def _prepare_item(
    given: Any, defaults: dict[str, Any], common: Components, settings: Settings, control: Control
) -> PreparedFit:
    """`common` are the default components. An item's own components or families replace the defaults of both."""
    if isinstance(given, SpoiledItem):
        raise given.error
    if isinstance(given, dict):
        if given.get("components") is not None or given.get("families") is not None:
            defaults, common = defaults | {"families": None}, None
        given = defaults | given
    item = requests.BatchItem.model_validate(given)
    return prepare_fit(item, settings, control, None if "components" in item.model_fields_set else common)


def read_items(
    request: requests.Batch, settings: Settings, control: Control
) -> tuple[list[Result], dict[int, PreparedFit]]:
    """Each item's outcome so far; and by index, the fits of those that have no problem."""
    defaults = _given_fields(request.defaults) if request.defaults else {}
    outcomes: list[Result] = []
    fits: dict[int, PreparedFit] = {}
    # A start can be large, and so all the items share one copy.
    common = (asked := defaults.pop("components", None)) and components_of(asked, settings, None)
    for index, item in enumerate(request.items):
        control.check()
        given = _given_fields(item) if isinstance(item, Schema) else item
        name = given.get("id") if isinstance(given, dict) else getattr(given, "id", None)
        outcomes.append({"id": name if requests.is_identifier(name) else index})
        try:
            fits[index] = _prepare_item(given, defaults, common, settings, control)
        except REFUSALS as error:
            outcomes[index]["problem"] = problem_of(error, f"/items/{index}")
    return outcomes, fits
