"""Instructions and modifiers that neither Triton's kernels nor plain arithmetic reach."""

from fractions import Fraction

import numpy as np
import pytest

from rrfunc import emulator
from rrfunc.emulator.isa.floats import encode, fma, values_of
from rrfunc.errors import EmulatorError
from rrfunc.numerics.dtypes import bf6, bf8, bf8_fnuz, bf16, e8m0, f16, fp4, fp6, fp8, fp8_fnuz
from tests.emulator.listings import TARGETS, compiled, descriptor, listing, on_registers

LANES = np.arange(64, dtype=np.uint32)
NARROW = (f16, bf16, fp8, bf8, fp8_fnuz, bf8_fnuz, fp6, bf6, fp4)


def word(value):
    return np.array([value], np.float32 if isinstance(value, float) else np.uint32)


@pytest.mark.parametrize(
    ("arch", "text", "sources", "expected"),
    [
        ("gfx950", "v_add_f32_e64 v5, -v2, |v3| mul:2", (1.0, -4.0), 6.0),
        ("gfx950", "v_add_f32_e64 v5, v2, neg(1.0) div:2", (4.0,), 1.5),
        ("gfx950", "v_mul_f32_e64 v5, v2, v3 clamp", (3.0, 0.5), 1.0),
        ("gfx950", "v_max_f32_e64 v5, v2, v2 clamp", (float("nan"),), 0.0),
        ("gfx950", "v_min_f32 v5, v2, v3", (0.0, -0.0), -0.0),
        ("gfx950", "v_med3_f32 v5, v2, v3, v4", (9.0, -1.0, 2.0), 2.0),
        ("gfx950", "v_add_i32 v5, v2, v3 clamp", (0x7FFFFFF0, 100), 0x7FFFFFFF),
        ("gfx950", "v_add_f16 v5, v2, 1.0", (0x12343C00,), 0x4000),
        ("gfx1201", "v_add_f16 v5, v2, 1.0", (0x12343C00,), 0xAABB4000),
        ("gfx1201", "v_add_f16 v5.h, v2.h, v3.l", (0x3C000000, 0x4000), 0x4200CCDD),
        ("gfx950", "v_mad_u16 v5, v2, v3, v4 op_sel:[1,0,0,1]", (0x30000, 5, 1), 0x10CCDD),
        (
            "gfx950",
            "v_mov_b32_sdwa v5, v2 dst_sel:BYTE_2 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_1",
            (0x1200,),
            0xAA12CCDD,
        ),
        ("gfx950", "v_pk_sub_i16 v5, v2, v3 op_sel:[1,0] op_sel_hi:[0,1]", (0x90005, 0x20001), 0x30008),
        ("gfx950", "v_fma_mixhi_f16 v5, v2, v3, 1.0 op_sel:[1,0,0] op_sel_hi:[1,0,0]", (0x40000000, 1.5), 0x4400CCDD),
        ("gfx950", "v_perm_b32 v5, v2, v3, v4", (0x11223344, 0x55668877, 0x0D0C0805), 0xFF00FF33),
        ("gfx950", "v_bitop3_b32 v5, v2, v3, v4 bitop3:0x6c", (0xF0, 0xCC, 0xAA), 0x6C),
        ("gfx950", "v_frexp_exp_i32_f32 v5, v2", (12.0,), 4),
        ("gfx1201", "v_dot4_i32_iu8 v5, v2, v3, 28 neg_lo:[1,1,0]", (0xFF02, 0x0503), 29),
        ("gfx950", "v_prng_b32 v5, v2", (0x80000001,), 199),
        ("gfx950", "v_cvt_pkrtz_f16_f32 v5, v2, v3", (1e9, 1.0009), 0x3C007BFF),
        ("gfx950", "v_cvt_pk_fp8_f32 v5, v2, v3 op_sel:[0,0,1]", (1.0, 1000.0), 0x7F38CCDD),
        ("gfx942", "v_cvt_pk_fp8_f32 v5, v2, v3", (1.0, 1000.0), 0xAABB8040),
        (
            "gfx950",
            "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1\nv_cvt_pk_fp8_f32 v5, v2, v3",
            (1.0, 1e3),
            0xAABB7E38,
        ),
        ("gfx950", "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1\nv_cvt_f16_f32 v5, v2", (1e9,), 0x7BFF),
        ("gfx950", "v_cvt_sr_fp8_f32 v5, v2, v3 op_sel:[0,0,1,0]", (1.03125, 0xC0000000), 0xAABB39DD),
        ("gfx1201", "v_cvt_sr_fp8_f32 v5, v2, v3 byte_sel:2", (1.03125, 0xBFFFFFFF), 0xAA38CCDD),
        ("gfx1201", "v_cvt_f32_bf8_e64 v5, v2 byte_sel:3", (0xC0000000,), -2.0),
        ("gfx950", "v_cvt_scalef32_pk_fp4_f32 v5, v2, v3, v4 op_sel:[0,0,0,1]", (4.0, -99.0, 5.0), 0xAAF2CCDD),
        ("gfx950", "v_cvt_scalef32_pk_f16_fp4 v5, v2, v3 op_sel:[1,0,0]", (0x4200, 0.5), 0x3C003800),
        ("gfx1201", "v_dual_mov_b32 v2, v5 :: v_dual_mov_b32 v5, v2", (7,), 7),
    ],
)
def test_one_instruction(arch, text, sources, expected):
    inputs = {2 + n: word(source) for n, source in enumerate(sources)} | {5: word(0xAABBCCDD)}

    assert hex(on_registers(text, inputs, 5, arch=arch)[0, 0]) == hex(word(expected).view(np.uint32)[0])


