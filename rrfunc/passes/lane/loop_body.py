"""The parts of a K loop's body, and which of them wait for which."""

from collections.abc import Iterable
from functools import cached_property

from rrfunc.ir.dimensions import Storage, ThreadTile
from rrfunc.ir.effects import Place, effects
from rrfunc.ir.graph import KernelGraph, Program
from rrfunc.ir.operations import (
    Assign,
    Exchange,
    LoadGlobal,
    LoadLDSTile,
    LoadTileDirect2LDS,
    MatrixMultiply,
    StoreLDSTile,
)
from rrfunc.schedule.budget import operand_registers
from rrfunc.schedule.costs import BYTES_PER_CYCLE, MEMORY_LATENCY

LDS_LATENCY = 96
"""Cycles to allow between a read of LDS and its use."""
_ISSUE_CYCLES = 8
_FOR_DECODING = 96
_MOVABLE = (Assign, Exchange, LoadGlobal, LoadLDSTile, LoadTileDirect2LDS, MatrixMultiply, StoreLDSTile)


def can_reorder(body: Program) -> bool:
    """Whether the body is still as lowering made it: nothing but transfers and arithmetic, each slot written once."""
    if not all(isinstance(each.operation, _MOVABLE) for each in body):
        return False
    writes = [
        (tag, slot)
        for each in body
        if isinstance(each.operation, Assign | Exchange | LoadGlobal | LoadLDSTile)
        for tag, slots in effects(each).writes
        for slot in slots or ()
    ]
    totals = {each.links["DEST"] for each in body if isinstance(each.operation, MatrixMultiply)}
    assigns = [effects(each) for each in body if isinstance(each.operation, Assign)]
    touched = {tag for each in assigns for tag, _ in each.reads + each.writes}
    return len(writes) == len(set(writes)) and bool(totals) and totals.isdisjoint(touched)


class LoopBody:
    """Statements are known by their place in `body`."""

    def __init__(self, graph: KernelGraph, body: Program) -> None:
        self._graph = graph
        self.body = body
        self.multiplies = self._places(MatrixMultiply)
        staged = {body[i].links["TILE"] for i in self._places(StoreLDSTile)}
        loads = self._places(LoadGlobal)
        self.staged_loads = [i for i in loads if body[i].links["TILE"] in staged]
        self.register_loads = [i for i in loads if body[i].links["TILE"] not in staged]
        self.stores, self.copies = self._places(StoreLDSTile), self._places(LoadTileDirect2LDS)
        self.reads = self._places(LoadLDSTile)
        instruction = next(each.operation.instruction for each in body if isinstance(each.operation, MatrixMultiply))
        self.multiply_cycles = instruction.cycles
        self.cycles = instruction.cycles * len(self.multiplies)
        waves = graph.workgroup_size // graph.target.wave_size
        self._read_cycles_per_register = min(waves, 4) * graph.target.wave_size / graph.target.lds_banks

    def _places(self, kind: type) -> list[int]:
        return [i for i, each in enumerate(self.body) if type(each.operation) is kind]

    @cached_property
    def inputs(self) -> list[list[int]]:
        """For each statement, the earlier ones whose registers it reads. Accumulation is left out."""
        writers: dict[int, dict[int, int]] = {}
        known: dict[Place, list[int]] = {}
        inputs = []
        for i, each in enumerate(self.body):
            reads, writes = effects(each)
            for place in reads:
                if place not in known:
                    slots = writers.get(place[0], {})
                    known[place] = list(dict.fromkeys([slots[n] for n in place[1] or () if n in slots]))
            inputs.append([writer for place in reads for writer in known[place]])
            if not isinstance(each.operation, MatrixMultiply | StoreLDSTile | LoadTileDirect2LDS):
                writers.setdefault(writes[0][0], {}).update(dict.fromkeys(writes[0][1] or (), i))
        return inputs

    @cached_property
    def needs(self) -> list[list[int]]:
        """For each multiply, what it is the first to need, in an order that can run."""
        seen: set[int] = set()

        def first_needed(i: int) -> Iterable[int]:
            for source in self.inputs[i]:
                if source not in seen:
                    seen.add(source)
                    yield from first_needed(source)
                    yield source

        return [list(first_needed(i)) for i in self.multiplies]

    @cached_property
    def first_use(self) -> dict[int, int]:
        """The number of the first multiply that needs each statement, in the order that they are needed."""
        return {i: number for number, needed in enumerate(self.needs) for i in needed}

    @cached_property
    def last_use(self) -> dict[int, int]:
        last = {}
        for number, multiply in enumerate(self.multiplies):
            for i in (*self.needs[number], multiply):
                last.update(dict.fromkeys(self.inputs[i], number))
        return last

    def in_order_of_use(self, places: Iterable[int]) -> list[int]:
        """Scales come first and together: they take few registers, and LLVM reads two neighbours as one."""
        rank = {i: number for number, i in enumerate(self.first_use)}
        return sorted(places, key=lambda i: (0, i) if self.is_scale(i) else (1, rank.get(i, len(rank))))

    def is_scale(self, i: int) -> bool:
        return self._graph.coordinates.node(self.body[i].links["TILE"], ThreadTile).operand.startswith("scale")

    def registers(self, i: int) -> int:
        """How many a load fills."""
        load = self.body[i]
        assert isinstance(load.operation, LoadGlobal | LoadLDSTile)
        bits = self._graph.coordinates.node(load.links["TILE"], Storage).dtype.bits
        return -(-len(load.operation.slots) * bits // 32)

    def read_cycles(self, i: int) -> float:
        """How long LDS takes to serve a read for a wave on each SIMD."""
        return max(self.registers(i) * self._read_cycles_per_register, _ISSUE_CYCLES)

    @cached_property
    def has_time_to_stage(self) -> bool:
        """Whether one trip is long enough to load a tile into registers, wait for it, and store it in LDS."""
        lanes = self._graph.workgroup_size
        fetching = sum(4 * lanes * self.registers(i) for i in self.staged_loads) / BYTES_PER_CYCLE
        in_step = all(len(self.inputs[i]) == 1 for i in self.stores)
        return in_step and self.cycles >= fetching + MEMORY_LATENCY + sum(map(self.read_cycles, self.reads))

    @cached_property
    def register_budget(self) -> int:
        """What is left for the operands that are read from LDS."""
        accumulator = self._graph.coordinates.node(self.body[self.multiplies[0]].links["DEST"], ThreadTile)
        results = accumulator.slots * accumulator.dtype.bits // 32
        waves = self._graph.workgroup_size // self._graph.target.wave_size
        held = sum(self.registers(i) + 1 for i in self.staged_loads + self.register_loads) + len(self.copies)
        decodes = any(isinstance(each.operation, Assign) and each.operation.expression.operands for each in self.body)
        held += _FOR_DECODING * decodes
        return operand_registers(self._graph.target, waves, results) - held
