"""Matrix instructions against AMD's layout tables, and against the formulas written out element by element."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from rrfunc.emulator.hardware import GPUS
from rrfunc.emulator.isa.matrix import forms
from rrfunc.numerics.dtypes import bf6, bf8, bf8_fnuz, bf16, f16, f32, f64, fp4, fp6, fp8, fp8_fnuz, i8, i32
from tests.emulator.listings import on_registers

CALCULATOR = Path(__file__).parents[3] / "shared" / "reference" / "matrix-layouts.json"
ARCHITECTURES = {"gfx90a": "cdna2", "gfx942": "cdna3", "gfx1201": "rdna4"}


def placed(values, dtype, positions, lanes):
    """[register, lane] words that hold each value at its (lane, first bit)."""
    codes = values.astype(dtype.numpy).view(f"u{dtype.numpy.itemsize}")
    strings = [0] * lanes
    for code, (lane, bit) in zip(codes.ravel().tolist(), positions, strict=True):
        strings[lane] |= code << bit
    length = values.size * dtype.bits // lanes // 32
    return np.array([[string >> 32 * n & 0xFFFFFFFF for string in strings] for n in range(length)], np.uint32)


def operand(first, words):
    return f"v[{first}:{first + len(words) - 1}]"


@pytest.mark.skipif(not CALCULATOR.exists(), reason="needs the AMD matrix calculator's tables in ../shared")
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_instruction_agrees_with_the_calculator(arch):
    tables, gpu, random = json.loads(CALCULATOR.read_text()), GPUS[arch], np.random.default_rng(0)
    types = {"fp64": f64, "fp32": f32, "xf32": f32, "fp16": f16, "bf16": bf16, "int8": i8, "iu8": i8, "int32": i32}
    types |= {"amd_fp8": fp8_fnuz, "amd_bf8": bf8_fnuz, "fp8": fp8, "bf8": bf8}
    instructions = {name: row for name, row in tables["instructions"][ARCHITECTURES[arch]].items() if "iu4" not in name}
    assert instructions.keys() == forms(gpu).keys()

    for name, row in instructions.items():
        a, b, c = (random.integers(-3, 4, (row[x], row[y])) for x, y in ("mk", "kn", "mn"))

        def words(values, key, kind, row=row):
            entries = [entry for line in tables["layouts"][row[key]] for entry in line]
            positions = [(lane, 32 * register + low) for lane, register, low, _ in entries]
            return placed(values, types[row[f"{kind}_type"]], positions, gpu.lanes)

        inputs = {10: words(a, "A", "a"), 20: words(b, "B", "b"), 30: words(c, "C", "d")}
        text = f"{name} {operand(50, inputs[30])}, {', '.join(operand(*item) for item in inputs.items())}"

        result = on_registers(text + " neg_lo:[1,1,0]" * ("iu8" in name), inputs, 50, len(inputs[30]), arch)

        np.testing.assert_array_equal(result, words(a @ b + c, "D", "d"), name)
        assert forms(gpu)[name].cycles == row["cycles"], name


FORMATS = (fp8, bf8, fp6, bf6, fp4)


@pytest.mark.parametrize(("size", "depth"), [(16, 128), (32, 64)])
@pytest.mark.parametrize("is_scaled", [True, False])
def test_every_pair_of_small_formats(size, depth, is_scaled):
    random, groups = np.random.default_rng(1), 64 // size

    def factor(dtype):
        values, run = random.integers(-4, 5, (size, depth)), 16 if dtype.bits == 8 else 32
        slots = [
            (x + size * (k // run % groups), run * (k // (run * groups)) + k % run) for x, k in np.ndindex(size, depth)
        ]
        return values, placed(values, dtype, [(lane, slot * dtype.bits) for lane, slot in slots], 64)

    for (code_a, type_a), (code_b, type_b) in product(enumerate(FORMATS), repeat=2):
        (a, a_words), (b, b_words) = factor(type_a), factor(type_b)
        scales, (byte_a, byte_b) = random.integers(124, 130, (2, 64, 4), np.uint8), random.integers(0, 4, 2)
        text = f"_f32_{size}x{size}x{depth}_f8f6f4 v[50:{49 + size**2 // 64}]"
        text += f", {operand(10, a_words)}, {operand(20, b_words)}, 0"
        if is_scaled:
            text = (
                f"_scale{text}, v30, v31 op_sel:[{byte_a % 2},{byte_b % 2},0] op_sel_hi:[{byte_a // 2},{byte_b // 2},0]"
            )
            a = a * np.repeat(2.0 ** (scales[0, :, byte_a].reshape(groups, size).T - 127.0), 32, axis=1)
            b = b * np.repeat(2.0 ** (scales[1, :, byte_b].reshape(groups, size).T - 127.0), 32, axis=1)
        inputs = {10: a_words, 20: b_words, 30: scales.view(np.uint32)[..., 0]}

        result = on_registers(f"v_mfma{text} cbsz:{code_a} blgp:{code_b}", inputs, 50, size**2 // 64).view(np.float32)

        i, j = np.indices((size, size))
        np.testing.assert_array_equal(
            result[i % 4 + 4 * (i // (4 * groups)), j + size * (i // 4 % groups)], a @ b.T, text
        )


@pytest.mark.parametrize(
    ("arch", "opcode", "dtype", "flushes"),
    [
        ("gfx90a", "v_mfma_f32_16x16x16f16", f16, True),
        ("gfx90a", "v_mfma_f32_16x16x16bf16_1k", bf16, True),
        ("gfx90a", "v_mfma_f32_16x16x8bf16", bf16, True),
        ("gfx90a", "v_mfma_f32_16x16x4f32", f32, False),
        ("gfx942", "v_mfma_f32_16x16x16_f16", f16, False),
        ("gfx950", "v_mfma_f32_16x16x16_bf16", bf16, False),
    ],
    ids=str,
)
def test_only_gfx90as_16_bit_instructions_flush_subnormals(arch, opcode, dtype, flushes):
    depth, normal = forms(GPUS[arch])[opcode].depth, 2.0 ** (-14 if dtype is f16 else -126)

    def result(a, b, c=0.0):
        words = [np.full((64, depth // 4), value, dtype.numpy).view(np.uint32).T for value in (a, b)]
        inputs = {10: words[0], 20: words[1], 30: np.full((4, 64), c, np.float32)}
        text = f"{opcode} v[50:53], {', '.join(operand(*item) for item in inputs.items())}"
        return on_registers(text, inputs, 50, arch=arch).view(np.float32)[0, 0]

    assert result(normal, 1024) == depth * normal * 1024
    assert result(normal / 2, 1024) == result(1024, normal / 2) == (0 if flushes else depth * normal * 512)
    assert result(0, 0, 2.0**-127) == (0 if flushes else 2.0**-127)
    if dtype is not f16:
        assert result(2.0**-70, 2.0**-70) == (0 if flushes else depth * 2.0**-140)
        assert result(normal, 1, 2.0**-127) == depth * normal + (0 if flushes else 2.0**-127)
