"""Uses the LDS reads that transpose, for tiles whose neighbours in memory do not run along K.

a[0] = lds[0, lane]; ...; a[3] = lds[3, lane]   ->   a[0:4] = transposing read of lds[0:4, the group's lanes]
"""

from rrfunc.analysis.contiguity import pieces, stride_within
from rrfunc.analysis.loops import scale_tiles
from rrfunc.ir.chains import Chain, chain_edges, hardware, reroute
from rrfunc.ir.dimensions import LDS, Lane
from rrfunc.ir.editor import Editor
from rrfunc.ir.graph import KernelGraph, Statement
from rrfunc.ir.indexing import REVERSE, index_of
from rrfunc.ir.operations import LoadLDSTile
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.lane.main_loops import rewrite_main_loops

_GROUP = 16


@declare_pass(needs=("lower_lanes",), precedes=("swizzle_lds", "split_accesses"), idempotent=True)
def transpose_lds_reads(graph: KernelGraph) -> KernelGraph:
    """Where neighbouring lanes read neighbouring elements, let each lane read a run that its group then shares."""
    editor = Editor(graph)

    def transposed(loop: Statement) -> list[Statement]:
        scales = scale_tiles(loop.body)  # They are too few to be worth it.
        parts = ([old] if old.links.get("TILE") in scales else _transposed(editor, old) for old in loop.body)
        return [loop._replace(body=tuple(new for part in parts for new in part))]

    return rewrite_main_loops(editor, transposed) if graph.target.transposing_reads else graph


def _transposed(editor: Editor, read: Statement) -> list[Statement]:
    graph, operation = editor.graph, read.operation
    if not isinstance(operation, LoadLDSTile) or operation.transposed:
        return [read]
    lds, element, lane = read.links["LDS"], read.links["ELEMENT"], hardware(editor, Lane)
    bits = editor.node(lds, LDS).dtype.bits
    run = min(_GROUP, 96 // bits if bits == 6 else 64 // bits)
    if bits not in graph.target.transposing_reads or len(operation.slots) % run:
        return [read]
    if stride_within(index_of(graph.coordinates, lds, REVERSE), editor.coordinate(lane), run)[0] != bits:
        return [read]
    chain = Chain(editor, REVERSE)
    group, wanted, part = chain.digits(lane, run, _GROUP // run)
    first, within = chain.digits(element, run)
    exchanged = {lane: chain.number(group, part, within), element: chain.number(first, wanted)}
    reroute(editor, list(chain_edges(graph.coordinates, lds, REVERSE)), exchanged)
    return pieces(read.with_fields(transposed=True), run)
