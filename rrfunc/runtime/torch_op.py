"""A function as a PyTorch custom operator, which `torch.compile` keeps in its graph."""

import ast
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

from rrfunc.binding.allocation import torch_dtype
from rrfunc.errors import ArgumentError
from rrfunc.frontend import Scalar, ScaledTensor, Tensor
from rrfunc.numerics.block_scaled import BlockScaled
from rrfunc.numerics.dtypes import as_dtype, bool_, f64, i64
from rrfunc.numerics.layouts import Digit, Layout
from rrfunc.numerics.stored import Stored
from rrfunc.runtime.jit import Jit

_SCHEMA = "(Tensor[] tensors, Scalar[] numbers, str recipe) -> Tensor[]"
_serial = itertools.count()


def torch_op(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`rr.jit(function, **options)` behind an operator in `torch.ops.rrfunc`. It has no gradient.

    It takes tensors, Python numbers, and `BlockScaled` or `Stored` values that hold tensors.
    """
    try:
        import torch
    except ImportError:
        raise ArgumentError("torch_op needs PyTorch: pip install 'rrfunc[torch]'") from None
    jitted = function if isinstance(function, Jit) and not options else Jit(function, **options)

    def run(tensors: list[Any], numbers: list[Any], recipe: str) -> list[Any]:
        sources = iter(tensors), iter(numbers)
        result = jitted(*[_argument(step, *sources) for step in _steps(recipe)])
        return list(result) if isinstance(result, tuple) else [result]

    def empty_results(tensors: list[Any], numbers: list[Any], recipe: str) -> list[Any]:
        sources = iter(tensors), iter(numbers)
        specs, shapes = zip(*[_outline(step, *sources) for step in _steps(recipe)], strict=True)
        traced = jitted.traced(specs)
        shape = traced.extents.output_shape(shapes)
        return [tensors[0].new_empty(shape, dtype=torch_dtype(each.dtype)) for each in traced.outputs]

    name = re.sub(r"\W", "_", getattr(function, "__name__", "kernel"), flags=re.ASCII).strip("_")
    operator = torch.library.custom_op(f"rrfunc::op{next(_serial)}_{name}", run, mutates_args=(), schema=_SCHEMA)
    operator.register_fake(empty_results)

    @functools.wraps(function, updated=())
    def call(*arguments: Any) -> Any:
        tensors: list[Any] = []
        numbers: list[Any] = []
        steps = [_step(each, tensors, numbers) for each in arguments]
        if not tensors or not all(isinstance(each, torch.Tensor) for each in tensors):
            raise ArgumentError("every array given to a PyTorch operator must be a tensor, and one at least is needed")
        results = operator(tensors, numbers, f"[{', '.join(steps)}]")
        return results[0] if len(results) == 1 else tuple(results)

    return call


def _step(value: Any, tensors: list[Any], numbers: list[Any]) -> str:
    """An operator takes only plain values, so how to put an argument together again goes with it as a literal."""
    if isinstance(value, BlockScaled):
        parts = _step(value.stored_data, tensors, numbers), _step(value.stored_scales, tensors, numbers)
        return f"('scaled', {parts[0]}, {parts[1]}, {value.axis}, {value.block})"
    if isinstance(value, Stored):
        tensors.append(value.storage)
        layout = value.layout
        order = layout and (
            layout.name,
            layout.unit,
            tuple([(d.axis, d.stride, d.size) for d in layout.digits]),
            layout.pitch,
        )
        return f"('stored', '{value.dtype.name}', {value.shape}, {value.axis}, {order})"
    if isinstance(value, (bool, int, float)):
        numbers.append(value)
        return f"('number', '{'bool' if isinstance(value, bool) else 'i64' if isinstance(value, int) else 'f64'}')"
    tensors.append(value)
    return "('tensor',)"


_steps: Callable[[str], list[tuple[Any, ...]]] = functools.lru_cache(1024)(ast.literal_eval)
_PYTHON_TYPES = {bool_.name: bool, i64.name: int, f64.name: float}


def _argument(step: tuple[Any, ...], tensors: Iterator[Any], numbers: Iterator[Any]) -> Any:
    match step:
        case "scaled", data, scales, axis, block:
            return BlockScaled(
                _argument(data, tensors, numbers), _argument(scales, tensors, numbers), axis, block=block
            )
        case "stored", dtype, shape, axis, order:
            layout = order and Layout(order[0], order[1], tuple(map(Digit._make, order[2])), order[3])
            return Stored(next(tensors), dtype, shape, axis, layout)
        case "number", dtype:
            return _PYTHON_TYPES[dtype](next(numbers))
    return next(tensors)


def _outline(step: tuple[Any, ...], tensors: Iterator[Any], numbers: Iterator[Any]) -> tuple[Any, Any]:
    """A spec that gives the right types and broadcasting, and the shape, whose sizes may be symbolic."""
    match step:
        case "scaled", data, scales, axis, block:
            (data, shape), (scales, _) = _outline(data, tensors, numbers), _outline(scales, tensors, numbers)
            return ScaledTensor(data, Tensor(scales.dtype, len(shape)), axis, block), shape
        case "stored", dtype, shape, *_:
            next(tensors)
        case "number", dtype:
            return Scalar(dtype, weak=True), ()
        case _:
            tensor = next(tensors)
            dtype, shape = as_dtype(tensor.dtype), tensor.shape
    return Tensor(dtype, len(shape), [1 if size == 1 else None for size in shape]), shape
