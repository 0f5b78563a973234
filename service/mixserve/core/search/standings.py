"""The candidates that a choice has tried, and what their scores say about where to look next."""

import math
from operator import attrgetter

from mixserve.core import policy
from mixserve.core.results import Result
from mixserve.core.search.contender import Contender, Shape
from mixserve.core.search.fit import Fit

SCORE = attrgetter("score")


class Standings(dict[Shape, Contender]):
    """In the order in which they were first tried."""

    deep_gain = 0.0
    """The most that a full search has improved a criterion. A brief one may be off by as much."""

    @property
    def winner(self) -> Contender:
        return min(self.values(), key=SCORE)

    @property
    def has_fit(self) -> bool:
        return any(own.fit for own in self.values())

    def ranked(self) -> list[Contender]:
        return sorted(self.values(), key=SCORE)

    def leaders(self) -> list[Contender]:
        """The best at each of the leading counts."""
        best_at = {own.shape.counts: own for own in reversed(self.ranked())}
        return sorted(best_at.values(), key=SCORE)[: policy.LEADERS]

    def is_needless(self, shape: Shape) -> bool:
        """Whether some smaller counts have shown, in its type or the winner's, that no more components are needed."""
        if shape.total <= (best := self.winner).shape.total + policy.MOST_SPARE:
            return False
        types = shape.covariance_type, best.shape.covariance_type
        smaller = [own for at, own in self.items() if at.covariance_type in types and at.total < shape.total]
        return len({own.shape.counts for own in smaller if own.is_spare_beside(best)}) >= policy.MOST_SPARE

    def is_past_its_best(self, shape: Shape, largest_count: int) -> bool:
        """Of its type: whether that has stopped gaining, or gains too slowly ever to catch up with the winner."""
        walked = [own for at, own in self.items() if at.covariance_type == shape.covariance_type]
        if not (best := min(walked, key=SCORE, default=None)):
            return False
        if shape.total > best.shape.total + policy.WALK_BEYOND_BEST or self.is_needless(shape):
            return True
        if best is not (winner := self.winner) and walked[-1].score > (False, best.score[1] + policy.OUT_OF_REACH):
            return True
        scores = [own.score[1] for own in walked[-3:] if own.is_sound and own.shape.total < shape.total]
        if len(scores) < 3 or shape.total <= winner.shape.total + 1:
            return False
        pace, steps_left = max(scores[0] - scores[1], scores[1] - scores[2], 0), largest_count - shape.total + 1
        return best.score[1] - pace * steps_left > winner.score[1] + policy.OUT_OF_REACH

    def _may_win(self, own: Contender, best: Contender, is_broad: bool) -> bool:
        gap = own.score[1] - best.score[1] if own.is_sound else math.inf
        is_in_doubt = is_broad and not own.is_spare_beside(best)
        return gap < policy.CONTENDING + policy.DEEP_GAIN_SHARE * self.deep_gain * is_in_doubt

    def next_to_deepen(self, is_broad: bool) -> Contender | None:
        """The best that awaits a full search, of those that are next to the winner or may overtake it.

        A *broad* choice is among all fourteen types, and can afford that for only a few.
        """
        ranked = self.ranked()
        furthest = ranked[0].score[1] + policy.OUT_OF_REACH + self.deep_gain if is_broad else math.inf
        for place, own in enumerate(ranked):
            is_other_type = own.shape.covariance_type != ranked[0].shape.covariance_type
            is_next = own.shape.steps_from(ranked[0].shape) + is_other_type * (1 + is_broad) <= 1
            is_leading = place < policy.DEEPENED or not is_broad
            if own.is_thorough or (
                own.is_sound and own.score[1] > furthest and own.shape.total < ranked[0].shape.total
            ):
                continue
            if is_next or (is_leading and self._may_win(own, ranked[0], is_broad)):
                return own
        return None

    def smaller_fits(self) -> list[Fit]:
        """The sound ones of the winner's type that have fewer components."""
        best = self.winner.shape
        alike = [own for at, own in self.items() if at.covariance_type == best.covariance_type and own.is_sound]
        return [own.fit for own in alike if own.fit and 1 < own.shape.total < best.total]

    def candidates(self, final: Fit | None) -> list[Result]:
        """`final` stands for the winner, if it is on the same footing as the others."""
        found, winner = [], self.winner
        for shape, own in sorted(self.items()):
            if fit := final if final and own is winner else own.fit:
                named = {"counts": list(shape.counts), "covariance_type": shape.covariance_type, "status": fit.status}
                found.append({**named, "log_likelihood": fit.log_likelihood, **fit.criteria})
        return found
