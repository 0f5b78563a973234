"""The machine code of all kernels: built once in child processes, cached in one file, and linked into this one."""

import contextlib
import hashlib
import os
import subprocess
import tempfile
import threading
import zlib
from functools import cache
from pathlib import Path
from typing import Any

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from mixserve.core.children import child_python
from mixserve.core.control import Workers, all_cores

LANES = 8 if __cpu_features__.get("AVX512_SKX") else 4
"""Doubles in a vector register."""

_CORE = Path(__file__).parent.parent
_MOST_TRANSLATORS = 4
_lock = threading.Lock()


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


def _run(module: str, *arguments: str, given: bytes = b"") -> bytes:
    child = subprocess.run(**child_python(f"{__package__}.{module}", *arguments), input=given, capture_output=True)
    if child.returncode:
        raise RuntimeError(f"The kernels did not compile:\n{child.stderr.decode()}")
    output: bytes = child.stdout
    return output


def _compile() -> bytes:
    shares = min(all_cores().threads, _MOST_TRANSLATORS)
    texts = Workers(shares).map(lambda share: _run("translator", str(share), str(shares)), range(shares))
    return _run("optimizer", given=b"".join(texts))


def _read_or_compile() -> bytes:
    path = cache_file()
    with contextlib.suppress(OSError, zlib.error):  # zlib's checksum keeps a damaged file from being run
        return zlib.decompress(path.read_bytes())
    code = _compile()
    with contextlib.suppress(OSError):  # a read-only file system costs only the next start's time
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(zlib.compress(code))
        os.chmod(draft.name, 0o644)
        os.replace(draft.name, path)
    return code


def host_machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu, features, opt=3, jit=True)


@cache
def _engine() -> Any:
    """It owns the machine code."""
    import llvmlite.binding as llvm

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(_read_or_compile()))
    engine.finalize_object()
    return engine


def address(symbol: str) -> int:
    with _lock:
        return int(_engine().get_function_address(symbol))


def warm_up() -> None:
    """Load every kernel, compiling first if the cache lacks them. Otherwise the first call does."""
    with _lock:
        _engine()
