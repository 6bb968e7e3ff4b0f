"""Emits the products that a target has no instruction for, out of lane shuffles and plain arithmetic."""

from rrfunc.codegen.builder import Value
from rrfunc.codegen.function import Function
from rrfunc.dispatch import Visitor
from rrfunc.ir.dimensions import Lane
from rrfunc.ir.expressions import Expr
from rrfunc.ir.graph import Statement
from rrfunc.ir.indexing import coordinate_at
from rrfunc.ir.operations import MatrixMultiply

from_lane = Visitor[Value]("from_lane")
"""(target, an i32, the index of a lane, function) -> that lane's value of it"""


def multiply_lanewise(multiply: MatrixMultiply, statement: Statement, function: Function) -> None:
    builder, registers, graph, shape = function.builder, function.registers, function.graph, multiply.instruction
    lane = coordinate_at(graph.coordinates, graph.coordinates.tags_of(Lane)[0])

    def fetched(tile: int, slot: int, source: Expr) -> Value:
        def fetch() -> Value:
            value = registers.elements(tile, (slot,))
            if value.bits < 32:
                moved = from_lane(graph.target, builder.cast("zext", value, "i32"), source, function)
                return builder.cast("trunc", moved, value.element)
            words = builder.bitcast(value, "i32")
            parts = [from_lane(graph.target, builder.extract(words, i), source, function) for i in range(words.width)]
            return builder.bitcast(builder.vector(parts), value.element)

        return function.once((registers.slots(tile)[slot], slot, source), fetch)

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
