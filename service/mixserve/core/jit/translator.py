"""A child process that has Numba translate its share of the kernels, and prints their LLVM text."""

import importlib
import os
import pkgutil
import re
import sys

# The optimizer works on all the kernels together. Numba reads this on import.
os.environ["NUMBA_OPT"] = "0"

import llvmlite.binding as llvm
import numba

from mixserve.core import kernels
from mixserve.core.jit import lowering
from mixserve.core.jit.declare import KERNELS, Kernel


def translate(kernel: Kernel) -> str:
    compile_for_c = numba.cfunc(lowering.signature_of(kernel), error_model="numpy", forceinline=True, _nrt=False)
    compiled = compile_for_c(kernel.function)
    text: str = compiled.inspect_llvm().replace(compiled.native_name, kernel.symbol)
    text = text.replace("noinline", "alwaysinline")  # Numba would keep the body apart from its C wrapper
    # Without a frame pointer, LLVM spills vectors across the borders of cache lines.
    return re.sub(r"(?m)^(define .*) \{$", r'\1 "frame-pointer"="all" {', text)


def main(share: int, shares: int) -> None:
    for module in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}."):
        importlib.import_module(module.name)
    lowering.register_formulas()
    for kernel in KERNELS:
        llvm.add_symbol(kernel.symbol, 1)  # Numba links what it translates, but nothing runs here
    for kernel in KERNELS[share::shares]:
        print(translate(kernel), end="\0")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
