"""Makes a persistent kernel: a workgroup takes tile after tile, and can load for the next while it stores the last.

tile(workgroup)   ->   for number in range(workgroup, tiles, workgroups): tile(number)
"""

from math import prod

from rrfunc.ir.dimensions import FlatTileNumber, ForLoop, MacroTileNumber, Workgroup
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import ONE, AtLaunch, Maximum, Minimum, ceil_divide, literal
from rrfunc.ir.graph import KernelGraph, statement
from rrfunc.ir.operations import ForLoopOp
from rrfunc.ir.simplify import simplify
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.tile.grid import tile_setter, with_work
from rrfunc.schedule.left_out import without_persistence


@declare_pass(
    needs=("lower_tiles",), precedes=("keep_workgroups", "remap_xcc", "add_prefetch"), left_out=without_persistence
)
def keep_workgroups(graph: KernelGraph) -> KernelGraph:
    schedule = graph.schedule
    if schedule.stream_k or not schedule.workgroups:
        return graph
    editor, setter = Editor(graph), tile_setter(graph, FlatTileNumber)
    assert setter is not None
    editor.remove(graph.coordinates.tags_of(Workgroup))
    tiles, most = editor.node(setter.links["COORDINATE"], MacroTileNumber).size, literal(schedule.workgroups)
    # More workgroups would not save a round of tiles. They would only share the cache and the power with the others.
    cluster, rounds = prod(schedule.cluster or ()), Maximum(ceil_divide(tiles, most), ONE)
    workgroups = simplify(Minimum(ceil_divide(ceil_divide(tiles, rounds), cluster) * cluster, most))
    own, counter = editor.coordinate(editor.add(Workgroup(workgroups))), editor.add(ForLoop(tiles))
    loop = ForLoopOp(tiles, own, AtLaunch(simplify(Maximum(workgroups, ONE))))
    work = statement(loop, setter.with_fields(value=editor.coordinate(counter)), COORDINATE=counter)
    return editor.finish(with_work(graph, [work]), grid=(workgroups,))
