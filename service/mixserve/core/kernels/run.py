"""One run of EM, as a state machine: it names a `trial` theta, is told the statistics there, and advances.

It never sees data, so the same code serves a compiled loop, a thread pool and a cluster.

Acceleration combines the last steps by the L-BFGS recursion, in EM's own metric. A step that would lower the likelihood
is not taken. The same recursion estimates the gain still to come, which is the stopping rule, for textbook EM too.
"""

from mixserve.core.jit.declare import LANES, Doubles, Struct, kernel, long_kernel, placing, struct
from mixserve.core.jit.elementary import INF
from mixserve.core.jit.vector import absolute, aligned, clip, largest, load, maximum, minimum, splat, store, where
from mixserve.core.kernels.blocks import open_workspace, workspace_size
from mixserve.core.kernels.linear import add_scaled, copy, dot, fill
from mixserve.core.kernels.steps import Position, has_twin, maximize, normalize, precondition, survey
from mixserve.core.kernels.structs import DESCRIPTION_SIZE, MASS, Layout, Shard, Workspace
from mixserve.core.kernels.sweep import sweep

RUNNING, CONVERGED, OUT_OF_ITERATIONS, IMPOSSIBLE, COLLAPSED, OUTRUN, RETURNED = range(7)

_MEMORY = 20
_PLAIN_STEPS = 3
"""Steps of plain EM at first, while a leap could land in another basin."""
_REACH = 0.5
"""The longest accelerated step, in each coordinate's units. Longer ones are too often refused."""
_LONG_STEP = 0.75
"""Of EM's own, in the same units."""
_NOISE = 4e-15
"""Relative rounding error of a log-likelihood."""
_CAUTION = 0.02
"""The estimate of the gain misses directions that no step has tried, so it must stay this far under the tolerance..."""
_CALM_STEPS = 3
"""...for this many steps."""
_NEAR_SADDLE = 1e-9
"""The most gain to stop at while two components nearly coincide. They may yet part, ever so slowly at first."""
_HOME = 3.0
"""A squared distance, in standard errors of the complete data."""
_FEW = 50.0
"""A component with fewer observations must come as near as one with this many."""
_HEADER = 48


@struct
class Rules(Struct):
    tolerance: float
    max_iterations: int
    accelerate: int
    cutoff: float
    racing: int
    """Whether to give up on collapsing, or on finding the run's `target` out of reach."""


@struct
class Run(Struct):
    position: Position
    work: Workspace
    trial: Doubles
    statistics: Doubles
    """Those at `trial` go here."""
    direction: Doubles
    steps: Doubles
    changes: Doubles
    """What each remembered step took off the gradient."""
    flatness: Doubles
    """One over the curvature along each."""
    remembered: int
    fresh: int
    """Whether the next statistics are the first on these data."""
    status: int
    iterations: int
    log_likelihood: float
    gain: float
    """The estimate of what is still to come."""
    progress: float
    """A fading maximum of recent gains, real or foreseen."""
    length: float
    leaping: int
    calm: int
    failures: int
    stalls: int
    stretch: float
    target: float
    known: float
    """The log-likelihood of an optimum that a racing run need not find again."""
    home: Doubles
    """That optimum's theta."""
    traced: int
    trace: Doubles


_as_run, _as_position = placing(Run), placing(Position)


@kernel
def run_size(layout: Layout) -> int:
    d = layout.dimensions
    size = _HEADER + (2 * _MEMORY + 13) * layout.size + 2 * _MEMORY + (3 + DESCRIPTION_SIZE) * layout.count + 4 * d + 32
    return LANES + workspace_size(layout) + size


@kernel
def open_run(layout: Layout, memory: Doubles) -> Run:
    """`memory` is zeroed, and holds `run_size` doubles."""
    work = open_workspace(layout, aligned(memory))
    memory = aligned(memory) + workspace_size(layout)
    run, position, size, k = _as_run(memory), _as_position(memory + (_HEADER - 8)), layout.size, layout.count
    run.position, run.work = position, work
    position.theta = memory + _HEADER
    run.trial = position.theta + size
    position.gradient = run.trial + size
    position.free = position.gradient + size
    position.units = position.free + size
    run.direction = position.units + size
    run.steps = run.direction + size
    run.changes = run.steps + _MEMORY * size
    run.flatness = run.changes + _MEMORY * size
    run.statistics = run.flatness + 2 * _MEMORY
    position.statistics = run.statistics + (1 + size + k)
    position.descriptions = position.statistics + (1 + size + k)
    position.expected = position.descriptions + k * DESCRIPTION_SIZE
    position.spare = position.expected + k
    return run


@kernel
def resume_run(layout: Layout, run: Run) -> None:
    """Go on from the present parameters on other data of the same total weight, keeping the curvature learnt."""
    copy(run.position.theta, run.trial, layout.size)
    run.fresh, run.status, run.iterations, run.calm, run.failures, run.stalls = 1, RUNNING, 0, 0, 0, 0
    run.log_likelihood, run.progress, run.stretch = -INF, 0.0, 1.0


