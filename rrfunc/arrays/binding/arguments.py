"""One argument against its parameter: its kind, type, rank and layout."""

import operator
from typing import Any

import numpy as np

from rrfunc.arrays.binding.allocation import aligned_bytes, fitting_strides
from rrfunc.arrays.block_scaled import BlockScaled
from rrfunc.arrays.packing import pack_codes
from rrfunc.arrays.stored import Stored
from rrfunc.arrays.views import HOST, Array, Geometry, View, to_numpy, view_of
from rrfunc.errors import ArgumentError
from rrfunc.frontend.python_numbers import PYTHON_TYPES
from rrfunc.ir.signature import Parameter
from rrfunc.numerics.dtypes import DataType, bool_, e8m0, u8

NUMBERS = (bool, int, float, np.generic)


def any_view(value: Any) -> View:
    return value.view() if isinstance(value, Stored) else view_of(value)


def _as_number(value: Any) -> Any:
    if not isinstance(value, NUMBERS):
        if not hasattr(value, "__dlpack__") or view_of(value).geometry.shape or view_of(value).device != HOST:
            raise ArgumentError(f"it must be a number, not a {type(value).__name__}")
        value = to_numpy(value)[()]
    return value.item() if isinstance(value, np.generic) else value


def accept_python_number(value: Any, dtype: DataType) -> Any:
    """As the `int`, `float` or `bool` that a weak scalar of this type stands for. An `int` may be of any size."""
    number = _as_number(value)
    return number if type(number) is PYTHON_TYPES.get(dtype) else accept_scalar(number, dtype).item()


def accept_scalar(value: Any, dtype: DataType) -> Array:
    """A number as an array of rank 0. Floats round to the type, and integers must fit it."""
    number = _as_number(value)
    try:
        if dtype.is_float and isinstance(number, int | float):
            with np.errstate(over="ignore"):
                return np.array(float(number)).astype(dtype.numpy)
        if dtype is not bool_ or number in (0, 1):
            return np.array(operator.index(number), dtype.numpy)
    except (TypeError, OverflowError):
        pass
    raise ArgumentError(f"the kernel takes it as {dtype}, which cannot hold this {type(value).__name__}")


def accept_array(value: Any, parameter: Parameter) -> View:
    """The view that the kernel is to get. Only unpacked elements under 8 bits are copied."""
    if isinstance(value, BlockScaled) != (parameter.part is not None):
        needed = "a BlockScaled" if parameter.part else "a plain array"
        raise ArgumentError(f"the kernel takes {needed}, not a {type(value).__name__}")
    if isinstance(value, BlockScaled):
        if parameter.k_axis not in (None, value.axis):
            raise ArgumentError(f"its blocks run along axis {value.axis}, and the kernel's along {parameter.k_axis}")
        if parameter.block not in (None, value.block):
            raise ArgumentError(f"its blocks hold {value.block} elements, and the kernel's hold {parameter.block}")
        value = value.stored_data if parameter.part == "data" else value.stored_scales
    if isinstance(value, NUMBERS) and not parameter.sizes and parameter.role == "input":
        value = accept_scalar(value, parameter.dtype)
    view = any_view(value)
    given = view.geometry
    holds_codes = parameter.dtype is e8m0 or (parameter.dtype.bits < 8 and parameter.role == "output")
    if given.dtype is u8 and holds_codes:
        view = view._replace(geometry=given._replace(dtype=parameter.dtype))
    elif given.dtype is not parameter.dtype:
        is_packed = given.dtype is u8 and parameter.bits < 8
        advice = f"wrap packed bytes in rr.Stored(array, rr.{parameter.dtype})" if is_packed else "convert it"
        raise ArgumentError(f"it holds {given.dtype}, and the kernel takes {parameter.dtype}; {advice}")
    if len(given.shape) != len(parameter.sizes):
        raise ArgumentError(f"it has shape {given.shape}, and the kernel takes rank {len(parameter.sizes)}")
    if given.layout != parameter.layout or (given.layout and given.k_axis != parameter.k_axis):
        raise ArgumentError(
            f"it is in {_order(given)}, and the kernel reads {_order(parameter)}; "
            "rearrange it with BlockScaled.with_layout or Stored.of"
        )
    if given.bits < parameter.bits:
        raise ArgumentError("it is packed, and the kernel takes one byte for each element")
    return _packed_copy(view, parameter) if given.bits > parameter.bits else view


def _order(holder: Geometry | Parameter) -> str:
    return f"{holder.layout.name} with K on axis {holder.k_axis}" if holder.layout else "natural order"


def _packed_copy(view: View, parameter: Parameter) -> View:
    shape, codes = view.geometry.shape, view.raw()
    unpacked = Geometry(u8, 8, shape, fitting_strides(parameter, shape))
    low, high = unpacked.span
    before = -low + low % 4
    spread = np.zeros(before + high, np.uint8)
    places = np.ndarray(shape, np.uint8, spread, before, unpacked.strides)
    places[...] = codes
    if not np.array_equal(places, codes):
        raise ArgumentError(f"the kernel's strides of {unpacked.strides} make different elements share a place")
    packed = pack_codes(spread, parameter.bits)
    memory = aligned_bytes(len(packed), zeroed=False)
    memory[:] = packed
    geometry = unpacked._replace(dtype=parameter.dtype, bits=parameter.bits)
    return View(geometry, memory.ctypes.data + before * parameter.bits // 8, HOST, False, memory)
