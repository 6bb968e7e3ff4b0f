"""Making arrays that fit a parameter."""

import sys
from collections.abc import Callable
from math import lcm
from typing import Any, TypeAlias

import numpy as np

from rrfunc.ir.expressions import Argument, Literal
from rrfunc.ir.signature import Parameter
from rrfunc.numerics.dtypes import DataType
from rrfunc.numerics.views import Array, Geometry, Shape, View, is_torch

Allocator: TypeAlias = Callable[[Geometry, bool, View | None], Any]
"""Makes an array of this geometry, zeroed or not, of the library and on the device of a view if there is one."""

ALIGNMENT = 256
"""What GPUs' allocators promise."""


def fitting_strides(parameter: Parameter, shape: Shape) -> Shape:
    """The parameter's literal strides, and row-major ones around them, padded only as its alignment demands."""
    strides = {axis: stride.value for axis, stride in enumerate(parameter.strides) if isinstance(stride, Literal)}
    extent = max([1, *(abs(stride) * shape[axis] for axis, stride in strides.items())])
    for axis in reversed(range(len(shape))):
        if axis not in strides:
            stride = parameter.strides[axis]
            multiple = lcm(
                stride.multiple if isinstance(stride, Argument) else 1, lcm(8, parameter.bits) // parameter.bits
            )
            strides[axis] = extent + -extent % multiple
            extent = strides[axis] * max(shape[axis], 1)
    return tuple(strides[axis] for axis in range(len(shape)))


def aligned_bytes(count: int, zeroed: bool) -> Array:
    memory = (np.zeros if zeroed else np.empty)(count + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:count]


def numpy_array(geometry: Geometry, zeroed: bool, like: View | None = None) -> Array:
    low, high = geometry.span
    shape, strides, _ = geometry.in_bytes()
    return np.ndarray(shape, geometry.dtype.numpy, aligned_bytes(high - low, zeroed), -low, strides)


def array_like(geometry: Geometry, zeroed: bool, like: View | None) -> Any:
    """A PyTorch tensor beside another, and otherwise a NumPy array."""
    if like is None or not is_torch(owner := like.owner):
        return numpy_array(geometry, zeroed)
    tensor = owner.new_empty_strided(geometry.shape, geometry.strides, dtype=torch_dtype(geometry.dtype))
    return tensor.zero_() if zeroed else tensor


def torch_dtype(dtype: DataType) -> Any:
    """PyTorch has no unpacked types under 8 bits, so their codes are uint8."""
    return getattr(sys.modules["torch"], dtype.numpy_name if dtype.bits >= 8 else "uint8")
