"""Loads and stores of tiles: by the lanes, straight into LDS, or by TMA."""

from collections.abc import Sequence

from rrfunc.dispatch import deferred
from rrfunc.ir.chains import Chain
from rrfunc.ir.dimensions import LDS, Adhoc, ThreadTile
from rrfunc.ir.expressions import TRUE, Expr, literal
from rrfunc.ir.graph import Statement, statement
from rrfunc.ir.indexing import FORWARD, REVERSE, direction_of
from rrfunc.ir.layouts import LDSLayout, TileLayout
from rrfunc.ir.operations import LoadGlobal, StoreGlobal, StoreLDSTile
from rrfunc.ir.simplify import conjunction
from rrfunc.ir.tiles import LoadTile, StoreTile, TileAccess
from rrfunc.passes.lane.lowering.places import index_lds
from rrfunc.passes.lane.lowering.state import Lowering, lower

_by_tma, _through_tma = (deferred("rrfunc.passes.lane.lowering.tma", name) for name in ("load_by_tma", "store_by_tma"))


def _define_box(chain: Chain, access: TileAccess, place: Sequence[int]) -> None:
    """The box's axes stop being free."""
    for axis, index in zip(access.axes, place, strict=True):
        chain.editor.nodes[axis.tag] = Adhoc(literal(axis.high + 1))
        chain.define(axis.tag, index)


def _by_lanes(access: TileAccess, each: Statement, lowering: Lowering, layout: TileLayout) -> tuple[int, Expr]:
    """The element number of the access's edges, and its mask."""

    def edges() -> tuple[int, Expr]:
        chain = Chain(lowering.editor, direction_of(access))
        element = chain.element(layout.slots)
        _define_box(chain, access, lowering.spell(chain, layout.through(getattr(access, "view", None)), element))
        first = lowering.holds_first_copy(layout) if isinstance(access, StoreTile) else TRUE
        return element, conjunction([lowering.holds(layout, element), first])

    element, mask = lowering.once((each.links["USER"], layout), edges)
    return element, conjunction([access.mask, mask])


@lower.register(LoadTile)
def _load(load: LoadTile, each: Statement, lowering: Lowering, slots: range | None) -> list[Statement]:
    if isinstance(lds := lowering.editor.nodes[each.links["TILE"]], LDS):
        assert lds.layout is not None
        return list((_direct if load.dealt else _by_tma)(load, each, lowering, lds.layout))
    layout = lowering.layout(each.links["TILE"])
    (element, mask), slots, path = _by_lanes(load, each, lowering, layout), slots or range(layout.slots), load.path
    lowered = LoadGlobal(tuple(slots), slots.start, load.at, mask, buffered=path.buffered, iterations=path.iterations)
    return [Statement(lowered, each.links.set("ELEMENT", element))]


def _direct(load: LoadTile, each: Statement, lowering: Lowering, layout: LDSLayout) -> list[Statement]:
    """A direct load fills LDS in lane order, so its swizzle permutes what is fetched instead."""
    assert load.dealt is not None
    editor, lds, slots = lowering.editor, each.links["TILE"], tuple(range(load.dealt.slots))
    dtype, fetching, storing = editor.node(lds, LDS).dtype, Chain(editor, REVERSE), Chain(editor, FORWARD)
    element, part = fetching.element(len(slots)), editor.add(ThreadTile(dtype, len(slots)))
    place = lowering.spell(fetching, load.dealt, element)
    chunk, within = fetching.digits(place[layout.along], layout.chunk)
    place[1 - layout.along], chunk = fetching.swizzle(place[1 - layout.along], chunk, layout.masks)
    place[layout.along] = fetching.number(chunk, within)
    _define_box(fetching, load, place)
    index_lds(storing, lds, layout, dtype.bits, lowering.spell(storing, load.dealt, element), swizzled=False)
    mask = conjunction([load.mask, lowering.holds(load.dealt, element)])
    fetch = LoadGlobal(slots, 0, load.at, mask, buffered=load.path.buffered)
    return [
        statement(fetch, USER=each.links["USER"], TILE=part, ELEMENT=element),
        statement(StoreLDSTile(slots, direct=True), LDS=lds, TILE=part, ELEMENT=element),
    ]


@lower.register(StoreTile)
def _store(store: StoreTile, each: Statement, lowering: Lowering, slots: range | None) -> list[Statement]:
    layout = lowering.layout(each.links["TILE"])
    slots = slots or range(layout.slots)
    if "LDS" in each.links:
        return list(_through_tma(store, each, lowering, layout, slots))
    element, mask = _by_lanes(store, each, lowering, layout)
    lowered = StoreGlobal(tuple(slots), slots.start, store.at, mask, buffered=store.path.buffered)
    return [Statement(lowered, each.links.set("ELEMENT", element))]
