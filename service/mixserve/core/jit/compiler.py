"""A child process that compiles its share of the kernels, and writes their object code to standard output."""

import importlib
import os
import pickle
import pkgutil
import sys

# The vectors are explicit, so LLVM's own vectoriser would only cost time. Numba reads this on import.
os.environ["NUMBA_LOOP_VECTORIZE"] = "0"

import llvmlite.binding as llvm
import numba

from mixserve.core import kernels
from mixserve.core.jit import lowering
from mixserve.core.jit.declare import KERNELS, Kernel
from mixserve.core.jit.library import Compiled


def compile_kernel(order: int, kernel: Kernel) -> Compiled:
    compiled = numba.cfunc(lowering.signature_of(kernel), error_model="numpy", forceinline=True, _nrt=False)(
        kernel.function
    )
    _, _, (object_code, _) = compiled._library.serialize_using_object_code()
    if b"numba_gil_ensure" in object_code:
        raise TypeError(f"{kernel.symbol} can raise, which needs Numba's runtime in the process that loads it")
    return order, kernel.symbol, compiled.native_name, object_code


def main(share: int, shares: int) -> None:
    for module in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}."):
        importlib.import_module(module.name)
    lowering.register_formulas()
    for kernel in KERNELS:
        llvm.add_symbol(kernel.symbol, 1)  # Numba links what it compiles, but nothing runs here
    compiled = [compile_kernel(order, kernel) for order, kernel in list(enumerate(KERNELS))[share::shares]]
    pickle.dump(compiled, sys.stdout.buffer)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
