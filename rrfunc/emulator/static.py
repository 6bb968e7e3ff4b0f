"""What a listing says without being run: its resources, its loops and their instruction mix. No NumPy."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache

from attrs import frozen

from rrfunc.emulator.listing import Listing, Statement, parse

_PATTERNS = {
    "mfma": r"v_(mfma|wmma)",
    "accumulator_copy": r"v_accvgpr",
    "wait": r"s_wait",
    "nop": r"s_nop|v_nop|s_delay_alu",
    "barrier": r"s_barrier",
    "lds": r"ds_",
    "vmem": r"buffer_|global_|flat_|tensor_",
    "scratch": r"scratch_",
    "valu": r"v_",
    "salu": r"",
}
CLASSES = tuple(_PATTERNS)


@frozen
class Mix:
    """Numbers of instructions by class. Each instruction is in one class."""

    mfma: int = 0
    valu: int = 0
    salu: int = 0
    lds: int = 0
    vmem: int = 0
    scratch: int = 0
    wait: int = 0
    nop: int = 0
    barrier: int = 0
    accumulator_copy: int = 0

    @property
    def total(self) -> int:
        return sum(getattr(self, name) for name in CLASSES)

    @property
    def overhead(self) -> float | None:
        """The other instructions per matrix instruction, if there is any."""
        return self.total / self.mfma - 1 if self.mfma else None

    def __str__(self) -> str:
        counts = ((name.replace("_", " "), getattr(self, name)) for name in CLASSES)
        return ", ".join(f"{count} {name}" for name, count in counts if count) or "none"


@frozen
class Resources:
    """Registers and scratch are per lane. `lds_bytes` leaves out LDS that is given at launch."""

    vgprs: int
    agprs: int
    sgprs: int
    vgpr_spills: int
    sgpr_spills: int
    scratch_bytes: int
    lds_bytes: int


def resources(assembly: str, kernel: str | None = None) -> Resources:
    number = parse(assembly, kernel).number
    return Resources(
        vgprs=number("vgpr_count") - number("agpr_count"),
        agprs=number("agpr_count"),
        sgprs=number("sgpr_count"),
        vgpr_spills=number("vgpr_spill_count"),
        sgpr_spills=number("sgpr_spill_count"),
        scratch_bytes=number("private_segment_fixed_size"),
        lds_bytes=number("group_segment_fixed_size"),
    )


def main_loop(assembly: str, kernel: str | None = None) -> Mix:
    """The instructions of the innermost loop with the most matrix instructions; none if there is no loop."""
    listing = parse(assembly, kernel)
    header = main_loop_header(listing)
    return Mix() if header is None else _mix_of_blocks(listing, loops(listing)[header])


def whole_kernel(assembly: str, kernel: str | None = None) -> Mix:
    """Every instruction of the kernel, counted once."""
    listing = parse(assembly, kernel)
    return _mix_of_blocks(listing, range(len(listing.blocks)))


def instruction_class(statement: Statement) -> str:
    name = _class_of_opcode(statement.opcode)
    # gfx90a spills through buffer instructions, which only LLVM's comment tells from others.
    return "scratch" if name == "vmem" and statement.is_spill else name


@cache
def _class_of_opcode(opcode: str) -> str:
    return next(name for name, pattern in _PATTERNS.items() if re.match(pattern, opcode))


def _mix_of_blocks(listing: Listing, blocks: Iterable[int]) -> Mix:
    return Mix(**Counter(instruction_class(s) for block in blocks for s in listing.blocks[block].statements))


def main_loop_header(listing: Listing) -> int | None:
    found = loops(listing)
    mixes = {header: _mix_of_blocks(listing, body) for header, body in found.items()}
    candidates = {header for header, mix in mixes.items() if mix.mfma} or set(found)
    innermost = [header for header in sorted(candidates) if found[header] & candidates == {header}]
    return max(innermost, key=lambda header: (mixes[header].mfma, mixes[header].total), default=None)


def loops(listing: Listing) -> dict[int, frozenset[int]]:
    """The blocks of each loop, by the block that heads it."""
    predecessors, latches = defaultdict(list), defaultdict(list)
    order, path = {0: 0}, {0: iter(listing.successors(0))}
    while path:
        block = next(reversed(path))
        successor = next(path[block], None)
        if successor is None:
            del path[block]
            continue
        predecessors[successor].append(block)
        if successor in path:
            latches[successor].append(block)
        elif successor not in order:
            order[successor] = len(order)
            path[successor] = iter(listing.successors(successor))
    found = {}
    for header, unvisited in latches.items():
        body = {header}
        while unvisited:
            block = unvisited.pop()
            if block not in body and order[block] > order[header]:
                body.add(block)
                unvisited += predecessors[block]
        found[header] = frozenset(body)
    return found
