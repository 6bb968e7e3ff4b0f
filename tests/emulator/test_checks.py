"""Each check fires on a correct listing that has been damaged, and only then."""

import re

import numpy as np
import pytest

from rrfunc import emulator
from rrfunc.errors import EmulatorError
from tests.emulator.listings import descriptor, listing

# Two waves exchange their inputs through LDS, twice: once from registers and once by a load straight into LDS.
EXCHANGE = f"""
    {descriptor(8, 4, 512)}
    v_lshlrev_b32 v1, 2, v0
    v_xor_b32 v2, 0x100, v1
    global_load_dword v3, v1, s[4:5]
    s_waitcnt vmcnt(0) ; loaded
    ds_write_b32 v1, v3 ; write
    s_waitcnt lgkmcnt(0) ; written
    s_barrier ; publish
    ds_read_b32 v4, v2
    s_barrier ; reuse
    v_readfirstlane_b32 s3, v1
    s_mov_b32 m0, s3
    s_nop 0
    buffer_load_dword v2, s[8:11], 0 offen lds
    s_waitcnt vmcnt(0) ; landed
    s_barrier ; republish
    ds_read_b32 v5, v2 ; second read
    s_waitcnt lgkmcnt(0) ; read
    v_add_u32 v6, v4, v5 ; add
    global_store_dword v1, v6, s[6:7]
"""


def run(body, x=None, y=None, threads=128, lds=512, grid=1, **options):
    x = np.arange(128, dtype=np.uint32) ** 2 if x is None else x
    y = np.zeros(128, np.uint32) if y is None else y
    emulator.launch(listing(body, threads=threads, lds=lds), grid, [x, y], **options)
    return y


def replaced(comment, new="", body=EXCHANGE):
    damaged, count = re.subn(rf"(?m)^.* ; {comment}$", new, body)
    assert count == 1
    return damaged


@pytest.mark.parametrize("checks", [True, False])
def test_the_undamaged_listing_is_right(checks):
    squares = np.arange(128) ** 2

    np.testing.assert_array_equal(run(EXCHANGE, checks=checks), squares + np.roll(squares, 64))


@pytest.mark.parametrize(
    ("comment", "new", "message"),
    [
        ("loaded", "", r"`ds_write_b32 v1, v3`, wave 0 .*v3 is used before the wait .*global_load_dword"),
        ("loaded", "s_waitcnt vmcnt(1)", "v3 is used before the wait"),
        ("read", "s_waitcnt lgkmcnt(1)", "v5 is used before the wait"),
        ("loaded", "v_mov_b32 v3, 0\ns_waitcnt vmcnt(0)", "`v_mov_b32 v3, 0`.*v3 is used before the wait"),
        ("written", "", "`ds_read_b32 v4, v2`.*LDS race: lane 0 reads LDS address 256, written by wave 1"),
        ("publish", "", "`ds_read_b32 v4, v2`.*LDS race"),
        ("written", "s_barrier\ns_waitcnt lgkmcnt(0)\nds_read_b32 v7, v2", "`ds_read_b32 v7, v2`.*LDS race"),
        ("reuse", "", "offen lds`.*LDS race: lane 0 writes address 256, which wave 0 reads"),
        ("landed", "", "`ds_read_b32 v5, v2`.*before the wait that completes the load into it by wave 1"),
        ("landed", "ds_read_b32 v7, v1", "before the wait that completes the load into it by wave 0"),
        ("landed", "ds_write_b32 v1, v1", "writes LDS address .* before the wait that completes the load"),
        ("republish", "", "`ds_read_b32 v5, v2`.*LDS race"),
        ("write", "v_and_b32 v7, 0xff, v1\nds_write_b32 v7, v3", "LDS race: lane 0 writes LDS address 0"),
        ("write", "ds_write_b32 v1, v3\nds_write_b32 v2, v3", "`ds_write_b32 v2, v3`.*LDS race"),
        ("write", "ds_write_b32 v1, v3 offset:4", "wave 1 .*lane 63 writes 4 bytes at LDS address 512, outside"),
        ("second read", "ds_read_b32 v5, v2 offset:1", "wave 0 .*reads 4 bytes at LDS address 509, outside"),
        ("write", "", "global_store_dword.*undefined data reaches memory: in lane 0, its data"),
        ("write", "ds_write_b16 v1, v3", "undefined data reaches memory"),
        ("add", "v_add_u32 v6, v4, v9", "undefined data reaches memory"),
        ("add", "v_add_u32 v6, s20, v4", "undefined data reaches memory"),
        (
            "add",
            "v_mov_b32 v6, 0\nv_and_b32 v1, 4, v9",
            "undefined data reaches memory: in lane 0, whether|its address",
        ),
        ("add", "s_mov_b32 exec_hi, 0\nv_mov_b32 v6, 1\ns_mov_b32 exec_hi, -1", "undefined data .* in lane 32"),
        ("add", "v_mov_b32 v6, 0\nv_cmp_gt_i32 vcc, 0, v9\ns_mov_b64 exec, vcc", "whether it writes"),
        ("add", "s_trap 2", "the kernel trapped"),
    ],
)
def test_damage_is_caught(comment, new, message):
    with pytest.raises(EmulatorError, match=message):
        run(replaced(comment, new))


