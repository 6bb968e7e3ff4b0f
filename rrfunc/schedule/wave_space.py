"""The schedules in which each wave takes its operands from its own registers: MFMA, WMMA and plain arithmetic."""

from collections.abc import Iterator, Sequence
from itertools import product as combinations
from math import lcm, prod
from typing import Any

from rrfunc.analysis.products import Product, instruction_for, instructions_for
from rrfunc.errors import ScheduleError
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import LONGEST_SIDE, Schedule
from rrfunc.schedule.budget import wave_registers
from rrfunc.schedule.costs import BYTES_PER_CYCLE, Plan, Tile, Work
from rrfunc.schedule.load_paths import LoadPaths
from rrfunc.schedule.scale_tiles import iterations_spanned
from rrfunc.schedule.sources import Source, sources
from rrfunc.schedule.space import MOST_INSTRUCTIONS, Option, Shape, Space
from rrfunc.schedule.wave_work import work_of
from rrfunc.targets import Instruction

_SIDES = (16, 32, 64, 96, 128, 192, 256)


class WaveSpace(Space):
    def __init__(self, graph: KernelGraph, found: list[Product]) -> None:
        super().__init__(graph, found)
        if self.given.cluster not in (None, (1, 1)):
            raise ScheduleError(
                f"cluster needs the tensor cores of sm_90a, which this product on {self.target} does not use"
            )
        self._sources = [sources(loop) for loop in self.loops]
        self._instructions = self._choose_instructions()
        paired = [(source, each) for own, each in zip(self._sources, self._instructions, strict=True) for source in own]
        self._paths = LoadPaths(self.target, self.given, paired)
        self._unit, self._whole_unit = _least_tile(paired, False), _least_tile(paired, True)

    def _choose_instructions(self) -> list[Instruction]:
        """Several products must agree on the shape of the results."""
        target, given, first = self.target, self.given, self.products[0]
        offered = [instruction_for(target, first, given.instruction)]
        if given.instruction is None and given.tile is not None:
            tile = given.tile
            fitting = [
                i for i in instructions_for(target, first) if not (tile[0] % i.m or tile[1] % i.n or tile[2] % i.k)
            ]
            offered = fitting or offered
        self._shape = offered[0].shape if len(self.loops) == 1 else given.instruction
        chosen = [instruction_for(target, loop[0], self._shape) for loop in self.loops]
        if len({(each.m, each.result_run, each.accumulator.bits) for each in chosen}) > 1:
            raise ScheduleError(f"the products' results lie differently in the lanes of {target}; use one kernel each")
        return chosen

    def tiers(self) -> Iterator[tuple[Iterator[Shape], bool]]:
        """Tiles that cut blocks or stored units come second."""
        for unit in dict.fromkeys((self._whole_unit, self._unit)):
            yield (
                (Shape(self._instructions, self._waves(tile), tile) for tile in self._tiles(unit)),
                max(unit) <= _SIDES[-1],
            )

    def _tiles(self, least_tile: Tile) -> Iterator[Tile]:
        if self.given.tile is not None:
            yield self.given.tile
            return
        if max(least_tile) > LONGEST_SIDE:
            return
        sides = []
        for size, unit, waves in zip(self.workload.problem, least_tile, self.given.waves or (1, 1), strict=False):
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
        area = prod(self.workload.problem[:2]) * self.workload.batch
        for m, n in combinations(*(reversed(each) for each in sides)):
            # Many rounds of small tiles never beat fewer rounds of larger ones, unless those do not fit.
            is_wasteful = m * n < 128 * 128 and area > 16 * m * n * self.target.compute_units
            if not is_wasteful or m == n or m == sides[0][-1] < 128 or n == sides[1][-1] < 128:
                yield from ((m, n, depth) for depth in depths if depth <= LONGEST_SIDE)

    def _waves(self, tile: Tile) -> tuple[int, int]:
        if self.given.waves is not None:
            return self.given.waves
        instruction = self._instructions[0]
        results = len(self.products) * tile[0] * tile[1] * instruction.accumulator.bits // (32 * instruction.lanes)
        wanted = [self.given.swizzle_tile_a, self.given.swizzle_tile_b]
        rows = [
            each[0] if each else max(unit, 32 * bool(self.given.swizzle_scale))
            for each, unit in zip(wanted, self._whole_unit, strict=False)
        ]

        def badness(waves: tuple[int, int]) -> tuple[object, ...]:
            count = waves[0] * waves[1]
            is_crowded = 2 * results > count * wave_registers(self.target, count)
            splits_units = any(tile[side] // waves[side] % rows[side] for side in (0, 1))
            return splits_units, is_crowded, abs(count - 4.1), tile[0] // waves[0] + tile[1] // waves[1]

        counts = [[n for n in (1, 2, 3, 4, 8) if tile[side] // instruction.m % n == 0] for side in (0, 1)]
        return min(((m, n) for m, n in combinations(*counts) if m * n in (1, 2, 3, 4, 8)), key=badness)

    def work(self, shape: Shape) -> Work:
        target, given, instruction, (_, waves, tile) = self.target, self.given, self._instructions[0], shape
        count = prod(waves)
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
        path, pad = self._paths.path, self._paths.pad
        loops = [
            work_of(target, loop, [(s, path(s.name, tile), pad(s.name, tile)) for s in tensors], each, tile, waves)
            for loop, tensors, each in zip(self.loops, self._sources, self._instructions, strict=True)
        ]
        work, least, instructions = max(loops, key=lambda each: each[0].lds_bytes)
        others = sum(each.results for each, _, _ in loops) - work.results
        if least + others > (most := wave_registers(target, count)):
            raise ScheduleError(
                f"the tile {tile} on {waves} waves needs at least {least + others} registers "
                f"in each lane, and {target} has {most}; shrink the tile"
            )
        if (length := instructions * (given.unroll or given.stages or 1)) > MOST_INSTRUCTIONS:
            raise ScheduleError(
                f"the K loop of the tile {tile} would have about {length} instructions, and the limit is "
                f"{MOST_INSTRUCTIONS}; shrink the tile or unroll less"
            )
        if self._paths.must_swizzle:
            self._paths.swizzle_tiles(tile, waves)
        crowding = max(work.results + others - (most // 2 if self.products[1:] or most > 256 else most * 5 // 8), 0)
        length = sum(each.length for each, _, _ in loops)
        return work._replace(registers=work.registers + others, shortfall=work.shortfall + crowding, length=length)

    def options(self, shape: Shape, work: Work) -> Iterator[Option]:
        given, units, parts = self.given, self.target.compute_units, self.given.split_k or 1
        depths = [given.stages] if given.stages else [1] if given.prefetch is False else [2, 1, 3, 4]
        depths = [each for each in depths if not given.unroll or given.unroll == 1 or given.unroll % each == 0]
        if not depths:
            raise ScheduleError(f"unroll={given.unroll} must be 1 or a multiple of stages={given.stages}")
        iterations = prod(self.workload.tile_counts(shape.tile)) * self.workload.batch
        shared = given.workgroups or min(units, max(iterations // 2, 1) if given.problem else 1 << 15)
        may_share = given.problem and not given.tile and len(self.loops) == 1 and parts == 1 and iterations < 1 << 24
        stored = 4 * work.results * prod(shape.waves) * self.target.wave_size / prod(shape.tile[:2])
        for stages, workers in combinations(
            depths, [shared] if given.stream_k else [None, shared] if may_share else [None]
        ):
            # Where the estimate is close, prefer what compiles faster and needs no workspace.
            yield Option(
                Plan(stages, stored, BYTES_PER_CYCLE / 0.8, workers, parts), 1 + 0.01 * (stages + bool(workers))
            )

    def fields(self, shape: Shape, option: Option) -> dict[str, Any]:
        prefetch, workers = self.given.prefetch is not False, option.plan.workers
        tiles, paths = self.workload.tile_counts(shape.tile)[:2], self._paths.fields(shape.tile, shape.waves)
        is_big = prod(tiles) > self.target.compute_units // 2 and min(tiles) > 1
        spans = (iterations_spanned(Schedule(tile=shape.tile, **paths), side) for side in (0, 1))
        return paths | {
            "instruction": self._shape,
            "prefetch": prefetch,
            "prefetch_scale": prefetch,
            "interleave": True,
            "unroll": lcm(option.plan.stages, *spans),
            "store": "VGPRToGlobalMemoryWithBuffer",
            "bank_swizzle": True,
            "workgroup_mapping": (0, 8 if is_big else 0),
            "xcc_remap": self.target.chiplets if is_big else 1,
            "stream_k": "two_tile" if workers else None,
            "workgroups": workers,
        }


def _least_tile(sources: Sequence[tuple[Source, Instruction]], whole: bool) -> Tile:
    """What every tile must be a multiple of; if `whole`, every tile that cuts no block and no unit of a layout."""
    rows, depth = [1, 1], 1
    for source, instruction in sources:
        unit = source.operand.unit(source.view) if whole else (1, 1)
        rows[source.side] = lcm(rows[source.side], instruction.m, unit[0])
        depth = lcm(depth, instruction.k, unit[1], 8 if source.view.user.bits < 8 else 1)
    return rows[0], rows[1], depth
