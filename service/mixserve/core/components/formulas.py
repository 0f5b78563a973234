"""The formulas of a family in one dimension, and the checks that they must pass."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from mixserve.core.compile.declare import Real
from mixserve.core.compile.linear import triangle_size
from mixserve.core.components.family import Family

Formula = Callable[..., tuple[Real, ...]]

_DRAWS, _STEP, _SLOPE_ERROR = 4000, 1e-5, 1e-5
_SAMPLING_ERROR = 0.35
"""How far two estimates of one information may differ on that many draws."""


@dataclass(frozen=True)
class Formulas:
    """Each takes the parameters' coordinates, in order, unless it says otherwise.

    The log density must have two continuous derivatives in the estimated coordinates. Otherwise its curvature is not
    its information, and standard errors would be wrong. If its support moves with them, `ends` must say how.
    """

    constants: Formula
    """Whatever `density` and `tails` would otherwise work out for every value."""
    density: Formula
    """(x, *constants) → the log density, then its derivative by each estimated coordinate. x is in the support."""
    tails: Formula
    """(x, *constants) → log P(X ≤ x), log P(X > x). x is in the support, below its upper end."""
    extent: Formula
    """A typical value, and a typical distance from it."""
    information: Formula
    """The Fisher information's lower triangle, by rows. It only guides steps, so it may be rough."""
    start: Formula
    """(centre, spread, *coordinates) → a component of about that extent. The coordinates to choose come as NaN."""
    drift: Callable[..., tuple[Real | None, ...]] | None = None
    """(x, *constants) → for each estimated coordinate, the fall of the cdf per unit of it, over the density.

    For a location or a scale that is how fast x itself moves. Where it is None, intervals take differences.
    """
    maximize: Formula | None = None
    """(*coordinates, *mean scores) → the M-step, where it has a closed form. A fixed coordinate's score is 0."""
    has_cheap_scores: bool = False
    """Whether working them out again is faster than keeping them, as it is without a logarithm or an exponential."""
    ends: Formula | None = None
    """For an `IrregularFamily`: (*constants) → the ends that move, each infinite if there is none; then 1 if a maximum
    at this shape is regular, as where the density vanishes at those ends, and 0 if not."""
    cliff: Formula | None = None
    """For an `IrregularFamily`: (*constants) → a place where the density may all but jump, and over what width."""
    adapt: Formula | None = None
    """For an `IrregularFamily`, before `start`: (lowest, highest, side, centre, spread, *coordinates) → those of the
    coordinates that make a start hold that range, and NaN for the others. `side` is 1 and -1 in turn."""


def _refuse(family: Family, complaint: str) -> NoReturn:
    raise TypeError(f"The family {family.name} is refused: {complaint}.")


def _example(family: Family) -> Any:
    return np.array([parameter.coordinate(parameter.example) for parameter in family.parameters], float)


@np.errstate(all="ignore")
def count_constants(family: Family, formulas: Formulas) -> int:
    """Refuses a formula that takes or gives the wrong number of values."""

    def attempt(name: str, arguments: list[Any], results: int | None) -> Any:
        try:
            inspect.signature(function := getattr(formulas, name)).bind(*arguments)
        except TypeError:
            _refuse(family, f"{name} must take {len(arguments)} arguments")
        found = () if name == "tails" else function(*arguments)  # they are slow, and `check_formulas` runs them
        if results is not None and len(found) != results:
            _refuse(family, f"{name} must give {results} values, not {len(found)}")
        return found

    coordinates, estimated = [*_example(family)], len(family.estimated)
    constants = attempt("constants", coordinates, None)
    centre, spread = map(np.float64, attempt("extent", coordinates, 2))
    attempt("density", [centre, *constants], 1 + estimated)
    attempt("tails", [centre, *constants], None)
    attempt("information", coordinates, triangle_size(estimated, True))
    attempt("start", [centre, spread, *coordinates], estimated)
    if formulas.drift:
        attempt("drift", [centre, *constants], estimated)
    if formulas.maximize:
        attempt("maximize", [*coordinates, *np.zeros(estimated)], estimated)
    if formulas.ends:
        attempt("ends", [*constants], 3)
    if formulas.cliff:
        attempt("cliff", [*constants], 2)
    if formulas.adapt:
        attempt("adapt", [centre - spread, centre + spread, 1.0, centre, spread, *coordinates], estimated)
    if formulas.ends and not (formulas.adapt and family.no_maximum):
        _refuse(family, "with moving ends it must be an IrregularFamily, and have adapt and no_maximum")
    return len(constants)


@np.errstate(all="ignore")
def check_formulas(family: Family, formulas: Formulas) -> None:
    """On draws at the example's parameters: the scores, the drift and the tails against the density."""
    values, coordinates = {parameter.name: parameter.example for parameter in family.parameters}, _example(family)
    x = family.sample(np.random.default_rng(0), values, _DRAWS)
    x = x[x < family.bounds(values).high]

    def at(formula: Any, offset: Any = 0.0, points: Any = x) -> Any:
        return formula(points, *formulas.constants(*(coordinates + offset)))

    def differ(found: Any, expected: Any) -> bool:
        return not np.quantile(np.abs(found - expected) / (np.abs(expected).mean() + 1e-9), 0.99) < _SLOPE_ERROR

    if not len(x):
        return
    if formulas.ends:
        low, high, is_regular = formulas.ends(*formulas.constants(*coordinates))
        if not (is_regular and low < x.min() and x.max() < high):
            _refuse(family, "its example must be regular, and its draws must lie within its ends")
    (log_density, *scores), below = at(formulas.density), np.exp(at(formulas.tails)[0])
    reach = 1.0 if family.discrete else _STEP * np.subtract(*np.quantile(x, [0.75, 0.25]))
    under = np.where(x - reach < family.bounds(values).low, 0.0, np.exp(at(formulas.tails, points=x - reach)[0]))
    if np.median(np.abs((below - under) / reach / np.exp(log_density) - 1)) > 0.01:
        _refuse(family, "its tails are not those of its density")
    for j, (parameter, score) in enumerate(zip(family.estimated, scores, strict=True)):
        step = _STEP * np.eye(len(coordinates))[j]
        up, down = at(formulas.density, step), at(formulas.density, -step)
        if differ(score, (up[0] - down[0]) / (2 * _STEP)):
            _refuse(family, f"the score of {parameter.name} is not the log density's derivative by its coordinate")
        curvatures = np.broadcast_to((down[1 + j] - up[1 + j]) / (2 * _STEP), x.shape)
        if not abs(np.sort(curvatures)[2:-2].mean() / np.mean(score**2) - 1) < _SAMPLING_ERROR:
            _refuse(
                family, f"the log density has a kink or a moving end in {parameter.name}, or `sample` is not its own"
            )
        if formulas.drift and (drift := at(formulas.drift)[j]) is not None:
            fall = (np.exp(at(formulas.tails, -step)[0]) - np.exp(at(formulas.tails, step)[0])) / (2 * _STEP)
            if differ(drift * np.exp(log_density), fall):
                _refuse(family, f"the drift of {parameter.name} does not follow its tails")
