"""The schedules that a kernel with products can have, given the fields that its user fixed."""

from collections.abc import Iterator
from itertools import product as combinations
from math import lcm, prod
from typing import Any, NamedTuple

from attrs import asdict, evolve

from rrfunc.errors import ScheduleError
from rrfunc.ir.expressions import Expr, Literal
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import Schedule
from rrfunc.passes.support.budget import wave_registers
from rrfunc.passes.support.costs import Source, Trip, launch_cycles, sources, trip_of
from rrfunc.passes.support.products import Product, instruction_for, instructions_for
from rrfunc.passes.support.scale_tiles import swizzle_tile, trips_spanned
from rrfunc.passes.support.tensors import output_view
from rrfunc.targets import Instruction

MOST_MULTIPLIES = 4096
"""In one wave's trip of the K loop, all of which are written out."""
_SIDES = (16, 32, 64, 96, 128, 192, 256)
_TYPICAL_SIZE = 4096


class Choice(NamedTuple):
    cycles: float
    tile: tuple[int, int, int]
    waves: tuple[int, int]
    stages: int
    workers: int | None


class Chooser:
    def __init__(self, graph: KernelGraph, found: list[Product], given: Schedule) -> None:
        self._target, self._products, self._given = graph.target, found, given
        self._sources = [list(sources(product)) for product in found]
        *batch, m, n = output_view(graph).sizes
        hint = given.problem or (_TYPICAL_SIZE,) * 3
        self._problem = [_size(size, default) for size, default in zip((m, n, found[0].depth), hint, strict=True)]
        self._batch = max(given.batch or prod(_size(size, 1) for size in batch), 1)
        rows, depth = self._problem[:2], self._problem[2]
        operands = sum(rows[each.side] * depth * each.view.user.bits // each.block for each in self._sources[0])
        self._bytes = self._batch * (operands + prod(rows) * output_view(graph).user.bits) // 8
        self._instructions = self._choose_instructions()
        rows = [self._instructions[0].m] * 2
        depth = lcm(*(instruction.k for instruction in self._instructions))
        for source in (source for each in self._sources for source in each):
            unit = source.view.user.layout.unit if source.view.user.layout else (1, 1)
            rows[source.side] = lcm(rows[source.side], unit[0])
            depth = lcm(depth, unit[1] * source.block, 8 if source.view.user.bits < 8 else 1)
        self._unit = (rows[0], rows[1], depth)
        """What the tile must be a multiple of."""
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
        self._shape = offered[0].shape if len(self._products) == 1 else given.instruction
        chosen = [instruction_for(target, product, self._shape) for product in self._products]
        if len({(each.m, each.result_run, each.accumulator.bits) for each in chosen}) > 1:
            raise ScheduleError(f"the products' results lie differently in the lanes of {target}; use one kernel each")
        return chosen

    def choices(self) -> list[Choice]:
        """Best first."""
        found: list[Choice] = []
        for tile in self._tiles():
            try:
                found += self._choices_for(tile)
            except ScheduleError as refusal:
                self.refusal = self.refusal or refusal
        return sorted(found, key=lambda choice: choice.cycles)

    def _tiles(self) -> Iterator[tuple[int, int, int]]:
        if self._given.tile is not None:
            yield self._given.tile
            return
        sides = []
        for size, unit, waves in zip(self._problem, self._unit, self._given.waves or (1, 1), strict=False):
            least = lcm(unit, waves * self._instructions[0].m)
            usable = [side for side in _SIDES if side % least == 0] or [least]
            covering = next((side for side in usable if side >= size and side & (side - 1) == 0), usable[-1])
            sides.append(
                [side for side in usable if side <= covering and (side & (side - 1) == 0 or size > 512)] or usable
            )
        bits = max(source.view.user.bits for source in self._sources[0])
        line = 1024 // max(source.view.user.bits for source in self._sources[0] if source.block == 1)
        line = 1 << (min(line, 2048 // bits) - 1).bit_length() if self._instructions[0].intrinsic else 16
        depths = dict.fromkeys(lcm(self._unit[2], depth) for depth in (line, line // 2, 2 * line, line // 4))
        area = prod(self._problem[:2]) * self._batch
        for m, n in combinations(*(reversed(each) for each in sides)):
            # Many rounds of small tiles never beat fewer rounds of larger ones, unless those do not fit.
            is_wasteful = m * n < 128 * 128 and area > 16 * m * n * self._target.compute_units
            if not is_wasteful or m == n or m == sides[0][-1] < 128 or n == sides[1][-1] < 128:
                yield from ((m, n, depth) for depth in depths)

    def _waves(self, tile: tuple[int, int, int]) -> tuple[int, int]:
        if self._given.waves is not None:
            return self._given.waves
        instruction = self._instructions[0]
        results = len(self._products) * tile[0] * tile[1] * instruction.accumulator.bits // (32 * instruction.lanes)
        wanted = [self._given.swizzle_tile_a, self._given.swizzle_tile_b]
        rows = [
            each[0] if each else max(unit, 32 * bool(self._given.swizzle_scale))
            for each, unit in zip(wanted, self._unit, strict=False)
        ]

        def badness(waves: tuple[int, int]) -> tuple[object, ...]:
            count = waves[0] * waves[1]
            is_crowded = 2 * results > count * wave_registers(self._target, count)
            splits_units = any(tile[side] // waves[side] % rows[side] for side in (0, 1))
            return splits_units, is_crowded, abs(count - 4.1), tile[0] // waves[0] + tile[1] // waves[1]

        counts = [[n for n in (1, 2, 3, 4, 8) if tile[side] // instruction.m % n == 0] for side in (0, 1)]
        return min(((m, n) for m, n in combinations(*counts) if m * n in (1, 2, 3, 4, 8)), key=badness)

    def _path(self, source: Source, tile: tuple[int, int, int]) -> str:
        if (given := getattr(self._given, f"load_{source.name}")) is not None:
            return str(given)
        user, target = source.view.user, self._target
        line_bits = source.stored_tile(tile)[1] * user.bits
        is_readable = source.along_k or source.block > 1 or user.bits in target.transposing_reads
        is_aligned = source.aligned_bits >= (32 if source.along_k else 128) and line_bits % 32 == 0
        is_direct = 16 in target.direct_to_lds_bytes and is_readable and is_aligned and user.bits != 6
        if user.large:
            return "GlobalToLDSViaVGPR"
        return "BufferToLDS" if is_direct and self._pad(source, tile)[0] % 1024 == 0 else "BufferToLDSViaVGPR"

    def _pad(self, source: Source, tile: tuple[int, int, int]) -> tuple[int, int]:
        given: tuple[int, int] | None = getattr(self._given, f"pad_{source.name}", None)
        if given is not None:
            return given
        # Transposing reads of 4-bit elements all take the same half of a chunk, which no swizzle of chunks can mend.
        user, stretch = source.view.user, self._instructions[0].runs[0] * source.stored_tile(tile)[1] // 2
        is_transposed = user.bits == 4 and not source.along_k and 4 in self._target.transposing_reads
        return (stretch, 8) if is_transposed and self._instructions[0].m == 16 and stretch % 1024 == 0 else (0, 0)

    def _trip(self, tile: tuple[int, int, int], waves: tuple[int, int]) -> Trip:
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
        trips = [
            trip_of(target, product, [(s, self._path(s, tile), self._pad(s, tile)) for s in tensors], each, tile, waves)
            for product, tensors, each in zip(self._products, self._sources, self._instructions, strict=True)
        ]
        trip = max(trips, key=lambda each: each.lds_bytes)
        others = sum(each.results for each in trips) - trip.results
        if trip.least_registers + others > (most := wave_registers(target, count)):
            raise ScheduleError(
                f"the tile {tile} on {waves} waves needs at least {trip.least_registers + others} registers "
                f"in each lane, and {target} has {most}; shrink the tile"
            )
        if trip.multiplies > MOST_MULTIPLIES:
            raise ScheduleError(
                f"the tile {tile} takes {trip.multiplies} instructions a trip; the limit is {MOST_MULTIPLIES}"
            )
        crowding = max(trip.results + others - (most // 2 if others or most > 256 else most * 5 // 8), 0)
        return trip._replace(registers=trip.registers + others, shortfall=trip.shortfall + crowding)

    def _choices_for(self, tile: tuple[int, int, int]) -> Iterator[Choice]:
        target, given, waves = self._target, self._given, self._waves(tile)
        trip = self._trip(tile, waves)
        if given.swizzle_scale or given.swizzle_tile_a or given.swizzle_tile_b:
            self._swizzle_tiles(tile, waves)
        depths = [given.stages] if given.stages else [1] if given.prefetch is False else [2, 1, 3, 4]
        depths = [each for each in depths if not given.unroll or given.unroll == 1 or given.unroll % each == 0]
        if not depths:
            raise ScheduleError(f"unroll={given.unroll} must be 1 or a multiple of stages={given.stages}")
        if (needed := min(depths) * trip.lds_bytes) > target.lds_bytes:
            raise ScheduleError(
                f"the tile {tile} with stages={min(depths)} needs {needed} bytes of LDS, and {target} has "
                f"{target.lds_bytes}; shrink the tile or use fewer stages"
            )
        m, n, k = (max(-(-size // side), 1) for size, side in zip(self._problem, tile, strict=True))
        tiles, count = m * n * self._batch, waves[0] * waves[1]
        shared = given.workgroups or min(target.compute_units, max(tiles * k // 2, 1) if given.problem else 1 << 15)
        may_share = given.tile is None and given.problem and len(self._products) == 1 and tiles * k < 1 << 24
        for stages in depths:
            if stages * trip.lds_bytes <= target.lds_bytes:
                for workers in [shared] if given.stream_k else [None, shared] if may_share else [None]:
                    cycles = launch_cycles(target, trip, count, stages, tiles, k, workers)
                    workspace = 8 * (workers or 0) * count * target.wave_size * trip.results
                    cycles = max(cycles, (self._bytes + 2 * workspace) / target.bytes_per_cycle) + cycles / 64
                    # Where the estimate is close, prefer what compiles faster and needs no workspace.
                    cycles *= (
                        (1 + 0.01 * stages)
                        * (1.01 if workers else 1)
                        * (2 + trip.shortfall / 4 if trip.shortfall else 1)
                    )
                    yield Choice(cycles, tile, waves, stages, workers)

    def _swizzle_tiles(self, tile: tuple[int, int, int], waves: tuple[int, int]) -> dict[str, tuple[int, int]]:
        scales = [
            (source, instruction)
            for tensors, instruction in zip(self._sources, self._instructions, strict=True)
            for source in tensors
            if source.block > 1
        ]
        if not scales:
            raise ScheduleError("swizzle_scale needs an operand with a scale for each block")
        return {
            f"swizzle_tile_{'ab'[source.side]}": swizzle_tile(
                self._target,
                source,
                instruction,
                tile,
                waves,
                getattr(self._given, f"swizzle_tile_{'ab'[source.side]}"),
            )
            for source, instruction in scales
        }

    def _scale_fields(self, choice: Choice) -> dict[str, Any]:
        """Unless asked, scales are swizzled if they come pre-swizzled or bypass LDS, and if the tile allows it."""
        given, scales = self._given, [source for each in self._sources for source in each if source.block > 1]
        asked = given.swizzle_scale or given.swizzle_tile_a or given.swizzle_tile_b
        gains = any(each.view.user.layout or "ToLDS" not in self._path(each, choice.tile) for each in scales)
        if given.swizzle_scale is not False and (asked or gains):
            try:
                return {"swizzle_scale": True, **self._swizzle_tiles(choice.tile, choice.waves)}
            except ScheduleError:
                assert not asked
        return {"swizzle_scale": False}

    def schedule(self, choice: Choice) -> Schedule:
        given, tiles = (
            self._given,
            [-(-size // side) for size, side in zip(self._problem[:2], choice.tile, strict=False)],
        )
        paths = {f"load_{s.name}": self._path(s, choice.tile) for each in reversed(self._sources) for s in each}
        is_big = prod(tiles) > self._target.compute_units // 2 and min(tiles) > 1
        prefetch = given.prefetch is not False
        chosen: dict[str, Any] = {
            "tile": choice.tile,
            "waves": choice.waves,
            "instruction": self._shape,
            "stages": choice.stages,
            "prefetch": prefetch,
            "prefetch_scale": prefetch,
            "interleave": True,
            "store": "VGPRToGlobalMemoryWithBuffer",
            **{
                f"pad_{each.name}": self._pad(each, choice.tile) for each in self._sources[0] if each.name in ("a", "b")
            },
            "bank_swizzle": True,
            "workgroup_mapping": (0, 8 if is_big else 0),
            "xcc_remap": self._target.chiplets if is_big else 1,
            "stream_k": "two_tile" if choice.workers else None,
            "workgroups": choice.workers,
        }
        fixed = asdict(given, recurse=False, filter=lambda _, value: value is not None)
        chosen |= paths | self._scale_fields(choice) | fixed
        schedule = Schedule(**chosen)
        spans = (trips_spanned(schedule, name) for name in ("scale_a", "scale_b"))
        return evolve(schedule, unroll=given.unroll or lcm(choice.stages, *spans))


def _size(size: Expr, default: int) -> int:
    return int(size.value) if isinstance(size, Literal) else default
