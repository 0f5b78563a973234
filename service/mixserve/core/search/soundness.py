"""The one rule that tells a sound optimum from a spurious one. docs/search.md explains it."""

from mixserve.core import policy
from mixserve.core.compile.declare import Doubles, Items, Longs, kernel, long_kernel, struct
from mixserve.core.compile.elementary import INF, exp, log, log1p, log_in_range
from mixserve.core.compile.linear import fill
from mixserve.core.compile.target import BLOCK, LANES
from mixserve.core.compile.vector import any_of, largest, load, load_block, maximum, minimum, splat, store, total, where
from mixserve.core.compile.workspace import Workspace, array, initially, outside
from mixserve.core.data.block import WINDOWS, ShardView, kinds_of
from mixserve.core.model.mixture import Mixture

SOUND, COLLAPSED, TOO_FEW, CHANCE_CLUMP, REDUNDANT, SEPARATED = range(6)
"""A component's flaw."""
_MOST_LOSS = 1e9


@struct
class Verdict(Workspace):
    """On where a run ended."""

    log_likelihood: float
    label_fit: float
    """The log-likelihood of the likeliest labels, given the data."""
    is_sound: bool
    merit: float
    """What ranks it among the sound, or among the unsound."""
    floor: float
    """Without its flawed components it shows that a smaller model does this well: a lower optimum is a trap of EM."""
    density_range: float
    """The highest log density of an observation, less the lowest."""
    flaws: Longs = array(lambda sizes: sizes.count)
    masses: Doubles = array(lambda sizes: sizes.count)

    @kernel
    def assume(self, log_likelihood: float, is_sound: bool) -> None:
        self.log_likelihood, self.is_sound, self.merit, self.floor = log_likelihood, is_sound, log_likelihood, -INF
        self.density_range = INF

    @kernel
    def outranks(self, other: "Verdict") -> bool:
        return self.merit > other.merit if self.is_sound == other.is_sound else self.is_sound


