"""The type and shape that each operation of a `Command` gives, and why an ill-formed one is refused."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Literal as OneOf
from typing import NamedTuple, TypeAlias

from rrfunc.dispatch import Visitor
from rrfunc.errors import CommandError
from rrfunc.frontend import operations as ops
from rrfunc.frontend.elements import apply
from rrfunc.frontend.promotion import Operand, constant, promote
from rrfunc.frontend.python_numbers import OPERATORS, result_type
from rrfunc.frontend.specs import BLOCK_LIMIT, RANK_LIMIT, Scalar, ScaledTensor, Tensor, as_axis, whole_number
from rrfunc.ir.expressions import DataFlowTag
from rrfunc.ir.operations import MERGES
from rrfunc.numerics.dtypes import DataType, bool_, f32, f64, i32, u32


class Extent(NamedTuple):
    """What is known of a size before launch."""

    size: int | None
    multiple: int = 1


Shape: TypeAlias = tuple[Extent, ...]
BROADCAST = Extent(1)


class ValueType(NamedTuple):
    """`origin` says what the tag stands for. A `loaded` value is a tensor's, through views and conversions only."""

    origin: OneOf["nothing", "tensor", "scalar", "loaded", "scaled", "computed"]
    dtype: DataType = bool_
    shape: Shape = ()
    weak: bool = False
    constant: Operand | None = None
    scaled_axis: int | None = None
    element: DataType | None = None
    """The type of a scaled value's stored elements."""
    has_product: bool = False
    """Whether it is computed from one, or from a reduction."""


Types: TypeAlias = Sequence[ValueType]

infer = Visitor[ValueType]("Command")
"""(operation, the types so far, the operations so far) -> its type"""


def describe(shape: Shape) -> str:
    return f"({', '.join('any' if each.size is None else str(each.size) for each in shape)})"


def _tagged(tag: int, types: Types) -> ValueType:
    if not isinstance(tag, int) or not 0 <= tag < len(types):
        raise CommandError(f"{tag!r} is not the tag of an earlier operation")
    return types[tag]


def _value(tag: int, types: Types) -> ValueType:
    found = _tagged(tag, types)
    if found.origin in ("nothing", "tensor", "scalar"):
        raise CommandError(f"operation {tag} gives no value; a Tensor or Scalar must be loaded first")
    return found


def _equal(lhs: Extent, rhs: Extent, complaint: str) -> Extent:
    if None not in (lhs.size, rhs.size) and lhs.size != rhs.size:
        raise CommandError(f"{complaint}: {lhs.size} is not {rhs.size}")
    return Extent(rhs.size if lhs.size is None else lhs.size, math.lcm(lhs.multiple, rhs.multiple))


def _broadcast(lhs: Shape, rhs: Shape) -> Shape:
    if lhs == rhs or not rhs or not lhs:
        return lhs or rhs
    complaint = f"the shapes {describe(lhs)} and {describe(rhs)} do not broadcast"
    pairs = zip_longest(reversed(lhs), reversed(rhs), fillvalue=BROADCAST)
    return tuple(b if a.size == 1 else a if b.size == 1 else _equal(a, b, complaint) for a, b in pairs)[::-1]


def _computed(dtype: DataType, shape: Shape, inputs: Types) -> ValueType:
    return ValueType("computed", dtype, shape, has_product=any(each.has_product for each in inputs))


@infer.register(object)
def _unknown(operation: object, *_: object) -> ValueType:
    raise CommandError(f"{operation!r} is not an operation; use a Tensor, a Scalar or a class of rrfunc.ops")


infer.register((ops.Scratch, ops.Nop))(lambda *_: ValueType("nothing"))
infer.register(Scalar)(lambda scalar, *_: ValueType("scalar", scalar.dtype, weak=scalar.weak))


@infer.register(Tensor)
def _tensor(tensor: Tensor, *_: object) -> ValueType:
    return ValueType("tensor", tensor.dtype, tuple(map(Extent, tensor.sizes, tensor.multiples)))


@infer.register(ScaledTensor)
def _scaled_tensor(spec: ScaledTensor, *_: object) -> ValueType:
    return _block_scaled(_tensor(spec.data), _tensor(spec.scales), spec.axis, spec.block)._replace(origin="tensor")


@infer.register(ops.Literal)
def _literal(operation: ops.Literal, *_: object) -> ValueType:
    operand = constant(operation.value, operation.dtype)
    return ValueType("computed", operand.dtype, weak=operand.weak, constant=operand)


