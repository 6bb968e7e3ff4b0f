"""The launch grid, and the tile numbers that a workgroup derives from its place in it."""

from collections.abc import Callable, Sequence

from rrfunc.ir.dimensions import FreeAxis, Lane, MacroTileNumber, Wavefront, Workgroup, Workitem
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import TRUE, Expr, Minimum, ceil_divide, literal
from rrfunc.ir.graph import KernelGraph, Program, Statement, statement, transform, walk
from rrfunc.ir.operations import ConditionalOp, ForLoopOp, SetCoordinate
from rrfunc.ir.ranges import value_range
from rrfunc.ir.signature import Assumption
from rrfunc.ir.simplify import simplify

# The `dim` of each MacroTileNumber. Batch axes count up from BATCH.
FLAT, IN_MATRIX, ALONG_M, ALONG_N, ALONG_K, BATCH = -2, -1, 0, 1, 2, 3
K_LOOP = "KLoop"
MOST_TILES = 1 << 30
_MOST_WORKITEMS_ON_AN_AXIS = 1 << 31


class Grid:
    """One workgroup for each of `tiles`, laid out on two axes if one could be too short."""

    def __init__(self, editor: Editor, tiles: Expr, waves: int, lanes: int, most: int = MOST_TILES) -> None:
        self._editor = editor
        self._workgroup_size = waves * lanes
        for kind, size in ((Lane, lanes), (Wavefront, waves), (Workitem, waves * lanes)):
            editor.add(kind(literal(size)))
        self._fits = Assumption(simplify(tiles <= most), f"the output takes more than {most} workgroups")
        self._tiles = simplify(Minimum(tiles, literal(most)))
        self.flat = editor.add(MacroTileNumber(self._tiles, FLAT))

    def finish(self, prelude: Sequence[Statement], body: Sequence[Statement]) -> KernelGraph:
        """The lowered graph, in which each workgroup runs `body` with `flat` set."""
        editor, tiles = self._editor, self._tiles
        width = _MOST_WORKITEMS_ON_AN_AXIS // self._workgroup_size
        if value_range(tiles)[1] <= width:
            sizes = [tiles]
        else:
            sizes = [simplify(size) for size in (Minimum(tiles, literal(width)), ceil_divide(tiles, width))]
        ids = [editor.coordinate(editor.add(Workgroup(size, dim))) for dim, size in enumerate(sizes)]
        if len(ids) == 1:
            work = set_coordinates([(self.flat, ids[0])], body)
        else:
            number = ids[1] * width + ids[0]
            work = (statement(ConditionalOp(number < tiles), *set_coordinates([(self.flat, number)], body)),)
        assumptions = editor.graph.assumptions + (self._fits,) * (self._fits.condition is not TRUE)
        return editor.finish(
            (*prelude, *work), grid=tuple(sizes), workgroup_size=self._workgroup_size, assumptions=assumptions
        )


def set_coordinates(values: Sequence[tuple[int, Expr]], body: Sequence[Statement]) -> Program:
    """`body` inside a `SetCoordinate` for each value, the first outermost."""
    for tag, value in reversed(values):
        body = [statement(SetCoordinate(simplify(value)), *body, COORDINATE=tag)]
    return tuple(body)


def tile_setter(graph: KernelGraph, dim: int) -> Statement | None:
    """The statement that sets a tile number."""
    for each in walk(graph.program):
        if isinstance(each.operation, SetCoordinate):
            axis = graph.coordinates.node(each.links["COORDINATE"], FreeAxis)
            if isinstance(axis, MacroTileNumber) and axis.dim == dim:
                return each
    return None


def is_k_loop(each: Statement) -> bool:
    return isinstance(each.operation, ForLoopOp) and each.operation.name == K_LOOP


def rewrite_k_loops(editor: Editor, rule: Callable[[Statement], Sequence[Statement]]) -> KernelGraph:
    """Replace each K loop by what `rule` gives for it, and finish the edit."""
    graph = editor.graph
    program = transform(graph.program, lambda each: rule(each) if is_k_loop(each) else (each,))
    return graph if program == graph.program else editor.finish(program)
