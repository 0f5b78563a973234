"""A finished fit, as the caller sees it: components in their places, criteria, and warnings."""

import math
from collections.abc import Iterator, Sequence

from mixserve.core import policy
from mixserve.core.components.family import Parameter, Values
from mixserve.core.data.summary import Summary
from mixserve.core.data.support import describe_row
from mixserve.core.em import run as machine
from mixserve.core.model.matching import arrange
from mixserve.core.options import name_of
from mixserve.core.results import Notice, Result, plain_result, whole_if_so
from mixserve.core.search import soundness
from mixserve.core.search.fit import Fit
from mixserve.core.search.search import Search

_MOST_OPTIMA = 20
_AT_LIMIT = 1e5
_AT_STOP, _NEXT_TO_0 = 0.01, 1e-4
"""Relative, and absolute. A run may end a step short of a floor or a ceiling, where nothing is left to gain."""


def put_in_place(fit: Fit) -> list[Values]:
    """Bring the fit's components into the caller's order, and return their values."""
    values = fit.spec.decode(fit.theta)
    order = arrange(fit.spec, values, fit.from_start)
    if order != sorted(order):
        parts = fit.spec.split(fit.theta)
        fit.theta = fit.spec.join([parts[k] for k in order])
        fit.flaws, fit.masses = [fit.flaws[k] for k in order], [fit.masses[k] for k in order]
    return [values[k] for k in order]


def _place(fit: Fit, k: int, values: Values, resolution: float) -> str:
    if isinstance(mean := fit.spec.members[k].family.mean(values), list):
        return describe_row(mean)
    if fit.flaws[k] == soundness.COLLAPSED and resolution and math.isfinite(mean):
        mean -= math.remainder(mean, resolution)
    return f"{mean:.10g}" if fit.flaws[k] == soundness.COLLAPSED else f"{mean:.6g}"


def name_flaws(fit: Fit, values: Sequence[Values], resolution: float) -> Iterator[tuple[str, str, str]]:
    """For each flawed component: a warning's code, the cause, and the mend."""
    for k, flaw in enumerate(fit.flaws):
        if flaw == soundness.SOUND:
            continue
        if flaw == soundness.COLLAPSED and (family := fit.spec.members[k].family).no_maximum:
            yield "no_regular_maximum", f"Component {k} ({family.name}) has no regular maximum.", family.no_maximum
            continue
        own, mass, place = fit.spec.component(k), fit.masses[k], _place(fit, k, values[k], resolution)
        repeats = ", of too few distinct rows" * (mass > own.span + policy.SPAN_MARGIN)
        code, cause, more = {
            soundness.COLLAPSED: (
                "collapsed_component",
                f"has collapsed onto {own.describe_collapse()} {place}",
                "",
            ),
            soundness.TOO_FEW: (
                "small_component",
                f"rests on only {mass:.3g} observations{repeats}, at {place}",
                "",
            ),
            soundness.CHANCE_CLUMP: (
                "chance_clump",
                f"fits {mass:.3g} observations that happen to lie close, at {place}",
                "",
            ),
            soundness.REDUNDANT: ("redundant_component", f"at {place} is empty, or duplicates another", ""),
            soundness.SEPARATED: (
                "separated_component",
                "separates its successes from its failures, so its coefficients grow without bound",
                " or covariates",
            ),
        }[flaw]
        is_alone = len(values) == 1 and flaw == soundness.COLLAPSED
        mend = "Give data that vary more." if is_alone else f"Use fewer components{more}."
        yield code, f"Component {k} ({fit.spec.members[k].family.name}) {cause}.", mend


def is_on_boundary(parameter: Parameter, value: float) -> bool:
    """Whether an estimate has stopped at the floor or the ceiling that stands for the end of its range."""
    if parameter.floor is not None and value <= parameter.floor + max(_AT_STOP * abs(parameter.floor), _NEXT_TO_0):
        return True
    return bool(parameter.stops_at_ceiling and parameter.ceiling and value >= (1 - _AT_STOP) * parameter.ceiling(0))


