"""The element functions, under NumPy's names where it has them. Each builds a typed expression."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from rrfunc.errors import CommandError
from rrfunc.frontend.promotion import Operand, common_type, fits, promote
from rrfunc.ir import expressions as e
from rrfunc.ir.expressions import Expr, literal
from rrfunc.numerics.dtypes import DataType, bool_, e8m0, f16, f32, f64, i8, i64, u32, u64

POWER_LIMIT = 64


class Function(NamedTuple):
    """`build` takes the operands, and before them the result's type if the function `converts`."""

    arity: int
    build: Callable[..., Expr]
    converts: bool = False


def _no_bool(dtype: DataType) -> DataType:
    if dtype is bool_:
        raise CommandError("it is not defined on bool; use ~ or ^, or convert with .astype")
    return dtype


def _numeric(dtype: DataType) -> DataType:
    return i8 if dtype is bool_ else dtype


def _no_float(dtype: DataType) -> DataType:
    if dtype.is_float:
        raise CommandError(f"it needs integers, and its operands make {dtype}; convert them with .astype or .view")
    return dtype


def _floating(dtype: DataType) -> DataType:
    return dtype if dtype.is_float else promote(dtype, f16)


def _fusable(dtype: DataType) -> DataType:
    if dtype not in (f64, f32, f16):
        raise CommandError(f"it needs f64, f32 or f16, not {dtype}; convert the operands with .astype")
    return dtype


def _promoting(
    arity: int,
    build: Callable[..., Expr],
    choose: Callable[[DataType], DataType] = lambda dtype: dtype,
    on_bool: Callable[..., Expr] | None = None,
) -> Function:
    """A function of operands in one type, which `choose` makes of their common one."""

    def promoted(*operands: Operand) -> Expr:
        dtype = choose(common_type(operands))
        return (on_bool if on_bool and dtype is bool_ else build)(*[each.to(dtype) for each in operands])

    return Function(arity, promoted)


