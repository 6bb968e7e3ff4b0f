"""The launch grid, and the tile numbers that a workgroup derives from its place in it."""

from collections.abc import Sequence

from rrfunc.ir.dimensions import FlatTileNumber, Lane, MacroTileNumber, Wavefront, Workgroup, Workitem
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import TRUE, Expr, Minimum, ceil_divide, literal
from rrfunc.ir.graph import KernelGraph, Program, Statement, statement, walk
from rrfunc.ir.operations import ConditionalOp, SetCoordinate
from rrfunc.ir.ranges import value_range
from rrfunc.ir.signature import Assumption
from rrfunc.ir.simplify import simplify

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
        self.flat = editor.add(FlatTileNumber(self._tiles))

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


def tile_setter(graph: KernelGraph, kind: type[MacroTileNumber]) -> Statement | None:
    """The statement that sets this kind of tile number."""
    setters = (each for each in walk(graph.program) if isinstance(each.operation, SetCoordinate))
    return next((each for each in setters if isinstance(graph.coordinates.nodes[each.links["COORDINATE"]], kind)), None)


def with_work(graph: KernelGraph, work: Sequence[Statement]) -> Program:
    """The program, with `work` in place of the statement in which each workgroup finds its tile and computes it."""
    setter = tile_setter(graph, FlatTileNumber)
    place = next(i for i, top in enumerate(graph.program) if any(each is setter for each in walk([top])))
    return (*graph.program[:place], *work, *graph.program[place + 1 :])
