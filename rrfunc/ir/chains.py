"""Builds the chain of edges that leads from the free axes to a place in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import mul
from typing import Any

from attrs import evolve

from rrfunc.ir.dimensions import (
    LDS,
    Adhoc,
    Axis,
    ElementNumber,
    FreeAxis,
    Lane,
    SubDimension,
    TileIndex,
    User,
    Variable,
    Wavefront,
    Workgroup,
    Workitem,
)
from rrfunc.ir.edges import Edge, Flatten, Join, PassThrough, Split, Swizzle, Tile, Transform
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import Coordinate, Expr, as_index, ceil_divide
from rrfunc.ir.graph import KernelGraph, walk
from rrfunc.ir.indexing import FORWARD, REVERSE, Coordinates, Direction, defining_edge, sides
from rrfunc.ir.layouts import Index, TileDigit
from rrfunc.ir.ranges import value_range
from rrfunc.ir.simplify import is_uniform, simplify
from rrfunc.ir.tiles import TileAccess
from rrfunc.ir.traversal import leaves


class Chain:
    """Loads and stores are described alike; only the direction of the edges differs."""

    def __init__(self, editor: Editor, direction: Direction) -> None:
        self.editor = editor
        self.direction = direction

    def size(self, tag: int) -> Expr:
        node = self.editor.nodes[tag]
        assert isinstance(node, Axis | SubDimension)
        return node.size

    def element(self, count: int) -> int:
        return self.editor.add(ElementNumber(as_index(count)))

    def box(self, shape: Sequence[int]) -> tuple[Coordinate, ...]:
        return tuple(self.editor.coordinate(self.editor.add(TileIndex(as_index(size)))) for size in shape)

    def spell(self, index: Index, sources: Mapping[Any, int]) -> list[int]:
        """The digits of an index of a layout, given the tag of each of its sources."""
        return [self._digit(each, sources) for each in index] or [self.zero(next(iter(sources.values())))]

    def _digit(self, digit: TileDigit, sources: Mapping[Any, int]) -> int:
        if isinstance(digit.source, tuple):
            tag = self.number(*self.spell(digit.source, sources))
        else:
            tag = sources[digit.source]
        if -(-value_range(self.size(tag))[1] // digit.stride) != digit.size:
            return self.digits(tag, digit.size, *[digit.stride] * (digit.stride > 1))[1]
        return self.digits(tag, digit.stride)[0] if digit.stride > 1 else tag

    def digits(self, tag: int, *sizes: Expr | int) -> list[int]:
        """Cut an index into a leading digit and then digits of these sizes."""
        lower = [as_index(size) for size in sizes]
        leading = simplify(ceil_divide(self.size(tag), reduce(mul, lower)))
        parts = [self.editor.add(Adhoc(size)) for size in (leading, *lower)]
        self._link(Tile, Flatten, [tag], parts)
        return parts

    def number(self, *digits: int) -> int:
        """The index that has these digits, the last one fastest."""
        whole = self.editor.add(Adhoc(simplify(reduce(mul, map(self.size, digits)))))
        self.define(whole, *digits)
        return whole

    def define(self, tag: int, *digits: int) -> None:
        if len(digits) == 1:
            self._link(PassThrough, PassThrough, digits, [tag])
        else:
            self._link(Flatten, Tile, digits, [tag])

    def zero(self, tag: int) -> int:
        """An index that is 0 whatever `tag`'s is."""
        return self.digits(tag, 1)[1]

    def swizzle(self, row: int, column: int, masks: tuple[int, ...] = ()) -> list[int]:
        """A place for a bank swizzle, which changes nothing until it is given its masks."""
        swizzled = [self.editor.add(Adhoc(self.size(tag))) for tag in (row, column)]
        self._link(partial(Swizzle, masks=masks), partial(Swizzle, masks=masks), [row, column], swizzled)
        return swizzled

    def address(self, memory: int, axes: Sequence[tuple[SubDimension, Sequence[int]]]) -> list[int]:
        """Index `memory` along these axes, each by its digits, and return their tags."""
        tags = [self.editor.add(axis) for axis, _ in axes]
        for tag, (_, digits) in zip(tags, axes, strict=True):
            self.define(tag, *digits)
        self._link(Join, Split, tags, [memory])
        return tags

    def strided(self, memory: int, *terms: tuple[int, int]) -> None:
        """Index `memory` by the sum of each index times its stride."""
        axes = [SubDimension(dim, self.size(tag), as_index(stride)) for dim, (tag, stride) in enumerate(terms)]
        self.address(memory, [(axis, [tag]) for axis, (tag, _) in zip(axes, terms, strict=True)])

    def blocked(self, axis: SubDimension, digits: Sequence[int]) -> tuple[SubDimension, Sequence[int]]:
        """An axis and its digits for `address`, counted in stored elements."""
        if axis.block == 1:
            return axis, digits
        stored = evolve(axis, size=simplify(ceil_divide(axis.size, axis.block)), block=1)
        return stored, self.digits(self.number(*digits), axis.block)[:1]

    def _link(
        self, forward: Callable[..., Edge], reverse: Callable[..., Edge], known: Sequence[int], wanted: Sequence[int]
    ) -> None:
        known, wanted = tuple(known), tuple(wanted)
        self.editor.add(reverse(wanted, known) if self.direction is REVERSE else forward(known, wanted))


