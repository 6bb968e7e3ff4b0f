"""Split-K: each tile's loop is cut into equal parts, and a later launch merges them and finishes the tile."""

from attrs import evolve

from rrfunc.analysis.dependences import Dependences, in_order_up_to
from rrfunc.analysis.loops import Carried
from rrfunc.ir.chains import prune, variable
from rrfunc.ir.dimensions import ForLoop, MacroTileNumber, ThreadTile, Workgroup
from rrfunc.ir.editor import Editor
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import DataFlowTag, Equal, Expr, Minimum, ceil_divide, literal
from rrfunc.ir.graph import KernelGraph, Program, Statement, statement, walk
from rrfunc.ir.operations import Assign, ConditionalOp, Exchange, LoadGlobal, StoreGlobal
from rrfunc.ir.schedule import Schedule
from rrfunc.ir.signature import Assumption
from rrfunc.ir.simplify import simplify
from rrfunc.passes.lane.partial_sums import PartialSums, TileProgram
from rrfunc.passes.tile.grid import MOST_TILES, set_coordinates, with_work

_SLOTS_IN_FLIGHT = 144


def in_equal_parts(graph: KernelGraph, parts: int) -> KernelGraph:
    """The later launch has a workgroup for each batch of each tile's results."""
    editor, work = Editor(graph), TileProgram(graph, "split_k")
    editor.remove(graph.coordinates.tags_of(Workgroup))
    slots = max(editor.node(each.tag, ThreadTile).slots for each in work.carried)
    all_tiles, most = editor.node(work.flat, MacroTileNumber).size, MOST_TILES // max(parts, slots)
    tiles, tile = simplify(Minimum(all_tiles, literal(most))), editor.coordinate(work.flat)
    sums = PartialSums(editor, work.carried, simplify(tiles * parts))

    own, part = editor.add(Workgroup(simplify(tiles * parts))), variable(editor, parts)
    share, first = (
        ceil_divide(work.iterations, parts),
        variable(editor, editor.node(work.loop.links["COORDINATE"], ForLoop).size + 1),
    )
    loop = work.part(
        editor, editor.coordinate(first), simplify(Minimum(share, work.iterations - editor.coordinate(first)))
    )
    loops = set_coordinates([(first, Minimum(editor.coordinate(part) * share, work.iterations))], [loop])
    body = work.numbered([*work.before, *loops, *sums.stores(tile * parts + editor.coordinate(part))])
    main = set_coordinates([(part, editor.coordinate(own) // tiles), (work.flat, editor.coordinate(own) % tiles)], body)

    batches = _batches(graph, work, slots)
    adder, batch = editor.add(Workgroup(simplify(tiles * len(batches)))), variable(editor, len(batches))
    places = [(batch, editor.coordinate(adder) % len(batches)), (work.flat, editor.coordinate(adder) // len(batches))]
    finish = _finish(editor, work, sums, batches, editor.coordinate(batch), parts)

    def launch(program: Program, workgroup: int, other: int) -> KernelGraph:
        own_editor = Editor(editor.finish(with_work(graph, program), grid=(editor.node(workgroup, Workgroup).size,)))
        own_editor.remove([other])
        return prune(own_editor.finish())

    later = launch(set_coordinates(places, work.numbered(finish)), adder, own)
    later = evolve(later, schedule=Schedule(waves=graph.schedule.waves), parameters=(), assumptions=())
    fits = Assumption(simplify(all_tiles <= most), f"split_k takes at most {most} tiles")
    assumptions = (*graph.assumptions, fits)
    return evolve(launch(main, own, adder), parameters=sums.parameters, assumptions=assumptions, later=(later,))


def _batches(graph: KernelGraph, work: TileProgram, slots: int) -> list[Program]:
    """What follows the loop, in equal parts that each need only their own slots of the carried tiles, if it has any."""
    block, carried = work.after, {each.tag for each in work.carried}
    stores = {i: each.operation for i, each in enumerate(block) if isinstance(each.operation, StoreGlobal)}
    size = max((len(store.slots) for store in stores.values()), default=slots)
    is_plain = all(isinstance(each.operation, Assign | Exchange | LoadGlobal | StoreGlobal) for each in block)
    if not is_plain or slots % size or any(graph.coordinates.node(tag, ThreadTile).slots != slots for tag in carried):
        return [block]
    dependences, batches = Dependences(graph, block), []
    for first in range(0, slots, size):
        needed = set[int]()
        for place in (i for i, store in stores.items() if store.slots[0] - store.slots[0] % size == first):
            in_order_up_to(place, dependences.inputs, needed)
        used = [own for i in needed for places in dependences.effects[i] for tag, own in places if tag in carried]
        if any(own is None or not first <= min(own) <= max(own) < first + size for own in used):
            return [block]
        batches.append(tuple(block[i] for i in sorted(needed)))
    return batches


def _finish(
    editor: Editor, work: TileProgram, sums: PartialSums, batches: list[Program], batch: Expr, parts: int
) -> list[Statement]:
    carried, tile = {each.tag for each in work.carried}, editor.coordinate(work.flat)
    finish = [
        each for each in work.before if carried.isdisjoint(t for it in walk([each]) for t, _ in effects(it).writes)
    ]
    totals: dict[Carried, DataFlowTag] = {}
    for each in work.carried:
        node = editor.node(each.tag, ThreadTile)
        size = node.slots // len(batches)
        together = _SLOTS_IN_FLIGHT * 32 // (size * max(node.dtype.bits, 32))
        total, merging = sums.merged(each, size, batch, literal(parts), lambda part: tile * parts + part, together)
        totals[each] = DataFlowTag(total, node.dtype)
        finish += merging
    for number, own in enumerate(batches):
        sizes = {each: editor.node(total.tag, ThreadTile).slots for each, total in totals.items()}
        takes = [statement(Assign(totals[each], number * size, size), DEST=each.tag) for each, size in sizes.items()]
        is_own = ConditionalOp(simplify(Equal(batch, literal(number))))
        finish += [statement(is_own, *takes, *own)] if batches[1:] else [*takes, *own]
    return finish
