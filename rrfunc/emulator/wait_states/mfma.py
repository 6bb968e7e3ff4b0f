"""The wait states after a matrix instruction of gfx90a, gfx942 or gfx950. They follow from its passes of 4 cycles."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from rrfunc.emulator.wait_states.cdna import alu_writes, vector_touches
from rrfunc.emulator.wait_states.code import ANY, VECTORS, Code, Op
from rrfunc.emulator.wait_states.rules import Rule

_LONGEST = 20


class _Waits(NamedTuple):
    """What each kind of later instruction needs if it touches the result, or for the last, the summand C."""

    read: int
    memory_read: int
    write: int
    other_sum: int
    """By a matrix instruction whose C cannot be forwarded."""
    summand_write: int


def _is_double(op: Op) -> bool:
    return op.opcode.startswith("v_mfma_f64")


def _is_xdl(target: str, op: Op) -> bool:
    """Whether it runs on the pipe for narrow types."""
    return not _is_double(op) and (target == "gfx90a" or not op.opcode.endswith("_f32"))


def _passes(target: str, op: Op) -> int:
    if "_4x4x" in op.opcode:
        return 2
    has_8_bit_side = "f8f6f4" in op.opcode and any(op.modifiers.get(side, "0") in "01" for side in ("cbsz", "blgp"))
    is_slow = target == "gfx90a" or has_8_bit_side or op.opcode.endswith("_f32") or re.search(r"_\db_", op.opcode)
    return (4 if "_16x16x" in op.opcode else 8) * (2 if is_slow else 1)


def _waits(target: str, op: Op) -> _Waits:
    if _is_double(op):
        if "_4x4x" in op.opcode:
            return _Waits(6, 9, 6, 4, 0)
        return _Waits(19, 18, 11, 17, 0) if target == "gfx950" else _Waits(11, 18, 11, 9, 0)
    passes = _passes(target, op)
    if not _is_xdl(target, op):
        return _Waits(passes + 2, passes + 2, passes + 2, passes, 0)
    result = passes + 3 + (target == "gfx950" and passes > 2)
    return _Waits(result, result, result, passes + {"gfx90a": 0, "gfx942": 1, "gfx950": 2}[target], passes - 1)


def _result(op: Op) -> int:
    return op.writes if op.unit == "matrix" else 0


def _summand(op: Op) -> int:
    """A sparse instruction adds to its result, and has an index in C's place."""
    return 0 if op.unit != "matrix" else op.writes if "smfmac" in op.opcode else op.source(2) & VECTORS


def _factors(op: Op) -> int:
    """With their scales or index."""
    registers = 0
    for index in range(5) if op.unit == "matrix" else ():
        registers |= op.source(index) * (index != 2 or "smfmac" in op.opcode)
    return registers


def _form(op: Op) -> tuple[object, ...]:
    return op.opcode, op.source(0).bit_count(), op.source(1).bit_count()


def _before_use(target: str, first: Op, second: Op) -> int:
    waits = _waits(target, first)
    read = waits.read if second.unit == "valu" else waits.memory_read
    return max(read * bool(first.writes & second.reads), waits.write * bool(first.writes & second.writes))


def _before_sum(target: str, first: Op, second: Op) -> int:
    is_forwarded = first.writes == _summand(second) and (target == "gfx90a" or _form(first) == _form(second))
    if is_forwarded:
        return 0 if "_4x4x" not in first.opcode else 4 if _is_double(first) else 2 * (target != "gfx90a")
    if _is_xdl(target, second) and not _is_xdl(target, first):
        return 0
    return _waits(target, first).other_sum + (target == "gfx90a" and _is_double(second) and not _is_double(first))


def _before_double(code: Code) -> Iterator[int]:
    return (-any(_is_double(code.ops[at]) for at in following) for following in code.following)


def rules(target: str) -> Iterator[Rule]:
    early = "the result of a matrix instruction is {} before it is ready"
    yield Rule(early.format("used"), _result, vector_touches, _LONGEST, partial(_before_use, target))
    yield Rule(early.format("multiplied"), _result, _factors, _LONGEST, lambda first, _: _waits(target, first).read)
    yield Rule(early.format("added to"), _result, _summand, _LONGEST, partial(_before_sum, target))
    yield Rule(
        "the C of a matrix instruction is overwritten before it has been read",
        lambda op: _summand(op) if op.unit == "matrix" and _is_xdl(target, op) else 0,
        lambda op: vector_touches(op) & op.writes,
        _LONGEST,
        lambda first, _: _waits(target, first).summand_write,
    )
    yield Rule(
        "an f64 multiply-add follows an f64 matrix instruction, whose unit it shares",
        lambda op: ANY * _is_double(op),
        lambda op: ANY * op.opcode.startswith(("v_fma_f64", "v_fmac_f64")),
        2,
    )
    if target == "gfx90a":
        yield Rule(
            "an f64 matrix instruction hides a register's write from the memory instruction that reads it",
            alu_writes(VECTORS),
            lambda op: op.reads if op.unit in ("vmem", "lds") else 0,
            2,
            where=_before_double,
        )
