"""Conversions between number formats. Which small floats "fp8" and "bf8" mean depends on the target."""

from functools import cache, partial
from typing import Any

import numpy as np

from rrfunc.emulator.bits import Array, lane_bytes, lane_words, pack, unpack, unsigned
from rrfunc.emulator.hardware import Gpu
from rrfunc.emulator.isa.floats import encode, to_integer, values_of, without_overflow
from rrfunc.emulator.isa.operands import KINDS
from rrfunc.emulator.isa.table import Table, join_halves
from rrfunc.emulator.isa.vector import VECTOR
from rrfunc.numerics.dtypes import DataType, bf6, bf16, e8m0, f16, f32, fp4, fp6

_WIDE = {"f32": f32, "f16": f16, "bf16": bf16}


@cache
def conversions(gpu: Gpu, saturates: bool) -> Table:
    found = Table()
    _define_ieee(found, saturates)
    if gpu.fp8 and gpu.bf8:
        eight_bit = {"fp8": gpu.fp8, "bf8": gpu.bf8}
        for name, dtype in eight_bit.items():
            _define_eight_bit(found, name, dtype, saturates)
        if gpu.name == "gfx950":
            for name, dtype in (eight_bit | {"fp4": fp4}).items():
                _define_scaled(found, name, dtype, saturates)
            for dtype in (fp6, bf6):
                _define_scaled_six_bit(found, dtype)
    return found


def _define_ieee(table: Table, saturates: bool) -> None:
    for real, integers in (("f16", "i16 u16"), ("f32", "i32 u32"), ("f64", "i32 u32")):
        for integer in integers.split():
            table.define(f"v_cvt_{real}_{integer}", f"{real} = {integer}", lambda a: a)
            table.define(
                f"v_cvt_{integer}_{real}", f"{integer} = {real}", partial(to_integer, dtype=KINDS[integer].type)
            )
    for result, source in (
        ("f16", "f32"),
        ("f32", "f16"),
        ("f32", "f64"),
        ("f64", "f32"),
        ("i32", "i16"),
        ("u32", "u16"),
    ):
        table.define(f"v_cvt_{result}_{source}", f"{result} = {source}", lambda a: a)
    for byte in range(4):
        table.define(f"v_cvt_f32_ubyte{byte}", "f32 = u32", partial(lambda shift, a: a >> shift & 255, 8 * byte))
    for sign in "iu":
        saturate = partial(_saturated_pair, KINDS[f"{sign}16"].type)
        table.define(f"v_cvt_pk_{sign}16_{sign}32", f"u32 = {sign}32 {sign}32", saturate)
        table.define(f"v_cvt_pk_{sign}16_f32", "u32 = f32 f32", saturate)
    table.define("v_cvt_flr_i32_f32 v_cvt_floor_i32_f32", "i32 = f32", lambda a: to_integer(np.floor(a), np.int32))
    table.define("v_cvt_f32_bf16", "u32 = u16", lambda a: a.astype(np.uint32) << 16)
    half = (lambda a: without_overflow(a.astype(np.float16), a)) if saturates else (lambda a: a.astype(np.float16))
    table.define("v_cvt_pk_f16_f32", "u32 = f32 f32", lambda a, b: join_halves(half(a), half(b)))
    table.define("v_cvt_pk_bf16_f32", "u32 = f32 f32", partial(_encode_pair, bf16, False))
    table.define("v_cvt_pkrtz_f16_f32 v_cvt_pk_rtz_f16_f32", "u32 = f32 f32", _truncated_pair)
    for dtype in (f16, bf16):
        table.define(f"v_cvt_sr_{dtype.name}_f32", "u16+ = f32 u32", partial(_encode_stochastically, dtype, False))


def _define_eight_bit(table: Table, name: str, dtype: DataType, saturates: bool) -> None:
    table.define(f"v_cvt_f32_{name}", "f32 = u8", values_of(dtype).take)
    table.define(f"v_cvt_pk_f32_{name}", "words = u16", partial(_widen_pair, dtype, f32))
    table.define(f"v_cvt_pk_{name}_f32", "u16+ = f32 f32", partial(_encode_pair, dtype, saturates))
    table.define(f"v_cvt_sr_{name}_f32", "u8+ = f32 u32", partial(_encode_stochastically, dtype, saturates))


