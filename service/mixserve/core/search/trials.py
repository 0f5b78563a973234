"""Runs a round's trials."""

from mixserve.core import policy
from mixserve.core.compile.declare import Doubles, Items, kernel, long_kernel, struct
from mixserve.core.compile.elementary import INF
from mixserve.core.compile.vector import clip
from mixserve.core.compile.workspace import Workspace, initially, outside, part, parts
from mixserve.core.data.block import ShardView
from mixserve.core.em.run import CONVERGED, OUT_OF_ITERATIONS, RETURNED, RUNNING, Rules, Run
from mixserve.core.search.diagnosis import Diagnosis
from mixserve.core.search.fresh import STYLES, TEXTBOOK_STYLE, start_afresh
from mixserve.core.search.moves import move
from mixserve.core.search.optima import COMPLETED, MOVED, RANDOM, READY, REMADE, Optima, Trial
from mixserve.core.search.points import Points
from mixserve.core.search.soundness import Tally
from mixserve.core.search.start import Start


@struct
class Round(Workspace):
    """Trials that do not depend on one another, with the data that they run on and what they are up against."""

    shards: Items[ShardView]
    evidence: Items[ShardView]
    """The same shards, weighted as observations really seen. Soundness is judged on these."""
    shard_count: int
    evidence_n: float
    points: Points
    optima: Optima
    seed: int
    pass_cost: float
    elite: Items[Diagnosis] = parts(Diagnosis, policy.ELITE)
    purpose: int
    rules: Rules
    count: int
    worthwhile: float
    """Optima below this log-likelihood are of no interest."""
    wanted: float = initially(-INF)
    """Below this one, an optimum's exact height does not matter."""
    enough: float
    """A sound optimum this high ends the search."""
    most_work: float
    """After which the search ends."""
    doubtful: int
    """The components that may be in the wrong place. Patience grows with them."""
    target: float
    per_thread: int
    """How many trials are worth handing to a thread; 0 if less than one is."""


@struct
class TrialRunner(Workspace):
    """One thread's part of a round. It can be left between passes, and taken up again."""

    round: Round = outside("round")
    start: Start = part(Start)
    run: Run = part(Run)
    tally: Tally = part(Tally)
    next: int
    last: int
    has_begun: bool
    best: float
    """The log-likelihood of the best sound optimum so far."""
    best_theta: Doubles

    @kernel
    def take(self, first: int) -> None:
        """The trials from that one on."""
        round = self.round
        self.best, self.best_theta = round.optima.best_sound(), round.optima.ranked[0].theta
        self.next, self.last = first, clip(first + round.per_thread, first + 1, round.count)

    @kernel
    def _begin(self, trial: Trial) -> None:
        start, run = self.start, self.run
        start.random_state = self.round.seed ^ (trial.serial << 53) ^ (trial.serial << 20)
        start.uniform()
        start.turn = trial.serial
        start.theta, start.keeps_given = trial.start, trial.origin == COMPLETED
        if trial.origin == MOVED:
            move(start, trial.parent, trial.vacancy, trial.donor, trial.has_donor)
        elif trial.origin == REMADE:
            start.remake(trial.donor)
        elif trial.origin < READY:
            start_afresh(start, TEXTBOOK_STYLE if trial.origin == RANDOM else STYLES[trial.serial % len(STYLES)])
        start.finish()
        run.begin(trial.start, self.round.target, self.best)
        run.best_theta, run.trusts_nearness, run.wanted = (
            self.best_theta,
            self.round.points.is_sorted,
            self.round.wanted,
        )

    @kernel
    def _conclude(self, trial: Trial) -> None:
        run, round = self.run, self.round
        run.read_theta(trial.theta)
        if run.status <= OUT_OF_ITERATIONS:
            self.tally.audit(round.evidence, round.shard_count, trial.theta, round.evidence_n)
            self.tally.judge(trial.theta, round.evidence_n, run.log_likelihood, trial)
        else:
            trial.assume(run.best if run.status == RETURNED else run.log_likelihood, run.status == RETURNED)
        trial.ending, trial.iterations, trial.times_met, trial.children = run.status, run.iterations, 1, 0
        if trial.is_sound and run.status == CONVERGED and run.log_likelihood > self.best:
            self.best, self.best_theta = run.log_likelihood, trial.theta

    @long_kernel
    def work(self, passes: int) -> int:
        """For about that many passes; with none, end the present trial where it stands. Returns the trials left."""
        round, run, is_stopping = self.round, self.run, passes == 0
        while self.next < self.last and (passes > 0 or self.has_begun):
            trial = round.optima.trials[self.next]
            if not self.has_begun:
                self._begin(trial)
            self.has_begun, passes = (
                True,
                run.drive(round.rules, round.shards, round.shard_count, passes + run.is_fresh),
            )
            if run.status == RUNNING and not is_stopping:
                break
            self._conclude(trial)
            self.next, self.has_begun = self.next + 1, False
        return self.last - self.next
