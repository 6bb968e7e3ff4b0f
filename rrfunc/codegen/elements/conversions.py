"""Expands each conversion into those that LLVM has. Every one rounds just once."""

from typing import NamedTuple

from rrfunc.codegen.elements import minifloats
from rrfunc.codegen.elements import primitives as p
from rrfunc.codegen.elements.primitives import bits_of, converted, exceeds, expand, is_coded, times, where
from rrfunc.ir import expressions as e
from rrfunc.ir.expressions import Expr, like
from rrfunc.numerics.dtypes import DataType, bf16, bool_, e8m0, f16, f32, f64, u16, u32
from rrfunc.targets import Target


class Decoding(NamedTuple):
    """A float or an integer of 8 bits at most, times an e8m0 `scale` if there is one."""

    codes: Expr
    scale: Expr | None = None


def as_decoding(x: Expr) -> Decoding | None:
    """What `x` is, if it is such a value or an f32 made of one."""
    match x:
        case e.Multiply(e.Convert(codes, dtype), e.Convert(scale)) if dtype is f32 and scale.dtype is e8m0:
            return Decoding(codes, scale) if codes.dtype.bits <= 8 and codes.dtype is not e8m0 else None
        case e.Convert(codes, dtype) if dtype is f32:
            x = codes
    return Decoding(x) if x.dtype.bits <= 8 and x.dtype is not e8m0 else None


def _least_power(dtype: DataType) -> int:
    return 1 - dtype.bias - dtype.mantissa_bits if dtype.is_float else 0


def _holds(dtype: DataType, x: Expr) -> bool:
    """Whether the 16-bit float `dtype` is sure to hold the f32 `x` exactly."""
    if isinstance(x, e.Negate | e.Absolute | e.Minimum | e.Maximum):
        return all(isinstance(each, e.Convert) and each.operand.dtype is dtype for each in x.operands)
    decoding = as_decoding(x)
    if decoding is None or decoding.scale is None:
        return decoding is not None
    return dtype is bf16 and _least_power(decoding.codes.dtype) - e8m0.bias >= _least_power(bf16)


@expand.register(e.Convert, Target)
def conversion(expr: e.Convert, *_: object) -> Expr:
    x, source, dtype = expr.operand, expr.operand.dtype, expr.dtype
    if source is dtype:
        return x
    if dtype is bool_:
        x = e.Convert(x, f32) if is_coded(source) else x
        return e.NotEqual(x, like(x, 0))
    if dtype is f32 and is_coded(source):
        return e.Reinterpret(e.Convert(bits_of(x), u32) << 16, f32) if source is bf16 else minifloats.decoded(x)
    if is_coded(source) or (source is f16 and dtype is not f32):
        return e.Convert(e.Convert(x, f32), dtype)
    if not dtype.is_float or dtype.bits >= 32:
        return expr
    if source is not f32:
        exact = source.bits <= 16 or (source.is_integer and dtype is f16)  # f16 overflows before f32 rounds.
        return e.Convert(e.Convert(x, f32) if exact else _rounded_to_odd(x), dtype)
    return _from_f32(expr)


def _from_f32(expr: e.Convert) -> Expr:
    x, dtype = expr.operand, expr.dtype
    if dtype.bits <= 8:
        return minifloats.encoded(x, dtype)
    if _holds(dtype, x):
        return p.Narrow(x, dtype)
    decoding = as_decoding(x)
    if dtype is not bf16 or decoding is None or decoding.scale is None:
        return expr
    # Only a subnormal result needs rounding, and f32's own subnormals do that once they are lined up with it.
    shift = 2.0 ** (f32.mantissa_bits - bf16.mantissa_bits)
    lined_up = e.Convert(decoding.codes, f32) * times(e.Convert(decoding.scale, f32), 1 / shift)
    return p.Narrow(times(lined_up, shift), bf16)


def _rounded_to_odd(x: Expr) -> Expr:
    """The f32 whose last bit says whether any were dropped, so that rounding it again is rounding `x` once."""
    if x.dtype.is_integer and x.dtype.bits == 64:
        dropped = (1 << 11) - 1
        is_long = exceeds(bits_of(e.Absolute(x)), 1 << 53)
        x = where(is_long, (x | (x & dropped) + dropped) & ~dropped, x)
    x = converted(x, f64)
    nearest = e.Convert(x, f32)
    size, nearest_size, bits = e.Absolute(x), e.Absolute(e.Convert(nearest, f64)), bits_of(nearest)
    return e.Reinterpret(where(size < nearest_size, (bits - 1) | 1, where(nearest_size < size, bits | 1, bits)), f32)


@expand.register(p.Narrow, Target)
def narrowed(expr: p.Narrow, *_: object) -> Expr:
    if expr.dtype is f16:
        return e.Convert(e.Reinterpret(expr.operand, f32), f16)  # Hides the operand from `_holds`.
    return e.Reinterpret(e.Convert(bits_of(expr.operand) >> 16, u16), bf16)


@expand.register(e.SRConvert, Target)
def _stochastic(expr: e.SRConvert, *_: object) -> Expr:
    """In software on every target, since what the instructions do with subnormals is not documented."""
    return e.Convert(minifloats.rounded_at_random(expr.operand, expr.random, expr.dtype), expr.dtype)
