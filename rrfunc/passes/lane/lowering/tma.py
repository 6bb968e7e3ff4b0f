"""Loads and stores of tiles by TMA, a box at a time."""

from collections.abc import Sequence
from itertools import product as combinations

from rrfunc.errors import GraphError
from rrfunc.ir.dimensions import LDS, SubDimension, User
from rrfunc.ir.expressions import TRUE, ZERO, Expr, literal
from rrfunc.ir.graph import Statement, statement
from rrfunc.ir.hopper import AwaitStores, BulkLoad, BulkStore
from rrfunc.ir.indexing import FORWARD, direction_of, index_of, tensor_axes
from rrfunc.ir.layouts import LDSLayout, TileLayout
from rrfunc.ir.operations import StoreLDSTile
from rrfunc.ir.simplify import Substitution
from rrfunc.ir.tiles import LoadTile, StoreTile, TileAccess
from rrfunc.passes.lane.lowering.layout_changes import wave_boxes
from rrfunc.passes.lane.lowering.state import Lowering
from rrfunc.schedule.hopper.tma import box_at, box_lines


def _corner(
    access: TileAccess, each: Statement, lowering: Lowering, at: Sequence[Expr]
) -> list[tuple[SubDimension, Expr]]:
    """Each axis of the tensor with its index at this place in the box: the contiguous one, that of lines, the rest."""
    if access.mask is not TRUE:
        raise GraphError(f"{type(access).__name__} {each.tag} has a mask, and TMA takes none")
    coordinates, direction = lowering.editor.graph.coordinates, direction_of(access)
    *batch, rows, columns = tensor_axes(coordinates, each.links["USER"], direction)
    placed = Substitution([*access.at, *zip(access.axes, at, strict=True)])
    axes = [*((columns, rows) if access.path.along else (rows, columns)), *batch]
    return [(coordinates.node(tag, SubDimension), placed(index_of(coordinates, tag, direction))) for tag in axes]


def _bare_user(each: Statement, lowering: Lowering) -> tuple[User, int]:
    """TMA needs no edges."""
    user = lowering.editor.node(each.links["USER"], User)
    return user, lowering.once((User, each.links["USER"]), lambda: lowering.editor.add(user))


def load_by_tma(load: LoadTile, each: Statement, lowering: Lowering, layout: LDSLayout) -> list[Statement]:
    (user, source), span, lines, loads = _bare_user(each, lowering), layout.span_bytes, box_lines(layout.lines), []
    for byte, line in combinations(range(0, layout.line_bytes, span), range(0, layout.lines, lines)):
        at = [literal(line), literal(8 * byte // user.bits)][:: 1 if layout.along else -1]
        box = box_at(user, _corner(load, each, lowering, at), span, lines)
        lowered = BulkLoad(*box, layout.slab_offset(literal(line), literal(byte)), passing=load.path.evict_first)
        loads.append(statement(lowered, USER=source, LDS=each.links["TILE"]))
    return loads


def store_by_tma(
    store: StoreTile, each: Statement, lowering: Lowering, layout: TileLayout, slots: range
) -> list[Statement]:
    tag, (user, tensor), lowered = each.links["LDS"], _bare_user(each, lowering), list[Statement]()
    lds, lowering.last = lowering.editor.node(tag, LDS), (statement(AwaitStores()),)
    assert lds.layout is not None
    lines = lds.layout.lines // lowering.waves
    size = lines * lds.layout.shape[lds.layout.along] // lowering.wave_size
    element = lowering.once((LDS, tag), lambda: wave_boxes(lowering, FORWARD, tag, layout, size))
    offset = lds.layout.slab_offset(lowering.coordinates()["wave"] * lines, ZERO)
    for first in slots[::size]:
        number, corner = first // size, _corner(store, each, lowering, lowering.position(layout, lane=0, slot=first))
        buffer = literal(number % lds.buffers)
        # The first waits for what the last tile left, and the others for the box that had their buffer.
        lowered += [statement(AwaitStores(lds.buffers - 1 if number else 0))] * (number >= lds.buffers or not number)
        put = StoreLDSTile(tuple(range(first, first + size)), buffer=buffer)
        lowered.append(statement(put, LDS=tag, TILE=each.links["TILE"], ELEMENT=element))
        box = box_at(user, corner, lds.layout.span_bytes, lines)
        lowered.append(statement(BulkStore(*box, offset, buffer), USER=tensor, LDS=tag))
    return lowered