@pytest.mark.parametrize("dtype", [*NARROW, e8m0], ids=str)
@np.errstate(all="ignore")
def test_small_floats_decode_as_in_ml_dtypes(dtype):
    expected = np.arange(2**dtype.bits, dtype=f"u{dtype.numpy.itemsize}").view(dtype.numpy).astype(np.float64)

    np.testing.assert_array_equal(values_of(dtype), expected)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@np.errstate(all="ignore")
def test_small_floats_round_as_in_ml_dtypes(dtype):
    exact = np.unique(values_of(dtype)[np.isfinite(values_of(dtype))])
    ties = ((exact[1:] + exact[:-1]) / 2).astype(np.float32)
    values = np.concatenate([exact, ties, np.nextafter(ties, 0), ties * 1.07, [-0.0, 3e38, -np.inf]]).astype(np.float32)

    np.testing.assert_array_equal(
        values_of(dtype)[encode(values, dtype)], values.astype(dtype.numpy).astype(np.float64)
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@np.errstate(all="ignore")
def test_fused_multiply_add_rounds_once(dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    a, b = (
        random.normal(size=(2, 600)) * 2.0 ** random.integers(info.minexp * 0.55, info.maxexp * 0.3, (2, 600))
    ).astype(dtype)
    c = -(a * b) * random.choice([1, 1 + info.eps, -info.eps, 0.5], 600).astype(dtype)
    # Rounded to double first, this sum would land on a tie between two floats.
    a[0], b[0], c[0] = 1 + info.eps, (1 - info.eps) * info.eps / 2, 1 + info.eps

    for x, y, z, result in zip(a, b, c, fma(a, b, c), strict=True):
        exact = Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z))
        neighbours = np.nextafter(result, np.array([-np.inf, np.inf], dtype))
        assert all(abs(Fraction(float(result)) - exact) <= abs(Fraction(float(n)) - exact) for n in neighbours)


def test_six_bit_conversions_interleave_and_come_back():
    values = np.random.default_rng(0).integers(-7, 8, (32, 64)).astype(np.float32) * 4
    body = """v_cvt_scalef32_2xpk16_fp6_f32 v[42:47], v[10:25], v[26:41], 4.0
        v_cvt_scalef32_pk32_f32_fp6 v[50:81], v[42:47], 2.0"""

    result = on_registers(body, {10: values}, 50, 32).view(np.float32)

    np.testing.assert_array_equal(np.concatenate([result[0::2], result[1::2]]), values / 2)


