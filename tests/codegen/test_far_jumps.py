"""Kernels whose branches span more than 128 KiB."""

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.codegen import far_jumps, llvm
from rrfunc.runtime.compiling import lower
from tests.emulator.listings import module_text

TWICE_COMPARED = """
    %skips = icmp slt i32 %n, 5
    br i1 %skips, label %far, label %near, !prof !{{!"branch_weights", i32 1, i32 99}}
near:
    {filler}
    ret void
far:
    %again = icmp slt i32 %n, 5
    %chosen = select i1 %again, i32 %n, i32 77
    store i32 %chosen, ptr addrspace(1) %p
"""


@pytest.fixture
def short_branches():
    llvm._binding().set_option("test", "-amdgpu-s-branch-bits=5")
    yield
    llvm._binding().set_option("test", "-amdgpu-s-branch-bits=16")


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_no_comparison_is_kept_across_a_far_jump(target, monkeypatch, short_branches):
    body = TWICE_COMPARED.format(filler="store volatile i32 %n, ptr addrspace(3) null\n" * 40)
    text, result = module_text(body, "ptr addrspace(1) %p, i32 %n"), np.zeros(1, np.int32)

    rr.emulator.launch(listing := llvm.assembly(text, target), 1, [result, np.int32(3)])

    assert far_jumps.has_far_jump(listing) and result[0] == 3
    monkeypatch.setattr(far_jumps, "NO_CONDITION_ACROSS_BRANCHES", {})
    assert "SCC is read" in str(*rr.emulator.hazards(llvm.assembly(text, target)))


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
