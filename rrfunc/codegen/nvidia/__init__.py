"""The rules for NVIDIA's GPUs. Importing this registers them."""

from rrfunc.codegen.nvidia import elements, kernel, matrix, memory, transfers, waves

__all__ = ["elements", "kernel", "matrix", "memory", "transfers", "waves"]
