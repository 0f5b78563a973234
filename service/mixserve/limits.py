"""The size limits of a request, checked before its work starts, and the memory that the work will take."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ByteSize

from mixserve.core import policy
from mixserve.core.data import Data
from mixserve.core.data.design import Classes, Design, Regression
from mixserve.core.errors import InputError
from mixserve.core.evaluation import PER_VALUE
from mixserve.core.inference.standard_errors import MOST_PARAMETERS
from mixserve.core.model.entries import DEFAULT_COUNTS, Components
from mixserve.core.options import FitOptions
from mixserve.core.simulation import chunk_rows
from mixserve.core.tables.models import design_of, kind_of
from mixserve.formats.errors import TooLarge
from mixserve.schemas.requests import EvaluateRequest
from mixserve.settings import Settings, variable

_DEFAULT_MAX_COUNT = DEFAULT_COUNTS[-1]
_RESULT_BYTES = 4000
"""A fit result as Python objects, without its parameters."""
_TEST_BYTES, _REPLICATE_ROWS = 40_000_000, 20_000
"""A test's chunk of the data, with its sample of how they were recorded; and the most rows in a replicate."""
_P_VALUE_BYTES, _P_VALUE_ROWS = 140_000_000, 1 << 17
"""The memory and the number of the points that `p_values` are estimated from. Very many components need more."""
_CANDIDATES, _ANSWER_VALUES = 20, 6
"""The families in a ranking; and the numbers in the answer for one probability."""
_UNCOUNTED_COORDINATES, _UNCOUNTED_BYTES = 500, 5000
"""A choice of models reserves memory for a large candidate when it reaches it. Small ones are reserved here: the most
coordinates that they have, and the bytes for each, over the six diagonal covariance types."""
_TRIALS_BYTES = 300_000_000
"""The most that the starts and ends of a search's trials take. Its budget of work allows large models few trials."""
_DATA_COPIES = 6
"""As given, by column, sorted or grouped by gaps, the weights of ties, and what making these takes."""
_MOST_COLUMNS = 100_000
"""Of an answer as a table. Each takes a writer 50 µs that nothing can interrupt."""
_COLUMN_BYTES, _CELL_BYTES, _FOOTER_BYTES = 7000, 250, 1500
"""In a table. The last is what Parquet keeps of each column of each piece, until the end."""
_STREAM_BYTES = 16_000_000
"""The draws that one thread makes ahead of a reader, and their text."""
_FIGURE_BYTES, _CURVE_BYTES = 15_000_000, 1_000_000
"""A figure, and each component in it."""


def check_limit(amount: float, settings: Settings, setting: str, what: str, pointer: str) -> None:
    limit = getattr(settings, setting)
    if amount > limit:
        detail = f"{amount:,.15g} {what} are past this server's limit of {limit:,.15g}."
        raise InputError(f"{detail} Ask for fewer, or have the operator raise {variable(setting)}.", pointer)


def check_memory(size: float, most: float) -> None:
    if size > most:
        needed, allowed = (ByteSize(amount).human_readable(decimal=True, separator=" ") for amount in (size, most))
        detail = f"This needs about {needed} of memory, and one request may use {allowed}."
        raise TooLarge(f"{detail} Ask for less, or have the operator raise MIXSERVE_MEMORY.")


def default_components(settings: Settings, design: Design | None = None) -> Components:
    """The default choice of counts, cut to the server's limit so that `data` alone is never refused."""
    most, family = settings.max_components, kind_of(design).default_family if design else "normal"
    return None if most >= _DEFAULT_MAX_COUNT else [{"family": family, "min_count": 1, "max_count": most}]


def shape_of(data: Data) -> tuple[int, int]:
    """The numbers of observations and of dimensions."""
    for array in (data.values, data.lower, data.upper):
        if array is not None:
            return len(array), array.shape[1] if array.ndim == 2 else 1
    return 0, 1


def fitted_shape(data: Data) -> tuple[int, int]:
    """As `shape_of`, but a regression's dimensions are its terms and its outcome, not its stored columns."""
    n, d = shape_of(data)
    return n, data.design.dimensions if isinstance(data.design, Regression) else d


