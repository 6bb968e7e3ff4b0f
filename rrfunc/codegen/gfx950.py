"""A workaround for gfx950 that later releases of LLVM do not need.

The longest matrix instructions need 20 wait states before their result is used, and LLVM 22 looks back only 19. So each
is followed by a stand-in that LLVM counts as one wait state, and that then becomes an `s_nop` of two.
"""

import re
from struct import pack
from typing import AnyStr

_LONGEST = re.compile(r"^.* @llvm\.amdgcn\.mfma\.scale\.f32\.32x32x64\.f8f6f4\S*\(.*<8 x i32>.*\n", re.M)
"""With an operand of 8-bit floats, it takes 16 passes."""
_MARK = 0x7ED5
_STAND_IN_WORD, _NOP_WORD = 0xBF940000 | _MARK, 0xBF800001


def prepare_module(llvm_ir: str) -> str:
    if "32x32x64.f8f6f4" not in llvm_ir:
        return llvm_ir
    return _LONGEST.sub(rf"\g<0>  call void @llvm.amdgcn.s.incperflevel(i32 {_MARK})\n", llvm_ir)


def finish(code: AnyStr) -> AnyStr:
    """A listing or an object."""
    if isinstance(code, str):
        return code.replace(f"s_incperflevel {_MARK:#x}", "s_nop 1")
    return code.replace(pack("<I", _STAND_IN_WORD), pack("<I", _NOP_WORD))
