"""The distinct optima that a search has met, best first.

A *record* is one trial's outcome: the figures named below, then its start, then the theta where it ended.
"""

from mixserve.core.jit.declare import Doubles, Struct, kernel, struct
from mixserve.core.jit.elementary import INF
from mixserve.core.jit.vector import absolute, maximum
from mixserve.core.kernels.linear import copy
from mixserve.core.kernels.run import COLLAPSED, IMPOSSIBLE, OUTRUN, RETURNED

LOG_LIKELIHOOD, LABEL_FIT, ENDING, IS_SOUND, MERIT, FROM_START, TIMES_MET, NUMBER = range(8)
"""TIMES_MET is 0 until the trial has ended. NUMBER tells the trials of a search apart."""
REMAINDER, ITERATIONS, CHILDREN = range(8, 11)
"""The log-likelihood without the flawed components; the passes taken; and the moves tried from here."""
FIGURES = 16

MOST_KEPT = 64
RECENT_TRIALS = 128
SAME_OPTIMUM = 0.01
SPIKE = 120.0
"""About the most that collapsing onto one observation can add to a log-likelihood."""
OUTDONE = 2.0
"""By how much a smaller model must beat an optimum to rule it out."""


@struct
class Findings(Struct):
    records: Doubles
    """Room for one more than are kept."""
    width: int
    """Of a record."""
    kept: int
    heights: Doubles
    """The log-likelihoods that recent trials reached, as a ring."""
    reached: int
    """How many heights were ever noted."""
    floor: float
    """Fewer components do this well, so an optimum below it is a trap of EM and no answer."""
    noise: float
    """As the sample has it."""
    slack: float
    """How far below the best on the sample an optimum may lie, and yet be the best on all the data."""
    starts: int
    fresh_starts: int
    improved_at: int
    iterations: int


@kernel
def merit(log_likelihood: float, is_sound: int, has_only_spares: int) -> float:
    """Of two unsound optima, one with a component to spare says more than one with a stray spike."""
    return log_likelihood + (SPIKE if has_only_spares and not is_sound else 0.0)


@kernel
def record_at(findings: Findings, place: int) -> Doubles:
    return findings.records + place * findings.width


@kernel
def best_sound(findings: Findings) -> float:
    """The log-likelihood to beat."""
    height: float = findings.records[LOG_LIKELIHOOD] if findings.kept and findings.records[IS_SOUND] else -INF
    return height


@kernel
def _outranks(one: Doubles, other: Doubles) -> int:
    return bool(one[MERIT] > other[MERIT] if one[IS_SOUND] == other[IS_SOUND] else one[IS_SOUND] > 0)


@kernel
def _promote(findings: Findings, place: int) -> None:
    while place > 0 and _outranks(record_at(findings, place), record_at(findings, place - 1)):
        lower, upper = record_at(findings, place), record_at(findings, place - 1)
        for at in range(findings.width):
            lower[at], upper[at] = upper[at], lower[at]
        place -= 1


@kernel
def _hold_to_floor(findings: Findings, record: Doubles) -> None:
    if record[LOG_LIKELIHOOD] < findings.floor:
        record[IS_SOUND], record[REMAINDER], record[MERIT] = 0.0, -INF, record[LOG_LIKELIHOOD]


@kernel
def admit(findings: Findings, found: Doubles) -> None:
    ending, height, scale = found[ENDING], found[LOG_LIKELIHOOD], maximum(findings.noise, 1.0)
    if ending == IMPOSSIBLE:
        return
    findings.heights[findings.reached % RECENT_TRIALS] = -INF if ending == COLLAPSED else height
    findings.reached += 1
    gave_up = ending == OUTRUN
    if (gave_up or ending == COLLAPSED) and findings.kept and not _outranks(found, findings.records):
        return
    if not found[IS_SOUND]:
        findings.floor = maximum(found[REMAINDER] - OUTDONE * scale - findings.slack, findings.floor)
    _hold_to_floor(findings, found)
    for place in range(findings.kept):
        _hold_to_floor(findings, record_at(findings, place))
        _promote(findings, place)
    for place in range(findings.kept):
        known = record_at(findings, place)
        if known[IS_SOUND] == found[IS_SOUND] and absolute(known[LOG_LIKELIHOOD] - height) < SAME_OPTIMUM * scale:
            known[TIMES_MET] += 1
            return
    if ending == RETURNED:
        return
    if not findings.kept or (found[IS_SOUND] and height > best_sound(findings) + 0.1 + findings.noise):
        findings.improved_at = findings.starts
    copy(found, record_at(findings, findings.kept), findings.width)
    _promote(findings, findings.kept)
    findings.kept += findings.kept < MOST_KEPT
