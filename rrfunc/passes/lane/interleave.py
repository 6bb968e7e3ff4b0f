"""Spreads a main loop's memory operations among its multiplies.

read a; read b; refill; multiply; multiply   ->   read a; multiply; read b; multiply; refill
"""

from collections import deque

from rrfunc.analysis.contiguity import parts_of
from rrfunc.analysis.dependences import Dependences, in_order_up_to
from rrfunc.ir.editor import Editor
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import DataFlowTag
from rrfunc.ir.graph import KernelGraph, Program, Statement
from rrfunc.ir.operations import Assign, LDSAccess, LoadGlobal, MatrixMultiply, Wait
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.lane.loop_body import LDS_LATENCY, LoopBody
from rrfunc.passes.lane.main_loops import rewrite_main_loops
from rrfunc.schedule.costs import MEMORY_LATENCY
from rrfunc.schedule.left_out import without_interleaving


@declare_pass(
    needs=("add_prefetch",),
    precedes=("interleave", "unroll_loops", "narrow_edges", "add_barriers"),
    left_out=without_interleaving,
)
def interleave(graph: KernelGraph) -> KernelGraph:
    """Issue reads as early as LDS and the registers allow, and refills evenly, so that the multiplies never wait."""

    def spread(loop: Statement) -> list[Statement]:
        has_multiplies = any(isinstance(each.operation, MatrixMultiply) for each in loop.body)
        return [loop._replace(body=_Timeline(graph, loop.body).run()) if has_multiplies else loop]

    return rewrite_main_loops(Editor(graph), spread)


