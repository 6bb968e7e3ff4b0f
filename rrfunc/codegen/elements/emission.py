"""The walk over an expression, and the operations that are one LLVM instruction or intrinsic."""

from collections.abc import Callable
from typing import Protocol

from rrfunc.codegen.builder import Builder, Value, constant, element_type, vector_type
from rrfunc.codegen.elements import primitives as p
from rrfunc.codegen.elements.arithmetic import widened
from rrfunc.codegen.elements.primitives import emit, expand
from rrfunc.ir import expressions as e
from rrfunc.ir.expressions import Expr
from rrfunc.numerics.dtypes import bf16, bool_, f32, u8
from rrfunc.targets import Target


class Leaf(Protocol):
    def __call__(self, expr: Expr, /, packed: bool = False) -> Value: ...


def emit_element(builder: Builder, target: Target, expr: Expr, width: int, leaf: Leaf) -> Value:
    """`width` elements of `expr`. `leaf` gives as many of each stored value or index, or the words that pack them."""
    values: dict[Expr, Value] = {}
    expansions: dict[Expr, Expr] = {}
    pending = [expr]
    while pending:
        each = pending[-1]
        if each in values:
            pending.pop()
        elif not each.operands or isinstance(each, e.AtLaunch | p.Packed):
            value = _leaf_value(builder, each, leaf)
            values[each] = value if isinstance(each, p.Packed) else _padded(builder, value)
        else:
            if each not in expansions:
                expansions[each] = widened(each) or expand(each, target, width)
            simpler = expansions[each]
            needed = each.operands if simpler is each else (simpler,)
            if missing := [operand for operand in needed if operand not in values]:
                # A condition comes last, since it holds scalar registers until it is used.
                pending += missing if isinstance(simpler, e.Conditional) else reversed(missing)
            else:
                operands = _of_one_width(builder, needed, values)
                value = emit(each, target, builder, *operands) if simpler is each else operands[0]
                values[each] = _padded(builder, value)
    result = builder.cast("zext", values[expr], "i8") if expr.dtype is bool_ else values[expr]
    return builder.shuffle(result, list(range(width))) if result.width > 1 else _repeated(builder, result, width)


def _padded(builder: Builder, value: Value) -> Value:
    """LLVM aborts on some operations on vectors whose width is no power of two. It drops the unused elements."""
    return p.padded(builder, value, 1 << (value.width - 1).bit_length())


def _leaf_value(builder: Builder, expr: Expr, leaf: Leaf) -> Value:
    """What is the same in all elements has a width of 1, and so has all that is computed from it alone."""
    if isinstance(expr, e.Literal):
        return Value(str(expr.bits), "i1") if expr.dtype is bool_ else constant(expr.dtype, expr.bits)
    if isinstance(expr, p.Packed):
        return leaf(expr.operand, packed=True)
    value = leaf(expr)
    if isinstance(expr, e.DataFlowTag) and not expr.step:
        value = builder.extract(value, 0)
    return builder.compare("icmp ne", value, constant(u8, 0, value.width)) if expr.dtype is bool_ else value


def _of_one_width(builder: Builder, operands: tuple[Expr, ...], values: dict[Expr, Value]) -> list[Value]:
    found = [values[operand] for operand in operands]
    if isinstance(operands[0], p.Packed):
        return found
    width = max(value.width for value in found)
    return [_repeated(builder, value, width) for value in found]


def _repeated(builder: Builder, value: Value, width: int) -> Value:
    if value.width == width:
        return value
    if not value.name.startswith("%"):
        return Value(f"splat ({value})", value.element, width)
    kind = vector_type(value.element, width)
    first = builder.emit(f"insertelement {kind} poison, {value}, i32 0", value.element, width)
    return builder.emit(f"shufflevector {first}, {kind} poison, <{width} x i32> zeroinitializer", value.element, width)


def _by_kind(on_float: str, on_signed: str = "", on_unsigned: str = "") -> Callable[..., Value]:
    """An instruction or an intrinsic for each kind of operand. A bool counts as unsigned."""

    def rule(expr: Expr, _: Target, builder: Builder, *operands: Value) -> Value:
        dtype = expr.operands[0].dtype
        name = on_float if dtype.is_float else on_signed if dtype.is_signed else on_unsigned or on_signed
        if name.startswith("llvm."):
            return builder.call(name, operands[0].element, operands[0].width, *operands)
        return (builder.compare if isinstance(expr, e.Comparison) else builder.binary)(name, *operands)

    return rule


