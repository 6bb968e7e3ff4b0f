"""Another compiler's kernels give NumPy's results, with every check on."""

import re

import numpy as np
import pytest

from rrfunc import emulator
from rrfunc.numerics.dtypes import bf8, bf8_fnuz, bf16, f16, f32, f64, fp4, fp8, fp8_fnuz, i8, i32, u8
from tests.emulator.padding import unexplained_pads
from tests.emulator.triton_kernels import (
    CASES,
    SCRATCH,
    as_stored,
    built,
    gemm_problem,
    random_scales,
    small_integers,
    triton_amd,
)

POINTERS = {f64: "*fp64", f32: "*fp32", f16: "*fp16", bf16: "*bf16", i8: "*i8", i32: "*i32", u8: "*u8", fp4: "*u8"}
POINTERS |= {fp8: "*fp8e4nv", bf8: "*fp8e5", fp8_fnuz: "*fp8e4b8", bf8_fnuz: "*fp8e5b16"}
MX_NAMES = {fp8: "e4m3", bf8: "e5m2", fp4: "e2m1", bf16: "bf16"}


def run_witness(name, arch, must_use, arguments, constants, grid=1, seed=None, small_buffers=True, **options):
    """`arguments` maps names to (type, array) or to an integer. The listing must match each pattern."""
    from tests.emulator import witnesses

    kinds = {key: "i32" if isinstance(value, int) else POINTERS[value[0]] for key, value in arguments.items()}
    case = triton_amd.Case(getattr(witnesses, name), arch, kinds, constants, options, small_buffers)
    kernel = triton_amd.build(case)
    for pattern in must_use:
        assert re.search(pattern, kernel.assembly), f"Triton no longer emits {pattern}"
    assert unexplained_pads(kernel.assembly) == []
    values = [value if isinstance(value, int) else value[1] for value in arguments.values()]
    emulator.launch(kernel.assembly, grid, [*values, *SCRATCH], kernel.dynamic_lds, seed=seed)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("axpy")])
def test_peer_axpy(name):
    x, y = np.random.default_rng(1).integers(-99, 99, (2, 3072)).astype(np.float32)
    expected = np.where(np.arange(3072) < 2064, 2.5 * x + y, y)

    emulator.launch(built(name).assembly, 3, [x[:2064], y[:2064], 2.5, 2064, *SCRATCH])

    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("axpy")])
def test_peer_gemm(name):
    grid, arguments, c, expected = gemm_problem(name, tiles=(2, 2, 5))

    emulator.launch(built(name).assembly, grid, arguments, built(name).dynamic_lds)

    np.testing.assert_array_equal(c, expected)


def check_product(arch, a, b, must_use, size=64, bk=64, k_is_slow=False, precision=None, **options):
    random, result = np.random.default_rng(2), {i8: i32, f64: f64}.get(a, f32)
    (left, left_values), (right, right_values) = (small_integers(random, (size, 3 * bk), t) for t in (a, b))
    left, right = (np.ascontiguousarray(x.T) if k_is_slow else x for x in (left, right))
    c = np.zeros((size, size), result.numpy)
    arguments = {"a": (a, left), "b": (b, right), "c": (result, c), "k": 3 * bk}
    constants = {"SIZE": size, "BK": bk, "K_IS_SLOW": k_is_slow, "PRECISION": precision}

    run_witness("product", arch, must_use, arguments, constants, **options)

    np.testing.assert_array_equal(c, left_values @ right_values.T)


@pytest.mark.parametrize(
    ("arch", "a", "b", "opcode"),
    [
        ("gfx90a", f16, f16, "v_mfma_f32_32x32x8f16"),
        ("gfx90a", bf16, bf16, "v_mfma_f32_16x16x16bf16_1k"),
        ("gfx90a", i8, i8, "v_mfma_i32_32x32x8i8"),
        ("gfx90a", f64, f64, "v_mfma_f64_16x16x4f64"),
        ("gfx942", f32, f32, "v_mfma_f32_32x32x2_f32"),
        ("gfx942", f32, f32, "v_mfma_f32_16x16x8_xf32"),
        ("gfx942", f64, f64, "v_mfma_f64_16x16x4_f64"),
        ("gfx942", bf16, bf16, "v_mfma_f32_32x32x8_bf16"),
        ("gfx942", i8, i8, "v_mfma_i32_16x16x32_i8"),
        ("gfx942", fp8_fnuz, bf8_fnuz, "v_mfma_f32_32x32x16_bf8_fp8"),
        ("gfx950", f16, f16, "v_mfma_f32_32x32x16_f16"),
        ("gfx950", bf16, bf16, "v_mfma_f32_16x16x32_bf16"),
        ("gfx950", i8, i8, "v_mfma_i32_16x16x64_i8"),
        ("gfx950", i8, i8, "v_mfma_i32_32x32x32_i8"),
        ("gfx950", fp8, bf8, "v_mfma_f32_16x16x32_bf8_fp8"),
        ("gfx1201", bf16, bf16, "v_wmma_f32_16x16x16_bf16"),
        ("gfx1201", i8, i8, "v_wmma_i32_16x16x16_iu8"),
        ("gfx1201", fp8, bf8, "v_wmma_f32_16x16x16_bf8_fp8"),
    ],
    ids=str,
)
def test_matrix_instruction(arch, a, b, opcode):
    precision = "tf32" if "xf32" in opcode else "ieee"
    size = 32 if "32x32" in opcode else 16
    check_product(arch, a, b, [opcode], bk=16 if a.bits > 16 else 64, precision=precision, matrix_instr_nonkdim=size)


