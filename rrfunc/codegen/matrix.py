"""Emits lane shuffles, and out of those and plain arithmetic, the products that a target has no instruction for."""

from rrfunc.codegen.builder import Value
from rrfunc.codegen.function import Function, emit_operation
from rrfunc.dispatch import Visitor
from rrfunc.ir.dimensions import Lane
from rrfunc.ir.expressions import Expr
from rrfunc.ir.graph import Statement
from rrfunc.ir.indexing import coordinate_at
from rrfunc.ir.operations import MatrixMultiply, Shuffle
from rrfunc.targets import Target

from_lane = Visitor[Value]("from_lane")
"""(target, an i32, the index of a lane, function) -> that lane's value of it"""


def _fetch(function: Function, tile: int, slot: int, source: Expr) -> Value:
    builder, target, value = function.builder, function.graph.target, function.registers.elements(tile, (slot,))
    if value.bits < 32:
        moved = from_lane(
            target, builder.cast("zext", builder.bitcast(value, f"i{value.bits}"), "i32"), source, function
        )
        return builder.bitcast(builder.cast("trunc", moved, f"i{value.bits}"), value.element)
    words = builder.bitcast(value, "i32")
    parts = [from_lane(target, builder.extract(words, i), source, function) for i in range(words.width)]
    return builder.bitcast(builder.vector(parts), value.element)


@emit_operation.register(Shuffle, Target)
def _shuffle(shuffle: Shuffle, _: Target, statement: Statement, function: Function) -> None:
    coordinates = function.graph.coordinates
    source = coordinate_at(coordinates, coordinates.tags_of(Lane)[0]) ^ shuffle.distance
    for slot in shuffle.slots:
        value = _fetch(function, statement.links["TILE"], slot, source)
        function.registers.write(statement.links["DEST"], slot, 1, value)


def multiply_lanewise(multiply: MatrixMultiply, statement: Statement, function: Function) -> None:
    builder, registers, graph, shape = function.builder, function.registers, function.graph, multiply.instruction
    lane = coordinate_at(graph.coordinates, graph.coordinates.tags_of(Lane)[0])

    def fetched(tile: int, slot: int, source: Expr) -> Value:
        return function.once((registers.slots(tile)[slot], slot, source), lambda: _fetch(function, tile, slot, source))

    for i in range(shape.result_slots):
        total = registers.elements(statement.links["DEST"], (multiply.dest + i,))
        for k in range(shape.k):
            a = fetched(statement.links["LHS"], multiply.lhs, lane // shape.m * shape.result_run + (i + k * shape.m))
            b = fetched(statement.links["RHS"], multiply.rhs, lane % shape.m + k * shape.m)
            if shape.accumulator.is_float:
                total = builder.call("llvm.fma", total.element, 1, a, b, total)
            else:
                total = builder.binary("add", builder.binary("mul", a, b), total)
        registers.write(statement.links["DEST"], multiply.dest + i, 1, total)
