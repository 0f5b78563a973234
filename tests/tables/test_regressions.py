"""Mixtures of regressions, against SciPy and against R's glm, survival and flexmix."""

import shutil
import subprocess

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from benchmarks import generated_tables
from tests.core.reference import codes

RANDOM = np.random.default_rng(3)
N = 400
X, ARM, SIZE = RANDOM.normal(size=N), RANDOM.choice(["b", "a", "c"], N), RANDOM.integers(3, 30, N)
LINE = 0.3 + 0.5 * X + 0.4 * (ARM == "c")
TIMES, LIMITS = RANDOM.weibull(2, N) * np.exp(LINE), RANDOM.uniform(0.5, 4, N)
TABLE = {
    "x": X + 2000,
    "arm": ARM.tolist(),
    "size": SIZE,
    "y": RANDOM.normal(LINE + np.where(RANDOM.random(N) < 0.4, 2 - X, 0), 0.3),
    "count": RANDOM.negative_binomial(3, 3 / (3 + SIZE * np.exp(LINE))),
    "hits": RANDOM.binomial(SIZE, special.expit(LINE)),
    "time": np.minimum(TIMES, LIMITS),
    "seen": 1 * (TIMES < LIMITS),
}
BOTH = {"covariates": ["x", "arm"]}


def of(family, count=1, **more):
    return [{"family": family, "count": count, **more}]


@pytest.fixture
def in_r(tmp_path):
    def in_r(package, code):
        if (
            not shutil.which("Rscript")
            or subprocess.run(["Rscript", "-e", f"library({package})"], capture_output=True).returncode
        ):
            pytest.skip(f"R's {package} is not installed")
        lines = [",".join(TABLE), *(",".join(map(str, row)) for row in zip(*TABLE.values(), strict=True))]
        (tmp_path / "d.csv").write_text("\n".join(lines) + "\n")
        script = f"library({package}); d <- read.csv('d.csv'); options(digits = 12); cat({{{code}}})"
        done = subprocess.run(["Rscript", "-e", script], cwd=tmp_path, capture_output=True, check=True)
        return [float(word) for word in done.stdout.split()]

    return in_r


@pytest.mark.parametrize(
    ("family", "options", "call"),
    [
        ("poisson", {"columns": ["count"], "exposure": "size"}, "glm(count ~ x + arm + offset(log(size)), poisson, d)"),
        ("binomial", {"columns": ["hits"], "trials": "size"}, "glm(cbind(hits, size - hits) ~ x + arm, binomial, d)"),
        ("binomial", {"columns": ["seen"]}, "glm(seen ~ x + arm, binomial, d)"),
        *(
            (family, {"columns": ["time"], "event": "seen"}, f"survreg(Surv(time, seen) ~ x + arm, d, dist = '{dist}')")
            for family, dist in [
                *((name, name) for name in ("weibull", "lognormal", "exponential")),
                ("normal", "gaussian"),
            ]
        ),
    ],
)
def test_one_component_is_rs_regression(fit, in_r, family, options, call):
    expected = in_r("survival", f"m <- {call}; c(logLik(m), coef(m), sqrt(diag(vcov(m)))[1:4])")
    result = fit(TABLE, components=of(family), include=["standard_errors"], **options, **BOTH)
    found, errors = result["model"]["components"][0]["coefficients"], result["standard_errors"][0]["coefficients"]
    assert list(found) == ["(intercept)", "x", "arm[b]", "arm[c]"] and not result["warnings"]
    assert [result["log_likelihood"], *found.values(), *errors.values()] == approx(expected, rel=1e-3, abs=1e-5)


def test_two_poisson_regressions_are_flexmixs(fit, in_r):
    model = "FLXMRglm(family = 'poisson', offset = log(d$size))"
    runs = "k = 2, nrep = 5, verbose = FALSE, control = list(tol = 1e-12)"
    call = f"stepFlexmix(count ~ x + arm, data = d, model = {model}, {runs})"
    (expected,) = in_r("flexmix", f"set.seed(1); logLik({call})")
    result = fit(TABLE, components=2, columns=["count"], exposure="size", **BOTH)
    assert result["log_likelihood"] == approx(expected, abs=1e-3)


TWINS = {
    "normal": lambda p, line: stats.norm(line, p["variance"] ** 0.5),
    "student_t": lambda p, line: stats.t(p["df"], line, p["scale"]),
    "lognormal": lambda p, line: stats.lognorm(p["log_variance"] ** 0.5, scale=np.exp(line)),
    "exponential": lambda p, line: stats.expon(scale=np.exp(line)),
    "gamma": lambda p, line: stats.gamma(p["shape"], scale=np.exp(line) / p["shape"]),
    "weibull": lambda p, line: stats.weibull_min(p["shape"], scale=np.exp(line)),
    "poisson": lambda p, line: stats.poisson(np.exp(line)),
    "negative_binomial": lambda p, line: stats.nbinom(p["size"], p["size"] / (p["size"] + np.exp(line))),
    "binomial": lambda p, line: stats.binom(p["trials"], special.expit(line)),
}


