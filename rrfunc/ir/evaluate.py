"""What an expression means, in NumPy.

Where NumPy leaves a result to the platform, this settles it: a float converts to the nearest integer in range
(NaN to 0), and -0 is less than +0 in `Minimum` and `Maximum`. The sign and payload of a computed NaN are open.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrfunc.dispatch import Visitor
from rrfunc.ir import expressions as e
from rrfunc.ir.traversal import postorder
from rrfunc.numerics.dtypes import DataType, bool_, f16, f32, f64

Array: TypeAlias = NDArray[Any]

_value = Visitor[Any]("evaluate")


def evaluate(expr: e.Expr, leaf: Callable[[e.Expr], Any]) -> Array:
    """An array of the expression's type. `leaf` gives each leaf but the literals; their shapes broadcast."""
    order = list(postorder(expr))
    last_reader = {operand: each for each in order for operand in each.operands}
    values: dict[e.Expr, Array] = {}
    with np.errstate(all="ignore"):
        for each in order:
            if each.operands or isinstance(each, e.Literal):
                values[each] = evaluate_node(each, *[values[operand] for operand in each.operands])
            else:
                values[each] = np.asarray(leaf(each)).astype(each.dtype.numpy, copy=False)
            for operand in each.operands:
                if last_reader[operand] is each:
                    values.pop(operand, None)
    return values[expr]


def evaluate_node(expr: e.Expr, *operands: Array) -> Array:
    """One operation, given its operands' values. The caller silences NumPy's warnings."""
    return np.asarray(_value(expr, *operands)).astype(expr.dtype.numpy, copy=False)


def _widened(values: Array, dtype: DataType) -> Array:
    """Floats under 32 bits compute in f32, and round afterwards."""
    return values.astype(np.float32) if dtype.is_float and dtype.bits < 32 else values


def _applying(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda expr, *operands: function(*[_widened(each, expr.operands[0].dtype) for each in operands])


def _applying_in_f64(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's own f32 functions differ from one processor to the next."""
    return lambda expr, operand: function(operand.astype(np.float64)).astype(
        np.float64 if expr.dtype is f64 else np.float32
    )


_UFUNCS: dict[type[e.Expr], np.ufunc] = {
    e.Negate: np.negative,
    e.Absolute: np.absolute,
    e.BitwiseNegate: np.invert,
    e.SquareRoot: np.sqrt,
    e.Add: np.add,
    e.Subtract: np.subtract,
    e.Multiply: np.multiply,
    e.Divide: np.divide,
    e.FloorDivide: np.floor_divide,
    e.Modulo: np.remainder,
    e.ShiftLeft: np.left_shift,
    e.ShiftRight: np.right_shift,
    e.BitwiseAnd: np.bitwise_and,
    e.BitwiseOr: np.bitwise_or,
    e.BitwiseXor: np.bitwise_xor,
    e.Equal: np.equal,
    e.NotEqual: np.not_equal,
    e.LessThan: np.less,
    e.LessThanEqual: np.less_equal,
    e.GreaterThan: np.greater,
    e.GreaterThanEqual: np.greater_equal,
}
for _kind, _ufunc in _UFUNCS.items():
    _value.register(_kind)(_applying(_ufunc))

_value.register(e.Exponential)(_applying_in_f64(np.exp))
_value.register(e.Exponential2)(_applying_in_f64(np.exp2))
_value.register(e.Logarithm)(_applying_in_f64(np.log))
_value.register(e.Tanh)(_applying_in_f64(np.tanh))
_value.register(e.Sigmoid)(_applying_in_f64(lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))))
_value.register(e.NormalCdf)(_applying_in_f64(lambda x: np.vectorize(math.erfc, "d")(-x / math.sqrt(2)) / 2))
_value.register(e.AtLaunch)(lambda _, operand: operand)
_value.register(e.Conditional)(lambda _, condition, lhs, rhs: np.where(condition, lhs, rhs))
_value.register(e.RandomNumber)(lambda _, state: (state << 1) ^ (state >> 31) * e.RANDOM_TAPS)


@_value.register(e.Literal)
def _constant(expr: e.Literal) -> Array:
    return np.array(expr.bits, f"u{expr.dtype.numpy.itemsize}").view(expr.dtype.numpy)


@_value.register(e.BitLength)
def _bit_length(_: e.Expr, operand: Array) -> Any:
    return np.frompyfunc(lambda each: int(each).bit_length(), 1, 1)(operand)


@_value.register((e.Minimum, e.Maximum))
def _extreme(expr: e.Binary, lhs: Array, rhs: Array) -> Any:
    least = isinstance(expr, e.Minimum)
    lhs, rhs = _widened(lhs, expr.dtype), _widened(rhs, expr.dtype)
    result = np.minimum(lhs, rhs) if least else np.maximum(lhs, rhs)
    if not expr.dtype.is_float:
        return result
    return np.where(lhs == rhs, np.where(np.signbit(lhs) == least, lhs, rhs), result)


@_value.register(e.Reinterpret)
def _reinterpreted(expr: e.Reinterpret, operand: Array) -> Any:
    if expr.dtype is bool_:
        return operand.view(np.uint8) != 0
    if expr.dtype.bits < 8:
        operand = np.asarray(operand.view(np.uint8) & ((1 << expr.dtype.bits) - 1))
    return operand.view(expr.dtype.numpy)


@_value.register(e.Convert)
def _converted(expr: e.Convert, operand: Array) -> Any:
    source, dtype = expr.operand.dtype, expr.dtype
    if source is dtype:
        return operand
    if source.is_float and dtype.is_integer:
        wide, limits = np.nan_to_num(operand.astype(np.float64)), np.iinfo(dtype.numpy)
        return np.where(wide >= limits.max, dtype.numpy.type(limits.max), wide.clip(limits.min).astype(dtype.numpy))
    return _widened(operand, source)


@_value.register(e.SRConvert)
def _rounded_at_random(expr: e.SRConvert, operand: Array, random: Array) -> Any:
    magnitude = np.abs(operand.astype(np.float64))
    exponent = np.maximum(np.frexp(magnitude)[1] - 1, 1 - expr.dtype.bias) - expr.dtype.mantissa_bits
    steps = np.floor((np.floor(np.ldexp(magnitude, 32 - exponent)) + random) / 2.0**32)
    return np.copysign(np.ldexp(steps, exponent), operand).astype(np.float32)


@_value.register(e.MultiplyAdd)
def _fused(expr: e.MultiplyAdd, lhs: Array, rhs: Array, addend: Array) -> Any:
    if not expr.dtype.is_float:
        return lhs * rhs + addend
    if expr.dtype is f64:
        return np.frompyfunc(_fused_exactly, 3, 1)(lhs, rhs, addend)
    product, addend = lhs.astype(np.float64) * rhs.astype(np.float64), addend.astype(np.float64)
    total = np.asarray(product + addend)
    addend_part = total - product
    error = (product - (total - addend_part)) + (addend - addend_part)
    # Rounding the sum to odd keeps the second rounding from seeing a false tie.
    inexact = (np.abs(error) > 0) & (total.view(np.uint64) % 2 == 0)
    total = np.where(inexact, np.nextafter(total, np.copysign(np.inf, error)), total)
    return total if expr.dtype in (f32, f16) else total.astype(np.float32)


def _fused_exactly(lhs: float, rhs: float, addend: float) -> float:
    if not (lhs and rhs and math.isfinite(lhs) and math.isfinite(rhs)):
        return lhs * rhs + addend
    if not math.isfinite(addend):
        return addend
    exact = Fraction(lhs) * Fraction(rhs) + Fraction(addend)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
