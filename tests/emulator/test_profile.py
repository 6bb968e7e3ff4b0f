"""Counts, bank conflicts and the cycle model, on loops whose answers can be worked out by hand."""

import numpy as np
import pytest

import rrfunc as rr
from rrfunc import emulator
from rrfunc.emulator import profiling
from rrfunc.errors import LimitError
from tests.emulator.listings import descriptor, listing

MULTIPLY = "v_mfma_f32_16x16x32_f16 v[20:23], v[24:27], v[28:31], v[20:23]\n"
LOAD = "buffer_load_dwordx4 v[4:7], v1, s[8:11], 0 offen\n"
READ = "ds_read_b128 v[8:11], v2\n"


def looped(body, iterations=100, lds_stride=16, arch="gfx950", threads=256):
    return listing(
        f"""{descriptor(8, 4, 4096)}
        v_lshlrev_b32 v1, 4, v0
        v_mul_lo_u32 v2, v0, {lds_stride}
        s_mov_b32 s3, {iterations}
        again:
        {body}
        s_sub_u32 s3, s3, 1
        s_cmp_lg_u32 s3, 0
        s_cbranch_scc1 again""",
        arch,
        threads,
        lds=65536,
    )


def profile(body, grid=1, **options):
    return emulator.profile(looped(body, **options), grid, [np.empty(4096, np.uint8), None])


def test_counts_cover_the_whole_launch():
    result = profile(LOAD + READ + MULTIPLY * 3, grid=10, iterations=5000)
    iterations = 10 * 4 * 5000

    assert (result.instructions.mfma, result.instructions.lds, result.instructions.vmem) == (
        3 * iterations,
        iterations,
        iterations,
    )
    assert (result.bytes_loaded, result.bytes_stored, result.memory_bytes) == (1024 * iterations, 0, 4096)
    assert result.loop.iterations == 5000


def test_a_launch_can_return_its_profile():
    launch = (looped(LOAD, iterations=3), 2, [np.empty(4096, np.uint8), None])

    assert emulator.launch(*launch, profile=True) == emulator.profile(*launch)
    assert "24,576 bytes loaded" in str(emulator.profile(*launch))


def test_three_instructions_hide_under_a_multiply_and_a_fourth_does_not():
    cycles = [profile((MULTIPLY + "v_mov_b32 v3, 0\n" * count) * 64 + MULTIPLY).loop.cycles for count in (0, 3, 4)]

    assert cycles == [65 * 16, 65 * 16, 64 * 20 + 16]


@pytest.mark.parametrize(
    ("multiply", "threads", "occupancy"),
    [
        (MULTIPLY, 256, 1),
        (MULTIPLY, 512, 1),
        (MULTIPLY, 64, 0.25),
        ("v_mfma_f32_16x16x16_f16 v[20:23], v[24:25], v[28:29], v[20:23]\n", 256, 0.5),
        ("v_mfma_f32_16x16x32_fp8_fp8 v[20:23], v[24:25], v[28:29], v[20:23]\n", 256, 0.5),
    ],
)
def test_occupancy_is_measured_against_the_fastest_instruction(multiply, threads, occupancy):
    assert profile(multiply * 16, threads=threads).loop.occupancy == occupancy


@pytest.mark.parametrize(
    ("arch", "access", "stride", "cycles"),
    [
        ("gfx950", READ, 16, None),
        ("gfx950", READ, 0, None),
        ("gfx950", READ, 256, (64, 4)),
        ("gfx942", READ, 128, (64, 8)),
        ("gfx942", READ, 144, None),
        ("gfx942", "ds_read_b32 v8, v2", 8, (4, 2)),
        ("gfx950", "ds_read_b64 v[8:9], v2", 16, (4, 2)),
        ("gfx950", "ds_write_b128 v2, v[8:11]", 32, (16, 8)),
        ("gfx1201", "ds_load_b128 v[8:11], v2", 64, (16, 4)),
    ],
)
def test_bank_conflicts(arch, access, stride, cycles):
    conflicts = profile(access, lds_stride=stride, arch=arch).bank_conflicts

    assert [(c.cycles, c.conflict_free_cycles) for c in conflicts] == ([cycles] if cycles else [])
    assert all(
        c.in_main_loop and c.instruction == access.strip() and c.is_read == ("write" not in access) for c in conflicts
    )


def test_cycles_rise_with_bank_conflicts():
    body = (READ + MULTIPLY * 2) * 16

    assert profile(body, lds_stride=256).loop.cycles > 4 * profile(body, lds_stride=16).loop.cycles


