"""A timing model of one compute unit: four SIMDs with a matrix pipe each, one LDS and one path to memory.

It sees only instructions, so it treats every compiler's code alike. docs/emulator.md states its limits.
"""

import heapq
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Literal, NamedTuple

from rrfunc.emulator.hardware import Gpu
from rrfunc.emulator.isa.decoding import Step
from rrfunc.emulator.listing import BARRIERS
from rrfunc.emulator.static import instruction_class

SIMDS = 4
_BARRIER_CYCLES = 8
_LDS_LATENCY, _L1_LATENCY, _L2_LATENCY, _MEMORY_LATENCY = 52, 108, 250, 1000
_PATH_BYTES_PER_CYCLE = 64
_PATH_QUEUE = 12
_BYTES_IN_FLIGHT = (32 + _PATH_QUEUE) * 1024
_WIDE_WRITE_BYTES_PER_CYCLE = 80

_Unit = Literal["none", "wait", "barrier", "priority", "valu", "matrix", "lds", "scalar", "cached", "load"]


class Event(NamedTuple):
    """One instruction, as the model sees it."""

    unit: _Unit
    issue: float
    """The cycles until the wave's next instruction."""
    busy: float = 0
    """The cycles for which it holds its unit."""
    amount: float = 0
    """Bytes, a latency, a priority, or the cycles for which a matrix instruction holds the vector unit."""
    queue: str = ""
    waits: Mapping[str, int] = {}


def event_of(gpu: Gpu, step: Step, measured: float) -> Event:
    """`measured` is the bank cycles of an LDS instruction, or the bytes in range of a memory instruction."""
    statement, instruction = step
    opcode, kind, slot = statement.opcode, instruction_class(statement), 1 if gpu.is_rdna else 4
    if instruction.matrix:
        return Event("matrix", slot, instruction.matrix.cycles, instruction.matrix.blocks_valu)
    if kind == "lds":
        floor = 16 * gpu.lanes / _WIDE_WRITE_BYTES_PER_CYCLE * (gpu.name == "gfx950" and opcode == "ds_write_b128")
        return Event("lds", slot, max(measured, floor, 1), queue="lds")
    if instruction.queue == "scalar":
        return Event("scalar", slot, queue="scalar")
    if instruction.queue:
        busy = max(measured / _PATH_BYTES_PER_CYCLE, 4)
        if kind == "scratch" or not measured:
            return Event("cached", slot, busy, _L1_LATENCY, instruction.queue)
        if instruction.traffic and instruction.traffic.is_store and not instruction.loads:
            return Event("cached", slot, busy, _L2_LATENCY, instruction.queue)
        return Event("load", slot, busy, measured, instruction.queue)
    if opcode.startswith("v_pk_") and opcode.endswith("_f32") and gpu.name == "gfx950":
        return Event("matrix", slot, slot, slot)
    if opcode.startswith("v_"):
        return Event("valu", slot, slot)
    if opcode in BARRIERS:
        return Event("barrier", _BARRIER_CYCLES)
    if opcode == "s_setprio":
        return Event("priority", slot, amount=int(statement.text.split()[1], 0))
    if opcode == "s_nop":
        return Event("none", slot * (int(statement.text.split()[1], 0) + 1))
    return Event("wait", slot, waits=instruction.waits) if instruction.waits else Event("none", slot)


class _Wave:
    def __init__(self, index: int, group: int, events: Sequence[Event]) -> None:
        self.index, self.group, self.simd = index, group, index % SIMDS
        self.events, self.next = events, 0
        self.priority = 0.0
        self.finishes: dict[str, list[float]] = {"load": [], "store": [], "lds": [], "scalar": []}

    def done_by(self, queue: str, allowed: int) -> float:
        """When at most `allowed` operations of this queue are outstanding."""
        finishes = self.finishes[queue]
        return finishes[-1 - allowed] if len(finishes) > allowed and (queue != "scalar" or not allowed) else 0

    def will_finish(self, queue: str, time: float) -> None:
        self.finishes[queue].append(max(time, self.done_by(queue, 0)))


