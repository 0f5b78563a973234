"""Whatever the status of a fit of classes or of regressions, its model can be evaluated and drawn from."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

COLUMN_FAMILIES = {
    "number": ["normal", "student_t", "gamma", "lognormal", "weibull", "exponential", "skew_normal", "uniform"],
    "count": ["poisson", "negative_binomial", "categorical", "normal"],
    "flag": ["binomial", "categorical"],
    "word": ["categorical"],
}
OUTCOMES = {
    "number": ["normal", "student_t", "lognormal", "gamma", "exponential", "weibull"],
    "count": ["poisson", "negative_binomial", "binomial"],
    "flag": ["binomial"],
}
COUNTS = [{}, {"count": 2}, {"count": 4}, {"min_count": 0, "max_count": 2}, {"weight": 0.3, "fixed": ["weight"]}]
FLAWS = ["none", "none", "repeated", "scaled", "offset", "gaps", "outlier"]
GROSS = 10**7
"""As a covariate it can take a log link's draws past all numbers, which /simulate rightly refuses."""

options = st.fixed_dictionaries(
    {
        "search": st.sampled_from(["global", "local"]),
        "criterion": st.sampled_from(["bic", "aic", "icl"]),
        "max_iterations": st.sampled_from([1, 4, 200]),
        "accelerate": st.booleans(),
        "robust": st.booleans(),
        "time_limit": st.sampled_from([1e-4, 0.1]),
        "include": st.sampled_from([[], ["standard_errors"], ["posteriors", "labels", "trace"]]),
    }
)


def column(rng, kind, n, flaw):
    if kind == "word":
        cells = rng.choice(["a", "b", "c"], n)
    else:
        cells = {"number": rng.gamma(4, 1.5, n), "count": rng.poisson(3, n), "flag": rng.integers(2, size=n)}[kind]
    if flaw == "repeated":
        cells[: n // 2] = cells[0]
    elif kind == "number" and flaw == "scaled":
        cells *= 10.0 ** rng.integers(-60, 60)
    elif kind == "number" and flaw == "offset":
        cells += 10.0 ** rng.integers(6, 15)
    elif kind in ("number", "count") and flaw == "outlier":
        cells[0] = GROSS
    return [None if flaw == "gaps" and rng.random() < 0.2 else cell for cell in cells.tolist()]


def with_row_roles(draw, rng, table, n):
    """Those that /evaluate takes too."""
    roles = {}
    if draw(st.booleans()):
        table["w"], roles["sample_weights"] = rng.integers(1, 50, n), "w"
    if draw(st.integers(0, 4)) == 0:
        table["k"], roles["known_labels"] = [0, *[None] * (n - 1)], "k"
    return roles


@st.composite
def classes(draw):
    rng, n = np.random.default_rng(draw(st.integers(0, 999))), draw(st.sampled_from([5, 14, 70]))
    kinds = draw(st.lists(st.sampled_from(list(COLUMN_FAMILIES)), min_size=1, max_size=4))
    table = {f"c{j}": column(rng, kind, n, draw(st.sampled_from(FLAWS))) for j, kind in enumerate(kinds)}
    families = {name: draw(st.sampled_from(COLUMN_FAMILIES[kind])) for name, kind in zip(table, kinds, strict=True)}
    entries = st.lists(st.sampled_from(COUNTS).map({"family": "independent"}.__or__), min_size=1, max_size=2)
    asked = {"column_families": families, "components": draw(st.none() | st.integers(1, 4) | entries)}
    return table, asked, with_row_roles(draw, rng, table, n)


@st.composite
def regressions(draw):
    rng, n = np.random.default_rng(draw(st.integers(0, 999))), draw(st.sampled_from([6, 14, 70]))
    kinds = draw(st.lists(st.sampled_from(list(COLUMN_FAMILIES)), min_size=1, max_size=3))
    table = {f"c{j}": column(rng, kind, n, draw(st.sampled_from(FLAWS))) for j, kind in enumerate(kinds)}
    asked, kind = {"covariates": list(table), "columns": ["y"]}, draw(st.sampled_from(list(OUTCOMES)))
    table["y"], family = column(rng, kind, n, draw(st.sampled_from(FLAWS))), draw(st.sampled_from(OUTCOMES[kind]))
    if kinds[0] == "number" and kind == "number" and draw(st.integers(0, 4)) == 0:
        table["y"] = [cell and 2 * cell + 1 for cell in table["c0"]]
    if kind == "count" and (family == "binomial" or draw(st.booleans())):
        table["size"], asked["trials" if family == "binomial" else "exposure"] = rng.integers(15, 30, n), "size"
    roles = with_row_roles(draw, rng, table, n)
    if kind == "number" and draw(st.integers(0, 3)) == 0:
        table["seen"], roles["event"] = rng.random(n) < 0.7, "seen"
    counts = [*COUNTS, {"count": 2, "shared": ["variance"]}] if family == "normal" else COUNTS
    entries = draw(st.lists(st.sampled_from(counts).map({"family": family}.__or__), min_size=1, max_size=2))
    if kind == "count" and draw(st.booleans()):
        entries.append({"family": "point_mass", "value": 0, "min_count": 0, "max_count": 1})
    return table, asked | {"components": entries}, roles


def check_usable(post, table, result, roles, covariates=()):
    model = result["model"]
    assert sum(own["weight"] for own in model["components"]) == pytest.approx(1, abs=1e-9)
    evaluated = post("/evaluate", table, model=model, **roles)
    assert evaluated["log_likelihood"] == pytest.approx(result["log_likelihood"], rel=1e-5, abs=1e-4)
    used = [*covariates, "y"] if covariates else []
    whole = [row for row in range(len(table["c0"])) if all(table[name][row] not in (None, GROSS) for name in used)]
    rows = {name: [cells[row] for row in whole] for name, cells in table.items()} if covariates else None
    drawn = post("/simulate", rows, model=model, n=5, seed=0)["data"]["table"]
    assert all(cell is not None for cells in drawn.values() for cell in cells)


@pytest.mark.parametrize("problems", [classes(), regressions()], ids=["classes", "regressions"])
@settings(
    max_examples=200,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(data=st.data(), options=options)
def test_a_model_is_usable_or_refused(send, post, problems, data, options):
    table, asked, roles = data.draw(problems)
    response = send("/fit/mixture", table, **asked, **roles, **options)
    assert response.status_code in (200, 422)
    if response.status_code == 200:
        check_usable(post, table, response.json(), roles, asked.get("covariates", ()))


def test_a_class_may_have_more_columns_than_a_word_has_bits(fit, post):
    cells = np.random.default_rng(0).gamma(3, 2, (70, 40))
    table = {f"c{j}": own for j, own in enumerate(cells)}
    check_usable(post, table, fit(table, column_families=dict.fromkeys(table, "gamma"), components=1), {})
