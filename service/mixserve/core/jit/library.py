"""The machine code of all kernels: built once in child processes, cached in one file, and linked into this one."""

import contextlib
import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from mixserve.core.control import Workers, all_cores

LANES = 8 if __cpu_features__.get("AVX512_SKX") else 4
"""Doubles in a vector register."""

Compiled = tuple[int, str, str, bytes]
"""A kernel's place in the link order, its symbol, Numba's name for it, and its object code."""

_CORE = Path(__file__).parent.parent
_MOST_COMPILERS = 4
_lock = threading.Lock()
_addresses: dict[str, int] = {}
_engines: list[Any] = []  # an engine owns its machine code


def cache_file() -> Path:
    """Named by all that the code depends on, so that an edit or another CPU never meets a stale file."""
    import llvmlite.binding as llvm

    cpu = (llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), LANES)
    digest = hashlib.sha256(repr((cpu, llvm.llvm_version_info)).encode())
    for folder in ("jit", "families", "kernels"):
        for source in sorted((_CORE / folder).glob("*.py")):
            digest.update(source.read_bytes())
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder_name = os.environ.get("MIXSERVE_CACHE_DIR") or os.path.join(user_cache, "mixserve")
    return Path(folder_name, f"kernels-{digest.hexdigest()[:24]}.bin")


def _compile() -> list[Compiled]:
    shares = min(all_cores().threads, _MOST_COMPILERS)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}

    def compile_share(share: int) -> list[Compiled]:
        command = [sys.executable, "-P", "-m", "mixserve.core.jit.compiler", str(share), str(shares)]
        child = subprocess.run(command, capture_output=True, env=environment)
        if child.returncode:
            raise RuntimeError(f"The kernels did not compile:\n{child.stderr.decode()}")
        compiled: list[Compiled] = pickle.loads(child.stdout)
        return compiled

    return sorted(item for share in Workers(shares).map(compile_share, range(shares)) for item in share)


def _read_or_compile() -> list[Compiled]:
    path = cache_file()
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
        cached: list[Compiled] = pickle.loads(path.read_bytes())
        return cached
    compiled = _compile()
    with contextlib.suppress(OSError):  # a read-only file system costs only the next start's time
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            pickle.dump(compiled, draft)
        os.chmod(draft.name, 0o644)
        os.replace(draft.name, path)
    return compiled


def _link(compiled: list[Compiled]) -> dict[str, int]:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    _engines.append(engine)
    linked = {}
    for _, symbol, native_name, code in compiled:
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        linked[symbol] = engine.get_function_address(native_name)
        llvm.add_symbol(symbol, linked[symbol])
    return linked


def addresses() -> dict[str, int]:
    with _lock:
        if not _addresses:
            _addresses.update(_link(_read_or_compile()))
    return _addresses


def warm_up() -> None:
    """Load every kernel, compiling first if the cache lacks them. Otherwise the first call does."""
    addresses()
