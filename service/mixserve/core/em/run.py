"""One run of EM, as a state machine: it names a `proposal` for theta, is told the statistics there, and advances.

It never sees data, so the same code serves a compiled loop, a thread pool and a cluster.

Acceleration combines the last steps by the L-BFGS recursion, in EM's own metric. A step that would lower the likelihood
is not taken. The same recursion estimates the gain still to come, which is the stopping rule, for textbook EM too.
"""

from mixserve.core import policy
from mixserve.core.compile.declare import Doubles, Items, Struct, kernel, long_kernel, struct
from mixserve.core.compile.elementary import INF
from mixserve.core.compile.linear import add_scaled, copy, dot
from mixserve.core.compile.target import LANES
from mixserve.core.compile.vector import absolute, clip, largest, load, maximum, minimum, splat, where
from mixserve.core.compile.workspace import Workspace, array, initially, outside, part
from mixserve.core.components.component import Position
from mixserve.core.data.block import ShardView
from mixserve.core.em.steps import keep_free, maximize, penalize, precondition, survey
from mixserve.core.em.sweep import sweep
from mixserve.core.model.mixture import Mixture

RUNNING, CONVERGED, OUT_OF_ITERATIONS, IMPOSSIBLE, BROKE_DOWN, OUTRUN, RETURNED = range(7)
"""How a run ended. The last three are a racing run's: a component collapsed, the target was out of reach, or the best
known optimum was found again."""


@struct
class Rules(Struct):
    tolerance: float
    max_iterations: int
    accelerate: bool
    cutoff: float
    is_racing: bool
    """Whether the run may give up."""
    polishes: bool
    """Whether passes are cheap enough to spend one on the last digits."""


