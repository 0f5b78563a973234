"""How the numeric code is compiled.

A *kernel* is a Numba function with a C signature. It sees raw pointers and structs, never needs the GIL, and calls
other kernels by symbol, so each is compiled once and alone. A *formula* is straight-line arithmetic, expanded in place
on scalars or on explicit SIMD vectors. Numba is imported only by the processes that fill the cache.
"""
