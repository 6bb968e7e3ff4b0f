"""A quick estimate of what a schedule costs, good enough to rank schedules without compiling them."""

from collections.abc import Iterator, Sequence
from math import gcd
from typing import NamedTuple

from rrfunc.analysis.products import Operand, Product, needs_decoding
from rrfunc.analysis.tensors import View
from rrfunc.ir.expressions import ONE, ZERO
from rrfunc.ir.ranges import value_range
from rrfunc.ir.tiles import Path
from rrfunc.schedule.budget import operand_registers, wave_registers
from rrfunc.schedule.staging import plan_staging, staging_of
from rrfunc.schedule.tiling import WIDE_BITS
from rrfunc.targets import Instruction, Target

MEMORY_LATENCY, _TRIP_OVERHEAD, _START_UP = 1000, 80, 1400
_LONG_TRIP = 3000
BYTES_PER_CYCLE = 44
"""What one compute unit can have in flight, over the latency."""


class Source(NamedTuple):
    """A tensor that the K loop reads: its name in the `Schedule`, and how many of K each element covers."""

    name: str
    operand: Operand
    view: View
    block: int
    along_k: bool
    aligned_bits: int
    widest_bits: int
    """Of one load, if any alignment would do."""

    @property
    def side(self) -> int:
        return self.operand.side

    @property
    def is_scale(self) -> bool:
        return self.view is self.operand.scales

    def is_cut(self, tile: Sequence[int]) -> bool:
        return self.operand.is_cut(self.view, tile)

    def stored_tile(self, tile: Sequence[int]) -> tuple[int, int]:
        """The lines of its tile in memory, and their width."""
        shape = tile[self.side], tile[2] // gcd(self.block, tile[2])
        if (layout := self.view.user.layout) is not None:
            return layout.stored_shape(*shape)
        return shape if self.along_k else shape[::-1]


def sources(loop: Sequence[Product]) -> list[Source]:
    """What its products share comes once."""
    return list({(each.name, each.view.user, each.view.axes): each for it in loop for each in _sources(it)}.values())


def _sources(product: Product) -> Iterator[Source]:
    def source(name: str, operand: Operand, view: View, block: int) -> Source:
        row, k = view.axes[operand.row_axis], view.axes[operand.k_axis]
        along_k = row.stride is not ONE or row.size is ONE or k.stride is ONE
        aligned = view.aligned_bits(operand.k_axis if along_k else operand.row_axis)
        # A vector can run past the end of a row only if the next row lies after it.
        is_padded = along_k or (k.stride is not ZERO and k.size is not ONE)
        aligned, bits = aligned if is_padded else 0, view.user.bits
        has_room = along_k or value_range(k.stride)[0] * bits >= WIDE_BITS
        return Source(name, operand, view, block, along_k, aligned, WIDE_BITS if has_room else max(aligned, bits))

    for operand in product.operands:
        yield source(operand.name, operand, operand.data, 1)
        if operand.scales is not None:
            yield source(f"scale_{operand.name}", operand, operand.scales, operand.block)


class Trip(NamedTuple):
    """One trip of the K loop in one workgroup."""

    cycles: float
    lds_bytes: int
    """For one stage."""
    results: int
    least_registers: int
    registers: int
    """With enough of them to run well."""
    instructions: int
    length: int
    """As `code_size` counts it."""
    shortfall: int
    """The registers that it would have to spill."""
    fetch_cycles: float
    """For the memory path to carry a trip's loads."""
    read_cycles: float
    """For LDS to serve its reads, during which no buffer is being refilled."""
    is_direct: bool