class _ComputeUnit:
    def __init__(self, gpu: Gpu, workgroup: Sequence[Sequence[Event]], copies: int) -> None:
        size = len(workgroup)
        self.waves = [_Wave(index, index // size, workgroup[index % size]) for index in range(copies * size)]
        self.ready = [(0.0, 0.0, wave.index) for wave in self.waves]
        self.running = [size] * copies
        self.arrived: list[list[tuple[float, _Wave]]] = [[] for _ in range(copies)]
        self.matrix_free, self.valu_free = [0.0] * SIMDS, [0.0] * SIMDS
        self.lds_free = 0.0
        self.lds_counter_limit = 63 if gpu.is_rdna else 15
        self.path: deque[float] = deque([0.0] * _PATH_QUEUE, maxlen=_PATH_QUEUE)
        """When each of the latest memory instructions leaves the queue."""
        self.in_flight: deque[tuple[float, float]] = deque()
        self.bytes_in_flight = 0.0
        self.end = 0.0

    def run(self) -> float:
        while self.ready:
            time, _, index = heapq.heappop(self.ready)
            self._advance(self.waves[index], time)
        return max(self.end, *self.matrix_free)

    def _advance(self, wave: _Wave, time: float) -> None:
        """Issue until the wave needs a shared unit later than another wave may."""
        start = time
        while wave.next < len(wave.events):
            event = wave.events[wave.next]
            unit = event.unit
            if unit == "wait":
                time = max(time, *(wave.done_by(queue, allowed) for queue, allowed in event.waits.items()))
            elif unit == "priority":
                wave.priority = event.amount
            elif unit == "scalar":
                wave.will_finish("scalar", time + _L2_LATENCY)
            elif unit == "barrier":
                wave.next += 1
                self.arrived[wave.group].append((time + event.issue, wave))
                return self._release(wave.group, time)
            elif unit != "none":
                time = max(time, self._free_at(wave, event))
                if time > start and self.ready and (time, -wave.priority, wave.index) > self.ready[0]:
                    return heapq.heappush(self.ready, (time, -wave.priority, wave.index))
                self._issue(wave, event, time)
            time += event.issue
            wave.next += 1
        self.end = max(self.end, time, wave.done_by("load", 0), wave.done_by("store", 0))
        self.running[wave.group] -= 1
        return self._release(wave.group, time)

    def _release(self, group: int, time: float) -> None:
        arrived = self.arrived[group]
        if len(arrived) == self.running[group]:
            time = max([time, *(arrival for arrival, _ in arrived)])
            for _, wave in arrived:
                heapq.heappush(self.ready, (time, -wave.priority, wave.index))
            arrived.clear()

    def _free_at(self, wave: _Wave, event: Event) -> float:
        if event.unit == "matrix":
            return max(self.matrix_free[wave.simd], self.valu_free[wave.simd])
        if event.unit == "valu":
            return self.valu_free[wave.simd]
        if event.unit == "lds":
            return wave.done_by("lds", self.lds_counter_limit - 1)
        free = max(self.path[0], wave.done_by(event.queue, 62))
        excess = self.bytes_in_flight + event.amount - _BYTES_IN_FLIGHT if event.unit == "load" else 0
        for finish, size in self.in_flight:
            if excess <= 0:
                break
            free, excess = max(free, finish), excess - size
        return free

    def _issue(self, wave: _Wave, event: Event, time: float) -> None:
        if event.unit == "matrix":
            self.matrix_free[wave.simd], self.valu_free[wave.simd] = time + event.busy, time + event.amount
        elif event.unit == "valu":
            self.valu_free[wave.simd] = time + event.busy
        elif event.unit == "lds":
            self.lds_free = max(self.lds_free, time) + event.busy
            wave.will_finish("lds", self.lds_free + _LDS_LATENCY)
        else:
            start = max(self.path[-1], time)
            self.path.append(start + event.busy)
            finish = start + (_MEMORY_LATENCY if event.unit == "load" else event.amount)
            wave.will_finish(event.queue, finish)
            while self.in_flight and self.in_flight[0][0] <= time:
                self.bytes_in_flight -= self.in_flight.popleft()[1]
            if event.unit == "load":
                self.in_flight.append((finish, event.amount))
                self.bytes_in_flight += event.amount


def simulate(
    gpu: Gpu, events: Sequence[Sequence[Sequence[Event]]], trails: Sequence[Sequence[int]], copies: int
) -> float:
    """The cycles for copies of a workgroup, given each wave's events by block and the blocks that it visits."""
    workgroup = [
        list(chain.from_iterable(blocks[block] for block in trail))
        for blocks, trail in zip(events, trails, strict=True)
    ]
    return _ComputeUnit(gpu, workgroup, copies).run()
