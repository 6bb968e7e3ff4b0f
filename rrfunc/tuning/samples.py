"""Random operands whose product cannot hide an error: every sum of them is exact, in any order."""

import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from rrfunc.arrays.binding.allocation import fitting_strides, numpy_array
from rrfunc.arrays.stored import Stored
from rrfunc.arrays.views import Array, Geometry, Shape
from rrfunc.errors import LimitError
from rrfunc.ir.signature import Parameter
from rrfunc.numerics.dtypes import DataType, u8

UNIT_SCALE = 127
"""The E8M0 code of 1."""
_MOST_LEVELS = 2048


class Limits(NamedTuple):
    """Of the positive finite values of a type."""

    smallest: float
    largest: float


def limits_of(dtype: DataType) -> Limits:
    if not dtype.is_float:
        return Limits(1, np.iinfo(dtype.numpy).max)
    info = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    return Limits(float(info.smallest_subnormal), float(info.max))


def significant_bits(dtype: DataType) -> int:
    return dtype.mantissa_bits + 1 if dtype.is_float else dtype.bits - 1


def exact_elements(random: np.random.Generator, shape: tuple[int, ...], dtype: DataType, levels: int = 64) -> Array:
    """Multiples of one power of two, at most `levels` of it in magnitude. Floats stay small enough to sum in f16."""
    limits = limits_of(dtype)
    step = max(limits.smallest, 4 / levels) if dtype.is_float else 1
    levels = int(min(levels, limits.largest / step))
    table = (np.arange(0 if dtype.is_unsigned else -levels, levels + 1) * step).astype(dtype.numpy)
    values: Array = table[random.integers(len(table), size=shape, dtype=np.uint16)]
    return values


def exact_operand(
    random: np.random.Generator, shape: tuple[int, ...], dtype: DataType, accumulator: DataType, block: int | None
) -> tuple[Array, Array | None]:
    """The elements and E8M0 codes of an operand whose last axis is K. Any two such operands sum exactly."""
    # The two operands share the bits that the length of the sum leaves free, and scales take some of those.
    room = math.sqrt(2 ** significant_bits(accumulator) / max(shape[-1], 1))
    steps = (room >= 4) + (room >= 64) + (room >= 256) if block else 0
    levels = min(1 << max(int(room).bit_length() - 1 - steps, 0), _MOST_LEVELS)
    elements = exact_elements(random, shape, dtype, levels)
    if room < 1:
        elements[random.random(shape, np.float32) > room / 2] = 0
    if block is None:
        return elements, None
    by_row = random.integers(3, size=(*shape[:-1], 1), dtype=np.uint8)
    by_block = random.integers(steps + 1, size=(*shape[:-1], -(-shape[-1] // block)), dtype=np.uint8)
    return elements, UNIT_SCALE - by_row - by_block


def real_values(elements: Array, codes: Array | None, block: int | None) -> Array:
    """An operand whose last axis is K, as f64."""
    values = elements.astype(np.float64)
    if codes is None:
        return values
    scales = np.ldexp(1.0, codes.astype(np.int32) - UNIT_SCALE)
    values *= np.repeat(scales, block or 1, axis=-1)[..., : values.shape[-1]]
    return values


def uninitialised(parameter: Parameter, shape: Shape) -> Any:
    """An argument that takes no memory until it is read, which the cycle model does not do."""
    geometry = Geometry(parameter.dtype, parameter.bits, shape, (), parameter.layout, parameter.k_axis)
    geometry = geometry._replace(strides=fitting_strides(parameter, geometry.stored_shape))
    held_shape, byte_strides, item = geometry.in_bytes()
    held_type = parameter.dtype if parameter.bits >= 8 else u8
    held = Geometry(held_type, 8 * item, held_shape, tuple(each // item for each in byte_strides))
    try:
        storage = numpy_array(held, zeroed=False)
    except (MemoryError, ValueError):  # NumPy's two refusals of a size.
        raise LimitError(f"{parameter.label} of shape {shape} is too large to model; use smaller sizes") from None
    if not shape:
        return storage
    axis = parameter.k_axis if parameter.layout else geometry.strides.index(1) if parameter.bits < 8 else 0
    return Stored(storage, parameter.dtype, shape, axis or 0, parameter.layout)
