"""Runs a test's replicates until it has enough, or its time is up."""

import contextlib
import math
import time
from collections.abc import Callable

import numpy as np

from mixserve.core.control import Control, Workers
from mixserve.core.errors import InputError
from mixserve.core.results import Notice, Result
from mixserve.core.simulation import generator

REPLICATES = 199
_FEWEST = 19
"""With fewer, no p-value could reach 0.05."""
_TIE = 1e-9


class Deadline(Control):
    """Work under it raises TimeoutError at its next look at the cancellation, once the seconds have passed."""

    def __init__(self, control: Control, seconds: float) -> None:
        vars(self).update(vars(control))
        self._end = time.monotonic() + seconds

    def check(self) -> None:
        super().check()
        if time.monotonic() > self._end:
            raise TimeoutError


def bootstrap(
    observe: Callable[[], float],
    replicate: Callable[[np.random.Generator, Control], float],
    control: Control,
    seed: int,
    most: int = REPLICATES,
    enough_beyond: float = math.inf,
) -> Result:
    """The `statistic`, its `p_value`, and the `replicates` behind it. What time did not allow is None.

    It stops once `enough_beyond` replicates have reached the statistic. That is Besag and Clifford's sequential test,
    whose p-value is as valid.
    """
    statistic, found, serial = math.nan, dict[int, float](), control.on(Workers(1))
    reached: list[int] = []

    def attempt(index: int) -> None:
        control.check()
        if sum(earlier < index for earlier in reached) >= enough_beyond:
            return
        try:
            found[index] = replicate(generator(seed, index), serial)
        except (InputError, np.linalg.LinAlgError):  # a draw beyond the floats' range, or a refit that collapsed
            found[index] = math.nan
        if found[index] >= statistic - _TIE:
            reached.append(index)

    with contextlib.suppress(TimeoutError, np.linalg.LinAlgError):
        statistic = observe()
        control.workers.map(attempt, range(most * (statistic == statistic)))
    done = beyond = 0
    for value in (found[index] for index in sorted(found) if found[index] == found[index]):
        if beyond < enough_beyond:
            done, beyond = done + 1, beyond + (value >= statistic - _TIE)
    p_value = beyond / done if beyond >= enough_beyond else (1 + beyond) / (1 + done)
    is_known = math.isfinite(statistic)
    return Result(
        statistic=statistic if is_known else None, p_value=p_value if done >= _FEWEST else None, replicates=done
    )


def shortfall(name: str, test: Result) -> list[Notice]:
    if test["p_value"] is not None:
        return []
    message = (
        f"{name} has no p_value: it needs {_FEWEST} replicates, and got {test['replicates']}. Either time_limit ran "
        "out, or draws from this model cannot be fitted."
    )
    return [Notice(code="too_few_replicates", message=message)]
