"""Hands the results to TMA, which stores them while the waves go on.

    store(tile)   ->   store(tile) through lds

Each wave puts boxes of its results in buffers of its own, as many as LDS has room for, and uses them in turn.
"""

from collections.abc import Iterator
from math import gcd

from rrfunc.ir.dimensions import LDS, ThreadTile
from rrfunc.ir.editor import Editor
from rrfunc.ir.graph import KernelGraph, Program, Statement, transform
from rrfunc.ir.tiles import InBatches, StoreTile
from rrfunc.passes.declaration import declare_pass
from rrfunc.schedule.hopper.tma import ALIGNMENT, SPARE_LDS, tma_bytes
from rrfunc.schedule.left_out import without_bulk_stores
from rrfunc.schedule.staging import WIDEST_SPAN, swizzled_lines
from rrfunc.targets.nvidia import WAVE_ROWS


@declare_pass(needs=("lower_tiles",), precedes=("lower_lanes",), idempotent=True, left_out=without_bulk_stores)
def add_bulk_stores(graph: KernelGraph) -> KernelGraph:
    stores = list(_stores(graph.program, 0))
    if not stores:
        return graph
    editor = Editor(graph)
    rings = sum(node.size for node in editor.nodes.values() if isinstance(node, LDS) and node.asynchronous)
    room = (graph.target.lds_bytes - SPARE_LDS - rings * (graph.schedule.stages or 1)) // len(stores)
    buffers = {each.tag: _buffers(editor, each, batch, room - room % ALIGNMENT) for each, batch in stores}

    def staged(each: Statement) -> list[Statement]:
        return [each._replace(links=each.links.set("LDS", buffers[each.tag])) if each.tag in buffers else each]

    return editor.finish(transform(graph.program, staged))


def _stores(block: Program, batch: int) -> Iterator[tuple[Statement, int]]:
    """Each with the size of the batches that it is in, or 0."""
    for each in block:
        operation = each.operation
        if isinstance(operation, StoreTile) and operation.path.staging == "tma" and "LDS" not in each.links:
            yield each, batch
        yield from _stores(each.body + each.orelse, operation.size if isinstance(operation, InBatches) else batch)


def _buffers(editor: Editor, store: Statement, batch: int, room: int) -> int:
    """One has a box for each wave: its 16 rows, by as many columns as a batch has and a line can take."""
    assert isinstance(store.operation, StoreTile)
    tile, along, graph = editor.node(store.links["TILE"], ThreadTile), store.operation.path.along, editor.graph
    assert tile.layout is not None
    slots = gcd(batch, tile.slots, 4 * WIDEST_SPAN // tile.dtype.bits)
    while not (split := tile.layout.within_wave(slots)) or split[1].shape[1 - along] > WAVE_ROWS:
        slots //= 2
    lines, columns = graph.workgroup_size // graph.target.wave_size * WAVE_ROWS, split[1].shape[along]
    layout = swizzled_lines((lines, columns) if along else (columns, lines), along, tile.dtype.bits)
    size = tma_bytes(lines, layout.line_bytes)
    return editor.add(LDS(tile.dtype, size, min(room // size, tile.slots // slots), True, None, True, layout))
