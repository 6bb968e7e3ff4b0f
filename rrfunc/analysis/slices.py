"""The statements that a value is computed by, in a graph of whole tensors."""

import math
from collections.abc import Container, Iterable

from rrfunc.ir import expressions as e
from rrfunc.ir.effects import effects
from rrfunc.ir.graph import Program, Statement, walk
from rrfunc.ir.operations import Assign
from rrfunc.ir.traversal import postorder
from rrfunc.numerics.dtypes import e8m0, f32, f64

_KEEPING_ZEROS = (e.Convert, e.Add, e.Subtract, e.Absolute, e.Negate)


def backward_slice(program: Program, values: Iterable[int], ends: tuple[type, ...] = ()) -> Program:
    """The statements that these values depend on at the program's end. What those of the kinds `ends` read is not."""
    needed, kept = set(values), []
    for each in reversed(program):
        inner = [effects(statement) for statement in walk([each])]
        if any(tag in needed for effect in inner for tag, _ in effect.writes):
            kept.append(each)
            if not isinstance(each.operation, ends):
                needed.update(tag for effect in inner for tag, _ in effect.reads)
    return tuple(reversed(kept))


def without(program: Program, gone: Iterable[Statement], feeding: Iterable[Statement]) -> Program:
    """The program without the statements `gone`, and without those of `feeding` that nothing else needs."""
    removed, optional = {each.tag for each in gone}, {each.tag for each in feeding}
    kept, needed = [], set[int]()
    for each in reversed(program):
        inner = [effects(statement) for statement in walk([each])]
        is_needed = each.tag not in optional or any(tag in needed for effect in inner for tag, _ in effect.writes)
        if is_needed and each.tag not in removed:
            kept.append(each)
            needed.update(tag for effect in inner for tag, _ in effect.reads)
    return tuple(reversed(kept))


def keeps_zeros(steps: Program, zeros: Container[int], value: int, *, or_nan: bool = False) -> bool:
    """Whether `value` is sure to be 0 where the values `zeros` are. Any other factor must be known to be finite.

    With `or_nan` an E8M0 factor may do too. It is never infinite, and if it is a NaN then so is all that it scales.
    """
    known: dict[int, bool] = {}

    def is_finite(expr: e.Expr) -> bool:
        if isinstance(expr, e.Convert):
            return or_nan and expr.operand.dtype is e8m0 and expr.dtype in (f32, f64)
        return isinstance(expr, e.Literal) and math.isfinite(expr.value)

    def is_zero(root: e.Expr) -> bool:
        found: set[e.Expr] = set()
        for expr in postorder(root):
            if isinstance(expr, e.DataFlowTag):
                holds = known.get(expr.tag, expr.tag in zeros)
            elif isinstance(expr, e.Multiply):
                holds = not found.isdisjoint(expr.operands) and all(x in found or is_finite(x) for x in expr.operands)
            else:
                holds = isinstance(expr, _KEEPING_ZEROS) and expr.dtype is not e8m0 and found.issuperset(expr.operands)
            found.update([expr] * holds)
        return root in found

    for step in steps:
        if isinstance(step.operation, Assign):
            known[step.links["DEST"]] = is_zero(step.operation.expression)
        elif step.body or step.orelse:
            return False
    return known.get(value, value in zeros)
