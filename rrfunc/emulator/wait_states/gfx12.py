"""The hazards of gfx1201 and gfx1250. Their pipelines interlock, so time alone clears few of these."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from rrfunc.emulator.hardware import DEVICE_SCOPES
from rrfunc.emulator.listing import ENDS_BLOCK, Statement
from rrfunc.emulator.registers import EXEC_BITS, M0
from rrfunc.emulator.wait_states.code import ANY, SCALARS, VCC_BITS, VECTORS, Code, Op
from rrfunc.emulator.wait_states.rules import Check, Hazard, Registers, Rule, hazard_at
from rrfunc.emulator.wait_states.vgpr_banks import wrong_banks

_SGPRS = (1 << M0) - 1
_EVEN_SGPRS = _SGPRS // 3
_ALU_COUNTERS = {"sa_sdst": 0x1, "va_vcc": 0x2, "vm_vsrc": 0x1C, "va_sdst": 0xE00, "va_vdst": 0xF000}
_LARGEST_COUNT = 64
_SCRATCH_BASE = 102
_AWAIT_TRANSLATIONS = (*ENDS_BLOCK, "s_set_vgpr_msb", "s_setreg", "s_getreg", "s_sendmsg")

_by_vector_work = partial(Rule, counts=lambda op: op.is_vector_alu, unit="vector instruction")


def _drains(op: Op, counter: str) -> bool:
    if op.opcode not in ("s_wait_alu", "s_waitcnt_depctr"):
        return False
    fields = [*op.items, *op.modifiers]
    if fields and re.fullmatch(r"0x[0-9a-fA-F]+|0|[1-9]\d*", fields[0]):
        return not op.number & _ALU_COUNTERS[counter]
    return f"depctr_{counter}(0)" in fields


def _pairs_read_by_vector_work(code: Code) -> Iterator[int]:
    """Only these can go stale, since the vector unit keeps its own copy of a pair that it has read."""

    def after(at: int, pairs: int) -> int:
        read = code.ops[at].reads & _SGPRS if code.ops[at].is_vector_alu else 0
        return pairs | 3 * ((read | read >> 1) & _EVEN_SGPRS)

    return (after(at, pairs) for at, pairs in enumerate(code.possible_states(0, after)))


def _stale_scalar(writer: str, among: int, counter: str, also_ends: Callable[[Op], object]) -> Rule:
    def ends(op: Op, _: int) -> bool:
        return op.unit == "smem" or "buffer_" in op.opcode or _drains(op, counter) or bool(also_ends(op))

    return Rule(
        "a scalar register that the vector unit has read is read again before its new value is committed",
        lambda op: op.writes & among if op.unit == writer else 0,
        lambda op: op.reads if op.is_vector_alu or op.unit == writer == "salu" else 0,
        1,
        counts=lambda _: 0,
        unit=f"`s_wait_alu depctr_{counter}(0)`",
        ends=ends,
        where=_pairs_read_by_vector_work,
    )


def _wmma_result(op: Op) -> int:
    return op.writes if op.unit == "matrix" else 0


def _wmma_factors(op: Op) -> int:
    return op.source(0) | op.source(1) | op.source(2) * ("swmmac" in op.opcode) if op.unit == "matrix" else 0


def _shadow(op: Op) -> int:
    """How many vector instructions can issue while this WMMA of gfx1250 runs."""
    if op.unit != "matrix" or re.search(r"x4_f(32|64)$", op.opcode):
        return 0
    if "swmmac" in op.opcode:
        return 4 if op.opcode.endswith("iu8") else 2
    is_all_fp4 = all(op.modifiers.get(f"matrix_{side}_fmt") == "MATRIX_FMT_FP4" for side in "ab")
    return 8 if op.opcode.endswith("iu8") else 1 if is_all_fp4 or re.search("x64_[bf][fp]8", op.opcode) else 4


def _wmma_sources(op: Op) -> int:
    return (op.source(0) | op.source(1) | op.source(2)) & VECTORS if _shadow(op) else 0


def _of_alu(registers: Registers) -> Registers:
    return lambda op: registers(op) if op.unit == "valu" else 0


def _counter(op: Op) -> str | None:
    """The one on which a vector memory instruction counts."""
    if op.unit != "vmem" or op.loads_into_lds or re.search("prefetch|async|tensor", op.opcode):
        return None
    return "loadcnt" if op.writes or op.opcode == "global_inv" else "storecnt"


def _waits_for(op: Op, counter: str, younger: int) -> bool:
    """Whether it waits for an operation that so many of its counter have followed."""
    if not op.opcode.startswith(f"s_wait_{counter}"):
        return op.opcode == "s_wait_idle"
    return (op.number >> 8 if op.opcode.endswith("_dscnt") else op.number) <= younger


def _until_counted(text: str, counter: str, first: Callable[[Op], bool], second: Callable[[Op], bool]) -> Rule:
    return Rule(
        text,
        lambda op: ANY * (_counter(op) == counter and first(op)),
        lambda op: ANY * second(op),
        _LARGEST_COUNT,
        counts=lambda op: _counter(op) == counter,
        unit=f"`s_wait_{counter} 0`",
        ends=lambda op, younger: _waits_for(op, counter, younger),
    )


def _is_device_wide(op: Op, *opcodes: str) -> bool:
    return op.opcode in opcodes and op.modifiers.get("scope") in DEVICE_SCOPES


def _is_access(op: Op) -> bool:
    return op.unit == "vmem" and bool(re.search("_(load|store|atomic)", op.opcode))


def _replayed_sources(code: Code) -> Iterator[Hazard]:
    """An access whose address misses is issued again, and reads its registers again. A branch waits for that."""
    pending: list[tuple[Statement, Op]] = []
    for statement, op in zip(code.statements, code.ops, strict=True):
        is_memory = op.unit == "smem" or _is_access(op)
        if op.opcode.startswith(_AWAIT_TRANSLATIONS) or (is_memory and pending and op.unit != pending[0][1].unit):
            pending = []
        if pending and re.match("(global|flat)_atomic", op.opcode):
            rule = "an atomic would be repeated if an earlier access were replayed"
            yield hazard_at(statement, rule, f"it needs `s_wait_xcnt 0` after {pending[-1][0]}")
        for age, (cause, access) in enumerate(reversed(pending) if op.writes or "wait" in op.opcode else ()):
            is_vector = access.unit == "vmem"
            overwrites = 0 if "async" in access.opcode else op.writes & (access.reads | EXEC_BITS * is_vector)
            if overwrites and not is_memory:
                rule = "a register is overwritten while an access that may be replayed still needs it"
                yield hazard_at(statement, rule, f"it needs `s_wait_xcnt` after {cause}")
            # Vector addresses are translated in order, and scalar ones in any.
            if overwrites or any(
                _waits_for(op, name, age * is_vector) for name in ("xcnt", _counter(access) or "kmcnt")
            ):
                del pending[: len(pending) - age]
                break
        if is_memory:
            pending = [*pending[-_LARGEST_COUNT:], (statement, op)]


def _directly_after(text: str, wait: str, first: Callable[[Op], object], second: Callable[[Op], object]) -> Rule:
    """For a wait that must be the very neighbour of an instruction."""
    return Rule(
        text, lambda op: ANY * bool(first(op)), lambda op: ANY * bool(second(op)), 1, unit=wait, ends=lambda *_: True
    )


def _reads_status(op: Op) -> bool:
    return op.opcode == "s_getreg_b32" and bool(re.match("STAT|EXCP_FLAG", op.hardware_register or ""))


def _scratch_base_read(op: Op) -> int:
    names = re.findall(r"(?i)(?:src_flat_scratch_base|hwreg\(\w*(?:FLAT_SCR|SCRATCH_BASE))_(lo|hi)", " ".join(op.items))
    return sum({1 << _SCRATCH_BASE + (name.lower() == "hi") for name in names})


def _arrives(op: Op) -> bool:
    return op.opcode == "ds_atomic_async_barrier_arrive_b64"


def _lacks_source_wait(op: Op) -> bool:
    return not _drains(op, "vm_vsrc")


def _copies_tensor(op: Op) -> int:
    return ANY * op.opcode.startswith("tensor_")


def _entry_sequence(code: Code) -> Iterator[Hazard]:
    lacking = {"v_nop": "a `v_nop`", "global_prefetch_b8": "a `global_prefetch_b8` outside any clause"}
    for statement, op in zip(code.statements, code.ops, strict=True):
        if op.opcode in lacking:
            del lacking[op.opcode]
        elif op.unit != "salu" or op.opcode.startswith(("s_clause", "s_branch", "s_cbranch", "s_endpgm")):
            if lacking:
                rule = "the kernel starts without gfx1250's entry sequence"
                yield hazard_at(statement, rule, f"it needs {' and '.join(lacking.values())} before it")
            return


_BOTH: tuple[Check, ...] = (
    _by_vector_work("a WMMA multiplies the result of the one before", _wmma_result, _wmma_factors, 1),
    Rule(
        "lanes are permuted under an EXEC that a comparison has just written",
        lambda op: ANY * op.opcode.startswith("v_cmpx"),
        lambda op: ANY * op.opcode.startswith("v_permlane"),
        1,
        counts=lambda op: op.is_vector_alu and op.opcode != "v_nop",
        unit="working vector instruction",
    ),
)
GFX1201: tuple[Check, ...] = (
    *_BOTH,
    _stale_scalar("salu", _SGPRS & ~VCC_BITS, "sa_sdst", lambda _: False),
    _stale_scalar("salu", VCC_BITS, "sa_sdst", lambda op: op.is_vector_alu and op.writes & VCC_BITS),
    # The scalar unit waits for the vector unit's writes before it reads.
    _stale_scalar(
        "valu", _SGPRS & ~VCC_BITS, "va_sdst", lambda op: op.unit == "salu" and op.reads & _SGPRS & ~VCC_BITS
    ),
    _stale_scalar("valu", VCC_BITS, "va_vcc", lambda op: op.unit == "salu" and (op.reads | op.writes) & VCC_BITS),
    _directly_after(
        "the wave gives up its registers too soon",
        "`s_nop`",
        lambda op: op.opcode != "s_nop",
        lambda op: op.opcode == "s_sendmsg" and "DEALLOC_VGPRS" in "".join(op.items),
    ),
)
GFX1250: tuple[Check, ...] = (
    *_BOTH,
    _entry_sequence,
    wrong_banks,
    _by_vector_work(
        "the result of a transcendental instruction is read while it runs",
        lambda op: op.writes * op.is_transcendental,
        lambda op: op.reads * (op.is_vector_alu and not op.is_transcendental),
        1,
    ),
    _by_vector_work(
        "the source of a transcendental instruction is overwritten while it runs",
        lambda op: op.reads & VECTORS if op.is_transcendental else 0,
        lambda op: op.writes * (op.is_vector_alu and not op.is_transcendental and not op.halves),
        1,
    ),
    _by_vector_work(
        "the result of a WMMA is multiplied while it runs",
        lambda op: op.writes * bool(_shadow(op)),
        lambda op: _wmma_factors(op) * bool(_shadow(op)),
        9,
        lambda first, _: _shadow(first) + 1,
    ),
    _by_vector_work(
        "the result of a WMMA is used while it runs",
        lambda op: op.writes * bool(_shadow(op)),
        _of_alu(lambda op: op.reads | op.writes),
        8,
        lambda first, _: _shadow(first),
    ),
    _by_vector_work(
        "a source of a WMMA is overwritten while it runs",
        _wmma_sources,
        _of_alu(lambda op: op.writes),
        8,
        lambda first, _: _shadow(first),
    ),
    *(
        _until_counted(
            "the cache is written back while an access is in flight",
            counter,
            _is_access,
            lambda op: _is_device_wide(op, "global_wb", "global_wbinv"),
        )
        for counter in ("loadcnt", "storecnt")
    ),
    _until_counted(
        "memory is accessed, or other waves are let go, while the cache is being invalidated",
        "loadcnt",
        lambda op: _is_device_wide(op, "global_inv"),
        lambda op: (_is_access(op) and not op.opcode.startswith("scratch")) or op.opcode == "s_barrier_signal",
    ),
    _replayed_sources,
    _directly_after(
        "the wave's status is read while instructions are in flight",
        "`s_wait_alu 0`",
        lambda op: not all(_drains(op, counter) for counter in _ALU_COUNTERS),
        _reads_status,
    ),
    *(
        _directly_after("an asynchronous barrier's arrival shares the pipe", "`s_wait_alu depctr_vm_vsrc(0)`", *pair)
        for pair in ((_lacks_source_wait, _arrives), (_arrives, _lacks_source_wait))
    ),
    Rule(
        "too many tensor copies may be in flight",
        _copies_tensor,
        _copies_tensor,
        1,
        counts=lambda _: 0,
        unit="`s_wait_tensorcnt 10`",
        ends=lambda op, _: _waits_for(op, "tensorcnt", 10),
    ),
    _by_vector_work(
        "the rounding mode is set while vector instructions are in flight",
        lambda op: ANY * (op.is_vector_alu and op.opcode != "v_nop"),
        lambda op: (
            ANY * (op.hardware_register == "MODE" and op.items[0].endswith(", 0, 1)")) if "setreg" in op.opcode else 0
        ),
        2,
    ),
    Rule(
        "a recent write of s102 or s103 is forwarded to a read of the scratch base",
        lambda op: op.writes & 3 << _SCRATCH_BASE,
        _scratch_base_read,
        10,
        counts=lambda op: op.unit in ("salu", "valu") and bool(op.writes & SCALARS),
        unit="`s_wait_alu depctr_sa_sdst(0) depctr_va_sdst(0)`",
        ends=lambda op, _: _drains(op, "sa_sdst") and _drains(op, "va_sdst"),
    ),
)