def test_cycles_rise_with_a_full_wait_after_each_load():
    counted, full = (profile((f"{LOAD}s_waitcnt vmcnt({count})\n" + MULTIPLY * 8) * 16).loop for count in (15, 0))

    assert counted.occupancy > 0.95
    assert full.cycles > 4 * counted.cycles


def test_cycles_rise_with_all_loads_bunched_before_the_multiplies():
    spread, bunched = (
        profile(body + "s_barrier").loop for body in ((LOAD + MULTIPLY * 8) * 16, LOAD * 16 + MULTIPLY * 128)
    )

    assert bunched.cycles > 1.2 * spread.cycles


@pytest.mark.parametrize("threads", [256, 512])
def test_extrapolated_loops_agree_with_simulating_every_iteration(threads, monkeypatch):
    body = (LOAD + READ + MULTIPLY * 4) * 4 + "s_waitcnt vmcnt(4) lgkmcnt(0)\ns_barrier"
    extrapolated = profile(body, grid=512, iterations=150, threads=threads).cycles

    monkeypatch.setattr(profiling._Timer, "_settled", lambda self, header: 100)

    assert extrapolated == pytest.approx(profile(body, grid=512, iterations=150, threads=threads).cycles, rel=0.03)


def test_a_launch_takes_its_rounds_of_workgroups_or_its_bytes():
    one, full, three_rounds = (profile(MULTIPLY * 64, grid=grid) for grid in (1, 512, 1025))
    stream = "s_lshl_b32 s3, s2, 12\nv_lshl_add_u32 v1, v0, 4, s3\nglobal_load_dwordx4 v[4:7], v1, s[4:5]"
    streaming = emulator.profile(listing(stream, threads=256), 2**16, [np.empty(2**28, np.uint8), None])

    assert (one.resident_workgroups, full.resident_workgroups) == (1, 2)
    assert three_rounds.cycles == 2 * full.cycles + one.cycles
    assert streaming.seconds == pytest.approx(2**28 / 8e12)


def test_the_main_loop_is_the_innermost_one_with_the_most_multiplies():
    body = f"""{MULTIPLY * 9}
        tail:\n{MULTIPLY}s_cbranch_vccz tail
        copy:\n{LOAD * 20}s_cbranch_vccz copy
        main:\n{MULTIPLY * 2}s_cbranch_execz skip\nv_accvgpr_read_b32 v3, a0\nskip:\ns_cbranch_vccz main"""

    mix = emulator.main_loop(looped(body))

    assert (mix, mix.overhead) == (emulator.Mix(mfma=2, salu=2, accumulator_copy=1), 1.5)
    assert emulator.main_loop(listing(MULTIPLY)).total == 0


def test_extrapolated_outer_loops_agree_with_simulating_every_iteration(monkeypatch):
    inner = f"{LOAD}{MULTIPLY * 8}s_waitcnt vmcnt(1)\ns_sub_u32 s12, s12, 1\ns_cmp_lg_u32 s12, 0\ns_cbranch_scc1 inner"
    body = f"s_mov_b32 s12, 40\ninner:\n{inner}\n{READ * 50}s_waitcnt vmcnt(0) lgkmcnt(0)"
    extrapolated = profile(body, iterations=50).cycles

    monkeypatch.setattr(profiling._Timer, "_settled", lambda self, header: 100)

    assert extrapolated == pytest.approx(profile(body, iterations=50).cycles, rel=0.03)


def test_an_iteration_count_is_followed_through_a_spill_and_a_masked_write():
    body = f"""v_mov_b32 v5, 7
        s_mov_b64 exec, 2
        v_mov_b32 v5, 9
        s_mov_b64 exec, -1
        scratch_store_dwordx2 off, v[4:5], off offset:8 ; 8-byte Folded Spill
        v_mov_b32 v5, 0
        scratch_store_dword off, v5, off ; 4-byte Folded Spill
        scratch_load_dword v6, off, off offset:12 ; 4-byte Folded Reload
        v_readlane_b32 s3, v6, 0
        again:
        {MULTIPLY}s_sub_u32 s3, s3, 1\ns_cmp_lg_u32 s3, 0\ns_cbranch_scc1 again"""
    assembly = listing(body).replace(".end_amdhsa_kernel", ".amdhsa_private_segment_fixed_size 16")

    assert emulator.profile(assembly, 1, [None, None]).loop.iterations == 7


def nest(*bounds, body=MULTIPLY):
    """Loops within loops. The counter of loop n is s[20+n], so a bound may be an outer one's."""
    for depth, bound in reversed(list(enumerate(bounds))):
        counter, label = f"s{20 + depth}", f"loop{depth}"
        body = f"""s_mov_b32 {counter}, 0
            {label}:
            s_add_u32 {counter}, {counter}, 1
            {body}
            s_cmp_lt_u32 {counter}, {bound}
            s_cbranch_scc1 {label}"""
    return body


