"""The schedules in which TMA feeds the tensor cores."""

from collections.abc import Iterator
from itertools import product as combinations
from math import prod
from typing import Any

from attrs import evolve

from rrfunc.analysis.products import (
    Operand,
    Product,
    instruction_for,
    instructions_for,
)
from rrfunc.analysis.tensors import STORES, output_view, views
from rrfunc.errors import ScheduleError
from rrfunc.ir.graph import KernelGraph
from rrfunc.numerics.dtypes import bf16
from rrfunc.schedule.costs import Plan, Stream, Tile, Work
from rrfunc.schedule.hopper.routes import BULK, COPIED, is_decoded, route_of
from rrfunc.schedule.hopper.tma import MOST_AXES, SPARE_LDS, is_reachable, stores_in_bulk, tma_bytes
from rrfunc.schedule.space import MOST_INSTRUCTIONS, Option, Shape, Space
from rrfunc.schedule.staging import CHUNK_BYTES, WIDEST_SPAN
from rrfunc.schedule.tiling import first_side
from rrfunc.schedule.wave_space import WaveSpace
from rrfunc.targets import Instruction, Mma, Nvidia
from rrfunc.targets.instructions import lanewise
from rrfunc.targets.nvidia import WAVE_ROWS

_BAND = 16
STAGED_COLUMNS = 32
"""A wave's results go through LDS in multiples of this."""
STAGING_BYTES = 2 * WAVE_ROWS * WIDEST_SPAN
"""What each wave needs for that, for each output."""
_SUM_REGISTERS = {1: 208, 2: 208, 4: 208, 8: 208, 12: 128}
"""By the number of waves, which must be one of these."""
_DECODING_INSTRUCTIONS = 3.5
_BYTES_IN_FLIGHT = 112 << 10
"""Where the lanes decode, asking for more at once only delays the first iteration."""
_SETTLED: dict[str, Any] = {"prefetch": True, "interleave": True, "bank_swizzle": True, "swizzle_scale": False}
_SETTLED |= {"pad_a": (0, 0), "pad_b": (0, 0), "xcc_remap": 1}
"""What the hardware leaves no choice in."""
_STAGED_STORE, _DIRECT_STORE = "VGPRToGlobalMemoryViaLDSWithBuffer", "VGPRToGlobalMemoryWithGlobal"


_MOST_MULTIPLIES, _LDS_BYTES_PER_CYCLE = MOST_INSTRUCTIONS // 4, 128
_BULK_RATE, _TRANSPOSED_RATE, _DIRECT_RATE = 48, 12, 6
"""The bytes that a multiprocessor stores in a cycle, by each route."""


def _first(shape: Shape) -> int:
    return first_side(shape.instructions[0].shape, shape.waves)


def space_of(target: Nvidia, graph: KernelGraph, found: list[Product]) -> Space:
    """Types that the tensor cores do not take are multiplied in the lanes, as on any target."""
    given = graph.schedule
    offered = [
        {each.shape: each for each in reversed(instructions_for(target, product)) if isinstance(each, Mma)}
        for product in found
    ]
    shapes = [shape for shape in reversed(offered[0]) if all(shape in each for each in offered)]
    if given.instruction not in (None, *shapes) or not shapes or len(output_view(graph).axes) > MOST_AXES:
        shape = given.instruction or lanewise(found[0].accumulator, target.wave_size).shape
        if isinstance(instruction_for(target, found[0], shape), Mma):
            raise ScheduleError(f"the instruction {shape} needs at most {MOST_AXES} axes, and must suit every product")
        return WaveSpace(evolve(graph, schedule=evolve(given, instruction=shape)), found)
    depths = {shape[2] for shape in shapes}
    is_exact = not any(product.accumulator.is_float for product in found)
    may_be_deep = (is_exact or _hides_narrow_sums(graph)) and (given.tile or (0, 0, 0))[2] % max(depths) == 0
    depth = max(depths) if may_be_deep else min(depths)
    shapes = [given.instruction] if given.instruction else [shape for shape in shapes if shape[2] == depth]
    return _TensorCoreSpace(graph, found, [[each[shape] for each in offered] for shape in shapes])


def _hides_narrow_sums(graph: KernelGraph) -> bool:
    """The instruction for 8-bit floats keeps some 14 bits of a sum. Only far coarser outputs get it unasked."""
    types = [view.user.dtype for view in views(graph, STORES)]
    return all(dtype.is_float and dtype.mantissa_bits <= bf16.mantissa_bits for dtype in types)