class _Timeline:
    """Time counts the matrix pipe's cycles from the start of the iteration.

    There are three queues: `late` reads for this iteration, `fills` of LDS, and `early` reads for the next iteration.
    """

    def __init__(self, graph: KernelGraph, body: Program) -> None:
        self._schedule = graph.schedule
        dependences = Dependences(graph, body)
        self._after = dependences.after
        self._parts = parts = LoopBody(graph, dependences, range(len(body)))
        self._placed: set[int] = set()
        self._out: list[Statement] = []
        fetches = parts.in_order_of_use(parts.reads + parts.register_loads)
        self._late = deque(i for i in fetches if i in parts.first_use)
        self._early = deque(i for i in parts.reads if i not in parts.first_use)
        self._ahead = [i for i in parts.register_loads if i not in parts.first_use]
        self._loads_first = bool(self._schedule.prefetch and parts.stores) and parts.staged_loads[0] < parts.stores[0]
        self._fills = deque(self._fill_order())
        buffers = {part.buffer for i in self._fills for part in parts_of(body[i]) if isinstance(part, LDSAccess)}
        self._fills_feed_early = any(getattr(body[i].operation, "buffer", None) in buffers for i in self._early)
        self._live = sum(map(parts.registers, self._early))
        self._freed = [0] * len(parts.multiplies)
        self._free_carried_registers()

    def _fill_order(self) -> list[int]:
        """In a pipeline, each load goes right after the store that frees its registers."""
        parts, body = self._parts, self._parts.body
        if not self._schedule.prefetch:
            return sorted(parts.staged_loads + parts.copies + parts.stores)
        if self._loads_first:
            return parts.copies + parts.stores
        freed_by = {
            (tag, slot): i for i in parts.stores for tag, slots in effects(body[i]).reads for slot in slots or ()
        }
        turn = {i: float(i) for i in parts.copies + parts.stores}
        for i in parts.staged_loads:
            tag, slots = effects(body[i]).writes[0]
            turn[i] = max(freed_by.get((tag, slot), 0) for slot in slots or ()) + 0.5
        return sorted(turn, key=turn.__getitem__)

    def _free_carried_registers(self) -> None:
        """Last iteration's early reads arrive in registers, which are free again after their last use."""
        parts, last = self._parts, {}
        for number, multiply in enumerate(parts.multiplies):
            for i in (*parts.needs[number], multiply):
                last.update(dict.fromkeys(effects(parts.body[i]).reads, number))
        ends = {(tag, slots[0]): number for (tag, slots), number in last.items() if slots}
        handed = {
            (each.operation.expression.tag, each.operation.slot): each.links["DEST"]
            for each in parts.body[parts.multiplies[-1] :]
            if isinstance(each.operation, Assign) and isinstance(each.operation.expression, DataFlowTag)
        }
        number = 0
        for i in self._early:
            tag, slots = effects(parts.body[i]).writes[0]
            if slots:
                number = ends.get((handed.get((tag, slots[0]), tag), slots[0]), number)
            self._freed[number] += parts.registers(i)

    def run(self) -> Program:
        parts, prefetching = self._parts, self._schedule.prefetch
        late_cycles, early_cycles = (sum(map(parts.read_cycles, queue)) for queue in (self._late, self._early))
        # Short iterations have no time for LDS's own pace, so everything is squeezed alike.
        pace = min(1, parts.cycles * (0.6 if self._fills else 1) / (late_cycles + early_cycles + 2 * LDS_LATENCY))
        gap = LDS_LATENCY * pace
        early_start = parts.cycles - gap - early_cycles * pace
        fills_end = early_start - gap if self._fills_feed_early else parts.cycles - parts.multiply_cycles
        read_due, fill_due = 0.0, 0.0 if self._late else gap
        loads = deque(parts.staged_loads * self._loads_first)
        # Loads that this iteration also stores go first, at a pace that leaves the last of them time to arrive.
        load_due, load_pace = 0.0, (fills_end - MEMORY_LATENCY - gap) / max(len(loads), 1)
        first_fill = (MEMORY_LATENCY + gap) * self._loads_first
        if prefetching and self._early:
            self._out.append(Statement(Wait(lds=True)))
        while self._fills and not prefetching:
            self._place(self._fills.popleft())
        for number, multiply in enumerate(parts.multiplies):
            for i in parts.needs[number]:
                while i not in self._placed and i in self._late:
                    self._fetch(self._late)
                    fill_due = number * parts.multiply_cycles + gap
                self._place(i)
            self._place(multiply)
            now = (number + 1) * parts.multiply_cycles
            self._live -= self._freed[number]
            if self._ahead:
                self._place(self._ahead.pop(0))
            while loads and load_due < now:
                self._place(loads.popleft())
                load_due += load_pace
            while self._late and read_due < now and self._fits(self._late[0]):
                read_due = max(read_due, now - parts.multiply_cycles) + parts.read_cycles(self._late[0]) * pace
                self._fetch(self._late)
                fill_due = now + gap
            while self._fills and not self._late and (fill_due := max(fill_due, first_fill)) <= now:
                for i in (*parts.inputs[self._fills[0]], self._fills.popleft()):
                    self._place(i)
                if self._schedule.interleave and self._fills:
                    fill_due += max(fills_end - fill_due, 0) / len(self._fills)
            may_read_on = not self._late and not (self._fills and self._fills_feed_early)
            while self._early and may_read_on and max(read_due, early_start) < now and self._fits(self._early[0]):
                read_due = max(read_due, early_start) + parts.read_cycles(self._early[0]) * pace
                self._fetch(self._early)
        for i in (*self._ahead, *loads, *self._fills, *self._early, *range(len(parts.body))):
            self._place(i)
        return tuple(self._out)

    def _fits(self, i: int) -> bool:
        is_counted = isinstance(self._parts.body[i].operation, LoadGlobal)
        return is_counted or self._live + self._parts.registers(i) <= self._parts.register_budget

    def _fetch(self, queue: deque[int]) -> None:
        i = queue.popleft()
        self._place(i)
        if not isinstance(self._parts.body[i].operation, LoadGlobal):
            self._live += self._parts.registers(i)
            if i in self._parts.last_use:
                self._freed[self._parts.last_use[i]] += self._parts.registers(i)

    def _place(self, i: int) -> None:
        """After all that it must follow, so that the timing above can never make a loop wrong."""
        for each in in_order_up_to(i, self._after, self._placed):
            self._out.append(self._parts.body[each])
