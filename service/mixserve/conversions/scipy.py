"""Models to and from SciPy's distributions."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mixserve.conversions import Plain, weights_of
from mixserve.core.errors import InputError
from mixserve.core.families import FAMILIES


class _Twin(NamedTuple):
    """A distribution of `scipy.stats`, and the change of parameters each way."""

    name: str
    there: Callable[..., dict[str, Any]]
    back: Callable[..., dict[str, Any]]
    shifts: bool = False
    """Whether the family has a counterpart of `loc`."""


def _with_shape(name: str, key: str, sign: int) -> _Twin:
    return _Twin(
        name,
        lambda location, scale, shape: {key: sign * shape, "loc": location, "scale": scale},
        lambda loc, scale, **own: {"location": loc, "scale": scale, "shape": sign * own[key]},
        shifts=True,
    )


_TWINS = {
    "normal": _Twin(
        "norm",
        lambda mean, variance: {"loc": mean, "scale": math.sqrt(variance)},
        lambda loc, scale: {"mean": loc, "variance": scale**2},
        shifts=True,
    ),
    "exponential": _Twin("expon", lambda rate: {"scale": 1 / rate}, lambda scale: {"rate": 1 / scale}),
    "gamma": _Twin(
        "gamma", lambda shape, rate: {"a": shape, "scale": 1 / rate}, lambda a, scale: {"shape": a, "rate": 1 / scale}
    ),
    "lognormal": _Twin(
        "lognorm",
        lambda log_mean, log_variance: {"s": math.sqrt(log_variance), "scale": math.exp(log_mean)},
        lambda s, scale: {"log_mean": math.log(scale), "log_variance": s**2},
    ),
    "weibull": _Twin(
        "weibull_min", lambda shape, scale: {"c": shape, "scale": scale}, lambda c, scale: {"shape": c, "scale": scale}
    ),
    "student_t": _Twin(
        "t",
        lambda location, scale, df: {"df": df, "loc": location, "scale": scale},
        lambda df, loc, scale: {"location": loc, "scale": scale, "df": df},
        shifts=True,
    ),
    "beta": _Twin("beta", lambda alpha, beta: {"a": alpha, "b": beta}, lambda a, b, scale: {"alpha": a, "beta": b}),
    "uniform": _Twin(
        "uniform",
        lambda low, high: {"loc": low, "scale": high - low},
        lambda loc, scale: {"low": loc, "high": loc + scale},
        shifts=True,
    ),
    "gumbel": _Twin(
        "gumbel_r",
        lambda location, scale: {"loc": location, "scale": scale},
        lambda loc, scale: {"location": loc, "scale": scale},
        shifts=True,
    ),
    "generalized_extreme_value": _with_shape("genextreme", "c", -1),
    "generalized_pareto": _with_shape("genpareto", "c", 1),
    "skew_normal": _with_shape("skewnorm", "a", 1),
    "loglogistic": _Twin(
        "fisk", lambda shape, scale: {"c": shape, "scale": scale}, lambda c, scale: {"shape": c, "scale": scale}
    ),
    "beta_binomial": _Twin(
        "betabinom",
        lambda alpha, beta, trials: {"n": trials, "a": alpha, "b": beta},
        lambda n, a, b, scale: {"alpha": a, "beta": b, "trials": n},
    ),
    "poisson": _Twin("poisson", lambda rate: {"mu": rate}, lambda mu, scale: {"rate": mu}),
    "binomial": _Twin(
        "binom",
        lambda probability, trials: {"n": trials, "p": probability},
        lambda n, p, scale: {"probability": p, "trials": n},
    ),
    "negative_binomial": _Twin(
        "nbinom",
        lambda mean, size: {"n": size, "p": size / (size + mean)},
        lambda n, p, scale: {"mean": n * (1 - p) / p, "size": n},
    ),
}


def _frozen(component: Plain) -> Any:
    from scipy import stats

    family = component["family"]
    values = {name: value for name, value in component.items() if name not in ("family", "weight", "added")}
    if twin := _TWINS.get(family):
        moved = {"loc": values.pop("shift")} if "shift" in values else {}
        return getattr(stats, twin.name)(**twin.there(**values), **moved)
    if family == "point_mass":
        return stats.rv_discrete(values=([values["value"]], [1.0]))()
    if family == "multivariate_normal":
        # Given the matrix itself, SciPy takes columns of very different scales for a singular one.
        covariance = stats.Covariance.from_cholesky(np.linalg.cholesky(values["covariance"]))
        return stats.multivariate_normal(values["mean"], covariance)
    if family == "multivariate_t":
        return stats.multivariate_t(values["location"], values["scale"], values["df"])
    raise InputError(f"SciPy has no counterpart of a {family}.")


def scipy_components(model: Plain) -> list[tuple[float, Any]]:
    return list(zip(weights_of(model["components"]), map(_frozen, model["components"]), strict=True))


@cache
def _variable_class(name: str) -> Any:
    """`scipy.stats.Mixture` holds only SciPy's newer kind of distribution, the random variable."""
    from scipy import stats

    return stats.make_distribution(getattr(stats, name))


