"""Chooses what the user's schedule leaves open, and refuses what cannot be honoured."""

from collections.abc import Iterator
from math import prod

from attrs import evolve

from rrfunc.analysis.products import Product, products
from rrfunc.analysis.tensors import LOADS, STORES, views
from rrfunc.dispatch import Visitor, deferred
from rrfunc.errors import ScheduleError
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import Schedule
from rrfunc.passes.declaration import declare_pass
from rrfunc.schedule.budget import wave_registers
from rrfunc.schedule.choices import Chooser
from rrfunc.schedule.code_size import EASY_LENGTH, ElementWork, check_length
from rrfunc.schedule.tiling import WIDE_BITS
from rrfunc.targets import Nvidia, Target

_ELEMENTWISE_LANES = 256

product_schedules = Visitor[Iterator[Schedule]]("product_schedules")
"""(target, graph, its products)"""
product_schedules.register(Nvidia)(deferred("rrfunc.schedule.hopper.choices", "schedules"))


@declare_pass(precedes=("lower_tiles",), idempotent=True)
def complete_schedule(graph: KernelGraph) -> KernelGraph:
    return evolve(graph, schedule=next(candidates(graph)))


def candidates(graph: KernelGraph) -> Iterator[Schedule]:
    """The complete schedules that agree with the graph's and fit its target, best first by a quick estimate."""
    found, mapping = products(graph), graph.schedule.workgroup_mapping
    if found and mapping and mapping[0] > 1:
        raise ScheduleError(f"workgroup_mapping is (axis, width), and the axis is 0 for M or 1 for N, not {mapping[0]}")
    yield from product_schedules(graph.target, graph, found) if found else [_elementwise(graph)]


@product_schedules.register(Target)
def wave_schedules(target: Target, graph: KernelGraph, found: list[Product]) -> Iterator[Schedule]:
    given = graph.schedule
    if given.cluster not in (None, (1, 1)) or given.split_k not in (None, 1):
        raise ScheduleError(f"cluster and split_k need the tensor cores of sm_90a; on {target}, use stream_k")
    chooser = Chooser(graph, found, given)
    choices = chooser.choices()
    if not choices:
        free = Chooser(graph, found, Schedule(problem=given.problem, batch=given.batch))
        advice = [f"; Schedule(tile={c.tile}, waves={c.waves}, stages={c.stages}) fits" for c in free.choices()[:1]]
        raise type(chooser.refusal or ScheduleError())(f"{chooser.refusal}{''.join(advice)}")
    yield from map(chooser.schedule, choices)


def _elementwise(graph: KernelGraph) -> Schedule:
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
    vector = 1 << (min(max(widths, default=1), most) or 1).bit_length() - 1
    return Schedule(waves=waves, vector=given.vector or vector, store=given.store, problem=given.problem)
