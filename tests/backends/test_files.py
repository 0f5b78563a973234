"""Patterns find the right files, and nothing outside the root."""

import os

import fsspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixserve.backends.files import find_files
from mixserve.core.control import Control
from mixserve.core.errors import InputError
from mixserve.problems import Unavailable

NAMES = ["a.csv", "d/b.csv", "d/c.CSV", "d/e/f.csv", "d/_SUCCESS", "d/.b.csv.crc", "odd [1]/g.csv", "notes/read.me"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    top = tmp_path_factory.mktemp("files")
    root = top / "root[x]"
    for path in [*(root / name for name in NAMES), top / "root[x]-other/secret.csv"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("secret" if "secret" in path.name else "x\n1\n")
    (root / "out").mkdir()
    (root / "out/file.csv").symlink_to(top / "root[x]-other/secret.csv")
    (root / "out/folder").symlink_to(top / "root[x]-other")
    (root / "d/latest.csv").symlink_to(root / "d/b.csv")
    (root / "d/e/loop").symlink_to(root / "d/e")
    os.mkfifo(root / "d/pipe.csv")
    return root


def names(root, pattern):
    return [file.name for file in find_files(str(root), pattern, Control())]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("a.csv", ["a.csv"]),
        ("./*.csv", ["a.csv"]),
        ("d/*.csv", ["d/b.csv"]),
        ("d/latest.csv", ["d/latest.csv"]),
        ("d/[bc].*", ["d/b.csv", "d/c.CSV"]),
        ("d/**/*.csv", ["d/b.csv", "d/e/f.csv"]),
        ("d/", ["d/b.csv", "d/c.CSV", "d/e/f.csv"]),
        ("d/**", ["d/b.csv", "d/c.CSV", "d/e/f.csv"]),
        ("odd [1]/*", ["odd [1]/g.csv"]),
    ],
)
def test_patterns(root, pattern, found):
    assert names(root, pattern) == found


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("../root[x]-other/secret.csv", "below the data root"),
        ("d/../../*/secret.csv", "below the data root"),
        ("{top}/root[x]-other/secret.csv", "below the data root"),
        ("file://{top}/root[x]-other/secret.csv", "below the data root"),
        ("out/file.csv", "'out/file.csv' is a link"),
        ("out/folder/*.csv", "'out/folder' is a link"),
        ("**/secret.csv", "'out/folder' is a link"),
        ("nothing/*.csv", "'nothing/*.csv'"),
        ("a.csv/more", "No file"),
        ("notes", "'notes/read.me'"),
    ],
)
def test_refusals(root, pattern, words):
    with pytest.raises(InputError) as caught:
        names(root, pattern.format(top=root.parent))
    assert words in caught.value.detail
    assert str(root.parent) not in caught.value.detail


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["/", "/", "*", "**", ".", "..", "?", "[", "]", "d", "out", "f", "~", "::", ".csv"])))
def test_no_pattern_leaves_the_root(root, parts):
    try:
        files = find_files(str(root), "".join(parts), Control())
    except InputError:
        return
    for file in files:
        with file.open() as opened:
            assert opened.read() == b"x\n1\n"


def test_a_file_is_checked_again_when_it_is_opened(tmp_path):
    (tmp_path / "root").mkdir()
    path = tmp_path / "root/a.csv"
    path.write_text("x\n1\n")
    (file,) = find_files(str(path.parent), "a.csv", Control())
    path.write_text("x\n1\n2\n")
    with pytest.raises(InputError, match="changed"), file.open():
        pass
    path.rename(tmp_path / "moved.csv")
    path.symlink_to(tmp_path / "moved.csv")
    with pytest.raises(InputError, match="link"), file.open():
        pass


def test_the_root_may_be_a_url():
    fsspec.filesystem("memory").pipe(
        {"/bucket/in/d/a.csv": b"x\n1\n", "/bucket/in/d/e/b.csv": b"", "/bucket/c.csv": b""}
    )
    assert names("memory://bucket/in/", "**/*.csv") == ["d/a.csv", "d/e/b.csv"]
    with find_files("memory://bucket/in", "d/a.csv", Control())[0].open() as file:
        assert file.read() == b"x\n1\n"


def test_a_missing_root_is_the_operators_problem(tmp_path):
    with pytest.raises(Unavailable, match="MIXSERVE_DATA_ROOT"):
        names(tmp_path / "gone", "a.csv")