def to_scipy(model: Plain) -> Any:
    from scipy import stats

    weights, parts = zip(*scipy_components(model), strict=True)
    if not all(isinstance(getattr(part, "dist", None), stats.rv_continuous) for part in parts):
        if len(parts) == 1:
            return parts[0]
        raise InputError("SciPy mixes only continuous distributions of one dimension. Use scipy_components().")
    variables = []
    for part in parts:
        shapes = dict(part.kwds)
        loc, scale = shapes.pop("loc", 0.0), shapes.pop("scale", 1.0)
        if part.dist.name == "norm":
            variables.append(stats.Normal(mu=loc, sigma=scale))
        elif part.dist.name == "uniform":
            variables.append(stats.Uniform(a=loc, b=loc + scale))
        else:
            variables.append(_variable_class(part.dist.name)(**shapes) * scale + loc)
    return stats.Mixture(variables, weights=weights)


def _shape_names(distribution: Any) -> list[str]:
    return distribution.shapes.replace(",", " ").split() if distribution.shapes else []


def _as_frozen(variable: Any) -> Any:
    """The frozen distribution that a random variable equals, if there is one among the twins."""
    from scipy import stats

    loc, scale = 0.0, 1.0
    if type(variable).__name__ == "ShiftedScaledDistribution":
        loc, scale, variable = variable.loc, variable.scale, variable._dist
    if scale > 0 and isinstance(variable, stats.Normal):
        return stats.norm(loc + scale * variable.mu, scale * variable.sigma)
    if scale > 0 and isinstance(variable, stats.Uniform):
        return stats.uniform(loc + scale * variable.a, scale * (variable.b - variable.a))
    for twin in _TWINS.values() if scale > 0 else ():
        classic = getattr(stats, twin.name)
        shapes = {name: getattr(variable, name, None) for name in _shape_names(classic)}
        is_like = isinstance(classic, stats.rv_continuous) and None not in shapes.values()
        if is_like and repr(_variable_class(twin.name)(**shapes)) == repr(variable):
            return classic(**shapes, loc=loc, scale=scale)
    raise InputError(f"No family matches {variable}. Give a frozen distribution, such as scipy.stats.norm(0, 1).")


def _component(given: Any) -> dict[str, Any]:
    if type(given).__name__ == "multivariate_normal_frozen":
        return {"family": "multivariate_normal", "mean": given.mean.tolist(), "covariance": given.cov.tolist()}
    if type(given).__name__ == "multivariate_t_frozen":
        values = {"location": given.loc.tolist(), "scale": given.shape.tolist(), "df": float(given.df)}
        return {"family": "multivariate_t", **values}
    frozen = given if hasattr(given, "dist") else _as_frozen(given)
    named = dict(zip([*_shape_names(frozen.dist), "loc", "scale"], frozen.args, strict=False)) | frozen.kwds
    if any(map(np.ndim, named.values())):
        raise InputError("This distribution has arrays for parameters. Give a list of distributions instead.")
    values = {"loc": 0.0, "scale": 1.0} | {name: float(value) for name, value in named.items()}
    if len(getattr(frozen.dist, "xk", ())) == 1:
        return {"family": "point_mass", "value": float(frozen.dist.xk[0]) + values["loc"]}
    for family, twin in _TWINS.items():
        if twin.name == frozen.dist.name:
            if values["loc"] and "shift" in FAMILIES[family].optional:
                shift = values.pop("loc")
                return {"family": family, **twin.back(**values), "shift": shift}
            if (not twin.shifts and values.pop("loc")) or (family == "beta" and values["scale"] != 1):
                raise InputError(f"A {family} cannot be moved or stretched so. Transform the data instead.")
            return {"family": family, **twin.back(**values)}
    known = ", ".join(twin.name for twin in _TWINS.values())
    raise InputError(f"No family matches SciPy's {frozen.dist.name}. These have one: {known}.")


def from_scipy(distributions: Any, weights: Iterable[float] | None = None) -> dict[str, Any]:
    if hasattr(distributions, "components"):
        distributions, weights = distributions.components, distributions.weights if weights is None else weights
    parts = list(distributions) if isinstance(distributions, Iterable) else [distributions]
    shares = [1 / len(parts) for _ in parts] if weights is None else list(map(float, weights))
    if len(shares) != len(parts):
        raise InputError(f"There are {len(shares)} weights for {len(parts)} distributions. Give one for each.")
    return {"components": [{**_component(part), "weight": share} for part, share in zip(parts, shares, strict=True)]}
