"""Results as text for people."""

from mixserve import summaries
from mixserve.formats.result_tables import simulation_headings
from mixserve.summaries import Result, Table, harmless, number

MOST_ROWS = 40


def _candidates(fit: Result) -> list[str]:
    candidates, scores = fit["candidates"], ("log_likelihood", "bic", "aic", "icl")
    chosen = min(
        candidates, key=lambda one: (one["covariance_type"] != fit["covariance_type"], abs(one["bic"] - fit["bic"]))
    )
    best_at = {tuple(chosen["counts"]): chosen}
    for one in sorted(candidates, key=lambda one: (one["status"] == "degenerate", one["bic"])):
        best_at.setdefault(tuple(one["counts"]), one)
    rows = [
        [
            "+".join(map(str, one["counts"])) + " *" * (one is chosen),
            one["covariance_type"],
            one["status"],
            # A collapsed component makes the likelihood as high as it likes, so such scores compare with nothing.
            *("-" if one["status"] == "degenerate" and one is not chosen else f"{one[name]:.2f}" for name in scores),
        ]
        for _, one in sorted(best_at.items())
    ]
    return [
        *Table(["counts", "covariance", "status", "log-likelihood", "BIC", "AIC", "ICL"], rows, 3).lines(),
        "* chosen" + "; each count shows its best covariance type" * (len(rows) < len(candidates)),
        *["These scores include penalties, so they differ from those above."] * fit["regularized"],
    ]


def fit_lines(fit: Result) -> list[str]:
    lines = summaries.of_fit(fit).lines()
    if fit["status"] in ("max_iterations", "time_limit"):
        lines[0] += f" (--{fit['status'].replace('_', '-')})"
    if "candidates" in fit and "skipped" not in fit:  # a ranking of families is in the summary
        lines += ["", *_candidates(fit)]
    if unseen := [name for name in ("trace", "posteriors", "labels") if name in fit]:
        lines += ["", f"For {' and '.join(unseen)}, use --json."]
    return lines


def batch_lines(batch: Result) -> list[str]:
    lines = []
    for outcome in batch["results"]:
        own = fit_lines(outcome["result"]) if "result" in outcome else ["No fit."]
        lines += [f"== {harmless(str(outcome['id']))} ==", *own, ""]
    return lines[:-1]


def _rest(count: int) -> list[str]:
    return [f"... and {count - MOST_ROWS:,} more rows. For all, use --csv or -o FILE."] * (count > MOST_ROWS)


def simulation_lines(result: Result, names: list[str] | None, n: float) -> list[str]:
    if isinstance(drawn := result["data"], dict):
        names, drawn = list(drawn["table"]), [list(row) for row in zip(*drawn["table"].values(), strict=True)]
    rows = [row if isinstance(row, list) else [row] for row in drawn[:MOST_ROWS]]
    headings = simulation_headings(names, len(rows[0]), "labels" in result)
    if "labels" in result:
        rows = [[*row, label] for row, label in zip(rows, result["labels"], strict=False)]
    table = Table(headings, [[own if isinstance(own, str) else number(own) for own in row] for row in rows]).lines()
    return [*table, *_rest(int(n)), f"seed {result['seed']}"]


def evaluation_lines(result: Result, fields: Result) -> list[str]:
    lines = []
    if "log_likelihood" in result:
        shown = ("means", "log_density", "cdf", "survival", "p_values", "labels", "posteriors")
        names = [name for name in fields.get("fields") or shown if name in result]
        values, n, rows = fields.get("data"), len(result[names[0]]) if names else 0, []
        is_flat = isinstance(values, list) and not isinstance(values[0], list)
        for at in range(min(n, MOST_ROWS)):
            numbers = [fields["data"][at] if is_flat else at, *(result[name][at] for name in names)]
            rows.append([number(max(own) if isinstance(own, list) else own) for own in numbers])
        headings = ["x" if is_flat else "row", *(name.removesuffix("s") for name in names)]
        total = result["log_likelihood"]
        summary = "Some values are impossible under the model." if total is None else f"log-likelihood {total:.2f}"
        lines += [*Table(headings, rows).lines(), *_rest(n), summary, *summaries.of_tests(result), ""]
    if "quantiles" in result:
        triples = zip(fields["probabilities"], result["quantiles"], result["tail_means"], strict=True)
        rows = [[repr(probability), number(quantile), number(mean)] for probability, quantile, mean in triples]
        lines += [*Table(["probability", "quantile", "tail mean"], rows).lines(), ""]
    return lines[:-1]
