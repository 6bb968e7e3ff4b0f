"""The schedules that a kernel with products can have, given the fields that its user fixed."""

from collections.abc import Iterator, Sequence
from itertools import product as combinations
from math import lcm, prod
from typing import Any, NamedTuple

from attrs import asdict, evolve

from rrfunc.analysis.products import (
    Product,
    after_products,
    in_loops,
    instruction_for,
    instructions_for,
    may_share_a_loop,
)
from rrfunc.analysis.tensors import output_view
from rrfunc.errors import ScheduleError
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import LONGEST_SIDE, Schedule
from rrfunc.schedule.budget import wave_registers
from rrfunc.schedule.code_size import EASY_LENGTH, LEAST_SLOTS, ElementWork, check_length, length_penalty
from rrfunc.schedule.costs import Source, Trip, launch_cycles, sources, trip_of
from rrfunc.schedule.load_paths import Movement, Tile
from rrfunc.schedule.scale_tiles import iterations_spanned
from rrfunc.schedule.workload import Workload
from rrfunc.targets import Instruction, Target

MOST_INSTRUCTIONS = 16384
"""In one wave's K loop, all of which are written out."""
MOST_MULTIPLIES = MOST_INSTRUCTIONS // 4
_MOST_SPILLING = 3_000_000
"""The K loop's length times the registers that it lacks, to which the time to allocate them is proportional."""
_SIDES = (16, 32, 64, 96, 128, 192, 256)


class Choice(NamedTuple):
    cycles: float
    tile: Tile
    waves: tuple[int, int]
    stages: int
    workers: int | None
    length: int


def wave_schedules(target: Target, graph: KernelGraph, found: list[Product]) -> Iterator[Schedule]:
    given = graph.schedule
    if given.cluster not in (None, (1, 1)):
        raise ScheduleError(f"cluster needs the tensor cores of sm_90a, which this product on {target} does not use")
    for fuses in [given.fuse_loops] if given.fuse_loops is not None or not may_share_a_loop(found) else (True, False):
        chooser = Chooser(graph, found, evolve(given, fuse_loops=fuses))
        if choices := chooser.choices():
            break
    if not choices:
        free = Chooser(graph, found, Schedule(problem=given.problem, batch=given.batch))
        advice = [f"; Schedule(tile={c.tile}, waves={c.waves}, stages={c.stages}) fits" for c in free.choices()[:1]]
        raise type(chooser.refusal or ScheduleError())(f"{chooser.refusal}{''.join(advice)}")
    yield from map(chooser.schedule, choices)


