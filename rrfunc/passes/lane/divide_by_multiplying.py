"""Replaces division by a launch-time value, which takes a GPU some thirty instructions.

x // d   ->   (x * m) >> 31 >> s, which is exact for 0 <= x < 2**31
"""

from rrfunc.ir.expressions import (
    ONE,
    ZERO,
    Add,
    Argument,
    AtLaunch,
    Binary,
    BitLength,
    Expr,
    FloorDivide,
    Literal,
    Maximum,
    Minimum,
    Modulo,
    Subtract,
    literal,
)
from rrfunc.ir.graph import KernelGraph, Statement, transform
from rrfunc.ir.operations import MatrixMultiply
from rrfunc.ir.ranges import value_range
from rrfunc.ir.traversal import leaves, map_expressions, rewriter
from rrfunc.numerics.dtypes import i64
from rrfunc.passes.declaration import declare_pass

_LIMIT = 1 << 31


@declare_pass(needs=("narrow_edges", "add_barriers"), precedes=("divide_by_multiplying",))
def divide_by_multiplying(graph: KernelGraph) -> KernelGraph:
    """The host computes m and s, and whatever else depends only on sizes and strides."""
    apply = rewriter(_without_division)

    def rewritten(each: Statement) -> list[Statement]:
        if isinstance(each.operation, MatrixMultiply):
            return [each]
        return [Statement(map_expressions(each.operation, apply), *each[1:])]

    return graph.with_program(transform(graph.program, rewritten))


def _is_known_at_launch(expr: Expr) -> bool:
    found = [leaf for leaf in leaves(expr) if not isinstance(leaf, Literal)]
    return bool(found) and all(isinstance(leaf, Argument) for leaf in found)


def _without_division(expr: Expr) -> Expr:
    if expr.dtype is not i64 or not isinstance(expr, Binary):
        return expr
    if _is_known_at_launch(expr):
        is_worth_an_argument = any(operand.operands for operand in expr.operands) and not isinstance(
            expr, Add | Subtract
        )
        return AtLaunch(expr) if is_worth_an_argument and max(map(abs, value_range(expr))) < 1 << 63 else expr
    if not isinstance(expr, FloorDivide | Modulo) or not _is_known_at_launch(expr.rhs):
        return expr
    low, high = value_range(expr.lhs)
    if low < 0 or high >= _LIMIT or value_range(expr.rhs)[0] < 0:
        return expr
    divisor = Minimum(expr.rhs, literal(_LIMIT))
    shift = Minimum(BitLength(Maximum(divisor - 1, ZERO)), literal(31))
    factor = AtLaunch((((ONE << (shift + 31)) + divisor - 1) // divisor) & (2 * _LIMIT - 1))
    # Doubled, the product's upper word is all that is needed, and it must still fit an i64.
    scaled = (expr.lhs * 2 * factor) >> 32 if 2 * high < _LIMIT else (expr.lhs * factor) >> 31
    quotient = scaled >> AtLaunch(shift)
    if isinstance(expr, FloorDivide):
        return quotient
    return (expr.lhs - quotient * expr.rhs) & ((1 << high.bit_length()) - 1)
