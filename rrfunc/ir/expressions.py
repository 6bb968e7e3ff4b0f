"""Expressions. They are interned, so equal expressions are one object and compare in constant time.

Operations on elements follow NumPy. Both operands of a binary operation have the same type. Indices are i64
and stand for plain integers: their leaves carry ranges, from which the code generator picks a width.
"""

import math
import struct
import threading
import weakref
from typing import Any

from attrs import frozen

from rrfunc.dispatch import Visitor
from rrfunc.errors import GraphError
from rrfunc.forks import held_across_forks
from rrfunc.numerics.dtypes import DataType, bf16, bool_, f16, f32, f64, i64

_interned: "weakref.WeakValueDictionary[tuple[Any, ...], Expr]" = weakref.WeakValueDictionary()
_interning = held_across_forks(threading.Lock())
_STRUCT_CODES = {f64: "<d", f32: "<f", f16: "<e"}


class _Interned(type):
    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        if not keywords and (found := _interned.get((cls, *arguments))) is not None:
            return found
        made = super().__call__(*arguments, **keywords)
        values = made.__dict__["arguments"] = tuple([made.__dict__[name] for name in made.__match_args__])
        made.__dict__["operands"] = tuple([value for value in values if isinstance(value, Expr)])
        made.__dict__.setdefault("dtype", result_type(made))
        with _interning:
            return _interned.setdefault((cls, *values), made)


class Expr(metaclass=_Interned):
    """Python's arithmetic operators build nodes, and take ints as literals of the other side's type."""

    __match_args__: tuple[str, ...] = ()
    dtype: DataType
    operands: "tuple[Expr, ...]"

    def values(self) -> tuple[Any, ...]:
        """The constructor's arguments."""
        return self.__dict__["arguments"]  # type: ignore[no-any-return]

    def __add__(self, other: "Expr | int") -> "Expr":
        return Add(self, like(self, other))

    def __sub__(self, other: "Expr | int") -> "Expr":
        return Subtract(self, like(self, other))

    def __mul__(self, other: "Expr | int") -> "Expr":
        return Multiply(self, like(self, other))

    def __floordiv__(self, other: "Expr | int") -> "Expr":
        return FloorDivide(self, like(self, other))

    def __mod__(self, other: "Expr | int") -> "Expr":
        return Modulo(self, like(self, other))

    def __lshift__(self, other: "Expr | int") -> "Expr":
        return ShiftLeft(self, like(self, other))

    def __rshift__(self, other: "Expr | int") -> "Expr":
        return ShiftRight(self, like(self, other))

    def __and__(self, other: "Expr | int") -> "Expr":
        return BitwiseAnd(self, like(self, other))

    def __or__(self, other: "Expr | int") -> "Expr":
        return BitwiseOr(self, like(self, other))

    def __xor__(self, other: "Expr | int") -> "Expr":
        return BitwiseXor(self, like(self, other))

    def __lt__(self, other: "Expr | int") -> "Expr":
        return LessThan(self, like(self, other))

    def __le__(self, other: "Expr | int") -> "Expr":
        return LessThanEqual(self, like(self, other))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.values()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.values()))})"


