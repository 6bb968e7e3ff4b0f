"""Cuts each access into the widest pieces that one instruction can move.

a[0:16] = load(x)   ->   a[0:8] = load(x); a[8:16] = load(x + 8)
"""

from math import gcd

from rrfunc.analysis.contiguity import cutting_terms, pieces, stride_within
from rrfunc.analysis.loops import is_main_loop
from rrfunc.ir.dimensions import LDS, Storage, SubDimension, User
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import Coordinate, DataFlowTag
from rrfunc.ir.graph import KernelGraph, Statement, statement, transform, walk
from rrfunc.ir.indexing import direction_of, index_of, tensor_axes
from rrfunc.ir.operations import Access, Assign, GlobalAccess, LoadGlobal, LoadLDSTile
from rrfunc.ir.polynomial import common_factor
from rrfunc.ir.ranges import value_range
from rrfunc.ir.simplify import simplify
from rrfunc.ir.traversal import leaves
from rrfunc.passes.declaration import Property, declare_pass
from rrfunc.schedule.tiling import wide_elements


@declare_pass(
    needs=("mask_edges",), precedes=("split_accesses",), leaves=Property("only accesses that one instruction can make")
)
def split_accesses(graph: KernelGraph) -> KernelGraph:
    """A piece's elements are neighbours in memory and aligned well enough, as the simplifier can prove.

    A load that gives neighbouring elements one value loads it once.
    """
    editor = Editor(graph)
    counters = {each.links["COORDINATE"] for each in walk(graph.program) if each.body and is_main_loop(each)}
    widths: dict[object, tuple[int, bool]] = {}

    def split(each: Statement) -> list[Statement]:
        access = each.operation
        if not isinstance(access, Access) or (isinstance(access, LoadLDSTile) and access.transposed):
            return [each]
        key = each.links, type(access), access.mask, gcd(len(access.slots), access.first)
        if key not in widths:
            widths[key] = _width(editor, each, access, counters)
        width, repeats = widths[key]
        if not repeats:
            return pieces(each, width) if width < len(access.slots) else [each]
        tile, dtype = each.links["TILE"], editor.node(each.links["TILE"], Storage).dtype
        return [
            new
            for i, slot in list(enumerate(access.slots))[::width]
            for new in (
                each.with_fields(slots=(slot,), first=access.first + i),
                statement(Assign(DataFlowTag(tile, dtype, slot, 0), slot + 1, width - 1), DEST=tile),
            )
        ]

    return graph.with_program(transform(graph.program, split))


def _width(editor: Editor, each: Statement, access: Access, counters: set[int]) -> tuple[int, bool]:
    """The elements in a piece, and whether they are all the same one."""
    is_global = isinstance(access, GlobalAccess)
    memory, element = each.links["USER" if is_global else "LDS"], editor.coordinate(each.links["ELEMENT"])
    index = index_of(editor.graph.coordinates, memory, direction_of(access))
    if is_global:
        user = editor.node(memory, User)
        bits, unit, most_needed = user.bits, user.bits, 8 * editor.graph.target.global_align
        base = 0 if user.parameter is None else 8 * user.align
    else:
        bits, unit, base, most_needed = editor.node(memory, LDS).dtype.bits, 1, 128, 8
    # Only rows that follow one another in memory have padding between them.
    is_ascending = isinstance(access, GlobalAccess) and (access.buffered or not user.large)
    has_padding = is_ascending and all(axis in leaves(simplify(index)) for axis, _ in access.at)
    moving = (leaf for axis, value in access.at if axis.high for leaf in leaves(value))
    is_in_main_loop = any(isinstance(leaf, Coordinate) and leaf.tag in counters for leaf in moving)
    width = gcd(len(access.slots), access.first, 16 if is_global and bits == 6 else wide_elements(bits))
    while width > 1:
        stride, start = stride_within(index, element, width)
        aligned, cutting = gcd(base, common_factor(start) * unit), cutting_terms(access.mask, element, width)
        if stride == 0 and not cutting and isinstance(access, LoadGlobal) and not access.at:
            return width, True
        if not base and stride == 1:
            return width, False
        # In a main loop a vector may run over the end of a row. That is safe if the next row starts a vector later.
        overruns = is_in_main_loop and any(
            counters.isdisjoint(leaf.tag for leaf in leaves(term) if isinstance(leaf, Coordinate)) for term in cutting
        )
        size = width * bits
        is_whole = size % 8 == 0 and (not is_global or size not in (24, 48))
        is_aligned = aligned % min(size, most_needed) == 0
        if overruns:
            is_aligned &= has_padding and (aligned % size == 0 or _least_step(editor, memory, access) >= width)
        # Nothing narrows an LDS access later, so its mask must hold for all of it or for none.
        if stride == bits // unit and is_whole and is_aligned and (is_global or not cutting):
            return width, False
        width //= 2
    return 1, False


def _least_step(editor: Editor, user: int, access: Access) -> int:
    """The fewest elements between neighbours along the tensor's axes that a loop moves along."""
    coordinates, direction, moving = editor.graph.coordinates, direction_of(access), {axis for axis, _ in access.at}
    axes = [
        tag
        for tag in tensor_axes(coordinates, user, direction)
        if moving & leaves(index_of(coordinates, tag, direction))
    ]
    return min(value_range(coordinates.node(tag, SubDimension).stride)[0] for tag in axes)
