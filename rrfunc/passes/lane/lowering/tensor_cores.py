"""A product of tiles, as the `wgmma`s of one warpgroup or the `mma`s of one wave."""

from collections.abc import Iterator
from itertools import product as combinations

from rrfunc.analysis.products import ROLES
from rrfunc.ir.dimensions import LDS
from rrfunc.ir.expressions import Expr, literal
from rrfunc.ir.graph import Links
from rrfunc.ir.hopper import GroupMultiply, WaveMultiply
from rrfunc.ir.hopper_layouts import Descriptor
from rrfunc.ir.operations import Operation
from rrfunc.passes.lane.lowering.multiplies import fragments
from rrfunc.passes.lane.lowering.state import Lowering
from rrfunc.targets import Mma
from rrfunc.targets.nvidia import UNIT_SLOTS, WARPGROUP

_STEP_BYTES = 32
"""Along K, in one `wgmma`."""


def instructions(instruction: Mma, links: Links, first: int, lowering: Lowering) -> Iterator[Operation]:
    if instruction.reads_lds:
        yield from _of_warpgroups(instruction, links, first, lowering)
        return
    # A step takes four slots of each lane. Any order of K will do, since both operands have the same.
    row_slots, (halves, units) = fragments(instruction, links, lowering)
    for slot, pair, unit in combinations(range(0, row_slots, 4), range(halves // 2), range(units)):
        upper, other = (row * row_slots + slot for row in (2 * pair, unit))
        yield WaveMultiply((pair * units + unit) * UNIT_SLOTS, (upper, upper + row_slots), other)


def _of_warpgroups(instruction: Mma, links: Links, first: int, lowering: Lowering) -> Iterator[Operation]:
    """Each takes the rows at which its results begin."""
    results, width = lowering.layout(links["DEST"]), instruction.shape[1 - first]
    lhs, rhs = (lowering.editor.node(links[role], LDS) for role, _ in ROLES)
    leader = lowering.coordinates()["wave"] // WARPGROUP * WARPGROUP

    def descriptor(lds: LDS, row: Expr, step: int) -> Descriptor:
        layout = lds.layout
        assert layout is not None
        if layout.along:
            return Descriptor(layout.slab_offset(row, literal(step * _STEP_BYTES)), layout.span_bytes)
        offset = layout.slab_offset(literal(step * instruction.k), row * (lds.dtype.bits // 8))
        return Descriptor(offset, layout.span_bytes, layout.lines * layout.span_bytes)

    assert lhs.layout is not None
    for slot in range(0, results.slots, width // 2):
        corner = lowering.position(results, wave=leader, lane=0, slot=slot)
        for step in range(lhs.layout.shape[1] // instruction.k):
            yield GroupMultiply(
                width, slot, descriptor(lhs, corner[first], step), descriptor(rhs, corner[1 - first], step)
            )
