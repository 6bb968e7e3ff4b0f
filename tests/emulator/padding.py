"""Takes a listing's padding away, one wait state at a time, to learn which of it the emulator insists on."""

import re

from rrfunc import emulator

_PAD = re.compile(r"\s*(?:s_nop (\d+)|v_nop)\b")
_INSTRUCTION = re.compile(r"\s+[a-z]")
_APART = 22
"""More instructions than any wait state reaches over, so that pads can be shortened together."""


def pads(assembly):
    """The index of each line that is padding."""
    return [index for index, line in enumerate(assembly.split("\n")) if _PAD.match(line)]


def shortened(assembly, indices):
    lines = assembly.split("\n")
    for index in indices:
        count = int(_PAD.match(lines[index])[1] or 0)
        lines[index] = f"\ts_nop {count - 1}" if count else ""
    return "\n".join(lines)


def spare_pads(assembly):
    """The pads that can lose a wait state with no finding on the instructions that follow."""
    lines, rounds, spare = assembly.split("\n"), [], []
    instructions = [index for index, line in enumerate(lines) if _INSTRUCTION.match(line)]
    position = {index: at for at, index in enumerate(instructions)}
    for pad in pads(assembly):
        free = next((chosen for chosen in rounds if position[pad] - position[chosen[-1]] > _APART), None)
        free.append(pad) if free else rounds.append([pad])
    for chosen in rounds:
        found = [position[hazard.line - 1] for hazard in emulator.hazards(shortened(assembly, chosen))]
        spare += [pad for pad in chosen if not any(0 < at - position[pad] <= _APART for at in found)]
    return sorted(spare)


def excuse(assembly, pad):
    """Why LLVM put a pad here that no instruction needs, if that is known."""
    lines = assembly.split("\n")
    previous = next(line for line in reversed(lines[:pad]) if _INSTRUCTION.match(line) or "ASMEND" in line)
    if "ASMEND" in previous:
        return "it cannot see that the inline assembly is empty"
    if "v_writelane" in lines[pad + 1] and any("v_writelane" in line for line in lines[pad - 2 : pad]):
        return "it takes the spill of a scalar register for a write of the tuple that it belongs to"
    without_later = [line if index <= pad or not _PAD.match(line) else "" for index, line in enumerate(lines)]
    before, after = (
        set(emulator.hazards(text)) for text in ("\n".join(without_later), shortened("\n".join(without_later), [pad]))
    )
    if {each.line for each in after} - {each.line for each in before}:
        return "it pads in the listing's order, so at the top of a loop it does not count the pads at the bottom"
    return None


def unexplained_pads(assembly):
    lines = assembly.split("\n")
    return ["\n".join(lines[pad - 3 : pad + 2]) for pad in spare_pads(assembly) if not excuse(assembly, pad)]
