"""From a lowered graph to the text of an LLVM module."""

import re
from importlib import import_module
from typing import NamedTuple

from attrs import evolve

from rrfunc.codegen import amd, control
from rrfunc.codegen.function import Function, module_text
from rrfunc.codegen.manifest import Manifest
from rrfunc.errors import GraphError, ScheduleError
from rrfunc.ir.graph import KernelGraph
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
    for name in NEEDED_PASSES:
        if name not in graph.facts:
            raise GraphError(f"the pipeline stops short of code generation: {name} has not run")
    if isinstance(graph.target, Nvidia):
        import_module("rrfunc.codegen.nvidia")  # It registers its rules, which no other target waits for.
    function = Function(graph, "rrfunc_" + re.sub(r"\W", "_", graph.name, flags=re.ASCII)[:100])
    if function.lds_bytes > graph.target.lds_bytes:
        raise ScheduleError(f"the kernel needs {function.lds_bytes} bytes of LDS, of {graph.target.lds_bytes}")
    function.emit(graph.program)
    text = module_text(graph.target, function)
    manifest = Manifest(
        name=graph.name,
        symbol=function.symbol,
        target=graph.target.name,
        schedule=graph.schedule,
        parameters=graph.parameters,
        assumptions=graph.assumptions,
        arguments=tuple(argument for argument, _ in function.arguments.values()),
        grid=graph.grid,
        workgroup_size=graph.workgroup_size,
        lds_bytes=function.lds_bytes,
    )
    return Module(text, evolve(manifest, **function.manifest_fields))
