"""Finds the few instructions that decide where a kernel branches and what it addresses.

Running only those counts a kernel's work, and traces it for the cycle model, at a small part of the cost.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rrfunc.emulator.isa.decoding import Step
from rrfunc.emulator.listing import Listing
from rrfunc.emulator.registers import EXEC_BITS, MEMORY_BITS, VECTOR_BIT


class Need(NamedTuple):
    registers: int = 0
    beyond_exec: int = 0
    """Vector registers that are read under a later EXEC, so that one write may not supply every lane."""


class Slice(NamedTuple):
    """For each block: the instructions kept, each with whether it must run or only be located; its inputs."""

    steps: Sequence[Sequence[tuple[Step, bool]]]
    needs: Sequence[Need]


def backward_slice(listing: Listing, blocks: Sequence[Sequence[Step]], follows_addresses: bool) -> Slice:
    kept: list[list[tuple[Step, bool]]] = [[] for _ in blocks]
    needs = [Need()] * len(blocks)
    outputs: list[Need | None] = [None] * len(blocks)
    is_settled = False
    while not is_settled:
        is_settled = True
        for block in reversed(range(len(blocks))):
            need = Need()
            for successor in listing.successors(block):
                need = Need(*(ours | theirs for ours, theirs in zip(need, needs[successor], strict=True)))
            if need != outputs[block]:
                outputs[block], is_settled = need, False
                kept[block], needs[block] = _slice_block(blocks[block], need, follows_addresses)
    return Slice(kept, needs)


def _slice_block(steps: Sequence[Step], need: Need, follows_addresses: bool) -> tuple[list[tuple[Step, bool]], Need]:
    kept = []
    needed, beyond_exec = need
    for step in reversed(steps):
        instruction = step[1]
        if instruction.defines & EXEC_BITS:
            beyond_exec |= needed >> VECTOR_BIT << VECTOR_BIT
        if instruction.condition or (instruction.defines & needed and not instruction.matrix):
            kept.append((step, True))
            needed = needed & (~instruction.defines | MEMORY_BITS | beyond_exec) | instruction.uses
        elif instruction.traffic and follows_addresses:
            kept.append((step, False))
            needed |= instruction.traffic.uses
    return kept[::-1], Need(needed, beyond_exec)
