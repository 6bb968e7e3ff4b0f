"""Which tensors the copy engine can reach, and how their tiles lie in LDS."""

from collections.abc import Sequence
from math import gcd

from attrs import frozen

from rrfunc.analysis.tensors import View
from rrfunc.ir.chains import Chain
from rrfunc.ir.dimensions import SubDimension, User
from rrfunc.ir.expressions import ONE, ZERO, Expr, literal
from rrfunc.ir.hopper_layouts import TensorMap
from rrfunc.ir.simplify import simplify

WIDEST_SPAN, CHUNK_BYTES, MOST_LINES, ALIGNMENT = 128, 16, 256, 1024
MOST_AXES = 5


def is_reachable(view: View) -> bool:
    """Whether a tensor map can describe it, with lines along one of its last two axes."""
    user, fast = view.user, view.fast_axis
    if user.large or user.layout or user.bits == 6 or fast not in (-1, -2) or not 2 <= len(view.axes) <= MOST_AXES:
        return False
    column, line = view.axes[fast], view.axes[-3 - fast]
    ends_on_a_byte = user.bits >= 8 or simplify(column.size % (8 // user.bits)) is ZERO
    return (
        view.aligned_bits(fast) % (8 * CHUNK_BYTES) == 0
        and ends_on_a_byte
        and (line.stride is not ZERO or line.size is ONE)
    )


def is_storable(view: View) -> bool:
    """A bulk store writes whole chunks, even past the end of a line. LDS would pack elements of under a byte."""
    if not is_reachable(view) or view.fast_axis is None or view.user.dtype.bits < 8:
        return False
    return simplify(view.sizes[view.fast_axis] * view.user.bits % (8 * CHUNK_BYTES)) is ZERO


@frozen
class Slabs:
    """A tile of `lines` lines of `width` bytes, cut across its lines into slabs that are `span` bytes wide."""

    lines: int
    width: int
    span: int

    @property
    def slab(self) -> int:
        return self.lines * self.span

    @property
    def size(self) -> int:
        return -(-self.lines * self.width // ALIGNMENT) * ALIGNMENT

    @property
    def box_lines(self) -> int:
        return max(n for n in range(8, min(self.lines, MOST_LINES) + 1, 8) if self.lines % n == 0)

    def offset(self, line: Expr, byte: Expr) -> Expr:
        """Before the swizzle, which moves nothing in every eighth line."""
        return simplify(byte // self.span * self.slab + line * self.span + byte % self.span)

    def index(self, chain: Chain, lds: int, bits: int, line: Sequence[int], column: Sequence[int]) -> None:
        """Make the edges that lead from these digits to a place in `lds`."""
        chunks = self.span // CHUNK_BYTES
        slab, chunk, within = chain.digits(chain.number(*column), chunks, 8 * CHUNK_BYTES // bits)
        masks = (0,) * ((WIDEST_SPAN // self.span).bit_length() - 1) + tuple(n for n in (1, 2, 4) if n < chunks)
        row, chunk = chain.swizzle(chain.number(*line), chunk, masks)
        chain.strided(lds, (slab, 8 * self.slab), (row, 8 * self.span), (chunk, 8 * CHUNK_BYTES), (within, bits))


def slabs_of(lines: int, width: int, unit: int = 0) -> Slabs:
    """With the widest span that cuts no `unit` of a line."""
    return Slabs(lines, width, gcd(WIDEST_SPAN, width, unit))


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
