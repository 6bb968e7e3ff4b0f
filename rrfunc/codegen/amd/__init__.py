"""The rules for AMD's GPUs. Importing this registers them."""

from rrfunc.codegen.amd import kernel, matrix, memory, waves

__all__ = ["kernel", "matrix", "memory", "waves"]