@pytest.mark.parametrize("family", TWINS)
def test_every_family_with_every_kind_of_censoring(fit, post, family):
    rest = {"variance": 0.3, "df": 4, "scale": 0.5, "log_variance": 0.2, "shape": 4, "size": 5, "trials": 12}
    y = TWINS[family](rest, 1 + 0.5 * X).rvs(random_state=0) * 1.0
    kind = np.arange(N) % 6
    lower = np.select([kind == 0, kind == 1, kind == 2], [np.nan, y - 1, y - 1], y)
    upper = np.select([kind == 0, kind == 1, kind == 2], [y + 1, np.nan, y + 1], y)
    table, roles = {"x": X, "from": lower, "to": upper}, {"lower": "from", "upper": "to"}

    def law(own):
        return TWINS[family](own, own["coefficients"]["(intercept)"] + own["coefficients"]["x"] * X)

    def height(own):
        masses = law(own).cdf(np.fmin(upper, np.inf)) - law(own).cdf(np.fmax(lower, -np.inf))
        exact = law(own).pmf(y) if hasattr(law(own).dist, "pmf") else law(own).pdf(y)
        return np.log(np.where(kind < 3, masses, exact)).sum()

    result = fit(
        table, components=of(family, **{"trials": 12} if family == "binomial" else {}), covariates=["x"], **roles
    )
    (own,) = result["model"]["components"]
    assert result["converged"] and result["log_likelihood"] == approx(height(own), abs=1e-7)
    for factor in (0.998, 1.002):
        moved = [
            {"coefficients": own["coefficients"] | {key: value * factor}} for key, value in own["coefficients"].items()
        ]
        moved += [{key: own[key] * factor} for key in own.keys() & rest.keys() - {"trials", "shift"}]
        assert max(height(own | change) for change in moved) < result["log_likelihood"]
    scored = post("/evaluate", table, model=result, **roles)
    assert scored["log_likelihood"] == approx(result["log_likelihood"]) and scored["means"] == approx(law(own).mean())
    drawn = post("/simulate", {"x": X}, model=result, n=50 * N, seed=1)["data"]["table"]
    assert np.reshape(drawn["to"], (50, N)).mean(axis=0) @ np.exp(X) == approx(law(own).mean() @ np.exp(X), rel=0.03)


def test_the_count_is_chosen_and_a_variance_can_be_shared(fit):
    free = fit(TABLE, columns=["y"], **BOTH)
    assert [own["coefficients"]["x"] for own in free["model"]["components"]] == approx([0.5, -0.5], abs=0.06)
    shared = fit(TABLE, columns=["y"], components=of("normal", 2, shared=["variance"]), **BOTH)
    first, second = shared["model"]["components"]
    assert first["variance"] == second["variance"] == approx(0.09, rel=0.2) and shared["n_parameters"] == 10


def test_a_thin_line_inside_a_broad_one_is_found(fit):
    rng = np.random.default_rng(0)
    x, is_thin = rng.uniform(0, 3, 200), np.arange(200) < 40
    table = {"x": x, "y": np.where(is_thin, x + rng.normal(0, 0.004, 200), 1.5 + rng.normal(0, 0.7, 200))}
    for seed in range(5):
        components = fit(table, components=2, covariates=["x"], seed=seed)["model"]["components"]
        assert min(own["variance"] for own in components) == approx(0.004**2, rel=0.6)


def test_excess_zeros_beside_a_count(fit):
    y = np.random.default_rng(0).poisson(np.exp(1 + LINE)) * (np.arange(N) % 4 > 0)
    result = fit({"x": X, "y": y}, components=[{"family": "point_mass"}, {"family": "poisson"}], covariates=["x"])
    zero, count = result["model"]["components"]
    rate = np.exp(count["coefficients"]["(intercept)"] + count["coefficients"]["x"] * X)
    expected = np.log(zero["weight"] * (y == 0) + count["weight"] * stats.poisson.pmf(y, rate)).sum()
    assert result["log_likelihood"] == approx(expected) and zero["weight"] == approx(0.25, abs=0.03)


def test_a_line_through_a_few_points_is_no_answer(fit):
    for seed in range(5):
        x, noise = np.random.default_rng(seed).normal(size=(2, 40))
        result = fit({"x": x, "y": x + noise}, covariates=["x"])
        assert min(own["variance"] for own in result["model"]["components"]) > 0.01
    exact = fit({"x": X, "y": 2 * X}, components=1, covariates=["x"])
    assert exact["status"] == "degenerate" and "collapsed_component" in codes(exact)


