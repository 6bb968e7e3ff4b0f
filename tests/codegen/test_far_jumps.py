"""Kernels whose branches span more than 128 KiB."""

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.codegen import far_jumps, llvm
from rrfunc.runtime.compiling import lower
from tests.gemm.support import operand

LONG_LOOP = {"tile": (32, 32, 80), "waves": (1, 1), "instruction": (16, 16, 16), "stages": 3, "unroll": 6}
LONG_LOOP |= {"interleave": False, "load_scale_a": "GlobalToVGPR", "stream_k": "two_tile", "workgroups": 1}


def test_no_comparison_is_kept_across_a_far_jump(monkeypatch):
    a, a_values = operand(0, (83, 3), rr.fp4, k_axis=-1, scaled=True, accumulator=rr.f32)
    b, b_values = operand(0, (3, 3, 122), rr.fp6, k_axis=-2, scaled=True, accumulator=rr.f32)
    b = rr.BlockScaled(rr.Stored.of(b.stored_data.unpack(), -1), b.scales, -2)
    a, b = (each.with_layout(scales=rr.pre_swizzle_scale_gfx950()) for each in (a, b))
    kernel = rr.jit(np.matmul, "emulator:gfx1201", rr.Schedule(**LONG_LOOP)).kernel(a, b)

    assert far_jumps.has_far_jump(kernel.assembly) and far_jumps.has_far_jump(kernel.code_object)
    assert np.array_equal(kernel(a, b, device="emulator"), a_values @ b_values)
    monkeypatch.setattr(far_jumps, "NO_CONDITION_ACROSS_BRANCHES", {})
    assert "SCC is read" in str(*rr.emulator.hazards(llvm.assembly(kernel.llvm_ir, "gfx1201")))


def long_kernel(target):
    """Short as LLVM text, since each division becomes a hundred instructions."""
    matrix, schedule = rr.Tensor(rr.i8, 2, align=16), rr.Schedule(tile=(128, 64, 64), waves=(1, 2), stream_k="standard")
    return lower(rr.trace(lambda a, n: n // (a @ a.T).astype(rr.i64), matrix, rr.Scalar(rr.i64)), target, schedule)


def test_a_far_jump_is_found_alike_in_the_listing_and_the_object(monkeypatch):
    monkeypatch.setattr(far_jumps, "LIKELY_LINES", 1 << 30)
    text, used, switched = long_kernel("gfx1201").llvm_ir, [], llvm._switched
    monkeypatch.setattr(
        llvm, "_switched", lambda options: used.append("-disable-machine-cse" in options) or switched(options)
    )

    llvm.assembly(text, "gfx1201")
    llvm.relocatable(text, "gfx1201")

    assert used == [False, True, False, True]


@pytest.mark.parametrize("form", ["assembly", "code_object"])
def test_gfx1250s_broken_jump_is_refused(form):
    with pytest.raises(rr.UnsupportedError, match="s_add_pc_i64"):
        getattr(long_kernel("gfx1250"), form)
