"""What kernels know of a model and of data.

A model's parameters are one flat vector, *theta*, with `stride` coordinates for each component: the log of its weight,
then its family's. For a multivariate normal those are the mean, and the lower triangle W with covariance (WᵀW)⁻¹, by
rows and with the diagonal as logs; a diagonal covariance keeps only the diagonal.

A pass sums *statistics*: the log-likelihood, then `stride + 1` sums for each component. They are its share of the
observations, its share of the truncation windows, and one centred sum for each coordinate: the score in one dimension,
and the first and second moments about the current mean in several. Statistics of shards merge by addition.
"""

from mixserve.core.families.base import MOST_PARAMETERS
from mixserve.core.jit.declare import Doubles, Longs, Struct, struct

POINTS, ATOMS, CELLS, WINDOWS, ROWS, GAPPY_ROWS = range(6)
"""Kinds of shard, and their columns.

POINTS: exact values off every atom. ATOMS: exact values, and the log of the width that a density gets there.
CELLS: lower end, upper end, width. WINDOWS: truncation windows, as cells. ROWS, GAPPY_ROWS: d values, NaN if missing.
"""

UNIVARIATE_STRIDE = 1 + MOST_PARAMETERS
MASS, WINDOW_MASS, CENTRED = range(3)
CENTRE, SPREAD, INFORMATION, DESCRIPTION_SIZE = 0, 1, 2, 8
CONSTANTS_SIZE = 12
FIXED = -1


@struct
class Shard(Struct):
    kind: int
    size: int
    values: Doubles
    column_step: int
    weighted: int
    weights: Doubles


@struct
class Member(Struct):
    """One component of a layout. The first seven are the addresses of its family's kernels, or 0."""

    constants: int
    density: int
    tails: int
    describe: int
    start: int
    drift: int
    maximize: int
    estimated: int
    """How many coordinates the family estimates."""
    logarithmic: int
    """A bit for each coordinate that is a log or a logit."""
    spreading: int
    """A bit for each coordinate that lets the component shrink."""
    low: float
    high: float
    whole: int
    discrete: int
    movable: int
    """Whether any of its family's coordinates is free."""
    shrinks: int
    """Whether it can shrink onto a point by itself."""
    kind: int
    """Members of one kind may trade places without changing the model."""


@struct
class Layout(Struct):
    members: Member
    count: int
    dimensions: int
    stride: int
    size: int
    """Of theta, padded to whole registers."""
    diagonal: int
    spherical: int
    tied: int
    leader: Longs
    """For each coordinate: FIXED, or the first of the coordinates that are held equal to it."""
    given: Doubles
    """The fixed coordinates and the caller's start; NaN elsewhere."""
    ceiling: Doubles
    free_weight: float
    """What the fixed weights leave."""
    n: float
    resolution: float
    covariance: Doubles
    """The data's: its lower triangle, by rows."""


@struct
class Workspace(Struct):
    """One thread's scratch memory. Arrays hold a block for each component, unless they say otherwise."""

    prepared: Doubles
    """What each component works out once for a pass."""
    prepared_stride: int
    staged: Doubles
    """The block's columns."""
    weights: Doubles
    """One block; 0 past the shard's end."""
    logs: Doubles
    """log(weight × density)."""
    scores: Doubles
    ratios: Doubles
    """exp(logs − top), for the active components."""
    active: Doubles
    """A number for each component: 0 if none of the block's ratios is above the cutoff."""
    top: Doubles
    """One block: the largest of the logs."""
    odds: Doubles
    """One block: the sum of the ratios."""
    scale: Doubles
    """One block: weights / odds. A component's *share* of an observation is its ratio times this."""
    product: Doubles
    """One register: odds whose logarithm has yet to be added to the log-likelihood."""
    sums: Doubles
    """The statistics, each as a register of partial sums."""
    spare: Doubles