def most_components(components: Components) -> int:
    if components is None or isinstance(components, int):
        return components or _DEFAULT_MAX_COUNT
    choice = ("count", "min_count", "max_count")
    open_ended = ("min_count" in entry and "max_count" not in entry for entry in components)
    stated = (max((entry[key] for key in choice if key in entry), default=1) for entry in components)
    return sum(max(count, _DEFAULT_MAX_COUNT * is_open) for count, is_open in zip(stated, open_ended, strict=True))


def check_model(model: Mapping[str, Any], settings: Settings, pointer: str = "/model") -> tuple[int, int]:
    """Returns the numbers of components and of dimensions."""
    count = len(model["components"])
    dimensions = max(
        (len(value) for own in model["components"] for value in own.values() if type(value) is list), default=1
    )
    if design := design_of(model):
        dimensions = len(design.names) if isinstance(design, Classes) else design.dimensions
        check_levels(design, pointer)
    check_limit(count, settings, "max_components", "components", f"{pointer}/components")
    check_limit(dimensions, settings, "max_dimensions", "dimensions", pointer)
    return count, dimensions


class FitSize(NamedTuple):
    working_bytes: int
    result_bytes: int
    result_values: int

    @property
    def total_bytes(self) -> int:
        return self.working_bytes + self.result_bytes


def check_response(values: float, settings: Settings, pointer: str) -> None:
    check_limit(values, settings, "max_response_values", "values that a response may need", pointer)


def check_levels(design: Design, pointer: str) -> None:
    if design.dimensions > policy.MOST_LEVELS:
        detail = f"The columns have {design.dimensions:,} levels and numbers, and the limit is {policy.MOST_LEVELS:,}."
        raise InputError(f"{detail} Group the rare levels, or use fewer columns.", pointer)


def _table_bytes(design: Design, n: int, count: int, options: FitOptions) -> int:
    """The search's points, with their copies and covariance; and the information of the standard errors."""
    check_levels(design, "/data")
    points, parameters = min(n, 2 * policy.MOST_TABLE_SAMPLE), count * (2 * design.dimensions + 1)
    return 8 * (
        6 * design.dimensions * (points + design.dimensions)
        + 8 * parameters**2 * ("standard_errors" in options.include)
    )


def _component_numbers(d: int, design: Design | None) -> int:
    """What one thread holds for one component: its sums, which take a register each, and a run's copies of theta."""
    if isinstance(design, Classes):
        return 300 * design.dimensions
    return (12 if design else 40) * d * d  # a regression's theta has no matrix