def _define_scaled(table: Table, name: str, dtype: DataType, saturates: bool) -> None:
    pair = f"u{2 * dtype.bits}"

    def narrow_pair(a: Array, b: Array, scale: Array) -> Any:
        return _encode_pair(dtype, saturates, a / _factor(scale), b / _factor(scale))

    def narrow_packed(wide: DataType, source: Array, *random_and_scale: Array) -> Any:
        values = _elements(source, wide) / _factor(random_and_scale[-1])[..., None]
        codes = encode(values, dtype, _random_words(random_and_scale[:-1], 2), saturates)
        return codes[..., 0] | codes[..., 1] << dtype.bits

    def narrow_stochastically(wide: DataType, source: Array, random: Array, scale: Array) -> Array:
        values = source.view(np.float32) if wide is f32 else values_of(wide)[source]
        return encode(values / _factor(scale), dtype, random, saturates)

    table.define(f"v_cvt_scalef32_pk_{name}_f32", f"{pair}+ = f32 f32 f32", narrow_pair)
    for kind, wide in _WIDE.items():
        table.define(f"v_cvt_scalef32_pk_{kind}_{name}", f"words = {pair} f32", partial(_widen_pair, dtype, wide))
        if wide is not f32:
            table.define(f"v_cvt_scalef32_pk_{name}_{kind}", f"{pair}+ = words f32", partial(narrow_packed, wide))
        if dtype is fp4:
            table.define(f"v_cvt_scalef32_sr_pk_fp4_{kind}", "u8+ = words u32 f32", partial(narrow_packed, wide))
        else:
            signature = f"u8+ = u{wide.bits} u32 f32"
            table.define(f"v_cvt_scalef32_sr_{name}_{kind}", signature, partial(narrow_stochastically, wide))
    for kind, result in (("f32", "f32"), ("f16", "f16+")) if dtype is not fp4 else ():
        table.define(
            f"v_cvt_scalef32_{kind}_{name}", f"{result} = u8 f32", lambda a, scale: values_of(dtype)[a] * _factor(scale)
        )


def _define_scaled_six_bit(table: Table, dtype: DataType) -> None:
    def widen(wide: DataType, source: Array, scale: Array) -> Array:
        return _words(_elements(source, dtype) * _factor(scale)[..., None], wide)

    def narrow(wide: DataType, source: Array, *random_and_scale: Array) -> Array:
        values = _elements(source, wide) / _factor(random_and_scale[-1])[..., None]
        return lane_words(pack(encode(values, dtype, _random_words(random_and_scale[:-1], 32)), 6))

    def interleave(first: Array, second: Array, scale: Array) -> Array:
        return narrow(f32, np.stack([first, second], axis=1).reshape(32, *first.shape[1:]), scale)

    table.define(f"v_cvt_scalef32_2xpk16_{dtype.name}_f32", "words = words words f32", interleave)
    for kind, wide in _WIDE.items():
        table.define(f"v_cvt_scalef32_pk32_{kind}_{dtype.name}", "words = words f32", partial(widen, wide))
        table.define(f"v_cvt_scalef32_pk32_{dtype.name}_{kind}", "words = words f32", partial(narrow, wide))
        table.define(f"v_cvt_scalef32_sr_pk32_{dtype.name}_{kind}", "words = words u32 f32", partial(narrow, wide))


def _factor(scale: Array) -> Array:
    """Only the exponent field of a scale counts."""
    return np.asarray(values_of(e8m0)[unsigned(scale) >> 23 & 255])


def _random_words(seeds: tuple[Array, ...], count: int) -> Array | None:
    if not seeds:
        return None
    words = list(seeds)
    while len(words) < count:
        words.append(VECTOR["v_prng_b32"].function(words[-1]))
    return np.stack(words, axis=-1)


def _elements(words: Array, dtype: DataType) -> Array:
    data = lane_bytes(words)
    return data.view(np.float32) if dtype is f32 else values_of(dtype)[unpack(data, dtype.bits)]


def _words(values: Array, dtype: DataType) -> Array:
    codes = unsigned(values.astype(np.float32)) if dtype is f32 else encode(values, dtype)
    return lane_words(pack(codes, dtype.bits))


def _widen_pair(dtype: DataType, wide: DataType, codes: Array, scale: Array | None = None) -> Array:
    values = values_of(dtype)[np.stack([codes & (1 << dtype.bits) - 1, codes >> dtype.bits], axis=-1)]
    return _words(values if scale is None else values * _factor(scale)[..., None], wide)


def _encode_pair(dtype: DataType, saturates: bool, a: Array, b: Array) -> Any:
    return encode(a, dtype, None, saturates) | encode(b, dtype, None, saturates) << dtype.bits


def _encode_stochastically(dtype: DataType, saturates: bool, values: Array, random: Array) -> Array:
    return encode(values, dtype, random, saturates)


def _saturated_pair(dtype: type[np.integer], a: Array, b: Array) -> Any:
    return join_halves(to_integer(a, dtype), to_integer(b, dtype))


def _truncated_pair(*pair: Array) -> Any:
    nearest = [values.astype(np.float16) for values in pair]
    return join_halves(*(unsigned(n) - (np.abs(n) > np.abs(v)) for n, v in zip(nearest, pair, strict=True)))
