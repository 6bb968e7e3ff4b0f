"""The operations of the tile level, on which a value is one workgroup's part of a tensor.

Each is a `ThreadTile` or an `LDS`, with a layout. Element-wise work is an `Assign` to all the slots of a tile, from
tiles of the same layout. Each docstring ends with the operation's roles.
"""

from typing import Literal as OneOf

from attrs import frozen

from rrfunc.ir.expressions import TRUE, Coordinate, Expr
from rrfunc.ir.layouts import TileLayout
from rrfunc.ir.operations import Accumulate, Bindings, Merge, Operation
from rrfunc.targets import Instruction

__all__ = ["ChangeLayout", "InBatches", "LoadTile", "MultiplyTiles", "Path", "ReduceTile", "StoreTile", "TileOperation"]

EARLY_LOADS = 8
"""So many of a batch's loads are issued a batch early, and waited for together."""


@frozen
class Path:
    """How a tile is to move between memory and the workgroup. It never changes what is moved."""

    buffered: bool = True
    """Through a buffer descriptor, and not 64-bit pointers."""
    staging: OneOf["none", "registers", "direct", "tma"] = "none"
    """The kind of copy that takes it through LDS."""
    along: int = 1
    """The axis of the box along which elements are neighbours in memory."""
    read_along: int | None = None
    """The axis along which its readers want neighbours, if that is worth a transpose."""
    padding: tuple[int, int] = (0, 0)
    evict_first: bool = False
    """Whether nothing reads it again later, so that the cache should give it up first."""
    iterations: int = 1
    """How many of a loop's iterations one load may serve."""


class TileOperation(Operation):
    """One that `lower_lanes` replaces."""


@frozen
class TileAccess(TileOperation):
    """Moves a box of a tensor. The edges give each element's place from `axes`, the `TileIndex`es of the box.

    The free axes in `at` take the values given. Outside the tensor, or where `mask` is false, a load gives zero
    bits and a store does nothing.
    """

    axes: tuple[Coordinate, ...]
    path: Path = Path()
    at: Bindings = ()
    mask: Expr = TRUE

    @property
    def box(self) -> tuple[int, ...]:
        return tuple(axis.high + 1 for axis in self.axes)


@frozen
class LoadTile(TileAccess):
    """TILE is the box, or what `view` takes from it. USER, TILE.

    If TILE is in LDS, the lanes fetch it as it is `dealt` to them, or else TMA does.
    """

    view: TileLayout | None = None
    dealt: TileLayout | None = None


class StoreTile(TileAccess):
    """With an LDS, each wave hands its part to TMA through that. USER, TILE, LDS."""


@frozen
class ChangeLayout(TileOperation):
    """DEST is TILE, or what `view` takes from it, in DEST's own memory and layout. TILE, DEST.

    Between registers it renames slots, swaps lanes or goes through LDS, whichever is cheapest, unless `through_lds`.
    """

    view: TileLayout | None = None
    through_lds: bool = False


@frozen
class MultiplyTiles(TileOperation, Accumulate):
    """DEST[i, j] += the sum over k of LHS[i, k] * RHS[j, k]. DEST, LHS, RHS, LHS_SCALE, RHS_SCALE.

    A scale is absent, one `VGPR`, or a tile with an element for each block along k. The instruction takes RHS as its
    first operand if `swapped`. Tiles in registers must be laid out for it, as `passes/tile/fragments.py` does.
    """

    instruction: Instruction
    swapped: bool = False


@frozen
class ReduceTile(TileOperation):
    """DEST is TILE merged along its last axis, which DEST lacks. TILE, DEST."""

    merge: Merge


@frozen
class InBatches(TileOperation):
    """Runs its element-wise body for `size` slots at a time, from each of `firsts`, to spare registers.

    Only `at_once` slots of a batch are computed together. If `rolled`, a loop does so, and the code is there only once.
    """

    firsts: tuple[int, ...]
    size: int
    at_once: int
    rolled: bool = False
