"""NVIDIA's Hopper GPUs."""

from functools import cache

from rrfunc.numerics.dtypes import DataType, bf8, bf16, f16, f32, fp8, i8, i32, u8
from rrfunc.targets.instructions import Instruction
from rrfunc.targets.target import Target

WARPGROUP = 4
"""The neighbouring waves that issue a `wgmma` together."""
WAVE_ROWS = 16
"""Of the first operand, in one instruction."""
UNIT_SLOTS = 4
"""A lane's results for eight rows of the second operand."""

_WIDTHS = (256, 224, 192, 160, 128, 96, 64, 48, 32, 16, 8)
_PRODUCTS_PER_CYCLE = 2048
"""Of 16-bit elements, on one multiprocessor."""


class Mma(Instruction):
    """A tensor core's instruction: "wgmma" on tiles in LDS, or "mma" on one wave's registers.

    Its first operand has 64 rows, or 16 in an "mma", and is B if those are `n`. A wave has the results of 16 of
    these rows: with i such a row and j a row of the second operand,

        result (i, j):   lane = 4 * (i % 8) + j % 8 // 2       slot = 4 * (j // 8) + 2 * (i // 8) + j % 2
    """

    @property
    def groups(self) -> int:
        return 4

    @property
    def waves(self) -> int:
        return WARPGROUP if self.reads_lds else 1

    @property
    def reads_lds(self) -> bool:
        return self.intrinsic == "wgmma"

    @property
    def result_slots(self) -> int:
        return self.m * self.n // (self.lanes * self.waves)


@cache
def _instructions(a: DataType, b: DataType, accumulator: DataType) -> tuple[Instruction, ...]:
    halves = a is b and a in (f16, bf16)
    floats = accumulator is f32 and (halves or {a, b} <= {fp8, bf8})
    if not floats and not (accumulator is i32 and {a, b} <= {i8, u8}):
        return ()
    forms = [("wgmma", 64, width) for width in _WIDTHS] + [("mma", 16, 8)] * halves
    return tuple(
        Mma(name, *shape, 256 // a.bits, a, b, accumulator, 32, (2, 2), 2, rows * width * 16 // _PRODUCTS_PER_CYCLE)
        for name, rows, width in forms
        for shape in dict.fromkeys([(rows, width), (width, rows)])
    )


class Nvidia(Target):
    """Waves are warps of 32 lanes, and LDS is shared memory."""

    def instructions(self, a: DataType, b: DataType, accumulator: DataType) -> tuple[Instruction, ...]:
        return _instructions(a, b, accumulator)


# fmt: off
NVIDIA_TARGETS = (
    Nvidia(name="sm_90a", wave_size=32, lds_bytes=232448, registers=512, most_registers=255, compute_units=132,
           bytes_per_cycle=1750, lds_banks=32, global_align=16, fp8_types=(fp8, bf8)),
)
# fmt: on
