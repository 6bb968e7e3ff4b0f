"""The two visitors, the operations that exist only during expansion, and shorthands for writing expansions."""

from collections.abc import Callable, Sequence

from attrs import frozen

from rrfunc.codegen.builder import Builder, Value
from rrfunc.dispatch import Visitor
from rrfunc.ir import expressions as e
from rrfunc.ir.expressions import Expr, like
from rrfunc.numerics.dtypes import DataType, f16, f32, f64, i16, i32, i64, u16, u32, u64

expand = Visitor[Expr]("expand", 2)
"""(expression, target, width) -> the same in simpler operations, or itself if `emit` takes it."""
emit = Visitor[Value]("emit_element", 2)
"""(expression, target, builder, its operands' values...) -> its value. Here a bool is an i1."""

UNSIGNED = {16: u16, 32: u32, 64: u64}
SIGNED = {16: i16, 32: i32, 64: i64}


class Floor(e.Unary): ...


class Reciprocal(e.Unary):
    """Within 1 ulp. A subnormal result may become 0."""


class QuickExponential2(e.Unary):
    """Within 2 ulp. A subnormal result may become 0."""


class Opaque(e.Unary):
    """A literal whose value LLVM is not to know. On amdgcn it has 32 or 64 bits."""


class Coefficient(e.Unary):
    """A literal that is one of many, and so is not worth a register between its uses."""


class CopySign(e.Binary): ...


class TruncatedQuotient(e.Binary):
    """C's integer division. The caller rules out division by zero and overflow."""


class TruncatedRemainder(e.Binary):
    """C's `fmod`."""


class Packed(e.Unary):
    """A stored tile, as the words that hold it."""


@frozen(eq=False, slots=False, repr=False)
class Narrow(Expr):
    """A conversion of an f32 that `dtype` holds exactly."""

    operand: Expr
    dtype: DataType


e.result_type.register(Narrow)(lambda expr: expr.dtype)


def padded(builder: Builder, value: Value, multiple: int) -> Value:
    """Its elements, repeated up to a `multiple`."""
    if not value.width % multiple:
        return value
    return builder.shuffle(value, [index % value.width for index in range(value.width + -value.width % multiple)])


def each_element(intrinsic: str) -> Callable[..., Value]:
    """A rule for `emit` that calls the intrinsic once for each element."""

    def rule(_: Expr, __: object, builder: Builder, *operands: Value) -> Value:
        columns = ([builder.extract(each, index) for each in operands] for index in range(operands[0].width))
        return builder.vector([builder.call(intrinsic, each[0].element, 1, *each) for each in columns])

    return rule


def is_coded(dtype: DataType) -> bool:
    """Whether it is a float that LLVM sees as an integer."""
    return dtype.is_float and dtype not in (f64, f32, f16)


def converted(x: Expr, dtype: DataType) -> Expr:
    return x if x.dtype is dtype else e.Convert(x, dtype)


def bits_of(x: Expr) -> Expr:
    return e.Reinterpret(x, UNSIGNED[x.dtype.bits])


def times(x: Expr, factor: float) -> Expr:
    return x if factor == 1 else x * like(x, factor)


def fma(x: Expr, factor: Expr | float, addend: Expr | float) -> Expr:
    return e.MultiplyAdd(x, like(x, factor), like(x, addend))


def where(condition: Expr, lhs: Expr | float, rhs: Expr) -> Expr:
    return e.Conditional(condition, like(rhs, lhs), rhs)


def equals(x: Expr, value: Expr | float) -> Expr:
    return e.Equal(x, like(x, value))


def exceeds(x: Expr, value: Expr | float) -> Expr:
    return e.GreaterThan(x, like(x, value))


def at_most(x: Expr, limit: float) -> Expr:
    return e.Minimum(x, like(x, limit))


def at_least(x: Expr, limit: float) -> Expr:
    return e.Maximum(x, like(x, limit))


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The highest power's coefficient comes first."""
    result = like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        result = fma(result, x, Coefficient(like(x, coefficient)))
    return result