def test_a_fault_names_its_line_wave_and_workgroup():
    body = "s_cmp_eq_u32 s2, 2\ns_cselect_b32 s3, 4, 0\nv_lshl_add_u32 v1, v0, 2, s3\nglobal_store_dword v1, v0, s[6:7]"
    line = listing(body).splitlines().index("global_store_dword v1, v0, s[6:7]") + 1

    with pytest.raises(EmulatorError) as error:
        run(body, grid=4)

    assert str(error.value) == (
        f"line {line}: `global_store_dword v1, v0, s[6:7]`, wave 1 of workgroup (2, 0, 0):"
        " lane 63 writes 4 bytes outside every argument, at byte 512 of argument 1, which has 512"
    )


def test_a_load_outside_its_view_is_caught_although_the_buffer_goes_on():
    with pytest.raises(EmulatorError, match=r"wave 1 .*lane 63 reads 4 bytes outside every argument"):
        run(EXCHANGE, x=np.zeros(1000, np.uint32)[:127])


def test_a_store_to_a_read_only_array_is_caught():
    with pytest.raises(EmulatorError, match="argument 1, which is read-only"):
        run(EXCHANGE, y=np.frombuffer(bytes(512), np.uint32))


def test_only_a_wait_for_zero_completes_a_scalar_load():
    body = "s_load_dword s8, s[4:5], 0\ns_load_dword s9, s[4:5], 4\ns_waitcnt lgkmcnt({})\nv_mov_b32 v1, s8"

    run(body.format(0))
    with pytest.raises(EmulatorError, match="s8 is used before the wait"):
        run(body.format(1))


def test_the_first_of_two_loads_into_one_place_does_not_complete_the_second():
    load = "buffer_load_dword v1, s[8:11], {} offen lds\n"
    body = f"{descriptor(8, 4, 512)}\ns_mov_b32 m0, 0\nv_lshlrev_b32 v1, 2, v0\n{load.format(0)}{load.format(4)}"

    run(f"{body}s_waitcnt vmcnt(0)\nds_read_b32 v2, v1", threads=64)
    with pytest.raises(EmulatorError, match="before the wait that completes the load"):
        run(f"{body}s_waitcnt vmcnt(1)\nds_read_b32 v2, v1", threads=64)


SECOND_WAVE_SKIPS = "v_readfirstlane_b32 s3, v0\ns_cmp_eq_u32 s3, 64\ns_cbranch_scc1 other\n"


def test_barriers_match_by_count_and_not_by_line():
    tail = EXCHANGE[EXCHANGE.index("s_barrier ; publish") :]
    body = EXCHANGE.replace(tail, f"{SECOND_WAVE_SKIPS}{tail}\ns_endpgm\nother:\n{tail}")

    np.testing.assert_array_equal(run(body), run(EXCHANGE))


