"""Reads a table as its roles ask: as plain numbers, as columns of mixed kinds, or as an outcome with covariates."""

from dataclasses import replace

from mixserve.core.control import Control
from mixserve.core.data.design import Classes
from mixserve.core.errors import InputError
from mixserve.formats.class_columns import assemble_classes
from mixserve.formats.columns import check_roles
from mixserve.formats.covariates import assemble_regression
from mixserve.formats.mixed_table import MixedTable
from mixserve.formats.number_columns import assemble_numbers
from mixserve.formats.table import Roles, Table
from mixserve.formats.typed_table import Source


def assemble(source: Source, roles: Roles, control: Control | None = None) -> Table:
    is_classes = roles.column_families is not None or isinstance(roles.design, Classes)
    is_regression = bool(roles.covariates or roles.exposure or roles.trials or (roles.design and not is_classes))
    may_have_text = roles.takes_text and len(roles.of("columns")) > 1
    if not (is_classes or is_regression or may_have_text):
        return assemble_numbers(source, roles, control)
    check_roles(roles)
    if is_classes and is_regression:
        detail = "Columns of mixed kinds cannot have covariates, exposure or trials. Ask for one or the other."
        raise InputError(detail, "/column_families")
    table = MixedTable(source, roles, control or Control())
    if is_regression:
        return assemble_regression(table)
    if not is_classes:
        named = table.names.each(roles.of("columns"), "columns")
        if not table.has_words(named):
            return assemble_numbers(table.source, roles, control)
        table.roles = replace(roles, column_families="auto")
    return assemble_classes(table)