@frozen(eq=False, slots=False, repr=False)
class Literal(Expr):
    """A constant held as its bit pattern, so 0.0 differs from -0.0 and a NaN equals itself."""

    dtype: DataType
    bits: int

    @property
    def value(self) -> Any:
        if self.dtype.is_float:
            raw = (self.bits % (1 << self.dtype.bits)).to_bytes(-(-self.dtype.bits // 8), "little")
            if self.dtype in _STRUCT_CODES:
                return struct.unpack(_STRUCT_CODES[self.dtype], raw)[0]
            if self.dtype is bf16:
                return struct.unpack("<f", bytes(2) + raw)[0]
            import numpy as np

            return float(np.frombuffer(raw, self.dtype.numpy)[0])
        if self.dtype.is_signed and self.bits >> (self.dtype.bits - 1):
            return self.bits - (1 << self.dtype.bits)
        return bool(self.bits) if self.dtype is bool_ else self.bits


@frozen(eq=False, slots=False, repr=False)
class Argument(Expr):
    """A tensor's size or stride, given at launch. The launch checks its range and that `multiple` divides it."""

    name: str
    low: int
    high: int
    multiple: int


@frozen(eq=False, slots=False, repr=False)
class Coordinate(Expr):
    """The index along a free dimension, from 0 to `high`. If `uniform`, all lanes of a wave agree on it."""

    tag: int
    high: int
    uniform: bool


@frozen(eq=False, slots=False, repr=False)
class DataFlowTag(Expr):
    """The value stored at a coordinate tag. Of a `ThreadTile`, element e of an `Assign` reads slot + e * step."""

    tag: int
    dtype: DataType
    slot: int = 0
    step: int = 1


@frozen(eq=False, slots=False, repr=False)
class Unary(Expr):
    operand: Expr


@frozen(eq=False, slots=False, repr=False)
class Binary(Expr):
    lhs: Expr
    rhs: Expr


@frozen(eq=False, slots=False, repr=False)
class Convert(Expr):
    """NumPy's and ml_dtypes' `astype`."""

    operand: Expr
    dtype: DataType


@frozen(eq=False, slots=False, repr=False)
class Reinterpret(Expr):
    """The same bits as another type that takes as many bytes."""

    operand: Expr
    dtype: DataType


@frozen(eq=False, slots=False, repr=False)
class SRConvert(Expr):
    """An f32 rounded stochastically to an 8-bit float, by the top bits of the u32 `random`."""

    operand: Expr
    random: Expr
    dtype: DataType


@frozen(eq=False, slots=False, repr=False)
class Conditional(Expr):
    condition: Expr
    lhs: Expr
    rhs: Expr


@frozen(eq=False, slots=False, repr=False)
class MultiplyAdd(Expr):
    """lhs * rhs + addend, rounded once."""

    lhs: Expr
    rhs: Expr
    addend: Expr


# fmt: off
class Negate(Unary): ...
class Absolute(Unary): ...
class BitwiseNegate(Unary): """Logical not, on bool."""
class Exponential(Unary): ...
class Exponential2(Unary): ...
class Logarithm(Unary): ...
class SquareRoot(Unary): ...
class Tanh(Unary): ...
class Sigmoid(Unary): """1 / (1 + exp(-x))."""
class NormalCdf(Unary): """The standard normal distribution function, erfc(-x / sqrt(2)) / 2."""
class RandomNumber(Unary): """The next state of rocRoller's 32-bit shift register."""
class AtLaunch(Unary): """An index that the host computes, and passes as one more kernel argument."""
class BitLength(Unary): """Python's `int.bit_length`. Only the host computes it."""

class Add(Binary): ...
class Subtract(Binary): ...
class Multiply(Binary): ...
class Divide(Binary): """True division, of floats."""
class FloorDivide(Binary): """An integer divided by zero is zero."""
class Modulo(Binary): """Takes the divisor's sign. An integer modulo zero is zero."""
class ShiftLeft(Binary): ...
class ShiftRight(Binary): ...
class BitwiseAnd(Binary): ...
class BitwiseOr(Binary): ...
class BitwiseXor(Binary): ...
class Minimum(Binary): ...
class Maximum(Binary): ...

class Comparison(Binary): ...
class Equal(Comparison): ...
class NotEqual(Comparison): ...
class LessThan(Comparison): ...
class LessThanEqual(Comparison): ...
class GreaterThan(Comparison): ...
class GreaterThanEqual(Comparison): ...
# fmt: on

result_type = Visitor[DataType]("result_type")
result_type.register((Literal, DataFlowTag, Convert, Reinterpret, SRConvert))(lambda expr: expr.dtype)
result_type.register((Argument, Coordinate))(lambda _: i64)
result_type.register(Comparison)(lambda _: bool_)


@result_type.register((Unary, Binary, Conditional, MultiplyAdd))
def _type_of_operands(expr: Expr) -> DataType:
    if len(expr.operands) != len(expr.__match_args__):
        raise GraphError(f"the operands of {expr!r} must be expressions; wrap a number in literal()")
    return expr.operands[-1].dtype


def literal(value: float, dtype: DataType = i64) -> Literal:
    """The constant of type `dtype` nearest to `value`. Integers wrap."""
    if not dtype.is_float:
        return Literal(dtype, int(bool(value)) if dtype is bool_ else int(value) & ((1 << dtype.bits) - 1))
    overflows = math.isfinite(value) and abs(value) > (65504 if dtype is f16 else 3e38)
    if dtype in _STRUCT_CODES and not overflows:  # The usual constants need no NumPy.
        raw = struct.pack(_STRUCT_CODES[dtype], value)
    elif dtype is bf16 and not overflows:
        step = 2.0 ** (max(math.frexp(value)[1] - 1, 1 - bf16.bias) - bf16.mantissa_bits)
        raw = struct.pack("<f", math.copysign(round(value / step, 0) * step, value))[2:]
    else:
        import numpy as np

        with np.errstate(over="ignore"):
            raw = np.array(float(value)).astype(dtype.numpy).tobytes()
    return Literal(dtype, int.from_bytes(raw, "little"))


def like(x: Expr, value: Expr | float) -> Expr:
    return value if isinstance(value, Expr) else literal(value, x.dtype)


def as_index(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else literal(value)


def ceil_divide(value: Expr, divisor: Expr | int) -> Expr:
    return (value + divisor - 1) // divisor


TRUE, FALSE = literal(True, bool_), literal(False, bool_)
ZERO, ONE = literal(0), literal(1)
RANDOM_TAPS = 0xC5
"""What `RandomNumber` flips in the shifted state when a set bit falls off the top."""
