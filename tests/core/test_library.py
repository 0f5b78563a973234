"""The cache of compiled kernels, and the memory of a large fit."""

import os
import runpy
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from mixserve.core import fit_mixture, warm_up
from mixserve.core.compile.library import cache_file
from mixserve.core.compile.target import CPU, X86_LEVELS

FIT = "import sys; from mixserve.core import fit_normal; print(fit_normal([1, 3])['mean'], 'numba' in sys.modules)"


def fit_with_cache(folder):
    environment = os.environ | {"MIXSERVE_CACHE_DIR": str(folder)}
    return subprocess.run(
        [sys.executable, "-c", FIT], env=environment, capture_output=True, text=True, check=True
    ).stdout


def test_a_filled_cache_is_read_without_numba(tmp_path):
    warm_up()
    copy = tmp_path / cache_file().name
    shutil.copy(cache_file(), copy)
    before = copy.stat().st_mtime_ns
    assert fit_with_cache(tmp_path) == "2.0 False\n" and copy.stat().st_mtime_ns == before


def test_a_damaged_cache_is_rebuilt(tmp_path):
    warm_up()
    copy = tmp_path / cache_file().name
    copy.write_bytes(cache_file().read_bytes()[:5000])
    assert fit_with_cache(tmp_path) == "2.0 False\n" and copy.stat().st_size > 5000


@pytest.mark.skipif(CPU not in X86_LEVELS, reason="Other processors have one level.")
def test_an_image_gets_a_cache_for_each_level_of_cpu(monkeypatch):
    """Each child that would compile is asked only for the name of its file. A server here looks for one of them."""
    children, script = [], "from mixserve.core.compile.library import cache_file; print(cache_file().name)"
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", lambda args, env, check: children.append(env))
        patch.setattr(sys, "argv", ["prebuild"])
        runpy.run_module("mixserve.core.compile.prebuild", run_name="__main__")
    names = {subprocess.check_output([sys.executable, "-c", script], env=env, text=True).strip() for env in children}
    assert sorted(env["MIXSERVE_KERNEL_CPU"] for env in children) == ["x86-64", "x86-64-v3", "x86-64-v4"]
    assert len(names) == 3 and cache_file().name in names


@pytest.mark.parametrize("families", [["normal"] * 4, ["normal", "normal", "poisson"]])
@pytest.mark.parametrize("decimals", [15, 7])
def test_a_large_fit_adds_less_than_four_times_its_data(families, decimals):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=2_000_000) + 5 * rng.integers(0, 4, 2_000_000)).round(decimals)
    x[::1000] = 3
    tracemalloc.start()
    fit_mixture(x, [{"family": name} for name in families])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes
