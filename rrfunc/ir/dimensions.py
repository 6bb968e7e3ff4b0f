"""Nodes of the coordinate graph: places that hold data, and the axes that index them."""

from attrs import frozen

from rrfunc.ir.expressions import Expr
from rrfunc.ir.layouts import LDSLayout, TileLayout
from rrfunc.numerics.dtypes import DataType
from rrfunc.numerics.layouts import Layout


class Dimension:
    __slots__ = ()


@frozen
class User(Dimension):
    """A parameter of the kernel. A tensor's index is its offset in elements, each of which takes `bits`.

    With no `parameter` there is no memory behind it: each element is its own index.
    """

    parameter: str | None
    dtype: DataType
    bits: int
    align: int = 1
    large: bool = False
    layout: Layout | None = None


@frozen
class LDS(Dimension):
    """`buffers` buffers of `size` bytes in workgroup memory. Its index is the offset in one buffer, in bits.

    If it is `private`, no two waves touch the same part. `offset` is its place in the arena, once allocated.
    An `asynchronous` one is in TMA's hands: it shares its space with none, and starts on a multiple of 1024.
    On the tile level each buffer is one tile, in `layout`.
    """

    dtype: DataType
    size: int
    buffers: int = 1
    private: bool = False
    offset: int | None = None
    asynchronous: bool = False
    layout: LDSLayout | None = None


@frozen
class Storage(Dimension):
    """A variable, which a `DataFlowTag` can read."""

    dtype: DataType


class VGPR(Storage):
    """A scalar; once lowered, one for each lane."""


@frozen
class Linear(Storage):
    """A whole tensor of element-wise work, before lowering."""

    size: Expr | None = None


@frozen
class MacroTile(Storage):
    """A whole tensor that is to be cut into tiles, before lowering."""

    rank: int = 0


@frozen
class ThreadTile(Storage):
    """`slots` elements in the registers of each lane. The tile level knows from `layout` which elements they are."""

    slots: int
    layout: TileLayout | None = None


@frozen
class Axis(Dimension):
    """A range of indices from 0 to size - 1. `dim` says which of its kind, where there are several."""

    size: Expr
    dim: int = 0


@frozen
class SubDimension(Dimension):
    """Axis `dim` of a tensor. One with the literal size 1 is broadcast.

    Each stored element stands for `block` neighbours, as a block scale does once it is an ordinary factor;
    `size` counts those neighbours. Lowering leaves every block at 1.
    """

    dim: int
    size: Expr
    stride: Expr
    block: int = 1


# fmt: off
class Adhoc(Axis): """A step between two transforms."""

class FreeAxis(Axis): """An axis whose index no edge computes. Expressions read it as a `Coordinate`."""
class Workgroup(FreeAxis): """The workgroup's number along grid axis `dim`."""
class Workitem(FreeAxis): """Wavefront * wave size + Lane."""
class Wavefront(FreeAxis): ...
class Lane(FreeAxis): ...
class ForLoop(FreeAxis): """The counter of a `ForLoopOp`."""
class MacroTileNumber(FreeAxis): """Which tile. A `SetCoordinate` gives it, or an access's own bindings."""
class FlatTileNumber(MacroTileNumber): """Among all the tiles of the launch."""
class MatrixTileNumber(MacroTileNumber): """Among those of one matrix of the batch."""
class RowTileNumber(MacroTileNumber): ...
class ColumnTileNumber(MacroTileNumber): ...
class TileIndex(FreeAxis): """The position in the box that a tile's load or store moves."""
class ElementNumber(FreeAxis): """Which of the elements that one lane moves in an access."""
class Variable(FreeAxis): """Any other index that a `SetCoordinate` gives."""
# fmt: on
