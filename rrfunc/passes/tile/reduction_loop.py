"""Builds the loop that every product and every reduction is: tile after tile of one axis, merged into carried values.

total = identity; for i < ceil(depth / step): total = merge(total, work on the i-th tile)
"""

from rrfunc.ir.chains import Chain
from rrfunc.ir.dimensions import ForLoop, MacroTileNumber, SubDimension, ThreadTile, User
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import (
    ONE,
    ZERO,
    Conditional,
    Convert,
    DataFlowTag,
    Expr,
    LessThan,
    Maximum,
    ceil_divide,
)
from rrfunc.ir.graph import Statement, statement
from rrfunc.ir.indexing import REVERSE
from rrfunc.ir.layouts import TileLayout
from rrfunc.ir.operations import Assign, Bindings, ForLoopOp, Merge, identity_of
from rrfunc.ir.ranges import value_range
from rrfunc.ir.signature import SIZE_LIMIT
from rrfunc.ir.simplify import simplify
from rrfunc.ir.tiles import LoadTile, Path
from rrfunc.numerics.dtypes import DataType, i32, i64


class ReductionLoop:
    """Loads in `body` take the tile numbered `tile`, which `at` ties to the loop's counter."""

    def __init__(self, editor: Editor, depth: Expr, step: int) -> None:
        self._editor, self._depth, self._step = editor, depth, step
        # With a depth of 0 the one iteration loads nothing. That spares every launch a branch around the loop.
        self._iterations = simplify(Maximum(ceil_divide(depth, step), ONE))
        self._counter = editor.add(ForLoop(self._iterations))
        self.tile = editor.add(MacroTileNumber(self._iterations))
        self.at: Bindings = ((editor.coordinate(self.tile), editor.coordinate(self._counter)),)
        self.body: list[Statement] = []
        self._starts: list[Statement] = []
        self._overhangs_if_empty = False

    def carry(self, dtype: DataType, layout: TileLayout, merge: Merge) -> int:
        tile = self._editor.add(ThreadTile(dtype, layout.slots, layout))
        self._starts.append(statement(Assign(identity_of(merge, dtype), 0, layout.slots), DEST=tile))
        return tile

    def assign(self, expr: Expr, layout: TileLayout) -> int:
        tile = self._editor.add(ThreadTile(expr.dtype, layout.slots, layout))
        self.body.append(statement(Assign(expr, 0, layout.slots), DEST=tile))
        return tile

    def without_overhang(self, tile: int, merge: Merge) -> int:
        """The tile, with the identity wherever its last axis is past the depth. A load gives zeros there."""
        node, depth = self._editor.node(tile, ThreadTile), self._depth
        assert node.layout is not None
        if simplify(depth % self._step) is ZERO:
            if merge == "add":  # The others refuse an empty axis.
                self.mend_if_empty()
            return tile
        index = self._index(node.layout)
        inside = index < (depth if index.dtype is i64 else Convert(depth, index.dtype))
        return self.assign(
            Conditional(inside, DataFlowTag(tile, node.dtype), identity_of(merge, node.dtype)), node.layout
        )

    def mend_if_empty(self) -> None:
        """Notes that what lies past the depth can spoil a sum, but only one of no terms."""
        self._overhangs_if_empty = value_range(self._depth)[0] == 0

    def result(self, total: int) -> tuple[list[Statement], int]:
        """What to run on a finished total, and the tile that then has it. One select here spares one for each term."""
        if not self._overhangs_if_empty:
            return [], total
        node = self._editor.node(total, ThreadTile)
        kept = Conditional(LessThan(ZERO, self._depth), DataFlowTag(total, node.dtype), identity_of("add", node.dtype))
        tile = self._editor.add(node)
        return [statement(Assign(kept, 0, node.slots), DEST=tile)], tile

    def _index(self, layout: TileLayout) -> Expr:
        editor, chain = self._editor, Chain(self._editor, REVERSE)
        dtype = i32 if value_range(self._depth)[1] <= SIZE_LIMIT else i64
        user, box = editor.add(User(None, dtype, dtype.bits, large=True)), chain.box(layout.shape)
        axis = SubDimension(0, simplify(self._iterations * self._step), ONE)
        chain.address(user, [(axis, [self.tile, box[-1].tag])])
        tile = editor.add(ThreadTile(dtype, layout.slots, layout))
        self.body.append(statement(LoadTile(box, Path(buffered=False), self.at), USER=user, TILE=tile))
        return DataFlowTag(tile, dtype)

    def statements(self) -> list[Statement]:
        return [*self._starts, statement(ForLoopOp(self._iterations), *self.body, COORDINATE=self._counter)]
