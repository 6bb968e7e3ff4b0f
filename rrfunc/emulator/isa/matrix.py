"""MFMA and WMMA. Products are summed in double precision and rounded once; the hardware's order is unknown."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from rrfunc.emulator.bits import Array, lane_bytes, lane_words, pack, unpack, unsigned
from rrfunc.emulator.hardware import Gpu
from rrfunc.emulator.isa.floats import encode, values_of
from rrfunc.emulator.isa.operands import Action, MatrixCost, Operands, Reader, Unknown, Writer
from rrfunc.emulator.waves import Waves
from rrfunc.numerics.dtypes import DataType, bf6, bf8, bf16, e8m0, f16, f32, f64, fp4, fp6, fp8, i8, i32, u8

_F8F6F4 = (fp8, bf8, fp6, bf6, fp4)
_SCALE_BLOCK = 32
_DECODED_OPERANDS_KEPT = 48


class Form(NamedTuple):
    """D = A B + C, with D `size` x `size` and a sum of `depth` terms."""

    size: int
    depth: int
    a: DataType
    b: DataType
    result: DataType
    cycles: int


def run_length(gpu: Gpu, form: Form, dtype: DataType) -> int:
    """K is cut into runs of this many values, which are dealt in turn to the groups of `size` lanes."""
    per_lane = form.size * form.depth // gpu.lanes
    return min(per_lane, (64 if gpu.is_rdna else 128) // dtype.bits) if dtype.bits >= 8 else per_lane


@cache
def operand_layout(gpu: Gpu, form: Form, dtype: DataType) -> tuple[Array, Array]:
    """The lane and slot of [x, k], where x is the row of A or the column of B."""
    x, k = np.indices((form.size, form.depth))
    run, groups = run_length(gpu, form, dtype), gpu.lanes // form.size
    return x + form.size * (k // run % groups), run * (k // (run * groups)) + k % run


@cache
def result_layout(gpu: Gpu, form: Form) -> tuple[Array, Array]:
    """The lane and slot of element [i, j] of C and D."""
    i, j = np.indices((form.size, form.size))
    rows, groups = _rows_together(gpu, form), gpu.lanes // form.size
    return j + form.size * (i // rows % groups), i % rows + rows * (i // (rows * groups))


def _rows_together(gpu: Gpu, form: Form) -> int:
    return 8 if gpu.is_rdna else 1 if form.result is f64 else 4


def _mfma_forms(gpu: Gpu) -> Iterator[tuple[str, Form]]:
    """Each row has the name's ending, the types, and the depth and cycles of the 16x16 shape."""
    rows: list[tuple[str, DataType, DataType, int, int]]
    if gpu.fp8 is None or gpu.bf8 is None:
        rows = [("f32", f32, f32, 4, 32), ("f16", f16, f16, 16, 32), ("i8", i8, i8, 16, 32)]
        rows += [("bf16_1k", bf16, bf16, 16, 32), ("bf16", bf16, bf16, 8, 32)]
        yield "v_mfma_f64_16x16x4f64", Form(16, 4, f64, f64, f64, 32)
    else:
        small = {"fp8": gpu.fp8, "bf8": gpu.bf8}
        rows = [("_f32", f32, f32, 4, 32), ("_f16", f16, f16, 16, 16), ("_bf16", bf16, bf16, 16, 16)]
        rows += [("_i8", i8, i8, 32, 16), *((f"_{a}_{b}", small[a], small[b], 32, 16) for a in small for b in small)]
        yield "v_mfma_f64_16x16x4_f64", Form(16, 4, f64, f64, f64, 32)
    if gpu.name == "gfx942":
        rows += [("_xf32", f32, f32, 8, 16)]
    if gpu.name == "gfx950":
        rows += [("_f16", f16, f16, 32, 16), ("_bf16", bf16, bf16, 32, 16), ("_i8", i8, i8, 64, 16)]
        rows += [("_f8f6f4", fp8, fp8, 128, 32)]
    for ending, a, b, depth, cycles in rows:
        result = i32 if a is i8 else f32
        for form in (Form(16, depth, a, b, result, cycles), Form(32, depth // 2, a, b, result, 2 * cycles)):
            yield f"v_mfma_{result.name}_{form.size}x{form.size}x{form.depth}{ending}", form


def _wmma_forms() -> Iterator[tuple[str, Form]]:
    for dtype in (f16, bf16):
        for result in (f32, dtype):
            yield f"v_wmma_{result.name}_16x16x16_{dtype.name}", Form(16, 16, dtype, dtype, result, 16)
    for a in (fp8, bf8):
        for b in (fp8, bf8):
            yield f"v_wmma_f32_16x16x16_{a.name}_{b.name}", Form(16, 16, a, b, f32, 8)
    yield "v_wmma_i32_16x16x16_iu8", Form(16, 16, i8, i8, i32, 8)


@cache
def forms(gpu: Gpu) -> dict[str, Form]:
    return dict(_wmma_forms() if gpu.is_rdna else _mfma_forms(gpu))


def _cost(gpu: Gpu, opcode: str, form: Form) -> MatrixCost:
    def rate(other: Form) -> float:
        return other.size**2 * other.depth / other.cycles

    rivals = [
        other
        for name, other in forms(gpu).items()
        if "xf32" not in name and other.a.is_float == form.a.is_float and other.a.bits == max(form.a.bits, form.b.bits)
    ]
    products = form.size**2 * form.depth
    is_exclusive = gpu.is_rdna or (form.a.bits >= 32 and "xf32" not in opcode)
    blocks_valu = form.cycles if is_exclusive else 8 if form.cycles >= 32 and gpu.name == "gfx950" else 4
    return MatrixCost(form.cycles, products / max(map(rate, [form, *rivals])), blocks_valu, products)


def _numbers(data: Array, dtype: DataType) -> Array:
    if dtype.is_float and dtype.bits <= 16:
        return values_of(dtype).take(unpack(data, dtype.bits))
    return data.view(dtype.numpy_name).astype(np.float64)


def _flushes(gpu: Gpu, form: Form) -> bool:
    """gfx90a's f16 and bf16 instructions take subnormal A, B and C as zero and give no subnormal, in any mode."""
    return gpu.name == "gfx90a" and form.a in (f16, bf16)


def _flushed(values: Array, dtype: DataType) -> Array:
    least_normal = np.finfo(np.float16 if dtype is f16 else np.float32).smallest_normal
    return np.asarray(values * ~(np.abs(values) < least_normal))


def _factor_reader(operands: Operands, form: Form, side: int, scale_byte: int | None) -> Reader:
    """Reads A as [wave, i, k] or B as [wave, j, k], scaled. A fragment is decoded once for all its uses."""
    gpu, dtype, text = operands.gpu, (form.a, form.b)[side], operands.items[1 + side]
    per_lane = form.size * form.depth // gpu.lanes
    length = per_lane * dtype.bits // 32
    if operands.register(text, is_vector=True).length < length:
        raise Unknown(f"operand {text} should be {length} registers")
    read = operands.words(text)
    read_scale = None if scale_byte is None else _scale_reader(operands, operands.items[4 + side], scale_byte)
    lane, slot = operand_layout(gpu, form, dtype)
    order, keeps = lane * per_lane + slot, 0xFFFFE000 if "xf32" in operands.opcode else None
    key = (text, form, dtype, scale_byte)

    def run(waves: Waves) -> Array:
        words = read(waves)[:length]
        scales = None if read_scale is None else np.broadcast_to(read_scale(waves), waves.shape)
        contents = words.tobytes() + (b"" if scales is None else scales.tobytes())
        known = waves.decoded.pop(key, None)
        if known is None or known[0] != contents:
            numbers = _numbers(lane_bytes(words if keeps is None else words & keeps), dtype)
            values = numbers.reshape(len(numbers), -1).take(order, axis=1)
            if _flushes(gpu, form):
                values = _flushed(values, dtype)
            if scales is not None:
                factors = values_of(e8m0).take(scales).reshape(len(values), -1, form.size).transpose(0, 2, 1)
                values.reshape(*factors.shape, _SCALE_BLOCK)[...] *= factors[..., None]
            known = contents, values
        waves.decoded[key] = known
        if len(waves.decoded) > _DECODED_OPERANDS_KEPT:
            del waves.decoded[next(iter(waves.decoded))]
        return known[1]

    return run


def _scale_reader(operands: Operands, text: str, byte: int) -> Reader:
    read = operands.source(text, "u32")
    return lambda waves: (read(waves) >> 8 * byte).astype(np.uint8)


def _accumulator(operands: Operands, form: Form) -> tuple[Reader, Writer]:
    """Reads C and writes D as [slot, wave, lane]."""
    dtype, text = form.result, operands.items[3]
    length = form.size**2 // operands.gpu.lanes * dtype.bits // 32
    write = operands.words_destination(operands.items[0], length, obeys_exec=False)
    is_constant = not text[0].isalpha()
    read = operands.source(text, dtype.name.replace("bf16", "f16")) if is_constant else operands.words(text, length)

    def read_slots(waves: Waves) -> Array:
        if is_constant:
            return read(waves)
        if dtype.bits == 32:
            return read(waves).view(dtype.numpy_name)
        return _numbers(lane_bytes(read(waves)), dtype).transpose(2, 0, 1)

    def write_slots(waves: Waves, slots: Array) -> None:
        if dtype.bits == 32:
            write(waves, unsigned((slots.astype(np.int64) if dtype is i32 else slots).astype(dtype.numpy_name)))
        else:
            codes = unsigned(slots) if dtype is f64 else encode(slots, dtype)
            write(waves, lane_words(pack(codes.transpose(1, 2, 0), dtype.bits)))

    if _flushes(operands.gpu, form):
        return (
            lambda waves: _flushed(read_slots(waves), f32),
            lambda waves, slots: write_slots(waves, _flushed(slots.astype(np.float32), f32)),
        )
    return read_slots, write_slots


def decode_matrix(operands: Operands) -> Action | None:
    gpu, is_scaled = operands.gpu, operands.opcode.startswith("v_mfma_scale_") and "f8f6f4" in operands.opcode
    form = forms(gpu).get(operands.opcode.replace("_scale", "") if is_scaled else operands.opcode)
    if form is None:
        return None
    operands.expect(6 if is_scaled else 4)
    if "f8f6f4" in operands.opcode:
        a, b = (_F8F6F4[operands.number(name)] for name in ("cbsz", "blgp"))
        form = form._replace(a=a, b=b, cycles=form.cycles // (1 if 8 in (a.bits, b.bits) else 2))
    if "iu8" in operands.opcode:
        a, b = (i8 if is_signed else u8 for is_signed in operands.switches("neg_lo")[:2])
        form = form._replace(a=a, b=b)
    scale_bytes: list[int | None] = [None, None]
    if is_scaled:
        pairs = zip(operands.switches("op_sel"), operands.switches("op_sel_hi"), strict=True)
        scale_bytes = [low + 2 * high for low, high in pairs]
    read_a, read_b = (_factor_reader(operands, form, side, scale_bytes[side]) for side in (0, 1))
    read_c, write_d = _accumulator(operands, form)
    operands.matrix = _cost(gpu, operands.opcode, form)
    lane, slot = result_layout(gpu, form)
    order = np.argsort(slot * gpu.lanes + lane, axis=None).reshape(-1, gpu.lanes)

    def run(waves: Waves) -> None:
        product = read_a(waves) @ read_b(waves).transpose(0, 2, 1)
        slots = product.reshape(len(product), -1).take(order, axis=1).transpose(1, 0, 2)
        write_d(waves, slots + read_c(waves))

    return run
