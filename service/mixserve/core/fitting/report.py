"""A finished fit, as the caller sees it: components in their places, criteria, and warnings."""

import math
from collections.abc import Iterator, Sequence

from mixserve import __version__
from mixserve.core.families.base import Values
from mixserve.core.fitting.em import Fit
from mixserve.core.fitting.search import Search
from mixserve.core.fitting.selection import criteria
from mixserve.core.kernels import run as machine
from mixserve.core.kernels import soundness
from mixserve.core.models.matching import arrange
from mixserve.core.observations.summary import Summary
from mixserve.core.results import FitResult, Notice, OptimumSeen, SearchReport

_MOST_OPTIMA = 20
_AT_LIMIT = 1e5


def put_in_place(fit: Fit) -> list[Values]:
    """Bring the fit's components into the caller's order, and return their values."""
    values = fit.blueprint.decode(fit.theta)
    order = arrange(fit.blueprint, values, fit.from_start)
    if order != sorted(order):
        rows = fit.blueprint.rows(fit.theta)
        rows[:] = rows.take(order, axis=0)
        fit.flaws, fit.masses = [fit.flaws[k] for k in order], [fit.masses[k] for k in order]
    return [values[k] for k in order]


def _place(fit: Fit, k: int, values: Values, resolution: float) -> str:
    if fit.blueprint.dimensions > 1:
        return f"({', '.join(f'{x:.6g}' for x in values['mean'][:6])}{', …' * (fit.blueprint.dimensions > 6)})"
    mean = fit.blueprint.members[k].family.mean(values)
    if fit.flaws[k] == soundness.COLLAPSED and resolution and math.isfinite(mean):
        mean -= math.remainder(mean, resolution)
    return f"{mean:.10g}" if fit.flaws[k] == soundness.COLLAPSED else f"{mean:.6g}"


def name_flaws(fit: Fit, values: Sequence[Values], resolution: float) -> Iterator[tuple[str, str, str]]:
    """For each flawed component: a warning's code, the cause, and the mend."""
    for k, flaw in enumerate(fit.flaws):
        if flaw == soundness.SOUND:
            continue
        d, mass, place = fit.blueprint.dimensions, fit.masses[k], _place(fit, k, values[k], resolution)
        onto = "the value" if d == 1 else f"rows that span fewer than {d} dimensions, around"
        code, cause, more = {
            soundness.COLLAPSED: (
                "collapsed_component",
                f"has collapsed onto {onto} {place}",
                ", or a point_mass for a value that repeats",
            ),
            soundness.TOO_FEW: (
                "small_component",
                f"rests on only {mass:.3g} observations{', of too few distinct rows' * (mass > d + 1.5)}, at {place}",
                ". Sample weights count as frequencies",
            ),
            soundness.CHANCE_CLUMP: (
                "chance_clump",
                f"fits {mass:.3g} observations that happen to lie close, at {place}",
                "",
            ),
            soundness.REDUNDANT: ("redundant_component", f"at {place} is empty, or duplicates another", ""),
        }[flaw]
        yield code, f"Component {k} ({fit.blueprint.members[k].family.name}) {cause}.", f"Use fewer components{more}."


def is_at_limit(fit: Fit, k: int, name: str, values: Values) -> bool:
    member = fit.blueprint.members[k]
    parameter = next(parameter for parameter in member.family.parameters if parameter.name == name)
    # A negative binomial nears its limit only when its size dwarfs its mean.
    return bool(
        parameter.limit and name not in member.fixed and values[name] > max(_AT_LIMIT, 1e3 * values.get("mean", 0))
    )


def _notices(fit: Fit, values: Sequence[Values], resolution: float) -> list[Notice]:
    flaws = name_flaws(fit, values, resolution)
    notices = [Notice(code=code, message=f"{cause} {mend}") for code, cause, mend in flaws]
    for k, member in enumerate(fit.blueprint.members):
        for parameter in member.family.estimated:
            if parameter.limit and is_at_limit(fit, k, parameter.name, values[k]):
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


def search_report(fit: Fit, winner: Search | None, searches: Sequence[Search], complete: bool) -> SearchReport:
    """The optima are the winning model's. Those met on a sample keep their distance from the best there."""
    met = [o for o in winner.optima if o.ending == machine.CONVERGED or o is winner.optima[0]] if winner else []
    optima = [OptimumSeen(log_likelihood=fit.log_likelihood, count=1, sound=fit.is_sound)]
    if met and winner:
        own = next((o for o in met if o.number == fit.trial_number), met[0])
        shift = 0.0 if winner.ground.sample.is_whole else fit.log_likelihood - own.log_likelihood
        optima[0]["count"] = own.times_met
        others = [o for o in met if o is not own and o.is_sound and o.log_likelihood + shift < fit.log_likelihood]
        optima += [
            OptimumSeen(log_likelihood=o.log_likelihood + shift, count=o.times_met, sound=True)
            for o in others[: _MOST_OPTIMA - 1]
        ]
    starts = sum(search.findings.starts for search in searches)
    iterations = sum(search.findings.iterations for search in searches)
    return SearchReport(complete=complete, starts=starts, iterations=iterations, optima=optima)


def whole_if_so(number: float) -> float:
    return int(number) if number == int(number) and number < 2**53 else number


def fit_result(
    fit: Fit, values: Sequence[Values], summary: Summary, resolution: float, search: SearchReport
) -> FitResult:
    scores, notices = criteria(fit.blueprint, summary.n, fit.log_likelihood), _notices(fit, values, resolution)
    if not search["complete"]:
        message = "time_limit cut the search short, so a better optimum may exist. Raise time_limit."
        notices.append(Notice(code="search_incomplete", message=message))
    return FitResult(
        model={"components": fit.blueprint.components(values)},
        converged=fit.status == "converged",
        status=fit.status,
        iterations=fit.iterations,
        log_likelihood=fit.log_likelihood,
        n=whole_if_so(summary.n),
        n_missing=whole_if_so(summary.n_missing),
        dimensions=summary.dimensions,
        n_parameters=fit.blueprint.frame.n_parameters,
        aic=scores["aic"],
        bic=scores["bic"],
        resolution=resolution,
        covariance_type=fit.blueprint.covariance_type,
        search=search,
        warnings=notices,
        version=__version__,
    )
