"""Wait states and workarounds, on lines written out from AMD's tables and LLVM's source."""

import numpy as np
import pytest

from rrfunc import emulator
from rrfunc.errors import EmulatorError
from tests.emulator.listings import descriptor, listing

ENTRY = "s_mov_b64 s[64:65], 0\nv_nop\nglobal_prefetch_b8 v0, s[64:65] scope:SCOPE_SE\n"
STORE, OVERWRITE = "buffer_store_dwordx4 v[4:7], v1, s[8:11], {} offen", "v_mov_b32 v6, 0"
F16 = "v_mfma_f32_16x16x16_f16 v[0:3], v[8:9], v[10:11], v[4:7]"
F64 = "v_mfma_f64_16x16x4f64 v[0:7], v[8:9], v[10:11], v[0:7]"
WMMA = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], v[24:31]"
CMPX = "v_cmpx_eq_u32_e32 vcc, 0, v1"


def found(body, arch):
    return emulator.hazards(listing(ENTRY * (arch == "gfx1250") + body, arch, pointers=0))


@pytest.mark.parametrize(
    ("arch", "first", "second", "needed"),
    [
        ("gfx90a", STORE.format(0), OVERWRITE, 1),
        ("gfx90a", STORE.format("s3"), OVERWRITE, 0),
        ("gfx942", STORE.format(0), OVERWRITE, 2),
        ("gfx942", STORE.format("s3"), OVERWRITE, 1),
        ("gfx950", "buffer_store_dwordx3 a[4:6], off, s[8:11], s3", "v_accvgpr_write_b32 a5, v1", 1),
        ("gfx950", "global_store_dwordx4 v[0:1], v[4:7], off", OVERWRITE, 2),
        ("gfx950", "scratch_store_dwordx4 off, v[4:7], s3", OVERWRITE, 2),
        ("gfx950", "global_atomic_cmpswap_x2 v[8:9], v[0:1], v[4:7], off sc0", OVERWRITE, 2),
        ("gfx950", "global_store_dwordx4 v[6:7], v[0:3], off", OVERWRITE, 0),
        ("gfx950", "buffer_store_dwordx2 v[6:7], v1, s[8:11], 0 offen", OVERWRITE, 0),
        ("gfx90a", "v_readfirstlane_b32 s9, v0", "buffer_load_dword v2, v1, s[8:11], 0 offen", 5),
        ("gfx90a", "v_readfirstlane_b32 s9, v0", "v_readlane_b32 s3, v1, s9", 4),
        ("gfx90a", "v_readfirstlane_b32 s9, v0", "v_add_u32 v1, s9, v1", 0),
        ("gfx942", "v_readfirstlane_b32 s9, v0", "v_add_u32 v1, s9, v1", 2),
        ("gfx942", "v_add_co_u32 v0, vcc, v0, v1", "v_addc_co_u32 v2, vcc, 0, v2, vcc", 2),
        ("gfx90a", "v_div_scale_f32 v0, vcc, v1, v2, v1", "v_div_fmas_f32 v3, v4, v5, v6", 4),
        ("gfx90a", "v_cmp_eq_u32 vcc, 0, v1", "v_mov_b32 v2, src_vccz", 5),
        ("gfx90a", OVERWRITE, "v_mov_b32_dpp v1, v6 row_shr:1 row_mask:0xf bank_mask:0xf", 2),
        ("gfx90a", CMPX, "v_mov_b32_dpp v1, v6 row_shr:1 row_mask:0xf bank_mask:0xf", 5),
        ("gfx90a", "s_mov_b32 m0, s3", "buffer_load_dword v1, s[8:11], 0 offen lds", 1),
        ("gfx90a", "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1", "s_getreg_b32 s3, hwreg(HW_REG_MODE)", 2),
        ("gfx90a", "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1", "s_getreg_b32 s3, hwreg(HW_REG_HW_ID)", 0),
        ("gfx90a", "v_dot4_i32_i8 v0, v1, v2, v0", "v_mov_b32 v3, v0", 3),
        ("gfx90a", "v_dot4_i32_i8 v0, v1, v2, v0", "v_dot4_i32_i8 v0, v3, v4, v0", 0),
        ("gfx90a", "global_load_dword v2, v1, s[4:5]", "global_load_dword v1, v3, s[4:5]", 1),
        ("gfx90a", "global_load_dword v2, v1, s[4:5]", "global_store_dword v1, v3, s[4:5]", 1),
        ("gfx90a", "s_load_dword s8, s[4:5], 0", "s_load_dwordx2 s[4:5], s[4:5], 8", 1),
        ("gfx90a", "v_exp_f32 v1, v0", "v_add_f32 v2, -|v1|, v0", 0),
        ("gfx942", "v_exp_f32 v1, v0", "v_add_f32 v2, -|v1|, v0", 1),
        ("gfx942", "v_exp_f32 v1, v0", "v_rcp_f32 v2, v1", 0),
        ("gfx942", "v_cvt_pk_fp8_f32 v6, v0, v1 op_sel:[0,0,1]", OVERWRITE, 1),
        ("gfx942", "v_cvt_pk_fp8_f32 v6, v0, v1", "v_mov_b32 v1, v6", 0),
        ("gfx942", "v_cvt_f16_f32_sdwa v6, v0 dst_sel:WORD_1 dst_unused:UNUSED_PAD", "v_mov_b32 v1, v6", 1),
        ("gfx950", "v_cvt_scalef32_pk_fp4_f32 v6, v0, v1, v2", "v_mov_b32 v1, v6", 1),
        ("gfx942", OVERWRITE, "v_readfirstlane_b32 s3, v6", 1),
        ("gfx942", CMPX, "v_writelane_b32 v2, s3, 1", 4),
        ("gfx950", OVERWRITE, "v_permlane16_swap_b32 v6, v7", 2),
        ("gfx950", CMPX, "v_permlane32_swap_b32 v6, v7", 4),
        ("gfx942", OVERWRITE, F16, 2),
        ("gfx942", CMPX, F16, 4),
        ("gfx942", F16, "v_mov_b32 v20, v3", 7),
        ("gfx950", F16, "ds_write_b32 v20, v3", 8),
        ("gfx942", F16, OVERWRITE, 3),
        ("gfx942", F16, "v_mfma_f32_16x16x16_f16 v[20:23], v[2:3], v[10:11], 0", 7),
        ("gfx942", F16, "v_mfma_f32_16x16x16_f16 v[20:23], v[8:9], v[10:11], v[2:5]", 5),
        ("gfx942", F16, "v_mfma_f32_16x16x16_f16 v[20:23], v[8:9], v[10:11], v[0:3]", 0),
        ("gfx942", F16, "v_mfma_f32_16x16x16_bf16 v[20:23], v[8:9], v[10:11], v[0:3]", 5),
        ("gfx90a", F64, "v_mov_b32 v20, v3", 11),
        ("gfx90a", F64, "global_store_dword v20, v3, s[4:5]", 18),
        ("gfx90a", F64, "v_fma_f64 v[20:21], v[22:23], v[22:23], 1.0", 2),
        ("gfx90a", f"v_mov_b32 v20, 0\n{F64}", "ds_write_b32 v20, v21", 1),
        ("gfx1201", "v_mov_b32 v1, 0", "s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)", 1),
        ("gfx1250", "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 23, 1), 1", "s_set_vgpr_msb 0", 1),
    ],
)
def test_wait_states(arch, first, second, needed):
    def with_gap(count):
        return found("\n".join([first, *["s_nop 0"] * count, second]), arch)

    assert with_gap(needed) == ()
    if needed:
        assert [hazard.instruction for hazard in with_gap(needed - 1)] == [second]


