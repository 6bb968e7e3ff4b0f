"""HostIndices that the host computes for a launch: the grid, extra arguments and assumptions."""

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from rrfunc.dispatch import Visitor
from rrfunc.errors import GraphError, LimitError
from rrfunc.ir import expressions as e
from rrfunc.ir.traversal import postorder
from rrfunc.numerics.dtypes import DataType, bool_, i64

Function: TypeAlias = Callable[..., int]
WIDTH_LIMIT = 512
"""The bits of any value on the way. Real indices need under 128."""


class HostIndices:
    """Expressions over `Argument`s, flattened once into steps on Python's integers."""

    def __init__(self, expressions: Iterable[e.Expr]) -> None:
        roots = tuple(expressions)
        slots: dict[e.Expr, int] = {}
        self._initial: list[int] = []
        self._names: list[tuple[int, str]] = []
        self._steps: list[tuple[int, Function, tuple[int, ...]]] = []
        for root in roots:
            for expr in postorder(root, slots):
                if expr.dtype.is_float:
                    raise GraphError(f"the host computes only integers for a launch, not {expr.dtype}")
                slot = slots[expr] = len(slots)
                self._initial.append(expr.value if isinstance(expr, e.Literal) else 0)
                if isinstance(expr, e.Argument):
                    self._names.append((slot, expr.name))
                elif not isinstance(expr, e.Literal):
                    self._steps.append((slot, _in_type(expr), tuple(slots[each] for each in expr.operands)))
        self._results = [slots[root] for root in roots]

    def __call__(self, arguments: Mapping[str, int]) -> list[int]:
        values = self._initial.copy()
        for slot, name in self._names:
            if name not in arguments:
                raise GraphError(f"the launch needs {name}, which is no size or stride of a parameter")
            values[slot] = arguments[name]
        read = values.__getitem__
        for slot, function, operands in self._steps:
            values[slot] = function(*map(read, operands))
        return [values[slot] for slot in self._results]


def _in_type(expr: e.Expr) -> Function:
    """An i64 stands for a plain integer. Other types wrap."""
    function = _host_function(expr)
    if expr.dtype is i64 or isinstance(expr, e.Comparison):
        return function
    if expr.dtype is bool_ and isinstance(expr, e.BitwiseNegate):
        return operator.not_
    return partial(_wrapped, function, expr.dtype)


def _wrapped(function: Function, dtype: DataType, *operands: int) -> int:
    value = function(*operands)
    if dtype is bool_:
        return bool(value)
    half = 1 << (dtype.bits - 1) if dtype.is_signed else 0
    return (value + half) % (1 << dtype.bits) - half


def _multiply(lhs: int, rhs: int) -> int:
    if (product := lhs * rhs).bit_length() > WIDTH_LIMIT:
        raise LimitError(f"an index of this launch is wider than {WIDTH_LIMIT} bits")
    return product


_host_function = Visitor[Function]("the host's arithmetic")
_FUNCTIONS: dict[type, Callable[..., Any]] = {
    e.AtLaunch: int,
    e.Convert: int,
    e.Reinterpret: int,
    e.BitLength: int.bit_length,
    e.Negate: operator.neg,
    e.Absolute: abs,
    e.BitwiseNegate: lambda value: -1 - value,
    e.Add: operator.add,
    e.Subtract: operator.sub,
    e.Multiply: _multiply,
    e.FloorDivide: lambda lhs, rhs: lhs // rhs if rhs else 0,
    e.Modulo: lambda lhs, rhs: lhs % rhs if rhs else 0,
    e.ShiftLeft: lambda lhs, rhs: _multiply(lhs, 1 << min(rhs, WIDTH_LIMIT)) if rhs >= 0 else 0,
    e.ShiftRight: lambda lhs, rhs: lhs >> rhs if rhs >= 0 else -(lhs < 0),
    e.BitwiseAnd: operator.and_,
    e.BitwiseOr: operator.or_,
    e.BitwiseXor: operator.xor,
    e.Minimum: min,
    e.Maximum: max,
    e.Equal: operator.eq,
    e.NotEqual: operator.ne,
    e.LessThan: operator.lt,
    e.LessThanEqual: operator.le,
    e.GreaterThan: operator.gt,
    e.GreaterThanEqual: operator.ge,
    e.Conditional: lambda condition, lhs, rhs: lhs if condition else rhs,
}
_host_function.register(tuple(_FUNCTIONS))(lambda expr: _FUNCTIONS[type(expr)])
