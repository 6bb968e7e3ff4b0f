"""Loads block scales a dword or more at a time."""

from collections.abc import Callable
from math import gcd

from attrs import evolve

from rrfunc.ir.chains import Chain, chain_nodes, hardware, prune
from rrfunc.ir.dimensions import Lane, OperandIndex, ThreadTile, User, Wavefront
from rrfunc.ir.edges import DataFlow
from rrfunc.ir.editor import Editor
from rrfunc.ir.graph import KernelGraph, Statement, statement
from rrfunc.ir.indexing import REVERSE
from rrfunc.ir.operations import Exchange, LoadGlobal, MatrixMultiply
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.tile.grid import rewrite_k_loops
from rrfunc.schedule.scale_tiles import UNIT, is_preswizzled
from rrfunc.targets import SCALE_BLOCK, Instruction

SWAPS = {
    (64, 16): ((16, 0, 1), (16, 2, 3), (32, 0, 2), (32, 1, 3)),
    (32, 16): ((16, 0, 1), (16, 2, 3), (32, 0, 2), (32, 1, 3)),
    (64, 32): ((32, 0, 1), (32, 2, 3)),
    (32, 32): ((32, 0, 2), (32, 1, 3), (32, 0, 1), (32, 2, 3)),
}
"""By (rows of the unit, rows of the instruction): the trades that make each byte one instruction's scale."""


@declare_pass(needs=("lower_tiles",), precedes=("add_lds", "mask_edges", "swizzle_scale"))
def swizzle_scale(graph: KernelGraph) -> KernelGraph:
    """Each lane loads four neighbouring scales, and an `Exchange` gives them to the lanes that need them.

    In pre-swizzled scales the four neighbours are already the lane's own, and only their order changes.
    """
    if not graph.schedule.swizzle_scale:
        return graph
    editor = Editor(graph)

    def swizzled(loop: Statement) -> list[Statement]:
        instruction = next(e.operation.instruction for e in loop.body if isinstance(e.operation, MatrixMultiply))
        moved: dict[int, tuple[int, Callable[[int], int]]] = {}
        body = []
        for each in loop.body:
            if isinstance(each.operation, LoadGlobal):
                name = editor.node(each.links["TILE"], ThreadTile).operand
                if name.startswith("scale_"):
                    exchanges, tile, new_slot = _swizzle(editor, each, name[-1], instruction)
                    moved[each.links["TILE"]] = tile, new_slot
                    body += [each, *exchanges]
                    continue
            body.append(_redirected(each, moved) if isinstance(each.operation, MatrixMultiply) else each)
        return [loop._replace(body=tuple(body))]

    return prune(rewrite_k_loops(editor, swizzled))


def _swizzle(
    editor: Editor, load: Statement, side: str, instruction: Instruction
) -> tuple[list[Statement], int, Callable[[int], int]]:
    """Re-index the load. Return its exchanges, the tile that they fill, and where each old slot is in that."""
    schedule, chain = editor.graph.schedule, Chain(editor, REVERSE)
    assert schedule.tile and schedule.waves
    swizzle_tile: tuple[int, int] = getattr(schedule, f"swizzle_tile_{side}")
    rows, width = swizzle_tile
    loaded, user = load.links["TILE"], load.links["USER"]
    tile, steps = editor.node(loaded, ThreadTile), schedule.tile[2] // instruction.k
    unit_jams, unit_steps = rows // instruction.m, UNIT // rows // instruction.groups
    merged = gcd(width, schedule.tile[2] // SCALE_BLOCK) * rows // UNIT
    row_units = tile.slots // steps // unit_jams
    far, row_unit, near, byte = chain.digits(load.links["ELEMENT"], row_units, merged, 4)
    wave = chain.digits(hardware(editor, Wavefront), schedule.waves[1])["ab".index(side)]
    row, k = chain_nodes(editor.graph.coordinates, user, OperandIndex)

    def new_slot(old: int) -> int:
        (unit, jam), (k_unit, step) = divmod(old // steps, unit_jams), divmod(old % steps, unit_steps)
        return ((k_unit // merged * row_units + unit) * merged + k_unit % merged) * 4 + step * unit_jams + jam

    if is_preswizzled(editor.node(user, User).layout):
        step, jam = chain.digits(byte, unit_jams)
        group, within = chain.digits(hardware(editor, Lane), instruction.m)
        chain.redefine(row, wave, row_unit, jam, within)
        chain.redefine(k, far, near, step, group)
        return [], loaded, new_slot
    part, within = chain.digits(hardware(editor, Lane), rows)
    chain.redefine(row, wave, row_unit, within)
    chain.redefine(k, far, near, part, byte)
    exchanged = editor.add(evolve(tile, operand=""))
    editor.add(DataFlow((loaded,), (exchanged,)))
    exchanges = [
        statement(Exchange(tuple(range(slot, slot + 4)), slot, SWAPS[rows, instruction.m]), TILE=loaded, DEST=exchanged)
        for slot in range(0, tile.slots, 4)
    ]
    return exchanges, exchanged, new_slot


def _redirected(each: Statement, moved: dict[int, tuple[int, Callable[[int], int]]]) -> Statement:
    for role in ("LHS_SCALE", "RHS_SCALE"):
        if each.links.get(role) in moved:
            tile, new_slot = moved[each.links[role]]
            each = each.with_fields(**{role.lower(): new_slot(getattr(each.operation, role.lower()))})
            each = each._replace(links=each.links.set(role, tile))
    return each
