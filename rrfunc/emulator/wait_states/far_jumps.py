"""A branch reaches 128 KiB. Beyond that LLVM 22 makes a far jump, which has faults of its own."""

import re
from collections.abc import Iterator

from rrfunc.emulator.wait_states.code import ANY, Code
from rrfunc.emulator.wait_states.rules import Hazard, Rule, hazard_at

_READS_SCC = re.compile(r"s_(cselect|cmov|cbranch_scc|addc|subb|(add|sub)_co_ci)")
_WRITES_SCC = re.compile(
    r"s_(cmp|bitcmp|(add|sub)k?(_co)?_[iu]32|and|or|xor|nand|nor|xnor|not|lsh|ashr|bfe|bcnt|abs|(min|max)_[iu]|wqm)"
)

LOST_CONDITION = Rule(
    "SCC is read, but holds the carry of a far jump's address",
    lambda op: ANY * op.opcode.startswith(("s_setpc", "s_set_pc")),
    lambda op: ANY * bool(_READS_SCC.match(op.opcode)),
    1,
    counts=lambda _: 0,
    unit="its comparison",
    ends=lambda op, _: bool(_WRITES_SCC.match(op.opcode)),
)


def broken_jumps(code: Code) -> Iterator[Hazard]:
    for statement in code.statements:
        if statement.opcode.startswith("s_add_pc"):
            yield hazard_at(statement, "this instruction does not work on gfx1250", "it needs `s_set_pc_i64`")
