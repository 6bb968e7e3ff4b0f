"""What gfx1250 needs and LLVM 22 omits. Nothing emulates it, so these read listings and assemble them."""

import re
from functools import cache

import pytest

import rrfunc as rr
from rrfunc.codegen import gfx1250, llvm
from rrfunc.rocroller.job import plan
from tests.codegen.objects import assemble, meaning, with_lld

FP8 = rr.Tensor(rr.fp8, rank=2, align=16, multiples=(16, 128))
MX = {"scale_A": "Separate", "scale_B": "Separate", "trans_A": "T", "M": 4096, "N": 4096, "K": 4096, "arch": "gfx1250"}
KERNELS = {
    "fp8": lambda: rr.compile(rr.trace(lambda a, b: a @ b.T, FP8, FP8), "gfx1250", rr.Schedule(problem=(4096,) * 3)),
    "mxfp6": lambda: plan(MX | {"type_A": "fp6", "type_B": "fp6"}).generate().kernel,
    "Stream-K": lambda: plan(MX | {"type_A": "fp8", "type_B": "fp8", "streamK": "Standard"}).generate().kernel,
}
ENTRY = [
    "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1",
    "s_mov_b64 s[64:65], 0",
    "v_nop",
    "global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE",
]
STARTS_IN_A_HIGH_BANK = """target triple = "amdgcn-amd-amdhsa"
define amdgpu_kernel void @high() "amdgpu-flat-work-group-size"="32,32" {
entry:
  %lane = call i32 @llvm.amdgcn.workitem.id.x()
  call void asm sideeffect "", "LOW_BANK"()
  store volatile i32 %lane, ptr addrspace(3) null
  ret void
}""".replace("LOW_BANK", ",".join(f"~{{v{number}}}" for number in range(256)))


def instructions(listing):
    lines = (line.partition(";")[0].strip() for line in listing.partition(".rodata")[0].splitlines())
    return [line for line in lines if line and line[0] != "." and line[-1] != ":"]


@cache
def kernel_for(name):
    return KERNELS[name]()


@pytest.mark.parametrize("name", KERNELS)
def test_every_register_is_encoded_in_the_bank_that_is_meant(name):
    kernel = kernel_for(name)
    assert "/*v" in kernel.assembly  # It has registers above 255.
    assert rr.emulator.hazards(kernel.assembly) == ()
    assert instructions(kernel.assembly)[:4] == ENTRY
    assert kernel.assembly.count("s_setreg") == 1
    assert meaning(with_lld(assemble(kernel.assembly, "gfx1250"))) == meaning(kernel.code_object)


def test_llvm_alone_changes_the_bank_too_early_at_a_barrier(monkeypatch):
    llvm_ir = kernel_for("fp8").llvm_ir
    monkeypatch.setattr(gfx1250, "_BARRIER", re.compile("no such line"))
    monkeypatch.setattr(gfx1250, "options", lambda _: {})
    found = rr.emulator.hazards(llvm.assembly(llvm_ir, "gfx1250"))
    assert any("another bank" in hazard.rule for hazard in found)


def test_no_dual_issue_instruction_overwrites_a_running_wmma(monkeypatch):
    matrix = rr.Tensor(rr.bf16, rank=2, align=16, multiples=(16, 64))
    schedule = rr.Schedule(tile=(32, 32, 64), load_a="GlobalToVGPR", load_b="GlobalToVGPR")
    kernel = rr.compile(rr.trace(lambda a, b: a @ b.T, matrix, matrix), "gfx1250", schedule)
    assert rr.emulator.hazards(kernel.assembly) == ()
    monkeypatch.setattr(gfx1250, "options", lambda _: {})
    assert any("WMMA" in hazard.rule for hazard in rr.emulator.hazards(llvm.assembly(kernel.llvm_ir, "gfx1250")))


def test_the_first_bank_is_set_by_its_own_instruction():
    listing = llvm.assembly(STARTS_IN_A_HIGH_BANK, "gfx1250")
    assert instructions(listing)[:6] == [*ENTRY, "s_set_vgpr_msb 0x40", "v_mov_b32_e32 v0 /*v256*/, v0"]
    assert meaning(with_lld(assemble(listing, "gfx1250"))) == meaning(
        llvm.code_object(STARTS_IN_A_HIGH_BANK, "gfx1250")
    )


def test_no_access_overtakes_a_write_back_or_an_invalidation():
    opcodes = [line for line in instructions(kernel_for("Stream-K").assembly) if not line.startswith("s_set_vgpr")]
    fences = [at for at, line in enumerate(opcodes) if line.startswith("global_wb")]
    assert fences
    for at in fences:
        assert re.fullmatch(
            r"s_wait_loadcnt\w* 0x0;s_wait_storecnt\w* 0x0;global_wb \S+;s_wait_storecnt\w* 0x0;"
            r"global_inv \S+;s_wait_loadcnt\w* 0x0",
            ";".join(opcodes[at - 2 : at + 4]),
        )