@pytest.mark.parametrize(
    ("arch", "first", "cure", "second"),
    [
        (
            "gfx1201",
            "v_wmma_f32_16x16x16_f16 v[0:7], v[8:11], v[8:11], 0",
            "v_nop",
            "v_wmma_f32_16x16x16_f16 v[16:23], v[0:3], v[8:11], 0",
        ),
        ("gfx1201", "v_cmpx_eq_u32 0, v1", "v_mov_b32 v2, v2", "v_nop\nv_permlanex16_b32 v2, v2, s0, s1"),
        ("gfx1201", "v_mov_b32 v1, s9\ns_mov_b32 s8, 0", "s_wait_alu 0xfffe", "s_add_co_i32 s3, s8, 1"),
        ("gfx1201", "v_mov_b32 v1, s8\ns_mov_b32 s8, 0", "s_load_b32 s3, s[0:1], 0", "v_mov_b32 v1, s8"),
        ("gfx1201", "v_mov_b32 v1, s8\nv_readfirstlane_b32 s8, v0", "s_wait_alu depctr_va_sdst(0)", "v_mov_b32 v1, s8"),
        (
            "gfx1201",
            "v_mov_b32 v1, vcc_lo\nv_cmp_eq_u32 vcc_lo, 0, v1",
            "s_wait_alu depctr_va_vcc(0)",
            "v_dual_mov_b32 v3, 0 :: v_dual_cndmask_b32 v2, 0, v1",
        ),
        ("gfx1250", "v_exp_f32 v1, v0", "v_nop", "v_mov_b32 v2, v1"),
        ("gfx1250", "v_exp_f32 v1, v0", "v_nop", "v_mov_b32 v0, 0"),
        ("gfx1250", f"{WMMA}\nv_nop\nv_nop\nv_nop", "v_nop", "v_mov_b32 v40, v7"),
        ("gfx1250", f"{WMMA}\nv_nop\nv_nop\nv_nop", "v_nop", "v_mov_b32 v16, 0"),
        ("gfx1250", WMMA + "\nv_nop" * 4, "v_nop", "v_wmma_f32_16x16x32_f16 v[40:47], v[0:7], v[16:23], 0"),
        ("gfx1250", "global_store_b32 v0, v1, s[4:5]", "s_wait_storecnt 0x0", "global_wb scope:SCOPE_DEV"),
        ("gfx1250", "global_load_b32 v1, v0, s[4:5]", "s_wait_loadcnt_dscnt 0x0", "global_wb scope:SCOPE_SYS"),
        ("gfx1250", "global_inv scope:SCOPE_DEV", "s_wait_loadcnt 0x0", "global_load_b32 v1, v0, s[4:5]"),
        (
            "gfx1250",
            "global_load_b32 v1, v0, s[4:5]\nglobal_load_b32 v2, v3, s[4:5]",
            "s_wait_xcnt 0x1",
            "v_mov_b32 v0, 0",
        ),
        ("gfx1250", "global_store_b32 v0, v1, s[4:5]", "s_wait_xcnt 0x0", "global_atomic_add_u32 v0, v1, s[6:7]"),
        ("gfx1250", "tensor_load_to_lds s[8:11], s[0:7]", "s_wait_tensorcnt 0xa", "tensor_load_to_lds s[8:11], s[0:7]"),
        ("gfx1250", "v_mov_b32 v1, 0", "v_nop\nv_nop", "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 0, 1), 1"),
        ("gfx1250", "s_mov_b32 s103, 0", "s_wait_alu 0", "v_mov_b32 v1, src_flat_scratch_base_hi"),
        ("gfx1250", "s_load_b32 s8, s[4:5], 0", "s_wait_kmcnt 0x0", "s_mov_b32 s5, 0"),
        ("gfx1250", "v_mov_b32 v1, 0", "s_wait_alu 0", "s_getreg_b32 s3, hwreg(HW_REG_WAVE_STATUS)"),
        ("gfx1250", "s_set_vgpr_msb 0x40", "s_set_vgpr_msb 0x4004", "v_add_f32 v1, v2, v3 /*v259*/"),
        (
            "gfx1250",
            "s_set_vgpr_msb 0x40",
            "s_set_vgpr_msb 0x4080",
            "buffer_store_b64 v[2:3] /*v[514:515]*/, v1, s[8:11], null offen",
        ),
        ("gfx1250", "s_set_vgpr_msb 0x40", "s_set_vgpr_msb 0x4001", "v_add_f32_e64 v1, -|v2 /*v258*/|, v3"),
        ("gfx1250", "s_nop 0", "s_set_vgpr_msb 0x40", "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 23, 1), 0x1001"),
    ],
)
def test_what_time_alone_does_not_cure(arch, first, cure, second):
    assert found(f"{first}\n{cure}\n{second}", arch) == ()
    assert [hazard.instruction for hazard in found(f"{first}\ns_nop 15\n{second}", arch)] == second.split("\n")[-1:]


