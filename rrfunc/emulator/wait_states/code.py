"""A listing as the hazard rules see it: each instruction's unit and registers, and what can follow it.

It goes by the forms of names, not by a list of them, so it also reads what the emulator cannot run. A set of
registers is an int. A vector register has two bits in it, since its halves can be named apart.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Literal, NamedTuple

from rrfunc.emulator.listing import Listing, Statement, split_operands
from rrfunc.emulator.registers import EXEC_BITS, M0, VCC, VECTOR_BIT, register_named
from rrfunc.errors import EmulatorError

SCALARS, VECTORS = (1 << VECTOR_BIT) - 1, -1 << VECTOR_BIT
VCC_BITS, M0_BIT = 3 << VCC, 1 << M0
ANY = 1
"""What both sides of a rule give when no register ties them."""

Unit = Literal["salu", "smem", "valu", "matrix", "lds", "vmem"]

_UNITS: dict[Unit, str] = {
    "smem": r"s_(buffer_|scratch_)?(load|store|atomic|prefetch)|s_(dcache|memtime|memrealtime|atc_probe)",
    "matrix": r"v_(mfma|smfmac|wmma|swmmac)",
    "valu": r"v_",
    "lds": r"ds_",
    "vmem": r"(t?buffer|global|flat|scratch|image|cluster|tensor)_",
    "salu": r"",
}
_NO_RESULT = re.compile(
    r"s_(cmp|bitcmp|setpc|set_pc|setreg|set_gpr|wait|barrier|sleep|cbranch|rfe|(buffer_|scratch_)?(store|prefetch))"
    r"|ds_(?!.*(read|load|rtn|permute|swizzle|append|consume))|tensor_|\w+_(store|prefetch)"
)
_TWO_RESULTS = re.compile(r"v_(\w+_co_|div_scale|mad_[iu]64_[iu]32|swap|permlane\d+_swap)")
_READS_RESULT = re.compile(
    r"s_(addk|mulk|cmov|bitset|fmac)|buffer_atomic|v_(dual_|pk_)?(f?mac_|dot\d+a?c?c_)|v_(s\w+mac|writelane|swap)"
    r"|v_permlanex?\d+_(swap|var|b32)|v_(fma|mad)_mix(lo|hi)|v_cvt_(scalef32_)?(pk|sr|sr_pk)_[bf][fp][48]_"
)
_TRANSCENDENTAL = re.compile(r"v_(s_)?(exp|log|rcp|rsq|sqrt|sin|cos|tanh)_")
_VECTOR = re.compile(r"(?<![\w.])([va])\[?(\d+)(?::(\d+))?\]?(?:\.([lh]))?(?![\w.])")
_HIGH_REGISTER = re.compile(r"v[\d\[][^\s,]*?(\|?) /\*(v[^*]+)\*/")
_SCALAR = re.compile(r"\w+(\[[\d:]+\])?(?=[|)]*$)")
_MOST_VGPRS = 1024


class Op(NamedTuple):
    """`operands` has the registers of each, results first. `reads` leaves out the EXEC that all vector work reads."""

    opcode: str
    unit: Unit
    items: Sequence[str]
    modifiers: dict[str, str]
    operands: Sequence[int]
    results: int
    reads: int
    writes: int
    is_transcendental: bool = False
    loads_into_lds: bool = False
    halves: tuple["Op", ...] = ()
    """The two instructions of a dual issue."""

    def source(self, index: int) -> int:
        return sum(self.operands[self.results + index :][:1])

    @property
    def number(self) -> int:
        """Its one operand, which must be a constant."""
        return int(self.items[0], 0)

    @property
    def is_vector_alu(self) -> bool:
        return self.unit in ("valu", "matrix")

    @property
    def hardware_register(self) -> str | None:
        """For `s_setreg` and `s_getreg`, such as MODE."""
        found = re.search(r"hwreg\((?:HW_REG_)?(?:WAVE_)?(\w+)", " ".join(self.items))
        return found and ("MODE" if found[1] == "1" else found[1])


def vgprs(first: int, count: int = 1) -> int:
    return (1 << 2 * count) - 1 << VECTOR_BIT + 2 * first


def lowest_vgpr(registers: int) -> int:
    return ((registers & -registers).bit_length() - 1 - VECTOR_BIT) // 2


@lru_cache(maxsize=8192)
def _registers(item: str) -> int:
    if found := _VECTOR.search(item):
        first, last = int(found[2]), int(found[3] or found[2])
        if not first <= last < _MOST_VGPRS:
            raise ValueError(f"there is no register {item}")
        bits = vgprs(first + _MOST_VGPRS * (found[1] == "a"), last - first + 1)
        return bits & (bits >> 1 if found[4] == "l" else bits << 1) if found[4] else bits
    found = _SCALAR.search(item)
    register = found and register_named(found[0])
    return register.bits if register and not register.is_vector else 0


@lru_cache(maxsize=1024)
def _form(opcode: str) -> tuple[Unit, int, bool, bool]:
    """The unit, the number of results, whether they are read too, and whether it is transcendental."""
    unit = next(unit for unit, pattern in _UNITS.items() if re.match(pattern, opcode))
    results = 0 if _NO_RESULT.match(opcode) else 2 if _TWO_RESULTS.match(opcode) else 1
    return unit, results, bool(_READS_RESULT.match(opcode)), bool(_TRANSCENDENTAL.match(opcode))


@lru_cache(maxsize=16384)
def _read(text: str, is_gfx12: bool) -> Op:
    if "::" in text:
        x, y = (_read(half.strip(), is_gfx12) for half in text.split("::", 1))
        return x._replace(reads=x.reads | y.reads, writes=x.writes | y.writes, halves=(x, y))
    # Above v255 LLVM prints the register that it means in a comment.
    name, _, rest = (_HIGH_REGISTER.sub(r"\2\1", text) if "/*" in text else text).partition(" ")
    items, modifiers = split_operands(rest)
    opcode = name.removesuffix("_e32").removesuffix("_e64")
    unit, results, reads_result, is_transcendental = _form(opcode)
    loads_into_lds = unit == "vmem" and "load" in opcode and ("lds" in modifiers or "_lds" in opcode)
    if "_atomic" in opcode and unit != "lds":
        results = int("glc" in modifiers or "sc0" in modifiers or "RETURN" in modifiers.get("th", ""))
    if loads_into_lds or (is_gfx12 and opcode.startswith("v_cmpx")):
        results = 0
    operands = [_registers(item) for item in items]
    reads = writes = 0
    for index, bits in enumerate(operands):
        writes |= bits * (index < results)
        reads |= bits * (index >= results)
    if reads_result or opcode.endswith("_dpp") or modifiers.get("dst_unused") == "UNUSED_PRESERVE":
        reads |= writes
    if opcode.startswith(("v_div_fmas", "s_cbranch_vcc")) or (opcode == "v_dual_cndmask_b32" and len(items) == 3):
        reads |= 1 << VCC if is_gfx12 else VCC_BITS
    if opcode.startswith("v_cmpx") or "saveexec" in opcode or "wrexec" in opcode:
        writes |= EXEC_BITS
    op = Op(opcode, unit, items, modifiers, operands, results, reads, writes, is_transcendental, loads_into_lds)
    if re.fullmatch(r"s_(nop|clause|set_vgpr_msb|wait_\w+cnt)", opcode) and not 0 <= op.number < 2**16:
        raise ValueError(f"unknown operand {rest}")
    return op


class Code:
    """Instructions are known by their positions in the listing."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.statements = [statement for block in listing.blocks for statement in block.statements]
        self.ops = [self._op(statement) for statement in self.statements]
        self.following: list[Sequence[int]] = [(at + 1,) for at in range(len(self.ops))]
        starts = [0, *accumulate(len(block.statements) for block in listing.blocks)]
        for index, block in enumerate(listing.blocks):
            if block.statements:
                successors = (starts[successor] for successor in listing.successors(index))
                self.following[starts[index + 1] - 1] = [at for at in successors if at < len(self.ops)]

    def _op(self, statement: Statement) -> Op:
        try:
            return _read(statement.text, self.listing.architecture.startswith("gfx12"))
        except (ValueError, IndexError) as error:
            raise EmulatorError(f"{statement}: its operands cannot be read ({error})") from None

    def possible_states(self, start: int, after: Callable[[int, int], int]) -> Iterator[int]:
        """Before each instruction, the union over all paths of a set of bits that `after(position, bits)` steps."""
        states, unvisited = {0: start}, [0]
        while unvisited:
            at = unvisited.pop()
            state = after(at, states[at])
            for successor in self.following[at]:
                if successor not in states or state & ~states[successor]:
                    states[successor] = states.get(successor, 0) | state
                    unvisited.append(successor)
        return (states.get(at, 0) for at in range(len(self.ops)))
