"""Arrays as bit strings: gathering bytes, and packing elements of any width."""

import hashlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_NOISE = np.frombuffer(hashlib.shake_128(b"undefined").digest(1 << 16), np.uint8) & 0xFE


def unwritten(size: int, is_twin: bool) -> Array:
    """Storage that nothing has written: all ones, which is NaN in most formats, or for the twin fixed noise."""
    return np.resize(_NOISE, size) if is_twin else np.full(size, 0xFF, np.uint8)


def unsigned(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def _windows(memory: Array, size: int) -> Array:
    """Element n is the `size` bytes that start at byte n."""
    return np.ndarray((max(len(memory) - size + 1, 0),), f"V{size}", memory, strides=(1,))


def gather(memory: Array, offsets: Array, size: int) -> Array:
    """The `size` bytes at each of a flat array of offsets, a row each."""
    rows: Array = _windows(memory, size)[offsets].view(np.uint8)
    return rows.reshape(-1, size)


def scatter(memory: Array, offsets: Array, rows: Array) -> None:
    size = rows.shape[1]
    _windows(memory, size)[offsets] = np.ascontiguousarray(rows).view(f"V{size}")[:, 0]


def lane_bytes(words: Array) -> Array:
    """[register, wave, lane] words -> [wave, lane, byte]."""
    return np.ascontiguousarray(words.transpose(1, 2, 0)).view(np.uint8)


def lane_words(data: Array) -> Array:
    """[wave, lane, byte] -> [register, wave, lane] words."""
    return np.ascontiguousarray(data).view(np.uint32).transpose(2, 0, 1)


def unpack(data: Array, width: int) -> Array:
    """Split the bytes of the last axis into elements of `width` bits, lowest first."""
    if width >= 8:
        return data.view(f"u{width // 8}")
    if width == 4:
        slots = [data & 15, data >> 4]
    else:
        a, b, c = (data[..., n::3] for n in range(3))
        slots = [a & 63, (a >> 6 | b << 2) & 63, (b >> 4 | c << 4) & 63, c >> 2]
    return np.stack(slots, axis=-1).reshape(*data.shape[:-1], -1)


def pack(codes: Array, width: int) -> Array:
    """The inverse of `unpack`."""
    codes = np.ascontiguousarray(codes, f"u{max(width // 8, 1)}")
    if width >= 8:
        return codes.view(np.uint8)
    if width == 4:
        return np.asarray(codes[..., 0::2] | codes[..., 1::2] << 4)
    a, b, c, d = (codes[..., n::4] for n in range(4))
    return np.stack([a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2], axis=-1).reshape(*codes.shape[:-1], -1)


def mask_to_lanes(mask: Array) -> Array:
    """[wave, 1] masks -> [wave, lane] booleans."""
    return np.unpackbits(np.ascontiguousarray(mask).view(np.uint8), axis=1, bitorder="little").view(np.bool_)


def lanes_to_mask(lanes: Array) -> Array:
    return np.packbits(lanes, axis=1, bitorder="little").view(f"u{lanes.shape[1] // 8}")
