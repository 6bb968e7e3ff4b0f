"""Applies an operation of the tables to operands, in each encoding: plain, SDWA, packed and mixed."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rrfunc.emulator.bits import Array, unsigned
from rrfunc.emulator.hardware import Gpu
from rrfunc.emulator.isa.conversions import conversions
from rrfunc.emulator.isa.floats import fma, without_overflow
from rrfunc.emulator.isa.lanes import move_by_dpp
from rrfunc.emulator.isa.operands import KINDS, Action, Operands, Reader, Unknown, Writer
from rrfunc.emulator.isa.scalar import SCALAR
from rrfunc.emulator.isa.table import Operation, join_halves
from rrfunc.emulator.isa.vector import VECTOR
from rrfunc.emulator.waves import Waves

_GFX12_SPELLINGS = {"_nc_": "_", "_num_": "_", "_not1_": "n2_", "_not0_": "n1_", "v_dual_": "v_", "v_s_": "v_"}
_SDWA_PARTS = {f"BYTE_{n}": (8, n) for n in range(4)} | {"WORD_0": (16, 0), "WORD_1": (16, 1)}


def _find(opcode: str, gpu: Gpu, saturates: bool) -> Operation | None:
    if gpu.is_rdna:
        for spelling, meaning in _GFX12_SPELLINGS.items():
            opcode = opcode.replace(spelling, meaning)
        if opcode not in SCALAR and re.fullmatch(r"s_\w+_f(16|32)|s_cvt_f\w+", opcode):
            opcode = "v" + opcode[1:]
    return SCALAR.get(opcode) or VECTOR.get(opcode) or conversions(gpu, saturates).get(opcode)


def decode_arithmetic(operands: Operands) -> Action | None:
    opcode = operands.opcode
    if opcode in ("v_fma_mix_f32", "v_fma_mixlo_f16", "v_fma_mixhi_f16"):
        return _mixed(operands)
    if opcode == "v_pk_mov_b32":
        return _packed_move(operands)
    if opcode == "v_dot4_i32_iu8":
        signs = operands.switches("neg_lo")[:2]
        opcode = "v_dot4_i32_i8" if signs == [1, 1] else "v_dot4_u32_u8" if signs == [0, 0] else opcode
    if opcode == "v_dual_cndmask_b32":
        operands.items.append("vcc_lo")
    operation = _find(opcode.replace("v_pk_", "v_"), operands.gpu, operands.saturates)
    if operation is None:
        return None
    return (_packed if opcode.startswith("v_pk_") else _plain)(operands, operation)


def _bind(operands: Operands, operation: Operation) -> list[tuple[str, str]]:
    """The text and the kind of each result and source."""
    kinds = [kind.partition("@") for kind in (*operation.results, *operation.sources)]
    operands.expect(sum(not implicit for _, _, implicit in kinds))
    explicit = iter(operands.items)
    return [
        (operands.items[int(implicit)] if implicit.isdigit() else implicit or next(explicit), kind)
        for kind, _, implicit in kinds
    ]


def _plain(operands: Operands, operation: Operation) -> Action:
    bound = _bind(operands, operation)
    results, sources = bound[: len(operation.results)], bound[len(operation.results) :]
    function = _with_output_modifiers(operands, operation)
    if "src0_sel" in operands.modifiers:
        readers = [_sdwa_source(operands, index, *source) for index, source in enumerate(sources)]
        writers = [_sdwa_destination(operands, *results[0])]
    else:
        source_parts, result_part = _selected_parts(operands, operation)
        readers = [operands.source(*source, part) for source, part in zip(sources, source_parts, strict=False)]
        text, kind = results[0]
        keeps_rest = kind.endswith("+") or _keeps_high_half(operands, operation)
        writers = [operands.destination(text, kind.rstrip("+"), result_part, keeps_rest)]
    writers += [operands.destination(*result) for result in results[1:]]
    if readers:
        readers[0], writers[0] = move_by_dpp(operands, readers[0], writers[0])
    if "_cmp" in operands.opcode:
        operands.compared = tuple(readers)
    return _apply(function, readers, writers)


def _apply(function: Callable[..., Any], readers: list[Reader], writers: list[Writer]) -> Action:
    def run_for_several(waves: Waves) -> None:
        for write, value in zip(writers, function(*[read(waves) for read in readers]), strict=True):
            write(waves, value)

    if len(writers) > 1:
        return run_for_several
    (write,) = writers
    return lambda waves: write(waves, function(*[read(waves) for read in readers]))


def _selected_parts(operands: Operands, operation: Operation) -> tuple[list[int], int]:
    """Which half or byte op_sel picks in each source, and in the result."""
    selected, byte = operands.switches("op_sel"), operands.number("byte_sel")
    parts = [bit * (kind[1:] == "16") for bit, kind in zip(selected, operation.sources, strict=False)]
    if operation.sources[:1] == ("u8",):
        parts[0] = byte or selected[0] + 2 * selected[1]
    if operation.results[0] == "u8+":
        return parts, byte or selected[2] + 2 * selected[3]
    return parts, selected[min(len(operands.items) - 1, 3)] if operands.items else 0


def _keeps_high_half(operands: Operands, operation: Operation) -> bool:
    """On CDNA only the newer 16-bit instructions leave the other half of their destination alone."""
    if operands.gpu.is_rdna:
        return not operands.opcode.startswith(("s_", "v_s_"))
    is_older = re.search("legacy|mac|m[ak]_|ak_", operands.opcode)
    return (len(operation.sources) == 3 and not is_older) or operands.opcode in ("v_add_i16", "v_sub_i16")


def _saturating(function: Callable[..., Any], *sources: Array) -> Array:
    return without_overflow(function(*sources).astype(np.float16), *sources)


def _with_output_modifiers(operands: Operands, operation: Operation) -> Callable[..., Any]:
    function = operation.function
    if operands.opcode.startswith("v_bitop3"):
        function = partial(function, operands.number("bitop3"))
    if operands.saturates and operation.results[0] == "f16":
        function = partial(_saturating, function)
    factor, clamps = operands.number("mul", 1) / operands.number("div", 1), operands.flag("clamp")
    if factor == 1 and not clamps:
        return function
    dtype = KINDS.get(operation.results[0])
    if dtype is None or (dtype.kind != "f" and (factor != 1 or dtype.itemsize == 8)):
        raise Unknown("its result takes no output modifier")

    def modify_float(*sources: Array) -> Any:
        value = function(*sources).astype(dtype) * factor
        return np.where(value > 0, np.minimum(value, 1), 0) if clamps else value

    def saturate(*sources: Array) -> Any:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if len(operation.results) > 1:
            value, carry = function(*sources)
            return value.astype(np.int64).clip(low, high), carry
        exact = function(*(s if "24" in operands.opcode else s.astype(np.int64) for s in sources))
        return exact.clip(low, high)

    return modify_float if dtype.kind == "f" else saturate


def _sdwa_part(operands: Operands, modifier: str) -> tuple[int, int]:
    name = operands.modifiers.pop(modifier, "DWORD")
    if name != "DWORD" and name not in _SDWA_PARTS:
        raise Unknown(f"unknown modifier {modifier}:{name}")
    return _SDWA_PARTS.get(name, (32, 0))


def _sdwa_source(operands: Operands, index: int, text: str, kind: str) -> Reader:
    width, part = _sdwa_part(operands, f"src{index}_sel")
    if kind not in KINDS or width == 32:
        return operands.source(text, kind)
    dtype = KINDS[kind]
    if width == 8 * dtype.itemsize:
        return operands.source(text, kind, part)
    name = re.sub(r"^-(?=[|a-z])|[|()]|sext|abs|neg", "", text)
    read = operands.source(name, f"{'i' if 'sext' in text else 'u'}{width}", part)
    sign = 1 << 8 * dtype.itemsize - 1
    keep = sign - 1 if "|" in text else 2 * sign - 1
    flip = sign if re.match(r"-[|a-z]|neg", text) else 0
    return lambda waves: (read(waves).astype(f"u{dtype.itemsize}") & keep ^ flip).view(dtype)


def _sdwa_destination(operands: Operands, text: str, kind: str) -> Writer:
    width, part = _sdwa_part(operands, "dst_sel")
    unused = operands.modifiers.pop("dst_unused", "UNUSED_PAD")
    if unused not in ("UNUSED_PAD", "UNUSED_PRESERVE"):
        raise Unknown(f"unknown modifier dst_unused:{unused}")
    if width == 32:
        return operands.destination(text, kind)
    write = operands.destination(text, f"u{width}", part, keeps_rest=unused == "UNUSED_PRESERVE")
    return lambda waves, value: write(waves, unsigned(value.astype(KINDS[kind])))


def _write_pair(operands: Operands, kind: str) -> Callable[[Waves, Array, Array], None]:
    dtype = KINDS[kind]
    if dtype.itemsize == 2:
        write = operands.destination(operands.items[0], "u32")
        return lambda waves, low, high: write(waves, join_halves(low.astype(dtype), high.astype(dtype)))
    write = operands.words_destination(operands.items[0], 2)
    return lambda waves, low, high: write(waves, unsigned(np.stack(np.broadcast_arrays(low, high), dtype=dtype)))


def _packed(operands: Operands, operation: Operation) -> Action:
    (_, result), *sources = _bind(operands, operation)
    function, write = _with_output_modifiers(operands, operation), _write_pair(operands, result)

    def readers(parts: list[int], negated: list[int]) -> list[Reader]:
        return [
            operands.source(_packed_constant(text, kind), kind, part, bool(negate))
            for (text, kind), part, negate in zip(sources, parts, negated, strict=False)
        ]

    low = readers(operands.switches("op_sel"), operands.switches("neg_lo"))
    high = readers(operands.switches("op_sel_hi", 1), operands.switches("neg_hi"))
    return lambda waves: write(waves, *(function(*[read(waves) for read in half]) for half in (low, high)))


def _packed_constant(text: str, kind: str) -> str:
    """To a packed integer instruction, a constant that is written as a float is the bits of an f32."""
    is_float = "." in text and not text[0].isalpha()
    return str(np.float32(text).view(np.uint32)) if is_float and kind[0] != "f" else text


def _packed_move(operands: Operands) -> Action:
    operands.expect(3)
    operands.switches("op_sel_hi")
    parts = operands.switches("op_sel")
    low, high = (operands.source(operands.items[n + 1], "u32", parts[n]) for n in (0, 1))
    write = _write_pair(operands, "u32")
    return lambda waves: write(waves, low(waves), high(waves))


def _mixed(operands: Operands) -> Action:
    operands.expect(4)
    halves, parts = operands.switches("op_sel_hi"), operands.switches("op_sel")
    readers = [
        operands.source(text, "f16", part) if is_half else operands.source(text, "f32")
        for text, is_half, part in zip(operands.items[1:], halves, parts, strict=False)
    ]
    kind = operands.opcode[-3:]
    operation = Operation((kind,), (), lambda *sources: fma(*(source.astype(np.float32) for source in sources)))
    write = operands.destination(operands.items[0], kind, "mixhi" in operands.opcode, keeps_rest=True)
    return _apply(_with_output_modifiers(operands, operation), readers, [write])
