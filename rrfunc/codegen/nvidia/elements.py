"""The element operations that NVIDIA's GPUs have a faster way to do, or that LLVM does inexactly there."""

import math
from collections.abc import Callable

from attrs import frozen

from rrfunc.codegen.builder import Builder, Value, constant, integer
from rrfunc.codegen.elements import primitives as p
from rrfunc.codegen.elements import transcendentals
from rrfunc.codegen.elements.conversions import as_decoding, conversion
from rrfunc.codegen.elements.primitives import converted, emit, exceeds, expand, where
from rrfunc.codegen.nvidia.ptx import ptx, scalars
from rrfunc.ir import expressions as e
from rrfunc.ir.expressions import Expr, literal
from rrfunc.numerics.dtypes import DataType, bf8, bf16, f16, f32, f64, fp4, fp8
from rrfunc.targets import Nvidia

_LAST_TO_ROUND_INTO_FP8 = 464


@frozen(eq=False, slots=False, repr=False)
class _Pairwise(Expr):
    """A conversion that one instruction does for two elements. One to fp8 saturates."""

    operand: Expr
    dtype: DataType


class _SpreadFp4(_Pairwise):
    """The bf16 with the sign, exponent and mantissa of each packed code. It is too small by the gap in bias."""


@frozen(eq=False, slots=False, repr=False)
class _InBf16(Expr):
    """A product, which is not done in f32."""

    lhs: Expr
    rhs: Expr


e.result_type.register(_Pairwise)(lambda expr: expr.dtype)
e.result_type.register(_InBf16)(lambda _: bf16)


@expand.register(e.Convert, Nvidia)
def _conversion(expr: e.Convert, _: Nvidia, width: int) -> Expr:
    x, dtype = expr.operand, expr.dtype
    if x.dtype is f32 and dtype is fp8:
        return _Pairwise(where(exceeds(e.Absolute(x), _LAST_TO_ROUND_INTO_FP8), math.nan, x), fp8)
    if dtype is bf16 and (decoding := as_decoding(x)) and (value := _as_bf16(decoding.codes, width)):
        return value if decoding.scale is None else _InBf16(value, p.Narrow(e.Convert(decoding.scale, f32), bf16))
    if x.dtype in (fp8, bf8) and dtype in (f16, f32):
        return converted(_Pairwise(x, f16), dtype)
    return _Pairwise(x, dtype) if x.dtype is f32 and dtype in (f16, bf16) else conversion(expr)


def _as_bf16(codes: Expr, width: int) -> Expr | None:
    if codes.dtype is fp4 and isinstance(codes, e.DataFlowTag) and codes.step == 1 and width % 8 == 0:
        return _InBf16(_SpreadFp4(p.Packed(codes), bf16), literal(2.0 ** (bf16.bias - fp4.bias), bf16))
    return _Pairwise(e.Convert(codes, f32), bf16) if codes.dtype in (fp8, bf8) else None


@emit.register(_Pairwise, Nvidia)
def _pairwise(expr: _Pairwise, _: Nvidia, builder: Builder, x: Value) -> Value:
    values, parts = scalars(builder, x), []
    for pair in zip(values[::2], [*values[1::2], values[-1]], strict=False):
        if expr.operand.dtype is not f32:
            text, codes = f"cvt.rn.f16x2.{'e4m3' if expr.operand.dtype is fp8 else 'e5m2'}x2 $0, $1;", list(pair)
            parts += ptx(builder, text, builder.bitcast(builder.vector(codes), "i16"), outputs=["i32"], pure=True)
        else:
            name, kind = ("satfinite.e4m3", "i16") if expr.dtype is fp8 else (expr.dtype.name, "i32")
            parts += ptx(builder, f"cvt.rn.{name}x2.f32 $0, $2, $1;", *pair, outputs=[kind], pure=True)
    return builder.shuffle(builder.bitcast(builder.vector(parts), constant(expr.dtype, 0).element), [*range(x.width)])


@emit.register(_SpreadFp4, Nvidia)
def _spread(_: _SpreadFp4, __: Nvidia, builder: Builder, words: Value) -> Value:
    """A multiplication puts two copies of a code in place: one for its sign, and one for the rest."""
    pairs = []
    for word in scalars(builder, words):
        even, odd = (builder.binary("lshr", word, integer(shift)) for shift in (0, 4))
        even, odd = (builder.binary("and", each, integer(0x0F0F0F0F)) for each in (even, odd))
        for byte in range(4):  # A selector of 8 gives the sign of the first byte, so zero.
            codes = builder.call("llvm.nvvm.prmt", "i32", 1, even, odd, integer(0x8480 + 0x101 * byte))
            pairs.append(builder.binary("and", builder.binary("mul", codes, integer(0x1040)), integer(0x81C081C0)))
    return builder.bitcast(builder.vector(pairs), "i16")


