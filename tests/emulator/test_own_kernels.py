"""The checks and the cycle model on rrfunc's own GEMMs."""

import re
from collections import Counter
from functools import cache

import numpy as np
import pytest

import rrfunc as rr
from benchmarks.gemms import Gemm
from rrfunc.emulator.isa.addressing import BufferLocator
from rrfunc.emulator.machine import Batch
from rrfunc.emulator.skipping import Loop
from rrfunc.ir.schedule import STREAM_K_MODES
from tests.emulator.listings import DELETIONS, TARGETS


@cache
def gemm(arch, stream_k=None, tile=(128, 128, 64)):
    operands = rr.Tensor(rr.f16, rank=2, align=16), rr.Tensor(rr.f16, rank=2, align=16)
    schedule = rr.Schedule(tile=tile, stream_k=stream_k, workgroups=stream_k and 5)
    return rr.compile(rr.trace(lambda a, b: a @ b.T, *operands), arch, schedule=schedule)


def check(kernel, m=150, n=136, k=328, **options):
    a, b = (np.random.default_rng(rows).integers(-3, 4, (rows, k)).astype(np.float16) for rows in (m, n))

    np.testing.assert_array_equal(kernel(a, b, device=rr.Emulator(**options)), a.astype("f4") @ b.astype("f4").T)


@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("deletion", DELETIONS)
def test_deleted_synchronisation_is_caught(arch, deletion):
    kernel, (damage, message) = gemm(arch), DELETIONS[deletion]

    with pytest.raises(rr.EmulatorError, match=message):
        check(rr.Kernel(kernel.manifest, kernel.llvm_ir, assembly=damage(kernel.assembly)))


@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("counts_soffset", [True, False])
def test_results_hold_whether_or_not_the_range_check_counts_soffset(arch, counts_soffset, monkeypatch):
    """AMD's manuals and its emulator disagree, so a kernel must be right under both readings."""
    if not counts_soffset:
        monkeypatch.setattr(BufferLocator, "room", staticmethod(lambda records, offsets, soffset: records - offsets))

    check(gemm(arch))


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_stream_k_in_any_order_of_workgroups(arch):
    for seed in range(3):
        check(gemm(arch, "standard"), seed=seed)


@pytest.mark.parametrize("arch", TARGETS)
def test_the_profile_counts_the_work_of_the_product(arch):
    size, kernel = 8192, gemm(arch)
    m, n, k = map(int, re.search(r"v_[mw][fm]ma\w+?_(\d+)x(\d+)x(\d+)", kernel.assembly).groups())

    profile = kernel.profile(*np.empty((2, size, size), np.float16))

    assert profile.instructions.mfma * m * n * k == size**3
    assert profile.bytes_stored == 4 * size**2
    assert profile.bytes_loaded == pytest.approx(2 * 2 * size**3 / 128, rel=0.05)
    assert profile.loop.cycles >= profile.loop.matrix_cycles
    assert 0 < profile.occupancy < profile.loop.occupancy <= 1


@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("stream_k", [None, "standard"])
def test_the_profile_follows_the_path_of_the_busiest_workgroup(arch, stream_k, monkeypatch):
    """Under Stream-K that is the last to arrive, which adds up the others' sums."""
    kernel, executed, execute = gemm(arch, stream_k), Counter(), Batch.execute

    def counting(batch, waves):
        for group in waves.ids // batch.dispatch.waves_per_group:
            executed[batch.workgroups[group]] += len(batch.program.steps[waves.block])
        execute(batch, waves)

    monkeypatch.setattr(Batch, "execute", counting)
    check(kernel, 128, 128, 64 * 40)

    profile = kernel.profile(*np.empty((2, 128, 64 * 40), np.float16))

    assert profile.instructions.total == max(executed.values()) * len(executed)


def test_a_long_stream_k_launch_is_timed_by_a_workgroup_with_a_full_share():
    shape = 8192, 18432, 16384
    gemm = Gemm("gfx942", "f16", (256, 256, 64))
    profile = gemm.compile(stream_k="two_tile").profile(*gemm.arguments(*shape))

    assert profile.cycles >= np.prod(shape) / 16**3 * 16 / (4 * 304)


@pytest.mark.parametrize("mode", STREAM_K_MODES)
def test_skipping_iterations_gives_the_profile_that_following_them_does(mode, monkeypatch):
    kernel, arguments = gemm("gfx942", mode, tile=(32, 32, 32)), np.empty((2, 352, 448), np.float16)
    skipped = kernel.profile(*arguments)

    monkeypatch.setattr(Loop, "start_iteration", lambda *_: None)
    followed = kernel.profile(*arguments)

    assert skipped.instructions == followed.instructions
    assert skipped.bytes_loaded == followed.bytes_loaded
    assert skipped.cycles == pytest.approx(followed.cycles, rel=0.01)


def test_few_workgroups_with_many_tiles_each_are_profiled():
    size = 16384

    profile = gemm("gfx942", "standard", tile=(32, 32, 32)).profile(*np.empty((2, size, size), np.float16))

    assert profile.instructions.mfma * 16**3 == pytest.approx(size**3, rel=1e-4)