@infer.register(ops.Load)
def _load(load: ops.Load, types: Types, _: object) -> ValueType:
    source = _tagged(load.source, types)
    needed = "scalar" if isinstance(load, ops.LoadScalar) else "tensor"
    if source.origin != needed:
        raise CommandError(f"{type(load).__name__} needs a {needed.title()}, and operation {load.source} is not one")
    return source._replace(origin="scaled" if source.element else "loaded" if source.shape else "computed")


@infer.register(ops.Store)
def _store(store: ops.Store, types: Types, operations: Sequence[ops.Operation]) -> ValueType:
    value, tensor = _value(store.value, types), _tagged(store.tensor, types)
    if not isinstance(operations[store.tensor], Tensor):
        raise CommandError(f"a store needs a plain Tensor, and operation {store.tensor} is not one")
    if value.dtype is not tensor.dtype:
        raise CommandError(f"cannot store {value.dtype} to a tensor of {tensor.dtype}; convert it with astype")
    complaint = f"cannot store a value of shape {describe(value.shape)} to a tensor of shape {describe(tensor.shape)}"
    if len(value.shape) != len(tensor.shape):
        raise CommandError(complaint)
    for pair in zip(value.shape, tensor.shape, strict=True):
        _equal(*pair, complaint)
    return ValueType("nothing")


def require_one_shape(outputs: Iterable[ValueType]) -> None:
    """As far as their types show. Sizes that are given at launch are compared then."""
    if len({tuple(extent.size == 1 for extent in each.shape) for each in outputs}) > 1:
        raise CommandError("all the outputs of a kernel must have one shape; compute the others in another kernel")


@infer.register(ops.View)
def _view(view: ops.View, types: Types, _: object) -> ValueType:
    source = _value(view.source, types)
    kept = [axis for axis in view.axes if axis is not None]
    if len(kept) != len(source.shape) or set(kept) != set(range(len(kept))):
        raise CommandError(f"the axes {view.axes} must name each of the value's {len(source.shape)} axes once")
    whole_number(len(view.axes), "a value's rank", 0, RANK_LIMIT)
    return source._replace(
        shape=tuple(BROADCAST if axis is None else source.shape[axis] for axis in view.axes),
        scaled_axis=None if source.scaled_axis is None else view.axes.index(source.scaled_axis),
    )


@infer.register(ops.Execute)
def _execute(execute: ops.Execute, types: Types, _: object) -> ValueType:
    inputs = [_value(tag, types) for tag in execute.operands]
    operands = tuple(each.constant or Operand(DataFlowTag(i, each.dtype), each.weak) for i, each in enumerate(inputs))
    if operands and all(each.weak for each in operands) and execute.function in OPERATORS and not execute.dtype:
        dtype = result_type(execute.function, [each.dtype for each in operands], (operands[-1].number or 0) < 0)
        result = Operand(DataFlowTag(0, dtype), weak=True)
    else:
        result = apply(execute.function, operands, execute.dtype)
    shape: Shape = ()
    for each in inputs:
        shape = _broadcast(shape, each.shape)
    if execute.function == "astype" and inputs[0].origin == "loaded":
        return inputs[0]._replace(dtype=result.dtype)
    return _computed(result.dtype, shape, inputs)._replace(weak=result.weak)


@infer.register(ops.Product)
def _product(product: ops.Product, types: Types, _: object) -> ValueType:
    lhs, rhs = _value(product.lhs, types), _value(product.rhs, types)
    depths = _depth(lhs, "left", len(lhs.shape) - 1), _depth(rhs, "right", max(len(rhs.shape) - 2, 0))
    _equal(*depths, f"cannot multiply the shapes {describe(lhs.shape)} and {describe(rhs.shape)}")
    columns = rhs.shape[-1:] if len(rhs.shape) > 1 else ()
    shape = _broadcast(lhs.shape[:-2], rhs.shape[:-2]) + lhs.shape[-2:-1] + columns
    dtype = product.accumulator or _accumulator(lhs.dtype, rhs.dtype)
    has_floats = lhs.dtype.is_float or rhs.dtype.is_float
    if (has_floats and not dtype.is_float) or (dtype is bool_ and not lhs.dtype is rhs.dtype is bool_):
        raise CommandError(f"cannot sum products of {lhs.dtype} and {rhs.dtype} in {dtype}; use a float or convert")
    return ValueType("computed", dtype, shape, has_product=True)


def _depth(operand: ValueType, side: str, axis: int) -> Extent:
    if not operand.shape:
        raise CommandError(f"the {side} operand of a product is a scalar; use * to scale a value")
    if operand.scaled_axis not in (None, axis):
        raise CommandError(f"the {side} operand's blocks must run along K, its axis {axis}, not {operand.scaled_axis}")
    return operand.shape[axis]