@pytest.mark.parametrize(
    ("arch", "body"),
    [
        ("gfx1201", "s_mov_b32 s8, 0\nv_mov_b32 v1, s8"),
        ("gfx1250", "v_exp_f16 v1.l, v0.l\nv_mov_b16 v2.l, v1.h"),
        ("gfx90a", "v_lshlrev_b64 v[0:1], v7, v[8:9]"),
        ("gfx942", "v_lshlrev_b64 v[0:1], v7, v[2:3]"),
        ("gfx942:xnack-", "global_load_dword v2, v1, s[4:5]\nglobal_load_dword v1, v3, s[4:5]"),
        ("gfx942", f"{STORE.format(0)}\ns_endpgm\nelsewhere:\n{OVERWRITE}"),
    ],
)
def test_near_misses_are_no_hazards(arch, body):
    assert found(body, arch) == ()


def test_a_shift_by_the_last_register_on_gfx90a():
    assert "last register" in str(*found("v_lshlrev_b64 v[0:1], v7, v[2:3]", "gfx90a"))


@pytest.mark.parametrize(
    "entry", ["", "v_nop", "global_prefetch_b8 v0, s[64:65]", "v_nop\ns_clause 0x1\nglobal_prefetch_b8 v0, s[64:65]"]
)
def test_gfx1250s_entry_sequence(entry):
    assert "entry sequence" in str(*emulator.hazards(listing(f"{entry}\nv_mov_b32 v1, 0", "gfx1250", pointers=0)))


