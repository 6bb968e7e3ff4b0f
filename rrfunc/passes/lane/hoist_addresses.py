"""Works out each address once, and as far outside the loops as it can.

for k: load(x + row(lane) * stride + 64 * k)   ->   v = row(lane) * stride; for k: load(x + v, uniform 64 * k)
"""

from attrs import evolve

from rrfunc.analysis.contiguity import with_parts
from rrfunc.ir.addresses import Addresses
from rrfunc.ir.dimensions import VGPR
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import Convert, Coordinate, DataFlowTag, Expr
from rrfunc.ir.graph import KernelGraph, Program, Statement, statement, walk
from rrfunc.ir.operations import Access, Assign, ForLoopOp, GlobalAccess
from rrfunc.ir.traversal import leaves
from rrfunc.numerics.dtypes import i64, u32
from rrfunc.passes.declaration import declare_pass


@declare_pass(needs=("narrow_edges", "add_barriers"), precedes=("divide_by_multiplying",), idempotent=True)
def hoist_addresses(graph: KernelGraph) -> KernelGraph:
    """State each address as lane offset + uniform part + constant, and compute the lane offsets before the loop."""
    editor, addresses = Editor(graph), Addresses(graph)

    def hoisted(block: Program) -> Program:
        result: list[Statement] = []
        for each in block:
            if each.body or each.orelse:
                each = each._replace(body=hoisted(each.body), orelse=hoisted(each.orelse))
                result += _out_of_loop(editor, each) if isinstance(each.operation, ForLoopOp) else [each]
            else:
                result.append(addresses.resolve(each))
        return tuple(result)

    program = hoisted(graph.program)
    return graph if program == graph.program else editor.finish(program)


def _out_of_loop(editor: Editor, loop: Statement) -> list[Statement]:
    inner = {each.links.get("COORDINATE") for each in walk([loop]) if each.body}
    variables: dict[Expr, Expr] = {}
    assigns = []

    def from_variable(access: Access) -> Access:
        assert access.address is not None
        lane = access.address.lane
        is_invariant = not any(
            isinstance(leaf, DataFlowTag) or (isinstance(leaf, Coordinate) and leaf.tag in inner)
            for leaf in leaves(lane)
        )
        if not lane.operands or not is_invariant:
            return access
        if lane not in variables:
            is_wide = isinstance(access, GlobalAccess) and not access.buffered
            tag = editor.add(VGPR(i64 if is_wide else u32))
            assigns.append(statement(Assign(lane if is_wide else Convert(lane, u32)), DEST=tag))
            variables[lane] = DataFlowTag(tag, i64) if is_wide else Convert(DataFlowTag(tag, u32), i64)
        return evolve(access, address=evolve(access.address, lane=variables[lane]))

    body = tuple(with_parts(each, from_variable) for each in loop.body)
    return [*assigns, loop._replace(body=body)]