def hardware(editor: Editor, kind: type[FreeAxis]) -> int:
    """The graph's one `Lane`, `Wavefront` or `Workitem`."""
    return next(tag for tag, node in sorted(editor.nodes.items()) if type(node) is kind)


def is_workgroup_wide(editor: Editor, expr: Expr) -> bool:
    """Whether all lanes of all waves are known to agree on it."""
    return is_uniform(expr) and editor.coordinate(hardware(editor, Wavefront)) not in leaves(expr)


def variable(editor: Editor, size: Expr | int) -> int:
    return editor.add(Variable(as_index(size)))


def chain_edges(coordinates: Coordinates, tag: int, direction: Direction) -> Iterator[Edge]:
    """Each edge on which the index of `tag` depends."""
    stack, seen = [tag], set()
    while stack:
        tag = stack.pop()
        if not isinstance(coordinates.entries[0][tag], FreeAxis):
            edge = defining_edge(coordinates, tag, direction)
            if edge not in seen:
                seen.add(edge)
                stack += sides(edge, direction)[0]
                yield edge


def replace_edge(editor: Editor, old: Edge, new: Edge) -> None:
    editor.edges[next(tag for tag, edge in editor.edges.items() if edge is old)] = new


def reroute(editor: Editor, edges: Sequence[Edge], tags: dict[int, int]) -> None:
    """Make these edges of a load's chain read other indices."""
    for edge in edges:
        if not tags.keys().isdisjoint(edge.destinations):
            replace_edge(editor, edge, evolve(edge, destinations=tuple(tags.get(t, t) for t in edge.destinations)))


def prune(graph: KernelGraph) -> KernelGraph:
    """Remove from a lowered graph each dimension that no statement is connected to and no index depends on."""
    coordinates, used = graph.coordinates, set(graph.coordinates.tags_of((Lane, Wavefront, Workitem, Workgroup)))
    for each in walk(graph.program):
        used.update(each.links.values())
        if isinstance(each.operation, TileAccess):
            used.update(axis.tag for axis in (*each.operation.axes, *dict(each.operation.at)))
    for memory in used.intersection(coordinates.tags_of((User, LDS))):
        for direction, edges in ((REVERSE, coordinates.edges_from), (FORWARD, coordinates.edges_into)):
            for edge in chain_edges(coordinates, memory, direction) if edges(memory, Transform) else ():
                used.update(edge.sources + edge.destinations)
    if not (unused := coordinates.entries[0].keys() - used):
        return graph
    editor = Editor(graph)
    editor.remove(unused)
    return editor.finish()
