"""What a schedule's fields say of a kernel that an optimisation has not touched."""

from typing import Any

from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.operations import EngineLoad

_LOADS = ("load_a", "load_b", "load_scale_a", "load_scale_b")


def _uses_tma(graph: KernelGraph) -> bool:
    """Then the hardware swizzles and interleaves by itself, and has its own meaning for each path."""
    return bool(graph.control.tags_of(EngineLoad))


def without_staging(graph: KernelGraph) -> dict[str, Any]:
    paths = {name: str(getattr(graph.schedule, name))[: len("Buffer")] + "ToVGPR" for name in _LOADS}
    return paths | {"stages": 1, "bank_swizzle": False, "pad_a": (0, 0), "pad_b": (0, 0)}


def without_direct_loads(graph: KernelGraph) -> dict[str, Any]:
    direct = [name for name in _LOADS if getattr(graph.schedule, name) == "BufferToLDS" and not _uses_tma(graph)]
    return dict.fromkeys(direct, "BufferToLDSViaVGPR")


def without_bulk_stores(graph: KernelGraph) -> dict[str, Any]:
    has_own_lds = any(getattr(node, "private", False) for node in graph.coordinates.nodes.values())
    return {} if has_own_lds else {"store": str(graph.schedule.store).replace("ViaLDS", "")}


def without_bank_swizzle(graph: KernelGraph) -> dict[str, Any]:
    return {} if _uses_tma(graph) else {"bank_swizzle": False}


def without_interleaving(graph: KernelGraph) -> dict[str, Any]:
    return {} if _uses_tma(graph) else {"interleave": False}


def without_sharing(graph: KernelGraph) -> dict[str, Any]:
    return {"stream_k": None, "split_k": 1} | ({"workgroups": None} if graph.schedule.stream_k else {})


def without_persistence(graph: KernelGraph) -> dict[str, Any]:
    return {} if graph.schedule.stream_k else {"workgroups": None}
