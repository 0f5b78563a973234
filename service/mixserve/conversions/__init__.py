"""Models in their JSON shape, to and from other libraries. Each is imported only when it is needed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Plain = Mapping[str, Any]


def weights_of(components: Sequence[Plain]) -> list[float]:
    """The weights, scaled to sum to 1 exactly, which a model's own need not."""
    weights = [component.get("weight", 1.0) for component in components]
    return [weight / math.fsum(weights) for weight in weights]
