"""One request's data and options, made ready for any of its candidate models."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats
from mixserve.core.errors import InputError
from mixserve.core.fitting.clock import Clock
from mixserve.core.fitting.em import Fit, Runner, rules_for
from mixserve.core.fitting.ground import Ground
from mixserve.core.fitting.passes import sweep_all
from mixserve.core.fitting.rare import start_with_cluster, with_rare_rows
from mixserve.core.fitting.search import FRESH, TRIAL_TOLERANCE, Optimum, Search, Trial
from mixserve.core.kernels import run as machine
from mixserve.core.kernels.blocks import EXACT_CUTOFF, FAST_CUTOFF
from mixserve.core.kernels.structs import ATOMS, POINTS, ROWS
from mixserve.core.models.blueprint import Blueprint
from mixserve.core.models.entries import Entry, expand, read_entries
from mixserve.core.observations.source import Source
from mixserve.core.observations.summary import Summary, check_spread
from mixserve.core.options import CovarianceType, FitOptions

Components = int | Sequence[Mapping[str, Any]] | None

_MOST_FINALISTS = 8
_MOST_FINISHED = 4


class Problem:
    def __init__(self, source: Source, components: Components, options: FitOptions, clock: Clock) -> None:
        self.source, self.options, self.clock = source, options, clock
        summary = source.summary
        self.entries = self.read(components)
        self._most = sum(entry.counts[-1] for entry in self.entries)
        if summary.dimensions > 1 and not all("covariance" in entry.fixed for entry in self.entries):
            check_spread(summary, options.covariance_type in ("full", "tied"))
        if options.covariance_type == "tied" and not any(
            entry.family.name in ("normal", "multivariate_normal") for entry in self.entries
        ):
            raise InputError(
                '"tied" gives normal components one variance, and there are none. Leave it out.', "/covariance_type"
            )
        discrete = [entry.support for entry in self.entries if entry.family.discrete]
        continuous = [entry.support for entry in self.entries if not entry.family.discrete]
        source.score_by(discrete, continuous, options.resolution, self._most == 1)

    @property
    def summary(self) -> Summary:
        return self.source.summary

    def read(self, components: Components, pointer: str = "/components") -> list[Entry]:
        summary = self.summary
        return read_entries(
            components, summary.dimensions, float(summary.minimum[0]), float(summary.maximum[0]), pointer
        )

    def blueprint(self, members: Sequence[Entry], covariance_type: CovarianceType) -> Blueprint:
        summary, resolution = self.summary, self.source.scoring.resolution
        return Blueprint(members, covariance_type, summary.scale(), summary.n, resolution, float(summary.maximum[0]))

    @cached_property
    def ground(self) -> Ground:
        d, lone = self.summary.dimensions, self._most == 1
        rows = 2000 if lone and d == 1 else min(max(5000, 25 * self._most * (d + 4)), 50_000)
        sample = self.source.sample(rows, lone)
        ground = Ground(sample, self.summary, self.source.scoring)
        if lone or not sample.noise:
            return ground
        rough = self.blueprint([Entry(self.entries[0].family)] * min(self._most, 10), "diagonal" if d > 12 else "full")
        search = Search(ground, rough, replace(self.options, accelerate=True, max_iterations=15), self.clock)
        search.play([FRESH] * 2)
        if search.optima:
            sample = with_rare_rows(self.source, sample, rough, search.optima[0].theta)
        return Ground(sample, self.summary, self.source.scoring)

    def search(self, counts: Sequence[int], covariance_type: CovarianceType) -> Search:
        return Search(
            self.ground, self.blueprint(expand(self.entries, counts), covariance_type), self.options, self.clock
        )

    def run(
        self, blueprint: Blueprint, start: Floats, cutoff: float, target: float | None = None, rehearse: bool = False
    ) -> Fit:
        """One run, to the caller's tolerance on all the data. With a target it is rough, and may give up."""
        options, sample = self.options, self.ground.sample
        runner = Runner(blueprint, start, self.clock, options.max_iterations if "trace" in options.include else 0)
        rules = rules_for(options, cutoff, target, 0.0 if target is None else TRIAL_TOLERANCE)
        if sample.is_whole:
            runner.run_on(sample.pieces, rules)
            return runner.result(sample.pieces, self.summary.n)
        if rehearse:
            runner.run_on(sample.pieces, rules_for(options, cutoff, None, 1e-3 * max(sample.noise, 1), 1000))
        lone = len(blueprint.members) == 1
        if lone and all(piece.kind in (POINTS, ATOMS, ROWS) for piece in sample.pieces):
            runner.forget()  # with nothing hidden, EM's own step is exact or Newton's
        runner.run_on_all(self.source, rules)
        return runner.result(sample.pieces if lone and sample.noise else self.source, self.summary.n)

    def run_local(self, search: Search, trials: list[Trial] | None = None) -> tuple[Fit, Floats]:
        """One run, and its start. What the caller left open is the best of a few guesses, after two steps each."""
        trials = trials or search.given_trials() or [FRESH] * (8 if len(search.blueprint.members) > 1 else 1)
        guesses = search.attempt(trials, rules_for(self.options, EXACT_CUTOFF, iterations=2 if len(trials) > 1 else 0))
        guess = max(guesses, key=lambda guess: guess.rank)
        fit = self.run(search.blueprint, guess.start, EXACT_CUTOFF)
        fit.from_start, search.starts, search.iterations = guess.from_start, 1, fit.iterations
        return fit, guess.start

    def _finalists(self, search: Search) -> list[Optimum]:
        """The best sound optima, in their order on all the data if the sample leaves doubt; then the best unsound."""
        best = search.optima[0]
        close = [
            o
            for o in search.optima[:_MOST_FINALISTS]
            if o.is_sound and o.log_likelihood > best.log_likelihood - search.slack
        ]
        if len(close) > 1 and not self.clock.is_out():
            scores = sweep_all(self.source, search.blueprint, np.array([o.theta for o in close]), FAST_CUTOFF)[:, 0]
            close = [close[index] for index in np.argsort(-scores, kind="stable")]
        sound = close + [o for o in search.optima[len(close) :] if o.is_sound]
        return sound[:_MOST_FINISHED] + [o for o in search.optima if not o.is_sound][:1]

    def finish(self, search: Search, target: float | None = None) -> Fit | None:
        """The best optimum that is still sound when it is taken to the end. None if the data are impossible."""
        fits: list[Fit] = []
        if target is None and self.ground.sample.rare_clusters and (rough := self.finish(search, math.inf)):
            # A component that fits only noise converges slowly, so the rare clusters get their turn first.
            return self.run(search.blueprint, rough.theta, FAST_CUTOFF)
        for optimum in self._finalists(search) if search.optima else ():
            if fits and (fits[-1].is_sound or self.clock.is_out()):
                break
            # Replaying the trial costs little, and makes `iterations` and `trace` those of one whole run.
            start = optimum.theta if self.clock.search_was_cut else optimum.start
            fits.append(self.run(search.blueprint, start, FAST_CUTOFF, target, rehearse=True))
            fits[-1].from_start, fits[-1].optimum = optimum.from_start, optimum
            search.iterations += fits[-1].iterations
        best = max((fit for fit in fits if fit.ending != machine.IMPOSSIBLE), key=lambda fit: fit.rank, default=None)
        return best and self._add_rare_clusters(search, best, target)

    def _add_rare_clusters(self, search: Search, fit: Fit, target: float | None) -> Fit:
        """On all the data, since a random sample's noise is worth more than a few dozen rows."""
        for cluster in self.ground.sample.rare_clusters:
            if self.clock.is_out() or (start := start_with_cluster(self.source, search, fit, cluster)) is None:
                continue
            rival = self.run(search.blueprint, start, FAST_CUTOFF, target)
            fit = max(fit, rival, key=lambda found: found.rank)
        return fit
