import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixserve.api.multipart import read_parts
from mixserve.formats.errors import Unreadable

CONTENT_TYPE = "multipart/form-data; boundary=edge"
contents = st.lists(st.sampled_from([b"\r\n", b"--", b"edg", b"\r\n--edg"]) | st.binary(max_size=4)).map(b"".join)
seeded = settings(max_examples=300, derandomize=True, deadline=None)


def form(content):
    fields = {"data": {"options": "{}"}, "files": {"data": ("é.csv", content)}}
    return bytearray(httpx.Request("POST", "http://x", headers={"content-type": CONTENT_TYPE}, **fields).read())


@seeded
@given(contents.filter(lambda content: b"--edge" not in content))
def test_a_file_comes_out_as_it_went_in(content):
    options, file = read_parts(form(content), CONTENT_TYPE)
    assert (options.name, options.content) == ("options", b"{}")
    assert (file.name, file.filename, file.content) == ("data", "é.csv", content)


def test_a_form_that_is_cut_short_is_never_taken_for_whole():
    whole = form(b"1\n2\n3\n")
    for length in range(len(whole) - len(b"\r\n")):
        with pytest.raises(Unreadable):
            read_parts(whole[:length], CONTENT_TYPE)


@seeded
@given(st.integers(0, 200), st.integers(0, 5), contents)
def test_a_damaged_form_is_refused_or_holds_only_its_own_bytes(at, removed, added):
    damaged = form(b"1\n2\n3\n")
    damaged[at : at + removed] = added
    try:
        parts = read_parts(damaged, CONTENT_TYPE)
    except Unreadable:
        return
    assert all(part.content in damaged for part in parts)