@emit.register(_InBf16, Nvidia)
def _product(_: _InBf16, __: Nvidia, builder: Builder, *factors: Value) -> Value:
    return builder.bitcast(builder.binary("fmul", *(builder.bitcast(each, "bfloat") for each in factors)), "i16")


def _each_element(text: Callable[[str], str]) -> Callable[..., Value]:
    def rule(expr: Expr, _: Nvidia, builder: Builder, *operands: Value) -> Value:
        columns = zip(*(scalars(builder, each) for each in operands), strict=True)
        found = [ptx(builder, text(expr.dtype.name), *each, outputs=[each[0].element], pure=True) for each in columns]
        return builder.vector([each[0] for each in found])

    return rule


def _remainder(kind: str) -> str:
    """Long division, since LLVM's `frem` rounds the quotient. Each subtraction is exact."""
    return (
        f"{{ .reg .{kind} rest, unit, part, next; .reg .pred on; abs.{kind} rest, $1; abs.{kind} unit, $2; "
        f"testp.finite.{kind} on, rest; setp.gt.and.{kind} on, unit, 0.0, on; "
        f"@!on mov.{kind} rest, 0d7FF8000000000000; "
        f"mov.{kind} part, unit; up: add.rn.{kind} next, part, part; setp.le.{kind} on, next, rest; "
        f"@on mov.{kind} part, next; @on bra up; down: setp.le.{kind} on, part, rest; "
        f"@on sub.rn.{kind} rest, rest, part; setp.le.{kind} on, unit, rest; mul.rn.{kind} part, part, 0.5; "
        f"@on bra down; copysign.{kind} $0, $1, rest; }}"
    )


expand.register(p.QuickExponential2, Nvidia)(lambda x, *_: x if x.dtype is f32 else transcendentals.exponential2(x))
expand.register(p.Reciprocal, Nvidia)(lambda x, *_: x if x.dtype is f32 else transcendentals.reciprocal(x))
emit.register(p.QuickExponential2, Nvidia)(_each_element(lambda _: "ex2.approx.ftz.f32 $0, $1;"))
emit.register(p.Reciprocal, Nvidia)(_each_element(lambda _: "rcp.approx.ftz.f32 $0, $1;"))
emit.register(p.TruncatedRemainder, Nvidia)(_each_element(_remainder))


@expand.register(e.Conditional, Nvidia)
def _choice(expr: e.Conditional, *_: object) -> Expr:
    """ptxas takes two choices between a float and constants for a clamp, and swaps them, which changes a NaN's fate."""
    condition, *arms = expr.operands
    compares_others = isinstance(condition, e.Comparison) and set(arms).isdisjoint(condition.operands)
    if expr.dtype not in (f16, f32, f64) or compares_others:
        return expr
    return e.Conditional(condition, *[p.Opaque(arm) if isinstance(arm, e.Literal) else arm for arm in arms])


@expand.register((e.Subtract, e.Multiply), Nvidia)
def _negation(expr: e.Binary, *_: object) -> Expr:
    """ptxas joins two integer minima or maxima into one of three operands, and forgets that one was negated."""
    if expr.dtype.is_integer and expr.dtype.bits <= 32:
        zero, ones = e.like(expr, 0), (1 << expr.dtype.bits) - 1
        for constant_side, x in (expr.operands, expr.operands[::-1])[: 1 + isinstance(expr, e.Multiply)]:
            if isinstance(constant_side, e.Literal) and constant_side.bits == ones * isinstance(expr, e.Multiply):
                return p.Opaque(zero) - x
    return expr


@emit.register(p.Opaque, Nvidia)
def _opaque(_: p.Opaque, __: Nvidia, builder: Builder, x: Value) -> Value:
    """No workgroup has a third axis, which neither LLVM nor ptxas knows."""
    whole, zero = f"i{x.bits}", builder.call("llvm.nvvm.read.ptx.sreg.tid.z", "i32", 1)
    zero = builder.cast("trunc" if x.bits < 32 else "zext", zero, whole)
    return builder.bitcast(builder.binary("xor", builder.bitcast(x, whole), zero), x.element)
