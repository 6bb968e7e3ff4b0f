"""Workarounds for gfx1250 that later releases of LLVM have, and LLVM 22 lacks.

They act on whole modules, before and after LLVM, so a saved kernel's LLVM text gets them too.
"""

import re
from struct import pack
from typing import AnyStr

from rrfunc.errors import GraphError

_REPLAY_MODE = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), "
_REPLAY_MODE_WORD, _NOP_WORD, _SET_VGPR_MSB_WORD = 0xB9800641, 0xBF800000, 0xBF860000
_ENTRY = {
    f"{_REPLAY_MODE}1": (_REPLAY_MODE_WORD, 1),
    "s_mov_b64 s[64:65], 0": (0xBEC00180,),
    "v_nop": (0x7E000000,),
    "global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE": (0xEE174040, 0x00040000, 0),
}
"""A wave's first vector instruction must be harmless, and its first memory access must be outside any clause."""
_FILLER, _FILLER_WORDS = 0x7EEDC0DE, 6
"""Inline assembly cannot reach an object, so prologue data keeps the room. LLVM's own `s_setreg` gives two more."""

_KERNEL = re.compile(r"^(define amdgpu_kernel .*) \{\n(\w+:\n)?", re.M)
_BARRIER = re.compile(r"^ *call void @llvm\.amdgcn\.s\.barrier\(\)\n", re.M)
_DEVICE_FENCE = re.compile(r'^ *fence syncscope\("agent"\) \w+\n', re.M)
_NO_INSTRUCTION = '  call void asm sideeffect "", "{}"()\n'
_WAIT = "  call void @llvm.amdgcn.s.wait.{}cnt(i16 0)\n"


def options(llvm_ir: str) -> dict[str, int]:
    """LLVM 22 does not keep a dual-issue instruction from overwriting the registers of a WMMA that is still running."""
    return {"-amdgpu-enable-vopd": 0} if "@llvm.amdgcn.wmma." in llvm_ir else {}


def prepare_module(llvm_ir: str) -> str:
    filler = f"prologue [{_FILLER_WORDS} x i32] [{', '.join([f'i32 {_FILLER}'] * _FILLER_WORDS)}]"
    llvm_ir = _KERNEL.sub(rf"\1 {filler} {{\n\2" + _NO_INSTRUCTION.format("~{s64},~{s65}"), llvm_ir)
    # LLVM hoists an `s_set_vgpr_msb` that follows a barrier one instruction too far, which changes that one's
    # registers. To LLVM these are instructions, though they take no room.
    llvm_ir = _BARRIER.sub(_NO_INSTRUCTION.format("") + r"\g<0>" + _NO_INSTRUCTION.format(""), llvm_ir)
    # `global_wb` may overtake earlier accesses, and later ones may overtake `global_inv`.
    return _DEVICE_FENCE.sub(_WAIT.format("load") + _WAIT.format("store") + r"\g<0>" + _WAIT.format("load"), llvm_ir)


def finish_listing(listing: str) -> str:
    filler = f"\t.long\t{_FILLER}\n" * _FILLER_WORDS
    start = re.compile(re.escape(f"{filler}\t{_REPLAY_MODE}") + r"(\w+)\n")
    outcome = start.subn(lambda found: "".join(f"\t{line}\n" for line in _entry(int(found[1], 0))), listing)
    return _replaced(outcome, filler)


def finish_object(relocatable: bytes) -> bytes:
    def code(found: re.Match[bytes]) -> bytes:
        words = [word for each in _entry(int.from_bytes(found[1], "little")).values() for word in each]
        return pack(f"<{len(words)}I", *words)

    filler = pack("<I", _FILLER) * _FILLER_WORDS
    start = re.escape(filler + pack("<I", _REPLAY_MODE_WORD))
    return _replaced(re.subn(start + b"(....)", code, relocatable, flags=re.S), filler)


def _entry(mode: int) -> dict[str, tuple[int, ...]]:
    """LLVM 22 puts the first register banks in `mode`, outside the field that it sets. Only a hardware bug obeys."""
    rotated = mode >> 12 & 0xFF
    banks = rotated >> 2 | (rotated & 3) << 6
    return _ENTRY | (
        {f"s_set_vgpr_msb {banks:#x}": (_SET_VGPR_MSB_WORD | banks,)} if banks else {"s_nop 0": (_NOP_WORD,)}
    )


def _replaced(outcome: tuple[AnyStr, int], filler: AnyStr) -> AnyStr:
    """Every entry point began with the filler."""
    if not outcome[1] or filler in outcome[0]:
        raise GraphError("LLVM did not begin the kernel as rrfunc expects for gfx1250; install llvmlite 0.50")
    return outcome[0]
