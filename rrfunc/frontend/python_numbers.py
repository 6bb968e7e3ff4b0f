"""Arithmetic on Python's numbers alone, which the host does before a launch, in Python.

So True + True is 2, integers never wrap, and a result that does not fit the array that it meets is refused.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from rrfunc.errors import CommandError
from rrfunc.numerics.dtypes import DataType, bool_, f64, i64

WEAK_TYPES: dict[type, DataType] = {bool: bool_, int: i64, float: f64}
PYTHON_TYPES = {dtype: kind for kind, dtype in WEAK_TYPES.items()}
INTEGER_BITS = 1023
"""No type holds a longer integer."""


def _within_limit(bits: int) -> None:
    if bits > INTEGER_BITS:
        raise OverflowError(f"an integer passes {INTEGER_BITS} bits")


def _multiply(lhs: Any, rhs: Any) -> Any:
    if type(product := lhs * rhs) is int:
        _within_limit(product.bit_length())
    return product


def _shift_left(value: int, count: int) -> int:
    _within_limit(count if value else 0)
    return value << count


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int):
        _within_limit((base.bit_length() - 1) * exponent if base else 0)
    return base**exponent


OPERATORS: dict[str, Callable[..., Any]] = {
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "invert": lambda value: ~operator.index(value),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": _multiply,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": _power,
    "left_shift": _shift_left,
    "right_shift": operator.rshift,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
"""By the names of the element functions."""


def result_type(function: str, operands: Sequence[DataType], is_last_negative: bool) -> DataType:
    """The type that an operator gives. Only a power's depends on a value: an integer to the -1 is a float."""
    samples = [PYTHON_TYPES[each](1) for each in operands]
    if function == "power" and is_last_negative:
        samples[-1] *= -1
    try:
        return WEAK_TYPES[type(OPERATORS[function](*samples))]
    except TypeError:
        names = " and ".join(PYTHON_TYPES[each].__name__ for each in operands)
        raise CommandError(f"Python cannot apply {function} to {names}") from None
