"""Sizes and strides against what the kernel assumes of them. Addresses play no part, so results can be kept."""

from collections.abc import Sequence
from typing import NamedTuple

from rrfunc.arrays.binding.allocation import fitting_strides
from rrfunc.arrays.binding.overlap import overlaps_itself, rows_overlap
from rrfunc.arrays.views import Geometry
from rrfunc.errors import ArgumentError
from rrfunc.ir.expressions import Argument, Expr, Literal
from rrfunc.ir.host_indices import HostIndices
from rrfunc.ir.signature import SPAN_LIMIT, Assumption, Parameter
from rrfunc.ir.traversal import leaves

_LOOSEN = "or compile with a Tensor that allows it, as rr.jit does"


class Shapes(NamedTuple):
    """The value of each `Argument`, and the geometry of each pointer parameter, given or to be made."""

    values: dict[str, int]
    geometries: dict[str, Geometry]


class _Place(NamedTuple):
    """Where a value came from."""

    parameter: Parameter
    what: str
    axis: int

    def __str__(self) -> str:
        return f"the {self.what} of axis {self.axis} of {self.parameter.label}"


class ShapeRules:
    def __init__(self, pointers: Sequence[Parameter], assumptions: Sequence[Assumption]) -> None:
        self._pointers = pointers
        self._shapes = [HostIndices(each.shape) for each in pointers]
        # What concerns the inputs alone is checked before any output's shape is worked out from them.
        of_inputs = _names(*(expr for each in pointers if each.role == "input" for expr in each.sizes + each.strides))
        conditions = [(each, sorted(_names(each.condition)), HostIndices([each.condition])) for each in assumptions]
        self._early = [each for each in conditions if of_inputs.issuperset(each[1])]
        self._late = [each for each in conditions if not of_inputs.issuperset(each[1])]
        derived = [expr for each in pointers for expr in each.sizes + each.strides if expr.operands]
        self._derived = {expr: HostIndices([expr]) for expr in derived}

    def solve(self, given: tuple[Geometry | None, ...]) -> Shapes:
        """`given` has an entry for each pointer: None for those that the launch is to make."""
        solution = _Solution()
        geometries = list(given)
        inputs = [index for index, each in enumerate(self._pointers) if each.role == "input"]
        others = [index for index, each in enumerate(self._pointers) if each.role != "input"]
        for index in inputs:
            if geometry := geometries[index]:
                solution.match(self._pointers[index], geometry)
        solution.settle()
        self._check(self._early, solution)
        for index in others:
            parameter, geometry = self._pointers[index], geometries[index]
            shape = tuple(self._shapes[index](solution.values))
            if geometry is None:
                strides = fitting_strides(parameter, shape)
                geometry = geometries[index] = Geometry(parameter.dtype, parameter.bits, shape, strides)
            elif geometry.shape != shape:
                raise ArgumentError(f"{parameter.label} has shape {geometry.shape}, and the result has {shape}")
            if overlaps_itself(geometry):
                raise ArgumentError(
                    f"{parameter.label} has strides {geometry.strides}, so some of its elements share memory; "
                    "pass an array of its own"
                )
            solution.match(parameter, geometry)
        solution.settle()
        self._check(self._late, solution)
        for expr, value, place in solution.deferred:
            if (needed := self._derived[expr](solution.values)[0]) != value:
                raise ArgumentError(f"{place} is {value}, and must be {needed} to fit the other arguments")
        named = zip(self._pointers, geometries, strict=True)
        return Shapes(solution.values, {each.name: geometry for each, geometry in named if geometry})

    def _check(self, assumptions: list[tuple[Assumption, list[str], HostIndices]], solution: "_Solution") -> None:
        for assumption, names, condition in assumptions:
            if not condition(solution.values)[0]:
                facts = " and ".join(f"{solution.places[name]} is {solution.values[name]}" for name in names)
                raise ArgumentError(f"{assumption.message} ({facts})" if facts else assumption.message)


def _names(*expressions: Expr) -> set[str]:
    return {leaf.name for expr in expressions for leaf in leaves(expr) if isinstance(leaf, Argument)}


class _Solution:
    def __init__(self) -> None:
        self.values: dict[str, int] = {}
        self.places: dict[str, _Place] = {}
        self.deferred: list[tuple[Expr, int, _Place]] = []
        self._unconstrained: list[tuple[Argument, int, _Place]] = []

    def match(self, parameter: Parameter, geometry: Geometry) -> None:
        for axis, (expr, size) in enumerate(zip(parameter.sizes, geometry.shape, strict=True)):
            self._equate(expr, size, _Place(parameter, "size", axis))
        low, high = geometry.span
        if high - low > SPAN_LIMIT and not parameter.large:
            raise ArgumentError(
                f"{parameter.label} spans {high - low} bytes, and this kernel takes at most {SPAN_LIMIT}; "
                "compile it with Tensor(..., large=True), as rr.jit does"
            )
        stored = zip(parameter.strides, geometry.strides, geometry.stored_shape, strict=True)
        for axis, (expr, stride, size) in enumerate(stored):
            if size > 1 and high > low:
                self._equate(expr, stride, _Place(parameter, "stride", axis))
            elif isinstance(expr, Argument):
                self._unconstrained.append((expr, (high - low) * 8 // geometry.bits, _Place(parameter, "stride", axis)))
        free = [axis for axis, stride in enumerate(parameter.strides) if not isinstance(stride, Literal)]
        if parameter.align * 8 > max(parameter.bits, 8) and rows_overlap(geometry, free):
            raise ArgumentError(
                f"{parameter.label} has strides {geometry.strides}, so its rows overlap, which a kernel that "
                f"assumes {parameter.align}-byte alignment cannot read; pass a copy, {_LOOSEN}"
            )

    def settle(self) -> None:
        """A stride that moves nowhere is taken to be what a contiguous array would have."""
        for argument, extent, place in self._unconstrained:
            if argument.name not in self.values:
                least = max(extent, argument.low, 1)
                most = argument.high - argument.high % argument.multiple
                self._equate(argument, min(least + -least % argument.multiple, most), place)

    def _equate(self, expr: Expr, value: int, place: _Place) -> None:
        remedy = f"pass {'another shape' if place.what == 'size' else 'a copy with such strides'}, {_LOOSEN}"
        if isinstance(expr, Literal):
            if value != expr.value:
                raise ArgumentError(f"{place} is {value}, and this kernel takes only {expr.value}; {remedy}")
        elif not isinstance(expr, Argument):
            self.deferred.append((expr, value, place))
        elif (known := self.values.setdefault(expr.name, value)) != value:
            raise ArgumentError(f"{place} is {value}, and must equal {self.places[expr.name]}, which is {known}")
        elif not expr.low <= value <= expr.high:
            raise ArgumentError(f"{place} is {value}, and this kernel takes {expr.low} to {expr.high}; {remedy}")
        elif value % expr.multiple:
            raise ArgumentError(f"{place} is {value}, and this kernel takes multiples of {expr.multiple}; {remedy}")
        else:
            self.places.setdefault(expr.name, place)
