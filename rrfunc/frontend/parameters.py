"""The kernel's parameters, from the tensors and scalars that a command declares."""

from typing import Literal as OneOf
from typing import TypeAlias

from attrs import evolve

from rrfunc.errors import CommandError, LimitError
from rrfunc.frontend import operations as ops
from rrfunc.frontend.command import Command
from rrfunc.frontend.specs import Scalar, ScaledTensor, Tensor
from rrfunc.ir.expressions import Argument, Expr, literal
from rrfunc.ir.signature import Parameter
from rrfunc.numerics.layouts import pre_swizzle_scale, pre_tile

PARAMETER_LIMIT = 128

Part: TypeAlias = OneOf["data", "scales"] | None
Key: TypeAlias = tuple[int, Part]
"""The tag of a declaration, and which part of it if it is a `ScaledTensor`."""


def declared_tag(command: Command, tag: int) -> int:
    """Of the tensor or scalar that the operation at `tag` loads."""
    while isinstance(operation := command.operations[tag], ops.Load | ops.SubTileTranspose):
        tag = operation.source
    return tag


def declare_parameters(command: Command) -> dict[Key, Parameter]:
    """In the order of their tags. Each input starts out `elementwise`, and each output with no `shape`."""
    inputs, outputs = command.inputs, command.outputs
    if len(inputs) + len(outputs) > PARAMETER_LIMIT:
        raise LimitError(f"a kernel takes at most {PARAMETER_LIMIT} arguments and outputs; split it into several")
    found: dict[Key, Parameter] = {}
    for position, (tag, spec) in enumerate(inputs.items()):
        label = spec.label or f"argument {position}"
        if isinstance(spec, Scalar):
            bits = max(spec.dtype.bits, 8)
            scalar = Parameter(f"Scalar_{tag}", label, "input", spec.dtype, bits, position, align=bits // 8)
            found[tag, None] = evolve(scalar, by_value=not spec.by_pointer, elementwise=not spec.by_pointer)
        elif isinstance(spec, ScaledTensor):
            data = _tensor(spec.data, f"Tensor_{tag}", label, "input", position, "data")
            found[tag, "data"] = evolve(data, block=spec.block)
            scales = f"the scales of {label}"
            found[tag, "scales"] = _tensor(spec.scales, f"Tensor_{tag}_scales", scales, "input", position, "scales")
        else:
            found[tag, None] = _tensor(spec, f"Tensor_{tag}", label, "input", position)
    for position, (tag, tensor) in enumerate(outputs.items()):
        label = tensor.label or ("out" if len(outputs) == 1 else f"out[{position}]")
        found[tag, None] = _tensor(tensor, f"Tensor_{tag}", label, "output", position)
    _add_layouts(command, found)
    return dict(sorted(found.items(), key=lambda item: item[0][0]))


def _tensor(
    tensor: Tensor, name: str, label: str, role: OneOf["input", "output"], position: int, part: Part = None
) -> Parameter:
    bits = tensor.dtype.bits if role == "input" and tensor.rank else max(tensor.dtype.bits, 8)
    multiple = tensor.stride_multiple(bits)
    if bits < 8 and 1 not in tensor.strides:
        raise CommandError(f"{label} is {tensor.dtype}, which is packed, so one of its strides must be given as 1")
    for size, stride in zip(tensor.sizes, tensor.strides, strict=True):
        if stride is not None and stride != 1 and stride % multiple and (size != 1 or tensor.layout):
            raise CommandError(f"the stride {stride} of {label} is no whole multiple of its {tensor.align}-byte align")
    low, high = tensor.stride_range
    low = low if tensor.min_stride is None else tensor.min_stride + -tensor.min_stride % multiple
    sizes: list[Expr] = [
        Argument(f"{name}_size_{axis}", 0, tensor.size_limit, tensor.multiples[axis]) if size is None else literal(size)
        for axis, size in enumerate(tensor.sizes)
    ]
    strides: list[Expr] = [
        Argument(f"{name}_stride_{axis}", low, high, multiple) if stride is None else literal(stride)
        for axis, stride in enumerate(tensor.strides)
    ]
    return Parameter(
        name,
        label,
        role,
        tensor.dtype,
        bits,
        position,
        part,
        sizes=tuple(sizes),
        strides=tuple(strides),
        align=tensor.align,
        large=tensor.large,
        layout=tensor.layout,
        k_axis=tensor.k_axis,
        elementwise=role == "input",
    )


def _add_layouts(command: Command, found: dict[Key, Parameter]) -> None:
    """Scales are swizzled first and tiled afterwards, in whichever order the command says so."""
    sub_tiles = {
        (declared_tag(command, each.source), each.tile, each.transposed and len(each.tile) == 2): None
        for each in command.operations
        if isinstance(each, ops.SubTileTranspose)
    }
    for tag, tile, transposed in sorted(sub_tiles, key=lambda each: -len(each[1])):
        parameter = found[tag, None]
        if len(tile) == 2:
            rows, k = tile if transposed else reversed(tile)
            k_axis = len(parameter.sizes) - 2 + transposed
            if parameter.k_axis not in (None, k_axis):
                raise CommandError(f"{parameter.label} is tiled along two different K axes; keep one SubTileTranspose")
            found[tag, None] = evolve(parameter, layout=pre_tile(rows, k, parameter.layout), k_axis=k_axis)
        elif parameter.layout is None:
            found[tag, None] = evolve(parameter, layout=pre_swizzle_scale(*tile))
        else:
            raise CommandError(f"{parameter.label} is already stored as {parameter.layout.name}; give it one swizzle")
    for parameter in found.values():
        if parameter.layout and parameter.role == "output":
            raise CommandError(f"{parameter.label} is an output, and only inputs can have a layout")