@struct
class Run(Workspace):
    mixture: Mixture = outside("mixture")
    position: Position = part(Position)
    proposal: Doubles = array(lambda sizes: sizes.size)
    statistics: Doubles = array(lambda sizes: sizes.statistics_size)
    """Those at the proposal go here."""
    direction: Doubles = array(lambda sizes: sizes.size)
    steps: Doubles = array(lambda sizes: policy.REMEMBERED_STEPS * sizes.size)
    changes: Doubles = array(lambda sizes: policy.REMEMBERED_STEPS * sizes.size)
    """What each remembered step took off the gradient."""
    flatness: Doubles = array(policy.REMEMBERED_STEPS)
    """One over the curvature along each."""
    portions: Doubles = array(policy.REMEMBERED_STEPS)
    remembered: int
    is_fresh: bool
    """Whether the next statistics are the first on these data."""
    status: int
    iterations: int
    log_likelihood: float
    """With any penalty."""
    gain: float
    """The estimate of what is still to come."""
    progress: float
    """A fading maximum of recent gains, real or foreseen."""
    length: float
    is_leaping: bool
    calm_steps: int
    failures: int
    stalls: int
    stretch: float
    target: float
    wanted: float = initially(-INF)
    """A racing run that will stay far below this is left where it is, as if out of iterations."""
    best: float
    """The log-likelihood of an optimum that a racing run need not find again."""
    best_theta: Doubles
    trusts_nearness: bool
    """Whether the likelihood is one smooth hill within that optimum's standard errors."""
    is_traced: bool
    trace: Doubles

    @kernel
    def resume(self) -> None:
        """Go on from the present parameters on other data of the same total weight, keeping the curvature learnt."""
        copy(self.position.theta, self.proposal, self.mixture.size)
        self.is_fresh, self.status, self.iterations = True, RUNNING, 0
        self.calm_steps = self.failures = self.stalls = 0
        self.log_likelihood, self.progress, self.stretch = -INF, 0.0, 1.0

    @kernel
    def begin(self, start: Doubles, target: float, best: float) -> None:
        copy(start, self.position.theta, self.mixture.size)
        self.is_leaping = False
        self.remembered, self.target, self.best = 0, target, best
        self.resume()

    @kernel
    def _foresee(self) -> None:
        """`direction` becomes the estimated inverse Hessian times the gradient, and `gain` what it promises."""
        size, direction, portions = self.mixture.size, self.direction, self.portions
        oldest = maximum(self.remembered - policy.REMEMBERED_STEPS, 0)
        copy(self.position.gradient, direction, size)
        for age in range(self.remembered - 1, oldest - 1, -1):
            slot = age % policy.REMEMBERED_STEPS
            portions[slot] = dot(self.steps + slot * size, direction, size) * self.flatness[slot]
            add_scaled(direction, -portions[slot], self.changes + slot * size, direction, size)
        precondition(self.mixture, self.position, direction)
        for age in range(oldest, self.remembered):
            slot = age % policy.REMEMBERED_STEPS
            portion = portions[slot] - dot(self.changes + slot * size, direction, size) * self.flatness[slot]
            add_scaled(direction, portion, self.steps + slot * size, direction, size)
        keep_free(self.mixture, self.position, direction)
        self.gain = 0.5 * dot(direction, self.position.gradient, size)

    @kernel
    def _length_of(self, step: Doubles) -> float:
        """In the coordinate where it is longest."""
        free, units, longest = self.position.free, self.position.units, splat(0.0)
        for at in range(0, self.mixture.size, LANES):
            longest = maximum(where(load(free, at) > 0, absolute(load(step, at)) / load(units, at), 0.0), longest)
        length: float = largest(longest)
        return length

    @kernel
    def _propose(self, length: float) -> None:
        self.length = length
        add_scaled(self.position.theta, length, self.direction, self.proposal, self.mixture.size)
        self.mixture.normalize(self.proposal)

    @kernel
    def _propose_em_step(self) -> None:
        maximize(self.mixture, self.position, self.direction)
        self._propose(1.0)
        add_scaled(self.proposal, -1.0, self.position.theta, self.direction, self.mixture.size)
        self.is_leaping = False

    @kernel
    def _choose_step(self, rules: Rules) -> None:
        is_settling = self.iterations < policy.PLAIN_STEPS and self.remembered <= self.iterations
        if not rules.accelerate or is_settling or not self.gain > 0:
            self._propose_em_step()
            return
        length = self._length_of(self.direction) * self.stretch
        if length > policy.LONGEST_LEAP:
            maximize(self.mixture, self.position, self.proposal)
            if self._length_of(self.proposal) > policy.LONG_EM_STEP:
                self._propose_em_step()
                return
        self.is_leaping = True
        self._propose(self.stretch * minimum(policy.LONGEST_LEAP / length, 1.0))

    @kernel
    def _accept(self) -> int:
        """Move to the proposal; remember the step if the likelihood curved the right way. Returns the collapses."""
        position, size, step, change = self.position, self.mixture.size, self.direction, self.proposal
        add_scaled(self.proposal, -1.0, position.theta, step, size)
        copy(self.proposal, position.theta, size)
        copy(self.statistics, position.statistics, self.mixture.statistics_size)
        copy(position.gradient, change, size)
        collapses = survey(self.mixture, position)
        add_scaled(change, -1.0, position.gradient, change, size)
        curvature = dot(step, change, size)
        if self.is_fresh:
            return collapses
        if self._length_of(step) > policy.FORGETTING_STEP:
            self.remembered, self.stretch = 0, 1.0
        elif curvature > 1e-9 * absolute(dot(step, position.gradient, size)):
            slot = self.remembered % policy.REMEMBERED_STEPS
            copy(step, self.steps + slot * size, size)
            copy(change, self.changes + slot * size, size)
            self.flatness[slot], self.stretch, self.remembered = 1 / curvature, 1.0, self.remembered + 1
        else:
            self.stretch = minimum(policy.STRETCH * self.stretch, 1e9)
        return collapses

    @kernel
    def _retreat(self, loss: float) -> None:
        self.failures, self.stretch = self.failures + 1, 1.0
        if self.is_leaping and (self.failures > policy.MOST_FAILED_LEAPS or not loss < INF):
            self.remembered = 0
            self._propose_em_step()
            return
        slope = self.length * dot(self.direction, self.position.gradient, self.mixture.size)
        self._propose(self.length * clip(0.5 * slope / (slope + loss), 0.1, 0.5))  # the top of a parabola

    @kernel
    def _is_growing(self, is_racing: bool) -> bool:
        """Whether a nearly empty component is gaining weight. Its gradient is tiny, but its future may not be."""
        for k in range(self.mixture.count):
            if self.position.gradient[k] > policy.STILL_GROWING * self.position.expected[k] + 1e-250:
                return True
            if self.mixture.components[k].is_growing and not is_racing:  # too dear to wait for in a trial
                return True
        return False

    @kernel
    def _is_near_saddle(self) -> bool:
        mixture, position = self.mixture, self.position
        for k in range(mixture.count):
            if mixture.components[k].is_movable and mixture.has_twin(
                k, position.theta, position.units, policy.NEAR_TWINS
            ):
                return True
        return False

    @kernel
    def _has_converged(self, rules: Rules, is_slow: bool) -> bool:
        goal = policy.CAUTION * rules.tolerance
        if not rules.is_racing and self.gain < goal and self._is_near_saddle():
            goal = minimum(goal, policy.NEAR_SADDLE)
        is_settled = not self._is_growing(rules.is_racing)
        is_calm = absolute(self.gain) * self.stretch < goal and is_slow and is_settled
        self.calm_steps = self.calm_steps + 1 if is_calm else 0
        is_done = absolute(self.gain) < policy.NOTHING_LEFT * goal and is_settled and self.iterations > 0
        return bool(is_done or self.calm_steps >= policy.CALM_STEPS)

    @kernel
    def _conclude(self, rules: Rules) -> None:
        """Where clusters lie apart, EM's own step is exact and a leap is not. So a run ends with the former."""
        if rules.polishes and self.is_leaping and self.iterations + 1 < rules.max_iterations:
            self._propose_em_step()
        else:
            self.status = CONVERGED

    @kernel
    def _has_stalled(self, rules: Rules, noise: float) -> bool:
        is_small = absolute(self.gain) < maximum(rules.tolerance, policy.STALLED_GAIN * noise)
        return bool(self.stalls > policy.MOST_STALLS and is_small and rules.tolerance > 0)

    @kernel
    def _is_near_best(self) -> bool:
        mixture, position, squares = self.mixture, self.position, 0.0
        for k in range(mixture.count):
            own, nearest = mixture.components[k], INF
            for other in range(mixture.count):
                if mixture.components[other].kind == own.kind:
                    offset, at = position.theta[k] - self.best_theta[other], mixture.components[other].at
                    distance = offset * offset
                    for j in range(minimum(own.statistics_size, own.size)):
                        offset = (position.theta[own.at + j] - self.best_theta[at + j]) / position.units[own.at + j]
                        distance += offset * offset
                    nearest = minimum(distance, nearest)
            squares += nearest
        return squares < policy.NEAR_BEST

    @kernel
    def _has_returned(self, rules: Rules) -> bool:
        is_just_below = 0 < self.best - self.log_likelihood < policy.NEAR_BEST * self.mixture.data.n
        if self.trusts_nearness and is_just_below and self._is_near_best():
            return True
        miss = absolute(self.log_likelihood + self.gain - self.best)
        return bool(absolute(self.gain) < rules.tolerance and miss < policy.RETURNED_SHARE * rules.tolerance)

    @kernel
    def _is_outrun(self) -> bool:
        for k in range(self.mixture.count):
            if self.mixture.components[k].can_shrink and self.mixture.components[k].mass < policy.EMPTIED:
                return self.iterations >= policy.PLAIN_STEPS
        hope = self.log_likelihood + policy.STEPS_OF_HOPE * self.progress
        return self.iterations > policy.PLAIN_STEPS and hope < self.target

    @kernel
    def _falls_short(self) -> bool:
        hope = self.log_likelihood + (policy.STEPS_OF_LAST_HOPE - self.iterations) * self.progress
        return self.iterations >= policy.BRIEF_ITERATIONS and hope < self.wanted

    @kernel
    def advance(self, rules: Rules) -> None:
        """Take in `statistics`, and set the next proposal or a final status."""
        penalize(self.mixture, self.proposal, self.statistics)
        value, was_fresh = self.statistics[0], self.is_fresh
        if was_fresh and not value > -INF:
            self.status = IMPOSSIBLE
            return
        self.iterations += 1 - was_fresh
        gained = 0.0 if was_fresh else value - self.log_likelihood
        noise = policy.ROUNDING_ERROR * (absolute(self.log_likelihood) + self.mixture.data.n)
        self.stalls = 0 if was_fresh or gained > noise else self.stalls + 1
        if gained >= -noise:
            collapses = self._accept()
            self.log_likelihood, self.is_fresh, self.failures = value, False, 0
            self._foresee()
            reach = self.stretch if was_fresh else minimum(self.stretch, self.length / policy.CRAWLING)
            self.progress = maximum(maximum(gained, self.gain * reach), policy.PROGRESS_FADE * self.progress)
            if self._has_converged(rules, gained < rules.tolerance + noise):
                self._conclude(rules)
            elif rules.is_racing and self._has_returned(rules):
                self.status = RETURNED
            elif rules.is_racing and collapses:
                self.status = BROKE_DOWN
            elif rules.is_racing and self._is_outrun():
                self.status = OUTRUN
            elif rules.is_racing and self._falls_short():
                self.status = OUT_OF_ITERATIONS
            else:
                self._choose_step(rules)
        else:
            self._retreat(-gained)
        if self._has_stalled(rules, noise):
            self.status = CONVERGED
        if self.is_traced and not was_fresh:
            self.trace[self.iterations - 1] = self.log_likelihood
        if self.status == RUNNING and self.iterations >= rules.max_iterations:
            self.status = OUT_OF_ITERATIONS

    @long_kernel
    def advance_at_length(self, rules: Rules) -> None:
        """For a model so large that other threads must run meanwhile, if only to halt it."""
        self.advance(rules)

    @long_kernel
    def drive(self, rules: Rules, shards: Items[ShardView], count: int, passes: int) -> int:
        """Make up to that many passes here, and return how many are left."""
        while passes > 0 and self.status == RUNNING:
            sweep(self.mixture, shards, count, self.proposal, rules.cutoff, self.statistics)
            self.advance(rules)
            passes -= 1
        return passes

    @kernel
    def read_theta(self, theta: Doubles) -> None:
        copy(self.position.theta, theta, self.mixture.size)

    @kernel
    def gradient_at(self, theta: Doubles, statistics: Doubles, gradient: Doubles, units: Doubles) -> None:
        position, size = self.position, self.mixture.size
        copy(theta, position.theta, size)
        copy(statistics, position.statistics, self.mixture.statistics_size)
        penalize(self.mixture, theta, position.statistics)
        survey(self.mixture, position)
        copy(position.gradient, gradient, size)
        copy(position.units, units, size)
