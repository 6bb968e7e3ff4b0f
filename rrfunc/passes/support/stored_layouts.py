"""The edges that find an element in a pre-tiled or pre-swizzled matrix."""

from attrs import evolve

from rrfunc.ir.dimensions import SubDimension
from rrfunc.ir.expressions import ceil_divide
from rrfunc.ir.simplify import simplify
from rrfunc.numerics.layouts import Digit, Layout
from rrfunc.passes.support.chains import Chain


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
    position = chain.number(*[places[digit] for digit in layout.digits])
    within = chain.digits(position, layout.pitch)
    return [
        (evolve(axis, size=simplify(ceil_divide(axis.size, extent) * stored)), chain.number(unit, part))
        for (axis, _), extent, stored, unit, part in zip(
            (row, k), layout.unit, (layout.lines, layout.pitch), units, within, strict=True
        )
    ]