def _accumulator(lhs: DataType, rhs: DataType) -> DataType:
    if lhs.is_float or rhs.is_float:
        return f64 if f64 in (lhs, rhs) else f32
    common = promote(lhs, rhs)
    return i32 if common.is_integer and common.bits < 32 else common


@infer.register(ops.Reduce)
def _reduce(reduction: ops.Reduce, types: Types, _: object) -> ValueType:
    source = _value(reduction.source, types)
    if reduction.function not in MERGES:
        raise CommandError(f"a reduction merges by one of {', '.join(MERGES)}, not by {reduction.function!r}")
    if source.dtype.bits < 32:
        raise CommandError(f"a reduction needs a type of 32 bits or more, not {source.dtype}; convert it with astype")
    axis = as_axis(reduction.axis, len(source.shape), "the axis of a reduction")
    return ValueType("computed", source.dtype, source.shape[:axis] + source.shape[axis + 1 :], has_product=True)


@infer.register(ops.BlockScale)
def _block_scale(scaled: ops.BlockScale, types: Types, operations: Sequence[ops.Operation]) -> ValueType:
    if scaled.scale is None:
        raise CommandError("inline scales are not supported; give BlockScale a scale tensor or one scalar")
    data, scale = _value(scaled.data, types), _value(scaled.scale, types)
    for tag in (scaled.data, scaled.scale) if scale.shape else (scaled.data,):
        if types[tag].origin != "loaded" or not isinstance(operations[tag], ops.Load | ops.SubTileTranspose):
            raise CommandError("block scaling needs its data and scales just as they are loaded; apply it first")
    if scale.has_product:
        raise CommandError("a scale cannot come from a product or a reduction; compute it in an earlier kernel")
    if not scale.shape:
        return _scaled(data, scale, None)
    axis = as_axis(scaled.axis, len(data.shape), "the axis of the blocks")
    return _block_scaled(data, scale, axis, whole_number(scaled.block, "block", 1, BLOCK_LIMIT))


def _block_scaled(data: ValueType, scales: ValueType, axis: int, block: int) -> ValueType:
    complaint = f"scales of shape {describe(scales.shape)} do not suit data of shape {describe(data.shape)}"
    if len(data.shape) != len(scales.shape):
        raise CommandError(complaint)
    for position, (extent, count) in enumerate(zip(data.shape, scales.shape, strict=True)):
        if count.size != 1:
            blocks = Extent(None if extent.size is None else -(-extent.size // block))
            _equal(blocks if position == axis else extent, count, complaint)
    return _scaled(data, scales, axis)


def _scaled(data: ValueType, scale: ValueType, axis: int | None) -> ValueType:
    if not scale.dtype.is_float or f64 in (data.dtype, None if scale.weak else scale.dtype):
        raise CommandError(f"cannot scale {data.dtype} by {scale.dtype}; scales are floats such as e8m0, and none f64")
    return ValueType("scaled", f32, data.shape, scaled_axis=axis, element=data.dtype)


@infer.register(ops.SubTileTranspose)
def _sub_tile(operation: ops.SubTileTranspose, types: Types, operations: Sequence[ops.Operation]) -> ValueType:
    source = _tagged(operation.source, types)
    needed = Tensor if len(operation.tile) == 2 else ops.Load
    fitting = isinstance(operations[operation.source], needed) and len(source.shape) >= 2 and not source.element
    if len(operation.tile) not in (2, 3) or not fitting:
        raise CommandError("SubTileTranspose takes a matrix Tensor and 2 sizes, or a load of scales and 3")
    for size in operation.tile:
        whole_number(size, "each size of a sub-tile", 1, BLOCK_LIMIT)
    return source


@infer.register(ops.RandomNumberGenerator)
def _generator(generator: ops.RandomNumberGenerator, types: Types, _: object) -> ValueType:
    seed = _value(generator.seed, types)
    if generator.mode not in ("default", "per_thread", "counter"):
        raise CommandError(f"the mode of a generator is 'default', 'per_thread' or 'counter', not {generator.mode!r}")
    if not seed.dtype.is_integer or seed.shape:
        raise CommandError(f"a seed must be one integer, not {seed.dtype} of shape {describe(seed.shape)}")
    if (generator.like is None) != (generator.mode == "default"):
        raise CommandError("give `like`, the value whose elements get a number each, in every mode but 'default'")
    like = seed if generator.like is None else _value(generator.like, types)
    return _computed(u32, like.shape, (seed, like))
