"""A quick estimate of a launch on the tensor cores, in cycles, good enough to rank schedules."""

from collections.abc import Sequence
from typing import NamedTuple

from rrfunc.targets import Target

_L2_BYTES_PER_CYCLE, _LDS_BYTES_PER_CYCLE, _STORE_BYTES_PER_CYCLE = 44, 128, 24
"""On one multiprocessor."""
_LATENCY, _TRIP, _TILE, _LAUNCH = 1400, 60, 700, 3500


class Stream(NamedTuple):
    """A tensor that the K loop reads, in bits for each element of its operand."""

    side: int
    bits: float
    source_bits: float
    """Where it is first copied to scratch, what that reads; otherwise 0."""


class Work(NamedTuple):
    """One trip of a workgroup: the cycles of the tensor cores and of the waves' other instructions, and its reads."""

    multiplies: float
    instructions: float
    lds_reads: float
    streams: Sequence[Stream]


def launch_cycles(
    target: Target,
    problem: Sequence[int],
    batch: int,
    work: Work,
    tile: Sequence[int],
    stages: int,
    cluster: Sequence[int],
    parts: int,
    result_bytes: float,
) -> float:
    counts = [-(-max(size, 1) // (side * n)) * n for size, side, n in zip(problem, tile, (*cluster, 1), strict=True)]
    fetched = sum(tile[s.side] * tile[2] * s.bits / 8 / cluster[1 - s.side] for s in work.streams)
    limits = work.multiplies, work.instructions, work.lds_reads / _LDS_BYTES_PER_CYCLE, fetched / _L2_BYTES_PER_CYCLE
    trip = max(_slowest(*limits) + _TRIP, (_LATENCY + max(limits)) / max(stages - 1, 1))
    workgroups = counts[0] * counts[1] * batch * parts
    stored = tile[0] * tile[1] * (result_bytes if parts == 1 else 4)
    each = -(-counts[2] // parts) * trip + _TILE + stored / _STORE_BYTES_PER_CYCLE
    elements = [problem[side] * problem[2] * batch for side in (0, 1)]
    traffic = sum(elements[s.side] * s.bits / 8 for s in work.streams) + problem[0] * problem[1] * batch * result_bytes
    cycles = _slowest(-(-workgroups // target.compute_units) * each, traffic / target.bytes_per_cycle) + _LAUNCH
    copies = [elements[s.side] * (s.bits + s.source_bits) / 8 for s in work.streams if s.source_bits]
    copies += [workgroups * stored / 2] * (parts > 1)
    return cycles + sum(_LAUNCH + moved / target.bytes_per_cycle for moved in copies) + _TILE * (max(cluster) - 1)


def _slowest(*cycles: float) -> float:
    """Units that work side by side still get in one another's way a little."""
    return float(sum(each**6 for each in cycles) ** (1 / 6))
