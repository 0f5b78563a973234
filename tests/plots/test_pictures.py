import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.axes import Axes
from PIL import Image

from mixserve.core import Data, InputError, simulate
from mixserve.core.components.family import Domain
from mixserve.core.families import FAMILIES
from mixserve.plots import lines, plot

KINDS = ["mixture", "components", "cdf"]
NORMAL = {"components": [{"family": "normal", "mean": 2, "variance": 1}]}
MIXED = {
    "components": [
        {"family": "normal", "weight": 0.4, "mean": 5, "variance": 1},
        {"family": "poisson", "weight": 0.6, "rate": 8},
    ]
}


def clouds(d):
    covariance = (np.eye(d) + 0.5).tolist()
    shared = {"family": "multivariate_normal", "weight": 0.5, "covariance": covariance}
    return {"components": [{**shared, "mean": [centre] * d} for centre in (0, 4)]}


def texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


@pytest.mark.parametrize("family", [own for own in FAMILIES.values() if own.parameters], ids=lambda own: own.name)
def test_every_family_in_every_kind(family):
    model = {"components": [{"family": family.name, **{p.name: p.example for p in family.parameters}}]}
    data = simulate(model, 100, seed=1)["data"]
    scale = "x2" if data.ndim == 2 else "Probability" if family.discrete else "Density"
    for kind, label in zip(KINDS, [scale, scale, "Cumulative probability"], strict=True):
        assert {label, "Data" if kind != "components" or data.ndim == 2 else "Data, by posterior"} <= set(
            texts(plot(model, data, model, kind))
        )


def test_the_ellipse_holds_95_percent(monkeypatch):
    model, drawn = {"components": [{**clouds(2)["components"][1], "weight": 1, "covariance": [[4, -3], [-3, 9]]}]}, []
    monkeypatch.setattr(Axes, "add_artist", lambda axes, patch: drawn.append(patch.get_transform() - axes.transData))
    plot(model)
    rows = np.random.default_rng(0).multivariate_normal([4, 4], [[4, -3], [-3, 9]], 100_000)
    assert (np.hypot(*drawn[0].inverted().transform(rows).T) < 1).mean() == pytest.approx(0.95, abs=0.003)


def test_pairs_of_the_first_or_the_chosen_dimensions():
    data = simulate(clouds(7), 50, seed=1)["data"]
    data[::7, 1] = np.nan
    first = texts(plot(clouds(7), data))
    assert "x5" in first and "x6" not in first and "The first 5 of 7 dimensions" in " ".join(first)
    assert {text for text in texts(plot(clouds(7), data, dimensions=[6, 1])) if text[0] == "x"} == {"x7", "x2"}


def test_dots_with_and_without_weights():
    rows = simulate(clouds(2), 300, seed=1)["data"]
    assert len(plot(clouds(2), rows)) < 80_000
    assert "Data, with area by weight" in texts(plot(clouds(2), Data(rows, sample_weights=np.arange(300.0))))


@pytest.mark.parametrize("model", [MIXED, clouds(2)], ids=["line", "plane"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_million_values_make_a_small_file(model, kind):
    svg = plot(model, simulate(model, 1_000_000, seed=1)["data"], kind=kind)
    assert len(svg) < 120_000 and "n = 1,000,000." in " ".join(texts(svg))


@pytest.mark.filterwarnings("ignore:Glyph")  # pytest drops the filter that the plots set
def test_users_text_stays_text():
    name = "</text><script>a</script> $\\frac$ & 質量"
    assert {name, "a b " + name} <= set(texts(plot(NORMAL, title="a\0b " + name, axis_labels=[name])))


def test_threads_and_the_callers_settings_change_nothing():
    jobs = [(MIXED, [1, 2.5, 7], None, kind, format) for kind in KINDS for format in ("svg", "png")]
    alone = [plot(*job) for job in jobs]
    with matplotlib.rc_context({"text.usetex": True, "font.size": 40}), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda job: plot(*job), jobs)) == alone
        assert matplotlib.rcParams["font.size"] == 40


def test_the_server_starts_without_matplotlib():
    code = "import sys; from mixserve.api.app import create_app; create_app(); sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_route_takes_a_table_and_gives_png(client):
    table = "mass,count\n1,5\n2,9\n3,4\n"
    query = {"model": json.dumps(NORMAL), "sample_weights": "count", "title": "2024", "width": 400}
    svg = client.post("/plot", params=query, content=table, headers={"content-type": "text/csv"})
    assert svg.headers["content-type"] == "image/svg+xml"
    assert {"mass", "2024", "n = 18."} <= set(texts(svg.content))
    png = client.post("/plot", json={"model": NORMAL, "width": 400}, headers={"accept": "image/png"})
    assert Image.open(io.BytesIO(png.content)).width == 800


