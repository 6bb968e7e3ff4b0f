"""Lets the host convert a Python number, where the kernel wants it in just one type."""

from collections import defaultdict

from attrs import evolve

from rrfunc.frontend.drafting import Draft, user_of
from rrfunc.frontend.parameters import Key
from rrfunc.ir.dimensions import VGPR, User
from rrfunc.ir.expressions import Convert, DataFlowTag, Expr
from rrfunc.ir.operations import Assign, LoadVGPR
from rrfunc.ir.traversal import postorder, rewriter
from rrfunc.numerics.dtypes import DataType


def narrow_weak_scalars(draft: Draft, weak: list[Key]) -> None:
    """It spares the kernel f64 arithmetic, and the launch then refuses an integer that does not fit, as NumPy does."""
    if not weak:
        return
    assigns = {tag: each for tag, each in draft.control.nodes.items() if isinstance(each, Assign)}
    wanted = _wanted_types(assigns)
    loads = defaultdict(list)
    for tag, each in draft.control.nodes.items():
        user = draft.coordinates.nodes[draft.mapper[tag]["USER"]] if isinstance(each, LoadVGPR) else None
        if isinstance(user, User):
            loads[user.parameter].append(draft.mapper[tag])
    narrowed: dict[Expr, Expr] = {}
    for key in weak:
        old = draft.parameters[key]
        types = {dtype for links in loads[old.name] for dtype in wanted[links["TILE"]]}
        dtype = types.pop() if len(types) == 1 else old.dtype
        if dtype.is_float or (dtype.is_integer and not old.dtype.is_float):
            bits = max(dtype.bits, 8)
            draft.parameters[key] = new = evolve(old, dtype=dtype, bits=bits, align=bits // 8)
            for links in loads[old.name]:
                tile = links["TILE"]
                draft.coordinates.nodes.update({links["USER"]: user_of(new), tile: VGPR(dtype)})
                narrowed[Convert(DataFlowTag(tile, old.dtype), dtype)] = DataFlowTag(tile, dtype)
    narrow = rewriter(lambda expr: narrowed.get(expr, expr))
    draft.control.nodes.update({tag: Assign(narrow(each.expression)) for tag, each in assigns.items()})


def _wanted_types(assigns: dict[int, Assign]) -> dict[int, set[DataType]]:
    """For each stored value, the types that it is converted to, and its own if it is read as it is."""
    wanted = defaultdict(set)
    for assign in assigns.values():
        if isinstance(assign.expression, DataFlowTag):
            wanted[assign.expression.tag].add(assign.expression.dtype)
        for reader in postorder(assign.expression):
            for operand in reader.operands:
                if isinstance(operand, DataFlowTag):
                    wanted[operand.tag].add(reader.dtype if isinstance(reader, Convert) else operand.dtype)
    return wanted
