import json

import numpy as np
import pytest

from mixserve.formats.json_writer import write_json


def written(document):
    return json.loads(b"".join(write_json(document)))


@pytest.mark.parametrize("shape", [(0,), (1,), (100_001,), (40_000, 3), (2, 40_000)])
def test_arrays_come_back_to_the_last_bit(shape):
    array = np.asfortranarray(np.random.default_rng(0).standard_cauchy(shape))
    assert written({"n": np.int64(3), "data": array}) == {"n": 3, "data": array.tolist()}


def test_chunks_become_one_list():
    chunks = iter([np.array([1.0, 2.0]), np.empty(0), np.array([3.0])])
    assert written({"data": chunks, "none": iter([])}) == {"data": [1, 2, 3], "none": []}


def test_a_long_list_of_results():
    results = [{"id": index, "labels": np.array([0, 1])} for index in range(1000)]
    assert written({"results": results})["results"] == [{"id": index, "labels": [0, 1]} for index in range(1000)]


def test_what_has_no_value_is_null():
    document = {
        "log_density": np.array([-1.0, -np.inf]),
        "posteriors": np.array([[0.25, 0.75], [np.nan, np.nan]]),
        "lone": np.array([[np.nan], [1.0]]),
        "labels": np.array([11, -1]),
    }
    assert written(document) == {
        "log_density": [-1, None],
        "posteriors": [[0.25, 0.75], None],
        "lone": [None, [1]],
        "labels": [11, None],
    }