_SPELLINGS: dict[type[Expr], tuple[str, ...]] = {
    e.Add: ("fadd", "add"),
    e.Subtract: ("fsub", "sub"),
    e.Multiply: ("fmul", "mul"),
    e.Divide: ("fdiv",),
    e.BitwiseAnd: ("", "and"),
    e.BitwiseOr: ("", "or"),
    e.BitwiseXor: ("", "xor"),
    e.Minimum: ("llvm.minimum", "llvm.smin", "llvm.umin"),
    e.Maximum: ("llvm.maximum", "llvm.smax", "llvm.umax"),
    e.MultiplyAdd: ("llvm.fma",),
    e.Absolute: ("llvm.fabs",),
    e.SquareRoot: ("llvm.sqrt",),
    e.Exponential: ("llvm.exp",),
    e.Exponential2: ("llvm.exp2",),
    e.Logarithm: ("llvm.log",),
    e.Equal: ("fcmp oeq", "icmp eq"),
    e.NotEqual: ("fcmp une", "icmp ne"),
    e.LessThan: ("fcmp olt", "icmp slt", "icmp ult"),
    e.LessThanEqual: ("fcmp ole", "icmp sle", "icmp ule"),
    e.GreaterThan: ("fcmp ogt", "icmp sgt", "icmp ugt"),
    e.GreaterThanEqual: ("fcmp oge", "icmp sge", "icmp uge"),
    p.Floor: ("llvm.floor",),
    p.CopySign: ("llvm.copysign",),
    p.TruncatedQuotient: ("", "sdiv", "udiv"),
    p.TruncatedRemainder: ("frem",),
}
for _kind, _names in _SPELLINGS.items():
    emit.register(_kind, Target)(_by_kind(*_names))

expand.register(Expr, Target)(lambda expr, *_: expr)
expand.register(p.Coefficient, Target)(lambda expr, *_: expr.operand)
emit.register(e.Negate, Target)(lambda _, __, builder, x: builder.emit(f"fneg {x}", x.element, x.width))
emit.register(e.Conditional, Target)(lambda _, __, builder, *operands: builder.select(*operands))


@emit.register((e.ShiftLeft, e.ShiftRight), Target)
def _shift(expr: e.Binary, _: Target, builder: Builder, x: Value, count: Value) -> Value:
    """A count outside the type's width shifts everything out, where LLVM would give poison."""
    dtype = expr.dtype
    opcode = "shl" if isinstance(expr, e.ShiftLeft) else "ashr" if dtype.is_signed else "lshr"
    if isinstance(expr.rhs, e.Literal) and expr.rhs.bits < dtype.bits:
        return builder.binary(opcode, x, count)
    last = constant(dtype, dtype.bits - 1, x.width)
    if opcode == "ashr":
        return builder.binary(opcode, x, builder.call("llvm.umin", x.element, x.width, count, last))
    inside = builder.compare("icmp ule", count, last)
    if dtype.bits == 64:  # For PTX, LLVM would drop the choice and the count's high half.
        count = builder.call("llvm.umin", x.element, x.width, count, last)
    return builder.select(inside, builder.binary(opcode, x, count), constant(dtype, 0, x.width))


@emit.register(e.Reinterpret, Target)
def _reinterpret(expr: e.Reinterpret, _: Target, builder: Builder, x: Value) -> Value:
    dtype = expr.dtype
    x = builder.cast("zext", x, "i8") if x.element == "i1" else x
    if dtype is bool_:
        return builder.compare("icmp ne", x, constant(u8, 0, x.width))
    if dtype.bits < 8:
        return builder.binary("and", x, constant(u8, (1 << dtype.bits) - 1, x.width))
    return builder.bitcast(x, element_type(dtype))


@emit.register(e.Convert, Target)
def _convert(expr: e.Convert, _: Target, builder: Builder, x: Value) -> Value:
    source, dtype, element = expr.operand.dtype, expr.dtype, element_type(expr.dtype)
    if source is f32 and dtype is bf16:
        return builder.bitcast(builder.cast("fptrunc", x, "bfloat"), element)
    if source.is_float and dtype.is_float:
        return builder.cast("fpext" if dtype.bits > source.bits else "fptrunc", x, element)
    if source.is_float:
        return builder.call(f"llvm.fpto{'s' if dtype.is_signed else 'u'}i.sat", element, x.width, x)
    if dtype.is_float:
        return builder.cast("sitofp" if source.is_signed else "uitofp", x, element)
    return builder.cast("trunc" if dtype.bits < source.bits else "sext" if source.is_signed else "zext", x, element)
