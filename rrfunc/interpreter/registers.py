"""Operations across the registers of a wave: matrix instructions and exchanges."""

from functools import cache

import numpy as np

from rrfunc.errors import InterpreterError
from rrfunc.interpreter.control import execute
from rrfunc.interpreter.data import NO_POISON, Data
from rrfunc.interpreter.machine import Lanes
from rrfunc.interpreter.products import as_f64, product
from rrfunc.ir import operations as ops
from rrfunc.ir.evaluate import Array
from rrfunc.ir.graph import Statement
from rrfunc.targets import SCALE_BLOCK, Instruction


@cache
def _places(instruction: Instruction, depth: int, run: int) -> tuple[Array, Array]:
    """The slot and the lane of each (x, k), as `Instruction` states them."""
    x, k = np.indices((instruction.m, depth))
    return run * (k // (run * instruction.groups)) + k % run, x + instruction.m * (k // run % instruction.groups)


@cache
def _scale_places(instruction: Instruction) -> tuple[Array, Array]:
    x, block = np.indices((instruction.m, instruction.k // SCALE_BLOCK))
    return (0 * block, x + instruction.m * block) if instruction.scales_per_lane == 1 else (block, x)


def _by_wave(machine: Lanes, values: Array) -> Array:
    """(slots, workgroups, lanes) -> (waves, slots, lanes of a wave)"""
    return values.reshape(len(values), -1, machine.wave_size).swapaxes(0, 1)


def _require_whole_waves(machine: Lanes) -> None:
    if not machine.active.all() and (machine.by_wave(machine.active).all(2) != machine.active_waves()).any():
        raise InterpreterError("it needs every lane of a wave, and only some are active")


@execute.register(ops.MatrixMultiply, Lanes)
def _multiply(multiply: ops.MatrixMultiply, machine: Lanes, statement: Statement) -> None:
    _require_whole_waves(machine)
    shape, links = multiply.instruction, statement.links
    for role, dtype in (("LHS", shape.a), ("RHS", shape.b), ("DEST", shape.accumulator)):
        if (found := machine.dtype(links[role])) is not dtype:  # type: ignore[index]
            raise InterpreterError(f"its {role} holds {found}, where the instruction takes {dtype}")

    def matrices(role: ops.Role, first: int, count: int, places: tuple[Array, Array]) -> tuple[Array, Array]:
        data = machine.read(links[role], range(first, first + count))
        poison = _by_wave(machine, data.poison)[:, *places] if data.poison.any() else NO_POISON
        return _by_wave(machine, data.values(machine.dtype(links[role])))[:, *places], poison

    def of_rows(poison: Array) -> Array:
        return poison.max(2) if poison.ndim else poison

    def factor(role: ops.Role, first: int, run: int, scale: ops.Role, scale_slot: int) -> tuple[Array, Array]:
        values, poison = matrices(role, first, shape.operand_slots, _places(shape, shape.k, run))
        if scale in links:
            if not shape.scales_per_lane:
                raise InterpreterError("it has a scale, which the instruction does not take")
            scales, scale_poison = matrices(scale, scale_slot, shape.scales_per_lane, _scale_places(shape))
            blocks = as_f64(values).reshape(*scales.shape, SCALE_BLOCK) * as_f64(scales)[..., None]
            return blocks.reshape(values.shape), np.maximum(of_rows(poison), of_rows(scale_poison))
        return values, of_rows(poison)

    lhs, row_poison = factor("LHS", multiply.lhs, shape.runs[0], "LHS_SCALE", multiply.lhs_scale)
    rhs, column_poison = factor("RHS", multiply.rhs, shape.runs[1], "RHS_SCALE", multiply.rhs_scale)
    places = _places(shape, shape.m, shape.result_run)
    transposed, poison = matrices("DEST", multiply.dest, shape.result_slots, places)
    poison = np.maximum(
        np.maximum(poison, column_poison[..., None]), row_poison[:, None] if row_poison.ndim else NO_POISON
    )
    sums = Data.of(product(rhs, lhs.swapaxes(1, 2), transposed), poison)

    def in_registers(values: Array) -> Array:
        result = np.empty((shape.result_slots, *machine.shape), values.dtype)
        _by_wave(machine, result)[:, *places] = values
        return result

    result = Data(in_registers(sums.codes), in_registers(poison) if poison.any() else NO_POISON)
    machine.write(links["DEST"], result, range(multiply.dest, multiply.dest + shape.result_slots))


@execute.register(ops.Exchange, Lanes)
def _exchange(exchange: ops.Exchange, machine: Lanes, statement: Statement) -> None:
    _require_whole_waves(machine)

    def swapped(values: Array) -> Array:
        for distance, i, j in exchange.swaps:
            givers = machine.items[machine.items & distance != 0]
            values[i][:, givers], values[j][:, givers ^ distance] = (
                values[j][:, givers ^ distance],
                values[i][:, givers],
            )
        return values

    data = machine.read(statement.links["TILE"], exchange.slots).each(swapped)
    machine.write(statement.links["DEST"], data, range(exchange.dest, exchange.dest + len(exchange.slots)))


@execute.register(ops.Shuffle, Lanes)
def _shuffle(shuffle: ops.Shuffle, machine: Lanes, statement: Statement) -> None:
    _require_whole_waves(machine)
    data = machine.read(statement.links["TILE"], shuffle.slots)
    machine.write(
        statement.links["DEST"], data.each(lambda v: v[:, :, machine.items ^ shuffle.distance]), shuffle.slots
    )
