"""The type that NumPy, with ml_dtypes, computes in."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

from rrfunc.errors import CommandError
from rrfunc.frontend.python_numbers import INTEGER_BITS
from rrfunc.ir.expressions import Convert, DataFlowTag, Expr, Literal, literal
from rrfunc.numerics.dtypes import DataType, bool_, f16, f32, f64, i16, i32, i64

_KIND_ORDER = {"bool": 0, "unsigned": 1, "signed": 1, "float": 2}


class Operand(NamedTuple):
    """A `weak` operand is a Python number, and takes the type of the others if it is of their kind.

    If it is an integer constant that i64 cannot hold, `huge` is its value and `expr` the nearest i64.
    """

    expr: Expr
    weak: bool = False
    huge: int = 0

    @property
    def dtype(self) -> DataType:
        return self.expr.dtype

    @property
    def number(self) -> Any:
        """Its value if it is a constant, or else None."""
        return self.huge or self.expr.value if isinstance(self.expr, Literal) else None

    def to(self, dtype: DataType) -> Expr:
        if self.dtype is dtype and not self.huge:
            return self.expr
        if not self.weak or (self.dtype.is_float and dtype.is_integer):
            return Convert(self.expr, dtype)
        # The host converts a Python number, so a stand-in for one is simply read in the other type.
        return (
            DataFlowTag(self.expr.tag, dtype)
            if isinstance(self.expr, DataFlowTag)
            else constant(self.number, dtype).expr
        )


def fits(value: int, dtype: DataType) -> bool:
    return bool(literal(value, dtype).value == value)


def constant(value: float, dtype: DataType | None = None) -> Operand:
    if not isinstance(value, int | float):
        raise CommandError(f"a constant must be a Python bool, int or float, not {value!r}")
    if isinstance(value, int) and value.bit_length() > INTEGER_BITS:
        raise CommandError(f"an integer of {value.bit_length()} bits is too large for any type")
    if dtype is None:
        if isinstance(value, bool | float):
            return Operand(literal(value, bool_ if isinstance(value, bool) else f64), weak=True)
        nearest = min(max(value, -1 << 63), (1 << 63) - 1)
        return Operand(literal(nearest), weak=True, huge=0 if nearest == value else value)
    if dtype.is_integer and not (isinstance(value, int) and fits(value, dtype)):
        raise CommandError(f"{value} does not fit in {dtype}; use a float or a wider type")
    return Operand(literal(value, dtype))


def promote(lhs: DataType, rhs: DataType) -> DataType:
    low, high = sorted((lhs, rhs), key=lambda dtype: (_KIND_ORDER[dtype.kind], dtype.bits))
    if low is high or low is bool_:
        return high
    if low.is_float:
        holds = high.bits > low.bits and high.mantissa_bits >= low.mantissa_bits and high is not f16
        return high if holds else f32
    if high.is_float:
        return high if low.bits == 8 else promote(high, f32 if low.bits == 16 else f64)
    if low.kind == high.kind or (high.is_signed and high.bits > low.bits):
        return high
    return {8: i16, 16: i32, 32: i64, 64: f64}[high.bits]


def common_type(operands: Iterable[Operand]) -> DataType:
    operands = list(operands)
    result = reduce(promote, [each.dtype for each in operands if not each.weak], bool_)
    for each in operands:
        if each.weak and _KIND_ORDER[each.dtype.kind] > _KIND_ORDER[result.kind]:
            result = each.dtype
    return result
