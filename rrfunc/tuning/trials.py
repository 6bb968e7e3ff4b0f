"""Trying one schedule: compile it, check it on a small problem, and model it on the real one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from attrs import evolve, frozen

from rrfunc.analysis.products import products
from rrfunc.analysis.tensors import LOADS, output_view, views
from rrfunc.arrays.binding.allocation import numpy_array
from rrfunc.arrays.binding.samples import make_arguments
from rrfunc.arrays.block_scaled import BlockScaled
from rrfunc.arrays.views import Shape, view_of
from rrfunc.errors import Error
from rrfunc.frontend import translate
from rrfunc.interpreter import interpret
from rrfunc.ir.expressions import Argument, Expr
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.host_indices import HostIndices
from rrfunc.ir.schedule import Schedule
from rrfunc.ir.signature import Parameter
from rrfunc.ir.traversal import leaves
from rrfunc.numerics.dtypes import as_dtype
from rrfunc.passes.tensor.identify_parallel_dimensions import identify_parallel_dimensions
from rrfunc.runtime.devices.choice import Device
from rrfunc.runtime.devices.emulator import Emulator
from rrfunc.runtime.kernel import Kernel
from rrfunc.runtime.variants import Variant
from rrfunc.tuning.launching import launch_over
from rrfunc.tuning.samples import uninitialised

_PAST_THE_TILE = 5
_ELEMENTWISE_LENGTH = 5000


@frozen
class Workload:
    """What to tune. It holds the shape of each input, by its parameter's name, and no data: so it travels cheaply."""

    variant: Variant
    shapes: Mapping[str, Shape]

    def graph(self) -> KernelGraph:
        return identify_parallel_dimensions(translate(self.variant.command, self.variant.target, self.variant.schedule))

    def compile(self, schedule: Schedule) -> Kernel:
        """For arrays of the command's own rank, as `shapes` are."""
        return evolve(self.variant, flat_rank=None).compile(schedule)

    @property
    def specs(self) -> list[Any]:
        return list(self.variant.command.inputs.values())


def build(workload: Workload, schedule: Schedule) -> Kernel:
    """What a worker can do for a GPU that it does not have."""
    kernel = workload.variant.compile(schedule)
    kernel.code_object  # noqa: B018 - made on first use.
    return kernel


def model(workload: Workload, schedule: Schedule) -> float:
    """The modelled cycles of a schedule that gives the right result on the emulator."""
    kernel = workload.compile(schedule)
    check(workload, kernel, Emulator())
    arguments: dict[int, Any] = {}
    for each in _inputs(kernel.manifest.parameters):
        value = 1 if each.by_value else uninitialised(each, workload.shapes[each.name])
        if each.part == "scales":
            spec = workload.specs[each.position]
            value = BlockScaled(arguments[each.position], value, spec.axis, block=spec.block)
        arguments[each.position] = value
    return kernel.profile(*(value for _, value in sorted(arguments.items()))).cycles


def check(workload: Workload, kernel: Kernel, device: Device) -> None:
    """Compares the kernel with the graph before any pass, on data that sums exactly."""
    graph = workload.graph()
    shapes = _small_shapes(graph, workload.shapes, kernel.schedule)
    arguments = make_arguments(graph, shapes, workload.specs, 0, exact=True)
    answers = interpret(graph, *arguments)
    answers = answers if isinstance(answers, tuple) else (answers,)
    outputs = [numpy_array(view_of(answer).geometry, zeroed=False) for answer in answers]
    for output, answer in zip(outputs, answers, strict=True):
        view_of(output).raw()[...] = ~view_of(answer).raw()
    launch_over(kernel, arguments, outputs, device)
    for found, expected in zip(outputs, answers, strict=True):
        # A GPU's exponential may differ from NumPy's in the last places, and a misplaced element differs by far more.
        dtype = as_dtype(expected.dtype)
        tolerance = max(2.0**-dtype.mantissa_bits, 1e-6) if dtype.is_float else 0
        right = np.isclose(found.astype(float), expected.astype(float), tolerance, 1e-6, equal_nan=True)
        if not right.all():
            raise Error(f"it gave a wrong result in {np.count_nonzero(~right)} of {right.size} elements")


def _inputs(parameters: tuple[Parameter, ...]) -> list[Parameter]:
    return [each for each in parameters if each.role == "input"]


def _small_shapes(graph: KernelGraph, shapes: Mapping[str, Shape], schedule: Schedule) -> dict[str, Shape]:
    """Two tiles each way, the second ragged, and enough iterations of the K loop to go round every buffer twice."""
    wanted: list[tuple[Expr, int]] = [(size, _ELEMENTWISE_LENGTH) for size in output_view(graph).sizes[-1:]]
    if schedule.tile and (found := products(graph)):
        iterations = 2 * max(schedule.stages or 1, schedule.unroll or 1) + 1
        wanted = list(zip(output_view(graph).sizes[-2:], schedule.tile, strict=False))
        wanted += [(product.depth, iterations * schedule.tile[2]) for product in found]
    most = {
        leaf.name: size + _PAST_THE_TILE for expr, size in wanted for leaf in leaves(expr) if isinstance(leaf, Argument)
    }
    sizes = {each.name: list(each.sizes) for each in _inputs(graph.parameters)}
    values = {
        size.name: actual
        for name in sizes
        for size, actual in zip(sizes[name], shapes[name], strict=True)
        if isinstance(size, Argument)
    }
    # The loads say which sizes are one and the same, and how many scales go with them.
    for view in views(graph, LOADS):
        for axis in view.axes:
            if view.user.parameter in sizes and axis.dim >= 0:
                sizes[view.user.parameter][axis.dim] = axis.size
    for leaf in {leaf for each in sizes.values() for size in each for leaf in leaves(size)}:
        if isinstance(leaf, Argument):
            limit = most.get(leaf.name, 2)
            values[leaf.name] = min(values[leaf.name], limit + -limit % leaf.multiple)
    return {name: tuple(HostIndices(each)(values)) for name, each in sizes.items()}
