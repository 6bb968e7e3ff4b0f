"""The least and greatest values that an index can take."""

from typing import TypeAlias

from rrfunc.dispatch import Visitor
from rrfunc.ir import expressions as e

Range: TypeAlias = tuple[int, int]

_range_of = Visitor[Range]("value_range")


def value_range(expr: e.Expr) -> Range:
    found: Range | None = expr.__dict__.get("range")
    if found is None:
        found = expr.__dict__["range"] = _range_of(expr, *map(value_range, expr.operands))
    return found


def multiply_ranges(lhs: Range, rhs: Range) -> Range:
    if lhs[0] >= 0 and rhs[0] >= 0:
        return lhs[0] * rhs[0], lhs[1] * rhs[1]
    corners = [left * right for left in lhs for right in rhs]
    return min(corners), max(corners)


@_range_of.register(e.Expr)
def _whole_type(expr: e.Expr, *_: Range) -> Range:
    if expr.dtype.kind == "bool":
        return 0, 1
    values = 1 << expr.dtype.bits
    return (0, values - 1) if expr.dtype.is_unsigned else (-values // 2, values // 2 - 1)


@_range_of.register(e.FloorDivide)
def _quotient(expr: e.Expr, lhs: Range, rhs: Range) -> Range:
    if rhs[0] > 0:
        corners = [left // right for left in lhs for right in rhs]
        return min(corners), max(corners)
    return (min(lhs[0], 0), max(lhs[1], 0)) if rhs[0] == 0 else _whole_type(expr)


@_range_of.register(e.Modulo)
def _remainder(expr: e.Expr, lhs: Range, rhs: Range) -> Range:
    high = max(rhs[1] - 1, 0)
    return min(rhs[0] + 1, 0), min(high, lhs[1]) if min(lhs[0], rhs[0]) >= 0 else high


@_range_of.register(e.BitwiseAnd)
def _masked(expr: e.Expr, lhs: Range, rhs: Range) -> Range:
    highs = [high for low, high in (lhs, rhs) if low >= 0]
    return (0, min(highs)) if highs else _whole_type(expr)


@_range_of.register((e.BitwiseOr, e.BitwiseXor))
def _bits(expr: e.Expr, lhs: Range, rhs: Range) -> Range:
    return _whole_type(expr) if min(*lhs, *rhs) < 0 else (0, (1 << max(lhs[1], rhs[1]).bit_length()) - 1)


@_range_of.register(e.ShiftRight)
def _shifted(expr: e.Expr, lhs: Range, rhs: Range) -> Range:
    return (0, lhs[1] >> rhs[0]) if min(lhs[0], rhs[0]) >= 0 else _whole_type(expr)


@_range_of.register(e.Convert)
def _converted(expr: e.Convert, operand: Range) -> Range:
    whole = _whole_type(expr)
    exact = not expr.operand.operands and not expr.operand.dtype.is_float
    return operand if exact and whole[0] <= operand[0] and operand[1] <= whole[1] else whole


_range_of.register(e.Literal)(lambda expr: _whole_type(expr) if expr.dtype.is_float else (int(expr.value),) * 2)
_range_of.register(e.Argument)(lambda expr: (expr.low, expr.high))
_range_of.register(e.Coordinate)(lambda expr: (0, expr.high))
_range_of.register(e.AtLaunch)(lambda _, operand: operand)
_range_of.register(e.BitLength)(lambda _, operand: (0, max(map(abs, operand)).bit_length()))
_range_of.register(e.Add)(lambda _, lhs, rhs: (lhs[0] + rhs[0], lhs[1] + rhs[1]))
_range_of.register(e.Subtract)(lambda _, lhs, rhs: (lhs[0] - rhs[1], lhs[1] - rhs[0]))
_range_of.register(e.Multiply)(lambda _, lhs, rhs: multiply_ranges(lhs, rhs))
_range_of.register(e.Minimum)(lambda _, lhs, rhs: tuple(map(min, lhs, rhs)))
_range_of.register(e.Maximum)(lambda _, lhs, rhs: tuple(map(max, lhs, rhs)))
_range_of.register(e.Conditional)(lambda _, __, lhs, rhs: (min(lhs[0], rhs[0]), max(lhs[1], rhs[1])))
