"""Nodes of the control graph. Each docstring ends with the roles by which the mapper ties it to coordinates.

Here are those on whole tensors, those that every lane of every workgroup runs, and the control flow of all levels.
`rrfunc.ir.tiles` has the level between.
"""

import math
import typing
from typing import TypeAlias

from attrs import frozen

from rrfunc.ir.expressions import ONE, TRUE, ZERO, Add, Binary, Coordinate, Expr, Maximum, Minimum, literal
from rrfunc.numerics.dtypes import DataType
from rrfunc.targets import Instruction

Role: TypeAlias = typing.Literal[
    "DEST", "LHS", "RHS", "LHS_SCALE", "RHS_SCALE", "USER", "TILE", "LDS", "ELEMENT", "COORDINATE", "BARRIER"
]
Bindings: TypeAlias = tuple[tuple[Coordinate, Expr], ...]

Merge: TypeAlias = typing.Literal["add", "maximum", "minimum"]
"""How two partial results of a reduction become one."""
MERGES: dict[Merge, type[Binary]] = {"add": Add, "maximum": Maximum, "minimum": Minimum}

OUT_OF_RANGE = 1 << 31
"""A lane whose offset into a buffer is this or more accesses nothing."""


def identity_of(merge: Merge, dtype: DataType) -> Expr:
    """The result of merging nothing."""
    half = 1 << dtype.bits - 1
    ends = (-math.inf, math.inf) if dtype.is_float else (-half, half - 1) if dtype.is_signed else (0, 2 * half - 1)
    return literal(0 if merge == "add" else ends[merge == "minimum"], dtype)


@frozen
class Operation: ...


class Accumulate(Operation):
    """Adds a matrix product to DEST."""


# fmt: off
class Kernel(Operation): """The root."""
class LoadVGPR(Operation): """Reads a scalar parameter, passed by value or by pointer. USER, TILE."""
class LoadLinear(Operation): """USER, TILE."""
class LoadTiled(Operation): """USER, TILE."""
class StoreLinear(Operation): """USER, TILE."""
class StoreTiled(Operation): """USER, TILE."""
# fmt: on


@frozen
class TensorContraction(Operation):
    """A matrix product over the last two axes, summed in DEST's type. DEST, LHS, RHS, LHS_SCALE, RHS_SCALE.

    A scale is absent, one `VGPR` for the whole operand, or a tile with an element for each block along K.
    """

    blocks: tuple[int, int] = (1, 1)


@frozen
class Reduce(Operation):
    """Merges a tensor along its leading axis, the `rank`-th from the end, which is `size` long. TILE, DEST."""

    merge: Merge
    rank: int
    size: Expr


@frozen
class Transpose(Operation):
    """Moves each of a tensor's axes `sources` to its place in `places`. Both count back from -1. TILE, DEST.

    All its other axes have the size 1.
    """

    sources: tuple[int, ...]
    places: tuple[int, ...]


@frozen
class Assign(Operation):
    """Writes DEST; of a `ThreadTile`, `count` slots from `slot`. All are read before any is written."""

    expression: Expr
    slot: int = 0
    count: int = 1


@frozen
class ForLoopOp(Operation):
    """Runs its body for each index of `range(start, stop, step)`. COORDINATE, a `ForLoop`.

    The `name` is only printed.
    """

    stop: Expr
    start: Expr = ZERO
    step: Expr = ONE
    name: str = ""


@frozen
class DoWhileOp(Operation):
    """Runs its body, and again for as long as the condition holds."""

    condition: Expr


@frozen
class Break(Operation):
    """Leaves the loop whose body it is directly in, if the workgroup-wide condition holds."""

    condition: Expr


@frozen
class ConditionalOp(Operation):
    """Runs Body where the condition holds and Else elsewhere. If `uniform`, a workgroup's lanes all agree."""

    condition: Expr
    uniform: bool = True


@frozen
class AssertOp(Operation):
    """Traps where the condition is false."""

    condition: Expr
    message: str = ""


@frozen
class SetCoordinate(Operation):
    """Gives COORDINATE, a `MacroTileNumber` or `Variable`, this wave-wide value within its body."""

    value: Expr


