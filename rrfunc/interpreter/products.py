"""The arithmetic of products and reductions, at every stage."""

from functools import cache
from typing import Any

import numpy as np

from rrfunc.ir.evaluate import Array
from rrfunc.ir.expressions import Literal
from rrfunc.ir.operations import Merge, identity_of
from rrfunc.numerics.dtypes import DataType


@cache
def _every_value(dtype: np.dtype[Any]) -> Array:
    return np.arange(256, dtype=np.uint8).view(dtype).astype(np.float64)


def as_f64(values: Array) -> Array:
    """A table is several times faster than ml_dtypes' conversions."""
    if values.itemsize == 1:
        return _every_value(values.dtype).take(values.view(np.uint8))
    return values.astype(np.float64, order="C", copy=False)


def product(lhs: Array, rhs: Array, addend: Array) -> Array:
    """addend + lhs @ rhs in the addend's type. Floats are summed in f64 and rounded once, and integers wrap."""
    if addend.dtype.kind not in "iu":
        total = as_f64(lhs) @ as_f64(rhs)
    elif lhs.itemsize == rhs.itemsize == 1:
        total = (as_f64(lhs) @ as_f64(rhs)).astype(np.int64)
    else:
        total = lhs.astype(np.int64) @ rhs.astype(np.int64)
    return np.asarray(total + addend.astype(total.dtype)).astype(addend.dtype)


def merged(merge: Merge, values: Array, dtype: DataType, axis: int) -> Array:
    """Floats are summed in f64 and rounded once, and integers wrap."""
    wide = np.float64 if dtype.is_float else values.dtype
    start = identity_of(merge, dtype)
    assert isinstance(start, Literal)
    return np.asarray(getattr(np, merge).reduce(values, axis, wide, initial=start.value)).astype(values.dtype)