def trip_of(
    target: Target,
    loop: Sequence[Product],
    tensors: Sequence[tuple[Source, str, tuple[int, int]]],
    instruction: Instruction,
    tile: tuple[int, int, int],
    waves: tuple[int, int],
) -> Trip:
    """`tensors` gives each source with its load path and its padding."""
    count, lanes = waves[0] * waves[1], instruction.lanes
    rows = tile[0] // waves[0], tile[1] // waves[1]
    multiplies = len(loop) * rows[0] * rows[1] * tile[2] // (instruction.m * instruction.n * instruction.k)
    results = len(loop) * rows[0] * rows[1] * instruction.accumulator.bits // (32 * lanes)
    lds_bytes = held = loads = read = written = fetched = others = 0
    fragments = [0, 0]
    for source, path, padding in tensors:
        bits, (lines, width) = source.view.user.bits, source.stored_tile(tile)
        own_bits = rows[source.side] * tile[2] // gcd(source.block, tile[2]) * bits // lanes
        is_aligned = source.aligned_bits >= 8 * target.global_align
        load_bits = min(source.widest_bits, WIDE_BITS) if is_aligned else max(source.aligned_bits, bits)
        fragments[source.side] += own_bits // 32
        fetched += lines * width * bits // 8
        if "ToLDS" in path:
            route = Path(
                True, staging_of(path, instruction), int(source.along_k), None if source.is_scale else 1, padding
            )
            box = (lines, width) if source.along_k else (width, lines)
            plan, is_direct = plan_staging(target, route, box, bits, count * lanes, source.name), path == "BufferToLDS"
            transposes = plan.layout.along != route.along
            own_loads = plan.slots * bits // min(load_bits, plan.vector * bits)
            lds_bytes += plan.size
            read += own_bits * lanes * count // 8
            written += plan.size * (1 if is_direct else 2)
            staged = 0 if is_direct else max(own_loads, plan.slots * bits // 32)
            # Turning a block takes room to take it apart, the more so the narrower its elements.
            held += own_loads + staged * ({16: 1, 32: 1, 64: 2, 8: 3}.get(bits, 8) if transposes else 1)
            held += own_loads * (load_bits < 32)
            others += plan.slots * transposes * min(bits, 16) // 16 * (1 if bits == 16 else 2) // 2
            others += own_bits // (16 if source.is_scale else WIDE_BITS) + own_loads * (1 if is_direct else 3)
        else:
            own_loads = own_bits // gcd(load_bits if source.along_k else bits, own_bits)
            held += own_loads + own_bits // 32
            others += own_loads
        if path.startswith("Global"):  # Each load has a 64-bit address and a branch.
            held, others = held + 2 * own_loads, others + 8 * own_loads
        loads += own_loads * count
    decoded = [
        each
        for it in loop
        for i, each in enumerate(it.in_instruction_order)
        if needs_decoding(each, instruction, not i)
    ]
    for operand in decoded:
        others += 3 * rows[operand.side] * tile[2] // lanes
        held += 16 + min(rows) * instruction.k * instruction.a.bits // (32 * lanes)
    length, available = 3 * (multiplies + others), operand_registers(target, count, results)
    if not instruction.intrinsic:
        # What each lane fetches from the others. Products of 64-bit integers take room for their parts.
        held += 160 if instruction.accumulator.is_integer and instruction.accumulator.bits == 64 else 96
        # Plain arithmetic cannot reach the second half of a register file.
        available = min(available, operand_registers(target, count, 0) - results)
        sums = instruction.accumulator
        length += len(loop) * rows[0] * rows[1] * tile[2] // lanes * (1 if sums.is_float else sums.bits // 16)
        length += 2 * (rows[0] * instruction.result_slots + rows[1]) * tile[2] // instruction.m * sums.bits // 32
    sharing = -(-count // 4)
    fetching, lds_rate = max(16 * loads, fetched / BYTES_PER_CYCLE), 4 * target.lds_banks
    issuing = sharing * max(multiplies * instruction.cycles, 4 * (multiplies + others))
    cycles = max(issuing, (read + written) / lds_rate, 1.08 * fetching) + _TRIP_OVERHEAD * (
        1 if issuing < _LONG_TRIP else 0.2
    )
    in_use = min(fragments) * instruction.k // tile[2]
    shortfall = max(held + min(sum(fragments), 2 * in_use + 32) - available, 0)
    # Where sums share the one file of registers, what is staged through it cannot be packed as tightly.
    shortfall += bool(instruction.intrinsic) and target.most_registers <= 256 and results + held > 168
    # Amid much other arithmetic, LLVM cannot keep a full file of accumulators in place.
    shortfall += max(results - 160, 0) * bool(decoded)
    least, wanted = results + in_use + 8, results + held + sum(fragments) + 24
    is_direct = all(path == "BufferToLDS" for source, path, _ in tensors if not source.is_scale)
    issued, reading = multiplies + others, read / lds_rate
    return Trip(cycles, lds_bytes, results, least, wanted, issued, length, shortfall, fetching, reading, is_direct)


def residents(target: Target, trip: Trip, waves: int, stages: int) -> int:
    """How many workgroups a compute unit holds at once."""
    by_registers = target.registers // min(trip.registers, wave_registers(target, waves)) * 4 // waves
    return max(min(target.lds_bytes // max(trip.lds_bytes * stages, 1), by_registers, 32 // waves), 1)


def launch_cycles(
    target: Target, trip: Trip, waves: int, stages: int, tiles: int, trips: int, workers: int | None
) -> float:
    """With `workers`, under Stream-K."""
    per_unit = -(-(workers or tiles) // target.compute_units)
    together = min(residents(target, trip, waves, stages), per_unit)
    result_cycles = trip.results * waves * target.wave_size * 4 / BYTES_PER_CYCLE
    # A direct load can start once its buffer has been read, and one through registers only a trip ahead.
    if not trip.is_direct:
        latency = MEMORY_LATENCY + 30.0
    elif stages > 1:
        latency = (MEMORY_LATENCY + trip.cycles / 3) / (stages - 1)
    else:
        latency = MEMORY_LATENCY + together * trip.cycles + trip.fetch_cycles / 2
    backlog = trip.fetch_cycles + trip.read_cycles * (0.8 if trip.is_direct else 1.2)
    # Through registers, a second buffer spares a long trip one of its two barriers, and only the first is awaited.
    is_doubled = stages > 1 and not trip.is_direct and _LONG_TRIP * 2 / 3 < trip.cycles < _LONG_TRIP
    busy, awaited = (trip.cycles - 0.9 * _TRIP_OVERHEAD, 1) if is_doubled else (trip.cycles, stages)
    each_trip = max(together * busy, latency, backlog if trip.fetch_cycles > MEMORY_LATENCY else 0)
    finish = _START_UP + (0.2 + 0.8 * together) * (trip.fetch_cycles * awaited + result_cycles * 0.8)
    if workers is None:
        return -(-per_unit // together) * (trips * each_trip + finish)
    share = -(-tiles * trips // workers)
    parts, segments = -(-trips // max(share, 1)) + 1, -(-share // max(trips, 1)) + 1
    fix_up = 6 * MEMORY_LATENCY + parts * max(result_cycles, MEMORY_LATENCY * trip.results / 64) + 2 * result_cycles
    return -(-per_unit // together) * (share * each_trip + segments * finish + fix_up)
