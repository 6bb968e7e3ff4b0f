"""Emits indices and conditions on them, in 32 bits wherever their ranges allow."""

from collections.abc import Callable
from typing import Any

from rrfunc.codegen.builder import Builder, Value, integer
from rrfunc.dispatch import Visitor
from rrfunc.ir import expressions as e
from rrfunc.ir.ranges import value_range
from rrfunc.ir.traversal import leaves
from rrfunc.numerics.dtypes import bool_, i64, u32

_WRAPPING = {
    e.Add: "add",
    e.Subtract: "sub",
    e.Multiply: "mul",
    e.BitwiseAnd: "and",
    e.BitwiseOr: "or",
    e.BitwiseXor: "xor",
}
_PREDICATES = {
    e.Equal: "eq",
    e.NotEqual: "ne",
    e.LessThan: "slt",
    e.LessThanEqual: "sle",
    e.GreaterThan: "sgt",
    e.GreaterThanEqual: "sge",
}
_UNSIGNED = {e.FloorDivide: "udiv", e.Modulo: "urem", e.ShiftRight: "lshr"}


def signed_bits(*expressions: e.Expr) -> int:
    """32 if they all fit an i32, and otherwise 64."""
    ranges = map(value_range, expressions)
    return 32 if all(low >= -(1 << 31) and high < 1 << 31 for low, high in ranges) else 64


def _is_below(bits: int, *expressions: e.Expr) -> bool:
    return all(low >= 0 and high < 1 << bits for low, high in map(value_range, expressions))


class IndexEmitter:
    """`leaf` gives what has no operands, and `other` anything that is not index arithmetic, in its own type.

    `known` holds what has been emitted where it dominates the current block.
    """

    def __init__(self, builder: Builder, leaf: Callable[[e.Expr], Value], other: Callable[[e.Expr], Value]) -> None:
        self.builder = builder
        self.leaf = leaf
        self.other = other
        self.known: dict[Any, Value] = {}

    def __call__(self, expr: e.Expr, bits: int = 32) -> Value:
        """An index modulo 2**bits, or with 1 bit, a condition."""
        value = self.known.get((expr, bits))
        if value is None:
            if bits == 64 and expr.operands and _is_below(32, expr):
                value = self.builder.cast("zext", self(expr), "i64")
            else:
                value = _emit(expr, self, bits)
            if not any(type(leaf) is e.DataFlowTag for leaf in leaves(expr)):
                self.known[expr, bits] = value
        return value

    def resized(self, value: Value, bits: int, signed: bool) -> Value:
        return self.builder.cast("trunc" if value.bits > bits else "sext" if signed else "zext", value, f"i{bits}")


_emit = Visitor[Value]("emit_index")


@_emit.register(e.Expr)
def _other(expr: e.Expr, indices: IndexEmitter, bits: int) -> Value:
    return indices.resized(indices.other(expr), bits, expr.dtype.is_signed)


@_emit.register(e.Literal)
def _literal(expr: e.Literal, _: IndexEmitter, bits: int) -> Value:
    return integer(int(expr.value), bits)


@_emit.register((e.Argument, e.AtLaunch, e.Coordinate, e.DataFlowTag))
def _leaf(expr: e.Expr, indices: IndexEmitter, bits: int) -> Value:
    return indices.resized(indices.leaf(expr), bits, value_range(expr)[0] < 0)


@_emit.register(e.Convert)
def _convert(expr: e.Convert, indices: IndexEmitter, bits: int) -> Value:
    if {expr.dtype, expr.operand.dtype} != {i64, u32} or bits != 32:
        return _other(expr, indices, bits)
    return indices(expr.operand)


@_emit.register(tuple(_WRAPPING))
def _wrapping(expr: e.Binary, indices: IndexEmitter, bits: int) -> Value:
    if expr.dtype is not i64 and not (expr.dtype is bool_ and _WRAPPING[type(expr)] in ("and", "or", "xor")):
        return _other(expr, indices, bits)
    return indices.builder.binary(_WRAPPING[type(expr)], indices(expr.lhs, bits), indices(expr.rhs, bits))


@_emit.register(tuple(_UNSIGNED))
def _unsigned(expr: e.Binary, indices: IndexEmitter, bits: int) -> Value:
    width = 32 if _is_below(32, *expr.operands) else 64
    low, high = value_range(expr.rhs)
    is_defined = high < width if isinstance(expr, e.ShiftRight) else low > 0
    if expr.dtype is not i64 or not is_defined or value_range(expr.lhs)[0] < 0 or not _is_below(63, *expr.operands):
        return _other(expr, indices, bits)
    value = indices.builder.binary(_UNSIGNED[type(expr)], indices(expr.lhs, width), indices(expr.rhs, width))
    return indices.resized(value, bits, False)


@_emit.register((e.Minimum, e.Maximum))
def _extreme(expr: e.Binary, indices: IndexEmitter, bits: int) -> Value:
    if expr.dtype is not i64:
        return _other(expr, indices, bits)
    width, name = signed_bits(*expr.operands), "llvm.smin" if isinstance(expr, e.Minimum) else "llvm.smax"
    value = indices.builder.call(name, f"i{width}", 1, indices(expr.lhs, width), indices(expr.rhs, width))
    return indices.resized(value, bits, True)


@_emit.register(tuple(_PREDICATES))
def _comparison(expr: e.Comparison, indices: IndexEmitter, bits: int) -> Value:
    if expr.lhs.dtype is not i64:
        return _other(expr, indices, bits)
    predicate, width = _PREDICATES[type(expr)], signed_bits(*expr.operands)
    if width == 64 and _is_below(32, *expr.operands):
        predicate, width = predicate.replace("s", "u"), 32
    value = indices.builder.compare(f"icmp {predicate}", indices(expr.lhs, width), indices(expr.rhs, width))
    return indices.resized(value, bits, False)


@_emit.register(e.Conditional)
def _conditional(expr: e.Conditional, indices: IndexEmitter, bits: int) -> Value:
    if expr.dtype not in (i64, bool_):
        return _other(expr, indices, bits)
    return indices.builder.select(indices(expr.condition, 1), indices(expr.lhs, bits), indices(expr.rhs, bits))
