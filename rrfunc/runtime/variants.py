"""What to compile for one call of a function."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from attrs import evolve, frozen

from rrfunc.arrays.binding.binder import as_outputs
from rrfunc.arrays.views import Geometry, Shape, View, contiguous_strides, storage_bits, view_of
from rrfunc.errors import ArgumentError
from rrfunc.frontend import Command, Spec, Tensor, trace
from rrfunc.ir.schedule import Schedule
from rrfunc.passes.pipeline import PassFunction
from rrfunc.runtime.compiling import lower
from rrfunc.runtime.extents import Extents, extents_of
from rrfunc.runtime.flattening import flattened, is_flat_work, unflattened, with_tensors
from rrfunc.runtime.kernel import Kernel
from rrfunc.runtime.specialise import input_spec, output_spec
from rrfunc.targets import TARGETS, Nvidia


@frozen
class Variant:
    """A command with every assumption that a call meets, and the schedule to start from.

    If `flat_rank` is given, the command is of rank 1, and its kernel takes contiguous arrays of that rank.
    """

    command: Command
    target: str
    schedule: Schedule
    flat_rank: int | None = None

    def compile(self, schedule: Schedule | None = None, pipeline: PassFunction | None = None) -> Kernel:
        """The kernel, under its own schedule or another. LLVM runs when the code is first wanted."""
        kernel = lower(self.command, self.target, schedule or self.schedule, pipeline)
        if self.flat_rank:
            kernel.manifest = unflattened(kernel.manifest, self.flat_rank)
        return kernel


class Traced(NamedTuple):
    """A function's command for given specs, and what is worked out from that alone."""

    command: Command
    extents: Extents
    outputs: tuple[Tensor, ...]
    is_flat_work: bool

    @staticmethod
    def of(function: Callable[..., Any], specs: Sequence[Spec]) -> "Traced":
        command = trace(function, *specs)
        return Traced(command, extents_of(command), tuple(command.outputs.values()), is_flat_work(command))


class Choice(NamedTuple):
    """What tells the variants of one traced command apart. `tensors` are its outputs, or all its tensors if flat."""

    tensors: tuple[Tensor, ...]
    flat_rank: int | None
    problem: tuple[int, ...] | None

    def variant(self, command: Command, target: str, schedule: Schedule) -> Variant:
        command = with_tensors(command, list(self.tensors)) if self.flat_rank else command.with_outputs(self.tensors)
        if self.problem:
            batch, m, n, k = self.problem
            schedule = evolve(schedule, problem=schedule.problem or (m, n, k), batch=schedule.batch or batch)
        return Variant(command, target, schedule, self.flat_rank)


def choose_variant(traced: Traced, views: Sequence[View | None], out: Any, target: str) -> Choice:
    shapes = [view.geometry.shape if view else () for view in views]
    shape = traced.extents.output_shape(shapes)
    outputs = [
        _output(tensor, shape, given)
        for tensor, given in zip(traced.outputs, as_outputs(out, len(traced.outputs)), strict=True)
    ]
    inputs = [(view.geometry, view.address) for view in views if view and view.geometry.shape]
    if traced.is_flat_work and len(shape) > 1 and max(shape) > 1:
        arrays = [(flattened(geometry), address) for geometry, address in inputs + outputs if geometry.shape == shape]
        tensors = [input_spec(geometry, address) for geometry, address in arrays if geometry]
        if len(tensors) == len(inputs) + len(outputs):
            return Choice(tuple(tensors), len(shape), None)
    sizes = traced.extents.problem(shapes)
    return Choice(tuple(output_spec(*each) for each in outputs), None, sizes and rounded_problem(sizes, target))


def rounded_problem(sizes: tuple[int, int, int, int], target: str) -> tuple[int, int, int, int]:
    """The batch, M, N and K that a schedule is chosen for."""
    side = _covering_bucket if isinstance(TARGETS.get(target), Nvidia) else bucket
    return bucket(sizes[0], 1), side(sizes[1], 16), side(sizes[2], 16), bucket(sizes[3], 16)


def _output(tensor: Tensor, shape: Shape, given: Any) -> tuple[Geometry, int]:
    """A given array of the wrong kind is left for the launch to refuse, which it does by name."""
    geometry = Geometry(tensor.dtype, storage_bits(tensor.dtype), shape, contiguous_strides(shape))
    try:
        view = None if given is None else view_of(given)
    except ArgumentError:
        view = None
    if view is None or view.geometry.shape != shape or view.geometry.bits != geometry.bits:
        return geometry, 0
    return geometry._replace(strides=view.geometry.strides), view.address


def _covering_bucket(size: int, least: int) -> int:
    """The next of eight steps to a doubling. Where a workgroup fills a compute unit, one tile more can cost a round."""
    step = max(1 << size.bit_length() >> 4, 4 * least)
    return bucket(size, least) if size <= 256 else -(-size // step) * step


def bucket(size: int, least: int) -> int:
    """A power of two or one and a half times one: the next from `least` up to 256, and beyond that the nearest."""
    if size <= least:
        return least
    step = max(1 << size.bit_length() >> 2, 1)
    if size <= 256:
        step = max(step, least)
        return -(-size // step) * step
    return (size + step // 2) // step * step
