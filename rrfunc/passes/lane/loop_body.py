"""The parts of a main loop's body, and what each costs in cycles and registers."""

from collections.abc import Container, Iterable
from functools import cached_property

from rrfunc.analysis.dependences import Dependences
from rrfunc.analysis.loops import on_the_way_to_lds, scale_tiles
from rrfunc.ir.dimensions import Storage, ThreadTile
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.operations import (
    Assign,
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


class LoopBody:
    """Statements are known by their place in `body`. Only those among `movable` count as transfers."""

    def __init__(self, graph: KernelGraph, dependences: Dependences, movable: Container[int]) -> None:
        self._graph, self._dependences, self._movable = graph, dependences, movable
        self.body = body = dependences.block
        self.multiplies = [i for i, each in enumerate(body) if type(each.operation) is MatrixMultiply]
        between = [i for i in on_the_way_to_lds(dependences) if i in movable]
        self.stores = sorted(self._places(StoreLDSTile) + between)
        """With the arithmetic on what they store."""
        staged = {tag for i in self.stores for tag, _ in dependences.effects[i].reads}
        loads = self._places(LoadGlobal)
        self.staged_loads = [i for i in loads if body[i].links["TILE"] in staged]
        self.register_loads = [i for i in loads if body[i].links["TILE"] not in staged]
        self.copies, self.reads = self._places(LoadTileDirect2LDS), self._places(LoadLDSTile)
        self._scales = scale_tiles(body)
        instructions = (each.operation.instruction for each in body if isinstance(each.operation, MatrixMultiply))
        self.multiply_cycles = next((each.cycles for each in instructions), 0)
        self.cycles = self.multiply_cycles * len(self.multiplies)
        waves = graph.workgroup_size // graph.target.wave_size
        self._read_cycles_per_register = min(waves, 4) * graph.target.wave_size / graph.target.lds_banks

    def _places(self, kind: type) -> list[int]:
        return [i for i, each in enumerate(self.body) if type(each.operation) is kind and i in self._movable]

    @cached_property
    def inputs(self) -> list[list[int]]:
        """For each statement, the earlier ones whose registers it reads. Accumulation is left out."""
        multiplies = set(self.multiplies)
        return [[i for i in own if i not in multiplies] for own in self._dependences.inputs]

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
        return self.body[i].links["TILE"] in self._scales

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
        """Whether one iteration is long enough to load a tile into registers, wait for it, and store it in LDS."""
        lanes = self._graph.workgroup_size
        fetching = sum(4 * lanes * self.registers(i) for i in self.staged_loads) / BYTES_PER_CYCLE
        in_step = all(len(self.inputs[i]) == 1 for i in self.stores)
        return in_step and self.cycles >= fetching + MEMORY_LATENCY + sum(map(self.read_cycles, self.reads))

    @cached_property
    def register_budget(self) -> int:
        """What is left for the operands that are read from LDS."""
        sums = {self.body[i].links["DEST"] for i in self.multiplies}
        results = sum(
            it.slots * it.dtype.bits // 32 for it in (self._graph.coordinates.node(t, ThreadTile) for t in sums)
        )
        waves = self._graph.workgroup_size // self._graph.target.wave_size
        held = sum(self.registers(i) + 1 for i in self.staged_loads + self.register_loads) + len(self.copies)
        computed = (self.body[i] for i in self.first_use if self.body[i].links.get("DEST") not in sums)
        decodes = any(isinstance(each.operation, Assign) and each.operation.expression.operands for each in computed)
        held += _FOR_DECODING * decodes
        return operand_registers(self._graph.target, waves, results) - held
