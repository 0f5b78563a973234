"""What each move of the search and each clause of soundness buys: the same cases, with that one thing switched off.

Kernels are compiled with their thresholds, so each row runs in a copy of the package whose policy has been changed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import mixserve
from benchmarks.ablation_cases import MOST_SPARE, SAMPLES, SEARCHES, Sample, Search
from benchmarks.calls import print_header, print_row
from benchmarks.search import real_cases
from mixserve.core import Control, FitOptions, Workers, evaluate, fit_mixture

MOVES = {
    "Relocating": "SPLIT_SHARE = 1.0",
    "Splitting": "SPLIT_SHARE = 0.0",
    "Borrowing": "BORROW_SHARE = 0.0",
    "Remixing": "REMIX_SHARE = 0.0",
    "Shaking": "SHAKE_SHARE = 0.0",
    "Exchanging": "EXCHANGE_SHARE = 0.0",
    "Regrouping": "REGROUPED_PASS = 1e300",
}
CLAUSES = {
    "Small": "SPAN_MARGIN = -1e3",
    "Narrow": "NARROW = 1e300",
    "Scant": "SCANT_ROWS = 0.0",
    "Twin": "TWINS = -1.0",
    "Outdone": "OUTDONE = 1e300",
}
REACHED = 0.1
"""How near to a log-likelihood counts as reaching it."""
MUCH_WORSE = 0.25
"""In the mean log density of held-out rows."""
NO_LOSS = 0.01
"""A model that loses less log-likelihood without a component has no use for it."""
ONE_THREAD = Control(Workers(1))
Measured = dict[str, np.ndarray]


def generated(kinds: dict[Callable[..., Any], int]) -> Iterator[tuple[str, Any]]:
    for number, (kind, cases) in enumerate(kinds.items()):
        for case in range(cases):
            yield kind.__name__.replace("_", " "), kind(np.random.default_rng([number, case]))


def search(case: Search, seed: int) -> dict[str, float]:
    options = FitOptions(seed=seed, covariance_type="full", robust=False, time_limit=600)
    fit = fit_mixture(case.x, case.components, options, ONE_THREAD)
    return {"height": fit["log_likelihood"] if fit["converged"] else np.nan, "passes": fit["search"]["iterations"]}


def has_spare(model: dict[str, Any], x: np.ndarray) -> bool:
    """Whether some component's weight could go to another one at no loss."""
    weights = np.array([own["weight"] for own in model["components"]])
    shares = evaluate(model, x)["posteriors"]
    with np.errstate(all="ignore"):
        ratios = 1 - shares[:, :, None] + shares[:, None, :] * weights[:, None] / weights
        losses = -np.log(ratios).sum(axis=0)
    return bool((np.abs(losses[~np.eye(len(weights), dtype=bool)]) < NO_LOSS).any())


def judge(case: Sample) -> dict[str, Any]:
    """Choose the count; then ask for the true one, and for more."""
    x, held_out = case.x[: case.n], case.x[case.n :]
    entry = case.entry or {"family": "normal" if x.shape[1] == 1 else "multivariate_normal"}
    options = FitOptions(covariance_type=case.covariance_type, time_limit=600)
    most = case.clusters + case.spare
    counts = [{"min_count": 1, "max_count": most}, *({"count": count} for count in range(case.clusters, most + 1))]
    chosen, *given = fits = [fit_mixture(x, [entry | count, *case.others], options, ONE_THREAD) for count in counts]
    trusted = [fit for fit in given if fit["converged"] and not fit["warnings"]]
    heights = np.array([fit["log_likelihood"] for fit in trusted])
    scores = [evaluate(fit["model"], held_out)["log_density"].mean() if fit["converged"] else np.nan for fit in fits]
    return {
        "wrong count": sum(own["family"] == entry["family"] for own in chosen["model"]["components"]) != case.clusters,
        "held out": scores + [np.nan] * (MOST_SPARE - case.spare),
        "spare": sum(has_spare(fit["model"], x) for fit in trusted),
        "below": int((heights < np.maximum.accumulate(heights) - REACHED).sum()),
        "degenerate": sum(fit["status"] == "degenerate" for fit in given),
    }


def measure(part: str, folder: Path, seed: int) -> list[dict[str, Any]]:
    if part == "clauses":
        return [{"kind": kind, **judge(case)} for kind, case in generated(SAMPLES)]
    cases = [*(("public", Search(x, k)) for _, x, k in real_cases(folder)), *generated(SEARCHES)]
    return [{"kind": kind, **search(case, seed)} for kind, case in cases]


def measure_with(change: str, part: str, *arguments: str) -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(Path(mixserve.__file__).parent, Path(folder) / "mixserve"))
        with (copy / "core" / "policy.py").open("a") as policy:
            policy.write(change and f"{change}\n")
        command = [sys.executable, "-m", "benchmarks.ablation", *sys.argv[1:], *arguments, "--here", part]
        environment = {"MIXSERVE_CACHE_DIR": folder, **os.environ, "PYTHONPATH": folder}
        rows = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def print_moves(found: dict[str, Measured]) -> None:
    """A search misses if any row's search of the same case ended higher, or alone found a sound optimum."""
    best, whole = np.fmax.reduce([own["height"] for own in found.values()]), found["Nothing"]
    kinds = {kind: whole["kind"] == kind for kind in whole["kind"]}
    titles = [f"{kind}, of {cases.sum()}" for kind, cases in kinds.items()]
    print_header("without", *titles, "all misses", "log-likelihood lost", "passes")
    for name, own in found.items():
        gaps, passes = best - own["height"], own["passes"].sum() / whole["passes"].sum()
        misses = [(np.isfinite(best) & ~(gaps <= REACHED))[cases].sum() for cases in kinds.values()]
        print_row(name, *misses, sum(misses), f"{np.nansum(gaps):.0f}", f"{passes:.2f}×")


def print_clauses(found: dict[str, Measured]) -> None:
    """Held-out rows compare the fits that converged both with the clause and without it."""
    print_header(
        "without", "wrong count", "predicts worse", "predicts better", "unwarned spare", "below a smaller", "degenerate"
    )
    for name, own in found.items():
        gains = own["held out"] - found["Nothing"]["held out"]
        worse, better = (gains < -MUCH_WORSE).sum(), (gains > MUCH_WORSE).sum()
        print_row(
            name, own["wrong count"].sum(), worse, better, *(own[of].sum() for of in ("spare", "below", "degenerate"))
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="a folder with any of the public sets, as CSV")
    parser.add_argument("--seed", type=int, default=0, help="of the searches")
    parser.add_argument("--here", choices=["moves", "clauses"], help="measure this package alone, and print JSON")
    arguments = parser.parse_args()
    if arguments.here:
        print(json.dumps(measure(arguments.here, arguments.data, arguments.seed)))
        return
    chance = measure_with("", "moves", "--seed", str(arguments.seed + 1))
    moves = {name: measure_with(change, "moves") for name, change in MOVES.items()}
    print_moves({"Nothing": measure_with("", "moves"), "Nothing, on another seed": chance, **moves})
    print_clauses({name: measure_with(change, "clauses") for name, change in {"Nothing": "", **CLAUSES}.items()})


if __name__ == "__main__":
    main()
