"""The statements that a value is computed by, in a graph of whole tensors."""

from collections.abc import Container, Iterable

from rrfunc.ir import expressions as e
from rrfunc.ir.effects import effects
from rrfunc.ir.graph import Program, Statement, walk
from rrfunc.ir.operations import Assign
from rrfunc.ir.traversal import postorder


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


def keeps_zeros(steps: Program, zeros: Container[int], value: int) -> bool:
    """Whether `value` is sure to be 0 where the values `zeros` are. A factor might be infinite, so all must be 0."""
    known: dict[int, bool] = {}

    def is_zero(expr: e.Expr) -> bool:
        if isinstance(expr, e.DataFlowTag):
            return known.get(expr.tag, expr.tag in zeros)
        return isinstance(expr, e.Convert | e.Multiply | e.Add | e.Subtract | e.Absolute | e.Negate)

    for step in steps:
        if isinstance(step.operation, Assign):
            known[step.links["DEST"]] = all(map(is_zero, postorder(step.operation.expression)))
        elif step.body or step.orelse:
            return False
    return known.get(value, value in zeros)