@pytest.mark.parametrize(
    ("arch", "body", "has"),
    [
        ("gfx942", "again:\n{pad}\nv_mov_b32 v20, v3\ns_nop 15\n" + F16 + "\ns_cbranch_scc1 again", 1),
        ("gfx942", F16 + "\ns_cbranch_scc1 past\ns_nop 15\npast:\nempty:\n{pad}\nv_mov_b32 v20, v3", 1),
        ("gfx942", F16 + "\ns_branch far\nback:\n{pad}\nv_mov_b32 v20, v3\ns_endpgm\nfar:\ns_branch back", 2),
        ("gfx942", F16 + "\ns_barrier\n{pad}\nv_mov_b32 v20, v3", 1),
    ],
    ids=["back edge", "shorter arm", "two jumps", "barrier"],
)
def test_the_shortest_path_counts(arch, body, has):
    assert found(body.format(pad=f"s_nop {6 - has}"), arch) == ()
    assert str(*found(body.format(pad=""), arch)).endswith(f"and has {has}")


def test_state_is_carried_round_loops_and_through_far_jumps():
    read_later = "again:\ns_mov_b32 s8, 0\nv_mov_b32 v1, s8\n{}"
    jump = (
        "s_set_vgpr_msb 0x40\ns_add_pc_i64 far-.Lpost_addpc0\n.Lpost_addpc0:\ns_set_vgpr_msb 0\nfar:\nv_mov_b32 v1, 0"
    )

    assert found(read_later.format(""), "gfx1201") == ()
    assert "depctr_sa_sdst" in str(*found(read_later.format("s_cbranch_scc1 again"), "gfx1201"))
    broken, wrong_bank = found(jump, "gfx1250")
    assert "does not work on gfx1250" in str(broken)
    assert "it means v1, and the hardware takes v257" in str(wrong_bank)


def test_a_launch_is_refused_before_it_writes_anything():
    fill = "".join(f"v_mov_b32 v{row}, 1\n" for row in range(4, 8))
    assembly = listing(
        f"{descriptor(8, 4, 16)}\nv_mov_b32 v1, 0\ns_mov_b32 s3, 0\n{fill}{STORE.format('s3')}\n{OVERWRITE}"
    )
    x = np.zeros(4, np.uint32)

    with pytest.raises(EmulatorError) as error:
        emulator.launch(assembly, 1, [x, None])

    assert not x.any()
    assert str(error.value) == (
        "line 16: `v_mov_b32 v6, 0`: hazard: the data of a store of over 64 bits is overwritten before the store has"
        f" read it; it needs 1 wait state after line 15: `{STORE.format('s3')}`, and has 0"
    )
    emulator.launch(assembly, 1, [x, None], checks=False)
    assert x.all()


@pytest.mark.parametrize(
    ("arch", "body", "message"),
    [
        ("gfx1100", "", "not of gfx1100"),
        ("gfx942", "s_nop", "cannot be read"),
        ("gfx942", "s_nop x", "cannot be read"),
        ("gfx942", "v_mov_b32 v[7:2], v99999999999", "cannot be read"),
    ],
)
def test_what_cannot_be_judged_is_refused(arch, body, message):
    with pytest.raises(EmulatorError, match=message):
        found(body, arch)
