"""Counts and modelled cycles for a launch, from the traces of a typical workgroup and of the busiest."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from functools import cache
from statistics import median_high
from typing import Any

import numpy as np
from attrs import astuple, evolve, frozen

from rrfunc.emulator.bits import Array
from rrfunc.emulator.cycles import SIMDS, event_of, simulate
from rrfunc.emulator.dispatch import Dispatch
from rrfunc.emulator.isa.decoding import Step
from rrfunc.emulator.rehearsal import work_by_workgroup
from rrfunc.emulator.static import Mix, instruction_class, main_loop_header
from rrfunc.emulator.tracing import Trace
from rrfunc.emulator.trails import Trail, visits_by_block, with_iterations

_INSTRUCTIONS_TO_SETTLE = 1000
_WORKGROUPS_SAMPLED = 128

_Executed = tuple[int, Step, Array]
"""An instruction's block, the instruction, and how often each wave ran it."""


@frozen
class BankConflict:
    line: int
    instruction: str
    is_read: bool
    in_main_loop: bool
    cycles: float
    """The mean cycles for which one execution holds the LDS."""
    conflict_free_cycles: float
    executions: int
    """By the waves of one workgroup."""


@frozen
class LoopTiming:
    """The main loop in its steady state. Cycles are the compute unit's, for one iteration of one workgroup."""

    iterations: int
    cycles: float
    matrix_cycles: float
    """The floor: what its matrix instructions take, spread over the four SIMDs."""
    occupancy: float
    """What the target's fastest instruction for the same types would take, over `cycles`."""


@frozen
class Profile:
    """Counts are for the whole launch. Cycles and seconds are modelled, not measured."""

    instructions: Mix
    bank_conflicts: tuple[BankConflict, ...]
    bytes_loaded: int
    bytes_stored: int
    memory_bytes: int
    """What must cross to memory if caches are perfect: no byte of an argument goes twice the same way."""
    loop: LoopTiming | None
    resident_workgroups: int
    """The workgroups that share a compute unit."""
    compute_cycles: float
    memory_cycles: float
    cycles: float
    """The larger of those two, launch by launch."""
    occupancy: float
    clock_hz: float

    def with_others(self, others: "Sequence[Profile]") -> "Profile":
        """The total of this launch and a kernel's others. `loop` and `resident_workgroups` stay this one's."""
        if not others:
            return self
        parts = (self, *others)
        added = ("bytes_loaded", "bytes_stored", "memory_bytes", "compute_cycles", "memory_cycles", "cycles")
        totals: dict[str, Any] = {name: sum(getattr(each, name) for each in parts) for name in added}
        conflicts = (evolve(conflict, in_main_loop=False) for each in others for conflict in each.bank_conflicts)
        return evolve(
            self,
            instructions=Mix(*map(sum, zip(*(astuple(each.instructions) for each in parts), strict=True))),
            bank_conflicts=(*self.bank_conflicts, *conflicts),
            occupancy=sum(each.occupancy * each.cycles for each in parts) / (totals["cycles"] or 1),
            **totals,
        )

    @property
    def seconds(self) -> float:
        """At the peak clock, which a GPU under load does not hold."""
        return self.cycles / self.clock_hz

    def __str__(self) -> str:
        bound = "memory" if self.memory_cycles > self.compute_cycles else "compute"
        lines = [
            f"executed: {self.instructions}",
            f"global memory: {self.bytes_loaded:,} bytes loaded, {self.bytes_stored:,} stored",
            f"LDS bank conflicts: {len(self.bank_conflicts) or 'no'} instructions",
        ]
        worst = sorted(self.bank_conflicts, key=lambda c: (c.conflict_free_cycles - c.cycles) * c.executions)[:3]
        lines += [
            f"  line {c.line}: `{c.instruction}`: {c.cycles:g} cycles for {c.conflict_free_cycles:g}" for c in worst
        ]
        if self.loop:
            lines.append(
                f"modelled main loop: {self.loop.cycles:,.0f} cycles/iteration, matrix pipe {self.loop.occupancy:.1%}"
            )
        lines.append(f"modelled launch: {self.cycles:,.0f} cycles, bound by {bound}, matrix pipe {self.occupancy:.1%}")
        return "\n".join(lines)


