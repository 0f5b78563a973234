"""Profile-likelihood intervals, of anything that the parameters determine.

The interval is the range of the answer over all parameters whose log-likelihood is within 1.92 of the maximum. Each end
is found by climbing along the edge of that region, in coordinates where the normal approximation makes it a ball. So it
stays inside the answer's range, and on large data it is found at the first step.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from mixserve.core import policy
from mixserve.core.arrays import Booleans, Floats
from mixserve.core.em.clock import Clock
from mixserve.core.em.passes import sweep_all
from mixserve.core.em.steps import penalize
from mixserve.core.inference.distribution import ordered
from mixserve.core.inference.ridge import limited_places, ridges_of
from mixserve.core.inference.standard_errors import Slopes, Z
from mixserve.core.lazy import lazy
from mixserve.core.search.fit import Fit
from mixserve.core.search.task import FitTask

Rise = Callable[[Floats, Floats], Floats]
"""(theta, x) → a smooth figure at each x. For an answer that is a place, it is above 0 just below that place."""

_FARTHEST = 200.0
"""In standard errors. If the likelihood has not fallen by then, the data set no bound on that side."""
_ON_EDGE = 0.01
"""In standard errors. One more Newton step, which needs no pass, leaves about the square of this."""
_LAST_STEP = 0.02
"""That step at most, as a share of the reach. A longer one crosses a plateau, which may end in a cliff."""
_ALIGNED = 0.02
"""The sine of the angle between the climb and the edge's normal, at which about 0.02% of the width is left to gain."""
_MOST_CLIMBS, _MOST_PASSES, _SHORTEST_CLIMB = 40, 25, 1e-3
_NOTICEABLE_FALL = 0.3
"""In log-likelihood: that of about one standard error."""
_FAR, _ARMS = 1.3, 2
"""A point so many times further out than the ball's edge may lie on an arm of the region. So many are climbed from."""
_NEAR_LIMIT = 0.8
"""Of the way from the estimate to the limit, in the reciprocal."""
_SMALL_WORK = 1e5
"""Of a pass, times the parameters. Larger data leave a region without arms."""
_DIFFERENCE = 1e-4
"""In standard errors."""
_OUTWARD = np.exp2(np.concatenate([np.arange(-24, 12, 0.25), np.arange(12, 340, 4)]))
"""In the data's standard deviations: where an answer that has moved is sought."""
_CUTS = np.linspace(0, 1, 129)[1:-1]


def crossing(holds: Callable[[Floats], Booleans], low: float, high: float) -> tuple[float, float]:
    """The neighbouring doubles between which a condition, true at `low` and false at `high`, first fails."""
    first, last = ordered(np.array([low, high]).view(np.int64)).tolist()
    while first + 1 < last:
        cuts = [first, *(first + int(offset) for offset in (_CUTS * float(last - first)).tolist()), last]
        at = int(np.append(holds(ordered(np.array(cuts[1:-1])).view(float)), False).argmin())
        first, last = cuts[at], cuts[at + 1]
    low, high = ordered(np.array([first, last])).view(float).tolist()
    return low + 0.0, high + 0.0


def coordinate(at: int, theta: Floats, _: Floats) -> Floats:
    return theta[at : at + 1]


