"""Which swizzle tiles suit an operand's scales."""

from rrfunc.errors import ScheduleError
from rrfunc.ir.expressions import ONE
from rrfunc.ir.schedule import Schedule
from rrfunc.numerics.layouts import Layout
from rrfunc.schedule.sources import Source
from rrfunc.targets import SCALE_BLOCK, Instruction, Target

UNIT = 256
"""The scales that a wave loads with one dword in each lane."""
SWIZZLE_TILES = ((64, 16), (64, 8), (64, 4), (32, 8))


def is_preswizzled(layout: Layout | None) -> bool:
    """Whether the bytes of a dword are anything but neighbours along K."""
    return layout is not None and any(layout.position(0, k) != k for k in range(min(layout.unit[1], 4)))


def swizzle_tile(
    target: Target,
    scales: Source,
    instruction: Instruction,
    tile: tuple[int, int, int],
    waves: tuple[int, int],
    asked: tuple[int, int] | None,
) -> tuple[int, int]:
    """The one asked for, or else the widest that works."""
    name, layout = scales.name, scales.view.user.layout
    if not target.has_lane_swaps or instruction.scales_per_lane != 1:
        raise ScheduleError(f"swizzle_scale needs a block-scaled instruction of gfx950, not {instruction} on {target}")
    if not scales.along_k or scales.view.axes[-1 - scales.side].stride is not ONE:
        raise ScheduleError(f"swizzle_scale needs the scales of {name[-1].upper()} to be contiguous along K")
    if scales.aligned_bits < 32:
        raise ScheduleError(
            f"swizzle_scale needs the rows of {name} to be aligned to 4 bytes; give the Tensor an `align`"
        )
    if scales.is_cut(tile):
        raise ScheduleError(f"swizzle_scale needs a tile that holds whole units of the layout of {name}")
    if asked not in (None, *SWIZZLE_TILES):
        raise ScheduleError(f"swizzle_tile_{name[-1]} must be one of {SWIZZLE_TILES}, not {asked}")
    rows, blocks = tile[scales.side] // waves[scales.side], tile[2] // SCALE_BLOCK
    reason = ""
    for height, width in [asked] if asked else [each for each in SWIZZLE_TILES if blocks % each[1] == 0] or [(64, 4)]:
        repeats = height // instruction.m
        own = [(byte % repeats * instruction.m, byte // repeats * instruction.groups) for byte in range(4)]
        if rows % height or blocks % (UNIT // height):
            reason = f"a wave's {rows} rows x {blocks} blocks are no multiple of {height} x {UNIT // height}"
        elif layout and is_preswizzled(layout) and [layout.position(*place) for place in own] != [0, 1, 2, 3]:
            reason = f"{layout.name} was not made for tiles of {height} rows and {instruction}"
        else:
            return height, width
    raise ScheduleError(f"{name} cannot be swizzled: {reason}; change the tile, the waves or the swizzle tile")


def iterations_spanned(schedule: Schedule, side: int) -> int:
    """How many iterations' worth of an operand's scales one load takes. Those that go through LDS go one at a time."""
    tile = (schedule.swizzle_tile_a, schedule.swizzle_tile_b)[side]
    path = (schedule.load_scale_a, schedule.load_scale_b)[side]
    if not schedule.swizzle_scale or not tile or not schedule.tile or "ToLDS" in str(path):
        return 1
    return max(tile[1] * SCALE_BLOCK // schedule.tile[2], 1)