def _rounded_once(build: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """Narrow floats take all the steps of `build` in f32."""
    return lambda x: (
        e.Convert(build(e.Convert(x, f32)), x.dtype) if x.dtype.is_float and x.dtype.bits < 32 else build(x)
    )


def _logical(arity: int, build: Callable[..., Expr]) -> Function:
    return Function(arity, lambda *operands: build(*[each.to(bool_) for each in operands]))


def _comparing(kind: type[e.Comparison]) -> Function:
    def compare(lhs: Operand, rhs: Operand) -> Expr:
        dtype = common_type((lhs, rhs))
        if lhs.dtype.is_float or rhs.dtype.is_float or _all_fit((lhs, rhs), dtype):
            return kind(lhs.to(dtype), rhs.to(dtype))
        if bool_ in (lhs.dtype, rhs.dtype):  # Only with integers does NumPy compare a number that fits no type.
            return kind(lhs.to(dtype), rhs.to(dtype))
        if lhs.huge or rhs.huge:  # It is beyond every value of the other side.
            return kind(*[literal((each.huge > 0) - (each.huge < 0)) for each in (lhs, rhs)])
        if {lhs.dtype.kind, rhs.dtype.kind} != {"signed", "unsigned"} or u64 not in (lhs.dtype, rhs.dtype):
            dtype = promote(lhs.dtype, rhs.dtype)
            return kind(lhs.to(dtype), rhs.to(dtype))
        # No type holds both, but a negative number is below every unsigned one.
        signed = (lhs if lhs.dtype.is_signed else rhs).to(i64)
        if_negative = kind(signed, e.ZERO) if lhs.dtype.is_signed else kind(e.ZERO, signed)
        return e.Conditional(signed < 0, if_negative, kind(*[Operand(each.expr).to(u64) for each in (lhs, rhs)]))

    return Function(2, compare)


def _all_fit(integers: Sequence[Operand], dtype: DataType) -> bool:
    return not dtype.is_float and all(
        promote(each.dtype, dtype) is dtype if each.number is None else fits(each.number, dtype) for each in integers
    )


def _where(condition: Operand, lhs: Operand, rhs: Operand) -> Expr:
    dtype = common_type((lhs, rhs))
    return e.Conditional(condition.to(bool_), lhs.to(dtype), rhs.to(dtype))


def _power(base: Operand, exponent: Operand) -> Expr:
    x = base.to(_numeric(common_type((base, exponent))))
    value = exponent.number
    if value == 0.5:
        return e.SquareRoot(x)
    if value is None or value not in range(-POWER_LIMIT * x.dtype.is_float, POWER_LIMIT + 1):
        raise CommandError(
            f"the exponent must be a constant: 0.5, or a whole number up to {POWER_LIMIT} that is not negative for "
            "an integer base; write other powers with exp and log"
        )
    return _rounded_once(lambda wide: _whole_power(wide, int(value)))(x)


def _whole_power(x: Expr, exponent: int) -> Expr:
    if exponent < 0:
        return _whole_power(e.Divide(literal(1, x.dtype), x), -exponent)
    if exponent < 2:
        return x if exponent else literal(1, x.dtype)
    root = _whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _gelu_tanh(x: Expr) -> Expr:
    gain = math.sqrt(8 / math.pi)  # (1 + tanh(u)) / 2 is the sigmoid of 2u.
    return x * e.Sigmoid(x * e.MultiplyAdd(x * x, literal(0.044715 * gain, x.dtype), literal(gain, x.dtype)))


def _relu(x: Expr) -> Expr:
    return x if x.dtype is e8m0 else e.Maximum(x, literal(0, x.dtype))


def _view(dtype: DataType, x: Operand) -> Expr:
    if max(dtype.bits, 8) != max(x.dtype.bits, 8):
        raise CommandError(f"{x.dtype} and {dtype} differ in size; use .astype to convert the value")
    return e.Reinterpret(x.to(x.dtype), dtype)


def _stochastic_round(dtype: DataType, x: Operand, random: Operand) -> Expr:
    if not dtype.is_float or dtype.bits != 8 or dtype is e8m0:
        raise CommandError(f"it gives fp8, bf8, fp8_fnuz or bf8_fnuz, not {dtype}")
    return e.SRConvert(x.to(f32), _random_bits(random), dtype)


def _random_bits(bits: Operand) -> Expr:
    _no_float(bits.dtype)
    return bits.to(u32)


FUNCTIONS: dict[str, Function] = {
    "negative": _promoting(1, e.Negate, _no_bool),
    "positive": _promoting(1, lambda x: x, _no_bool),
    "absolute": _promoting(1, e.Absolute, on_bool=lambda x: x),
    "invert": _promoting(1, e.BitwiseNegate, _no_float),
    "square": _promoting(1, lambda x: x * x, _numeric),
    "isnan": _promoting(1, lambda x: e.NotEqual(x, x)),
    "sqrt": _promoting(1, e.SquareRoot, _floating),
    "exp": _promoting(1, e.Exponential, _floating),
    "exp2": _promoting(1, e.Exponential2, _floating),
    "log": _promoting(1, e.Logarithm, _floating),
    "tanh": _promoting(1, e.Tanh, _floating),
    "sigmoid": _promoting(1, e.Sigmoid, _floating),
    "relu": _promoting(1, _relu, on_bool=lambda x: x),
    "silu": _promoting(1, _rounded_once(lambda x: x * e.Sigmoid(x)), _floating),
    "gelu": _promoting(1, _rounded_once(lambda x: x * e.NormalCdf(x)), _floating),
    "gelu_tanh": _promoting(1, _rounded_once(_gelu_tanh), _floating),
    "add": _promoting(2, e.Add, on_bool=e.BitwiseOr),
    "subtract": _promoting(2, e.Subtract, _no_bool),
    "multiply": _promoting(2, e.Multiply, on_bool=e.BitwiseAnd),
    "divide": _promoting(2, e.Divide, lambda dtype: dtype if dtype.is_float else f64),
    "floor_divide": _promoting(2, e.FloorDivide, _numeric),
    "remainder": _promoting(2, e.Modulo, _numeric),
    "power": Function(2, _power),
    "left_shift": _promoting(2, e.ShiftLeft, lambda dtype: _numeric(_no_float(dtype))),
    "right_shift": _promoting(2, e.ShiftRight, lambda dtype: _numeric(_no_float(dtype))),
    "bitwise_and": _promoting(2, e.BitwiseAnd, _no_float),
    "bitwise_or": _promoting(2, e.BitwiseOr, _no_float),
    "bitwise_xor": _promoting(2, e.BitwiseXor, _no_float),
    "logical_not": _logical(1, e.BitwiseNegate),
    "logical_and": _logical(2, e.BitwiseAnd),
    "logical_or": _logical(2, e.BitwiseOr),
    "logical_xor": _logical(2, e.BitwiseXor),
    "minimum": _promoting(2, e.Minimum, on_bool=e.BitwiseAnd),
    "maximum": _promoting(2, e.Maximum, on_bool=e.BitwiseOr),
    "equal": _comparing(e.Equal),
    "not_equal": _comparing(e.NotEqual),
    "less": _comparing(e.LessThan),
    "less_equal": _comparing(e.LessThanEqual),
    "greater": _comparing(e.GreaterThan),
    "greater_equal": _comparing(e.GreaterThanEqual),
    "where": Function(3, _where),
    "fma": _promoting(3, e.MultiplyAdd, _fusable),
    "random_number": Function(1, lambda state: e.RandomNumber(_random_bits(state))),
    "astype": Function(1, lambda dtype, x: x.to(dtype), converts=True),
    "view": Function(1, _view, converts=True),
    "stochastic_round": Function(2, _stochastic_round, converts=True),
}


@lru_cache(maxsize=1024)
def apply(name: str, operands: tuple[Operand, ...], dtype: DataType | None = None) -> Operand:
    if name not in FUNCTIONS:
        raise CommandError(f"{name!r} is not an element function; use one of {', '.join(FUNCTIONS)}")
    arity, build, converts = FUNCTIONS[name]
    if len(operands) != arity or converts != (dtype is not None):
        raise CommandError(f"{name} takes {arity} operand{'s' * (arity > 1)} and {'a' if converts else 'no'} dtype")
    try:
        expr = build(dtype, *operands) if converts else build(*operands)
    except CommandError as error:
        types = " and ".join(str(each.dtype) for each in operands)
        raise CommandError(f"cannot apply {name} to {types}: {error}") from None
    return Operand(expr, not converts and expr.dtype in (f64, i64, bool_) and all(each.weak for each in operands))
