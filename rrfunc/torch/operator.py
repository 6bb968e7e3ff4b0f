"""A function as a PyTorch custom operator, which `torch.compile` keeps in its graph."""

import ast
import functools
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from rrfunc.arrays.binding.allocation import torch_dtype
from rrfunc.arrays.block_scaled import BlockScaled
from rrfunc.arrays.pytorch import is_being_traced, refuse_gradient
from rrfunc.arrays.stored import Stored
from rrfunc.arrays.views import TORCH_FP4_PAIRS, is_torch, paired_axis, refuse_tangent, replaced
from rrfunc.errors import ArgumentError, CommandError
from rrfunc.frontend import Scalar, ScaledTensor, Spec, Tensor
from rrfunc.numerics.dtypes import as_dtype, bool_, f64, i64
from rrfunc.numerics.layouts import Digit, Layout
from rrfunc.runtime.extents import Extents
from rrfunc.runtime.jit import Jit

_SCHEMA = "(Tensor[] tensors, Scalar[] numbers, str recipe, str promise) -> Tensor[]"
"""In a graph, the promise gives the results' types and shape, which puts them in the key of Inductor's cache."""
_NOT_TENSORS = "every array given to a PyTorch operator must be a tensor, and one at least is needed"
_serial = itertools.count()


def torch_op(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`rr.jit(function, **options)` behind an operator in `torch.ops.rrfunc`. A backward pass through it raises.

    It takes tensors, Python numbers, and `BlockScaled` or `Stored` values that hold tensors.
    """
    try:
        import torch
    except ImportError:
        raise ArgumentError("torch_op needs PyTorch: pip install 'rrfunc[torch]'") from None
    if unknown := options.keys() - {"device", "schedule", "pipeline"}:
        raise ArgumentError(f"torch_op takes jit's options device, schedule and pipeline, not {min(unknown)}")
    jitted = function if isinstance(function, Jit) and not options else Jit(function, **options)
    promises = SimpleNamespace(edition="")  # A string, since `torch.compile` would make an integer symbolic.

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def promise_for(recipe: str, edition: str) -> str:
        """`torch.compile` watches `edition`, and compiles again once it has changed."""
        traced = jitted.traced(_specs(recipe))
        return repr(([each.dtype.name for each in traced.outputs], traced.extents.output))

    def run(tensors: list[Any], numbers: list[Any], recipe: str, promise: str) -> list[Any]:
        sources = iter(tensors), iter(numbers)
        result = jitted(*[_argument(step, *sources) for step in _literal(recipe)])
        results = list(result) if isinstance(result, tuple) else [result]
        if promise and [(each.shape, each.dtype) for each in results] != _promised(tensors, recipe, promise):
            promises.edition = str(next(_serial))
            raise CommandError(
                f"what {name} captures has changed the types or the shape of its results since the graph that calls "
                "it was made; call again, and torch.compile will make a new one"
            )
        return results

    def empty_results(tensors: list[Any], numbers: list[Any], recipe: str, promise: str) -> list[Any]:
        promised = _promised(tensors, recipe, promise or promise_for(recipe, promises.edition))
        return [tensors[0].new_empty(shape, dtype=dtype) for shape, dtype in promised]

    name = re.sub(r"\W", "_", getattr(function, "__name__", "kernel"), flags=re.ASCII).strip("_")
    operator = torch.library.custom_op(f"rrfunc::op{next(_serial)}_{name}", run, mutates_args=(), schema=_SCHEMA)
    operator.register_fake(empty_results)
    operator.register_autograd(functools.partial(_backward, _refusal()), setup_context=_note_inputs)

    @functools.wraps(function, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        if keywords:
            raise ArgumentError(f"a PyTorch operator takes its arguments by position, not as {', '.join(keywords)}")
        tensors: list[Any] = []
        numbers: list[Any] = []
        recipe = f"[{', '.join([_step(each, tensors, numbers) for each in arguments])}]"
        if not tensors or not all(isinstance(each, torch.Tensor) for each in tensors):
            raise ArgumentError(_NOT_TENSORS)
        for each in tensors:
            refuse_tangent(each)
        is_for_graph = torch.compiler.is_compiling() or is_being_traced()
        promise = promise_for(recipe, promises.edition) if is_for_graph else ""
        try:
            results = operator(tensors, numbers, recipe, promise)
        except OverflowError:
            raise ArgumentError("a PyTorch operator takes no integer of over 64 bits; pass a float") from None
        return results[0] if len(results) == 1 else tuple(results)

    return call


def _promised(tensors: list[Any], recipe: str, promise: str) -> list[tuple[Any, Any]]:
    """The shape and type of each result. Sizes may be symbolic."""
    dtypes, extents = _terms(promise)
    remaining = iter(tensors)
    shape = extents.output_shape([_shape(step, remaining) for step in _literal(recipe)])
    return [(shape, dtype) for dtype in dtypes]


@functools.lru_cache(1024)
def _terms(promise: str) -> tuple[list[Any], Extents]:
    dtypes, origins = ast.literal_eval(promise)
    return [torch_dtype(as_dtype(each)) for each in dtypes], Extents(origins, ())


def _note_inputs(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.inputs = [(each.shape, each.dtype) if each.requires_grad else None for each in inputs[0]]


def _backward(refusal: Any, context: Any, gradients: list[Any]) -> tuple[Any, ...]:
    """`torch.compile` traces this before the forward pass has run, so then it must only plan to raise."""
    given = [each for each in gradients if each is not None]
    if all(type(each) is sys.modules["torch"].Tensor for each in given):
        refuse_gradient()
    others = context.needs_input_grad[1:]
    planned = [each and refusal(given, *each) for each in context.inputs]
    return planned, *[[None] * len(each) if isinstance(each, list) else None for each in others]


@functools.cache
def _refusal() -> Any:
    def refuse(gradients: list[Any], shape: list[int], dtype: Any) -> Any:
        """A compiled graph's backward pass runs whole, with zeros for the results that the loss does not use."""
        if any(each.any() for each in gradients):
            refuse_gradient()
        return gradients[0].new_zeros(shape, dtype=dtype)

    schema = "(Tensor[] gradients, SymInt[] shape, ScalarType dtype) -> Tensor"
    operator = sys.modules["torch"].library.custom_op("rrfunc::no_gradient", refuse, mutates_args=(), schema=schema)
    operator.register_fake(lambda gradients, shape, dtype: gradients[0].new_empty(shape, dtype=dtype))
    return operator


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
    if not is_torch(value):
        raise ArgumentError(_NOT_TENSORS)
    tensors.append(value)
    axis = paired_axis(value.shape, value.stride()) if str(value.dtype) == TORCH_FP4_PAIRS else None
    sizes = ["1" if size == 1 and each != axis else "None" for each, size in enumerate(value.shape)]
    return f"('tensor', '{value.dtype if axis is None else 'fp4'}', [{', '.join(sizes)}], {axis})"


_literal: Callable[[str], Any] = functools.lru_cache(1024)(ast.literal_eval)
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


@functools.lru_cache(1024)
def _specs(recipe: str) -> tuple[Spec, ...]:
    """They give the right types and broadcasting."""
    return tuple(map(_spec, _literal(recipe)))


def _spec(step: tuple[Any, ...]) -> Any:
    match step:
        case "scaled", data, scales, axis, block:
            data = _spec(data)
            return ScaledTensor(data, Tensor(_spec(scales).dtype, data.rank), axis, block)
        case "number", dtype:
            return Scalar(dtype, weak=True)
    _, dtype, sizes, *_ = step
    return Tensor(dtype, len(sizes), [1 if size == 1 else None for size in sizes])


def _shape(step: tuple[Any, ...], tensors: Iterator[Any]) -> Any:
    match step:
        case "scaled", data, scales, *_:
            shape, _ = _shape(data, tensors), _shape(scales, tensors)
            return shape
        case "stored", _, shape, *_:
            next(tensors)
            return shape
        case "number", _:
            return ()
    shape, axis = next(tensors).shape, step[-1]
    return shape if axis is None else replaced(shape, axis, 2 * shape[axis])
