"""A branch on amdgcn reaches 128 KiB. Beyond that LLVM 22 makes a far jump, and gets it wrong in two ways."""

import re

from rrfunc.errors import UnsupportedError

NO_CONDITION_ACROSS_BRANCHES = {"-disable-machine-cse": 1, "-disable-branch-fold": 1}
"""A far jump's addition overwrites SCC. These two passes are what leave a comparison's result there."""
LIKELY_LINES = 20_000
"""A function whose LLVM text is longer than this is not worth a first try without those options."""
_REACH = 128 << 10
_SET_PC, _ADD_PC = re.compile(rb"[\x1d\x48]\x80\xbe"), re.compile(rb"[\xfe\xff]\x4b\x80\xbe")


def is_likely(llvm_ir: str) -> bool:
    return any(function.count("\n") >= LIKELY_LINES for function in llvm_ir.split("\ndefine "))


def has_far_jump(code: str | bytes) -> bool:
    """Of a listing or an object."""
    return "\ts_setpc_b64" in code if isinstance(code, str) else len(code) > _REACH and bool(_SET_PC.search(code))


def refuse_added_pc(code: str | bytes) -> None:
    if "\ts_add_pc_i64" in code if isinstance(code, str) else len(code) > _REACH and _ADD_PC.search(code):
        raise UnsupportedError(
            "this kernel branches over more than 128 KiB of code. On gfx1250 LLVM 22 does that only with s_add_pc_i64, "
            "which does not work; shrink the tile or unroll less"
        )
