"""The wait states of gfx90a, gfx942 and gfx950, apart from those after a matrix instruction."""

import re
from collections.abc import Iterator

from rrfunc.emulator.registers import EXEC_BITS
from rrfunc.emulator.wait_states.code import ANY, M0_BIT, SCALARS, VCC_BITS, VECTORS, Code, Op, lowest_vgpr, vgprs
from rrfunc.emulator.wait_states.rules import Check, Hazard, Registers, Rule, hazard_at

_LANE_ACCESS = ("v_readlane", "v_writelane", "v_readfirstlane")
_WIDE_STORE = re.compile(r"_(store_(dwordx[34]|format_xyzw?)|atomic_f?cmpswap_x2)$")
_CLAUSE_REACH, _CLAUSE_REACH_WITH_AGPRS = 5, 19
"""How far back LLVM looks in a clause."""


def alu_writes(among: int) -> Registers:
    return lambda op: op.writes & among if op.unit == "valu" else 0


def _reads_of(*prefixes: str, among: int = VECTORS) -> Registers:
    return lambda op: (op.reads | EXEC_BITS) & among if op.opcode.startswith(prefixes) else 0


def _alu_reads(op: Op) -> int:
    """A load straight into LDS passes through the vector unit."""
    return op.reads if op.is_vector_alu or op.loads_into_lds else 0


def _overwrites(op: Op) -> int:
    return op.writes if op.is_vector_alu else 0


def _wide_data(with_scalar_offset: bool) -> Registers:
    def data(op: Op) -> int:
        if op.unit != "vmem" or not _WIDE_STORE.search(op.opcode):
            return 0
        if "buffer" in op.opcode:
            return sum(op.operands[:1]) * (any(op.operands[3:4]) == with_scalar_offset)
        return 0 if with_scalar_offset else op.source(1)

    return data


def _hardware_register(*prefixes: str) -> Registers:
    return lambda op: ANY if op.opcode.startswith(prefixes) else 0


def _zero_flags(op: Op) -> int:
    flags = " ".join(op.items) if op.unit == "valu" else ""
    return VCC_BITS * ("vccz" in flags) | EXEC_BITS * ("execz" in flags)


def _reads_m0(op: Op) -> int:
    takes_m0 = op.opcode.startswith(("s_movrel", "s_sendmsg", "s_ttracedata", "ds_gws")) or "addtid" in op.opcode
    return M0_BIT * (takes_m0 or op.loads_into_lds or "gds" in op.modifiers)


def _shifted_result(op: Op) -> int:
    """A result that is moved into part of its register. LLVM counts packed results whose first source is split."""
    if op.unit != "valu" or op.opcode.startswith("v_dot"):
        return 0
    if op.opcode.startswith(("v_pk_", "v_fma_mix", "v_mad_mix")) and "fmac" not in op.opcode:
        is_shifted = op.modifiers.get("op_sel_hi", "[0" if "mix" in op.opcode else "[1").startswith("[1")
    elif op.opcode.startswith("v_cvt_") and (narrow := re.search(r"(pk|sr)_(fp4|fp8|bf8)_", op.opcode)):
        is_shifted = narrow[2] == "fp4" or "1" in op.modifiers.get("op_sel", "")[5:]
    else:
        is_shifted = op.modifiers.get("dst_sel", "DWORD") != "DWORD" or op.modifiers.get("op_sel", "").endswith("1]")
    return op.writes & VECTORS if is_shifted else 0


def _dot_writes(op: Op) -> int:
    return op.writes if op.opcode.startswith("v_dot") else 0


def vector_touches(op: Op) -> int:
    """By anything but a matrix instruction."""
    return op.reads | op.writes if op.unit in ("valu", "vmem", "lds") else 0


def _after_dot(dot: Op, op: Op) -> int:
    """Only the sum of the same instruction is forwarded."""
    return 3 if op.opcode != dot.opcode or dot.writes & (op.source(0) | op.source(1)) else 0


def _replayed_clauses(code: Code) -> Iterator[Hazard]:
    """After a page fault, a run of memory instructions of one kind is issued again from its start."""
    if not code.listing.may_replay:
        return
    has_agprs = any("a0" in op.items or any(item.startswith("a[0:") for item in op.items) for op in code.ops)
    reach, start = _CLAUSE_REACH_WITH_AGPRS if has_agprs else _CLAUSE_REACH, 0
    for at, op in enumerate(code.ops):
        if op.unit not in ("smem", "vmem") or op.unit != code.ops[start].unit:
            start = at
        reads = writes = 0
        for earlier in code.ops[max(start, at - reach) : at]:
            reads, writes = reads | earlier.reads, writes | earlier.writes
        if writes and (
            re.search("_store|_atomic", op.opcode) or op.loads_into_lds or (reads | op.reads) & (writes | op.writes)
        ):
            rule = "a clause that XNACK may replay stores after a load, or overwrites a register that it reads"
            yield hazard_at(code.statements[at], rule, f"it needs 1 wait state after {code.statements[at - 1]}")
            start = at


