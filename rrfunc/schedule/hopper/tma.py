"""Which tensors TMA can reach, and how it is told of them."""

from collections.abc import Sequence

from rrfunc.analysis.tensors import TensorView
from rrfunc.ir.dimensions import SubDimension, User
from rrfunc.ir.expressions import ONE, ZERO, Expr, literal
from rrfunc.ir.hopper_layouts import TensorMap
from rrfunc.ir.simplify import simplify
from rrfunc.schedule.staging import CHUNK_BYTES

MOST_LINES, ALIGNMENT = 256, 1024
SPARE_LDS = 2 * ALIGNMENT
"""For barriers and counts."""
MOST_AXES = 5


def is_reachable(view: TensorView) -> bool:
    """Whether a tensor map can describe it, with lines along one of its last two axes."""
    user, fast = view.user, view.fast_axis
    if (
        (user.large and not view.is_scratch)
        or user.layout
        or user.bits == 6
        or fast not in (-1, -2)
        or not 2 <= len(view.axes) <= MOST_AXES
    ):
        return False
    column, line = view.axes[fast], view.axes[-3 - fast]
    ends_on_a_byte = user.bits >= 8 or simplify(column.size % (8 // user.bits)) is ZERO
    return (
        view.aligned_bits(fast) % (8 * CHUNK_BYTES) == 0
        and ends_on_a_byte
        and (line.stride is not ZERO or line.size is ONE)
    )


def is_storable(view: TensorView) -> bool:
    """A bulk store writes whole chunks, even past the end of a line. LDS would pack elements of under a byte."""
    if not is_reachable(view) or view.fast_axis is None or view.user.dtype.bits < 8:
        return False
    return simplify(view.sizes[view.fast_axis] * view.user.bits % (8 * CHUNK_BYTES)) is ZERO


def stores_in_bulk(outputs: Sequence[TensorView], fast: int) -> bool:
    return all(is_storable(view) and view.fast_axis == fast - 2 for view in outputs)


def tma_bytes(lines: int, line_bytes: int) -> int:
    """What a tile takes in LDS."""
    return -(-lines * line_bytes // ALIGNMENT) * ALIGNMENT


def box_lines(lines: int) -> int:
    return max(n for n in range(8, min(lines, MOST_LINES) + 1, 8) if lines % n == 0)


def box_at(
    user: User, places: Sequence[tuple[SubDimension, Expr]], span: int, lines: int
) -> tuple[TensorMap, tuple[Expr, ...]]:
    """The map, and the origin in its terms. `places` has the contiguous axis first and that of the lines next."""
    assert user.parameter is not None
    (column, start), line, *batch = places
    others = [line, *((axis, index) for axis, index in batch if axis.size is not ONE and axis.stride is not ZERO)]
    packing = max(8 // user.bits, 1)
    sizes = (simplify(column.size // packing), *(axis.size for axis, _ in others))
    strides = [
        literal(CHUNK_BYTES) if axis.size is ONE else simplify(axis.stride * user.bits // 8) for axis, _ in others
    ]
    origin = (simplify(start // packing), *(simplify(index) for _, index in others))
    return TensorMap(user.parameter, user.bits * packing // 8, sizes, tuple(strides), span, lines), origin
