"""The reader is held to the standard library's, on sound and on damaged text."""

import json
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixserve.core.control import Control
from mixserve.formats import json_arrays, json_reader
from mixserve.formats.errors import TooLarge, Unreadable
from mixserve.formats.json_reader import MAX_STRUCTURE, read_json
from mixserve.schemas.base import Fault

cells = st.none() | st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(10**25), 10**25)
values = st.lists(cells, min_size=1, max_size=30)
rows = st.integers(1, 3).flatmap(lambda d: st.lists(st.lists(cells, min_size=d, max_size=d), min_size=1, max_size=12))
layouts = st.sampled_from([{}, {"separators": (",", ":")}, {"indent": 1}, {"separators": (" ,\r\n", " : ")}])
seeded = settings(max_examples=400, derandomize=True, deadline=None)


@pytest.fixture(
    scope="module",
    params=[(128, json_arrays.HAS_SIMDJSON), (json_arrays.PIECE, json_arrays.HAS_SIMDJSON), (128, False)],
    ids=["many pieces", "one piece", "without simdjson"],
)
def _pieces(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_arrays, "PIECE", request.param[0])
        patch.setattr(json_arrays, "HAS_SIMDJSON", request.param[1])
        yield


def read_data(text):
    return np.asarray(read_json(text if isinstance(text, bytes) else text.encode())["data"])


def is_sound(data):
    def is_cell(cell):
        return cell is None or (type(cell) in (int, float) and abs(cell) <= 1.7976931348623157e308)

    def is_row(row):
        return isinstance(row, list) and len(row) == len(data[0]) and all(map(is_cell, row))

    return all(map(is_row if data and isinstance(data[0], list) else is_cell, data))


@seeded
@given(values | rows, layouts)
def test_arrays_read_as_the_standard_library_reads_them(_pieces, data, layout):
    note = '"data": [1], \\'
    text = json.dumps({"before": note, "data": data, "after": [1, {"lower": 2}]}, **layout)
    document = read_json(text.encode())
    np.testing.assert_array_equal(np.asarray(document.pop("data")), np.array(data, dtype=float), strict=True)
    assert document == {"before": note, "after": [1, {"lower": 2}]}


@settings(seeded, max_examples=2500)
@given(
    values | rows,
    st.lists(
        st.tuples(
            st.floats(0, 1),
            st.integers(0, 3),
            st.sampled_from(["", *'[]{},:"\\-.e0 ', "null", "true", "NaN", '"a,b"', "[]", "[1]", "],[", '"data":[']),
        ),
        min_size=1,
        max_size=3,
    ),
)
def test_damaged_text_is_refused_or_read_rightly(_pieces, data, edits):
    text = json.dumps({"data": data, "seed": 1})
    for place, removed, added in edits:
        at = int(place * len(text))
        text = text[:at] + added + text[at + removed :]
    try:
        document = read_json(text.encode())
        found = np.asarray(document["data"]) if isinstance(document["data"], json_arrays.ArrayText) else None
    except (Unreadable, TooLarge, Fault, KeyError):
        with pytest.raises((ValueError, KeyError, AssertionError)):
            expected = json.loads(text)
            assert text.count('"data"') == 1 and "NaN" not in text
            assert is_sound(expected["data"]) and np.size(expected["data"])
    else:
        if found is not None and found.size and text.count('"data"') == 1:
            assert is_sound(json.loads(text)["data"])
            np.testing.assert_array_equal(found, np.array(json.loads(text)["data"], dtype=float), strict=True)


@pytest.mark.parametrize("bad", ["true", '"3,5"', "NaN", "-Infinity", "1e999", "[1]", '{"x": [1]}'])
def test_a_bad_value_is_found_far_into_a_list(bad):
    with pytest.raises(Fault) as caught:
        read_data('{"data": [' + "1.25, " * 100_000 + bad + ', 2], "seed": 1}')
    assert caught.value.path == (100_000,)