def check_fit(
    shape: tuple[int, int],
    count: int,
    options: FitOptions,
    settings: Settings,
    design: Design | None = None,
    data: Data | None = None,
) -> FitSize:
    """For a fit of at most `count` components. A trace counts as `max_iterations` long."""
    n, d = shape
    check_limit(d, settings, "max_dimensions", "values in a row (a row is one observation)", "/data")
    check_limit(count, settings, "max_components", "components", "/components")
    check_limit(options.time_limit, settings, "max_time_limit", "seconds", "/time_limit")
    extras = options.include
    per_observation = n * (count * ("posteriors" in extras) + ("labels" in extras))
    each = 2 * design.dimensions if design else d * d
    listed = count * each * (4 if "standard_errors" in extras else 1) + options.max_iterations * ("trace" in extras)
    listed += _ANSWER_VALUES * (len(options.probabilities) + len(options.at))
    if "parameter_covariance" in extras:
        listed += min(count * (d + 1) * (d + 3) // 2, MOST_PARAMETERS + count * d * d) ** 2
    check_response(per_observation + listed, settings, "/include")
    working = 8 * (_DATA_COPIES * n * d + settings.threads * count * _component_numbers(d, design))
    searched = min(n, 2 * (policy.MOST_TABLE_SAMPLE if design else policy.MOST_SAMPLE))
    working += n * _row_bytes(data, options.resolution) + 8 * 4 * searched * (d + 8 * settings.threads)
    if not design:
        working += min(16 * count * d * d * (2 * policy.LARGEST_ROUND + policy.KEPT_OPTIMA), _TRIALS_BYTES)
    if d > 1 and not design and options.covariance_type in (None, "auto"):
        working += count * min(2 * count * d, _UNCOUNTED_COORDINATES) * _UNCOUNTED_BYTES
    if "goodness_of_fit" in extras or "count_test" in extras:
        working += _test_bytes(shape, count, settings)
    if design:
        working += _table_bytes(design, n, count, options)
    elif "standard_errors" in extras or "parameter_covariance" in extras:
        spread = {"diagonal": count * d, "spherical": count, "tied": d * d // 2}
        parameters = count * (d + 2) + spread.get(options.covariance_type or "", count * d * d // 2)
        parameters = min(parameters, MOST_PARAMETERS)  # more are refused
        # The steps, the gradients and the information; and the slopes of one component's numbers, zeros and all.
        working += 8 * parameters * (16 * parameters + 3 * d * d)
    return FitSize(working, _RESULT_BYTES + 8 * per_observation + 32 * listed, per_observation + listed)


def _row_bytes(data: Data | None, resolution: float | None) -> int:
    """What an observation takes beyond a plain value. Intervals are copied as they are cut, parted and sorted."""
    data = data or Data()
    has_intervals = data.lower is not None or data.upper is not None or bool(resolution)
    is_truncated = data.truncation_lower is not None or data.truncation_upper is not None
    return 8 * (12 * has_intervals + 26 * is_truncated + 4 * (data.sample_weights is not None))


def model_bytes(count: int, dimensions: int, settings: Settings) -> int:
    """A given model as Python's lists, and each thread's copy for the kernels."""
    return count * (4000 + dimensions**2 * (130 + 40 * settings.threads)) + 4000 * dimensions


def draw_bytes(n: int, dimensions: int, settings: Settings) -> int:
    rows = min(chunk_rows(dimensions), max(n, 1))
    ahead = min(48 * n * (dimensions + 1), settings.threads * max(_STREAM_BYTES, 48 * rows * dimensions))
    return ahead + (dimensions + 1) * (_COLUMN_BYTES + _FOOTER_BYTES * (n // rows))


def check_table(rows: int, columns: int) -> int:
    """Refuses an answer with too many columns, and returns the bytes that writing it as a table takes."""
    if columns > _MOST_COLUMNS:
        detail = f"As a table this answer has about {columns:,} columns, and the limit is {_MOST_COLUMNS:,}."
        raise InputError(f"{detail} Accept JSON.")
    return columns * (_COLUMN_BYTES + rows * _CELL_BYTES)


def _test_bytes(shape: tuple[int, int], count: int, settings: Settings) -> int:
    """Weights may stand for many rows, so even small data can have replicates of the largest size."""
    n, d = shape
    replicate = 8 * _REPLICATE_ROWS * (30 + 6 * d + 10 * min(count, 50) * (d > 1))
    return min(600 * n * count, _TEST_BYTES) + 16 * n + settings.threads * replicate


def check_ranking(data: Data, options: FitOptions, settings: Settings) -> FitSize:
    """The best family so far keeps its shards while another is fitted, and those of whole numbers are intervals."""
    working, result, values = check_fit(shape := shape_of(data), 1, options, settings, data=data)
    return FitSize(working + 8 * 8 * shape[0], result + _CANDIDATES * _RESULT_BYTES, values + 10 * _CANDIDATES)


def check_evaluation(request: EvaluateRequest, shape: tuple[int, int], count: int, settings: Settings) -> int:
    """Refuses an answer that is too long, and returns the bytes that scoring the data takes."""
    (n, d), fields, is_truncated = shape, request.fields or PER_VALUE, bool(request.truncation)
    quantile_values = 0 if request.probabilities is None else 2 * len(request.probabilities)
    check_response(n * (count * ("posteriors" in fields) + min(len(fields), 6)) + quantile_values, settings, "/data")
    held = n * (count * (is_truncated or "posteriors" in fields) + 6 + 4 * d)
    size = 9 * (held + 13 * quantile_values) + 8 * 24 * n * is_truncated
    if "goodness_of_fit" in request.include:
        size += _test_bytes(shape, count, settings)
    if "p_values" in request.include:
        size += 8 * 6 * n + max(min(8 * _P_VALUE_ROWS * (4 * d + 8), _P_VALUE_BYTES), 8 * 4 * 1024 * count * d)
    return size


def plot_bytes(data: Data, count: int, resolution: float | None) -> int:
    n, d = shape_of(data)
    return _FIGURE_BYTES + count * _CURVE_BYTES + n * (8 * (2 * d + 16 + 16 * (d == 1)) + _row_bytes(data, resolution))
