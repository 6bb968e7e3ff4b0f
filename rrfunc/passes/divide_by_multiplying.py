"""Replaces division by a launch-time value, which takes a GPU some thirty instructions."""

from rrfunc.ir.expressions import (
    ONE,
    ZERO,
    Argument,
    AtLaunch,
    BitLength,
    Expr,
    FloorDivide,
    Literal,
    Maximum,
    Minimum,
    Modulo,
    literal,
)
from rrfunc.ir.graph import KernelGraph, Statement, transform
from rrfunc.ir.operations import KeepOrder, MatrixMultiply
from rrfunc.ir.ranges import value_range
from rrfunc.ir.traversal import leaves, map_expressions, rewriter
from rrfunc.numerics.dtypes import i64
from rrfunc.passes.declaration import declare_pass

_LIMIT = 1 << 31


@declare_pass(needs=("hoist_addresses",), idempotent=True)
def divide_by_multiplying(graph: KernelGraph) -> KernelGraph:
    """x // d  ->  (2x * m) >> 32 >> s, where the host computes m and s. It is exact for 0 <= x < 2**31."""
    apply = rewriter(_without_division)

    def rewritten(each: Statement) -> list[Statement]:
        if isinstance(each.operation, MatrixMultiply | KeepOrder):
            return [each]
        return [Statement(map_expressions(each.operation, apply), *each[1:])]

    return graph.with_program(transform(graph.program, rewritten))


def _is_known_at_launch(expr: Expr) -> bool:
    return all(isinstance(leaf, Argument | Literal) for leaf in leaves(expr))


def _without_division(expr: Expr) -> Expr:
    if not isinstance(expr, FloorDivide | Modulo) or expr.dtype is not i64 or isinstance(expr.rhs, Literal):
        return expr
    low, high = value_range(expr.lhs)
    if not _is_known_at_launch(expr.rhs) or _is_known_at_launch(expr.lhs):
        return expr
    if low < 0 or high >= _LIMIT or value_range(expr.rhs)[0] < 0:
        return expr
    divisor = Minimum(expr.rhs, literal(_LIMIT))
    shift = Minimum(BitLength(Maximum(divisor - 1, ZERO)), literal(31))
    factor = ((ONE << (shift + 31)) + divisor - 1) // divisor
    quotient = (expr.lhs * 2 * AtLaunch(factor & (2 * _LIMIT - 1))) >> 32 >> AtLaunch(shift)
    return quotient if isinstance(expr, FloorDivide) else (expr.lhs - quotient * expr.rhs) & (_LIMIT - 1)
