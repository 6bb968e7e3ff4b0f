"""Chooses AMD's instructions for the conversions that they do exactly. Main loops decode operands with these."""

import math

from rrfunc.codegen.elements import minifloats
from rrfunc.codegen.elements import primitives as p
from rrfunc.codegen.elements.amd_packed import OFFSET, Encode, LookUp, Offset, Round, ScaledWiden, Spread, Widen
from rrfunc.codegen.elements.conversions import as_decoding, conversion, narrowed
from rrfunc.codegen.elements.primitives import converted, each_element, emit, expand, times, where
from rrfunc.ir import expressions as e
from rrfunc.ir.expressions import Expr, Literal, like, literal
from rrfunc.numerics.dtypes import DataType, bf6, bf8, bf16, f16, f32, fp4, fp6, fp8, i8, u8
from rrfunc.targets import Amd

_ROUNDING_PAIRS = ("gfx950", "gfx1250")
_OCP_TYPES = (fp8, bf8, fp6, bf6, fp4)


class _Median(e.MultiplyAdd):
    """Of three values, none of them NaN."""


class _LoneMultiplyAdd(e.MultiplyAdd):
    """Done element by element."""


emit.register(_Median, Amd)(each_element("llvm.amdgcn.fmed3"))
emit.register(_LoneMultiplyAdd, Amd)(each_element("llvm.fma"))


@expand.register(e.Convert, Amd)
def _conversion(expr: e.Convert, target: Amd, width: int) -> Expr:
    if expr.operand.dtype is f32 and expr.dtype in target.fp8_types:
        return _encoded(expr.operand, expr.dtype)
    simpler = _decoded(expr.operand, expr.dtype, target, width) or conversion(expr)
    if simpler is not expr or expr.dtype not in (f16, bf16):
        return simpler
    if expr.dtype is bf16 or (width > 1 and target.name in _ROUNDING_PAIRS):
        return Round(expr.operand, expr.dtype)
    # LLVM would fuse the caller's product into a lone conversion, and lose the sign of zero. It fuses this one,
    # which changes nothing, and so converts and packs in one instruction.
    return Round(_kept_product(expr.operand, literal(1, f32)), f16)


@expand.register(e.Multiply, Amd)
def _dequantization(expr: e.Multiply, target: Amd, width: int) -> Expr:
    if _has_scaled_conversions(target) and (whole := _decoded(expr, expr.dtype, target, width)):
        return whole
    match expr.lhs:
        case e.Convert(codes, dtype) if dtype is f32 and _goes_through_f16(codes.dtype, target):
            if halves := _decoded(codes, f16, target, width):
                return _kept_product(halves, expr.rhs)
    return expr


def _kept_product(x: Expr, factor: Expr) -> Expr:
    """One instruction multiplies and converts from or to f16, but LLVM uses it only for an fma that stays one."""
    factor = p.Opaque(factor) if isinstance(factor, Literal) else factor
    return _LoneMultiplyAdd(converted(x, f32), factor, p.Opaque(literal(-0.0, f32)))


def _goes_through_f16(source: DataType, target: Amd) -> bool:
    lacks_instruction = source not in target.fp8_types and not _has_scaled_conversions(target)
    return source is i8 or (source in (fp8, bf8, fp6, bf6) and lacks_instruction)


def _has_scaled_conversions(target: Amd) -> bool:
    return target.name == "gfx950"


def _encoded(x: Expr, dtype: DataType) -> Expr:
    """Whether the instruction rounds before it tests for overflow is not documented, so it never has to."""
    code = minifloats.largest_code(dtype)
    largest = minifloats.normal_bits(code, dtype)
    last_in_range = Literal(f32, largest + (1 << (22 - dtype.mantissa_bits)) - code % 2)
    clamped = _Median(x, Literal(f32, largest | 1 << 31), Literal(f32, largest))
    outside = like(x, math.nan) if dtype.specials == "fnuz" else x
    return Encode(where(e.Absolute(x) <= last_in_range, clamped, outside), dtype)


def _decoded(x: Expr, dtype: DataType, target: Amd, width: int) -> Expr | None:
    decoding = as_decoding(x)
    if decoding is None or dtype not in (f32, f16, bf16):
        return None
    codes, scale = decoding
    if scale is not None and not (isinstance(scale, Literal) or (isinstance(scale, e.DataFlowTag) and not scale.step)):
        return None
    source = codes.dtype
    if source.bits < 8:
        if not isinstance(codes, e.DataFlowTag) or codes.step != 1 or width * source.bits % 32:
            return None
        codes = p.Packed(codes)
    if source in _OCP_TYPES and _has_scaled_conversions(target):
        exponent = literal(1, f32) if scale is None else e.Reinterpret(minifloats.code_of(scale) << 23, f32)
        return ScaledWiden(codes, dtype, exponent)
    if source is fp4:
        factor = literal(1, f32) if scale is None else e.Convert(scale, f32)
        return converted(LookUp(codes, f16 if dtype is f16 and scale is None else bf16, factor), dtype)
    if scale is not None:
        return None
    if source in target.fp8_types and not (source is bf8 and dtype is f16):
        return Widen(codes, f32) if dtype is f32 else p.Narrow(Widen(codes, f32), dtype)
    if dtype is bf16 or not (_goes_through_f16(source, target) or (source in (bf8, u8) and dtype is f16)):
        return None
    if source.is_integer:
        halves, gain = Offset(codes, f16) + -(OFFSET + 128 * source.is_signed), 1.0
    else:
        halves, gain = Spread(codes, f16), 2.0 ** (f16.bias - source.bias)
    return times(halves, gain) if dtype is f16 else _kept_product(halves, literal(gain, f32))


@expand.register(p.Narrow, Amd)
def _narrowed(expr: p.Narrow, *_: object) -> Expr:
    return expr if expr.dtype is f16 else narrowed(expr)
