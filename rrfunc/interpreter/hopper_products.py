"""Hopper's tensor cores. An asynchronous multiply reads and writes only when a wait covers it."""

from collections.abc import Callable

import numpy as np

from rrfunc.errors import InterpreterError
from rrfunc.interpreter.control import execute
from rrfunc.interpreter.data import Data
from rrfunc.interpreter.hopper import InFlight, lds_start, of_each_wave, state_of, swizzled
from rrfunc.interpreter.machine import Lanes
from rrfunc.interpreter.products import product
from rrfunc.ir import hopper as ops
from rrfunc.ir.dimensions import LDS
from rrfunc.ir.evaluate import Array
from rrfunc.ir.graph import Statement
from rrfunc.ir.hopper_layouts import Descriptor
from rrfunc.numerics.dtypes import DataType
from rrfunc.targets.nvidia import WARPGROUP

Operand = tuple[Data, DataType]
"""Its elements as (workgroups, waves or warpgroups, rows, k)."""


def _accumulate(machine: Lanes, tile: int, slots: range, lhs: Operand, rhs: Operand, clears: bool) -> None:
    """The waves that share the operands take 16 rows of the first each, laid out as `Mma` says."""
    dtype, (workgroups, teams, rows, _) = machine.dtype(tile), lhs[0].codes.shape
    digits = len(slots) // 4, 2, 2, workgroups, teams, rows // 16, 8, 4
    order = 3, 4, 5, 1, 6, 0, 7, 2
    old = machine.read(tile, slots).each(
        lambda v: v.reshape(digits).transpose(order).reshape(workgroups, teams, rows, -1)
    )
    old = old.each(np.zeros_like) if clears else old
    sums = product(lhs[0].values(lhs[1]), rhs[0].values(rhs[1]).swapaxes(2, 3), old.values(dtype))
    poison = np.maximum(old.poison, np.maximum(lhs[0].poison.max(3)[..., None], rhs[0].poison.max(3)[:, :, None]))
    sizes, back = [digits[axis] for axis in order], np.argsort(order)
    result = Data.of(sums, poison).each(lambda v: v.reshape(sizes).transpose(back).reshape(len(slots), *machine.shape))
    machine.write(tile, result, slots)


def _reader(machine: Lanes, tag: int, buffer: Array, operand: Descriptor, rows: int) -> Callable[[], Operand]:
    lds, offset = machine.graph.coordinates.node(tag, LDS), of_each_wave(machine, operand.offset)
    size, span = lds.dtype.bits // 8, operand.span
    row, k = np.indices((rows, 32 // size))
    line, byte = (k, row * size) if operand.slab else (row, k * size)
    within = byte // span * operand.slab + line * span + byte % span
    offset = np.where(machine.active_waves(), offset, 0).reshape(machine.shape[0], -1, WARPGROUP)
    if (
        np.ptp(offset, axis=2).any()
        or (offset % 16).any()
        or offset.min() < 0
        or offset.max() + within.max() >= lds.size
    ):
        raise InterpreterError(f"a warpgroup's operand is not in one aligned place inside {machine.name(tag)}")
    places = swizzled(lds_start(machine, tag, buffer)[:, None, None, None] + offset[:, :, :1, None] + within, span)
    workgroups = np.broadcast_to(np.arange(machine.shape[0])[:, None, None, None], places.shape)
    cells = machine.lds.locate(workgroups.reshape(-1), 8 * places.reshape(-1), lds.dtype.bits)
    return lambda: (machine.lds.load(cells).each(lambda values: values.reshape(places.shape)), lds.dtype)


@execute.register(ops.GroupMultiply, Lanes)
def _group_multiply(multiply: ops.GroupMultiply, machine: Lanes, statement: Statement) -> None:
    links, active = statement.links, machine.active_waves().any(1)
    buffer = np.where(active, of_each_wave(machine, multiply.buffer)[:, 0], 0)
    lhs = _reader(machine, links["LHS"], buffer, multiply.lhs, 16 * WARPGROUP)
    rhs = _reader(machine, links["RHS"], buffer, multiply.rhs, multiply.width)

    def multiplied(workgroups: Array) -> None:
        outer, machine.active = machine.active, workgroups[:, None]
        _accumulate(machine, links["DEST"], multiply.slots, lhs(), rhs(), multiply.clears)
        machine.active = outer

    if not multiply.asynchronous:
        multiplied(np.asarray(active))
    elif ops.BeginMultiplies not in machine.extensions:
        raise InterpreterError("no BeginMultiplies comes before its batch")
    else:
        machine.extensions[ops.BeginMultiplies].append(multiplied)


execute.register(ops.BeginMultiplies, Lanes)(lambda _, machine, __: state_of(machine, ops.BeginMultiplies, list))


@execute.register(ops.AwaitMultiplies, Lanes)
def _await(wait: ops.AwaitMultiplies, machine: Lanes, _: Statement) -> None:
    batches, active = state_of(machine, ops.GroupMultiply, InFlight), machine.active_waves().any(1)
    if ops.BeginMultiplies in machine.extensions:
        batches.add(active, machine.extensions.pop(ops.BeginMultiplies))
    batches.wait(active, wait.pending)


@execute.register(ops.WaveMultiply, Lanes)
def _wave_multiply(multiply: ops.WaveMultiply, machine: Lanes, statement: Statement) -> None:
    def operand(tile: int, *firsts: int) -> Operand:
        def as_rows(values: Array) -> Array:
            digits = values.reshape(len(firsts), 2, 2, machine.shape[0], -1, 8, 4)
            return digits.transpose(3, 4, 0, 5, 1, 6, 2).reshape(machine.shape[0], -1, 8 * len(firsts), 16)

        return machine.read(tile, [first + i for first in firsts for i in range(4)]).each(as_rows), machine.dtype(tile)

    links = statement.links
    lhs, rhs = operand(links["LHS"], *multiply.lhs), operand(links["RHS"], multiply.rhs)
    _accumulate(machine, links["DEST"], range(multiply.dest, multiply.dest + 4), lhs, rhs, False)
