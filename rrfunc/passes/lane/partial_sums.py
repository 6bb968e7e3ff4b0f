"""Adds up the parts of a tile that several workgroups computed, without any of them waiting for another."""

from collections.abc import Callable
from math import gcd

from attrs import evolve

from rrfunc.ir.chains import Chain, hardware, variable
from rrfunc.ir.dimensions import LDS, VGPR, ForLoop, Lane, ThreadTile, User, Wavefront, Workitem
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
    as_index,
    ceil_divide,
    literal,
)
from rrfunc.ir.graph import Program, Statement, statement, walk
from rrfunc.ir.indexing import FORWARD, REVERSE, Direction
from rrfunc.ir.operations import (
    Assign,
    AtomicAdd,
    Barrier,
    ConditionalOp,
    Fence,
    ForLoopOp,
    GlobalAccess,
    LoadGlobal,
    LoadLDSTile,
    StoreGlobal,
    StoreLDSTile,
)
from rrfunc.ir.ranges import value_range
from rrfunc.ir.reindex import Reindexer
from rrfunc.ir.signature import SPAN_LIMIT, Parameter
from rrfunc.numerics.dtypes import DataType, i64, u32
from rrfunc.passes.tile.grid import set_coordinates
from rrfunc.schedule.tiling import WIDE_BITS

_BATCH = 32
_SLOTS_IN_FLIGHT = 64


class PartialSums:
    """Each of the `parts` workgroups from `first` on stores its sum, fences and counts itself in.

    The last to arrive adds all the sums in K order, so the result does not depend on which that is.
    """

    def __init__(
        self, editor: Editor, loop: Statement, parts: Expr, first: Expr, place: Callable[[Expr], Expr]
    ) -> None:
        graph = editor.graph
        self._editor, self._parts, self._first, self._place = editor, parts, first, place
        self._workers = graph.schedule.workgroups or 1
        self._accumulator = next(each.links["DEST"] for each in reversed(loop.body) if "DEST" in each.links)
        self._tile = editor.node(self._accumulator, ThreadTile)
        self._workitem = hardware(editor, Workitem)
        self._sums = scratch(
            "partial_sums", self._tile.dtype, 2 * self._workers * graph.workgroup_size * self._tile.slots
        )
        self._arrivals = evolve(scratch("arrivals", u32, self._workers), role="zeroed_scratch", left_zeroed=True)
        self.parameters = self._sums, self._arrivals

    def combined(self, worker: Expr, epilogue: Program) -> list[Statement]:
        """What follows the K loop: only the workgroup that has the whole sum runs the epilogue."""
        editor, slots = self._editor, range(self._tile.slots)
        ticket = editor.add(VGPR(u32))
        hand_in = [
            self._access(StoreGlobal, FORWARD, self._accumulator, worker).with_fields(slots=tuple(slots)),
            statement(Fence()),
            statement(Barrier()),
            *self._count_in(ticket),
            statement(Fence()),
        ]
        arrived = variable(editor, self._workers)
        finish = statement(ConditionalOp(Equal(editor.coordinate(arrived) + 1, self._parts)), *self._summed(epilogue))
        return [
            statement(Assign(literal(0, u32)), DEST=ticket),
            statement(ConditionalOp(self._is_shared), *hand_in),
            *set_coordinates([(arrived, Convert(DataFlowTag(ticket, u32), i64))], [finish]),
        ]

    @property
    def _is_shared(self) -> Expr:
        return LessThan(ONE, self._parts)

    def _count_in(self, ticket: int) -> list[Statement]:
        """One lane counts for the workgroup, and tells the others through LDS how many came before.

        The last to arrive takes the whole count back, so that the next launch needs no clearing.
        """
        editor = self._editor
        step, before, told = (editor.add(ThreadTile(u32, 1)) for _ in range(3))
        user, lds, counter = (
            editor.add(scratch_user(self._arrivals)),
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

    def _access(self, kind: type[GlobalAccess], direction: Direction, tile: int, worker: Expr) -> Statement:
        editor, chain = self._editor, Chain(self._editor, direction)
        user, element = editor.add(scratch_user(self._sums)), chain.element(self._tile.slots)
        place = variable(editor, 2 * self._workers)
        turn, within = chain.digits(element, gcd(self._tile.slots, WIDE_BITS // self._tile.dtype.bits))
        chain.strided(user, (chain.number(place, hardware(editor, Wavefront), turn, hardware(editor, Lane), within), 1))
        at = ((editor.coordinate(place), self._place(worker)),)
        return statement(
            kind((), at=at, masked=True, buffered=not self._sums.large), USER=user, TILE=tile, ELEMENT=element
        )

    def _summed(self, epilogue: Program) -> list[Statement]:
        """The epilogue, with each batch of sums made just before its first use, to spare registers."""
        editor, size = self._editor, gcd(self._tile.slots, _BATCH)
        total = editor.add(self._tile)
        together = min(_SLOTS_IN_FLIGHT // size, 8)
        counter = editor.add(ForLoop(literal(self._workers)))
        numbers = [editor.coordinate(counter) * together + i for i in range(together)]
        loads = [
            self._access(LoadGlobal, REVERSE, editor.add(self._tile), self._first + number).with_fields(
                mask=number < self._parts
            )
            for number in numbers
        ]
        trips = Conditional(self._is_shared, ceil_divide(self._parts, together), ZERO)

        def batch(first: int) -> list[Statement]:
            def at(tile: int) -> Expr:
                return DataFlowTag(tile, self._tile.dtype, first)

            start = Conditional(self._is_shared, literal(0, self._tile.dtype), at(self._accumulator))
            body = [load.with_fields(slots=tuple(range(first, first + size)), first=first) for load in loads]
            body += [statement(Assign(at(total) + at(load.links["TILE"]), first, size), DEST=total) for load in loads]
            return [
                statement(Assign(start, first, size), DEST=total),
                statement(ForLoopOp(trips), *body, COORDINATE=counter),
            ]

        result, made, renamed = [], set[int](), Reindexer({self._accumulator: total})
        for each in epilogue:
            reads = [slots for inner in walk([each]) for tag, slots in effects(inner).reads if tag == self._accumulator]
            for first in sorted({slot - slot % size for slots in reads for slot in slots or ()} - made):
                made.add(first)
                result += batch(first)
            result += renamed([each])
        return result


def scratch(name: str, dtype: DataType, count: Expr | int) -> Parameter:
    size = (as_index(count),)
    large = value_range(size[0])[1] * dtype.bits // 8 > SPAN_LIMIT
    return Parameter(
        name, name, "scratch", dtype, dtype.bits, sizes=size, strides=(ONE,), shape=size, align=16, large=large
    )


def scratch_user(parameter: Parameter) -> User:
    return User(parameter.name, parameter.dtype, parameter.bits, parameter.align, parameter.large)
