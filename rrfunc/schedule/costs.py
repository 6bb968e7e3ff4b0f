"""A quick estimate of a launch's cycles, good enough to rank schedules without compiling them.

A launch is rounds of tiles, and a tile is iterations and then its stores. An iteration takes as long as its busiest
unit, or as the latency that its stages do not hide. No launch is faster than memory can carry its tensors.
"""

from collections.abc import Sequence
from typing import Literal as OneOf
from typing import NamedTuple

from rrfunc.schedule.budget import wave_registers
from rrfunc.schedule.workload import Workload
from rrfunc.targets import Target

Tile = tuple[int, int, int]

MEMORY_LATENCY = 1000
BYTES_PER_CYCLE = 44
"""What one compute unit can have in flight, over the latency."""
LONG_ITERATION = 3000
"""Cycles, beside which a barrier hardly counts."""
_ZEROS_PER_CYCLE = 12
"""Bytes of the lines past a tensor's edge, which TMA is slow to give."""
_PARTIAL_SUMS_PER_CYCLE = 24


class Timing(NamedTuple):
    """The cycles that a kind of pipeline spends on a load's latency, an iteration, a tile and a launch."""

    latency: int
    iteration: int
    tile: int
    launch: int
    contention: float | None
    """Units that work side by side take this norm of their times. With None they never get in one another's way."""


_BY_WAVES, _BY_TMA = Timing(MEMORY_LATENCY, 80, 1400, 0, None), Timing(1400, 60, 700, 4500, 6)


class Stream(NamedTuple):
    """A tensor that the loop reads, in bits for each element of its operand."""

    side: int
    bits: float
    source_bits: float = 0
    """Where it is first copied to scratch, what that reads."""


class Work(NamedTuple):
    """One iteration of one workgroup. The first four are the cycles for which a unit is busy."""

    multiplies: float
    instructions: float
    lds_reads: float
    lds_writes: float
    streams: Sequence[Stream]
    copy: OneOf["registers", "direct", "tma"]
    lds_bytes: int
    """For one stage."""
    loads: int = 0
    """The instructions by which all its waves fetch."""
    results: int = 0
    """A lane's registers for the totals."""
    registers: int = 0
    """All that it needs to run well."""
    shortfall: int = 0
    """The registers that it would have to spill."""
    length: int = 0
    """As `code_size` counts it."""


class Plan(NamedTuple):
    """How the tiles are run. `workers` share their iterations under Stream-K, or `parts` do under split-K."""

    stages: int
    stored_bytes: float
    """For each result."""
    store_rate: float
    workers: int | None = None
    parts: int = 1
    cluster: tuple[int, int] = (1, 1)


