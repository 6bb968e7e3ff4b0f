"""The schedule of a kernel with no product."""

from math import prod

from attrs import evolve

from rrfunc.analysis.reductions import Reduction, reduction_of
from rrfunc.analysis.tensors import LOADS, STORES, output_view, views
from rrfunc.errors import ScheduleError
from rrfunc.ir.expressions import ONE, Literal
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import LONGEST_SIDE, Schedule
from rrfunc.schedule.budget import wave_registers
from rrfunc.schedule.code_size import EASY_LENGTH, ElementWork, check_length
from rrfunc.schedule.tiling import WIDE_BITS

_ELEMENTWISE_LANES, _LANES_ACROSS, _REDUCED_SLOTS, _TYPICAL_SIZE = 256, 16, 16, 4096
_WORKGROUPS_FOR_A_UNIT, _LEAST_ITERATIONS = 16, 32


def linear_schedule(graph: KernelGraph) -> Schedule:
    """Enough elements for each lane that even the narrowest tensor is moved 16 bytes at a time, where it can be."""
    given, target = graph.schedule, graph.target
    tensors = [view for view in views(graph, LOADS + STORES) if view.user.parameter is not None]
    aligned = [(view.aligned_bits(view.fast_axis), view.user.bits) for view in tensors]
    widths = [(WIDE_BITS if run >= 8 * target.global_align else run) // bits for run, bits in aligned]
    waves = given.waves or (_ELEMENTWISE_LANES // target.wave_size, 1)
    if (lanes := waves[0] * waves[1] * target.wave_size) > 1024:
        raise ScheduleError(f"{waves} waves are {lanes} lanes, and a workgroup has at most 1024")
    work = ElementWork.of(graph, graph.program)
    check_length(work.length * ((given.vector or 1) - 1), f"vector={given.vector}", "use a shorter one")
    # Long work is bound by its arithmetic, and gains little from wide accesses.
    most = min(16, EASY_LENGTH // max(work.length, 1), work.elements_at_once(wave_registers(target, prod(waves))))
    vector, reduction = _floor_power(min(max(widths, default=1), most)), reduction_of(graph)
    schedule = Schedule(waves=waves, vector=given.vector or vector, store=given.store, problem=given.problem)
    return _reducing(graph, schedule, reduction, most) if reduction else schedule


def _reducing(graph: KernelGraph, schedule: Schedule, reduction: Reduction, most: int) -> Schedule:
    """Its tile counts vectors of results, the results in each, and the depth. A lane takes up to `most` elements."""
    assert schedule.waves and schedule.vector
    given, lanes = graph.schedule, prod(schedule.waves) * graph.target.wave_size
    if lanes & lanes - 1:
        raise ScheduleError(f"a reduction needs a power of two of waves, not {schedule.waves}")
    size, (results, _, depth) = reduction.operation.size, given.problem or (_TYPICAL_SIZE,) * 3
    if all(each is ONE for each in output_view(graph).sizes):
        # The problem is that of the largest reduction. One that leaves a single number merges that one's results.
        results, depth = 1, results if any(view.is_scratch for view in views(graph, LOADS)) else depth
    depth = size.value if isinstance(size, Literal) else depth
    vector = given.vector or (1 if reduction.is_contiguous else schedule.vector)
    slots = max(_floor_power(min(most, _REDUCED_SLOTS) // vector), 1)
    if reduction.is_contiguous:
        sharing = min(_floor_power(2 * -(-depth // slots) - 1), lanes)
    else:  # A wave still reads whole cache lines, and few results leave lanes over for the depth.
        sharing = min(lanes // min(_floor_power(2 * -(-results // vector) - 1), _LANES_ACROSS), _floor_power(depth))
    slots = min(slots, _floor_power(2 * -(-depth // sharing) - 1), LONGEST_SIDE // sharing)
    workgroups = given.stream_k and (given.workgroups or graph.target.compute_units)
    parts = given.split_k
    if given.problem and not (parts or given.stream_k or given.workgroups):
        parts = _parts(graph, -(-results // (lanes // sharing * vector)), depth // (sharing * slots))
    sharing_fields = {"stream_k": given.stream_k, "workgroups": workgroups or None, "split_k": parts}
    return evolve(schedule, vector=vector, tile=(lanes // sharing, vector, sharing * slots), **sharing_fields)  # type: ignore[arg-type]


def _parts(graph: KernelGraph, tiles: int, iterations: int) -> int | None:
    """A split, where too few tiles would leave the GPU idle. Each part must repay the storing of its totals."""
    units = graph.target.compute_units
    parts = min(_WORKGROUPS_FOR_A_UNIT * units // tiles, iterations // _LEAST_ITERATIONS, units)
    return parts if parts > 1 and tiles < 2 * units else None


def _floor_power(count: int) -> int:
    return 1 << max(count, 1).bit_length() - 1
