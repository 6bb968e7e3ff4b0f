"""Reads the tensors of a graph that is not yet lowered."""

from math import gcd

from attrs import frozen

from rrfunc.errors import GraphError
from rrfunc.ir.dimensions import SubDimension, User
from rrfunc.ir.edges import ConstructMacroTile, DestructMacroTile, Flatten, Tile
from rrfunc.ir.expressions import ONE, Expr
from rrfunc.ir.graph import KernelGraph, Statement, walk
from rrfunc.ir.indexing import FORWARD, REVERSE, tensor_axes
from rrfunc.ir.operations import LoadLinear, LoadTiled, StoreLinear, StoreTiled
from rrfunc.ir.polynomial import common_factor
from rrfunc.ir.ranges import value_range
from rrfunc.ir.schedule import LONGEST_SIDE
from rrfunc.ir.signature import SPAN_LIMIT
from rrfunc.ir.simplify import expand

LOADS = (LoadLinear, LoadTiled)
STORES = (StoreLinear, StoreTiled)


@frozen
class TensorView:
    """A tensor as one load or store sees it, with its axes in the value's order."""

    statement: Statement
    user: User
    tags: tuple[int, ...]
    axes: tuple[SubDimension, ...]
    is_scratch: bool
    """Whether it is an intermediate result, whose lines are padded to 128 bytes and whose sizes fit 30 bits."""

    @property
    def sizes(self) -> tuple[Expr, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def fast_axis(self) -> int | None:
        """The axis along which elements are neighbours, counted from the end, so -1 is the last."""
        unit = [i - len(self.axes) for i, axis in enumerate(self.axes) if axis.stride is ONE]
        return max(unit, key=lambda i: (self.axes[i].size is not ONE, i), default=None)

    @property
    def fits_buffers(self) -> bool:
        """Whether any tile of the matrix is within 32-bit offsets of its own first element."""
        strides = [value_range(axis.stride) for axis in self.axes[-2:] if axis.size is not ONE]
        is_near = all(low >= 0 and 2 * LONGEST_SIDE * high * self.user.bits < 8 * SPAN_LIMIT for low, high in strides)
        return is_near or not self.user.large

    def aligned_bits(self, fast: int | None) -> int:
        """A number of bits that divides the start of every run of neighbours along an axis, or 0 if there are none."""
        if fast is None or self.axes[fast].stride is not ONE:
            return 0
        others = [axis for i, axis in enumerate(self.axes, -len(self.axes)) if i != fast and axis.size is not ONE]
        return gcd(8 * self.user.align, *(common_factor(expand(axis.stride)) * self.user.bits for axis in others))


def view_of(graph: KernelGraph, access: Statement) -> TensorView:
    coordinates, user, tile = graph.coordinates, access.links["USER"], access.links["TILE"]
    if isinstance(access.operation, LOADS):
        own = tensor_axes(coordinates, user, REVERSE)
        orders = [edge.sources for edge in coordinates.edges_into(tile, (ConstructMacroTile, Flatten))]
    else:
        own = tensor_axes(coordinates, user, FORWARD)
        orders = [edge.destinations for edge in coordinates.edges_from(tile, (DestructMacroTile, Tile))]
    tags = next((order for order in orders if set(own) <= set(order)), None if own else ())
    if tags is None:
        raise GraphError(f"no edge ties the axes of tensor {user} to tile {tile}")
    axes = tuple(coordinates.node(tag, SubDimension) for tag in tags)
    node = coordinates.node(user, User)
    is_scratch = any(each.name == node.parameter and each.role == "scratch" for each in graph.parameters)
    return TensorView(access, node, tags, axes, is_scratch)


def views(graph: KernelGraph, kinds: tuple[type, ...]) -> list[TensorView]:
    return [view_of(graph, each) for each in walk(graph.program) if isinstance(each.operation, kinds)]


def output_view(graph: KernelGraph) -> TensorView:
    """The first output, whose shape all of them have."""
    stores = views(graph, STORES)
    if not stores:
        raise GraphError("the kernel stores nothing; give it an output")
    return stores[0]