@pytest.mark.parametrize(
    "fields, pointer",
    [
        ({"data": [[1, 2], [3, 4]]}, "/data"),
        ({"data": [None]}, "/data"),
        ({"data": [1, 1e200]}, "/data/1"),
        ({"data": [1, 5], "truncation": {"upper": 3}}, "/data/1"),
        ({"reference": clouds(2)}, "/reference"),
        ({"reference": {"components": [{"family": "poisson", "rate": -1}]}}, "/reference/components/0/rate"),
        ({"model": {"components": [{"family": "normal", "mean": 1e200, "variance": 1}]}}, "/model/components/0"),
        (
            {
                "model": {
                    "components": [{"family": "generalized_extreme_value", "location": 0, "scale": 5e-324, "shape": 0}]
                }
            },
            "/model",
        ),
        ({"axis_labels": ["a", "b"]}, "/axis_labels"),
        ({"dimensions": [1]}, "/dimensions"),
        ({"model": MIXED, "scale": "log"}, "/scale"),
        ({"kind": "pie"}, "/kind"),
    ],
)
def test_refusals_point_to_the_cause(client, fields, pointer):
    response = client.post("/plot", json={"model": NORMAL, **fields})
    assert (response.status_code, response.json()["errors"][0]["pointer"]) == (422, pointer)


SIZES = st.sampled_from([1e-250, 1e-30, 1e-3, 0.5, 1, 3, 1e3, 1e17, 1e60])
NUMBERS = st.just(0.0) | SIZES | SIZES.map(lambda size: -size) | st.floats(-10, 10)
PARAMETERS = {
    Domain.REAL: NUMBERS,
    Domain.POSITIVE: SIZES,
    Domain.NON_NEGATIVE: st.just(0) | SIZES,
    Domain.PROBABILITY: st.sampled_from([0, 1e-30, 0.5, 1]),
    Domain.COUNT: st.sampled_from([1, 10, 10**15]),
}


@st.composite
def models(draw):
    weights = draw(st.sampled_from([[1], [0.5, 0.5], [0, 1]]))
    families = st.sampled_from([family for family in FAMILIES.values() if hasattr(family, "formulas")])
    return {
        "components": [
            {"family": family.name, "weight": weight, **{p.name: draw(PARAMETERS[p.domain]) for p in family.parameters}}
            for weight, family in ((weight, draw(families)) for weight in weights)
        ]
    }


@st.composite
def samples(draw):
    values = np.array(draw(st.lists(NUMBERS.filter(lambda x: abs(x) < 1e99), min_size=1, max_size=4)))
    more = {"sample_weights": np.full(len(values), 1e-3)} if draw(st.booleans()) else {}
    more |= {"truncation_lower": np.nextafter(values.min() - 1, -np.inf)} if draw(st.booleans()) else {}
    if (width := draw(st.sampled_from([0, 0, 1, np.nan]))) == 0:
        return Data(values, **more)
    return Data(lower=values, upper=values + width, **more)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    models(),
    st.none() | samples(),
    st.none() | models(),
    st.sampled_from(KINDS),
    st.sampled_from(["auto", "auto", "log"]),
    st.none() | SIZES,
)
def test_extreme_input_is_drawn_or_refused(model, data, reference, kind, scale, resolution):
    with suppress(InputError):
        svg = plot(model, data, reference, kind, scale=scale, resolution=resolution)
        assert "x" in texts(svg) and len(svg) < 1_000_000 and b"nan" not in svg


@pytest.mark.parametrize(
    "components, least, most",
    [
        ([{"family": "normal", "weight": 0.5, "mean": mean, "variance": 0.25} for mean in (2, 12)], 0.399, 0.45),
        ([{"family": "normal", "weight": 0.5, "mean": mean, "variance": 0.01} for mean in (2, 12)], 1.99, 2.2),
        ([{"family": "gamma", "shape": 0.5, "rate": 0.1}], 0.1, 1),
    ],
)
def test_peaks_are_shown_whole_and_poles_are_cut(monkeypatch, components, least, most):
    tops = []
    monkeypatch.setattr(lines, "set_y", lambda axes, low, high, pixels: tops.append(high))
    plot({"components": components}, Data(np.array([1.1, 2.0, 3.2, 11.4, 12.1, 13.0])))
    assert least < tops[0] < most
