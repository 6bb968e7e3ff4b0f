"""The pipeline of a loop whose copies TMA makes: warp specialisation. Both sides walk the same tiles and iterations.

the producer, in each iteration:   claim the stage; load into it
the other waves:                   await the stage; multiply; release it, once its multiplies are done
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

from attrs import evolve

from rrfunc.analysis.dependences import in_order_up_to, total_effects
from rrfunc.analysis.loops import Loop
from rrfunc.errors import ScheduleError
from rrfunc.ir import hopper as ops
from rrfunc.ir.chains import variable
from rrfunc.ir.dimensions import LDS, VGPR, ForLoop, ThreadTile
from rrfunc.ir.editor import Editor
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import ONE, ZERO, Convert, DataFlowTag, Expr, LessThan, literal
from rrfunc.ir.graph import Program, Statement, statement, transform, walk
from rrfunc.ir.operations import Accumulate, Assign, Break, ConditionalOp, ForLoopOp, LoadGlobal, LoadLDSTile
from rrfunc.ir.reindex import Reindexer
from rrfunc.ir.simplify import simplify
from rrfunc.numerics.dtypes import i64, u32, u64
from rrfunc.passes.tile.grid import set_coordinates

PROMOTED_STEPS = 4
"""The tensor cores keep only some 14 bits of a sum of 8-bit floats, so it moves to f32 after this many instructions."""


def with_producer(editor: Editor, program: Program, loops: Mapping[int | None, Loop]) -> Program:
    rings = {tag: _Ring(editor, loop) for tag, loop in loops.items()}
    start = next(i for i, top in enumerate(program) if any(each.tag in rings for each in walk([top])))
    work = program[start:]
    computed = {tag for each in work for tag, _ in total_effects(each).writes}

    def skeleton(block: Program) -> Iterator[Statement]:
        for each in block:
            is_around = any(inner.tag in rings for inner in walk([each]))
            steers = is_around and any(tag in computed for tag, _ in effects(each).reads)
            if steers or (is_around and any(isinstance(inner.operation, Break) for inner in each.body)):
                raise ScheduleError(
                    f"the producer cannot follow {type(each.operation).__name__} {each.tag}, "
                    "whose iterations depend on what the other waves do"
                )
            if each.tag in rings:
                yield from rings[each.tag].producing()
            elif is_around:
                yield each._replace(body=tuple(skeleton(each.body)), orelse=tuple(skeleton(each.orelse)))

    producing = [
        *(ring.restart(ring.produced) for ring in rings.values()),
        *skeleton(work),
        *(each for ring in rings.values() for each in ring.drain()),
    ]
    return (
        *program[:start],
        *(statement(ops.OpenRing(), BARRIER=ring.tag) for ring in rings.values()),
        statement(ops.Producer(), *producing),
        *(ring.restart(ring.consumed) for ring in rings.values()),
        *transform(work, lambda each: rings[each.tag].consuming() if each.tag in rings else [each]),
    )


class _Ring:
    """The stages of one loop. Each side counts the iterations of its earlier tiles, modulo two rounds."""

    def __init__(self, editor: Editor, analysis: Loop) -> None:
        self._analysis, loop = analysis, analysis.statement
        assert isinstance(loop.operation, ForLoopOp)
        if (loop.operation.start, loop.operation.step) != (ZERO, ONE):
            raise ScheduleError("a loop that TMA feeds must count up from 0 by 1")
        self._editor, self._loop, self._iterations = editor, loop, loop.operation.stop
        self._stages = editor.graph.schedule.stages or 1
        self._loads = [each for each in loop.body if isinstance(each.operation, ops.BulkLoad)]
        for lds in {each.links["LDS"] for each in self._loads}:
            editor.nodes[lds] = evolve(editor.node(lds, LDS), buffers=self._stages)
        self.tag = editor.add(LDS(u64, ops.RING_BYTES, self._stages, asynchronous=True))
        self.produced, self.consumed = editor.add(VGPR(u32)), editor.add(VGPR(u32))
        self._start = editor.coordinate(variable(editor, 2 * self._stages))
        self._iteration = editor.coordinate(loop.links["COORDINATE"])
        self._buffer = simplify((self._start + self._iteration) % self._stages)

    def restart(self, count: int) -> Statement:
        return statement(Assign(literal(0, u32)), DEST=count)

    def _at(self, kind: Callable[..., ops.StageOperation], iteration: Expr, *fields: int) -> Statement:
        place = self._start + iteration
        buffer, phase = simplify(place % self._stages), simplify(place // self._stages % 2)
        return statement(kind(buffer, phase, *fields), BARRIER=self.tag)

    def _counted(self, count: int, *body: Statement) -> Program:
        moved = Assign(Convert(simplify((self._start + self._iterations) % (2 * self._stages)), u32))
        start = self._start.tag, Convert(DataFlowTag(count, u32), i64)
        return set_coordinates([start], [*body, statement(moved, DEST=count)])

    def producing(self) -> Program:
        boxes = [each.operation.tensor for each in self._loads if isinstance(each.operation, ops.BulkLoad)]
        claim = self._at(ops.ClaimStage, self._iteration, sum(box.span * box.lines for box in boxes))
        loads = [
            each.with_fields(buffer=self._buffer)._replace(links=each.links.set("BARRIER", self.tag))
            for each in self._loads
        ]
        own = Reindexer({self._iteration.tag: self._editor.add(self._editor.node(self._iteration.tag, ForLoop))})
        return self._counted(self.produced, *own([self._loop._replace(body=(claim, *loads))]))

    def drain(self) -> Program:
        """A workgroup must stay until the other of its cluster has released its stages."""
        if self._editor.graph.schedule.cluster in (None, (1, 1)):
            return ()
        counter = self._editor.add(ForLoop(literal(self._stages)))
        wait = self._at(ops.ClaimStage, self._editor.coordinate(counter))
        loop = statement(ForLoopOp(literal(self._stages)), wait, COORDINATE=counter)
        return set_coordinates([(self._start.tag, Convert(DataFlowTag(self.produced, u32), i64))], [loop])

    def consuming(self) -> Program:
        analysis, block = self._analysis, self._loop.body
        placed = {i for i, each in enumerate(block) if isinstance(each.operation, ops.BulkLoad)}
        early = [
            i for i in sorted(analysis.fetches) if isinstance(block[i].operation, LoadGlobal) and not analysis.after[i]
        ]
        placed.update(early)
        # Each read and each decoding goes just before the first multiply that needs it, so that few are live at once.
        wanted = sorted(range(len(block)), key=lambda i: not isinstance(block[i].operation, ops.WaveMultiply))
        body = transform(
            tuple(block[i] for each in wanted for i in in_order_up_to(each, analysis.after, placed)), self._in_stage
        )
        if self._may_overlap(body):
            first = next(i for i, each in enumerate(body) if _is_wgmma(each))
            multiplies = list(filter(_is_wgmma, body))
            work = [
                *body[:first],
                *self._batch(multiplies, 1),
                self._release_before(self._iteration),
                *body[first + len(multiplies) :],
            ]
            after = [*self._awaits(multiplies, 0), self._release_before(self._iterations)]
        else:
            work, after = list(self._waiting(body)), []
            users = (i for i, each in enumerate(work) if any(map(self._needs_stage, walk([each]))))
            work.insert(max(users, default=-1) + 1, self._at(ops.ReleaseStage, self._iteration))
        loop = self._loop._replace(body=(*(block[i] for i in early), self._at(ops.AwaitStage, self._iteration), *work))
        return self._counted(self.consumed, loop, *after)

    def _in_stage(self, each: Statement) -> list[Statement]:
        is_staged = isinstance(each.operation, LoadLDSTile) and each.links["LDS"] in self._analysis.staged
        return [each.with_fields(buffer=self._buffer) if is_staged or _is_wgmma(each) else each]

    def _needs_stage(self, each: Statement) -> bool:
        is_read = each.links.get("LDS") in self._analysis.staged
        return is_read or isinstance(each.operation, Accumulate | ops.AwaitMultiplies)

    def _may_overlap(self, body: Program) -> bool:
        """Whether an iteration's multiplies can run on into the next: they are together, and alone use their sums."""
        places = [i for i, each in enumerate(body) if _is_wgmma(each)]
        if (
            self._stages == 1
            or not places
            or places[-1] - places[0] >= len(places)
            or self._is_promoted(body[places[0]])
        ):
            return False
        sums, others = {body[i].links["DEST"] for i in places}, body[: places[0]] + body[places[-1] + 1 :]
        touched = {tag for each in others for places in total_effects(each) for tag, _ in places}
        return sums.isdisjoint(touched) and not any(map(_is_wgmma, walk(others)))

    def _waiting(self, block: Program) -> Iterator[Statement]:
        """Each run of multiplies is a batch, which is awaited at once."""
        for is_batch, group in groupby(block, _is_wgmma):
            run = list(group)
            if is_batch:
                yield from self._promoted(run) if any(map(self._is_promoted, run)) else self._batch(run, 0)
            for each in () if is_batch else run:
                yield each._replace(body=tuple(self._waiting(each.body)), orelse=tuple(self._waiting(each.orelse)))

    def _is_promoted(self, multiply: Statement) -> bool:
        dtype = self._editor.node(multiply.links["LHS"], LDS).dtype
        return dtype.is_float and dtype.bits == 8

    def _release_before(self, iteration: Expr) -> Statement:
        release = self._at(ops.ReleaseStage, iteration + (2 * self._stages - 1))
        return statement(ConditionalOp(simplify(LessThan(ZERO, iteration))), release)

    def _awaits(self, multiplies: Sequence[Statement], pending: int) -> list[Statement]:
        tiles = dict.fromkeys(each.links["DEST"] for each in multiplies)
        return [statement(ops.AwaitMultiplies(pending, self._editor.node(t, ThreadTile).slots), DEST=t) for t in tiles]

    def _batch(self, multiplies: Sequence[Statement], pending: int) -> list[Statement]:
        issued = [each.with_fields(asynchronous=True) for each in multiplies]
        return [statement(ops.BeginMultiplies()), *issued, *self._awaits(multiplies, pending)]

    def _promoted(self, multiplies: Sequence[Statement]) -> Iterator[Statement]:
        """While one warpgroup adds, the other has the tensor cores."""
        for (accumulator, slots), group in groupby(multiplies, lambda each: effects(each).writes[0]):
            assert slots is not None
            dtype = self._editor.node(accumulator, ThreadTile).dtype
            chain, part = list(group), self._editor.add(ThreadTile(dtype, len(slots)))
            for first in range(0, len(chain), PROMOTED_STEPS):
                steps = [
                    each.with_fields(dest=0, clears=not step)._replace(links=each.links.set("DEST", part))
                    for step, each in enumerate(chain[first : first + PROMOTED_STEPS])
                ]
                yield from self._batch(steps, 0)
                total = DataFlowTag(accumulator, dtype, slots[0]) + DataFlowTag(part, dtype)
                yield statement(Assign(total, slots[0], len(slots)), DEST=accumulator)


def _is_wgmma(each: Statement) -> bool:
    return isinstance(each.operation, ops.GroupMultiply)
