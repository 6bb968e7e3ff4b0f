"""How an operand gets to the tensor cores."""

from typing import NamedTuple

from rrfunc.analysis.products import Operand
from rrfunc.errors import ScheduleError
from rrfunc.schedule.hopper.tma import is_reachable
from rrfunc.targets import Instruction

BULK = "BufferToLDS"
"""TMA reads the tensor itself."""
COPIED = "GlobalToLDSViaVGPR"
"""An earlier launch takes it through registers into scratch, which TMA reads."""


class Route(NamedTuple):
    copied: bool
    along_k: bool
    """Whether the lines that TMA reads run along K."""

    @property
    def path(self) -> str:
        return COPIED if self.copied else BULK


def is_decoded(operand: Operand, instruction: Instruction) -> bool:
    """Whether it is not stored as the instruction takes it, before `decode_operands` or after."""
    return operand.dtype not in (instruction.a, instruction.b) or bool(operand.steps or operand.scale_type)


def route_of(operand: Operand, instruction: Instruction, path: str | None) -> Route:
    """Only `wgmma` takes lines across K, and of 16 bits. Only `mma` takes what must be decoded."""
    view, in_lds = operand.data, instruction.intrinsic == "wgmma"
    may_transpose = in_lds and instruction.a.bits == 16 and instruction.shape[operand.side] % 16 == 0
    runs_across = view.fast_axis == operand.row_axis
    is_direct = is_reachable(view) and not operand.is_broadcast(view)
    is_direct &= (may_transpose or not runs_across) and not (in_lds and is_decoded(operand, instruction))
    if path is not None and "ToLDS" not in path:
        raise ScheduleError(
            f"{instruction} takes its operands from LDS; use load_{operand.name}={BULK!r} or {COPIED!r}"
        )
    if path == BULK and not is_direct:
        raise ScheduleError(
            f"load_{operand.name}={BULK!r} needs a tensor under 2 GiB with rows aligned to 16 bytes, whose type and "
            f"contiguous axis suit {instruction}; use load_{operand.name}={COPIED!r}"
        )
    return Route(not is_direct or path not in (None, BULK), not (may_transpose and runs_across))