@pytest.mark.parametrize(("dtype", "opcode"), [(f16, "ds_read_b64_tr_b16"), (i8, "ds_read_b64_tr_b8")], ids=str)
def test_transposing_read(dtype, opcode):
    check_product("gfx950", dtype, dtype, [opcode], k_is_slow=True)


def test_accumulator_registers_and_global_instructions():
    must_use = [r"v_mfma\w+ a\[", "global_load_dwordx4"]
    check_product("gfx942", f16, f16, must_use, size=128, bk=16, small_buffers=False, num_warps=1, waves_per_eu=1)


def test_global_loads_straight_into_lds():
    check_product("gfx950", f16, f16, ["global_load_lds_dwordx4"], size=128, small_buffers=False)


@pytest.mark.parametrize(
    ("a", "b", "b_packs_k", "size", "must_use"),
    [
        (fp8, fp4, True, 16, r"v_mfma_scale_f32_16x16x128_f8f6f4 .* cbsz:4$"),
        (fp4, bf8, True, 32, r"v_mfma_scale_f32_32x32x64_f8f6f4 .* cbsz:1 blgp:4"),
        (bf8, fp8, True, 32, r"v_mfma_scale_f32_32x32x64_f8f6f4 .* blgp:1"),
        (fp8, fp4, False, 16, "ds_read_b64_tr_b4"),
        (bf16, fp4, True, 16, "v_cvt_scalef32_pk_bf16_fp4"),
        (bf16, fp8, True, 16, "v_cvt_scalef32_pk_bf16_fp8"),
    ],
    ids=str,
)
def test_mixed_scaled_product(a, b, b_packs_k, size, must_use):
    random = np.random.default_rng(3)
    (left, left_values), (right, right_values) = (small_integers(random, (64, 256), t) for t in (a, b))
    (left_scales, left_factors), (right_scales, right_factors) = (random_scales(random, 64, 256) for _ in "ab")
    right = right if b_packs_k else np.ascontiguousarray(right.T)
    c = np.zeros((64, 64), np.float32)
    arguments = {"a": (a, as_stored(left)), "b": (b, as_stored(right)), "c": (f32, c)}
    arguments |= {"sa": (u8, left_scales), "sb": (u8, right_scales)}
    constants = {"SIZE": 64, "K": 256, "A": MX_NAMES[a], "B": MX_NAMES[b], "B_PACKS_K": b_packs_k}

    run_witness("scaled_product", "gfx950", [f"(?m){must_use}"], arguments, constants, matrix_instr_nonkdim=size)

    np.testing.assert_array_equal(
        c, left_values * (1 if a is bf16 else left_factors) @ (right_values * right_factors).T
    )


@pytest.mark.parametrize(
    ("arch", "must_use"),
    [
        ("gfx950", ["v_permlane16_swap", "v_permlane32_swap"]),
        ("gfx942", ["ds_bpermute_b32"]),
        ("gfx1201", ["v_permlanex16_b32"]),
    ],
)
def test_lane_moves(arch, must_use):
    random = np.random.default_rng(4)
    (a, a_values), (b, b_values) = (small_integers(random, (32, 32), f16) for _ in "ab")
    sums = np.zeros(32, np.float32)
    arguments = {"a": (f16, a), "b": (f16, b), "sums": (f32, sums)}

    run_witness("row_sums_of_product", arch, must_use, arguments, {"SIZE": 32}, matrix_instr_nonkdim=16)

    np.testing.assert_array_equal(sums, (a_values @ b_values.T).sum(axis=1))


@pytest.mark.parametrize(("arch", "seed"), [("gfx90a", None), ("gfx942", 1), ("gfx950", None), ("gfx1201", 2)])
def test_atomics_and_fences(arch, seed):
    x = np.random.default_rng(5).integers(0, 50, 8 * 256).astype(np.float32)
    partials, total, histogram = (np.zeros(size, np.float32) for size in (8, 1, 8))
    counter = np.zeros(1, np.int32)
    arguments = {"x": (f32, x), "partials": (f32, partials), "counter": (i32, counter)}
    arguments |= {"total": (f32, total), "histogram": (f32, histogram)}

    run_witness("last_one_adds", arch, ["_atomic_add"], arguments, {"BLOCK": 256, "GROUPS": 8}, grid=8, seed=seed)

    assert (counter[0], total[0]) == (8, x.sum())
    np.testing.assert_array_equal(histogram, np.bincount(x.astype(int) & 7, weights=x))


@pytest.mark.parametrize(
    ("arch", "source", "result", "opcode"),
    [
        ("gfx942", f32, fp8_fnuz, "v_cvt_pk_fp8_f32"),
        ("gfx942", bf8_fnuz, f32, "v_cvt_pk_f32_bf8"),
        ("gfx950", f32, fp8, "v_cvt_scalef32_pk_fp8_f32"),
        ("gfx950", f16, bf8, "v_cvt_scalef32_pk_bf8_f16"),
        ("gfx950", f32, bf16, "v_cvt_pk_bf16_f32"),
    ],
    ids=str,
)
def test_conversion(arch, source, result, opcode):
    random = np.random.default_rng(6)
    x = (random.integers(-64, 64, 2048) * 2.0 ** random.integers(-14, 2, 2048)).astype(source.numpy)
    y = np.zeros(2048, result.numpy)

    run_witness("narrow", arch, [opcode], {"x": (source, x), "y": (result, y)}, {"BLOCK": 2048})

    assert y.tobytes() == x.astype(np.float32).astype(result.numpy).tobytes()
