"""Trying one schedule: compile it, check it on a small problem, and model it on the real one."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from attrs import evolve, frozen

from rrfunc.analysis.products import products
from rrfunc.analysis.reductions import reduction_of
from rrfunc.analysis.tensors import LOADS, output_view, views
from rrfunc.arrays.binding.allocation import numpy_array
from rrfunc.arrays.binding.samples import make_arguments
from rrfunc.arrays.block_scaled import BlockScaled
from rrfunc.arrays.views import Shape, view_of
from rrfunc.errors import Error
from rrfunc.frontend import translate
from rrfunc.interpreter import interpret
from rrfunc.ir.expressions import Argument, Convert, Expr, literal
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.host_indices import HostIndices
from rrfunc.ir.schedule import Schedule
from rrfunc.ir.signature import Parameter
from rrfunc.ir.traversal import leaves
from rrfunc.numerics.dtypes import as_dtype
from rrfunc.passes.tensor.identify_parallel_dimensions import identify_parallel_dimensions
from rrfunc.passes.tensor.partition import partition
from rrfunc.runtime.devices.choice import Device
from rrfunc.runtime.devices.emulator import Emulator
from rrfunc.runtime.kernel import Kernel
from rrfunc.runtime.variants import Variant
from rrfunc.tuning.launching import launch_over
from rrfunc.tuning.samples import uninitialised

_PAST_THE_TILE = 5
_ELEMENTWISE_LENGTH, _REDUCED_LENGTH = 5000, 300
_OUTPUT_MULTIPLE = 16
"""The most that `jit` assumes to divide a size of an output."""
_ROUNDED_SUMS = 2.0**-7
"""How far the order of a sum of computed values may move a result, beside the largest: a rounding to bf16."""


@frozen
class Workload:
    """What to tune. It holds the shape of each input, by its parameter's name, and no data: so it travels cheaply."""

    variant: Variant
    shapes: Mapping[str, Shape]

    def graph(self) -> KernelGraph:
        """As `complete_schedule` would be given it."""
        translated = translate(self.variant.command, self.variant.target, self.variant.schedule)
        return identify_parallel_dimensions(partition(translated))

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
        expected = expected.astype(float)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0) * (dtype.is_float and _may_round(graph))
        right = np.isclose(found.astype(float), expected, tolerance, 1e-6 + largest * _ROUNDED_SUMS, equal_nan=True)
        if not right.all():
            raise Error(f"it gave a wrong result in {np.count_nonzero(~right)} of {right.size} elements")


def _may_round(graph: KernelGraph) -> bool:
    """Whether it may sum values that are not exactly summable, though its arguments are."""
    steps = (step.operation for product in products(graph) for operand in product.operands for step in operand.steps)
    is_computed = not all(isinstance(getattr(step, "expression", None), Convert) for step in steps)
    return is_computed or len(graph.launches) > 1 or reduction_of(graph) is not None


def _inputs(parameters: tuple[Parameter, ...]) -> list[Parameter]:
    return [each for each in parameters if each.role == "input"]


def _small_shapes(graph: KernelGraph, shapes: Mapping[str, Shape], schedule: Schedule) -> dict[str, Shape]:
    """Two tiles each way, the second ragged, and enough iterations of the K loop to go round every buffer twice."""
    wanted: list[tuple[Expr, int]] = [(size, _ELEMENTWISE_LENGTH) for size in output_view(graph).sizes[-1:]]
    if schedule.tile and (found := products(graph)):
        iterations = 2 * max(schedule.stages or 1, schedule.unroll or 1) + 1
        wanted = list(zip(output_view(graph).sizes[-2:], schedule.tile, strict=False))
        wanted += [(product.depth, iterations * schedule.tile[2]) for product in found]
    elif reductions := list(filter(None, map(reduction_of, graph.launches))):
        wanted = [(size, _REDUCED_LENGTH) for size in (*output_view(graph).sizes[-1:], reductions[-1].operation.size)]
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
    for view in (view for launch in graph.launches for view in views(launch, LOADS)):
        for axis in view.axes:
            if view.user.parameter in sizes and axis.dim >= 0:
                sizes[view.user.parameter][axis.dim] = axis.size
    every = [size for each in sizes.values() for size in each]
    small = dict(values)
    for leaf in (free := {leaf for size in every for leaf in leaves(size) if isinstance(leaf, Argument)}):
        alike, actual, step = [leaf], values[leaf.name], 1
        if len(graph.launches) > 1:  # No one launch knows all that must agree, so sizes that are equal stay so.
            alike = [each for each in free if values[each.name] == actual] * (literal(actual) not in every)
            step = math.gcd(actual, _OUTPUT_MULTIPLE)
        if alike:
            limit = max(most.get(each.name, 2) for each in alike)
            small[leaf.name] = min(actual, limit + -limit % math.lcm(step, *(each.multiple for each in alike)))
    return {name: tuple(HostIndices(each)(small)) for name, each in sizes.items()}
