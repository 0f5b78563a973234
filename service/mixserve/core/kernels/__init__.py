"""The compiled numerics. `structs` describes the memory that they share; `jit` explains how they are written."""
