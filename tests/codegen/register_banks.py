"""On gfx1250 an instruction encodes a register's low 8 bits, and `s_set_vgpr_msb` gives each operand's bank.

A listing shows the register that is meant in a comment, if that is above 255.
"""

import re

SOURCE_0, SOURCE_1, SOURCE_2, DESTINATION = range(4)
"""The order of the banks in the operand of `s_set_vgpr_msb`, two bits each."""
_FIELDS = {
    r"v_cmpx": (SOURCE_0, SOURCE_1),
    r"v_(dual_)?fmamk": (DESTINATION, SOURCE_0, None, SOURCE_2),
    r"v_(\w+_co_|mad_co|div_scale)": (DESTINATION, None, SOURCE_0, SOURCE_1, SOURCE_2),
    r"v_": (DESTINATION, SOURCE_0, SOURCE_1, SOURCE_2),
    r"(ds|global|scratch)_store|global_prefetch": (SOURCE_0, SOURCE_1, SOURCE_2),
    r"(ds|global|scratch|buffer)_": (DESTINATION, SOURCE_0, SOURCE_1),
}
_REGISTER = re.compile(r"\bv\[?(\d+)")


def instructions(listing):
    lines = (line.partition(";")[0].strip() for line in listing.partition(".rodata")[0].splitlines())
    return [line for line in lines if line and line[0] != "." and line[-1] != ":"]


def misbanked(listing):
    """The instructions with an operand in another bank than is meant. LLVM sets all banks to 0 before a branch."""
    banks, found = 0, []
    for line in instructions(listing):
        if line.startswith("s_set_vgpr_msb"):
            banks = int(line.split()[1], 0) & 0xFF
        elif line.startswith(("s_branch", "s_cbranch", "s_endpgm")):
            found += [line] * (banks != 0 and line != "s_endpgm")
            banks = 0
        elif not line.startswith("s_") and not all(_agrees(half, banks) for half in line.split(" :: ")):
            found.append(line)
    return found


def _agrees(instruction, banks):
    fields = next(fields for opcode, fields in _FIELDS.items() if re.match(opcode, instruction))
    for field, operand in zip(fields, instruction.partition(" ")[2].split(", "), strict=False):
        if (numbers := _REGISTER.findall(operand)) and int(numbers[-1]) >> 8 != banks >> 2 * field & 3:
            return False
    return True
