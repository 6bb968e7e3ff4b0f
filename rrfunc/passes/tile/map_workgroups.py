"""Changes the order in which workgroups take tiles, so that those running together share operands.

(0,0) (0,1) (1,0) (1,1) (2,0) (2,1)   ->   (0,0) (1,0) (0,1) (1,1)   (2,0) (2,1)
"""

from rrfunc.ir.dimensions import ColumnTileNumber, MacroTileNumber, MatrixTileNumber, RowTileNumber
from rrfunc.ir.expressions import ONE, Conditional, Maximum
from rrfunc.ir.graph import KernelGraph, transform
from rrfunc.ir.indexing import coordinate_of
from rrfunc.ir.simplify import simplify
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.tile.grid import tile_setter


@declare_pass(
    needs=("lower_tiles",), precedes=("divide_by_multiplying",), idempotent=True, left_out={"workgroup_mapping": (0, 0)}
)
def map_workgroups(graph: KernelGraph) -> KernelGraph:
    """Visit the tiles in bands. The sketch has 3 x 2 tiles, and bands of 2 along M."""
    axis, width = graph.schedule.workgroup_mapping or (0, 0)
    setters = [
        each for kind in (MatrixTileNumber, RowTileNumber, ColumnTileNumber) if (each := tile_setter(graph, kind))
    ]
    if not width or not setters:
        return graph
    whole, along, across = setters[0], setters[1 + axis], setters[2 - axis]
    nodes = [graph.coordinates.node(each.links["COORDINATE"], MacroTileNumber) for each in (whole, along, across)]
    number, length, breadth = coordinate_of(whole.links["COORDINATE"], nodes[0]), nodes[1].size, nodes[2].size
    band, within = number // (breadth * width), number % (breadth * width)
    is_whole, last_width = band < length // width, Maximum(length % width, ONE)
    values = {
        along.tag: band * width + Conditional(is_whole, within % width, within % last_width),
        across.tag: Conditional(is_whole, within // width, within // last_width),
    }
    return graph.with_program(
        transform(
            graph.program,
            lambda each: [each.with_fields(value=simplify(values[each.tag])) if each.tag in values else each],
        )
    )
