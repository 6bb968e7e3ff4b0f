"""A whole call against a whole signature."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple

from rrfunc.arrays.binding.allocation import numpy_array, torch_allocator
from rrfunc.arrays.binding.arguments import accept_array, accept_python_number, accept_scalar
from rrfunc.arrays.binding.derived import derive
from rrfunc.arrays.binding.overlap import is_same_array, share_memory
from rrfunc.arrays.binding.shapes import ShapeRules, Shapes
from rrfunc.arrays.views import HOST, Array, View, is_torch, view_of
from rrfunc.errors import ArgumentError
from rrfunc.ir.signature import Assumption, Parameter, read_by_formulas

SHAPES_KEPT = 256


class Binding(NamedTuple):
    """All that one launch works on. `views` and `scalars` go by the parameter's name, `values` by the `Argument`'s.

    A scalar is an array of rank 0. `shapes` is shared between launches, and must not be changed.
    """

    shapes: Shapes
    views: dict[str, View]
    scalars: dict[str, Array]
    outputs: tuple[Any, ...]
    is_empty: bool
    """Whether there is nothing to compute."""
    numbers: Mapping[int, Any] = MappingProxyType({})
    """The arguments that only formulas read, by position."""

    @property
    def values(self) -> dict[str, int]:
        return self.shapes.values

    @property
    def device(self) -> str:
        return next((view.device for view in self.views.values()), HOST)

    @property
    def result(self) -> Any:
        """What the call returns: its one output, or a tuple of them."""
        return self.outputs[0] if len(self.outputs) == 1 else self.outputs


class Binder:
    """Checks calls of one kernel. Make it once: it remembers the shapes that it has seen."""

    def __init__(self, parameters: Sequence[Parameter], assumptions: Sequence[Assumption] = ()) -> None:
        self.pointers = [each for each in parameters if not each.by_value]
        self._inputs = [each for each in parameters if each.role == "input"]
        self.outputs = sorted((each for each in parameters if each.role == "output"), key=lambda each: each.position)
        self.derived = [each for each in parameters if each.role == "derived"]
        self._on_host = {each.name for each in read_by_formulas(parameters)}
        self._arity = max((each.position + 1 for each in self._inputs), default=0)
        self.solve = lru_cache(SHAPES_KEPT)(ShapeRules(self.pointers, assumptions).solve)

    def bind(self, arguments: Sequence[Any], out: Any = None) -> Binding:
        """The call with every array that it needs, for work on the host."""
        return self.complete(self.check(arguments, out))

    def check(self, arguments: Sequence[Any], out: Any = None) -> Binding:
        """The call with the arrays that it gave. `out` is an array, or a tuple of an array or None for each output."""
        if len(arguments) != self._arity:
            labels = {each.position: each.label for each in reversed(self._inputs)}
            listed = ", ".join(label for _, label in sorted(labels.items()))
            raise ArgumentError(f"the kernel takes {self._arity} arguments ({listed}), and was given {len(arguments)}")
        outputs = dict(zip([each.name for each in self.outputs], as_outputs(out, len(self.outputs)), strict=True))
        supplied = [(each, arguments[each.position]) for each in self._inputs]
        supplied += [(each, outputs[each.name]) for each in self.outputs if outputs[each.name] is not None]
        views: dict[str, View] = {}
        scalars: dict[str, Array] = {}
        numbers: dict[int, Any] = {}
        for parameter, value in supplied + [(each, None) for each in self.derived]:
            try:
                if parameter.name in self._on_host:
                    numbers[parameter.position] = accept_python_number(value, parameter.dtype)
                elif parameter.formula:
                    scalars[parameter.name] = accept_scalar(derive(parameter, numbers), parameter.dtype)
                elif parameter.by_value:
                    scalars[parameter.name] = accept_scalar(value, parameter.dtype)
                else:
                    views[parameter.name] = accept_array(value, parameter)
            except ArgumentError as error:
                raise ArgumentError(f"{parameter.label}: {error}") from None

        shapes = self.solve(tuple(views[each.name].geometry if each.name in views else None for each in self.pointers))
        _check_memory([(each, views[each.name]) for each in self.pointers if each.name in views])
        is_empty = any(0 in shapes.geometries[each.name].shape for each in self.outputs)
        return Binding(shapes, views, scalars, tuple(outputs.values()), is_empty, numbers)

    def complete(self, binding: Binding) -> Binding:
        """Allocate on the host what a checked call lacks. Outputs are tensors if its first array is one."""
        views, outputs = dict(binding.views), list(binding.outputs)
        makes_tensors = is_torch(next((view.owner for view in views.values()), None))
        for parameter in self.pointers:
            if parameter.name not in views:
                geometry = binding.shapes.geometries[parameter.name]
                if parameter.role == "output" and makes_tensors:
                    array = torch_allocator(geometry, HOST)()
                else:
                    array = numpy_array(geometry, zeroed=parameter.role == "zeroed_scratch")
                views[parameter.name] = view_of(array)._replace(geometry=geometry)
                if parameter.role == "output":
                    outputs[self.outputs.index(parameter)] = array
        return binding._replace(views=views, outputs=tuple(outputs))


def as_outputs(out: Any, count: int) -> Sequence[Any]:
    if out is None:
        return (None,) * count
    outputs = out if isinstance(out, tuple | list) else (out,)
    if len(outputs) != count:
        raise ArgumentError(f"out must hold an array or None for each of {count} outputs, and holds {len(outputs)}")
    return outputs


def _check_memory(given: list[tuple[Parameter, View]]) -> None:
    for parameter, view in given:
        name = parameter.label
        if view.device != given[0][1].device:
            other = f"{given[0][0].label} is on {given[0][1].device}"
            raise ArgumentError(f"{name} is on {view.device}, and {other}; move them to one device")
        if view.address % (align := max(parameter.align, parameter.bits // 8, 1)) and 0 not in view.geometry.shape:
            raise ArgumentError(
                f"{name} starts {view.address % align} bytes past a multiple of {align}, which is the alignment that "
                "this kernel assumes; pass a copy, or compile with a smaller align, as rr.jit does"
            )
        if parameter.role != "output":
            continue
        if not view.writable:
            raise ArgumentError(f"{name} is read-only; pass an array that can be written, or leave out `out`")
        for source, read in given:
            is_in_place = source.elementwise and is_same_array(view, read)
            if source is not parameter and not is_in_place and share_memory(view, read):
                raise ArgumentError(
                    f"{name} overlaps {source.label}, which it would overwrite while that is in use; "
                    "pass an array of its own"
                )