@kernel
def begin_run(layout: Layout, run: Run, start: Doubles, target: float, known: float) -> None:
    copy(start, run.position.theta, layout.size)
    run.remembered, run.target, run.known = 0, target, known
    resume_run(layout, run)


@kernel
def read_theta(layout: Layout, run: Run, theta: Doubles) -> None:
    copy(run.position.theta, theta, layout.size)


@kernel
def _leap(layout: Layout, run: Run) -> None:
    """`direction` becomes the estimated inverse Hessian times the gradient."""
    size, direction, shares = layout.size, run.direction, run.flatness + _MEMORY
    oldest = run.remembered - _MEMORY if run.remembered > _MEMORY else 0
    copy(run.position.gradient, direction, size)
    for age in range(run.remembered - 1, oldest - 1, -1):
        slot = age % _MEMORY
        shares[slot] = dot(run.steps + slot * size, direction, size) * run.flatness[slot]
        add_scaled(direction, -shares[slot], run.changes + slot * size, direction, size)
    precondition(layout, run.position, direction)
    for age in range(oldest, run.remembered):
        slot = age % _MEMORY
        share = shares[slot] - dot(run.changes + slot * size, direction, size) * run.flatness[slot]
        add_scaled(direction, share, run.steps + slot * size, direction, size)
    for at in range(0, size, LANES):
        store(direction, at, load(direction, at) * load(run.position.free, at))


@kernel
def _stride(layout: Layout, position: Position, step: Doubles) -> float:
    """The step's length in the coordinate where it is longest."""
    longest = splat(0.0)
    for at in range(0, layout.size, LANES):
        longest = maximum(
            where(load(position.free, at) > 0, absolute(load(step, at)) / load(position.units, at), 0.0), longest
        )
    result: float = largest(longest)
    return result


@kernel
def _take_em_step(layout: Layout, run: Run) -> None:
    maximize(layout, run.position, run.trial)
    add_scaled(run.trial, -1.0, run.position.theta, run.direction, layout.size)
    run.leaping, run.length = 0, 1.0


@kernel
def _move(layout: Layout, run: Run, length: float) -> None:
    run.length = length
    add_scaled(run.position.theta, length, run.direction, run.trial, layout.size)
    normalize(layout, run.trial)


@kernel
def _accept(layout: Layout, run: Run) -> int:
    """Move to the trial; remember the step if the likelihood curved the right way. Returns the collapses."""
    position, size = run.position, layout.size
    step, change = run.direction, run.trial
    add_scaled(run.trial, -1.0, position.theta, step, size)
    copy(run.trial, position.theta, size)
    copy(run.statistics, position.statistics, 1 + layout.count * (layout.stride + 1))
    copy(position.gradient, change, size)
    collapses = survey(layout, position)
    add_scaled(change, -1.0, position.gradient, change, size)
    curvature = dot(step, change, size)
    if run.fresh:
        return collapses
    if _stride(layout, position, step) > 4 * _LONG_STEP:  # the curvature back there says nothing of here
        run.remembered, run.stretch = 0, 1.0
    elif curvature > 1e-9 * absolute(dot(step, position.gradient, size)):
        slot = run.remembered % _MEMORY
        copy(step, run.steps + slot * size, size)
        copy(change, run.changes + slot * size, size)
        run.flatness[slot], run.stretch = 1 / curvature, 1.0
        run.remembered += 1
    else:
        run.stretch = clip(3 * run.stretch, 3.0, 1e9)
    return collapses


@kernel
def _is_growing(layout: Layout, position: Position) -> int:
    """Whether a nearly empty component is gaining weight. Its gradient is tiny, but its future may not be."""
    for k in range(layout.count):
        if position.gradient[k * layout.stride] > 1e-3 * position.expected[k] + 1e-250:
            return 1
    return 0


@kernel
def _has_near_twins(layout: Layout, position: Position) -> int:
    for k in range(layout.count):
        if layout.members[k].movable and has_twin(layout, position.theta, k, position.units + k * layout.stride, 0.3):
            return 1
    return 0


@kernel
def _is_hopeless(layout: Layout, run: Run) -> int:
    for k in range(layout.count):
        if layout.members[k].shrinks and run.position.statistics[1 + k * (layout.stride + 1) + MASS] < 0.01:
            return run.iterations >= _PLAIN_STEPS
    return run.iterations > _PLAIN_STEPS and run.log_likelihood + 8 * run.progress < run.target


@kernel
def _is_near_home(layout: Layout, run: Run) -> int:
    """In one dimension: within the known optimum's own standard errors, where its likelihood is one smooth hill."""
    position, stride, squares = run.position, layout.stride, 0.0
    for k in range(layout.count):
        nearest = INF
        for other in range(layout.count):
            own = 0.0 if layout.members[other].kind == layout.members[k].kind else INF
            for j in range(1 + layout.members[k].estimated):
                at = k * stride + j
                offset = (position.theta[at] - run.home[other * stride + j]) / position.units[at]
                own += offset * offset
            nearest = minimum(own, nearest)
        squares += nearest * maximum(position.statistics[1 + k * (stride + 1) + MASS], _FEW)
    return squares < _HOME


