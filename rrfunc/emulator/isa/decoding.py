"""From the text of one instruction to a function, with what the checks and the cycle model need to know."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from rrfunc.emulator.hardware import Gpu
from rrfunc.emulator.isa.arithmetic import decode_arithmetic
from rrfunc.emulator.isa.control import branch_condition, decode_control
from rrfunc.emulator.isa.lanes import decode_lane_move
from rrfunc.emulator.isa.matrix import decode_matrix
from rrfunc.emulator.isa.operands import Action, MatrixCost, Operands, Reader, Traffic, Unknown
from rrfunc.emulator.isa.transfers import decode_transfer
from rrfunc.emulator.listing import Statement
from rrfunc.emulator.ordering import Manner
from rrfunc.emulator.registers import EXEC_BITS, MEMORY_BITS, VECTOR_BIT, members
from rrfunc.emulator.waves import Waves

_FAMILIES = (decode_matrix, decode_arithmetic, decode_transfer, decode_lane_move, decode_control)


class Instruction(NamedTuple):
    run: Action
    uses: int
    defines: int
    queue: str | None
    loads: int
    waits: Mapping[str, int]
    traffic: Traffic | None
    manner: Manner | None
    matrix: MatrixCost | None
    condition: Reader | None
    compared: tuple[Reader, ...]
    runs_on_twin: bool

    @property
    def work(self) -> int:
        """What it costs to emulate for one wave, in units of a simple vector instruction."""
        if self.matrix:
            return 12 + self.matrix.products // 1024
        return 40 if self.traffic else 1


Step = tuple[Statement, Instruction]


@lru_cache(maxsize=16384)
def decode(text: str, gpu: Gpu, saturates: bool = False) -> Instruction:
    if "::" in text:
        return _dual(*(decode(half.strip(), gpu, saturates) for half in text.split("::", 1)))
    operands = Operands(text, gpu, saturates)
    run = next(filter(None, (family(operands) for family in _FAMILIES)), None)
    if run is None:
        raise Unknown(f"unknown opcode {operands.opcode} for {gpu.name}")
    if operands.modifiers:
        raise Unknown(f"unknown modifier {', '.join(operands.modifiers)}")
    _check_register_files(operands)
    condition = branch_condition(operands)
    return Instruction(
        _refreshing(run) if operands.defines & EXEC_BITS else run,
        operands.uses,
        operands.defines,
        operands.queue,
        operands.loads,
        operands.waits,
        operands.traffic,
        operands.manner,
        operands.matrix,
        condition,
        operands.compared,
        operands.runs_on_twin,
    )


def _check_register_files(operands: Operands) -> None:
    opcode = operands.opcode
    if opcode.startswith(("s_", "v_s_")):
        if (operands.uses | operands.defines) >> VECTOR_BIT:
            raise Unknown("it takes no vector register")
    elif operands.defines & ~MEMORY_BITS and not opcode.startswith("v_cmp"):
        operands.register(operands.items[0], is_vector=not opcode.startswith("v_read"))


def decode_for_both_modes(text: str, gpu: Gpu) -> Instruction:
    """For a listing that uses the mode FP16_OVFL."""
    plain, saturating = decode(text, gpu), decode(text, gpu, saturates=True)
    return plain._replace(run=lambda waves: (saturating if waves.saturates else plain).run(waves))


def _refreshing(action: Action) -> Action:
    def run(waves: Waves) -> None:
        action(waves)
        waves.refresh_active()

    return run


def _dual(first: Instruction, second: Instruction) -> Instruction:
    """Both halves read their sources before either writes."""
    (result,) = members(first.defines)

    def run(waves: Waves) -> None:
        row = waves.row(result)
        before = row.copy()
        first.run(waves)
        after = row.copy()
        row[...] = before
        second.run(waves)
        row[...] = after

    return first._replace(run=run, uses=first.uses | second.uses, defines=first.defines | second.defines)