def is_at_limit(fit: Fit, k: int, name: str, values: Values) -> bool:
    member = fit.spec.members[k]
    parameter = next(parameter for parameter in member.family.parameters if parameter.name == name)
    if name not in member.fixed and is_on_boundary(parameter, values[name]):
        return True
    # A negative binomial nears its limit only when its size dwarfs its mean.
    return bool(
        parameter.limit and name not in member.fixed and values[name] > max(_AT_LIMIT, 1e3 * values.get("mean", 0))
    )


def _notices(fit: Fit, values: Sequence[Values], resolution: float) -> list[Notice]:
    flaws = name_flaws(fit, values, resolution)
    notices = [Notice(code=code, message=f"{cause} {mend}") for code, cause, mend in flaws]
    for k, member in enumerate(fit.spec.members):
        for parameter in member.family.estimated:
            if parameter.name not in member.fixed and is_on_boundary(parameter, value := values[k][parameter.name]):
                message = (
                    f"Component {k} ({member.family.name}): the maximum is on the boundary. The likelihood still rises "
                    f"as {parameter.name} passes {value:.3g}, where it was stopped. Another family may fit better."
                )
                notices.append(Notice(code="parameter_at_limit", message=message))
            elif parameter.limit and is_at_limit(fit, k, parameter.name, values[k]):
                message = (
                    f"Component {k} ({member.family.name}): the likelihood rises as {parameter.name} grows without "
                    f"bound, so a large value is returned. A {parameter.limit} fits as well."
                )
                notices.append(Notice(code="parameter_at_limit", message=message))
    if fit.status in ("max_iterations", "time_limit"):
        message = (
            f"The run stopped before it converged. Raise {fit.status}, or give this model as the start of another fit."
        )
        notices.append(Notice(code="not_converged", message=message))
    return notices


def search_report(
    fit: Fit, winner: Search | None, searches: Sequence[Search], complete: bool, objective: float | None = None
) -> Result:
    """The optima are the winning model's. They keep their distance from the best, which on a sample or with a blur is
    not at its log-likelihood."""
    met = [o for o in winner.optima if o.ending == machine.CONVERGED or o is winner.optima[0]] if winner else []
    optima = [Result(log_likelihood=fit.log_likelihood, count=1, sound=fit.is_sound)]
    if met and winner:
        own = next((o for o in met if o.number == fit.number), met[0])
        shift = (
            0.0
            if winner.data.sample.is_whole and objective in (None, fit.log_likelihood)
            else fit.log_likelihood - own.log_likelihood
        )
        optima[0]["count"] = own.times_met
        others = [o for o in met if o is not own and o.is_sound and o.log_likelihood + shift < fit.log_likelihood]
        optima += [
            Result(log_likelihood=o.log_likelihood + shift, count=o.times_met, sound=True)
            for o in others[: _MOST_OPTIMA - 1]
        ]
    starts = sum(search.record.starts for search in searches)
    iterations = sum(search.record.iterations for search in searches)
    return Result(complete=complete, starts=starts, iterations=iterations, optima=optima)


def fit_result(
    fit: Fit, values: Sequence[Values], log_likelihood: float, summary: Summary, resolution: float, search: Result
) -> Result:
    notices, status = _notices(fit, values, resolution), fit.status
    if not search["complete"]:
        message = "time_limit cut the search short, so a better optimum may exist. Raise time_limit."
        notices.append(Notice(code="search_incomplete", message=message))
    return plain_result(fit.spec.components(values), log_likelihood, summary.n, fit.spec.structure.n_parameters) | {
        "converged": status == "converged",
        "status": status,
        "iterations": fit.iterations,
        "n_missing": whole_if_so(summary.n_missing),
        "dimensions": summary.dimensions,
        "resolution": resolution,
        "covariance_type": name_of(fit.spec.covariance_type),
        "standardize": fit.spec.facts.standardize,
        "search": search,
        "warnings": notices,
    }
