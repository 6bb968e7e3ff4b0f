"""Quantisation to the OCP microscaling formats."""

from math import lcm, prod
from typing import Any

import numpy as np

from rrfunc.arrays.block_scaled import BLOCK, SCALE_ALIGNMENT, BlockScaled
from rrfunc.arrays.packing import checked_axis, pack_codes, padded
from rrfunc.arrays.stored import ROW_ALIGNMENT, Stored
from rrfunc.arrays.views import Array, storage_bits, to_numpy, view_of
from rrfunc.errors import ArgumentError
from rrfunc.numerics import dtypes
from rrfunc.numerics.dtypes import DataType, as_dtype

LARGEST = {
    dtypes.fp4: 6.0,
    dtypes.fp6: 7.5,
    dtypes.bf6: 28.0,
    dtypes.fp8: 448.0,
    dtypes.bf8: 57344.0,
    dtypes.fp8_fnuz: 240.0,
    dtypes.bf8_fnuz: 57344.0,
}
_PIECE = 1 << 16
"""Elements quantised at a time, so that the temporaries stay in the cache."""
_NAN_SCALE = 255


def quantize(array: Any, dtype: object, axis: int = -1) -> BlockScaled:
    """`array` on the host as `dtype`, with one E8M0 scale for each 32 elements along `axis`.

    The scale brings the block's largest magnitude into the type's top binade. Elements round to nearest even and
    saturate. A block with a NaN or an infinity gets the NaN scale.
    """
    dtype, given = as_dtype(dtype), view_of(array).geometry
    if dtype not in LARGEST:
        raise ArgumentError(f"cannot quantise to {dtype}; use one of {', '.join(map(str, LARGEST))}")
    if given.bits != storage_bits(given.dtype):
        raise ArgumentError("cannot quantise packed bytes; unpack them first")
    axis = checked_axis(axis, len(given.shape))
    rows = np.moveaxis(to_numpy(array), axis, -1)
    *outer, length = rows.shape
    rows, blocks = rows.reshape(prod(outer), length), -(-length // BLOCK)
    data = _zeros(len(rows), blocks * BLOCK * dtype.bits // 8, lcm(8 * ROW_ALIGNMENT, dtype.bits) // 8)
    scales = _zeros(len(rows), blocks, SCALE_ALIGNMENT)

    is_wide = given.dtype is dtypes.f64 or (given.dtype.is_integer and given.bits >= 32)
    width = min(max(blocks, 1) * BLOCK, _PIECE if abs(rows.strides[1]) <= abs(rows.strides[0]) else 256)
    height = _PIECE // width
    for top in range(0, len(rows), height):
        for left in range(0, length, width):
            piece = rows[top : top + height, left : left + width].astype(np.float64 if is_wide else np.float32)
            codes, exponents = _quantize_blocks(padded(piece, BLOCK), dtype)
            if dtype.bits < 8:
                codes = pack_codes(codes, dtype.bits)
            data[top : top + height, left * dtype.bits // 8 :][:, : codes.shape[1]] = codes
            scales[top : top + height, left // BLOCK :][:, : exponents.shape[1]] = exponents

    def restored(stored: Array, used: int) -> Array:
        return np.moveaxis(stored.reshape(*outer, stored.shape[1])[..., :used], -1, axis)

    group = lcm(8, dtype.bits)
    stored = Stored(restored(data, -(-length * dtype.bits // group) * group // 8), dtype, given.shape, axis)
    return BlockScaled(stored, restored(scales, blocks), axis)


def _zeros(rows: int, length: int, multiple: int) -> Array:
    return np.zeros((rows, length + -length % multiple), np.uint8)


def _quantize_blocks(values: Array, dtype: DataType) -> tuple[Array, Array]:
    """The codes of whole blocks and of their scales, by integer work on the floats' bits. `values` is overwritten."""
    real, integer = values.dtype, np.dtype(f"i{values.itemsize}")
    mantissa, bias = np.finfo(real).nmant, np.finfo(real).maxexp - 1
    signs = np.signbit(values).view(np.uint8)
    bits = np.abs(values, out=values).view(integer)

    top = bits.reshape(-1)
    for _ in range(BLOCK.bit_length() - 1):
        top = np.maximum(top[::2], top[1::2])
    top >>= mantissa
    exponents = np.clip(top - (bias + int(LARGEST[dtype]).bit_length() - 1), -127, 127)
    is_special = top == 2 * bias + 1
    blocks = values.reshape(-1, BLOCK)
    if is_special.any():
        blocks[is_special] = 0
    with np.errstate(under="ignore"):
        blocks *= ((bias - exponents) << mantissa).view(real)[:, None]
    np.clip(bits, integer.type(0), real.type(LARGEST[dtype]).view(integer), out=bits)

    # Adding a power of two whose last place is the narrow type's rounds to nearest even, and leaves the count of
    # those places in the low bits. The code is that count, plus the codes of the binades below.
    dropped, lowest = mantissa - dtype.mantissa_bits, bias + 1 - dtype.bias
    power = np.clip(bits, integer.type(lowest << mantissa), integer.type(np.iinfo(integer).max))
    power &= -1 << mantissa
    power += dropped << mantissa
    values += power.view(real)
    power >>= dropped
    bits += power
    codes = bits.astype(np.uint8)
    codes -= ((lowest + dropped) << dtype.mantissa_bits) & 0xFF
    if dtype.specials == "fnuz":
        signs &= codes != 0
    signs *= 1 << (dtype.bits - 1)
    codes |= signs
    return codes, np.where(is_special, _NAN_SCALE, exponents + 127).reshape(len(values), -1)
