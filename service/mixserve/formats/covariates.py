"""An outcome with its covariates, exposure or trials."""

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.data.design import LOWER, SIZE, UPPER, Column, Regression
from mixserve.core.errors import InputError
from mixserve.formats import censoring
from mixserve.formats.columns import free_columns
from mixserve.formats.errors import TooLarge
from mixserve.formats.likely_roles import identifiers_among
from mixserve.formats.mixed_table import MixedTable
from mixserve.formats.table import Table, fold, quote, quote_all, same_names

_MOST_CELLS = 1 << 27
"""A gigabyte. Coding a category multiplies its column, so the limit on a body's size does not bound this."""


def _covariates(table: MixedTable, known: Regression | None) -> dict[int, Column]:
    names, given = table.names, table.roles.of("covariates")
    if known is None:
        return {index: Column(names.all[index]) for index in names.each(given, "covariates")}
    own = [column.name for column in known.columns]
    if given and not same_names(given, own):
        detail = f"The model's covariates are {quote_all(own) or 'none'}. Leave `covariates` out."
        raise InputError(detail, "/covariates")
    return dict(zip(names.each(own, "covariates", " The model needs it."), known.columns, strict=True))


def _candidates(table: MixedTable, known: Regression | None, taken: set[int]) -> list[int]:
    """The columns that may be the outcome. A model can do without one, and then only predicts."""
    roles, names = table.roles, table.names
    if roles.upper is not None or roles.only_covariates:
        return []
    if len(roles.of("columns")) > 1:
        raise InputError("A regression has one outcome. Name it in `columns`, and others in `covariates`.", "/columns")
    if roles.columns or (known and known.outcome):
        wanted = roles.of("columns") or [own for own in names.all if known and fold(own) == fold(known.outcome)][:1]
        if {*(found := names.each(wanted, "columns"))} & taken:
            raise InputError(f"Column {quote(wanted[0])} is the outcome, and has another role too.", "/columns")
        return found
    return free_columns(table.source, taken, has_values=True)[0]


def _successes(table: MixedTable, index: int) -> Floats:
    category = table.category(index)
    if words := [level for level in category.levels if level.casefold() not in censoring.FLAGS]:
        detail = f"The outcome {quote(table.names.all[index])} has the text {quote(words[0])}."
        raise InputError(f"{detail} Write numbers; or true and false, or yes and no, for a binomial.", "/columns")
    flags = np.array([*(censoring.FLAGS[level.casefold()] for level in category.levels), np.nan])
    return flags[np.nan_to_num(category.codes, nan=-1).astype(np.int64)]


def _ends(table: MixedTable, outcome: int | None) -> tuple[Floats | float, Floats | float]:
    if "upper" in table.others:
        if "lower" not in table.others:
            raise InputError("With covariates, `upper` needs `lower`. Name both columns.", "/lower")
        lower, upper = (table.exact(table.others[end]) for end in ("lower", "upper"))
        for row in np.flatnonzero(lower > upper)[:1]:
            place = table.source.place(int(row)).capitalize()
            raise InputError(f"{place} has its lower end above its upper end. Swap them.", "/lower")
        return lower, upper
    if outcome is None:
        return np.nan, np.nan
    if outcome in table.texts:
        return (successes := _successes(table, outcome)), successes
    return censoring.intervals(table.numbers[outcome], next(iter(table.labels_in("event")), None), table.source.place)


def _choose_outcome(table: MixedTable, candidates: list[int], is_needed: bool) -> int | None:
    if len(candidates) > 1:
        named = identifiers_among([table.numbers[index] for index in candidates], table.roles, True)
        candidates = [index for index in candidates if table.numbers[index] not in named]
    if len(candidates) > 1 or (is_needed and not candidates):
        among = quote_all(table.names.all[index] for index in candidates)
        raise InputError(f"Name the outcome with `columns`{f': one of {among}' if among else ''}.", "/columns")
    return next(iter(candidates), None)


def assemble_regression(table: MixedTable) -> Table:
    roles, names = table.roles, table.names
    known = roles.design if isinstance(roles.design, Regression) else None
    sizes = {role: getattr(roles, role) or getattr(known, role, None) for role in ("exposure", "trials")}
    if all(sizes.values()):
        raise InputError("`exposure` is for counts and `trials` for a binomial. Give one of them.", "/exposure")
    sized = {role: names.find(name, role) for role, name in sizes.items() if name}
    covariates = _covariates(table, known)
    candidates = _candidates(table, known, {*table.taken, *covariates, *sized.values()})
    words = table.words_among(used := [*covariates, *sized.values(), *candidates])
    candidates = candidates if len(candidates) == 1 else [index for index in candidates if index not in words]
    texts = {index for index, own in covariates.items() if own.levels} if known else table.text_among(list(covariates))
    texts |= words & {*candidates}
    if dated := [index for index in covariates if not table.is_readable(index)]:
        detail = f"The covariate {quote(names.all[dated[0]])} has the type {table.source.other_type(dated[0])}."
        raise InputError(f"{detail} Store it as numbers or as text.", "/covariates")
    numbers = [index for index in dict.fromkeys(used) if index in (*covariates, *candidates) and index not in texts]
    table.read(list(dict.fromkeys([*numbers, *sized.values()])), sorted(texts), "covariates")
    outcome = _choose_outcome(table, candidates, not (known or roles.only_covariates or roles.upper))
    categories = {index: table.category(index, own.levels) for index, own in covariates.items() if index in texts}
    for index, category in categories.items():
        if not known:
            table.check_levels(index, category, "covariates")
        covariates[index] = Column(covariates[index].name, category.levels)
    name = known.outcome if known and known.outcome else roles.upper or ("y" if outcome is None else names.all[outcome])
    design = Regression(name, tuple(covariates.values()), **{role: names.all[index] for role, index in sized.items()})
    if len(design.stored) * table.typed.rows > _MOST_CELLS:
        raise TooLarge(f"The covariates come to {len(design.terms):,} terms. Use fewer, or fit them as a data set.")
    cells, at = table.new_cells(len(design.stored)), 0
    for index, column in covariates.items():
        terms = cells[at : (at := at + len(column.terms))]
        terms[:] = column.code(categories[index].codes if index in texts else table.exact(table.numbers[index]))
    cells[LOWER], cells[UPPER] = _ends(table, outcome)
    for index in sized.values():
        cells[SIZE] = table.exact(table.numbers[index])
    return table.finish(design, cells)
