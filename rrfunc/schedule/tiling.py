"""How one product's tile is shared among waves, matrix instructions and lanes."""

from math import gcd

from attrs import frozen

from rrfunc.analysis.products import Product, instruction_for
from rrfunc.ir.expressions import ONE
from rrfunc.ir.schedule import Schedule
from rrfunc.targets import SCALE_BLOCK, Instruction, Mma, Target
from rrfunc.targets.nvidia import UNIT_SLOTS, WAVE_ROWS

WIDE_BITS = 128
_LONGEST_MMA_RUN = 16
"""With more neighbours along K in each lane, the reads of a 16-bit operand would meet in the banks of LDS."""


def wide_elements(bits: int) -> int:
    """The fewest elements that fill 16 bytes or more and end on a dword."""
    return 32 if bits == 6 else WIDE_BITS // bits


@frozen
class Tiling:
    """Pairs are indexed by side: 0 for A and M, 1 for B and N."""

    instruction: Instruction
    tile: tuple[int, int, int]
    waves: tuple[int, int]
    runs: tuple[int, int]
    """How many neighbours along K a lane holds. Summing in another order is fine if both sides agree on it."""
    first: int
    """The side that the instruction takes first."""

    @property
    def fast(self) -> int:
        """The side along which a lane's results are neighbours."""
        return 1 - self.first if isinstance(self.instruction, Mma) else self.first

    @property
    def fragment_slots(self) -> int:
        """A lane's results for one fragment of the fast side."""
        return UNIT_SLOTS if isinstance(self.instruction, Mma) else self.instruction.result_slots

    @property
    def line_slots(self) -> int:
        return self.fragments[self.fast] * self.fragment_slots

    @property
    def fragments(self) -> tuple[int, int]:
        """How many one wave lays side by side."""
        rows = self.instruction.fragment_rows
        return self.tile[0] // (self.waves[0] * rows), self.tile[1] // (self.waves[1] * rows)

    @property
    def steps(self) -> int:
        return self.tile[2] // self.instruction.k

    @property
    def row_slots(self) -> int:
        """A lane's elements of one row of an operand."""
        return self.tile[2] // self.instruction.groups

    @property
    def result_slots(self) -> int:
        return self.tile[0] * self.tile[1] // (self.waves[0] * self.waves[1] * self.instruction.lanes)


def tiling_of(target: Target, schedule: Schedule, product: Product) -> Tiling:
    assert schedule.tile and schedule.waves
    instruction = instruction_for(target, product, schedule.instruction)
    runs = instruction.runs[::-1] if product.swapped else instruction.runs
    row_slots = schedule.tile[2] // instruction.groups
    if not instruction.scales_per_lane:
        run = gcd(row_slots, max(wide_elements(operand.data.user.bits) for operand in product.operands))
        blocks = [operand.block for operand in product.operands if operand.scales]
        runs = (gcd(run, *blocks),) * 2
    elif runs == (SCALE_BLOCK, SCALE_BLOCK) and instruction.scales_per_lane == 1 and not schedule.swizzle_scale:
        # A lane that holds neighbouring blocks reads their scales at once.
        views = [(view, each.k_axis) for each in product.operands for view in (each.data, each.scales) if view]
        if len(views) > 2 and all(view.axes[k].stride is ONE for view, k in views):
            runs = (gcd(row_slots, 4 * SCALE_BLOCK),) * 2
    if isinstance(instruction, Mma):
        run, first = gcd(runs[0], _LONGEST_MMA_RUN), first_side(instruction.shape, schedule.waves)
        return Tiling(instruction, schedule.tile, schedule.waves, (run, run), first)
    return Tiling(instruction, schedule.tile, schedule.waves, (runs[0], runs[1]), int(product.swapped))


def first_side(shape: tuple[int, int, int], waves: tuple[int, int]) -> int:
    """Which operand a tensor core's instruction takes first: 0 for A and 1 for B."""
    if shape[:2] == (64, 64):
        return int(waves[0] % 4 != 0)
    return int(shape[0] != (64 if 64 in shape[:2] else WAVE_ROWS))
