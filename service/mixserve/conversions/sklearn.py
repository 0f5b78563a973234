"""Models to and from scikit-learn's `GaussianMixture`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mixserve.conversions import Plain, weights_of
from mixserve.core.errors import InputError

SKLEARN_TYPES = {"full": "full", "tied": "tied", "diagonal": "diag", "spherical": "spherical"}
"""The covariance types that scikit-learn has, by our names."""


def full_matrices(compact: Any, sklearn_type: str, count: int, dimensions: int) -> Any:
    """A d×d matrix for each component, from the shape that scikit-learn gives covariances or precisions."""
    compact = np.asarray(compact, float)
    shape = (count, dimensions, dimensions)
    expected = {"full": shape, "tied": shape[1:], "diag": shape[:2], "spherical": shape[:1]}[sklearn_type]
    if compact.shape != expected:
        raise InputError(f"Matrices of the type {sklearn_type!r} need the shape {expected}, not {compact.shape}.")
    if sklearn_type in ("diag", "spherical"):
        return compact.reshape(count, -1, 1) * np.eye(dimensions)
    return np.broadcast_to(compact, shape)


def normal_component(mean: Any, covariance: Any, dimensions: int) -> dict[str, Any]:
    """A normal in its JSON shape. A mean or a covariance that is None is left out."""
    if dimensions == 1:
        family, values = "normal", {"mean": mean, "variance": covariance}
    else:
        family, values = "multivariate_normal", {"mean": mean, "covariance": covariance}
    given = {name: np.squeeze(value).tolist() for name, value in values.items() if value is not None}
    return {"family": family, **given}


def type_that_holds(normals: Sequence[Plain], sklearn_type: str) -> str:
    """`sklearn_type`, or "full" if its shape cannot hold the covariances, as for spheres on standardized columns."""
    full, compact = (gaussian_attributes(normals, kind)["covariances_"] for kind in ("full", sklearn_type))
    restored = full_matrices(compact, sklearn_type, *full.shape[:2])
    return sklearn_type if np.allclose(restored, full, rtol=1e-9, atol=0) else "full"


def gaussian_attributes(normals: Sequence[Plain], sklearn_type: str) -> dict[str, Any]:
    """The parameters of a `GaussianMixture`, in the shapes of that covariance type."""
    means = np.array([np.atleast_1d(one["mean"]) for one in normals], float)
    full = np.array([np.atleast_2d(one.get("covariance", one.get("variance"))) for one in normals], float)
    factors = np.triu(np.linalg.inv(np.linalg.cholesky(full)).transpose(0, 2, 1))
    compact: Callable[[Any], Any] = {
        "full": lambda matrices: matrices,
        "tied": lambda matrices: matrices[0],
        "diag": lambda matrices: matrices.diagonal(axis1=1, axis2=2).copy(),
        "spherical": lambda matrices: matrices[:, 0, 0],
    }[sklearn_type]
    return {
        "weights_": np.array([one.get("weight", 1.0) for one in normals], float),
        "means_": means,
        "covariances_": compact(full),
        "precisions_": compact(factors @ factors.transpose(0, 2, 1)),
        "precisions_cholesky_": compact(factors),
    }


def to_sklearn(model: Plain, fit: Plain | None = None) -> Any:
    from sklearn.mixture import GaussianMixture

    for one in model["components"]:
        if one["family"] not in ("normal", "multivariate_normal"):
            mend = " The fit added it: fit with robust=False for normals alone." * bool(one.get("added"))
            raise InputError(f"A GaussianMixture holds only normals, and this model has a {one['family']}.{mend}")
    sklearn_type = SKLEARN_TYPES.get(fit["covariance_type"], "full") if fit else "full"
    sklearn_type = type_that_holds(model["components"], sklearn_type)
    mixture = GaussianMixture(len(model["components"]), covariance_type=sklearn_type)
    fitted = gaussian_attributes(model["components"], sklearn_type)
    fitted |= {"weights_": np.array(weights_of(model["components"])), "n_features_in_": fitted["means_"].shape[1]}
    fitted |= {
        "converged_": fit["converged"] if fit else True,
        "n_iter_": fit["iterations"] if fit else 0,
        "lower_bound_": fit["log_likelihood"] / fit["n"] if fit else -math.inf,
    }
    if model.get("columns"):
        fitted["feature_names_in_"] = np.array(model["columns"], object)
    vars(mixture).update(fitted)
    return mixture


def from_sklearn(mixture: Any) -> dict[str, Any]:
    if hasattr(mixture, "model_"):  # ours, which may hold more than normals
        return dict(mixture.model_.model_dump(exclude_none=True))
    if not hasattr(mixture, "covariances_"):
        raise InputError("This is no fitted GaussianMixture. Call its fit first.")
    count, dimensions = mixture.means_.shape
    covariances = full_matrices(mixture.covariances_, mixture.covariance_type, count, dimensions)
    covariances = (covariances + covariances.transpose(0, 2, 1)) / 2  # in single precision they are lopsided
    triples = zip(mixture.weights_.tolist(), mixture.means_, covariances, strict=True)
    components = [{**normal_component(mean, spread, dimensions), "weight": weight} for weight, mean, spread in triples]
    names = list(getattr(mixture, "feature_names_in_", ()))
    return {"components": components, **({"columns": names} if len(names) > 1 else {})}
