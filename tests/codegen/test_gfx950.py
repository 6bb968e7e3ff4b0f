"""The wait state that LLVM 22 leaves out after the longest matrix instructions."""

import pytest

import rrfunc as rr
from rrfunc.codegen import gfx950, llvm
from tests.emulator.listings import by_llvmlite, module_text


def text_with(gap):
    """The result is stored `gap` instructions after it is made."""
    operands = "<8 x i32> %a, <8 x i32> %a, <16 x float> zeroinitializer, i32 0, i32 0"
    body = f"""%a = load volatile <8 x i32>, ptr addrspace(1) %p
        %d = call <16 x float> @llvm.amdgcn.mfma.scale.f32.32x32x64.f8f6f4({operands}, i32 0, i32 %thread, i32 0, i32 1)
        {"call void @llvm.amdgcn.s.setprio(i16 0)" * gap}
        %one = extractelement <16 x float> %d, i32 0
        store volatile float %one, ptr addrspace(1) %p"""
    return module_text(body, "ptr addrspace(1) %p")


def test_no_distance_lacks_a_wait_state():
    texts = [text_with(gap) for gap in range(14, 23)]

    assert any(rr.emulator.hazards(by_llvmlite(text, "gfx950")) for text in texts)
    assert not any(rr.emulator.hazards(llvm.assembly(text, "gfx950")) for text in texts)


def test_the_object_gets_the_same_wait_as_the_listing():
    finished = llvm.relocatable(text_with(18), "gfx950")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gfx950, "finish", lambda code: code)
        unfinished = llvm.relocatable(text_with(18), "gfx950")
    nop = llvm.relocatable(module_text("call void @llvm.amdgcn.s.nop(i16 1)", ""), "gfx950")

    words = [[each[at : at + 4] for at in range(0, len(each), 4)] for each in (finished, unfinished, nop)]
    (changed,) = [new for new, old in zip(*words[:2], strict=True) if new != old]
    assert changed in words[2]
    assert "incperflevel" not in llvm.assembly(text_with(18), "gfx950")
