"""The pipeline of a loop whose waves make its copies themselves.

Iteration i reads the rest of its own fragments, refills the buffer, and reads the first fragments of iteration i + 1.
Where the order of the iterations is free, a last tile that may be ragged is taken first, before the loop, so that
the loop loads only whole ones.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

from attrs import evolve

from rrfunc.analysis.contiguity import cutting_terms, parts_of, whole_vectors, with_parts
from rrfunc.analysis.loops import Loop, loads_of
from rrfunc.errors import ScheduleError
from rrfunc.ir.chains import is_workgroup_wide
from rrfunc.ir.dimensions import LDS, ThreadTile
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import (
    ONE,
    TRUE,
    ZERO,
    Conditional,
    Coordinate,
    DataFlowTag,
    Expr,
    LessThan,
    Literal,
    Maximum,
    Minimum,
    literal,
)
from rrfunc.ir.graph import Statement, statement, walk
from rrfunc.ir.operations import Access, Assign, ForLoopOp, LDSAccess, LoadGlobal, MatrixMultiply
from rrfunc.ir.reindex import Reindexer
from rrfunc.ir.simplify import Substitution, conjunction, conjuncts, simplify
from rrfunc.ir.traversal import expressions_in, leaves
from rrfunc.passes.lane.loop_body import LDS_LATENCY, LoopBody

_LONG_ITERATION = 1024
"""Cycles of multiplies, beside which the memory path has time to spare."""


def _mixed(first: Sequence[Statement], second: Sequence[Statement]) -> list[Statement]:
    """Both in their order, spread evenly through each other."""
    places = [(i / len(part), each) for part in (first, second) for i, each in enumerate(part)]
    return [each for _, each in sorted(places, key=lambda place: place[0])]


class Prefetcher:
    def __init__(self, editor: Editor, analysis: Loop) -> None:
        loop = analysis.statement
        assert isinstance(loop.operation, ForLoopOp)
        if (loop.operation.start, loop.operation.step) != (ZERO, ONE):
            raise ScheduleError("only a loop that counts up from 0 by 1 can prefetch; use prefetch=False and stages=1")
        self._editor, self._loop, self._iterations, self._staged = editor, loop, loop.operation.stop, analysis.staged
        self._counter = editor.coordinate(loop.links["COORDINATE"])
        self._stages = editor.graph.schedule.stages or 1
        self._analysis, self._fetches = analysis, analysis.fetches
        self._loaded = {loop.body[i].links.get("TILE") for i in self._fetches}
        self._parts = LoopBody(editor.graph, analysis, self._fetches)
        terms = dict.fromkeys(term for load in loads_of(loop.body) for term in conjuncts(load.mask))
        self._edge_terms = [term for term in terms if self._counter in leaves(term)]
        self._overrunning = {
            each.links["USER"]
            for each in loop.body
            if isinstance(load := next(iter(parts_of(each)), None), LoadGlobal)
            and not load.first
            and any(
                self._counter not in leaves(t) for t in cutting_terms(load.mask, self._element(each), len(load.slots))
            )
        }
        """A vector may run past the end of a row that is not along K. In all but the last tile, that reads padding."""
        all_or_none = all(is_workgroup_wide(editor, term) for term in self._edge_terms)
        self._is_ragged = bool(self._overrunning) or not all_or_none
        others = (each for i, each in enumerate(loop.body) if not (i in self._fetches and parts_of(each)))
        self._keeps_masks = self._is_ragged and (not analysis.is_reduction or self._is_counted(others))
        """Whether the iterations must stay in order, so that any of them may be the ragged one."""
        self._is_ragged &= not self._keeps_masks
        self._duplicates: dict[int, int] = {}

    def _is_counted(self, statements: Iterable[Statement]) -> bool:
        operations = (each.operation for each in walk(statements) if not isinstance(each.operation, MatrixMultiply))
        return any(self._counter in leaves(expr) for operation in operations for expr in expressions_in(operation))

    def run(self, clearing: list[Statement]) -> list[Statement]:
        """`clearing` zeroes the accumulators, which is best done while the first loads are on their way."""
        editor, parts, body, counter = self._editor, self._parts, self._loop.body, self._counter
        for lds in self._staged:
            editor.nodes[lds] = evolve(editor.node(lds, LDS), buffers=self._stages)
        if not editor.graph.schedule.prefetch:
            self._is_ragged = False
            return [*clearing, self._loop._replace(body=tuple(self._for_iteration(range(len(body)), counter)))]
        ahead = max(self._stages - 1, 1)
        lead = int(not parts.has_time_to_stage)
        loads = self._for_iteration(parts.staged_loads, counter + ahead + lead)
        early = self._early_reads()
        carried = parts.in_order_of_use(i for i in parts.register_loads if self._is_prefetched(i))

        before: list[Statement] = []
        for iteration in range(self._stages + 1):
            before += self._for_iteration(parts.copies * (iteration < self._stages), literal(iteration))
            before += self._for_iteration(parts.staged_loads * (iteration < ahead + lead), literal(iteration))
            before += self._for_iteration(carried * (iteration == 0), ZERO)
            if iteration == 0:
                first_loads = len(before)
            before += self._for_iteration(parts.stores * (iteration < ahead), literal(iteration))
        # The memory path is full after the first tile's loads, so the next ones would only wait their turn.
        before[first_loads:] = (
            [*clearing, *before[first_loads:]] if parts.stores else _mixed(before[first_loads:], clearing)
        )
        packs = self._packs({*early, *carried})
        before += [*self._for_iteration(early, ZERO), *(body[i] for i in packs)]

        moved = {*parts.copies, *parts.staged_loads, *parts.stores, *early, *carried, *packs}
        packed = {load for i in packs for load in self._analysis.inputs[i]}
        own = [i for i in range(len(body)) if i not in moved]
        fetches = {*parts.reads, *parts.register_loads}
        iteration_body = [
            *self._for_iteration([i for i in own if i in fetches], counter),
            *map(self._into_duplicate, self._for_iteration(carried, counter + 1)),
            *self._for_iteration(parts.copies, counter + self._stages),
            *loads * (1 - lead),
            *self._for_iteration(parts.stores, counter + ahead),
            *loads * lead,
            *map(self._into_duplicate, self._for_iteration(early, counter + 1)),
            *(body[i] for i in own if i not in fetches),
            *self._hand_over([body[i] for i in carried + early if i not in packed]),
            *Reindexer(self._duplicates)(body[i] for i in packs),
        ]
        return [*before, self._loop._replace(body=tuple(iteration_body))]

    def _packs(self, ahead: set[int]) -> list[int]:
        """The copies that gather loads made an iteration ahead. Done at its end, they leave less to carry."""
        loop = self._analysis
        readers = Counter(load for inputs in loop.inputs for load in set(inputs) if load in ahead)
        return [
            i
            for i, each in enumerate(loop.block)
            if isinstance(each.operation, Assign)
            and isinstance(each.operation.expression, DataFlowTag)
            and each.links["DEST"] not in loop.exposed | loop.used_later | self._loaded
            and loop.inputs[i]
            and all(readers[load] == 1 and load in loop.inputs[i] for load in loop.after[i])
        ]

    def _is_prefetched(self, load: int) -> bool:
        if self._parts.is_scale(load):
            return bool(self._editor.graph.schedule.prefetch_scale)
        return sum(map(self._parts.registers, self._parts.register_loads)) <= self._parts.register_budget

    def _early_reads(self) -> list[int]:
        """The fewest that keep the multiplies fed until all the other reads are done."""
        parts = self._parts
        reads = parts.in_order_of_use(parts.reads)
        remaining, registers = sum(map(parts.read_cycles, reads)), 0
        for count, i in enumerate(reads):
            registers += parts.registers(i)
            in_time = parts.first_use.get(i, 0) * parts.multiply_cycles >= remaining + LDS_LATENCY
            if (in_time and not parts.is_scale(i)) or registers > 0.55 * parts.register_budget:
                return reads[:count]
            remaining -= parts.read_cycles(i)
        return reads

    def _for_iteration(self, places: Iterable[int], iteration: Expr) -> list[Statement]:
        """These statements as they are for another iteration."""
        iteration = simplify(iteration)
        buffer, is_ahead = simplify(iteration % self._stages), iteration not in (ZERO, self._counter)
        tile, exists = self._tile_ahead(iteration) if is_ahead else (self._own_tile(iteration), TRUE)
        renamed, masks = Substitution({self._counter: tile}), dict[Expr, Expr]()
        runs = (
            simplify(LessThan(ZERO, self._iterations)) if isinstance(iteration, Literal) else TRUE
        )  # The loop may be empty.
        bindings = cache(lambda at: tuple((axis, renamed(value)) for axis, value in at))

        def moved(access: Access) -> Access:
            if isinstance(access, LDSAccess):
                return access if buffer is access.buffer else evolve(access, buffer=buffer)
            if (mask := access.mask) not in masks:
                terms = [term for term in conjuncts(mask) if self._counter not in leaves(term)]
                terms = [renamed(mask)] if self._keeps_masks else terms
                masks[mask] = conjunction([*terms, exists, runs] if is_ahead else [renamed(mask), runs])
            return evolve(access, at=bindings(access.at), mask=masks[mask])

        def for_iteration(place: int) -> Statement:
            each = self._loop.body[place]
            if place not in self._fetches:
                return each
            return (
                with_parts(each, moved) if parts_of(each) else Reindexer(values={self._counter: tile}).statement(each)
            )

        return [
            whole_vectors(each, self._element(each))
            if is_ahead and not self._keeps_masks and each.links.get("USER") in self._overrunning
            else each
            for each in map(for_iteration, places)
        ]

    def _element(self, access: Statement) -> Coordinate:
        return self._editor.coordinate(access.links["ELEMENT"])

    def _own_tile(self, iteration: Expr) -> Expr:
        return (
            Conditional(iteration < 1, self._iterations - 1, Maximum(iteration - 1, ZERO))
            if self._is_ragged
            else iteration
        )

    def _tile_ahead(self, iteration: Expr) -> tuple[Expr, Expr]:
        """The whole tile that a later iteration takes, and the condition for loading it."""
        skipped = int(self._is_ragged)
        if self._parts.cycles < _LONG_ITERATION or self._keeps_masks:
            return iteration - skipped, simplify(iteration < self._iterations)
        # Loading the last tile again, from the cache, takes fewer instructions than turning the loads off.
        first_exists = Substitution({self._counter: ZERO})(conjunction(self._edge_terms))
        tile = Minimum(iteration - skipped, Maximum(self._iterations - 1 - skipped, ZERO))
        return tile, simplify(LessThan(ONE, self._iterations)) if skipped else first_exists

    def _into_duplicate(self, load: Statement) -> Statement:
        """The multiplies of this iteration may still need the slots that it would write."""
        tile = load.links["TILE"]
        if tile not in self._duplicates:
            self._duplicates[tile] = self._editor.add(self._editor.node(tile, ThreadTile))
        return load._replace(links=load.links.set("TILE", self._duplicates[tile]))

    def _hand_over(self, loads: Sequence[Statement]) -> Iterable[Statement]:
        for load in loads:
            assert isinstance(load.operation, Access)
            tile, slots = load.links["TILE"], load.operation.slots
            source = DataFlowTag(self._duplicates[tile], self._editor.node(tile, ThreadTile).dtype, slots[0])
            yield statement(Assign(source, slots[0], len(slots)), DEST=tile)
