"""Hopper's passes. Each is imported on first use, so other targets never wait."""

from attrs import frozen

from rrfunc.dispatch import deferred
from rrfunc.ir.graph import KernelGraph
from rrfunc.passes.declaration import Pass
from rrfunc.targets import Nvidia

_LEAST_DEPTH = 16
"""Of a tensor core's instruction. The one that lanes do by themselves is shallower."""


@frozen
class _OnTensorCores:
    """The function `name`, of the module of that name. It leaves any other graph as it is."""

    name: str

    def __call__(self, graph: KernelGraph) -> KernelGraph:
        if isinstance(graph.target, Nvidia) and (graph.schedule.instruction or (0, 0, 0))[2] >= _LEAST_DEPTH:
            graph = deferred(f"{__package__}.{self.name}", self.name)(graph)
        return graph


def _declared(name: str, needs: tuple[str, ...], precedes: tuple[str, ...], reorders_sums: bool = False) -> Pass:
    return Pass(_OnTensorCores(name), name, needs, (name, *precedes), reorders_sums)


add_split_k = _declared("add_split_k", ("lower_tiles",), ("mask_edges",), reorders_sums=True)
keep_workgroups = _declared("keep_workgroups", ("lower_tiles",), ("add_producer",))
add_bulk_stores = _declared("add_bulk_stores", ("lower_tiles",), ("mask_edges",))
add_producer = _declared("add_producer", ("split_accesses",), ("unroll_loops", "allocate_lds"), reorders_sums=True)
share_loads = _declared("share_loads", ("add_producer",), ())
HOPPER_PASSES = add_split_k, keep_workgroups, add_bulk_stores, add_producer, share_loads