@struct
class Tally(Verdict):
    """What one pass shows of each component. An observation's *loss* is what it would lose without the component."""

    mixture: Mixture = outside("mixture")
    span: int = initially(lambda sizes: sizes.span)
    label_fits: Doubles = array(1)
    extremes: Doubles = array(2 * LANES)
    """The highest log densities, and minus the lowest."""
    heaviest: Doubles = array(lambda sizes: sizes.count)
    """The most mass on one value."""
    held: Doubles = array(lambda sizes: sizes.count)
    held_squares: Doubles = array(lambda sizes: sizes.count)
    """These two sum its responsibilities for the distinct rows, and their squares."""
    losses: Doubles = array(lambda sizes: sizes.count)
    forecasts: Doubles = array(lambda sizes: 3 * sizes.count)
    """What `Component.add_forecasts` sums."""
    largest_losses: Doubles = array(lambda sizes: sizes.count * sizes.span)
    """In falling order, for a narrow component."""
    is_narrow: Longs = array(lambda sizes: sizes.count)
    units: Doubles = array(lambda sizes: sizes.size)
    block_losses: Doubles = array(BLOCK)
    leads: Doubles = array(BLOCK)

    @kernel
    def _find_narrow(self, theta: Doubles, n: float) -> None:
        for k in range(self.mixture.count):
            own = self.mixture.components[k]
            self.is_narrow[k] = (
                own.can_shrink and own.narrowness(theta + own.at, n * exp(theta[k]), n) > policy.NARROW * n
            )

    @kernel
    def _keep_largest(self, k: int) -> None:
        own, kept = self.mixture.components[k], self.largest_losses + k * self.span
        for i in range(BLOCK):
            copies, loss = self.mixture.block.weights[i] if own.counts_repeats else 1.0, self.block_losses[i]
            while copies > 0 and loss > kept[own.span - 1]:
                at = own.span - 1
                while at > 0 and kept[at - 1] < loss:
                    kept[at] = kept[at - 1]
                    at -= 1
                kept[at], copies = loss, copies - 1

    @kernel
    def _add_component(self, k: int) -> None:
        mixture, own = self.mixture, self.mixture.components[k]
        shares, lost, held, squares = mixture.ratios + k * BLOCK, splat(0.0), splat(0.0), splat(0.0)
        store(shares, 0, load_block(shares, 0) * load_block(mixture.scale, 0))
        for i in range(0, BLOCK, LANES):
            weight = load(mixture.block.weights, i)
            responsibility = load(shares, i) / maximum(weight, 1e-300)
            held, squares, rest = held + responsibility, squares + responsibility * responsibility, 1 - responsibility
            loss = where(rest > 1e-10, -log_in_range(rest), load(self.leads, i))  # 1 − r has no digits left there
            store(self.block_losses, i, loss if own.counts_repeats else weight * loss)
            lost += weight * loss
        self.masses[k] += total(load_block(shares, 0))
        self.heaviest[k] = maximum(self.heaviest[k], largest(load_block(shares, 0)))
        self.losses[k] += total(lost)
        if own.can_separate:
            own.add_forecasts(shares, self.forecasts + 3 * k)
        self.held[k] += total(held)
        self.held_squares[k] += total(squares)
        if self.is_narrow[k] and any_of(
            load_block(self.block_losses, 0) > self.largest_losses[k * self.span + own.span - 1]
        ):
            self._keep_largest(k)

    @kernel
    def _add_block(self) -> None:
        mixture = self.mixture
        for i in range(0, BLOCK, LANES):
            first, second = splat(-INF), splat(-INF)
            for k in range(mixture.count):
                value = load(mixture.logs, k * BLOCK + i)
                first, second = maximum(value, first), maximum(minimum(value, first), second)
            store(self.leads, i, minimum(first - second, _MOST_LOSS))
            log_odds = log_in_range(load(mixture.odds, i))
            self.label_fits[0] -= total(load(mixture.block.weights, i) * log_odds)
            store(self.extremes, 0, maximum(load(self.extremes, 0), first + log_odds))
            store(self.extremes, LANES, maximum(load(self.extremes, LANES), -(first + log_odds)))
        for k in range(mixture.count):
            if mixture.is_active[k]:
                self._add_component(k)

    @long_kernel
    def audit(self, shards: Items[ShardView], count: int, theta: Doubles, n: float) -> None:
        """One pass, over shards that hold part or all of n observations."""
        mixture, self.label_fits[0] = self.mixture, 0.0
        for k in range(mixture.count):
            self.masses[k] = self.heaviest[k] = self.held[k] = self.held_squares[k] = self.losses[k] = 0.0
        fill(self.extremes, 2 * LANES, -INF)
        fill(self.forecasts, 3 * mixture.count, 0.0)
        fill(self.largest_losses, mixture.count * self.span, 0.0)
        self._find_narrow(theta, n)
        mixture.prepare(theta, kinds_of(shards, count))
        for s in range(count):
            for first in range(0, 0 if shards[s].kind == WINDOWS else shards[s].size, BLOCK):
                mixture.expect(shards[s], first, policy.FAST_CUTOFF)
                self._add_block()

    @kernel
    def deletion_loss(self, k: int, n: float) -> float:
        """What the log-likelihood would lose if the others shared the component's weight."""
        share = self.masses[k] / n
        loss: float = self.losses[k] + n * log1p(-share) if share < 1 - 1e-9 else INF
        return loss

    @kernel
    def _rows(self, k: int) -> float:
        """The observations that are evidence for its spread. Without ties, this effective number is the mass."""
        distinct = (
            INF if self.mixture.components[k].counts_repeats else self.held[k] * self.held[k] / self.held_squares[k]
        )
        rows: float = minimum(distinct, self.masses[k])
        return rows

    @kernel
    def _has_collapsed(self, k: int, theta: Doubles) -> bool:
        own = self.mixture.components[k]
        if own.measure(theta + own.at, self.units + own.at):
            return True
        return own.can_shrink and own.sits_on_one_value(theta + own.at, self.masses[k], self.heaviest[k])

    @kernel
    def _has_separated(self, k: int) -> bool:
        """Whether it foretells both successes and failures, and all of them for certain."""
        own = self.forecasts + 3 * k
        return bool(minimum(own[0], own[1]) > policy.HALF_OBSERVATION and own[2] < policy.CERTAIN)

    @kernel
    def _rests_on_too_few(self, k: int) -> bool:
        """One that shares its spread needs only two, and only where the type is chosen, so that another may serve."""
        own, mass = self.mixture.components[k], self.masses[k]
        if mass <= policy.HALF_OBSERVATION:
            return False
        if own.can_shrink:
            return self._rows(k) <= own.span + policy.SPAN_MARGIN
        return bool(own.is_shrunk_at(mass) and mass < 1 + policy.SPAN_MARGIN)

    @kernel
    def _is_redundant(self, k: int, theta: Doubles) -> bool:
        own = self.mixture.components[k]
        if not (own.is_movable or self.mixture.constraints.is_estimated[k] > 0):
            return False
        own.sharpen_units(self.units + own.at)
        is_empty = self.masses[k] <= policy.HALF_OBSERVATION
        return bool(is_empty or self.mixture.has_twin(k, theta, self.units, policy.TWINS))

    @kernel
    def _is_chance_clump(self, k: int, n: float) -> bool:
        own, loss = self.mixture.components[k], self.deletion_loss(k, n)
        if own.can_shrink and loss < own.chance_gain(self.masses[k], self._rows(k)):
            return True
        for at in range(own.span):
            loss -= self.largest_losses[k * self.span + at]
        return bool(self.is_narrow[k] and loss <= policy.CLUMP_EVIDENCE * log(n))

    @kernel
    def _flaw(self, k: int, theta: Doubles, n: float) -> int:
        if self._has_collapsed(k, theta):
            return COLLAPSED
        if self._has_separated(k):
            return SEPARATED
        if self.mixture.count == 1 or self.mixture.components[k].is_added:
            return SOUND
        if self._rests_on_too_few(k):
            return TOO_FEW
        if self._is_redundant(k, theta):
            return REDUNDANT
        return CHANCE_CLUMP if self._is_chance_clump(k, n) else SOUND

    @kernel
    def judge(self, theta: Doubles, n: float, log_likelihood: float, verdict: Verdict) -> None:
        """After `audit`. A discrete component's likelihood is bounded, so its flaw spoils nothing."""
        mixture, is_sound, spikes, owed = self.mixture, True, 0, 0.0
        self._find_narrow(theta, n)
        for k in range(mixture.count):
            verdict.flaws[k], verdict.masses[k] = self._flaw(k, theta, n), self.masses[k]
            is_spare = verdict.flaws[k] == REDUNDANT and mixture.components[k].is_bounded != 0
            is_sound = is_sound and (verdict.flaws[k] == SOUND or is_spare or mixture.components[k].is_discrete != 0)
            if verdict.flaws[k] != SOUND and verdict.flaws[k] != REDUNDANT:
                spikes, owed = spikes + 1, self.deletion_loss(k, n) * mixture.data.n / n
        verdict.assume(log_likelihood, is_sound)
        verdict.label_fit = self.label_fits[0]
        verdict.density_range = largest(load(self.extremes, 0)) + largest(load(self.extremes, LANES))
        if not is_sound and not spikes:  # a component to spare says more than a stray spike
            verdict.merit += policy.SPIKE
        if not is_sound and spikes < 2 and mixture.constraints.free_weight == 1:
            verdict.floor = log_likelihood - owed

    @long_kernel
    def judge_at_length(self, theta: Doubles, n: float, log_likelihood: float, verdict: Verdict) -> None:
        """For a model so large that other threads must run meanwhile, if only to halt it."""
        self.judge(theta, n, log_likelihood, verdict)
