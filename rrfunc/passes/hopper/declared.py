"""Hopper's passes, and its rules for the shared ones. Each is imported on first use, so other targets never wait."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from attrs import frozen

from rrfunc.ir.graph import KernelGraph
from rrfunc.passes.complete_schedule import product_schedules
from rrfunc.passes.declaration import Pass
from rrfunc.passes.lower_tiles import k_loop_for, place_results
from rrfunc.targets import Mma, Nvidia

_LEAST_DEPTH = 16
"""Of a tensor core's instruction. The one that lanes do by themselves is shallower."""


def _rule(module: str, name: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(import_module(f"{__package__}.{module}"), name)(*arguments)


@frozen
class _OnTensorCores:
    """The function `name`, of the module of that name. It leaves any other graph as it is."""

    name: str

    def __call__(self, graph: KernelGraph) -> KernelGraph:
        if isinstance(graph.target, Nvidia) and (graph.schedule.instruction or (0, 0, 0))[2] >= _LEAST_DEPTH:
            graph = _rule(self.name, self.name)(graph)
        return graph


def _declared(name: str, needs: tuple[str, ...], precedes: tuple[str, ...], reorders_sums: bool = False) -> Pass:
    return Pass(_OnTensorCores(name), name, needs, (name, *precedes), reorders_sums)


add_split_k = _declared("add_split_k", ("lower_tiles",), ("mask_edges",), reorders_sums=True)
keep_workgroups = _declared("keep_workgroups", ("lower_tiles",), ("add_producer",))
add_bulk_stores = _declared("add_bulk_stores", ("lower_tiles",), ("mask_edges",))
add_producer = _declared("add_producer", ("split_accesses",), ("unroll_loops", "allocate_lds"), reorders_sums=True)
share_loads = _declared("share_loads", ("add_producer",), ())
HOPPER_PASSES = add_split_k, keep_workgroups, add_bulk_stores, add_producer, share_loads

product_schedules.register(Nvidia)(_rule("choices", "schedules"))
place_results.register(Mma)(_rule("stores", "results_for"))
k_loop_for.register(Mma)(_rule("k_loop", "MmaLoop"))
