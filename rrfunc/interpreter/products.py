"""The arithmetic of a matrix product, at every stage."""

import numpy as np

from rrfunc.ir.evaluate import Array


def product(lhs: Array, rhs: Array, addend: Array) -> Array:
    """addend + lhs @ rhs in the addend's type. Floats are summed in f64 and rounded once, and integers wrap."""
    whole = addend.dtype.kind in "iu"
    wide = np.int64 if whole and max(lhs.itemsize, rhs.itemsize) > 1 else np.float64
    total = lhs.astype(wide, copy=False) @ rhs.astype(wide, copy=False)
    if whole:
        total = total.astype(np.int64)
    return np.asarray(total + addend.astype(total.dtype)).astype(addend.dtype)
