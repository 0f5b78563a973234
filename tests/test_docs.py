"""Runs the `sh` and `python` blocks of the README and of each page, as written.

A page's blocks run in order in one empty folder, and its Python blocks share their variables. The only change is
that the test's server stands in for 127.0.0.1:8000. Each line of a `text` block must be one that the page's
examples print, and each link must lead to a file and a heading that exist.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(sh|python)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
ADDRESS = re.compile(r"(127\.0\.0\.1|localhost):8000")
SHOWN = re.compile(r"^```text\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FENCED = re.compile(r"^ *```.*?^ *```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


def program(page, address):
    """Python that runs the blocks of this text."""
    steps = ["import subprocess, textwrap", "names = {'__name__': '__main__'}"]
    for _, language, code in BLOCK.findall(ADDRESS.sub(address, page)):
        steps.append(f"print(code := textwrap.dedent({code!r}), flush=True)")
        shell = "subprocess.run(['bash', '-euo', 'pipefail', '-c', code], check=True)"
        steps.append(shell if language == "sh" else "exec(code, names)")
    return "\n".join(steps)


def words_and_numbers(line):
    return NUMBER.sub("#", line).split(), [float(number) for number in NUMBER.findall(line)]


def never_printed(page, output):
    """The lines that the page shows as output and that are not in it. The last digits may differ between CPUs."""
    printed = [words_and_numbers(line) for line in output.splitlines()]

    def is_printed(line):
        words, numbers = words_and_numbers(line)
        return (words, pytest.approx(numbers, rel=2e-3)) in printed

    return [line for block in SHOWN.findall(page) for line in block.splitlines() if line and not is_printed(line)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def run_page(server, tmp_path):
    # Left to itself, curl ends with 0 after an error from the server.
    (tools := tmp_path / "tools").mkdir()
    (tools / "curl").write_text(f'#!/bin/sh\nexec {shlex.quote(shutil.which("curl"))} --fail-with-body "$@"\n')
    (tools / "curl").chmod(0o755)
    (folder := tmp_path / "empty").mkdir()
    path = os.pathsep.join([str(tools), str(Path(sys.executable).parent), os.environ["PATH"]])

    def run(page):
        return subprocess.run(
            [sys.executable, "-c", program(page, server.url.removeprefix("http://"))],
            cwd=folder,
            env=os.environ | {"PATH": path, "MIXSERVE_URL": server.url},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=300,
        )

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(run_page, page):
    done = run_page(page.read_text())
    assert done.returncode == 0, done.stdout[-4000:]
    assert not never_printed(page.read_text(), done.stdout)


def test_a_wrong_output_is_noticed():
    page = "```text\nmean 2.5\nmean 2.6\nrate 2.5\n```\n"
    assert never_printed(page, "mean  2.50001\n") == ["mean 2.6", "rate 2.5"]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in LINK.findall(FENCED.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize(
    "block", ["sh\ncurl -s http://127.0.0.1:8000/fit/normal -d '{}' | cat", "sh\nfalse\ntrue", "python\n1 / 0"]
)
def test_a_broken_example_fails(run_page, block):
    assert run_page(f"```{block}\n```\n").returncode != 0
