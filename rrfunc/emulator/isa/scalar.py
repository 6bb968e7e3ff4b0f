"""Scalar arithmetic. Scalar floats, which only gfx12 has, borrow the vector operation of the same name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rrfunc.emulator.bits import Array
from rrfunc.emulator.isa import table
from rrfunc.emulator.isa.table import Table, shift_left, shift_right, wide

SCALAR = Table()
_SCC = "u32@scc"
_LOGIC: dict[str, Callable[..., Any]] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "andn1": lambda a, b: ~a & b,
    "orn1": lambda a, b: ~a | b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}


def _define_tested(name: str, signature: str, function: Callable[..., Any]) -> None:
    """An operation that sets SCC if its result is not zero."""

    def run(*sources: Array) -> tuple[Array, Array]:
        result = function(*sources)
        return result, result != 0

    SCALAR.define(name, signature.replace("=", f"{_SCC} ="), run)


def _with_overflow(exact: Array) -> tuple[Array, Array]:
    return exact, exact != exact.astype(np.int32)


def _save_exec(function: Callable[..., Any], source: Array, old: Array) -> tuple[Array, Array, Array]:
    new = function(source, old)
    return old.copy(), new, new != 0


def _shift_and_add(count: int, a: Array, b: Array) -> tuple[Array, Array]:
    return table.add_with_carry(wide(a) << count, b)


def _extract(value: Array, field: Array) -> Array:
    return table.bit_field(value, field, field >> 16 & 127)


def _bit(value: Array, index: Array) -> Any:
    return shift_left(np.ones((1, 1), value.dtype), index)


for _bits, _exec in ((32, "exec_lo"), (64, "exec")):
    _u, _i, _b = f"u{_bits}", f"i{_bits}", f"b{_bits}"
    for _name, _function in _LOGIC.items():
        _define_tested(f"s_{_name}_{_b}", f"{_u} = {_u} {_u}", _function)
        _signature = f"{_u} {_u}@{_exec} {_SCC} = {_u} {_u}@{_exec}"
        SCALAR.define(f"s_{_name}_saveexec_{_b}", _signature, partial(_save_exec, _function))
    _define_tested(f"s_not_{_b}", f"{_u} = {_u}", np.invert)
    _define_tested(f"s_lshl_{_b}", f"{_u} = {_u} u32", shift_left)
    _define_tested(f"s_lshr_{_b}", f"{_u} = {_u} u32", shift_right)
    _define_tested(f"s_ashr_{_i}", f"{_i} = {_i} u32", shift_right)
    _define_tested(f"s_bfe_{_u}", f"{_u} = {_u} u32", _extract)
    _define_tested(f"s_bfe_{_i}", f"{_i} = {_i} u32", _extract)
    _define_tested(f"s_bcnt1_i32_{_b}", f"u32 = {_u}", np.bitwise_count)
    _define_tested(f"s_bcnt0_i32_{_b}", f"u32 = {_u}", lambda a: np.bitwise_count(~a))
    SCALAR.define(f"s_bfm_{_b}", f"{_u} = u32 u32", partial(table.bit_mask, dtype=np.dtype(f"uint{_bits}").type))
    SCALAR.define(f"s_cselect_{_b}", f"{_u} = {_u} {_u} {_SCC}", lambda a, b, scc: np.where(scc, a, b))
    SCALAR.define(f"s_cmov_{_b}", f"{_u} = {_u} {_u}@0 {_SCC}", lambda a, b, scc: np.where(scc, a, b))
    SCALAR.define(f"s_flbit_i32_{_b} s_clz_i32_{_u}", f"i32 = {_u}", table.leading_zeros)
    SCALAR.define(f"s_ff1_i32_{_b} s_ctz_i32_{_b}", f"i32 = {_u}", table.trailing_zeros)
    SCALAR.define(f"s_bitset0_{_b}", f"{_u} = u32 {_u}@0", lambda index, old: old & ~_bit(old, index))
    SCALAR.define(f"s_bitset1_{_b}", f"{_u} = u32 {_u}@0", lambda index, old: old | _bit(old, index))
    SCALAR.define(f"s_bitcmp0_{_b}", f"{_SCC} = {_u} u32", lambda a, index: a & _bit(a, index) == 0)
    SCALAR.define(f"s_bitcmp1_{_b}", f"{_SCC} = {_u} u32", lambda a, index: a & _bit(a, index) != 0)

for _name, _function in table.INTEGER_TESTS.items():
    for _kind in ("i32", "u32", "u64"):
        SCALAR.define(f"s_cmp_{_name}_{_kind}", f"{_SCC} = {_kind} {_kind}", _function)
    SCALAR.define(f"s_cmpk_{_name}_i32", f"{_SCC} = i32 i16", _function)
    SCALAR.define(f"s_cmpk_{_name}_u32", f"{_SCC} = u32 u16", _function)
for _name, _function in table.FLOAT_TESTS.items():
    for _kind in ("f16", "f32"):
        SCALAR.define(f"s_cmp_{_name}_{_kind}", f"{_SCC} = {_kind} {_kind}", _function)
for _kind in ("i32", "u32"):
    _signature = f"{_kind} {_SCC} = {_kind} {_kind}"
    SCALAR.define(f"s_min_{_kind}", _signature, lambda a, b: (np.minimum(a, b), a < b))
    SCALAR.define(f"s_max_{_kind}", _signature, lambda a, b: (np.maximum(a, b), a > b))
for _count in (1, 2, 3, 4):
    SCALAR.define(f"s_lshl{_count}_add_u32", f"u32 {_SCC} = u32 u32", partial(_shift_and_add, _count))

SCALAR.uniform("s_mov", "b32 b64", 1, lambda a: a)
SCALAR.uniform("s_brev", "b32 b64", 1, table.reverse_bits)
SCALAR.uniform("s_mul", "i32 u64", 2, np.multiply)
SCALAR.uniform("s_mul_hi", "i32 u32", 2, table.multiply_high)
SCALAR.uniform("s_add", "u64", 2, np.add)
SCALAR.uniform("s_sub", "u64", 2, np.subtract)
SCALAR.define("s_movk_i32 s_sext_i32_i16", "i32 = i16", lambda a: a)
SCALAR.define("s_sext_i32_i8", "i32 = i8", lambda a: a)
SCALAR.define("s_cmovk_i32", f"i32 = i16 i32@0 {_SCC}", lambda a, b, scc: np.where(scc, a, b))
SCALAR.define("s_mulk_i32", "i32 = i16 i32@0", np.multiply)
SCALAR.define("s_addk_i32 s_addk_co_i32", f"i32 {_SCC} = i16 i32@0", lambda a, b: _with_overflow(wide(a) + b))
SCALAR.define("s_add_i32 s_add_co_i32", f"i32 {_SCC} = i32 i32", lambda a, b: _with_overflow(wide(a) + b))
SCALAR.define("s_sub_i32 s_sub_co_i32", f"i32 {_SCC} = i32 i32", lambda a, b: _with_overflow(wide(a) - b))
SCALAR.define("s_add_u32 s_add_co_u32", f"u32 {_SCC} = u32 u32", table.add_with_carry)
SCALAR.define("s_sub_u32 s_sub_co_u32", f"u32 {_SCC} = u32 u32", table.subtract_with_borrow)
SCALAR.define("s_addc_u32 s_add_co_ci_u32", f"u32 {_SCC} = u32 u32 {_SCC}", table.add_with_carry)
SCALAR.define("s_subb_u32 s_sub_co_ci_u32", f"u32 {_SCC} = u32 u32 {_SCC}", table.subtract_with_borrow)
SCALAR.define("s_flbit_i32 s_cls_i32", "i32 = i32", table.leading_zeros)
SCALAR.define("s_flbit_i32_i64 s_cls_i32_i64", "i32 = i64", table.leading_zeros)
SCALAR.define("s_pack_ll_b32_b16", "u32 = u32 u32", table.join_halves)
SCALAR.define("s_pack_lh_b32_b16", "u32 = u32 u32", lambda a, b: table.join_halves(a, b >> 16))
SCALAR.define("s_pack_hl_b32_b16", "u32 = u32 u32", lambda a, b: table.join_halves(a >> 16, b))
SCALAR.define("s_pack_hh_b32_b16", "u32 = u32 u32", lambda a, b: table.join_halves(a >> 16, b >> 16))
SCALAR.define("s_cvt_hi_f32_f16", "f32 = u32", lambda a: (a >> 16).astype(np.uint16).view(np.float16))
# The listing's reader has made everything that is added to the program counter absolute.
SCALAR.define("s_getpc_b64", "u64 =", lambda: np.zeros((1, 1), np.uint64))
_define_tested("s_abs_i32", "i32 = i32", np.abs)
_define_tested("s_absdiff_i32", "i32 = i32 i32", lambda a, b: np.abs(a - b))
