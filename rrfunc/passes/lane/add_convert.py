"""Packs narrow operands that were loaded in parts, so that a pipeline carries whole registers between iterations.

a[0] = load; a[1] = load; multiply(a[0:2])   ->   a[0] = load; a[1] = load; b[0:2] = a[0:2]; multiply(b[0:2])
"""

from rrfunc.ir.dimensions import ThreadTile
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import DataFlowTag
from rrfunc.ir.graph import KernelGraph, Statement, statement
from rrfunc.ir.operations import Assign, LoadGlobal, LoadLDSTile, MatrixMultiply, Role
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.lane.main_loops import rewrite_main_loops


@declare_pass(needs=("split_accesses",), precedes=("add_prefetch", "interleave"), idempotent=True)
def add_convert(graph: KernelGraph) -> KernelGraph:
    """A fragment whose loads do not fill whole registers is gathered into a new tile, which the multiplies read."""
    editor = Editor(graph)

    def packed(loop: Statement) -> list[Statement]:
        loose = {
            each.links["TILE"]
            for each in loop.body
            if isinstance(each.operation, LoadGlobal | LoadLDSTile)
            and len(each.operation.slots) * editor.node(each.links["TILE"], ThreadTile).dtype.bits % 32
        }
        tiles: dict[int, int] = {}
        done, body = set(), []
        for each in loop.body:
            if isinstance(multiply := each.operation, MatrixMultiply):
                operands: tuple[tuple[Role, int], ...] = (("LHS", multiply.lhs), ("RHS", multiply.rhs))
                for role, slot in operands:
                    if (source := each.links[role]) not in loose:
                        continue
                    old = editor.node(source, ThreadTile)
                    if source not in tiles:
                        tiles[source] = editor.add(ThreadTile(old.dtype, old.slots))
                    if (source, slot) not in done:
                        done.add((source, slot))
                        pack = Assign(DataFlowTag(source, old.dtype, slot), slot, multiply.instruction.operand_slots)
                        body.append(statement(pack, DEST=tiles[source]))
                    each = each._replace(links=each.links.set(role, tiles[source]))
            body.append(each)
        return [loop._replace(body=tuple(body))]

    return rewrite_main_loops(editor, packed)