class Chooser:
    def __init__(self, graph: KernelGraph, found: list[Product], given: Schedule) -> None:
        self._target, self._products, self._given = graph.target, found, given
        self._loops = in_loops(found, given)
        self._sources = [sources(loop) for loop in self._loops]
        self._workload = Workload.of(graph, found[0], given)
        rows, depth = self._workload.problem[:2], self._workload.problem[2]
        operands = sum(rows[each.side] * depth * each.view.user.bits // each.block for each in self._sources[0])
        self._bytes = self._workload.batch * (operands + prod(rows) * output_view(graph).user.bits) // 8
        self._epilogue = ElementWork.of(graph, after_products(graph.program, found)).length
        self._instructions = self._choose_instructions()
        paired = [(source, each) for own, each in zip(self._sources, self._instructions, strict=True) for source in own]
        self._movement = Movement(graph.target, given, paired)
        self._unit, self._whole_unit = _least_tile(paired, False), _least_tile(paired, True)
        self.refusal: ScheduleError | None = None
        """Why the first choice that was tried is none."""

    def _choose_instructions(self) -> list[Instruction]:
        """Several products must agree on the shape of the results."""
        target, given, first = self._target, self._given, self._products[0]
        offered = [instruction_for(target, first, given.instruction)]
        if given.instruction is None and given.tile is not None:
            tile = given.tile
            fitting = [
                i for i in instructions_for(target, first) if not (tile[0] % i.m or tile[1] % i.n or tile[2] % i.k)
            ]
            offered = fitting or offered
        self._shape = offered[0].shape if len(self._loops) == 1 else given.instruction
        chosen = [instruction_for(target, loop[0], self._shape) for loop in self._loops]
        if len({(each.m, each.result_run, each.accumulator.bits) for each in chosen}) > 1:
            raise ScheduleError(f"the products' results lie differently in the lanes of {target}; use one kernel each")
        return chosen

    def choices(self) -> list[Choice]:
        """Best first."""
        found: list[Choice] = []
        for unit in dict.fromkeys((self._whole_unit, self._unit)):
            for tile in self._tiles(unit):
                try:
                    found += self._choices_for(tile)
                except ScheduleError as refusal:
                    self.refusal = self.refusal or refusal
            is_easy = any(choice.length <= EASY_LENGTH for choice in found)
            if found and (self._given.tile or (max(unit) <= _SIDES[-1] and is_easy)):
                break
        return sorted(found, key=lambda choice: choice.cycles)

    def _tiles(self, least_tile: Tile) -> Iterator[Tile]:
        if self._given.tile is not None:
            yield self._given.tile
            return
        if max(least_tile) > LONGEST_SIDE:
            return
        sides = []
        for size, unit, waves in zip(self._workload.problem, least_tile, self._given.waves or (1, 1), strict=False):
            least = lcm(unit, waves * self._instructions[0].m)
            usable = [side for side in _SIDES if side % least == 0] or [least]
            covering = next((side for side in usable if side >= size and side & (side - 1) == 0), usable[-1])
            sides.append(
                [side for side in usable if side <= covering and (side & (side - 1) == 0 or size > 512)] or usable
            )
        # Lines of about 128 bytes fill a cache line.
        bits = max(source.view.user.bits for source in self._sources[0] if not source.is_scale)
        line = 1 << (1024 // bits - 1).bit_length() if self._instructions[0].intrinsic else 16
        depths = dict.fromkeys(lcm(least_tile[2], depth) for depth in (line, line // 2, 2 * line, line // 4))
        area = prod(self._workload.problem[:2]) * self._workload.batch
        for m, n in combinations(*(reversed(each) for each in sides)):
            # Many rounds of small tiles never beat fewer rounds of larger ones, unless those do not fit.
            is_wasteful = m * n < 128 * 128 and area > 16 * m * n * self._target.compute_units
            if not is_wasteful or m == n or m == sides[0][-1] < 128 or n == sides[1][-1] < 128:
                yield from ((m, n, depth) for depth in depths if depth <= LONGEST_SIDE)

    def _waves(self, tile: Tile) -> tuple[int, int]:
        if self._given.waves is not None:
            return self._given.waves
        instruction = self._instructions[0]
        results = len(self._products) * tile[0] * tile[1] * instruction.accumulator.bits // (32 * instruction.lanes)
        wanted = [self._given.swizzle_tile_a, self._given.swizzle_tile_b]
        rows = [
            each[0] if each else max(unit, 32 * bool(self._given.swizzle_scale))
            for each, unit in zip(wanted, self._whole_unit, strict=False)
        ]

        def badness(waves: tuple[int, int]) -> tuple[object, ...]:
            count = waves[0] * waves[1]
            is_crowded = 2 * results > count * wave_registers(self._target, count)
            splits_units = any(tile[side] // waves[side] % rows[side] for side in (0, 1))
            return splits_units, is_crowded, abs(count - 4.1), tile[0] // waves[0] + tile[1] // waves[1]

        counts = [[n for n in (1, 2, 3, 4, 8) if tile[side] // instruction.m % n == 0] for side in (0, 1)]
        return min(((m, n) for m, n in combinations(*counts) if m * n in (1, 2, 3, 4, 8)), key=badness)

    def _trip(self, tile: Tile, waves: tuple[int, int]) -> Trip:
        target, instruction, count = self._target, self._instructions[0], waves[0] * waves[1]
        if any(size % unit for size, unit in zip(tile, self._unit, strict=True)):
            raise ScheduleError(
                f"the tile {tile} must be a multiple of {self._unit}, for {instruction} and its operands"
            )
        if tile[0] % (waves[0] * instruction.m) or tile[1] % (waves[1] * instruction.n):
            raise ScheduleError(f"{waves} waves cannot share a tile of {tile[:2]} in whole {instruction} instructions")
        if count * instruction.lanes > 1024:
            raise ScheduleError(
                f"{waves} waves are {count * instruction.lanes} lanes, and a workgroup has at most 1024"
            )
        path, pad = self._movement.path, self._movement.pad
        trips = [
            trip_of(target, loop, [(s, path(s.name, tile), pad(s.name, tile)) for s in tensors], each, tile, waves)
            for loop, tensors, each in zip(self._loops, self._sources, self._instructions, strict=True)
        ]
        trip = max(trips, key=lambda each: each.lds_bytes)
        others = sum(each.results for each in trips) - trip.results
        if trip.least_registers + others > (most := wave_registers(target, count)):
            raise ScheduleError(
                f"the tile {tile} on {waves} waves needs at least {trip.least_registers + others} registers "
                f"in each lane, and {target} has {most}; shrink the tile"
            )
        if (length := trip.instructions * (self._given.unroll or self._given.stages or 1)) > MOST_INSTRUCTIONS:
            raise ScheduleError(
                f"the K loop of the tile {tile} would have about {length} instructions, and the limit is "
                f"{MOST_INSTRUCTIONS}; shrink the tile or unroll less"
            )
        crowding = max(trip.results + others - (most // 2 if self._products[1:] or most > 256 else most * 5 // 8), 0)
        length = sum(each.length for each in trips)
        return trip._replace(registers=trip.registers + others, shortfall=trip.shortfall + crowding, length=length)

    def _choices_for(self, tile: Tile) -> Iterator[Choice]:
        target, given, waves = self._target, self._given, self._waves(tile)
        trip = self._trip(tile, waves)
        if self._movement.must_swizzle:
            self._movement.swizzle_tiles(tile, waves)
        depths = [given.stages] if given.stages else [1] if given.prefetch is False else [2, 1, 3, 4]
        depths = [each for each in depths if not given.unroll or given.unroll == 1 or given.unroll % each == 0]
        if not depths:
            raise ScheduleError(f"unroll={given.unroll} must be 1 or a multiple of stages={given.stages}")
        if (needed := min(depths) * trip.lds_bytes) > target.lds_bytes:
            raise ScheduleError(
                f"the tile {tile} with stages={min(depths)} needs {needed} bytes of LDS, and {target} has "
                f"{target.lds_bytes}; shrink the tile or use fewer stages"
            )
        m, n, k = self._workload.tile_counts(tile)
        tiles, count = m * n * self._workload.batch, waves[0] * waves[1]
        shared = given.workgroups or min(target.compute_units, max(tiles * k // 2, 1) if given.problem else 1 << 15)
        may_share = given.tile is None and given.problem and len(self._loops) == 1 and tiles * k < 1 << 24
        may_share = may_share and not given.workgroups and (given.split_k or 1) == 1
        slots = tile[0] * tile[1] // (count * target.wave_size)
        loop, what = trip.length * (given.unroll or min(depths)), f"the tile {tile} on {waves} waves"
        check_length(loop + self._epilogue * max(slots - LEAST_SLOTS, 0), what, "shrink the tile or unroll less")
        if loop * trip.shortfall > _MOST_SPILLING:
            raise ScheduleError(
                f"{what} would spill about {trip.shortfall} registers in a long K loop, which takes LLVM minutes; "
                "shrink the tile or unroll less"
            )
        for stages in depths:
            if stages * trip.lds_bytes <= target.lds_bytes:
                for workers in [shared] if given.stream_k else [None, shared] if may_share else [None]:
                    cycles = launch_cycles(target, trip, count, stages, tiles, k, workers)
                    workspace = 8 * (workers or 0) * count * target.wave_size * trip.results
                    cycles = max(cycles, (self._bytes + 2 * workspace) / target.bytes_per_cycle) + cycles / 64
                    # Where the estimate is close, prefer what compiles faster and needs no workspace.
                    cycles *= 1 + 0.01 * (stages + bool(workers))
                    cycles *= 2 + trip.shortfall / 4 if trip.shortfall else 1
                    length = trip.length * (given.unroll or stages) + self._epilogue * slots
                    yield Choice(cycles * length_penalty(length), tile, waves, stages, workers, length)

    def schedule(self, choice: Choice) -> Schedule:
        given, prefetch = self._given, self._given.prefetch is not False
        tiles = self._workload.tile_counts(choice.tile)[:2]
        is_big = prod(tiles) > self._target.compute_units // 2 and min(tiles) > 1
        chosen: dict[str, Any] = {
            "tile": choice.tile,
            "waves": choice.waves,
            "instruction": self._shape,
            "stages": choice.stages,
            "prefetch": prefetch,
            "prefetch_scale": prefetch,
            "interleave": True,
            "store": "VGPRToGlobalMemoryWithBuffer",
            "bank_swizzle": True,
            "workgroup_mapping": (0, 8 if is_big else 0),
            "xcc_remap": self._target.chiplets if is_big else 1,
            "stream_k": "two_tile" if choice.workers else None,
            "workgroups": choice.workers,
            **self._movement.fields(choice.tile, choice.waves),
            **asdict(given, recurse=False, filter=lambda _, value: value is not None),
        }
        schedule = Schedule(**chosen)
        spans = (iterations_spanned(schedule, side) for side in (0, 1))
        return evolve(schedule, unroll=given.unroll or lcm(choice.stages, *spans))


def _least_tile(sources: Sequence[tuple[Source, Instruction]], whole: bool) -> Tile:
    """What every tile must be a multiple of; if `whole`, every tile that cuts no block and no unit of a layout."""
    rows, depth = [1, 1], 1
    for source, instruction in sources:
        unit = source.operand.unit(source.view) if whole else (1, 1)
        rows[source.side] = lcm(rows[source.side], instruction.m, unit[0])
        depth = lcm(depth, instruction.k, unit[1], 8 if source.view.user.bits < 8 else 1)
    return rows[0], rows[1], depth