@kernel
def _is_returning(layout: Layout, run: Run, rules: Rules) -> int:
    if layout.dimensions == 1 and 0 < run.known - run.log_likelihood < _HOME and _is_near_home(layout, run):
        return 1
    foreseen = run.log_likelihood + run.gain
    return bool(absolute(run.gain) < rules.tolerance and absolute(foreseen - run.known) < 0.2 * rules.tolerance)


@kernel
def _choose_step(layout: Layout, run: Run, rules: Rules) -> None:
    position = run.position
    settling = run.iterations < _PLAIN_STEPS and run.remembered <= run.iterations
    if not rules.accelerate or settling or not run.gain > 0:
        _take_em_step(layout, run)
        return
    stride = _stride(layout, position, run.direction) * run.stretch
    if stride > _REACH:
        # Far from an optimum, or on the way to a bound, EM's own step is long, and safer.
        maximize(layout, position, run.trial)
        add_scaled(run.trial, -1.0, position.theta, run.trial, layout.size)
        if _stride(layout, position, run.trial) > _LONG_STEP:
            _take_em_step(layout, run)
            return
    run.leaping = 1
    _move(layout, run, run.stretch * (_REACH / stride if stride > _REACH else 1.0))


@kernel
def _retreat(layout: Layout, run: Run, loss: float) -> None:
    run.failures += 1
    run.stretch = 1.0
    if run.leaping and (run.failures > 2 or not loss < INF):
        run.remembered = 0
        _take_em_step(layout, run)
        return
    slope = run.length * dot(run.direction, run.position.gradient, layout.size)
    _move(layout, run, run.length * clip(0.5 * slope / (slope + loss), 0.1, 0.5))  # the top of a parabola


@kernel
def advance(layout: Layout, run: Run, rules: Rules) -> None:
    """Take in `run.statistics`, and set the next trial or a final status."""
    value, was_fresh = run.statistics[0], run.fresh
    run.iterations += 1 - was_fresh
    gained = 0.0 if was_fresh else value - run.log_likelihood
    noise = _NOISE * (absolute(run.log_likelihood) + layout.n)
    if was_fresh and not value > -INF:
        run.status = IMPOSSIBLE
        return
    run.stalls = 0 if was_fresh or gained > noise else run.stalls + 1
    if gained >= -noise:
        collapses = _accept(layout, run)
        run.log_likelihood, run.fresh, run.failures = value, 0, 0
        _leap(layout, run)
        run.gain = 0.5 * dot(run.direction, run.position.gradient, layout.size)
        run.progress = maximum(maximum(gained, run.gain * run.stretch), 0.4 * run.progress)
        goal, growing = _CAUTION * rules.tolerance, _is_growing(layout, run.position)
        if not rules.racing and run.gain < goal and _has_near_twins(layout, run.position):
            goal = minimum(goal, _NEAR_SADDLE)
        calm = absolute(run.gain) * run.stretch < goal and gained < rules.tolerance + noise and not growing
        run.calm = run.calm + 1 if calm else 0
        if run.calm >= _CALM_STEPS or (absolute(run.gain) < 1e-8 * goal and not growing and not was_fresh):
            run.status = CONVERGED
        elif rules.racing and _is_returning(layout, run, rules):
            run.status = RETURNED
        elif rules.racing and collapses:
            run.status = COLLAPSED
        elif rules.racing and _is_hopeless(layout, run):
            run.status = OUTRUN
        else:
            _choose_step(layout, run, rules)
    else:
        _retreat(layout, run, -gained)
    # Where no step gains more than the rounding error, a gain of that size is all that can be asked for.
    if run.stalls > 30 and absolute(run.gain) < maximum(rules.tolerance, 1e3 * noise) and rules.tolerance > 0:
        run.status = CONVERGED
    if run.traced and not was_fresh:
        run.trace[run.iterations - 1] = run.log_likelihood
    if run.status == RUNNING and run.iterations >= rules.max_iterations:
        run.status = OUT_OF_ITERATIONS


@long_kernel
def drive(layout: Layout, run: Run, rules: Rules, shards: Shard, count: int, passes: int) -> int:
    """Make up to that many passes here, and return how many are left."""
    while passes > 0 and run.status == RUNNING:
        sweep(layout, run.work, shards, count, run.trial, rules.cutoff, run.statistics)
        advance(layout, run, rules)
        passes -= 1
    return passes


@kernel
def gradient_at(
    layout: Layout, run: Run, theta: Doubles, statistics: Doubles, gradient: Doubles, units: Doubles
) -> None:
    position = run.position
    copy(theta, position.theta, layout.size)
    copy(statistics, position.statistics, 1 + layout.count * (layout.stride + 1))
    fill(position.units, layout.size, 1.0)
    survey(layout, position)
    copy(position.gradient, gradient, layout.size)
    copy(position.units, units, layout.size)
