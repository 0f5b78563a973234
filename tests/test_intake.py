import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixserve.core.control import Control
from mixserve.core.errors import Cancelled, InputError
from mixserve.formats.json_writer import JSON, write_json
from mixserve.formats.tables import ARROW, CSV, PARQUET, write_table
from mixserve.intake import from_json, from_table, options_from_text
from mixserve.problems import REFUSALS, problem_of
from mixserve.schemas.requests import MixtureRequest
from mixserve.settings import Settings
from mixserve.shorthand import parse_components

SETTINGS = Settings()


@pytest.mark.parametrize(
    "text, components",
    [
        ("3", 3),
        ("normal:2, poisson", [{"family": "normal", "count": 2}, {"family": "poisson", "count": 1}]),
        ("1-5", [{"family": "normal", "min_count": 1, "max_count": 5}]),
        ("student_t:0-2", [{"family": "student_t", "min_count": 0, "max_count": 2}]),
        ('[{"family": "binomial", "trials": 4}]', [{"family": "binomial", "trials": 4}]),
    ],
)
def test_components_in_short(text, components):
    assert parse_components(text) == components


@pytest.mark.parametrize("text", ["", "normal2", "normal:two", "normal:2,", "normal:2:3", "normal:-1"])
def test_unclear_components_are_refused(text):
    with pytest.raises(InputError, match="normal:2,poisson:1"):
        parse_components(text)


def test_names_of_columns_stay_text():
    pairs = [("columns", "1"), ("columns", "a,b"), ("lower", "true"), ("include", "trace,labels"), ("seed", "1")]
    expected = {"columns": ["1", "a,b"], "lower": "true", "include": ["trace", "labels"], "seed": 1}
    assert options_from_text(pairs) == expected


def test_an_option_given_twice_is_refused():
    with pytest.raises(InputError, match="twice"):
        options_from_text([("seed", "1"), ("seed", "2")])
    with pytest.raises(InputError, match="two places"):
        from_json(MixtureRequest, b'{"data": [1], "seed": 1}', {"seed": 2}, SETTINGS)


def test_roles_may_stand_beside_a_dataset():
    body = b'{"data": {"dataset": "*.csv"}, "sample_weights": "count"}'
    data = from_json(MixtureRequest, body, {"columns": ["x"]}, SETTINGS).data
    assert (data.dataset, data.columns, data.sample_weights) == ("*.csv", ["x"], "count")


@settings(max_examples=500, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([*MixtureRequest.model_fields, "columns"]) | st.text(max_size=3),
            st.text('normal:,-.12[]{}"e\\ud8N', max_size=12) | st.text(max_size=5),
        ),
        max_size=3,
    )
)
def test_any_query_is_taken_or_refused_with_a_reason(pairs):
    try:
        request = from_json(MixtureRequest, b'{"data": [1]}', options_from_text(pairs), SETTINGS)
    except REFUSALS as error:
        assert problem_of(error)["status"] == 422
    else:
        assert request.model_fields_set == {"data", *dict(pairs)}


@pytest.mark.parametrize("media_type", [JSON, CSV, PARQUET, ARROW])
def test_reading_stops_soon_after_it_is_cancelled(media_type):
    class CancelledMidway(Control):
        checks = 0

        def check(self):
            self.checks += 1
            if self.checks == 3:
                raise Cancelled

    values, control = np.arange(10.0**6), CancelledMidway()
    with pytest.raises(Cancelled):
        if media_type == JSON:
            from_json(MixtureRequest, b"".join(write_json({"data": values})), {}, SETTINGS, control)
        else:
            body = b"".join(write_table([{"x": values}], media_type))
            from_table(MixtureRequest, body, media_type, {}, SETTINGS, control)
