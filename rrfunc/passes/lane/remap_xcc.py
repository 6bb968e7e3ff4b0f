"""Gives each chiplet neighbouring tiles, since each has an L2 cache of its own.

11 workgroups on 4 chiplets:   0 1 2 3 4 5 6 7 8 9 10   ->   0 3 6 9 1 4 7 10 2 5 8
"""

from rrfunc.ir.dimensions import FreeAxis
from rrfunc.ir.expressions import Minimum
from rrfunc.ir.graph import KernelGraph, transform, walk
from rrfunc.ir.operations import SetCoordinate
from rrfunc.ir.simplify import simplify
from rrfunc.passes.declaration import declare_pass


@declare_pass(needs=("lower_linear",), precedes=("remap_xcc", "divide_by_multiplying"), left_out={"xcc_remap": 1})
def remap_xcc(graph: KernelGraph) -> KernelGraph:
    """Chiplets take workgroups in turn; renumber them so that each has a run."""
    chiplets = graph.schedule.xcc_remap or 1
    if chiplets == 1:
        return graph
    outermost = next(each for each in walk(graph.program) if isinstance(each.operation, SetCoordinate))
    assert isinstance(outermost.operation, SetCoordinate)
    number, count = outermost.operation.value, graph.coordinates.node(outermost.links["COORDINATE"], FreeAxis).size
    chiplet = number % chiplets
    renumbered = simplify(chiplet * (count // chiplets) + Minimum(chiplet, count % chiplets) + number // chiplets)
    return graph.with_program(
        transform(
            graph.program, lambda each: [each.with_fields(value=renumbered) if each.tag == outermost.tag else each]
        )
    )
