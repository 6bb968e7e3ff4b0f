"""Stream-K: all (tile, iteration) pairs are numbered, and each workgroup takes a run of them, a tile at a time.

The two-tile modes share only the last round or two of tiles in this way, and deal out the rest whole. No workgroup
waits for another.
"""

from collections.abc import Callable
from math import gcd

from attrs import evolve

from rrfunc.ir.chains import Chain, hardware, variable
from rrfunc.ir.dimensions import LDS, VGPR, ForLoop, MacroTileNumber, ThreadTile, Workgroup, Workitem
from rrfunc.ir.editor import Editor
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import (
    ONE,
    ZERO,
    Conditional,
    Convert,
    DataFlowTag,
    Equal,
    Expr,
    LessThan,
    Maximum,
    Minimum,
    ceil_divide,
    literal,
)
from rrfunc.ir.graph import KernelGraph, Statement, statement, walk
from rrfunc.ir.indexing import FORWARD, REVERSE
from rrfunc.ir.operations import Assign, AtomicAdd, Barrier, ConditionalOp, Fence, ForLoopOp, LoadLDSTile, StoreLDSTile
from rrfunc.ir.reindex import Reindexer
from rrfunc.ir.scratch import scratch, user_of
from rrfunc.ir.signature import Assumption
from rrfunc.ir.simplify import simplify
from rrfunc.numerics.dtypes import i64, u32
from rrfunc.passes.lane.partial_sums import PartialSums, TileProgram
from rrfunc.passes.tile.grid import MOST_TILES, set_coordinates, with_work

_BATCH, _SLOTS_IN_FLIGHT, _MOST_TOGETHER = 32, 64, 8


