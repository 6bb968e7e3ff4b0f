"""Replaces each operation on tiles by what one lane does, and each layout by edges.

total += a @ b             ->   total[0:4] += a[0:8] @ b[0:8]; total[4:8] += a[8:16] @ b[0:8]; ...
a = change_layout(lds)     ->   a[0:64] = lds[the place that the layouts give]
"""

from collections import Counter

from rrfunc.ir.chains import prune
from rrfunc.ir.editor import Editor
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import DataFlowTag
from rrfunc.ir.graph import KernelGraph, Program, Statement, walk
from rrfunc.ir.operations import Assign, Operation
from rrfunc.ir.tiles import ChangeLayout, InBatches, MultiplyTiles, TileOperation
from rrfunc.ir.traversal import leaves
from rrfunc.passes.declaration import Property, declare_pass
from rrfunc.passes.lane.lowering import accesses
from rrfunc.passes.lane.lowering.arithmetic import is_whole
from rrfunc.passes.lane.lowering.batches import in_batches
from rrfunc.passes.lane.lowering.multiplies import pieces_for
from rrfunc.passes.lane.lowering.state import Lowering, lower

__all__ = ["accesses", "lower_lanes"]

lower.register(Operation)(lambda _, each, *__: [each])
_ON_LANES = Property("no operation on whole tiles", lambda graph: not graph.control.tags_of(TileOperation))


@declare_pass(needs=("lower_linear",), reorders_sums=True, idempotent=True, leaves=_ON_LANES)
def lower_lanes(graph: KernelGraph) -> KernelGraph:
    if _ON_LANES.holds(graph):
        return graph
    lowering = Lowering(Editor(graph))
    lowering.may_alias = _renamable(graph.program, lowering)
    program = _block(graph.program, lowering)
    return prune(lowering.editor.finish((*program, *lowering.last)))


def _block(block: Program, lowering: Lowering) -> Program:
    _note_pieces(block, lowering)
    lowered: list[Statement] = []
    for each in block:
        if isinstance(each.operation, InBatches):
            lowered += in_batches(each.operation, each.body, lowering) or _block(each.body, lowering)
        elif each.body or each.orelse:
            lowered.append(each._replace(body=_block(each.body, lowering), orelse=_block(each.orelse, lowering)))
        else:
            lowered += lower(each.operation, each, lowering, None)
    return tuple(lowered)


def _note_pieces(block: Program, lowering: Lowering) -> None:
    """For the tiles of each multiply in the block, and for those that its operands are computed from."""
    multiplies = [each for each in walk(block) if isinstance(each.operation, MultiplyTiles)]
    for each in multiplies:
        lowering.pieces |= pieces_for(each.operation, each.links, lowering)  # type: ignore[arg-type]
    for each in reversed(block) if multiplies else ():
        if isinstance(each.operation, Assign) and (piece := lowering.pieces.get(each.links["DEST"])):
            for leaf in leaves(each.operation.expression):
                if isinstance(leaf, DataFlowTag):
                    lowering.pieces.setdefault(leaf.tag, piece)


def _renamable(program: Program, lowering: Lowering) -> set[int]:
    """The results of changes of layout that need no copy, since their readers can as well take the source's slots."""
    blocks = [
        program,
        *(each.body for each in walk(program) if each.body and not isinstance(each.operation, InBatches)),
    ]
    blocks = [block for block in blocks if any(isinstance(each.operation, ChangeLayout) for each in block)]
    if not blocks:
        return set()
    uses = Counter(tag for each in walk(program) for places in effects(each) for tag, _ in places)
    found = set[int]()
    for block in blocks:
        for place, change in enumerate(block):
            if isinstance(change.operation, ChangeLayout):
                source, dest, readers = change.links["TILE"], change.links["DEST"], 0
                for each in block[place + 1 :]:
                    reads, writes = effects(each)
                    if each.body or any(tag in (source, dest) for tag, _ in writes):
                        break
                    if _takes_any_slots(each, dest, lowering):
                        readers += sum(tag == dest for tag, _ in reads)
                found |= {dest} if readers + 1 == uses[dest] else set()
    return found


def _takes_any_slots(each: Statement, tile: int, lowering: Lowering) -> bool:
    if isinstance(each.operation, MultiplyTiles):
        return each.operation.instruction.scales_per_lane == 1 and tile not in (each.links["LHS"], each.links["RHS"])
    return is_whole(each, lowering)
