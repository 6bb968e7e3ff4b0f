"""Expands the arithmetic in which NumPy's results are not LLVM's."""

from rrfunc.codegen.elements import primitives as p
from rrfunc.codegen.elements.primitives import equals, exceeds, expand, is_coded, where
from rrfunc.ir import expressions as e
from rrfunc.ir.expressions import Expr, like
from rrfunc.ir.traversal import map_operands
from rrfunc.numerics.dtypes import f16, f32
from rrfunc.targets import Target

_NATIVE_IN_F16 = (e.Add, e.Subtract, e.Multiply, e.Negate, e.Absolute, e.Minimum, e.Maximum, e.Comparison)


def widened(expr: Expr) -> Expr | None:
    """The operation in f32, if it is on a narrower float that has no instruction for it."""
    dtype = expr.operands[0].dtype
    in_f16 = dtype is f16 and not isinstance(expr, (*_NATIVE_IN_F16, e.MultiplyAdd))
    if not (isinstance(expr, e.Unary | e.Binary | e.MultiplyAdd) and (in_f16 or is_coded(dtype))):
        return None
    return p.converted(map_operands(expr, lambda operand: e.Convert(operand, f32)), expr.dtype)


@expand.register(e.Negate, Target)
def _negate(expr: e.Negate, *_: object) -> Expr:
    return expr if expr.dtype.is_float else like(expr, 0) - expr.operand


@expand.register(e.Absolute, Target)
def _absolute(expr: e.Absolute, *_: object) -> Expr:
    x = expr.operand
    return expr if x.dtype.is_float else e.Maximum(x, e.Negate(x)) if x.dtype.is_signed else x


@expand.register(e.MultiplyAdd, Target)
def multiply_add(expr: e.MultiplyAdd, *_: object) -> Expr:
    return expr if expr.dtype.is_float else expr.lhs * expr.rhs + expr.addend


expand.register(e.BitwiseNegate, Target)(lambda expr, *_: expr.operand ^ -1)


@expand.register(e.RandomNumber, Target)
def next_random_number(expr: e.RandomNumber, *_: object) -> Expr:
    return (expr.operand << 1) ^ (expr.operand >> 31) * e.RANDOM_TAPS


@expand.register((e.FloorDivide, e.Modulo), Target)
def _division(expr: e.Binary, *_: object) -> Expr:
    quotient, remainder = (_float_divmod if expr.dtype.is_float else _integer_divmod)(expr.lhs, expr.rhs)
    return quotient if isinstance(expr, e.FloorDivide) else remainder


def _integer_divmod(x: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    known = divisor.value if isinstance(divisor, e.Literal) else 0
    if known > 0 and known.bit_count() == 1:
        return x >> known.bit_length() - 1, x & known - 1
    if known not in (0, -1):
        return _floored(x, divisor)
    # Dividing by 0 is undefined in LLVM, and so is the least integer over -1.
    special = equals(divisor, 0) | equals(divisor, -1) if x.dtype.is_signed else equals(divisor, 0)
    quotient, remainder = _floored(x, where(special, 1, divisor))
    return where(special, where(equals(divisor, 0), 0, e.Negate(x)), quotient), remainder


def _floored(x: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    quotient = p.TruncatedQuotient(x, divisor)
    remainder = x - quotient * divisor
    if not x.dtype.is_signed:
        return quotient, remainder
    return _toward_negative(quotient, remainder, divisor)


def _toward_negative(quotient: Expr, remainder: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    overshot = e.NotEqual(remainder, like(remainder, 0)) & ((remainder < 0) ^ (divisor < 0))
    return where(overshot, quotient - 1, quotient), where(overshot, remainder + divisor, remainder)


def _float_divmod(x: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    exact = p.TruncatedRemainder(x, divisor)
    nearly_whole, remainder = _toward_negative(e.Divide(x - exact, divisor), exact, divisor)
    below, ratio, zero = p.Floor(nearly_whole), e.Divide(x, divisor), like(x, 0)
    quotient = where(exceeds(nearly_whole - below, 0.5), below + 1, below)
    quotient = where(equals(nearly_whole, 0), p.CopySign(zero, ratio), quotient)
    return where(equals(divisor, 0), ratio, quotient), where(equals(exact, 0), p.CopySign(zero, divisor), remainder)