WIDE_COUNTER = f"""s_mov_b64 s[20:21], 0
    s_mov_b32 s22, 5
    s_mov_b32 s23, 3
    again:
    {MULTIPLY}s_add_u32 s20, s20, 1
    s_addc_u32 s21, s21, 0
    s_cmp_lg_u64 s[20:21], s[22:23]
    s_cbranch_scc1 again"""
EXIT_BY_FLAG = f"""s_mov_b32 s20, 0
    again:
    {MULTIPLY}s_add_u32 s20, s20, 1
    s_mov_b32 s21, 0
    s_cmp_eq_u32 s20, 7000000
    s_cbranch_scc0 flagged
    s_mov_b32 s21, 1
    flagged:
    s_cmp_eq_u32 s21, 0
    s_cbranch_scc1 again"""
ITERATIONS_BY_LANE = f"""v_mul_lo_u32 v1, v0, 1000
    again:
    {MULTIPLY}v_add_u32 v1, -1, v1
    v_cmp_lt_i32 vcc, 0, v1
    s_and_b64 exec, exec, vcc
    s_cbranch_execnz again"""
SPILLED_COUNTER = f"""v_mov_b32 v5, 0
    scratch_store_dword off, v5, off ; 4-byte Folded Spill
    again:
    scratch_load_dword v5, off, off ; 4-byte Folded Reload
    {MULTIPLY}v_add_u32 v5, 1, v5
    scratch_store_dword off, v5, off ; 4-byte Folded Spill
    v_cmp_gt_u32 vcc, 3000000, v5
    s_cbranch_vccnz again"""


@pytest.mark.parametrize(
    ("body", "iterations"),
    [
        (nest(10**9), 10**9),
        (nest(10**6, 3), 3 * 10**6),
        (nest(1001, 5, 70001), 1001 * 5 * 70001),
        (nest(*[999] * 4), 999**4),
        (nest(20000, "s20"), pytest.approx(20000 * 20001 // 2, rel=1e-3)),
        (WIDE_COUNTER, 3 * 2**32 + 5),
        (EXIT_BY_FLAG, 7000000),
        (ITERATIONS_BY_LANE, 63000),
        (SPILLED_COUNTER, 3000000),
    ],
    ids=["long", "long outer", "three deep", "four deep", "triangle", "64 bits", "flag", "by lane", "spilled"],
)
def test_long_loops_are_counted_without_being_followed(body, iterations):
    """To follow every iteration of any of these would pass the limit of steps."""
    assembly = listing(body).replace(".end_amdhsa_kernel", ".amdhsa_private_segment_fixed_size 4")

    result = emulator.profile(assembly, 1, [None, None])

    assert result.instructions.mfma == result.loop.iterations == iterations
    assert result.cycles >= 0.99 * 16 * result.loop.iterations
    assert emulator.estimate(assembly, 1, [None, None]).work > 12 * result.loop.iterations


def test_a_loop_whose_end_cannot_be_foreseen_is_refused(monkeypatch):
    monkeypatch.setattr("rrfunc.emulator.tracing._LONGEST_TRACE", 5000)
    monkeypatch.setattr("rrfunc.emulator.rehearsal._STEPS_REHEARSED", 5000)
    body = "s_mov_b32 s3, 3\nagain:\ns_mul_i32 s3, s3, 5\ns_cmp_lg_u32 s3, 3\ns_cbranch_scc1 again"

    with pytest.raises(LimitError, match="cannot tell when these loops end"):
        emulator.profile(listing(body), 1, [None, None])


def test_a_few_busy_workgroups_count_as_few():
    """Only the last column of tiles, one in 50, takes the narrow path."""
    matrix = rr.Tensor(rr.f16, 2, align=16, multiples=(1, 64))
    command = rr.trace(lambda a, b: (a @ b.T).astype(rr.f16), matrix, matrix)
    kernel = rr.compile(command, "gfx950", rr.Schedule(tile=(128, 128, 64), xcc_remap=1))

    def profile(rows, columns):
        return kernel.profile(np.empty((rows, 64), np.float16), np.empty((columns, 64), np.float16))

    whole, few_cut, all_cut = profile(1 << 15, 6400), profile(1 << 15, 6399), profile(50 << 15, 127)

    for figure in (lambda each: each.compute_cycles, lambda each: each.instructions.vmem):
        assert 0 < figure(few_cut) - figure(whole) < (figure(all_cut) - figure(whole)) / 6
