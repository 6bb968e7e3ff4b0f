"""Makes a `Command` by calling a Python function on stand-ins for its arguments."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

from attrs import evolve
from pyrsistent import pvector

from rrfunc.errors import CommandError
from rrfunc.frontend import operations as ops
from rrfunc.frontend.command import Command
from rrfunc.frontend.inference import ValueType, require_one_shape
from rrfunc.frontend.specs import Scalar, ScaledTensor, Spec, Tensor
from rrfunc.frontend.traced import Recording
from rrfunc.ir.signature import SPAN_LIMIT, WIDEST_ACCESS


def trace(function: Callable[..., Any], *specs: Spec) -> Command:
    """The command that computes `function`, whose result is one value or a tuple of them.

    Each output is row-major, and as well aligned as the inputs and its shape allow; see `Command.with_outputs`.
    """
    labels = argument_labels(function, len(specs))
    recording = Recording(getattr(function, "__name__", "kernel"))
    arguments = recording.arguments
    for label, spec in zip(labels, specs, strict=True):
        if not isinstance(spec, Spec):
            raise CommandError(f"{label} needs a Tensor, Scalar or ScaledTensor, not {type(spec).__name__}")
        declared = recording.add(evolve(spec, label=spec.label or label)).tag
        arguments.append(recording.add((ops.LoadScalar if isinstance(spec, Scalar) else ops.LoadTiled)(declared)))
    returned = function(*arguments)
    if returned is None or (isinstance(returned, tuple | list) and not returned):
        raise CommandError("the traced function returned nothing; return the values that the kernel is to store")
    results = [recording.adopt(each) for each in (returned if isinstance(returned, tuple | list) else [returned])]
    require_one_shape(each.type for each in results)
    tiled = any(each.type.has_product for each in results)
    tensors = [each.data if isinstance(each, ScaledTensor) else each for each in specs if not isinstance(each, Scalar)]
    for result in results:
        output = recording.add(_output(result.type, tensors)).tag
        recording.add((ops.StoreTiled if tiled else ops.StoreLinear)(result.tag, output))
    return recording.command if tiled else _with_linear_loads(recording.command)


def argument_labels(function: Callable[..., Any], count: int) -> list[str]:
    if not callable(function):
        raise CommandError(f"only a function can be traced, not {type(function).__name__}")
    try:
        bound = inspect.signature(function).bind(*range(count))
    except ValueError:  # A function written in C need not have a signature.
        return [f"argument {position}" for position in range(count)]
    except TypeError as error:
        raise CommandError(f"the function cannot take {count} argument{'s' * (count != 1)}: {error}") from None
    labels = []
    for name, given in bound.arguments.items():
        labels += [f"{name}[{index}]" for index in range(len(given))] if isinstance(given, tuple) else [name]
    return labels


def _output(value: ValueType, inputs: Sequence[Tensor]) -> Tensor:
    element = max(value.dtype.bits // 8, 1)
    aligned = [each.align for each in inputs if each.align * 8 > max(each.dtype.bits, 8)]
    align = min(max(aligned, default=1), WIDEST_ACCESS)
    if len(value.shape) > 1:
        last = value.shape[-1]
        align = math.gcd(align, (last.multiple if last.size is None else last.size) * element)
    sizes = [each.size for each in value.shape]
    return Tensor(
        value.dtype,
        len(sizes),
        sizes,
        align=max(align, element),
        multiples=[each.multiple if each.size is None else 1 for each in value.shape],
        large=any(each.large for each in inputs) or math.prod(size or 1 for size in sizes) * element > SPAN_LIMIT // 2,
    )


def _with_linear_loads(command: Command) -> Command:
    linear = [ops.LoadLinear(each.source) if isinstance(each, ops.LoadTiled) else each for each in command.operations]
    return Command.of_known_types(pvector(linear), command.name, command.types)
