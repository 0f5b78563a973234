"""Models, and the entries that ask for one: a class of each kind for every family in the registry."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, create_model, model_validator

from mixserve.core.components.family import Domain, Family, Parameter, RowFamily
from mixserve.core.data.design import CATEGORICAL, INDEPENDENT
from mixserve.core.families import FAMILIES, ON_ROWS
from mixserve.core.families.tables.links import LINKS, TRIALS
from mixserve.schemas.base import LONGEST_LIST, Count, Fault, Items, Natural, Schema
from mixserve.schemas.table_components import COEFFICIENTS_FIELD, CategoricalColumn

_MOST_COMPARED = 64
"""Families in one ranking: each of them, with several choices of what is given."""
# The core checks the ranges, for every caller. Here they only describe.
_TYPES: dict[Domain, tuple[Any, dict[str, Any]]] = {
    Domain.REAL: (float, {}),
    Domain.POSITIVE: (float, {"exclusiveMinimum": 0}),
    Domain.NON_NEGATIVE: (float, {"minimum": 0}),
    Domain.PROBABILITY: (float, {"minimum": 0, "maximum": 1}),
    Domain.COUNT: (Count, {}),
    Domain.VECTOR: (Annotated[Items[float], Field(fail_fast=True)], {}),
    Domain.POSITIVE_VECTOR: (Annotated[Items[float], Field(fail_fast=True)], {}),
    Domain.MATRIX: (Annotated[Items[Annotated[Items[float], Field(fail_fast=True)]], Field(fail_fast=True)], {}),
}


class Component(Schema):
    """One component of a model. The subclass of its family adds the parameters."""

    family: str
    weight: float | None = Field(None, description="Its share of the mixture. A lone component needs none.")
    added: bool | None = Field(
        None, exclude_if=lambda own: own is None, description="True if a fit added it, to take outliers or a heap."
    )

    @model_validator(mode="after")
    def _require_location(self) -> Self:
        location = LINKS[self.family].location if self.family in LINKS else None
        if location and getattr(self, location) is None and self.coefficients is None:
            raise Fault("This field is required, unless there are coefficients. Add it.", location)
        return self

    if TYPE_CHECKING:

        def __getattr__(self, parameter: str) -> Any: ...


class Entry(Schema):
    """Components of one family to fit. The subclass of the family adds the parameters, which are a start."""

    family: str
    count: Natural | None = Field(None, description="How many components of this family. The default is 1.")
    min_count: Natural | None = Field(None, description="With `max_count`, in place of `count`: choose the count.")
    max_count: Natural | None = Field(None, description="The largest count to try.")
    weight: float | None = Field(None, description="The weight to start from.")
    added: bool | None = Field(None, description="If true, the entry is ignored: such components are found anew.")


def _field(parameter: Parameter, required: bool) -> tuple[Any, Any]:
    kind, bounds = _TYPES[parameter.domain]
    described = Field(description=parameter.description, examples=[parameter.example], json_schema_extra=bounds or None)
    return (Annotated[kind, described], ...) if required else (Annotated[kind | None, described], None)


def _optional_fields(family: Family, kind: Any) -> dict[str, Any]:
    """Those that a component has only if they were asked for."""
    described = {name: given.parameters[-1].description for name, (given, _) in family.optional.items()}
    return {
        name: (kind | None, Field(None, description=text, exclude_if=lambda value: value is None))
        for name, text in described.items()
    }


def _subclass(base: type[Schema], family: Family, fields: dict[str, Any]) -> Any:
    name = family.name.title().replace("_", "") + base.__name__
    fields = {"family": (Literal[family.name], ...), **fields}
    return create_model(name, __base__=base, __module__=__name__, __doc__=family.description, **fields)


def _linked_fields(family: Family) -> dict[str, Any]:
    """A regression has coefficients in place of its location, and may take its trials from a column."""
    if not (link := LINKS.get(family.name)) or not link.location:
        return {}
    optional = {p.name: _field(p, required=False) for p in family.parameters if p.name in (link.location, TRIALS)}
    return optional | {"coefficients": COEFFICIENTS_FIELD}


def _component_class(family: Family) -> Any:
    fields = {p.name: _field(p, required=p.rank > 0 or not isinstance(p.default, float)) for p in family.parameters}
    return _subclass(Component, family, fields | _optional_fields(family, float) | _linked_fields(family))


def _entry_class(family: Family) -> Any:
    fields = {p.name: _field(p, required=p.given and p.default is None) for p in family.parameters}
    fields |= _optional_fields(family, float | Literal["estimate"])
    fields |= _linked_fields(family)
    name: Any = Literal[("weight", *fields)]
    fields["fixed"] = (Items[name] | None, Field(None, description="What to hold at the value given here."))
    if names := [parameter.name for parameter in family.estimated]:
        shared: Any = Literal[tuple(names)]
        description = "What the entry's components have in common."
        fields["shared"] = (Items[shared] | None, Field(None, description=description))
    return _subclass(Entry, family, fields)


COMPONENT_CLASSES: dict[str, type[Component]] = {name: _component_class(family) for name, family in FAMILIES.items()}
ENTRY_CLASSES: dict[str, type[Entry]] = {name: _entry_class(family) for name, family in FAMILIES.items()}
globals().update({cls.__name__: cls for cls in (*COMPONENT_CLASSES.values(), *ENTRY_CLASSES.values())})  # for pickle
_OF_COLUMNS = [cls for name, cls in COMPONENT_CLASSES.items() if not isinstance(FAMILIES[name], RowFamily)]
if TYPE_CHECKING:
    AnyColumn = Component
else:
    AnyColumn = Annotated[reduce(or_, _OF_COLUMNS, CategoricalColumn), Field(discriminator="family")]
_Columns = Annotated[dict[str, AnyColumn], Field(min_length=1, max_length=LONGEST_LIST)]


class IndependentComponent(Component):
    """A latent class. Within it the columns of a table are independent, and each has a family of its own."""

    family: Literal["independent"]
    columns: _Columns = Field(description="Each column's distribution, by its name.")


class IndependentEntry(Entry):
    """Latent classes to fit. `column_families` names their columns."""

    family: Literal["independent"]
    columns: _Columns | None = Field(None, description="Distributions to start from, by column.")
    fixed: Items[Literal["weight"]] | None = Field(None, description="What to hold at the value given here.")


COMPONENT_CLASSES[INDEPENDENT], ENTRY_CLASSES[INDEPENDENT] = IndependentComponent, IndependentEntry


def _on_rows(given: Any) -> Any:
    """A family of one dimension with the parameters of rows means the family that stands for it there."""
    if isinstance(given, dict) and isinstance(name := given.get("family"), str) and name in ON_ROWS:
        of_rows = [parameter.name for parameter in ON_ROWS[name].parameters if parameter.rank]
        named = [*given, *(given["shared"] if isinstance(given.get("shared"), list) else ())]
        is_foreign = any(own in named and own not in COMPONENT_CLASSES[name].model_fields for own in of_rows)
        if is_foreign or any(isinstance(given.get(own), list) for own in of_rows):
            return {**given, "family": ON_ROWS[name].name}
    return given


def _refuse_bare_name(given: Any) -> Any:
    if isinstance(given, str):
        raise Fault(f'Expected an object, such as {{"family": "{given if given in FAMILIES else "normal"}"}}.')
    if isinstance(given, dict) and given.get("family") == CATEGORICAL:
        raise Fault("A categorical is the family of a column. Send a table, and name it in column_families.", "family")
    return given


def _by_family(classes: dict[str, Any]) -> Any:
    checks = BeforeValidator(_on_rows), BeforeValidator(_refuse_bare_name)
    return Annotated[reduce(or_, classes.values()), Field(discriminator="family"), *checks]


if TYPE_CHECKING:
    AnyComponent = Component
    AnyEntry = Entry
else:
    AnyComponent = _by_family(COMPONENT_CLASSES)
    AnyEntry = _by_family(ENTRY_CLASSES)

Entries = Annotated[Items[AnyEntry], Field(min_length=1)]
if TYPE_CHECKING:
    FamilyName = str
else:
    FamilyName = Literal[tuple(FAMILIES)]
NameOrEntry = Annotated[
    Annotated[FamilyName, Tag("<name>")] | Annotated[AnyEntry, Tag("<entry>")],
    Discriminator(lambda given: "<name>" if isinstance(given, str) else "<entry>"),
]
FamilyList = Annotated[list[NameOrEntry], Field(min_length=1, max_length=_MOST_COMPARED)]
CountOrEntries = Annotated[
    Annotated[Count, Tag("<count>")] | Annotated[Entries, Tag("<entries>")],
    Discriminator(
        lambda given: "<entries>" if isinstance(given, list) else "<count>" if type(given) in (int, float) else None,
        custom_error_type="components",
        custom_error_message='Expected a number of normals, or a list such as [{"family": "normal", "count": 2}]',
    ),
]


class Model(Schema):
    """A mixture. A fit returns one, and every other route takes it unchanged, or the whole result in its place."""

    components: Items[AnyComponent] = Field(min_length=1)
    columns: Items[str] | None = Field(
        None,
        min_length=1,
        exclude_if=lambda names: names is None,
        description="The name of each dimension, if the model was fitted to several columns of a table.",
    )
    levels: dict[str, Annotated[Items[str], Field(min_length=2)]] | None = Field(
        None, exclude_if=lambda own: own is None, description="Of each text covariate, with its baseline first."
    )
    exposure: str | None = Field(None, exclude_if=lambda own: own is None, description="The column that holds it.")
    trials: str | None = Field(None, exclude_if=lambda own: own is None, description="The column that holds them.")

    @model_validator(mode="before")
    @classmethod
    def _take_from_fit(cls, given: Any) -> Any:
        return model_in(given)


def model_in(given: Any) -> Any:
    """The model of a fit result, and anything else as it is. A result may name columns that its model does not."""
    if not (isinstance(given, dict) and "model" in given and "components" not in given):
        return given
    model, names = given["model"], given.get("columns")
    # The ends of intervals are two columns, but one dimension.
    if isinstance(model, dict) and isinstance(names, list) and len(set(map(str, names))) == given.get("dimensions"):
        return {"columns": names, **model}
    return model
