"""Shares each tile's K loop among several workgroups, whose sums a second launch adds."""

from collections.abc import Callable, Sequence

from rrfunc.ir.chains import Chain, hardware, variable
from rrfunc.ir.dimensions import ForLoop, MacroTileNumber, ThreadTile, Workgroup, Workitem
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import DataFlowTag, Equal, Expr, Minimum, ceil_divide, literal
from rrfunc.ir.graph import KernelGraph, Program, Statement, statement, walk
from rrfunc.ir.hopper import Launch
from rrfunc.ir.indexing import FORWARD, REVERSE
from rrfunc.ir.operations import Access, Assign, ConditionalOp, ForLoopOp, LoadGlobal, SetCoordinate, StoreGlobal
from rrfunc.ir.reindex import Reindexer
from rrfunc.ir.signature import Assumption
from rrfunc.ir.simplify import simplify
from rrfunc.passes.lane.partial_sums import scratch, scratch_user
from rrfunc.passes.tile.fragments import UNIT_SLOTS
from rrfunc.passes.tile.grid import FLAT, MOST_TILES, is_k_loop, set_coordinates, tile_setter

_SLOTS_IN_FLIGHT = 144


def add_split_k(graph: KernelGraph) -> KernelGraph:
    """The second launch has a workgroup for each batch of each tile's epilogue, and adds the parts in K order."""
    if graph.schedule.split_k == 1:
        return graph
    return _Splitter(graph).run()


class _Splitter:
    def __init__(self, graph: KernelGraph) -> None:
        setter = tile_setter(graph, FLAT)
        assert setter is not None
        self._graph, self._editor, self._setter, self._parts = graph, Editor(graph), setter, graph.schedule.split_k or 1
        (self._loop,) = filter(is_k_loop, walk(graph.program))
        self._accumulator = next(each.links["DEST"] for each in reversed(self._loop.body) if "DEST" in each.links)
        self._tile = self._editor.node(self._accumulator, ThreadTile)
        self._flat = setter.links["COORDINATE"]
        self._all_tiles = self._editor.node(self._flat, MacroTileNumber).size
        self._most = MOST_TILES // max(self._parts, self._tile.slots)
        self._tiles = simplify(Minimum(self._all_tiles, literal(self._most)))
        count = simplify(self._tiles * (self._parts * self._tile.slots * graph.workgroup_size))
        self._sums = scratch("partial_sums", self._tile.dtype, count)

    def run(self) -> KernelGraph:
        graph, editor, tiles = self._graph, self._editor, self._tiles
        editor.remove(graph.coordinates.tags_of(Workgroup))
        workgroups = simplify(tiles * self._parts)
        own, part = editor.coordinate(editor.add(Workgroup(workgroups))), variable(editor, self._parts)
        main = set_coordinates([(part, own // tiles)], self._in_tile(own % tiles, lambda b: self._one_part(b, part)))

        size = max(len(e.operation.slots) for e in walk([self._setter]) if isinstance(e.operation, StoreGlobal))
        batches = self._tile.slots // size
        adder, batch = variable(editor, simplify(tiles * batches)), variable(editor, batches)
        adding = self._in_tile(editor.coordinate(adder) // batches, lambda block: self._finish(block, batch, size))
        scalars = [each for each in graph.program[:-1] if not isinstance(each.operation, Launch)]
        later = statement(
            Launch(simplify(tiles * batches), later=True),
            *scalars,
            *set_coordinates([(batch, editor.coordinate(adder) % batches)], adding),
            COORDINATE=adder,
        )
        fits = Assumption(simplify(self._all_tiles <= self._most), f"split_k takes at most {self._most} tiles")
        return editor.finish(
            (*graph.program[:-1], *main, later),
            grid=(workgroups,),
            parameters=(*graph.parameters, self._sums),
            assumptions=(*graph.assumptions, fits),
        )

    def _in_tile(self, number: Expr, change: Callable[[Program], Sequence[Statement]]) -> Program:
        """The statements that set the tile's numbers, around what `change` makes of its work."""

        def inner(block: Program) -> Program:
            if len(block) == 1 and isinstance(block[0].operation, SetCoordinate):
                return (block[0]._replace(body=inner(block[0].body)),)
            return tuple(change(block))

        return inner((self._setter.with_fields(value=simplify(number)),))

    def _address(self, chain: Chain, part: int, *slot: int) -> int:
        user = self._editor.add(scratch_user(self._sums))
        unit, within = chain.digits(chain.number(*slot), UNIT_SLOTS)
        chain.strided(user, (chain.number(self._flat, part, unit, hardware(self._editor, Workitem), within), 1))
        return user

    def _one_part(self, block: Program, part: int) -> list[Statement]:
        editor, loop = self._editor, self._loop
        assert isinstance(loop.operation, ForLoopOp)
        trips, counter = loop.operation.stop, editor.coordinate(loop.links["COORDINATE"])
        share, first = ceil_divide(trips, self._parts), variable(editor, editor.node(counter.tag, ForLoop).size + 1)
        begin = editor.coordinate(first)
        body = Reindexer(values={counter: begin + counter})(loop.body)
        shortened = loop.with_fields(stop=simplify(Minimum(share, trips - begin)))._replace(body=body)
        chain = Chain(editor, FORWARD)
        element = chain.element(self._tile.slots)
        store = StoreGlobal(tuple(range(self._tile.slots)), masked=True, buffered=False)
        return [
            *block[: block.index(loop)],
            *set_coordinates([(first, Minimum(editor.coordinate(part) * share, trips))], [shortened]),
            statement(store, USER=self._address(chain, part, element), TILE=self._accumulator, ELEMENT=element),
        ]

    def _finish(self, block: Program, batch: int, size: int) -> list[Statement]:
        editor, dtype, chain = self._editor, self._tile.dtype, Chain(self._editor, REVERSE)
        element = chain.element(self._parts * size)
        part, slot = chain.digits(element, size)
        user = self._address(chain, part, batch, slot)
        parts, total = editor.add(ThreadTile(dtype, self._parts * size)), editor.add(ThreadTile(dtype, size))
        result, together = [statement(Assign(literal(0, dtype), 0, size), DEST=total)], max(_SLOTS_IN_FLIGHT // size, 1)
        for start in range(0, self._parts * size, together * size):
            slots = range(start, min(start + together * size, self._parts * size))
            load = LoadGlobal(tuple(slots), start, masked=True, buffered=False)
            result.append(statement(load, USER=user, TILE=parts, ELEMENT=element))
            sums = (DataFlowTag(total, dtype) + DataFlowTag(parts, dtype, first) for first in slots[::size])
            result += [statement(Assign(each, 0, size), DEST=total) for each in sums]
        epilogue = block[block.index(self._loop) + 1 :]
        for number, first in enumerate(range(0, self._tile.slots, size)):
            own = [each for each in epilogue if _first_slot(each) // size == number]
            take = statement(Assign(DataFlowTag(total, dtype), first, size), DEST=self._accumulator)
            result.append(
                statement(ConditionalOp(simplify(Equal(editor.coordinate(batch), literal(number)))), take, *own)
            )
        return result


def _first_slot(each: Statement) -> int:
    operation = each.operation
    return operation.slots[0] if isinstance(operation, Access) else getattr(operation, "slot", 0)