def test_a_barrier_that_one_wave_never_reaches_is_caught():
    with pytest.raises(EmulatorError, match=r"`s_barrier`, wave 0 .*wave 1 never reaches this barrier"):
        run(f"{SECOND_WAVE_SKIPS}s_barrier\nother:")


def test_waves_may_write_one_value_to_one_place_and_different_bytes_of_a_dword():
    body = """
        v_and_b32 v1, 63, v0
        v_lshlrev_b32 v2, 2, v1
        ds_write_b16 v2, v1 offset:2
        v_lshrrev_b32 v3, 6, v0
        v_add_u32 v4, v2, v3
        ds_write_b8 v4, v3
        s_waitcnt lgkmcnt(0)
        s_barrier
        ds_read_b32 v5, v2
        s_waitcnt lgkmcnt(0)
        global_store_dword v2, v5, s[6:7]
    """

    np.testing.assert_array_equal(run(body)[:64], np.arange(64) << 16 | 0x100)


def test_undefined_bits_that_cannot_change_the_result_are_no_fault():
    body = """
        v_lshlrev_b32 v1, 2, v0
        v_lshl_or_b32 v2, v9, 16, v0
        v_and_b32 v3, 0xffff, v2
        v_mad_u64_u32 v[4:5], vcc, v3, 3, v[2:3]
        global_store_short v1, v4, s[6:7]
    """

    np.testing.assert_array_equal(run(body), 4 * np.arange(128))


def test_a_product_with_an_undefined_row_is_undefined_only_in_that_row():
    body = """
        v_lshlrev_b32 v1, 2, v0
        v_mov_b32 v3, 1.0
        s_and_b32 exec_lo, exec_lo, -2
        v_mov_b32 v2, 1.0
        s_mov_b64 exec, -1
        s_nop 0
        v_mfma_f32_16x16x4_f32 v[4:7], v2, v3, 0
        s_nop 9
        global_store_dword v1, v{}, s[6:7]
    """

    assert set(run(body.format(5), threads=64)[:64].view(np.float32)) == {4.0}
    with pytest.raises(EmulatorError, match="undefined data reaches memory"):
        run(body.format(4), threads=64)


COUNTED_LOOP = "s_mov_b32 s3, 0\nagain:\ns_add_u32 s3, s3, 1 ; step\ns_cmp_lt_u32 s3, 300\ns_cbranch_scc1 again"
SPIN = """
    v_mov_b32 v1, 0
    s_cmp_eq_u32 s2, 1
    s_cbranch_scc0 again
    v_mov_b32 v2, 1
    global_store_dword v1, v2, s[6:7] sc1 ; release
    s_endpgm
    again:
    v_add_u32 v3, 1, v3
    global_load_dword v2, v1, s[6:7] sc1
    s_waitcnt vmcnt(0)
    v_cmp_eq_u32 vcc, 0, v2
    s_cbranch_vccnz again
"""


@pytest.mark.parametrize("max_work", [None, emulator.DEFAULT_MAX_WORK])
@pytest.mark.parametrize(
    ("body", "comment", "reason"),
    [(COUNTED_LOOP, "step", "nothing that could end it"), (SPIN, "release", "no running")],
)
def test_a_launch_that_makes_no_progress_is_caught(body, comment, reason, max_work):
    run(body, grid=2, max_work=max_work)
    with pytest.raises(EmulatorError, match=f"line .*wave 0 .*makes no progress.*{reason}"):
        run(replaced(comment, body=body), grid=2, max_work=max_work)


def test_a_seed_changes_the_order_of_workgroups_and_repeats_it():
    body = """
        s_mov_b64 exec, 1
        v_mov_b32 v1, 1
        global_atomic_add v2, v0, v1, s[4:5] sc0
        s_waitcnt vmcnt(0)
        v_lshlrev_b32 v2, 2, v2
        v_mov_b32 v3, s2
        global_store_dword v2, v3, s[6:7]
    """
    plain, first, again, second = (run(body, threads=64, grid=16, seed=seed)[:16].tolist() for seed in (None, 1, 1, 2))

    assert plain == sorted(first) == sorted(second) == list(range(16))
    assert plain != first == again != second