def _resident_limit(dispatch: Dispatch) -> int:
    gpu = dispatch.program.gpu
    registers = -(-max(dispatch.program.listing.number("vgpr_count"), 1) // 8) * 8
    waves = SIMDS * min(gpu.registers_per_lane // registers, gpu.waves_per_simd)
    lds_bytes = gpu.lds_bytes * (2 if gpu.is_rdna else 1)
    return max(min(waves // dispatch.waves_per_group, lds_bytes // max(dispatch.lds_bytes, 1)), 1)


class _Timer:
    """Simulates long loops at two short lengths, and takes the difference as the cost of further iterations."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.program = trace, trace.program
        self.events = [
            [
                [event_of(self.program.gpu, step, self._cost(step, wave)) for step in steps]
                for steps in self.program.steps
            ]
            for wave in range(len(trace.trails))
        ]
        loops = self.program.loops
        self.main_loop = main_loop_header(self.program.listing)
        self.heights: dict[int, int] = {}
        """How many loops deep each one is, counting itself."""
        for header in sorted(loops, key=lambda header: len(loops[header])):
            self.heights[header] = 1 + max((self.heights.get(block, 0) for block in loops[header]), default=0)
        self.shortened: tuple[Trail, ...] = tuple(trace.trails)
        self.skipped: dict[int, int] = {}
        # Inner loops come first, so an iteration of an outer one stands for itself with its inner loops cut short.
        for header in self.heights:
            iterations = _iterations(self.shortened, header)
            self.shortened = self._resized(header, 2 * self._settled(header), grow=False)
            self.skipped[header] = iterations - _iterations(self.shortened, header)
        self.simulate = cache(self._simulate)

    def _simulate(self, trails: Sequence[Trail], copies: int) -> float:
        return simulate(self.program.gpu, self.events, [[block for block, _ in trail] for trail in trails], copies)

    def _cost(self, step: Step, wave: int) -> float:
        costs = self.trace.costs.get(step[0].line)
        return 0 if costs is None else float(costs[0, wave])

    def _settled(self, header: int) -> int:
        """The iterations after which a loop is taken to be steady; even, since some alternate between two rhythms.

        What is simulated of a nest grows with the product of these, so a deep one gets fewer.
        """
        if self.heights[header] > 1:
            return 2 if self.heights[header] == 2 else 1
        length = sum(len(self.program.steps[block]) for block in self.program.loops[header])
        instructions = _INSTRUCTIONS_TO_SETTLE >> 2 * max(max(self.heights.values()) - 2, 0)
        return 2 * min(max(instructions // (2 * length), 2), 12)

    def _resized(self, header: int, iterations: int, grow: bool) -> tuple[Trail, ...]:
        return tuple(
            with_iterations(trail, header, self.program.loops[header], iterations, grow) for trail in self.shortened
        )

    def matrix_cycles(self, trails: Sequence[Trail], fastest: bool) -> float:
        """Of all the waves together."""
        visits = visits_by_block(*trails)
        costs = ((count, i.matrix) for block, count in visits.items() for _, i in self.program.steps[block])
        return sum(count * (cost.fastest_cycles if fastest else cost.cycles) for count, cost in costs if cost)

    def loop(self, header: int, copies: int) -> LoopTiming:
        short, long = (self._resized(header, n * self._settled(header), grow=True) for n in (1, 2))
        if header != self.main_loop:
            # Only the main loop is worth the time that its surroundings take to simulate.
            body = self.program.loops[header]
            short, long = (
                tuple(tuple(v for v in trail if v.block in body) for trail in each) for each in (short, long)
            )
        added = _iterations(long, header) - _iterations(short, header)
        floor, fastest = (
            (self.matrix_cycles(long, kind) - self.matrix_cycles(short, kind)) / added / SIMDS for kind in (False, True)
        )
        # The two runs may drain differently, which must not take the difference below the pipe's own time.
        cycles = max((self.simulate(long, copies) - self.simulate(short, copies)) / added / copies, floor, 1)
        return LoopTiming(_iterations(self.trace.trails, header), cycles, floor, fastest / cycles)

    def cycles(self, copies: int) -> float:
        """For this many workgroups at once on one compute unit."""
        total: float = self.simulate(self.shortened, copies)
        for header, skipped in self.skipped.items():
            if skipped:
                total += skipped * copies * self.loop(header, copies).cycles
        return max(total, copies * self.matrix_cycles(self.trace.trails, fastest=False) / SIMDS)


def _iterations(trails: Sequence[Trail], header: int) -> int:
    return max(visits_by_block(trail)[header] for trail in trails)


def profile_of(dispatch: Dispatch) -> Profile:
    program, gpu, workgroups = dispatch.program, dispatch.program.gpu, dispatch.workgroups
    if workgroups == 0:
        return Profile(Mix(), (), 0, 0, 0, None, 0, 0, 0, 0, 0, gpu.clock_hz)
    per_unit = -(-workgroups // gpu.compute_units)
    resident = min(_resident_limit(dispatch), per_unit)
    earlier_rounds = (per_unit - 1) // resident
    kinds = [(_Timer(Trace(dispatch, each)), count) for each, count in _kinds(dispatch, bool(earlier_rounds)).items()]
    timer = kinds[0][0]
    trace, header = timer.trace, timer.main_loop
    classes: Counter[str] = Counter()
    moved: Counter[tuple[bool, int, int | None]] = Counter()
    compute_cycles, fastest = timer.cycles(per_unit - earlier_rounds * resident), 0.0
    for each, count in kinds:
        for _, (statement, _), counts in _executed(each.trace):
            classes[instruction_class(statement)] += int(counts.sum()) * count
        moved += _bytes_moved(each.trace, count)
        compute_cycles += earlier_rounds and earlier_rounds * each.cycles(resident) * (count / workgroups)
        fastest += each.matrix_cycles(each.trace.trails, fastest=True) * count / (SIMDS * gpu.compute_units)
    memory_bytes = sum(count if size is None else min(count, size) for (_, _, size), count in moved.items())
    memory_cycles = memory_bytes / gpu.memory_bytes_per_second * gpu.clock_hz
    cycles = max(compute_cycles, memory_cycles)
    return Profile(
        instructions=Mix(**classes),
        bank_conflicts=tuple(_bank_conflicts(trace, () if header is None else program.loops[header])),
        bytes_loaded=sum(count for (is_store, _, _), count in moved.items() if not is_store),
        bytes_stored=sum(count for (is_store, _, _), count in moved.items() if is_store),
        memory_bytes=memory_bytes,
        loop=timer.loop(header, resident) if header is not None and _iterations(trace.trails, header) else None,
        resident_workgroups=resident,
        compute_cycles=compute_cycles,
        memory_cycles=memory_cycles,
        cycles=cycles,
        occupancy=fastest / cycles,
        clock_hz=gpu.clock_hz,
    )


def _kinds(dispatch: Dispatch, has_rounds: bool) -> dict[int, int]:
    """The busiest workgroup and, if a launch of many rounds has few like it, a typical one. Each stands for so many."""
    count, others = dispatch.workgroups, _WORKGROUPS_SAMPLED * has_rounds
    work = work_by_workgroup(dispatch, range(count), others) if dispatch.program.loops else {0: 0}
    busiest, middling = max(work, key=work.__getitem__), median_high(work.values())
    if not has_rounds or middling == work[busiest]:
        return {busiest: count}
    busier = -(-count * sum(each > middling for each in work.values()) // len(work))
    return {busiest: busier, next(each for each in work if work[each] == middling): count - busier}


def _executed(trace: Trace) -> Iterator[_Executed]:
    visits = [visits_by_block(trail) for trail in trace.trails]
    for block, steps in enumerate(trace.program.steps):
        counts = np.array([by_block[block] for by_block in visits], np.float64)
        if counts.any():
            yield from ((block, step, counts) for step in steps)


def _bytes_moved(trace: Trace, workgroups: int) -> Counter[tuple[bool, int, int | None]]:
    """By whether they are stored, and by the address and size of the argument that they lie in, if any."""
    moved: Counter[tuple[bool, int, int | None]] = Counter()
    for _, (statement, instruction), counts in _executed(trace):
        if instruction.traffic and instruction_class(statement) == "vmem" and statement.line in trace.addresses:
            address = trace.addresses[statement.line]
            spans = ((s.address, len(s.data)) for s in trace.dispatch.arguments if s.address <= address < s.end)
            count = round(trace.costs[statement.line][0] @ counts) * workgroups
            start, size = next(spans, (0, None))
            moved[instruction.traffic.is_store, start, size] += count
    return moved


def _bank_conflicts(trace: Trace, main_loop: Container[int]) -> Iterator[BankConflict]:
    for block, (statement, instruction), counts in _executed(trace):
        if instruction.traffic and statement.opcode.startswith("ds_"):
            executions, is_read = int(counts.sum()), not instruction.traffic.is_store
            cycles, free = (trace.costs[statement.line] @ counts / executions).tolist()
            if cycles > free:
                yield BankConflict(
                    statement.line, statement.text, is_read, block in main_loop, cycles, free, executions
                )
