"""Lets the workgroups of a cluster load the operand that they have in common once.

lds[0:128] = load(a)   ->   lds[64 * rank : 64 * rank + 64] of both workgroups = load(that half of a)
"""

from attrs import evolve

from rrfunc.ir.dimensions import ColumnTileNumber, RowTileNumber
from rrfunc.ir.graph import KernelGraph, Statement, transform
from rrfunc.ir.indexing import coordinate_at
from rrfunc.ir.simplify import simplify
from rrfunc.ir.traversal import leaves
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.tile.grid import tile_setter


@declare_pass(needs=("add_prefetch",), precedes=("share_loads",), left_out={"cluster": (1, 1)})
def share_loads(graph: KernelGraph) -> KernelGraph:
    """Of each box that does not depend on which of the two a workgroup is, each loads half the lines, for both."""
    cluster = graph.schedule.cluster or (1, 1)
    if cluster == (1, 1):
        return graph
    from rrfunc.ir.hopper import BulkLoad  # Here, so that other targets never wait for it.

    setter = tile_setter(graph, (RowTileNumber, ColumnTileNumber)[cluster.index(2)])
    assert setter is not None
    number = coordinate_at(graph.coordinates, setter.links["COORDINATE"])

    def shared(each: Statement) -> list[Statement]:
        load = each.operation
        if not isinstance(load, BulkLoad) or load.tensor.lines % 16:
            return [each]
        if any(number in leaves(index) for index in load.origin):
            return [each]
        half = evolve(load.tensor, lines=load.tensor.lines // 2)
        skipped = number % 2 * half.lines
        origin = load.origin[0], simplify(load.origin[1] + skipped), *load.origin[2:]
        offset = simplify(load.offset + skipped * half.span)
        return [each.with_fields(tensor=half, origin=origin, offset=offset, shared=True)]

    return graph.with_program(transform(graph.program, shared))
