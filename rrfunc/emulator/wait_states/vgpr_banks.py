"""gfx1250 encodes 8 bits of a vector register's number, and takes the rest from a mode with a bank for each operand.

LLVM's listing also gives the register that it means, so the two can be compared.
"""

import re
from collections.abc import Iterator

from rrfunc.emulator.wait_states.code import VECTORS, Code, Op, lowest_vgpr
from rrfunc.emulator.wait_states.rules import Hazard, hazard_at

_RESULT = 3
"""The mode has two bits for each of three sources, and then two for the result."""


def _fields(op: Op) -> Iterator[tuple[int | None, int]]:
    """Each operand's field of the mode, if it has one, and its registers."""
    if op.halves:
        for half in op.halves:
            yield from _fields(half)
    elif "buffer_" in op.opcode and op.unit == "vmem":
        yield from zip((_RESULT, 0), op.operands, strict=False)
    else:
        # The second register of a swap is its first source, and a load into LDS names its place as a result.
        results = 1 if "swap_b" in op.opcode and op.unit == "valu" else op.results or op.loads_into_lds
        yield from ((_RESULT, registers) for registers in op.operands[:results])
        yield from zip((0, 1, 2, None, None), op.operands[results:], strict=False)


def _mode_in_setreg(op: Op) -> int | None:
    """Whatever bits of MODE it names, it also sets the banks, from bits 12 to 19 with the result's first."""
    if op.opcode != "s_setreg_imm32_b32" or op.hardware_register != "MODE":
        return None
    bits = int(op.items[-1], 0) >> 12 & 255 if re.fullmatch(r"-?(0x[0-9a-fA-F]+|0|[1-9]\d*)", op.items[-1]) else 0
    return bits >> 2 | (bits & 3) << 6


def wrong_banks(code: Code) -> Iterator[Hazard]:
    def after(at: int, modes: int) -> int:
        op = code.ops[at]
        mode = op.number & 255 if op.opcode == "s_set_vgpr_msb" else _mode_in_setreg(op)
        return modes if mode is None else 1 << mode

    for at, possible in enumerate(code.possible_states(1, after)):
        op, statement = code.ops[at], code.statements[at]
        modes = (
            [possible.bit_length() - 1] if possible.bit_count() == 1 else [m for m in range(256) if possible >> m & 1]
        )
        if (new := _mode_in_setreg(op)) is not None:
            if set(modes) - {new}:
                rule = "`s_setreg` changes the banks of the vector registers"
                yield hazard_at(
                    statement, rule, "it needs to repeat the banks in force, and leave changes to `s_set_vgpr_msb`"
                )
            for following in code.following[at]:
                if code.ops[following].opcode == "s_set_vgpr_msb":
                    rule = "a change of banks directly after `s_setreg` is dropped"
                    yield hazard_at(code.statements[following], rule, f"it needs 1 wait state after {statement}")
        for field, registers in _fields(op):
            meant = lowest_vgpr(registers) if registers & VECTORS else None
            for bank in {0 if field is None else mode >> 2 * field & 3 for mode in modes}:
                if meant is not None and bank != meant // 256:
                    detail = f"it means v{meant}, and the hardware takes v{meant % 256 + 256 * bank}"
                    yield hazard_at(
                        statement, "an operand is encoded for another bank of registers than is in force", detail
                    )
