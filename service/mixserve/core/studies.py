"""Studies of the fit itself: how it depends on the start, and how well it recovers a known model."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixserve.core import policy
from mixserve.core.control import Control, Workers
from mixserve.core.data import Data
from mixserve.core.data.partitions import Partitions
from mixserve.core.em import run as machine
from mixserve.core.em.clock import Clock
from mixserve.core.errors import InputError
from mixserve.core.fit import fit_mixture, pose, present, solve
from mixserve.core.inference.report import search_report
from mixserve.core.model.entries import Components, expand, read_model
from mixserve.core.model.entry import Entry
from mixserve.core.model.matching import nearest
from mixserve.core.model.spec import ModelSpec
from mixserve.core.options import DEFAULTS, FitOptions
from mixserve.core.policy import SAME_OPTIMUM
from mixserve.core.results import Notice, Result
from mixserve.core.search.finishing import run_local
from mixserve.core.search.fit import Fit
from mixserve.core.search.regularization import settle
from mixserve.core.search.search import RANDOM, Search
from mixserve.core.search.task import FitTask
from mixserve.core.simulation import draw, fresh_seed, generator
from mixserve.core.tables.models import design_of
from mixserve.core.tables.recovery import TableTruth

Start = Sequence[Mapping[str, Any]]
RANDOM_STARTS = 20


def _started(task: FitTask, best: ModelSpec, start: Start, pointer: str) -> list[Entry]:
    """The start's components, holding what the request holds."""
    entries, unmatched = task.read(start, pointer), [own for own in best.members if not own.is_added]
    members = expand(entries, [entry.counts[0] for entry in entries])
    wanted = sorted(member.family.key for member in unmatched)
    if any(entry.is_choice for entry in entries) or sorted(member.family.key for member in members) != wanted:
        raise InputError(f"A start needs the components of the fitted model: {', '.join(wanted[:30])}.", pointer)
    for k, member in enumerate(members):
        like = unmatched.pop(next(j for j, other in enumerate(unmatched) if other.family is member.family))
        members[k] = replace(
            member,
            values={**member.values, **like.held},
            fixed=member.fixed | like.fixed,
            shared=like.shared,
            pointer=like.pointer if like.shared else member.pointer,
        )
    return members + [own for own in best.members if own.is_added]


def study_sensitivity(
    data: Data | Partitions | ArrayLike,
    components: Components = None,
    options: FitOptions = DEFAULTS,
    starts: Sequence[Start] | None = None,
    random_starts: int | None = None,
    control: Control | None = None,
) -> Result:
    """One run of EM from each start, beside the global search. Without `components`, the first start names them."""
    task = pose(
        data, starts[0] if components is None and starts else components, replace(options, search="global"), control
    )
    best, best_fit = solve(task)
    shape = best_fit.spec
    task.clock = Clock(task.source.control, options.time_limit)
    task.options = replace(options, include=[name for name in options.include if name in ("trace", "standard_errors")])
    specs = [
        task.spec(_started(task, shape, start, f"/starts/{i}"), shape.covariance_type)
        for i, start in enumerate(starts or ())
    ]
    plain = [replace(member, values=member.held) for member in shape.members]
    random_count = random_starts or (0 if starts else RANDOM_STARTS)
    sample = task.search_data

    def run(index: int) -> tuple[Result, Fit] | None:
        is_given = index < len(specs)
        if index and not is_given and task.clock.is_out(-policy.ALARM_SECONDS):
            return None
        spec = specs[index] if is_given else task.spec(plain, shape.covariance_type)
        search = Search(sample, spec, replace(options, seed=options.seed * 1_000_003 + index), task.clock)
        fit = run_local(task, search, None if is_given else [RANDOM])
        if fit.ending == machine.IMPOSSIBLE:
            raise InputError(
                "This start gives some of the data probability 0. Move it nearer to them.", f"/starts/{index}"
            )
        start, (fit, is_regularized) = spec.decode(fit.start), settle(task, search, fit)
        result = present(task, fit, search_report(fit, None, [search], True)) | {"regularized": is_regularized}
        return Result(**result, start={"components": spec.components(start)}, gap=0.0), fit

    runs, fits = zip(*filter(None, task.source.control.workers.map(run, range(len(specs) + random_count))), strict=True)
    # A regularized fit has climbed another objective than the likelihood, so only plain ones can show a miss.
    plain_fits = [fit for fit, own in zip(fits, runs, strict=True) if fit.is_sound and not own["regularized"]]
    top = None if best["regularized"] else max(plain_fits, key=lambda fit: fit.log_likelihood, default=None)
    if top and (not best_fit.is_sound or top.log_likelihood > best_fit.log_likelihood + SAME_OPTIMUM):
        task.options = options
        best = present(task, top, search_report(top, None, (), True) | {"starts": best["search"]["starts"] + len(runs)})
    if untried := len(specs) + random_count - len(runs):
        message = f"time_limit left {untried:,} of the random starts untried. Raise it."
        best["warnings"].append(Notice(code="search_incomplete", message=message))
    for result in runs:
        result["gap"] = best["log_likelihood"] - result["log_likelihood"]
    reached = sum(abs(result["gap"]) < SAME_OPTIMUM for result in runs) / len(runs)
    task.clock.check()
    return Result(best=best, runs=list(runs), reached_best=reached)


