"""The layouts in which matrix instructions take their operands and leave their results.

A wave lays several instructions side by side along each side of its tile. We call each such place a *fragment*.
"""

from rrfunc.dispatch import Visitor
from rrfunc.ir.layouts import Index, TileLayout, cut, digit
from rrfunc.schedule.tiling import Tiling
from rrfunc.targets import Instruction, Mma
from rrfunc.targets.nvidia import UNIT_SLOTS

_lane_digits = Visitor[tuple[Index, Index]]("the lanes of an instruction")
"""(instruction) -> a lane's row of a fragment, and its group along K"""
_lane_digits.register(Instruction)(lambda it: (digit("lane", 1, it.m), digit("lane", it.m, it.groups)))
_lane_digits.register(Mma)(lambda it: (digit("lane", it.groups, it.fragment_rows), digit("lane", 1, it.groups)))

_result_axes = Visitor[tuple[Index, Index]]("the results of an instruction")
"""(instruction, tiling, joined) -> the index along the slow side, and along the fast one"""


def operand_layout(tiling: Tiling, side: int, joined: int, row_slots: int, run: int, spread: bool = True) -> TileLayout:
    """A lane's slots count (fragment, place along K). If K is `spread`, the groups of lanes take runs of it in turn.

    Dealing the fast side's rows out in another order makes `joined` runs of each lane's results neighbours for free.
    """
    instruction = tiling.instruction
    row, group = _lane_digits(instruction)
    rows = digit("slot", row_slots, tiling.fragments[side]) + row
    if side == tiling.fast and joined > 1:
        runs, lanes, element = cut(rows, instruction.groups, instruction.result_run)
        high, low = cut(runs, joined)
        rows = high + lanes + low + element
    along_k = digit("slot", run, row_slots // run) + group * spread + digit("slot", 1, run)
    return TileLayout.of(_wave(tiling, side) + rows, along_k)


def accumulator_layout(tiling: Tiling, joined: int) -> TileLayout:
    axes = _result_axes(tiling.instruction, tiling, joined)
    return TileLayout.of(*(axes if tiling.fast else axes[::-1]))


def _wave(tiling: Tiling, side: int) -> Index:
    """The waves of a warpgroup must be neighbours along the first operand."""
    inner = tiling.first if isinstance(tiling.instruction, Mma) else 1
    return digit("wave", 1 if side == inner else tiling.waves[inner], tiling.waves[side])


@_result_axes.register(Instruction)
def _of_one_wave(instruction: Instruction, tiling: Tiling, joined: int) -> tuple[Index, Index]:
    (row, group), slow = _lane_digits(instruction), 1 - tiling.fast
    run, line = instruction.result_run * joined, tiling.line_slots
    return (
        _wave(tiling, slow) + digit("slot", line, tiling.fragments[slow]) + row,
        _wave(tiling, tiling.fast) + digit("slot", run, line // run) + group + digit("slot", 1, run),
    )


@_result_axes.register(Mma)
def _of_tensor_cores(instruction: Mma, tiling: Tiling, _: int) -> tuple[Index, Index]:
    (row, pair), line = _lane_digits(instruction), tiling.line_slots
    warpgroup, member = cut(_wave(tiling, tiling.first), instruction.waves)
    return (
        warpgroup + digit("slot", line, tiling.result_slots // line) + member + digit("slot", 2, 2) + row,
        _wave(tiling, tiling.fast) + digit("slot", UNIT_SLOTS, line // UNIT_SLOTS) + pair + digit("slot", 1, 2),
    )