def launch_cycles(target: Target, load: Workload, tile: Tile, waves: int, work: Work, plan: Plan) -> float:
    timing, units = _BY_TMA if work.copy == "tma" else _BY_WAVES, target.compute_units
    (m, n, k), cluster = load.tile_counts(tile), plan.cluster
    counts = m + -m % cluster[0], n + -n % cluster[1], k
    tiles, iterations = counts[0] * counts[1] * load.batch * plan.parts, -(-counts[2] // plan.parts)
    per_unit = -(-(plan.workers or tiles) // units)
    together = min(_residents(target, work, waves, plan.stages), per_unit)
    rounds = -(-per_unit // together)

    fetching = edge = 0.0
    for side, bits, _ in work.streams:
        lines, width = tile[side] / plan.cluster[1 - side], tile[2] * bits / 8
        fetching += lines * width / BYTES_PER_CYCLE
        if work.copy == "tma":  # If there are few tiles, the last one sets the pace.
            edge += min(counts[side] * tile[side] - load.problem[side], lines) * width / min(rounds, counts[side])
    fetching = max(fetching, 16 * work.loads)
    each, awaited = _iteration(timing, work, plan.stages, together, fetching, edge / _ZEROS_PER_CYCLE)

    area = tile[0] * tile[1]
    storing = area * (plan.stored_bytes / plan.store_rate if plan.parts == 1 else 4 / _PARTIAL_SUMS_PER_CYCLE)
    finish = timing.tile + (0.2 + 0.8 * together) * (fetching * awaited + storing)
    elements = [load.problem[side] * load.problem[2] * load.batch / 8 for side in (0, 1)]
    traffic = sum(elements[each.side] * each.bits for each in work.streams) + load.result_bytes
    if plan.workers:
        sums = 4 * work.results * waves * target.wave_size
        compute, traffic = (
            rounds * _in_runs(work, tiles, iterations, plan.workers, each, finish, sums),
            traffic + 4 * plan.workers * sums,
        )
    else:
        compute = rounds * (iterations * each + finish)
    # The tensor cores hold on to a stage for longer than the lanes do.
    compute *= 1.1 if work.copy == "tma" and plan.stages < 4 and not work.instructions else 1
    cycles = _slowest(timing, compute, traffic / target.bytes_per_cycle)
    cycles += compute / 64 if timing.contention is None else 0  # This tells apart the schedules that memory binds.

    others = [elements[each.side] * (each.bits + each.source_bits) for each in work.streams if each.source_bits]
    others += [2 * tiles * area] * (plan.parts > 1)
    launches = timing.launch + sum(timing.launch + moved / target.bytes_per_cycle for moved in others)
    return cycles + launches + timing.tile * (max(plan.cluster) - 1)


def _residents(target: Target, work: Work, waves: int, stages: int) -> int:
    """How many workgroups a compute unit holds at once. One with a producer takes all the registers."""
    if work.copy == "tma":
        return 1
    by_registers = target.registers // min(work.registers, wave_registers(target, waves)) * 4 // waves
    return max(min(target.lds_bytes // max(work.lds_bytes * stages, 1), by_registers, 32 // waves), 1)


def _iteration(
    timing: Timing, work: Work, stages: int, together: int, fetching: float, edge: float
) -> tuple[float, int]:
    """Its cycles, and the stages that a tile first waits for. The kind of copy says how early a load can start."""
    units = work.multiplies, work.instructions, work.lds_reads + work.lds_writes
    if work.copy == "tma":  # The producer is already loading for the next tile.
        if stages == 1:
            return _slowest(timing, *units) + fetching + timing.latency, 0
        return max(
            _slowest(timing, *units, fetching, edge) + timing.iteration, (timing.latency + fetching) / (stages - 1)
        ), 0
    busy = _slowest(timing, *units, 1.08 * fetching) + timing.iteration * (
        1 if max(units[:2]) < LONG_ITERATION else 0.2
    )
    awaited = stages
    if work.copy == "registers":  # Only an iteration ahead.
        latency = timing.latency + 30.0
        # A second buffer spares a long iteration one of its two barriers.
        if stages > 1 and LONG_ITERATION * 2 / 3 < busy < LONG_ITERATION:
            busy, awaited = busy - 0.9 * timing.iteration, 1
    elif stages > 1:  # Once its buffer has been read.
        latency = (timing.latency + busy / 3) / (stages - 1)
    else:
        latency = timing.latency + together * busy + fetching / 2
    # No buffer is being refilled while LDS serves the reads.
    backlog = fetching + work.lds_reads * (0.8 if work.copy == "direct" else 1.2)
    return max(together * busy, latency, backlog if fetching > timing.latency else 0), awaited


def _in_runs(work: Work, tiles: int, iterations: int, workers: int, each: float, finish: float, sums: int) -> float:
    """Under Stream-K, with `sums` bytes of partial results for each tile."""
    share, moving = -(-tiles * iterations // workers), sums / BYTES_PER_CYCLE
    parts, segments = -(-iterations // max(share, 1)) + 1, -(-share // max(iterations, 1)) + 1
    merging = 6 * MEMORY_LATENCY + parts * max(moving, MEMORY_LATENCY * work.results / 64) + 2 * moving
    return share * each + segments * finish + merging


def _slowest(timing: Timing, *cycles: float) -> float:
    power = timing.contention
    return max(cycles) if power is None else float(sum(each**power for each in cycles) ** (1 / power))