def _shifts_by_last_register(code: Code) -> Iterator[Hazard]:
    for statement, op in zip(code.statements, code.ops, strict=True):
        if re.fullmatch(r"v_(lshl|lshr|ashr)rev_[bi]64", op.opcode) and (amount := op.source(0) & VECTORS):
            row = lowest_vgpr(amount)
            above = vgprs(row + 1, 255 - row) if row < 256 else 0
            if row % 8 == 7 and not any((other.reads | other.writes) & above for other in code.ops):
                rule = "a 64-bit shift misreads an amount in the last register of the wave's allocation"
                yield hazard_at(statement, rule, f"it needs the amount elsewhere than in v{row}")


_OVERWRITTEN = "the data of a store of over 64 bits is overwritten before the store has read it"

_ALL: tuple[Check, ...] = (
    Rule(
        "a memory instruction reads a scalar register that a vector instruction has just written",
        alu_writes(SCALARS),
        lambda op: op.reads | EXEC_BITS if op.unit == "vmem" else 0,
        5,
    ),
    Rule(
        "a lane is selected by a scalar register that a vector instruction has just written",
        alu_writes(SCALARS),
        lambda op: op.source(1) if op.opcode.startswith(_LANE_ACCESS) else 0,
        4,
    ),
    Rule(
        "v_div_fmas reads a VCC that a vector instruction has just written",
        alu_writes(VCC_BITS),
        _reads_of("v_div_fmas", among=VCC_BITS),
        4,
    ),
    Rule("VCCZ or EXECZ is read just after a vector instruction changed it", alu_writes(SCALARS), _zero_flags, 5),
    Rule(
        "DPP reads a register that has just been written",
        lambda op: op.writes & VECTORS,
        lambda op: op.reads if op.opcode.endswith("_dpp") else 0,
        2,
    ),
    Rule(
        "DPP runs under an EXEC that a vector instruction has just written",
        alu_writes(EXEC_BITS),
        lambda op: EXEC_BITS * op.opcode.endswith("_dpp"),
        5,
    ),
    Rule("M0 is used just after it is written", lambda op: op.writes & M0_BIT * (op.unit == "salu"), _reads_m0, 1),
    Rule(
        "a hardware register is used just after it is set",
        _hardware_register("s_setreg"),
        _hardware_register("s_setreg", "s_getreg"),
        2,
        lambda first, second: 2 * (first.hardware_register == second.hardware_register),
    ),
    Rule("the result of a dot product is used before it is ready", _dot_writes, vector_touches, 3, _after_dot),
    Rule(
        "a matrix instruction reads a register that a vector instruction has just written",
        lambda op: op.writes if op.unit == "valu" and not op.opcode.startswith("v_dot") else 0,
        lambda op: op.reads if op.unit == "matrix" else 0,
        2,
    ),
    Rule(
        "a matrix instruction runs under an EXEC that a vector instruction has just written",
        alu_writes(EXEC_BITS),
        lambda op: EXEC_BITS * (op.unit == "matrix"),
        4,
    ),
    _replayed_clauses,
)
GFX90A: tuple[Check, ...] = (
    *_ALL,
    Rule(_OVERWRITTEN, _wide_data(with_scalar_offset=False), _overwrites, 1),
    _shifts_by_last_register,
)
GFX942: tuple[Check, ...] = (
    *_ALL,
    Rule(_OVERWRITTEN, _wide_data(with_scalar_offset=False), _overwrites, 2),
    # AMD's guides exempt this form, and so does LLVM 22. It was measured on an MI350X.
    Rule(_OVERWRITTEN, _wide_data(with_scalar_offset=True), _overwrites, 1),
    Rule(
        "the result of a transcendental instruction is read before it is ready",
        lambda op: op.writes * op.is_transcendental,
        lambda op: 0 if op.is_transcendental else _alu_reads(op),
        1,
    ),
    Rule(
        "a result that fills part of a register is used before it is in place",
        _shifted_result,
        lambda op: _alu_reads(op) | _overwrites(op),
        1,
    ),
    Rule(
        "a vector instruction reads a scalar register that another has just written", alu_writes(SCALARS), _alu_reads, 2
    ),
    Rule(
        "a lane is read from a register that has just been written",
        alu_writes(VECTORS),
        _reads_of("v_readlane", "v_readfirstlane"),
        1,
    ),
    Rule(
        "a single lane is accessed under an EXEC that a vector instruction has just written",
        alu_writes(EXEC_BITS),
        _reads_of(*_LANE_ACCESS, among=EXEC_BITS),
        4,
    ),
)
GFX950: tuple[Check, ...] = (
    *GFX942,
    Rule("lanes are swapped in a register that has just been written", alu_writes(VECTORS), _reads_of("v_permlane"), 2),
    Rule(
        "lanes are swapped under an EXEC that a comparison has just written",
        alu_writes(EXEC_BITS),
        _reads_of("v_permlane", among=EXEC_BITS),
        4,
    ),
)