def in_runs(graph: KernelGraph, mode: str, workers: int) -> KernelGraph:
    editor, work = Editor(graph), TileProgram(graph, "stream_k")
    editor.remove(graph.coordinates.tags_of(Workgroup))
    flat = work.flat
    tiles, iterations = editor.node(flat, MacroTileNumber).size, simplify(Maximum(work.iterations, ONE))
    whole_rounds = ZERO if mode == "standard" else simplify(Maximum(tiles // workers - 1, ZERO))
    shared_tiles = simplify(Maximum(tiles - whole_rounds * workers, ZERO))
    items = simplify(Minimum(shared_tiles * iterations, literal(MOST_TILES)))
    share = simplify(Maximum(ceil_divide(items, workers), ONE))

    settings: list[tuple[int, Expr]] = []

    def let(value: Expr, most: Expr | int = MOST_TILES) -> Expr:
        settings.append((variable(editor, ONE + most), value))
        return editor.coordinate(settings[-1][0])

    worker = let(editor.coordinate(editor.add(Workgroup(literal(workers)))), workers - 1)
    begin, end = let(Minimum(worker * share, items)), let(Minimum((worker + 1) * share, items))
    first_tile = let(begin // iterations)
    segments = let(Conditional(begin < end, ceil_divide(end, iterations) - first_tile, ZERO))
    outer, settings = settings, []

    counter = editor.add(ForLoop(literal(2 * MOST_TILES)))
    turn: Expr = editor.coordinate(counter)
    if mode == "two_tile_dp_first":
        is_shared, segment, whole_round = whole_rounds <= turn, turn - whole_rounds, turn
    else:
        is_shared, segment, whole_round = (
            turn < (segments if mode == "two_tile" else 2 * MOST_TILES),
            turn,
            turn - segments,
        )
    settings.append((flat, Conditional(is_shared, first_tile + segment, shared_tiles + whole_round * workers + worker)))
    start = let(Conditional(is_shared, editor.coordinate(flat) * iterations, ZERO))
    k_begin = let(Conditional(is_shared, Maximum(begin - start, ZERO), ZERO), iterations)
    k_end = Conditional(is_shared, Minimum(end - start, iterations), iterations)
    # No part is empty. Counting from 1 lets the simplifier see that.
    k_count = let(k_end - k_begin - 1, iterations - 1) + 1
    first_worker = let(start // share, workers - 1)
    parts = let(Conditional(is_shared, (start + iterations - 1) // share - first_worker + 1, ONE), workers)

    # A workgroup has two places for partial sums: one for the first tile of its run and one for the last.
    arrival = _Arrival(
        editor, work, workers, parts, first_worker, lambda w: w * 2 + Conditional(w * share < start, ONE, ZERO)
    )
    body = work.numbered([*work.before, work.part(editor, k_begin, k_count), *arrival.statements(worker)])
    each_tile = statement(
        ForLoopOp(simplify(segments + whole_rounds)), *set_coordinates(settings, body), COORDINATE=counter
    )
    fits = Assumption(
        simplify(shared_tiles * iterations <= MOST_TILES),
        f"Stream-K shares at most {MOST_TILES} iterations of the K loop",
    )
    return editor.finish(
        with_work(graph, set_coordinates(outer, [each_tile])),
        grid=(literal(workers),),
        parameters=arrival.parameters,
        assumptions=(*graph.assumptions, fits),
    )


class _Arrival:
    """Each of the `parts` workgroups from `first` on stores its partial results, fences and counts itself in.

    The last to arrive merges them all in the order of K, so the result does not depend on which that is.
    """

    def __init__(
        self, editor: Editor, work: TileProgram, workers: int, parts: Expr, first: Expr, place: Callable[[Expr], Expr]
    ) -> None:
        self._editor, self._work, self._workers = editor, work, workers
        self._parts, self._first, self._place, self._is_shared = parts, first, place, LessThan(ONE, parts)
        self._workitem = hardware(editor, Workitem)
        self._sums = PartialSums(editor, work.carried, literal(2 * workers))
        arrivals = scratch("arrivals", u32, workers, self._sums.parameters)
        self._arrivals = evolve(arrivals, role="zeroed_scratch", left_zeroed=True)
        self.parameters = *self._sums.parameters, self._arrivals

    def statements(self, worker: Expr) -> list[Statement]:
        """What follows the loop: only the workgroup that has the whole result finishes the tile."""
        editor, fence = self._editor, statement(Fence())
        ticket, arrived = editor.add(VGPR(u32)), variable(editor, self._workers)
        hand_in = [*self._sums.stores(self._place(worker)), fence, statement(Barrier()), *self._count_in(ticket), fence]
        finish = statement(ConditionalOp(Equal(editor.coordinate(arrived) + 1, self._parts)), *self._finish())
        return [
            statement(Assign(literal(0, u32)), DEST=ticket),
            statement(ConditionalOp(self._is_shared), *hand_in),
            *set_coordinates([(arrived, Convert(DataFlowTag(ticket, u32), i64))], [finish]),
        ]

    def _count_in(self, ticket: int) -> list[Statement]:
        """One lane counts for the workgroup, and tells the others through LDS how many came before.

        The last to arrive takes the whole count back, so that the next launch needs no clearing.
        """
        editor = self._editor
        step, before, told = (editor.add(ThreadTile(u32, 1)) for _ in range(3))
        user, lds, counter = (
            editor.add(user_of(self._arrivals)),
            editor.add(LDS(u32, 16)),
            variable(editor, self._workers),
        )
        forward, reverse = Chain(editor, FORWARD), Chain(editor, REVERSE)
        element = forward.element(1)
        forward.strided(user, (counter, 1), (element, 1))
        forward.strided(lds, (element, 32))
        reverse.strided(lds, (element, 32))
        leads = editor.coordinate(self._workitem) < 1
        add = AtomicAdd((0,), at=((editor.coordinate(counter), self._first),), mask=leads, masked=True, buffered=False)
        links, arrived = {"USER": user, "TILE": step, "ELEMENT": element}, variable(editor, self._workers)
        take_back = statement(
            ConditionalOp(Equal(editor.coordinate(arrived) + 1, self._parts)),
            statement(Assign(Convert(ZERO - self._parts, u32)), DEST=step),
            statement(add, DEST=before, **links),
        )
        return [
            statement(Assign(literal(1, u32)), DEST=step),
            statement(add, DEST=before, **links),
            statement(StoreLDSTile((0,), mask=leads), LDS=lds, TILE=before, ELEMENT=element),
            statement(LoadLDSTile((0,)), LDS=lds, TILE=told, ELEMENT=element),
            statement(Assign(DataFlowTag(told, u32)), DEST=ticket),
            *set_coordinates([(arrived, Convert(DataFlowTag(ticket, u32), i64))], [take_back]),
        ]

    def _finish(self) -> list[Statement]:
        """Each batch is merged just before its first use, to spare registers."""
        editor, carried = self._editor, {each.tag: each for each in self._work.carried}
        totals = {tag: editor.add(editor.node(tag, ThreadTile)) for tag in carried}
        parts = Conditional(self._is_shared, self._parts, ZERO)

        def batch(tag: int, first: int, size: int) -> list[Statement]:
            own = DataFlowTag(tag, editor.node(tag, ThreadTile).dtype, first)
            together = min(_SLOTS_IN_FLIGHT // size, _MOST_TOGETHER)
            total, (start, loop) = self._sums.merged(
                carried[tag],
                size,
                literal(first // size),
                parts,
                lambda part: self._place(self._first + part),
                together,
            )
            assert isinstance(start.operation, Assign)
            start = start.with_fields(expression=Conditional(self._is_shared, start.operation.expression, own))
            return [start, loop, statement(Assign(DataFlowTag(total, own.dtype), first, size), DEST=totals[tag])]

        result, made, renamed = [], set[tuple[int, int]](), Reindexer(totals)
        for each in self._work.after:
            for tag, slots in (place for inner in walk([each]) for places in effects(inner) for place in places):
                if tag in carried:
                    size = gcd(count := editor.node(tag, ThreadTile).slots, _BATCH)
                    for _, first in sorted({(tag, slot - slot % size) for slot in slots or range(count)} - made):
                        made.add((tag, first))
                        result += batch(tag, first, size)
            result += renamed([each])
        return result
