"""Long element-wise work as a loop, so that it is compiled once and not for each of a lane's elements.

A loop cannot index registers, so each iteration works on the first slots of its inputs and then shifts them:

    load x; for i < slots: y = f(x[0]); x[:-1] = x[1:]; out[:-1] = out[1:]; out[-1] = y; store out
"""

from rrfunc.ir.dimensions import ForLoop, ThreadTile
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import DataFlowTag, Literal, literal
from rrfunc.ir.graph import Program, Statement, statement
from rrfunc.ir.operations import Assign, ForLoopOp
from rrfunc.ir.tiles import LoadTile, StoreTile
from rrfunc.passes.lane.lowering.state import Alias, Lowering, lower

_MOST_QUEUED = 96
"""Registers for all the inputs and outputs, which are live throughout."""


def in_a_loop(body: Program, lowering: Lowering, batches: list[range], step: int) -> list[Statement] | None:
    """None if the queues would not fit, or if a tile is written twice or changed after it is stored."""
    editor, slots = lowering.editor, sum(map(len, batches))
    loads, stores, work = (
        [it for it in body if isinstance(it.operation, kind)] for kind in (LoadTile, StoreTile, Assign)
    )
    computed = {each.links["DEST"] for each in work}
    read = dict.fromkeys(tag for each in work for tag, _ in effects(each).reads if tag not in computed)
    inputs = [tag for tag in read if isinstance(editor.nodes[tag], ThreadTile)]
    outputs = [tag for tag in dict.fromkeys(each.links["TILE"] for each in stores) if tag in computed]
    tiles = {tag: editor.node(tag, ThreadTile) for tag in inputs + outputs}
    registers = sum(slots * -(-tile.dtype.bits // 32) for tile in tiles.values())
    is_single = len(computed | {each.links["TILE"] for each in loads}) == len(work) + len(loads)
    if step == slots or registers > _MOST_QUEUED or not is_single or list(body[len(body) - len(stores) :]) != stores:
        return None
    queues = {tag: editor.add(tile) for tag, tile in tiles.items()}

    def copy(dest: int, first: int, source: int, start: int, count: int) -> Statement:
        return statement(
            Assign(DataFlowTag(source, editor.node(source, ThreadTile).dtype, start), first, count), DEST=dest
        )

    def in_batches(accesses: list[Statement]) -> list[Statement]:
        return [new for batch in batches for each in accesses for new in lower(each.operation, each, lowering, batch)]

    before = [*in_batches(loads), *(copy(queues[tag], 0, tag, 0, slots) for tag in inputs)]
    before += [statement(Assign(Literal(tiles[tag].dtype, 0), 0, slots), DEST=queues[tag]) for tag in outputs]
    own = Lowering(editor)
    own.aliases = {tag: Alias(queues[tag], list(range(slots))) for tag in inputs}
    turn = [new for each in work for new in lower(each.operation, each, own, range(step))]
    turn += [copy(queue, 0, queue, step, slots - step) for queue in queues.values()]
    turn += [copy(queues[tag], slots - step, tag, 0, step) for tag in outputs]
    loop = statement(ForLoopOp(literal(slots // step)), *turn, COORDINATE=editor.add(ForLoop(literal(slots // step))))
    return [*before, loop, *(copy(tag, 0, queues[tag], 0, slots) for tag in outputs), *in_batches(stores)]
