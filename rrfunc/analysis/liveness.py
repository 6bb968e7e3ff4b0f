"""Finds the tensors that matter only if a scalar says so, as C does not when beta is 0."""

from rrfunc.ir.dimensions import VGPR
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import TRUE, BitwiseNegate, Conditional, DataFlowTag, Expr
from rrfunc.ir.graph import KernelGraph, Program
from rrfunc.ir.operations import Assign
from rrfunc.ir.traversal import leaves


def conditions_of_use(graph: KernelGraph, program: Program) -> dict[int, Expr]:
    """For each value that a straight program reads, a condition without which no result depends on it."""
    conditions: dict[int, Expr] = {}

    def note(tag: int, condition: Expr) -> None:
        conditions[tag] = condition if conditions.get(tag, condition) is condition else TRUE

    for each in reversed(program):
        if not isinstance(each.operation, Assign):
            for tag, _ in effects(each).reads:
                note(tag, TRUE)
            continue
        parts = [(each.operation.expression, conditions.get(each.links["DEST"], TRUE))]
        match each.operation.expression:
            case Conditional(DataFlowTag(tag) as test, lhs, rhs) if isinstance(graph.coordinates.nodes[tag], VGPR):
                parts = [(lhs, test), (rhs, BitwiseNegate(test))]
        for part, condition in parts:
            for leaf in leaves(part):
                if isinstance(leaf, DataFlowTag):
                    note(leaf.tag, condition)
    return conditions
