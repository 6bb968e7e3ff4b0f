"""Rewrites an operand, in an earlier launch, into a tensor that the copy engine and the tensor cores can take."""

from collections.abc import Sequence
from functools import reduce
from operator import mul

from attrs import evolve

from rrfunc.analysis.products import Operand
from rrfunc.ir.chains import Chain, hardware, variable
from rrfunc.ir.dimensions import SubDimension, User, Workitem
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import ONE, Expr, Minimum, ceil_divide, literal
from rrfunc.ir.graph import Statement, statement
from rrfunc.ir.hopper import Launch
from rrfunc.ir.indexing import FORWARD
from rrfunc.ir.operations import StoreGlobal
from rrfunc.ir.ranges import value_range
from rrfunc.ir.signature import Assumption
from rrfunc.ir.simplify import simplify
from rrfunc.passes.lane.partial_sums import scratch, scratch_user
from rrfunc.passes.tile.lanes import LaneLowering, split_off_scalars
from rrfunc.schedule.hopper.tma import CHUNK_BYTES, WIDEST_SPAN

_LANE_BYTES = 64
_MOST_VECTORS = 1 << 31


def copy_to_scratch(
    editor: Editor, operand: Operand, fast: int, tile_rows: int
) -> tuple[Statement, User, list[SubDimension]]:
    """The launch, and the copy that it makes: decoded, with aligned lines along axis `fast`, in the value's order.

    A row that is broadcast is repeated to fill one tile.
    """
    source, bits, sizes = operand.data, operand.dtype.bits, list(operand.data.sizes)
    if operand.is_broadcast(source):
        sizes[operand.row_axis] = literal(tile_rows)
    axes, count = _dense_axes(sizes, fast, 8 * WIDEST_SPAN // bits)
    parameter = evolve(scratch(f"copy_{len(editor.graph.parameters)}", operand.dtype, count), large=True)
    # A lane that turns the tensor writes whole sectors, and its neighbours read along the source's lines.
    turns_it = source.fast_axis == -3 - fast
    vector = 8 * CHUNK_BYTES * (1 + turns_it) // bits
    turns, workitem = 8 * _LANE_BYTES // bits // vector, hardware(editor, Workitem)
    lanes = editor.coordinate(workitem).high + 1

    stored = list(axes)
    stored[fast] = evolve(axes[fast], size=simplify(ceil_divide(axes[fast].size, vector) * vector))
    counts = [axis.size for axis in axes]
    counts[fast] = simplify(ceil_divide(axes[fast].size, vector))
    order = [*range(-len(axes), -2), *((fast, -3 - fast) if turns_it else (-3 - fast, fast))]
    needed = simplify(ceil_divide(reduce(mul, counts), turns * lanes))
    workgroups = simplify(Minimum(needed, literal(_MOST_VECTORS // (turns * lanes))))
    workgroup = variable(editor, workgroups)

    def position(chain: Chain, element: int) -> Sequence[Sequence[int]]:
        turn, within = chain.digits(element, vector)
        digits = chain.digits(chain.number(workgroup, turn, workitem), *(counts[axis] for axis in order[1:]))
        return [[digits[order.index(axis)], *[within] * (axis == fast)] for axis in range(-len(axes), 0)]

    slots, lowering = range(turns * vector), LaneLowering(editor, turns * vector, position, buffered=False)
    loads = [view.statement for view in (source, operand.scales) if view]
    work = lowering.lower([*loads, *operand.steps], slots)
    chain, user = Chain(editor, FORWARD), editor.add(scratch_user(parameter))
    element = chain.element(len(slots))
    chain.address(user, list(zip(stored, position(chain, element), strict=True)))
    store = StoreGlobal(tuple(slots), buffered=False)
    body = *split_off_scalars(editor.graph)[0], *work
    body += (statement(store, USER=user, TILE=lowering.tiles[operand.value], ELEMENT=element),)

    limits = [(needed, value_range(workgroups)[1]), *((axis.size, 1 << 30) for axis in axes)]
    message = f"operand {operand.name.upper()} is too large to be copied for the tensor cores; multiply it in parts"
    assumptions = [Assumption(size <= most, message) for size, most in limits if value_range(size)[1] > most]
    editor.graph = evolve(
        editor.graph,
        parameters=(*editor.graph.parameters, parameter),
        assumptions=(*editor.graph.assumptions, *assumptions),
    )
    return statement(Launch(workgroups), *body, COORDINATE=workgroup), scratch_user(parameter), axes


def _dense_axes(sizes: Sequence[Expr], fast: int, line_unit: int) -> tuple[list[SubDimension], Expr]:
    """The copy's axes, and how many elements it takes."""
    axes, stride = [SubDimension(0, size, ONE) for size in sizes], ONE + 0
    for axis in (fast, -3 - fast, *range(-3, -len(axes) - 1, -1)):
        size = axes[axis].size
        axes[axis] = SubDimension(len(axes) + axis, size, simplify(stride))
        stride *= ceil_divide(size, line_unit) * line_unit if axis == fast else size
    return axes, simplify(stride)
