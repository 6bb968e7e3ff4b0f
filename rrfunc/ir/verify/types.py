"""Invariants of expressions: their leaves exist, and their types agree."""

from collections.abc import Iterator

from rrfunc.dispatch import Visitor
from rrfunc.ir import dimensions as d
from rrfunc.ir import expressions as e
from rrfunc.ir import operations as ops
from rrfunc.ir.graph import NO_LINKS, KernelGraph
from rrfunc.ir.traversal import expressions_in
from rrfunc.ir.verify.invariants import CONTROL, COORDINATES, Faults, Level, invariant, subexpressions
from rrfunc.numerics.dtypes import DataType, bool_, f32, i64, u32

_OF_FLOATS = (e.Divide, e.Exponential, e.Exponential2, e.Logarithm, e.SquareRoot, e.Tanh, e.Sigmoid, e.NormalCdf)
_OF_BITS = (e.BitwiseAnd, e.BitwiseOr, e.BitwiseXor, e.BitwiseNegate, e.ShiftLeft, e.ShiftRight)


@invariant(Level.SHAPE)
def no_dangling_leaf(graph: KernelGraph) -> Faults:
    """A `DataFlowTag` names storage of its type, a `Coordinate` a free axis, and an `Argument` a size or stride."""
    given = {expr.name for expr in expressions_in(graph.parameters) if isinstance(expr, e.Argument)}
    for part, tag, expr in subexpressions(graph):
        if isinstance(expr, e.Argument) and expr.name not in given:
            yield part, tag, f"no parameter gives the Argument {expr.name!r}"
        elif isinstance(expr, e.DataFlowTag | e.Coordinate):
            node = graph.coordinates.nodes.get(expr.tag)
            if not isinstance(node, d.FreeAxis if isinstance(expr, e.Coordinate) else d.Storage):
                yield part, tag, f"{expr!r} refers to {node or 'nothing'}"
            elif isinstance(node, d.Storage) and node.dtype is not expr.dtype:
                yield part, tag, f"{expr!r} reads storage of {node.dtype}"
    names = {None, *(parameter.name for parameter in graph.parameters)}
    for tag in graph.coordinates.tags_of(d.User):
        if (name := graph.coordinates.node(tag, d.User).parameter) not in names:
            yield COORDINATES, tag, f"the kernel has no parameter {name!r}"


_well_typed = Visitor[bool]("well_typed")
"""(expression, the types of its operands)"""

_well_typed.register(e.Expr)(lambda _, *types: len(set(types)) <= 1)
_well_typed.register(_OF_FLOATS)(lambda _, *types: len(set(types)) == 1 and types[0].is_float)
_well_typed.register(_OF_BITS)(lambda _, *types: len(set(types)) == 1 and not types[0].is_float)
_well_typed.register(e.Conditional)(lambda _, condition, lhs, rhs: condition is bool_ and lhs is rhs)
_well_typed.register(e.Reinterpret)(lambda expr, source: -(-source.bits // 8) == -(-expr.dtype.bits // 8))
_well_typed.register(e.SRConvert)(lambda expr, *types: types == (f32, u32) and expr.dtype.is_float)
_well_typed.register(e.Literal)(lambda expr: type(expr.bits) is int and 0 <= expr.bits < 1 << expr.dtype.bits)


@invariant()
def expressions_are_typed(graph: KernelGraph) -> Faults:
    for part, tag, expr in subexpressions(graph):
        types = [operand.dtype for operand in expr.operands]
        if not _well_typed(expr, *types):
            yield part, tag, f"{type(expr).__name__} cannot take {tuple(types or expr.values())}"


Demands = Iterator[tuple[str, DataType, DataType]]
type_demands = Visitor[Demands]("type_demands")
"""(operation, the type at each of its roles) -> (what, the type that it has, the type that it must have)"""


@type_demands.register(ops.Operation)
def _moves(operation: ops.Operation, types: dict[str, DataType]) -> Demands:
    """What is loaded, stored or exchanged keeps its type."""
    moved = [role for role in ("USER", "LDS", "TILE", "DEST") if role in types]
    yield from ((f"its {role}", types[role], types[moved[0]]) for role in moved[1:])
    if isinstance(operation, ops.Access):
        yield "its mask", operation.mask.dtype, bool_


@type_demands.register(ops.Assign)
def _assigned(assign: ops.Assign, types: dict[str, DataType]) -> Demands:
    yield "its expression", assign.expression.dtype, types["DEST"]


@type_demands.register((ops.DoWhileOp, ops.Break, ops.ConditionalOp, ops.AssertOp))
def _tested(operation: ops.ConditionalOp, _: dict[str, DataType]) -> Demands:
    yield "its condition", operation.condition.dtype, bool_


@type_demands.register((ops.ForLoopOp, ops.SetCoordinate))
def _indexed(operation: ops.Operation, _: dict[str, DataType]) -> Demands:
    yield from (("its index", expr.dtype, i64) for expr in expressions_in(operation))


@type_demands.register(ops.MatrixMultiply)
def _multiplied(multiply: ops.MatrixMultiply, types: dict[str, DataType]) -> Demands:
    shape = multiply.instruction
    for role, dtype in (("LHS", shape.a), ("RHS", shape.b), ("DEST", shape.accumulator)):
        yield f"its {role}", types[role], dtype


@invariant()
def operations_are_typed(graph: KernelGraph) -> Faults:
    typed = (d.User, d.LDS, d.Storage)
    types = {tag: node.dtype for tag, node in graph.coordinates.nodes.items() if isinstance(node, typed)}
    for tag, operation in sorted(graph.control.nodes.items()):
        roles = {role: types[end] for role, end in graph.mapper.get(tag, NO_LINKS).items() if end in types}
        for what, found, wanted in type_demands(operation, roles):
            if found is not wanted:
                yield CONTROL, tag, f"{what} is {found}, and must be {wanted}"
