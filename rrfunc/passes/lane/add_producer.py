"""Gives the bulk loads to a wave of their own, which runs ahead of the multiplies by as many stages as there are."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from attrs import evolve

from rrfunc.ir import hopper as ops
from rrfunc.ir.chains import variable
from rrfunc.ir.dimensions import LDS, VGPR, ForLoop, ThreadTile
from rrfunc.ir.editor import Editor
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import ZERO, Convert, DataFlowTag, Expr, LessThan, literal
from rrfunc.ir.graph import KernelGraph, Program, Statement, statement, transform, walk
from rrfunc.ir.operations import Assign, ConditionalOp, ForLoopOp, LoadGlobal, LoadLDSTile
from rrfunc.ir.reindex import Reindexer
from rrfunc.ir.simplify import simplify
from rrfunc.numerics.dtypes import i64, u32, u64
from rrfunc.passes.tile.grid import is_k_loop, set_coordinates

PROMOTED_STEPS = 4
"""The tensor cores keep only some 14 bits of a sum of 8-bit floats, so it moves to f32 after this many instructions."""


def add_producer(graph: KernelGraph) -> KernelGraph:
    """Both sides walk the same tiles and trips.

    producer, each trip:   claim the stage; load into it
    the others:            await the stage; multiply; release the last stage, once its multiplies are done
    """
    editor = Editor(graph)
    rings = {each.tag: _Ring(editor, each) for each in walk(graph.program) if is_k_loop(each)}

    def skeleton(block: Program) -> Iterator[Statement]:
        for each in block:
            if each.tag in rings:
                yield from rings[each.tag].producing()
            elif any(inner.tag in rings for inner in walk([each])):
                yield each._replace(body=tuple(skeleton(each.body)), orelse=tuple(skeleton(each.orelse)))

    start = next(i for i, top in enumerate(graph.program) if any(each.tag in rings for each in walk([top])))
    work = graph.program[start:]
    producing = [
        *(ring.restart(ring.produced) for ring in rings.values()),
        *skeleton(work),
        *(each for ring in rings.values() for each in ring.drain()),
    ]
    return editor.finish(
        (
            *graph.program[:start],
            *(statement(ops.OpenRing(), BARRIER=ring.tag) for ring in rings.values()),
            statement(ops.Producer(), *producing),
            *(ring.restart(ring.consumed) for ring in rings.values()),
            *transform(work, lambda each: rings[each.tag].consuming() if each.tag in rings else [each]),
        )
    )


class _Ring:
    """The stages of one K loop. Each side counts the trips of its earlier tiles, modulo two rounds."""

    def __init__(self, editor: Editor, loop: Statement) -> None:
        assert isinstance(loop.operation, ForLoopOp)
        self._editor, self._loop, self._trips = editor, loop, loop.operation.stop
        self._stages = editor.graph.schedule.stages or 1
        self._loads = [each for each in loop.body if isinstance(each.operation, ops.BulkLoad)]
        for lds in {each.links["LDS"] for each in self._loads}:
            editor.nodes[lds] = evolve(editor.node(lds, LDS), buffers=self._stages)
        self.tag = editor.add(LDS(u64, ops.RING_BYTES, self._stages, asynchronous=True))
        self.produced, self.consumed = editor.add(VGPR(u32)), editor.add(VGPR(u32))
        self._start = editor.coordinate(variable(editor, 2 * self._stages))
        self._trip = editor.coordinate(loop.links["COORDINATE"])
        self._buffer = simplify((self._start + self._trip) % self._stages)

    def restart(self, count: int) -> Statement:
        return statement(Assign(literal(0, u32)), DEST=count)

    def _at(self, kind: Callable[..., ops.StageOperation], trip: Expr, *fields: int) -> Statement:
        place = self._start + trip
        buffer, phase = simplify(place % self._stages), simplify(place // self._stages % 2)
        return statement(kind(buffer, phase, *fields), BARRIER=self.tag)

    def _counted(self, count: int, *body: Statement) -> Program:
        moved = Assign(Convert(simplify((self._start + self._trips) % (2 * self._stages)), u32))
        start = self._start.tag, Convert(DataFlowTag(count, u32), i64)
        return set_coordinates([start], [*body, statement(moved, DEST=count)])

    def producing(self) -> Program:
        boxes = [each.operation.tensor for each in self._loads if isinstance(each.operation, ops.BulkLoad)]
        claim = self._at(ops.ClaimStage, self._trip, sum(box.span * box.lines for box in boxes))
        loads = [
            each.with_fields(buffer=self._buffer)._replace(links=each.links.set("BARRIER", self.tag))
            for each in self._loads
        ]
        own = Reindexer({self._trip.tag: self._editor.add(self._editor.node(self._trip.tag, ForLoop))})
        return self._counted(self.produced, *own([self._loop._replace(body=(claim, *loads))]))

    def drain(self) -> Program:
        """A workgroup must stay until the other of its cluster has released its stages."""
        if self._editor.graph.schedule.cluster == (1, 1):
            return ()
        counter = self._editor.add(ForLoop(literal(self._stages)))
        wait = self._at(ops.ClaimStage, self._editor.coordinate(counter))
        loop = statement(ForLoopOp(literal(self._stages)), wait, COORDINATE=counter)
        return set_coordinates([(self._start.tag, Convert(DataFlowTag(self.produced, u32), i64))], [loop])

    def consuming(self) -> Program:
        body = [
            each.with_fields(buffer=self._buffer)
            if isinstance(each.operation, LoadLDSTile | ops.GroupMultiply)
            else each
            for each in self._loop.body
            if not isinstance(each.operation, ops.BulkLoad)
        ]
        early = [each for each in body if isinstance(each.operation, LoadGlobal)]
        multiplies = [each.with_fields(asynchronous=True) for each in body if type(each.operation) is ops.GroupMultiply]
        rest = [each for each in body if not isinstance(each.operation, LoadGlobal | ops.GroupMultiply)]
        release, after = self._at(ops.ReleaseStage, self._trip), list[Statement]()
        if not multiplies:
            work = [*_in_order_of_need(rest), release]
        elif (dtype := self._editor.node(multiplies[0].links["LHS"], LDS).dtype).is_float and dtype.bits == 8:
            *work, last_sum = self._promoted(multiplies)
            work = [*rest, *work, release, last_sum]
        elif self._stages == 1:
            work = [*rest, *self._batch(multiplies, 0), release]
        else:
            work = [*rest, *self._batch(multiplies, 1), self._release_before(self._trip)]
            after = [self._batch(multiplies, 0)[-1], self._release_before(self._trips)]
        loop = self._loop._replace(body=(*early, self._at(ops.AwaitStage, self._trip), *work))
        return self._counted(self.consumed, loop, *after)

    def _release_before(self, trip: Expr) -> Statement:
        release = self._at(ops.ReleaseStage, trip + (2 * self._stages - 1))
        return statement(ConditionalOp(simplify(LessThan(ZERO, trip))), release)

    def _batch(self, multiplies: Sequence[Statement], pending: int) -> list[Statement]:
        tile = multiplies[0].links["DEST"]
        wait = ops.AwaitMultiplies(pending, self._editor.node(tile, ThreadTile).slots)
        return [statement(ops.BeginMultiplies()), *multiplies, statement(wait, DEST=tile)]

    def _promoted(self, multiplies: Sequence[Statement]) -> Iterator[Statement]:
        """While one warpgroup adds, the other has the tensor cores."""
        accumulator = multiplies[0].links["DEST"]
        dtype = self._editor.node(accumulator, ThreadTile).dtype
        for slots, group in groupby(multiplies, lambda each: effects(each).writes[0][1]):
            assert slots is not None
            chain, part = list(group), self._editor.add(ThreadTile(dtype, len(slots)))
            for first in range(0, len(chain), PROMOTED_STEPS):
                steps = [
                    each.with_fields(dest=0, clears=not step)._replace(links=each.links.set("DEST", part))
                    for step, each in enumerate(chain[first : first + PROMOTED_STEPS])
                ]
                yield from self._batch(steps, 0)
                total = DataFlowTag(accumulator, dtype, slots[0]) + DataFlowTag(part, dtype)
                yield statement(Assign(total, slots[0], len(slots)), DEST=accumulator)


def _in_order_of_need(body: Sequence[Statement]) -> list[Statement]:
    """Each read and each decoding goes just before the first multiply that needs it, so that few are live at once."""
    writers: dict[tuple[int, int], int] = {}
    inputs = []
    for i, each in enumerate(body):
        reads, writes = ([(tag, slot) for tag, slots in places for slot in slots or ()] for places in effects(each))
        if len(set(writes) & writers.keys()) and not isinstance(each.operation, ops.WaveMultiply):
            return list(body)
        inputs.append(dict.fromkeys(writers[cell] for cell in reads if cell in writers))
        writers.update(dict.fromkeys(writes, i))
    placed: dict[int, None] = {}

    def place(i: int) -> None:
        if i not in placed:
            for source in inputs[i]:
                place(source)
            placed[i] = None

    for i in sorted(range(len(body)), key=lambda i: not isinstance(body[i].operation, ops.WaveMultiply)):
        place(i)
    return [body[i] for i in placed]
