"""An estimator for scikit-learn that fits in this process. docs/scikit-learn.md describes it."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import fields
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

try:
    from sklearn.base import BaseEstimator, DensityMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import check_array, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("mixserve.sklearn needs scikit-learn 1.6 or later: pip install 'mixserve[sklearn]'") from error

from mixserve import core, results
from mixserve.conversions import sklearn as conversions
from mixserve.core.evaluation import PerValue
from mixserve.schemas.base import not_a_field
from mixserve.schemas.requests import MixtureOptions

__all__ = ["FitWarning", "MixtureModel"]

_OUR_TYPES = {theirs: ours for ours, theirs in conversions.SKLEARN_TYPES.items()}
_USUAL_REG_COVAR = 1e-6
"""scikit-learn's default, which only guards the arithmetic. A larger one is meant to change the fit."""


class FitWarning(UserWarning):
    """One of a fit's `warnings`."""


class MixtureModel(DensityMixin, BaseEstimator):  # type: ignore[misc]
    """A mixture of normals, with the methods and fitted attributes of `sklearn.mixture.GaussianMixture`.

    Parameters
    ----------
    n_components : int, optional
        The default chooses among 1 to 9.
    covariance_type : str, optional
        "full", "tied", "diag", "spherical", or any other that mixserve takes, such as "auto".
    tol : float, optional
        Stop when the total log-likelihood still to be gained is below this.
    max_iter : int, optional
        The most EM steps in one run.
    weights_init, means_init, precisions_init : array-like, optional
        A start, which the search tries beside its own.
    random_state : int or RandomState, optional
        Seeds the search and `sample`. Without it, fits still repeat exactly.
    warm_start : bool
        Start from the last fit.
    options : dict, optional
        Any other option of a fit, such as ``{"criterion": "icl", "time_limit": 120}``.
    reg_covar, n_init, init_params, verbose, verbose_interval
        Accepted, and without effect: the search makes its own starts, and sets collapsed fits aside.
    """

    means_: NDArray[np.float64]

    def __init__(
        self,
        n_components: int | None = None,
        *,
        covariance_type: str | None = None,
        tol: float | None = None,
        reg_covar: float | None = None,
        max_iter: int | None = None,
        n_init: int | None = None,
        init_params: str | None = None,
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: int | np.random.RandomState | None = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.options = options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Finds the best sound mixture for the rows of X, in which NaN is missing."""
        is_warm = self.warm_start and hasattr(self, "means_")
        rows = self._rows(X, reset=not is_warm, ensure_min_samples=2)
        names = getattr(self, "feature_names_in_", None)
        data = core.Data(rows, columns=None if names is None else tuple(names))
        if is_warm and self.n_components in (None, self.n_components_):
            components: Any = self._fit["model"]["components"][: self.n_components_]
            total = math.fsum(one["weight"] for one in components)
            components = [{**one, "weight": one["weight"] / total} for one in components]
        else:
            components = self._start(rows.shape[1])
        self._keep(dict(core.fit_mixture(data, components, self._options())))
        for notice in self._fit["warnings"]:
            warnings.warn(notice["message"], FitWarning if self.converged_ else ConvergenceWarning, stacklevel=2)
        if self.reg_covar is not None and self.reg_covar > _USUAL_REG_COVAR:
            warnings.warn("reg_covar has no effect: nothing is added to the covariances.", FitWarning, stacklevel=2)
        return self

    def fit_predict(self, X: ArrayLike, y: object = None) -> NDArray[np.int64]:
        return self.fit(X).predict(X)

    def predict(self, X: ArrayLike) -> NDArray[np.int64]:
        """The likeliest component of each row. Those from `n_components_` on are `added_components_`."""
        return self._evaluate(X, "labels")

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """The posterior of each component for each row, with `added_components_` last."""
        return self._evaluate(X, "posteriors")

    def score_samples(self, X: ArrayLike) -> NDArray[np.float64]:
        """The log density at each row."""
        return self._evaluate(X, "log_density")

    def score(self, X: ArrayLike, y: object = None) -> float:
        """The mean log density of the rows."""
        return float(self.score_samples(X).mean())

    def aic(self, X: ArrayLike) -> float:
        return float(-2 * self.score_samples(X).sum() + 2 * self._fit["n_parameters"])

    def bic(self, X: ArrayLike) -> float:
        scores = self.score_samples(X)
        return float(-2 * scores.sum() + math.log(len(scores)) * self._fit["n_parameters"])

    def sample(self, n_samples: int = 1) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Rows and their components, in the order of the components."""
        check_is_fitted(self)
        if n_samples < 1:
            raise ValueError(f"n_samples is {n_samples}, but must be 1 or more.")
        seed = int(check_random_state(self.random_state).randint(2**31))
        draws = core.simulate(self._fit["model"], int(n_samples), seed)
        order = np.argsort(draws["labels"], kind="stable")
        return draws["data"].reshape(len(order), -1)[order], draws["labels"][order]

    @property
    def result_(self) -> results.FitResult:
        """The whole fit, as the client would give it."""
        check_is_fitted(self)
        plain = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in self._fit.items()}
        if names := list(getattr(self, "feature_names_in_", ())):
            plain["columns"] = names
            plain["model"] = {**plain["model"], "columns": names if len(names) > 1 else None}
        return results.FitResult.model_validate(plain)

    @property
    def model_(self) -> results.Model:
        """The model that the service and the command line take, with any added components."""
        return self.result_.model

    def _rows(self, X: ArrayLike, **checks: Any) -> Any:
        return validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan", **checks)

    def _evaluate(self, X: ArrayLike, name: PerValue) -> NDArray[Any]:
        check_is_fitted(self)
        return np.asarray(dict(core.evaluate(self._fit["model"], self._rows(X, reset=False), fields=[name]))[name])

    def _sklearn_type(self) -> str:
        """The asked covariance type, by scikit-learn's name. It, not the fitted type, sets the matrices' shapes."""
        given = self.covariance_type or "full"
        return given if given in _OUR_TYPES else conversions.SKLEARN_TYPES.get(given, "full")

    def _options(self) -> core.FitOptions:
        seed = self.random_state
        own = {
            "covariance_type": _OUR_TYPES.get(self.covariance_type or "", self.covariance_type),
            "tolerance": self.tol,
            "max_iterations": self.max_iter,
            "seed": seed if seed is None or isinstance(seed, Integral) else check_random_state(seed).randint(2**31),
        }
        given = {name: value for name, value in own.items() if value is not None}
        known = [field.name for field in fields(core.FitOptions)]
        for name in self.options or ():
            if name in given or name not in known:
                raise ValueError(f"{name!r} is given twice." if name in given else not_a_field(name, known))
        given |= self.options or {}
        # Grids are often made of NumPy's numbers.
        given = {name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()}
        checked = MixtureOptions.model_validate(given)
        return core.FitOptions(**{name: getattr(checked, name) for name in given})

    def _start(self, dimensions: int) -> Any:
        """The `components` of the fit."""
        count = self.n_components
        if count is not None and not (isinstance(count, Integral) and count >= 1):
            raise ValueError(f"n_components is {count!r}, but must be a whole number, 1 or more, or None for a choice.")
        if self.weights_init is None and self.means_init is None and self.precisions_init is None:
            return count and int(count)
        if count is None:
            raise ValueError("A start needs n_components. Give it, or leave the start out.")
        means, covariances = [None] * count, [None] * count
        if self.means_init is not None:
            means = _of_shape(self.means_init, (count, dimensions), "means_init")
        if self.precisions_init is not None:
            precisions = conversions.full_matrices(self.precisions_init, self._sklearn_type(), count, dimensions)
            covariances = list(np.linalg.inv(precisions))
        start = [conversions.normal_component(*pair, dimensions) for pair in zip(means, covariances, strict=True)]
        if self.weights_init is None:
            return start
        weights = _of_shape(self.weights_init, (count,), "weights_init").tolist()
        return [{**entry, "weight": weight} for entry, weight in zip(start, weights, strict=True)]

    def _keep(self, fit: dict[str, Any]) -> None:
        normals = [one for one in fit["model"]["components"] if not one.get("added")]
        self._fit: dict[str, Any] = fit
        shape = conversions.type_that_holds(normals, self._sklearn_type())
        self.__dict__.update(conversions.gaussian_attributes(normals, shape))
        self.added_components_ = fit["model"]["components"][len(normals) :]
        self.n_components_: int = len(normals)
        self.covariance_type_ = conversions.SKLEARN_TYPES.get(fit["covariance_type"], fit["covariance_type"])
        self.converged_ = fit["converged"]
        self.n_iter_ = max(fit["iterations"], 1)  # to scikit-learn, a closed form is one step
        self.lower_bound_ = fit["log_likelihood"] / fit["n"]
        self.lower_bounds_ = [total / fit["n"] for total in fit.get("trace") or [fit["log_likelihood"]]]


def _of_shape(given: ArrayLike, shape: tuple[int, ...], name: str) -> Any:
    array = check_array(given, dtype=np.float64, ensure_2d=False, input_name=name)
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {array.shape}.")
    return array
