"""The layout in which a product's results are finished and stored, so that each lane or wave writes a wide run."""

from math import gcd, prod
from typing import NamedTuple

from rrfunc.analysis.tensors import STORES, views
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.layouts import TileLayout, cut, digit
from rrfunc.ir.tiles import Path
from rrfunc.passes.tile.fragments import accumulator_layout
from rrfunc.schedule.hopper.tma import stores_in_bulk
from rrfunc.schedule.tiling import WIDE_BITS, Tiling
from rrfunc.targets import Mma
from rrfunc.targets.nvidia import UNIT_SLOTS

_LONGEST_SLICE = 32


class Results(NamedTuple):
    """The accumulators are `computed` in one layout and `stored` in another, in batches of one of `sizes` slots."""

    joined: int
    computed: TileLayout
    stored: TileLayout
    path: Path
    sizes: list[int]
    through_lds: bool = False


def place_results(graph: KernelGraph, tiling: Tiling) -> Results:
    instruction, store, outputs = tiling.instruction, str(graph.schedule.store), views(graph, STORES)
    vector, run = WIDE_BITS // min(view.user.bits for view in outputs), instruction.result_run
    path, natural = Path(store.endswith("Buffer"), along=tiling.fast), accumulator_layout(tiling, 1)
    if isinstance(instruction, Mma):
        sizes = [UNIT_SLOTS << n for n in range(6) if tiling.line_slots % (UNIT_SLOTS << n) == 0]
        if "ViaLDS" not in store:
            return Results(1, natural, natural, path, sizes)
        if stores_in_bulk(outputs, tiling.fast):
            return Results(1, natural, natural, Path(path.buffered, "tma", tiling.fast), sizes)
        return _through_lds(graph, tiling, natural, path, 1)  # Rows that TMA cannot store are not aligned for vectors.
    if "ViaLDS" in store:
        return _through_lds(graph, tiling, natural, path, vector)
    least, total = max(instruction.result_slots, 2 * run), tiling.result_slots
    sizes = [n for n in range(least, total + 1, least) if total % n == 0] or [instruction.result_slots]
    joined = gcd(tiling.line_slots // run, max(vector // run, 1))
    if not graph.target.has_lane_swaps:
        return Results(joined, (layout := accumulator_layout(tiling, joined)), layout, path, sizes)
    # Swizzled scales and transposing reads both need the operands' rows in order, so lanes swap results instead.
    may_swap = joined > 1 and instruction.accumulator.bits == 32
    return Results(1, natural, _swapped(tiling, natural) if may_swap else natural, path, sizes)


def _swapped(tiling: Tiling, natural: TileLayout) -> TileLayout:
    """Neighbouring groups of lanes trade runs, so that each has two that follow one another."""
    instruction, axes = tiling.instruction, list(natural.axes)
    pairs, second, half, odd, within = cut(axes[tiling.fast], 2, instruction.groups // 2, 2, instruction.result_run)
    axes[tiling.fast] = pairs + odd + half + second + within
    return TileLayout.of(*axes)


def _through_lds(graph: KernelGraph, tiling: Tiling, natural: TileLayout, path: Path, vector: int) -> Results:
    """Each wave passes its results through LDS, a slice at a time, and reads them back line by line."""
    instruction = tiling.instruction
    room = graph.target.lds_bytes * 4 // (prod(tiling.waves) * instruction.lanes * instruction.accumulator.bits)
    slots = max(gcd(tiling.line_slots, 1 << min(room, _LONGEST_SLICE).bit_length() - 1), tiling.fragment_slots)
    vector, split = gcd(vector, slots), natural.within_wave(slots)
    assert split is not None
    outer, inner = split
    dealt = digit("slot", vector, slots // vector) + digit("lane", 1, instruction.lanes) + digit("slot", 1, vector)
    lines = cut(dealt, inner.shape[tiling.fast])[:: 1 if tiling.fast else -1]
    stored = TileLayout.of(*(high + low for high, low in zip(outer, lines, strict=True)))
    return Results(1, natural, stored, path, [slots], through_lds=True)
