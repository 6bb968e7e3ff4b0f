"""Counts what one iteration takes where the waves fetch and multiply by themselves."""

from collections.abc import Sequence
from math import gcd

from rrfunc.analysis.products import Product, needs_decoding
from rrfunc.ir.tiles import Path
from rrfunc.schedule.budget import operand_registers
from rrfunc.schedule.costs import Stream, Work
from rrfunc.schedule.sources import Source
from rrfunc.schedule.staging import plan_staging, staging_of
from rrfunc.schedule.tiling import WIDE_BITS
from rrfunc.targets import Instruction, Target


def work_of(
    target: Target,
    loop: Sequence[Product],
    tensors: Sequence[tuple[Source, str, tuple[int, int]]],
    instruction: Instruction,
    tile: tuple[int, int, int],
    waves: tuple[int, int],
) -> tuple[Work, int, int]:
    """`tensors` gives each source with its load path and its padding.

    With the work come the fewest registers that it could run in, and a wave's instructions.
    """
    count, lanes = waves[0] * waves[1], instruction.lanes
    rows = tile[0] // waves[0], tile[1] // waves[1]
    multiplies = len(loop) * rows[0] * rows[1] * tile[2] // (instruction.m * instruction.n * instruction.k)
    results = len(loop) * rows[0] * rows[1] * instruction.accumulator.bits // (32 * lanes)
    lds_bytes = held = loads = read = written = others = 0
    fragments, streams = [0, 0], []
    for source, path, padding in tensors:
        bits, (lines, width) = source.view.user.bits, source.stored_tile(tile)
        own_bits = rows[source.side] * tile[2] // gcd(source.block, tile[2]) * bits // lanes
        is_aligned = source.aligned_bits >= 8 * target.global_align
        load_bits = min(source.widest_bits, WIDE_BITS) if is_aligned else max(source.aligned_bits, bits)
        fragments[source.side] += own_bits // 32
        streams.append(Stream(source.side, lines * width * bits / (tile[source.side] * tile[2])))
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
            # Transposing a block takes room to take it apart, the more so the narrower its elements.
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
    in_use = min(fragments) * instruction.k // tile[2]
    shortfall = max(held + min(sum(fragments), 2 * in_use + 32) - available, 0)
    # Where sums share the one file of registers, what is staged through it cannot be packed as tightly.
    shortfall += bool(instruction.intrinsic) and target.most_registers <= 256 and results + held > 168
    # Amid much other arithmetic, LLVM cannot keep a full file of accumulators in place.
    shortfall += max(results - 160, 0) * bool(decoded)
    least, wanted = results + in_use + 8, results + held + sum(fragments) + 24
    is_direct = all(path == "BufferToLDS" for source, path, _ in tensors if not source.is_scale)
    sharing, lds_rate = -(-count // 4), 4 * target.lds_banks
    units = (
        sharing * multiplies * instruction.cycles,
        sharing * 4 * (multiplies + others),
        read / lds_rate,
        written / lds_rate,
    )
    work = Work(
        *units, streams, "direct" if is_direct else "registers", lds_bytes, loads, results, wanted, shortfall, length
    )
    return work, least, multiplies + others
