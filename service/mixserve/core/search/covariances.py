"""Which covariance models a request allows, and how they contain one another."""

from collections.abc import Sequence
from functools import cache
from typing import Literal, get_args

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Floats
from mixserve.core.compile.linear import triangle_size
from mixserve.core.data.summary import Summary
from mixserve.core.errors import InputError
from mixserve.core.model.entry import Entry
from mixserve.core.model.spec import Facts, Shrinkage
from mixserve.core.options import CovarianceType, FitOptions, code_of, name_of

CODES: list[CovarianceType] = [code for code in get_args(CovarianceType) if code.isupper()]
UNCORRELATED = [code for code in CODES if code[2] == "I"]
_FREEDOM = "IEV"


@cache
def contains(larger: str, smaller: str) -> bool:
    return all(_FREEDOM.index(a) >= _FREEDOM.index(b) for a, b in zip(code_of(larger), code_of(smaller), strict=True))


def has_rows_for_full(entries: Sequence[Entry], summary: Summary) -> bool:
    """At the largest count."""
    d = summary.dimensions
    parameters = sum(entry.counts[-1] for entry in entries) * (1 + d + triangle_size(d, True)) - 1
    return summary.n >= policy.ROWS_PER_PARAMETER * parameters


def is_open(entries: Sequence[Entry], options: FitOptions, summary: Summary) -> bool:
    """Whether the request leaves the type to the default, and that may be other than "full"."""
    if options.covariance_type or options.search == "local" or summary.dimensions == 1:
        return False
    constrained = [entry for entry in entries if entry.family.covariance]
    return bool(constrained) and not any(own.family.covariance in own.values for own in constrained)


def covariance_type_for(
    entries: Sequence[Entry], options: FitOptions, summary: Summary
) -> CovarianceType | Literal["auto"]:
    asked, constrained = options.covariance_type, [entry for entry in entries if entry.family.covariance]
    if asked and asked != "auto" and code_of(asked)[0] == "E" and not constrained:
        detail = f'"{asked}" gives normal components one variance, and there are none. Leave it out.'
        raise InputError(detail, "/covariance_type")
    if asked:
        return name_of(asked)  # type: ignore[no-any-return]
    if not is_open(entries, options, summary):
        return "full"
    return "auto" if any(entry.is_choice for entry in entries) or not has_rows_for_full(entries, summary) else "full"


def shrinkage_for(facts: Facts, covariance: Floats, is_dense: bool) -> Shrinkage:
    d = len(facts.covariance)
    target = covariance + (0 if facts.blur is None else np.diag(facts.blur))
    target = (1 - policy.TARGET_RIDGE) * target + policy.TARGET_RIDGE * np.diag(target.diagonal())
    rows = policy.PRIOR_ROWS + policy.PRIOR_ROWS_PER_COLUMN * d * is_dense
    return Shrinkage(
        rows, policy.ENOUGH_ROWS * (d + 1), policy.FEW_ROWS_COST * (d + 1) * (1 + is_dense), target, is_dense
    )


def choices(
    entries: Sequence[Entry], counts: Sequence[int], body: Summary, allowed: Sequence[CovarianceType]
) -> list[CovarianceType]:
    """Those that differ from one another with these counts."""
    if any(entry.family.covariance in entry.fixed for entry in entries):
        return ["full"]
    families = [
        entry.family
        for entry, count in zip(entries, counts, strict=True)
        for _ in range(count)
        if entry.family.covariance
    ]
    can_share = len(set(families)) < len(families)
    if body.dimensions == 1 or not families:
        return ["full", "tied"] if can_share else ["full"]
    return [name_of(code) for code in allowed if can_share or "E" not in code]
