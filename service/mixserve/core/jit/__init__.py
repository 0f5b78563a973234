"""How the numeric code is compiled.

A *kernel* is a Numba function with a C signature. It sees raw pointers and structs, never needs the GIL, and calls
other kernels by symbol. Each is translated alone, and all are optimised together. A *formula* is straight-line
arithmetic, expanded in place on scalars or on explicit SIMD vectors. Only the processes that fill the cache import
Numba.
"""