@frozen
class Address:
    """Element 0 is at bit `bit` of byte `constant + uniform + lane + bias`, and the others follow it.

    `uniform` is the same in a wave's lanes. `lane` may be OUT_OF_RANGE in a buffer access. `bias` moves the
    buffer's base, so that no other part is negative. `align` bytes divide the sum. In LDS the sum counts
    from the start of the arena, and includes the buffer's place.
    """

    lane: Expr
    uniform: Expr = ZERO
    constant: int = 0
    bias: int = 0
    bit: Expr = ZERO
    align: int = 1


@frozen
class Access(Operation):
    """Moves, in each lane, one element for each of `slots` of TILE.

    For the i-th, ELEMENT is `first + i`, and the free axes in `at` take the values given. Its place follows
    from the coordinate graph's edges (reversed for a load, forward for a store) until `address` states it.
    Where `mask` is false, a load gives zero bits and a store does nothing. `mask` is read with the same
    ELEMENT, but the values of `at` are already put into it.
    """

    slots: tuple[int, ...]
    first: int = 0
    at: Bindings = ()
    mask: Expr = TRUE
    address: Address | None = None


@frozen
class GlobalAccess(Access):
    """Until it is `masked`, what lies outside a `SubDimension`'s size counts as masked off.

    `buffered` accesses go through a buffer descriptor, and the others through 64-bit pointers.
    """

    masked: bool = False
    buffered: bool = True


@frozen
class LDSAccess(Access):
    buffer: Expr = ZERO


# fmt: off
class StoreGlobal(GlobalAccess): """USER, TILE, ELEMENT."""
class AtomicAdd(GlobalAccess): """Adds TILE to memory and puts the old value in DEST. USER, TILE, DEST, ELEMENT."""
# fmt: on


@frozen
class LoadGlobal(GlobalAccess):
    """The loads of `iterations` neighbouring iterations of a loop are best made as one. USER, TILE, ELEMENT."""

    iterations: int = 1


@frozen
class StoreLDSTile(LDSAccess):
    """If `direct`, it is to be joined with the load that fills TILE. LDS, TILE, ELEMENT."""

    direct: bool = False


@frozen
class LoadLDSTile(LDSAccess):
    """LDS, TILE, ELEMENT.

    If `transposed`, each lane reads consecutive elements from the place of its element 0. In each 16 lanes
    these are joined in lane order into T, and slot i of lane l gets T[16 * i + l].
    """

    transposed: bool = False


@frozen
class LoadTileDirect2LDS(Operation):
    """`load` then `store`, with no registers between, done once a `Wait` covers it. USER, LDS, ELEMENT.

    The store's lanes are back to back in LDS. A masked lane of the load writes zeros.
    """

    load: LoadGlobal
    store: StoreLDSTile


@frozen
class MatrixMultiply(Accumulate):
    """One matrix instruction, on the slots that start where the fields say. DEST, LHS, RHS and their scales.

    LHS is the instruction's A and RHS its B. A scale is a tile, a `VGPR`, or absent and so 1.
    """

    instruction: Instruction
    dest: int
    lhs: int
    rhs: int
    lhs_scale: int = 0
    rhs_scale: int = 0


@frozen
class Exchange(Operation):
    """Copies `slots` of TILE to DEST from slot `dest` on, trading them between lanes. TILE, DEST.

    Each swap (n, i, j), in order, acts on the i-th and j-th values x and y: lanes l with l & n set give
    their x to lane l ^ n, and take its y in return.
    """

    slots: tuple[int, ...]
    dest: int
    swaps: tuple[tuple[int, int, int], ...]


@frozen
class Shuffle(Operation):
    """Each lane l sets `slots` of DEST to those of TILE in the lane l ^ `distance`. TILE, DEST."""

    slots: tuple[int, ...]
    distance: int


class EngineLoad(Operation):
    """A copy into LDS that an engine makes by itself, as TMA does. USER, LDS."""


class Synchronise(Operation):
    """Orders accesses to memory that other lanes make."""


@frozen
class Wait(Synchronise):
    """Holds a wave until its LDS accesses are done, if `lds`, and all but its `copies` latest direct loads."""

    lds: bool = False
    copies: int | None = None


@frozen
class Barrier(Synchronise):
    """Holds each wave until all of `waves` have come; None is the whole workgroup. It completes no write."""

    waves: tuple[int, ...] | None = None


# fmt: off
class Fence(Synchronise): """Orders this lane's global accesses before and after it, for the whole device."""
# fmt: on
