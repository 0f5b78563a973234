"""What a model says of observations, some of whose labels may be known."""

from dataclasses import replace

import numpy as np

from mixserve.core.arrays import Floats, Integers
from mixserve.core.data.block import UNKNOWN
from mixserve.core.data.intake import Intake
from mixserve.core.data.shards import distinct
from mixserve.core.inference.distribution import Distribution
from mixserve.core.model.labels import check_labels


def classify_known(
    distribution: Distribution, intake: Intake, resolution: float, with_posteriors: bool, with_labels: bool = True
) -> tuple[Floats, Integers, Floats]:
    """As `Distribution.classify`. A labelled observation has the density of its own component, times its weight."""
    if intake.design:
        intake = replace(intake, given=intake.given.like(intake.design.scorable(intake.given.columns)))
    found = distribution.classify(intake.given, resolution, with_posteriors, with_labels or intake.labels is not None)
    labels = frozenset(() if intake.labels is None else distinct(intake.labels).tolist()) - {UNKNOWN}
    check_labels(labels, distribution.count)
    for label in labels:
        rows = np.flatnonzero(intake.labels == label)
        own = distribution.only(label).classify(intake.given.take(rows), resolution, with_posteriors)
        for target, values in zip(found, own, strict=True):
            target[rows] = values
    return found
