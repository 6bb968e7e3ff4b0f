"""Loads block scales a dword or more at a time.

    scales = load(tensor)   ->   dwords = load(tensor); swapped = change_layout(dwords); scales = change_layout(swapped)

Each lane loads four neighbours along K, and lane swaps give them to the lanes that need them. The second change only
renames slots. In pre-swizzled scales the four neighbours are already the lane's own, so nothing is swapped.
"""

from itertools import pairwise
from math import gcd

from attrs import evolve

from rrfunc.analysis.products import ROLES
from rrfunc.ir.dimensions import ThreadTile, User
from rrfunc.ir.editor import Editor
from rrfunc.ir.graph import KernelGraph, Statement, statement, transform, walk
from rrfunc.ir.layouts import TileLayout, cut, digit
from rrfunc.ir.tiles import ChangeLayout, LoadTile, MultiplyTiles
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.tile.elementwise import add_tile
from rrfunc.schedule.scale_tiles import UNIT, is_preswizzled, iterations_spanned
from rrfunc.targets import Instruction

_OFF = {"swizzle_scale": False, "swizzle_tile_a": None, "swizzle_tile_b": None}


@declare_pass(needs=("lower_tiles",), precedes=("add_lds", "lower_lanes"), idempotent=True, left_out=_OFF)
def swizzle_scale(graph: KernelGraph) -> KernelGraph:
    if not graph.schedule.swizzle_scale:
        return graph
    editor = Editor(graph)
    scales = {
        each.links[role]: (side, each.operation.instruction)
        for each in walk(graph.program)
        for side, (_, role) in enumerate(ROLES)
        if isinstance(each.operation, MultiplyTiles) and role in each.links
    }

    def swizzled(each: Statement) -> list[Statement]:
        if isinstance(each.operation, LoadTile) and each.links["TILE"] in scales:
            return _swizzle(editor, each, each.operation, *scales[each.links["TILE"]])
        return [each]

    return editor.finish(transform(graph.program, swizzled))


def _swizzle(editor: Editor, each: Statement, load: LoadTile, side: int, instruction: Instruction) -> list[Statement]:
    schedule, tile = editor.graph.schedule, each.links["TILE"]
    height, width = (schedule.swizzle_tile_a, schedule.swizzle_tile_b)[side] or (0, 0)
    old = editor.node(tile, ThreadTile).layout
    assert old is not None
    wave, blocks = tuple(d for d in old.axes[0] if d.source == "wave"), old.shape[1]
    # A unit is the 256 scales that a wave loads at once. Those that are `merged` follow one another along K.
    merged, units = gcd(width, blocks) * height // UNIT, old.slots * instruction.lanes // (blocks * height)
    far, unit, near, byte = cut(digit("slot", 1, old.slots), units, merged, 4)

    lanes = digit("lane", 1, instruction.lanes)
    (part, row), (group, own_row) = cut(lanes, height), cut(lanes, instruction.m)
    step, fragment = cut(byte, height // instruction.m)
    layouts = [TileLayout.of(wave + unit + fragment + own_row, far + near + step + group)]
    if not is_preswizzled(editor.node(each.links["USER"], User).layout):
        layouts.insert(0, TileLayout.of(wave + unit + row, far + near + part + byte))
    tiles = [*(add_tile(editor, tile, layout) for layout in layouts), tile]
    path = evolve(load.path, iterations=iterations_spanned(schedule, side))
    return [
        each.with_fields(path=path)._replace(links=each.links.set("TILE", tiles[0])),
        *(statement(ChangeLayout(), TILE=source, DEST=dest) for source, dest in pairwise(tiles)),
    ]
