"""Element types. Importing this loads neither NumPy nor ml_dtypes, so compiling never waits for them."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from attrs import frozen

from rrfunc.errors import ArgumentError

if TYPE_CHECKING:
    import numpy as np

Specials: TypeAlias = Literal["ieee", "nan", "fnuz", "none"]
"""A float's special codes: infinities and NaNs; NaN at all ones; NaN in place of -0; or none at all."""


@frozen(eq=False, repr=False)
class DataType:
    """An element type. There is one instance of each, so compare with `is`."""

    name: str
    bits: int
    kind: Literal["float", "signed", "unsigned", "bool"]
    numpy_name: str
    mantissa_bits: int = 0
    bias: int = 0
    specials: Specials = "none"

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def is_signed(self) -> bool:
        """Whether this is a signed integer."""
        return self.kind == "signed"

    @property
    def is_unsigned(self) -> bool:
        return self.kind == "unsigned"

    @property
    def numpy(self) -> "np.dtype[Any]":
        """The NumPy type that holds one element, which takes a whole byte even if it is narrower."""
        import numpy as np

        if self.numpy_name.startswith(("bfloat", "float8_", "float6_", "float4_")):
            import ml_dtypes

            scalar: type[np.generic] = getattr(ml_dtypes, self.numpy_name)
            return np.dtype(scalar)
        return np.dtype(self.numpy_name)

    @property
    def dtype(self) -> "np.dtype[Any]":
        """NumPy looks for this name, so `array.astype(rr.bf16)` works and a traced function also runs on arrays."""
        return self.numpy

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


f64 = DataType("f64", 64, "float", "float64", 52, 1023, "ieee")
f32 = DataType("f32", 32, "float", "float32", 23, 127, "ieee")
f16 = DataType("f16", 16, "float", "float16", 10, 15, "ieee")
bf16 = DataType("bf16", 16, "float", "bfloat16", 7, 127, "ieee")
fp8 = DataType("fp8", 8, "float", "float8_e4m3fn", 3, 7, "nan")
bf8 = DataType("bf8", 8, "float", "float8_e5m2", 2, 15, "ieee")
fp8_fnuz = DataType("fp8_fnuz", 8, "float", "float8_e4m3fnuz", 3, 8, "fnuz")
bf8_fnuz = DataType("bf8_fnuz", 8, "float", "float8_e5m2fnuz", 2, 16, "fnuz")
fp6 = DataType("fp6", 6, "float", "float6_e2m3fn", 3, 1)
bf6 = DataType("bf6", 6, "float", "float6_e3m2fn", 2, 3)
fp4 = DataType("fp4", 4, "float", "float4_e2m1fn", 1, 1)
e8m0 = DataType("e8m0", 8, "float", "float8_e8m0fnu", 0, 127, "nan")
i8 = DataType("i8", 8, "signed", "int8")
i16 = DataType("i16", 16, "signed", "int16")
i32 = DataType("i32", 32, "signed", "int32")
i64 = DataType("i64", 64, "signed", "int64")
u8 = DataType("u8", 8, "unsigned", "uint8")
u16 = DataType("u16", 16, "unsigned", "uint16")
u32 = DataType("u32", 32, "unsigned", "uint32")
u64 = DataType("u64", 64, "unsigned", "uint64")
bool_ = DataType("bool", 8, "bool", "bool")

FLOATS = (f64, f32, f16, bf16, fp8, bf8, fp8_fnuz, bf8_fnuz, fp6, bf6, fp4, e8m0)
INTEGERS = (i8, i16, i32, i64, u8, u16, u32, u64)
DTYPES = (*FLOATS, *INTEGERS, bool_)

_BY_NAME = {name: dtype for dtype in DTYPES for name in (dtype.name, dtype.numpy_name)}


def as_dtype(value: object) -> DataType:
    """The type meant by one of ours, a NumPy, ml_dtypes or PyTorch type, or the name of any of those."""
    if isinstance(value, DataType):
        return value
    name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
    if name not in _BY_NAME and isinstance(value, str | type):
        import numpy as np

        with suppress(TypeError, ValueError, SyntaxError):
            name = np.dtype(value).name
    if name not in _BY_NAME:
        raise ArgumentError(f"{value!r} is not an element type; use one of {', '.join(map(str, DTYPES))}")
    return _BY_NAME[name]
