"""A choice within a choice, on data that are derived from the request's."""

from typing import Any

from mixserve.core.data import Data
from mixserve.core.data.partitions import Partition
from mixserve.core.data.source import Source
from mixserve.core.dirt import CLEAN
from mixserve.core.model.entry import Entry
from mixserve.core.options import FitOptions
from mixserve.core.search.task import FitTask


class InnerTask(FitTask):
    """It runs on the outer task's clock, and that has already set the dirt aside."""

    is_outermost = False

    def __init__(self, outer: FitTask, data: Data, entries: list[Entry], options: FitOptions) -> None:
        self._entries = entries
        super().__init__(Source(Partition(data, for_search=True), outer.clock.control), None, options, outer.clock)
        self.allow_for(CLEAN)

    def read(self, *_: Any) -> list[Entry]:
        return self._entries
