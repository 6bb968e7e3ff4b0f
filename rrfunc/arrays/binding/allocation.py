"""Making arrays that fit a parameter."""

import sys
from collections.abc import Callable
from functools import partial
from math import lcm
from typing import Any

import numpy as np

from rrfunc.arrays.views import Array, Geometry, Shape
from rrfunc.errors import ArgumentError
from rrfunc.ir.expressions import Argument, Literal
from rrfunc.ir.signature import Parameter
from rrfunc.numerics.dtypes import DataType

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
            extent = max(extent, stride.low if isinstance(stride, Argument) else 0)
            strides[axis] = extent + -extent % multiple
            extent = strides[axis] * max(shape[axis], 1)
    return tuple(strides[axis] for axis in range(len(shape)))


def aligned_bytes(count: int, zeroed: bool) -> Array:
    memory = (np.zeros if zeroed else np.empty)(count + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:count]


def numpy_array(geometry: Geometry, zeroed: bool) -> Array:
    low, high = geometry.span
    shape, strides, _ = geometry.in_bytes()
    return np.ndarray(shape, geometry.dtype.numpy, aligned_bytes(high - low, zeroed), -low, strides)


def torch_allocator(geometry: Geometry, device: str) -> Callable[[], Any]:
    torch = sys.modules["torch"]
    if min(geometry.strides, default=0) < 0:
        raise ArgumentError("the kernel writes with a negative stride, which PyTorch lacks; pass NumPy arrays")
    place = torch.device(device.replace("hip", "cuda"))
    return partial(
        torch.empty_strided, geometry.shape, geometry.strides, dtype=torch_dtype(geometry.dtype), device=place
    )


def torch_dtype(dtype: DataType) -> Any:
    """PyTorch has no unpacked types under 8 bits, so their codes are uint8."""
    return getattr(sys.modules["torch"], dtype.numpy_name if dtype.bits >= 8 else "uint8")
