"""Brings a saved graph of an earlier release up to date.

Launch(n) as w: copy          earlier: grid (n,): with w = workgroup: copy
multiply                ->    multiply
"""

from typing import Any

from attrs import evolve, frozen

from rrfunc.errors import FormatError, GraphError
from rrfunc.ir.dimensions import LDS, Workgroup
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import Expr
from rrfunc.ir.graph import KernelGraph, Statement, transform
from rrfunc.ir.operations import Operation, SetCoordinate
from rrfunc.ir.schedule import Schedule


@frozen
class Launch(Operation):
    """Ran its body in a launch of its own, before the rest of the kernel or `later`. COORDINATE, the workgroup."""

    workgroups: Expr
    later: bool = False


_GONE_EDGES = ("DataFlow", "Duplicate")
_TILE_NUMBERS = {-2: "FlatTileNumber", -1: "MatrixTileNumber", 0: "RowTileNumber", 1: "ColumnTileNumber"}


def from_version_1(node: Any) -> Any:
    """Its JSON, without the labels and the edges that nothing reads. Once lowered, it was on the lane level."""
    match node:
        case list():
            return list(map(from_version_1, node))
        case {"map": list(pairs)}:
            return {"map": [from_version_1(pair) for pair in pairs if not _is_gone(pair)]}
        case {"@": "ThreadTile"}:
            return {name: value for name, value in node.items() if name != "operand"}
        case {"@": "MacroTileIndex" | "OperandIndex"}:
            return node | {"@": "Adhoc"}
        case {"@": "MacroTileNumber", "dim": int(dim)}:
            return node | {"@": _TILE_NUMBERS.get(dim, "MacroTileNumber"), "dim": 0}
        case {"set": list(facts)} if "add_lds" in facts:
            return {"set": [*facts, "lower_lanes"]}
        case dict():
            return {name: from_version_1(value) for name, value in node.items()}
    return node


def _is_gone(pair: Any) -> bool:
    match pair:
        case [_, {"@": str(kind)}]:
            return kind in _GONE_EDGES
    return False


def with_launches_as_graphs(graph: KernelGraph) -> KernelGraph:
    """Each `Launch` statement becomes a graph in `earlier` or `later`."""
    if not graph.control.tags_of(Launch):
        return graph
    earlier, later = list(graph.earlier), list[KernelGraph]()

    def moved_out(each: Statement) -> list[Statement]:
        if not isinstance(each.operation, Launch):
            return [each]
        (later if each.operation.later else earlier).append(_as_graph(graph, each, each.operation.workgroups))
        return []

    try:
        main = graph.with_program(transform(graph.program, moved_out))
    except GraphError as error:
        raise FormatError(f"the saved graph is too damaged for its launches to be told apart: {error}") from None
    return evolve(main, earlier=tuple(earlier), later=(*later, *graph.later))


def _as_graph(graph: KernelGraph, launch: Statement, workgroups: Expr) -> KernelGraph:
    """Such a launch had the main one's workgroup size, but none of its LDS, and its schedule did not apply."""
    editor = Editor(graph)
    editor.remove(graph.coordinates.tags_of((Workgroup, LDS)))
    workgroup = editor.coordinate(editor.add(Workgroup(workgroups)))
    return editor.finish(
        [launch._replace(operation=SetCoordinate(workgroup))],
        schedule=Schedule(),
        grid=(workgroups,),
        parameters=(),
        assumptions=(),
        earlier=(),
        later=(),
    )
