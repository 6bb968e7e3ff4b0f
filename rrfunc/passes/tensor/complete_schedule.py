"""Chooses what the user's schedule leaves open, and refuses what cannot be honoured.

Schedule(stages=3)   ->   Schedule(tile=(128, 128, 64), waves=(2, 2), instruction=(16, 16, 32), stages=3, ...)
"""

from collections.abc import Iterator

from attrs import evolve

from rrfunc.analysis.products import products
from rrfunc.dispatch import deferred
from rrfunc.errors import ScheduleError
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import Schedule
from rrfunc.passes.declaration import Property, declare_pass
from rrfunc.schedule.search import product_schedules

linear_schedule = deferred("rrfunc.schedule.linear", "linear_schedule")
_COMPLETE = Property(
    "a schedule with its waves, and a tile or a vector",
    lambda it: bool(it.schedule.waves and (it.schedule.tile or it.schedule.vector)),
)


@declare_pass(precedes=("lower_tiles",), idempotent=True, leaves=_COMPLETE)
def complete_schedule(graph: KernelGraph) -> KernelGraph:
    return evolve(graph, schedule=next(candidates(graph)))


def candidates(graph: KernelGraph) -> Iterator[Schedule]:
    """The complete schedules that agree with the graph's and fit its target, best first by a quick estimate."""
    found, mapping = products(graph), graph.schedule.workgroup_mapping
    if found and mapping and mapping[0] > 1:
        raise ScheduleError(f"workgroup_mapping is (axis, width), and the axis is 0 for M or 1 for N, not {mapping[0]}")
    if (graph.schedule.split_k or 1) > 1 and (graph.schedule.stream_k or graph.schedule.workgroups):
        raise ScheduleError("split_k takes neither stream_k nor workgroups")
    yield from product_schedules(graph, found) if found else [linear_schedule(graph)]
