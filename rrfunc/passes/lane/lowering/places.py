"""Turns layouts into the coordinate graph's edges, and into conditions on a lane's place."""

from collections.abc import Sequence
from typing import Any

from rrfunc.errors import GraphError
from rrfunc.ir.chains import Chain, hardware
from rrfunc.ir.dimensions import Adhoc, Lane, ThreadTile, Wavefront, Workitem
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import ZERO, Equal, Expr, as_index, literal
from rrfunc.ir.layouts import LDSLayout, TileLayout, extent, value
from rrfunc.ir.simplify import conjunction, simplify


class Places:
    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        kinds = {"wave": Wavefront, "lane": Lane, "workitem": Workitem}
        self.tags = {source: hardware(editor, kind) for source, kind in kinds.items()}
        self.wave_size = editor.graph.target.wave_size
        self.waves = editor.graph.workgroup_size // self.wave_size

    def layout(self, tile: int) -> TileLayout:
        node = self.editor.nodes[tile]
        if not isinstance(node, ThreadTile) or node.layout is None:
            raise GraphError(f"tag {tile} is {node}, where registers with a layout are needed")
        return node.layout

    def coordinates(self, **others: Expr | int) -> dict[str, Expr]:
        own: dict[str, Expr] = {source: self.editor.coordinate(tag) for source, tag in self.tags.items()}
        return own | {source: as_index(each) for source, each in others.items()}

    def position(self, layout: TileLayout, **others: Expr | int) -> list[Expr]:
        layout = layout.by_waves(self.wave_size, self.waves)
        return [simplify(as_index(each)) for each in layout.at(self.coordinates(**others))]

    def spell(self, chain: Chain, layout: TileLayout, element: int) -> list[int]:
        """The index along each axis of what a lane has in the slot `element`."""
        sources: dict[Any, int] = {"slot": element, **self.tags}
        tags = [self.editor.add(Adhoc(literal(size))) for size in layout.shape]
        for tag, axis in zip(tags, layout.axes, strict=True):
            chain.define(tag, *chain.spell(axis, sources))
        return tags

    def holds(self, layout: TileLayout, element: int) -> Expr:
        """Whether that slot holds an element at all."""
        places = self.coordinates(slot=self.editor.coordinate(element))
        sides = zip(layout.axes, layout.shape, strict=True)
        return conjunction(simplify(value(axis, places) < size) for axis, size in sides if extent(axis) > size)

    def holds_first_copy(self, layout: TileLayout) -> Expr:
        """Whether each part of the lane's number that the layout ignores is 0."""
        scales = {"workitem": 1, "lane": 1, "wave": self.wave_size}
        spans = [(d.stride * scales[d.source], d.size) for d in layout.digits if d.source in scales]
        workitem, terms, low = self.editor.coordinate(self.tags["workitem"]), [], 1
        for stride, size in [*sorted(spans), (self.waves * self.wave_size, 1)]:
            if stride > low:
                terms.append(simplify(Equal(workitem % stride // low, ZERO)))
            low = stride * size
        return conjunction(terms)


def index_lds(
    chain: Chain, lds: int, layout: LDSLayout, bits: int, place: Sequence[int], swizzled: bool = True
) -> None:
    """Make the edges that lead from an index along each axis of the tile to a bit of `lds`."""
    line, (chunk, within) = place[1 - layout.along], chain.digits(place[layout.along], layout.chunk)
    *slab, chunk = chain.digits(chunk, layout.span) if layout.span else [chunk]
    chunks = chain.number(*slab, *(chain.swizzle(line, chunk, layout.masks) if swizzled else (line, chunk)))
    every, extra = layout.padding
    if every:
        stretch, chunks = chain.digits(chunks, 8 * every // layout.chunk_bits)
        chain.strided(lds, (stretch, 8 * (every + extra)), (chunks, layout.chunk_bits), (within, bits))
    else:
        chain.strided(lds, (chunks, layout.chunk_bits), (within, bits))
