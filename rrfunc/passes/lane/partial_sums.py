"""The values that a loop carries, when several workgroups have each run a part of it."""

from collections.abc import Callable, Sequence
from math import gcd

from rrfunc.analysis.loops import Carried, Loop, is_main_loop
from rrfunc.errors import ScheduleError
from rrfunc.ir.chains import Chain, hardware, variable
from rrfunc.ir.dimensions import FlatTileNumber, ForLoop, Lane, ThreadTile, Wavefront
from rrfunc.ir.editor import Editor
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import ONE, ZERO, Conditional, DataFlowTag, Expr, ceil_divide
from rrfunc.ir.graph import KernelGraph, Program, Statement, statement, walk
from rrfunc.ir.indexing import FORWARD, REVERSE, Direction
from rrfunc.ir.operations import (
    MERGES,
    Assign,
    ForLoopOp,
    GlobalAccess,
    LoadGlobal,
    SetCoordinate,
    StoreGlobal,
    identity_of,
)
from rrfunc.ir.ranges import value_range
from rrfunc.ir.reindex import Reindexer
from rrfunc.ir.scratch import scratch, user_of
from rrfunc.ir.signature import Parameter
from rrfunc.ir.simplify import simplify
from rrfunc.passes.tile.grid import tile_setter
from rrfunc.schedule.tiling import WIDE_BITS


class TileProgram:
    """What a workgroup does for one tile: the statements `before` its one reduction, the `loop`, and those `after`."""

    def __init__(self, graph: KernelGraph, how: str) -> None:
        setter = tile_setter(graph, FlatTileNumber)
        assert setter is not None
        self.setter, self.flat, block = setter, setter.links["COORDINATE"], setter.body
        while len(block) == 1 and isinstance(block[0].operation, SetCoordinate):
            block = block[0].body
        loops = [each for each in block if isinstance(each.operation, ForLoopOp)]
        loops = list(filter(is_main_loop, walk(block))) or loops[:1]
        if len(loops) != 1 or loops[0] not in block:
            raise ScheduleError(
                f"{how} needs a kernel whose products are in exactly one loop, and this has {len(loops)}"
            )
        self.loop, analysis, place = loops[0], Loop(graph, loops[0]), block.index(loops[0])
        self.before, self.after, self.carried = block[:place], block[place + 1 :], analysis.carried
        operation = self.loop.operation
        assert isinstance(operation, ForLoopOp)
        self.iterations: Expr = operation.stop
        counts_up = (operation.start, operation.step) == (ZERO, ONE)
        if not (counts_up and analysis.is_reduction and all(self._starts_empty(graph, each) for each in self.carried)):
            raise ScheduleError(
                f"{how} needs a loop that only merges new terms into totals that start empty, so that its parts can "
                f"be merged, and loop {self.loop.tag} does more; give a tile, and leave {how} out"
            )

    def _starts_empty(self, graph: KernelGraph, carried: Carried) -> bool:
        tile = graph.coordinates.nodes[carried.tag]
        if not isinstance(tile, ThreadTile) or carried.merge is None:
            return False
        writers = (each for each in walk(self.before) if any(tag == carried.tag for tag, _ in effects(each).writes))
        return all(
            getattr(each.operation, "expression", None) is identity_of(carried.merge, tile.dtype) for each in writers
        )

    def part(self, editor: Editor, first: Expr, count: Expr) -> Statement:
        """The loop, for `count` iterations from `first`."""
        counter = editor.coordinate(self.loop.links["COORDINATE"])
        return self.loop.with_fields(stop=count)._replace(
            body=Reindexer(values={counter: first + counter})(self.loop.body)
        )

    def numbered(self, body: Sequence[Statement]) -> Program:
        """`body` inside the statements that derive the tile's other numbers from the flat one."""

        def inner(block: Program) -> Program:
            is_setter = len(block) == 1 and isinstance(block[0].operation, SetCoordinate)
            return (block[0]._replace(body=inner(block[0].body)),) if is_setter else tuple(body)

        return inner(self.setter.body)


class PartialSums:
    """Scratch with `places` copies of each carried tile, in the order of its registers."""

    def __init__(self, editor: Editor, carried: Sequence[Carried], places: Expr) -> None:
        self._editor, self._carried, self._places = editor, carried, places
        self.parameters: tuple[Parameter, ...] = editor.graph.parameters
        self._memories: dict[int, Parameter] = {}
        for each in carried:
            tile = editor.node(each.tag, ThreadTile)
            count = simplify(places * (editor.graph.workgroup_size * tile.slots))
            self._memories[each.tag] = scratch("partial_sums", tile.dtype, count, self.parameters)
            self.parameters += (self._memories[each.tag],)

    def _access(self, kind: type[GlobalAccess], tag: int, tile: int, place: Expr, batch: Expr = ZERO) -> Statement:
        """Of the whole of `tile`, which is one batch of the slots of the carried tile `tag`."""
        editor, memory = self._editor, self._memories[tag]
        direction: Direction = FORWARD if kind is StoreGlobal else REVERSE
        chain, slots, whole = (
            Chain(editor, direction),
            editor.node(tile, ThreadTile).slots,
            editor.node(tag, ThreadTile).slots,
        )
        user, element = editor.add(user_of(memory)), chain.element(slots)
        places = variable(editor, self._places), variable(editor, whole // slots)
        turn, within = chain.digits(chain.number(places[1], element), gcd(whole, WIDE_BITS // memory.bits))
        chain.strided(
            user, (chain.number(places[0], hardware(editor, Wavefront), turn, hardware(editor, Lane), within), 1)
        )
        at = tuple(zip(map(editor.coordinate, places), (place, batch), strict=True))
        access = kind(tuple(range(slots)), at=at, masked=True, buffered=not memory.large)
        return statement(access, USER=user, TILE=tile, ELEMENT=element)

    def stores(self, place: Expr) -> list[Statement]:
        return [self._access(StoreGlobal, each.tag, each.tag, place) for each in self._carried]

    def merged(
        self, carried: Carried, size: int, batch: Expr, parts: Expr, place: Callable[[Expr], Expr], together: int
    ) -> tuple[int, list[Statement]]:
        """A tile of `size` slots, and the statements that merge that batch of each part into it, in order.

        `together` parts are loaded at once.
        """
        editor, dtype, merge = self._editor, self._editor.node(carried.tag, ThreadTile).dtype, carried.merge
        assert merge is not None
        together, nothing = max(min(together, value_range(parts)[1]), 1), identity_of(merge, dtype)
        rounds = simplify(ceil_divide(parts, together))
        total, counter = editor.add(ThreadTile(dtype, size)), editor.add(ForLoop(rounds))
        loads, merges = [], []
        for number in (editor.coordinate(counter) * together + i for i in range(together)):
            tile, exists = editor.add(ThreadTile(dtype, size)), simplify(number < parts)
            loads.append(self._access(LoadGlobal, carried.tag, tile, place(number), batch).with_fields(mask=exists))
            term = (
                DataFlowTag(tile, dtype) if merge == "add" else Conditional(exists, DataFlowTag(tile, dtype), nothing)
            )
            merges.append(statement(Assign(MERGES[merge](DataFlowTag(total, dtype), term), 0, size), DEST=total))
        start = statement(Assign(nothing, 0, size), DEST=total)
        return total, [start, statement(ForLoopOp(rounds), *loads, *merges, COORDINATE=counter)]
