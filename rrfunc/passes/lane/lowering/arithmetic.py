"""Element-wise work on tiles, and merging a tile along one of its axes."""

from collections import defaultdict
from collections.abc import Sequence

from rrfunc.errors import GraphError
from rrfunc.ir.dimensions import ThreadTile
from rrfunc.ir.expressions import DataFlowTag, Expr
from rrfunc.ir.graph import Statement, statement
from rrfunc.ir.layouts import TileLayout, digit, extent
from rrfunc.ir.operations import MERGES, Assign, Merge, Shuffle
from rrfunc.ir.tiles import ReduceTile
from rrfunc.ir.traversal import Rule, leaves, rewriter
from rrfunc.passes.lane.lowering.layout_changes import through_shared_lds
from rrfunc.passes.lane.lowering.state import Lowering, lower


def is_whole(each: Statement, lowering: Lowering) -> bool:
    """Whether it assigns each slot of a tile from the same slot of others."""
    assign, nodes = each.operation, lowering.editor.nodes
    if not isinstance(assign, Assign) or not isinstance(tile := nodes[each.links["DEST"]], ThreadTile):
        return False
    read = (leaf for leaf in leaves(assign.expression) if isinstance(leaf, DataFlowTag))
    return (assign.slot, assign.count) == (0, tile.slots) and all((it.slot, it.step) == (0, 1) for it in read)


@lower.register(Assign)
def _assign(assign: Assign, each: Statement, lowering: Lowering, slots: range | None) -> list[Statement]:
    if slots is not None:
        expr = _reading_from(lowering, slots.start, len(slots))(assign.expression)
        return [Statement(Assign(expr, slots.start, len(slots)), each.links)]
    if not is_whole(each, lowering):
        return [each]
    piece = lowering.pieces.get(each.links["DEST"], assign.count)
    for leaf in leaves(assign.expression):
        if isinstance(leaf, DataFlowTag) and leaf.tag in lowering.aliases:
            piece = _regular_piece(lowering.aliases[leaf.tag].slots, piece)
    return [
        Statement(Assign(_reading_from(lowering, first, piece)(assign.expression), first, piece), each.links)
        for first in range(0, assign.count, piece)
    ]


def _regular_piece(slots: Sequence[int], most: int) -> int:
    """The longest in which they are always all the same, or always follow one another."""
    for piece in (n for n in range(most, 1, -1) if most % n == 0):
        for step in (0, 1):
            if all(slot == slots[i - i % piece] + i % piece * step for i, slot in enumerate(slots)):
                return piece
    return 1


def _reading_from(lowering: Lowering, first: int, piece: int) -> Rule:
    def rule(expr: Expr) -> Expr:
        if not isinstance(expr, DataFlowTag) or not isinstance(lowering.editor.nodes[expr.tag], ThreadTile):
            return expr
        if expr.tag not in lowering.aliases:
            return DataFlowTag(expr.tag, expr.dtype, first)
        tile, slots = lowering.aliases[expr.tag]
        return DataFlowTag(tile, expr.dtype, slots[first], slots[first + 1] - slots[first] if piece > 1 else 0)

    return lowering.once((Assign, first, piece), lambda: rewriter(rule))


def _merged(merge: Merge, values: Sequence[Expr]) -> Expr:
    """As a tree, whose halves need not wait for each other."""
    half = len(values) // 2
    return MERGES[merge](_merged(merge, values[:half]), _merged(merge, values[half:])) if half else values[0]


@lower.register(ReduceTile)
def _reduce(reduction: ReduceTile, each: Statement, lowering: Lowering, _: None) -> list[Statement]:
    """Within each lane, then across the lanes of each wave, then across waves through LDS."""
    editor, source, dest, size = (
        lowering.editor,
        each.links["TILE"],
        each.links["DEST"],
        (lowering.wave_size, lowering.waves),
    )
    old, new = (lowering.layout(tag).by_waves(*size) for tag in (source, dest))
    kept, merged, tile = TileLayout.of(*old.axes[:-1]), old.axes[-1], editor.node(dest, ThreadTile)
    lanes, waves = (tuple(it for it in merged if it.source == kind) for kind in ("lane", "wave"))
    is_plain = extent(merged) == old.shape[-1] and not any(isinstance(it.source, tuple) for it in merged)
    if not is_plain or not kept.has_lanes_of(new):
        raise GraphError(f"ReduceTile {each.tag} needs a DEST whose lanes have the rows that those of its TILE have")
    in_waves = TileLayout.of(*new.axes, waves)
    own = editor.add(ThreadTile(tile.dtype, tile.slots, in_waves)) if waves else dest
    lowered = _within_lanes(reduction.merge, tile, source, old, own, new)
    for distance in (it.stride << n for it in lanes for n in range(it.size.bit_length() - 1)):
        other = editor.add(ThreadTile(tile.dtype, tile.slots))
        total = _merged(reduction.merge, [DataFlowTag(tag, tile.dtype) for tag in (own, other)])
        lowered.append(statement(Shuffle(tuple(range(tile.slots)), distance), TILE=own, DEST=other))
        lowered.append(statement(Assign(total, 0, tile.slots), DEST=own))
    if waves:
        in_slots = TileLayout.of(*new.axes, digit("slot", tile.slots, extent(waves)))
        gathered = editor.add(ThreadTile(tile.dtype, in_slots.slots, in_slots))
        lowered += through_shared_lds(lowering, own, gathered, in_slots)
        lowered += _within_lanes(reduction.merge, tile, gathered, in_slots, dest, new)
    return lowered


def _within_lanes(
    merge: Merge, like: ThreadTile, source: int, old: TileLayout, dest: int, new: TileLayout
) -> list[Statement]:
    rows: dict[tuple[int, ...], list[Expr]] = defaultdict(list)
    for slot in range(old.slots):
        rows[old.of_first_lane(slot)[:-1]].append(DataFlowTag(source, like.dtype, slot))
    sums = (_merged(merge, rows[new.of_first_lane(slot)]) for slot in range(like.slots))
    return [statement(Assign(total, slot), DEST=dest) for slot, total in enumerate(sums)]
