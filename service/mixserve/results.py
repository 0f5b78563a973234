"""Results for use in Python: the API's responses, which also print, show in a notebook and convert."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from mixserve import summaries
from mixserve.conversions import scipy, sklearn
from mixserve.formats import result_tables
from mixserve.schemas import components, responses

_MOST_ROWS = 40
_PER_OBSERVATION = {"posteriors", "labels", "trace"}


def _frame(batches: Iterable[result_tables.Columns]) -> Any:
    import pandas as pd

    return pd.concat(map(pd.DataFrame, batches), ignore_index=True)


class _Shown(BaseModel):
    def _plain(self) -> dict[str, Any]:
        """Without what has a value for each observation, which no summary shows."""
        skip = dict.fromkeys(_PER_OBSERVATION, True)
        inner = {"best": skip, "runs": {"__all__": skip}, "results": {"__all__": {"result": skip}}}
        return self.model_dump(exclude_none=True, exclude={**skip, **inner})  # type: ignore[arg-type]

    @staticmethod
    def _summarize(plain: summaries.Result, /) -> summaries.Summary:
        raise NotImplementedError

    def _summary(self) -> summaries.Summary:
        summary = self._summarize(plain := self._plain()).shortened(_MOST_ROWS)
        warnings = [f"Warning: {warning['message']}" for warning in plain.get("warnings", ())]
        return summary._replace(below=[*summary.below, *warnings])

    def __str__(self) -> str:
        return "\n".join(self._summary().lines())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self._summary().html()


class Model(_Shown, components.Model):
    """A mixture, which converts to and from SciPy's distributions and scikit-learn's `GaussianMixture`."""

    _summarize = staticmethod(summaries.of_model)

    def to_frame(self) -> Any:
        """A pandas frame with a row per component."""
        return _frame(result_tables.model_table(self._plain()))

    def to_scipy(self) -> Any:
        """A `scipy.stats.Mixture`; or for a lone component that it cannot hold, the frozen distribution."""
        return scipy.to_scipy(self._plain())

    def scipy_components(self) -> list[tuple[float, Any]]:
        """The weight and the frozen SciPy distribution of each component."""
        return scipy.scipy_components(self._plain())

    def to_sklearn(self) -> Any:
        """A fitted `GaussianMixture` with full covariances."""
        return sklearn.to_sklearn(self._plain())

    @classmethod
    def from_scipy(cls, distributions: Any, weights: Iterable[float] | None = None) -> Self:
        """From a distribution, a `scipy.stats.Mixture`, or a list of distributions and their weights."""
        return cls.model_validate(scipy.from_scipy(distributions, weights))

    @classmethod
    def from_sklearn(cls, mixture: Any) -> Self:
        """From a fitted `GaussianMixture`."""
        return cls.model_validate(sklearn.from_sklearn(mixture))


class FitResult(_Shown, responses.FitResult):
    model: Model

    _summarize = staticmethod(summaries.of_fit)

    def to_frame(self) -> Any:
        """A pandas frame with a row per component: its parameters, their errors, and the fit's figures."""
        return _frame(result_tables.fit_table(self._plain()))

    def to_scipy(self) -> Any:
        return self.model.to_scipy()

    def to_sklearn(self) -> Any:
        """A fitted `GaussianMixture`, of the fit's covariance type if scikit-learn has it."""
        fit = self._plain()
        return sklearn.to_sklearn(components.model_in(fit), fit)


class NormalResult(FitResult, responses.NormalResult):
    pass


class DistributionResult(FitResult, responses.DistributionResult):
    pass


class BatchOutcome(responses.BatchOutcome):
    result: FitResult | None = None


class BatchResult(_Shown, responses.BatchResult):
    results: list[BatchOutcome]  # type: ignore[assignment]

    _summarize = staticmethod(summaries.of_batch)

    def to_frame(self) -> Any:
        """A pandas frame with a row per component of each item, and one for each item that has a problem."""
        return _frame(result_tables.batch_table(self._plain()))


class SensitivityRun(FitResult, responses.SensitivityRun):
    start: Model


class Sensitivity(_Shown, responses.Sensitivity):
    best: FitResult
    runs: list[SensitivityRun]  # type: ignore[assignment]

    _summarize = staticmethod(summaries.of_sensitivity)

    def to_frame(self) -> Any:
        """A pandas frame with a row per component of the best fit, and of each run."""
        return _frame(result_tables.sensitivity_table(self._plain()))


class Recovery(_Shown, responses.Recovery):
    _summarize = staticmethod(summaries.of_recovery)

    def to_frame(self) -> Any:
        """A pandas frame with a row per parameter."""
        return _frame(result_tables.recovery_table(self.model_dump()))


class _Listed(BaseModel):
    """A result that is lists of any length, of which it prints only the start."""

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        for name, value in self:
            if value is not None:
                yield name, [*value[:5], ...] if isinstance(value, list) and len(value) > 10 else value


class Simulation(_Listed, responses.Simulation):
    def to_frame(self, columns: list[str] | None = None) -> Any:
        """A pandas frame with a row per draw. `columns` names the dimensions."""
        drawn = self.data.table if isinstance(self.data, responses.DrawnTable) else np.array(self.data)
        draws: Any = {"data": drawn, "labels": self.labels}
        return _frame(result_tables.simulation_table([draws], columns, self.labels is not None))


class Evaluation(_Listed, responses.Evaluation):
    def to_frame(self) -> Any:
        """A pandas frame with a row per value; or, without data, per probability."""
        lists = {name: cells for name in result_tables.PER_VALUE if (cells := getattr(self, name)) is not None}
        if not lists:
            return _frame([{"quantile": self.quantiles or [], "tail_mean": np.array(self.tail_means or [], float)}])
        if self.posteriors is not None:
            gap = [np.nan] * max(map(len, filter(None, self.posteriors)), default=0)
            lists["posteriors"] = [row or gap for row in self.posteriors]
        arrays = {name: np.array(value, bool if name == "possible" else float) for name, value in lists.items()}
        if self.labels is not None:
            arrays["labels"] = np.nan_to_num(arrays["labels"], nan=-1).astype(int)
        return _frame(result_tables.evaluation_table(arrays, None))
