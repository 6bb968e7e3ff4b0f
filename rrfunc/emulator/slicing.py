"""Finds the few instructions that decide where a kernel branches and what it addresses.

Running only those counts a kernel's work, and traces it for the cycle model, at a small part of the cost.
"""

import re
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from rrfunc.emulator.isa.decoding import Instruction, Step
from rrfunc.emulator.listing import Listing, split_operands
from rrfunc.emulator.registers import EXEC_BITS, MEMORY_BITS, SCRATCH_BIT, VECTOR_BIT, members

_FIRST_SLOT_BIT = VECTOR_BIT + 512
_FIXED_SLOT = re.compile(r"(?:off, (?:[va]\S+, )?off|off, s\S+, 0)(?: offset:(\d+))?(?: [a-z]\S*)*$")


class Slice(NamedTuple):
    """For each block: the instructions kept, each with whether it must run or only be located; its inputs."""

    steps: Sequence[Sequence[tuple[Step, bool]]]
    needs: Sequence[int]
    scalar_loads: set[int]
    """The constant offsets of the dwords that it takes from scalar loads, which is how arguments arrive."""


class _Flow(NamedTuple):
    """What an instruction reads, writes and wholly replaces. Each dword of a spill slot counts as a register."""

    step: Step
    uses: int
    defines: int
    replaces: int


class Slicer:
    def __init__(self, listing: Listing, blocks: Sequence[Sequence[Step]]) -> None:
        self._listing, self._flows = listing, _flows(listing, blocks)

    def slice(self, branches: Container[int], locates: Callable[[Instruction], bool] = lambda _: False) -> Slice:
        """What decides the branches that end these blocks, and the addresses of these memory instructions."""
        count, scalar_loads = len(self._flows), set[int]()
        kept: list[list[tuple[Step, bool]]] = [[] for _ in range(count)]
        needs, outputs = [0] * count, [-1] * count

        def slice_block(block: int, needed: int) -> None:
            steps = []
            for step, uses, defines, replaces in reversed(self._flows[block]):
                instruction = step[1]
                if (instruction.condition and block in branches) or (defines & needed and not instruction.matrix):
                    if instruction.queue == "scalar":
                        scalar_loads.update(_offsets_loaded(step, needed))
                    steps.append((step, True))
                    needed = needed & ~replaces | uses
                    continue
                needed &= ~replaces
                if instruction.traffic and locates(instruction):
                    steps.append((step, False))
                    needed |= instruction.traffic.uses
            kept[block], needs[block] = steps[::-1], needed

        is_settled = False
        while not is_settled:
            is_settled = True
            for block in reversed(range(count)):
                needed = 0
                for successor in self._listing.successors(block):
                    needed |= needs[successor]
                if needed != outputs[block]:
                    outputs[block], is_settled = needed, False
                    slice_block(block, needed)
        inputs = [need % (1 << _FIRST_SLOT_BIT) | SCRATCH_BIT * bool(need >> _FIRST_SLOT_BIT) for need in needs]
        return Slice(kept, inputs, scalar_loads)


def _offsets_loaded(step: Step, needed: int) -> list[int]:
    statement, instruction = step
    items, modifiers = split_operands(statement.text.partition(" ")[2])
    offset = int(modifiers.get("offset", "0"), 0) + (0 if items[2][0].isalpha() else int(items[2], 0))
    first = min(members(instruction.defines)).row
    return [offset + 4 * (register.row - first) for register in members(instruction.defines & needed)]


def _flows(listing: Listing, blocks: Sequence[Sequence[Step]]) -> list[list[_Flow]]:
    """A write under a narrowed EXEC leaves old lanes. Where a branch skips it, that edge already says so."""
    spills = [step for steps in blocks for step in steps if step[0].is_spill and step[1].traffic]
    slots = {statement.line: _FIXED_SLOT.search(statement.text) for statement, _ in spills}
    has_fixed_slots, is_narrowed = all(slots.values()), False
    flows: list[list[_Flow]] = []
    for block, steps in zip(listing.blocks, blocks, strict=True):
        flows.append([])
        for step in steps:
            statement, instruction = step
            uses, defines = instruction.uses, instruction.defines
            if has_fixed_slots and instruction.traffic and (slot := slots.get(statement.line)):
                uses, defines = uses & ~MEMORY_BITS, defines & ~MEMORY_BITS
                dwords = max(((uses | defines) >> VECTOR_BIT).bit_count(), 1)
                bits = (1 << dwords) - 1 << _FIRST_SLOT_BIT + int(slot[1] or 0) // 4
                uses, defines = (uses, bits) if instruction.traffic.is_store else (uses | bits, defines)
            replaces = defines & ~MEMORY_BITS & ((1 << VECTOR_BIT) - 1 if is_narrowed else -1)
            flows[-1].append(_Flow(step, uses, defines, replaces))
            is_narrowed |= bool(defines & EXEC_BITS) and not statement.opcode.startswith("s_or_b")
        is_narrowed &= block.target is None or "exec" not in block.statements[-1].opcode
    return flows
