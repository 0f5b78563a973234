"""What every fit's result promises: /evaluate takes its model, and finds its log-likelihood."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.components.family import Values
from mixserve.core.em.passes import score_all
from mixserve.core.errors import InputError
from mixserve.core.model.entry import Entry
from mixserve.core.search.fit import Fit
from mixserve.core.search.task import FitTask

_LEAST_AXIS = 1e-12
"""The variance along a correlation matrix's narrowest axis. Below it, rounding decides whether the matrix is valid."""
_STABLE = 1e-7
"""The share of a column's variance that those before it must leave, for rounding not to move the likelihood."""
_FAR_FROM_0 = 1e6
"""Standard deviations. Beyond it, an intercept at 0 loses digits that the fit, centred on the data, still had."""


def _broke_down() -> InputError:
    detail = "The fit broke down: these data leave a component with parameters that numbers cannot hold."
    return InputError(f"{detail} Use fewer components, or centre and rescale the data.", "/components")


def _widened(given: list[list[float]]) -> list[list[float]]:
    matrix = np.array(given)
    if not (np.isfinite(matrix).all() and matrix.diagonal().min() > 0):
        raise _broke_down()
    spread = np.sqrt(matrix.diagonal())
    lack = _LEAST_AXIS * len(matrix) - np.linalg.eigvalsh(matrix / spread / spread[:, None])[0]
    return list((matrix + lack * np.diag(matrix.diagonal())).tolist()) if lack > 0 else given


def _survive_rounding(matrices: Floats) -> bool:
    try:
        left = np.linalg.cholesky(matrices).diagonal(axis1=1, axis2=2)
    except np.linalg.LinAlgError:
        return False
    return bool((left * left > _STABLE * matrices.diagonal(axis1=1, axis2=2)).all())


def _are_stable(task: FitTask, fit: Fit, values: Sequence[Values]) -> bool:
    if task.summary.design:
        return bool((np.abs(task.summary.mean) < _FAR_FROM_0 * task.summary.spread).all())
    if fit.spec.dimensions == 1 or not fit.spec.sizes.is_dense:
        return True
    names = [member.family.covariance for member in fit.spec.members]
    matrices = [own[name] for name, own in zip(names, values, strict=True) if name]
    return not matrices or _survive_rounding(np.array(matrices))


def _mended(member: Entry, values: Values) -> dict[str, Any]:
    matrices = [own.name for own in member.family.parameters if own.rank == 2 and own.name not in member.held]
    return {**values, **{name: _widened(values[name]) for name in matrices}}


def as_returned(task: FitTask, fit: Fit, values: Sequence[Values]) -> tuple[Sequence[Values], float]:
    """The values and the log-likelihood to report. They are the fit's own, but for three cases.

    A collapsed covariance does not survive being written as numbers, so it is widened until it does. Rounding moves
    the likelihood of any collapse, and of a line far from 0. And a choice scores all its candidates by the atoms of
    any, while a model on its own knows only those that it has.
    """
    members, scoring = fit.spec.members, task.source.scoring
    atoms = scoring.discrete and tuple(dict.fromkeys(own.support for own in members if own.family.discrete))
    is_plain = fit.is_sound and math.isfinite(fit.log_likelihood) and atoms == scoring.discrete
    if is_plain and _are_stable(task, fit, values):
        return values, fit.log_likelihood
    mended = [_mended(member, own) for member, own in zip(members, values, strict=True)]
    try:
        spec, theta = task.read_back({"components": fit.spec.components(mended)})
    except InputError:
        raise _broke_down() from None
    log_likelihood = score_all(task.source.with_atoms(atoms), spec, theta).log_likelihood
    if not math.isfinite(log_likelihood):
        raise _broke_down()
    if mended != values:
        fit.theta = fit.spec.encode(mended)  # for posteriors and tests
    return mended, log_likelihood
