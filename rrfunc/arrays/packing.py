"""Elements of 4 and 6 bits, side by side in bytes. The first element takes the lowest bits."""

from typing import Any

import numpy as np

from rrfunc.arrays.views import Array, to_numpy
from rrfunc.errors import ArgumentError
from rrfunc.numerics.dtypes import DataType, as_dtype


def pack(array: Any, axis: int = -1) -> Array:
    """An array of fp4, fp6 or bf6 as bytes that are contiguous along `axis`, padded to whole groups of 2 or 4."""
    array = to_numpy(array)
    axis = checked_axis(axis, array.ndim)
    codes = np.moveaxis(array.view(np.uint8) if array.itemsize == 1 else array, axis, -1)
    return np.moveaxis(pack_codes(codes, _narrow(array.dtype).bits), -1, axis)


def unpack(packed: Any, dtype: object, axis: int = -1, length: int | None = None) -> Array:
    """The inverse of `pack`. `length` is the number of elements along `axis`: by default, all that fit."""
    dtype, packed = _narrow(dtype), to_numpy(packed)
    if packed.dtype != np.uint8:
        raise ArgumentError(f"packed elements must be given as uint8, not {packed.dtype}")
    axis = checked_axis(axis, packed.ndim)
    most = packed.shape[axis] * 8 // dtype.bits
    if length is not None and not 0 <= length <= most:
        raise ArgumentError(f"length must be from 0 to the {most} elements that fit along axis {axis}, not {length}")
    codes = unpack_codes(np.moveaxis(packed, axis, -1), dtype.bits)[..., : most if length is None else length]
    return np.moveaxis(codes, -1, axis).view(dtype.numpy)


def pack_codes(codes: Array, bits: int) -> Array:
    """Bytes that each hold one code, packed along the last axis."""
    if bits == 4:
        pairs: Array = padded(codes, 2).view("<u2") & 0x0F0F
        pairs |= pairs >> 4
        return pairs.astype(np.uint8)
    words = padded(codes, 4).view("<u4")
    words = (words & 0x003F003F) | (words >> 2 & 0x0FC00FC0)
    words = (words & 0x00000FFF) | (words >> 4 & 0x00FFF000)
    packed = np.empty((*words.shape[:-1], 3 * words.shape[-1]), np.uint8)
    for byte in range(3):
        packed[..., byte::3] = words.view(np.uint8)[..., byte::4]
    return packed


def unpack_codes(packed: Array, bits: int) -> Array:
    if bits == 4:
        pairs = packed.astype("<u2", order="C")
        pairs |= pairs << 4
        pairs &= 0x0F0F
        return pairs.view(np.uint8)
    packed = padded(packed, 3)
    words: Array = np.zeros((*packed.shape[:-1], packed.shape[-1] // 3), "<u4")
    for byte in range(3):
        words.view(np.uint8)[..., byte::4] = packed[..., byte::3]
    words = (words & 0x00000FFF) | (words << 4 & 0x0FFF0000)
    words = (words & 0x003F003F) | (words << 2 & 0x3F003F00)
    return words.view(np.uint8)


def padded(array: Array, multiple: int) -> Array:
    """A contiguous array whose last axis is filled up with zeros to a multiple. It may be `array` itself."""
    length = array.shape[-1]
    if length % multiple == 0 and array.flags.c_contiguous:
        return array
    result = np.zeros((*array.shape[:-1], length + -length % multiple), array.dtype)
    # A transposing copy is several times faster in strips that stay in the cache.
    step = 64 if abs(array.strides[-1]) > 256 else max(length, 1)
    for start in range(0, length, step):
        result[..., start : min(start + step, length)] = array[..., start : start + step]
    return result


def checked_axis(axis: int, rank: int) -> int:
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise ArgumentError(f"an array of rank {rank} has no axis {axis!r}")
    return int(axis) % rank


def _narrow(value: object) -> DataType:
    dtype = as_dtype(value)
    if dtype.bits >= 8:
        raise ArgumentError(f"only fp4, fp6 and bf6 are packed, and this is {dtype}")
    return dtype
