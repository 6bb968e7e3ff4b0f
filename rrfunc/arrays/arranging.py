"""Putting host matrices into a `Layout`, and taking them out. Leading axes are batch axes."""

from typing import Any

import numpy as np

from rrfunc.arrays.packing import checked_axis
from rrfunc.arrays.views import Array, Shape, storage_bits, to_numpy, view_of
from rrfunc.errors import ArgumentError
from rrfunc.numerics.layouts import Digit, Layout


def pad_for_layout(matrix: Any, layout: Layout, axis: int = -1) -> Array:
    """The matrix, whose K is `axis`, filled up with zero bits to whole units."""
    geometry = view_of(matrix).geometry
    if geometry.bits != storage_bits(geometry.dtype):
        raise ArgumentError("a layout is applied to elements, not to packed bytes; unpack them first")
    is_flipped = k_is_first(layout, axis, len(geometry.shape))
    rows_first = to_numpy(matrix).mT if is_flipped else to_numpy(matrix)
    *batch, rows, k = rows_first.shape
    result = np.zeros((*batch, *layout.padded_shape(rows, k)), rows_first.dtype)
    result[..., :rows, :k] = rows_first
    return result.mT if is_flipped else result


def apply_layout(matrix: Any, layout: Layout, axis: int = -1) -> Array:
    """The array of (line, column) that stores the matrix, whose K is `axis`, with its padding."""
    whole = pad_for_layout(matrix, layout, axis)
    if k_is_first(layout, axis, whole.ndim):
        whole = whole.mT
    *batch, rows, k = whole.shape
    stored = np.empty((*batch, *layout.stored_shape(rows, k)), whole.dtype)
    _copy(whole, stored, layout, into_layout=True)
    return stored


def undo_layout(stored: Any, layout: Layout, shape: Shape, axis: int = -1) -> Array:
    """The matrix of this `shape`, whose K is `axis`, that `apply_layout` stored."""
    stored, is_flipped = to_numpy(stored), k_is_first(layout, axis, len(shape))
    *batch, rows, k = (*shape[:-2], shape[-1], shape[-2]) if is_flipped else shape
    if stored.shape != (needed := (*batch, *layout.stored_shape(rows, k))):
        raise ArgumentError(f"{layout.name} stores a shape of {shape} as {needed}, and this array is {stored.shape}")
    whole = np.empty((*batch, *layout.padded_shape(rows, k)), stored.dtype)
    _copy(whole, np.ascontiguousarray(stored), layout, into_layout=False)
    return whole[..., :rows, :k].mT if is_flipped else whole[..., :rows, :k]


def k_is_first(layout: Layout, axis: int, rank: int) -> bool:
    """Whether K is the first of the two axes that the layout covers."""
    if not isinstance(layout, Layout):
        raise ArgumentError(f"layout must be a Layout, such as rr.pre_swizzle_scale_gfx950(), not {layout!r}")
    if rank < 2 or checked_axis(axis, rank) < rank - 2:
        raise ArgumentError(f"a layout needs a matrix whose K is one of the last two axes, not axis {axis} of {rank}")
    return axis % rank == rank - 2


def _copy(whole: Array, stored: Array, layout: Layout, into_layout: bool) -> None:
    """Both arrays are contiguous, so each is a plain reshaping of the digits, in a different order."""
    if not whole.size:
        return
    down = Digit(0, layout.unit[0], whole.size // whole.shape[-1] // layout.unit[0])
    across = Digit(1, layout.unit[1], whole.shape[-1] // layout.unit[1])
    digits = (down, across, *layout.digits)
    natural = sorted(digits, key=lambda digit: (digit.axis, -digit.stride))
    raw = f"u{whole.itemsize}"
    by_digit = whole.view(raw).reshape([digit.size for digit in natural]).transpose([*map(natural.index, digits)])
    units = stored.view(raw).reshape(down.size, layout.lines, across.size, layout.pitch).transpose(0, 2, 1, 3)
    if into_layout:
        units[...] = by_digit.reshape(units.shape)
    else:
        by_digit[...] = units.reshape(by_digit.shape)