class _TensorCoreSpace(Space):
    def __init__(self, graph: KernelGraph, found: list[Product], offered: list[list[Instruction]]) -> None:
        """`offered` has, for each shape of instruction, that of each product."""
        super().__init__(graph, found)
        given, self._outputs = self.given, views(graph, STORES)
        self._offered = [[each[found.index(loop[0])] for loop in self.loops] for each in offered]
        self._routed: dict[object, tuple[list[Stream], dict[str, str]]] = {}
        self._in_bulk = [stores_in_bulk(self._outputs, second) for second in (0, 1)]
        for name, value in _SETTLED.items():
            if getattr(given, name) not in (None, value):
                raise ScheduleError(f"on the tensor cores of {graph.target}, {name} can only be {value}")
        if given.swizzle_tile_a or given.swizzle_tile_b:
            raise ScheduleError(f"{graph.target} has no block-scaled instruction, so scales take no swizzle tile")
        self._check_sharing()

    def _check_sharing(self) -> None:
        given = self.given
        if given.cluster not in (None, (1, 1)) and not self._may_cluster(given.cluster):
            raise ScheduleError(
                f"cluster={given.cluster} must be (2, 1) or (1, 2), without stream_k, with an even `workgroups` "
                "and a workgroup_mapping of even width along the same axis"
            )

    def _may_cluster(self, cluster: Any) -> bool:
        given = self.given
        axis, width = given.workgroup_mapping or (cluster.index(2), _BAND)
        is_paired = axis == cluster.index(2) and width > 0 and width % 2 == 0
        return cluster != (2, 2) and is_paired and not given.stream_k and (given.workgroups or 0) % 2 == 0

    def tiers(self) -> Iterator[tuple[Iterator[Shape], bool]]:
        yield (shape for instructions in self._offered for shape in self._shapes(instructions)), True

    def _shapes(self, instructions: list[Instruction]) -> Iterator[Shape]:
        given, instruction = self.given, instructions[0]
        in_lds = instruction.reads_lds
        if not (in_lds or given.instruction or self._decodes(instructions)):
            return
        pairs = [(4, 1), (8, 1), *[(4, 2)] * bool(given.tile), *[(2, 1), (1, 1)] * (not in_lds)]
        for waves in [given.waves] if given.waves else [*pairs, *(pair[::-1] for pair in pairs)]:
            first = first_side(instruction.shape, waves)
            rows = [waves[side] * (WAVE_ROWS if side == first else instruction.shape[side]) for side in (0, 1)]
            if (in_lds and waves[first] % 4) or (not given.waves and waves[first] < waves[1 - first]):
                continue
            if given.tile:
                if not any(size % unit for size, unit in zip(given.tile, (*rows, instruction.k), strict=True)):
                    yield Shape(instructions, waves, given.tile)
                continue
            line = 8 * WIDEST_SPAN // instruction.a.bits
            widths = (1, 2, 4, 8) if not in_lds else (1, 2) if line > 64 and rows[1 - first] > 64 else (1,)
            for repeats in combinations((1, 2)[: 1 + in_lds], widths):
                m, n = (rows[side] * repeats[side != first] for side in (0, 1))
                is_spare = any(side >= 2 * size + 8 and side > least for side, size, least in self._covers(m, n, first))
                if given.instruction or given.waves or not is_spare:
                    depths = (
                        (2 * line, 4 * line, 8 * line) if not in_lds else (line, 2 * line)[: 1 + (m * n <= 128 * 128)]
                    )
                    yield from (Shape(instructions, waves, (m, n, depth)) for depth in depths)

    def _covers(self, m: int, n: int, first: int) -> Iterator[tuple[int, int, int]]:
        return zip((m, n), self.workload.problem, (64, 16) if first == 0 else (16, 64), strict=False)

    def _decodes(self, instructions: list[Instruction]) -> bool:
        pairs = zip(self.loops, instructions, strict=True)
        return any(is_decoded(operand, each) for loop, each in pairs for it in loop for operand in it.operands)

    def work(self, shape: Shape) -> Work:
        self._check_registers(shape)
        tile, waves, count = shape.tile, shape.waves, prod(shape.waves)
        multiplies = others = reads = 0.0
        streams, size, staged = [], 0, set[object]()
        for number, product, instruction in self._each_product(shape):
            in_lds, issued = instruction.reads_lds, prod(tile) // prod(instruction.shape)
            if issued > _MOST_MULTIPLIES:
                raise ScheduleError(
                    f"the tile {tile} takes {issued} instructions an iteration; the limit is {_MOST_MULTIPLIES}"
                )
            slowdown = 1.6 if not in_lds else (1.1 if count > 4 else 1.5) if _is_promoted(instruction) else 1
            multiplies += issued * max(instruction.cycles, 16 * in_lds) * slowdown
            reads += in_lds * issued * (instruction.m + instruction.n) * 32
            others += 4 * issued * (not in_lds)
            for operand in product.operands:
                loaded = self._streams(operand, instruction, tile)[0]
                # What is copied to scratch is copied for each product.
                key = number, operand.side, *((it.user, it.axes) for it in operand.views)
                if key in staged and not loaded[0].source_bits:
                    continue
                staged.add(key)
                streams += loaded
                size += sum(tma_bytes(tile[operand.side], int(tile[2] * each.bits) // 8) for each in loaded)
                elements = tile[operand.side] * tile[2] * waves[1 - operand.side] * (not in_lds)
                reads += elements * loaded[0].bits / 8
                in_lanes = is_decoded(operand, instruction) and not loaded[0].source_bits
                others += elements / 32 * (_DECODING_INSTRUCTIONS * in_lanes + 0.15)
        return Work(multiplies, others / min(count * 0.6, 2.5), reads / _LDS_BYTES_PER_CYCLE, 0, streams, "tma", size)

    def _each_product(self, shape: Shape) -> Iterator[tuple[int, Product, Instruction]]:
        """With the number of its loop, and its instruction."""
        return ((number, it, shape.instructions[number]) for number, loop in enumerate(self.loops) for it in loop)

    def _paths(self, shape: Shape) -> dict[str, str]:
        pairs = ((operand, instruction) for _, it, instruction in self._each_product(shape) for operand in it.operands)
        return {name: path for pair in pairs for name, path in self._streams(*pair, shape.tile)[1].items()}

    def _streams(self, operand: Operand, instruction: Instruction, tile: Tile) -> tuple[list[Stream], dict[str, str]]:
        """With the load paths. They depend on the tile only through its depth and whether it cuts scales."""
        cuts = tuple(bool(it.scales and it.is_cut(it.scales, tile)) for each in self.products for it in each.operands)
        key, paths = (id(operand), instruction, tile[2], cuts), dict[str, str]()
        if key not in self._routed:
            self._routed[key] = self._route(operand, instruction, tile, paths), paths
        return self._routed[key]

    def _route(self, operand: Operand, instruction: Instruction, tile: Tile, paths: dict[str, str]) -> list[Stream]:
        """Several products share the paths, so each is that which suits them all."""
        name, bits, scales = f"load_{operand.name}", operand.data.user.bits, operand.scales
        path = getattr(self.given, name)
        siblings = [product.operands[operand.side] for product in self.products]
        is_whole = not any(
            tile[2] * each.data.user.bits % 128 or (each.scales and each.is_cut(each.scales, tile)) for each in siblings
        )
        is_copied = any(route_of(each, instruction, path).copied for each in siblings)
        if not is_whole and path == BULK:
            raise ScheduleError(
                f"the tile {tile} cuts the blocks of {operand.name.upper()}, the layout of its scales or a 16-byte "
                f"unit; change the tile, or use {name}={COPIED!r}"
            )
        if not is_whole or is_copied:
            paths[name] = COPIED
            return [Stream(operand.side, instruction.a.bits, bits)]
        paths[name] = BULK
        if scales is None:
            return [Stream(operand.side, bits, 0)]
        name, scale_bits = f"load_scale_{operand.name}", scales.user.bits / operand.block
        is_direct = is_reachable(scales) and scales.fast_axis == operand.k_axis and len(self.products) == 1
        is_direct &= tile[2] * scale_bits % (8 * CHUNK_BYTES) == 0 and not operand.is_broadcast(scales)
        paths[name] = getattr(self.given, name) or (BULK if is_direct else "GlobalToVGPR")
        if "ToLDS" in paths[name] and not (is_direct and paths[name] == BULK):
            raise ScheduleError(f"these scales cannot go through LDS in 16-byte units; use {name}='GlobalToVGPR'")
        return [Stream(operand.side, bits, 0), *[Stream(operand.side, scale_bits, 0)] * (paths[name] == BULK)]

    def _check_registers(self, shape: Shape) -> None:
        count = prod(shape.waves)
        if count not in _SUM_REGISTERS:
            raise ScheduleError(f"{shape.waves} waves are {count}, and must be one of {tuple(_SUM_REGISTERS)}")
        needed = len(self.products) * shape.tile[0] * shape.tile[1] // (32 * count)
        needed += max(each.result_slots * _is_promoted(each) for each in shape.instructions)
        is_free = self.given.tile is None and not shape.instructions[0].reads_lds
        if needed > (most := 64 if is_free else _SUM_REGISTERS[count]):
            raise ScheduleError(
                f"the tile {shape.tile} on {shape.waves} waves needs {needed} registers for its sums in each lane, "
                f"and can have {most}; shrink the tile"
            )

    def _store(self, shape: Shape, parts: int) -> str:
        second = 1 - _first(shape)
        may_stage = shape.tile[second] // shape.waves[second] % STAGED_COLUMNS == 0 and parts == 1
        if "ViaLDS" in (self.given.store or "") and not may_stage:
            raise ScheduleError(
                f"a store through LDS needs no split_k, and a multiple of {STAGED_COLUMNS} rows of the instruction's "
                f"second operand in each wave; use store={_DIRECT_STORE!r}"
            )
        return self.given.store or (_STAGED_STORE if may_stage and self._runs_along(shape) else _DIRECT_STORE)

    def options(self, shape: Shape, work: Work) -> Iterator[Option]:
        target, given, tile, waves = self.target, self.given, shape.tile, prod(shape.waves)
        counts, paths = self.workload.tile_counts(tile), self._paths(shape)
        tiles = counts[0] * counts[1] * self.workload.batch
        may_split = given.problem and not (given.tile or given.stream_k or given.workgroups or given.store)
        # Each product gets copies of its own, and then they have no operand in common to share a loop by.
        has_one_loop = len(self.loops) == 1 and (len(self.products) == 1 or COPIED not in paths.values())
        spread = min(target.compute_units // tiles, counts[2] // 2) if may_split and has_one_loop else 1
        clusters = [each for each in ((2, 1), (1, 2)) if counts[each.index(2)] > 1 and self._may_cluster(each)]
        most_stages = 8 if shape.instructions[0].reads_lds else min(max(_BYTES_IN_FLIGHT // work.lds_bytes, 2), 8)
        stored = sum(view.user.bits for view in self._outputs) / 8
        penalty = (1.5 if "GlobalToVGPR" in paths.values() else 1) * (
            1.03 if waves < 8 and tile[0] * tile[1] > 128 * 128 else 1
        )
        for parts in [given.split_k] if given.split_k else sorted({1, max(spread, 1)}):
            store = self._store(shape, parts)
            staging = waves * STAGING_BYTES * max(len(self._outputs), len(self.products)) * ("ViaLDS" in store)
            stages = given.stages or max(
                min((target.lds_bytes - SPARE_LDS - staging) // work.lds_bytes, most_stages), 1
            )
            rate = (_BULK_RATE if self._in_bulk[1 - _first(shape)] else _TRANSPOSED_RATE) if staging else _DIRECT_RATE
            for cluster in [given.cluster] if given.cluster else [(1, 1), *clusters]:
                plan = Plan(stages, stored, rate, None, parts, cluster)
                yield Option(plan, penalty, staging + SPARE_LDS, (("store", store), *paths.items()))

    def fields(self, shape: Shape, option: Option) -> dict[str, Any]:
        tile, cluster, parts = shape.tile, option.plan.cluster, option.plan.parts
        axis = cluster.index(2) if 2 in cluster else int(tile[0] > tile[1])
        return (_SETTLED | dict(option.fields)) | {
            "instruction": shape.instructions[0].shape,
            "unroll": 1,
            "cluster": cluster,
            "split_k": parts,
            "workgroup_mapping": (axis, _BAND if tile[axis] <= 128 else _BAND // 2),
            "workgroups": self.target.compute_units if parts == 1 else None,
        }

    def _runs_along(self, shape: Shape) -> bool:
        return self._outputs[0].fast_axis == -1 - _first(shape)


def _is_promoted(instruction: Instruction) -> bool:
    return instruction.a.is_float and instruction.a.bits == 8
