"""Finds an element in a pre-tiled or pre-swizzled matrix."""

from collections.abc import Sequence

from attrs import evolve

from rrfunc.ir.chains import Chain
from rrfunc.ir.dimensions import Adhoc, SubDimension
from rrfunc.ir.expressions import ZERO, Expr, ceil_divide
from rrfunc.ir.layouts import Index, TileLayout, cut, identity_view, part
from rrfunc.ir.simplify import simplify
from rrfunc.numerics.layouts import Layout


def stored_view(layout: Layout | None, *indices: Index) -> TileLayout:
    """From the row and the place along K in a tile of whole units, to the line and the column of the stored box."""
    if layout is None:
        return TileLayout.of(*indices)
    position = tuple(each for axis, stride, size in layout.digits for each in part(indices[axis], stride, size))
    sides = zip(indices, layout.unit, cut(position, layout.pitch), strict=True)
    return TileLayout.of(*(cut(index, unit)[0] + within for index, unit, within in sides))


def stored_sizes(layout: Layout | None, *axes: SubDimension) -> list[SubDimension]:
    """From a matrix's two axes to those of the array that stores it."""
    if layout is None:
        return list(axes)
    sides = zip(axes, layout.unit, (layout.lines, layout.pitch), strict=True)
    return [evolve(axis, size=simplify(ceil_divide(axis.size, unit) * stored)) for axis, unit, stored in sides]


def stored_axes(chain: Chain, layout: Layout, *matrix: tuple[SubDimension, int]) -> list[tuple[SubDimension, int]]:
    """From a matrix's two axes and an index along each, to the same for the array that stores it."""
    units, within = zip(
        *(chain.digits(index, n) for (_, index), n in zip(matrix, layout.unit, strict=True)), strict=True
    )
    places = stored_view(layout, *identity_view(layout.unit)).axes
    sides = zip(stored_sizes(layout, *(axis for axis, _ in matrix)), units, places, strict=True)
    return [(axis, chain.number(unit, *chain.spell(place, dict(enumerate(within))))) for axis, unit, place in sides]


def address_unpadded(
    chain: Chain, user: int, axes: Sequence[tuple[SubDimension, Sequence[int]]], layout: Layout | None, depth: Expr
) -> None:
    """`chain.address`, with what pads K up to whole units masked off, since a product would sum it.

    One more axis, of stride 0, has the size K. Its index follows from the place in the stored array, the last two
    of `axes`, so it stays true when a later pass has the lanes load in another order.
    """
    if layout is None or simplify(depth % layout.unit[1]) is ZERO:
        chain.address(user, axes)
        return
    k = chain.editor.add(Adhoc(depth))
    *_, line, column, _ = chain.address(user, [*axes, (SubDimension(-1, depth, ZERO), [k])])
    unit, within = chain.digits(column, layout.pitch)
    position = chain.number(chain.digits(line, layout.lines)[1], within)
    places = zip(layout.digits, chain.digits(position, *[digit.size for digit in layout.digits])[1:], strict=True)
    chain.define(k, unit, *[tag for digit, tag in sorted(places, key=lambda each: -each[0].stride) if digit.axis == 1])
