"""Loads, stores and products of whole tensors: what a graph means before lowering."""

from math import prod
from typing import Any

import numpy as np

from rrfunc.errors import InterpreterError, LimitError
from rrfunc.interpreter.control import execute
from rrfunc.interpreter.data import Data
from rrfunc.interpreter.machine import Tensors
from rrfunc.interpreter.products import as_f64, merged, product
from rrfunc.ir import operations as ops
from rrfunc.ir.dimensions import VGPR, SubDimension, User
from rrfunc.ir.edges import ConstructMacroTile, DestructMacroTile, Flatten, Tile
from rrfunc.ir.evaluate import Array
from rrfunc.ir.graph import Statement
from rrfunc.ir.indexing import FORWARD, REVERSE, Direction, sides, tensor_axes
from rrfunc.numerics.layouts import Layout

ELEMENT_LIMIT = 1 << 27


def _offsets(machine: Tensors, statement: Statement, direction: Direction) -> tuple[User, Array]:
    """The offset of each element in memory, in the shape of the value."""
    coordinates, tag, tile = machine.graph.coordinates, statement.links["USER"], statement.links["TILE"]
    user, own = coordinates.node(tag, User), tensor_axes(coordinates, tag, direction)
    if direction is REVERSE:
        edges = coordinates.edges_into(tile, (ConstructMacroTile, Flatten))
    else:
        edges = coordinates.edges_from(tile, (DestructMacroTile, Tile))
    orders = [order for edge in edges if sorted(order := sides(edge, direction)[1]) == sorted(own)]
    if not orders:
        raise InterpreterError(f"no edge joins the axes of {machine.name(tag)} to {machine.name(tile)}")
    axes = [coordinates.node(each, SubDimension) for each in orders[0]]
    shape = tuple(int(machine.index(axis.size)) for axis in axes)
    if prod(shape) > ELEMENT_LIMIT:
        raise LimitError(f"the interpreter holds at most {ELEMENT_LIMIT} elements of a tensor, and this is {shape}")
    indices = [index // axis.block for index, axis in zip(np.indices(shape, sparse=True), axes, strict=True)]
    if user.layout is not None:
        parameter, dims = machine.memory(user).parameter, [axis.dim for axis in axes]
        k = dims.index(parameter.k_axis)  # type: ignore[arg-type]
        row = dims.index(max(dim for dim in dims if dim != parameter.k_axis))
        indices[row], indices[k] = _stored_position(user.layout, indices[row], indices[k])
    terms = (index * machine.index(axis.stride) for index, axis in zip(indices, axes, strict=True))
    return user, np.asarray(sum(terms, np.zeros(shape, np.int64)))


def _stored_position(layout: Layout, *indices: Array) -> tuple[Array, Array]:
    position: Any = 0
    for digit in layout.digits:
        position = position * digit.size + indices[digit.axis] // digit.stride % digit.size
    line = indices[0] // layout.unit[0] * layout.lines + position // layout.pitch
    return line, indices[1] // layout.unit[1] * layout.pitch + position % layout.pitch


@execute.register((ops.LoadLinear, ops.LoadTiled), Tensors)
def _load(_: ops.Operation, machine: Tensors, statement: Statement) -> None:
    user, offsets = _offsets(machine, statement, REVERSE)
    if user.parameter is None:
        data = Data.of(offsets.astype(user.dtype.numpy))
    else:
        data = machine.memory(user).load(offsets * user.bits, user.bits).each(np.asarray)
    machine.write(statement.links["TILE"], data)


@execute.register((ops.StoreLinear, ops.StoreTiled), Tensors)
def _store(_: ops.Operation, machine: Tensors, statement: Statement) -> None:
    user, offsets = _offsets(machine, statement, FORWARD)
    data = machine.read(statement.links["TILE"])
    try:
        shape = (1,) * (data.codes.ndim - offsets.ndim) + offsets.shape
        data = data.each(lambda values: np.broadcast_to(values, shape).reshape(offsets.shape))
    except ValueError:
        raise InterpreterError(f"it stores a value of shape {data.codes.shape} as {offsets.shape}") from None
    machine.memory(user).store(offsets * user.bits, user.bits, data)


@execute.register(ops.TensorContraction, Tensors)
def _contract(contraction: ops.TensorContraction, machine: Tensors, statement: Statement) -> None:
    links = statement.links
    poison_code = max(machine.read(tag).poison.max(initial=0) for role, tag in links.items() if role != "DEST")

    def values(role: ops.Role) -> Array:
        return machine.read(links[role]).values(machine.dtype(links[role]))

    def factor(role: ops.Role, scale: ops.Role, block: int, k_axis: int) -> Array:
        operand = np.atleast_2d(values(role))
        if scale not in links:
            return operand
        scales = as_f64(values(scale))
        if not isinstance(machine.graph.coordinates.nodes[links[scale]], VGPR):
            scales = np.atleast_2d(scales).take(np.arange(operand.shape[k_axis]) // block, k_axis)
        return np.asarray(as_f64(operand) * scales)

    dtype = machine.dtype(links["DEST"])
    try:
        lhs, rhs = (
            factor("LHS", "LHS_SCALE", contraction.blocks[0], -1),
            factor("RHS", "RHS_SCALE", contraction.blocks[1], -2),
        )
        result = product(lhs, rhs, np.zeros((), dtype.numpy))
    except (ValueError, IndexError) as error:
        raise InterpreterError(f"the shapes of its operands do not fit: {error}") from None
    machine.write(links["DEST"], Data.of(result, np.asarray(poison_code)))


@execute.register(ops.Reduce, Tensors)
def _reduce(reduction: ops.Reduce, machine: Tensors, statement: Statement) -> None:
    data, dtype = machine.read(statement.links["TILE"]), machine.dtype(statement.links["TILE"])
    leading = (int(machine.index(reduction.size)), *[1] * (reduction.rank - 1))
    values = np.broadcast_to(data.values(dtype), np.broadcast_shapes(data.codes.shape, leading))
    result = merged(reduction.merge, values, dtype, -reduction.rank)
    machine.write(statement.links["DEST"], Data.of(result, np.asarray(data.poison.max(initial=0))))


@execute.register(ops.Transpose, Tensors)
def _transpose(transpose: ops.Transpose, machine: Tensors, statement: Statement) -> None:
    data = machine.read(statement.links["TILE"])
    rank = max(data.codes.ndim, *(-axis for axis in transpose.sources + transpose.places))
    moved = np.moveaxis(np.array(data.codes, ndmin=rank), transpose.sources, transpose.places)
    result = Data(moved.reshape(moved.shape[min(transpose.places) :]), np.asarray(data.poison.max(initial=0)))
    machine.write(statement.links["DEST"], result)
