"""A change of layout, by the cheapest way that the target has: renaming slots, swapping lanes, or LDS."""

from math import gcd, prod
from operator import add

from rrfunc.ir.chains import Chain
from rrfunc.ir.dimensions import LDS, ThreadTile
from rrfunc.ir.expressions import DataFlowTag
from rrfunc.ir.graph import Statement, statement
from rrfunc.ir.indexing import FORWARD, REVERSE, Direction
from rrfunc.ir.layouts import Index, TileLayout, digit
from rrfunc.ir.operations import Assign, Exchange, LoadLDSTile, StoreLDSTile
from rrfunc.ir.simplify import conjunction
from rrfunc.ir.tiles import ChangeLayout
from rrfunc.passes.lane.lowering.places import index_lds
from rrfunc.passes.lane.lowering.state import Alias, Lowering, lower
from rrfunc.schedule.staging import CHUNK_BYTES, swizzled_lines

Swaps = tuple[tuple[int, int, int], ...]
_SWAPPABLE_LANES, _SWAPPABLE_BITS = (16, 32), (8, 32)


@lower.register(ChangeLayout)
def _change(change: ChangeLayout, each: Statement, lowering: Lowering, slots: range | None) -> list[Statement]:
    source, dest = each.links["TILE"], each.links["DEST"]
    if isinstance(lowering.editor.nodes[dest], LDS):
        return [_write(lowering, dest, source)]
    layout = lowering.layout(dest)
    if isinstance(lowering.editor.nodes[source], LDS):
        return [_read(lowering, source, dest, layout.through(change.view))]
    lowered = in_batch(change, each, lowering, slots or range(layout.slots), may_alias=slots is None)
    return through_shared_lds(lowering, source, dest, layout.through(change.view)) if lowered is None else lowered


