"""Vector arithmetic on integers and IEEE floats. Transcendentals are rounded from double precision."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rrfunc.emulator.bits import Array
from rrfunc.emulator.isa import floats, table
from rrfunc.emulator.isa.floats import fma
from rrfunc.emulator.isa.table import Table, shift_left, shift_right, wide

VECTOR = Table()
_INTEGERS = "i16 u16 i32 u32"
_FLOATS = "f16 f32 f64"


def _low24(value: Array) -> Array:
    return wide(value << 8 >> 8)


def _permute_bytes(high: Array, low: Array, selectors: Array) -> Any:
    joined = wide(high) << 32 | low
    result: Any = 0
    for shift in (0, 8, 16, 24):
        selector = selectors >> shift & 255
        byte = joined >> 8 * (selector & 7) & 255
        if selector.max() > 7:
            sign = (joined >> 16 * (selector & 3) + 15 & 1) * 255
            byte = np.where(selector < 8, byte, np.where(selector < 12, sign, wide(selector & 0) + 255))
            byte = np.where(selector == 12, 0, byte)
        result = result | byte << shift
    return result


def truth_table(entries: int, a: Array, b: Array, c: Array) -> Any:
    result = a & 0
    for row in range(8):
        if entries >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def _multiply_add_wide(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    product = wide(a) * b
    total = product + c
    # The second result is bit 64 of the exact sum.
    return total, total < c if c.dtype.kind == "u" else (product >> 1) + (c >> 1) + (product & c & 1) < 0


def _median(low: Callable[..., Any], high: Callable[..., Any], a: Array, b: Array, c: Array) -> Any:
    return high(low(a, b), low(high(a, b), c))


def _float_median(a: Array, b: Array, c: Array) -> Array:
    has_nan = np.isnan(a) | np.isnan(b) | np.isnan(c)
    return np.where(has_nan, _fmin(_fmin(a, b), c), _median(_fmin, _fmax, a, b, c))


def _chain(first: Callable[..., Any], second: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b, c: second(first(a, b), c)


def _in_double(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a: function(a.astype(np.float64)).astype(a.dtype)


def _without_denormals(function: Callable[..., Any]) -> Callable[..., Any]:
    """The f32 transcendental unit flushes denormals, in and out, whatever the mode."""

    def flush(values: Array) -> Array:
        return np.where(np.abs(values) < np.finfo(np.float32).smallest_normal, values * 0, values)

    return lambda a: flush(function(flush(a)))


def _turns(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a: function(2 * np.pi * np.fmod(a, 1))


def _fraction(a: Array) -> Any:
    return np.minimum(a - np.floor(a), np.nextafter(a.dtype.type(1), a.dtype.type(0)))


def _dot(dtype: type[np.generic], a: Array, b: Array, c: Array) -> Any:
    terms = [np.ascontiguousarray(x).view(dtype).reshape(*x.shape, -1).astype(wide(c).dtype) for x in (a, b)]
    return (terms[0] * terms[1]).sum(axis=-1) + c


_fmin, _fmax = partial(floats.minimum, choose=np.fmin), partial(floats.maximum, choose=np.fmax)

VECTOR.uniform("v_mov v_accvgpr_read v_accvgpr_write v_accvgpr_mov", "b16 b32 b64", 1, lambda a: a)
VECTOR.uniform("v_not", "b16 b32", 1, np.invert)
VECTOR.uniform("v_bfrev", "b32", 1, table.reverse_bits)
VECTOR.uniform("v_and", "b16 b32", 2, np.bitwise_and)
VECTOR.uniform("v_or", "b16 b32", 2, np.bitwise_or)
VECTOR.uniform("v_xor", "b16 b32", 2, np.bitwise_xor)
VECTOR.uniform("v_xnor", "b32", 2, lambda a, b: ~(a ^ b))
VECTOR.uniform("v_bfm", "b32", 2, table.bit_mask)
VECTOR.uniform("v_or3", "b32", 3, lambda a, b, c: a | b | c)
VECTOR.uniform("v_xor3", "b32", 3, lambda a, b, c: a ^ b ^ c)
VECTOR.uniform("v_and_or", "b32", 3, lambda a, b, c: a & b | c)
VECTOR.uniform("v_bfi", "b32", 3, lambda mask, a, b: mask & a | ~mask & b)
VECTOR.uniform("v_bitop3", "b16 b32", 3, truth_table)
VECTOR.uniform("v_perm", "b32", 3, _permute_bytes)
VECTOR.uniform("v_lshl_or", "b32", 3, lambda a, n, b: shift_left(a, n) | b)
VECTOR.uniform("v_alignbit", "b32", 3, lambda a, b, n: (wide(a) << 32 | b) >> (n & 31))
VECTOR.uniform("v_alignbyte", "b32", 3, lambda a, b, n: (wide(a) << 32 | b) >> 8 * (n & 3))
VECTOR.uniform("v_bfe", "i32 u32", 3, lambda a, offset, width: table.bit_field(a, offset, width & 31))
VECTOR.uniform("v_ffbh", "i32 u32", 1, table.leading_zeros)
VECTOR.define("v_clz_i32_u32", "i32 = u32", table.leading_zeros)
VECTOR.define("v_cls_i32", "i32 = i32", table.leading_zeros)
VECTOR.define("v_ffbl_b32 v_ctz_i32_b32", "i32 = u32", table.trailing_zeros)
VECTOR.define("v_bcnt_u32_b32", "u32 = u32 u32", lambda a, b: np.bitwise_count(a) + b)
VECTOR.define("v_prng_b32", "u32 = u32", lambda a: a << 1 ^ (a >> 31) * 197)
VECTOR.define("v_pack_b32_f16", "u32 = f16 f16", table.join_halves)
VECTOR.define("v_swap_b32", "u32 u32 = u32@0 u32@1", lambda a, b: (b.copy(), a.copy()))
VECTOR.define("v_swap_b16", "u16 u16 = u16@0 u16@1", lambda a, b: (b, a))
for _bits in (16, 32, 64):
    _u, _i, _count = f"u{_bits}", f"i{_bits}", f"u{min(_bits, 32)}"
    VECTOR.define(f"v_lshlrev_b{_bits}", f"{_u} = {_count} {_u}", lambda n, a: shift_left(a, n))
    VECTOR.define(f"v_lshrrev_b{_bits}", f"{_u} = {_count} {_u}", lambda n, a: shift_right(a, n))
    VECTOR.define(f"v_ashrrev_{_i}", f"{_i} = {_count} {_i}", lambda n, a: shift_right(a, n))
    VECTOR.define(f"v_lshl_add_{_u}", f"{_u} = {_u} {_count} {_u}", lambda a, n, b: shift_left(a, n) + b)
    VECTOR.define(f"v_cndmask_b{_bits}", f"{_u} = {_u} {_u} mask", lambda a, b, mask: np.where(mask, b, a))

VECTOR.uniform("v_add", f"{_INTEGERS} {_FLOATS}", 2, np.add)
VECTOR.uniform("v_sub", f"{_INTEGERS} {_FLOATS}", 2, np.subtract)
VECTOR.uniform("v_subrev", f"{_INTEGERS} {_FLOATS}", 2, lambda a, b: b - a)
VECTOR.uniform("v_mul_lo", "u16 u32", 2, np.multiply)
VECTOR.uniform("v_mul_hi", "i32 u32", 2, table.multiply_high)
VECTOR.uniform("v_mad v_mad_legacy", "i16 u16", 3, lambda a, b, c: a * b + c)
VECTOR.uniform("v_add3", "u32", 3, lambda a, b, c: a + b + c)
VECTOR.uniform("v_xad", "u32", 3, lambda a, b, c: (a ^ b) + c)
VECTOR.uniform("v_sad", "u32", 3, lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c)
VECTOR.uniform("v_add_lshl", "u32", 3, lambda a, b, n: shift_left(a + b, n))
VECTOR.uniform("v_med3", _INTEGERS, 3, partial(_median, np.minimum, np.maximum))
for _sign in "iu":
    _k = f"{_sign}32"
    VECTOR.define(f"v_mul_{_k}_{_sign}24", f"{_k} = {_k} {_k}", lambda a, b: _low24(a) * _low24(b))
    VECTOR.define(f"v_mul_hi_{_k}_{_sign}24", f"{_k} = {_k} {_k}", lambda a, b: _low24(a) * _low24(b) >> 32)
    VECTOR.define(f"v_mad_{_k}_{_sign}24", f"{_k} = {_k} {_k} {_k}", lambda a, b, c: _low24(a) * _low24(b) + c)
    VECTOR.define(f"v_mad_{_k}_{_sign}16", f"{_k} = {_sign}16 {_sign}16 {_k}", lambda a, b, c: wide(a) * b + c)
    _names = f"v_mad_{_sign}64_{_k} v_mad_co_{_sign}64_{_k}"
    VECTOR.define(_names, f"{_sign}64 mask = {_k} {_k} {_sign}64", _multiply_add_wide)
    VECTOR.define(f"v_dot4_{_k}_{_sign}8", f"{_k} = u32 u32 {_k}", partial(_dot, np.dtype(f"{_sign}1").type))
    VECTOR.define(f"v_dot2_{_k}_{_sign}16", f"{_k} = u32 u32 {_k}", partial(_dot, np.dtype(f"{_sign}2").type))
VECTOR.define("v_dot4c_i32_i8", "i32 = u32 u32 i32@0", partial(_dot, np.int8))
VECTOR.define("v_dot2c_i32_i16", "i32 = u32 u32 i32@0", partial(_dot, np.int16))
_CARRYING: dict[tuple[str, str], Callable[..., Any]] = {
    ("add", "addc"): table.add_with_carry,
    ("sub", "subb"): table.subtract_with_borrow,
    ("subrev", "subbrev"): lambda a, b, *borrow: table.subtract_with_borrow(b, a, *borrow),
}
for (_name, _chained), _function in _CARRYING.items():
    VECTOR.define(f"v_{_name}_co_u32", "u32 mask = u32 u32", _function)
    VECTOR.define(f"v_{_chained}_co_u32 v_{_name}_co_ci_u32", "u32 mask = u32 u32 mask", _function)

_EXTREMES: list[tuple[str, str, str, Callable[..., Any], Callable[..., Any]]] = [
    ("min", "max", _INTEGERS, np.minimum, np.maximum),
    ("min", "max", _FLOATS, _fmin, _fmax),
    ("minimum", "maximum", _FLOATS, floats.minimum, floats.maximum),
]
for _low, _high, _kinds, _lower, _higher in _EXTREMES:
    for _name, _other, _first, _second in ((_low, _high, _lower, _higher), (_high, _low, _higher, _lower)):
        VECTOR.uniform(f"v_{_name}", _kinds, 2, _first)
        VECTOR.uniform(f"v_{_name}3", _kinds, 3, _chain(_first, _first))
        VECTOR.uniform(f"v_{_name}{_other}", _kinds, 3, _chain(_first, _second))

VECTOR.uniform("v_med3", "f16 f32", 3, _float_median)
VECTOR.uniform("v_mul", _FLOATS, 2, np.multiply)
VECTOR.uniform("v_fma v_fma_legacy v_fmamk v_fmaak", _FLOATS, 3, fma)
VECTOR.uniform("v_mad v_mad_legacy v_madmk v_madak", "f16 f32", 3, lambda a, b, c: a * b + c)
VECTOR.uniform("v_div_fixup v_div_fixup_legacy", _FLOATS, 3, floats.fix_quotient)
VECTOR.uniform("v_div_fmas", "f32 f64", 3, fma)
VECTOR.uniform("v_floor", _FLOATS, 1, np.floor)
VECTOR.uniform("v_ceil", _FLOATS, 1, np.ceil)
VECTOR.uniform("v_trunc", _FLOATS, 1, np.trunc)
VECTOR.uniform("v_rndne", _FLOATS, 1, np.rint)
VECTOR.uniform("v_fract", _FLOATS, 1, _fraction)
VECTOR.uniform("v_frexp_mant", _FLOATS, 1, lambda a: np.frexp(a)[0])
VECTOR.uniform("v_sin", "f16 f32", 1, _in_double(_turns(np.sin)))
VECTOR.uniform("v_cos", "f16 f32", 1, _in_double(_turns(np.cos)))
_TRANSCENDENTAL: dict[str, Callable[..., Any]] = {
    "v_rcp v_rcp_iflag": np.reciprocal,
    "v_sqrt": np.sqrt,
    "v_rsq": lambda a: 1 / np.sqrt(a),
    "v_exp": np.exp2,
    "v_log": np.log2,
}
for _names, _function in _TRANSCENDENTAL.items():
    VECTOR.uniform(_names, "f16 f64", 1, _in_double(_function))
    VECTOR.uniform(_names, "f32", 1, _without_denormals(_in_double(_function)))
for _k in _FLOATS.split():
    _i = "i16" if _k == "f16" else "i32"
    VECTOR.define(f"v_fmac_{_k}", f"{_k} = {_k} {_k} {_k}@0", fma)
    VECTOR.define(f"v_mac_{_k}", f"{_k} = {_k} {_k} {_k}@0", lambda a, b, c: a * b + c)
    VECTOR.define(f"v_ldexp_{_k}", f"{_k} = {_k} {_i}", np.ldexp)
    VECTOR.define(f"v_frexp_exp_{_i}_{_k}", f"{_i} = {_k}", lambda a: np.frexp(a)[1] * np.isfinite(a))
    VECTOR.define(f"v_div_scale_{_k}", f"{_k} mask = {_k} {_k} {_k}", lambda a, b, c: (a, np.zeros(1, bool)))

_COMPARISONS: list[tuple[str, dict[str, Any]]] = [
    (f"{_INTEGERS} i64 u64", table.INTEGER_TESTS),
    (_FLOATS, table.FLOAT_TESTS | {"class": floats.is_in_class}),
]
for _kinds, _tests in _COMPARISONS:
    for _k in _kinds.split():
        for _name, _function in _tests.items():
            _sources = f"{_k} {'u16' if _name == 'class' else _k}"
            VECTOR.define(f"v_cmp_{_name}_{_k}", f"mask = {_sources}", _function)
            VECTOR.define(f"v_cmpx_{_name}_{_k}", f"mask@exec_lo = {_sources}", _function)
