"""An array whose storage is not its own shape: packed, pre-tiled or pre-swizzled."""

import operator
from collections.abc import Callable
from math import lcm
from typing import Any

import numpy as np
from attrs import frozen

from rrfunc.arrays.arranging import apply_layout, k_is_first, undo_layout
from rrfunc.arrays.packing import checked_axis, pack_codes, padded, unpack
from rrfunc.arrays.views import Array, Geometry, Shape, View, replaced, to_numpy, view_of
from rrfunc.errors import ArgumentError
from rrfunc.numerics.dtypes import DataType, as_dtype, e8m0, u8
from rrfunc.numerics.layouts import Layout

ROW_ALIGNMENT = 16


@frozen(eq=False, init=False, repr=False)
class Stored:
    """`storage`, on the host or a GPU, as the array of `dtype` and `shape` that it stands for.

    Types under 8 bits are packed in bytes along `axis`. With a `layout`, `axis` is the matrix's K,
    `storage` is the array of (line, column), and packing is along its columns.
    """

    storage: Any
    dtype: DataType
    shape: Shape
    axis: int
    layout: Layout | None

    def __init__(
        self, storage: Any, dtype: object, shape: Shape | None = None, axis: int = -1, layout: Layout | None = None
    ) -> None:
        """Nothing is copied. Without a layout, `shape` may be left out if no element is padding."""
        dtype, (held, _, _) = as_dtype(dtype), view_of(storage).geometry.in_bytes()
        axis = checked_axis(axis, len(held))
        if shape is None and layout is None:
            shape = replaced(held, axis, held[axis] * 8 // min(dtype.bits, 8))
        try:
            shape = tuple(map(operator.index, shape))  # type: ignore[arg-type]
        except TypeError:
            raise ArgumentError(f"shape must be the sizes of the array that is stored, not {shape!r}") from None
        if len(shape) != len(held):
            raise ArgumentError(f"an array of rank {len(held)} cannot store a shape of {shape}")
        if layout is not None:
            k_is_first(layout, axis, len(shape))
        self.__attrs_init__(storage, dtype, shape, axis, layout)
        self.view()

    @staticmethod
    def of(array: Any, axis: int = -1, layout: Layout | None = None) -> "Stored":
        """A host copy of unpacked elements, contiguous along `axis` or in `layout`, with aligned rows."""
        elements = to_numpy(array)
        dtype, axis = as_dtype(elements.dtype), checked_axis(axis, elements.ndim)
        rows = np.moveaxis(elements, axis, -1) if layout is None else apply_layout(elements, layout, axis)
        storage = aligned_rows(rows.view(np.uint8) if dtype is e8m0 else rows, dtype.bits, ROW_ALIGNMENT)
        return Stored(storage if layout else np.moveaxis(storage, -1, axis), dtype, elements.shape, axis, layout)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "Stored":
        """The last two axes exchanged, without a copy."""
        if self.ndim < 2:
            return self
        shape = (*self.shape[:-2], self.shape[-1], self.shape[-2])
        if not self.layout and not hasattr(self.storage, "mT"):
            raise ArgumentError(f"a {type(self.storage).__name__} has no .mT; transpose in the traced function instead")
        storage = self.storage if self.layout else self.storage.mT
        return Stored(storage, self.dtype, shape, transposed_axis(self.axis, self.ndim), self.layout)

    mT = T

    def map(self, function: Callable[[Any], Any]) -> "Stored":
        """The same, held in `function(storage)`: on another device, say."""
        return Stored(function(self.storage), self.dtype, self.shape, self.axis, self.layout)

    def unpack(self) -> Array:
        """The elements, as a NumPy array in their own order."""
        elements, stored_shape = to_numpy(self.storage), self.view().geometry.stored_shape
        if self.dtype.bits < 8:
            axis = -1 if self.layout else self.axis
            elements = unpack(elements, self.dtype, axis, stored_shape[axis])
        elements = elements.view(self.dtype.numpy)
        return undo_layout(elements, self.layout, self.shape, self.axis) if self.layout else elements

    def view(self) -> View:
        view = view_of(self.storage)
        held, geometry = view.geometry, Geometry(self.dtype, self.dtype.bits, self.shape, (), self.layout)
        if self.layout:
            geometry = geometry._replace(k_axis=self.axis)
        if held.bits < 8:
            held = Geometry(u8, 8, *held.in_bytes()[:2])
        if held.dtype is not (self.dtype if self.dtype.bits >= 8 else u8) and (held.dtype, geometry.bits) != (u8, 8):
            needed = self.dtype if self.dtype.bits >= 8 else "packed bytes (uint8)"
            raise ArgumentError(f"the storage of {self.dtype} must be {needed}, not {held.dtype}")
        stored_shape, axis = geometry.stored_shape, self.ndim - 1 if self.layout else self.axis
        if self.dtype.bits < 8:
            length = min(stored_shape[axis], held.shape[axis] * 8 // self.dtype.bits)
            held = held.as_packed(self.dtype, axis, length)
        if held.shape != stored_shape or min(self.shape) < 0:
            how = f"{self.dtype} in {self.layout.name}" if self.layout else self.dtype
            raise ArgumentError(f"an array of shape {view.geometry.shape} does not store {self.shape} of {how}")
        return view._replace(geometry=geometry._replace(strides=held.strides))

    def __repr__(self) -> str:
        layout = f", layout={self.layout.name}" if self.layout else ""
        return f"Stored({self.dtype}, shape={self.shape}, axis={self.axis}{layout})"


def transposed_axis(axis: int, rank: int) -> int:
    return 2 * rank - 3 - axis if rank >= 2 and axis >= rank - 2 else axis


def aligned_rows(rows: Array, bits: int, alignment: int) -> Array:
    """A copy, packed if `bits` is under 8, in which each row starts a multiple of `alignment` bytes after the last."""
    length = rows.shape[-1]
    whole = padded(rows, lcm(8 * alignment, bits) // bits)
    if bits >= 8:
        return (whole.copy() if whole is rows else whole)[..., :length]
    group = lcm(8, bits)
    return pack_codes(whole.view(np.uint8), bits)[..., : -(-length * bits // group) * group // 8]
