"""Random arguments that fit a kernel's parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from rrfunc.arrays.arranging import pad_for_layout
from rrfunc.arrays.binding.allocation import fitting_strides, numpy_array
from rrfunc.arrays.binding.binder import Binder
from rrfunc.arrays.block_scaled import BlockScaled
from rrfunc.arrays.stored import Stored
from rrfunc.arrays.views import Geometry, Shape
from rrfunc.ir.evaluate import Array
from rrfunc.ir.expressions import Literal
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.operations import TensorContraction
from rrfunc.ir.signature import Parameter, read_by_formulas
from rrfunc.numerics.dtypes import DataType, as_dtype, bool_, e8m0
from rrfunc.numerics.layouts import Layout

EXACT_LIMIT = 3
"""Exactly summable elements are whole numbers no larger than this."""
SCALE_EXPONENT = 2
"""Scales are powers of two, with exponents no larger than this."""
_JUNK = 0x3C


def _sprinkled(rng: np.random.Generator, values: Array, edges: Array, lead: bool) -> Array:
    """Edge cases in a third of the places. If they also `lead`, a failure on one of them shrinks to a few elements."""
    mixed = np.where(rng.random(np.shape(values)) < 1 / 3, rng.choice(edges, np.shape(values)), values)
    if lead:
        mixed.flat[: edges.size] = edges[: mixed.size]
    return mixed


def _values(rng: np.random.Generator, dtype: DataType, shape: Shape, kind: str, lead: bool) -> Array:
    """`kind` is "exact", "scale", "real" or "awkward", which adds zeros of both signs, extremes and NaN."""
    values: Any
    if dtype is e8m0 or kind == "scale":
        values = 2.0 ** rng.integers(-SCALE_EXPONENT, SCALE_EXPONENT + 1, shape)
    elif dtype is bool_:
        values = rng.integers(0, 2, shape)
    elif kind == "exact":
        values = rng.integers(0 if dtype.is_unsigned else -EXACT_LIMIT, EXACT_LIMIT + 1, shape)
    elif dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        values = rng.integers(limits.min, limits.max, shape, dtype.numpy, endpoint=True)
        edges = np.array([limits.min, limits.max, 0, 1], dtype.numpy)
        values = _sprinkled(rng, values, edges, lead)
    else:
        values = rng.standard_normal(shape) * 2.0 ** rng.integers(-2, 3, shape)
        if kind == "awkward":
            info = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
            edges = np.array([-0.0, 0.0, np.inf, -np.inf, np.nan, float(info.max), float(info.smallest_subnormal), 1.0])
            values = _sprinkled(rng, values, edges, lead)
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype.numpy)


def _with_poisoned_padding(values: Array, axis: int, layout: Layout) -> Stored:
    """Every bit of the padding is set, which is a NaN in most types that have one."""
    whole = pad_for_layout(values, layout, axis)
    whole[...] = np.full(whole.itemsize, (1 << min(as_dtype(whole.dtype).bits, 8)) - 1, np.uint8).view(whole.dtype)
    whole[tuple(map(slice, values.shape))] = values
    stored = Stored.of(whole, axis, layout)
    return Stored(stored.storage, stored.dtype, values.shape, axis, layout)


def placed(parameter: Parameter, values: Array, gap: int) -> Any:
    """The values in memory that suits the parameter, with junk in the `gap` after each row."""
    if parameter.layout:
        assert parameter.k_axis is not None
        return _with_poisoned_padding(values, parameter.k_axis, parameter.layout)
    if parameter.bits < 8:
        units = [isinstance(stride, Literal) and stride.value == 1 for stride in parameter.strides]
        return Stored.of(values, units.index(True)) if parameter.part else values
    strides = fitting_strides(parameter, tuple(size + gap for size in values.shape))
    array = numpy_array(Geometry(parameter.dtype, parameter.bits, values.shape, strides), zeroed=False)
    if isinstance(array.base, np.ndarray):
        array.base[...] = _JUNK
    array[...] = values
    return array


def make_arguments(
    graph: KernelGraph, shapes: Mapping[str, Shape], like: Sequence[Any], seed: int, *, exact: bool
) -> tuple[Any, ...]:
    """`shapes` goes by the name of each input, and `like` has the axis and block of each `BlockScaled` at its position.

    Sums of `exact` arguments do not round. Otherwise they are real numbers, and where no product would smear
    them over whole rows, infinities and NaNs too.
    """
    rng = np.random.default_rng(seed)
    has_product = bool(graph.control.tags_of(TensorContraction) or graph.workgroup_size)
    arguments: dict[int, Any] = {}
    on_host = read_by_formulas(graph.parameters)
    for each in (parameter for parameter in graph.parameters if parameter.role == "input"):
        rough = "awkward" if each.elementwise or not has_product else "real"
        kind = "scale" if each.part == "scales" else "exact" if exact else rough
        values = _values(rng, each.dtype, shapes[each.name], kind, lead=seed % 2 == 0)
        value = values[()] if each.by_value else placed(each, values, seed % 3)
        if each in on_host:
            value = value.item()
        if each.part and not isinstance(value, Stored):
            value = Stored(value, each.dtype)
        if each.part == "scales":
            value = BlockScaled(
                arguments[each.position], value, like[each.position].axis, block=like[each.position].block
            )
        arguments[each.position] = value
    return tuple(value for _, value in sorted(arguments.items()))


def summable_like(graph: KernelGraph, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Exactly summable arguments with the shapes of these."""
    views = Binder(graph.parameters, graph.assumptions).bind(arguments).views
    shapes = {each.name: () if each.by_value else views[each.name].geometry.shape for each in graph.parameters}
    return make_arguments(graph, shapes, arguments, 0, exact=True)
