"""Data as a caller gives them. The modules here turn them into the shards that a pass reads."""

from dataclasses import dataclass

from mixserve.core.arrays import Floats
from mixserve.core.data.design import Design


@dataclass(frozen=True, slots=True)
class Data:
    """Either `values`, or the intervals `(lower, upper]`. Arrays are never changed."""

    values: Floats | None = None
    """Shape (n,) or (n, d), in any memory order. NaN is missing."""
    lower: Floats | None = None
    """NaN is unbounded, here and in the other ends."""
    upper: Floats | None = None
    sample_weights: Floats | None = None
    truncation_lower: Floats | float | None = None
    truncation_upper: Floats | float | None = None
    columns: tuple[str, ...] | None = None
    """Names of the columns of `values`, for messages."""
    known_labels: Floats | None = None
    """The index of each observation's component, or NaN."""
    design: Design | None = None

    @property
    def is_plain(self) -> bool:
        """Whether each of the values is one observation, of which nothing more is known."""
        is_truncated = self.truncation_lower is not None or self.truncation_upper is not None
        return self.sample_weights is None and self.known_labels is None and self.design is None and not is_truncated