def test_a_transposing_read_of_six_bit_elements():
    codes = np.random.default_rng(0).integers(0, 64, (64, 16)).tolist()

    def words(rows):
        strings = [sum(code << 6 * slot for slot, code in enumerate(row)) for row in rows]
        return np.array([[string >> shift & 0xFFFFFFFF for string in strings] for shift in (0, 32, 64)], np.uint32)

    body = "v_lshlrev_b32 v2, 4, v0\nds_write_b96 v2, v[10:12]\nds_read_b96_tr_b6 v[20:22], v2"
    expected = [[codes[lane // 16 * 16 + slot][lane % 16] for slot in range(16)] for lane in range(64)]

    np.testing.assert_array_equal(on_registers(body, {10: words(codes)}, 20, 3, lds=1024), words(expected))


def on_buffer(body, records, count=1):
    """Runs with s[8:11] as a buffer over the words 100, 101, ... and v1 as four times the lane."""
    return on_registers(f"{descriptor(8, 4, records)}\n{body}", {2: LANES + 100}, 10, count, lds=1024)


@pytest.mark.parametrize(
    ("load", "records", "expected"),
    [
        ("buffer_load_dword v10, v1, s[8:11], 0 offen offset:4", 14, [101, 102, 0, 0]),
        ("buffer_load_dword v10, v1, s[8:11], 8 offen", 16, [102, 103, 0, 0]),
        ("buffer_load_ushort v10, v1, s[8:11], 0 offen", 10, [100, 101, 102, 0]),
        ("buffer_load_dword v10, v1, s[8:11], 0 offen", 0, [0, 0, 0, 0]),
        ("v_or_b32 v3, 0x80000000, v1\nbuffer_load_dword v10, v3, s[8:11], 0 offen", 256, [0, 0, 0, 0]),
        ("v_add_u32 v3, -8, v1\nbuffer_load_dword v10, v3, s[8:11], 0 offen offset:4", 256, [0, 100, 101, 102]),
        ("buffer_load_short_d16_hi v10, off, s[8:11], 0", 256, [100 << 16] * 4),
    ],
)
def test_buffer_range(load, records, expected):
    assert on_buffer(load, records)[0, :4].tolist() == expected


def test_a_wide_access_is_checked_dword_by_dword():
    result = on_buffer("buffer_load_dwordx4 v[10:13], v1, s[8:11], 0 offen", 18, count=4)

    assert result[:, :3].T.tolist() == [[100, 101, 102, 103], [101, 102, 103, 0], [102, 103, 0, 0]]


@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("space", ["global", "buffer"])
@pytest.mark.parametrize("dwords", [1, 2, 3, 4])
def test_wide_accesses_take_any_address(arch, space, dwords):
    """Lane n copies from byte 17 n + 1 to byte 19 n + 2. The buffers end within the last lane's last dword."""
    kind, size = f"<{dwords} x i32>", 4 * dwords
    body = "%a = mul i32 %thread, 17\n%from = add i32 %a, 1\n%b = mul i32 %thread, 19\n%to = add i32 %b, 2\n"
    if space == "global":
        body += f"""%source = getelementptr i8, ptr addrspace(1) %x, i32 %from
            %target = getelementptr i8, ptr addrspace(1) %y, i32 %to
            %data = load {kind}, ptr addrspace(1) %source, align 1
            store {kind} %data, ptr addrspace(1) %target, align 1"""
    else:
        kind, flags = kind.replace("<1 x i32>", "i32"), 0x31027000 if arch == "gfx1201" else 0x27000
        make = "call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc(ptr addrspace(1) {}, i16 0, i64 {}, i32 {})"
        body += f"""%x.rsrc = {make.format("%x", 17 * 6 + size, flags)}
            %y.rsrc = {make.format("%y", 19 * 7 + size + 1, flags)}
            %data = call {kind} @llvm.amdgcn.raw.ptr.buffer.load(ptr addrspace(8) %x.rsrc, i32 %from, i32 0, i32 0)
            call void @llvm.amdgcn.raw.ptr.buffer.store({kind} %data, ptr addrspace(8) %y.rsrc, i32 %to,
                i32 0, i32 0)"""
    assembly = compiled(body, arch, "ptr addrspace(1) %x, ptr addrspace(1) %y", threads=8)
    x, (y, expected) = np.arange(1, 200, dtype=np.uint8), np.full((2, 200), 255, np.uint8)
    for lane in range(8):
        expected[19 * lane + 2 :][:size] = x[17 * lane + 1 :][:size]
    if space == "buffer":
        expected[19 * 6 + 2 :][size - 4 : size] = 0
        expected[19 * 7 + 2 :][:size] = [0] * (size - 4) + [255] * 4

    emulator.launch(assembly, 1, [x, y])

    assert assembly.count(f"{space}_load") == assembly.count(f"{space}_store") == 1
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(
    ("access", "offset", "message"),
    [
        ("global_atomic_add v1, v0, s[4:5] offset:{}", 2, "an atomic must be aligned to 4"),
        ("v_mov_b32 v3, 0\nglobal_atomic_add_x2 v3, v[0:1], s[4:5] offset:{}", 4, "an atomic must be aligned to 8"),
        ("buffer_atomic_add v0, v1, s[8:11], {} offen", 1, "an atomic must be aligned to 4"),
        ("buffer_load_dword v1, s[8:11], {} offen lds", 2, "source of a load into LDS must be aligned to 4"),
        ("buffer_load_dwordx4 v1, s[8:11], {} offen lds", 1, "source of a load into LDS must be aligned to 4"),
        ("s_mov_b32 m0, {}\ns_nop 0\nglobal_load_lds_dword v1, s[4:5]", 2, "place of a load into LDS must be aligned"),
    ],
)
def test_atomics_and_loads_into_lds_must_be_aligned(access, offset, message):
    body = f"s_mov_b32 m0, 0\ns_mov_b64 exec, 7\n{access}\ns_mov_b64 exec, -1\nv_mov_b32 v10, 0"

    on_buffer(body.format(16), 256)
    with pytest.raises(EmulatorError, match=message):
        on_buffer(body.format(offset), 256)


def test_a_load_into_lds_writes_zeros_out_of_range_and_nothing_for_lanes_that_are_off():
    body = """ds_write_b32 v1, v0 offset:36
        s_waitcnt lgkmcnt(0)
        s_mov_b32 m0, 32
        s_mov_b64 exec, 13
        buffer_load_dword v1, s[8:11], 0 offen offset:4 lds
        s_mov_b64 exec, -1
        s_waitcnt vmcnt(0)
        ds_read_b32 v10, v1 offset:36"""

    assert on_buffer(body, 16)[0, :5].tolist() == [101, 1, 103, 0, 4]


def test_a_descriptor_of_another_kind_is_refused():
    with pytest.raises(EmulatorError, match="not that of a plain byte buffer"):
        on_buffer("s_mov_b32 s11, 0\nbuffer_load_dword v10, v1, s[8:11], 0 offen", 256)


@pytest.mark.parametrize("arch", TARGETS)
def test_scratch_constant_tables_and_divergent_loops(arch):
    table = np.arange(40, dtype=np.int32) * 7 - 30
    preamble = f"@table = internal addrspace(4) constant [40 x i32] [{', '.join(f'i32 {n}' for n in table)}]"
    body = """
          %private = alloca [64 x i32], addrspace(5)
          %last = urem i32 %thread, 40
          br label %loop
        loop:
          %i = phi i32 [0, %entry], [%next, %loop]
          %from = getelementptr i32, ptr addrspace(4) @table, i32 %i
          %entry.i = load i32, ptr addrspace(4) %from
          %value = add i32 %entry.i, %thread
          %to = getelementptr i32, ptr addrspace(5) %private, i32 %i
          store volatile i32 %value, ptr addrspace(5) %to
          %next = add i32 %i, 1
          %again = icmp ult i32 %i, %last
          br i1 %again, label %loop, label %done
        done:
          %half = lshr i32 %last, 1
          %back = getelementptr i32, ptr addrspace(5) %private, i32 %half
          %result = load volatile i32, ptr addrspace(5) %back
          %at = getelementptr i32, ptr addrspace(1) %out, i32 %thread
          store i32 %result, ptr addrspace(1) %at"""
    assembly, out = compiled(body, arch, "ptr addrspace(1) %out", 128, preamble), np.zeros(128, np.int32)

    emulator.launch(assembly, 1, [out])

    assert emulator.resources(assembly).scratch_bytes >= 256
    np.testing.assert_array_equal(out, table[np.arange(128) % 40 // 2] + np.arange(128))


@pytest.mark.parametrize("arch", TARGETS)
def test_a_branch_too_long_for_its_encoding(arch):
    body = """
          %skips = icmp eq i32 %group, 0
          br i1 %skips, label %done, label %long
        long:
          call void asm sideeffect ".space 200000", ""()
          store i32 7, ptr addrspace(1) %out
          br label %done
        done:"""
    assembly, out = compiled(body, arch, "ptr addrspace(1) %out"), np.zeros(1, np.int32)
    assert "s_setpc_b64" in assembly

    for workgroup, expected in ((0, 0), (1, 7)):
        emulator.launch(assembly, 2, [out], workgroups=[workgroup])
        assert out[0] == expected


@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize(
    ("operation", "kind", "combine"),
    [("add", "i64", np.add), ("umax", "i32", np.maximum), ("xor", "i32", np.bitwise_xor), ("fadd", "double", np.add)],
)
def test_atomics_of_many_lanes_on_few_addresses(arch, operation, kind, combine):
    conversion = {"i64": "zext", "i32": "bitcast", "double": "uitofp"}[kind]
    body = f"""%slot = urem i32 %thread, 24
        %at = getelementptr {kind}, ptr addrspace(1) %out, i32 %slot
        %value = {conversion} i32 %thread to {kind}
        %old = atomicrmw {operation} ptr addrspace(1) %at, {kind} %value syncscope("agent") acq_rel"""
    out, expected = np.zeros((2, 24), {"i64": np.int64, "i32": np.uint32, "double": np.float64}[kind])
    combine.at(expected, np.tile(np.arange(64) % 24, 3), np.tile(np.arange(64), 3).astype(out.dtype))

    emulator.launch(compiled(body, arch, "ptr addrspace(1) %out"), 3, [out])

    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("v_frobnicate_b32 v1, v2", "unknown opcode v_frobnicate_b32"),
        ("v_mfma_f32_16x16x32_f16 v[0:3], v[4:7], v[8:11], 0", "unknown opcode v_mfma_f32_16x16x32_f16 for gfx942"),
        ("v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[8:9], 0 abid:1", "unknown modifier abid"),
        ("ds_read_b32 v1, v2 gds", "unknown modifier gds"),
        ("v_add_u32 v1, v2, v999", "unknown operand v999"),
        ("v_add_u32 v1, v2", "takes 3 operands"),
        ("ds_read_b64 v1, v2", "v1 should be 2 registers"),
        ("v_mov_b32 v1, 0xZ", "operands cannot be read"),
        ("buffer_load_dwordx4 v1, s[8:11], 0 offen lds", "gfx942 cannot load 16 bytes"),
        ("s_xor_b32 s7, s16, v0", "takes no vector register"),
        ("v_add_u32 s7, v1, v0", "s7 should be a vector register"),
        ("ds_read_b32 v1, s2", "s2 should be a vector register"),
        ("ds_read_b32 v1, v2 offset:99999999999999999999", "out of range"),
        ("s_nop s0", "operands cannot be read"),
        (".amdhsa_user_sgpr_count 99999999999", "is not from 0 to"),
        ("s_branch nowhere", "jumps to no label"),
    ],
)
def test_what_the_emulator_does_not_know_is_named_with_its_line(line, message):
    with pytest.raises(EmulatorError, match=f"line 6: .*{message}"):
        emulator.launch(listing(line, "gfx942"), 1, [None, None])