def _scalars(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Each number of a parameter, with its name. Of a matrix, the lower triangle."""
    if depth == 0:
        yield name, value
    for i, row in enumerate(value if depth else ()):
        yield from _scalars(f"{name}[{i}]", row if depth == 1 else row[: i + 1], depth - 1)


def _matched(truth: Sequence[Entry], result: Result) -> list[int]:
    order, found = list(range(len(truth))), result["model"]["components"]
    kinds = [entry.likeness for entry in truth]
    spread = np.sqrt(np.mean([own[1].diagonal() for entry in truth if (own := entry.ellipsoid())] or [1.0], axis=0))
    for first in {kinds.index(kind) for kind in kinds}:
        places = [k for k, kind in enumerate(kinds) if kind == kinds[first]]
        columns = nearest(truth[first].family, [truth[k].values for k in places], [found[k] for k in places], spread)
        for k, column in zip(places, columns, strict=True):
            order[k] = places[column]
    return order


class _Truth:
    """A known model: what its fits are told, its estimated values, draws from it, and their match to a fit."""

    def __init__(self, model: Mapping[str, Any], step: float) -> None:
        self._entries, self._step = read_model(model), step
        if any(entry.support.is_infinity for entry in self._entries):
            raise InputError("A study draws exact values, and a share that never has the event has none.", "/model")
        self.asked = [{"family": entry.asked_family, **entry.held} for entry in self._entries]
        self.estimated = [
            {name: value for name, value in entry.as_asked(entry.values).items() if name not in entry.held}
            for entry in self._entries
        ]

    def draw(self, n: int, rng: np.random.Generator) -> Data:
        x = draw(self._entries, n, rng)[0]
        return Data(np.rint(x / self._step) * self._step if self._step else x)

    def matched(self, result: Result) -> Sequence[tuple[Result, Result]]:
        order = _matched(self._entries, result)
        return [(result["model"]["components"][j], result["confidence_intervals"][j]) for j in order]


def _summarize(truth: _Truth | TableTruth, results: Sequence[Result]) -> list[Result]:
    true: dict[tuple[int, str], float] = {}
    estimates, covered = defaultdict(list), defaultdict(list)
    for result in results:
        for k, (found, all_intervals) in enumerate(truth.matched(result)):
            for name, known in truth.estimated[k].items():
                depth, intervals = np.ndim(known), all_intervals[name]
                true |= {(k, label): value for label, value in _scalars(name, known, depth)}
                for label, value in _scalars(name, found[name], depth):
                    estimates[k, label].append(value)
                for label, (low, high) in _scalars(name, intervals, depth) if intervals else ():
                    covered[k, label].append(low <= true[k, label] <= high)
    summaries = []
    for (k, label), value in true.items():
        errors, hits = np.array(estimates[k, label]) - value, covered[k, label]
        bias, rmse = float(errors.mean()), float(np.hypot.reduce(errors, initial=0)) / math.sqrt(len(errors))
        coverage = sum(hits) / len(hits) if hits else None
        summaries.append(
            Result(
                component=k, parameter=label, truth=value, mean=value + bias, bias=bias, rmse=rmse, coverage=coverage
            )
        )
    return summaries


def study_recovery(
    model: Mapping[str, Any],
    n: int,
    replicates: int,
    seed: int | None = None,
    options: FitOptions = DEFAULTS,
    control: Control | None = None,
    covariates: Data | None = None,
) -> Result:
    """Simulate and refit, many times. The fits know the families, but nothing of the true values."""
    control, seed, step = control or Control(), fresh_seed() if seed is None else seed, options.resolution or 0.0
    truth = TableTruth(model, covariates) if covariates or design_of(model) else _Truth(model, step)
    each, clock = replace(options, include=["standard_errors"], resolution=step), Clock(control, options.time_limit)
    serial = control.on(Workers(1)) if replicates > control.workers.threads else control

    def replicate(index: int) -> Result | InputError | None:
        if index and clock.is_out():
            return None
        data = truth.draw(n, generator(seed, index))
        try:
            return fit_mixture(data, truth.asked, each, serial)
        except InputError as error:
            return error

    done = [outcome for outcome in control.workers.map(replicate, range(replicates)) if outcome is not None]
    refusals = [outcome for outcome in done if isinstance(outcome, InputError)]
    if len(refusals) == len(done):
        raise InputError(f"No sample of {n} from this model could be fitted. {refusals[0].detail}", "/n")
    results = [outcome for outcome in done if not isinstance(outcome, InputError) and outcome["converged"]]
    notices = []
    if len(done) < replicates:
        message = f"time_limit allowed {len(done)} of {replicates} replicates. Raise it, or ask for fewer."
        notices.append(Notice(code="time_limit", message=message))
    if len(results) < len(done):
        message = f"{len(done) - len(results)} of {len(done)} replicates did not converge soundly, and are left out."
        notices.append(Notice(code="not_converged", message=message))
    return Result(
        parameters=_summarize(truth, results),
        n=n,
        replicates=len(done),
        converged=len(results),
        seed=seed,
        warnings=notices,
    )
