"""Arrays in which each block of elements along one axis shares a scale."""

from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import frozen

from rrfunc.arrays.packing import checked_axis, padded
from rrfunc.arrays.stored import Stored, aligned_rows, transposed_axis
from rrfunc.arrays.views import HOST, Array, Shape, replaced, to_numpy, view_of
from rrfunc.errors import ArgumentError
from rrfunc.numerics.dtypes import DataType, as_dtype, e8m0, u8
from rrfunc.numerics.layouts import Layout

BLOCK = 32
SCALE_ALIGNMENT = 4


@frozen(eq=False, init=False, repr=False)
class BlockScaled:
    """Each `block` elements along `axis` are multiplied by one scale. The last block may be short."""

    stored_data: Stored
    stored_scales: Stored
    axis: int
    block: int

    def __init__(
        self,
        data: Any,
        scales: Any,
        axis: int = -1,
        *,
        dtype: object = None,
        block: int = BLOCK,
        scale_layout: Layout | None = None,
    ) -> None:
        """`data` is elements, or bytes of `dtype` packed along `axis`. `scales` of uint8 are E8M0 codes.

        `scale_layout` names the layout that `scales` are in already. Either array may be a `Stored`.
        Only unpacked elements under 8 bits are copied, with their scales.
        """
        if not isinstance(block, int) or block < 1:
            raise ArgumentError(f"block must be a positive integer, not {block!r}")
        stored_data = data if isinstance(data, Stored) else _store_data(data, dtype, axis)
        axis = checked_axis(axis, stored_data.ndim)
        if not stored_data.dtype.is_float or (dtype is not None and as_dtype(dtype) is not stored_data.dtype):
            raise ArgumentError(f"data holds {stored_data.dtype}; give floats, or packed bytes and their dtype")
        shape = replaced(stored_data.shape, axis, -(-stored_data.shape[axis] // block))
        if not isinstance(scales, Stored):
            view = view_of(scales)
            if scale_layout is None:
                _check_scale_shape(view.geometry.shape, shape, axis, block)
                if view.device == HOST and not isinstance(data, Stored) and stored_data.storage is not data:
                    scales = _along(to_numpy(scales), axis)
            scale_type = e8m0 if view.geometry.dtype is u8 else view.geometry.dtype
            scales = Stored(scales, scale_type, shape, axis, scale_layout)
        elif scales.dtype is u8:
            scales = Stored(scales.storage, e8m0, scales.shape, scales.axis, scales.layout)
        _check_scale_shape(scales.shape, shape, axis, block)
        if not scales.dtype.is_float:
            raise ArgumentError(f"scales must be e8m0, or its codes as uint8, not {scales.dtype}")
        if any(part.layout and part.axis != axis for part in (stored_data, scales)):
            raise ArgumentError(f"a layout's K must be the axis of the blocks, which is {axis}")
        self.__attrs_init__(stored_data, scales, axis, block)

    @property
    def data(self) -> Any:
        """The array that a kernel reads: bytes, if the elements are packed."""
        return self.stored_data.storage

    @property
    def scales(self) -> Any:
        """The array that a kernel reads, in `scale_layout` if there is one."""
        return self.stored_scales.storage

    @property
    def dtype(self) -> DataType:
        return self.stored_data.dtype

    @property
    def shape(self) -> Shape:
        return self.stored_data.shape

    @property
    def ndim(self) -> int:
        return self.stored_data.ndim

    @property
    def data_layout(self) -> Layout | None:
        return self.stored_data.layout

    @property
    def scale_layout(self) -> Layout | None:
        return self.stored_scales.layout

    @property
    def T(self) -> "BlockScaled":
        """The last two axes exchanged, without a copy."""
        axis = transposed_axis(self.axis, self.ndim)
        return BlockScaled(self.stored_data.T, self.stored_scales.T, axis, block=self.block)

    mT = T

    def with_layout(self, scales: Layout | None = None, data: Layout | None = None) -> "BlockScaled":
        """The same values with the scales and the data in these layouts, None being the natural order."""

        def arranged(part: Stored, layout: Layout | None) -> Stored:
            return part if part.layout == layout else Stored.of(part.unpack(), self.axis, layout)

        parts = arranged(self.stored_data, data), arranged(self.stored_scales, scales)
        return BlockScaled(*parts, self.axis, block=self.block)

    def map(self, function: Callable[[Any], Any]) -> "BlockScaled":
        """The same values, held in `function(data)` and `function(scales)`: on another device, say."""
        parts = self.stored_data.map(function), self.stored_scales.map(function)
        return BlockScaled(*parts, self.axis, block=self.block)

    def dequantize(self) -> Array:
        """The values, as f32 on the host."""
        elements, scales = (
            np.moveaxis(part.unpack(), self.axis, -1) for part in (self.stored_data, self.stored_scales)
        )
        blocks = _as_f32(padded(elements, self.block)).reshape(*scales.shape, self.block)
        with np.errstate(over="ignore", invalid="ignore", under="ignore"):
            blocks *= _as_f32(scales)[..., None]
        values = blocks.reshape(*scales.shape[:-1], scales.shape[-1] * self.block)[..., : elements.shape[-1]]
        return np.moveaxis(values, -1, self.axis)

    def __repr__(self) -> str:
        layouts = {"data_layout": self.data_layout, "scale_layout": self.scale_layout}
        named = "".join(f", {name}={layout.name}" for name, layout in layouts.items() if layout)
        return f"BlockScaled({self.dtype}, shape={self.shape}, axis={self.axis}, block={self.block}{named})"


def _store_data(data: Any, dtype: object, axis: int) -> Stored:
    held = view_of(data).geometry
    if held.bits > held.dtype.bits:
        return Stored.of(data, axis)
    return Stored(data, dtype if dtype is not None and held.dtype is u8 else held.dtype, axis=axis)


def _along(scales: Array, axis: int) -> Array:
    """A copy that is contiguous along `axis`, so that a kernel can load whole dwords of it."""
    return np.moveaxis(aligned_rows(np.moveaxis(scales, axis, -1), 8 * scales.itemsize, SCALE_ALIGNMENT), -1, axis)


def _check_scale_shape(given: Shape, needed: Shape, axis: int, block: int) -> None:
    if given != needed:
        raise ArgumentError(f"scales has shape {given}, and blocks of {block} along axis {axis} need {needed}")


def _as_f32(array: Array) -> Array:
    if array.itemsize > 1:
        return array.astype(np.float32)
    return np.arange(256, dtype=np.uint8).view(array.dtype).astype(np.float32)[array.view(np.uint8)]
