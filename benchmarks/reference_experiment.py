"""Feng Hang and Wang Shengbing's experiment: the figures of docs/reference-experiment.md."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.calls import print_header, print_row
from mixserve.core import FitOptions, fit_mixture, simulate, study_sensitivity
from mixserve.plots import plot

IMAGES = Path(__file__).parents[1] / "docs" / "images"
SIZE, SAMPLES, RANDOM_STARTS, SEED = 1000, 200, 10, 1
DEFAULT = FitOptions(tolerance=1e-3)
TEXTBOOK = replace(DEFAULT, search="local", accelerate=False)
REACHED = 0.01
STARTS = [  # weights, then each normal's mean and standard deviation, then the rates; the first is the truth
    ((0.15, 0.35, 0.15, 0.35), ((5, 1), (8, 1.2)), (5, 8)),
    ((0.1, 0.2, 0.3, 0.4), ((1, 1), (2, 1)), (0.1, 0.2)),
    ((0.3, 0.2, 0.3, 0.2), ((3, 1), (6, 1)), (0.3, 0.4)),
    ((0.25,) * 4, ((5, 1), (10, 1)), (0.5, 0.6)),
]


def components(family: str, weights: tuple, normals: tuple, rates: tuple) -> list[dict]:
    parts = [{"family": "normal", "mean": mean, "variance": sd**2} for mean, sd in normals]
    parts += [{"family": family, "rate": rate} for rate in rates]
    return [part | {"weight": weight} for part, weight in zip(parts, weights, strict=True)]


def figures_of(parts: list[dict]) -> list[np.ndarray]:
    """Weights, means, standard deviations and rates, with each family's components in rising order."""
    parts = sorted(parts, key=lambda part: (part["family"] != "normal", part.get("mean", part.get("rate"))))
    weights, means, variances, rates = (
        [part[key] for part in parts if key in part] for key in ("weight", "mean", "variance", "rate")
    )
    return [np.array(weights), np.array(means), np.sqrt(variances), np.array(rates)]


def print_estimates(family: str, starts: list[list[dict]], x: np.ndarray) -> None:
    truth = figures_of(starts[0])
    print_header(
        f"{family}: start", "EM", "weights", "means", "sds", "rates", "largest errors", "log-likelihood", "iterations"
    )
    for number, start in enumerate(starts, 1):
        for name, options in (("textbook", TEXTBOOK), ("default", DEFAULT)):
            result = fit_mixture(x, start, options)
            found = figures_of(result["model"]["components"])
            errors = ", ".join(f"{np.abs(own - true).max():.2f}" for own, true in zip(found, truth, strict=True))
            estimates = [", ".join(f"{value:.2f}" for value in own) for own in found]
            steps = f"{result['iterations']:,}" + ("" if result["converged"] else f" ({result['status']})")
            print_row(number, name, *estimates, errors, f"{result['log_likelihood']:.2f}", steps)


def is_regular(result: dict) -> bool:
    """Converged; or with two components that are one, which is the maximum where the sample cannot tell them apart."""
    return result["converged"] or {warning["code"] for warning in result["warnings"]} == {"redundant_component"}


def reliability(starts: list[list[dict]]) -> tuple[list[float], tuple[float, int, dict]]:
    """How often each way reaches the best optimum that any found; and the converged run that fell shortest of it."""
    asked, hits, worst = [{"family": part["family"]} for part in starts[0]], [], (0.0, 0, {})
    for seed in range(SAMPLES):
        x = simulate({"components": starts[0]}, SIZE, seed)["data"]
        default, others = fit_mixture(x, asked, DEFAULT), [fit_mixture(x, asked, FitOptions(seed=s)) for s in (1, 2, 3)]
        runs = study_sensitivity(x, asked, TEXTBOOK, starts, RANDOM_STARTS)["runs"]
        best = max(
            (result["log_likelihood"] for result in (default, *others, *runs) if is_regular(result)), default=np.inf
        )
        reached = [is_regular(result) and result["log_likelihood"] > best - REACHED for result in (*runs, default)]
        hits.append(
            [*reached[: len(starts)], np.mean(reached[len(starts) : -1]), reached[-1], not default["converged"]]
        )
        for run in (run for run in runs if run["converged"] and default["converged"]):
            worst = max(worst, (best - run["log_likelihood"], seed, run["model"]), key=lambda found: found[0])
    return np.mean(hits, axis=0).tolist(), worst


def draw(name: str, model: dict, x: np.ndarray, truth: list[dict], **options) -> None:
    (IMAGES / f"{name}.svg").write_bytes(plot(model, x, reference={"components": truth}, **options))


def main() -> None:
    readings = {family: [components(family, *start) for start in STARTS] for family in ("poisson", "exponential")}
    for family, starts in readings.items():
        print_estimates(family, starts, simulate({"components": starts[0]}, SIZE, SEED)["data"])
    truth = readings["poisson"][0]
    x = simulate({"components": truth}, SIZE, SEED)["data"]
    model = fit_mixture(x, readings["poisson"][1], DEFAULT)["model"]
    draw("reference-components", model, x, truth, kind="components")
    draw("reference-mixture", model, x, truth)

    print_header(
        "reading", "start 1", "start 2", "start 3", "start 4", "a random start", "the default", "which says degenerate"
    )
    outcomes = {family: reliability(starts) for family, starts in readings.items()}
    for family, (shares, _) in outcomes.items():
        print_row(family, *(f"{share:.1%}" for share in shares))
    family, (gap, seed, trapped) = max(
        ((family, worst) for family, (_, worst) in outcomes.items()), key=lambda item: item[1][0]
    )
    print(f"\nThe worst converged run: {family}, sample {seed}, {gap:.1f} below the best.")
    truth = readings[family][0]
    x = simulate({"components": truth}, SIZE, seed)["data"]
    draw("reference-bad-start", trapped, x, truth, title="Textbook EM from a bad start", width=440)
    draw(
        "reference-default",
        fit_mixture(x, trapped["components"], DEFAULT)["model"],
        x,
        truth,
        title="The default",
        width=440,
    )


if __name__ == "__main__":
    main()
