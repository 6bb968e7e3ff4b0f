"""A quick estimate of a launch on the tensor cores, in cycles, good enough to rank schedules."""

from collections.abc import Sequence
from typing import NamedTuple

from rrfunc.targets import Target

_L2_BYTES_PER_CYCLE, _LDS_BYTES_PER_CYCLE = 44, 128
"""On one multiprocessor."""
BULK_RATE, _SUMS_RATE, TURNED_RATE, DIRECT_RATE = 48, 24, 12, 6
"""The bytes that it stores in a cycle, by each route."""
_LATENCY, _TRIP, _TILE, _LAUNCH = 1400, 60, 700, 4500
_ZEROS_PER_CYCLE = 12
"""Bytes of the lines past a tensor's edge, which are slow to come. If there are few tiles, the last sets the pace."""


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


class Results(NamedTuple):
    """The bytes of one element of every output, and the rate at which they are stored."""

    size: float
    rate: float


def launch_cycles(
    target: Target,
    problem: Sequence[int],
    batch: int,
    work: Work,
    tile: Sequence[int],
    stages: int,
    cluster: Sequence[int],
    parts: int,
    results: Results,
) -> float:
    counts = [-(-max(size, 1) // (side * n)) * n for size, side, n in zip(problem, tile, (*cluster, 1), strict=True)]
    rounds = -(-counts[0] * counts[1] * batch * parts // target.compute_units)
    fetching = edge = 0.0
    for side, bits, _ in work.streams:
        lines, width = tile[side] / cluster[1 - side], tile[2] * bits / 8
        fetching += lines * width / _L2_BYTES_PER_CYCLE
        missing = min(counts[side] * tile[side] - problem[side], lines)
        edge += missing * width / _ZEROS_PER_CYCLE / min(rounds, counts[side])
    busy = work.multiplies, work.instructions, work.lds_reads / _LDS_BYTES_PER_CYCLE
    if stages == 1:
        trip = _slowest(*busy) + fetching + _LATENCY
    else:
        trip = max(_slowest(*busy, fetching, edge) + _TRIP, (_LATENCY + fetching) / (stages - 1))
    workgroups = counts[0] * counts[1] * batch * parts
    stored = tile[0] * tile[1] * (results.size if parts == 1 else 4)
    each = -(-counts[2] // parts) * trip + _TILE + stored / (results.rate if parts == 1 else _SUMS_RATE)
    # The tensor cores hold on to a stage for longer than the lanes do.
    each *= 1.1 if stages < 4 and not work.instructions else 1
    elements = [problem[side] * problem[2] * batch for side in (0, 1)]
    traffic = sum(elements[s.side] * s.bits / 8 for s in work.streams) + problem[0] * problem[1] * batch * results.size
    cycles = _slowest(rounds * each, traffic / target.bytes_per_cycle) + _LAUNCH
    copies = [elements[s.side] * (s.bits + s.source_bits) / 8 for s in work.streams if s.source_bits]
    copies += [workgroups * stored / 2] * (parts > 1)
    return cycles + sum(_LAUNCH + moved / target.bytes_per_cycle for moved in copies) + _TILE * (max(cluster) - 1)


def _slowest(*cycles: float) -> float:
    """Units that work side by side still get in one another's way a little."""
    return float(sum(each**6 for each in cycles) ** (1 / 6))
