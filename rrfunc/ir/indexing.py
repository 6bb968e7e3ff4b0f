"""Index arithmetic: the index of a dimension, found by composing the coordinate graph's edges.

A load's edges run from memory down to the free axes and are read in reverse. A store's run from the free
axes up to memory and are read forward.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add, xor
from typing import TypeAlias

from rrfunc.dispatch import Visitor
from rrfunc.errors import GraphError
from rrfunc.ir.dimensions import Axis, Dimension, ElementNumber, FreeAxis, Lane, SubDimension, TileIndex, Workitem
from rrfunc.ir.edges import Edge, Flatten, Join, PassThrough, Split, Swizzle, Tile, Transform
from rrfunc.ir.expressions import ZERO, Coordinate, Expr
from rrfunc.ir.graph import Hypergraph
from rrfunc.ir.operations import Access, LoadGlobal, LoadLDSTile
from rrfunc.ir.ranges import value_range
from rrfunc.ir.tiles import LoadTile, TileAccess

Coordinates: TypeAlias = Hypergraph[Dimension]
Axes: TypeAlias = Sequence[Axis | SubDimension]


# fmt: off
class Direction: ...
class Forward(Direction): """From an edge's sources to its destinations."""
class Reverse(Direction): ...
# fmt: on


FORWARD, REVERSE = Forward(), Reverse()

apply_edge = Visitor[Sequence[Expr]]("apply_edge", arity=2)
"""(edge, direction, the known side's indices, its dimensions, the other side's) -> the other side's indices."""


@apply_edge.register(Flatten, Forward)
@apply_edge.register(Tile, Reverse)
def _compose(edge: Edge, direction: Direction, indices: list[Expr], known: Axes, _: Axes) -> list[Expr]:
    total = indices[0]
    for index, axis in zip(indices[1:], known[1:], strict=True):
        total = total * axis.size + index
    return [total]


@apply_edge.register(Flatten, Reverse)
@apply_edge.register(Tile, Forward)
def _decompose(edge: Edge, direction: Direction, indices: list[Expr], _: Axes, wanted: Axes) -> list[Expr]:
    rest, digits = indices[0], []
    for axis in wanted[:0:-1]:
        digits.append(rest % axis.size)
        rest = rest // axis.size
    return [rest, *reversed(digits)]


@apply_edge.register(Join, Forward)
@apply_edge.register(Split, Reverse)
def _stride(edge: Edge, direction: Direction, indices: list[Expr], known: list[SubDimension], _: Axes) -> list[Expr]:
    return [reduce(add, (index * axis.stride for index, axis in zip(indices, known, strict=True)), ZERO)]


@apply_edge.register(PassThrough, Direction)
def _identity(edge: Edge, direction: Direction, indices: list[Expr], *_: Axes) -> list[Expr]:
    return indices


@apply_edge.register(Swizzle, Direction)
def _swizzle(edge: Swizzle, direction: Direction, indices: list[Expr], *_: Axes) -> list[Expr]:
    row, column = indices
    flips = [row // (1 << bit) % 2 * mask for bit, mask in enumerate(edge.masks) if mask]
    return [row, column ^ reduce(xor, flips) if flips else column]


def coordinate_of(tag: int, axis: FreeAxis) -> Coordinate:
    """The expression for a free axis's index."""
    uniform = not isinstance(axis, Lane | Workitem | ElementNumber | TileIndex)
    return Coordinate(tag, max(value_range(axis.size)[1] - 1, 0), uniform)


def coordinate_at(coordinates: Coordinates, tag: int) -> Coordinate:
    return coordinate_of(tag, coordinates.node(tag, FreeAxis))


def direction_of(access: Access | TileAccess) -> Direction:
    return REVERSE if isinstance(access, LoadGlobal | LoadLDSTile | LoadTile) else FORWARD


def defining_edge(coordinates: Coordinates, tag: int, direction: Direction) -> Edge:
    """The one edge that gives the index of `tag`."""
    edges = (coordinates.edges_from if direction is REVERSE else coordinates.edges_into)(tag, Transform)
    if len(edges) != 1:
        raise GraphError(f"{len(edges)} edges give the index of coordinate {tag}, and exactly one must")
    return edges[0]


def sides(edge: Edge, direction: Direction) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The tags whose indices an edge needs, and those whose indices it gives."""
    return (edge.destinations, edge.sources) if direction is REVERSE else (edge.sources, edge.destinations)


def index_of(coordinates: Coordinates, tag: int, direction: Direction) -> Expr:
    """The index of `tag` in terms of the free axes, not simplified."""
    memo = coordinates.memo
    if (tag, direction) not in memo:
        node = coordinates.node(tag, Dimension)
        if isinstance(node, FreeAxis):
            return coordinate_of(tag, node)
        edge = defining_edge(coordinates, tag, direction)
        known, wanted = sides(edge, direction)
        indices = [index_of(coordinates, each, direction) for each in known]
        axes = ([coordinates.nodes[each] for each in side] for side in (known, wanted))
        for each, index in zip(wanted, apply_edge(edge, direction, indices, *axes), strict=True):
            memo[each, direction] = index
    return memo[tag, direction]  # type: ignore[no-any-return]


def tensor_axes(coordinates: Coordinates, user: int, direction: Direction) -> tuple[int, ...]:
    """The `SubDimension`s of a tensor."""
    return sides(defining_edge(coordinates, user, direction), direction)[0]