@pytest.mark.parametrize("bad, path", [("[1], [1, 2, 3]", ()), ("1, 2", ()), ('[1, "x"]', (1,)), ("[[1], 2]", (0,))])
def test_ragged_rows_are_found_even_if_the_total_fits(bad, path):
    with pytest.raises(Fault) as caught:
        read_data('{"data": [' + "[1, 2], " * 50_000 + bad + "]}")
    assert caught.value.path == (50_000, *path)


def test_the_stand_in_for_null_is_still_a_number():
    np.testing.assert_array_equal(read_data('{"data": [-7.0707e307, null]}'), [-7.0707e307, np.nan])


def test_one_bad_list_leaves_the_others_readable():
    items = read_json(b'{"items": [{"data": [1, "]}", {"a": [2]}]}, {"data": [3, 4]}]}')["items"]
    assert np.asarray(items[1]["data"]).tolist() == [3, 4]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_windows_saves(encoding):
    assert read_data('{"data": [1, 2]}'.encode(encoding)).tolist() == [1, 2]


def test_a_syntax_error_is_placed_in_the_whole_body():
    text = '{"data": [1, 2, 3, 4, 5, 6] "seed": 1}'
    with pytest.raises(Unreadable, match=f"byte {text.index('seed') - 1}:"):
        read_json(text.encode())


def test_a_repeated_field_is_refused():
    with pytest.raises(Unreadable, match="'seed' appears twice"):
        read_json(b'{"data": [1], "seed": 1, "seed": 2}')


@pytest.mark.parametrize("field", ["data", "other"])
@pytest.mark.parametrize("depth", [1000, 100_000])
def test_deep_nesting(field, depth):
    with pytest.raises(TooLarge, match=r"nested|too long"):
        np.asarray(read_json(f'{{"{field}": {"[" * depth}{"]" * depth}}}'.encode())[field])


def test_numbers_outside_the_data_fields_are_limited():
    with pytest.raises(TooLarge, match="outside the fields"):
        read_json(b'{"values": [' + b"1," * MAX_STRUCTURE + b"1]}")


def test_only_a_models_matrices_get_more_room(monkeypatch):
    monkeypatch.setattr(json_reader, "MAX_STRUCTURE", 100)
    monkeypatch.setattr(json_reader, "MAX_MATRICES", 1000)
    assert read_json(json.dumps({"data": [1] * 999, "scale": [[1] * 200]}).encode())["scale"] == [[1] * 200]
    for length in (360, 9999):
        with pytest.raises(TooLarge, match="matrices are past"):
            read_json(json.dumps({"scale": [[1] * length]}).encode())
    table = read_json(json.dumps({"data": {"table": {"scale": [1] * 9999}}}).encode())["data"]["table"]
    assert len(np.asarray(table["scale"])) == 9999


def test_objects_are_limited():
    with pytest.raises(TooLarge, match="objects and lists"):
        read_json(b'{"items": [' + b"{}," * 500_000 + b"{}]}")


def test_no_number_becomes_an_object():
    body = json.dumps({"data": [1.5, None] * 500_000}).encode()
    tracemalloc.start()
    array = read_data(body)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert array.shape == (1_000_000,)
    assert peak < 4 * len(body) + 2_000_000


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_without_simdjson_no_row_becomes_a_list(monkeypatch, separators):
    """As on Python 3.14, where a list for each row made rows four times as slow."""
    rows, parsed, loads = np.arange(3000.0).reshape(-1, 3), [], json_arrays.orjson.loads
    spy = SimpleNamespace(loads=lambda text: parsed.append(loads(text)) or parsed[-1])
    monkeypatch.setattr(json_arrays, "HAS_SIMDJSON", False)
    monkeypatch.setattr(json_arrays, "PIECE", 4096)
    monkeypatch.setattr(json_arrays, "orjson", spy)
    text = json.dumps(rows.tolist(), separators=separators).encode()
    assert (np.asarray(json_arrays.ArrayText(text, 0, len(text), Control())) == rows).all()
    assert {len(lists) for lists in parsed} == {1}
