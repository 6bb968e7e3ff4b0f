"""Strategies for expressions."""

from collections.abc import Sequence

from hypothesis import strategies as st

from rrfunc.ir import expressions as e
from rrfunc.ir.expressions import Expr
from rrfunc.numerics.dtypes import DataType, bool_, f16, f32, i32, u32

INDEX_LEAVES = (
    e.Coordinate(1, 63, False),
    e.Coordinate(2, 3, True),
    e.Coordinate(3, 1000, True),
    e.Argument("size", 0, 1 << 12, 1),
    e.Argument("stride", 0, 1 << 12, 8),
    e.Argument("shift", -40, 40, 4),
)
_COMPARISONS = st.sampled_from((e.LessThan, e.Equal, e.LessThanEqual, e.GreaterThan, e.GreaterThanEqual, e.NotEqual))
_ARITHMETIC = (e.Add, e.Multiply, e.Subtract, e.Minimum, e.Maximum)
_OF_INTEGERS = (e.FloorDivide, e.Modulo, e.BitwiseXor, e.BitwiseAnd, e.BitwiseOr)
_TYPES = (f32, i32, f16, u32)


def _apply(kind: type[Expr], *operands: Expr) -> Expr:
    return kind(*operands)


def indices(leaves: Sequence[Expr] = INDEX_LEAVES, max_leaves: int = 10) -> st.SearchStrategy[Expr]:
    """Index arithmetic over these leaves, rich in the digits and strides that tiling makes."""
    small = st.sampled_from((2, 4, 1, 8, 16, 3, 32, 64, 6, 0, -1, 7, -4)).map(e.literal)

    def extend(inner: st.SearchStrategy[Expr]) -> st.SearchStrategy[Expr]:
        return st.one_of(
            st.builds(_apply, st.sampled_from((e.Multiply, e.FloorDivide, e.Modulo)), inner, small),
            st.builds(lambda high, base, low: high * base + low, inner, small, inner),
            st.builds(lambda whole, base, scale: whole // base * scale + whole % base, inner, small, small),
            st.builds(_apply, st.sampled_from((e.Add, e.BitwiseXor, *_ARITHMETIC, *_OF_INTEGERS)), inner, inner),
            st.builds(e.Conditional, st.builds(_apply, _COMPARISONS, inner, inner), inner, inner),
        )

    return st.recursive(st.sampled_from(leaves) | small, extend, max_leaves=max_leaves)


@st.composite
def expressions(draw: st.DrawFn, dtype: DataType = f32, leaves: Sequence[Expr] | None = None, depth: int = 4) -> Expr:
    """Well-typed element arithmetic. Unless `leaves` are given, it reads a `DataFlowTag` of each of a few types."""
    if leaves is None:
        leaves = [e.DataFlowTag(tag, each) for tag, each in enumerate(dict.fromkeys((dtype, *_TYPES)), 1)]

    def operand(of: DataType = dtype) -> Expr:
        return draw(expressions(of, leaves, depth - 1))

    form = draw(st.sampled_from(("leaf", "literal", *("binary", "unary", "binary", "convert", "choice") * (depth > 0))))
    if form in ("leaf", "literal"):
        own = [leaf for leaf in leaves if leaf.dtype is dtype]
        numbers = st.floats(width=16) if dtype.is_float else st.integers(-8, 64)
        return draw(st.sampled_from(own)) if own and form == "leaf" else e.literal(draw(numbers), dtype)
    if form == "choice":
        return e.Conditional(operand(bool_), operand(), operand())
    other = draw(st.sampled_from(_TYPES))
    if dtype is bool_:
        return _apply(draw(_COMPARISONS), operand(other), operand(other))
    if form == "convert":
        return e.Convert(operand(other), dtype)
    if form == "unary":
        own_kinds = (e.SquareRoot, e.Exponential) if dtype.is_float else (e.BitwiseNegate,)
        return _apply(draw(st.sampled_from((e.Negate, e.Absolute, *own_kinds))), operand())
    binary = (e.Divide,) if dtype.is_float else (*_OF_INTEGERS, e.ShiftLeft, e.ShiftRight)
    return _apply(draw(st.sampled_from((*_ARITHMETIC, *binary))), operand(), operand())
