"""Floats of 8 bits and fewer, to and from f32 in plain arithmetic, with ml_dtypes' results."""

import math

from rrfunc.codegen.elements import primitives as p
from rrfunc.codegen.elements.primitives import at_least, at_most, bits_of, equals, exceeds, times, where
from rrfunc.ir import expressions as e
from rrfunc.ir.expressions import Expr, like
from rrfunc.numerics.dtypes import DataType, e8m0, f32, i32, u8, u32

_EXPONENT = 0x7F800000
_MAGNITUDE = 0x7FFFFFFF
_LEAST_SCALE = 0x00400000


def largest_code(dtype: DataType) -> int:
    """Of a finite value. The next code, if there is one, is what overflow gives."""
    reserved = {"ieee": 1 << dtype.mantissa_bits, "nan": 1, "fnuz": 0, "none": 0}[dtype.specials]
    return (1 << (dtype.bits - 1)) - 1 - reserved


def normal_bits(code: int, dtype: DataType) -> int:
    """The f32 of a normal code, were the format to go on for ever."""
    return (code << (23 - dtype.mantissa_bits)) + ((127 - dtype.bias) << 23)


def code_of(x: Expr) -> Expr:
    return e.Convert(e.Reinterpret(x, u8), u32)


def decoded(x: Expr) -> Expr:
    dtype, code = x.dtype, code_of(x)
    if dtype is e8m0:
        scale = e.Reinterpret(at_least(code << 23, _LEAST_SCALE), f32)
        return p.fma(scale, 0, scale)  # Turns infinity into NaN.
    gap = 8 - (dtype.bits - 1 - dtype.mantissa_bits)
    spread = (e.Reinterpret(code << 32 - dtype.bits, i32) >> gap) & (1 << 31 | _MAGNITUDE >> gap)
    value = times(e.Reinterpret(spread, f32), 2.0 ** (127 - dtype.bias))
    if dtype.specials == "none":
        return value
    if dtype.specials == "fnuz":
        return where(equals(code, 0x80), math.nan, value)
    special = e.Reinterpret(spread | (_EXPONENT if dtype.specials == "ieee" else _EXPONENT | 1 << 22), f32)
    return where(exceeds(code & 0x7F, largest_code(dtype)), special, value)


def encoded(x: Expr, dtype: DataType) -> Expr:
    return e.Reinterpret(e.Convert(_scale_code(x) if dtype is e8m0 else _code(x, dtype), u8), dtype)


def _scale_code(x: Expr) -> Expr:
    bits = bits_of(x)
    code = where(bits < _LEAST_SCALE * 3 // 2, 0, (bits + _LEAST_SCALE) >> 23)
    return where(bits - 1 < _EXPONENT, code, like(code, 0xFF))


def _code(x: Expr, dtype: DataType) -> Expr:
    dropped, sign_bit = 23 - dtype.mantissa_bits, 1 << (dtype.bits - 1)
    least_normal = normal_bits(1 << dtype.mantissa_bits, dtype)
    size = at_most(bits_of(x) & _MAGNITUDE, normal_bits(largest_code(dtype) + (dtype.specials != "none"), dtype))
    exponent = at_least(size & _EXPONENT, least_normal)
    # The sum's last bit is worth one step of the format, so the addition rounds as the format does.
    magic = exponent + (dropped << 23)
    steps = bits_of(e.Reinterpret(size, f32) + e.Reinterpret(magic, f32)) - magic
    code = steps + ((exponent - least_normal) >> dropped)
    sign, is_nan = (bits_of(x) >> 32 - dtype.bits) & sign_bit, e.NotEqual(x, x)
    if dtype.specials == "fnuz":
        return where(equals(code, 0), 0, code | sign)
    if dtype.specials == "none":
        return where(is_nan, sign ^ sign_bit, code | sign)
    return (where(is_nan, 0x7E, code) if dtype.specials == "ieee" else code) | sign


def rounded_at_random(x: Expr, random: Expr, dtype: DataType) -> Expr:
    """The f32 that is the neighbour of `x` in `dtype`: the outer one, if the fraction plus `random` carries."""
    least_normal, past_all = normal_bits(1 << dtype.mantissa_bits, dtype), normal_bits(0x80, dtype)
    step = at_most(at_least(bits_of(x) & _EXPONENT, least_normal), past_all) - (dtype.mantissa_bits << 23)
    steps = e.Absolute(x) * e.Reinterpret(like(step, 254 << 23) - step, f32)
    whole = p.Floor(steps)
    carries = exceeds(e.Convert(times(steps - whole, 2.0**32), u32), e.BitwiseNegate(random))
    return p.CopySign(where(carries, whole + 1, whole) * e.Reinterpret(step, f32), x)
