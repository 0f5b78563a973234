"""Identifiers, histograms, censoring and groups, in every format."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from mixserve.core.errors import InputError
from mixserve.formats.errors import Unreadable
from mixserve.formats.json_reader import read_json
from mixserve.formats.json_writer import JSON
from mixserve.formats.tables import ARROW, CSV, PARQUET, Roles, read_json_table, read_table, write_table

NAN = np.nan
RANDOM = np.random.default_rng(0)
MASS = RANDOM.normal(70, 9, 40).round(1)
ROWS = np.arange(40)


@pytest.fixture(params=[CSV, PARQUET, ARROW, JSON])
def read(request):
    def read(columns, /, **roles):
        columns = {name: np.asarray(cells, object).tolist() for name, cells in columns.items()}
        if request.param == JSON:
            return read_json_table(read_json(json.dumps({"table": columns}).encode())["table"], Roles(**roles))
        body = b"".join(write_table([columns], request.param))
        return read_table(body, request.param, Roles(**roles), 1 << 24)

    return read


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("anything", ROWS),
        ("anything", RANDOM.permutation(40) + 1),
        ("anything", ROWS + 1001),
        ("userId", RANDOM.integers(0, 9999, 40)),
        ("Patient No.", ROWS // 4),
        ("index", ROWS % 10 + 1),
        ("No", 3 * ROWS),
        ("Order date", 45352 + ROWS // 3),
        ("order_number", RANDOM.integers(10**5, 10**6, 40)),
        ("CUSTID", RANDOM.integers(0, 9999, 40)),
        ("SEQN", 83732 + 3 * ROWS),
        ("TicketNumber", 7 * ROWS + ROWS % 3),
        ("hhid", RANDOM.permutation(60)[:40] + 500),
    ],
)
def test_an_identifier_is_left_out_and_named_unless_it_is_asked_for(read, name, cells):
    table = read({name: cells, "mass": MASS})
    assert (table.columns, table.identifiers, table.data.values.tolist()) == (["mass"], [name], MASS.tolist())
    assert name in table.warnings[0]["message"]
    assert read({name: cells, "mass": MASS}, columns=[name, "mass"]).data.values.shape == (40, 2)
    assert read({name: cells}).columns == [name]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("age", np.sort(RANDOM.integers(18, 80, 40))),
        ("height", ROWS + 150),
        ("dose", 5 * ROWS),
        ("lipid", RANDOM.permutation(300)[:40]),
        ("NO", RANDOM.permutation(300)[:40]),
        ("index", MASS / 7),
        ("weight", RANDOM.integers(50, 99, 40)),
        ("n", RANDOM.integers(1, 9, 40)),
        ("Reynolds number", RANDOM.permutation(90_000)[:40]),
        ("cell number", RANDOM.integers(1, 30, 40)),
    ],
)
def test_whole_measurements_stay(read, name, cells):
    table = read({name: cells, "mass": MASS})
    assert (table.columns, table.warnings) == ([name, "mass"], [])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(3, 40), st.integers(1, 3))
def test_random_whole_samples_are_read_as_they_are(seed, rows, width):
    sample = np.random.default_rng(seed).poisson(20, (rows, width))
    sample = sample[np.argsort(sample[:, 0])]
    body = b"".join(write_table([dict(zip("abc", sample.T, strict=False))], CSV))
    table = read_table(body, CSV, Roles(), 1 << 20)
    assert (table.data.values.reshape(rows, width).tolist(), table.warnings) == (sample.tolist(), [])


def test_the_index_of_a_frame_is_left_out():
    frame = pd.DataFrame({"mass": MASS}, pd.Index(RANDOM.normal(size=40), name="when"))
    for form, write in ((PARQUET, frame.to_parquet), (ARROW, frame.to_feather)):
        write(file := io.BytesIO())
        table = read_table(file.getvalue(), form, Roles(), 1 << 20)
        assert table.columns == ["mass"] and "'when' (the data frame's index)" in table.warnings[0]["message"]
        assert read_table(file.getvalue(), form, Roles(columns=["when"]), 1 << 20).columns == ["when"]


HUMP = [3, 18, 44, 60, 31, 12, 4, 1]
BINS = {"lower": "a", "upper": "b"}


@pytest.mark.parametrize(
    ("columns", "roles"),
    [
        ({"x": ROWS[:8], "Freq": HUMP}, {"columns": ["x"], "sample_weights": "Freq"}),
        ({"goals": ROWS[:8], "games": HUMP}, {"columns": ["goals"], "sample_weights": "games"}),
        ({"id": ROWS[:8], "size": ROWS[:8] ** 2, "n": HUMP}, {"columns": ["size"], "sample_weights": "n"}),
        ({"x": ROWS[:8] % 2, "y": ROWS[:8] // 2, "count": HUMP}, {"columns": ["x", "y"], "sample_weights": "count"}),
        ({"a": ROWS[:8], "b": ROWS[1:9], "fish": HUMP}, {**BINS, "sample_weights": "fish"}),
        ({"left": [2, None, 4], "right": [2, 3, None]}, {"lower": "left", "upper": "right"}),
        ({"le": 2 ** ROWS[:8], "count": HUMP}, {"upper": "le", "sample_weights": "count"}),
        ({"x": ROWS[:3], "count": [4, None, 2]}, {"columns": ["x"], "sample_weights": "count"}),
        ({"k": ROWS[:8], "share": np.divide(HUMP, sum(HUMP))}, {"columns": ["k"], "sample_weights": "share"}),
        ({"days": MASS, "status": ROWS % 2}, {"columns": ["days"], "event": "status"}),
    ],
)
def test_a_table_that_may_be_no_cloud_of_points_is_refused_with_its_options(read, columns, roles):
    with pytest.raises(InputError, match="two ways") as caught:
        read(columns)
    assert all(f"{role}={np.ravel(name)[0]}" in caught.value.detail for role, name in roles.items())
    assert read(columns, only_describes=True).suggested_roles == roles
    assert read(columns, **roles).suggested_roles is None
    assert read(columns, columns=list(columns)).data.values.shape[1] == len(columns)


def test_the_counts_of_bins_in_text_are_no_measurements():
    with pytest.raises(InputError, match="'age' holds bins as text"):
        read_table(b"age,count\n0-9,5\n10-19,7\n20-29,2\n", CSV, Roles(), 1 << 20)


def test_a_days_low_and_high_are_measurements(read):
    assert read({"min": MASS, "max": MASS[::-1] + 60}).data.values.shape == (40, 2)


def test_censored_cells_are_intervals(read):
    data = read({"lead": ["<0.5", "1.5", None, "> 9", "≤2", ">=3"], "k": list("abcdef")}, columns=["lead"]).data
    assert_array_equal([data.lower, data.upper], [[NAN, 1.5, NAN, 9, NAN, 3], [0.5, 1.5, NAN, NAN, 2, NAN]])


def test_among_counts_a_strict_sign_leaves_its_number_out(read):
    data = read({"cases": ["<5", "<=5", ">9", ">=9", "7"]}, columns=["cases"]).data
    assert_array_equal(np.floor([data.lower, data.upper]), [[NAN, NAN, 9, 8, 7], [4, 5, NAN, NAN, 7]])


@pytest.mark.parametrize("flags", [[1, 0, None], [True, False, None], ["yes", "No", None], [1.0, 0.0, None]])
def test_an_event_flag_makes_lower_bounds(read, flags):
    data = read({"t": [4, 6, None], "seen": flags, "unit": list("abc")}, event="seen").data
    assert_array_equal([data.lower, data.upper], [[4, 6, NAN], [4, NAN, NAN]])


@pytest.mark.parametrize("flag", [2, None])
def test_an_unclear_event_flag_is_named(read, flag):
    with pytest.raises(InputError, match=r"(Line 3|Row 2) has .* in the `event` column"):
        read({"t": [4, 6], "seen": [1, flag]}, event="seen")


def test_upper_ends_alone_make_bins_within_each_group(read):
    columns = {"g": list("aabab"), "top": [5, None, 7, 2, 9], "n": [6, 1, 4, 3, 2]}
    data = read(columns, upper="top", sample_weights="n", group_by="g").data
    assert_array_equal([data.lower, data.upper], [[2, 5, NAN, NAN, 7], [5, NAN, 7, 2, 9]])
    with pytest.raises(InputError, match="comes twice"):
        read({"top": [1, 1]}, upper="top")


def test_running_totals_are_never_guessed(read):
    columns, roles = {"le": [1, 5, None], "n": [4, 9, 10]}, {"upper": "le", "sample_weights": "n"}
    with pytest.raises(InputError, match="cumulative=true"):
        read(columns, **roles)
    assert read(columns, **roles, cumulative=True).data.sample_weights.tolist() == [4, 5, 1]
    assert read(columns, **roles, cumulative=False).data.sample_weights.tolist() == [4, 9, 10]


def test_several_columns_make_groups(read):
    columns = {"a": ["z", "y, 2", "z", "y", "z"], "b": ["9", "1", "1", "2, 1", "9"], "x": MASS[:5]}
    groups = read(columns, group_by=["a", "b"]).groups()
    assert [name for name, _ in groups] == ["z, 9", '"y, 2", 1', "z, 1", 'y, "2, 1"']
    assert groups[0][1].data.values.tolist() == [MASS[0], MASS[4]]
    assert groups[0][1].place(1) in ("line 6", "row 5")


def test_long_whole_labels_keep_their_digits(read):
    for labels in ([10**15 + 1, 10**15], [2**60 + 1, 2**60]):
        assert read({"g": labels, "x": [1, 2]}, group_by="g").grouping.names == list(map(str, labels))


def test_a_page_that_fails_its_checksum_is_refused():
    options = {"write_page_checksum": True, "compression": "none", "use_dictionary": False}
    pq.write_table(pa.table({"x": MASS}), file := io.BytesIO(), **options)
    damaged = file.getvalue().replace(MASS[:3].tobytes(), MASS[3:6].tobytes())
    with pytest.raises(Unreadable, match="checksum"):
        read_table(damaged, PARQUET, Roles(), 1 << 20)


cells = st.none() | st.text('a"\\[]{},: é', max_size=5).map(lambda text: text + "w")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(cells, min_size=1, max_size=9), st.sampled_from(["data", "table", 'a"]', "g"]), st.sampled_from([None, 1])
)
def test_a_json_table_holds_what_the_standard_library_wrote(labels, name, indent):
    text = json.dumps({"table": {name: labels, "x": MASS[: len(labels)].tolist()}, "seed": [1]}, indent=indent)
    document = read_json(text.encode())
    table = read_json_table(document["table"], Roles(group_by=name))
    assert [table.grouping.names[code] for code in table.grouping.of_row] == [label or "" for label in labels]
    assert (table.data.values.tolist(), document["seed"]) == (MASS[: len(labels)].tolist(), [1])


def test_an_event_of_booleans_is_not_passed_over(read):
    table = {"time": MASS, "event": ROWS % 3 > 0}
    with pytest.raises(InputError, match="`columns=time&event=event`"):
        read(table)
    assert read(table, only_describes=True).suggested_roles == {"columns": ["time"], "event": "event"}
    assert read({"time": MASS, "smoker": ROWS % 3 > 0}).columns == ["time"]


@pytest.mark.parametrize(
    ("name", "cells"), [("censored", ROWS % 2), ("isCensored", ROWS > 9), ("status", 1 + ROWS % 2)]
)
def test_a_flag_with_other_codes_is_not_fitted_or_passed_over(read, name, cells):
    with pytest.raises(InputError, match=f"'{name}' seems to mark censored values"):
        read({"time": MASS, name: cells})
    assert_array_equal(read({"time": MASS, name: cells}, columns=["time"]).data.values, MASS)
