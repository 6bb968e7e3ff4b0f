"""The edges that find an element in a pre-tiled or pre-swizzled matrix."""

from collections.abc import Sequence

from attrs import evolve

from rrfunc.ir.chains import Chain
from rrfunc.ir.dimensions import Adhoc, SubDimension
from rrfunc.ir.expressions import ZERO, Expr, ceil_divide
from rrfunc.ir.simplify import simplify
from rrfunc.numerics.layouts import Digit, Layout


def stored_axes(
    chain: Chain, layout: Layout, row: tuple[SubDimension, int], k: tuple[SubDimension, int]
) -> list[tuple[SubDimension, int]]:
    """From a matrix's two axes and an index along each, to the same for the array that stores it."""
    units, places = [], dict[Digit, int]()
    for axis, (_, index) in enumerate((row, k)):
        own = sorted((digit for digit in layout.digits if digit.axis == axis), key=lambda digit: -digit.stride)
        unit, *tags = chain.digits(index, *[digit.size for digit in own]) if own else [index]
        units.append(unit)
        places.update(zip(own, tags, strict=True))
    position = chain.number(*[places[digit] for digit in layout.digits] or [chain.zero(units[0])])
    within = chain.digits(position, layout.pitch)
    return [
        (evolve(axis, size=simplify(ceil_divide(axis.size, extent) * stored)), chain.number(unit, part))
        for (axis, _), extent, stored, unit, part in zip(
            (row, k), layout.unit, (layout.lines, layout.pitch), units, within, strict=True
        )
    ]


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
