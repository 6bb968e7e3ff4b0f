"""From a lowered graph to the text of an LLVM module."""

import re
from importlib import import_module
from typing import NamedTuple

from rrfunc.codegen import amd, control
from rrfunc.codegen.function import Function, Shared, module_text
from rrfunc.codegen.manifest import Launch, Manifest
from rrfunc.errors import GraphError, ScheduleError
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.signature import signature_faults
from rrfunc.targets import Nvidia

__all__ = ["NEEDED_PASSES", "Module", "amd", "control", "generate"]

NEEDED_PASSES = (
    *("complete_schedule", "lower_tiles", "lower_linear", "mask_edges", "split_accesses", "narrow_edges"),
    *("allocate_lds", "add_barriers"),
)


class Module(NamedTuple):
    llvm_ir: str
    manifest: Manifest


def generate(graph: KernelGraph) -> Module:
    """It has an entry point for each launch."""
    if isinstance(graph.target, Nvidia):
        import_module("rrfunc.codegen.nvidia")  # It registers its rules, which no other target waits for.
    for each in graph.launches:
        if each.target != graph.target:
            raise GraphError(f"a launch of this kernel for {graph.target} is for {each.target}")
    for fault in signature_faults(graph.parameters):  # Such as two launches that each add scratch under one name.
        raise GraphError(f"no code can be made for this graph, since {fault}")
    main = len(graph.earlier)
    shared = Shared("rrfunc_" + re.sub(r"\W", "_", graph.name, flags=re.ASCII)[:100], main)
    functions = [_emitted(each, shared, place) for place, each in enumerate(graph.launches)]
    launches = tuple(Launch(each.symbol, each.graph.grid, each.launched_size, each.lds_bytes) for each in functions)
    manifest = Manifest(
        name=graph.name,
        symbol=shared.symbol,
        target=graph.target.name,
        schedule=graph.schedule,
        parameters=graph.parameters,
        assumptions=graph.assumptions,
        arguments=tuple(argument for argument, _ in shared.arguments.values()),
        grid=graph.grid,
        workgroup_size=launches[main].workgroup_size,
        lds_bytes=launches[main].lds_bytes,
        tensor_maps=tuple(shared.tensor_maps),
        earlier=launches[:main],
        later=launches[main + 1 :],
    )
    return Module(module_text(graph.target, functions), manifest)


def _emitted(graph: KernelGraph, shared: Shared, place: int) -> Function:
    for name in NEEDED_PASSES:
        if name not in graph.facts:
            raise GraphError(f"the pipeline stops short of code generation: {name} has not run")
    function = Function(graph, shared, place)
    if function.lds_bytes > graph.target.lds_bytes:
        raise ScheduleError(f"the kernel needs {function.lds_bytes} bytes of LDS, of {graph.target.lds_bytes}")
    function.emit(graph.program)
    return function