def in_batch(
    change: ChangeLayout, each: Statement, lowering: Lowering, slots: range, may_alias: bool = False
) -> list[Statement] | None:
    """The statements that fill these slots from the same ones of the source, if any do."""
    source, dest = each.links["TILE"], each.links["DEST"]
    tile, size = lowering.editor.node(dest, ThreadTile), (lowering.wave_size, lowering.waves)
    old, new = lowering.layout(source).by_waves(*size), lowering.layout(dest).through(change.view).by_waves(*size)
    if not change.through_lds and (order := lowering.once((old, new), lambda: renaming(old, new, tile.slots))):
        if may_alias and dest in lowering.may_alias:
            lowering.aliases[dest] = Alias(source, order)
            return []
        return [statement(Assign(DataFlowTag(source, tile.dtype, order[slot]), slot), DEST=dest) for slot in slots]
    may_swap = lowering.editor.graph.target.has_lane_swaps and tile.dtype.bits in _SWAPPABLE_BITS
    if (
        not change.through_lds
        and may_swap
        and (swaps := lowering.once((Exchange, old, new), lambda: lane_swaps(old, new, 32 // tile.dtype.bits)))
    ):
        group = max(j for _, _, j in swaps) + 1
        if len(slots) % group == 0:
            trades = (Exchange(tuple(range(first, first + group)), first, swaps) for first in slots[::group])
            return [Statement(trade, each.links) for trade in trades]
    return _through_own_lds(lowering, source, dest, old, new, slots)


def _place(layout: TileLayout, slot: int = 0, lane: int = 0) -> tuple[int, ...]:
    return layout.at({"wave": 0, "lane": lane, "slot": slot})


def renaming(old: TileLayout, new: TileLayout, slots: int) -> list[int] | None:
    """The old slot of each new one, if every lane already has its elements."""
    if not old.has_lanes_of(new):
        return None
    held = {_place(old, slot): slot for slot in range(old.slots)}
    return [held[_place(new, slot)] for slot in range(slots)]


def lane_swaps(old: TileLayout, new: TileLayout, packed: int) -> Swaps | None:
    """Each swap exchanges a bit of the lane's number with one of the slot's. A wrong lane bit goes where it belongs.

    They cover whole registers, of `packed` slots each.
    """
    if old.slots != new.slots or (fixed := old.weighted("wave")) is None or fixed != new.weighted("wave"):
        return None
    # Only the low bits of a slot's number stand for a fixed step, if one of its digits is not a power of two.
    uneven = (it for axis in old.axes + new.axes for it in axis if it.source == "slot" and it.size & it.size - 1)
    span = gcd(old.slots, *(each.stride * each.size for each in uneven))
    bits = [1 << n for n in range((span & -span).bit_length() - 1)]
    held, homes, steps = {bit: _place(old, bit) for bit in bits}, {_place(new, bit): bit for bit in bits}, []
    for lane in (1 << n for n in range(6)):
        place = _place(old, lane=lane)
        while place != _place(new, lane=lane):
            if lane not in _SWAPPABLE_LANES or place not in homes:
                return None
            bit = homes.pop(place)
            held[bit], place = place, held[bit]
            steps.append((lane, bit))
    for slot in range(old.slots):
        place = _place(old, slot - sum(slot & bit for bit in bits))
        for bit in bits:
            place = tuple(map(add, place, held[bit])) if slot & bit else place
        if place != _place(new, slot):
            return None
    group = max(2 * max((bit for _, bit in steps), default=0), gcd(packed, old.slots))
    return tuple((lane, i, i + bit) for lane, bit in steps for i in range(group) if not i & bit)


def _write(lowering: Lowering, lds: int, tile: int) -> Statement:
    """Its elements are numbered so that neighbours in LDS follow one another, whatever their slots."""
    editor, layout, chain = lowering.editor, lowering.layout(tile), Chain(lowering.editor, FORWARD)
    node, element = editor.node(lds, LDS), chain.element(layout.slots)
    assert node.layout is not None
    last = next(iter(layout.axes[node.layout.along][-1:]), None)
    stride, size = (last.stride, last.size) if last and last.source == "slot" else (1, 1)
    number = (
        digit("slot", stride * size, layout.slots // (stride * size))
        + digit("slot", 1, size)
        + digit("slot", size, stride)
    )
    in_order = layout.renumbered(number)
    slots = [i - i % (stride * size) + i % size * stride + i // size % stride for i in range(layout.slots)]
    index_lds(chain, lds, node.layout, node.dtype.bits, lowering.spell(chain, in_order, element))
    mask = conjunction([lowering.holds(in_order, element), lowering.holds_first_copy(layout)])
    return statement(StoreLDSTile(tuple(slots), mask=mask), LDS=lds, TILE=tile, ELEMENT=element)


def _read(lowering: Lowering, lds: int, tile: int, layout: TileLayout) -> Statement:
    node, slots = lowering.editor.node(lds, LDS), lowering.editor.node(tile, ThreadTile).slots

    def edges() -> int:
        assert node.layout is not None
        chain = Chain(lowering.editor, REVERSE)
        element = chain.element(slots)
        index_lds(chain, lds, node.layout, node.dtype.bits, lowering.spell(chain, layout, element))
        return element

    element = lowering.once((lds, layout), edges)
    load = LoadLDSTile(tuple(range(slots)), mask=lowering.holds(lowering.layout(tile), element))
    return statement(load, LDS=lds, TILE=tile, ELEMENT=element)


def wave_boxes(lowering: Lowering, direction: Direction, lds: int, layout: TileLayout, slots: int) -> int:
    """Edges by which each wave finds the box that `slots` of its slots hold, below those of the waves before it.

    Return their element number.
    """
    node, chain, split = lowering.editor.node(lds, LDS), Chain(lowering.editor, direction), layout.within_wave(slots)
    assert node.layout is not None and split is not None
    axes: list[Index] = list(split[1].axes)
    axes[1 - node.layout.along] = digit("wave", 1, lowering.waves) + axes[1 - node.layout.along]
    element = chain.element(slots)
    index_lds(chain, lds, node.layout, node.dtype.bits, lowering.spell(chain, TileLayout.of(*axes), element))
    return element


def _through_own_lds(
    lowering: Lowering, source: int, dest: int, old: TileLayout, new: TileLayout, slots: range
) -> list[Statement] | None:
    """If these slots are the same box of a matrix in both layouts, no other wave is concerned."""
    size, dtype = len(slots), lowering.editor.node(dest, ThreadTile).dtype
    before, after = old.within_wave(size), new.within_wave(size)
    if not before or not after or len(old.shape) != 2 or (before[0], before[1].shape) != (after[0], after[1].shape):
        return None
    along = int(any(each.source == "slot" and each.stride == 1 for each in old.axes[1]))
    if before[1].shape[along] * dtype.bits % (8 * CHUNK_BYTES) or prod(before[1].shape) != size * lowering.wave_size:
        return None

    def buffer() -> tuple[int, int, int]:
        rows, columns = (side * (1 if axis == along else lowering.waves) for axis, side in enumerate(before[1].shape))
        layout = swizzled_lines((rows, columns), along, dtype.bits)
        lds = lowering.editor.add(LDS(dtype, layout.lines * layout.line_bytes, private=True, layout=layout))
        return lds, wave_boxes(lowering, FORWARD, lds, old, size), wave_boxes(lowering, REVERSE, lds, new, size)

    lds, written, read = lowering.once((dtype, old, new, size), buffer)
    return [
        statement(StoreLDSTile(tuple(slots)), LDS=lds, TILE=source, ELEMENT=written),
        statement(LoadLDSTile(tuple(slots)), LDS=lds, TILE=dest, ELEMENT=read),
    ]


def through_shared_lds(lowering: Lowering, source: int, dest: int, new: TileLayout) -> list[Statement]:
    """Any change at all, through the whole tile in row-major order."""
    editor, old, dtype = lowering.editor, lowering.layout(source), lowering.editor.node(dest, ThreadTile).dtype
    lds = editor.add(LDS(dtype, -(-prod(old.shape) * dtype.bits // (8 * CHUNK_BYTES)) * CHUNK_BYTES))
    strides, copy = [prod(old.shape[axis + 1 :]) * dtype.bits for axis in range(len(old.shape))], []
    for kind, direction, tile, layout in ((StoreLDSTile, FORWARD, source, old), (LoadLDSTile, REVERSE, dest, new)):
        chain, slots = Chain(editor, direction), editor.node(tile, ThreadTile).slots
        element = chain.element(slots)
        chain.strided(lds, *zip(lowering.spell(chain, layout, element), strides, strict=True))
        masks = [lowering.holds(lowering.layout(tile), element), *[lowering.holds_first_copy(old)] * (tile == source)]
        copy.append(statement(kind(tuple(range(slots)), mask=conjunction(masks)), LDS=lds, TILE=tile, ELEMENT=element))
    return copy
