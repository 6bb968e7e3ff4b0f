"""One run of a graph, from the caller's arguments to its results."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from rrfunc.arrays.binding.binder import Binder, Binding
from rrfunc.arrays.pytorch import with_bookkeeping
from rrfunc.arrays.views import HOST
from rrfunc.errors import ArgumentError, InterpreterError, LimitError
from rrfunc.interpreter.control import run
from rrfunc.interpreter.data import Origins
from rrfunc.interpreter.machine import Lanes, Tensors, workgroup_batches
from rrfunc.interpreter.memory import Memory, WritableMemory
from rrfunc.ir.graph import KernelGraph, require_graph
from rrfunc.ir.host_indices import HostIndices
from rrfunc.ir.signature import Parameter

LANE_LIMIT = 1 << 26


def interpret(graph: KernelGraph, *arguments: Any, out: Any = None) -> Any:
    """What the kernel returns for these arguments, with each of its launches at any stage of lowering.

    Raises `InterpreterError` for an access outside a tensor or an LDS buffer, a result that depends on unwritten
    storage, and, once `add_barriers` has run, LDS accesses that waits and barriers do not order.
    """
    require_graph(graph, "interpret")
    return with_bookkeeping(partial(_interpret, graph, arguments, out), arguments, out)


def _interpret(graph: KernelGraph, arguments: tuple[Any, ...], out: Any) -> Any:
    binding = Binder(graph.parameters, graph.assumptions).bind(arguments, out)
    if binding.device != HOST:
        raise ArgumentError(f"the interpreter runs on the host, and the arrays are on {binding.device}; copy them")
    if binding.is_empty:
        return binding.result
    origins = Origins()
    passed = binding.views.keys() | binding.scalars.keys()
    memories = {each.name: _memory(each, binding, origins) for each in graph.parameters if each.name in passed}
    launches = graph.launches
    for place, launch in enumerate(launches):
        try:
            _run_launch(launch, binding.values, memories, origins)
        except InterpreterError as error:
            if len(launches) > 1:
                error.args = (f"launch {place}: {error}",)
            raise
    for name, memory in memories.items():
        if isinstance(memory, WritableMemory) and memory.parameter.role == "output":
            geometry = binding.views[name].geometry
            poison = memory.poison(geometry.shape, geometry.strides)
            if poison.any():
                first = tuple(np.argwhere(poison)[0].tolist())
                count = f"{np.count_nonzero(poison)} of the {poison.size} elements of the {memory.label}"
                raise InterpreterError(f"{count} are undefined: {first} comes from {origins.of(poison[first])}")
    return binding.result


def _memory(parameter: Parameter, binding: Binding, origins: Origins) -> Memory:
    if parameter.by_value:
        return Memory(parameter, binding.scalars[parameter.name].reshape(1).view(np.uint8), 0)
    span, origin = binding.views[parameter.name].memory()
    if parameter.role == "input":
        return Memory(parameter, span, origin)
    poison_origin = f"a place in {parameter.label!r} that nothing stored"
    poison_code = 0 if parameter.role == "zeroed_scratch" else origins.number(poison_origin)
    return WritableMemory(parameter, span, origin, poison_code)


def _run_launch(graph: KernelGraph, values: dict[str, int], memories: dict[str, Memory], origins: Origins) -> None:
    with np.errstate(all="ignore"):
        if graph.workgroup_size:
            _run_workgroups(graph, values, memories, origins)
        else:
            run(graph.program, Tensors(graph, values, memories, origins))
    for memory in memories.values():
        if isinstance(memory, WritableMemory):
            memory.end_launch()


def _run_workgroups(graph: KernelGraph, values: dict[str, int], memories: dict[str, Memory], origins: Origins) -> None:
    grid = tuple(HostIndices(graph.grid)(values))
    total = prod(grid)
    if total * graph.workgroup_size > LANE_LIMIT:
        raise LimitError(
            f"the interpreter runs at most {LANE_LIMIT} lanes, and the grid is {grid}; use smaller arguments"
        )
    for numbers in workgroup_batches(graph, total):
        machine = Lanes(numbers, grid, graph, values, memories, origins)
        run(graph.program, machine)
        if machine.races:
            machine.races.finish()
