"""Whether elements share memory. No memory is read, so these serve for arrays on a GPU too."""

from collections.abc import Iterable

import numpy as np

from rrfunc.arrays.views import HOST, Array, Geometry, View

_MAX_WORK = 100_000


def share_memory(first: View, second: View) -> bool:
    (first_low, first_high), (second_low, second_high) = first.geometry.span, second.geometry.span
    if not first_low - second_high < second.address - first.address < first_high - second_low:
        return False
    return _may_share(first.raw(), second.raw())


def is_same_array(first: View, second: View) -> bool:
    """Whether elements of equal index, and only those, have the same place."""
    one, other = first.geometry, second.geometry
    if (first.address, one.bits, one.shape, one.layout) != (second.address, other.bits, other.shape, other.layout):
        return False
    return all(size == 1 or a == b for size, a, b in zip(one.shape, one.strides, other.strides, strict=True))


def overlaps_itself(geometry: Geometry) -> bool:
    if 0 in geometry.shape or _is_nested(geometry):
        return False
    array = View(geometry, 1 << 60, HOST, False, None).raw()
    # Two indices with one place differ first on some axis, and the axes before it can be taken as 0.
    tails = [array[(0,) * axis] for axis in range(array.ndim)]
    return any(_may_share(tail[:1], tail[1:]) for tail in tails)


def rows_overlap(geometry: Geometry, axes: Iterable[int]) -> bool:
    """Whether a step along one of `axes` is shorter than the contiguous row."""
    shape, strides = geometry.stored_shape, geometry.strides
    row = max((axis for axis, stride in enumerate(strides) if stride == 1), key=shape.__getitem__, default=None)
    length = 1 if row is None else shape[row]
    return 0 not in shape and any(axis != row and shape[axis] > 1 and abs(strides[axis]) < length for axis in axes)


def _is_nested(geometry: Geometry) -> bool:
    """Whether each axis steps over all the axes with shorter strides, as in any slice of a contiguous array."""
    extent = 1
    for stride, size in sorted(zip(map(abs, geometry.strides), geometry.stored_shape, strict=True)):
        if size > 1 and stride < extent:
            return False
        extent += stride * (size - 1)
    return True


def _may_share(first: Array, second: Array) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_MAX_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
