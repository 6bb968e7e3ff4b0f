"""Splits a reduction's loop among workgroups, and merges their partial results by the loop's own rule.

    total = 0; for k < n: total += f(k); finish(total)
    ->   total = 0; for k in my part: total += f(k); store(total); ...; finish(the parts merged, in the order of k)

Under `stream_k` the last workgroup to arrive at a tile merges its parts. Under `split_k` a later launch does.
"""

from rrfunc.dispatch import deferred
from rrfunc.ir.graph import KernelGraph
from rrfunc.passes.declaration import declare_pass
from rrfunc.schedule.left_out import without_sharing

_in_runs = deferred("rrfunc.passes.lane.stream_k", "in_runs")
_in_equal_parts = deferred("rrfunc.passes.lane.split_k", "in_equal_parts")


@declare_pass(
    needs=("lower_lanes",),
    precedes=("add_stream_k", "keep_workgroups", "remap_xcc", "mask_edges"),
    reorders_sums=True,
    left_out=without_sharing,
)
def add_stream_k(graph: KernelGraph) -> KernelGraph:
    schedule = graph.schedule
    if schedule.stream_k and schedule.workgroups:
        graph = _in_runs(graph, schedule.stream_k, schedule.workgroups)
    elif (schedule.split_k or 1) > 1:
        graph = _in_equal_parts(graph, schedule.split_k)
    return graph
