"""Latent classes, against SciPy."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from pytest import approx
from scipy import optimize, special, stats

from benchmarks import generated_tables
from tests.core.reference import codes

TWINS = {
    "normal": lambda p: stats.norm(p["mean"], p["variance"] ** 0.5).logpdf,
    "lognormal": lambda p: stats.lognorm(p["log_variance"] ** 0.5, scale=np.exp(p["log_mean"])).logpdf,
    "gamma": lambda p: stats.gamma(p["shape"], scale=1 / p["rate"]).logpdf,
    "weibull": lambda p: stats.weibull_min(p["shape"], scale=p["scale"]).logpdf,
    "beta": lambda p: stats.beta(p["alpha"], p["beta"]).logpdf,
    "student_t": lambda p: stats.t(p["df"], p["location"], p["scale"]).logpdf,
    "uniform": lambda p: stats.uniform(p["low"], p["high"] - p["low"] + 1e-12).logpdf,
    "poisson": lambda p: stats.poisson(p["rate"]).logpmf,
    "binomial": lambda p: stats.binom(p["trials"], p["probability"]).logpmf,
    "negative_binomial": lambda p: stats.nbinom(p["size"], p["size"] / (p["size"] + p["mean"])).logpmf,
    "categorical": lambda p: lambda cells: np.log([p["probabilities"][str(cell).lower()] for cell in cells]),
}


def log_likelihood(components, table):
    logs = np.log([[own["weight"]] * len(next(iter(table.values()))) for own in components])
    for own, row in zip(components, logs, strict=True):
        for name, column in own["columns"].items():
            there = np.array([cell is not None and cell == cell for cell in table[name]])
            row[there] += TWINS[column["family"]](column)(
                [cell for cell, has in zip(table[name], there, strict=True) if has]
            )
    return special.logsumexp(logs, axis=0).sum()


def patients(n=600, seed=0):
    rng = np.random.default_rng(seed)
    ill = rng.random(n) < 0.35
    ward = np.where(rng.random(n) < np.where(ill, 0.8, 0.1), "east", rng.choice(["north", "west"], n))
    return {
        "pulse": np.where(rng.random(n) < 0.1, np.nan, rng.normal(70 + 25 * ill, 7).round(1)),
        "stays": rng.poisson(1 + 6 * ill),
        "ward": np.where(rng.random(n) < 0.1, None, ward).tolist(),
        "smoker": (rng.random(n) < 0.2 + 0.5 * ill).tolist(),
    }


def test_auto_finds_the_families_the_count_and_the_likelihood(fit):
    result = fit(table := patients(), column_families="auto")
    assert result["column_families"] == dict(
        zip(table, ["normal", "poisson", "categorical", "categorical"], strict=True)
    )
    assert result["converged"] and not result["warnings"] and result["n_parameters"] == 2 * 6 + 1
    assert result["n_missing"] == np.isnan(table["pulse"]).sum() + table["ward"].count(None)
    assert result["log_likelihood"] == approx(log_likelihood(result["model"]["components"], table), abs=1e-8)


def test_any_family_serves_a_column(fit):
    rng = np.random.default_rng(1)
    g = rng.integers(2, size=1500)
    table = {
        "gamma": rng.gamma(2 + 5 * g),
        "weibull": rng.weibull(2 + g) * (1 + g),
        "beta": rng.beta(2 + 3 * g, 3),
        "student_t": rng.standard_t(3, 1500) + 2 * g,
        "lognormal": rng.lognormal(g),
        "uniform": rng.random(1500),
        "binomial": rng.binomial(6, 0.3 + 0.3 * g),
        "negative_binomial": rng.negative_binomial(2, 0.3 - 0.2 * g),
        "categorical": (rng.integers(20, size=1500) + 5 * g).tolist(),
    }
    families = {name: name for name in table} | {"binomial": {"family": "binomial", "trials": 6}}
    result = fit(table, components=2, column_families=families)
    components = result["model"]["components"]
    assert result["converged"] and result["log_likelihood"] == approx(log_likelihood(components, table), abs=1e-6)
    for name, key in [("gamma", "shape"), ("weibull", "scale"), ("beta", "alpha"), ("student_t", "df")]:
        column = components[0]["columns"][name]
        for factor in (1.01, 1 / 1.01):
            column[key] *= factor
            assert log_likelihood(components, table) < result["log_likelihood"]
            column[key] /= factor


def test_standard_errors_are_those_of_the_observed_information(fit):
    rng = np.random.default_rng(2)
    g = rng.random(800) < 0.4
    table = {"x": rng.poisson(2 + 6 * g), "yes": (rng.random(800) < 0.2 + 0.6 * g).tolist()}
    result = fit(table, components=2, column_families="auto", include=["standard_errors"])

    def flat(own):
        rates = [one["columns"]["x"]["rate"] for one in own]
        return np.array([own[0]["weight"], *rates, *(one["columns"]["yes"]["probabilities"]["true"] for one in own)])

    def height(p):
        both = stats.poisson.pmf(table["x"], p[1:3, None]) * stats.bernoulli.pmf(table["yes"], p[3:, None])
        return np.log([p[0], 1 - p[0]] @ both).sum()

    best = flat(result["model"]["components"])
    curvature = optimize.approx_fprime(best, lambda p: optimize.approx_fprime(p, height, 1e-5), 1e-5)
    assert flat(result["standard_errors"]) == approx(np.linalg.inv(-curvature).diagonal() ** 0.5, rel=5e-3)


def test_a_level_at_0_has_no_error_and_spoils_no_other(fit):
    table = {"x": [*np.linspace(0, 1, 60), *np.linspace(9, 10, 60)], "c": ["a", "b"] * 30 + ["a", "b", "c"] * 20}
    errors = fit(table, components=2, column_families="auto", include=["standard_errors"])["standard_errors"]
    half = approx((0.25 / 60) ** 0.5, rel=1e-4)
    assert errors[0]["columns"]["c"]["probabilities"] == {"a": half, "b": half, "c": None}


def test_weights_count_as_repeats(fit):
    table, times = patients(200), np.arange(200) % 3
    repeated = {name: np.repeat(np.array(cells, object), times).tolist() for name, cells in table.items()}
    weighted = fit(table | {"n": times}, components=2, column_families="auto", sample_weights="n")
    assert weighted["log_likelihood"] == approx(fit(repeated, components=2, column_families="auto")["log_likelihood"])


def test_every_format_gives_one_model(client, fit):
    table = patients(300)
    expected = fit(table, components=2, columns=list(table))["model"]["components"]
    arrow = pa.table({name: pa.array(cells, from_pandas=True) for name, cells in table.items()})
    pq.write_table(arrow, parquet := io.BytesIO())
    pyarrow.csv.write_csv(arrow, text := io.BytesIO())
    as_r_writes = text.getvalue().replace(b",,", b",NA,").replace(b"true", b"TRUE").replace(b"false", b"FALSE")
    for body in (parquet.getvalue(), as_r_writes):
        found = client.post("/fit/mixture?components=2&column_families=auto", files={"data": body}).json()
        for name in ("ward", "smoker"):
            shares = found["model"]["components"][0]["columns"][name]["probabilities"]
            assert shares == approx(expected[0]["columns"][name]["probabilities"], abs=1e-4)


def test_an_unseen_level_is_named_and_counts_as_missing(fit, post):
    model = fit(patients(), components=2, column_families="auto")
    rows = {"smoker": [True] * 2, "ward": ["roof", None], "stays": [8, 8], "pulse": [99, 99]}
    scored = post("/evaluate", rows, model=model)
    assert scored["labels"] == [1, 1] and scored["log_density"][0] == scored["log_density"][1]
    assert codes(scored) == ["unseen_levels"] and "'roof' in 'ward'" in scored["warnings"][0]["message"]


def test_draws_follow_the_model_in_every_format(fit, post, send):
    model = fit(patients(), components=2, column_families="auto")["model"]
    drawn = post("/simulate", model=model, n=20_000, seed=1, include=["labels"])
    own, ill = model["components"][1]["columns"], np.array(drawn["labels"]) == 1
    table = {name: np.array(cells)[ill] for name, cells in drawn["data"]["table"].items()}
    assert np.mean(table["ward"] == "east") == approx(own["ward"]["probabilities"]["east"], abs=0.02)
    assert table["stays"].mean() == approx(own["stays"]["rate"], abs=0.1)
    text = send("/simulate", model=model, n=20_000, seed=1, accept="text/csv").content
    assert pyarrow.csv.read_csv(io.BytesIO(text))["ward"].to_pylist() == drawn["data"]["table"]["ward"]


def test_a_model_is_a_start_and_the_studies_run(fit, post, send):
    result = fit(table := patients(), components=2, column_families="auto")
    again = fit(table, components=result["model"]["components"], column_families="auto", search="local")
    assert again["iterations"] < 5 and again["log_likelihood"] == approx(result["log_likelihood"])
    assert post("/study/sensitivity", table, components=2, column_families="auto")["reached_best"] > 0.5
    study = post("/study/recovery", model=result, n=500, replicates=60, seed=1)
    assert "columns[ward][probabilities][east]" in [own["parameter"] for own in study["parameters"]]
    assert np.mean([own["coverage"] for own in study["parameters"]]) == approx(0.95, abs=0.03)
    options = {"components": 2, "column_families": "auto", "include": ["standard_errors"]}
    assert "columns_se[stays][rate]" in send("/fit/mixture", table, "text/csv", **options).text


def test_each_group_of_a_batch_has_its_own_levels(post):
    table = {"site": ["a"] * 40 + ["b"] * 40, "x": np.sin(np.arange(80)), "c": ["p", "q"] * 20 + ["q", "r"] * 20}
    results = post("/fit/batch", table, group_by="site", column_families="auto", components=1)["results"]
    levels = [list(own["result"]["model"]["components"][0]["columns"]["c"]["probabilities"]) for own in results]
    assert levels == [["p", "q"], ["q", "r"]]


def test_auto_leaves_out_what_only_names_the_rows(fit):
    table = patients(100) | {"id": np.arange(100), "email": [f"{i}@example.org" for i in range(100)], "x": [None] * 100}
    result = fit(table, components=2, column_families="auto")
    assert result["columns"] == list(patients()) and codes(result) == ["columns_left_out"]


def test_gross_outliers_do_not_hide_the_classes(fit):
    table = patients()
    table["pulse"][:2] = -999, 9999
    result = fit(table, column_families="auto")
    centres = [own["columns"]["pulse"]["location"] for own in result["model"]["components"]]
    assert centres == approx([70, 95], abs=2)


def test_too_many_parameters_for_the_patterns(fit):
    table = {"a": ["x", "y"] * 30, "b": ["x", "x", "y", "y", "x", "y"] * 10}
    assert "not_identified" in codes(fit(table, components=2, column_families="auto"))
    assert not codes(fit(table, components=1, column_families="auto"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": ["name", "x"]}, "'name' has 50 levels in 50 rows"),
        ({"column_families": {"x": "poisson", "c": "categorical"}}, "row 1 has -1.5 in column 'x'"),
        ({"column_families": {"c": "normal"}}, "not a number"),
        ({"column_families": {"x": "bell"}}, "must be one of categorical"),
        ({"column_families": {"one": "normal", "x": "normal"}}, "'one' is constant"),
        ({"column_families": {"absent": "normal"}}, "no column 'absent'"),
        ({"column_families": "auto", "components": [{"family": "gamma"}]}, "family independent"),
        ({"column_families": "auto", "covariates": ["x"]}, "one or the other"),
        ({"column_families": "auto", "include": ["goodness_of_fit"]}, "goodness_of_fit is not for"),
        ({"column_families": "auto", "path": "/fit/normal"}, "/fit/mixture"),
        ({"columns": ["x"], "components": [{"family": "independent"}]}, "column_families"),
    ],
)
def test_bad_input_is_named(refusal, options, cause):
    table = {"name": [f"n{i}" for i in range(50)], "x": np.linspace(-1.5, 3, 50), "c": ["a", "b"] * 25, "one": [1] * 50}
    assert cause in refusal(table, **options)


def test_the_profile_shows_text_as_text(fit, send):
    table = patients() | {"<b>$": ["<i>", "$x$"] * 300}
    model = fit(table, components=2, column_families="auto")
    for picture in (
        send("/plot", table, "image/svg+xml", model=model, reference=model),
        send("/plot", None, "*/*", model=model),
    ):
        assert "&lt;i&gt;" in picture.text and "$x$" in picture.text and "1: class" in picture.text


@pytest.mark.parametrize("seed", range(6))
def test_the_default_scores_above_the_truth(fit, seed):
    case = generated_tables.classes(seed, n=500)
    assert fit(case.table, **case.options)["log_likelihood"] > case.truth
