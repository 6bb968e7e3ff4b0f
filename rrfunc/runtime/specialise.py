"""The spec of an array: the strongest of a few classes of assumptions that it meets."""

from functools import lru_cache
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from rrfunc.arrays.binding.arguments import any_view
from rrfunc.arrays.binding.overlap import rows_overlap
from rrfunc.arrays.block_scaled import BlockScaled
from rrfunc.arrays.views import HOST, Geometry, Shape, View
from rrfunc.errors import ArgumentError
from rrfunc.frontend import Scalar, ScaledTensor, Spec, Tensor
from rrfunc.ir.signature import SIZE_LIMIT, SPAN_LIMIT, WIDEST_ACCESS
from rrfunc.numerics.dtypes import DataType, as_dtype, bool_, f64, i64

SCALED_DEPTH = 128
"""The K of a scaled instruction. Where it divides the block axis, no instruction is cut short."""
_WEAK_TYPES = {bool: bool_, int: i64, float: f64}


class Described(NamedTuple):
    """An argument's spec, with its view (of the data, if it is scaled) unless it is a number."""

    spec: Spec
    view: View | None = None


def describe(value: Any) -> Described:
    if isinstance(value, np.generic):
        return Described(Scalar(as_dtype(value.dtype)))
    for kind, dtype in _WEAK_TYPES.items():
        if isinstance(value, kind):
            return Described(Scalar(dtype, weak=type(value) is kind))  # To NumPy a subclass has a type of its own.
    if isinstance(value, BlockScaled):
        data, scales = value.stored_data.view(), value.stored_scales.view()
        data_spec = _spec(data.geometry, data.address % WIDEST_ACCESS, (value.axis, SCALED_DEPTH))
        scales_spec = _spec(scales.geometry, scales.address % WIDEST_ACCESS, (value.axis, 4), counted=value.axis)
        return Described(ScaledTensor(data_spec, scales_spec, value.axis, value.block), data)
    if value is None or isinstance(value, str | type | DataType):
        raise ArgumentError(f"a kernel takes arrays and numbers, not {value!r}; let the function capture it instead")
    view = any_view(value)
    if not view.geometry.shape and view.device == HOST:
        return Described(Scalar(view.geometry.dtype))
    return Described(input_spec(view.geometry, view.address), view)


def input_spec(geometry: Geometry, address: int) -> Tensor:
    if geometry.bits > geometry.dtype.bits and geometry.shape:
        geometry, address = _once_packed(geometry), 0
    return _spec(geometry, address % WIDEST_ACCESS, None)


def output_spec(geometry: Geometry, address: int) -> Tensor:
    return _spec(geometry, address % WIDEST_ACCESS, None)


@lru_cache(4096)
def _spec(geometry: Geometry, misalignment: int, blocks: tuple[int, int] | None, counted: int = -1) -> Tensor:
    """`blocks` is the axis of the blocks, if there are any, and the largest multiple to note along it.

    Only a literal 1 broadcasts. Along the axis `counted`, a size of 1 is a single block of scales, which need not.
    """
    shape, stored_shape, strides = geometry.shape, geometry.stored_shape, geometry.strides
    axes, is_empty = range(len(shape)), 0 in shape
    moving = [axis for axis in axes if stored_shape[axis] > 1 and not is_empty]
    contiguous = _contiguous_axis(geometry, moving)
    stepping = [axis for axis in moving if axis != contiguous and strides[axis]]

    align = element = max(geometry.bits // 8, 1)
    if contiguous is not None and not is_empty and not rows_overlap(geometry, stepping):
        align = max(
            gcd(WIDEST_ACCESS, misalignment, *[strides[axis] * geometry.bits // 8 for axis in stepping]), element
        )
    multiples = [1] * len(shape)
    if contiguous is not None and not geometry.layout:
        multiples[contiguous] = gcd(shape[contiguous], align * 8 // (4 if geometry.bits < 8 else geometry.bits))
    if blocks:
        multiples[blocks[0]] = gcd(shape[blocks[0]], blocks[1])

    low, high = geometry.span
    large = low < 0 or high > SPAN_LIMIT or max(shape, default=0) > SIZE_LIMIT
    # With its strides known, a tile of a large matrix can still be reached by 32-bit offsets.
    known = [axis for axis in moving if not strides[axis] or (large and axis >= len(shape) - 2 and strides[axis] > 0)]
    # Rows that are not aligned still move in wide accesses, if each is known to be as long as one.
    wide = 8 * WIDEST_ACCESS // geometry.bits
    has_long_rows = align < WIDEST_ACCESS and contiguous is not None and all(strides[axis] >= wide for axis in stepping)
    return Tensor(
        geometry.dtype,
        len(shape),
        [1 if shape[axis] == 1 and axis != counted else None for axis in axes],
        [1 if axis == contiguous else strides[axis] if axis in known else None for axis in axes],
        align,
        multiples,
        large=large,
        layout=geometry.layout,
        k_axis=geometry.k_axis,
        min_stride=wide if has_long_rows and stepping else None,
    )


def _contiguous_axis(geometry: Geometry, moving: list[int]) -> int | None:
    """Any axis that does not move will do, if none that does has a stride of 1."""
    units = [axis for axis in moving if geometry.strides[axis] == 1]
    if geometry.layout or not units:
        units = [axis for axis in range(len(geometry.shape)) if axis not in moving or axis in units]
    return max(units, default=None)


def _once_packed(geometry: Geometry) -> Geometry:
    """How the launch will pack unpacked elements: along the axis of their shortest stride, in aligned rows."""
    shape: Shape = geometry.shape
    packed = min(reversed(range(len(shape))), key=lambda axis: (shape[axis] <= 1, abs(geometry.strides[axis])))
    strides, extent = [1] * len(shape), -(-max(shape[packed], 1) // 64) * 64
    for axis in reversed(range(len(shape))):
        if axis != packed:
            strides[axis], extent = extent, extent * max(shape[axis], 1)
    return geometry._replace(bits=geometry.dtype.bits, strides=tuple(strides))