class Region:
    """The parameters that the data do not rule out. Its methods raise TimeoutError when the clock runs out."""

    def __init__(self, task: FitTask, fit: Fit, axes: Floats, clock: Clock) -> None:
        """`axes` are the changes in theta of one standard error, along independent directions."""
        self._task, self._fit, self._axes, self._clock, self._slopes = task, fit, axes, clock, Slopes(fit.spec)
        self._ridges = ridges_of(fit, task.summary.maximum[0])
        self._top = self._measure(np.zeros(len(axes)))[0]
        self._limited = limited_places(fit)
        for at in self._limited:
            if not axes[:, at].any():
                self._add_axis(at)
        self._is_small = len(axes) * fit.spec.pass_cost(task.sample.shards) < _SMALL_WORK
        self._is_small &= task.sample.is_whole

    def _add_axis(self, at: int) -> None:
        """For a parameter at its limit. It has no standard error, and yet the data may allow it far lower values."""
        self._axes = np.vstack([self._axes, -np.eye(len(self._fit.theta))[at]])
        unit = np.eye(len(self._axes))[-1]
        for _ in range(_MOST_PASSES):
            if not self._top - self._measure(unit)[0] < _NOTICEABLE_FALL:
                break
            self._axes[-1] *= 3

    @lazy
    def _far_points(self) -> list[tuple[Floats, Floats]]:
        """Where each coordinate is most extreme, if that is far beyond the ball. Small samples give the region arms."""
        found = []
        for at in np.flatnonzero(self._axes.any(axis=0)).tolist() if self._is_small else ():
            for side in (-1, 1):
                found.append(self._ascend(partial(coordinate, at), 0.0, side, False)[:2])
        return [(z, normal) for z, normal in found if np.linalg.norm(z) > _FAR * Z]

    def _step(self, z: Floats) -> Floats:
        step = z @ self._axes
        for place, bend in self._ridges:
            step[place] = bend(step[place])
        return step

    def _axes_at(self, z: Floats) -> Floats:
        if not self._ridges:
            return self._axes
        changes = [self._step(z + step) - self._step(z - step) for step in _DIFFERENCE * np.eye(len(z))]
        return np.array(changes) / (2 * _DIFFERENCE)

    def _theta(self, z: Floats) -> Floats:
        if self._clock.is_out():
            raise TimeoutError
        self._slopes.mixture.normalize(theta := self._fit.theta + self._step(z))
        return np.asarray(theta)

    def _measure(self, z: Floats) -> tuple[float, Floats]:
        """The log-likelihood and its gradient."""
        theta = self._theta(z)
        statistics = sweep_all(self._task.source, self._fit.spec, theta[None], policy.FAST_CUTOFF)[0]
        gradient = self._axes_at(z) @ self._slopes.at(theta, statistics)
        penalize(self._slopes.mixture, theta, statistics)
        return float(statistics[0]), gradient

    def _edge(self, towards: Floats, reach: float) -> tuple[Floats, Floats]:
        """Where that ray leaves the region, and the outward normal there."""
        ray, inside, outside = towards / np.linalg.norm(towards), 0.0, math.inf
        for _ in range(_MOST_PASSES):
            height, gradient = self._measure(reach * ray)
            depth = math.sqrt(2 * max(self._top - height, 1e-12))
            slope = -float(gradient @ ray) / depth
            following = reach + (Z - depth) / slope if 0 < slope < math.inf else math.nan
            if abs(depth - Z) < _ON_EDGE and abs(following - reach) < _LAST_STEP * reach:
                return following * ray, -gradient / np.linalg.norm(gradient)
            inside, outside = (reach, outside) if depth < Z else (inside, reach)
            if inside >= _FARTHEST:
                break
            if not inside < following < min(outside, 3 * reach):
                following = (inside + outside) / 2 if outside < math.inf else 3 * reach
            reach = min(following, _FARTHEST)
        return inside * ray, ray

    def _uphill(self, figure: Callable[[Floats], float], z: Floats) -> tuple[float, Floats]:
        """The figure there, and the direction in which it rises fastest; 0 if there is none."""
        value = figure(self._theta(z))
        slopes = np.nan_to_num([figure(self._theta(z + step)) - value for step in _DIFFERENCE * np.eye(len(z))])
        return value, slopes / max(float(np.linalg.norm(slopes)), 1e-300)

    def _follow(self, rise: Rise, theta: Floats, x: float, side: int) -> float:
        """Where the answer near x lies under these parameters. Of the two doubles around it, the one on that side."""
        is_below = bool(rise(theta, np.array([x]))[0] > 0)
        places = np.append(x, x + (1 if is_below else -1) * self._task.summary.spread[0] * _OUTWARD)
        if not (at := int(((rise(theta, places) > 0) != is_below).argmax())):
            return math.inf if is_below else -math.inf
        return crossing(lambda x: rise(theta, x) > 0, *sorted(places[at - 1 : at + 1]))[side > 0]

    def _ascend(
        self, rise: Rise, x: float, side: int, is_place: bool, start: tuple[Floats, Floats] | None = None
    ) -> tuple[Floats, Floats, float]:
        """From the centre, or from a point on the edge. Returns the point where it ends, its normal, and the place."""

        def figure(theta: Floats) -> float:
            return side * float(rise(theta, np.array([x]))[0])

        (z, normal), step = start or np.zeros((2, len(self._axes))), 1.0
        if start and is_place and math.isinf(x := self._follow(rise, self._theta(z), x, side)):
            return z, normal, x
        value, uphill = self._uphill(figure, z)
        for _ in range(_MOST_CLIMBS):
            along = uphill - (uphill @ normal) * normal
            if np.linalg.norm(along) < _ALIGNED or step < _SHORTEST_CLIMB:
                break
            reach = float(np.linalg.norm(z))
            trial, its_normal = self._edge(z + step * Z * along, reach or Z)
            # The first point on the edge is taken even if it is no better: on a bent slope, the climb goes on from it.
            if not figure(theta := self._theta(trial)) > (value if reach else -math.inf):
                step /= 3
                continue
            z, normal = trial, its_normal
            if is_place and math.isinf(x := self._follow(rise, theta, x, side)):
                break
            value, uphill = self._uphill(figure, z)
            # The step that would have left nothing to climb in that direction, by the secant.
            left = float((uphill - (uphill @ normal) * normal) @ along) / float(along @ along)
            step = step / min(max(1 - left, 0.25), 4) if reach else 1.0
        return z, normal, x

    def _short_of_limits(self, z: Floats) -> list[tuple[Floats, Floats]]:
        """A climb that has gone past a parameter's limit no longer feels it, so it is taken up again before that."""
        excess = np.zeros(self._axes.shape[1])
        excess[self._limited] = np.maximum((z @ self._axes)[self._limited] - _NEAR_LIMIT, 0)
        if not excess.any():
            return []
        return [self._edge(z - np.linalg.lstsq(self._axes.T, excess)[0], Z)]

    def _climb(self, rise: Rise, x: float, side: int, is_place: bool) -> tuple[Floats, float]:
        def figure(z: Floats) -> float:
            return side * float(rise(self._theta(z), np.array([x]))[0])

        z, _, x = self._ascend(rise, x, side, is_place)
        for start in [*self._short_of_limits(z), *sorted(self._far_points, key=lambda own: -figure(own[0]))[:_ARMS]]:
            if math.isfinite(x):
                its_z, _, its_x = self._ascend(rise, x, side, is_place, start)
                if side * its_x > side * x if is_place else figure(its_z) > figure(z):
                    z, x = its_z, its_x
        return self._theta(z), x

    def extremes(self, rise: Rise, x: float = 0.0) -> list[Floats]:
        """The thetas at which the figure at x is lowest, and highest."""
        found = [self._fit.theta, *(self._climb(rise, x, side, False)[0] for side in (-1, 1))]
        found.sort(key=lambda theta: float(rise(theta, np.array([x]))[0]))
        return [found[0], found[-1]]

    def interval(self, rise: Rise, x: float) -> list[float]:
        """Of the place x, where the figure stops being above 0. An end is infinite if the data do not bound it."""
        below = math.nextafter(x, -math.inf)
        low, high = self._climb(rise, below, -1, True)[1], self._climb(rise, x, 1, True)[1]
        return [min(math.nextafter(low, math.inf), x) if low > -math.inf else low, max(high, x)]
