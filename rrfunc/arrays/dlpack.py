"""DLPack's C structures. NumPy's own reader knows neither GPUs nor narrow floats."""

import ctypes
from contextvars import ContextVar
from typing import Any

from rrfunc.errors import ArgumentError
from rrfunc.numerics import dtypes
from rrfunc.numerics.dtypes import DataType

CPU = 1
DEVICE_TYPES = {"cuda": 2, "hip": 10}
FP4_PAIRS = (17, 4, 2)
TYPE_CODES: dict[DataType, int] = {
    **{dtype: 0 if dtype.is_signed else 1 for dtype in dtypes.INTEGERS},
    **dict.fromkeys((dtypes.f16, dtypes.f32, dtypes.f64), 2),
    dtypes.bf16: 4,
    dtypes.bool_: 6,
    dtypes.fp8: 10,
    dtypes.fp8_fnuz: 11,
    dtypes.bf8: 12,
    dtypes.bf8_fnuz: 13,
    dtypes.e8m0: 14,
}
_TYPES = {(code, dtype.bits, 1): dtype for dtype, code in TYPE_CODES.items()}
_PLACES = {CPU: "cpu", 3: "cpu", 11: "cpu", 2: "cuda:{}", 13: "cuda:{}", 10: "hip:{}"}  # 3 and 11 are pinned.
_READ_ONLY, _COPIED = 1, 2

consumer_stream = ContextVar("consumer_stream", default=0)
"""The stream of the launch in progress, which a producer makes wait for its own work."""


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def borrow(array: Any, **options: Any) -> tuple[object, Tensor, bool]:
    """A capsule, the tensor that is valid while it lives, and whether writing to that changes `array`."""
    try:
        if (stream := consumer_stream.get()) and not options and _PLACES.get(array.__dlpack_device__()[0]) != "cpu":
            options = {"stream": stream}
        try:
            capsule = array.__dlpack__(max_version=(1, 1), **options)
        except TypeError:  # The protocol's way to find a producer older than version 1.
            capsule = array.__dlpack__(**options)
        return capsule, *contents(capsule)
    except Exception as error:  # Each library has its own.
        raise ArgumentError(f"this {type(array).__name__} cannot be read through DLPack: {error}") from error


def contents(capsule: object) -> tuple[Tensor, bool]:
    name = _capsule_name(capsule)
    if name != b"dltensor_versioned":
        return Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), True
    managed = _Versioned.from_address(_capsule_pointer(capsule, name))
    return managed.tensor, not managed.flags & (_READ_ONLY | _COPIED)


def dtype_of(tensor: Tensor) -> DataType:
    key = tensor.code, tensor.bits, tensor.lanes
    if key not in _TYPES:
        raise ArgumentError(f"DLPack's type (code, bits, lanes) = {key} is not an element type; convert the array")
    return _TYPES[key]


def device_of(tensor: Tensor) -> str:
    if tensor.device_type not in _PLACES:
        raise ArgumentError(f"DLPack's device type {tensor.device_type} is not the CPU, nor an AMD or NVIDIA GPU")
    return _PLACES[tensor.device_type].format(tensor.device_id)