@pytest.mark.parametrize("copies", [1, 60])
def test_gross_outliers_get_a_background(fit, post, copies):
    rng = np.random.default_rng(1)
    x = rng.normal(size=N * copies)
    y = np.r_[9999, (x * rng.choice([2, -1], len(x)) + rng.normal(0, 0.3, len(x)))[1:]]
    result = fit({"x": x, "y": y}, covariates=["x"])
    *lines, background = result["model"]["components"]
    assert sorted(own["coefficients"]["x"] for own in lines) == approx([-1, 2], abs=0.1)
    assert background["added"] and codes(result) == ["components_added"]
    assert post("/evaluate", {"x": x, "y": y}, model=result)["log_likelihood"] == approx(result["log_likelihood"])
    again = fit({"x": x, "y": y}, covariates=["x"], components=result["model"]["components"])
    assert again["log_likelihood"] == approx(result["log_likelihood"])


def test_separation_is_named(fit):
    complete = fit({"x": X, "y": (X > 0.2).tolist()}, components=1, columns=["y"], covariates=["x"])
    assert complete["status"] == "degenerate" and "separated_component" in codes(complete)
    table = TABLE | {"hits": TABLE["hits"] * (ARM != "c")}
    partial = fit(table, components=1, columns=["hits"], trials="size", **BOTH)
    assert codes(partial) == ["parameter_at_limit"] and "'arm[c]'" in partial["warnings"][0]["message"]


def test_rows_with_gaps_are_left_out_and_counted(fit):
    gappy = TABLE | {"arm": [None] * 10 + TABLE["arm"][10:], "y": np.r_[TABLE["y"][:-5], [np.nan] * 5]}
    result = fit(gappy, components=2, columns=["y"], include=["labels"], **BOTH)
    complete = fit({name: cells[10:-5] for name, cells in TABLE.items()}, components=2, columns=["y"], **BOTH)
    assert result["log_likelihood"] == approx(complete["log_likelihood"]) and codes(result) == ["rows_left_out"]
    assert (result["n"], result["n_missing"], len(result["labels"])) == (N - 15, 15, N)


def test_a_model_predicts_without_its_outcome(post):
    own = {"family": "poisson", "coefficients": {"(intercept)": 0.5, "dose": 2, "arm[new]": -1}}
    model = {"components": [own], "levels": {"arm": ["old", "new"]}, "exposure": "years"}
    scored = post("/evaluate", {"years": [2, 1, 1], "arm": ["old", "new", "?"], "dose": [0, 1, 1]}, model=model)
    assert scored["means"] == [approx(2 * np.exp(0.5)), approx(np.exp(1.5)), None] and codes(scored) == [
        "unseen_levels"
    ]
    bare = post("/evaluate", {"arm": ["old", "new"], "dose": [0, 1], "y": [1, 4]}, model={"components": [own]})
    assert bare["log_density"] == approx(stats.poisson.logpmf([1, 4], np.exp([0.5, 1.5])))


def test_the_studies_and_the_plot(fit, post, send):
    result = fit(TABLE, components=2, columns=["y"], **BOTH)
    study = post("/study/recovery", {"x": TABLE["x"], "arm": TABLE["arm"]}, model=result, replicates=60, seed=1)
    assert study["n"] == N and np.mean([own["coverage"] for own in study["parameters"]]) == approx(0.95, abs=0.03)
    starts = [result["model"]["components"]]
    assert post("/study/sensitivity", TABLE, columns=["y"], starts=starts, **BOTH)["reached_best"] == 1
    assert "1: normal" in send("/plot", TABLE, "image/svg+xml", model=result, reference=result).text
    rates = fit(TABLE, components=2, columns=["count"], exposure="size")
    assert "1: Poisson" in send("/plot", None, "image/svg+xml", model=rates).text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": ["y"], "covariates": ["x", "twice", "size"]}, "'x', 'twice' are collinear"),
        ({"columns": ["y"], "covariates": ["name"]}, "400 levels in 400 rows"),
        ({"columns": ["y"], "covariates": ["one"]}, "'one' is constant"),
        ({"columns": ["count"], "exposure": "seen"}, "an exposure must be above 0"),
        ({"columns": ["count"], "trials": "size"}, "more successes than its trials"),
        ({"columns": ["y"], "exposure": "size"}, "whole numbers"),
        ({"columns": ["y"], "exposure": "size", "components": of("gamma")}, "exposure is for a poisson"),
        ({"columns": ["y"], "covariates": ["x"], "components": of("beta")}, "family must be one of"),
        ({"columns": ["hits"], "covariates": ["x"], "components": of("binomial")}, "needs trials"),
        ({"columns": ["time"], "covariates": ["x"], "components": of("normal") + of("gamma")}, "one link"),
        ({"columns": ["y", "time"], "covariates": ["x"]}, "one outcome"),
        ({"covariates": ["x"]}, "Name the outcome"),
        ({"columns": ["arm"], "covariates": ["x"]}, "has the text"),
    ],
)
def test_bad_input_is_named(refusal, options, cause):
    more = {"twice": 2 * X, "name": [f"n{i}" for i in range(N)], "one": [1] * N}
    assert cause in refusal(TABLE | more, **options)


@pytest.mark.parametrize("seed", range(8))
def test_the_default_scores_above_the_truth(fit, seed):
    case = generated_tables.regressions(seed, n=400)
    assert fit(case.table, **case.options)["log_likelihood"] > case.truth
